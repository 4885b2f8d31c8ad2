/* What the files of the scheduler's end share. */
#ifndef FS_REMOTE_SERVING_H
#define FS_REMOTE_SERVING_H

#include "fs/remote/calls.h"
#include "fs/remote/server.h"
#include "pilotfs/link.h"
#include "pilotfs/schema.h"

#include <bsd/sys/queue.h>
#include <uthash.h>

/* ---- server.c ---- */

struct server {
    struct service *service;
    struct tree *tree;
    stop_order_fn *on_stop_order;
    void *context;
    LIST_HEAD(, client) clients;
    uint32_t clients_joined;
    size_t call_count;
    bool is_draining;
    TAILQ_HEAD(, served_call) answered; /* by the tree, and due for their next step */
    uv_idle_t stepper;
    uv_check_t early_stepper; /* so that replies go out before the service takes its turn */
    struct watched_job *watched;
    uint64_t repeats[256]; /* the numbers of the latest repeated calls */
    size_t repeat_count;
    uint64_t last_name_number; /* the 3 of a-3 */
};

struct client {
    struct server *server;
    LIST_ENTRY(client) in_server;
    uint32_t serial;
    struct client_scope scope;
    struct peer *peer;    /* NULL unless it is on the link */
    client_send_fn *send; /* NULL once it has left */
    void *context;
    LIST_HEAD(, served_call) calls;
    size_t call_count;
    struct client_file *files;
    uint64_t files_opened;
    uint64_t stop_call; /* the id of its order to stop, or 0 */

    struct watched_job *watched; /* or NULL */
    LIST_ENTRY(client) in_watchers;
    bool has_news; /* of that job's output */
};

/* Inodes that have been looked up, and are to be forgotten. */
struct inodes {
    uint64_t *items;
    size_t count, cap;
};

struct client_file {
    uint64_t id;
    struct handle *handle;
    uint64_t inode;
    struct inodes held;
    bool writes, is_released; /* the tree hears of a release when the file's calls have ended */
    int call_count;
    struct caller opener; /* with the origin of the last that resized it */
    char *draft;          /* its name, if a put has made it and has yet to rename it */
    uint64_t folder;
    UT_hash_handle hh;
};

struct served_call;
typedef void call_step_fn(struct served_call *served);

struct served_call {
    struct client *client;
    LIST_ENTRY(served_call) in_client;
    TAILQ_ENTRY(served_call) in_answered;
    struct call call; /* it points into these two */
    struct buf frame;
    struct arena arena;
    struct reply reply; /* and this into these three */
    struct buf data;
    struct error error;
    char *name;

    struct inodes held;
    struct stat target; /* what its path has led to */
    struct buf path;    /* the way there, with no link in it */
    struct client_file *file;

    call_step_fn *next;
    bool is_running, awaits_tree, awaits_names, is_interrupted;
    uint64_t errors_end;         /* where that log ended when the tree was asked */
    struct tree_request *parked; /* while it may be interrupted */
};

/*
 * A step ends by making at most one request of the tree, and next follows the answer. The reply is
 * sent after a step that makes none, or after an answer with no next. It has the first failure.
 */
struct tree_request *call_ask(struct served_call *served, uint64_t inode, call_step_fn *next);

/* Both return false. Without a sentence of its own, it takes one that `errors` has just got. */
bool call_fail(struct served_call *served, int status);
bool call_refuse(struct served_call *served, int code, const char *format, ...) PRINTF_LIKE(3);

/* If the folder at target lacks them, the call starts anew later, and cannot fail until then. */
bool call_lacks_names(struct served_call *served, const char *name, uint64_t cookie);

void call_release_file(struct served_call *served);
void call_interrupt(struct served_call *served);
struct attributes attributes_from(const struct stat *facts);

/* ---- walk.c ---- */

/* Each leaves what it finds in target and path, or fails the call. */
bool call_walk(struct served_call *served, const char *path, uint64_t inode);
bool call_walk_to_folder(struct served_call *served); /* and checks the call's name */
bool call_look_up(struct served_call *served, const char *name, bool *is_fixed);
bool name_is_plain(const char *name);

uint32_t job_at(const struct served_call *served, const char *path); /* a path within jobs/; or 0 */

/* ---- operations.c and putting.c: the first step of each kind of call ---- */

void call_start(struct served_call *served);
void put_start(struct served_call *served);
void file_abandon(struct served_call *served); /* closes it as a writer that is killed does */
bool call_has_file(struct served_call *served, bool writes);

/* ---- watching.c: CALL_WATCHES ---- */

void client_watch(struct client *client, uint32_t job); /* one that has had no output yet */
void client_unwatch(struct client *client);
void watch_before_get(struct served_call *served);
void watch_after_get(struct served_call *served);
output_added_fn watches_tell;

/* ---- scope.c: what a client that is not the user may do. The user's calls never come here. ----
 */

/* Before anything else is done for a call. It may change the call. */
bool scope_admit(struct served_call *served);

/* Whether the entry of the folder at served->path is there for this client. */
bool scope_shows(const struct served_call *served, const char *name);

static inline bool client_is_user(const struct client *client)
{
    return !client->scope.job && !client->scope.site;
}

#endif
