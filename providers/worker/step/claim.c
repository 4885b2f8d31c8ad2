/*
 * Finds a step its nodes, cpus and GPUs within the task's. Each of those is a byte of the worker's
 * ledger, far past its end, which a step locks. So steps take turns as in a job of their own.
 */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_US 50000

/* Steps that overlap others lock the upper half, only so that they spread out where they can. */
#define TASK_LOCK_BYTES ((off_t)1 << 32)

/* ---- The task ---- */

int task_read(struct step_task *task, struct error *error)
{
    const char *facts = getenv(SRUN_VARIABLE);
    *task = (struct step_task){ .cpus = number_in("PILOTFS_CPUS"),
                                .block_job_id = getenv(BLOCK_JOB_VARIABLE),
                                .host = getenv("SLURMD_NODENAME") };
    slurm_hosts_expand(getenv("SLURM_JOB_NODELIST") ?: "", &task->hosts, error);
    if (!facts || !task->hosts.count || !task->cpus || !task->host || !getenv("SLURM_JOB_ID"))
        return error_set(error, EINVAL,
                         "this is pilotfs's srun, which needs the PILOTFS_* and SLURM_* variables "
                         "that its task started with");
    char *rest;
    task->serial = strtoll(facts, &rest, 10);
    task->gpus = __builtin_popcountll(strtoull(rest, &rest, 10));
    task->memory_bytes = MIB * (number_in("SLURM_MEM_PER_NODE")
                                    ?: (int64_t)number_in("SLURM_MEM_PER_CPU") * task->cpus
                                           ?: (int64_t)number_in("SLURM_MEM_PER_GPU") * task->gpus);
    char *path = xasprintf("%s/steps", rest + strspn(rest, " "));
    task->ledger = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int failure = task->ledger < 0 && errno_is_shortage(errno)
                      ? error_set(error, errno, "cannot open %s: %s", path, strerror(errno))
                      : 0;
    free(path);
    return failure;
}

/* Steps are numbered from 0. The start of the ledger has each task's count. */
static uint32_t id_take(const struct step_task *task)
{
    uint32_t id = 0;
    struct flock lock = { .l_type = F_WRLCK, .l_start = task->serial * 4, .l_len = sizeof id };
    fcntl(task->ledger, F_SETLKW, &lock);
    if (pread(task->ledger, &id, sizeof id, lock.l_start) < 0 ||
        pwrite(task->ledger, &(uint32_t){ id + 1 }, sizeof id, lock.l_start) < 0)
        id = (uint32_t)getpid();
    lock.l_type = F_UNLCK;
    fcntl(task->ledger, F_SETLK, &lock);
    return id;
}

/* ---- What the command line leaves to the job ---- */

/* On each of its nodes. */
struct step_need {
    int ranks, cpus, gpus;
    bool has_own_cpus; /* else it counts its cpus, and may run on any of the task's */
};

static int product(int64_t a, int64_t b)
{
    return (int)MIN(a * b, INT_MAX);
}

static bool host_is_allowed(const struct step *step, const struct step_task *task, size_t node)
{
    return node >= (size_t)step->first_node &&
           !strings_has(&step->excluded_hosts, task->hosts.items[node]);
}

static void layout_complete(struct step *step, const struct step_task *task)
{
    int allowed = 0, named = 0;
    for (size_t node = 0; node < task->hosts.count; node++) {
        allowed += host_is_allowed(step, task, node);
        named += strings_has(&step->named_hosts, task->hosts.items[node]);
    }
    int nodes = named ?: MAX(allowed, 1);
    if (step->nodes)
        nodes = MAX(MAX(step->nodes, named), MIN(step->most_nodes, nodes));
    if (!step->ranks && text_equal(step_value(step, "distribution"), "arbitrary"))
        step->ranks = (int)step->named_hosts.count;
    if (!step->ranks)
        step->ranks = product(step->ranks_per_node, nodes);
    if (!step->ranks)
        step->ranks = product(step->ranks_per_gpu,
                              step->gpus ?: product(step->gpus_per_node ?: task->gpus, nodes));
    if (!step->ranks && (size_t)nodes >= task->hosts.count)
        step->ranks = number_in("SLURM_NTASKS") ?: number_in("SLURM_NPROCS");
    if (!step->ranks)
        step->ranks = product(MAX(number_in("SLURM_NTASKS_PER_NODE"), 1), nodes);
    if (step->ranks_per_node && !step->nodes && !named)
        nodes = howmany((int64_t)step->ranks, step->ranks_per_node);
    step->nodes = MIN(nodes, step->ranks);
}

