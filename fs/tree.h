/*
 * The shape of the tree. A node is a kind of entry, such as "a stdout file"; a place is one such
 * entry, such as the stdout of task 7 of job 3. Everything here answers from memory.
 */
#ifndef FS_TREE_H
#define FS_TREE_H

#include "fs/views/view.h"
#include "pilotfs/service.h"

struct filesystem;

/* The nodes that code speaks of. The files that are views follow them in the table. */
enum node_id {
    NODE_ROOT,
    NODE_JOBS,
    NODE_JOB,
    NODE_PREVIOUS,
    NODE_TASKS,
    NODE_TASK,
    NODE_ATTEMPTS,
    NODE_ATTEMPT,
    NODE_WORKERS,
    NODE_WORKER,
    NODE_RUNNING,
    NODE_BLOCKS,
    NODE_BLOCK,
    NODE_BLOCK_WORKERS,
    NODE_SITES,
    NODE_SITE,
    NODE_SITE_BLOCKS,
    NODE_BY_STATE,
    NODE_STATE,
    NODE_JOB_FILE,
    NODE_SITE_FILE,
    NODE_JOB_LINK,
    NODE_TASK_LINK,
    NODE_WORKER_LINK,
    NODE_BLOCK_LINK,
};

enum node_type {
    TYPE_FOLDER,
    TYPE_LINK,
    TYPE_VIEW,
    TYPE_CTL,
    TYPE_WAIT,
    TYPE_SOURCE, /* a file that a user writes */
};

struct place {
    enum node_id node;
    struct object object; /* in by-state/STATE, the root with the state as its id */
    uint32_t attempt;
    bool is_previous;
};

/* One entry of a folder. Cookies ascend, and stay good while others come and go. */
struct entry {
    uint64_t cookie;
    struct place place;
    char name[NAME_MAX + 32];
};

/* The entries of a folder that come and go. */
struct family {
    bool (*after)(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                  struct entry *entry);
    /* NULL if each name is its cookie. */
    bool (*find)(struct filesystem *fs, const struct place *folder, const char *name,
                 struct place *place);
};

struct node {
    const char *name; /* NULL for a member of a family */
    uint32_t in;      /* a bit for each folder that holds it under that name */
    enum node_type type;
    enum view view;
    const struct family *family;
    void (*target)(const struct service *service, const struct place *link, struct buf *out);
};

const struct node *place_node(const struct place *place);

/* What is known of a place without taking a view. */
struct standing {
    struct subject subject;
    int64_t changed_ms;     /* 0 if its object keeps no time */
    struct file_facts file; /* of its job or site */
};

/* Each returns false if there is no such place, or none any longer. */
bool place_resolve(const struct service *service, const struct place *place,
                   struct standing *standing);
bool tree_find(struct filesystem *fs, const struct place *folder, const char *name,
               struct place *place);
bool tree_entry_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                      struct entry *entry);

static inline bool place_is_of_job(const struct place *place)
{
    return place->object.kind == OBJECT_JOB || place->object.kind == OBJECT_TASK;
}

static inline struct place place_of(enum node_id node, enum object_kind kind, uint32_t id)
{
    return (struct place){ .node = node, .object = { .kind = kind, .id = id } };
}

/* ---- families.c ---- */

extern const struct family task_family, attempt_family, worker_family, running_family, block_family,
    block_worker_family, site_block_family, state_family, state_job_family;

#endif
