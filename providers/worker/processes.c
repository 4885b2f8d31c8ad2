/* Finds process trees and their memory in /proc, which needs neither root nor a cgroup. */
#include "providers/worker/machine.h"

#include "pilotfs/system.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* -ESRCH if it has gone. */
static int process_read(pid_t pid, struct process *process)
{
    struct buf stat = { 0 };
    int result = proc_read_file(pid, "stat", &stat);
    if (result == 0 && !stat.len)
        result = -ESRCH;
    *process = (struct process){ .pid = pid,
                                 .parent = (pid_t)proc_stat_field(&stat, STAT_PARENT),
                                 .group = (pid_t)proc_stat_field(&stat, STAT_GROUP),
                                 .born_ticks = proc_stat_field(&stat, STAT_BORN_TICKS),
                                 .threads = (int)proc_stat_field(&stat, STAT_THREADS),
                                 .is_srun = strstr(buf_text(&stat), " (" SRUN_NAME ") ") };
    buf_free(&stat);
    return result;
}

static int parent_compare(const void *a, const void *b)
{
    return ((const struct process *)a)->parent - ((const struct process *)b)->parent;
}

/* In the /proc of another pid namespace, our pid is a stranger's, and so are its descendants. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

int processes_read(struct process_list *all)
{
    if (!proc_is_ours())
        return 0;
    DIR *proc = opendir("/proc");
    if (!proc)
        return -errno;
    int failure = 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        int result = pid > 1 ? process_read(pid, &process) : -ESRCH;
        if (result == 0)
            *VEC_PUSH(all) = process;
        else if (result != -ESRCH)
            failure = result;
    }
    closedir(proc);
    if (all->count)
        qsort(all->items, all->count, sizeof *all->items, parent_compare);
    return failure;
}

void processes_free(struct process_list *list)
{
    free(list->items);
    *list = (struct process_list){ 0 };
}

static void children_add(const struct process_list *all, pid_t parent, struct process_list *tree)
{
    for (size_t i = VEC_POSITION(all, parent, parent);
         i < all->count && all->items[i].parent == parent; i++)
        *VEC_PUSH(tree) = all->items[i];
}

void processes_add_descendants(const struct process_list *all, pid_t root,
                               struct process_list *tree)
{
    size_t first = tree->count;
    children_add(all, root, tree);
    /* /proc is not read all at once, so a reused pid could close a loop. */
    for (size_t i = first; i < tree->count && i - first < all->count; i++)
        children_add(all, tree->items[i].pid, tree);
}

/* A pidfd stays with one process, so the check still holds at the signal. Old kernels have none. */
void process_signal(const struct process *process, int signal)
{
    if (process->pid <= 1)
        return;
    int handle = (int)syscall(SYS_pidfd_open, process->pid, 0);
    struct process now;
    if (process_read(process->pid, &now) == 0 && now.born_ticks == process->born_ticks &&
        (handle < 0 ||
         (syscall(SYS_pidfd_send_signal, handle, signal, NULL, 0) < 0 && errno != ESRCH)))
        kill(process->pid, signal);
    if (handle >= 0)
        close(handle);
}

int64_t process_resident_bytes(const struct process *process)
{
    struct buf status = { 0 };
    int result = proc_read_file(process->pid, "status", &status);
    int64_t kib =
        proc_labelled_number(&status, "\nRssAnon:") + proc_labelled_number(&status, "\nRssShmem:");
    buf_free(&status);
    return result < 0 && result != -ESRCH ? result : kib * KIB;
}

int64_t process_proportional_bytes(const struct process *process)
{
    struct buf sums = { 0 };
    int result = proc_read_file(process->pid, "smaps_rollup", &sums);
    int64_t kib =
        proc_labelled_number(&sums, "\nPss:") - proc_labelled_number(&sums, "\nPss_File:");
    bool is_known = sums.len;
    buf_free(&sums);
    if (result < 0 && result != -ESRCH)
        return result;
    int64_t resident = process_resident_bytes(process);
    return is_known ? MIN(resident, kib * KIB) : resident;
}