static int gpus_needed(struct step *step, const struct step_task *task, int ranks)
{
    bool is_said = step->gpus || step->gpus_per_node || step->gpus_per_rank || step->ranks_per_gpu;
    if (!is_said && !step->refuses_gpus) {
        const char *inherited = getenv("SLURM_GPUS_PER_TASK") ?: "";
        int each = 0;
        slurm_gpus_parse(inherited, &each, NULL, &(struct error){ 0 });
        step->gpus_per_rank = product(each, ranks) <= task->gpus ? each : 0;
        step->ranks_per_gpu = number_in("SLURM_NTASKS_PER_GPU");
    }
    int gpus = MAX(step->gpus_per_node, howmany(step->gpus, step->nodes));
    gpus = MAX(gpus, product(step->gpus_per_rank, ranks));
    if (step->ranks_per_gpu)
        gpus = MAX(gpus, howmany((int64_t)ranks, step->ranks_per_gpu));
    return is_said ? gpus : step->refuses_gpus ? 0 : MIN(gpus ?: task->gpus, task->gpus);
}

static struct step_need need_find(struct step *step, const struct step_task *task)
{
    struct step_need need = { .ranks = (int)howmany((int64_t)step->ranks, step->nodes) };
    need.gpus = gpus_needed(step, task, need.ranks);
    if (!step->cpus_per_rank && step->cpus_per_gpu && need.gpus)
        step->cpus_per_rank = MAX(product(step->cpus_per_gpu, need.gpus) / need.ranks, 1);
    /* Slurm's versions differ on whether a step inherits this, so it is taken as far as it fits. */
    int each =
        step->cpus_per_rank ?: MIN(number_in("SLURM_CPUS_PER_TASK"), task->cpus / need.ranks);
    need.cpus = product(MAX(each, 1), need.ranks);
    need.has_own_cpus = !step->is_whole && (each || step->is_exact || need.cpus == task->cpus);
    bool binds_each =
        step->binding == BINDING_EACH || (step->binding == BINDING_UNSAID && need.has_own_cpus);
    need.has_own_cpus |= binds_each;
    if (step->binding == BINDING_NONE && !step->cpus_per_rank && !step->is_exact)
        need.has_own_cpus = false;
    step->plan.cpus_each = xasprintf("%d", binds_each ? MAX(each, 1) : 0);
    need.cpus = step->is_whole ? task->cpus : need.cpus;
    return need;
}

static int memory_complete(struct step *step, const struct step_task *task,
                           const struct step_need *need, struct error *error)
{
    const char *names[] = { "mem", "mem-per-cpu", "mem-per-gpu" };
    const int counts[] = { 1, need->cpus, need->gpus };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = step_value(step, names[i]);
        int64_t bytes = 0;
        if (value && slurm_memory_parse(value, &bytes, error) < 0)
            return -EINVAL;
        step->memory_bytes += product(MIN(bytes / MIB, INT_MAX), counts[i]) * MIB;
    }
    if (task->memory_bytes && step->memory_bytes > task->memory_bytes)
        return error_set(error, EINVAL,
                         "the step needs %s of memory on a node, and this task has %s",
                         size_word(step->memory_bytes).text, size_word(task->memory_bytes).text);
    step->memory_bytes = step->memory_bytes ?: task->memory_bytes;
    return 0;
}

static int need_check(const struct step *step, const struct step_task *task,
                      const struct step_need *need, struct error *error)
{
    const char *list = getenv("SLURM_JOB_NODELIST");
    int allowed = 0;
    for (size_t node = 0; node < task->hosts.count; node++) {
        const char *host = task->hosts.items[node];
        allowed += host_is_allowed(step, task, node);
        if (!host_is_allowed(step, task, node) && strings_has(&step->named_hosts, host))
            return error_set(error, EINVAL, "%s is both asked for and left out", host);
    }
    VEC_FOREACH(host, &step->named_hosts)
        if (!strings_has(&task->hosts, *host))
            return error_set(error, EINVAL, "%s is not one of this task's nodes (%s)", *host, list);
    if (step->nodes > allowed)
        return error_set(error, EINVAL, "the step needs %d nodes, and this task has only %s%s",
                         step->nodes, list,
                         (size_t)allowed < task->hosts.count ? ", of which some are left out" : "");
    if (need->cpus > task->cpus && !step->overcommits)
        return error_set(error, EINVAL, "the step needs %d cpus on a node, and this task has %d",
                         need->cpus, task->cpus);
    if (need->gpus > task->gpus)
        return error_set(error, EINVAL, "the step needs %d GPU%s on a node, and this task has %d",
                         need->gpus, plural(need->gpus), task->gpus);
    return 0;
}

/* ---- Locks ---- */

struct step_claim {
    struct step *step;
    const struct step_task *task;
    struct step_need need;
    bool is_forced; /* it takes what others hold */
};

