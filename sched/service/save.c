/* Saving a job's file: parse it, commit its source, and only then tell the core. */
#include "sched/service/private.h"

/* A longer text is parsed off the loop. */
#define MAX_QUICK_BYTES (64 * KIB)

#define KEPT_BYTES MIB
#define QUOTED_BYTES 200
#define CUT_NOTE "\n# pilotfs refused this list, and dropped the rest of it."

/* ---- A long command list that is not valid ---- */

static struct bytes line_at(struct bytes text, int number)
{
    const char *start = text.data, *end = text.data + text.len, *stop;
    while ((stop = memchr(start, '\n', (size_t)(end - start))) && --number > 0)
        start = stop + 1;
    return (struct bytes){ start, (size_t)((stop ?: end) - start) };
}

/*
 * Only its start is kept, and the line at fault. A note ends it, so that mending what is left does
 * not run a part of the list for the whole. False if it is short enough to keep.
 */
static bool refused_list_cut(struct bytes text, size_t replaced_bytes, struct error *error,
                             struct buf *kept)
{
    /* An append or an edit may hold the only copy of the file that it replaces. */
    size_t room = replaced_bytes + KEPT_BYTES;
    if (text.len <= room)
        return false;
    const char *last_break = memrchr(text.data, '\n', room);
    buf_add(kept, text.data, last_break ? (size_t)(last_break - text.data) : room);
    buf_printf(kept, CUT_NOTE " It had %zu bytes.\n", text.len);
    if (error->line) {
        struct bytes line = line_at(text, error->line);
        buf_printf(kept, "# Line %d began: ", error->line);
        buf_add_escaped(kept, (struct bytes){ line.data, MIN(line.len, QUOTED_BYTES) });
        buf_puts(kept, "\n");
    }
    struct error cause = *error;
    error_at(error, cause.line, EINVAL, "%s (only the first %siB of the list are kept)", cause.text,
             size_word((int64_t)room).text);
    return true;
}

static int refused_list_check(struct bytes text, struct error *error)
{
    if (!memmem(text.data, text.len, CUT_NOTE, strlen(CUT_NOTE)))
        return 0;
    return error_set(error, EINVAL,
                     "this is only the start of a list that was refused: write all of it again");
}

/* ---- One save ---- */

struct job_save {
    struct job_request request;
    struct source source; /* its strings are those below */
    char *name, *program, *cwd, *problem, *file_name;
    struct buf environment;
    struct each_line_file each_line;

    bool is_start_chosen;
    struct pairs siblings;
    size_t replaced_bytes; /* the size of the file that it is written over */
    struct buf kept_text;  /* of a list that is refused */

    const struct parent_task
        *parent;                   /* NULL unless it confines the job, or left it in its outbox */
    struct parent_task *confiner;  /* the same, if it is this save's own */
    const struct left_files *left; /* that outbox, or NULL */
    const struct left_file *left_list;

    bool has_spec;
    struct job_spec spec;
    int verdict; /* on the text, which is saved whatever this is */
    struct error error;
    uv_work_t work;
    UT_hash_handle hh;
};

bool save_has_name(const struct service *service, const char *name)
{
    struct job_save *save;
    HASH_FIND_STR(service->saves, name, save);
    return save != NULL;
}

void save_free(struct job_save *save)
{
    if (save->has_spec)
        job_spec_free(&save->spec);
    pairs_free(&save->source.changes);
    buf_free(&save->environment);
    buf_free(&save->each_line.text);
    free(save->name);
    free(save->program);
    free(save->cwd);
    free(save->problem);
    free(save->file_name);
    pairs_free(&save->siblings);
    buf_free(&save->kept_text);
    if (save->confiner)
        parent_free(save->confiner);
    free(save->confiner);
    free(save);
}

static void save_end(struct job_save *save, int status, const struct error *error)
{
    request_end(&save->request, status, error);
    save_free(save);
}

