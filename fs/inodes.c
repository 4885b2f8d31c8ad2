/* Packs places into inode numbers, and remembers those that do not fit. */
#include "fs/inodes.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <uthash.h>

#define KIND_BITS 3
#define ID_BITS (62 - TASK_BITS - KIND_BITS - NODE_BITS)
#define HASHED (UINT64_C(1) << 63)

_Static_assert(MAX_TASKS < 1 << TASK_BITS, "every task needs inode numbers");

struct hashed_place {
    uint64_t inode, lookups;
    struct place place;
    UT_hash_handle hh;
};

static uint64_t hash_place(const struct place *place)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    const uint32_t fields[] = { place->node,        place->object.kind, place->object.id,
                                place->object.task, place->attempt,     place->is_previous };
    uint64_t hash;
    crypto_shorthash((unsigned char *)&hash, (const unsigned char *)fields, sizeof fields, key);
    return hash | HASHED;
}

/* The root packs to 0, and FUSE wants it to be 1. */
uint64_t inode_of(const struct place *place)
{
    if (place->attempt || place->object.id >> ID_BITS)
        return hash_place(place);
    uint64_t bits = place->is_previous;
    bits = bits << TASK_BITS | place->object.task;
    bits = bits << ID_BITS | place->object.id;
    bits = bits << KIND_BITS | place->object.kind;
    bits = bits << NODE_BITS | place->node;
    return bits + 1;
}

static uint32_t take_bits(uint64_t *bits, int count)
{
    uint32_t low = *bits & ((UINT64_C(1) << count) - 1);
    *bits >>= count;
    return low;
}

static struct hashed_place *find_hashed(const struct inodes *inodes, uint64_t inode)
{
    struct hashed_place *hashed;
    HASH_FIND(hh, inodes->hashed, &inode, sizeof inode, hashed);
    return hashed;
}

struct place inodes_place(const struct inodes *inodes, uint64_t inode)
{
    if (inode & HASHED) {
        const struct hashed_place *hashed = find_hashed(inodes, inode);
        assert(hashed);
        return hashed->place;
    }
    uint64_t bits = inode - 1;
    struct place place = { .node = take_bits(&bits, NODE_BITS) };
    place.object.kind = take_bits(&bits, KIND_BITS);
    place.object.id = take_bits(&bits, ID_BITS);
    place.object.task = take_bits(&bits, TASK_BITS);
    place.is_previous = bits;
    return place;
}

uint64_t inodes_remember(struct inodes *inodes, const struct place *place)
{
    uint64_t inode = inode_of(place);
    if (!(inode & HASHED))
        return inode;
    struct hashed_place *hashed = find_hashed(inodes, inode);
    if (!hashed) {
        hashed = xmalloc(sizeof *hashed);
        *hashed = (struct hashed_place){ .inode = inode, .place = *place };
        HASH_ADD(hh, inodes->hashed, inode, sizeof inode, hashed);
    }
    hashed->lookups++;
    return inode;
}

void inodes_forget(struct inodes *inodes, uint64_t inode, uint64_t times)
{
    struct hashed_place *hashed = inode & HASHED ? find_hashed(inodes, inode) : NULL;
    if (!hashed)
        return;
    hashed->lookups -= times;
    if (hashed->lookups == 0) {
        HASH_DEL(inodes->hashed, hashed);
        free(hashed);
    }
}

void inodes_free(struct inodes *inodes)
{
    struct hashed_place *hashed = inodes->hashed;
    HASH_CLEAR(hh, inodes->hashed);
    while (hashed) {
        struct hashed_place *next = hashed->hh.next;
        free(hashed);
        hashed = next;
    }
}
