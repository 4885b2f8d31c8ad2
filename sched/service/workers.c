/*
 * What workers tell, over the link or through their spools, and how long one may stay away.
 *
 *   connected   its link drops, or the mount restarts: away
 *   away        it rejoins: connected; worker_timeout passes: overdue
 *   overdue     the spools are collected, since it may have left one. If it has not rejoined or
 *               said goodbye by then, the core is told that it is gone.
 */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <unistd.h>

#define MAX_WORKER_LOG_BYTES (16 * KIB)
#define SHORTAGE_SHOWN_MS (5 * MINUTE_MS)
#define FIRST_SPOOL_PAUSE_MS (2 * SECOND_MS)

/* Only a worker that has been away or has logged a line has one. */
struct tracked_worker {
    struct service *service;
    uint32_t worker;
    struct timer timer;
    bool is_overdue; /* worker_timeout has passed, and it has not joined since */
    int collections; /* under way, with this as their argument */
    struct buf log;
    UT_hash_handle hh;
};

static struct tracked_worker *tracked_find(const struct service *service, uint32_t worker)
{
    struct tracked_worker *tracked;
    HASH_FIND(hh, service->tracked_workers, &worker, sizeof worker, tracked);
    return tracked;
}

static void tracked_free(struct service *service, uint32_t worker)
{
    struct tracked_worker *tracked = tracked_find(service, worker);
    HASH_DEL(service->tracked_workers, tracked);
    timer_stop(service, &tracked->timer);
    buf_free(&tracked->log);
    free(tracked);
}

/* The core unlists workers without a word, so look for those whenever the count has doubled. */
static void tracked_sweep(struct service *service)
{
    if (HASH_COUNT(service->tracked_workers) < service->tracked_before_sweep)
        return;
    struct tracked_worker *tracked, *later;
    struct worker_info worker;
    HASH_ITER(hh, service->tracked_workers, tracked, later)
        if (!tracked->collections && !core_worker(service->core, tracked->worker, &worker))
            tracked_free(service, tracked->worker);
    service->tracked_before_sweep = 2 * (size_t)HASH_COUNT(service->tracked_workers) + 1;
}

static struct tracked_worker *tracked_get(struct service *service, uint32_t worker)
{
    struct tracked_worker *tracked = tracked_find(service, worker);
    if (tracked)
        return tracked;
    tracked_sweep(service);
    tracked = xcalloc(1, sizeof *tracked);
    tracked->service = service;
    tracked->worker = worker;
    HASH_ADD(hh, service->tracked_workers, worker, sizeof worker, tracked);
    return tracked;
}

void workers_close(struct service *service)
{
    recalls_close(service);
    timer_stop(service, &service->spool_timer);
    while (service->tracked_workers)
        tracked_free(service, service->tracked_workers->worker);
}

/* ---- Absence ---- */

static void worker_gone(struct service *service, uint32_t id, enum departure how)
{
    struct worker_info worker;
    uint32_t block = core_worker(service->core, id, &worker) ? worker.block : 0;
    if (block && how != DEPARTURE_SILENT)
        service->provider_ops->poll_soon(service->providers, block);
    core_worker_gone(service_edit_core(service), service_now_ms(service), id, how);
    blocks_tell_change(service, block);
}

static void absence_collected(void *context)
{
    struct tracked_worker *tracked = context;
    struct service *service = tracked->service;
    tracked->collections--;
    if (!tracked->is_overdue)
        return;
    tracked->is_overdue = false;
    worker_gone(service, tracked->worker, DEPARTURE_SILENT);
}

static void absence_overdue(struct service *service, struct timer *timer)
{
    struct tracked_worker *tracked = CONTAINER_OF(timer, struct tracked_worker, timer);
    tracked->is_overdue = true;
    tracked->collections++;
    service->link_ops->collect(service->link, absence_collected, tracked);
}

static void absence_begin(struct service *service, const struct worker_info *worker,
                          int64_t silent_ms)
{
    timer_start(service, &tracked_get(service, worker->id)->timer, absence_overdue,
                worker->queue_spec->worker_timeout_ms - silent_ms);
}

static void absence_end(struct service *service, uint32_t worker)
{
    struct tracked_worker *tracked = tracked_find(service, worker);
    if (!tracked)
        return;
    timer_stop(service, &tracked->timer);
    tracked->is_overdue = false;
}

static bool any_worker_is_away(const struct service *service)
{
    struct worker_info worker = { 0 };
    while (core_worker_after(service->core, worker.id, &worker))
        if (worker.state != WORKER_LOST && !worker.is_connected)
            return true;
    return false;
}

