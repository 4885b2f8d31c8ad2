/* Which queued task starts where. Planning and `why` use the same vetoes as matching does. */
#ifndef CORE_MATCH_H
#define CORE_MATCH_H

#include "sched/core/state/state.h"

/* From the farthest miss to the nearest. Only the last two can be lifted by other tasks ending. */
enum veto_cause {
    VETO_NONE,
    /* constraints */
    VETO_SITE,
    VETO_QUEUE,
    VETO_ROUTE,
    VETO_GPUS_ONLY,
    VETO_REQUIRE,
    VETO_UNAVAILABLE,
    /* resources that it would lack even when empty */
    VETO_NODES,
    VETO_TOO_SMALL,
    VETO_TIME,
    /* what a batch system would not grant */
    VETO_NO_KIND,
    VETO_LIMIT,
    VETO_REFUSED,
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
    bool is_slice; /* its block asked for only what some tasks take of each node */
    struct time_limits span;
    int64_t time_ms; /* for tasks: less the reserve. NEVER_MS if it has no end. */
    int64_t
        fresh_ms; /* of that, the least for a task of unknown length that must not be cut short */
};

#define QUICK_MS SECOND_MS /* a task that has run for this long has started well */
#define FEW_FAILURES 3
#define MANY_FAILURES 32
#define HOSTS_TRIED_A_SITE 8

/* Tasks that need the same of a host: those of an array, or plain jobs of a folder and program. */
struct similar_tasks {
    UT_hash_handle hh;
    uint32_t id;
    struct failure_streak *streaks; /* by worker */
    LIST_HEAD(, retrial) retrials;
    uint32_t hosts_failed; /* hosts that failed it, counting one anew when it comes back */
    int64_t kept_until_ms;
    bool has_worked;      /* somewhere, since it last failed everywhere */
    bool fails_by_itself; /* some of its tasks fail at once on a proven worker */
};

/* A worker's failures with one group, since it last ran a task of it well. */
struct failure_streak {
    UT_hash_handle hh;
    uint32_t worker, count, pauses;
    enum fault fault;
    char *job, *words; /* of the last; words may be NULL */
    int64_t last_ms;
    int64_t paused_until_ms; /* or 0 */
    bool is_slowed;          /* it takes one task of the group after each pause */
};

/* route.c */
struct veto veto_route(const struct offer *offer, const struct shape *shape);
bool sites_have_queue(const struct core *core, const char *names); /* "a,b": any of them */
const char *route_lack(const struct queue_spec *queue, const struct needs *needs);
void routes_provide(struct core *core, const struct shape *shape);
void routes_provide_all(struct core *core);

/* veto.c */
int64_t room_fits(const struct room *room, const struct queue_spec *queue,
                  const struct shape *shape);
struct veto veto_room(const struct room *room, const struct queue_spec *queue,
                      const struct shape *shape);
struct offer offer_of_block(const struct block *block, int64_t now_ms);
struct offer offer_of_worker(const struct worker *worker, int64_t now_ms);
const char *offer_attribute(const struct offer *offer, const char *name);
bool require_accepts(const char *choices, const char *value);
bool offer_attribute_is_unknown(const struct offer *offer, const struct shape *shape);

/* What the shape's grace needs at a block's end beyond the reserve, and the time that it leaves. */
int64_t shape_margin_ms(const struct shape *shape, const struct offer *offer);
int64_t grace_margin_ms(int64_t grace_ms, const struct queue_spec *queue); /* before any bound */
int64_t offer_time_ms(const struct offer *offer, const struct shape *shape);

/* A task's walltime as it would be trimmed there, and the time that it is taken to need. */
int64_t shape_limit_ms(const struct shape *shape, const struct offer *offer);
bool shape_allows_no_guess(const struct shape *shape);
int64_t fresh_time_ms(int64_t holds_ms);
int64_t shape_need_ms(const struct shape *shape, const struct offer *offer);
struct veto veto_offer(const struct offer *offer, const struct shape *shape);
struct veto veto_worker(const struct worker *worker, const struct shape *shape, int64_t now_ms);

/* How many more of a job's tasks [limit] allows there, counting only that attribute. */
int64_t limit_left(const struct offer *offer, const struct job *job, const struct amount *limit);
struct veto veto_job_limit(const struct offer *offer, const struct queue_entry *entry);

/* Every veto: whether a task of the entry may have a share of the worker now, or start there. */
struct veto veto_share(const struct worker *worker, const struct queue_entry *entry,
                       int64_t now_ms);
struct veto veto_start(const struct worker *worker, const struct queue_entry *entry,
                       int64_t now_ms);

