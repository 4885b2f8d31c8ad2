/* Finds what the worker may use: what the batch system granted, or else what the kernel allows. */
#include "pilotfs/wire.h"
#include "providers/worker/machine.h"

#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <uv.h>

/* ---- Control groups ---- */

static int64_t number_in_file(const char *folder, const char *name, int field)
{
    char *path = xasprintf("%s/%s", folder, name);
    char text[64];
    bool found = setting_read(path, text, sizeof text);
    free(path);
    return found ? number_of(field ? strchr(text, ' ') : text) : 0;
}

static int64_t group_memory_bytes(const char *folder)
{
    return limit_min(number_in_file(folder, "memory.max", 0),
                     number_in_file(folder, "memory.limit_in_bytes", 0));
}

static int64_t group_cpus(const char *folder)
{
    int64_t quota =
        number_in_file(folder, "cpu.max", 0) + number_in_file(folder, "cpu.cfs_quota_us", 0);
    int64_t period =
        number_in_file(folder, "cpu.max", 1) + number_in_file(folder, "cpu.cfs_period_us", 0);
    return period ? (quota + period - 1) / period : 0;
}

typedef void group_fn(const char *folder, void *context);

static void ancestry_walk(const char *controllers, const char *group, group_fn *each, void *context)
{
    char *folder = xasprintf("/sys/fs/cgroup/%s%s/", controllers, group);
    const char *top = folder + strlen("/sys/fs/cgroup");
    for (char *slash; (slash = strrchr(top, '/'));) {
        *slash = '\0';
        each(folder, context);
    }
    free(folder);
}

/* Each group of this process, and then those above it. */
static void cgroups_walk(group_fn *each, void *context)
{
    char text[4 * KIB];
    if (!setting_read("/proc/self/cgroup", text, sizeof text))
        return;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            ancestry_walk(controllers, line, each, context);
    }
}

struct limit_search {
    int64_t (*limit_of)(const char *folder);
    int64_t limit;
};

static void group_note_limit(const char *folder, void *context)
{
    struct limit_search *search = context;
    search->limit = limit_min(search->limit, search->limit_of(folder));
}

/* A group is bound by the limits of all above it. */
static int64_t cgroup_limit(int64_t (*limit_of)(const char *folder))
{
    struct limit_search search = { .limit_of = limit_of };
    cgroups_walk(group_note_limit, &search);
    return search.limit;
}

/* Both files, of cgroup v2 and v1, have a line "oom_kill COUNT". */
static void group_note_kills(const char *folder, void *context)
{
    static const char *const names[] = { "memory.events", "memory.oom_control" };
    char *path = context;
    for (size_t i = 0; i < COUNT_OF(names) && !*path; i++) {
        snprintf(path, PATH_MAX, "%s/%s", folder, names[i]);
        if (access(path, R_OK) < 0)
            *path = '\0';
    }
}

int64_t node_oom_kills(const struct worker_node *node)
{
    char text[512];
    file_head_read(node->oom_kills_path, text, sizeof text);
    const char *line = strstr(text, "\noom_kill ");
    return line ? number_of(line + strlen("\noom_kill ")) : -1;
}

static int64_t group_processes(const char *folder)
{
    return number_in_file(folder, "pids.max", 0);
}

/* ---- Batch systems ---- */

static bool is_same_host(const char *name, const char *host)
{
    size_t len = strcspn(host, ".");
    return strcspn(name, ".") == len && strncmp(name, host, len) == 0;
}

/* In text such as "n1 4 n2.example.org 8", the number after this host. */
static int64_t count_after_host(char *text, const char *host)
{
    int64_t count = 0;
    for (char *word; (word = strsep(&text, " \n"));)
        if (is_same_host(word, host))
            count += number_of(text);
    return count;
}

