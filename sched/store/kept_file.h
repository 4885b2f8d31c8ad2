/*
 * A file that keeps what was written to it until a sync has worked. NFS and the local file systems
 * drop what they could not write, report that once, and let the next sync succeed. So after any
 * failure all that is kept is written again before a sync counts, and reads never depend on it.
 * Each function that can fail returns 0 or a negative errno.
 */
#ifndef SCHED_STORE_KEPT_FILE_H
#define SCHED_STORE_KEPT_FILE_H

#include "pilotfs/base.h"

struct stretch {
    uint64_t at;
    struct buf data;
};

struct kept_file {
    int fd;                        /* -1 if it is closed */
    VEC(struct stretch) stretches; /* oldest first */
    struct buf spare;              /* the memory of the last sync's, for the next */
    bool is_in_doubt;              /* the disk may lack some of them */
    bool has_lost;                 /* it does */
};

int kept_file_write(struct kept_file *file, struct bytes data, uint64_t at);
int kept_file_sync(struct kept_file *file);
void kept_file_close(struct kept_file *file);

/* Gives how many bytes there were, or a negative errno. The rest of out is zeroed. */
int64_t kept_file_read(const struct kept_file *file, char *out, size_t len, uint64_t at);

/* Gives back the space between from and to, or with TO_THE_END cuts the file at from. */
#define TO_THE_END UINT64_MAX
int kept_file_free(struct kept_file *file, uint64_t from, uint64_t to);

/* Takes the bytes from there on off the disk, until the next sync. */
void kept_file_withdraw(struct kept_file *file, uint64_t from);

#endif
