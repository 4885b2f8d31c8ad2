/* The effects that wait to be taken, and the lines of the event log among them. */
#include "sched/core/state/state.h"

#include <stdarg.h>
#include <stdio.h>

struct effect *effect_add(struct core *core, enum effect_kind kind)
{
    struct effect *effect = VEC_PUSH(&core->effects);
    effect->kind = kind;
    return effect;
}

struct effect *effect_add_for_attempt(struct core *core, enum effect_kind kind,
                                      const struct attempt *attempt)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct effect *effect = effect_add(core, kind);
    effect->attempt = attempt->id;
    effect->worker = worker->base.id;
    effect->block = worker->block->base.id;
    effect->site = worker->block->site->base.id;
    return effect;
}

#define TEXT_BLOCK_BYTES (16 * KIB)

/* Gives a copy that lasts until the effects have been taken. Every task has several. */
const char *effect_keep(struct core *core, const char *text)
{
    if (!text)
        return NULL;
    struct buf *block = &core->effect_text;
    size_t size = strlen(text) + 1;
    if (block->len && block->len + size >= block->cap)
        *VEC_PUSH(&core->full_effect_texts) = buf_take(block);
    if (!block->cap)
        buf_reserve(block, TEXT_BLOCK_BYTES);
    buf_add(block, text, size);
    return block->data + block->len - size;
}

void core_take_effects(struct core *core, effect_fn *take, void *context)
{
    VEC_FOREACH(effect, &core->effects)
        take(context, effect);
    core->effects.count = 0;
    strings_free(&core->full_effect_texts);
    buf_clear(&core->effect_text);
}

/* Blanks are escaped too, so that a name stays one field of its line. */
static void line_add_name(struct buf *line, const char *name)
{
    for (;; name++) {
        size_t len = strcspn(name, " ");
        buf_add_escaped(line, (struct bytes){ name, len });
        name += len;
        if (!*name)
            return;
        buf_puts(line, "\\x20");
    }
}

static struct buf *line_begin(struct core *core, enum object_kind object)
{
    /* Formatting a time is slow, and most instants have several lines. */
    if (core->logged_ms != core->now_ms || !*core->logged_word.text)
        core->logged_word = time_word(core->now_ms);
    core->logged_ms = core->now_ms;
    buf_clear(&core->scratch);
    buf_puts(&core->scratch, core->logged_word.text);
    buf_puts(&core->scratch, " ");
    buf_puts(&core->scratch, object_kind_name(object));
    buf_puts(&core->scratch, " ");
    return &core->scratch;
}

static void line_log(struct core *core, enum object_kind object, uint32_t id, uint32_t task)
{
    if (core->is_restoring)
        return;
    struct effect *effect = effect_add(core, EFFECT_LOG);
    effect->log.object = object;
    effect->log.id = id;
    effect->log.task = task;
    effect->log.line = effect_keep(core, core->scratch.data);
}

static void line_end(struct core *core, enum object_kind object, uint32_t id, uint32_t task,
                     const char *format, va_list args)
{
    if (core->is_restoring)
        return;
    char event[400];
    vsnprintf(event, sizeof event, format, args);
    buf_puts(&core->scratch, " ");
    buf_add_escaped(&core->scratch, bytes_of(event));
    line_log(core, object, id, task);
}

/* With printf, a task's two lines would be a quarter of all that it costs the mount. */
static void line_add_number(struct buf *line, char before, int64_t number)
{
    char text[24], *end = text + sizeof text, *at = end;
    for (uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number; rest || at == end;
         rest /= 10)
        *--at = (char)('0' + rest % 10);
    if (number < 0)
        *--at = '-';
    *--at = before;
    buf_add(line, at, (size_t)(end - at));
}

static enum object_kind line_begin_job(struct core *core, const struct job *job, uint32_t task)
{
    enum object_kind object = task == ALL_TASKS ? OBJECT_JOB : OBJECT_TASK;
    struct buf *line = line_begin(core, object);
    line_add_name(line, job->name);
    if (task != ALL_TASKS)
        line_add_number(line, '/', indexes_at(tasks_indexes(job), task));
    return object;
}

void log_job(struct core *core, const struct job *job, uint32_t task, const char *format, ...)
{
    enum object_kind object = line_begin_job(core, job, task);
    va_list args;
    va_start(args, format);
    line_end(core, object, job->base.id, task, format, args);
    va_end(args);
}

void log_attempt(struct core *core, const struct attempt *attempt, const char *event,
                 const char *key, int64_t value, const char *reason)
{
    struct buf *line = &core->scratch;
    line_begin_job(core, attempt->job, attempt->id.task);
    buf_puts(line, " ");
    buf_puts(line, event);
    buf_puts(line, " attempt");
    line_add_number(line, '=', attempt->id.number);
    buf_puts(line, " ");
    buf_puts(line, key);
    line_add_number(line, '=', value);
    if (reason)
        buf_printf(line, " reason=%s", reason);
    line_log(core, OBJECT_TASK, attempt->job->base.id, attempt->id.task);
}

void log_site(struct core *core, const struct site *site, const char *format, ...)
{
    line_add_name(line_begin(core, OBJECT_SITE), site->name);
    va_list args;
    va_start(args, format);
    line_end(core, OBJECT_SITE, site->base.id, ALL_TASKS, format, args);
    va_end(args);
}

void log_id(struct core *core, enum object_kind object, uint32_t id, const char *format, ...)
{
    buf_printf(line_begin(core, object), "%" PRIu32, id);
    va_list args;
    va_start(args, format);
    line_end(core, object, id, ALL_TASKS, format, args);
    va_end(args);
}
