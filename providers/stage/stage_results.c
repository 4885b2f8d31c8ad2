/*
 * Takes in a task's results. They gather in a hidden folder of the job's directory, and are renamed
 * into place once all are whole and synced. Each is marked with its task, in an extended attribute.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "providers/stage/gathering.h"
#include "providers/stage/receipt.h"
#include "providers/stage/shared_file.h"
#include "providers/stage/stage_walk.h"
#include "sched/base/disk.h"

#define MARK_NAME "user.pilotfs.task"
#define FILE_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

struct mark {
    char text[NAME_MAX + 40];
};

static struct mark mark_of(const struct ticket *ticket)
{
    struct mark mark;
    snprintf(mark.text, sizeof mark.text, "task %" PRId64 " of job %s", ticket->index, ticket->job);
    return mark;
}

static int results_fail(const struct stage_order *order, const char *name, int code,
                        struct error *error)
{
    const char *cause = code == EXDEV      ? "it is inside the mount"
                        : code == ERESTART ? "the transfer was broken off too often"
                        : code == ENOTDIR  ? "a file or a link stands where a folder must be"
                                           : strerror(code);
    return error_set(error, code, "stage_out: %s/%s: %s", order->ticket.directory, name, cause);
}

static struct word draft_name(const struct gathering *gathering, uint64_t number)
{
    struct word name;
    snprintf(name.text, sizeof name.text, "%" PRIx64 "-%" PRIu64, gathering->order->epoch, number);
    return name;
}

static int draft_open(const struct gathering *gathering, uint64_t number, int flags)
{
    int fd =
        openat(gathering->folder, draft_name(gathering, number).text, flags | FILE_FLAGS, 0600);
    return fd >= 0 ? fd : errno == ENOENT && !(flags & O_CREAT) ? -ERESTART : -errno;
}

static int draft_write(const struct gathering *gathering, const struct stage_call *call)
{
    if (call->offset == 0)
        unlinkat(gathering->folder, draft_name(gathering, call->number).text, 0);
    int fd = draft_open(gathering, call->number, O_WRONLY | (call->offset ? 0 : O_CREAT));
    if (fd < 0)
        return fd;
    int result = lseek(fd, 0, SEEK_END) < call->offset
                     ? -ERESTART
                     : disk_write_at(fd, call->data, call->offset);
    /* Starts the writing now, so that the last sync does not hold up other tasks' files. */
    sync_file_range(fd, call->offset, (off_t)call->data.len, SYNC_FILE_RANGE_WRITE);
    return close(fd) < 0 && result == 0 ? -errno : result;
}

int results_write(const struct stage_order *order, struct error *error)
{
    struct gathering gathering;
    int result = gathering_open(&gathering, order);
    if (result == 0)
        result = draft_write(&gathering, &order->call);
    gathering_close(&gathering);
    return result < 0 ? results_fail(order, "", -result, error) : 0;
}

/* Without extended attributes, the time of a file's last change is all there is to go by. */
static int draft_finish(const struct gathering *gathering, const struct entry *file, size_t number)
{
    int fd = draft_open(gathering, number, O_WRONLY);
    if (fd < 0)
        return fd;
    struct mark mark = mark_of(&gathering->order->ticket);
    fsetxattr(fd, MARK_NAME, mark.text, strlen(mark.text), 0);
    int result = 0;
    if (lseek(fd, 0, SEEK_END) != file->size)
        result = -ERESTART;
    else if (fchmod(fd, file->mode & ACCESSPERMS) < 0 || fsync(fd) < 0)
        result = -errno;
    close(fd);
    return result;
}

static bool files_are_equal(int a, int b)
{
    struct buf left = { 0 }, right = { 0 };
    bool are_equal;
    int64_t offset = 0;
    do {
        buf_clear(&left);
        buf_clear(&right);
        are_equal = disk_read_at(a, STAGE_CHUNK_BYTES, offset, &left) == 0 &&
                    disk_read_at(b, STAGE_CHUNK_BYTES, offset, &right) == 0 &&
                    left.len == right.len && memcmp(left.data, right.data, left.len) == 0;
        offset += STAGE_CHUNK_BYTES;
    } while (are_equal && left.len);
    buf_free(&left);
    buf_free(&right);
    return are_equal;
}