static timer_fn spools_look_again;

static void spools_look_later(void *context)
{
    struct service *service = context;
    service->spool_pause_ms = MAX(2 * service->spool_pause_ms, FIRST_SPOOL_PAUSE_MS);
    if (service->state != SERVICE_CLOSED && any_worker_is_away(service))
        timer_start(service, &service->spool_timer, spools_look_again, service->spool_pause_ms);
}

static void spools_look_again(struct service *service, struct timer *timer)
{
    if (any_worker_is_away(service))
        service->link_ops->collect(service->link, spools_look_later, service);
}

/* One that has yet to hear of this mount may still leave, after the spools were first read. */
void workers_resume(struct service *service)
{
    struct worker_info worker = { 0 };
    while (core_worker_after(service->core, worker.id, &worker))
        if (worker.state != WORKER_LOST)
            absence_begin(service, &worker, 0);
    spools_look_later(service);
}

/* ---- Logs ---- */

static void worker_log_add(struct service *service, uint32_t worker, const char *line)
{
    struct buf *log = &tracked_get(service, worker)->log;
    if (log->len > MAX_WORKER_LOG_BYTES) {
        const char *newline = strchr(log->data + log->len / 2, '\n');
        buf_drop_front(log, (size_t)(newline - log->data) + 1);
    }
    buf_add_escaped(log, (struct bytes){ line, strnlen(line, MAX_WORKER_LOG_BYTES / 4) });
    buf_puts(log, "\n");
}

void service_worker_log(const struct service *service, uint32_t worker, struct buf *out)
{
    const struct tracked_worker *tracked = tracked_find(service, worker);
    if (tracked)
        buf_puts(out, buf_text(&tracked->log));
}

/* ---- Descriptors: each worker holds one, and one is kept for each that is away ---- */

static bool worker_is_relayed(const struct worker_info *worker)
{
    return worker->site_spec->via || provider_traits(worker->site_spec->provider)->has_host_list;
}

int64_t workers_count_room(void *context, int64_t wanted)
{
    const struct service *service = context;
    int64_t left = descriptors_left(USE_LINK);
    /* Each worker that is away is tracked, so far from the limit none need be looked at. */
    if (left - HASH_COUNT(service->tracked_workers) >= wanted)
        return wanted;
    struct worker_info worker = { 0 };
    while (core_worker_after(service->core, worker.id, &worker))
        left -= worker.state != WORKER_LOST && !worker.is_connected && !worker_is_relayed(&worker);
    return MIN(left, wanted);
}

static void shortage_tell(struct service *service, const char *what)
{
    struct descriptor_shortage *shortage = &service->shortage;
    int64_t now_ms = service_now_ms(service), room = descriptors_share(USE_LINK);
    error_set(&shortage->cause, EMFILE,
              "the mount's limit of %" PRId64 " open files leaves room for %" PRId64
              " worker%s; use fewer and larger nodes, or mount again with a higher `ulimit -Hn`",
              descriptors_limit(), room, plural(room));
    shortage->shown_until_ms = now_ms + SHORTAGE_SHOWN_MS;
    if (now_ms < shortage->quiet_until_ms)
        return;
    shortage->quiet_until_ms = now_ms + MINUTE_MS;
    logs_add_error(service, "workers: %s: %s", what, shortage->cause.text);
}

const char *workers_note_no_room(void *context)
{
    struct service *service = context;
    shortage_tell(service, "a block is held back");
    return service->shortage.cause.text;
}

static bool worker_find_known(const struct service *service, uint64_t token,
                              struct worker_info *worker)
{
    *worker = (struct worker_info){ 0 };
    while (core_worker_after(service->core, worker->id, worker))
        if (worker->token == token && worker->state != WORKER_LOST)
            return true;
    return false;
}

/*
 * A refusal ends a worker's tasks, so one that is known is never refused. If this mount has fewer
 * descriptors than the last, it dials until one is free or it has spooled its results, and is not
 * lost.
 */
static int worker_admit(void *context, const struct worker_hello *hello, struct error *error)
{
    struct service *service = context;
    struct worker_info worker;
    if (workers_count_room(service, 1) > 0)
        return 0;
    if (!worker_find_known(service, hello->token, &worker)) {
        shortage_tell(service, "a worker was turned away");
        *error = service->shortage.cause;
        return -EMFILE;
    }
    if (worker.is_connected || descriptors_left(USE_LINK) > 0)
        return 0;
    shortage_tell(service, "a worker must wait to rejoin");
    absence_end(service, worker.id);
    absence_begin(service, &worker, 0);
    return -EAGAIN;
}