static void save_refuse(struct job_save *save, int status, const struct error *error)
{
    job_refuse(save->request.service, save->name, save->source.suffix, error);
    save_end(save, status, error);
}

static void save_committed(void *context, int status, const struct error *error)
{
    struct job_save *save = context;
    struct service *service = save->request.service;
    HASH_DEL(service->saves, save);
    if (status) {
        save_refuse(save, status, error);
        return;
    }
    changed_tasks_forget_job(service, save->request.job);
    source_submit(service, &save->source, &save->spec, &save->each_line);
    if (save->source.is_whole)
        job_report_problem(service, save->request.job);
    save_end(save, save->verdict, &save->error);
}

static bool save_is_confined(const struct job_save *save)
{
    return save->parent && save->parent->confining_site;
}

static void save_bind(struct job_save *save, const struct pairs *siblings)
{
    if (!save->verdict && save->file_name)
        save->verdict = dependencies_bind(save->request.service, siblings, &save->spec,
                                          &save->source.changes, &save->error);
    if (!save->verdict && save_is_confined(save))
        save->verdict = parent_check_dependencies(save->parent, &save->spec, &save->error);
}

static void save_complete_source(struct job_save *save)
{
    struct service *service = save->request.service;
    struct source *source = &save->source;
    if (!save->verdict)
        save->verdict =
            creator_check_order(service, source, &save->spec, &save->error)
                ?: list_file_adopt(service, source, &save->spec, &save->each_line, &save->error);
    if (save->verdict) {
        char *file_name = xasprintf("%s%s", save->name, suffix_text(source->suffix));
        source->problem = save->problem = problem_text(file_name, &save->error);
        free(file_name);
    }
    source->slurm_id = core_new_slurm_ids(service_edit_core(service),
                                          save->verdict ? 1 : indexes_size(&save->spec.indexes));
}

static void save_propose(struct job_save *save)
{
    struct service *service = save->request.service;
    save_bind(save, &save->siblings);
    /* A helper script is no job, and as an invalid job a confined one would keep unchecked keys. */
    if (save->verdict == -EPERM || (save->verdict && save->confiner)) {
        save_committed(save, save->confiner ? -EACCES : -EPERM, &save->error);
        return;
    }
    save_complete_source(save);
    writes_put_source(store_writes(service->store), &save->source, save_committed, save);
    service_wake(service);
}

/* The file of the outbox that the job's list is, or NULL. */
static const struct left_file *save_find_left_list(const struct job_save *save)
{
    const char *path = save->spec.each_line;
    if (!path || !save->left)
        return NULL;
    size_t len = strlen(save->left->folder);
    if (text_starts(path, save->left->folder) && path[len] == '/')
        path += len + 1;
    else if (text_starts(path, "./"))
        path += 2;
    for (size_t i = 0; i < save->left->count; i++)
        if (text_equal(save->left->files[i].name, path))
            return &save->left->files[i];
    return NULL;
}

static void save_confine(struct job_save *save)
{
    const char *site = save->parent->confining_site;
    if (!save->spec.needs.sites.count) {
        char *quoted = xasprintf(strchr(site, '"') ? "'%s'" : "\"%s\"", site);
        pairs_set(&save->source.changes, "site", quoted);
        strings_add(&save->spec.needs.sites, site);
        free(quoted);
    }
    save->verdict =
        parent_check_job(save->parent, &save->spec, save_find_left_list(save), &save->error);
}

static void save_parse(struct job_save *save)
{
    if (save->source.suffix == SUFFIX_CMDS)
        save->verdict = refused_list_check(save->source.text, &save->error);
    if (save->source.suffix == SUFFIX_SH && job_folder_length(save->name))
        save->verdict = folder_script_check(save->source.text, &save->error);
    if (!save->verdict)
        save->verdict = source_parse_as(&save->source, NULL, true, &save->spec, &save->error);
    save->has_spec = !save->verdict;
    if (save->has_spec && save_is_confined(save))
        save_confine(save);
}

