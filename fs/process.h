/* What /proc tells of a process while it waits for the answer to a request. */
#ifndef FS_PROCESS_H
#define FS_PROCESS_H

#include "pilotfs/base.h"

#include <sys/types.h>

/* FUSE names the thread that made a request, and gives 0 for one in another pid namespace. */
pid_t process_of_thread(pid_t thread);

/* True if the thread is closing its files because a signal has killed it. */
bool thread_is_killed(pid_t thread);

/* A process that /proc hides, such as sshd's, has neither directory nor environment. */
struct origin {
    char *cwd;
    struct buf environment;
};

/* For one that has moved into the mount, as rsync does, cwd is where it started, if it tells. */
void origin_read(struct origin *origin, pid_t thread, const char *mount_path);
void origin_free(struct origin *origin);

#endif
