/*
 * Lessons: what blocks show of limits that were not told. One is drawn only if it changes the next
 * request, so a refusal that teaches nothing is a failure like any other, and the site backs off.
 */
#include "sched/core/plan/plan.h"

#define FINAL_KEPT_MS DAY_MS
#define PASSING_KEPT_MS HOUR_MS
#define MAX_STEPS 8
#define MAX_STEPS_UP 4 /* each doubles what a block costs */
#define MAX_LESSONS 32

static bool block_is_unstarted(const struct block *block)
{
    return block->state < BLOCK_RUNNING && !block->is_by_hand;
}

static struct queue_memory *block_queue(struct core *core, const struct block *block)
{
    return edit_queue(core, block->site, block->queue->name);
}

static bool lesson_rules_out(const struct lesson *lesson, const struct block *block)
{
    if (lesson->kind == LIMIT_KINDS)
        return lesson_bars(lesson, block->nodes, block->least);
    return lesson->kind != LIMIT_USER_SUBMITTED && !lesson_is_of_node(lesson) &&
           limit_is_beyond(lesson->kind, block_amount(block, lesson->kind), lesson_limit(lesson));
}

static void lesson_forget(struct queue_memory *memory, struct lesson *lesson)
{
    lesson_free(lesson);
    *lesson = memory->lessons.items[--memory->lessons.count];
}

static struct lesson *lesson_like(const struct queue_memory *memory, const struct lesson *like)
{
    VEC_FOREACH(lesson, &memory->lessons)
        if (lesson->kind == like->kind && lesson->origin == like->origin &&
            (like->kind != LIMIT_KINDS || lesson_bars(lesson, (int)like->amount, like->least)))
            return lesson;
    return NULL;
}

/* Blocks that are on their way would only be refused as well. */
static void lesson_withdraw_blocks(struct core *core, const struct lesson *lesson,
                                   const struct block *teacher)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &teacher->site->live, link, next) {
        if (block == teacher || !block_is_unstarted(block) || block->is_probe ||
            !text_equal(block->queue->name, teacher->queue->name))
            continue;
        bool is_one_more = lesson->kind == LIMIT_USER_SUBMITTED &&
                           block->state == BLOCK_SUBMITTING && block->base.id > teacher->base.id;
        if (is_one_more || (lesson->origin != LESSON_GRANTED && lesson_rules_out(lesson, block)))
            block_drain(core, block, "a block like it could not start, so it was withdrawn");
    }
}

/* Whether the next request will differ from the block's. */
static bool lesson_add(struct core *core, const struct block *block, struct lesson lesson,
                       int64_t kept_ms)
{
    struct queue_memory *memory = block_queue(core, block);
    struct lesson *known = lesson_like(memory, &lesson);
    bool is_tighter = !known || (lesson.kind != LIMIT_KINDS &&
                                 limit_is_beyond(lesson.kind, known->amount, lesson.amount));
    if (!is_tighter)
        return block->base.id <= known->last_block; /* it was requested before that was known */
    lesson.steps = known ? known->steps + (block->base.id > known->last_block) : 1;
    lesson.steps = MIN(lesson.steps, MAX_STEPS);
    if ((limit_is_least(lesson.kind) && lesson.steps > MAX_STEPS_UP) ||
        (!known && memory->lessons.count >= MAX_LESSONS))
        return false;
    if (known)
        lesson_forget(memory, known);
    lesson.block = block->base.id;
    lesson.last_block = core->last_block;
    lesson.until_ms = core->now_ms + kept_ms;
    lesson.cause = block->batch_cause;
    lesson.words = lesson.origin == LESSON_GRANTED ? NULL : xstrdup(block->words);
    lesson.key = xstrdup(lesson.key);
    *VEC_PUSH(&memory->lessons) = lesson;
    memory->is_on_trial |= lesson.origin != LESSON_GRANTED && lesson.kind != LIMIT_USER_SUBMITTED;
    log_site(core, block->site, "learned block=%" PRIu32, block->base.id);
    lesson_withdraw_blocks(core, &lesson, block);
    sites_changed(core, block->site);
    return true;
}

/* ---- Refusals ---- */

static bool block_could_be_narrower(const struct block *block)
{
    return block->nodes > block->meant_nodes;
}

