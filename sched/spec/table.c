/* each_row, in any format: its columns become variables, and its rows the lines of a list. */
#include "sched/spec/parameters.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* "Sample ID" is $Sample_ID. The caller frees it. */
static char *heading_variable(const char *heading)
{
    struct buf name = { 0 };
    for (bool is_apart = false; *heading; heading++) {
        bool is_plain = isascii(*heading) && (isalnum(*heading) || *heading == '_');
        if (is_plain)
            buf_printf(&name, "%s%c", is_apart && name.len ? "_" : "", *heading);
        is_apart = !is_plain;
    }
    return buf_take(&name);
}

static bool text_has_lower_case(const char *text)
{
    while (*text && !islower((unsigned char)*text))
        text++;
    return *text;
}

/*
 * How the job spells a column, or NULL if it does not read it. A name in capitals, such as $HOME,
 * may be meant to come from the environment, so that must be exact.
 */
static const char *spelling_read(const struct job_spec *spec, const char *name)
{
    if (strings_has(&spec->reads, name))
        return name;
    VEC_FOREACH(read, &spec->reads)
        if (text_has_lower_case(*read) && names_match(bytes_of(*read), bytes_of(name)) &&
            !pairs_get(&spec->env, *read) && !grid_axis_named(&spec->grid, *read))
            return *read;
    return NULL;
}

bool table_reads_heading(const struct table *table, const char *heading)
{
    char *name = heading_variable(heading);
    bool is_read = *name && spelling_read(table->spec, name);
    free(name);
    return is_read;
}

static int column_add(struct table *table, const char *heading, struct error *error)
{
    char *name = heading_variable(heading);
    bool is_repeated = strings_has(&table->names, name);
    *VEC_PUSH(&table->names) = name;
    if (!variable_name_is_valid(bytes_of(name)))
        return error_set(error, EINVAL,
                         "column %s cannot be a variable: the header must give each column a name "
                         "that starts with a letter",
                         quote(heading).text);
    if (is_repeated)
        return error_set(error, EINVAL, "there are two columns named %s", name);
    return 0;
}

static int column_settle(struct table *table, char **name, struct error *error)
{
    const char *spelling = spelling_read(table->spec, *name);
    if (spelling && !strings_has(&table->names, spelling))
        string_replace(name, spelling);
    struct error cause;
    if (grid_axis_named(&table->spec->grid, *name))
        return error_set(error, EINVAL, "column %s is also a name under [grid]", *name);
    if (variable_check_free(table->spec, *name, &cause) < 0)
        return error_set(error, EINVAL, "column %s", cause.text);
    return table->spec->is_resident ? resident_check_column(table->spec, *name, error) : 0;
}

int table_take_header(struct table *table, const struct strings *headings, struct error *error)
{
    if (headings->count > MAX_COLUMNS)
        return error_set(error, E2BIG, "a table may have at most 1,000 columns");
    int rc = 0;
    VEC_FOREACH(heading, headings)
        rc = rc ?: column_add(table, *heading, error);
    struct buf variables = { 0 };
    VEC_FOREACH(name, &table->names) {
        rc = rc ?: column_settle(table, name, error);
        buf_printf(&variables, "%s=%c", *name, 0);
    }
    task_variables_add(&variables, (struct bytes){ 0 }, &table->spec->grid, 0);
    rc = rc ?: job_spec_check_placeholders(table->spec, buf_bytes(&variables), error);
    buf_free(&variables);
    return rc;
}

/* It is checked here, where the line of the file is known. */
static int row_check_needs(const struct job_spec *spec, struct bytes row, struct error *error)
{
    struct task_facts task = { 0 };
    struct needs scratch = spec->needs;
    task_facts_set(&task, spec, NULL, row, 0);
    int rc = task_needs_fill_in(&scratch, spec, &task.facts, error);
    task_facts_free(&task);
    return rc;
}

int table_take_row(struct table *table, const struct strings *cells, struct error *error)
{
    size_t start = table->rows->len;
    row_add(table->rows, &table->names, cells);
    struct bytes row = { table->rows->data + start, table->rows->len - start - 1 };
    if (row.len > MAX_COMMAND_BYTES)
        return error_set(error, E2BIG, "the row is longer than the limit of 128 KiB");
    if ((uint64_t)++table->count * grid_size(&table->spec->grid) > MAX_TASKS)
        return error_set(error, E2BIG, "a job may have at most 10,000,000 tasks");
    if (table->rows->len > MAX_LIST_BYTES)
        return error_set(error, EFBIG,
                         "a table may hold at most 1 GiB, counting the header with each row");
    return job_spec_varied_needs(table->spec) ? row_check_needs(table->spec, row, error) : 0;
}

static int table_read_lines(struct table *table, struct bytes text, struct error *error)
{
    int rc = text_check(text, MAX_LIST_BYTES, "a table", error);
    if (rc < 0)
        return rc;
    struct bytes first = { 0 };
    item_reader_next(&(struct item_reader){ .rest = text, .is_command_list = true }, &first);
    first = bytes_trim(first);
    if (bytes_start_with(first, "[{") || (first.len == 1 && *first.data == '['))
        return error_at(error, line_number_at(text, first.data), EINVAL,
                        "this is a JSON array: write one object a line, as jq -c '.[]' does");
    rc = (bytes_start_with(first, "{") ? table_read_json : table_read_csv)(table, text, error);
    if (rc == 0 && !table->count)
        return error_at(error, 1, ENODATA, "a table needs a header and at least one row");
    return rc;
}

/* Excel's "CSV (Macintosh)" ends each line with a carriage return alone. */
int table_read(struct table *table, struct bytes text, struct error *error)
{
    if (!text.len || text.len > MAX_LIST_BYTES || memchr(text.data, '\n', text.len))
        return table_read_lines(table, text, error);
    struct buf copy = { 0 };
    buf_add(&copy, text.data, text.len);
    for (char *at = copy.data; (at = strchr(at, '\r'));)
        *at = '\n';
    int rc = table_read_lines(table, buf_bytes(&copy), error);
    buf_free(&copy);
    return rc;
}
