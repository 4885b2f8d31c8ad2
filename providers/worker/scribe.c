/* Adds a task's output to a shared file, in whole lines. */
#include "providers/worker/scribe.h"

#include "providers/stage/stage.h"
#include "providers/worker/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINE_BYTES MIB

/* /dev/stdout and its kin would be the shepherd's own, which may be a plain file. */
static bool path_is_special(const char *path)
{
    struct stat facts;
    return text_starts(path, "/dev/std") || text_starts(path, "/dev/fd/") ||
           text_starts(path, "/proc/") || (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode));
}

static void scribe_write(struct scribe *scribe, size_t len)
{
    if (!scribe->failure) {
        shared_file_take(scribe->file);
        scribe->failure = fd_write_all(scribe->file, (struct bytes){ scribe->line.data, len });
        shared_file_release(scribe->file);
    }
    buf_drop_front(&scribe->line, len);
}

int scribe_open(struct scribe *scribe, const struct recipe *recipe, int stream, struct error *error)
{
    const char *name = recipe->output_paths[stream];
    if (access(recipe->cwd, X_OK) < 0) /* else it would be made, as a folder of the file's */
        return error_set(error, errno, "cannot enter %s: %s", recipe->cwd, strerror(errno));
    char *path = *name == '/' ? xstrdup(name) : xasprintf("%s/%s", recipe->cwd, name);
    bool is_special = path_is_special(path);
    int file = is_special ? 0 : file_open_with_folders(path, SHARED_FILE_FLAGS);
    if (is_special || file < 0) {
        free(path);
        return is_special ? 0
                          : error_set(error, -file, "cannot open %s for %s: %s", name,
                                      stream ? "stderr" : "stdout", strerror(-file));
    }
    *scribe = (struct scribe){ .path = path, .file = file };
    if (!recipe->append) {
        shared_file_take(file);
        scribe->failure = shared_file_begin(file, AT_FDCWD, path, &recipe->run);
        shared_file_release(file);
    }
    return scribe->failure ? scribe_close(scribe, error) : 0;
}

bool scribes_have_one_file(const struct scribe *a, const struct scribe *b)
{
    struct stat one, other;
    return a->path && b->path && fstat(a->file, &one) == 0 && fstat(b->file, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

void scribe_read(struct scribe *scribe, int pipe)
{
    struct buf *line = &scribe->line;
    int waiting = 0;
    ioctl(pipe, FIONREAD, &waiting);
    char *fresh = buf_reserve(line, (size_t)waiting);
    ssize_t got = read(pipe, fresh, (size_t)waiting);
    if (got <= 0)
        return;
    buf_grew(line, (size_t)got);
    const char *newline = memrchr(fresh, '\n', (size_t)got);
    if (newline)
        scribe_write(scribe, (size_t)(newline + 1 - line->data));
    else if (line->len >= MAX_LINE_BYTES)
        scribe_write(scribe, line->len);
}

int scribe_close(struct scribe *scribe, struct error *error)
{
    if (!scribe->path)
        return 0;
    if (scribe->line.len)
        scribe_write(scribe, scribe->line.len);
    int failure = close(scribe->file) < 0 && !scribe->failure ? -errno : scribe->failure;
    if (failure)
        error_set(error, -failure, "cannot write %s: %s", scribe->path, strerror(-failure));
    free(scribe->path);
    buf_free(&scribe->line);
    *scribe = (struct scribe){ 0 };
    return failure;
}