/* Which of the block's measures to change, or LIMIT_KINDS. */
static enum limit_kind limit_at_fault(const struct block *block)
{
    struct queue_memory memory = target_of_block(block).memory;
    bool has_spare_nodes = block_could_be_narrower(block);
    bool is_part = block->ask.cpus && block->ask.cpus < memory.reported.cpus;
    switch (block->batch_cause) {
    case CAUSE_TOO_LONG:
    case CAUSE_RESERVATION:
        return LIMIT_TIME;
    case CAUSE_TOO_SHORT:
        return LIMIT_LEAST_TIME;
    case CAUSE_TOO_MANY_NODES:
        return LIMIT_NODES;
    case CAUSE_TOO_FEW_NODES:
        return LIMIT_LEAST_NODES;
    case CAUSE_NODE_COUNT:
        return !has_spare_nodes &&
                       (block->nodes == 1 || bound_of(&memory, LIMIT_LEAST_NODES).lesson)
                   ? LIMIT_LEAST_NODES
                   : LIMIT_NODES;
    case CAUSE_TOO_MANY_CPUS:
        return has_spare_nodes ? LIMIT_NODES : LIMIT_NODE_CPUS;
    case CAUSE_TOO_FEW_CPUS:
        return is_part || !memory.reported.cpus ? LIMIT_LEAST_CPUS : LIMIT_LEAST_NODES;
    case CAUSE_TOO_MUCH_MEMORY:
        return LIMIT_NODE_MEMORY;
    case CAUSE_TOO_MANY_GPUS:
        return has_spare_nodes ? LIMIT_NODES : LIMIT_NODE_GPUS;
    case CAUSE_NEEDS_GPU:
        return LIMIT_LEAST_GPUS;
    case CAUSE_BUDGET:
        return LIMIT_CPU_MINUTES;
    case CAUSE_NO_SUCH_NODE:
        return has_spare_nodes ? LIMIT_NODES : LIMIT_KINDS;
    default:
        return LIMIT_KINDS;
    }
}

/* The walltime that would just hold the tasks that it was requested for. */
int64_t block_shortest_ms(const struct block *block)
{
    struct target target = target_of(block->site, block->settings, block->queue);
    return roundup(MAX((block->meant_ms ?: MINUTE_MS) + target.overhead_ms, target.shortest_ms),
                   MINUTE_MS);
}

/* Whether a block that takes the lesson to heart would differ, and still hold the same tasks. */
static bool lesson_leaves_room(const struct lesson *lesson, const struct block *block)
{
    struct node_size least = size_greater(block->least, (struct node_size){ .cpus = 1 });
    int64_t need = limit_amount(lesson->kind, block->meant_nodes, least, block_shortest_ms(block));
    return limit_is_least(lesson->kind) || MAX(need, lesson_guess(lesson)) < lesson->amount;
}

/* Whether every request with as much of that measure would be refused, whatever else it asks. */
static bool refusal_is_general(const struct block *block, enum limit_kind kind)
{
    if (kind == LIMIT_NODES)
        return block->batch_cause == CAUSE_TOO_MANY_NODES || block->batch_cause == CAUSE_NODE_COUNT;
    if (block->batch_cause == CAUSE_TOO_MANY_CPUS)
        return false; /* it may be a charge for cpus and memory together */
    return (kind != LIMIT_NODE_GPUS && kind != LIMIT_NODE_MEMORY) || block->nodes == 1;
}

static bool learn_measure(struct core *core, const struct block *block, enum limit_kind kind,
                          bool is_final)
{
    if (kind == LIMIT_KINDS)
        return false;
    struct lesson lesson = {
        .kind = kind,
        .origin = is_final && refusal_is_general(block, kind) ? LESSON_FINAL : LESSON_PASSING,
        .amount = block_amount(block, kind),
        .steps = 1,
    };
    /* Where there is no telling what a whole node counted as, it was more than its tasks need. */
    lesson.amount +=
        kind == LIMIT_NODE_CPUS && !block->ask.cpus && !target_of_block(block).memory.reported.cpus;
    bool is_of_use = lesson.origin == LESSON_FINAL ? lesson_limit(&lesson) > 0
                                                   : lesson_leaves_room(&lesson, block);
    return is_of_use && lesson_add(core, block, lesson, is_final ? FINAL_KEPT_MS : PASSING_KEPT_MS);
}

/* Where the measure at fault cannot be made smaller, another that counts towards it may. */
static bool learn_from_cause(struct core *core, const struct block *block, bool is_final)
{
    enum limit_kind kind = limit_at_fault(block);
    if (learn_measure(core, block, kind, is_final))
        return true;
    if (kind == LIMIT_NODE_MEMORY)
        return learn_measure(core, block, LIMIT_NODES, is_final);
    bool may_lose_memory = block->least.memory_bytes || !block->ask.memory_bytes;
    return kind == LIMIT_NODE_CPUS && is_final && may_lose_memory &&
           learn_measure(core, block, LIMIT_NODE_MEMORY, is_final);
}

