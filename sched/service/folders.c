/* Making and removing folders of jobs, and when one has come to rest. */
#include "sched/service/private.h"

static int folder_refuse(struct service *service, const char *name, int status,
                         const struct error *error)
{
    char *path = xasprintf("jobs/%s", name);
    service_refuse(service, path, error);
    free(path);
    return status;
}

int service_folder_make(struct service *service, const char *name)
{
    struct error error;
    int status = service_check_intake(service, &error)
                     ?: folder_name_check(name, &error) ?: job_check_name_free(service, name, &error);
    if (status)
        return folder_refuse(service, name, status, &error);
    core_folder_make(service_edit_core(service), service_now_ms(service), name);
    return 0;
}

int service_folder_remove(struct service *service, uint32_t id)
{
    struct folder_info folder;
    struct job_info job;
    struct error error;
    if (!core_folder(service->core, id, &folder))
        return -ENOENT;
    int status = service->state == SERVICE_RUNNING ? 0 : service_check_intake(service, &error);
    if (!status && core_job_in_after(service->core, id, 0, &job))
        status = error_set(&error, ENOTEMPTY,
                           "it holds jobs, such as %s; `remove *` in its ctl forgets those that "
                           "have ended",
                           job_own_name(job.name));
    if (status)
        return folder_refuse(service, folder.name, status, &error);
    core_folder_remove(service_edit_core(service), service_now_ms(service), id);
    return 0;
}

/* Other folders may keep the service from ever resting, so it awaits just the commit that matters.
 */
enum outlook service_folder_outlook(const struct service *service, uint32_t id,
                                    struct folder_watch *watch)
{
    enum outlook outlook =
        core_folder_outlook(service->core, service_now_ms(service), id, &watch->busy_job);
    if (outlook == OUTLOOK_BUSY)
        watch->commit = 0;
    else if (!watch->commit)
        watch->commit = service->commits_handed + 1;
    return service_is_at_rest(service) || service->commits_done >= watch->commit ? outlook
                                                                                 : OUTLOOK_BUSY;
}
