/* A partition as one request meets it: the nodes that it may get, and when it can get none. */
#include "providers/drivers/slurm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Kinds of node ---- */

/* gpu:a100:4(S:0-1),gpu:2,mps:100 */
static int count_gpus(const char *gres, const char *type_or_null)
{
    char *copy = xstrdup(gres), *rest = copy;
    char *start = type_or_null ? xasprintf("gpu:%s:", type_or_null) : xstrdup("gpu:");
    int count = 0;
    for (char *item; (item = strsep(&rest, ","));) {
        item[strcspn(item, "(")] = '\0';
        if (text_starts(item, start))
            count = MIN(count + text_count(strrchr(item, ':') + 1), MAX_GPUS);
    }
    free(start);
    free(copy);
    return count;
}

/* Of a constraint with only & or only |. Any other is met by nothing, and so rules nothing out. */
static bool meets_constraint(const struct pairs *row, const char *constraint)
{
    char *copy = xstrdup(constraint), *rest = copy;
    bool any_will_do = strchr(constraint, '|'), has_any = false, has_all = true;
    for (const char *feature; (feature = strsep(&rest, any_will_do ? "|" : "&,"));) {
        bool has = slurm_list_has(slurm_field(row, "Features"), feature);
        has_any |= has;
        has_all &= has;
    }
    free(copy);
    return any_will_do ? has_any && !strpbrk(constraint, "&,[(*") : has_all;
}

static bool is_in_partition(const struct pairs *row, const char *partition)
{
    const char *marked = slurm_field(row, "Partition");
    return text_starts(marked, partition) && strchr("*", marked[strlen(partition)]);
}

/* SOCKETS:CORES:THREADS. Slurm's cpus are the threads, unless the centre has made them the cores.
 */
static struct slurm_nodes nodes_of(const struct pairs *row, const char *gpu_type)
{
    const char *shape = slurm_field(row, "SCT"), *colon = strchr(shape, ':');
    int64_t cores = colon ? (int64_t)text_count(shape) * text_count(colon + 1) : 0;
    int cpus = text_count(slurm_field(row, "CPUs"));
    int threads = cores ? (int)MIN(MAX(cpus / cores, 1), 8) : 1;
    int megabytes = text_count(slurm_field(row, "Memory"));
    return (struct slurm_nodes){
        .kind.size.cpus = cpus / threads,
        .kind.size.gpus = count_gpus(slurm_field(row, "Gres"), gpu_type),
        .kind.size.memory_bytes = megabytes > 1 ? megabytes * MIB : 0, /* 1 stands for "not set" */
        .kind.threads = threads,
        .kind.count = text_count(slurm_field(row, "Count")),
        .hosts = slurm_field(row, "Nodes"),
        .threads = threads,
        .has_gpus = count_gpus(slurm_field(row, "Gres"), NULL),
    };
}

static void gather_nodes(struct slurm_queue *queue, const char *constraint, const char *gpu_type)
{
    VEC_FOREACH(row, &queue->survey.nodes)
        if (is_in_partition(row, queue->partition) &&
            (!constraint || meets_constraint(row, constraint)))
            *VEC_PUSH(&queue->nodes) = nodes_of(row, gpu_type);
}

/* A constraint or a type that no node has is for the submission to refuse, by the key's name. */
static void choose_nodes(struct slurm_queue *queue, const struct block_request *request)
{
    char *constraint = slurm_choice(&queue->survey, request, "-C --constraint", request->constraint,
                                    "SBATCH_CONSTRAINT");
    gather_nodes(queue, constraint, request->gpu_type);
    if (!queue->nodes.count) {
        string_replace(&constraint, NULL);
        gather_nodes(queue, NULL, request->gpu_type);
    }
    bool has_gpus = false, has_type = false;
    VEC_FOREACH(nodes, &queue->nodes) {
        has_gpus |= nodes->has_gpus;
        has_type |= nodes->kind.size.gpus > 0;
    }
    queue->lacks_gpu_type = has_gpus && !has_type;
    if (queue->lacks_gpu_type) {
        queue->nodes.count = 0;
        gather_nodes(queue, constraint, NULL);
    }
    free(constraint);
}

/* A cpu is a core, unless the site wants more than there are, or counts in its own directives. */
static void choose_cpu(struct slurm_queue *queue, const struct block_request *request)
{
    int most_cores = 0;
    VEC_FOREACH(nodes, &queue->nodes)
        most_cores = MAX(most_cores, nodes->kind.size.cpus);
    bool counts_threads =
        request->cpus_per_node > most_cores || request_overrides(request, SLURM_COUNT_OPTIONS);
    VEC_FOREACH(nodes, &queue->nodes) {
        if (counts_threads) {
            nodes->kind.size.cpus *= nodes->threads;
            nodes->kind.threads = nodes->threads = 1;
        }
        queue->threads = MAX(queue->threads, nodes->threads);
    }
}

