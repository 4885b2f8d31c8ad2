/* One verb on one object. */
#include "sched/service/private.h"

struct job_verb {
    struct request request;
    uint32_t task;
    const struct verb *verb;
};

static void job_verb_start(struct request *request)
{
    struct job_verb *order = CONTAINER_OF(request, struct job_verb, request);
    struct service *service = request->service;
    struct error error;
    int status = core_job_verb(service->core, service_now_ms(service), request->job, order->task,
                               order->verb, &error);
    request_end(request, status, &error);
    free(order);
}

static int job_remove_ended(struct service *service, uint32_t id, struct error *error)
{
    struct job_info job;
    int status = job_find(service, id, &job, error);
    if (status)
        return status;
    if (!state_is_ended(job.state))
        return error_set(error, EBUSY, "it is %s: only ended jobs are removed",
                         state_name(job.state));
    return job_remove(service, &job, error);
}

static void verb_run_on_job(struct service *service, uint32_t job, uint32_t task,
                            const struct verb *verb, service_done_fn *done, void *context)
{
    if (verb->kind == VERB_SET) {
        change_key(service, job, task, verb->key, verb->value, done, context);
        return;
    }
    if (verb->kind == VERB_UPDATE) {
        lists_update(service, job, verb->may_drop, done, context);
        return;
    }
    if (verb->kind == VERB_REMOVE) {
        struct error error;
        done(context, job_remove_ended(service, job, &error), &error);
        return;
    }
    struct job_verb *order = xmalloc(sizeof *order);
    *order = (struct job_verb){ .task = task, .verb = verb };
    order->request = (struct request){
        .service = service, .job = job, .start = job_verb_start, .done = done, .context = context
    };
    request_queue(&order->request);
}

void verb_run(struct service *service, struct object object, const struct verb *verb,
              service_done_fn *done, void *context)
{
    int64_t now_ms = service_now_ms(service);
    struct error error;
    int status = 0;
    switch (object.kind) {
    case OBJECT_ROOT:
        if (!verb->globs.count) {
            status = core_redo_stale(service->core, now_ms, &error);
            break;
        }
        verb_run_on_globs(service, verb, done, context);
        return;
    case OBJECT_JOB:
        verb_run_on_job(service, object.id, ALL_TASKS, verb, done, context);
        return;
    case OBJECT_TASK:
        verb_run_on_job(service, object.id, object.task, verb, done, context);
        return;
    case OBJECT_WORKER:
        status = core_worker_verb(service->core, now_ms, object.id, verb, &error);
        break;
    case OBJECT_BLOCK:
        status = core_block_verb(service->core, now_ms, object.id, verb, &error);
        break;
    case OBJECT_SITE:
        status = core_site_verb(service->core, now_ms, object.id, verb, &error);
        break;
    }
    service_wake(service);
    done(context, status, &error);
}
