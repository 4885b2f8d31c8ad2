/*
 * A task's PILOTFS_OUTBOX. Few tasks use it, so an empty folder goes from task to task, and one
 * look at its time shows that a task has left it alone.
 */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A folder that has lain for longer is looked at again, since cleaners of /tmp remove empty ones.
 */
#define TRUSTED_MS SECOND_MS

/* More than any file system's tick, so that the first change shows. */
#define BACKDATED_SECONDS 5

struct outbox_folder {
    SLIST_ENTRY(outbox_folder) link;
    time_t untouched;        /* its mtime until a task changes it */
    struct timespec changed; /* its ctime, which tells of a chmod, and of `cp -a` into it */
    uint64_t seen_ms;
    char *path;
};

static bool folder_is_untouched(const struct outbox_folder *folder)
{
    struct stat facts;
    return lstat(folder->path, &facts) == 0 && facts.st_mtime == folder->untouched &&
           facts.st_ctim.tv_sec == folder->changed.tv_sec &&
           facts.st_ctim.tv_nsec == folder->changed.tv_nsec;
}

static void folder_discard(struct worker_process *worker, struct outbox_folder *folder)
{
    scratch_discard(worker, folder->path);
    free(folder);
}

void outbox_folders_forget(struct worker_process *worker)
{
    for (struct outbox_folder *folder; (folder = SLIST_FIRST(&worker->outbox_folders));) {
        SLIST_REMOVE_HEAD(&worker->outbox_folders, link);
        free(folder->path);
        free(folder);
    }
}

time_t folder_backdate(const char *path)
{
    struct timespec times[2] = { { .tv_nsec = UTIME_OMIT },
                                 { .tv_sec = time(NULL) - BACKDATED_SECONDS } };
    utimensat(AT_FDCWD, path, times, 0);
    return times[1].tv_sec;
}

int task_take_outbox(struct worker_task *task, struct error *error)
{
    struct worker_process *worker = task->worker;
    struct outbox_folder *folder;
    while ((folder = SLIST_FIRST(&worker->outbox_folders))) {
        SLIST_REMOVE_HEAD(&worker->outbox_folders, link);
        if (uv_now(worker->loop) < folder->seen_ms + TRUSTED_MS || folder_is_untouched(folder)) {
            task->outbox_folder = folder;
            return 0;
        }
        folder_discard(worker, folder);
    }
    folder = task->outbox_folder = xcalloc(1, sizeof *folder);
    folder->path = xasprintf("%s/outbox-%" PRIu64, worker->scratch, task->serial);
    int failure = scratch_make_folder(folder->path, error);
    folder->untouched = folder_backdate(folder->path);
    struct stat facts;
    if (lstat(folder->path, &facts) == 0)
        folder->changed = facts.st_ctim;
    return failure;
}

const char *task_outbox_path(const struct worker_task *task)
{
    return task->outbox_folder->path;
}

/* ---- Reading what was left ---- */

void left_files_free(struct left_files *left)
{
    for (size_t i = 0; i < left->count; i++) {
        free((char *)left->files[i].name);
        free((char *)left->files[i].text.data);
    }
    free((void *)left->files);
    free((char *)left->folder);
    *left = (struct left_files){ 0 };
}

static int entry_is_meant(const struct dirent *entry)
{
    return !file_name_is_draft(entry->d_name);
}

static int left_file_read(const char *folder, const char *name, size_t *room,
                          struct left_file *file, struct error *error)
{
    char *path = xasprintf("%s/%s", folder, name);
    struct stat facts;
    struct buf text = { 0 };
    int failure = stat(path, &facts) < 0    ? -errno
                  : !S_ISREG(facts.st_mode) ? -EISDIR
                                            : disk_read_file(path, *room, &text);
    free(path);
    size_t len = text.len;
    *room -= MIN(*room, len);
    *file = (struct left_file){ xstrdup(name), { buf_take(&text), len } };
    if (failure == -EFBIG)
        return error_set(error, EFBIG, "$PILOTFS_OUTBOX/%s: an outbox may hold %siB in all", name,
                         size_word(MAX_OUTBOX_BYTES).text);
    if (failure)
        return error_set(error, -failure, "$PILOTFS_OUTBOX/%s: %s", name,
                         failure == -EISDIR ? "it is not a regular file" : strerror(-failure));
    return 0;
}

int left_files_read(const char *folder, struct left_files *left, struct error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, entry_is_meant, versionsort), failure = 0;
    if (count < 0) /* a task may well clear away its temporary files */
        return errno == ENOENT ? 0
                               : error_set(error, errno, "$PILOTFS_OUTBOX: %s", strerror(errno));
    if (count > MAX_OUTBOX_FILES)
        failure = error_set(error, E2BIG, "$PILOTFS_OUTBOX has %d files, and may hold %d", count,
                            MAX_OUTBOX_FILES);
    struct left_file *files = xcalloc((size_t)count + 1, sizeof *files);
    *left = (struct left_files){ xstrdup(folder), files, 0 };
    size_t room = MAX_OUTBOX_BYTES;
    for (int i = 0; i < count; i++) {
        if (!failure)
            failure =
                left_file_read(folder, entries[i]->d_name, &room, &files[left->count++], error);
        free(entries[i]);
    }
    free(entries);
    return failure;
}

void task_close_outbox(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    struct outbox_folder *folder = task->outbox_folder;
    if (!folder)
        return;
    task->outbox_folder = NULL;
    if (folder_is_untouched(folder)) {
        folder->seen_ms = uv_now(worker->loop);
        SLIST_INSERT_HEAD(&worker->outbox_folders, folder, link);
        return;
    }
    struct error error;
    if (task->outcome.reason == REASON_NONE && left_files_read(folder->path, &task->left, &error)) {
        left_files_free(&task->left);
        task->outcome.reason = REASON_OUTBOX;
        task->outcome.exit = 1;
        task_explain(task, "%s", error.text);
    }
    folder_discard(worker, folder);
    SLIST_FOREACH(folder, &worker->outbox_folders, link)
    folder->seen_ms = 0; /* it may have removed them all */
}
