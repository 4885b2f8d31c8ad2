/*
 * `events` and `errors`: kept in memory, and saved a little later so that no commit waits for them.
 * Half of a full log goes at once, so that those who follow it seldom start over.
 */
#include "schema/log.h"
#include "sched/service/private.h"

#include <stdio.h>

#define MAX_EVENT_BYTES (4 * MIB)
#define MAX_ERROR_BYTES (256 * KIB)
#define SAVE_AFTER_MS 500
#define NUMBERS_A_LINE 4

/* ---- One log ---- */

static struct bytes line_text(const struct log *log, size_t at)
{
    size_t start = log->lines.items[at].offset;
    size_t end = at + 1 < log->lines.count ? log->lines.items[at + 1].offset : log->text.len;
    return (struct bytes){ log->text.data + start, end - start };
}

static size_t task_chain(struct object task)
{
    return (task.id * LOG_CHAINS + task.id + task.task) % LOG_TASK_CHAINS;
}

static void line_chain(struct log *log, size_t at)
{
    struct log_line *line = &log->lines.items[at];
    uint32_t *newest = &log->newest[line->about.id % LOG_CHAINS];
    line->older = *newest;
    *newest = (uint32_t)at + 1;
    if (line->about.kind != OBJECT_TASK)
        return;
    line->older_of_task = log->newest_of_task[task_chain(line->about)];
    log->newest_of_task[task_chain(line->about)] = *newest;
}

static void log_drop_older_half(struct log *log)
{
    size_t dropped = log->lines.count / 2;
    uint32_t bytes = log->lines.items[dropped].offset;
    buf_drop_front(&log->text, bytes);
    log->lines.count -= dropped;
    memset(log->newest, 0, sizeof log->newest);
    memset(log->newest_of_task, 0, sizeof log->newest_of_task);
    for (size_t at = 0; at < log->lines.count; at++) {
        log->lines.items[at] = log->lines.items[at + dropped];
        log->lines.items[at].offset -= bytes;
        line_chain(log, at);
    }
    log->first_serial += dropped;
    log->dropped_bytes += bytes;
}

void log_add(struct log *log, struct object about, struct bytes line)
{
    while (log->text.len + line.len >= log->max_bytes && log->lines.count > 1)
        log_drop_older_half(log);
    *VEC_PUSH(&log->lines) = (struct log_line){ .about = about, .offset = (uint32_t)log->text.len };
    line_chain(log, log->lines.count - 1);
    buf_add(&log->text, line.data, line.len);
    buf_puts(&log->text, "\n");
}

static bool line_is_about(const struct log_line *line, struct object about)
{
    if (line->about.id != about.id)
        return false;
    if (line->about.kind != OBJECT_TASK)
        return line->about.kind == about.kind;
    return about.kind == OBJECT_JOB ||
           (about.kind == OBJECT_TASK && about.task == line->about.task);
}

void log_select(const struct log *log, struct object about, struct buf *out)
{
    VEC(uint32_t) found = { 0 };
    bool is_task = about.kind == OBJECT_TASK;
    uint32_t n =
        is_task ? log->newest_of_task[task_chain(about)] : log->newest[about.id % LOG_CHAINS];
    for (; n; n = is_task ? log->lines.items[n - 1].older_of_task : log->lines.items[n - 1].older)
        if (line_is_about(&log->lines.items[n - 1], about))
            *VEC_PUSH(&found) = n - 1;
    while (found.count) {
        struct bytes line = line_text(log, found.items[--found.count]);
        buf_add(out, line.data, line.len);
    }
    free(found.items);
}

void log_save(struct log *log, struct writes *writes)
{
    uint64_t from = MAX(log->unsaved_serial, log->first_serial);
    size_t first = from - log->first_serial, lines = log->lines.count - first;
    if (!lines)
        return;
    size_t start = log->lines.items[first].offset;
    struct log_piece unsaved = { xcalloc(lines, NUMBERS_A_LINE * sizeof(uint32_t)),
                                 .text = { log->text.data + start, log->text.len - start } };
    for (size_t at = first; at < log->lines.count; at++, unsaved.count += NUMBERS_A_LINE) {
        struct object about = log->lines.items[at].about;
        uint32_t numbers[] = { about.kind, about.id, about.task, line_text(log, at).len };
        memcpy(unsaved.numbers + unsaved.count, numbers, sizeof numbers);
    }
    struct buf piece = { 0 };
    log_piece_encode(&unsaved, &piece);
    writes_put_log(writes, log->kind, from, buf_bytes(&piece), log->first_serial);
    log->unsaved_serial = from + lines;
    free(unsaved.numbers);
    buf_free(&piece);
}

