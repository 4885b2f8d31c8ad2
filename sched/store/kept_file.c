/* A file that keeps what was written to it until a sync has worked. */
#include "sched/store/db.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SPARE_BYTES (16 * MIB)
#define MAX_RESTING_SPARE_BYTES (256 * KIB)

struct stretch {
    uint64_t at;
    struct buf data;
};

static uint64_t stretch_end(const struct stretch *stretch)
{
    return stretch->at + stretch->data.len;
}

/* Any call may be the one that reports an earlier write's failure. */
static int file_check(struct kept_file *file, int status)
{
    file->may_have_lost |= status && file->stretches.count;
    return status;
}

static void file_keep(struct kept_file *file, struct bytes data, uint64_t at)
{
    size_t count = file->stretches.count;
    struct stretch *last = count ? &file->stretches.items[count - 1] : NULL;
    if (!last || at < last->at || at > stretch_end(last)) {
        last = VEC_PUSH(&file->stretches);
        *last = (struct stretch){ at, file->spare };
        file->spare = (struct buf){ 0 };
    }
    size_t overlap = MIN(data.len, stretch_end(last) - at);
    if (overlap)
        memcpy(last->data.data + (at - last->at), data.data, overlap);
    buf_add(&last->data, data.data + overlap, data.len - overlap);
}

int kept_file_write(struct kept_file *file, struct bytes data, uint64_t at)
{
    int status = file_check(file, disk_write_at(file->fd, data, (int64_t)at));
    if (!status)
        file_keep(file, data, at);
    return status;
}

static void file_forget_all(struct kept_file *file)
{
    VEC_FOREACH(stretch, &file->stretches) {
        if (!file->spare.cap && stretch->data.cap <= MAX_SPARE_BYTES)
            file->spare = stretch->data;
        else
            buf_free(&stretch->data);
    }
    buf_clear(&file->spare);
    file->stretches.count = 0;
    file->may_have_lost = file->has_lost = false;
}

/* Asks the disk itself, since a cache goes on showing what could not be written. */
static bool disk_has_all(const struct kept_file *file)
{
    bool has_all = !fdatasync(file->fd) && !posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
    VEC_FOREACH(stretch, &file->stretches) {
        struct buf found = { 0 }, wanted = { 0 };
        size_t len = stretch->data.len;
        char *latest = buf_reserve(&wanted, len); /* a later stretch may lie over this one */
        has_all = has_all && !disk_read_at(file->fd, len, (int64_t)stretch->at, &found) &&
                  found.len == len && kept_file_read(file, latest, len, stretch->at) >= 0 &&
                  !memcmp(found.data, latest, len);
        buf_free(&found);
        buf_free(&wanted);
    }
    return has_all;
}

int kept_file_sync(struct kept_file *file)
{
    int status = 0;
    /* A write that was simply refused has lost nothing, and writing again might be refused too. */
    if (file->may_have_lost && (file->has_lost || !disk_has_all(file)))
        VEC_FOREACH(stretch, &file->stretches)
            status =
                status ?: disk_write_at(file->fd, buf_bytes(&stretch->data), (int64_t)stretch->at);
    if (!status && fdatasync(file->fd))
        status = -errno;
    if (!status)
        file_forget_all(file);
    file->may_have_lost = file->has_lost = status;
    return status;
}

void kept_file_shrink(struct kept_file *file)
{
    if (file->spare.cap > MAX_RESTING_SPARE_BYTES)
        buf_free(&file->spare);
}

void kept_file_close(struct kept_file *file)
{
    file_forget_all(file);
    free(file->stretches.items);
    buf_free(&file->spare);
    if (file->fd >= 0)
        close(file->fd);
    *file = (struct kept_file){ .fd = -1 };
}

int64_t kept_file_read(const struct kept_file *file, char *out, size_t len, uint64_t at)
{
    size_t got = 0;
    for (ssize_t more = 1; more && got < len; got += (size_t)more) {
        more = TEMP_FAILURE_RETRY(pread(file->fd, out + got, len - got, (off_t)(at + got)));
        if (more < 0)
            return -errno;
    }
    memset(out + got, 0, len - got);
    VEC_FOREACH(stretch, &file->stretches) {
        uint64_t from = MAX(at, stretch->at), to = MIN(at + len, stretch_end(stretch));
        if (from >= to)
            continue;
        memcpy(out + (from - at), stretch->data.data + (from - stretch->at), to - from);
        got = MAX(got, to - at);
    }
    return (int64_t)got;
}

static void file_forget(struct kept_file *file, uint64_t from, uint64_t to)
{
    struct kept_file rest = { 0 };
    VEC_FOREACH(stretch, &file->stretches) {
        uint64_t end = stretch_end(stretch);
        if (end <= from || stretch->at >= to) {
            *VEC_PUSH(&rest.stretches) = *stretch;
            continue;
        }
        const char *data = stretch->data.data;
        if (stretch->at < from)
            file_keep(&rest, (struct bytes){ data, from - stretch->at }, stretch->at);
        if (end > to)
            file_keep(&rest, (struct bytes){ data + (to - stretch->at), end - to }, to);
        buf_free(&stretch->data);
    }
    free(file->stretches.items);
    file->stretches = rest.stretches;
}

int kept_file_free(struct kept_file *file, uint64_t from, uint64_t to)
{
    file_forget(file, from, to);
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    bool failed = to == TO_THE_END ? ftruncate(file->fd, (off_t)from)
                                   : fallocate(file->fd, mode, (off_t)from, (off_t)(to - from));
    return file_check(file, failed && errno != EOPNOTSUPP ? -errno : 0);
}

void kept_file_withdraw(struct kept_file *file, uint64_t from)
{
    if (!file->stretches.count || lseek(file->fd, 0, SEEK_END) <= (off_t)from)
        return;
    file->may_have_lost = file->has_lost = true;
    file_check(file, ftruncate(file->fd, (off_t)from) ? -errno : 0);
}
