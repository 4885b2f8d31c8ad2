/*
 * Inode numbers. Nearly every path fits in its number, so a million jobs cost no table. The rest,
 * such as attempts, get a hash, and are remembered until their callers have forgotten them.
 */
#include "fs/tree/internal.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <uthash.h>

#define KIND_BITS 3
#define ID_BITS (62 - TASK_BITS - KIND_BITS - NODE_BITS)
#define HASHED (UINT64_C(1) << 63)

_Static_assert(MAX_TASKS < 1 << TASK_BITS, "every task needs inode numbers");

struct hashed_path {
    uint64_t inode, lookups;
    struct tree_path path;
    UT_hash_handle hh;
};

static uint64_t hash_path(const struct tree_path *path)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    const uint32_t fields[] = { path->node,        path->object.kind, path->object.id,
                                path->object.task, path->attempt,     path->is_previous };
    uint64_t hash;
    crypto_shorthash((unsigned char *)&hash, (const unsigned char *)fields, sizeof fields, key);
    return hash | HASHED;
}

/* The root packs to 0. */
uint64_t inode_of(const struct tree_path *path)
{
    if (path->attempt || path->object.id >> ID_BITS)
        return hash_path(path);
    uint64_t bits = path->is_previous;
    bits = bits << TASK_BITS | path->object.task;
    bits = bits << ID_BITS | path->object.id;
    bits = bits << KIND_BITS | path->object.kind;
    bits = bits << NODE_BITS | path->node;
    return bits + ROOT_INODE;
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

struct tree_path inode_path(const struct tree *tree, uint64_t inode)
{
    if (inode & HASHED) {
        const struct hashed_path *hashed = find_hashed(tree, inode);
        assert(hashed);
        return hashed->path;
    }
    uint64_t bits = inode - ROOT_INODE;
    struct tree_path path = { .node = take_bits(&bits, NODE_BITS) };
    path.object.kind = take_bits(&bits, KIND_BITS);
    path.object.id = take_bits(&bits, ID_BITS);
    path.object.task = take_bits(&bits, TASK_BITS);
    path.is_previous = bits;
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
