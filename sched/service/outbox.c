/*
 * The job files that a task has left in PILOTFS_OUTBOX. They come with its result, which is held
 * back while they are read. Then the result and the jobs go into one commit, or a bad file fails
 * the task and none is submitted. A result that comes twice finds its attempt ended.
 *
 *   loading    the parent's directory and environment are read on the store's thread
 *   examining  the files are parsed, and their paths checked, off the loop
 *   ready      it waits for those before it, so that what a worker says keeps its order
 *   stored     it is in the core, and is freed once the store has no more need of its texts
 */
#include "sched/service/private.h"

struct held_result {
    struct service *service;
    STAILQ_ENTRY(held_result) next;
    bool is_ready;
    void (*resume)(void *context); /* if it is no result, but only keeps its place behind them */
    void *context;

    uint32_t worker;
    struct attempt_id id;
    struct outcome outcome; /* owns its detail */
    struct left_files left; /* owns all of it */
    struct parent_task parent;
    VEC(struct job_save *) saves;
    struct strings file_names, stems; /* of each of those; a stem has the parent's folder */
    char *problem;
    uv_work_t work;
};

static void held_free(void *context, int status, const struct error *error)
{
    struct held_result *held = context;
    VEC_FOREACH(save, &held->saves)
        save_free(*save);
    for (size_t i = 0; i < held->left.count; i++) {
        free((char *)held->left.files[i].name);
        free((char *)held->left.files[i].text.data);
    }
    free((void *)held->left.files);
    free((char *)held->left.folder);
    free((char *)held->outcome.detail);
    parent_free(&held->parent);
    free(held->saves.items);
    strings_free(&held->file_names);
    strings_free(&held->stems);
    free(held->problem);
    free(held);
}

static void held_refuse(struct held_result *held, const char *file_name, const struct error *error)
{
    char *path = xasprintf("$PILOTFS_OUTBOX/%s", file_name);
    held->problem = problem_text(path, error);
    free(path);
}

/* ---- Examining ---- */

static int held_add_job(struct held_result *held, const struct left_file *left, enum suffix suffix,
                        int stem_length, struct error *error)
{
    const struct parent_task *parent = &held->parent;
    char *own_name = xstrndup(left->name, (size_t)stem_length);
    char *stem = *VEC_PUSH(&held->stems) = job_name_beside(parent->launch.job, own_name);
    free(own_name);
    strings_add(&held->file_names, left->name);
    struct job_file file = {
        .name = stem,
        .file_name = job_own_name(stem),
        .suffix = suffix,
        .text = left->text,
        .file = { .size = (uint32_t)left->text.len, .mode = 0600 },
        .writer = { .program = "task", .is_shell = parent->launch.is_env_from_shell },
        .cwd = parent->cwd,
        .is_whole = true,
    };
    if (parent->launch.spec->inherit_env && !parent->confining_site)
        file.environment = parent->launch.writer_env;
    struct job_save *save = *VEC_PUSH(&held->saves) = save_new(held->service, &file);
    return save_examine_left(save, parent, &held->left, error);
}

static bool held_has_list(const struct held_result *held, const struct left_file *left)
{
    VEC_FOREACH(save, &held->saves)
        if (save_left_list(*save) == left)
            return true;
    return false;
}

static void held_examine(uv_work_t *work)
{
    struct held_result *held = CONTAINER_OF(work, struct held_result, work);
    const struct left_file *first = held->left.files, *end = first + held->left.count;
    struct error error;
    enum suffix suffix;
    for (const struct left_file *left = first; left < end && !held->problem; left++) {
        int length = job_file_name_parse(left->name, &suffix, &error);
        if (strchr(left->name, '/') || strlen(left->name) > NAME_MAX ||
            file_name_is_draft(left->name)) {
            error_set(&error, EINVAL, "that is not the name of a file to submit");
            held_refuse(held, left->name, &error);
        } else if (length > 0 && held_add_job(held, left, suffix, length, &error)) {
            held_refuse(held, left->name, &error);
        }
    }
    for (const struct left_file *left = first; left < end && !held->problem; left++)
        if (job_file_name_parse(left->name, &suffix, &error) < 0 && !held_has_list(held, left))
            held_refuse(held, left->name, &error);
}

/* ---- Concluding ---- */

static bool name_is_taken(const struct held_result *held, const char *stem, uint64_t number,
                          char **name)
{
    struct error unused;
    free(*name);
    *name = number == 1 ? xstrdup(stem) : xasprintf("%s-%" PRIu64, stem, number);
    return job_check_name_free(held->service, *name, &unused) ||
           (number > 1 && strings_has(&held->stems, *name));
}

