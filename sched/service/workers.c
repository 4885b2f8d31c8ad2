/* What workers tell, over the link or through their spools. */
#include "sched/service/private.h"

#include <unistd.h>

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
    int status = core_worker_join(service->core, service_now_ms(service), hello, &id, error);
    service_wake(service);
    if (status)
        return status;
    struct worker_info worker;
    core_worker(service->core, id, &worker);
    watch_end_absence(service, id);
    *welcome = (struct welcome){
        .worker = id,
        .block = worker.block,
        .site = worker.site_name,
        .size = worker.size,
        .worker_timeout_ms = worker.queue_spec->worker_timeout_ms,
        .shared_filesystem = worker.site_spec->shared_filesystem,
        .work_directory = worker.site_spec->work_directory,
        .env = welcome_env(service, &worker.queue_spec->env),
    };
    return 0;
}

static bool worker_is_current(void *context, uint32_t worker, struct attempt_id id)
{
    const struct service *service = context;
    return core_worker_has_attempt(service->core, worker, id);
}

/* The output of a stale attempt is acknowledged too, since it takes up the worker's window. */
static void worker_output(struct service *service, uint32_t worker, const struct message *message)
{
    const struct output *output = &message->output;
    if (worker_is_current(service, worker, message->attempt))
        writes_put_output(store_writes(service->store), message->attempt,
                          output->stream == STDERR_FILENO ? STREAM_STDERR : STREAM_STDOUT,
                          output->offset, output->data);
    struct message ack = {
        .kind = MESSAGE_OUTPUT_ACK,
        .attempt = message->attempt,
        .output = { .stream = output->stream, .offset = output->offset + output->data.len },
    };
    batch_add_message(service, worker, &ack);
}

static void worker_bye(struct service *service, uint32_t id, enum departure how)
{
    struct worker_info worker;
    if (core_worker(service->core, id, &worker))
        service->provider_ops->poll_soon(service->providers, worker.block);
    watch_end_absence(service, id);
    core_worker_gone(service->core, service_now_ms(service), id, how);
}

static void worker_message(void *context, uint32_t worker, const struct message *message)
{
    struct service *service = context;
    if (message->kind == MESSAGE_OUTPUT) {
        worker_output(service, worker, message);
    } else if (message->kind == MESSAGE_RESULT) {
        core_attempt_end(service->core, service_now_ms(service), worker, message->attempt,
                         &message->outcome);
        batch_add_result_ack(service, worker, message->attempt);
    } else if (message->kind == MESSAGE_LOG) {
        watch_log(service, worker, message->text);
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
    watch_absence(service, &worker, silent_ms);
    service->provider_ops->poll_soon(service->providers, worker.block);
    core_worker_away(service->core, service_now_ms(service), id);
    service_wake(service);
}

static void link_synced(void *context, int status, const struct error *error)
{
    struct service *service = context;
    if (!status && service->phase != PHASE_CLOSED)
        service->link_ops->synced(service->link);
}

static void link_sync(void *service)
{
    batch_await_sync(service, link_synced, service);
}

static void link_notice(void *service, const char *sentence)
{
    logs_add_error(service, "workers: %s", sentence);
}

const struct link_events worker_events = {
    .hello = worker_hello,
    .message = worker_message,
    .away = worker_away,
    .is_current = worker_is_current,
    .sync = link_sync,
    .notice = link_notice,
};
