/* What has been learned of a queue and from where, for `plan` and for a task that it keeps out. */
#include "sched/core/explain/explain.h"

static const struct {
    const char *resource; /* as amount_clause takes it; NULL for a time */
    const char *scope;
} limit_words[LIMIT_KINDS] = {
    [LIMIT_TIME] = { NULL, "a block" },
    [LIMIT_NODES] = { "nodes", "a block" },
    [LIMIT_CPUS] = { "cpus", "a block" },
    [LIMIT_GPUS] = { "gpus", "a block" },
    [LIMIT_MEMORY] = { "memory", "a block" },
    [LIMIT_CPU_MINUTES] = { "cpu-minutes", "a block" },
    [LIMIT_LEAST_TIME] = { NULL, "a block" },
    [LIMIT_LEAST_NODES] = { "nodes", "a block" },
    [LIMIT_LEAST_CPUS] = { "cpus", "a block" },
    [LIMIT_LEAST_GPUS] = { "gpus", "a block" },
    [LIMIT_NODE_CPUS] = { "cpus", "a node" },
    [LIMIT_NODE_GPUS] = { "gpus", "a node" },
    [LIMIT_NODE_MEMORY] = { "memory", "a node" },
    [LIMIT_CPU_MEMORY] = { "memory", "a cpu" },
    [LIMIT_USER_CPUS] = { "cpus", "at once" },
    [LIMIT_USER_NODES] = { "nodes", "at once" },
    [LIMIT_USER_GPUS] = { "gpus", "at once" },
    [LIMIT_USER_MEMORY] = { "memory", "at once" },
    [LIMIT_USER_CPU_MINUTES] = { "cpu-minutes", "at once" },
    [LIMIT_USER_RUNNING] = { "jobs", "running" },
    [LIMIT_USER_SUBMITTED] = { "jobs", "queued or running" },
    [LIMIT_BUDGET] = { "cpu-minutes", "more in all" },
};

static void measure_clause(struct buf *out, enum limit_kind kind, int64_t amount)
{
    if (limit_words[kind].resource)
        amount_clause(out, limit_words[kind].resource, amount);
    else
        buf_puts(out, duration_word(amount).text);
    buf_printf(out, " %s", limit_words[kind].scope);
}

static void lesson_clause(struct buf *out, const struct lesson *lesson)
{
    buf_printf(out, "block %" PRIu32 " %s", lesson->block,
               lesson->origin == LESSON_GRANTED ? lesson->amount ? "was given only " : "was given "
               : lesson->origin == LESSON_FINAL ? "was refused"
                                                : "could not start");
    if (lesson->kind == LIMIT_KINDS)
        return;
    buf_puts(out, lesson->origin == LESSON_GRANTED ? "" : " with ");
    measure_clause(out, lesson->kind, lesson->amount);
}

/* " (MaxWall of QOS debug)", or nothing. */
void source_clause(struct buf *out, const struct queue_memory *memory, struct bound bound)
{
    const char *source = queue_told(memory)->limits[bound.kind].source;
    if (bound.lesson) {
        buf_puts(out, " (");
        lesson_clause(out, bound.lesson);
        buf_puts(out, ")");
    } else if (*source) {
        buf_printf(out, " (%s)", source);
    }
}

/* "at most 2 cpus at once (MaxTRESPU of QOS narrow)" */
void limit_clause(struct buf *out, const struct queue_memory *memory, enum limit_kind kind)
{
    struct bound bound = bound_of(memory, kind);
    buf_puts(out, limit_is_least(kind) ? "at least " : "at most ");
    measure_clause(out, kind, bound.limit);
    source_clause(out, memory, bound);
}

void kinds_clause(struct buf *out, const struct queue_facts *told)
{
    for (size_t i = 0; i < told->kind_count; i++) {
        buf_puts(out, !i ? "" : i + 1 < told->kind_count ? "; " : "; or ");
        size_clause(out, told->kinds[i].size);
    }
}

/* The lesson that a veto rests on, or NULL. */
const struct lesson *miss_lesson(const struct target *target, struct veto veto)
{
    switch (veto.cause) {
    case VETO_REFUSED:
        return target->bar;
    case VETO_LIMIT:
        return bound_of(&target->memory, target->broken).lesson;
    case VETO_NODES:
        return target->offer.nodes == bound_of(&target->memory, LIMIT_NODES).limit
                   ? bound_of(&target->memory, LIMIT_NODES).lesson
                   : NULL;
    case VETO_TIME:
        return target->offer.span.limit_ms == bound_of(&target->memory, LIMIT_TIME).limit
                   ? bound_of(&target->memory, LIMIT_TIME).lesson
                   : NULL;
    case VETO_TOO_SMALL:
        VEC_FOREACH(lesson, &target->memory.lessons)
            if (lesson_is_of_node(lesson) && lesson->amount == veto.have &&
                text_equal(limit_words[lesson->kind].resource, veto.name))
                return lesson;
        return NULL;
    default:
        return NULL;
    }
}