/* Where the file system has no locks, everything counts as free. */
static bool range_lock(const struct step_claim *claim, short type, off_t first, off_t len)
{
    first += claim->task->serial * TASK_LOCK_BYTES + claim->step->overlaps * TASK_LOCK_BYTES / 2;
    struct flock lock = { .l_type = type, .l_start = first, .l_len = len };
    return claim->is_forced || fcntl(claim->task->ledger, F_SETLK, &lock) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static bool units_take(const struct step_claim *claim, off_t first, int all, int wanted,
                       struct numbers *taken)
{
    bool has_first = wanted && range_lock(claim, F_WRLCK, first, wanted);
    for (int unit = 0; unit < all && taken->count < (size_t)wanted; unit++)
        if (has_first || range_lock(claim, F_WRLCK, first + unit, 1))
            *VEC_PUSH(taken) = unit;
    return taken->count == (size_t)wanted;
}

static void place_free(struct step_place *place)
{
    free(place->cpus.items);
    free(place->gpus.items);
}

static void node_claim(const struct step_claim *claim, size_t node)
{
    const struct step_task *task = claim->task;
    struct step_place place = { .host = task->hosts.items[node] };
    off_t size = task->cpus + task->gpus, first = (off_t)node * size;
    if (units_take(claim, first, task->cpus, MIN(claim->need.cpus, task->cpus), &place.cpus) &&
        units_take(claim, first + task->cpus, task->gpus, claim->need.gpus, &place.gpus)) {
        *VEC_PUSH(&claim->step->places) = place;
        return;
    }
    range_lock(claim, F_UNLCK, first, size);
    place_free(&place);
}

/* The nodes that it names come first, and all of those that it has room for must be free. */
static bool nodes_claim(const struct step_claim *claim)
{
    struct step *step = claim->step;
    const struct strings *hosts = &claim->task->hosts;
    size_t wanted = (size_t)step->nodes, named = 0;
    for (size_t node = 0; node < hosts->count && step->places.count < wanted; node++) {
        if (strings_has(&step->named_hosts, hosts->items[node])) {
            named++;
            node_claim(claim, node);
        }
    }
    bool has_named = step->places.count == named;
    for (size_t node = 0; has_named && node < hosts->count && step->places.count < wanted; node++)
        if (host_is_allowed(step, claim->task, node) &&
            !strings_has(&step->named_hosts, hosts->items[node]))
            node_claim(claim, node);
    if (step->places.count == wanted)
        return true;
    range_lock(claim, F_UNLCK, 0, TASK_LOCK_BYTES / 2);
    VEC_FOREACH(place, &step->places)
        place_free(place);
    step->places.count = 0;
    return false;
}

/* ---- What the ranks are told ---- */

static const char *gpu_bind_choose(const struct step *step, const struct step_need *need)
{
    const char *asked = step->plan.gpu_bind;
    if (!need->gpus || text_equal(asked, "none"))
        return "";
    /* The task's cores are in the order of its GPUs, so an even division gives the nearest. */
    if (text_equal(asked, "closest"))
        return need->ranks > need->gpus ? xasprintf("single:%d", howmany(need->ranks, need->gpus))
                                        : xasprintf("per_task:%d", need->gpus / need->ranks);
    if (asked)
        return asked;
    if (step->gpus_per_rank)
        return xasprintf("per_task:%d", step->gpus_per_rank);
    return step->ranks_per_gpu ? xasprintf("single:%d", step->ranks_per_gpu) : "";
}

static void plan_complete(struct step *step, const struct step_need *need)
{
    struct buf places = { 0 };
    VEC_FOREACH(place, &step->places) {
        buf_printf(&places, " %s:", place->host);
        if (need->has_own_cpus)
            numbers_write(&place->cpus, &places);
        buf_puts(&places, ":");
        numbers_write(&place->gpus, &places);
    }
    struct rank_plan *plan = &step->plan;
    plan->places = buf_take(&places);
    plan->cpu_map = plan->cpu_map ?: "";
    plan->gpu_bind = gpu_bind_choose(step, need);
    plan->prolog = step_value(step, "task-prolog") ?: "";
    plan->epilog = step_value(step, "task-epilog") ?: "";
    plan->multi_prog = step_has(step, "multi-prog") ? "yes" : "";
    plan->search_path = getenv("PATH") ?: "";
}

int step_claim(struct step *step, const struct step_task *task, struct error *error)
{
    layout_complete(step, task);
    struct step_claim claim = { step, task, need_find(step, task), false };
    int failure = need_check(step, task, &claim.need, error)
                      ?: memory_complete(step, task, &claim.need, error);
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    while (!failure && !nodes_claim(&claim)) {
        claim.is_forced = step->overlaps;
        if (claim.is_forced)
            continue;
        if (step->patience_ms && clock_read_ms(CLOCK_MONOTONIC) - began_ms >= step->patience_ms)
            return error_set(error, EBUSY, "the task's other steps hold what this one needs");
        usleep(RETRY_US + (useconds_t)(getpid() % 64) * 200); /* steps that collide, part */
    }
    if (failure)
        return failure;
    step->id = id_take(task);
    plan_complete(step, &claim.need);
    return 0;
}