static int64_t sge_cpus(const char *host)
{
    const char *path = getenv("PE_HOSTFILE");
    char *text = xmalloc(MIB);
    int64_t cpus = path && setting_read(path, text, MIB) ? count_after_host(text, host) : 0;
    free(text);
    int64_t hosts = number_of(getenv("NHOSTS"));
    return cpus ? cpus : number_of(getenv("NSLOTS")) / MAX(hosts, 1);
}

static int64_t lsf_cpus(const char *host)
{
    char *text = xstrdup(getenv("LSB_MCPU_HOSTS"));
    int64_t cpus = count_after_host(text, host);
    free(text);
    return cpus;
}

/* NCPUS is the threads of one rank, and the node file has a line for each rank. */
static int64_t pbs_cpus(const char *host)
{
    const char *path = getenv("PBS_NODEFILE");
    char *text = xmalloc(MIB);
    int64_t ranks = 0;
    if (path && setting_read(path, text, MIB))
        for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
            ranks += is_same_host(line, host);
    free(text);
    return getenv("PBS_JOBID") ? number_of(getenv("NCPUS")) * MAX(ranks, 1) : 0;
}

/* Slurm may count threads where it hands out cores. The block's script then says how many. */
static int64_t slurm_cpus(void)
{
    int64_t threads = number_of(getenv("PILOTFS_THREADS_PER_CORE"));
    int64_t cpus = number_of(getenv("SLURM_CPUS_ON_NODE"));
    if (threads) /* under --hint=nomultithread, say, it counts only those that the job may use */
        threads = number_of(getenv("SLURM_THREADS_PER_CORE")) ?: threads;
    return threads ? howmany(cpus, threads) : cpus;
}

static int64_t granted_cpus(const char *host)
{
    const int64_t counts[] = {
        grant_number("cpus", host),
        condor_ad_number("_CONDOR_MACHINE_AD", "Cpus"),
        slurm_cpus(),
        sge_cpus(host),
        number_of(getenv("PBS_NUM_PPN")),
        pbs_cpus(host),
        lsf_cpus(host),
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i])
            return counts[i];
    return 0;
}

static int64_t memory_rlimit(int resource)
{
    struct rlimit limit;
    bool is_set = getrlimit(resource, &limit) == 0 && limit.rlim_cur < MAX_GRANTED;
    return is_set ? (int64_t)limit.rlim_cur : 0;
}

static int64_t granted_memory_bytes(const char *host, int cpus)
{
    /* Slurm's cpus may be threads, of which the worker offers only one a core. */
    int64_t charged = MIN(number_of(getenv("SLURM_CPUS_ON_NODE")) ?: cpus, UINT16_MAX);
    int64_t mib = limit_min(number_of(getenv("SLURM_MEM_PER_NODE")),
                            MIN(number_of(getenv("SLURM_MEM_PER_CPU")), INT32_MAX) * charged);
    mib = limit_min(mib, condor_ad_number("_CONDOR_MACHINE_AD", "Memory"));
    int64_t bytes = grant_number("memory", host) ?: MIN(mib, INT32_MAX) * MIB;
    /* These two show a job's limit on memory as that of each process. */
    if (getenv("LSB_JOBID") || getenv("SGE_JOB_SPOOL_DIR"))
        bytes = limit_min(bytes, memory_rlimit(RLIMIT_RSS));
    return bytes;
}

/* ---- The node ---- */

/* A core goes by the first of its threads. */
static int64_t cores_count(const cpu_set_t *threads)
{
    large_cpu_set cores = { 0 };
    for (size_t cpu = 0; cpu < sizeof cores * CHAR_BIT; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof cores, threads))
            continue;
        char *path = xasprintf("/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
        char list[64];
        size_t core = setting_read(path, list, sizeof list) ? (size_t)number_of(list) : cpu;
        CPU_SET_S(core, sizeof cores, cores);
        free(path);
    }
    return CPU_COUNT_S(sizeof cores, cores);
}

