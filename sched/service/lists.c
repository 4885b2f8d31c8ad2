/*
 * The work on lists that the core cannot do: comparing a job's list with its file, for a check or
 * for `update`, and pairing two lists for after_each. Each reads lists on the store's thread,
 * compares them in the pool, and tells the core on the loop.
 */
#include "sched/service/private.h"

/* ---- Comparing ---- */

struct kept_list {
    uint64_t run;
    bool may_renumber;
    struct buf text;
    char *job;
    struct job_spec spec;
};

struct list_comparison {
    struct service *service;
    VEC(struct kept_list) lists;
    void (*compare)(struct list_comparison *comparison);
    void (*conclude)(struct list_comparison *comparison);
    uv_work_t work;
    int status;
    struct error error;
};

struct list_loading {
    struct journal *journal;
    struct kept_list *list;
};

static int list_take_source(void *context, const struct source *source)
{
    struct list_loading *loading = context;
    struct error unused; /* the core has it as valid, so only the journal can fail */
    int status =
        source_parse_stored(loading->journal, source, ALL_TASKS, &loading->list->spec, &unused);
    if (!status)
        loading->list->job = xstrdup(source->name);
    return status;
}

static int comparison_read(void *context, struct journal *journal)
{
    struct list_comparison *comparison = context;
    int status = 0;
    VEC_FOREACH(list, &comparison->lists) {
        struct list_loading loading = { journal, list };
        status = status ?: journal_source(journal, list->run, list_take_source, &loading);
        status = status ?: journal_list(journal, list->run, &list->text);
    }
    return status;
}

static void comparison_work(uv_work_t *work)
{
    struct list_comparison *comparison = CONTAINER_OF(work, struct list_comparison, work);
    if (!comparison->status)
        comparison->compare(comparison);
}

static void comparison_worked(uv_work_t *work, int status)
{
    struct list_comparison *comparison = CONTAINER_OF(work, struct list_comparison, work);
    struct service *service = comparison->service;
    service->requests_open--;
    comparison->conclude(comparison);
    service_wake(service);
}

static void comparison_has_read(void *context, int status, const struct error *error)
{
    struct list_comparison *comparison = context;
    if (status)
        comparison->status =
            error_set(&comparison->error, -status,
                      "a list cannot be read from the state directory: %s", error->text);
    uv_queue_work(comparison->service->loop, &comparison->work, comparison_work, comparison_worked);
}

static void comparison_start(struct list_comparison *comparison)
{
    comparison->service->requests_open++;
    store_read(service_store(comparison->service), comparison_read, comparison_has_read,
               comparison);
}

static void comparison_free(struct list_comparison *comparison)
{
    VEC_FOREACH(list, &comparison->lists) {
        buf_free(&list->text);
        job_spec_free(&list->spec);
        free(list->job);
    }
    free(comparison->lists.items);
}

/* ---- Two lists ---- */

struct pair_work {
    struct list_comparison comparison;
    uint64_t ticket;
    struct task_pairs pairs;
};

static void pair_compare(struct list_comparison *comparison)
{
    struct pair_work *pair = CONTAINER_OF(comparison, struct pair_work, comparison);
    struct paired_list lists[2];
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const struct kept_list *kept = &comparison->lists.items[i];
        lists[i] = (struct paired_list){ kept->job, buf_bytes(&kept->text), &kept->spec.grid };
    }
    comparison->status = lists_pair(&lists[0], &lists[1], &pair->pairs, &comparison->error);
}

static void pair_conclude(struct list_comparison *comparison)
{
    struct pair_work *pair = CONTAINER_OF(comparison, struct pair_work, comparison);
    struct service *service = comparison->service;
    uint64_t run = comparison->lists.items[0].run;
    struct job_info job;
    if (core_lists_pair(service->core, service_now_ms(service), run, pair->ticket, pair->pairs,
                        comparison->status ? comparison->error.text : NULL) &&
        comparison->status && core_run(service->core, run, &job))
        job_refuse(service, job.name, job.suffix, &comparison->error);
    comparison_free(comparison);

    free(pair);
}

void lists_pair_runs(struct service *service, const struct effect *effect)
{
    struct job_info followed;
    if (service->state != SERVICE_RUNNING ||
        !core_run(service->core, effect->pairing.followed_run, &followed))
        return;
    struct pair_work *pair = xmalloc(sizeof *pair);
    *pair = (struct pair_work){
        .comparison = { .service = service, .compare = pair_compare, .conclude = pair_conclude },
        .ticket = effect->pairing.ticket,

    };
    VEC_PUSH(&pair->comparison.lists)->run = effect->attempt.run;
    VEC_PUSH(&pair->comparison.lists)->run = followed.run;
    comparison_start(&pair->comparison);
}

