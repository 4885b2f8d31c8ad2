/* Reads how a node's cpus and GPUs are arranged, and chooses cpus that are near. */
#include "providers/worker/topology.h"
#include "pilotfs/system.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#define CPU_FOLDER "/sys/devices/system/cpu/cpu%d/"

/* ---- Reading ---- */

/* "" if there is no such file. The caller frees it. */
static PRINTF_LIKE(1) char *text_read(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *path = xvasprintf(format, args);
    va_end(args);
    struct buf text = { 0 };
    buf_puts(&text, "");
    disk_read_file(path, MIB, &text);
    free(path);
    return buf_take(&text);
}

/* Takes over text. */
static int first_number(char *text, int otherwise)
{
    int number = isdigit(*text) ? (int)strtol(text, NULL, 10) : otherwise;
    free(text);
    return number;
}

static bool list_has(const char *list, int number)
{
    struct numbers all = { 0 };
    bool has = false;
    numbers_read(list, &all);
    VEC_FOREACH(other, &all)
        has |= *other == number;
    free(all.items);
    return has;
}

static glob_t paths_find(const char *root, const char *pattern)
{
    glob_t found = { 0 };
    char *whole = xasprintf("%s%s", root, pattern);
    glob(whole, 0, NULL, &found);
    free(whole);
    return found;
}

static void cpus_read(struct topology *topology, const char *root, const struct numbers *threads)
{
    VEC_FOREACH(thread, threads) {
        struct offered_cpu *cpu = VEC_PUSH(topology);
        *VEC_PUSH(&cpu->threads) = *thread;
        cpu->groups[NEAR_CORE] = first_number(
            text_read("%s" CPU_FOLDER "topology/thread_siblings_list", root, *thread), *thread);
        cpu->groups[NEAR_CACHE] = first_number(
            text_read("%s" CPU_FOLDER "cache/index3/shared_cpu_list", root, *thread), 0);
        cpu->groups[NEAR_SOCKET] = first_number(
            text_read("%s" CPU_FOLDER "topology/physical_package_id", root, *thread), 0);
    }
    glob_t nodes = paths_find(root, "/sys/devices/system/node/node[0-9]*/cpulist");
    for (size_t node = 0; node < nodes.gl_pathc; node++) {
        char *list = text_read("%s", nodes.gl_pathv[node]);
        VEC_FOREACH(cpu, topology)
            if (list_has(list, cpu->threads.items[0]))
                cpu->groups[NEAR_MEMORY] = (int)node;
        free(list);
    }
    globfree(&nodes);
}

static bool cpus_share(const struct offered_cpu *a, const struct offered_cpu *b, int nearness)
{
    return !memcmp(a->groups + nearness, b->groups + nearness,
                   (size_t)(NEARNESS_COUNT - nearness) * sizeof *a->groups);
}

static size_t first_sharer(const struct topology *topology, size_t cpu, int nearness)
{
    size_t first = 0;
    while (!cpus_share(&topology->items[first], &topology->items[cpu], nearness))
        first++;
    return first;
}

static void threads_merge(struct topology *topology, int cpus)
{
    int cores = 0;
    for (size_t i = 0; i < topology->count; i++)
        cores += first_sharer(topology, i, NEAR_CORE) == i;
    size_t kept = 0;
    for (size_t i = 0; cores >= cpus && i < topology->count; i++) {
        struct offered_cpu cpu = topology->items[i];
        topology->items[kept] = cpu;
        size_t first = first_sharer(topology, kept, NEAR_CORE);
        if (first == kept) {
            kept++;
        } else {
            *VEC_PUSH(&topology->items[first].threads) = cpu.threads.items[0];
            free(cpu.threads.items);
        }
    }
    topology->count = kept ?: topology->count;
}

/* A cache may span several memories. It then counts as one for each, so that groups nest. */
static void groups_number(struct topology *topology)
{
    for (int nearness = 0; nearness < NEARNESS_COUNT; nearness++)
        for (size_t i = topology->count; i--;)
            topology->items[i].groups[nearness] = (int)first_sharer(topology, i, nearness);
}

/* Runtimes number GPUs by their address. The graphics within an Intel processor do not count. */
static void gpu_folders_find(const char *root, struct strings *folders)
{
    static const char *const vendors[] = { "0x10de", "0x1002", "0x8086" };
    glob_t devices = paths_find(root, "/sys/bus/pci/devices/*");
    for (size_t vendor = 0; vendor < COUNT_OF(vendors) && !folders->count; vendor++) {
        for (size_t i = 0; i < devices.gl_pathc; i++) {
            const char *folder = devices.gl_pathv[i];
            char *class = text_read("%s/class", folder), *maker = text_read("%s/vendor", folder);
            if ((text_starts(class, "0x03") || text_starts(class, "0x12")) &&
                text_starts(maker, vendors[vendor]) &&
                !text_equal(basename(folder), "0000:00:02.0"))
                strings_add(folders, folder);
            free(class);
            free(maker);
        }
    }
    globfree(&devices);
}

static bool gpu_is_named(const char *root, const char *folder, size_t number, const char *name)
{
    if (!text_starts(name, "GPU-"))
        return isdigit(*name) && strtoul(name, NULL, 10) == number;
    char *facts = text_read("%s/proc/driver/nvidia/gpus/%s/information", root, basename(folder));
    bool is_named = strstr(facts, name);
    free(facts);
    return is_named;
}

