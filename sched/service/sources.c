/* From a stored source to a spec and a submission: alike for new and restored jobs. */
#include "sched/service/private.h"

void pairs_set_all(struct pairs *list, const struct pairs *more)
{
    if (more)
        VEC_FOREACH(pair, more)
            pairs_set(list, pair->name, pair->value);
}

int source_parse_as(const struct source *source, const struct pairs *task_changes, bool is_new,
                    struct job_spec *spec, struct error *error)
{
    struct pairs changes = { 0 };
    pairs_set_all(&changes, &source->changes);
    pairs_set_all(&changes, task_changes);
    int status = (is_new ? job_spec_parse : job_spec_parse_stored)(source->suffix, source->text,
                                                                   &changes, spec, error);
    pairs_free(&changes);
    if (!status) {
        spec->needs.depth = source->depth;
        job_spec_resolve(spec, source->name ?: "");
    }
    if (!status && source->item_count)
        job_spec_set_item_count(spec, source->item_count);
    return status;
}

int source_parse(const struct source *source, const struct pairs *task_changes,
                 struct job_spec *spec, struct error *error)
{
    return source_parse_as(source, task_changes, false, spec, error);
}

int source_parse_stored(struct journal *journal, const struct source *source, uint32_t task,
                        struct job_spec *spec, struct error *error)
{
    struct pairs own = { 0 };
    int status = task == ALL_TASKS ? 0 : journal_changes(journal, source->run, task, &own);
    if (status)
        *error = *journal_error(journal);
    else
        status = source_parse(source, &own, spec, error);
    pairs_free(&own);
    return status;
}

static int64_t source_date_ms(const struct service *service, const struct source *source,
                              const struct slurm_date *date)
{
    if (!date->is_set)
        return 0;
    int64_t wall_ms = service_wall_ms(service, source->submitted_ms);
    return (source->submitted_ms + slurm_date_ms(date, wall_ms, false) - wall_ms) ?: 1;
}

void source_submit(struct service *service, const struct source *source,
                   const struct job_spec *spec, const struct each_line_file *list)
{
    char *list_path = !source->problem && spec->each_line && !source->has_own_list
                          ? path_from(source->cwd, spec->each_line, service->mount_path)
                          : NULL;
    struct submission submission = {
        .run = source->run,
        .previous = source->previous,
        .name = source->name,
        .suffix = source->suffix,
        .file = source->file,
        .submitted_ms = source->submitted_ms,
        .slurm_id = source->slurm_id,
        .writer = source->writer,
        .parent = source->parent,
        .cwd = source->cwd,
        .spec = source->problem ? NULL : spec,
        .text = source->text,
        .problem = source->problem,
        .is_whole = source->is_whole,
        .list = { source->item_count || (!source->problem && spec->grid.count), source->is_list_cut,
                  list_path, list ? list->digest : 0, list ? list->identity : 0 },
    };
    if (submission.spec) {
        submission.begin_ms = source_date_ms(service, source, &spec->start.begin);
        submission.deadline_ms = source_date_ms(service, source, &spec->start.deadline);
    }
    resubmissions_note(service, source);
    struct buf labels = { 0 };
    labels_encode(service, source, spec, &labels);
    labels_keep(service, run_job(source->run), &labels);
    creators_note(service, source, submission.spec, list_path);
    core_job_put(service->core, service_now_ms(service), &submission);
    free(list_path);
}

/* Jobs that were stored before writers were noted have a directory, but no program. */
bool source_writer_is_hidden(const struct source *source)
{
    return !source->writer.program && !source->cwd;
}

bool job_spec_inherits(const struct job_spec *spec)
{
    return spec->inherit_env || spec->inherit_only.count;
}

char *source_environment_origin(const struct source *source, const struct job_spec *spec)
{
    const char *program = source->writer.program;
    if (!job_spec_inherits(spec) || source_writer_is_hidden(source))
        return xstrdup("worker");
    if (!program)
        return xstrdup("writer");
    return xasprintf("%s %s, as it started", source->writer.is_shell ? "shell" : "program",
                     program);
}
