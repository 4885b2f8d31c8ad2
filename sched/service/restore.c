/* Gives a new core all that the journal holds. */
#include "sched/service/private.h"

struct restore {
    struct service *service;
    struct journal *journal;
    uint32_t task;      /* whose changes are being restored */
    struct error cause; /* empty unless it is what was read that is wrong */
};

static int restore_parse(struct restore *restore, const struct source *source,
                         struct job_spec *spec)
{
    struct error error;
    if (!source_parse_stored(restore->journal, source, restore->task, spec, &error))
        return 0;
    return error_set(&restore->cause, EBADMSG, "%s%s was valid, and now is not: %s", source->name,
                     suffix_text(source->suffix), error.text);
}

static int restore_source(void *context, const struct source *source)
{
    struct restore *restore = context;
    if (source->problem) {
        source_submit(restore->service, source, NULL, 0);
        return 0;
    }
    struct job_spec spec;
    int status = restore_parse(restore, source, &spec);
    if (status)
        return status;
    source_submit(restore->service, source, &spec, 0);
    job_spec_free(&spec);
    return 0;
}

static int restore_changed_task(void *context, const struct source *source)
{
    struct restore *restore = context;
    struct service *service = restore->service;
    struct job_spec spec;
    int status = restore_parse(restore, source, &spec);
    if (status)
        return status;
    core_job_change(service->core, service_now_ms(service), source->run, restore->task, &spec);
    changed_tasks_add(service, source->run, restore->task);
    job_spec_free(&spec);
    return 0;
}

static int restore_changes(void *context, uint64_t run, uint32_t task, const struct pairs *changes)
{
    struct restore *restore = context;
    restore->task = task;
    return journal_source(restore->journal, run, restore_changed_task, restore);
}

static int restore_record(void *context, const struct record *record)
{
    struct restore *restore = context;
    return core_restore(restore->service->core, record, &restore->cause);
}

int service_restore(struct service *service, struct journal *journal, struct error *error)
{
    struct restore restore = { .service = service, .journal = journal, .task = ALL_TASKS };
    int status = journal_each_source(journal, restore_source, &restore);
    if (!status)
        status = journal_each_task_change(journal, restore_changes, &restore);
    if (!status)
        status = journal_each_record(journal, restore_record, &restore);
    if (!status)
        status = log_restore(&service->events, journal);
    if (!status)
        status = log_restore(&service->errors, journal);
    if (status && restore.cause.text[0])
        return error_set(error, -status,
                         "the state directory %s is damaged, and has been left as it is: %s",
                         service->state_directory, restore.cause.text);
    if (status)
        *error = *journal_error(journal);
    return status;
}