static bool path_is_relative(const char *path)
{
    return path && *path != '/';
}

/* Chooses the job's directory, and checks the paths that start there. It blocks. */
static void save_choose_directory(struct job_save *save)
{
    const struct service *service = save->request.service;
    if (service_is_in_mount(service, save->cwd)) {
        char *start = NULL;
        if (!save->source.writer.is_shell)
            start = writer_starting_directory(service->mount_path, &save->environment,
                                              save->is_start_chosen);
        /* A path in the mount is kept only to be left by "..": the next mount may be elsewhere. */
        if (start ||
            !(path_is_relative(save->spec.cwd) || path_is_relative(save->spec.each_line))) {
            free(save->cwd);
            save->source.cwd = save->cwd = start;
        }
    }
    if (!save->cwd && path_is_relative(save->spec.each_line))
        save->verdict = path_refuse_relative(job_spec_list_key(&save->spec), save->spec.each_line,
                                             &save->error);
    else
        save->verdict = job_paths_check(&save->spec, save->cwd, service->mount_path, &save->error);
}

static bool save_needs_disk(const struct job_save *save)
{
    return save->spec.each_line || job_spec_has_paths(&save->spec) ||
           service_is_in_mount(save->request.service, save->cwd);
}

static void save_read_list(struct job_save *save)
{
    save->left_list = save_find_left_list(save);
    save->source.has_own_list = save->left_list;
    if (save->left_list)
        buf_add(&save->each_line.text, save->left_list->text.data, save->left_list->text.len);
    list_file_prepare(save->request.service, &save->source, &save->spec, &save->each_line,
                      &save->error);
}

static void save_work(uv_work_t *work)
{
    struct job_save *save = CONTAINER_OF(work, struct job_save, work);
    if (!save->has_spec)
        save_parse(save);
    if (!save->verdict)
        save_choose_directory(save);
    if (!save->verdict && save->spec.each_line)
        save_read_list(save);
    if (save->verdict &&
        refused_list_cut(save->source.text, save->replaced_bytes, &save->error, &save->kept_text)) {
        save->source.text = buf_bytes(&save->kept_text);
        save->source.file.size = save->kept_text.len;
    }
}

static void save_worked(uv_work_t *work, int status)
{
    save_propose(CONTAINER_OF(work, struct job_save, work));
}

static int save_number_run(struct job_save *save, struct error *error)
{
    struct service *service = save->request.service;
    struct job_info job;
    service_job_make_way(service, save->request.job, save->source.writer.process);
    if (!core_job(service->core, save->request.job, &job)) {
        save->source.run = run_first(save->request.job);
        return job_check_name_free(service, save->name, error);
    }
    save->source.run = job.run + 1;
    save->source.previous = job.next_previous;
    save->replaced_bytes = job.file.size;
    if (run_job(save->source.run) != job.id)
        return error_set(error, EOVERFLOW, "it has been written too many times: remove it first");
    int status = job_check_replaceable(&job, error);
    if (!status && strcmp(job.name, save->name) != 0)
        status = job_check_name_free(service, save->name, error);
    return status;
}

static void save_examine(struct job_save *save)
{
    bool is_quick = save->source.text.len <= MAX_QUICK_BYTES;
    if (is_quick)
        save_parse(save);
    if (!is_quick || (save->has_spec && save_needs_disk(save)))
        uv_queue_work(save->request.service->loop, &save->work, save_work, save_worked);
    else
        save_propose(save);
}

static void save_know_confiner(void *context, int status, const struct error *error)
{
    struct job_save *save = context;
    if (status) {
        save_committed(save, status, error);
        return;
    }
    string_replace(&save->cwd, save->confiner->cwd);
    save->source.cwd = save->cwd;
    save_examine(save);
}

