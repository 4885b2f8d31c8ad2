/* The file that each_line or each_row names: reading it, and what a new job makes of it. */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int read_explain(struct error *error, const char *key, const char *path, int code)
{
    if (code == EXDEV)
        return error_set(error, EINVAL, "%s: %s is inside the mount: copy it elsewhere", key, path);
    if (code == EFBIG)
        return error_set(error, EFBIG, "%s: %s is larger than the limit of %s", key, path,
                         size_word(MAX_LIST_BYTES).text);
    return error_set(error, EINVAL, "%s: cannot read %s: %s", key, path,
                     code == ESPIPE ? "it is not a regular file" : strerror(code));
}

static int descriptor_read(int fd, struct each_line_file *file)
{
    struct stat facts;
    if (fstat(fd, &facts))
        return -errno;
    if (!S_ISREG(facts.st_mode))
        return -ESPIPE;
    if (facts.st_size > MAX_LIST_BYTES)
        return -EFBIG;
    buf_reserve(&file->text, (size_t)facts.st_size + BUFSIZ); /* so that it need not grow */
    int status = disk_read_rest(fd, MAX_LIST_BYTES, &file->text);
    if (!status && fstat(fd, &facts))
        return -errno;
    /* A file's times are those of the kernel's last tick, or on Lustre of the last second. */
    struct timespec tick, changed = facts.st_ctim;
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    file->changed_ms = changed.tv_sec * SECOND_MS + changed.tv_nsec / MILLISECOND_NS;
    file->precision_ms = changed.tv_nsec ? tick.tv_nsec / MILLISECOND_NS + 1 : SECOND_MS;
    return status;
}

static int file_read(const char *path, struct each_line_file *file)
{
    /* Without O_NONBLOCK, a FIFO would wait for a writer before it could be refused. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int status = descriptor_read(fd, file);
    close(fd);
    return status;
}

int list_file_read(const struct job_spec *spec, const char *path, const char *mount_path,
                   struct each_line_file *file, struct error *error)
{
    char *resolved = NULL;
    int status = path_resolve_outside(path, mount_path, &resolved);
    if (!status)
        status = file_read(resolved, file);
    resolved = resolved ?: path_tidy(path);
    file->identity = list_digest(bytes_of(resolved));
    free(resolved);
    file->is_missing = status == -ENOENT;
    if (status)
        return read_explain(error, job_spec_list_key(spec), path, -status);
    file->digest = list_digest(buf_bytes(&file->text));
    file->may_be_cut = list_may_be_cut(buf_bytes(&file->text));
    return 0;
}

/* The line at fault is one of the list's file, and must not pass for one of the job's. */
static int fault_place(const struct job_spec *spec, const char *path, struct error *error)
{
    error_place(error, spec->each_row ? "each_row: " : "each_line: ", basename(path));
    return -EINVAL;
}

int list_file_lines(struct job_spec *spec, const char *path, struct each_line_file *file,
                    struct buf *rows, struct bytes *lines, struct error *error)
{
    uint32_t count;
    int status = list_from_file(spec, buf_bytes(&file->text), rows, &count, error);
    file->is_missing = status == -ENODATA;
    if (status) {
        fault_place(spec, path, error);
        return file->is_missing ? -EINVAL : status;
    }
    job_spec_set_item_count(spec, count);
    *lines = buf_bytes(spec->each_row ? rows : &file->text);
    return 0;
}

void list_file_prepare(const struct service *service, const struct source *source,
                       struct job_spec *spec, struct each_line_file *file, struct error *error)
{
    struct bytes lines = { 0 };

    struct buf rows = { 0 };
    char *path = path_from(source->cwd, spec->each_line, service->mount_path);
    if (!source->has_own_list)
        file->status = list_file_read(spec, path, service->mount_path, file, error);
    file->status = file->status ?: list_file_lines(spec, path, file, &rows, &lines, error);
    file->is_missing &= !source->has_own_list;
    if (!file->status && job_spec_classify(spec, source->name, lines, error))
        file->status = fault_place(spec, path, error);
    free(path);
    if (spec->each_row) {
        buf_free(&file->text);
        file->text = rows;
    }
}

int list_file_verdict(const struct job_spec *spec, const struct each_line_file *file,
                      struct error *error)
{
    if (!file->status || (file->is_missing && job_spec_has_dependencies(spec)))
        return 0;
    if (file->is_missing && !file->digest)
        error_set(error, EINVAL, "%s; if a job writes it, name that job in after", error->text);
    error->line = spec->each_line_at;
    return file->status;
}

/* A list that a job creates is read when that job is done, whatever the file holds until then. */
static int creator_await(const struct service *service, struct source *source,
                         struct job_spec *spec, struct each_line_file *file, struct error *error)
{
    struct job_info creator;
    char *path = path_from(source->cwd, spec->each_line, service->mount_path);
    bool is_created = creator_choose(service, path, run_job(source->run), spec, &creator);
    free(path);
    if (!is_created)
        return 0;
    file->is_missing |= !state_is_ended(creator.state);
    if (job_spec_depends_on(spec, creator.name))
        return 0;
    strings_add(&spec->after, creator.name);
    return dependencies_store("after", &spec->after, &source->changes, error);
}

/* The list may be missing if a dependency is to write it. Until then, the job has one line. */
static int file_adopt(const struct service *service, struct source *source, struct job_spec *spec,
                      struct each_line_file *file, struct error *error)
{
    int status = source->has_own_list ? 0 : creator_await(service, source, spec, file, error);
    status = status ?: list_file_verdict(spec, file, error);
    if (status)
        return status;
    if (file->is_missing) {
        file->digest = 0;
        job_spec_set_item_count(spec, 1);
        task_classes_free(&spec->classes);
    }
    source->each_line = file->is_missing ? LIST_GAP : buf_bytes(&file->text);
    source->is_list_cut = file->may_be_cut && !file->is_missing;
    return 0;
}

int list_file_adopt(const struct service *service, struct source *source, struct job_spec *spec,
                    struct each_line_file *file, struct error *error)
{
    int status = 0;
    if (spec->each_line)
        status = file_adopt(service, source, spec, file, error);
    else if (source->suffix == SUFFIX_CMDS)
        source->is_list_cut = list_may_be_cut(source->text);
    else
        return job_spec_classify(spec, source->name, (struct bytes){ 0 }, error);
    if (status)
        return status;
    source->item_count = indexes_size(&spec->indexes) / grid_size(&spec->grid);
    source->tasks_per_item = spec->grid.count ? grid_size(&spec->grid) : 0;
    return 0;
}
