/*
 * Which workers have resident programs, so that each can be told when to end them. A worker says so
 * again whenever it joins, so none of this is stored.
 */
#include "sched/service/private.h"

struct resident_run {
    uint64_t run;
    VEC(uint32_t) workers;
};

void residents_note(struct service *service, uint32_t worker, uint64_t run)
{
    struct resident_run *known = NULL;
    VEC_FOREACH(each, &service->resident_runs)
        if (each->run == run)
            known = each;
    if (!known) {
        known = VEC_PUSH(&service->resident_runs);
        known->run = run;
    }
    VEC_FOREACH(each, &known->workers)
        if (*each == worker)
            return;
    *VEC_PUSH(&known->workers) = worker;
}

static void retire_send(struct service *service, uint32_t worker, uint64_t run)
{
    service->link_ops->send(service->link, worker,
                            &(struct message){ .kind = MESSAGE_RETIRE, .attempt.run = run });
}

void residents_review(struct service *service)
{
    for (size_t i = service->resident_runs.count; i--;) {
        struct resident_run *known = &service->resident_runs.items[i];
        if (core_run_has_work(service->core, known->run))
            continue;
        VEC_FOREACH(worker, &known->workers)
            retire_send(service, *worker, known->run);
        free(known->workers.items);
        *known = service->resident_runs.items[--service->resident_runs.count];
    }
}

/* Only a task's first worker is told of it, so the others would not know to make room. */
void residents_clear_nodes(struct service *service, struct attempt_id id)
{
    VEC_FOREACH(known, &service->resident_runs)
        VEC_FOREACH(worker, &known->workers)
            if (core_attempt_is_guest_on(service->core, id, *worker))
                retire_send(service, *worker, known->run);
}

void residents_free(struct service *service)
{
    VEC_FOREACH(known, &service->resident_runs)
        free(known->workers.items);
    free(service->resident_runs.items);
}
