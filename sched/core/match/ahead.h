/* What the files that send tasks ahead share. See ahead.c. */
#ifndef CORE_MATCH_AHEAD_H
#define CORE_MATCH_AHEAD_H

#include "sched/core/match/match.h"

#define WEIGHT 8     /* of what was known, against a new measurement */
#define REVIEW_MS 50 /* after which a lane and its rivals are looked at again */

/* pace.c */
void pace_fade(struct worker_pace *pace, int64_t now_ms);
bool pace_pays(const struct worker_pace *pace);
double pace_horizon_ms(const struct worker_pace *pace);
int64_t pace_lease_ms(const struct worker_pace *pace);

/* rivals.c */
bool rival_is_shut_out(const struct worker *worker, const struct shape *rival, int64_t now_ms);
const struct rivals *rivals_of(struct core *core, struct worker *worker, const struct shape *shape);
bool job_is_before(const struct job *job, const struct rivals *rivals);
bool worker_has_time(const struct worker *worker, const struct shape *shape, int64_t when_ms);
bool worker_suits(struct core *core, struct worker *worker, const struct shape *shape);
bool worker_fails_job(const struct worker *worker, const struct job *job);

/* feed.c */
void worker_feed(struct core *core, struct worker *worker);

#endif