/* ---- Lists and their file ---- */

struct list_rereading {
    struct list_comparison comparison;
    char *path;
    struct each_line_file file;
    VEC(struct list_reading) readings; /* one for each list */

    bool is_update, may_drop;
    service_done_fn *done;
    void *context;
};

static int reading_make(struct list_rereading *rereading, struct kept_list *kept,
                        struct list_reading *reading, struct error *error)
{
    struct each_line_file *file = &rereading->file;
    struct job_spec *spec = &kept->spec;
    reading->may_be_cut = file->may_be_cut;
    reading->digest = file->digest;
    reading->file = file->identity;
    struct buf rows = { 0 };
    struct bytes lines;
    int status = list_file_lines(spec, rereading->path, file, &rows, &lines, error);
    status = status
                 ?: list_edit_make(buf_bytes(&kept->text), lines, grid_size(&spec->grid),
                                   kept->may_renumber, &reading->edit, error);
    buf_free(&rows);
    if (status)
        return status;
    job_spec_set_item_count(spec, reading->edit.lines);
    status = job_spec_classify(spec, kept->job, buf_bytes(&reading->edit.text), error);
    reading->classes = spec->classes;
    return status;
}

static void rereading_compare(struct list_comparison *comparison)
{
    struct list_rereading *rereading = CONTAINER_OF(comparison, struct list_rereading, comparison);
    comparison->status =
        list_file_read(&comparison->lists.items->spec, rereading->path,
                       comparison->service->mount_path, &rereading->file, &comparison->error);
    for (size_t i = 0; i < comparison->lists.count && !comparison->status; i++)
        comparison->status = reading_make(rereading, &comparison->lists.items[i],
                                          &rereading->readings.items[i], &comparison->error);
}

static void rereading_add(void *context, const struct list_info *list)
{
    struct list_rereading *rereading = context;
    string_replace(&rereading->path, list->path);
    bool may_renumber = list->may_renumber && (!rereading->is_update || list->is_cut);
    *VEC_PUSH(&rereading->comparison.lists) =
        (struct kept_list){ list->run, .may_renumber = may_renumber };
    *VEC_PUSH(&rereading->readings) =
        (struct list_reading){ .run = list->run, .ticket = list->ticket };
}

static struct list_rereading *rereading_new(struct service *service,
                                            void (*conclude)(struct list_comparison *))
{
    struct list_rereading *rereading = xcalloc(1, sizeof *rereading);
    rereading->comparison = (struct list_comparison){ .service = service,
                                                      .compare = rereading_compare,
                                                      .conclude = conclude };
    return rereading;
}

static void rereading_free(struct list_rereading *rereading)
{
    comparison_free(&rereading->comparison);
    VEC_FOREACH(reading, &rereading->readings)
        list_edit_free(&reading->edit);
    free(rereading->readings.items);
    buf_free(&rereading->file.text);
    free(rereading->path);
    free(rereading);
}

/* Beginning a new attempt takes a dropped task's output out of its job's joined output. */
static void reading_store(struct service *service, const struct list_reading *reading)
{
    struct writes *writes = store_writes(service->store);
    writes_put_list(writes, reading->run, buf_bytes(&reading->edit.text), reading->edit.lines);
    VEC_FOREACH(task, &reading->edit.dropped)
        writes_begin_attempt(writes, core_next_attempt(service->core, reading->run, *task));
    launches_forget_job(service, run_job(reading->run));
    commit_expect(service);
}

static void check_conclude(struct list_comparison *comparison)
{
    struct list_rereading *rereading = CONTAINER_OF(comparison, struct list_rereading, comparison);
    struct service *service = comparison->service;
    struct list_reading *reading = rereading->readings.items;
    reading->problem = comparison->status ? comparison->error.text : NULL;
    if (rereading->file.changed_ms)
        reading->changed_ms = service_core_ms(service, rereading->file.changed_ms);
    reading->precision_ms = rereading->file.precision_ms;
    reading->creator = creator_last(service, rereading->path);
    if (service->state == SERVICE_RUNNING &&
        core_list_check(service->core, service_now_ms(service), reading))
        reading_store(service, reading);
    rereading_free(rereading);
}

