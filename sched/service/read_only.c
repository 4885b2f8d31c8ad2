/* A service for views alone. It is closed from the start, so it takes no turn and stores nothing.
 */
#include "sched/service/private.h"

int service_open_to_read(const struct service_options *options, struct service **opened,
                         struct error *error)
{
    struct journal *journal;
    int status = journal_open_to_read(options->state_directory, &journal, error);
    if (status)
        return status;
    struct service *service = service_new(options);
    service->state = SERVICE_CLOSED;
    service->only_reads = true;
    status = service_restore(service, journal, error);
    if (status) {
        struct error lesser;
        journal_close(journal, &lesser);
        service_free(service);
        return status;
    }
    service->store = store_start(service->loop, journal, NULL, NULL);
    core_clock_resume(service);
    core_resume(service->core, service_now_ms(service));
    *opened = service;
    return 0;
}

void service_end_reading(struct service *service)
{
    store_stop(service->store, NULL, NULL);
}

bool service_only_reads(const struct service *service)
{
    return service->only_reads;
}
