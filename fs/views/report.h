/* The parts of report.html. Each appends to out; the scene is the root's. */
#ifndef PILOTFS_FS_VIEWS_REPORT_H
#define PILOTFS_FS_VIEWS_REPORT_H

#include "fs/views/survey.h"

/* report_page.c. It reorders the survey's lists, as does timeline_add. */
void report_page_add(const struct scene *scene, struct survey *survey, struct buf *out);
void task_name_add(const struct scene *scene, struct attempt_id id, struct buf *out);

/* report_charts.c: each is one SVG element, and all share one axis of time. */
void timeline_add(const struct scene *scene, struct survey *survey, struct buf *out);
void queue_chart_add(const struct survey *survey, struct buf *out);
void utilisation_chart_add(const struct survey *survey, struct buf *out);

#endif