enum claim {
    CLAIM_NONE,  /* the name is free, or may be taken */
    CLAIM_EQUAL, /* another's file, with the very same content */
    CLAIM_OTHER,
};

/* A task replaces its own earlier results, and unmarked files that are older than its job. */
static enum claim claim_on(const struct gathering *gathering, size_t number, int parent,
                           const char *leaf, struct mark *mark)
{
    const struct ticket *ticket = &gathering->order->ticket;
    struct stat facts;
    if (fstatat(parent, leaf, &facts, AT_SYMLINK_NOFOLLOW) < 0)
        return CLAIM_NONE;
    int old = S_ISREG(facts.st_mode) ? openat(parent, leaf, O_RDONLY | FILE_FLAGS) : -1;
    bool is_marked = old >= 0 && fgetxattr(old, MARK_NAME, mark->text, sizeof mark->text - 1) > 0;
    int64_t changed_ms = facts.st_ctim.tv_sec * SECOND_MS + facts.st_ctim.tv_nsec / MILLISECOND_NS;
    bool is_free = is_marked ? strcmp(mark->text, mark_of(ticket).text) == 0
                             : changed_ms <= ticket->submitted_ms;
    int new = is_free || old < 0 ? -1 : draft_open(gathering, number, O_RDONLY);
    bool is_equal = new >= 0 && files_are_equal(old, new);
    if (new >= 0)
        close(new);
    if (old >= 0)
        close(old);
    return is_free ? CLAIM_NONE : is_equal ? CLAIM_EQUAL : CLAIM_OTHER;
}

/* The work that made a result is not thrown away for want of a name. */
static int file_keep_beside(const struct gathering *gathering, size_t number, int parent,
                            const char *leaf, const char *mark, struct error *error)
{
    const struct stage_order *order = gathering->order;
    char *beside =
        xasprintf("%.150s.from-%.60s-%" PRId64, leaf, order->ticket.job, order->ticket.index);
    bool is_kept =
        renameat(gathering->folder, draft_name(gathering, number).text, parent, beside) == 0;
    error_set(error, EEXIST, "stage_out: %s/%s %s%s, so it was not replaced%s%s",
              order->ticket.directory, order->call.entries.items[number].name,
              *mark ? "is the output of " : "has been written since the job was submitted", mark,
              is_kept ? "; this task's file is beside it as " : "", is_kept ? beside : "");
    free(beside);
    return -EEXIST;
}

static int draft_copy(int draft, int shared)
{
    struct buf chunk = { 0 };
    int result = 0;
    int64_t end = lseek(shared, 0, SEEK_END), offset = 0;
    do {
        buf_clear(&chunk);
        result = disk_read_at(draft, STAGE_CHUNK_BYTES, offset, &chunk);
        if (result == 0)
            result = disk_write_at(shared, buf_bytes(&chunk), end + offset);
        offset += (int64_t)chunk.len;
    } while (result == 0 && chunk.len);
    buf_free(&chunk);
    return result == 0 && fsync(shared) < 0 ? -errno : result;
}

static int shared_add(const struct ticket *ticket, int draft, int parent, const char *leaf)
{
    int shared = openat(parent, leaf, SHARED_FILE_FLAGS | O_NOFOLLOW, DEFFILEMODE);
    if (shared < 0)
        return -errno;
    struct sharer run = { ticket->job, ticket->begun_ms, ticket->submitted_ms };
    shared_file_take(shared);
    int result = ticket->keeps_shared ? 0 : shared_file_begin(shared, parent, leaf, &run);
    if (result == 0)
        result = draft_copy(draft, shared);
    shared_file_release(shared);
    close(shared);
    return result;
}

/* Each task brings its own part of a shared output file, and again if it missed the reply. */
static int file_append(const struct gathering *gathering, size_t number, int parent,
                       const char *leaf)
{
    const struct stage_order *order = gathering->order;
    const char *name = order->call.entries.items[number].name;
    if (receipt_has(order, name))
        return 0;
    int draft = draft_open(gathering, number, O_RDONLY);
    if (draft < 0)
        return draft;
    int result = shared_add(&order->ticket, draft, parent, leaf);
    if (result == 0)
        receipt_add(order, name);
    close(draft);
    return result;
}