const char *service_crowding(const struct service *service)
{
    const struct descriptor_shortage *shortage = &service->shortage;
    return service_now_ms(service) < shortage->shown_until_ms ? shortage->cause.text : NULL;
}

/* ---- The link's events ---- */

static struct bytes welcome_env(struct service *service, const struct pairs *env)
{
    buf_clear(&service->welcome_env);
    VEC_FOREACH(variable, env) {
        buf_printf(&service->welcome_env, "%s=%s", variable->name, variable->value);
        buf_add(&service->welcome_env, "", 1);
    }
    return buf_bytes(&service->welcome_env);
}

static int worker_hello(void *context, const struct worker_hello *hello, struct welcome *welcome,
                        struct error *error)
{
    struct service *service = context;
    uint32_t id;
    int status =
        core_worker_join(service_edit_core(service), service_now_ms(service), hello, &id, error);
    if (status)
        return status;
    struct worker_info worker;
    core_worker(service->core, id, &worker);
    absence_end(service, id);
    blocks_tell_change(service, worker.block);
    *welcome = (struct welcome){
        .worker = id,
        .block = worker.block,
        .site = worker.site_name,
        .size = worker.size,
        .worker_timeout_ms = worker.queue_spec->worker_timeout_ms,
        .shared_filesystem = worker.site_spec->shared_filesystem,
        .work_directory = worker.site_spec->work_directory,
        .queue = service->state_directory,
        .site_id = worker.site,
        .env = welcome_env(service, &worker.queue_spec->env),
    };
    return 0;
}

/* It would not understand all of a launch, so it only finishes what it has. */
static void worker_outdated(void *context, uint32_t id)
{
    struct service *service = context;
    struct error ignored;
    core_worker_verb(service_edit_core(service), service_now_ms(service), id,
                     &(struct verb){ .kind = VERB_DRAIN }, &ignored);
}

/* Another block would start the same program, so the site must back off. */
static void worker_outdated_at_start(void *context, uint32_t block)
{
    struct service *service = context;
    core_block_reject(service_edit_core(service), service_now_ms(service), block,
                      "its pilotfs-worker is older than this mount; set the site's `worker` key to "
                      "one of the same release");
    blocks_tell_change(service, block);
}

static void worker_tell_node_taken(struct service *service, uint32_t id, const char *host)
{
    struct worker_info worker;
    if (!core_worker(service->core, id, &worker))
        return;
    service->provider_ops->poll_soon(service->providers, worker.block);
    core_block_lose_node(service_edit_core(service), service_now_ms(service), worker.block, host);
    blocks_tell_change(service, worker.block);
}

static bool worker_is_current(void *context, uint32_t worker, struct attempt_id id)
{
    const struct service *service = context;
    return core_worker_has_attempt(service->core, worker, id);
}

/* A task of a lane may stage its files before its worker has told that it began. */
static bool worker_may_stage(void *context, uint32_t worker, struct attempt_id id)
{
    const struct service *service = context;
    return worker_is_current(context, worker, id) || core_lane_has(service->core, worker, id);
}

/* The output of a stale attempt is acknowledged too, since it takes up the worker's window. */
static void worker_output(struct service *service, uint32_t worker, const struct message *message)
{
    const struct output *output = &message->output;
    struct attempt_id id = message->attempt;
    struct attempt_info attempt;
    bool is_current = core_attempt(service->core, id.run, id.task, &attempt) &&
                      attempt.worker == worker && attempt.id.number == id.number;
    if (is_current && attempt.continuations)
        id.number = LATEST_OUTPUT;
    if (is_current)
        writes_put_output(store_writes(service->store), id,
                          output->stream == STDERR_FILENO ? STREAM_STDERR : STREAM_STDOUT,
                          output->offset, output->data);
    acks_add(service, (struct ack){ MESSAGE_OUTPUT_ACK, worker, message->attempt, output->stream,
                                    output->offset + output->data.len });
    commit_expect(service);
    if (service->output_added)
        service->output_added(service->output_context, run_job(id.run));
}

void worker_take_result(struct service *service, int64_t now_ms, uint32_t worker,
                        struct attempt_id id, const struct outcome *outcome)
{
    core_attempt_end(service->core, now_ms, worker, id, outcome);
    acks_add(service, (struct ack){ MESSAGE_RESULT_ACK, worker, .attempt = id });
}

