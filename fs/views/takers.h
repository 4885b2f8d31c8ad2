/*
 * What view.c's table is made of. A show function appends a view's text, from memory. A take
 * function fills in the snapshot and finishes it, now or later.
 */
#ifndef PILOTFS_FS_VIEWS_TAKERS_H
#define PILOTFS_FS_VIEWS_TAKERS_H

#include "fs/views/facts.h"
#include "fs/views/snapshot.h"

typedef void show_fn(const struct scene *scene, struct buf *out);
typedef void take_fn(const struct scene *scene, struct snapshot *snapshot);

/* dashboard.c */
show_fn dashboard_show;

/* job.c */
take_fn job_status_take, job_why_take, job_exit_take, job_env_take;

/* output.c */
take_fn output_take, job_source_take;

/* plain.c */
show_fn state_show, verbs_show, readme_show, plan_show, join_show, site_source_show;
show_fn worker_log_show, worker_why_show, block_why_show, site_why_show;
take_fn events_take, errors_take, block_file_take;
void trouble_explain(const struct scene *scene, struct buf *out);

/* report.c */
take_fn report_take;
struct reporter *reporter_new(struct views *views);
void reporter_free(struct reporter *reporter);

/* status.c */
take_fn root_status_take, worker_status_take, block_status_take, site_status_take;
void root_facts_add(const struct scene *scene, struct facts *facts);

/* task_table.c */
take_fn task_table_take;

void output_start_anew(struct snapshot *snapshot); /* finishes it as the empty start of next_run */

#endif
