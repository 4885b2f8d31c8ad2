/*
 * How many tasks the worker's limits can carry at once. A task that starts with no room to fork
 * fails by itself, with bash's "fork: retry", and would take the blame; so it must not start.
 */
#include "pilotfs/system.h"
#include "providers/worker/census.h"
#include "providers/worker/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define SLOT_PROCESSES 6 /* a shepherd, a shell, and a pipeline or a few levels of scripts */
#define SLOT_DESCRIPTORS (1 + OUTPUT_COUNT)
#define OWN_DESCRIPTORS 40 /* the loop, the link, staging, /proc and a spool */
#define OWN_THREADS 10     /* the loop, libuv's pool and staging */

static int64_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? (int64_t)MIN(limit.rlim_cur, INT32_MAX) : INT32_MAX;
}

static int64_t threads_of_user(const struct census *census)
{
    int64_t threads = 0;
    struct stat facts;
    VEC_FOREACH(process, census)
        if (stat(proc_path(process->pid, "").text, &facts) == 0 && facts.st_uid == getuid())
            threads += process->threads;
    return threads;
}

/* The limit covers all that the user runs on this node, and root has none. */
static bool user_has_room(int64_t slots, int64_t limit)
{
    struct sysinfo machine;
    if (getuid() == 0 ||
        (sysinfo(&machine) == 0 && machine.procs + slots * SLOT_PROCESSES <= limit))
        return true;
    struct census all = { 0 }, tasks = { 0 };
    bool is_whole = census_take(&all) == 0;
    census_descendants(&all, getpid(), &tasks);
    int64_t used = threads_of_user(&all), by_tasks = threads_of_user(&tasks);
    census_free(&all);
    census_free(&tasks);
    /* Tasks that have just started have yet to take their part. */
    int64_t for_tasks = MAX(by_tasks, (slots - 1) * SLOT_PROCESSES) + SLOT_PROCESSES;
    return is_whole && used - by_tasks + for_tasks <= limit;
}

static int refuse(struct error *error, int code, const char *what, int64_t limit, int64_t slots)
{
    return error_set(error, code,
                     "the worker's limit of %" PRId64 " %s has room for only %" PRId64
                     " task%s at once",
                     limit, what, slots, plural(slots));
}

int headroom_check(const struct worker *worker, struct error *error)
{
    int64_t slots = 0;
    const struct task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        slots += task->slot != NULL;
    if (!slots) /* one task may always try */
        return 0;
    int64_t files = soft_limit(RLIMIT_NOFILE), processes = soft_limit(RLIMIT_NPROC);
    int64_t group = worker->node.group_processes;
    if (OWN_DESCRIPTORS + (slots + 1) * SLOT_DESCRIPTORS > files)
        return refuse(error, EMFILE, "descriptors (ulimit -n)", files, slots);
    if (group && OWN_THREADS + (slots + 1) * SLOT_PROCESSES > group)
        return refuse(error, EAGAIN, "processes (pids.max of its cgroup)", group, slots);
    if (!user_has_room(slots + 1, processes))
        return refuse(error, EAGAIN, "processes (ulimit -u)", processes, slots);
    return 0;
}