static void add_kinds(struct slurm_queue *queue)
{
    struct queue_facts *facts = &queue->facts;
    int64_t count = 0;
    VEC_FOREACH(nodes, &queue->nodes) {
        struct node_size *size = &nodes->kind.size;
        int64_t for_thread = facts->limits[LIMIT_CPU_MEMORY].value / queue->threads;
        const int64_t caps[] = { facts->limits[LIMIT_NODE_MEMORY].value,
                                 MIN(for_thread, 16 * GIB * KIB) *
                                     MIN(size->cpus * nodes->threads, 65536) };
        for (size_t i = 0; i < COUNT_OF(caps); i++) {
            if (caps[i] && caps[i] < size->memory_bytes) {
                size->memory_bytes = caps[i];
                nodes->memory_is_cut = true;
            }
        }
        if (nodes->kind.count)
            queue_add_nodes(facts, nodes->kind);
        count += nodes->kind.count;
    }
    limit_tighten(facts, LIMIT_NODES, MIN(count, INT32_MAX / 2), "the nodes of partition %s",
                  queue->partition);
    snprintf(facts->nodes_source, sizeof facts->nodes_source, "sinfo");
}

/* ---- Reservations ---- */

static bool holds_partition(const struct slurm_queue *queue, const struct pairs *reservation)
{
    int64_t count = 0;
    VEC_FOREACH(row, &queue->survey.nodes)
        if (is_in_partition(row, queue->partition))
            count += text_count(slurm_field(row, "Count"));
    char *all = xasprintf("%s=%lld", queue->partition, (long long)count);
    bool holds = slurm_list_has(slurm_field(reservation, "Holds"), all);
    free(all);
    return holds && !pairs_get(reservation, "CoreIDs");
}

static int64_t time_of(const struct pairs *reservation, const char *field)
{
    const char *text = slurm_field(reservation, field);
    return text_is_number(text) && strlen(text) < 12 ? strtoll(text, NULL, 10) * SECOND_MS : 0;
}

static void add_closure(struct queue_facts *facts, const struct closure *closure)
{
    size_t at = facts->closure_count;
    for (; at && facts->closures[at - 1].start_ms > closure->start_ms; at--)
        if (at < MAX_CLOSURES)
            facts->closures[at] = facts->closures[at - 1];
    if (at < MAX_CLOSURES)
        facts->closures[at] = *closure;
    facts->closure_count = MIN(facts->closure_count + 1, MAX_CLOSURES);
}

/* Even its own users get into a reservation only by naming it, unless it is magnetic. */
static void add_closures(struct slurm_queue *queue, const struct block_request *request)
{
    char *own = slurm_choice(&queue->survey, request, "--reservation", NULL, "SBATCH_RESERVATION");
    VEC_FOREACH(reservation, &queue->survey.reservations) {
        const char *name = slurm_field(reservation, "ReservationName");
        struct closure closure = { .start_ms = time_of(reservation, "StartTime"),
                                   .end_ms = time_of(reservation, "EndTime") };
        snprintf(closure.name, sizeof closure.name, "%s", name);
        if (closure.start_ms && closure.end_ms && holds_partition(queue, reservation) &&
            !slurm_list_has(slurm_field(reservation, "Flags"), "MAGNETIC") &&
            !(own && slurm_list_has(own, name)))
            add_closure(&queue->facts, &closure);
    }
    free(own);
}

bool slurm_awaits_reservation(const struct slurm_queue *queue)
{
    char *mark = xasprintf(",%s=", queue->partition ? queue->partition : "");
    bool does = strstr(buf_text(&queue->survey.unread), "scontrol");
    VEC_FOREACH(reservation, &queue->survey.reservations) {
        const char *holds = slurm_field(reservation, "Holds");
        does |= (text_starts(holds, mark + 1) || strstr(holds, mark)) &&
                strcmp(slurm_field(reservation, "State"), "ACTIVE") != 0;
    }
    free(mark);
    return does;
}

/* ---- The whole ---- */

/* Of several partitions the first is taken: a block that fits one of them starts. */
void slurm_queue_open(struct slurm_queue *queue, const struct queue_listing *listing,
                      const struct block_request *request)
{
    *queue = (struct slurm_queue){ .threads = 1 };
    slurm_survey_open(&queue->survey, listing);
    char *name =
        slurm_choice(&queue->survey, request, "-p --partition", request->queue, "SBATCH_PARTITION");
    if (name)
        name[strcspn(name, ",")] = '\0';
    const struct queue_facts *listed = listing_find_queue(listing, name);
    free(name);
    queue->facts.name = request->queue || !listed ? request->queue : listed->name;
    queue->facts.is_default = !request->queue;
    if (!listed)
        return;
    queue->partition = listed->name;
    choose_nodes(queue, request);
    choose_cpu(queue, request);
    slurm_read_limits(queue, request);
    add_kinds(queue);
    add_closures(queue, request);
    if (queue->survey.unread.len)
        snprintf(queue->facts.unread, sizeof queue->facts.unread, "%s gave no answer",
                 queue->survey.unread.data);
}

void slurm_queue_close(struct slurm_queue *queue)
{
    slurm_survey_close(&queue->survey);
    free(queue->nodes.items);
}

bool slurm_describe_queue(const struct queue_listing *listing, const struct block_request *request,
                          struct queue_facts *facts)
{
    struct slurm_queue queue;
    slurm_queue_open(&queue, listing, request);
    *facts = queue.facts;
    slurm_queue_close(&queue);
    return listing->queues.count;
}