static int file_place(const struct gathering *gathering, size_t number, int parent,
                      const char *leaf, struct error *error)
{
    const struct stage_order *order = gathering->order;
    const char *name = order->call.entries.items[number].name;
    if (walk_could_name(&order->ticket.shared, name)) {
        int result = file_append(gathering, number, parent, leaf);
        return result < 0 ? results_fail(order, name, -result, error) : 0;
    }
    struct mark mark = { "" };
    enum claim claim = claim_on(gathering, number, parent, leaf, &mark);
    if (claim == CLAIM_OTHER)
        return file_keep_beside(gathering, number, parent, leaf, mark.text, error);
    if (claim == CLAIM_NONE &&
        renameat(gathering->folder, draft_name(gathering, number).text, parent, leaf) < 0)
        return results_fail(order, name, errno, error);
    return 0;
}

/* A folder that is there already keeps its mode. */
static int folder_place(const struct entry *folder, int parent, const char *leaf)
{
    if (mkdirat(parent, leaf, S_IRWXU) < 0)
        return errno == EEXIST ? 0 : -errno;
    return fchmodat(parent, leaf, (folder->mode & ACCESSPERMS) | S_IRWXU, 0) < 0 ? -errno : 0;
}

static bool next_is_sibling(const struct entries *entries, size_t number, size_t parent_len)
{
    const char *next = number + 1 < entries->count ? entries->items[number + 1].name : NULL;
    return next && strncmp(next, entries->items[number].name, parent_len) == 0 &&
           !strchr(next + parent_len, '/');
}

static int entry_place(const struct gathering *gathering, size_t number, struct error *error)
{
    const struct stage_order *order = gathering->order;
    const struct entry *entry = &order->call.entries.items[number];
    const char *leaf;
    int result, parent = stage_open_parent(gathering->root, entry->name, &leaf);
    if (parent < 0)
        return results_fail(order, entry->name, -parent, error);
    if (!S_ISDIR(entry->mode))
        result = file_place(gathering, number, parent, leaf, error);
    else if ((result = folder_place(entry, parent, leaf)) < 0)
        results_fail(order, entry->name, -result, error);
    if (!next_is_sibling(&order->call.entries, number, (size_t)(leaf - entry->name)))
        fsync(parent);
    close(parent);
    return result;
}

static int entry_prepare(const struct gathering *gathering, size_t number, struct error *error)
{
    const struct stage_order *order = gathering->order;
    const struct entry *entry = &order->call.entries.items[number];
    if (!walk_could_name(&order->ticket.stage_out, entry->name))
        return error_set(error, EACCES, "stage_out: the worker sent %s, which was not asked for",
                         entry->name);
    char *path = xasprintf("%s/%s", order->ticket.directory, entry->name);
    int result = stage_path_in_mount(path, order->mount_path) ? -EXDEV : 0;
    free(path);
    if (result == 0 && !S_ISDIR(entry->mode))
        result = draft_finish(gathering, entry, number);
    return result < 0 ? results_fail(order, entry->name, -result, error) : 0;
}

/* One result that cannot be placed does not cost the others; the first cause is reported. */
static int entries_place(const struct gathering *gathering, struct error *error)
{
    size_t count = gathering->order->call.entries.count;
    int result = 0;
    for (size_t i = 0; i < count; i++)
        if ((result = entry_prepare(gathering, i, error)) < 0)
            return result;
    for (size_t i = 0; i < count; i++) {
        struct error later;
        int placed = entry_place(gathering, i, result < 0 ? &later : error);
        result = result < 0 ? result : placed;
    }
    return result;
}

int results_place(const struct stage_order *order, struct error *error)
{
    struct gathering gathering;
    int result = gathering_open(&gathering, order);
    result =
        result < 0 ? results_fail(order, "", -result, error) : entries_place(&gathering, error);
    gathering_close(&gathering);
    gathering_discard(order);
    return result;
}