static bool learn_job_count(struct core *core, const struct block *refused)
{
    struct lesson lesson = { .kind = LIMIT_USER_SUBMITTED, .origin = LESSON_PASSING, .amount = 1 };
    const struct block *block;
    TAILQ_FOREACH(block, &refused->site->live, link)
        lesson.amount += block != refused && block->queued_ms && block->is_at_provider &&
                         text_equal(block->queue->name, refused->queue->name);
    return lesson.amount > 1 && lesson_add(core, refused, lesson, PASSING_KEPT_MS);
}

/* No block for the same tasks would do better, so none is asked for. */
static bool learn_bar(struct core *core, const struct block *block, const char *key)
{
    struct lesson lesson = { .kind = LIMIT_KINDS, .origin = LESSON_FINAL, .key = (char *)key };
    if (key) {
        lesson.least.gpus = block->least.gpus > 0;
    } else {
        lesson.amount = block->meant_nodes;
        lesson.least = block->least;
    }
    return lesson_add(core, block, lesson, FINAL_KEPT_MS);
}

/* Whether the refusal is understood, so that the site need not back off. */
bool learn_from_refusal(struct core *core, const struct block *block, const struct block_news *news)
{
    if (block->settings != block->site->settings || !block->meant_nodes)
        return news->cause > CAUSE_UNKNOWN; /* the next block is another in any case */
    /* A hold may be the fault of one node, and a host that is named is set aside by itself. */
    if (news->cause <= CAUSE_UNKNOWN || news->cause >= CAUSE_HELD ||
        (block->host && news->cause == CAUSE_NO_SUCH_NODE))
        return false;
    if (news->cause == CAUSE_TOO_MANY_JOBS)
        return learn_job_count(core, block);
    if (learn_from_cause(core, block, news->is_final)) {
        block->site->wants_probe |= block->is_probe;
        return true;
    }
    return news->is_final && learn_bar(core, block, news->key);
}

/* ---- Grants ---- */

void learn_granted(struct core *core, const struct block *block, enum limit_kind kind,
                   int64_t amount)
{
    /* The batch system may shorten each block as suits it, so time that was of use is soon tried.
     */
    bool was_of_use = kind == LIMIT_TIME && amount > block->meant_ms;
    struct lesson lesson = { .kind = kind, .origin = LESSON_GRANTED, .amount = amount };
    if (block->settings == block->site->settings)
        lesson_add(core, block, lesson, was_of_use ? PASSING_KEPT_MS : FINAL_KEPT_MS);
}

/* From now on the block is known by the time that it has. */
void block_shorten(struct core *core, struct block *block, int64_t walltime_ms)
{
    learn_granted(core, block, LIMIT_TIME, walltime_ms);
    edit_block(core, block)->asked_ms = block->asked_ms ?: block->walltime_ms;
    edit_block(core, block)->walltime_ms = walltime_ms;
    if (block_is_unstarted(block) && block_shortest_ms(block) > walltime_ms)
        block_replace(core, block, "the batch system gave it less time than its tasks need");
}

/* A block that starts disproves whatever would have ruled it out. */
void learn_from_start(struct core *core, const struct block *block)
{
    if (block->is_by_hand || block->settings != block->site->settings || !block->meant_nodes)
        return;
    struct queue_memory *memory = block_queue(core, block);
    memory->is_on_trial = false;
    for (size_t i = memory->lessons.count; i-- > 0;) {
        struct lesson *lesson = &memory->lessons.items[i];
        if (block->base.id > lesson->last_block && lesson->origin == LESSON_FINAL &&
            lesson_rules_out(lesson, block)) {
            lesson_forget(memory, lesson);
            sites_changed(core, block->site);
        }
    }
}

/* ---- What the batch system tells ---- */

/* Whether a limit has just been told that the amount is beyond. */
static bool limit_is_new(enum limit_kind kind, int64_t amount, const struct queue_facts *told,
                         const struct queue_facts *before)
{
    int64_t limit = told->limits[kind].value;
    return limit && (!before || limit != before->limits[kind].value) &&
           limit_is_beyond(kind, amount, limit);
}

/* Only news explains one: had the block been asked for in spite of it, the next would be too. */
static bool lesson_is_explained(const struct lesson *lesson, const struct queue_facts *told,
                                const struct queue_facts *before)
{
    if (lesson->kind == LIMIT_KINDS || lesson->origin == LESSON_GRANTED)
        return false;
    if (lesson->cause == CAUSE_RESERVATION)
        return told->closure_count > (before ? before->closure_count : 0);
    return limit_is_new(lesson->kind, lesson->amount, told, before);
}

