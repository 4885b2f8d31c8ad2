/*
 * The life of the service, and what it tells of itself.
 *
 *   RUNNING   service_open has restored the core, and opened the link and the providers
 *   STOPPING  after service_stop: no new work is taken, and the core winds down
 *   SYNCING   once it has, or is overdue: the last sync, so that workers may drop their results
 *   CLOSED    the link and the providers are gone, and the store is going
 *
 * service_close goes to the last from any other.
 */
#include "sched/service/private.h"

/* Long enough for a batch command to fail while its controller is down, and be tried again. */
#define STOP_DEADLINE_MS (45 * SECOND_MS)

/* ---- Opening ---- */

struct service *service_new(const struct service_options *options)
{
    struct service *service = xcalloc(1, sizeof *service);
    service->loop = options->loop;
    service->mount_path = xstrdup(options->mount_path);
    service->state_directory = xstrdup(options->state_directory);
    service->link_ops = options->link;
    service->provider_ops = options->providers;
    service->core = core_new();
    service->virtual_now_ms = options->virtual_now_ms;
    core_clock_open(service);
    STAILQ_INIT(&service->commits);
    STAILQ_INIT(&service->waiters);
    STAILQ_INIT(&service->held_results);
    TAILQ_INIT(&service->launches);
    LIST_INIT(&service->gone_blocks);
    logs_init(service);
    return service;
}

void service_free(struct service *service)
{
    launches_free(service);
    resubmissions_free(service);
    labels_free(service);
    creators_free(service);
    residents_free(service);
    changed_tasks_free(service);
    log_free(&service->events);
    log_free(&service->errors);
    core_free(service->core);
    buf_free(&service->welcome_env);
    free(service->acks.due.items);
    core_clock_free(service);
    free(service->trouble);
    free(service->state_directory);
    free(service->mount_path);
    free(service);
}

static int service_connect(struct service *service, const struct service_options *options,
                           struct error *error)
{
    struct link_options link = {
        .state_dir = service->state_directory,
        .mount_path = service->mount_path,
        .listen = options->listen,
        .advertise = options->advertise,
    };
    int status = service->link_ops->open(service->loop, &link, &worker_events, service,
                                         &service->link, error);
    if (status)
        return status;
    struct provider_options providers = {
        .state_dir = service->state_directory,
        .link = service->link,
    };
    status = service->provider_ops->open(service->loop, &providers, &block_events, service,
                                         &service->providers, error);
    if (status)
        service->link_ops->close(service->link);
    return status;
}

static void trouble_begin(struct service *service, int status, const struct error *error)
{
    service->trouble = xasprintf("The state directory cannot be written: %s. Nothing is taken or "
                                 "started until it can be; running tasks carry on.",
                                 error->text);
    service_refuse(service, service->state_directory, error);
    commits_face_trouble(service, status, error);
    /* Their results would wait behind output that cannot be stored, and a STOP now cuts that. */
    core_repeat_cancels(service->core, service_now_ms(service));
    if (status == -ESTALE && service->observer.displaced)
        service->observer.displaced(service->observer.context);
}

static void trouble_changed(void *context)
{
    struct service *service = context;
    if (service->state == SERVICE_CLOSED)
        return;
    struct error error;
    int status = store_trouble(service->store, &error);
    string_replace(&service->trouble, NULL);
    if (status)
        trouble_begin(service, status, &error);
    else
        logs_save(service);
    service_wake(service);
}

static void spools_collected(void *service)
{
    service_wake(service);
}

static void service_start(struct service *service, struct journal *journal, bool with_local)
{
    bool is_new = !journal || journal_is_new(journal);
    heap_set_limits(2 * WIRE_OUTPUT_WINDOW_BYTES);
    if (journal)
        service->store = store_start(service->loop, journal, trouble_changed, service);
    turns_begin(service);

    core_clock_resume(service);
    core_resume(service->core, service_now_ms(service));
    blocks_resume(service);
    workers_resume(service);
    service->link_ops->collect(service->link, spools_collected, service);
    if (with_local)
        sites_choose_default(service, is_new);
    service->needs_census = true;
    service_wake(service);
}

