/* The srun and sbcast that tasks find first in their PATH: this same program under those names. */
#ifndef WORKER_SRUN_H
#define WORKER_SRUN_H

#include "pilotfs/life.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define SRUN_NAME "srun"
#define SBCAST_NAME "sbcast"

/* At these Slurm's srun kills its ranks, so it is spared them, and ours has Slurm send them. */
static inline bool signal_kills_ranks(int signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

/* ---- What a task's variables tell its srun ---- */

/* "SERIAL MASK FOLDER": its number on its worker, which of the worker's GPUs it has, and where. */
#define SRUN_VARIABLE "PILOTFS_SRUN"

/* The names of the variables that hold its own scratch folders, with blanks between. */
#define SRUN_FOLDERS_VARIABLE "PILOTFS_SRUN_FOLDERS"

/* If it is pinned, the threads of each of its cpus: "0,64 1,65". */
#define CORES_VARIABLE "PILOTFS_CORES"

/* On Slurm, the id of the block's job. */
#define BLOCK_JOB_VARIABLE "PILOTFS_BLOCK_JOB_ID"

/* And where the worker found Slurm's own srun, for a task whose PATH has none. */
#define REAL_SRUN_VARIABLE "PILOTFS_SRUN_REAL"

/* Set if that binds no step to cores, and so would remark on any --cpu-bind. */
#define UNBOUND_VARIABLE "PILOTFS_SRUN_UNBOUND"

/* Intel's runtime takes an empty list for all devices, and passes over one that is not there. */
#define NO_INTEL_GPU "9999"

/* `pilotfs-worker --rank ...` stands before each rank that Slurm's own srun starts. */
#define RANK_OPTION "--rank"

/* Each is a whole program. rank_main gets the words after RANK_OPTION. */
__attribute__((noreturn)) void srun_main(char **argv);
__attribute__((noreturn)) void sbcast_main(int argc, char **argv);
__attribute__((noreturn)) void rank_main(char **words);

/* ---- Guests: a rank on another node asks the worker there what is its task's ---- */

/* The answer is NAME=value entries, each ended by a NUL. It holds for as long as the connection. */
struct guest_request {
    uint64_t gpus;
    uint32_t slurm_id;
    int32_t cpus; /* 0 if it is not to be pinned */
};

socklen_t guest_address(const char *block_job_id, const char *host, struct sockaddr_un *address);
bool socket_peer_is_own_user(int fd);

/* ---- Lists such as 0-3,8, as the kernel writes them ---- */

struct numbers {
    int *items;
    size_t count, cap;
};

/* It is large enough for any machine, which a plain cpu_set_t is not. */
typedef cpu_set_t large_cpu_set[16];

const char *numbers_read(const char *text, struct numbers *numbers); /* gives what follows them */
void numbers_write(const struct numbers *numbers, struct buf *out);

/* Whether this errno says that the node is short of processes, descriptors or memory. */
static inline bool errno_is_shortage(int code)
{
    return code == EAGAIN || code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;
}

static inline int exit_code_of(int status)
{
    return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

/*
 * Makes a child that exits with what become gives, and fails as fork does. Given the end of a
 * stack, the child shares this process's memory while both go on, so it must allocate nothing.
 */
pid_t child_make(int (*become)(void *context), void *context, void *stack_end);

/* starts has blanks between, and a whole name ends with "=". */
bool variable_is_among(const char *entry, const char *starts);

#endif
