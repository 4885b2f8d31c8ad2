/* The one filter that matching, planning, preemption and `why` all use. */
#ifndef CORE_VETO_H
#define CORE_VETO_H

#include "sched/core/parts.h"

/* From the farthest miss to the nearest. Only the last two can be lifted by other tasks ending. */
enum veto_cause {
    VETO_NONE,
    /* constraints */
    VETO_SITE,
    VETO_QUEUE,
    VETO_GPUS_ONLY,
    VETO_REQUIRE,
    VETO_UNAVAILABLE,
    /* resources that it would lack even when empty */
    VETO_NODES,
    VETO_TOO_SMALL,
    VETO_TIME,
    /* limits */
    VETO_JOB_LIMIT,
    VETO_THROTTLE,
    VETO_FAILED_HERE,
    VETO_SHORTAGE,
    /* resources that are taken */
    VETO_RESERVED,
    VETO_TAKEN,
};

/* name is the attribute or resource, or for VETO_UNAVAILABLE the condition. */
struct veto {
    enum veto_cause cause;
    const char *name;
    int64_t need, have;
};

/* A node as the filter sees it: a worker, or one that a block has or would have. */
struct offer {
    const struct site *site;
    const struct queue_spec *queue;
    const char *queue_name;
    const char *host, *arch; /* NULL if not known yet, which no [require] holds against it */
    struct node_size size;
    int nodes;
    struct span span;
    int64_t time_ms; /* for tasks: less the reserve. NEVER_MS if it has no end. */
};

struct offer offer_of_block(const struct block *block, int64_t now_ms);
struct offer offer_of_worker(const struct worker *worker, int64_t now_ms);
const char *offer_attribute(const struct offer *offer, const char *name);
bool offer_is_gamble(const struct offer *offer, const struct shape *shape);
bool require_accepts(const char *choices, const char *value);

/* What the shape's grace needs at a block's end beyond the reserve, and the time that it leaves. */
int64_t shape_margin_ms(const struct shape *shape, const struct offer *offer);
int64_t offer_time_ms(const struct offer *offer, const struct shape *shape);

/* The time that a task is taken to need there. */
int64_t shape_need_ms(const struct shape *shape, const struct offer *offer);

struct veto veto_offer(const struct offer *offer, const struct shape *shape);
struct veto veto_worker(const struct worker *worker, const struct shape *shape, int64_t now_ms);
struct veto veto_room(const struct room *room, const struct queue_spec *queue,
                      const struct shape *shape);
struct veto veto_job_limit(const struct offer *offer, const struct lane *lane);

/* Whether it will do for the shape once it has room, and has rejoined if it is away. */
bool worker_may_serve(const struct worker *worker, const struct shape *shape, int64_t now_ms);

/* Whether it has failed the lane's tasks, so that no room is to be made or kept there for them. */
bool worker_shuns(const struct worker *worker, const struct lane *lane, int64_t now_ms);

/* All of them: whether a task of that lane may have a share of that worker now, or start there. */
struct veto veto_share(const struct worker *worker, const struct lane *lane, int64_t now_ms);
struct veto veto_start(const struct worker *worker, const struct lane *lane, int64_t now_ms);

/* How many more of a job's tasks [limit] allows there, counting only that attribute. */
int64_t limit_left(const struct offer *offer, const struct job *job, const struct amount *limit);

bool size_holds(struct node_size size, struct node_size need);
struct room room_of(struct node_size size, const struct queue_spec *queue);
void room_take(struct room *room, const struct queue_spec *queue, const struct shape *shape,
               int64_t tasks); /* negative gives it back */
int64_t room_fits(const struct room *room, const struct queue_spec *queue,
                  const struct shape *shape);

#endif
