/* What has changed since the last run of `pilotfs batch`, and what must run again for that. */
#include "fs/cli/batch.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Dependencies among the files ---- */

/* NULL past the last. */
static const char *file_dependency(const struct batch_file *file, size_t number)
{
    const struct job_spec *job = &file->loaded.job;
    const struct strings *lists[] = { &job->after, &job->after_any, &job->after_each };
    for (size_t i = 0; i < COUNT_OF(lists); number -= lists[i++]->count)
        if (number < lists[i]->count)
            return lists[i]->items[number];
    return NULL;
}

static bool file_has_globs(const struct batch_file *file)
{
    const char *name;
    for (size_t i = 0; (name = file_dependency(file, i)); i++)
        if (strpbrk(name, "*?["))
            return true;
    return false;
}

static bool file_search_upstream(const struct batching *batch, struct batch_file *file,
                                 const struct batch_file *wanted)
{
    if (!file || file == wanted || file->is_on_path)
        return file == wanted;
    file->is_on_path = true;
    const char *name;
    for (size_t i = 0; (name = file_dependency(file, i)); i++)
        if (file_search_upstream(batch, file_named(batch, name), wanted))
            return true;
    return false;
}

/* By name, directly or not. */
static bool file_depends_on(const struct batching *batch, struct batch_file *file,
                            const struct batch_file *other)
{
    VEC_FOREACH(each, &batch->files)
        each->is_on_path = false;
    return file_search_upstream(batch, file, other);
}

static bool file_globs_match(const struct batch_file *file, const struct batch_file *other)
{
    const char *glob;
    for (size_t i = 0; (glob = file_dependency(file, i)); i++)
        if (fnmatch(glob, other->loaded.job_name, FNM_PATHNAME) == 0)
            return !file_has_globs(other);
    return false;
}

/* ---- Comparing files with their jobs ---- */

static bool text_has_changed(struct batching *batch, const struct batch_file *file)
{
    struct buf before = { 0 };
    bool has_changed =
        job_read(batch, file->loaded.job_name, suffix_text(file->loaded.suffix), &before) < 0 ||
        before.len != file->text.len ||
        memcmp(buf_text(&before), buf_text(&file->text), before.len) != 0;
    buf_free(&before);
    return has_changed;
}

/* One that is missing has yet to be written by a dependency, or has been cleared away since. */
static bool list_has_changed(const struct batch_file *file, const json_t *status)
{
    const char *path = file->loaded.job.each_line;
    struct buf text = { 0 };
    bool has_changed = path && disk_read_file(path, MAX_LIST_BYTES, &text) == 0 &&
                       list_digest(buf_bytes(&text)) !=
                           strtoull(status_text(status, "list_digest") ?: "", NULL, 16);
    buf_free(&text);
    return has_changed;
}

/* As in a copy of a project, whose jobs must not go on in the original. */
static bool directory_has_changed(const struct batch_file *file, const json_t *status)
{
    struct stat wanted, used;
    return stat(file->loaded.job.cwd ?: ".", &wanted) == 0 &&
           (stat(status_text(status, "cwd") ?: ".", &used) < 0 || used.st_ino != wanted.st_ino ||
            used.st_dev != wanted.st_dev);
}

/* A glob takes in no job that comes after its own has started. Times sort as text. */
static bool globs_have_changed(struct batching *batch, const struct batch_file *file,
                               const json_t *status)
{
    const char *started = status_text(status, "started");
    bool have_changed = false;
    VEC_FOREACH(other, &batch->files) {
        if (!started || have_changed || !file_globs_match(file, other))
            continue;
        char *submitted = job_fact(batch, other->loaded.job_name, "submitted");
        have_changed = strcmp(submitted ?: "", started) > 0 && !file_depends_on(batch, other, file);
        free(submitted);
    }
    return have_changed;
}

static void file_compare_with_job(struct batching *batch, struct batch_file *file)
{
    json_t *status = job_status(batch, file->loaded.job_name);
    file->is_new = !status;
    file->runs_anew =
        status && (text_equal(status_text(status, "state"), state_name(STATE_INVALID)) ||
                   text_has_changed(batch, file) || list_has_changed(file, status) ||
                   directory_has_changed(file, status) ||
                   (file_has_globs(file) && globs_have_changed(batch, file, status)));
    json_decref(status);
}

