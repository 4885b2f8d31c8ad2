/*
 * What the worker and its shepherds learn of the machine that they run on, and do with its files.
 */
#ifndef WORKER_MACHINE_H
#define WORKER_MACHINE_H

#include "pilotfs/base.h"
#include "pilotfs/life.h"
#include "providers/worker/step/srun.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/types.h>

/* ---- Numbers that a batch system or the kernel gives ---- */

#define MAX_GRANTED (INT64_C(1) << 46) /* an amount above this is taken for no limit */

/* Of text that may be NULL, or go on after it. 0 if there is none. */
static inline int64_t number_of(const char *text)
{
    int64_t value = text ? strtoll(text, NULL, 10) : 0;
    return value > 0 && value < MAX_GRANTED ? value : 0;
}

/* The lesser of two limits, where 0 is none. */
static inline int64_t limit_min(int64_t a, int64_t b)
{
    return a && b ? MIN(a, b) : MAX(a, b);
}

/* ---- What the batch system granted. Those that ask it may block for some seconds. ---- */

#define GRANT_VARIABLE "PILOTFS_GRANT"

bool is_in_batch_job(void);

/* Asks, and writes the value for GRANT_VARIABLE. The deadline is in seconds since 1970. */
void grant_describe(struct buf *out, int64_t deadline_seconds);

/* A word of GRANT_VARIABLE, or 0. host may be NULL. */
int64_t grant_number(const char *name, const char *host);

unsigned limits_named(const char *list); /* "STACK,CORE" or "ALL", as bits by passed_limits */

/* Asks for the hosts that the Slurm job still has, one a line: "" if that cannot be told. */
char *grant_hosts_left(void);
bool grant_is_preempted(void); /* asks too */

/* ---- GPUs, and the variables that show a process only some ---- */

struct granted_gpus {
    struct strings names;   /* as CUDA_VISIBLE_DEVICES has them; if none, they go by position */
    struct strings numbers; /* the same, as the whole node counts them */
    bool is_denied;         /* the batch system gives out this node's GPUs, and gave none */
    bool is_intel;
};

void gpus_detect(struct granted_gpus *gpus);

/* Whether each bit of mask stands for one. */
bool gpus_cover(const struct granted_gpus *gpus, uint64_t mask);

/* Adds NAME=value for each runtime. gpus must cover mask. */
void gpus_select(const struct granted_gpus *gpus, uint64_t mask, struct strings *entries);

char *gpus_slurm_entry(const struct granted_gpus *gpus, uint64_t mask); /* SLURM_JOB_GPUS=... */

/* ---- The node, and how much of it the worker was granted ---- */

struct worker_node {
    char *host, *arch, *user;
    char *home; /* or NULL */
    struct node_size size;
    unsigned cpus_online;    /* of the whole machine */
    int64_t group_processes; /* the most processes and threads that its cgroup allows; 0: any */
    char oom_kills_path[PATH_MAX]; /* or "" */
    struct granted_gpus gpus;
    struct numbers own_threads; /* if it is in a batch block and shares none of them; ascending */
    mode_t umask;
};

/* How many processes of its cgroup the kernel has killed for memory; negative if unknown. */
int64_t node_oom_kills(const struct worker_node *node);

/* What the command line says, which wins over what is detected. */
struct node_options {
    const char *host;
    int cpus;      /* 0: not said */
    bool is_whole; /* the node is the block's alone, however few cpus were asked for */
};

void node_detect(struct worker_node *node, const struct node_options *options);
void node_free(struct worker_node *node);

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

/* From the HTCondor ad in the file that the variable names; 0 if it is not there. */
int64_t condor_ad_number(const char *variable, const char *attribute);

/*
 * NFS remembers for up to a minute that a name was not in a folder, but asks its server again once
 * the folder is opened. These allocate nothing.
 */
void folder_refresh(const char *path);
void folders_refresh_above(const char *path);

/* The rest return 0 or a negative errno. */
int fd_write_all(int fd, struct bytes data);
int file_create(const char *path, struct bytes text, int mode);

/* Opens a file to write, making the folders that it lacks. Gives its descriptor. It allocates
 * nothing. */
int file_open_with_folders(const char *path, int flags);

/* Removes what it can of a folder, following no link and entering no mount. */
void folder_remove(const char *path);

#endif
