/* The core on a virtual clock, with batch systems and workers that a test steps by hand. */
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

int rig_set_up(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof *rig);
    rig->core = core_new();
    rig->now_ms = DAY_MS;
    rig->node = (struct node_size){ .cpus = 4, .memory_bytes = 16 * GIB };
    rig->facts.is_default = true;
    core_resume(rig->core, rig->now_ms);
    return 0;
}

int rig_tear_down(void **state)
{
    struct rig *rig = *state;
    core_free(rig->core);
    buf_free(&rig->requests);
    buf_free(&rig->log);
    buf_free(&rig->text);
    free(rig->running.items);
    free(rig->effects.items);
    free(rig);
    return 0;
}

static void join(struct rig *rig, struct worker_hello hello)
{
    hello.token = ++rig->workers;
    hello.arch = "x86_64";
    hello.size = rig->node;
    uint32_t worker;
    struct error error;
    (void)core_worker_join(rig->core, rig->now_ms, &hello, &worker, &error); /* it may be late */
}

static void start_block(struct rig *rig, uint32_t id, int64_t startup_ms)
{
    struct block_info block = rig_block_info(rig, id);
    for (int node = 0; node < block.nodes; node++) {
        char *host = xasprintf("n%" PRIu64, rig->workers + 1);
        int64_t left_ms = block.walltime_ms ? block.walltime_ms - startup_ms : NEVER_MS;
        join(rig, (struct worker_hello){ .block = id, .host = host, .time_left_ms = left_ms });
        free(host);
    }
}

static void take_block(struct rig *rig, uint32_t id)
{
    struct block_info block = rig_block_info(rig, id);
    buf_printf(&rig->requests, "%s%s%s%s %dx%" PRId64 "m%s%s", rig->requests.len ? ", " : "",
               block.site_name, block.queue ? "/" : "", block.queue ? block.queue : "", block.nodes,
               block.walltime_ms / MINUTE_MS, block.host ? "@" : "", block.host ? block.host : "");
    rig->blocks++;
    bool is_prompt = rig->prompt_site && strcmp(rig->prompt_site, block.site_name) == 0;
    core_block_update(rig->core, rig->now_ms, id, BATCH_QUEUED, "1", NULL);
    if (is_prompt)
        start_block(rig, id, 0);
}

static void end_attempt_as(struct rig *rig, size_t position, struct outcome outcome)
{
    assert_in_range(position + 1, 1, rig->running.count);
    struct rig_attempt *at = &rig->running.items[position], attempt = *at;
    memmove(at, at + 1, (--rig->running.count - position) * sizeof *at);
    outcome.elapsed_ms = rig->now_ms - attempt.started_ms;
    core_attempt_end(rig->core, rig->now_ms, attempt.worker, attempt.id, &outcome);
}

static void end_attempt(struct rig *rig, size_t position, enum reason reason)
{
    end_attempt_as(rig, position,
                   (struct outcome){ .reason = reason, .exit = reason != REASON_NONE });
}

static void stop_attempt(struct rig *rig, struct attempt_id id)
{
    rig->stops++;
    for (size_t i = 0; i < rig->running.count; i++)
        if (attempt_id_equal(rig->running.items[i].id, id))
            end_attempt(rig, i, REASON_USER);
}

static void answer(struct rig *rig, const struct effect *effect)
{
    if (effect->kind == EFFECT_START)
        *VEC_PUSH(&rig->running) = (struct rig_attempt){ effect->attempt, effect->worker,
                                                         rig->now_ms, effect->start.walltime_ms };
    else if (effect->kind == EFFECT_STOP && !rig->is_deaf)
        stop_attempt(rig, effect->attempt);
    else if (effect->kind == EFFECT_DISMISS && !rig->is_deaf)
        core_worker_gone(rig->core, rig->now_ms, effect->worker, DEPARTURE_FINISHED);
    else if (effect->kind == EFFECT_SITE_CHANGED)
        core_site_learn(rig->core, rig->now_ms, effect->site, &rig->facts, rig->facts.is_default);
    else if (effect->kind == EFFECT_SUBMIT_BLOCK)
        take_block(rig, effect->block);
    else if (effect->kind == EFFECT_CANCEL_BLOCK)
        core_block_update(rig->core, rig->now_ms, effect->block, BATCH_GONE, NULL, NULL);
}

static void keep_effect(void *context, const struct effect *effect)
{
    struct rig *rig = context;
    if (effect->kind == EFFECT_LOG)
        buf_printf(&rig->log, "%s\n", effect->log.line);
    else
        *VEC_PUSH(&rig->effects) = *effect;
}

static void drop_record(void *context, const struct record *record)
{
}

static void settle(struct rig *rig)
{
    do {
        rig->effects.count = 0;
        rig->wake_ms = core_settle(rig->core, rig->now_ms);
        core_take_records(rig->core, drop_record, NULL);
        core_take_effects(rig->core, keep_effect, rig);
        VEC_FOREACH(effect, &rig->effects)
            answer(rig, effect);
    } while (rig->effects.count || rig->wake_ms <= rig->now_ms);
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
    start_block(rig, block, startup_ms);
    settle(rig);
}

void rig_refuse_block(struct rig *rig, uint32_t block, const char *words)
{
    core_block_update(rig->core, rig->now_ms, block, BATCH_REFUSED, NULL, words);
    settle(rig);
}

void rig_join_by_hand(struct rig *rig, const char *site, const char *host, int64_t time_left_ms)
{
    join(rig, (struct worker_hello){ .site = site, .host = host, .time_left_ms = time_left_ms });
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