int service_open(const struct service_options *options, struct service **opened,
                 struct error *error)
{
    struct journal *journal = NULL;
    int status = 0;
    if (options->state_directory)
        status = journal_open(options->state_directory, options->mount_path, &journal, error);
    if (status)
        return status;
    struct service *service = service_new(options);
    if (journal)
        status = service_restore(service, journal, error);
    if (!status && options->renewal)
        status = renewal_apply(service, journal, options->renewal, error);
    if (!status)
        status = service_connect(service, options, error);
    if (status) {
        struct error lesser;
        if (journal)
            journal_close(journal, &lesser);
        service_free(service);
        return status;
    }
    service_start(service, journal, options->with_local);
    *opened = service;
    return 0;
}

/* ---- Stopping ---- */

static void store_stopped(void *context, int status, const struct error *error)
{
    struct service *service = context;
    struct error late;
    if (!status && service->is_stop_overdue) {
        status = error_set(&late, ETIMEDOUT,
                           "after %s, not every block was confirmed as cancelled: "
                           "mount again to finish that",
                           duration_word(STOP_DEADLINE_MS).text);
        error = &late;
    }
    service->store = NULL;
    if (service->stop_done)
        service->stop_done(service->stop_context, status, error);
}

void service_close(struct service *service)
{
    if (service->state == SERVICE_CLOSED)
        return;
    /* The first takes the last events, and the second hands over the log that holds them. */
    commit_hand_over(service);
    logs_save(service);
    commit_hand_over(service);

    service->state = SERVICE_CLOSED;
    service->provider_ops->close(service->providers);
    service->link_ops->close(service->link);
    blocks_close(service);
    workers_close(service);
    turns_end(service);
    if (service->store)
        store_stop(service->store, store_stopped, service);
}

static void stop_synced(void *service, int status, const struct error *error)
{
    service_close(service);
}

void service_observe_output(struct service *service, output_added_fn *added, void *context)
{
    service->output_added = added;
    service->output_context = context;
}

void service_tell_settled(struct service *service)
{
    if (service->observer.settled)
        service->observer.settled(service->observer.context);
    if (service->state != SERVICE_STOPPING || service->requests_open)
        return;
    if (core_is_stopped(service->core))
        service->is_stop_overdue = false;
    else if (!service->is_stop_overdue && !service->trouble)
        return;
    service->state = SERVICE_SYNCING;
    timer_stop(service, &service->stop_timer);
    service_flush(service, true, stop_synced, service);
}

static void stop_overdue(struct service *service, struct timer *timer)
{
    service->is_stop_overdue = true;
    service_wake(service);
}

void service_stop(struct service *service, bool cancel, service_done_fn *done, void *context)
{
    if (service->state == SERVICE_RUNNING) {
        service->state = SERVICE_STOPPING;
        service->stop_done = done;
        service->stop_context = context;
        timer_start(service, &service->stop_timer, stop_overdue, STOP_DEADLINE_MS);
    }
    if (service->state == SERVICE_STOPPING)
        core_stop(service_edit_core(service), service_now_ms(service), cancel);
}

/* ---- Reading ---- */

void service_observe(struct service *service, const struct service_observer *observer)
{
    service->observer = *observer;
}

int service_check_intake(const struct service *service, struct error *error)
{
    if (service->state != SERVICE_RUNNING)
        return error_set(error, ESHUTDOWN, "the mount is stopping");
    return store_trouble(service->store, error);
}

const struct core *service_core(const struct service *service)
{
    return service->core;
}

struct core *service_edit_core(struct service *service)
{
    service_wake(service);
    return service->core;
}

struct link *service_link(const struct service *service)
{
    return service->link;
}

const char *service_mount_path(const struct service *service)
{
    return service->mount_path;
}

const char *service_state_directory(const struct service *service)
{
    return service->state_directory;
}

const char *service_trouble(const struct service *service)
{
    return service->trouble;
}
