/* A file that keeps what was written to it until a sync has worked. */
#include "sched/store/db.h"

#include <assert.h>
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

static struct stretch *file_last(const struct kept_file *file)
{
    return &file->stretches.items[file->stretches.count - 1];
}

static void file_keep(struct kept_file *file, struct bytes data, uint64_t at)
{
    size_t frozen = file->sync ? file->sync->stretches : 0;
    if (file->stretches.count == frozen || at != stretch_end(file_last(file))) {
        assert(!file->unwritten);
        *VEC_PUSH(&file->stretches) = (struct stretch){ at, file->spare };
        file->spare = (struct buf){ 0 };
    }
    buf_add(&file_last(file)->data, data.data, data.len);
}

static void file_drop_unwritten(struct kept_file *file)
{
    if (!file->unwritten)
        return;
    struct buf *data = &file_last(file)->data;
    data->len -= file->unwritten;
    file->unwritten = 0;
    if (data->len)
        return;
    buf_free(data);
    file->stretches.count--;
}

void kept_file_add(struct kept_file *file, struct bytes data, uint64_t at)
{
    file_keep(file, data, at);
    file->unwritten += data.len;
}

int kept_file_flush(struct kept_file *file)
{
    if (!file->unwritten)
        return 0;
    const struct stretch *last = file_last(file);
    size_t written = last->data.len - file->unwritten;
    struct bytes rest = { last->data.data + written, file->unwritten };
    int status = disk_write_at(file->fd, rest, (int64_t)(last->at + written));
    if (status)
        file_drop_unwritten(file);
    file->unwritten = 0;
    return file_check(file, status);
}

static void file_forget_oldest(struct kept_file *file, size_t count)
{
    struct stretch *stretches = file->stretches.items;
    for (size_t i = 0; i < count; i++) {
        if (!file->spare.cap && stretches[i].data.cap <= MAX_SPARE_BYTES)
            file->spare = stretches[i].data;
        else
            buf_free(&stretches[i].data);
    }
    buf_clear(&file->spare);
    file->stretches.count -= count;
    if (file->stretches.count)
        memmove(stretches, stretches + count, file->stretches.count * sizeof *stretches);
}

void kept_file_begin_sync(struct kept_file *file, struct file_sync *sync,
                          struct background *background)
{
    assert(!file->unwritten && !file->sync);
    *sync = (struct file_sync){ background, file->fd, file->stretches.count, SYNC_UNTRIED };
    file->sync = sync;
}

void kept_file_settle(struct kept_file *file)
{
    const struct file_sync *sync = file->sync;
    if (!sync)
        return;
    background_await(sync->background);
    file->sync = NULL;
    if (sync->outcome == SYNC_FAILED)
        file->may_have_lost = file->has_lost = true;
    else if (sync->outcome == SYNC_WORKED &&
             !file->may_have_lost) /* a write may have heard first */
        file_forget_oldest(file, sync->stretches);
}

uint64_t kept_file_start(const struct kept_file *file, uint64_t if_none)
{
    return file->stretches.count ? file->stretches.items[0].at : if_none;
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
    kept_file_settle(file);
    int status = kept_file_flush(file);
    if (status)
        return status;
    /* A write that was simply refused has lost nothing, and writing again might be refused too. */
    if (file->may_have_lost && (file->has_lost || !disk_has_all(file)))
        VEC_FOREACH(stretch, &file->stretches)
            status =
                status ?: disk_write_at(file->fd, buf_bytes(&stretch->data), (int64_t)stretch->at);
    if (!status && fdatasync(file->fd))
        status = -errno;
    if (!status)
        file_forget_oldest(file, file->stretches.count);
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
    kept_file_settle(file);
    file_forget_oldest(file, file->stretches.count);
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
    kept_file_settle(file);
    file_drop_unwritten(file);
    file_forget(file, from, to);
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    bool failed = to == TO_THE_END ? ftruncate(file->fd, (off_t)from)
                                   : fallocate(file->fd, mode, (off_t)from, (off_t)(to - from));
    return file_check(file, failed && errno != EOPNOTSUPP ? -errno : 0);
}

void kept_file_withdraw(struct kept_file *file, uint64_t from)
{
    kept_file_settle(file);
    if (!file->stretches.count || lseek(file->fd, 0, SEEK_END) <= (off_t)from)
        return;
    file->may_have_lost = file->has_lost = true;
    file_check(file, ftruncate(file->fd, (off_t)from) ? -errno : 0);
}
