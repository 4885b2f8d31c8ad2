/* [grid]. A task's values follow from its position, so a combination costs no memory. */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const struct grid_axis *grid_axis_named(const struct grid *grid, const char *name)
{
    VEC_FOREACH(axis, grid)
        if (strcmp(axis->name, name) == 0)
            return axis;
    return NULL;
}

int grid_value_compare(const void *a, const void *b)
{
    return strcmp(**(char **const *)a, **(char **const *)b);
}

char ***grid_axis_sorted(const struct grid_axis *axis)
{
    char ***sorted = xmalloc(axis->values.count * sizeof *sorted);
    for (size_t i = 0; i < axis->values.count; i++)
        sorted[i] = &axis->values.items[i];
    qsort(sorted, axis->values.count, sizeof *sorted, grid_value_compare);
    return sorted;
}

static int axis_check_distinct(const struct grid_axis *axis, struct error *error)
{
    char ***sorted = grid_axis_sorted(axis);
    int rc = 0;
    for (size_t i = 1; i < axis->values.count && rc == 0; i++)
        if (grid_value_compare(&sorted[i - 1], &sorted[i]) == 0)
            rc = error_set(error, EINVAL, "%s is listed twice", quote(*sorted[i]).text);
    free(sorted);
    return rc;
}

static bool job_spec_varies_by(const struct job_spec *spec, const char *name)
{
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        if (text_equal(spec->varied[need], name))
            return true;
    return false;
}

/* Lists in other notations would give other values than were meant, and tasks that end done. */
static int axis_check_notation(struct bytes values, struct error *error)
{
    char *text = xstrndup(values.data, values.len);
    size_t last = values.len - 1;
    bool is_bracketed = strchr(text, ',') && strchr("[({", *text) &&
                        strcspn(text + 1, "[({])}") + 1 == last && strchr("])}", text[last]);
    char *between, *end;
    (void)strtod(text + (*text == '{'), &between);
    between -= between > text && text_starts(between - 1, ".."); /* 1. is a number */
    size_t gap = text_starts(between, "..") ? 2 : *between == '-' ? 1 : strspn(between, "; \t");
    (void)strtod(between + gap, &end);
    bool is_series = !strchr(text, ',') && between > text + (*text == '{') && gap &&
                     end > between + gap && strchr("; \t}", *end);
    free(text);
    if (is_bracketed || is_series)
        return error_set(error, EINVAL,
                         "list each value, with commas between and no brackets around; for one "
                         "value that reads %s, put it in quotes",
                         quote_bytes(values).text);
    return 0;
}

static int axis_parse(struct job_spec *spec, const struct pair *line, struct error *error)
{
    struct grid_axis *axis = VEC_PUSH(&spec->grid);
    axis->name = xstrdup(line->name);
    struct bytes values = value_without_comment(bytes_of(line->value)), rest = values, value;
    while (list_next_quoted(&rest, ",", &value)) {
        value = bytes_unquote(value);
        *VEC_PUSH(&axis->values) = xstrndup(value.data, value.len);
    }
    if (!axis->values.count)
        return error_set(error, EINVAL, "expected values such as 0.1, 0.01");
    /* A main key that is added at the end of a file falls under [grid]. */
    const struct spec_key *key = key_find(&job_keys, bytes_of(axis->name));
    if (key && strcmp(key->name, axis->name) == 0 && !job_spec_varies_by(spec, axis->name)) {
        if (axis->values.count == 1)
            return error_set(error, EINVAL, "it is a main key: move it above [grid]");
        *VEC_PUSH(&spec->notes) =
            xasprintf("%s is under [grid], so it is only a variable.", axis->name);
    }
    return variable_check_free(spec, axis->name, error) ?: axis_check_notation(values, error) ?: axis_check_distinct(axis, error);
}

static int settings_line_of_entry(const struct key_settings *settings, const char *entry)
{
    VEC_FOREACH(setting, &settings->list)
        if (text_equal(setting->key->name, "grid") && text_equal(setting->entry, entry))
            return setting->line;
    return 0;
}

int grid_parse(struct job_spec *spec, const struct key_settings *settings, struct error *error)
{
    uint64_t tasks = indexes_size(&spec->indexes);
    VEC_FOREACH(line, &spec->grid_lines) {
        struct error cause;
        int rc = axis_parse(spec, line, &cause);
        tasks *= spec->grid.items[spec->grid.count - 1].values.count;
        if (rc == 0 && tasks > MAX_TASKS)
            rc = error_set(&cause, E2BIG, "a job may have at most 10,000,000 tasks");
        if (rc < 0)
            return error_at(error, settings_line_of_entry(settings, line->name), -rc, "grid.%s: %s",
                            line->name, cause.text);
    }
    uint32_t stride = 1;
    for (size_t i = spec->grid.count; i-- > 0; stride *= (uint32_t)spec->grid.items[i].values.count)
        spec->grid.items[i].stride = stride;
    if (spec->grid.count)
        job_spec_set_item_count(spec, indexes_size(&spec->indexes));
    return 0;
}

void grid_free(struct grid *grid)
{
    VEC_FOREACH(axis, grid) {
        free(axis->name);
        strings_free(&axis->values);
    }
    free(grid->items);
}
