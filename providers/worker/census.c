/* Finds process trees and their memory in /proc, which needs neither root nor a cgroup. */
#include "providers/worker/census.h"

#include "providers/worker/srun.h"
#include "providers/worker/system.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, counted from the one after the name. */
enum {
    STAT_PARENT = 1,
    STAT_GROUP = 2,
    STAT_BORN = 19
};

static bool process_file_read(pid_t pid, const char *name, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return file_head_read(path, text, size);
}

static bool process_read(pid_t pid, struct process *process)
{
    char text[1024];
    if (!process_file_read(pid, "stat", text, sizeof text))
        return false;
    /* The name may hold blanks and brackets of its own. */
    const char *field = strrchr(text, ')');
    uint64_t values[STAT_BORN + 1];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        field = field ? strchr(field + 1, ' ') : NULL;
        if (!field)
            return false;
        values[i] = strtoull(field, NULL, 10);
    }
    *process = (struct process){ .pid = pid,
                                 .parent = (pid_t)values[STAT_PARENT],
                                 .group = (pid_t)values[STAT_GROUP],
                                 .born_ticks = values[STAT_BORN],
                                 .is_srun = strstr(text, " (" SRUN_NAME ") ") };
    return true;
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

/* The size on a line such as "\nRssAnon:   12 kB". */
static int64_t line_bytes(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? strtoll(line + strlen(label), NULL, 10) * KIB : 0;
}

int64_t process_resident_bytes(const struct process *process)
{
    char text[8 * KIB];
    if (!process_file_read(process->pid, "status", text, sizeof text))
        return 0;
    return line_bytes(text, "\nRssAnon:") + line_bytes(text, "\nRssShmem:");
}

int64_t process_proportional_bytes(const struct process *process)
{
    int64_t resident = process_resident_bytes(process);
    char text[4 * KIB];
    if (!process_file_read(process->pid, "smaps_rollup", text, sizeof text))
        return resident;
    return MIN(resident, line_bytes(text, "\nPss:") - line_bytes(text, "\nPss_File:"));
}
