/* Finds what the worker may use: what the batch system granted, or else what the kernel allows. */
#include "providers/worker/machine.h"

#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <uv.h>

/* ---- GPUs ---- */

static bool is_in_batch_job(void)
{
    static const char *const marks[] = { "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                         "SGE_JOB_SPOOL_DIR", "_CONDOR_SLOT" };
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (getenv(marks[i]))
            return true;
    return false;
}

static void gpus_list(const char *list, struct strings *gpus)
{
    char *text = xstrdup(list);
    for (char *rest = text, *name; (name = strsep(&rest, ", ")) && gpus->count < MAX_GPUS;) {
        /* Slurm says NoDevFiles for none, and CUDA reads no further than a negative number. */
        if (*name == '-' || strcmp(name, "NoDevFiles") == 0)
            break;
        if (*name && !strings_has(gpus, name))
            strings_add(gpus, name);
    }
    free(text);
}

/* AMD's driver lists the cpus among its nodes, with a gpu_id of 0. */
static size_t devices_count(void)
{
    glob_t nvidia = { 0 }, amd = { 0 };
    glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &nvidia);
    glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id", GLOB_NOSORT, NULL, &amd);
    size_t amd_count = 0;
    char id[32];
    for (size_t i = 0; i < amd.gl_pathc; i++)
        amd_count += setting_read(amd.gl_pathv[i], id, sizeof id) && *id != '0';
    size_t count = nvidia.gl_pathc ? nvidia.gl_pathc : amd_count;
    globfree(&nvidia);
    globfree(&amd);
    return count;
}

/* Adds those that this process was granted, as CUDA_VISIBLE_DEVICES names them. */
static void gpus_detect(struct strings *gpus)
{
    static const char *const lists[] = { "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                         "SLURM_STEP_GPUS", "SLURM_JOB_GPUS" };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const char *list = getenv(lists[i]);
        if (list) {
            gpus_list(list, gpus);
            return;
        }
    }
    /* In a batch job, a device that was not granted is somebody else's. */
    size_t count = is_in_batch_job() ? 0 : devices_count();
    for (size_t i = 0; i < MIN(count, MAX_GPUS); i++)
        *VEC_PUSH(gpus) = xasprintf("%zu", i);
}

bool gpus_cover(const struct strings *gpus, uint64_t mask)
{
    return !gpus->count || gpus->count == MAX_GPUS || !(mask >> gpus->count);
}

void gpus_select(const struct strings *gpus, uint64_t mask, struct strings *entries)
{
    struct buf own = { 0 }, positions = { 0 };
    for (unsigned gpu = 0, count = 0; gpu < MAX_GPUS; gpu++) {
        if (!(mask >> gpu & 1))
            continue;
        const char *comma = count ? "," : "";
        buf_printf(&positions, "%s%u", comma, count++);
        if (gpus->count)
            buf_printf(&own, "%s%s", comma, gpus->items[gpu]);
        else
            buf_printf(&own, "%s%u", comma, gpu);
    }
    *VEC_PUSH(entries) = xasprintf("CUDA_VISIBLE_DEVICES=%s", buf_text(&own));
    *VEC_PUSH(entries) = xasprintf("ROCR_VISIBLE_DEVICES=%s", buf_text(&own));
    /* Without this, HIP would apply CUDA's list to what is left after ROCR's. */
    *VEC_PUSH(entries) = xasprintf("HIP_VISIBLE_DEVICES=%s", buf_text(&positions));
    buf_free(&own);
    buf_free(&positions);
}

int rank_main(const char *mask_text, char **program)
{
    uint64_t mask = strtoull(mask_text, NULL, 10);
    struct strings gpus = { 0 }, entries = { 0 };
    gpus_detect(&gpus);
    bool is_covered = gpus_cover(&gpus, mask);
    if (is_covered)
        gpus_select(&gpus, mask, &entries);
    else
        fputs(SRUN_NAME ": error: Slurm gave this rank too few of the block's GPUs\n", stderr);
    VEC_FOREACH(entry, &entries)
        putenv(*entry);
    unsetenv("GPU_DEVICE_ORDINAL");
    _exit(is_covered ? srun_exec(program) : 1);
}

/* ---- Limits ---- */

static int64_t number_of(const char *text)
{
    int64_t value = text ? strtoll(text, NULL, 10) : 0;
    return MAX(value, 0);
}

/* The lesser of two limits, where 0 is none. */
static int64_t limit_min(int64_t a, int64_t b)
{
    return a && b ? MIN(a, b) : MAX(a, b);
}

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

