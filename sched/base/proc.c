/* Reads and parses the files of /proc/PID. */
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_FIELD 2

struct word proc_path(pid_t pid, const char *name)
{
    struct word path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, name);
    return path;
}

/* The kernel has several words for a process that has gone, and for one that is not ours to see. */
static int sort_failure(int code)
{
    return code == ENOENT || code == ESRCH || code == EACCES || code == EPERM ? -ESRCH : -code;
}

int proc_read_file(pid_t pid, const char *name, struct buf *out)
{
    int fd = open(proc_path(pid, name).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return sort_failure(errno);
    size_t before = out->len;
    char piece[16 * KIB];
    ssize_t got;
    /* /proc gives all that it has at once, so a short read is the end. */
    do {
        got = read(fd, piece, sizeof piece);
        if (got > 0)
            buf_add(out, piece, (size_t)got);
    } while (got == sizeof piece || (got < 0 && errno == EINTR));
    int result = got < 0 ? sort_failure(errno) : 0;
    close(fd);
    if (result < 0 && out->data)
        out->data[out->len = before] = '\0';
    return result;
}

int proc_read_link(pid_t pid, const char *name, char **target)
{
    char text[PATH_MAX];
    ssize_t len = readlink(proc_path(pid, name).text, text, sizeof text);
    *target = NULL;
    if (len < 0)
        return sort_failure(errno);
    if (len == sizeof text)
        return -ENAMETOOLONG;
    *target = xstrndup(text, (size_t)len);
    return 0;
}

/* The name ends with ')', and may hold blanks and brackets of its own. */
uint64_t proc_stat_field(const struct buf *stat, enum stat_field field)
{
    const char *at = strrchr(buf_text(stat), ')');
    for (unsigned passed = NAME_FIELD; at && passed < field; passed++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

int64_t proc_labelled_number(const struct buf *text, const char *label)
{
    const char *line = strstr(buf_text(text), label);
    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

bool signal_is_under_nohup(int signal)
{
    struct sigaction action;
    return signal == SIGHUP && sigaction(signal, NULL, &action) == 0 &&
           action.sa_handler == SIG_IGN;
}