/* Whether it has failed the entry's tasks, so that no room is to be made or kept there for them. */
bool worker_avoids(const struct worker *worker, const struct queue_entry *entry, int64_t now_ms);

/* Whether it will do for the shape once it has room, and has rejoined if it is away. */
bool worker_may_serve(const struct worker *worker, const struct shape *shape, int64_t now_ms);
bool veto_is_nearer(struct veto a, struct veto b);

/* match.c */
void match(struct core *core);

/* search.c */

/* A walk, in the queue's order, that skips shapes which are sure to be of no use to its caller. */
struct search {
    struct core *core;
    const struct worker *worker;
    const struct shape *rival;
    const struct room *room;
    box_test_fn *test;
    int steps;

    /* These are worked out only if the walk is long. */
    bool is_bounded, is_closed; /* the latter: the worker takes no task but on a loan */
    const struct reservation *reservation;
    struct kind_set kinds; /* that the worker is of */
    struct extents reach;  /* beyond which no shape will do */
    struct extents before_owner, beside_owner, sure_fit;
};

struct search search_for_start(struct core *core, const struct worker *worker);
struct search search_for_starving(struct core *core, const struct worker *worker,
                                  const struct shape *rival, const struct room *room);
struct search search_for_rivals(struct core *core, const struct worker *worker,
                                const struct shape *rival);
struct search search_for_offered(struct core *core);
struct shape *search_next(struct search *search, struct shape *after);
void misfits_forget(struct core *core);

#define SEARCH_FOREACH(item, search) \
    for (struct shape *item = search_next(search, NULL); item; (item) = search_next(search, item))

/* ahead.c */
uint32_t entry_first_unsent(const struct queue_entry *entry); /* or ALL_TASKS */
bool entry_is_all_ahead(const struct queue_entry *entry);
void lane_close_if_unled(struct core *core, struct lane *lane); /* lane may be NULL */
void ahead_note_filled(struct core *core, struct worker *worker);
void lanes_review(struct core *core);
void lanes_tend(struct core *core); /* after matching */
int64_t lanes_due_ms(const struct core *core);

/* pace.c */
void pace_note(struct core *core, const struct attempt *attempt, struct result_times times,
               bool has_succeeded);

/* reserve.c */
void reservation_review(struct core *core, const struct worker *worker);
struct room reservation_room(const struct worker *worker, int64_t now_ms, int64_t *start_ms);
bool reservation_allows(const struct worker *worker, const struct shape *shape, int64_t now_ms);
bool reserve_for_starving(struct core *core, struct worker *worker, const struct shape *rival);

/* preempt.c */
void preempt(struct core *core);

/* avoid.c */
uint32_t group_of(const struct submission *submission);
struct similar_tasks *group_find(const struct core *core, uint32_t id);
struct similar_tasks *group_get(struct core *core, const struct job *job);
bool worker_has_group(const struct worker *worker, uint32_t group, int64_t started_by_ms);
bool worker_is_proven(const struct worker *worker, const struct similar_tasks *group,
                      int64_t started_by_ms);
struct failure_streak *streak_find(const struct similar_tasks *group, uint32_t worker);
struct failure_streak *streak_note(struct core *core, struct similar_tasks *group,
                                   const struct attempt *attempt, enum fault fault,
                                   const char *words);
void streak_slow(struct core *core, struct similar_tasks *group, struct failure_streak *streak);
void streak_lift(struct core *core, struct failure_streak *streak);
void streak_end(struct core *core, struct similar_tasks *group, struct failure_streak *streak);
void streaks_clear_backoff(struct core *core, const struct site *site);
void groups_review(struct core *core);
void faults_free(struct core *core);
struct trial *retrial_last_trial(const struct retrial *retrial);
void retrial_forget(struct core *core, struct retrial *retrial);
struct retrial *retrial_note(struct core *core, const struct attempt *attempt, enum fault fault,
                             const struct outcome *outcome);
void retrial_clear_workers(struct core *core, const struct retrial *retrial);
void retrial_count_failure(struct core *core, struct retrial *retrial, bool is_retried);
int retrial_hosts_tried(const struct retrial *retrial, const struct site *site);
const struct worker *retrial_awaited_worker(const struct core *core, const struct retrial *retrial,
                                            const struct shape *shape);
uint32_t entry_task_for(const struct queue_entry *entry, const struct worker *worker,
                        int64_t now_ms);
void fault_note_start(struct core *core, const struct attempt *attempt);

/* loan.c */
enum loan {
    LOAN_NONE,
    LOAN_CPUS, /* a task of the shape fits, with the cpus of tasks that wait */
    LOAN_ALL,  /* all of the worker's tasks wait, so it may run as on an empty one */
};

enum loan worker_loan(const struct worker *worker, const struct shape *shape);

#endif
