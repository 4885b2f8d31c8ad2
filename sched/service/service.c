/* Opening the service, and what it tells of itself. */
#include "sched/service/clock.h"
#include "sched/service/crowd.h"
#include "sched/service/private.h"

static struct service *service_new(const struct service_options *options)
{
    struct service *service = xcalloc(1, sizeof *service);
    service->loop = options->loop;
    service->mount_path = xstrdup(options->mount_path);
    service->state_directory = xstrdup(options->state_directory);
    service->link_ops = options->link;
    service->provider_ops = options->providers;
    service->core = core_new();
    service->crowd = crowd_new();
    service->timeline = timeline_open(options->state_directory);
    STAILQ_INIT(&service->batches);
    STAILQ_INIT(&service->waiters);
    TAILQ_INIT(&service->launches);
    LIST_INIT(&service->endings);
    logs_init(service);
    return service;
}

void service_free(struct service *service)
{
    launches_free(service);
    namesakes_free(service);
    changed_tasks_free(service);
    log_free(&service->events);
    log_free(&service->errors);
    core_free(service->core);
    buf_free(&service->welcome_env);
    free(service->acks.due.items);
    timeline_free(service->timeline);
    free(service->crowd);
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
    int status = service->link_ops->open(service->loop, &link, crowd_link_events(service->crowd),
                                         service, &service->link, error);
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
    batches_face_trouble(service, status, error);
    /* Their results would wait behind output that cannot be stored, and a STOP now cuts that. */
    core_repeat_cancels(service->core, service_now_ms(service));
    if (status == -ESTALE && service->observer.displaced)
        service->observer.displaced(service->observer.context);
}

static void trouble_changed(void *context)
{
    struct service *service = context;
    if (service->phase == PHASE_CLOSED)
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
    bool is_new = journal_is_new(journal);
    service->store = store_start(service->loop, journal, trouble_changed, service);
    turn_init(service);
    uv_timer_init(service->loop, &service->logs_timer);
    uv_timer_init(service->loop, &service->stop_timer);

    timeline_resume(service->timeline, service->core);
    core_resume(service->core, service_now_ms(service));
    blocks_resume(service);
    watches_resume(service);
    service->link_ops->collect(service->link, spools_collected, service);
    if (is_new && with_local)
        sites_add_default(service);
    service->needs_census = true;
    service_wake(service);
}

int service_open(const struct service_options *options, struct service **opened,
                 struct error *error)
{
    struct journal *journal;
    int status = journal_open(options->state_directory, options->mount_path, &journal, error);
    if (status)
        return status;
    struct service *service = service_new(options);
    status = service_restore(service, journal, error);
    if (!status)
        status = service_connect(service, options, error);
    if (status) {
        struct error lesser;
        journal_close(journal, &lesser);
        service_free(service);
        return status;
    }
    service_start(service, journal, options->with_local);
    *opened = service;
    return 0;
}

void service_observe(struct service *service, const struct service_observer *observer)
{
    service->observer = *observer;
}

int service_check_intake(const struct service *service, struct error *error)
{
    if (service->phase != PHASE_RUNNING)
        return error_set(error, ESHUTDOWN, "the mount is stopping");
    return store_trouble(service->store, error);
}

const struct core *service_core(const struct service *service)
{
    return service->core;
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
