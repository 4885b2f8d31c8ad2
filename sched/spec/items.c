/* The lines of a command list or of an each_line file: one task each. Nothing is copied. */
#include "sched/spec/text.h"

#include <errno.h>

bool item_reader_next(struct item_reader *reader, struct bytes *item)
{
    struct lines lines = { .rest = reader->rest, .number = reader->line };
    bool found = false;
    while (!found && lines_next(&lines, item))
        found = reader->is_command_list ? line_is_command(*item) : bytes_skip_blanks(*item).len > 0;
    if (found && reader->is_command_list)
        *item = bytes_skip_blanks(*item);
    reader->rest = lines.rest;
    reader->line = lines.number;
    return found;
}

void job_spec_set_item_count(struct job_spec *spec, uint32_t count)
{
    spec->indexes.count = 0;
    *VEC_PUSH(&spec->indexes) = (struct index_span){ .first = 1, .step = 1, .count = count };
}

static int count_tasks(struct job_spec *spec, struct item_reader reader, const char *what,
                       struct error *error)
{
    int rc = text_check(reader.rest, MAX_LIST_BYTES, what, error);
    if (rc < 0)
        return rc;
    uint32_t count = 0;
    struct bytes item;
    while (item_reader_next(&reader, &item)) {
        if (item.len > MAX_COMMAND_BYTES)
            return error_at(error, reader.line, E2BIG,
                            "the line is longer than the limit of 128 KiB");
        if (++count > MAX_TASKS)
            return error_at(error, reader.line, E2BIG, "a job may have at most 10,000,000 tasks");
    }
    if (!count)
        return error_at(error, 1, EINVAL, "%s needs at least one %s", what,
                        reader.is_command_list ? "command" : "line");
    job_spec_set_item_count(spec, count);
    return 0;
}

int job_spec_count_items(struct job_spec *spec, struct bytes text, struct error *error)
{
    return count_tasks(spec, (struct item_reader){ .rest = text }, "an each_line file", error);
}

int job_spec_count_commands(struct job_spec *spec, struct bytes text, struct error *error)
{
    struct item_reader reader = { .rest = text, .is_command_list = true };
    return count_tasks(spec, reader, "a command list", error);
}

bool job_spec_has_dependencies(const struct job_spec *spec)
{
    return spec->after.count || spec->after_any.count || spec->after_each.count;
}
