/*
 * Gives stored jobs the environment of the batch job that takes them up, before any can start. What
 * their tasks have submitted gets it too, unless it was given an environment of its own.
 */
#include "sched/service/private.h"

static int id_compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int renewal_apply(struct service *service, struct journal *journal, const struct renewal *renewal,
                  struct error *error)
{
    VEC(uint32_t) named = { 0 };
    struct job_info job;
    VEC_FOREACH(name, &renewal->jobs)
        if (core_job_named(service->core, *name, &job))
            *VEC_PUSH(&named) = job.id;
    if (!named.count)
        return 0;
    qsort(named.items, named.count, sizeof *named.items, id_compare);
    VEC(struct heir) heirs = { 0 };
    for (job.id = 0; core_job_after(service->core, job.id, &job);) {
        struct job_info origin = job;
        bool is_named;
        while (!(is_named =
                     bsearch(&origin.id, named.items, named.count, sizeof origin.id, id_compare)) &&
               origin.parent && core_job_named(service->core, origin.parent, &origin))
            continue;
        if (is_named)
            *VEC_PUSH(&heirs) = (struct heir){ job.run, origin.run };
    }
    struct buf environment = { 0 };
    buf_add(&environment, renewal->environment.data, renewal->environment.len);
    environment_drop_workers(&environment);
    int status =
        journal_renew_environment(journal, heirs.items, heirs.count, buf_bytes(&environment));
    if (status)
        *error = *journal_error(journal);
    buf_free(&environment);
    free(heirs.items);
    free(named.items);
    return status;
}
