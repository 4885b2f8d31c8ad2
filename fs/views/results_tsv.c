/* The text of results.tsv: each task's index, parameters and state, and then a column for each key.
 */
#include "fs/views/task_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uthash.h>

/* Tasks that each have keys of their own would make the table grow by their number squared. */
#define MAX_RESULT_COLUMNS 1000
#define OTHER_RESULTS "other_results"

struct result_column {
    char *key;
    struct bytes value; /* in the row that is being made */
    UT_hash_handle hh;
};

struct result_table {
    struct job_spec spec; /* for its grid */
    bool has_items;       /* that are no column of a table */
    struct strings parameters;
    struct result_column *columns; /* in the order in which they came */
    bool has_others;
    bool has_rows;
    struct buf variables, others;
};

static int source_take(void *context, const struct source *source)
{
    struct result_table *table = context;
    struct error shown_by_the_core;
    if (!source->problem)
        source_parse(source, NULL, &table->spec, &shown_by_the_core);
    table->has_items = source->item_count && !table->spec.each_row;
    return 0;
}

static int results_begin(void *own, struct journal *journal, uint64_t run)
{
    return journal_source(journal, run, source_take, own);
}

static size_t columns_count(const struct result_table *table)
{
    return HASH_COUNT(table->columns) + table->has_others;
}

/* All rows of a table have the same columns, so the first tells which. */
static void parameters_write(struct result_table *table, const struct task_row *row,
                             struct buf *out)
{
    buf_clear(&table->variables);
    task_variables_add(&table->variables, row->line, &table->spec.grid, row->position);
    struct bytes rest = buf_bytes(&table->variables), name;
    for (const char *value; variable_next(&rest, &name, &value);) {
        if (!table->has_rows)
            *VEC_PUSH(&table->parameters) = xstrndup(name.data, name.len);
        buf_puts(out, "\t");
        table_add_cell(out, bytes_of(value), CELL_EXACT);
    }
    table->has_rows = true;
}

static void result_note(struct result_table *table, struct bytes key, struct bytes value)
{
    struct result_column *column;
    HASH_FIND(hh, table->columns, key.data, key.len, column);
    if (!column && HASH_COUNT(table->columns) < MAX_RESULT_COLUMNS) {
        column = xcalloc(1, sizeof *column);
        column->key = xstrndup(key.data, key.len);
        HASH_ADD_KEYPTR(hh, table->columns, column->key, key.len, column);
    }
    if (column)
        column->value = value;
    else
        buf_printf(&table->others, "%s%.*s=%.*s", table->others.len ? "\n" : "", (int)key.len,
                   key.data, (int)value.len, value.data);
    table->has_others |= !column;
}

static size_t row_write(void *own, const struct task_row *row, struct buf *out)
{
    struct result_table *table = own;
    buf_printf(out, "%" PRId64 "%s", row->task.index, table->has_items ? "\t" : "");
    if (table->has_items)
        table_add_cell(out, row->line, CELL_EXACT);
    parameters_write(table, row, out);
    buf_printf(out, "\t%s", state_name(row->task.state));
    buf_clear(&table->others);
    for (struct bytes rest = row->results, key, value; result_next(&rest, &key, &value);)
        result_note(table, key, value);
    for (struct result_column *column = table->columns; column; column = column->hh.next) {
        buf_puts(out, "\t");
        table_add_cell(out, column->value, CELL_EXACT);
        column->value = (struct bytes){ 0 };
    }
    buf_puts(out, table->has_others ? "\t" : "");
    table_add_cell(out, buf_bytes(&table->others), CELL_EXACT);
    buf_puts(out, "\n");
    return columns_count(table);
}

/* A name that is taken gets the prefix, since pandas and R would each rename it in their own way.
 */
static void heading_write(struct strings *taken, const char *prefix, const char *name,
                          struct buf *out)
{
    char *heading = xstrdup(name);
    while (strings_has(taken, heading)) {
        char *longer = xasprintf("%s%s", prefix, heading);
        free(heading);
        heading = longer;
    }
    *VEC_PUSH(taken) = heading;
    buf_puts(out, "\t");
    table_add_cell(out, bytes_of(heading), CELL_EXACT);
}

static size_t header_write(void *own, struct buf *out)
{
    const struct result_table *table = own;
    struct strings taken = { 0 };
    strings_add(&taken, "index");
    strings_add(&taken, "state");
    buf_puts(out, "index");
    if (table->has_items)
        heading_write(&taken, "", "item", out);
    VEC_FOREACH(name, &table->parameters)
        heading_write(&taken, "parameter_", *name, out);
    buf_puts(out, "\tstate");
    for (const struct result_column *column = table->columns; column; column = column->hh.next)
        heading_write(&taken, "result_", column->key, out);
    if (table->has_others)
        heading_write(&taken, "more_", OTHER_RESULTS, out);
    buf_puts(out, "\n");
    strings_free(&taken);
    return columns_count(table);
}

static void results_free(void *own)
{
    struct result_table *table = own;
    struct result_column *column = table->columns;
    HASH_CLEAR(hh, table->columns);
    for (struct result_column *next; column; column = next) {
        next = column->hh.next;
        free(column->key);
        free(column);
    }
    job_spec_free(&table->spec);
    strings_free(&table->parameters);
    buf_free(&table->variables);
    buf_free(&table->others);
    free(table);
}

void result_table_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    static const struct table_format format = { .wants_results = true,
                                                .begin = results_begin,
                                                .row = row_write,
                                                .header = header_write,
                                                .free = results_free };
    table_take(ctx, snapshot, &format, xcalloc(1, sizeof(struct result_table)));
}
