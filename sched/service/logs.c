/* `events` and `errors`: kept in memory, and saved a little later so that no commit waits. */
#include "sched/service/private.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_EVENT_BYTES (4 * MIB)
#define MAX_ERROR_BYTES (256 * KIB)
#define SAVE_AFTER_MS 500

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
                     struct bytes line)
{
    struct log *log = kind == LOG_EVENTS ? &service->events : &service->errors;
    log_add(log, about, line);
    log->changed_ms = service_now_ms(service);
    bool is_running = service->store && service->state != SERVICE_CLOSED;
    if (is_running && !service->logs_timer.serial)
        timer_start(service, &service->logs_timer, logs_save_due, SAVE_AFTER_MS);
}

void logs_add_event(struct service *service, const struct effect *effect)
{
    struct object about = { effect->log.object, effect->log.id, effect->log.task };
    if (!core_clock_differs_from_wall(service)) {
        logs_add(service, LOG_EVENTS, about, bytes_of(effect->log.line));
        return;
    }
    /* The line begins with the core's time, in this very turn. */
    char *line =
        xasprintf("%s%s", time_word(service_wall_ms(service, service_now_ms(service))).text,
                  strchrnul(effect->log.line, ' '));
    logs_add(service, LOG_EVENTS, about, bytes_of(line));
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
    logs_add(service, LOG_ERRORS, (struct object){ .kind = OBJECT_ROOT }, buf_bytes(&line));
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
