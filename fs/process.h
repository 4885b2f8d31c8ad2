/* What /proc tells of a process while it waits for the answer to a request. */
#ifndef FS_PROCESS_H
#define FS_PROCESS_H

#include "pilotfs/core.h"

#include <sys/types.h>

/* FUSE names the thread that made a request, and gives 0 for one in another pid namespace. */
pid_t process_of_thread(pid_t thread);

/* The thread's writer.process, or 0 if that cannot be told. */
uint64_t process_number(pid_t thread);

/* True if the thread is closing its files because a signal has killed it, or may be. */
bool thread_is_killed(pid_t thread);

/* A process that /proc hides, such as sshd's, has no program, directory or environment. */
struct origin {
    bool is_known;
    uint64_t process;
    char *program;
    bool is_shell;
    char *cwd;
    bool is_start_chosen; /* as in struct job_file */
    struct buf environment;
};

/* It fails, and leaves origin unknown, if what /proc does not hide cannot be read. */
int origin_read(struct origin *origin, pid_t thread, struct error *error);
struct writer origin_writer(const struct origin *origin); /* borrowed */
void origin_free(struct origin *origin);

#endif
