/* Reading the file that a job's each_line names. It blocks. */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int each_line_fail(struct error *error, const char *path, int code)
{
    if (code == EXDEV)
        return error_set(error, EINVAL, "each_line: %s is inside the mount: copy it elsewhere",
                         path);
    if (code == EFBIG)
        return error_set(error, EFBIG, "each_line: %s is larger than the limit of %s", path,
                         size_word(MAX_LIST_BYTES).text);
    return error_set(error, EINVAL, "each_line: cannot read %s: %s", path,
                     code == ESPIPE ? "it is not a regular file" : strerror(code));
}

/* A file's times are those of the kernel's last tick, or on Lustre of the last second. */
static void file_note_time(struct each_line_file *file, struct timespec changed)
{
    struct timespec tick;
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    file->changed_ms = changed.tv_sec * SECOND_MS + changed.tv_nsec / MILLISECOND_NS;
    file->precision_ms = changed.tv_nsec ? tick.tv_nsec / MILLISECOND_NS + 1 : SECOND_MS;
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
    file_note_time(file, facts.st_ctim);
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

/* The line at fault is one of the item file, and must not pass for one of the job's. */
static int items_count(const char *name, struct each_line_file *file, struct error *error)
{
    struct bytes text = buf_bytes(&file->text), first;
    struct job_spec counted = { 0 };
    int status = job_spec_count_items(&counted, text, error);
    file->is_missing = !item_reader_next(&(struct item_reader){ .rest = text }, &first);
    if (status)
        error_place(error, "each_line: ", name);
    else
        file->count = indexes_size(&counted.indexes);
    file->digest = status ? 0 : list_digest(text);
    job_spec_free(&counted);
    return status;
}

int each_line_read(const char *path, const char *mount_path, struct each_line_file *file,
                   struct error *error)
{
    char *resolved = NULL;
    int status = path_resolve_outside(path, mount_path, &resolved);
    if (!status)
        status = file_read(resolved, file);
    resolved = resolved ?: path_tidy(path);
    file->identity = list_digest(bytes_of(resolved));
    free(resolved);
    file->is_missing = status == -ENOENT;
    return status ? each_line_fail(error, path, -status) : items_count(basename(path), file, error);
}