/* A group is bound by the limits of all above it. */
static int64_t ancestry_limit(const char *controllers, const char *group,
                              int64_t (*limit_of)(const char *folder))
{
    char *folder = xasprintf("/sys/fs/cgroup/%s%s/", controllers, group);
    const char *top = folder + strlen("/sys/fs/cgroup");
    int64_t limit = 0;
    for (char *slash; (slash = strrchr(top, '/'));) {
        *slash = '\0';
        limit = limit_min(limit, limit_of(folder));
    }
    free(folder);
    return limit;
}

static int64_t cgroup_limit(int64_t (*limit_of)(const char *folder))
{
    char text[4 * KIB];
    int64_t limit = 0;
    if (!setting_read("/proc/self/cgroup", text, sizeof text))
        return 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            limit = limit_min(limit, ancestry_limit(controllers, line, limit_of));
    }
    return limit;
}

static int64_t group_processes(const char *folder)
{
    return number_in_file(folder, "pids.max", 0);
}

/* ---- Batch systems ---- */

/* In text such as "n1 4 n2.example.org 8", the number after this host. */
static int64_t count_after_host(char *text, const char *host)
{
    size_t len = strcspn(host, ".");
    int64_t count = 0;
    for (char *word; (word = strsep(&text, " \n"));)
        if (strcspn(word, ".") == len && strncmp(word, host, len) == 0)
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

/* label is such as "\nCpus = ". */
static int64_t condor_slot_number(const char *label)
{
    const char *path = getenv("_CONDOR_MACHINE_AD");
    char *text = xmalloc(MIB);
    text[0] = '\n';
    const char *line = path && setting_read(path, text + 1, MIB - 1) ? strstr(text, label) : NULL;
    int64_t value = line ? number_of(line + strlen(label)) : 0;
    free(text);
    return value;
}

static int64_t granted_cpus(const char *host)
{
    const int64_t counts[] = {
        number_of(getenv("SLURM_CPUS_ON_NODE")),
        sge_cpus(host),
        getenv("PBS_JOBID") ? number_of(getenv("NCPUS")) : 0,
        number_of(getenv("PBS_NUM_PPN")),
        lsf_cpus(host),
        condor_slot_number("\nCpus = "),
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i])
            return counts[i];
    return 0;
}

static int64_t memory_detect(int cpus)
{
    int64_t granted_mib = number_of(getenv("SLURM_MEM_PER_NODE"));
    granted_mib = limit_min(granted_mib, number_of(getenv("SLURM_MEM_PER_CPU")) * cpus);
    granted_mib = limit_min(granted_mib, condor_slot_number("\nMemory = "));
    int64_t allowed = limit_min((int64_t)uv_get_total_memory(), cgroup_limit(group_memory_bytes));
    return limit_min(granted_mib * MIB, allowed);
}

/* ---- The node ---- */

/* The set is large enough for any machine, which a plain cpu_set_t is not. */
static int64_t affinity_cpus(void)
{
    cpu_set_t sets[16];
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

/* A static build knows only the users of /etc/passwd. */
static char *user_detect(void)
{
    const struct passwd *account = getpwuid(getuid());
    const char *name = account ? account->pw_name : getenv("USER");
    return name ? xstrdup(name) : xasprintf("%u", getuid());
}

void node_detect(struct worker_node *node, const struct node_options *options)
{
    struct utsname system;
    uname(&system);
    const char *host = options->host ? options->host : getenv("SLURMD_NODENAME");
    *node = (struct worker_node){ .host = xstrdup(host ? host : system.nodename),
                                  .arch = xstrdup(system.machine),
                                  .user = user_detect(),
                                  .cpus_online = (unsigned)sysconf(_SC_NPROCESSORS_ONLN) };
    int64_t cpus = options->cpus;
    if (!cpus && !options->is_whole)
        cpus = granted_cpus(node->host);
    if (!cpus)
        cpus = limit_min(affinity_cpus(), cgroup_limit(group_cpus));
    node->size.cpus = (int)MIN(cpus, INT_MAX);
    node->size.memory_bytes = memory_detect(node->size.cpus);
    node->group_processes = cgroup_limit(group_processes);
    gpus_detect(&node->gpus);
    node->size.gpus = (int)node->gpus.count;
}

void node_free(struct worker_node *node)
{
    free(node->host);
    free(node->arch);
    free(node->user);
    strings_free(&node->gpus);
}
