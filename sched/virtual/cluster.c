/*
 * The virtual cluster. What the service asks for goes on the agenda, and is answered from there.
 *
 * A block is QUEUED (or REFUSED) when it is submitted, RUNNING after its wait, and GONE at its
 * walltime or when it is cancelled.
 */
#include "sched/virtual/cluster.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- The agenda ---- */

#define CHILDREN 4 /* a large heap outgrows the cache, and each level is a miss */

/* At one instant they happen in this order, so a task may end just as its block does. */
enum cluster_event_kind {
    SITE_ANSWERS,
    BLOCK_ENTERS_QUEUE,
    BLOCK_STARTS,
    WORKERS_START,
    ATTEMPT_ENDS,
    WORKER_LEAVES,
    BLOCK_SHRINKS,
    BLOCK_GOES,
};

struct cluster_event {
    int64_t at_ms;
    enum cluster_event_kind kind;
    uint32_t id; /* of the site, block or worker; for an attempt, of its worker */
    struct attempt_id attempt;
    enum reason reason;
};

static bool comes_before(const struct cluster_event *a, const struct cluster_event *b)
{
    if (a->at_ms != b->at_ms)
        return a->at_ms < b->at_ms;
    return a->kind != b->kind ? a->kind < b->kind : a->id < b->id;
}

static void schedule(struct cluster *cluster, struct cluster_event event, int64_t in_ms)
{
    if (in_ms == NEVER_MS)
        return;
    event.at_ms = cluster->now_ms + in_ms;
    VEC_PUSH(&cluster->agenda);
    struct cluster_event *items = cluster->agenda.items;
    size_t at = cluster->agenda.count - 1;
    for (; at && comes_before(&event, &items[(at - 1) / CHILDREN]); at = (at - 1) / CHILDREN)
        items[at] = items[(at - 1) / CHILDREN];
    items[at] = event;
}

int64_t cluster_next_ms(const struct cluster *cluster)
{
    return cluster->agenda.count ? cluster->agenda.items->at_ms : NEVER_MS;
}

