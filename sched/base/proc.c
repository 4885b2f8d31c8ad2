/* Reads and parses the files of /proc/PID. */
#include "sched/base/proc.h"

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

/* /proc gives all that it has at once, so a short read is the end. */
bool proc_read(pid_t pid, const char *name, struct buf *out)
{
    int fd = open(proc_path(pid, name).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    size_t before = out->len;
    char piece[16 * KIB];
    ssize_t got;
    do {
        got = read(fd, piece, sizeof piece);
        if (got > 0)
            buf_add(out, piece, (size_t)got);
    } while (got == sizeof piece);
    close(fd);
    return out->len > before;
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
