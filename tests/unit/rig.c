/* The core on the virtual cluster, whose blocks and tasks a test steps by hand. */
#include "tests/unit/rig.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define INFO_GETTER(type, key_type, lookup)                     \
    struct type rig_##type(const struct rig *rig, key_type key) \
    {                                                           \
        struct type info;                                       \
        assert_true(lookup);                                    \
        return info;                                            \
    }

INFO_GETTER(job_info, const char *, core_job_named(rig->core, key, &info))
INFO_GETTER(site_info, const char *, core_site_named(rig->core, rig->now_ms, key, &info))
INFO_GETTER(block_info, uint32_t, core_block(rig->core, key, &info))
INFO_GETTER(worker_info, uint32_t, core_worker(rig->core, key, &info))

struct summary rig_summary(const struct rig *rig)
{
    struct summary summary;
    core_summary(rig->core, &summary);
    return summary;
}

/* ---- The cluster's hooks ---- */

static struct rig *rig_of(struct cluster *cluster)
{
    return CONTAINER_OF(cluster, struct rig, cluster);
}

static void describe_site(struct cluster *cluster, uint32_t site)
{
    const struct queue_facts *facts = &rig_of(cluster)->facts;
    cluster->provider_events->site_learned(cluster->service, site, facts, facts->is_default);
}

static void plan_block(struct cluster *cluster, struct virtual_block *block,
                       const struct block_info *request)
{
    struct rig *rig = rig_of(cluster);
    buf_printf(&rig->requests, "%s%s%s%s %dx%" PRId64 "m%s%s", rig->requests.len ? ", " : "",
               request->site_name, request->queue ? "/" : "", request->queue ?: "", request->nodes,
               request->walltime_ms / MINUTE_MS, request->host ? "@" : "", request->host ?: "");
    rig->blocks++;
    block->wait_ms = NEVER_MS;
}

/* The block is not told to be running, and outlives its walltime: a test may do either. */
static void start_workers(struct rig *rig, uint32_t id, int64_t startup_ms)
{
    struct virtual_block block = *cluster_block(&rig->cluster, id);
    block.node = rig->node;
    struct node_size ask = rig_block_info(rig, id).ask;
    if (rig->grants_parts && ask.cpus)
        block.node = ask;
    block.ends_ms = rig->now_ms + block.walltime_ms - startup_ms;
    cluster_join_workers(&rig->cluster, &block);
}

static void block_changed(struct cluster *cluster, const struct virtual_block *block)
{
    struct rig *rig = rig_of(cluster);
    bool is_queued = block->state == BATCH_QUEUED;
    struct block_news news = { .state = block->state, .batch_id = is_queued ? "1" : NULL };
    cluster->provider_events->block_updated(cluster->service, block->id, &news);
    if (is_queued && text_equal(rig->prompt_site, rig_block_info(rig, block->id).site_name))
        start_workers(rig, block->id, 0);
}

static int64_t task_begins(struct cluster *cluster, uint32_t worker, const struct message *start)
{
    *VEC_PUSH(&rig_of(cluster)->running) =
        (struct rig_attempt){ start->attempt, worker, cluster->now_ms, start->start.walltime_ms };
    return NEVER_MS;
}

static struct rig_attempt running_take(struct rig *rig, size_t position)
{
    assert_in_range(position + 1, 1, rig->running.count);
    struct rig_attempt *at = &rig->running.items[position], attempt = *at;
    memmove(at, at + 1, (--rig->running.count - position) * sizeof *at);
    return attempt;
}

static bool order_send(struct link *link, uint32_t worker, const struct message *order)
{
    struct rig *rig = rig_of((struct cluster *)link);
    if (rig->is_deaf)
        return true;
    rig->stops += order->kind == MESSAGE_STOP;
    for (size_t i = 0; order->kind == MESSAGE_STOP && i < rig->running.count; i++)
        if (attempt_id_equal(rig->running.items[i].id, order->attempt))
            running_take(rig, i);
    return rig->obey(link, worker, order);
}

