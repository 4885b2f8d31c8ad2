/* The shapes of a job's classes, for the events that change its keys or its list. */
#ifndef CORE_NEEDS_H
#define CORE_NEEDS_H

#include "sched/core/plan/plan.h"

/* Follow each with job_refresh. */
void job_set_classes(struct core *core, struct job *job, const struct task_classes *table);

/* Takes over shape, for ALL_TASKS or one. The needs in varied are then filled in for each task. */
void job_set_shape(struct core *core, struct job *job, uint32_t task, struct shape *shape,
                   unsigned varied);

/* After a change in what the job's tasks start from (ALL_TASKS), or in what one has grown to. */
void job_regrow(struct core *core, struct job *job, uint32_t task);
void job_resume_needs(struct core *core, struct job *job);
void needs_grow(struct needs *needs, struct grown grown);

/* ---- growth.c ---- */

/* Both come before it ends. The first says whether it ran out of something that its task may have
 * more of, and now will. */
bool attempt_grow(struct core *core, const struct attempt *attempt, enum reason reason);
void attempt_teach_needs(struct core *core, const struct attempt *attempt,
                         const struct outcome *success);

/* The batch system has ended the block for its memory. */
void block_grow_lost_tasks(struct core *core, struct block *block);

#endif