static void worker_result(struct service *service, uint32_t worker, const struct message *message)
{
    int64_t now_ms = service_now_ms(service);
    if (message->times.held_us)
        core_attempt_timed(service->core, now_ms, worker, message->attempt, message->times,
                           message->outcome.reason == REASON_NONE);
    if (message->left.count && message->outcome.reason == REASON_NONE &&
        worker_is_current(service, worker, message->attempt))
        outbox_take_result(service, worker, message);
    else
        worker_take_result(service, now_ms, worker, message->attempt, &message->outcome);
    if (message->next.id.run)
        core_lane_begin(service->core, now_ms, worker, &message->next);
}

struct farewell {
    struct service *service;
    uint32_t worker;
    enum departure how;
};

static void farewell_take(void *context)
{
    struct farewell *farewell = context;
    if (farewell->service->state != SERVICE_CLOSED)
        worker_gone(farewell->service, farewell->worker, farewell->how);
    free(farewell);
}

/* A result of its may still be held back. Meanwhile it must get no more tasks. */
static void worker_bye(struct service *service, uint32_t worker, enum departure how)
{
    struct farewell *farewell = xmalloc(sizeof *farewell);
    *farewell = (struct farewell){ service, worker, how };
    absence_end(service, worker);
    /* It has told of every task that began. */
    core_lane_return(service->core, service_now_ms(service), worker, ANY_LANE, NULL, 0);
    if (!STAILQ_EMPTY(&service->held_results))
        core_worker_away(service->core, service_now_ms(service), worker);
    outboxes_then(service, farewell_take, farewell);
}

static void worker_message(void *context, uint32_t worker, const struct message *message)
{
    struct service *service = context;
    if (message->kind == MESSAGE_OUTPUT) {
        worker_output(service, worker, message);
    } else if (message->kind == MESSAGE_RESULT) {
        worker_result(service, worker, message);
    } else if (message->kind == MESSAGE_BEGUN) {
        core_lane_begin(service->core, service_now_ms(service), worker, &message->next);
    } else if (message->kind == MESSAGE_RETURNED) {
        core_lane_return(service->core, service_now_ms(service), worker, message->lane,
                         message->untold, message->untold_count);
    } else if (message->kind == MESSAGE_WAITING) {
        core_attempt_waits(service->core, service_now_ms(service), worker, message->attempt,
                           message->is_waiting);
    } else if (message->kind == MESSAGE_RESIDENT) {
        residents_note(service, worker, message->attempt.run);
    } else if (message->kind == MESSAGE_PROGRAM_STATE) {
        core_attempt_program_is(service->core, worker, message->attempt, message->program_state);
    } else if (message->kind == MESSAGE_LOG) {
        worker_log_add(service, worker, message->text);
    } else if (message->kind == MESSAGE_LEAVING) {
        struct error unused;
        core_worker_verb(service_edit_core(service), service_now_ms(service), worker,
                         &(struct verb){ .kind = VERB_DRAIN }, &unused);
    } else if (message->kind == MESSAGE_NODE_TAKEN) {
        worker_tell_node_taken(service, worker, message->text);
    } else if (message->kind == MESSAGE_BYE) {
        worker_bye(service, worker, message->departure);
    }
    service_wake(service);
}

static void worker_away(void *context, uint32_t id, int64_t silent_ms)
{
    struct service *service = context;
    struct worker_info worker;
    if (!core_worker(service->core, id, &worker) || worker.state == WORKER_LOST)
        return;
    absence_begin(service, &worker, silent_ms);
    service->provider_ops->poll_soon(service->providers, worker.block);
    core_worker_away(service_edit_core(service), service_now_ms(service), id);
}

static void link_synced(void *context, int status, const struct error *error)
{
    struct service *service = context;
    if (!status && service->state != SERVICE_CLOSED)
        service->link_ops->synced(service->link);
}

static void link_await_sync(void *context)
{
    struct service *service = context;
    if (service->state != SERVICE_CLOSED)
        commit_await_sync(service, link_synced, service);
}

static void link_sync(void *service)
{
    outboxes_then(service, link_await_sync, service);
}

static void link_notice(void *service, const char *sentence)
{
    logs_add_error(service, "workers: %s", sentence);
}

const struct link_events worker_events = {
    .hello = worker_hello,
    .outdated = worker_outdated,
    .outdated_at_start = worker_outdated_at_start,
    .message = worker_message,
    .away = worker_away,
    .is_current = worker_may_stage,
    .sync = link_sync,
    .notice = link_notice,
    .admit = worker_admit,
};