static void log_take(void *context, const struct effect *effect)
{
    struct rig *rig = context;
    if (effect->kind == EFFECT_LOG)
        buf_printf(&rig->log, "%s\n", effect->log.line);
}

/* ---- Running ---- */

int rig_set_up(void **state)
{
    static const struct cluster_hooks hooks = { describe_site, plan_block, block_changed,
                                                .task_ms = task_begins };
    struct rig *rig = *state = xcalloc(1, sizeof *rig);
    struct error error;
    rig->node = (struct node_size){ .cpus = 4, .memory_bytes = 16 * GIB };
    rig->facts.is_default = true;
    cluster_init(&rig->cluster, DAY_MS, &hooks);
    rig->obey = rig->cluster.link_ops.send;
    rig->cluster.link_ops.send = order_send;
    assert_int_equal(cluster_open_service(&rig->cluster, NULL, &error), 0);
    service_observe(rig->cluster.service,
                    &(struct service_observer){ .effect_taken = log_take, .context = rig });
    rig->core = service_edit_core(rig->cluster.service);
    return 0;
}

int rig_tear_down(void **state)
{
    struct rig *rig = *state;
    cluster_free(&rig->cluster);
    buf_free(&rig->requests);
    buf_free(&rig->log);
    buf_free(&rig->text);
    free(rig->running.items);
    free(rig);
    return 0;
}

static void end_attempt_as(struct rig *rig, size_t position, struct outcome outcome)
{
    struct rig_attempt attempt = running_take(rig, position);
    outcome.elapsed_ms = rig->now_ms - attempt.started_ms;
    cluster_say_result(&rig->cluster, attempt.worker, attempt.id, outcome);
}

static void end_attempt(struct rig *rig, size_t position, enum reason reason)
{
    end_attempt_as(rig, position,
                   (struct outcome){ .reason = reason, .exit = reason != REASON_NONE });
}

static void drop_record(void *context, const struct record *record)
{
}

static void check(struct rig *rig)
{
    core_take_records(rig->core, drop_record, NULL);
    core_check(rig->core);
}

/* As cluster_settle, with a check after each event. A test may have told the core anything. */
static void settle(struct rig *rig)
{
    service_edit_core(rig->cluster.service);
    do {
        check(rig);
        while (cluster_step(&rig->cluster))
            check(rig);
        rig->wake_ms = service_step(rig->cluster.service);
    } while (MIN(rig->wake_ms, cluster_next_ms(&rig->cluster)) <= rig->now_ms);
    check(rig);
}

static int64_t next_end_ms(const struct rig *rig)
{
    return rig->task_ms && rig->running.count ? rig->running.items->started_ms + rig->task_ms
                                              : NEVER_MS;
}

void rig_pass(struct rig *rig, int64_t ms)
{
    int64_t until_ms = rig->now_ms + ms;
    settle(rig);
    while (rig->now_ms < until_ms) {
        rig->now_ms = MAX(rig->now_ms, MIN(until_ms, MIN(rig->wake_ms, next_end_ms(rig))));
        while (next_end_ms(rig) <= rig->now_ms)
            end_attempt(rig, 0, REASON_NONE);
        settle(rig);
    }
}

static void expect_success(int status, const struct error *error)
{
    if (status < 0)
        fail_msg("%s", error->text);
}

void rig_site(struct rig *rig, const char *name, const char *text)
{
    struct site_file file = { .name = name, .text = bytes_of(text) };
    struct error error;
    expect_success(core_site_put(rig->core, rig->now_ms, &file, &error), &error);
    settle(rig);
}

void rig_site_verb(struct rig *rig, const char *name, const char *line)
{
    struct verb verb;
    struct error error;
    expect_success(verb_parse(OBJECT_SITE, bytes_of(line), &verb, &error), &error);
    uint32_t site = rig_site_info(rig, name).id;
    expect_success(core_site_verb(rig->core, rig->now_ms, site, &verb, &error), &error);
    verb_free(&verb);
    settle(rig);
}

