/* Finds process trees and their memory in /proc, which needs neither root nor a cgroup. */
#include "providers/worker/census.h"

#include "providers/worker/srun.h"
#include "sched/base/proc.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool process_read(pid_t pid, struct process *process)
{
    struct buf stat = { 0 };
    bool exists = proc_read(pid, "stat", &stat);
    *process = (struct process){ .pid = pid,
                                 .parent = (pid_t)proc_stat_field(&stat, STAT_PARENT),
                                 .group = (pid_t)proc_stat_field(&stat, STAT_GROUP),
                                 .born_ticks = proc_stat_field(&stat, STAT_BORN_TICKS),
                                 .is_srun = strstr(buf_text(&stat), " (" SRUN_NAME ") ") };
    buf_free(&stat);
    return exists;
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

void census_take(struct census *all)
{
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        if (pid > 1 && process_read(pid, &process))
            *VEC_PUSH(all) = process;
    }
    closedir(proc);
    if (all->count)
        qsort(all->items, all->count, sizeof *all->items, parent_compare);
}

void census_free(struct census *census)
{
    free(census->items);
    *census = (struct census){ 0 };
}

static void children_add(const struct census *all, pid_t parent, struct census *tree)
{
    size_t low = 0, high = all->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (all->items[middle].parent < parent)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < all->count && all->items[low].parent == parent; low++)
        *VEC_PUSH(tree) = all->items[low];
}

void census_descendants(const struct census *all, pid_t root, struct census *tree)
{
    size_t first = tree->count;
    children_add(all, root, tree);
    /* A census is not atomic, so a reused pid could close a loop. */
    for (size_t i = first; i < tree->count && i - first < all->count; i++)
        children_add(all, tree->items[i].pid, tree);
}

void process_signal(const struct process *process, int signal)
{
    if (process->pid > 1)
        kill(process->pid, signal);
}

int64_t process_resident_bytes(const struct process *process)
{
    struct buf status = { 0 };
    proc_read(process->pid, "status", &status);
    int64_t kib =
        proc_labelled_number(&status, "\nRssAnon:") + proc_labelled_number(&status, "\nRssShmem:");
    buf_free(&status);
    return kib * KIB;
}

int64_t process_proportional_bytes(const struct process *process)
{
    int64_t resident = process_resident_bytes(process);
    struct buf sums = { 0 };
    if (!proc_read(process->pid, "smaps_rollup", &sums))
        return resident;
    int64_t kib =
        proc_labelled_number(&sums, "\nPss:") - proc_labelled_number(&sums, "\nPss_File:");
    buf_free(&sums);
    return MIN(resident, kib * KIB);
}