static void save_start(struct job_request *request)
{
    struct job_save *save = CONTAINER_OF(request, struct job_save, request);
    struct service *service = request->service;
    struct error error;
    int status = service_check_intake(service, &error);
    if (!status)
        status = save_number_run(save, &error);
    if (status) {
        save_refuse(save, status, &error);
        return;
    }
    HASH_ADD_KEYPTR(hh, service->saves, save->name, strlen(save->name), save);
    save->source.submitted_ms = service_now_ms(service);
    if (save->confiner)
        parent_load(service, save->source.parent, save->confiner, save_know_confiner, save);
    else
        save_examine(save);
}

struct job_save *save_new(struct service *service, const struct job_file *file)
{
    struct job_save *save = xcalloc(1, sizeof *save);
    save->request =
        (struct job_request){ .service = service, .job = file->id, .start = save_start };
    save->name = xstrdup(file->name);
    save->program = xstrdup(file->writer.program);
    save->cwd = xstrdup(file->cwd);
    save->file_name = file->file_name ? job_name_beside(file->name, file->file_name) : NULL;
    save->is_start_chosen = file->is_start_chosen;
    if (file->siblings)
        VEC_FOREACH(sibling, file->siblings)
            *VEC_PUSH(&save->siblings) =
                (struct pair){ job_name_beside(file->name, sibling->name),
                               job_name_beside(file->name, sibling->value) };
    buf_add(&save->environment, file->environment.data, file->environment.len);
    save->source = (struct source){
        .name = save->name,
        .suffix = file->suffix,
        .file = file->file,
        .writer = { file->writer.process, save->program, file->writer.is_shell },
        .cwd = save->cwd,
        .text = file->text,
        .environment = buf_bytes(&save->environment),
        .is_whole = file->is_whole,
        .submitted_as = text_equal(save->file_name, file->name) ? NULL : save->file_name,
    };
    pairs_set_all(&save->source.changes, file->changes);
    return save;
}

void service_job_save(struct service *service, const struct job_file *file, service_done_fn *done,
                      void *context)
{
    struct job_save *save = save_new(service, file);
    save->request.done = done;
    save->request.context = context;
    source_find_parent(service, file->scope, &save->source, &save->environment);
    if (file->scope.job)
        save->parent = save->confiner = xcalloc(1, sizeof *save->confiner);
    save->source.environment = buf_bytes(&save->environment);
    request_add(&save->request);
}

/* ---- A job from an outbox, which goes to the core and the store at once ---- */

int save_examine_left(struct job_save *save, const struct parent_task *parent,
                      const struct left_files *left, struct error *error)
{
    save->parent = parent;
    save->left = left;
    save->source.parent = parent->id;
    save->source.depth = parent->depth;
    save_work(&save->work);
    if (!save->verdict)
        save->verdict = list_file_verdict(&save->spec, &save->each_line, &save->error);
    *error = save->error;
    return save->verdict;
}

const struct left_file *save_left_list(const struct job_save *save)
{
    return save->left_list;
}

int save_bind_left(struct job_save *save, const char *name, const struct pairs *siblings,
                   struct error *error)
{
    string_replace(&save->name, name);
    save->source.name = save->name;
    save->source.submitted_as = text_equal(save->file_name, name) ? NULL : save->file_name;
    save_bind(save, siblings);
    *error = save->error;
    return save->verdict;
}

void save_impose(struct job_save *save)
{
    struct service *service = save->request.service;
    struct source *source = &save->source;
    source->run = run_first(service_new_job_id(service));
    source->submitted_ms = service_now_ms(service);
    source->file.mtime_ns = service_wall_ms(service, source->submitted_ms) * MILLISECOND_NS;
    save_complete_source(save);
    writes_impose_source(store_writes(service->store), source);
    source_submit(service, source, &save->spec, &save->each_line);
    job_report_problem(service, run_job(source->run));
}
