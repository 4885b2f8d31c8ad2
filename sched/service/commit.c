/*
 * Commit, then act: nothing that the core decides is carried out before it would survive a crash.
 *
 *   gathering     effects and waiters collect in service->next_commit
 *   handed over   at the end of a turn, the store is given the core's records
 *   done          they are committed (or synced), so the effects are carried out, in order
 *
 * What a worker sends is acknowledged later still, after a sync, since it then drops its own copy.
 * A service with no state directory goes from the first step straight to the last.
 *
 * Only a job's text and keys go the other way, to the store first and then to the core (save.c and
 * change.c): a full disk must refuse them, and the core could not take them back.
 */
#include "sched/service/private.h"

/* It owns its strings. All but the effect is for EFFECT_START. */
struct pending_effect {
    struct effect effect;
    struct cached_launch *launch;
    char *hosts;
    struct task_inputs inputs;
};

struct commit {
    struct service *service;
    VEC(struct pending_effect) effects;
    bool needs_sync, has_starts;
    uint64_t acks_added; /* when it was handed over */
    STAILQ_ENTRY(commit) next;
};

struct commit_waiter {
    uint64_t commit; /* its number, from 1 */
    bool outlasts_trouble;
    service_done_fn *done;
    void *context;
    STAILQ_ENTRY(commit_waiter) next;
};

struct commit *commit_expect(struct service *service)
{
    if (!service->next_commit) {
        service->next_commit = xcalloc(1, sizeof *service->next_commit);
        service->next_commit->service = service;
    }
    return service->next_commit;
}

/* ---- Acknowledgements ---- */

struct ack_sync {
    struct service *service;
    uint64_t acks_added; /* when it was asked for */
};

void acks_add(struct service *service, struct ack ack)
{
    if (!service->store)
        return;
    *VEC_PUSH(&service->acks.due) = ack;
    service->acks.has_new_output |= ack.kind == MESSAGE_OUTPUT_ACK;
}

static uint64_t acks_added(const struct acks *acks)
{
    return acks->sent + acks->due.count;
}

/* That of a result covers all of its attempt's output, and that of output all before it. */
static bool ack_covers(const struct ack *later, const struct ack *ack)
{
    return ack->kind == MESSAGE_OUTPUT_ACK && later->worker == ack->worker &&
           attempt_id_equal(later->attempt, ack->attempt) &&
           (later->kind == MESSAGE_RESULT_ACK ||
            (later->stream == ack->stream && later->offset >= ack->offset));
}

static void acks_send_up_to(struct service *service, uint64_t added)
{
    struct acks *acks = &service->acks;
    if (added <= acks->sent)
        return;
    size_t count = added - acks->sent;
    for (const struct ack *ack = acks->due.items, *end = ack + count; ack < end; ack++) {
        if (ack + 1 < end && ack_covers(ack + 1, ack))
            continue;
        struct message message = { ack->kind, ack->attempt,
                                   .output = { .stream = ack->stream, .offset = ack->offset } };
        service->link_ops->send(service->link, ack->worker, &message);
    }
    acks->due.count -= count;
    memmove(acks->due.items, acks->due.items + count, acks->due.count * sizeof *acks->due.items);
    acks->sent = added;
}

static void acks_synced(void *context, int status, const struct error *error)
{
    struct ack_sync *sync = context;
    struct service *service = sync->service;
    service->acks.syncs_awaited--;
    if (!status && service->state != SERVICE_CLOSED) {
        acks_send_up_to(service, sync->acks_added);
        if (service->acks.due.count && !service->acks.syncs_awaited)
            service_wake(service);
    }
    free(sync);
}

/*
 * They wait for the sync that comes anyway, so no task waits for the disk on their account. Results
 * can wait for the one after it too, but output takes up its worker's window.
 */
static void acks_await_sync(struct service *service)
{
    struct acks *acks = &service->acks;
    if (!acks->due.count || (acks->syncs_awaited && !acks->has_new_output))
        return;
    acks->syncs_awaited++;
    acks->has_new_output = false;
    struct ack_sync *sync = xmalloc(sizeof *sync);
    *sync = (struct ack_sync){ service, acks_added(acks) };
    store_then(service->store, STORE_SYNCED_LATER, NULL, acks_synced, sync);
}

