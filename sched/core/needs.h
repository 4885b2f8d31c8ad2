/* The shapes of a job's classes, for the events that change its keys or its list. */
#ifndef CORE_NEEDS_H
#define CORE_NEEDS_H

#include "sched/core/plan/plan.h"

/* Follow each with job_refresh. */
void job_set_classes(struct core *core, struct job *job, const struct task_classes *table);

/* Takes over shape, for ALL_TASKS or one. The needs in varied are then filled in for each task. */
void job_set_shape(struct core *core, struct job *job, uint32_t task, struct shape *shape,
                   unsigned varied);

#endif
