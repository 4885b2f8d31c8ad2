/*
 * `set` and `priority`: the job is parsed again with the new key, the key is committed, and then
 * the core is told. Setting a key of a job also sets it for the tasks with changes of their own.
 */
#include "sched/service/private.h"

/* ---- Which tasks have keys of their own, so that no other start has to ask the store ---- */

struct changed_run {
    uint32_t job;
    uint64_t run;
    struct positions tasks;
    UT_hash_handle hh;
};

static struct changed_run *changed_run_find(const struct service *service, uint32_t job)
{
    struct changed_run *changed;
    HASH_FIND(hh, service->changed_tasks, &job, sizeof job, changed);
    return changed;
}

static struct positions changed_tasks_of(const struct service *service, uint64_t run)
{
    const struct changed_run *changed = changed_run_find(service, run_job(run));
    return changed && changed->run == run ? changed->tasks : (struct positions){ 0 };
}

static int task_compare(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return COMPARE(first, second);
}

bool changed_tasks_have(const struct service *service, uint64_t run, uint32_t task)
{
    struct positions tasks = changed_tasks_of(service, run);
    return tasks.count && bsearch(&task, tasks.items, tasks.count, sizeof task, task_compare);
}

void changed_tasks_add(struct service *service, uint64_t run, uint32_t task)
{
    if (changed_tasks_have(service, run, task))
        return;
    struct changed_run *changed = changed_run_find(service, run_job(run));
    if (!changed) {
        changed = xcalloc(1, sizeof *changed);
        changed->job = run_job(run);
        HASH_ADD(hh, service->changed_tasks, job, sizeof changed->job, changed);
    }
    /* Only a job's latest run starts tasks, and it is restored last. */
    if (changed->run != run)
        changed->tasks.count = 0;
    changed->run = run;
    uint32_t *slot = VEC_PUSH(&changed->tasks);
    for (; slot > changed->tasks.items && slot[-1] > task; slot--)
        *slot = slot[-1];
    *slot = task;
}

void changed_tasks_forget_job(struct service *service, uint32_t job)
{
    struct changed_run *changed = changed_run_find(service, job);
    if (!changed)
        return;
    HASH_DEL(service->changed_tasks, changed);
    free(changed->tasks.items);
    free(changed);
}

void changed_tasks_free(struct service *service)
{
    while (service->changed_tasks)
        changed_tasks_forget_job(service, service->changed_tasks->job);
}

/* ---- One change ---- */

/* The part of a change that is about the job (ALL_TASKS), or about one task. */
struct key_edit {
    struct key_change *change;
    uint32_t task;
    struct pairs changes;
    bool has_spec;
    struct job_spec spec;
    struct buf labels;
};

struct key_change {
    struct job_request request;
    const char *key, *value;
    uint64_t run;
    VEC(struct key_edit) edits;
    size_t uncommitted;
    struct journal *journal; /* while on the store's thread */
    int status;
    struct error error;
};

static void change_end(struct key_change *change)
{
    request_end(&change->request, change->status, &change->error);
    VEC_FOREACH(edit, &change->edits) {
        pairs_free(&edit->changes);
        buf_free(&edit->labels);
        if (edit->has_spec)
            job_spec_free(&edit->spec);
    }
    free(change->edits.items);
    free(change);
}

static void edit_committed(void *context, int status, const struct error *error)
{
    struct key_edit *edit = context;
    struct key_change *change = edit->change;
    struct service *service = change->request.service;
    if (status) {
        change->status = status;
        change->error = *error;
    } else {
        core_job_change(service->core, service_now_ms(service), change->run, edit->task,
                        &edit->spec);
        if (edit->task != ALL_TASKS)
            changed_tasks_add(service, change->run, edit->task);
        else
            labels_keep(service, change->request.job, &edit->labels);
        launches_forget_job(service, change->request.job);
        service_wake(service);
    }
    if (!--change->uncommitted)
        change_end(change);
}

static void change_parsed(void *context, int status, const struct error *error)
{
    struct key_change *change = context;
    struct service *service = change->request.service;
    if (status) {
        if (!change->status)
            change->error = *error;
        change->status = status;
        change_end(change);
        return;
    }
    change->uncommitted = change->edits.count;
    VEC_FOREACH(edit, &change->edits)
        writes_put_changes(store_writes(service->store), change->run, edit->task, &edit->changes,
                           edit_committed, edit);
    service_wake(service);
}

static bool key_is_path(const char *key)
{
    const char *name = job_key_name(key);
    return text_equal(name, "cwd") || text_equal(name, "stdin") || text_equal(name, "stdout") ||
           text_equal(name, "stderr") || text_equal(name, "stage_in") ||
           text_equal(name, "stage_out");
}

static int change_take_source(void *context, const struct source *source)
{
    struct key_change *change = context;
    bool is_path = key_is_path(change->key);
    VEC_FOREACH(edit, &change->edits) {
        int status = journal_changes(change->journal, change->run, edit->task, &edit->changes);
        if (status)
            return status;
        pairs_set(&edit->changes, change->key, change->value);
        change->status =
            source_parse_as(source, &edit->changes, is_path, &edit->spec, &change->error);
        if (change->status)
            return change->status;
        edit->has_spec = true;
        labels_encode(change->request.service, source, &edit->spec, &edit->labels);
        change->status = source_check_placeholders(change->journal, source, &edit->spec,
                                                   change->key, &change->error);
        if (is_path && !change->status)
            change->status = job_paths_check(&edit->spec, source->cwd,
                                             change->request.service->mount_path, &change->error);
        if (change->status)
            return change->status;
    }
    return 0;
}

static int change_read(void *context, struct journal *journal)
{
    struct key_change *change = context;
    change->journal = journal;
    return journal_source(journal, change->run, change_take_source, change);
}

static int change_check(struct key_change *change, struct error *error)
{
    struct service *service = change->request.service;
    struct job_info job;
    int status = service_check_intake(service, error);
    if (!status)
        status = job_find(service, change->request.job, &job, error);
    if (status)
        return status;
    if (!job.needs)
        return error_set(error, EINVAL, "it is invalid: write its file again");
    if (change->request.task != ALL_TASKS && change->request.task >= job.task_count)
        return error_set(error, ENOENT, "%s no longer has this task", job.name);
    if (!job.is_array)
        change->request.task = ALL_TASKS;
    change->run = job.run;
    return 0;
}

static void change_start(struct job_request *request)
{
    struct key_change *change = CONTAINER_OF(request, struct key_change, request);
    change->status = change_check(change, &change->error);
    if (change->status) {
        change_end(change);
        return;
    }
    *VEC_PUSH(&change->edits) = (struct key_edit){ .change = change, .task = change->request.task };
    struct positions others = changed_tasks_of(request->service, change->run);
    if (change->request.task == ALL_TASKS)
        VEC_FOREACH(task, &others)
            *VEC_PUSH(&change->edits) = (struct key_edit){ .change = change, .task = *task };
    store_read(request->service->store, change_read, change_parsed, change);
}

void change_key(struct service *service, uint32_t job, uint32_t task, const char *key,
                const char *value, service_done_fn *done, void *context)
{
    struct key_change *change = xcalloc(1, sizeof *change);
    change->request =
        (struct job_request){ service, job, change_start, done, context, .task = task };
    change->key = key;
    change->value = value;
    request_add(&change->request);
}
