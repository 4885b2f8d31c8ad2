/* The processes of this machine at one moment, as /proc shows them. Any thread may take one. */
#ifndef WORKER_CENSUS_H
#define WORKER_CENSUS_H

#include "pilotfs/base.h"

#include <sys/types.h>

struct process {
    pid_t pid, parent, group;
    uint64_t born_ticks; /* since boot */
    int threads;
    bool is_srun;
};

/* A whole census is sorted by parent. Zombies are in it, since threads may outlive their leader. */
struct census {
    struct process *items;
    size_t count, cap;
};

/* A census that fails with a negative errno holds those processes that could be read. */
int census_take(struct census *all);
void census_free(struct census *census);

/* Adds the descendants of root to tree, each after its parent. */
void census_descendants(const struct census *all, pid_t root, struct census *tree);

/* Does nothing if the process has gone, even if another has its pid by now. */
void process_signal(const struct process *process, int signal);

/*
 * Resident memory that no file backs, or a negative errno if it could not be read. It is quick, but
 * counts shared pages in every sharer.
 */
int64_t process_resident_bytes(const struct process *process);

/* The same with shared pages divided among their sharers, for which the kernel walks them all. */
int64_t process_proportional_bytes(const struct process *process);

#endif