/* before is what was told last, or NULL. A block that fitted that may not fit now. */
void learn_from_facts(struct core *core, struct site *site, struct queue_memory *memory,
                      const struct queue_facts *before)
{
    for (size_t i = memory->lessons.count; i-- > 0;)
        if (lesson_is_explained(&memory->lessons.items[i], memory->told, before))
            lesson_forget(memory, &memory->lessons.items[i]);
    memory->is_on_trial |= !before && *memory->told->unread;
    const char *name = memory->name;
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (!block_is_unstarted(block) || !block->meant_nodes ||
            block->settings != site->settings || !text_equal(block->queue->name, name))
            continue;
        for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
            if (limit_is_new(kind, block_amount(block, kind), memory->told, before))
                block_replace(core, block, "it was beyond a limit that has been learned since");
    }
}

/* ---- As time passes ---- */

/* Whether a limit that was told, and that the block fits, is used up by the user's other jobs. */
static bool cause_is_told(const struct queue_memory *memory, enum batch_cause cause)
{
    static const enum limit_kind caps[] = {
        [CAUSE_TOO_MANY_NODES] = LIMIT_USER_NODES, [CAUSE_TOO_MANY_CPUS] = LIMIT_USER_CPUS,
        [CAUSE_TOO_MANY_GPUS] = LIMIT_USER_GPUS,   [CAUSE_TOO_MUCH_MEMORY] = LIMIT_USER_MEMORY,
        [CAUSE_BUDGET] = LIMIT_USER_CPU_MINUTES,
    };
    if (cause == CAUSE_RESERVATION)
        return queue_told(memory)->closure_count;
    return cause < COUNT_OF(caps) && caps[cause] && queue_told_limit(memory, caps[cause]);
}

/* How long a batch system may take to look at a job again, and the mount to hear of it. */
static int64_t site_settling_ms(const struct site *site)
{
    return site->settings->spec.poll_interval_ms + 10 * SECOND_MS;
}

/* A block may be waiting only for the site's own to end, and then it is right as it is. */
static bool block_waits_for_others(struct core *core, const struct block *block)
{
    if (block->batch_cause == CAUSE_RESERVATION)
        return false;
    const struct block *other;
    TAILQ_FOREACH(other, &block->site->live, link)
        if (other->started_ms && !other->is_by_hand)
            return true;
    int64_t released_ms = block->site->released_ms;
    if (released_ms < block->requested_ms)
        return false;
    int64_t settled_ms = released_ms + site_settling_ms(block->site) + MINUTE_MS;
    if (settled_ms > core->now_ms)
        due_by(&core->due.replan_ms, settled_ms);
    return settled_ms > core->now_ms;
}

static bool block_misses_window(const struct block *block, const struct target *target,
                                int64_t now_ms)
{
    const struct closure *closure = queue_next_closure(&target->memory, now_ms);
    return closure && now_ms + block->walltime_ms > closure->start_ms &&
           block_shortest_ms(block) <= queue_window_ms(&target->memory, now_ms);
}

static void block_review_wait(struct core *core, struct block *block)
{
    struct target target = target_of_block(block);
    const struct closure *closure = queue_next_closure(&target.memory, core->now_ms);
    if (closure && closure->start_ms - block->walltime_ms >= core->now_ms)
        due_by(&core->due.replan_ms, closure->start_ms - block->walltime_ms + 1);
    if (block_misses_window(block, &target, core->now_ms)) {
        block_replace(core, block, "it could not end before a reservation, and a shorter one can");
    } else if (block->batch_cause > CAUSE_UNKNOWN && block->batch_cause != CAUSE_NODE_COUNT &&
               !cause_is_told(&target.memory, block->batch_cause) &&
               !block_waits_for_others(core, block) && learn_from_cause(core, block, false)) {
        block_replace(core, block,
                      "the batch system kept it waiting for a reason that a shorter or "
                      "smaller one would not have");
    } else if (target.memory.is_on_trial && block->state == BLOCK_QUEUED) {
        int64_t passed_ms = block->queued_ms + site_settling_ms(block->site);
        if (passed_ms > core->now_ms)
            due_by(&core->due.replan_ms, passed_ms);
        else
            block_queue(core, block)->is_on_trial = false;
    }
}

static void lessons_expire(struct core *core, struct site *site, struct queue_memory *memory)
{
    for (size_t i = memory->lessons.count; i-- > 0;) {
        struct lesson *lesson = &memory->lessons.items[i];
        if (lesson->until_ms > core->now_ms) {
            due_by(&core->due.replan_ms, lesson->until_ms);
            continue;
        }
        edit_site(core, site);
        memory->is_on_trial = true;
        lesson_forget(memory, lesson);
        sites_changed(core, site);
    }
}

/* Before each pass of the planner. */
void lessons_review(struct core *core, struct site *site)
{
    VEC_FOREACH(memory, &site->queues)
        lessons_expire(core, site, memory);
    if (site->is_learning)
        return;
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (block_is_unstarted(block) && block->meant_nodes &&
            provider_traits(block->settings->spec.provider)->is_batch)
            block_review_wait(core, block);
}
