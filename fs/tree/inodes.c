/*
 * Inode numbers. Nearly every path fits in its number, so a million jobs cost no table. The rest,
 * such as late attempts, get a hash, and are remembered until their callers have forgotten them.
 *
 * A task goes by its index, not its position, so that its name leads to the same inode in any run.
 */
#include "fs/tree/internal.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <uthash.h>

#define KIND_BITS 3
#define ATTEMPT_BITS 2
#define FROZEN (UINT64_C(1) << 62) /* it has an edition's number in place of the job's id */
#define HASHED (UINT64_C(1) << 63)

_Static_assert(MAX_TASKS < 1 << TASK_BITS, "every task needs inode numbers");
_Static_assert(1 + ATTEMPT_BITS + TASK_BITS + ID_BITS + KIND_BITS + NODE_BITS <= 62, "it must fit");

struct hashed_path {
    uint64_t inode, lookups;
    struct tree_path path;
    UT_hash_handle hh;
};

static uint64_t task_number(const struct tree_path *path)
{
    return path_is_in_task(path) ? (uint64_t)path->index : path->object.task;
}

static uint64_t hash_path(const struct tree_path *path)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    const uint64_t fields[] = { path->node,        path->object.kind, path->object.id,
                                task_number(path), path->attempt,     path->is_previous };
    uint64_t hash;
    crypto_shorthash((unsigned char *)&hash, (const unsigned char *)fields, sizeof fields, key);
    return hash | HASHED;
}

static bool path_fits(const struct tree_path *path)
{
    return !(path->attempt >> ATTEMPT_BITS || task_number(path) >> TASK_BITS ||
             path->object.id >> ID_BITS);
}

/* The root packs to 0. */
static uint64_t pack_path(const struct tree_path *path, uint32_t id)
{
    uint64_t bits = path->is_previous;
    bits = bits << ATTEMPT_BITS | path->attempt;
    bits = bits << TASK_BITS | task_number(path);
    bits = bits << ID_BITS | id;
    bits = bits << KIND_BITS | path->object.kind;
    bits = bits << NODE_BITS | path->node;
    return bits + ROOT_INODE;
}

uint64_t inode_of(const struct tree_path *path)
{
    return path_fits(path) ? pack_path(path, path->object.id) : hash_path(path);
}

uint64_t frozen_inode_of(const struct tree_path *path, uint32_t edition)
{
    return path_fits(path) ? pack_path(path, edition) | FROZEN : 0;
}

bool inode_is_hashed(uint64_t inode)
{
    return inode & HASHED;
}

bool inode_is_frozen(uint64_t inode)
{
    return (inode & (HASHED | FROZEN)) == FROZEN;
}

static uint32_t take_bits(uint64_t *bits, int count)
{
    uint32_t low = *bits & ((UINT64_C(1) << count) - 1);
    *bits >>= count;
    return low;
}

static struct hashed_path *find_hashed(const struct tree *tree, uint64_t inode)
{
    struct hashed_path *hashed;
    HASH_FIND(hh, tree->hashed_paths, &inode, sizeof inode, hashed);
    return hashed;
}

static struct tree_path unpack_path(uint64_t inode)
{
    uint64_t bits = inode - ROOT_INODE;
    struct tree_path path = { .node = take_bits(&bits, NODE_BITS) };
    path.object.kind = take_bits(&bits, KIND_BITS);
    path.object.id = take_bits(&bits, ID_BITS);
    path.index = path.object.task = take_bits(&bits, TASK_BITS);
    path.attempt = take_bits(&bits, ATTEMPT_BITS);
    path.is_previous = take_bits(&bits, 1);
    return path;
}

bool inode_lists_tasks(uint64_t inode)
{
    enum node_id node = unpack_path(inode).node;
    return !(inode & HASHED) && (node == NODE_TASKS || node == NODE_FAILED);
}

/* One that no task has, if the run has no such index. */
static uint32_t task_position(const struct tree *tree, const struct tree_path *path)
{
    struct job_info run;
    uint32_t task;
    bool is_found = core_job(tree->core, path->object.id, &run) &&
                    (!path->is_previous || core_run(tree->core, run.previous, &run)) &&
                    indexes_find(run.indexes, path->index, &task);
    return is_found ? task : MAX_TASKS;
}

struct tree_path inode_path(const struct tree *tree, uint64_t inode)
{
    const struct hashed_path *hashed = inode & HASHED ? find_hashed(tree, inode) : NULL;
    assert(hashed || !(inode & HASHED));
    struct tree_path path = hashed ? hashed->path : unpack_path(inode);
    if (inode_is_frozen(inode))
        path.object.id = edition_job(tree, path.object.id);
    if (path_is_in_task(&path))
        path.object.task = task_position(tree, &path);
    return path;
}

void inode_remember(struct tree *tree, const struct tree_path *path)
{
    uint64_t inode = inode_of(path);
    if (!(inode & HASHED))
        return;
    struct hashed_path *hashed = find_hashed(tree, inode);
    if (!hashed) {
        hashed = xmalloc(sizeof *hashed);
        *hashed = (struct hashed_path){ .inode = inode, .path = *path };
        HASH_ADD(hh, tree->hashed_paths, inode, sizeof inode, hashed);
    }
    hashed->lookups++;
}

void tree_forget(struct tree *tree, uint64_t inode, uint64_t times)
{
    kept_forget(tree, inode, times);
    struct hashed_path *hashed = inode & HASHED ? find_hashed(tree, inode) : NULL;
    if (!hashed)
        return;
    hashed->lookups -= times;
    if (hashed->lookups == 0) {
        HASH_DEL(tree->hashed_paths, hashed);
        free(hashed);
    }
}

void inodes_free(struct tree *tree)
{
    struct hashed_path *hashed = tree->hashed_paths;
    HASH_CLEAR(hh, tree->hashed_paths);
    while (hashed) {
        struct hashed_path *next = hashed->hh.next;
        free(hashed);
        hashed = next;
    }
}