/* Follows the sentence of a miss_clause: the batch system's words, and what the user can do. */
void explain_miss(const struct target *target, struct veto veto, int64_t now_ms, struct buf *out)
{
    const struct lesson *lesson = miss_lesson(target, veto);
    const char *site = target->site->name;
    const char *keys = strstr(target->provider->own_keys ?: "", "qos")
                           ? "`queue`, `qos` or `account`"
                           : "`queue` or `account`, or other `directives`,";
    if (!lesson) {
        if (veto.cause == VETO_TOO_SMALL && !veto.have && strcmp(veto.name, "gpus") == 0 &&
            target->provider->is_batch)
            say(out, "name a `queue` that has GPUs in sites/%s.site, or set `gpus_per_node`", site);
        if (veto.cause == VETO_LIMIT)
            say(out,
                "another %s may allow it; if the limit has changed, "
                "`resume` in sites/%s/ctl reads it again",
                keys, site);
        return;
    }
    if (lesson_is_of_node(lesson)) {
        size_t start = out->len;
        lesson_clause(out, lesson);
        buf_puts(out, ", though it asked for more: look at the site's `directives`");
        sentence_end(out, start);
    }
    quote_words(out, "The batch system says", lesson->words);
    if (!lesson->key)
        say(out, "another %s may allow it", keys);
    say(out, "site %s asks again when it is edited, on `resume` in its ctl, or in %s", site,
        duration_word(lesson->until_ms - now_ms).text);
}

/* For a queued block that must wait for a reservation to pass. */
void explain_closure(const struct block *block, int64_t now_ms, struct buf *out)
{
    struct target target = target_of_block(block);
    const struct queue_facts *told = queue_told(&target.memory);
    for (size_t i = 0; block->state == BLOCK_QUEUED && i < told->closure_count; i++) {
        const struct closure *closure = &told->closures[i];
        if (closure->end_ms <= now_ms || closure->start_ms >= now_ms + block->walltime_ms)
            continue;
        say(out, "it cannot end before reservation %s begins, which is over in %s", closure->name,
            duration_word(closure->end_ms - now_ms).text);
        return;
    }
}

/* ---- In `plan` ---- */

static void show_kinds(const struct queue_memory *memory, struct buf *out)
{
    const struct queue_facts *told = queue_told(memory);
    const char *source = *told->nodes_source ? told->nodes_source : "the batch system";
    for (const struct node_kind *kind = told->kinds; kind < told->kinds + told->kind_count;
         kind++) {
        buf_printf(out, "  %d node%s of ", kind->count, plural(kind->count));
        size_clause(out, kind->size);
        if (kind->threads > 1)
            buf_printf(out, ", with %d threads a cpu", kind->threads);
        buf_printf(out, " (%s)\n", source);
    }
    if (!told->kind_count && memory->reported.cpus) {
        buf_puts(out, "  nodes of up to ");
        size_clause(out, memory->reported);
        buf_printf(out, " (%s)\n", source);
    }
    if (told->sharing)
        buf_printf(out, "  nodes are %s (%s)\n",
                   told->sharing == SHARING_NEVER ? "given whole" : "shared by cpu", source);
    if (told->default_cpu_memory_bytes)
        buf_printf(out, "  %s of memory a cpu, for a block that names none\n",
                   size_word(told->default_cpu_memory_bytes).text);
    if (memory->seen.cpus) {
        buf_puts(out, "  nodes of up to ");
        size_clause(out, memory->seen);
        buf_puts(out, " (its workers)\n");
    }
}

static void show_lesson(const struct lesson *lesson, int64_t now_ms, struct buf *out)
{
    buf_puts(out, "  ");
    lesson_clause(out, lesson);
    if (lesson->key) {
        buf_printf(out, ", so none like it is requested: set `%s`", lesson->key);
    } else if (lesson->kind == LIMIT_KINDS) {
        buf_puts(out, ", so none like it is requested");
    } else if (lesson->origin != LESSON_GRANTED) {
        buf_puts(out, ", so it asks for ");
        measure_clause(out, lesson->kind, MAX(lesson_guess(lesson), 1));
        buf_puts(out, limit_is_least(lesson->kind) ? "" : " where that will do");
    }
    buf_printf(out, "; kept for %s more", duration_word(lesson->until_ms - now_ms).text);
    if (lesson->words && *lesson->words)
        quote_words(out, "", lesson->words);
    else
        buf_puts(out, "\n");
}

static void show_queue_memory(const struct queue_memory *memory, int64_t now_ms, struct buf *out)
{
    const struct queue_facts *told = queue_told(memory);
    show_kinds(memory, out);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        if (!queue_told_limit(memory, kind))
            continue;
        buf_puts(out, limit_is_least(kind) ? "  at least " : "  at most ");
        measure_clause(out, kind, queue_told_limit(memory, kind));
        source_clause(out, memory, (struct bound){ .kind = kind });
        buf_puts(out, "\n");
    }
    for (const struct closure *at = told->closures; at < told->closures + told->closure_count; at++)
        if (at->end_ms > now_ms)
            buf_printf(
                out, "  no node %s %s (reservation %s)\n",
                at->start_ms > now_ms ? "is to be had in" : "for another",
                duration_word((at->start_ms > now_ms ? at->start_ms : at->end_ms) - now_ms).text,
                at->name);
    VEC_FOREACH(lesson, &memory->lessons)
        show_lesson(lesson, now_ms, out);
    if (*told->unread)
        buf_printf(out, "  there may be other limits: %s\n", told->unread);
}

void show_learned(const struct site *site, int64_t now_ms, struct buf *out)
{
    if (!provider_traits(site->settings->spec.provider)->is_batch)
        return;
    VEC_FOREACH(queue, &site->settings->spec.queues) {
        struct target target = target_of(site, site->settings, queue);
        const char *name = target.offer.queue_name;
        buf_printf(out, "\nLearned of %s%s", name ? "queue " : "its queue", name ? name : "");
        routed_clause(out, queue);
        buf_puts(out, ":\n");
        size_t start = out->len;
        show_queue_memory(&target.memory, now_ms, out);
        if (out->len == start)
            buf_puts(out, site->is_learning ? "  nothing yet\n" : "  nothing\n");
    }
}
