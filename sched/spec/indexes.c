/* The indexes of an array, kept as ranges so that a large one costs no memory. */
#include "sched/spec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Ranges that overlap are merged index by index, which has to stay quick. */
#define MAX_OVERLAPPING 100000

static int64_t span_last(const struct index_span *span)
{
    return span->first + (span->count - 1) * span->step;
}

uint32_t indexes_size(const struct indexes *indexes)
{
    if (!indexes->count)
        return 1;
    const struct index_span *last = &indexes->items[indexes->count - 1];
    return last->task + last->count;
}

static int compare_task_to_span(const void *key, const void *item)
{
    uint32_t task = *(const uint32_t *)key;
    const struct index_span *span = item;
    return task < span->task ? -1 : task - span->task >= span->count;
}

int64_t indexes_at(const struct indexes *indexes, uint32_t task)
{
    if (!indexes->count)
        return 1;
    const struct index_span *span =
        bsearch(&task, indexes->items, indexes->count, sizeof *span, compare_task_to_span);
    return span ? span->first + (task - span->task) * span->step : -1;
}

static int compare_index_to_span(const void *key, const void *item)
{
    int64_t index = *(const int64_t *)key;
    const struct index_span *span = item;
    return index < span->first ? -1 : index > span_last(span);
}

bool indexes_find(const struct indexes *indexes, int64_t index, uint32_t *task)
{
    *task = 0;
    if (!indexes->count)
        return index == 1;
    const struct index_span *span =
        bsearch(&index, indexes->items, indexes->count, sizeof *span, compare_index_to_span);
    if (!span || (index - span->first) % span->step)
        return false;
    *task = span->task + (uint32_t)((index - span->first) / span->step);
    return true;
}

/* ---- Parsing ---- */

static bool char_take(const char **cursor, char c)
{
    *cursor += strspn(*cursor, BLANKS);
    if (**cursor != c)
        return false;
    *cursor += 1 + strspn(*cursor + 1, BLANKS);
    return true;
}

static int refuse_syntax(const char *at, struct error *error)
{
    return error_set(error, EINVAL, "expected indexes such as 1-1000, 0-99:5, 1,4,9 or 1-50%%4%s%s",
                     *at ? ", not " : "", *at ? quote(at).text : "");
}

static int span_take(const char **cursor, int64_t room, struct index_span *span,
                     struct error *error)
{
    const char *start = *cursor;
    int64_t first, last, step = 1;
    if (!digits_take(cursor, &first))
        return refuse_syntax(start, error);
    last = first;
    if (char_take(cursor, '-') &&
        (!digits_take(cursor, &last) || (char_take(cursor, ':') && !digits_take(cursor, &step))))
        return refuse_syntax(start, error);
    if (last < first)
        return error_set(error, EINVAL,
                         "the range %" PRId64 "-%" PRId64 " is reversed: write %" PRId64
                         "-%" PRId64,
                         first, last, last, first);
    if (step == 0)
        return error_set(error, EINVAL, "the step of a range cannot be 0");
    int64_t count = (last - first) / step + 1;
    if (count > room)
        return error_set(error, E2BIG, "a job may have at most 10,000,000 tasks");
    *span = (struct index_span){ .first = first, .step = step, .count = (uint32_t)count };
    return 0;
}

/* Returns how many indexes the ranges name, counting repeats. */
static int spans_read(const char *text, struct indexes *spans, int *max_running,
                      struct error *error)
{
    bool is_bracketed = char_take(&text, '[');
    int total = 0;
    do {
        struct index_span *span = VEC_PUSH(spans);
        int rc = span_take(&text, MAX_TASKS - total, span, error);
        if (rc < 0)
            return rc;
        total += (int)span->count;
    } while (char_take(&text, ','));
    is_bracketed = is_bracketed && !char_take(&text, ']');
    int64_t limit = 0;
    const char *tail = text;
    if (char_take(&text, '%') && !digits_take(&text, &limit))
        return refuse_syntax(tail, error);
    if ((is_bracketed && !char_take(&text, ']')) || *text)
        return refuse_syntax(text, error);
    *max_running = (int)MIN(limit, MAX_TASKS);
    return total;
}

static int compare_spans(const void *a, const void *b)
{
    const struct index_span *left = a, *right = b;
    return COMPARE(left->first, right->first);
}

static bool spans_overlap(const struct indexes *sorted)
{
    for (size_t i = 1; i < sorted->count; i++)
        if (sorted->items[i].first <= span_last(&sorted->items[i - 1]))
            return true;
    return false;
}

static void spans_sort(struct indexes *spans)
{
    if (spans->count > 1)
        qsort(spans->items, spans->count, sizeof *spans->items, compare_spans);
}

/* Numbers the tasks. A single index that repeats or extends the range before it is folded in. */
static void spans_join(struct indexes *sorted)
{
    struct indexes joined = { 0 };
    struct index_span *last = NULL;
    VEC_FOREACH(span, sorted) {
        if (last && span->count == 1 && span->first == span_last(last))
            continue;
        if (last && span->count == 1 && span->first == span_last(last) + last->step) {
            last->count++;
            continue;
        }
        span->task = last ? last->task + last->count : 0;
        last = VEC_PUSH(&joined);
        *last = *span;
    }
    free(sorted->items);
    *sorted = joined;
}

int indexes_parse(const char *text, struct indexes *indexes, int *max_running, struct error *error)
{
    indexes->count = 0;
    int total = spans_read(text, indexes, max_running, error);
    if (total < 0)
        return total;
    spans_sort(indexes);
    if (spans_overlap(indexes)) {
        if (total > MAX_OVERLAPPING)
            return error_set(error, E2BIG, "ranges that overlap may name at most 100,000 indexes");
        struct indexes singles = { 0 };
        VEC_FOREACH(span, indexes)
            for (uint32_t i = 0; i < span->count; i++)
                *VEC_PUSH(&singles) = (struct index_span){ .first = span->first + i * span->step,
                                                           .step = 1,
                                                           .count = 1 };
        free(indexes->items);
        *indexes = singles;
        spans_sort(indexes);
    }
    spans_join(indexes);
    return 0;
}
