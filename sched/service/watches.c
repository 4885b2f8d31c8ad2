/* What the service keeps of each listed worker: its log, and how long it has been away. */
#include "sched/service/crowd.h"
#include "sched/service/private.h"

#define MAX_WORKER_LOG_BYTES (16 * KIB)

struct watch {
    struct service *service;
    uint32_t worker;
    uv_timer_t timer;
    bool is_overdue; /* worker_timeout has passed, and it has not joined since */
    int collections; /* under way, with this as their argument */
    struct buf log;
    UT_hash_handle hh;
};

static struct watch *watch_find(const struct service *service, uint32_t worker)
{
    struct watch *watch;
    HASH_FIND(hh, service->watches, &worker, sizeof worker, watch);
    return watch;
}

static void watch_closed(uv_handle_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    buf_free(&watch->log);
    free(watch);
}

static void watch_end(struct watch *watch)
{
    HASH_DEL(watch->service->watches, watch);
    uv_close((uv_handle_t *)&watch->timer, watch_closed);
}

/* The core unlists workers without a word, so look for those whenever the count has doubled. */
static void watches_sweep(struct service *service)
{
    if (HASH_COUNT(service->watches) < service->watches_before_sweep)
        return;
    struct watch *watch, *later;
    struct worker_info worker;
    HASH_ITER(hh, service->watches, watch, later)
        if (!watch->collections && !core_worker(service->core, watch->worker, &worker))
            watch_end(watch);
    service->watches_before_sweep = 2 * (size_t)HASH_COUNT(service->watches) + 1;
}

static struct watch *watch_get(struct service *service, uint32_t worker)
{
    struct watch *watch = watch_find(service, worker);
    if (watch)
        return watch;
    watches_sweep(service);
    watch = xcalloc(1, sizeof *watch);
    watch->service = service;
    watch->worker = worker;
    uv_timer_init(service->loop, &watch->timer);
    HASH_ADD(hh, service->watches, worker, sizeof worker, watch);
    return watch;
}

int64_t watches_count(const struct service *service)
{
    return HASH_COUNT(service->watches);
}

void watches_close(struct service *service)
{
    while (service->watches)
        watch_end(service->watches);
}

/* ---- Absence ---- */

static void absence_collected(void *context)
{
    struct watch *watch = context;
    struct service *service = watch->service;
    watch->collections--;
    if (!watch->is_overdue)
        return;
    watch->is_overdue = false;
    core_worker_gone(service->core, service_now_ms(service), watch->worker, DEPARTURE_SILENT);
    service_wake(service);
}

static void absence_overdue(uv_timer_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    struct service *service = watch->service;
    watch->is_overdue = true;
    watch->collections++;
    service->link_ops->collect(service->link, absence_collected, watch);
}

void watch_absence(struct service *service, const struct worker_info *worker, int64_t silent_ms)
{
    int64_t left_ms = MAX(worker->queue_spec->worker_timeout_ms - silent_ms, 0);
    uv_timer_start(&watch_get(service, worker->id)->timer, absence_overdue, (uint64_t)left_ms, 0);
}

void watch_end_absence(struct service *service, uint32_t worker)
{
    struct watch *watch = watch_find(service, worker);
    if (!watch)
        return;
    uv_timer_stop(&watch->timer);
    watch->is_overdue = false;
}

void watches_resume(struct service *service)
{
    /* Restoring may have taken long, and workers could not join meanwhile. */
    uv_update_time(service->loop);
    struct worker_info worker = { 0 };
    while (core_worker_after(service->core, worker.id, &worker))
        if (worker.state != WORKER_LOST)
            watch_absence(service, &worker, 0);
}

/* ---- Logs ---- */

void watch_log(struct service *service, uint32_t worker, const char *line)
{
    struct buf *log = &watch_get(service, worker)->log;
    if (log->len > MAX_WORKER_LOG_BYTES) {
        const char *newline = strchr(log->data + log->len / 2, '\n');
        buf_drop_front(log, (size_t)(newline - log->data) + 1);
    }
    buf_add_escaped(log, (struct bytes){ line, strnlen(line, MAX_WORKER_LOG_BYTES / 4) });
    buf_puts(log, "\n");
}

void service_worker_log(const struct service *service, uint32_t worker, struct buf *out)
{
    const struct watch *watch = watch_find(service, worker);
    if (watch)
        buf_puts(out, buf_text(&watch->log));
}
