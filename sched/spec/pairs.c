/*
 * after_each between jobs with lists or grids. A task follows the one with its item and with its
 * values for the other job's grid. So several follow one, if their own grid has further names.
 */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define UNPAIRED UINT32_MAX

/* ---- Maps of lines ---- */

static int span_compare_task(const void *key, const void *element)
{
    uint32_t task = *(const uint32_t *)key;
    const struct task_span *span = element;
    return task < span->from ? -1 : task >= span->from + span->count;
}

static bool task_map_find(const struct task_map *map, uint32_t from, uint32_t *to)
{
    const struct task_span *span =
        map->count ? bsearch(&from, map->items, map->count, sizeof *span, span_compare_task) : NULL;
    if (span)
        *to = span->to + from - span->from;
    return span;
}

static int span_compare(const void *a, const void *b)
{
    return span_compare_task(&((const struct task_span *)a)->from, b);
}

static struct task_map task_map_invert(const struct task_map *map)
{
    struct task_map inverse = { 0 };
    VEC_FOREACH(span, map)
        *VEC_PUSH(&inverse) = (struct task_span){ span->to, span->from, span->count };
    if (inverse.count)
        qsort(inverse.items, inverse.count, sizeof *inverse.items, span_compare);
    return inverse;
}

/* ---- Grids ---- */

static bool grids_share_name(const struct grid *own, const struct grid *theirs)
{
    VEC_FOREACH(axis, theirs)
        if (grid_axis_named(own, axis->name))
            return true;
    return false;
}

static int values_pair(struct axis_pair *pair, const struct grid_axis *own,
                       const struct grid_axis *theirs, const char *their_name, struct error *error)
{
    pair->their_stride = theirs->stride;
    pair->their_size = (uint32_t)theirs->values.count;
    pair->to_theirs = xcalloc(pair->size, sizeof *pair->to_theirs);
    pair->to_own = xmalloc(pair->their_size * sizeof *pair->to_own);
    for (uint32_t i = 0; i < pair->their_size; i++)
        pair->to_own[i] = UNPAIRED;
    char ***sorted = grid_axis_sorted(theirs);
    int rc = 0;
    for (uint32_t i = 0; i < pair->size && rc == 0; i++) {
        char **value = &own->values.items[i];
        char ***found =
            bsearch(&value, sorted, pair->their_size, sizeof *sorted, grid_value_compare);
        if (found) {
            pair->to_theirs[i] = (uint32_t)(*found - theirs->values.items);
            pair->to_own[pair->to_theirs[i]] = i;
        } else {
            rc = error_set(error, EINVAL, "after_each: %s is never %s in the grid of job %s",
                           own->name, quote(*value).text, their_name);
        }
    }
    free(sorted);
    return rc;
}

static int grids_pair(const struct grid *own, const struct paired_list *theirs,
                      struct task_pairs *pairs, struct error *error)
{
    VEC_FOREACH(axis, theirs->grid)
        if (axis->values.count > 1 && !grid_axis_named(own, axis->name))
            return error_set(error, EINVAL,
                             "after_each: job %s has a task for each %s, which this job's grid "
                             "lacks; add it, or use after",
                             theirs->job, axis->name);
    VEC_FOREACH(axis, own) {
        struct axis_pair *pair = VEC_PUSH(&pairs->axes);
        *pair = (struct axis_pair){ .stride = axis->stride, .size = (uint32_t)axis->values.count };
        const struct grid_axis *other = grid_axis_named(theirs->grid, axis->name);
        int rc = other ? values_pair(pair, axis, other, theirs->job, error) : 0;
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* To a job that has only a grid, our lines are like a further name of our own. */
static void lines_pair_all(struct bytes own, struct task_pairs *pairs)
{
    struct item_reader reader = { .rest = own };
    uint32_t count = 0;
    for (struct bytes line; item_reader_next(&reader, &line);)
        count++;
    *VEC_PUSH(&pairs->lines) = (struct task_span){ .count = 1 };
    *VEC_PUSH(&pairs->axes) = (struct axis_pair){ .stride = pairs->width, .size = MAX(count, 1) };
    pairs->width *= MAX(count, 1);
}

int lists_pair(const struct paired_list *own, const struct paired_list *theirs,
               struct task_pairs *pairs, struct error *error)
{
    *pairs = (struct task_pairs){ .width = grid_size(own->grid),
                                  .their_width = grid_size(theirs->grid) };
    int rc = lines_pair(own->text, theirs->text, theirs->job, &pairs->lines, error);
    if (rc == 0 && !pairs->lines.count && grids_share_name(own->grid, theirs->grid)) {
        if (theirs->text.len)
            rc = error_set(error, EINVAL,
                           "after_each: job %s has a task for each of its items, and this job has "
                           "none of them; give it that list, or use after",
                           theirs->job);
        else
            lines_pair_all(own->text, pairs);
    }
    if (rc == 0 && pairs->lines.count)
        rc = grids_pair(own->grid, theirs, pairs, error);
    pairs->lines_back = task_map_invert(&pairs->lines);
    if (rc < 0)
        task_pairs_free(pairs);
    return rc;
}

bool task_pairs_theirs(const struct task_pairs *pairs, uint32_t own, uint32_t *theirs)
{
    if (!task_map_find(&pairs->lines, own / pairs->width, theirs))
        return false;
    *theirs *= pairs->their_width;
    VEC_FOREACH(axis, &pairs->axes)
        if (axis->to_theirs)
            *theirs += axis->to_theirs[own / axis->stride % axis->size] * axis->their_stride;
    return true;
}

bool task_pairs_own(const struct task_pairs *pairs, uint32_t theirs, uint32_t nth, uint32_t *own)
{
    if (!task_map_find(&pairs->lines_back, theirs / pairs->their_width, own))
        return false;
    *own *= pairs->width;
    VEC_FOREACH(axis, &pairs->axes) {
        uint32_t position = nth % axis->size;
        if (axis->to_own)
            position = axis->to_own[theirs / axis->their_stride % axis->their_size];
        else
            nth /= axis->size;
        if (position == UNPAIRED)
            return false;
        *own += position * axis->stride;
    }
    return nth == 0;
}

void task_pairs_free(struct task_pairs *pairs)
{
    VEC_FOREACH(axis, &pairs->axes) {
        free(axis->to_theirs);
        free(axis->to_own);
    }
    free(pairs->axes.items);
    free(pairs->lines.items);
    free(pairs->lines_back.items);
    *pairs = (struct task_pairs){ 0 };
}
