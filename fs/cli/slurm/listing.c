/* Asking the scheduler for rows. */
#include "fs/cli/slurm/internal.h"

#include "schema/slurm.h"

#define QUESTION_TARGETS 4096

static int target_compare(const void *a, const void *b)
{
    const struct slurm_target *first = a, *second = b;
    return COMPARE(first->id, second->id) ?: COMPARE(first->index, second->index);
}

/* An id that is given twice, or a task besides its whole array, is listed once. */
static void targets_tidy(struct slurm_question *question)
{
    struct slurm_target *targets = question->targets.items;
    size_t kept = 1;
    if (!question->targets.count)
        return;
    qsort(targets, question->targets.count, sizeof *targets, target_compare);
    VEC_FOREACH(target, &question->targets) {
        struct slurm_target last = targets[kept - 1];
        if (target->id != last.id || (last.index != NO_INDEX && target->index != last.index))
            targets[kept++] = *target;
    }
    question->targets.count = kept;
}

static bool page_take(struct job_listing *listing, struct bytes page, struct slurm_answer *answer)
{
    static const struct slurm_labels no_labels;
    const struct slurm_labels *labels = &no_labels;
    if (!slurm_answer_decode(page, answer, &listing->arena))
        return false;
    VEC_FOREACH(row, &answer->rows) {
        if (row->labels.len) {
            struct slurm_labels *own = arena_array(&listing->arena, 1, sizeof *own);
            if (!slurm_labels_decode(row->labels, own, &listing->arena))
                return false;
            labels = own;
        } else if (!row->has_same_labels) {
            labels = &no_labels;
        }
        *VEC_PUSH(&listing->rows) = (struct listed_row){ *row, labels };
    }
    VEC_FOREACH(partition, &answer->partitions)
        *VEC_PUSH(&listing->partitions) = *partition;
    listing->now_ms = answer->now_ms;
    return true;
}

static int pages_fetch(const struct invocation *call, struct slurm_question question,
                       struct job_listing *listing)
{
    struct buf asked = { 0 }, page = { 0 };
    struct error error;
    int status = 0;
    for (bool has_more = true; has_more && !status;) {
        struct slurm_answer answer = { 0 };
        buf_clear(&asked);
        buf_clear(&page);
        slurm_question_encode(&question, &asked);
        status = remote_ask(call->remote, buf_bytes(&asked), &page, &error);
        if (!status && !page_take(listing, buf_bytes(&page), &answer))
            status = error_set(&error, EBADMSG, "the scheduler's answer cannot be read");
        has_more = answer.has_more;
        question.from = answer.next;
    }
    buf_free(&asked);
    buf_free(&page);
    return status ? slurm_fail(call, "%s", error.text) : EXIT_SUCCESS;
}

int listing_fetch(struct invocation *call, struct job_listing *listing)
{
    *listing = (struct job_listing){ 0 };
    int status = queue_open(call);
    targets_tidy(&call->question);
    size_t count = call->question.targets.count;
    if (!status && !count)
        return call->ids_given ? EXIT_SUCCESS : pages_fetch(call, call->question, listing);
    for (size_t first = 0; first < count && !status; first += QUESTION_TARGETS) {
        struct slurm_question part = call->question;
        part.targets.items += first;
        part.targets.count = MIN(count - first, QUESTION_TARGETS);
        status = pages_fetch(call, part, listing);
    }
    return status;
}

void listing_free(struct job_listing *listing)
{
    free(listing->rows.items);
    free(listing->partitions.items);
    arena_free(&listing->arena);
}

struct slurm_task listing_task(const struct job_listing *listing, const struct listed_row *row,
                               uint32_t offset)
{
    return (struct slurm_task){
        .row = &row->row,
        .labels = row->labels,
        .id = row->row.id + offset,
        .index = row->row.index + offset * row->row.step,
        .now_ms = listing->now_ms,
    };
}
