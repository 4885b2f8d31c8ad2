/* What the files on a task's parameters share: grids, tables, and the needs that they vary. */
#ifndef SCHED_SPEC_PARAMETERS_H
#define SCHED_SPEC_PARAMETERS_H

#include "sched/spec/keys.h"

/* ---- grid.c ---- */

int grid_parse(struct job_spec *spec, const struct key_settings *settings, struct error *error);
void grid_free(struct grid *grid);
const struct grid_axis *grid_axis_named(const struct grid *grid, const char *name); /* or NULL */

/* A pointer to each of its values, in the order of grid_value_compare. The caller frees it. */
char ***grid_axis_sorted(const struct grid_axis *axis);
int grid_value_compare(const void *a, const void *b);

/* Which of the axis's values that task has. */
static inline uint32_t grid_position(const struct grid_axis *axis, uint32_t task)
{
    return task / axis->stride % (uint32_t)axis->values.count;
}

/* ---- rows.c ---- */

void row_add(struct buf *list, const struct strings *names, const struct strings *cells);
bool line_is_row(struct bytes line);
struct bytes row_key(struct bytes line); /* equal where the items are, and borrowed from line */
bool rows_are_alike(struct bytes a, struct bytes b); /* but for the order of later columns */

/* ---- lists.c ---- */

/* Which of their lines each of our own goes with. It stays empty if they share no item. */
int lines_pair(struct bytes own, struct bytes theirs, const char *their_name, struct task_map *map,
               struct error *error);

/* ---- needs.c ---- */

/* Notes a need whose value is a placeholder, and gives the setting the key's default instead. */
int need_take_placeholder(struct setting *setting, struct job_spec *spec, struct error *error);
const char *need_key(enum varied_need need);

/* ---- parameters.c ---- */

/* Whether a column or a name of the grid may be a variable of the job's tasks. */
int variable_check_free(const struct job_spec *spec, const char *name, struct error *error);

/* Fills in spec->reads. */
void job_spec_note_reads(struct job_spec *spec, struct bytes shell_text);

/* As job_spec_check_placeholders. settings, which may be NULL, give the line of a fault. */
int placeholders_check_all(const struct job_spec *spec, struct bytes variables,
                           const struct key_settings *settings, struct error *error);

/* ---- resident.c ---- */

int resident_check(enum suffix suffix, struct bytes text, const struct job_spec *spec,
                   const struct key_settings *settings, struct error *error);
int resident_check_column(const struct job_spec *spec, const char *name, struct error *error);

/* ---- table.c, and a reader for each format ---- */

#define MAX_COLUMNS 1000

struct table {
    const struct job_spec *spec;
    struct strings names; /* of the variables */
    struct buf *rows;
    uint32_t count;
};

/* Whether the job reads the variable that a column with this heading would be. */
bool table_reads_heading(const struct table *table, const char *heading);

/* The header comes first, and each row has as many cells. */
int table_take_header(struct table *table, const struct strings *headings, struct error *error);
int table_take_row(struct table *table, const struct strings *cells, struct error *error);

int table_read(struct table *table, struct bytes text, struct error *error);
int table_read_csv(struct table *table, struct bytes text, struct error *error);
int table_read_json(struct table *table, struct bytes text, struct error *error);

#endif