void lists_check(struct service *service, uint64_t run)
{
    struct list_info list;
    if (service->state != SERVICE_RUNNING || !core_list(service->core, run, &list))
        return;
    struct list_rereading *rereading = rereading_new(service, check_conclude);
    rereading_add(rereading, &list);
    comparison_start(&rereading->comparison);
}

static struct bytes list_item(const struct kept_list *kept, uint32_t task, struct buf *room)
{
    struct item_reader reader = { .rest = buf_bytes(&kept->text) };
    struct bytes line = { 0 };
    uint32_t position = task / grid_size(&kept->spec.grid);
    for (uint32_t at = 0; at <= position && item_reader_next(&reader, &line); at++)
        continue;
    return line_item(line, room);
}

static int update_check_drops(const struct core *core, const struct list_reading *reading,
                              const struct kept_list *kept, struct error *error)
{
    uint32_t count = 0, first = 0;
    VEC_FOREACH(task, &reading->edit.dropped) {
        struct task_info info;
        if (core_task(core, reading->run, *task, &info) && info.state == STATE_DONE && !count++)
            first = *task;
    }
    struct job_info job;
    if (!count || !core_run(core, reading->run, &job))
        return 0;
    struct buf room = { 0 };
    struct bytes item = list_item(kept, first, &room);
    error_set(error, EINVAL,
              "the list no longer has %" PRIu32 " task%s of job %s that %s done, such as "
              "'%.*s'; `update drop` lets %s go",
              count, plural(count), job.name, count == 1 ? "is" : "are", (int)MIN(item.len, 100),
              item.data, count == 1 ? "it" : "them");
    buf_free(&room);
    return -EINVAL;
}

static int update_check(const struct list_rereading *rereading, struct error *error)
{
    const struct list_comparison *comparison = &rereading->comparison;
    if (comparison->status) {
        *error = comparison->error;
        return comparison->status;
    }
    if (rereading->readings.items->may_be_cut)
        return error_set(error, EINVAL,
                         "%s may be incomplete: it ends on a multiple of 4,096 bytes, with no "
                         "newline; if it is whole, add one",
                         rereading->path);
    int status = service_check_intake(comparison->service, error);
    for (size_t i = 0; i < comparison->lists.count && !status && !rereading->may_drop; i++)
        status = update_check_drops(comparison->service->core, &rereading->readings.items[i],
                                    &comparison->lists.items[i], error);
    return status;
}

static bool update_is_current(const struct list_rereading *rereading)
{
    VEC_FOREACH(reading, &rereading->readings) {
        struct list_info list;
        if (!core_list(rereading->comparison.service->core, reading->run, &list) ||
            list.ticket != reading->ticket)
            return false;
    }
    return true;
}

static void update_conclude(struct list_comparison *comparison)
{
    struct list_rereading *rereading = CONTAINER_OF(comparison, struct list_rereading, comparison);
    struct service *service = comparison->service;
    if (!update_is_current(rereading)) {
        lists_update(service, run_job(comparison->lists.items->run), rereading->may_drop,
                     rereading->done, rereading->context);
        rereading_free(rereading);
        return;
    }
    struct error error;
    int status = update_check(rereading, &error);
    if (!status) {
        core_lists_update(service->core, service_now_ms(service), rereading->readings.items,
                          rereading->readings.count);
        VEC_FOREACH(reading, &rereading->readings)
            reading_store(service, reading);
        service_wake(service);
    }
    rereading->done(rereading->context, status, &error);
    rereading_free(rereading);
}

void lists_update(struct service *service, uint32_t id, bool may_drop, service_done_fn *done,
                  void *context)
{
    struct job_info job;
    struct list_info list;
    struct error error;
    int status = service_check_intake(service, &error) ?: job_find(service, id, &job, &error);
    if (!status && !core_list(service->core, job.run, &list))
        status = error_set(&error, EINVAL,
                           "only a valid, whole job with each_line or each_row has a list to read "
                           "again; write its file again instead");
    if (status) {
        done(context, status, &error);
        return;
    }
    struct list_rereading *rereading = rereading_new(service, update_conclude);
    rereading->is_update = true;
    rereading->may_drop = may_drop;
    rereading->done = done;
    rereading->context = context;
    core_list_followers(service->core, job.run, rereading_add, rereading);
    comparison_start(&rereading->comparison);
}