/* Takes over text. */
static void submit(struct rig *rig, const char *name, enum suffix suffix, char *text)
{
    struct job_spec spec;
    struct error error;
    expect_success(job_spec_parse(suffix, bytes_of(text), NULL, &spec, &error), &error);
    struct job_info old = { 0 };
    bool is_anew = core_job_named(rig->core, name, &old);
    struct submission submission = {
        .run = is_anew ? old.run + 1 : run_first(core_new_job_id(rig->core)),
        .previous = old.next_previous,
        .name = name,
        .submitted_ms = rig->now_ms,
        .spec = &spec,
    };
    core_job_put(rig->core, rig->now_ms, &submission);
    core_job_close(rig->core, rig->now_ms, submission.run, false);
    job_spec_free(&spec);
    free(text);
    settle(rig);
}

void rig_job(struct rig *rig, const char *name, const char *keys)
{
    submit(rig, name, SUFFIX_JOB, xasprintf("command = true\n%s", keys));
}

void rig_script(struct rig *rig, const char *name, const char *options)
{
    submit(rig, name, SUFFIX_SBATCH, xasprintf("#!/bin/sh\n#SBATCH %s\ntrue\n", options));
}

void rig_job_verb(struct rig *rig, const char *name, const char *line)
{
    struct verb verb;
    struct error error;
    expect_success(verb_parse(OBJECT_JOB, bytes_of(line), &verb, &error), &error);
    uint32_t job = rig_job_info(rig, name).id;
    expect_success(core_job_verb(rig->core, rig->now_ms, job, ALL_TASKS, &verb, &error), &error);
    verb_free(&verb);
    settle(rig);
}

void rig_start_block(struct rig *rig, uint32_t block, int64_t startup_ms)
{
    rig_pass(rig, startup_ms);
    start_workers(rig, block, startup_ms);
    settle(rig);
}

void rig_refuse_block(struct rig *rig, uint32_t block, const char *words)
{
    rig_tell(rig, block, (struct block_news){ BATCH_REFUSED, .words = words });
}

void rig_tell(struct rig *rig, uint32_t block, struct block_news news)
{
    core_block_update(rig->core, rig->now_ms, block, &news);
    settle(rig);
}

void rig_tell_facts(struct rig *rig, const char *site)
{
    describe_site(&rig->cluster, rig_site_info(rig, site).id);
    settle(rig);
}

void rig_join_by_hand(struct rig *rig, const char *site, const char *host, int64_t time_left_ms)
{
    struct worker_hello hello = { ++rig->cluster.last_token, .site = site, .host = host,
                                  .size = rig->node, .time_left_ms = time_left_ms };
    cluster_say_hello(&rig->cluster, hello);
    settle(rig);
}

void rig_end_attempt(struct rig *rig, size_t position, enum reason reason)
{
    end_attempt(rig, position, reason);
    settle(rig);
}

void rig_end_attempt_as(struct rig *rig, size_t position, struct outcome outcome)
{
    end_attempt_as(rig, position, outcome);
    settle(rig);
}

const char *rig_requests(struct rig *rig)
{
    rig_pass(rig, 2 * SECOND_MS);
    buf_clear(&rig->text);
    buf_puts(&rig->text, buf_text(&rig->requests));
    buf_clear(&rig->requests);
    return buf_text(&rig->text);
}

const char *rig_why_job(struct rig *rig, const char *name)
{
    buf_clear(&rig->text);
    core_explain_job(rig->core, rig->now_ms, rig_job_info(rig, name).run, ALL_TASKS, &rig->text);
    return buf_text(&rig->text);
}

const char *rig_why_site(struct rig *rig, const char *name)
{
    buf_clear(&rig->text);
    core_explain_site(rig->core, rig->now_ms, rig_site_info(rig, name).id, &rig->text);
    return buf_text(&rig->text);
}

const char *rig_plan(struct rig *rig, const char *name)
{
    buf_clear(&rig->text);
    core_explain_plan(rig->core, rig->now_ms, rig_site_info(rig, name).id, &rig->text);
    return buf_text(&rig->text);
}