/* ---- Waiters ---- */

static void waiter_add(struct service *service, bool sync, struct commit_waiter like)
{
    commit_expect(service)->needs_sync |= sync;
    struct commit_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = like;
    waiter->commit = service->commits_handed + 1;
    STAILQ_INSERT_TAIL(&service->waiters, waiter, next);
    service_wake(service);
}

void service_flush(struct service *service, bool sync, service_done_fn *done, void *context)
{
    struct error error;
    int status = service->state == SERVICE_CLOSED ? service_check_intake(service, &error)
                                                  : store_trouble(service->store, &error);
    if (status)
        done(context, status, &error);
    else
        waiter_add(service, sync, (struct commit_waiter){ .done = done, .context = context });
}

void commit_await_sync(struct service *service, service_done_fn *done, void *context)
{
    waiter_add(
        service, true,
        (struct commit_waiter){ .outlasts_trouble = true, .done = done, .context = context });
}

static void waiters_release(struct service *service, int status, const struct error *error)
{
    struct commit_waiter *waiter;
    while ((waiter = STAILQ_FIRST(&service->waiters)) && waiter->commit <= service->commits_done) {
        STAILQ_REMOVE_HEAD(&service->waiters, next);
        waiter->done(waiter->context, status, error);
        free(waiter);
    }
}

static void waiters_fail(struct service *service, int status, const struct error *error)
{
    struct commit_waiter *waiter = STAILQ_FIRST(&service->waiters), *later;
    STAILQ_INIT(&service->waiters);
    for (; waiter; waiter = later) {
        later = STAILQ_NEXT(waiter, next);
        if (waiter->outlasts_trouble) {
            STAILQ_INSERT_TAIL(&service->waiters, waiter, next);
            continue;
        }
        waiter->done(waiter->context, status, error);
        free(waiter);
    }
}

/* ---- Carrying out effects ---- */

static void order_send(struct service *service, const struct effect *effect, enum message_kind kind)
{
    struct message order = { .kind = kind, .attempt = effect->attempt, .lane = effect->lane };
    if (kind == MESSAGE_SIGNAL) {
        order.signal = effect->signal;
        order.scope = effect->scope;
    } else if (kind == MESSAGE_STOP) {
        order.cuts_output = service->trouble != NULL;
        order.lets_checkpoint = effect->lets_checkpoint;
    }
    service->link_ops->send(service->link, effect->worker, &order);
}

static void start_send(struct service *service, const struct pending_effect *pending)
{
    const struct effect *effect = &pending->effect;
    struct launch launch = { 0 };
    struct error error;
    if (pending->launch &&
        launch_get(service, pending->launch, &pending->inputs, &launch, &error)) {
        struct outcome outcome = { REASON_START, EXIT_CANNOT_RUN, .detail = error.text };
        core_attempt_end(service_edit_core(service), service_now_ms(service), effect->worker,
                         effect->attempt, &outcome);
        return;
    }
    struct message start = {
        .kind = effect->kind == EFFECT_AHEAD ? MESSAGE_AHEAD : MESSAGE_START,
        .lane = effect->lane,
        .start.ahead = effect->start.ahead,
        .attempt = effect->attempt,
        .start.index = effect->start.index,
        .start.slurm_id = effect->start.slurm_id,
        .start.slurm_array_id = effect->start.slurm_array_id,
        .start.continuations = effect->start.continuations,
        .start.output_from = { pending->inputs.output_from[0], pending->inputs.output_from[1] },
        .start.item = pending->inputs.task.facts.item,
        .start.variables = pending->inputs.task.facts.variables,
        .start.size = effect->start.size,
        .start.has_memory_range = effect->start.has_memory_range,
        .start.is_whole_node = effect->start.is_whole_node,
        .start.created = pending->inputs.created,
        .start.unseen_since_ms = service_wall_ms(service, pending->inputs.unseen_since_ms),
        .start.walltime_ms = effect->start.walltime_ms,
        .start.gpus = effect->start.gpus,
        .start.hosts = pending->hosts,
    };
    /* Staging compares this time with those of files. */
    launch.submitted_ms = service_wall_ms(service, launch.submitted_ms);
    service->link_ops->start(service->link, effect->worker, &launch, &start);
}

