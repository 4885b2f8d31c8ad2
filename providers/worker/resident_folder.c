/*
 * A resident program's $PILOTFS_OUTBOX, with its $PILOTFS_RESULT in it under the name of a draft.
 * So one look at the folder's time shows that a task has used neither.
 */
#include "pilotfs/system.h"
#include "providers/worker/resident.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESULT_NAME ".result"

static int folder_make(struct resident_folder *folder, struct error *error)
{
    int failure = scratch_make_folder(folder->path, error);
    folder->fd = failure ? -1 : open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!failure && folder->fd < 0)
        failure = error_set(error, errno, "cannot open %s: %s", folder->path, strerror(errno));
    folder->untouched = folder_backdate(folder->path);
    return failure;
}

int folder_create(struct resident_folder *folder, const struct worker_task *first,
                  struct error *error)
{
    struct worker_process *worker = first->worker;
    folder->path = xasprintf("%s/resident-%" PRIu64, worker->scratch, ++worker->residents.started);
    return folder_make(folder, error);
}

void folder_export(const struct resident_folder *folder, struct recipe_draft *draft)
{
    draft_export(draft, "PILOTFS_OUTBOX=%s", folder->path);
    draft_export(draft, "PILOTFS_RESULT=%s/" RESULT_NAME, folder->path);
}

/* A cleaner of /tmp may have removed it. */
static bool folder_is_untouched(const struct resident_folder *folder)
{
    struct stat facts;
    return fstat(folder->fd, &facts) == 0 && facts.st_mtime == folder->untouched && facts.st_nlink;
}

static void result_read(const struct resident_folder *folder, struct buf *text,
                        struct shepherd_notice *end)
{
    int fd = openat(folder->fd, RESULT_NAME, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int failure = fd < 0 ? -errno : disk_read_rest(fd, MAX_RESULT_BYTES + 1, text);
    if (fd >= 0)
        close(fd);
    unlinkat(folder->fd, RESULT_NAME, 0);
    if (!failure || failure == -ENOENT)
        return;
    buf_clear(text);
    notice_fail(end, REASON_OUTPUT);
    if (failure == -EFBIG)
        notice_explain(end, "its $PILOTFS_RESULT is larger than the limit of %siB",
                       size_word(MAX_RESULT_BYTES).text);
    else
        notice_explain(end, "its $PILOTFS_RESULT cannot be read: %s", strerror(-failure));
}

static void results_make(struct buf *text, struct bytes pairs, struct shepherd_notice *end)
{
    struct buf results = { 0 };
    struct error error;
    if (text->len && pairs.len)
        buf_puts(text, "\n");
    if (pairs.len)
        buf_add(text, pairs.data, pairs.len);
    if (text->len > MAX_RESULT_BYTES) {
        notice_fail(end, REASON_OUTPUT);
        notice_explain(end, "its results are larger than the limit of %siB, so none is kept",
                       size_word(MAX_RESULT_BYTES).text);
    } else if (text->len && results_tidy(buf_bytes(text), &results, &error) < 0) {
        notice_explain(end, "line %d of its $PILOTFS_RESULT is left out: %s", error.line,
                       error.text);
    }
    end->outcome.results = results.data;
}

static void outbox_empty(struct resident_folder *folder, struct worker_task *task,
                         struct shepherd_notice *end)
{
    struct error error;
    int failure = left_files_read(folder->path, &task->left, &error);
    bool is_empty = !failure && task->left.folder && !task->left.count;
    if (failure && end->outcome.reason == REASON_NONE) {
        notice_fail(end, REASON_OUTBOX);
        notice_explain(end, "%s", error.text);
    }
    if (end->outcome.reason != REASON_NONE || !task->left.count)
        left_files_free(&task->left);
    if (is_empty) {
        folder->untouched = folder_backdate(folder->path);
        return;
    }
    close(folder->fd);
    folder_remove(folder->path);
    if (scratch_mend(task->worker, &error) < 0 || folder_make(folder, &error) < 0)
        folder->fd = -1; /* so the next task's end tries again */
}

void folder_collect(struct resident_folder *folder, struct worker_task *task, struct bytes pairs,
                    struct shepherd_notice *end)
{
    struct buf text = { 0 };
    bool is_touched = !folder_is_untouched(folder);
    if (is_touched && folder->fd >= 0)
        result_read(folder, &text, end);
    results_make(&text, pairs, end);
    if (is_touched)
        outbox_empty(folder, task, end);
    buf_free(&text);
}

void folder_close(struct resident_folder *folder, struct worker_process *worker)
{
    if (folder->fd >= 0)
        close(folder->fd);
    scratch_discard(worker, folder->path);
}