/* Doubling, then halving, finds the end of a million earlier ones in a few lookups. */
static char *name_choose(const struct held_result *held, const char *stem)
{
    char *name = NULL;
    uint64_t taken = 0, free_number = 1;
    for (; name_is_taken(held, stem, free_number, &name); free_number *= 2)
        taken = free_number;
    while (taken + 1 < free_number) {
        uint64_t middle = (taken + free_number) / 2;
        *(name_is_taken(held, stem, middle, &name) ? &taken : &free_number) = middle;
    }
    name_is_taken(held, stem, free_number, &name);
    return name;
}

static void held_name_jobs(struct held_result *held)
{
    struct pairs siblings = { 0 };
    struct error error;
    for (size_t i = 0; i < held->saves.count && !held->problem; i++) {
        const char *stem = held->stems.items[i];
        if (pairs_get(&siblings, stem)) {
            error_set(&error, EEXIST, "another file there would also be the job %s", stem);
            held_refuse(held, held->file_names.items[i], &error);
        }
        char *name = *VEC_PUSH(&held->parent.batch_names) = name_choose(held, stem);
        *VEC_PUSH(&siblings) = (struct pair){ xstrdup(stem), xstrdup(name) };
    }
    for (size_t i = 0; i < held->saves.count && !held->problem; i++)
        if (save_bind_left(held->saves.items[i], siblings.items[i].value, &siblings, &error))
            held_refuse(held, held->file_names.items[i], &error);
    pairs_free(&siblings);
}

static void held_conclude(struct held_result *held)
{
    struct service *service = held->service;
    bool is_current = core_worker_has_attempt(service->core, held->worker, held->id);
    if (is_current && !held->problem)
        held_name_jobs(held);
    struct outcome outcome = held->outcome;
    if (held->problem) {
        outcome.reason = REASON_OUTBOX;
        outcome.exit = 1;
        outcome.detail = held->problem;
    }
    worker_take_result(service, service_now_ms(service), held->worker, held->id, &outcome);
    struct task_info task;
    if (is_current && !held->problem &&
        core_task(service->core, held->id.run, held->id.task, &task) && task.state == STATE_DONE)
        VEC_FOREACH(save, &held->saves)
            save_impose(*save);
    store_then(service->store, STORE_COMMITTED, NULL, held_free, held);
}

static void held_results_advance(struct service *service)
{
    for (struct held_result *held;
         (held = STAILQ_FIRST(&service->held_results)) && held->is_ready;) {
        STAILQ_REMOVE_HEAD(&service->held_results, next);
        service->requests_open--;
        if (held->resume)
            held->resume(held->context);
        if (held->resume || service->state == SERVICE_CLOSED)
            held_free(held, 0, NULL);
        else
            held_conclude(held);
    }
    if (service->state != SERVICE_CLOSED)
        service_wake(service);
}

static void held_examined(uv_work_t *work, int status)
{
    struct held_result *held = CONTAINER_OF(work, struct held_result, work);
    held->is_ready = true;
    held_results_advance(held->service);
}

static void held_loaded(void *context, int status, const struct error *error)
{
    struct held_result *held = context;
    if (status) {
        held->problem = xasprintf("its outbox could not be submitted: %s", error->text);
        held_examined(&held->work, 0);
    } else {
        uv_queue_work(held->service->loop, &held->work, held_examine, held_examined);
    }
}

static struct held_result *held_add(struct service *service)
{
    struct held_result *held = xcalloc(1, sizeof *held);
    held->service = service;
    STAILQ_INSERT_TAIL(&service->held_results, held, next);
    service->requests_open++;
    return held;
}

void outbox_take_result(struct service *service, uint32_t worker, const struct message *result)
{
    struct held_result *held = held_add(service);
    held->worker = worker;
    held->id = result->attempt;
    held->outcome = result->outcome;
    held->outcome.detail = xstrdup(result->outcome.detail);
    struct left_file *files = xcalloc(result->left.count, sizeof *files);
    for (size_t i = 0; i < result->left.count; i++) {
        const struct left_file *left = &result->left.files[i];
        struct buf text = { 0 };
        buf_add(&text, left->text.data, left->text.len);
        files[i] = (struct left_file){ xstrdup(left->name), { buf_take(&text), left->text.len } };
    }
    held->left =
        (struct left_files){ xstrdup(result->left.folder ?: ""), files, result->left.count };
    parent_load(service, held->id, &held->parent, held_loaded, held);
}

void outboxes_then(struct service *service, void (*resume)(void *context), void *context)
{
    if (STAILQ_EMPTY(&service->held_results)) {
        resume(context);
        return;
    }
    struct held_result *held = held_add(service);
    held->resume = resume;
    held->context = context;
    held->is_ready = true;
}
