/* Reading the file that a job's each_line names. Whatever goes wrong makes the job invalid. */
#include "sched/base/disk.h"
#include "sched/base/fence.h"
#include "sched/service/private.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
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

static int descriptor_read(int fd, struct buf *text)
{
    struct stat facts;
    if (fstat(fd, &facts))
        return -errno;
    if (!S_ISREG(facts.st_mode))
        return -ESPIPE;
    if (facts.st_size > MAX_LIST_BYTES)
        return -EFBIG;
    buf_reserve(text, (size_t)facts.st_size + BUFSIZ); /* so that it need not grow */
    return disk_read_rest(fd, MAX_LIST_BYTES, text);
}

static int file_read(const char *path, struct buf *text)
{
    /* Without O_NONBLOCK, a FIFO would wait for a writer before it could be refused. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int status = descriptor_read(fd, text);
    close(fd);
    return status;
}

/* The line at fault is one of the item file, and must not pass for one of the job's. */
static int items_count(struct job_spec *spec, struct bytes text, struct error *error)
{
    int status = job_spec_count_items(spec, text, error);
    if (status)
        error_place(error, "each_line: ", spec->each_line);
    return status;
}

int each_line_read(const struct service *service, const char *writer_cwd, struct job_spec *spec,
                   struct buf *text, struct error *error)
{
    char *absolute = service_path(service, writer_cwd, spec->each_line), *resolved = NULL;
    int status = path_resolve_outside(absolute, service->mount_path, &resolved);
    if (!status)
        status = file_read(resolved, text);
    if (status)
        status = each_line_fail(error, absolute, -status);
    else
        status = items_count(spec, buf_bytes(text), error);
    if (status)
        error->line = spec->each_line_at;
    free(resolved);
    free(absolute);
    return status;
}