/* Nothing depends on a log, so what cannot be read of it is passed over. */
static int log_restore_piece(void *context, uint64_t position, struct bytes piece)
{
    struct log *log = context;
    struct log_piece saved = { 0 };
    struct arena arena;
    arena_init(&arena);
    size_t lines = log_piece_decode(piece, &saved, &arena) ? saved.count / NUMBERS_A_LINE : 0;
    for (size_t line = 0, at = 0; line < lines; line++) {
        const uint32_t *numbers = saved.numbers + line * NUMBERS_A_LINE, len = numbers[3];
        if (numbers[0] > OBJECT_SITE || !len || len > saved.text.len - at)
            break;
        log_add(log, (struct object){ numbers[0], numbers[1], numbers[2] },
                (struct bytes){ saved.text.data + at, len - 1 });
        at += len;
    }
    arena_free(&arena);
    log->unsaved_serial = position + MAX(lines, 1);
    log->first_serial = log->unsaved_serial - log->lines.count;
    return 0;
}

int log_restore(struct log *log, struct journal *journal)
{
    return journal_each_log(journal, log->kind, log_restore_piece, log);
}

void log_free(struct log *log)
{
    buf_free(&log->text);
    free(log->lines.items);
}

/* ---- The service's two ---- */

void logs_init(struct service *service)
{
    int64_t now_ms = service_now_ms(service);
    service->events =
        (struct log){ .kind = LOG_EVENTS, .max_bytes = MAX_EVENT_BYTES, .changed_ms = now_ms };
    service->errors =
        (struct log){ .kind = LOG_ERRORS, .max_bytes = MAX_ERROR_BYTES, .changed_ms = now_ms };
}

void logs_save(struct service *service)
{
    /* The store would hold every piece until the disk mends; the logs themselves are bounded. */
    if (service->trouble || !service->store)
        return;
    log_save(&service->events, store_writes(service->store));
    log_save(&service->errors, store_writes(service->store));
    service_wake(service);
}

static void logs_save_due(struct service *service, struct timer *timer)
{
    logs_save(service);
}

static void logs_add(struct service *service, enum log_kind kind, struct object about,
                     struct bytes line, int64_t now_ms)
{
    struct log *log = kind == LOG_EVENTS ? &service->events : &service->errors;
    log_add(log, about, line);
    log->changed_ms = now_ms;
    bool is_running = service->store && service->state != SERVICE_CLOSED;
    if (is_running && !service->logs_timer.serial)
        timer_start(service, &service->logs_timer, logs_save_due, SAVE_AFTER_MS);
}

void logs_add_event(struct service *service, const struct effect *effect, int64_t now_ms)
{
    struct object about = { effect->log.object, effect->log.id, effect->log.task };
    if (!core_clock_differs_from_wall(service)) {
        logs_add(service, LOG_EVENTS, about, bytes_of(effect->log.line), now_ms);
        return;
    }
    /* The line begins with the core's time, in this very turn. */
    char *line = xasprintf("%s%s", time_word(service_wall_ms(service, now_ms)).text,
                           strchrnul(effect->log.line, ' '));
    logs_add(service, LOG_EVENTS, about, bytes_of(line), now_ms);
    free(line);
}

void logs_add_error(struct service *service, const char *format, ...)
{
    char text[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct buf line = { 0 };
    buf_printf(&line, "%s ", time_word(service_wall_ms(service, service_now_ms(service))).text);
    buf_add_escaped(&line, bytes_of(text));
    logs_add(service, LOG_ERRORS, (struct object){ .kind = OBJECT_ROOT }, buf_bytes(&line),
             service_now_ms(service));
    buf_free(&line);
}

void service_refuse(struct service *service, const char *path, const struct error *error)
{
    char *problem = problem_text(path, error);
    logs_add_error(service, "%s", problem);
    free(problem);
}

struct log_window service_log(const struct service *service, enum log_kind kind)
{
    const struct log *log = kind == LOG_EVENTS ? &service->events : &service->errors;
    return (struct log_window){
        .text = buf_bytes(&log->text),
        .dropped_bytes = log->dropped_bytes,
        .changed_ms = log->changed_ms,
    };
}

void service_events_of(const struct service *service, struct object object, struct buf *out)
{
    log_select(&service->events, object, out);
}