static void effect_carry_out(struct service *service, const struct pending_effect *pending)
{
    const struct effect *effect = &pending->effect;
    struct site_info site;
    struct block_info block;
    switch (effect->kind) {
    case EFFECT_START:
        if (effect->start.hosts)
            residents_clear_nodes(service, effect->attempt);
        if (core_worker_has_attempt(service->core, effect->worker, effect->attempt))
            start_send(service, pending);
        break;
    case EFFECT_AHEAD:
        if (core_lane_is_open(service->core, effect->worker, effect->lane))
            start_send(service, pending);
        break;
    case EFFECT_LEAD:
        if (core_lane_is_open(service->core, effect->worker, effect->lane))
            order_send(service, effect, MESSAGE_LEAD);
        break;
    case EFFECT_STOP:
        order_send(service, effect, MESSAGE_STOP);
        break;
    case EFFECT_SIGNAL:
        order_send(service, effect, MESSAGE_SIGNAL);
        break;
    case EFFECT_WATCH:
        order_send(service, effect, MESSAGE_WATCH);
        break;
    case EFFECT_DROP:
        order_send(service, effect, MESSAGE_DROP);
        break;
    case EFFECT_DISMISS:
        order_send(service, effect, MESSAGE_DISMISS);
        break;
    case EFFECT_SITE_CHANGED:
        if (!core_site(service->core, service_now_ms(service), effect->site, &site))
            site = (struct site_info){ .id = effect->site, .name = "", .is_removed = true };
        service->provider_ops->site_change(service->providers, &site);
        break;
    case EFFECT_SUBMIT_BLOCK:
        if (core_block(service->core, effect->block, &block))
            service->provider_ops->submit(service->providers, &block, effect->repeated);
        break;
    case EFFECT_CANCEL_BLOCK:
        if (core_block(service->core, effect->block, &block))
            blocks_cancel(service, &block);
        break;
    case EFFECT_FORGET_BLOCK:
        service->provider_ops->forget(service->providers, effect->block);
        break;
    case EFFECT_CHECK_LIST:
        lists_check(service, effect->attempt.run);
        break;
    case EFFECT_PAIR_LISTS:
        lists_pair_runs(service, effect);
        break;
    case EFFECT_JOB_CHANGED:
        if (service->observer.job_changed)
            service->observer.job_changed(service->observer.context, run_job(effect->attempt.run));
        break;
    case EFFECT_REPORT:
    case EFFECT_LOG:
    case EFFECT_BEGUN:
    case EFFECT_RECALL:
        break; /* they were dealt with when they were taken */
    }
}

/* On the store's thread, so that the loop never reads a job's text or a task's line. */
static int commit_read_launches(void *context, struct journal *journal)
{
    struct commit *commit = context;
    VEC_FOREACH(pending, &commit->effects) {
        if (!pending->launch)
            continue;
        launch_load(pending->launch, journal);
        launch_read_task(pending->launch, journal, pending->effect.attempt,
                         pending->effect.start.failures, &pending->inputs);
        for (enum stream stream = STREAM_STDOUT;
             pending->effect.start.continuations && stream <= STREAM_STDERR; stream++)
            journal_output_size(journal, pending->effect.attempt, stream,
                                &pending->inputs.output_from[stream == STREAM_STDERR]);
    }
    return 0;
}

/* What is left undone here because the service has closed, the next mount's core asks for again. */
static void commit_done(void *context, int status, const struct error *error)
{
    struct commit *commit = context;
    struct service *service = commit->service;
    STAILQ_REMOVE(&service->commits, commit, commit, next);
    bool may_act = !status && service->state != SERVICE_CLOSED;
    if (may_act && commit->needs_sync)
        acks_send_up_to(service, commit->acks_added);
    VEC_FOREACH(pending, &commit->effects) {
        if (may_act)
            effect_carry_out(service, pending);
        if (pending->launch)
            launch_release(pending->launch);
        free(pending->hosts);
        task_facts_free(&pending->inputs.task);
    }
    free(commit->effects.items);
    free(commit);
    service->commits_done++;
    waiters_release(service, status, error);
    if (service->state != SERVICE_CLOSED)
        service_tell_settled(service);
}

