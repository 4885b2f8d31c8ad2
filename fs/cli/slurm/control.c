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
static int verb_write(const struct invocation *call, const struct slurm_task *task, bool is_whole,
                      const struct control *control)
{
    const char *job = task->row->job;
    char *path = is_whole || !task->row->array_id
                     ? xasprintf("jobs/%s/ctl", job)
                     : xasprintf("jobs/%s/tasks/%" PRId64 "/ctl", job, task->index);
    struct error error;
    /* A task that requeues itself may get SIGTERM before the answer, and take that for a failure.
     */
    if (text_equal(job, getenv("PILOTFS_JOB")))
        signal(SIGTERM, SIG_IGN);
    if (control->is_verbose)
        fprintf(stderr, "%s: Terminating job %" PRIu32 "\n", call->name,
                is_whole ? task->row->array_id ?: task->id : task->id);
    int status = remote_write(call->remote, path, bytes_of(control->verb), &error);
    free(path);
    if (status == -ENOENT || (status == -EINVAL && control->is_moot_once_ended))
        return EXIT_SUCCESS;
    return status < 0 ? slurm_fail(call, "%s", error.text) : EXIT_SUCCESS;
}

static bool row_passes(const struct job_listing *listing, const struct listed_row *row,
                       const struct control *control)
{
    struct slurm_task task = listing_task(listing, row, 0);
    return control->acts_on >> row->row.state & 1 && filter_passes(&control->filter, &task);
}

/* The rows from first up to end are those of one job. If it can, the job takes one verb for all. */
static int job_control(const struct invocation *call, const struct job_listing *listing,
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
    if (is_whole)
        return is_wanted ? verb_write(call, &task, true, control) : EXIT_SUCCESS;
    int status = EXIT_SUCCESS;
    for (const struct listed_row *row = first; row < end; row++) {
        for (uint32_t i = 0; i <= row->row.more && !status && row_passes(listing, row, control);
             i++) {
            task = listing_task(listing, row, i);
            status = verb_write(call, &task, false, control);
        }
    }
    return status;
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
    for (size_t end = listing.rows.count, first; end && !status; end = first) {
        for (first = end - 1; first && text_equal(rows[first - 1].row.job, rows[first].row.job);)
            first--;
        status = job_control(call, &listing, rows + first, rows + end, control);
    }
    listing_free(&listing);
    return status;
}
