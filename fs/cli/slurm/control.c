/* Turns Slurm's ids into the ctl files of jobs and tasks, and writes a verb to each. */
#include "fs/cli/slurm/internal.h"

#include <signal.h>

int ids_sort(struct invocation *call, char *const *words, struct strings *own)
{
    struct strings ids = { 0 };
    int status = EXIT_SUCCESS;
    for (; words && *words; words++) {
        size_t before = ids.count;
        commas_split(*words, &ids);
        if (ids.count == before) /* an unset variable must not come to mean every job */
            status = slurm_fail(call, "Invalid job id %s", *words);
    }
    VEC_FOREACH(id, &ids) {
        size_t foreign = call->foreign_ids.count;
        if (slurm_id_is_ours(strtoull(*id, NULL, 10)) && strchr(*id, '.'))
            status = slurm_fail(
                call, "%s is a step, which is not supported by pilotfs: signal its srun", *id);
        else if (!ids_read(call, *id))
            status = slurm_fail(call, "Invalid job id %s", *id);
        else if (call->foreign_ids.count == foreign)
            strings_add(own, *id);
    }
    strings_free(&ids);
    return status ?: block_protect(call);
}

/* A job that has gone since it was listed needs nothing more. */
static void on_verb_written(void *context, int status, const char *name, const struct error *error)
{
    struct invocation *call = context;
    if (status < 0 && status != -ENOENT && !text_equal(call->refusal, error->text)) {
        slurm_fail(call, "%s", error->text);
        string_replace(&call->refusal, error->text);
    }
    call->is_away |= status == -ENOTCONN;
}

static void on_moot_verb_written(void *call, int status, const char *name,
                                 const struct error *error)
{
    on_verb_written(call, status == -EINVAL ? 0 : status, name, error);
}

static void verb_write(struct invocation *call, const struct slurm_task *task, bool is_whole,
                       const struct control *control)
{
    const char *job = task->row->job;
    char *path = is_whole || !task->row->array_id
                     ? xasprintf("jobs/%s/ctl", job)
                     : xasprintf("jobs/%s/tasks/%" PRId64 "/ctl", job, task->index);
    /* A task that requeues itself may get SIGTERM before the answer, and take that for a failure.
     */
    if (text_equal(job, getenv("PILOTFS_JOB")))
        signal(SIGTERM, SIG_IGN);
    if (control->is_verbose)
        fprintf(stderr, "%s: Terminating job %" PRIu32 "\n", call->name,
                is_whole ? task->row->array_id ?: task->id : task->id);
    remote_write_soon(call->remote, path, bytes_of(control->verb),
                      control->is_moot_once_ended ? on_moot_verb_written : on_verb_written, call);
    free(path);
}

static bool row_passes(const struct job_listing *listing, const struct listed_row *row,
                       const struct control *control)
{
    struct slurm_task task = listing_task(listing, row, 0);
    return control->acts_on >> row->row.state & 1 && filter_passes(&control->filter, &task);
}

/* The rows from first up to end are those of one job. If it can, the job takes one verb for all. */
static void job_control(struct invocation *call, const struct job_listing *listing,
                        const struct listed_row *first, const struct listed_row *end,
                        const struct control *control)
{
    const struct slurm_target *target = call->question.targets.items;
    bool is_whole =
        !call->ids_given || (target->index == NO_INDEX && target->id == first->row.array_id);
    bool is_wanted = false;
    for (const struct listed_row *row = first; row < end; row++) {
        bool passes = row_passes(listing, row, control);
        is_wanted |= passes;
        is_whole &= passes || !(control->acts_on >> row->row.state & 1);
    }
    struct slurm_task task = listing_task(listing, first, 0);
    if (is_whole && is_wanted)
        verb_write(call, &task, true, control);
    for (const struct listed_row *row = first; row < end && !is_whole; row++) {
        for (uint32_t i = 0;
             i <= row->row.more && !call->is_away && row_passes(listing, row, control); i++) {
            task = listing_task(listing, row, i);
            verb_write(call, &task, false, control);
        }
    }
}

/* From the last job back, so that what waits does not start as what runs is cancelled. */
int control_apply(struct invocation *call, const char *id, struct control *control)
{
    call->question.targets.count = call->ids_given = 0;
    call->question.ended_since_ms = id ? 0 : NEVER_MS;
    ids_read(call, id);
    struct job_listing listing;
    int status = listing_fetch(call, &listing);
    const struct listed_row *rows = listing.rows.items;
    control->states_seen = 0;
    VEC_FOREACH(row, &listing.rows)
        control->states_seen |= 1U << slurm_state_of(&row->row);
    for (size_t end = listing.rows.count, first; end && !status && !call->is_away; end = first) {
        for (first = end - 1; first && text_equal(rows[first - 1].row.job, rows[first].row.job);)
            first--;
        job_control(call, &listing, rows + first, rows + end, control);
    }
    listing_free(&listing);
    return status;
}

int control_finish(struct invocation *call)
{
    if (call->remote)
        remote_finish_changes(call->remote);
    return call->refusal ? EXIT_FAILURE : EXIT_SUCCESS;
}
