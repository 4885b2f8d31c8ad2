/* The processes of this machine at one moment, as /proc shows them. Any thread may take one. */
#ifndef WORKER_CENSUS_H
#define WORKER_CENSUS_H

#include "pilotfs/base.h"

#include <sys/types.h>

struct process {
    pid_t pid, parent, group;
    uint64_t born_ticks; /* since boot */
    bool is_srun;
};

/* A whole census is sorted by parent. Zombies are in it, since threads may outlive their leader. */
struct census {
    struct process *items;
    size_t count, cap;
};

void census_take(struct census *all);
void census_free(struct census *census);

/* Adds the descendants of root to tree, each after its parent. */
void census_descendants(const struct census *all, pid_t root, struct census *tree);

void process_signal(const struct process *process, int signal);

/* Resident memory that no file backs. It is quick, but counts shared pages in every sharer. */
int64_t process_resident_bytes(const struct process *process);

/* The same with shared pages divided among their sharers, for which the kernel walks them all. */
int64_t process_proportional_bytes(const struct process *process);

#endif
