/* Reads a writer's directory, environment and fate from /proc. */
#include "fs/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PF_SIGNALED 0x400 /* of the kernel's include/linux/sched.h */
#define SPACES_BEFORE_FLAGS 7

static struct word proc_path(pid_t thread, const char *name)
{
    struct word path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", thread, name);
    return path;
}

/* /proc gives all that it has at once, so a short read is the end. */
static void proc_read(pid_t thread, const char *name, struct buf *out)
{
    int fd = open(proc_path(thread, name).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    char piece[16 * KIB];
    ssize_t got;
    do {
        got = read(fd, piece, sizeof piece);
        if (got > 0)
            buf_add(out, piece, got);
    } while (got == sizeof piece);
    close(fd);
}

pid_t process_of_thread(pid_t thread)
{
    /* Signal 0 sends nothing: it only asks whether the thread leads its process. */
    if (thread <= 1 || tgkill(thread, thread, 0) == 0)
        return thread;
    struct buf status = { 0 };
    proc_read(thread, "status", &status);
    const char *line = strstr(buf_text(&status), "\nTgid:");
    pid_t process = line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : thread;
    buf_free(&status);
    return process;
}

static unsigned long thread_flags(pid_t thread)
{
    struct buf stat = { 0 };
    proc_read(thread, "stat", &stat);
    const char *at = strrchr(buf_text(&stat), ')');
    for (int space = 0; at && space < SPACES_BEFORE_FLAGS; space++)
        at = strchr(at + 1, ' ');
    unsigned long flags = at ? strtoul(at, NULL, 10) : 0;
    buf_free(&stat);
    return flags;
}

/*
 * A dying thread gives up its memory before its files. Asking that first is cheaper, and safer:
 * exec closes files too, under a lock for which some kernels make a reader of stat wait.
 */
bool thread_is_killed(pid_t thread)
{
    struct buf sizes = { 0 };
    proc_read(thread, "statm", &sizes);
    bool is_dying = buf_text(&sizes)[0] == '0';
    buf_free(&sizes);
    return is_dying && thread_flags(thread) & PF_SIGNALED;
}

void origin_read(struct origin *origin, pid_t thread)
{
    origin_free(origin);
    char cwd[PATH_MAX];
    ssize_t len = readlink(proc_path(thread, "cwd").text, cwd, sizeof cwd);
    if (len > 0 && len < (ssize_t)sizeof cwd)
        origin->cwd = xstrndup(cwd, len);
    proc_read(thread, "environ", &origin->environment);
}

void origin_free(struct origin *origin)
{
    free(origin->cwd);
    origin->cwd = NULL;
    buf_free(&origin->environment);
}