/* ---- Bringing the jobs up to date ---- */

static int job_cancel_and_await(struct batching *batch, const char *name)
{
    char *folder = xasprintf("jobs/%s", name);
    struct word ending;
    job_write(batch, name, "/ctl", bytes_of("cancel\n"));
    int status = writes_finish(batch)
                     ?: remote_wait(batch->remote, folder, NEVER_MS, &ending, &batch->error);
    free(folder);
    return status;
}

/*
 * A job that runs anew submits anew. What its old run had submitted would pass for results, and
 * would keep the names that other jobs depend on.
 */
static int old_children_remove(struct batching *batch)
{
    bool is_needed = false;
    VEC_FOREACH(file, &batch->files)
        is_needed |= file->runs_anew;
    struct pairs jobs = { 0 };
    int status = is_needed ? own_jobs_find(batch, true, &jobs) : 0;
    for (int removes = false; removes <= true; removes++) {
        VEC_FOREACH(job, &jobs) {
            if (status < 0 || text_equal(job->name, job->value) ||
                !file_named(batch, job->value)->runs_anew)
                continue;
            char *folder = xasprintf("jobs/%s", job->name);
            status = removes ? remote_remove(batch->remote, folder, &batch->error)
                             : job_cancel_and_await(batch, job->name);
            free(folder);
        }
    }
    pairs_free(&jobs);
    return status;
}

static int file_submit(struct batching *batch, const struct batch_file *file)
{
    const char *name = file->loaded.job_name, *suffix = suffix_text(file->loaded.suffix);
    int status = 0;
    for (enum suffix other = 0; other < SUFFIX_COUNT && status == 0 && file->runs_anew; other++) {
        char *path = xasprintf("jobs/%s%s", name, suffix_text(other));
        if (other != file->loaded.suffix)
            status = remote_remove(batch->remote, path, &batch->error);
        status = status == -ENOENT ? 0 : status;
        free(path);
    }
    if (status == 0 && file->runs_anew)
        printf("%s runs anew\n", name);
    if (status == 0)
        job_write(batch, name, suffix, buf_bytes(&file->text));
    return status ?: batch->refusal;
}

static int files_bring_up_to_date(struct batching *batch, bool have_globs)
{
    VEC_FOREACH(file, &batch->files) {
        file->is_new = file->runs_anew = false;
        if (file_has_globs(file) == have_globs)
            file_compare_with_job(batch, file);
    }
    int status = 0;
    VEC_FOREACH(file, &batch->files)
        if (status == 0 && file->runs_anew)
            status = job_cancel_and_await(batch, file->loaded.job_name);
    status = status ?: old_children_remove(batch);
    VEC_FOREACH(file, &batch->files)
        if (status == 0 && (file->is_new || file->runs_anew))
            status = file_submit(batch, file);
    return writes_finish(batch) ?: status;
}

int stale_jobs_redo(struct batching *batch)
{
    json_t *root = job_status(batch, NULL);
    bool has_stale = status_counts(json_object_get(root, "tasks"), "stale");
    json_decref(root);
    if (!has_stale)
        return 0;
    VEC_FOREACH(file, &batch->files) {
        json_t *status = job_status(batch, file->loaded.job_name);
        file->runs_anew =
            status_counts(status, "tasks_stale") && !status_counts(status, "tasks_done");
        json_decref(status);
    }
    struct error unused;
    return old_children_remove(batch)
               ?: remote_write(batch->remote, "ctl", bytes_of("redo\n"), &unused) == 0;
}

/* Jobs with globs come last, so that none starts before all that it should take in is there. */
int jobs_bring_up_to_date(struct batching *batch)
{
    struct pairs undone = { 0 };
    int status = files_bring_up_to_date(batch, false) ?: files_bring_up_to_date(batch, true);
    int redone = status ?: stale_jobs_redo(batch);
    status = MIN(redone, 0) ?: own_jobs_find(batch, false, &undone);
    VEC_FOREACH(job, &undone)
        job_retry(batch, job->name);
    if (undone.count)
        writes_finish(batch); /* a job that cannot be retried is told of at the end */
    pairs_free(&undone);
    return status;
}
