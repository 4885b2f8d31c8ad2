/*
 * Gives a new core all that the journal holds. A text or record that is refused leaves the core
 * unusable, so it is noted, and the restoring starts over without it.
 */
#include "sched/service/private.h"

/* A stored text or record that was refused, and that the next pass leaves out. */
struct restore_refusal {
    enum record_kind kind; /* RECORD_RUN for a run's text */
    uint64_t key;
    char *cause;
};

struct restore {
    struct service *service;
    struct journal *journal;
    size_t sources;
    uint32_t task; /* whose changes are being restored */
    VEC(struct restore_refusal) refusals;
    VEC(uint64_t) unknown, uncertain; /* runs, in ascending order */
    struct strings notices;
};

#define START_OVER 1

static const char *refusal_find(const struct restore *restore, enum record_kind kind, uint64_t key)
{
    VEC_FOREACH(refusal, &restore->refusals)
        if (refusal->kind == kind && refusal->key == key)
            return refusal->cause;
    return NULL;
}

/* ---- Sources ---- */

/* Gives NULL, or why the text that was valid no longer is. */
static char *restore_parse(struct restore *restore, const struct source *source,
                           struct job_spec *spec)
{
    struct error error;
    int status = source_parse_stored(restore->journal, source, restore->task, spec, &error);
    if (!status && restore->task == ALL_TASKS) {
        status = source_classify(restore->journal, source, spec, &error);
        if (status)
            job_spec_free(spec);
    }
    if (!status)
        return NULL;
    return xasprintf("its stored file was valid, and now is refused: %s", error.text);
}

/* The run comes back invalid. Its records are skipped, since its tasks are no longer known. */
static void restore_unknown(struct restore *restore, const struct source *source, const char *cause)
{
    struct source invalid = *source;
    invalid.problem = cause;
    source_submit(restore->service, &invalid, NULL, NULL);
    core_restore_loss(restore->service->core, source->run, NULL, true);
    *VEC_PUSH(&restore->unknown) = source->run;
    *VEC_PUSH(&restore->notices) = xasprintf("job %s: %s", source->name, cause);
}

static void restore_losses(struct restore *restore, const struct source *source)
{
    struct buf sentence = { 0 };
    losses_describe(source->losses, &sentence);
    if (sentence.len)
        core_restore_loss(restore->service->core, source->run, sentence.data,
                          source->losses & LOSS_STATE);
    if (source->losses & LOSS_CERTAINTY)
        *VEC_PUSH(&restore->uncertain) = source->run;
    buf_free(&sentence);
}

static int restore_source(void *context, const struct source *source)
{
    struct restore *restore = context;
    struct job_spec spec;
    bool is_lost = source->losses & (LOSS_FILE | LOSS_KEYS);
    char *cause =
        xstrdup(is_lost ? source->problem : refusal_find(restore, RECORD_RUN, source->run));
    if (!cause && !source->problem)
        cause = restore_parse(restore, source, &spec);
    if (cause) {
        restore_unknown(restore, source, cause);
        free(cause);
        return 0;
    }
    source_submit(restore->service, source, source->problem ? NULL : &spec, NULL);
    if (!source->problem)
        job_spec_free(&spec);
    restore_losses(restore, source);
    core_restore_expect(restore->service->core, restore->sources);
    return 0;
}

int uint64_compare(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static bool run_is_unknown(const struct restore *restore, uint64_t run)
{
    return restore->unknown.count && bsearch(&run, restore->unknown.items, restore->unknown.count,
                                             sizeof run, uint64_compare);
}

static int restore_changed_task(void *context, const struct source *source)
{
    struct restore *restore = context;
    struct service *service = restore->service;
    struct job_spec spec;
    char *cause = restore_parse(restore, source, &spec);
    if (cause) {
        *VEC_PUSH(&restore->refusals) = (struct restore_refusal){ RECORD_RUN, source->run, cause };
        return START_OVER;
    }
    core_job_change(service->core, service_now_ms(service), source->run, restore->task, &spec);
    changed_tasks_add(service, source->run, restore->task);
    job_spec_free(&spec);
    return 0;
}

static int restore_changes(void *context, uint64_t run, uint32_t task, const struct pairs *changes)
{
    struct restore *restore = context;
    if (run_is_unknown(restore, run))
        return 0;
    restore->task = task;
    int status = journal_source(restore->journal, run, restore_changed_task, restore);
    return status == -ENOENT ? 0 : status;
}

/* ---- Records ---- */

static int restore_record(void *context, const struct record *record)
{
    struct restore *restore = context;
    struct core *core = restore->service->core;
    struct error error;
    bool is_of_run = record->kind == RECORD_RUN || record->kind == RECORD_PAGE;
    if (is_of_run && run_is_unknown(restore, record->key))
        return 0;
    const char *cause = is_of_run ? NULL : refusal_find(restore, record->kind, record->key);
    int status = cause ? 0 : core_restore(core, record, &error);
    if (status == -EBADMSG) {
        *VEC_PUSH(&restore->refusals) =
            (struct restore_refusal){ record->kind, record->key, xstrdup(error.text) };
        return START_OVER;
    }
    if (cause)
        core_restore_nothing(core, record);
    if (cause || status)
        strings_add(&restore->notices, cause ?: error.text);
    return 0;
}

/* ---- The whole ---- */

static int restore_pass(struct restore *restore)
{
    struct journal *journal = restore->journal;
    restore->task = ALL_TASKS;
    restore->unknown.count = restore->uncertain.count = 0;
    strings_free(&restore->notices);
    int status = journal_each_source(journal, restore_source, restore);
    status = status ?: journal_each_task_change(journal, restore_changes, restore);
    return status ?: journal_each_record(journal, restore_record, restore);
}

static void restore_finish(struct restore *restore)
{
    struct service *service = restore->service;
    VEC_FOREACH(run, &restore->uncertain)
        core_restore_hold(service->core, *run,
                          "it was salvaged from a damaged state directory, so it may have got "
                          "further than this shows");
    struct buf repairs = { 0 };
    journal_tell_repairs(restore->journal, &repairs);
    if (repairs.len)
        logs_add_error(service, "%s: %s", service->state_directory, repairs.data);
    buf_free(&repairs);
    VEC_FOREACH(notice, &restore->notices)
        logs_add_error(service, "%s: %s", service->state_directory, *notice);
}

int service_restore(struct service *service, struct journal *journal, struct error *error)
{
    struct restore restore = { .service = service,
                               .journal = journal,
                               .sources = journal_count_sources(journal) };
    int status;
    while ((status = restore_pass(&restore)) == START_OVER) {
        changed_tasks_free(service);
        core_free(service->core);
        service->core = core_new();
    }
    status = status ?: log_restore(&service->events, journal);
    status = status ?: log_restore(&service->errors, journal);
    if (status)
        *error = *journal_error(journal);
    else
        restore_finish(&restore);
    VEC_FOREACH(refusal, &restore.refusals)
        free(refusal->cause);
    free(restore.refusals.items);
    free(restore.unknown.items);
    free(restore.uncertain.items);
    strings_free(&restore.notices);
    return status;
}

void service_note_damage(struct service *service, uint64_t run, const char *sentence)
{
    struct job_info job;
    if (core_run(service->core, run, &job))
        core_restore_loss(service->core, run, sentence, false);
}