/* Of a whole node, threads are offered only where the batch system itself counts them. */
static int64_t cpus_detect(const char *host, bool is_whole)
{
    int64_t granted = granted_cpus(host);
    if (granted && !is_whole)
        return granted;
    large_cpu_set threads = { 0 };
    if (sched_getaffinity(0, sizeof threads, threads) < 0)
        return 1;
    int64_t cpus = limit_min(CPU_COUNT_S(sizeof threads, threads), cgroup_limit(group_cpus));
    return granted ? MIN(cpus, MAX(granted, cores_count(threads))) : cpus;
}

/*
 * Whether no other job can have the threads that the worker may run on. If those are all of the
 * machine's, a grant of as many cpus as it has cores may be only half of them.
 */
static bool threads_are_own(const struct worker_node *node, const struct node_options *options,
                            const cpu_set_t *threads)
{
    int64_t granted = options->cpus ?: granted_cpus(node->host);
    int64_t count = CPU_COUNT_S(sizeof(large_cpu_set), threads);
    if (options->is_whole || grant_number("alone", NULL))
        return true;
    if (count < node->cpus_online)
        return granted >= cores_count(threads);
    return granted * (number_of(getenv("PILOTFS_THREADS_PER_CORE")) ?: 1) >= count;
}

static void own_threads_detect(struct worker_node *node, const struct node_options *options)
{
    large_cpu_set threads = { 0 };
    if (!getenv(GRANT_VARIABLE) || sched_getaffinity(0, sizeof threads, threads) < 0 ||
        !threads_are_own(node, options, threads))
        return;
    for (size_t cpu = 0; cpu < sizeof threads * CHAR_BIT; cpu++)
        if (CPU_ISSET_S(cpu, sizeof threads, threads))
            *VEC_PUSH(&node->own_threads) = (int)cpu;
}

/* A static build knows only the users of /etc/passwd, and the system's getent knows the rest. */
static void account_detect(struct worker_node *node)
{
    const struct passwd *account = getpwuid(getuid());
    const char *user = account ? account->pw_name : getenv("USER"), *home = getenv("HOME");
    char *entry = NULL;
    if (!home && account)
        home = account->pw_dir;
    if (!user || !home) {
        char *fields[6] = { 0 }, *rest = entry = shell_answer("getent passwd \"$(id -u)\"", 10);
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = strsep(&rest, ":");
        user = user || !fields[5] ? user : fields[0];
        home = home ? home : fields[5];
    }
    node->user = user ? xstrdup(user) : xasprintf("%u", getuid());
    node->home = xstrdup(home);
    free(entry);
}

void node_detect(struct worker_node *node, const struct node_options *options)
{
    struct utsname system;
    uname(&system);
    const char *host = options->host ? options->host : getenv("SLURMD_NODENAME");
    *node = (struct worker_node){ .host = xstrdup(host ? host : system.nodename),
                                  .arch = xstrdup(system.machine),
                                  .cpus_online = (unsigned)sysconf(_SC_NPROCESSORS_ONLN) };
    account_detect(node);
    umask(node->umask = umask(0));
    own_threads_detect(node, options);
    int64_t cpus = options->cpus ? options->cpus : cpus_detect(node->host, options->is_whole);
    node->size.cpus = (int)MIN(cpus, INT_MAX);
    node->size.memory_bytes =
        limit_min(granted_memory_bytes(node->host, node->size.cpus),
                  limit_min((int64_t)uv_get_total_memory(), cgroup_limit(group_memory_bytes)));
    node->group_processes = cgroup_limit(group_processes);
    cgroups_walk(group_note_kills, node->oom_kills_path);
    gpus_detect(&node->gpus);
    node->size.gpus = (int)node->gpus.names.count;
}

void node_free(struct worker_node *node)
{
    free(node->host);
    free(node->arch);
    free(node->user);
    free(node->home);
    strings_free(&node->gpus.names);
    strings_free(&node->gpus.numbers);
    free(node->own_threads.items);
}