static void gpus_locate(struct topology *topology, const char *root, const struct strings *gpus)
{
    struct strings folders = { 0 };
    gpu_folders_find(root, &folders);
    for (size_t number = 0; number < folders.count; number++) {
        char *list = text_read("%s/local_cpulist", folders.items[number]);
        for (size_t gpu = 0; gpu < gpus->count; gpu++)
            if (gpu_is_named(root, folders.items[number], number, gpus->items[gpu]))
                VEC_FOREACH(cpu, topology)
                    cpu->near_gpus |= (uint64_t)list_has(list, cpu->threads.items[0]) << gpu;
        free(list);
    }
    strings_free(&folders);
}

void topology_read(struct topology *topology, const char *root, const struct numbers *threads,
                   int cpus, const struct strings *gpus)
{
    *topology = (struct topology){ 0 };
    if (threads->count < (size_t)cpus)
        return;
    cpus_read(topology, root, threads);
    threads_merge(topology, cpus);
    groups_number(topology);
    if (gpus->count)
        gpus_locate(topology, root, gpus);
}

void topology_free(struct topology *topology)
{
    VEC_FOREACH(cpu, topology)
        free(cpu->threads.items);
    free(topology->items);
    *topology = (struct topology){ 0 };
}

/* ---- Choosing ---- */

/* The free cpus that a choice is among. */
struct scope {
    int nearness, group;
    uint64_t gpus; /* if any, only cpus that are near one of these */
};

static bool cpu_is_in(const struct offered_cpu *cpu, struct scope scope)
{
    return !cpu->is_taken && cpu->groups[scope.nearness] == scope.group &&
           (!scope.gpus || cpu->near_gpus & scope.gpus);
}

/*
 * Narrows *scope to one of its groups that has at least least free: the one with the fewest, which
 * keeps the others whole, or with the most. Gives how many, or 0 if there is none.
 */
static int group_choose(const struct topology *topology, struct scope *scope, int nearness,
                        int least, bool wants_most)
{
    int *counts = xcalloc(topology->count + 1, sizeof *counts), best = 0;
    VEC_FOREACH(cpu, topology)
        counts[cpu->groups[nearness]] += cpu_is_in(cpu, *scope);
    for (size_t group = 0; group < topology->count; group++) {
        int count = counts[group];
        if (count >= least && (!best || (wants_most ? count > best : count < best))) {
            best = count;
            *scope = (struct scope){ nearness, (int)group, scope->gpus };
        }
    }
    free(counts);
    return best;
}

static int scope_count(const struct topology *topology, struct scope scope)
{
    return group_choose(topology, &scope, scope.nearness, 1, true);
}

/* From the narrowest group that has enough; of that, the largest parts first. scope has enough. */
static void scope_take(struct topology *topology, struct scope scope, int count,
                       struct numbers *taken)
{
    while (count) {
        /* A lone thread is better off on a core that is idle. */
        int nearness = 0;
        while (!group_choose(topology, &scope, nearness, count, count == 1 && !taken->count))
            nearness++;
        struct scope part = scope;
        if (nearness)
            group_choose(topology, &part, nearness - 1, 1, true);
        for (size_t i = 0; i < topology->count && count; i++) {
            if (cpu_is_in(&topology->items[i], part)) {
                topology->items[i].is_taken = true;
                *VEC_PUSH(taken) = (int)i;
                count--;
            }
        }
    }
}

/* As many as can be are near the GPU, and the rest on its socket if they can be. */
static void gpu_cpus_take(struct topology *topology, uint64_t gpu, int count, struct numbers *taken)
{
    struct scope scopes[] = { { NEAR_NODE, 0, gpu }, { NEAR_NODE, 0, 0 }, { NEAR_NODE, 0, 0 } };
    VEC_FOREACH(cpu, topology)
        if (cpu->near_gpus & gpu)
            scopes[1] = (struct scope){ NEAR_SOCKET, cpu->groups[NEAR_SOCKET], 0 };
    for (size_t i = 0; i < COUNT_OF(scopes) && count; i++) {
        int part = MIN(count, scope_count(topology, scopes[i]));
        scope_take(topology, scopes[i], part, taken);
        count -= part;
    }
}

void topology_take(struct topology *topology, int cpus, uint64_t gpus, struct numbers *taken)
{
    struct scope scope = { NEAR_NODE, 0, 0 };
    if (scope_count(topology, scope) < cpus)
        return;
    uint64_t all_gpus = 0;
    VEC_FOREACH(cpu, topology)
        all_gpus |= cpu->near_gpus;
    if (!gpus) {
        /* Tasks without GPUs spread out, so that they leave no GPU without cpus near it. */
        if (all_gpus)
            group_choose(topology, &scope, NEAR_MEMORY, cpus, true);
        scope_take(topology, scope, cpus, taken);
    }
    for (int left = __builtin_popcountll(gpus); left; left--, gpus &= gpus - 1) {
        int count = howmany(cpus, left);
        gpu_cpus_take(topology, gpus & -gpus, count, taken);
        cpus -= count;
    }
}

void topology_give_back(struct topology *topology, struct numbers *taken)
{
    VEC_FOREACH(position, taken)
        topology->items[*position].is_taken = false;
    free(taken->items);
    *taken = (struct numbers){ 0 };
}
