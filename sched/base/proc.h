/* What the kernel tells of processes. Any thread may ask. */
#ifndef SCHED_BASE_PROC_H
#define SCHED_BASE_PROC_H

#include "pilotfs/base.h"

#include <sys/types.h>

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum stat_field {
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_FLAGS = 9,
    STAT_THREADS = 20,
    STAT_BORN_TICKS = 22,
    STAT_EXIT_STATUS = 52,
};

struct word proc_path(pid_t pid, const char *name);

/*
 * Both read /proc/PID/NAME and give 0, even if it is empty; -ESRCH if it is hidden or the process
 * has gone; or another negative errno, such as -EMFILE, which says nothing about the process.
 * A failure adds nothing to out, and leaves *target NULL. The caller frees *target.
 */
int proc_read_file(pid_t pid, const char *name, struct buf *out);
int proc_read_link(pid_t pid, const char *name, char **target);

uint64_t proc_stat_field(const struct buf *stat, enum stat_field field); /* 0 if it has none */

/* The number after a label such as "\nTgid:", or 0. */
int64_t proc_labelled_number(const struct buf *text, const char *label);

/* Whether this is SIGHUP, and this process was started with that ignored. */
bool signal_is_under_nohup(int signal);

#endif