/* A task may be the very one that fills the disk, so its cancel cannot wait for room. */
static void commit_send_stops(struct commit *commit)
{
    VEC_FOREACH(pending, &commit->effects)
        if (pending->effect.kind == EFFECT_STOP)
            effect_carry_out(commit->service, pending);
}

void commits_face_trouble(struct service *service, int status, const struct error *error)
{
    struct commit *commit;
    STAILQ_FOREACH(commit, &service->commits, next)
        commit_send_stops(commit);
    waiters_fail(service, status, error);
}

/* ---- Handing over ---- */

static void record_take(void *context, const struct record *record)
{
    struct service *service = context;
    writes_put_record(store_writes(service->store), record);
    commit_expect(service);
}

static void output_begin(struct service *service, struct attempt_id id)
{
    writes_begin_attempt(store_writes(service->store), id);
    if (id.number > 1 && service->observer.task_restarted)
        service->observer.task_restarted(service->observer.context, id);
}

static void start_prepare(struct service *service, struct pending_effect *pending)
{
    struct attempt_id id = pending->effect.attempt;
    pending->effect.start.hosts = pending->hosts = xstrdup(pending->effect.start.hosts);
    if (!service->store)
        return;
    service->next_commit->has_starts = true;
    pending->launch = launch_hold(service, id.run, id.task, pending->effect.start.begun_ms);
    /* The output of one that continues goes on from that of the attempt before. */
    if (pending->effect.kind == EFFECT_START && !pending->effect.start.continuations)
        output_begin(service, id);
}

struct handover {
    struct service *service;
    int64_t now_ms;
};

static void effect_take(void *context, const struct effect *effect)
{
    const struct handover *handover = context;
    struct service *service = handover->service;
    if (service->observer.effect_taken)
        service->observer.effect_taken(service->observer.context, effect);
    if (effect->kind == EFFECT_LOG && service->store)
        logs_add_event(service, effect, handover->now_ms);
    if (effect->kind == EFFECT_REPORT && service->store)
        writes_put_report(store_writes(service->store), &effect->report);
    if (effect->kind == EFFECT_BEGUN && service->store)
        output_begin(service, effect->attempt);
    if (effect->kind == EFFECT_RECALL)
        order_send(service, effect, MESSAGE_RECALL);
    if (effect->kind == EFFECT_LOG || effect->kind == EFFECT_REPORT ||
        effect->kind == EFFECT_BEGUN || effect->kind == EFFECT_RECALL)
        return;
    struct commit *commit = commit_expect(service);
    /* A dismissed worker leaves at once, so it must first hear that its results are safe. */
    commit->needs_sync |= effect->needs_sync || effect->kind == EFFECT_DISMISS;
    service->needs_census |= effect->kind == EFFECT_JOB_CHANGED;
    struct pending_effect *pending = VEC_PUSH(&commit->effects);
    pending->effect = *effect;
    if (effect->kind == EFFECT_START || effect->kind == EFFECT_AHEAD)
        start_prepare(service, pending);
}

static void commit_close(struct service *service)
{
    struct commit *commit = service->next_commit;
    service->next_commit = NULL;
    service->commits_handed++;
    commit->acks_added = acks_added(&service->acks);
    STAILQ_INSERT_TAIL(&service->commits, commit, next);
    if (service->trouble)
        commit_send_stops(commit);
    if (service->store)
        store_then(service->store, commit->needs_sync ? STORE_SYNCED : STORE_COMMITTED,
                   commit->has_starts ? commit_read_launches : NULL, commit_done, commit);
    else
        commit_done(commit, 0, NULL);
}

void commit_hand_over(struct service *service)
{
    service->needs_handover = false;
    core_clock_follow_wall(service);
    if (service->store)
        core_take_records(service->core, record_take, service);
    core_take_effects(service->core, effect_take,
                      &(struct handover){ service, service_now_ms(service) });
    acks_await_sync(service);
    if (service->next_commit)
        commit_close(service);
    if (!service->store)
        return;
    if (service->needs_census) {
        struct summary summary;
        core_summary(service->core, &summary);
        store_set_census(service->store, summary.jobs);
        service->needs_census = false;
    }
    store_flush(service->store);
}

struct store *service_store(struct service *service)
{
    if (service->needs_handover)
        commit_hand_over(service);
    return service->store;
}
