/*
 * Inode numbers. Nearly every place fits in its number, so a million jobs cost no table. The rest,
 * such as attempts, get a hash, and are remembered for as long as the kernel remembers them.
 */
#ifndef FS_INODES_H
#define FS_INODES_H

#include "fs/tree.h"

#define NODE_BITS 6
#define TASK_BITS 24

struct inodes {
    struct hashed_place *hashed;
};

uint64_t inode_of(const struct place *place);

/* The kernel is being told of the place once more. */
uint64_t inodes_remember(struct inodes *inodes, const struct place *place);
void inodes_forget(struct inodes *inodes, uint64_t inode, uint64_t times);

/* inode must be remembered, as each one is that the kernel asks about. */
struct place inodes_place(const struct inodes *inodes, uint64_t inode);
void inodes_free(struct inodes *inodes);

#endif