static struct cluster_event agenda_take(struct cluster *cluster)
{
    struct cluster_event *items = cluster->agenda.items;
    struct cluster_event first = items[0], last = items[--cluster->agenda.count];
    size_t at = 0;
    for (size_t child = 1; child < cluster->agenda.count; at = child, child = CHILDREN * at + 1) {
        for (size_t other = child + 1, end = MIN(child + CHILDREN, cluster->agenda.count);
             other < end; other++)
            if (comes_before(&items[other], &items[child]))
                child = other;
        if (!comes_before(&items[child], &last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}

/* ---- Batch systems ---- */

struct virtual_block *cluster_block(struct cluster *cluster, uint32_t id)
{
    while (cluster->blocks.count <= id)
        VEC_PUSH(&cluster->blocks);
    return &cluster->blocks.items[id];
}

static int providers_open(struct uv_loop_s *loop, const struct provider_options *options,
                          const struct provider_events *events, void *service,
                          struct providers **providers, struct error *error)
{
    ((struct cluster *)options->link)->provider_events = events;
    *providers = (struct providers *)options->link;
    return 0;
}

static void providers_close(struct providers *providers)
{
}

static void site_change(struct providers *providers, const struct site_info *site)
{
    schedule((struct cluster *)providers,
             (struct cluster_event){ .kind = SITE_ANSWERS, .id = site->id }, 0);
}

static void block_submit(struct providers *providers, const struct block_info *request,
                         bool repeated)
{
    struct cluster *cluster = (struct cluster *)providers;
    struct virtual_block *block = cluster_block(cluster, request->id);
    *block = (struct virtual_block){
        request->id, BATCH_QUEUED, request->nodes, .walltime_ms = request->walltime_ms,
        .can_shrink = provider_traits(request->site_spec->provider)->can_shrink
    };
    cluster->hooks.plan_block(cluster, block, request);
    schedule(cluster, (struct cluster_event){ .kind = BLOCK_ENTERS_QUEUE, .id = block->id }, 0);
    schedule(cluster, (struct cluster_event){ .kind = BLOCK_STARTS, .id = block->id },
             block->wait_ms);
}

static void block_cancel(struct providers *providers, const struct block_info *block)
{
    schedule((struct cluster *)providers,
             (struct cluster_event){ .kind = BLOCK_GOES, .id = block->id }, 0);
}

static void block_change(struct providers *providers, const struct block_info *block)
{
    struct cluster *cluster = (struct cluster *)providers;
    if (block->nodes_listed == block->nodes_returned)
        return;
    cluster_block(cluster, block->id)->nodes_listed = block->nodes_listed;
    schedule(cluster, (struct cluster_event){ .kind = BLOCK_SHRINKS, .id = block->id }, 0);
}

static void block_ignore(struct providers *providers, uint32_t block)
{
}

static void block_start(struct cluster *cluster, struct virtual_block *block)
{
    block->state = BATCH_RUNNING;
    block->ends_ms = block->walltime_ms ? cluster->now_ms + block->walltime_ms : NEVER_MS;
    schedule(cluster, (struct cluster_event){ .kind = WORKERS_START, .id = block->id },
             block->startup_ms);
    schedule(cluster, (struct cluster_event){ .kind = BLOCK_GOES, .id = block->id },
             block->walltime_ms ?: NEVER_MS);
    cluster->hooks.block_changed(cluster, block);
}

void cluster_end_block(struct cluster *cluster, uint32_t id)
{
    struct virtual_block *block = cluster_block(cluster, id);
    block->id = id;
    block->state = BATCH_GONE;
    cluster->hooks.block_changed(cluster, block);
}

/* ---- Workers ---- */

uint32_t cluster_say_hello(struct cluster *cluster, struct worker_hello hello)
{
    struct welcome welcome;
    struct error refusal;
    hello.arch = "x86_64";
    if (cluster->link_events->hello(cluster->service, &hello, &welcome, &refusal))
        return 0;
    return welcome.worker;
}

void cluster_say_result(struct cluster *cluster, uint32_t worker, struct attempt_id attempt,
                        struct outcome outcome)
{
    struct message result = { MESSAGE_RESULT, attempt, .outcome = outcome };
    cluster->link_events->message(cluster->service, worker, &result);
}

void cluster_say_bye(struct cluster *cluster, uint32_t worker, enum departure how)
{
    struct message bye = { MESSAGE_BYE, .departure = how };
    cluster->link_events->message(cluster->service, worker, &bye);
}

void cluster_join_workers(struct cluster *cluster, const struct virtual_block *block)
{
    char host[32];
    struct worker_hello hello = {
        .block = block->id,
        .host = host,
        .size = block->node,
        .time_left_ms = block->walltime_ms ? block->ends_ms - cluster->now_ms : NEVER_MS,
    };
    for (int node = 0; node < block->nodes; node++) {
        hello.token = ++cluster->last_token;
        hello.is_returnable = block->can_shrink && node;
        snprintf(host, sizeof host, "n%" PRIu64, hello.token);
        if (!cluster_say_hello(cluster, hello))
            return; /* the core has ended the block, and will say why */
    }
}

static int link_open(struct uv_loop_s *loop, const struct link_options *options,
                     const struct link_events *events, void *service, struct link **link,
                     struct error *error)
{
    struct cluster *cluster = (struct cluster *)loop;
    cluster->service = service;
    cluster->link_events = events;
    *link = (struct link *)cluster;
    return 0;
}

static void link_close(struct link *link)
{
    ((struct cluster *)link)->service = NULL;
}

static void link_collect(struct link *link, link_done_fn *done, void *argument)
{
    done(argument);
}

/* When the worker will ask for a checkpoint, from now; NEVER_MS if it will not. */
static int64_t checkpoint_after_ms(const struct cluster *cluster, uint32_t id, uint64_t run)
{
    const struct core *core = service_core(cluster->service);
    struct job_info job;
    struct worker_info worker;
    if (!core_run(core, run, &job) || !job.needs || !job.needs->checkpoint_ms ||
        !core_worker(core, id, &worker) || worker.ends_ms == NEVER_MS)
        return NEVER_MS;
    int64_t left_ms = worker.ends_ms - cluster->now_ms;
    return MAX(left_ms - job.needs->checkpoint_ms, left_ms / 2);
}

static bool worker_start(struct link *link, uint32_t worker, const struct launch *launch,
                         const struct message *start)
{
    struct cluster *cluster = (struct cluster *)link;
    int64_t needed_ms = cluster->hooks.task_ms(cluster, worker, start);
    int64_t allowed_ms = start->start.walltime_ms ?: NEVER_MS;
    int64_t asked_ms = checkpoint_after_ms(cluster, worker, start->attempt.run);
    struct attempt_info attempt;
    if (start->start.continuations && needed_ms != NEVER_MS &&
        core_attempt(service_core(cluster->service), start->attempt.run, start->attempt.task,
                     &attempt))
        needed_ms = MAX(needed_ms - attempt.used_ms, 1);
    struct cluster_event end = { .kind = ATTEMPT_ENDS,
                                 worker,
                                 start->attempt,
                                 asked_ms < MIN(needed_ms, allowed_ms) ? REASON_CHECKPOINT
                                 : needed_ms > allowed_ms              ? REASON_TIMEOUT
                                                                       : REASON_NONE };
    if (needed_ms != NEVER_MS)
        schedule(cluster, end, MIN(MIN(needed_ms, allowed_ms), asked_ms));
    return true;
}

static bool worker_obey(struct link *link, uint32_t worker, const struct message *order)
{
    struct cluster_event event = { .id = worker, order->attempt, REASON_USER };
    event.kind = order->kind == MESSAGE_STOP ? ATTEMPT_ENDS : WORKER_LEAVES;
    if (order->kind == MESSAGE_STOP || order->kind == MESSAGE_DISMISS)
        schedule((struct cluster *)link, event, 0);
    return true;
}

/* An attempt that was stopped or lost leaves its planned end behind, which the core ignores. */
static void attempt_end(struct cluster *cluster, const struct cluster_event *end)
{
    struct attempt_info attempt;
    if (!core_attempt(service_core(cluster->service), end->attempt.run, end->attempt.task,
                      &attempt))
        return;
    struct outcome outcome = {
        .reason = end->reason,
        .exit = end->reason == REASON_NONE ? 0 : EXIT_SIGNAL_BASE + SIGTERM,
        .elapsed_ms = cluster->now_ms - attempt.started_ms,
    };
    cluster_say_result(cluster, end->id, end->attempt, outcome);
}

/* ---- The whole ---- */

bool cluster_step(struct cluster *cluster)
{
    if (cluster_next_ms(cluster) > cluster->now_ms)
        return false;
    struct cluster_event event = agenda_take(cluster);
    switch (event.kind) {
    case SITE_ANSWERS:
        cluster->hooks.describe_site(cluster, event.id);
        break;
    case BLOCK_ENTERS_QUEUE:
        cluster->hooks.block_changed(cluster, cluster_block(cluster, event.id));
        break;
    case BLOCK_STARTS:
        if (cluster_block(cluster, event.id)->state == BATCH_QUEUED)
            block_start(cluster, cluster_block(cluster, event.id));
        break;
    case WORKERS_START:
        if (cluster_block(cluster, event.id)->state == BATCH_RUNNING)
            cluster->hooks.start_workers(cluster, cluster_block(cluster, event.id));
        break;
    case ATTEMPT_ENDS:
        attempt_end(cluster, &event);
        break;
    case WORKER_LEAVES:
        cluster_say_bye(cluster, event.id, DEPARTURE_KILLED);
        break;
    case BLOCK_SHRINKS:
        if (cluster->service)
            cluster->provider_events->block_shrunk(
                cluster->service, event.id, cluster_block(cluster, event.id)->nodes_listed, NULL);
        break;
    case BLOCK_GOES:
        cluster_end_block(cluster, event.id);
        break;
    }
    return true;
}

int64_t cluster_settle(struct cluster *cluster)
{
    int64_t next_ms;
    do {
        while (cluster_step(cluster))
            continue;
        next_ms = service_step(cluster->service);
        next_ms = MIN(next_ms, cluster_next_ms(cluster));
    } while (next_ms <= cluster->now_ms);
    return next_ms;
}

void cluster_init(struct cluster *cluster, int64_t now_ms, const struct cluster_hooks *hooks)
{
    *cluster = (struct cluster){ .now_ms = now_ms, .hooks = *hooks };
    cluster->link_ops = (struct link_ops){
        .open = link_open,
        .close = link_close,
        .send = worker_obey,
        .start = worker_start,
        .collect = link_collect,
    };
    cluster->provider_ops = (struct provider_ops){
        .open = providers_open,
        .close = providers_close,
        .site_change = site_change,
        .submit = block_submit,
        .adopt = block_change,
        .block_change = block_change,
        .cancel = block_cancel,
        .forget = block_ignore,
        .poll_soon = block_ignore,
    };
}

/* In virtual time the service only passes its loop on, so the cluster can stand in for it. */
int cluster_open_service(struct cluster *cluster, const char *state_directory, struct error *error)
{
    struct service_options options = {
        .loop = (uv_loop_t *)cluster,
        .state_directory = state_directory,
        .mount_path = "/virtual",
        .link = &cluster->link_ops,
        .providers = &cluster->provider_ops,
        .virtual_now_ms = &cluster->now_ms,
    };
    return service_open(&options, &cluster->service, error);
}

void cluster_free(struct cluster *cluster)
{
    struct service *service = cluster->service;
    if (service) {
        service_close(service);
        service_free(service);
    }
    free(cluster->agenda.items);
    free(cluster->blocks.items);
}
