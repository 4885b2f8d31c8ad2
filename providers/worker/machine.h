/*
 * What the worker and its shepherds learn of the machine that they run on, and do with its files.
 */
#ifndef WORKER_MACHINE_H
#define WORKER_MACHINE_H

#include "pilotfs/base.h"
#include "pilotfs/life.h"
#include "providers/worker/step/srun.h"

#include <sys/types.h>

/* ---- The node, and how much of it the worker was granted ---- */

struct worker_node {
    char *host, *arch, *user;
    struct node_size size;
    unsigned cpus_online;    /* of the whole machine */
    int64_t group_processes; /* the most processes and threads that its cgroup allows; 0: any */
    struct strings gpus;     /* as CUDA_VISIBLE_DEVICES names them */
};

/* What the command line says, which wins over what is detected. */
struct node_options {
    const char *host;
    int cpus;      /* 0: not said */
    bool is_whole; /* the batch system's count of cpus is not to be believed */
};

void node_detect(struct worker_node *node, const struct node_options *options);
void node_free(struct worker_node *node);

/* ---- The variables that show a process only some GPUs ---- */

/* Whether each bit of mask stands for one. With no names, GPUs go by their positions. */
bool gpus_cover(const struct strings *gpus, uint64_t mask);

/* Adds NAME=value for each runtime. gpus must cover mask. */
void gpus_select(const struct strings *gpus, uint64_t mask, struct strings *entries);

/* All of `pilotfs-worker --rank`: runs program with only the GPUs of mask. */
int rank_main(const char *mask, char **program);

/* ---- Processes at one moment, as /proc shows them to any thread ---- */

struct process {
    pid_t pid, parent, group;
    uint64_t born_ticks; /* since boot */
    int threads;
    bool is_srun;
};

/* A list of all is sorted by parent. Zombies are in it, since threads may outlive their leader. */
struct process_list {
    struct process *items;
    size_t count, cap;
};

/* If this fails, with a negative errno, the list holds those that could be read. */
int processes_read(struct process_list *all);
void processes_free(struct process_list *list);

/* Adds the descendants of root to tree, each after its parent. */
void processes_add_descendants(const struct process_list *all, pid_t root,
                               struct process_list *tree);

/* Does nothing if the process has gone, even if another has its pid by now. */
void process_signal(const struct process *process, int signal);

/*
 * Resident memory that no file backs, or a negative errno if it could not be read. It is quick, but
 * counts shared pages in every sharer.
 */
int64_t process_resident_bytes(const struct process *process);

/* The same with shared pages divided among their sharers, for which the kernel walks them all. */
int64_t process_proportional_bytes(const struct process *process);

/* ---- Files ---- */

/* Reads the start of a small file as a string. Gives its length, or a negative errno. */
int file_head_read(const char *path, char *text, size_t size);

/*
 * The same, for what a process learns of its node as it starts: false if the node has no such file
 * for it. If the read itself fails it exits, rather than take more than it was granted.
 */
bool setting_read(const char *path, char *text, size_t size);

/* The rest return 0 or a negative errno. */
int fd_write_all(int fd, struct bytes data);
int file_create(const char *path, struct bytes text, int mode);

/* Opens a file to write, making the folders that it lacks. Gives its descriptor. */
int file_open_with_folders(const char *path, int flags);

/* Removes what it can of a folder, following no link and entering no mount. */
void folder_remove(const char *path);

#endif
