/* Which blocks to ask for, and which to let go. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "sched/core/match/match.h"

/* One queue of one site: what its blocks could be, and how they are sized. */
struct target {
    const struct site *site;
    const struct site_spec *spec;
    const struct provider_traits *provider;
    const struct queue_spec *queue;
    struct queue_memory memory; /* borrowed */
    struct offer offer;         /* the most that a block could offer; what is unknown is huge */
    struct node_size known;     /* of a node; 0 where unknown */
    int64_t overhead_ms;        /* start-up and reserve */
    int64_t longest_ms;         /* a block's walltime at most, or NEVER_MS */
    int64_t open_ms;            /* that of a block for tasks without a walltime, or NEVER_MS */
    int64_t shortest_ms;        /* a block's walltime at least */

    /* These are narrowed by target_fit, as are offer.nodes and known. */
    struct node_size ask, charge; /* as a block has them */
    int least_nodes, most_nodes, least_gpus;
    int64_t best_ms;          /* the longest block that is likely to be granted, or NEVER_MS */
    int64_t most_node_ms;     /* of one block, or NEVER_MS */
    enum limit_kind broken;   /* with VETO_LIMIT */
    const struct lesson *bar; /* with VETO_REFUSED */
    bool is_sliced;           /* blocks ask for only what their tasks take of a node */
    double node_share;        /* as a block has it, once it has been cut down */
};

#define UNBOUNDED INT64_MAX

/* A request beyond limit would not be granted. One beyond guess is made only if tasks need it. */
struct bound {
    enum limit_kind kind;
    int64_t limit, guess;        /* UNBOUNDED if there is none, or for a least value 0 */
    const struct lesson *lesson; /* that limit comes from, if it was not told */
};

/* Why a queue may not be asked for another block. */
enum hindrance {
    HINDRANCE_NONE,
    HINDRANCE_PASSIVE,           /* its workers are started by hand */
    HINDRANCE_PAUSED,            /* or removed */
    HINDRANCE_BACKOFF,           /* until site->retry_ms */
    HINDRANCE_LEARNING,          /* the batch system has yet to tell its limits */
    HINDRANCE_THROTTLE,          /* task_limit could use no more cpus */
    HINDRANCE_JOB_LIMIT,         /* nor could [limit] */
    HINDRANCE_BUDGET,            /* max_node_hours, counting live blocks at their whole walltime */
    HINDRANCE_MAX_BLOCKS,        /* the site's or the queue's, which may be 0 */
    HINDRANCE_CAP,               /* the batch system's, on all of a user's jobs together */
    HINDRANCE_NO_HOST,           /* every host that would do is in use or set aside */
    HINDRANCE_UNKNOWN_SIZE,      /* one block at a time until a worker shows what a node has */
    HINDRANCE_AFTER_FAILURE,     /* one block at a time after blocks have failed */
    HINDRANCE_TRIAL,             /* one block at a time while limits may be hidden */
    HINDRANCE_UNKNOWN_ATTRIBUTE, /* one block at a time, since it takes luck to meet [require] */
    HINDRANCE_STEP,              /* allocation_step_size: more come with the next pass */
};

/* Nodes of one block, or of one order, that all have the same room. */
struct bin {
    struct offer offer;
    struct room room;
    int nodes;
    const struct block *block; /* NULL if it has not been requested yet */
    bool is_busy;              /* each cpu has a task already, which counts towards its share */
    bool is_used;
    double spare_cpus; /* what was rounded up for the tasks before */
    size_t order;      /* counting from 1, if it is of one that will be sliced; else 0 */
};

struct cover {
    struct bin *items;
    size_t count, cap;
};

struct estimate {
    int64_t length_ms; /* of a task, on average */
    int64_t guess_ms;  /* as a shape has it */
    bool is_learned;   /* such a task has been done */
    bool is_sure;      /* many have */
    bool was_cut;      /* none has, and one has outlasted its block */
    double spread;     /* how far from the average they lie, as a share of it */
};

/* What a new block of a queue costs in time. */
struct terms {
    int64_t wait_ms; /* from its request until its workers join */
    int64_t startup_ms;
    double time_weight;
    int64_t walltime_ms; /* of the blocks that waited so */
};

/* Some of the queued tasks of one shape. */
struct heap {
    double tasks, queued; /* the latter with those that max_running holds back */
    double work_ms;       /* of the queued */
    double unlearned;
};

/* The work ahead that has one shape, and the slots that it calls for beside those that run. */
struct load {
    UT_hash_handle hh;
    const struct shape *shape;
    size_t at;
    const struct job *job;     /* the first that is queued, or else one that waits */
    struct heap linked, loose; /* of jobs with and without dependencies either way */
    struct heap upcoming;      /* tasks that wait for others */
    double running;            /* loose ones, whose cpus could take another */
    double soon_ms, later_ms;  /* of work that those can do in a stint, and in a wait and a stint */

    const struct demand *lead; /* NULL if each task is to get a slot, whatever its length */
    struct terms terms;
    double wanted, worth; /* to be requested, and to be kept if they have been */
    double rehearsed_wanted, rehearsed_worth;
    bool was_cut;      /* as an estimate has it */
    bool is_bounded;   /* no task of all the work ahead is of unknown length */
    int64_t span_ms;   /* from their start until the last task starts */
    int64_t feared_ms; /* the length that they are for, if none is known */
    double rounds;     /* of tasks that each will run, if that is sure to be many */
};

/* A job that waits for others, or is waited for. */
struct piece {
    UT_hash_handle hh;
    const struct job *job;
    struct load *load;
    struct estimate estimate;
    int64_t path_ms;
    size_t at, first_follower, follower_count;
    uint32_t awaited;
};

struct label {
    const struct job *job;
    int64_t guess_ms, path_ms;
};

struct work {
    const struct core *core;
    struct load *loads; /* the queue's outline, and then those of waiting jobs */
    struct piece *pieces;
    VEC(struct piece *) followers, sorted; /* the latter: each after those that it waits for */
    VEC(struct label) labels;
    bool has_unbounded; /* tasks with no walltime, and no length that is sure */
};

#define LOAD_FOREACH(item, work) \
    for (struct load *item = (work)->loads; item; (item) = (item)->hh.next)
#define FOLLOWER_FOREACH(item, work, of)                                                           \
    for (struct piece **item =                                                                     \
             (of)->follower_count ? (work)->followers.items + (of)->first_follower : NULL;         \
         (item) && (item) < (work)->followers.items + (of)->first_follower + (of)->follower_count; \
         (item)++)

/* Tasks of one shape as one site sees them. A slot is the room for one task at a time. */
struct demand {
    const struct shape *shape;
    const struct load *load;
    struct target target;
    struct veto veto;
    int64_t slots_left;   /* that job_throttle and [limit] could still use */
    int64_t followers_ms; /* of the jobs that wait for these tasks */
    double covered, ordered;
    double postponed;     /* ordered after all others, since the like was refused */
    size_t order;         /* as in a bin: the one that its tasks go to */
    int64_t sliced_slots; /* that they have taken there, and that it has yet to be told of */
};

/* Nodes to ask of one queue, with one walltime, in one or more blocks. */
struct order {
    struct target target;
    char *host; /* see target_names_host */
    struct node_size least;
    int nodes, unit_nodes, blocks;
    int64_t walltime_ms; /* or NEVER_MS */
    int64_t meant_ms;
    bool is_probe, is_open_ended;

    /* If it is to be sliced. A grain holds any one of its tasks, and `slice` is what is asked for
     * it. */
    struct node_size grain, slice;
    double cpus, gpus, memory_bytes; /* that its tasks take */
    double rounds;
    bool is_by_node; /* its tasks need something that each node has only once */
};

/* How a queue's work compares with the most cpus that its tasks are allowed, over all sites. */
struct queue_backlog {
    double width; /* above 1, limits cap the width */
    double ms;
};

/* What one pass of the planner finds for one site. */
struct site_plan {
    const struct site *site;
    int64_t now_ms;
    bool is_supposed;   /* planned as if it were not paused or backing off */
    int64_t slots_left; /* that job_throttle could still use */
    size_t next_host;
    const struct block *refused; /* the last that failed without a worker, until one works */
    struct cover fresh, stale, stale_alone, ordered;
    VEC(struct demand) demands; /* one a load */
    VEC(struct order) orders;
    struct queue_backlog *backlogs; /* one a queue */
};

/* Of the jobs that depend on each other. */
struct rehearsed {
    double work_ms;
    int64_t sbatch_ms, end_ms, cpus;
};

struct keep {
    const struct block *block;
    int64_t cpus; /* of its idle ones */
};

struct plan {
    struct site_plan *items; /* heaviest first */
    size_t count, cap;
    struct work work;
    bool is_rehearsed;
    struct rehearsed ahead;
    VEC(struct keep) keeps;
    int64_t next_ms; /* when it may come out otherwise with no event, or NEVER_MS */
};

/*
 * What limits leave of a queue, after its live blocks and the orders so far. A shape
 * of NULL stands for a block that is for no task.
 */
struct allowance {
    int blocks;
    enum hindrance hindrance; /* what bounds blocks */
    enum limit_kind cap;      /* with HINDRANCE_CAP */
    int64_t nodes, node_ms;
};

/* What one site could do for tasks of one shape. */
struct site_fit {
    const struct site *site;
    struct target target;
    struct veto miss;            /* why no block of the site could hold them, if none could */
    const struct worker *worker; /* the one that comes nearest to starting one, or NULL */
    struct veto veto;            /* what keeps it from that */
    const struct block *pending; /* the oldest block that is yet to start and could hold them */
    uint32_t pending_count;
};

/* bound.c */
const struct queue_facts *queue_told(const struct queue_memory *memory);
int64_t queue_told_limit(const struct queue_memory *memory, enum limit_kind kind);
const struct closure *queue_next_closure(const struct queue_memory *memory, int64_t now_ms);
int64_t queue_window_ms(const struct queue_memory *memory, int64_t now_ms);
bool limit_is_beyond(enum limit_kind kind, int64_t amount, int64_t limit);
int64_t limit_amount(enum limit_kind kind, int nodes, struct node_size size, int64_t walltime_ms);
int64_t block_amount(const struct block *block, enum limit_kind kind);
int64_t lesson_limit(const struct lesson *lesson);
int64_t lesson_guess(const struct lesson *lesson);
bool lesson_is_of_node(const struct lesson *lesson);
struct bound bound_of(const struct queue_memory *memory, enum limit_kind kind);
struct bound bound_tighter(struct bound a, struct bound b);
struct bound bound_divided(struct bound bound, int64_t among);
int64_t bound_usual_time_ms(struct bound time);

/* fit.c */

/* For tasks of the shape, which the target's offer must hold, or with NULL for no task. */
struct veto target_fit(struct target *target, const struct shape *shape);
struct target target_of_block(const struct block *block);
bool lesson_bars(const struct lesson *lesson, int nodes, struct node_size least);

/* learn.c */
bool learn_from_refusal(struct core *core, const struct block *block,
                        const struct block_news *news);
void learn_from_start(struct core *core, const struct block *block);
void learn_from_facts(struct core *core, struct site *site, struct queue_memory *memory,
                      const struct queue_facts *before);
void learn_granted(struct core *core, const struct block *block, enum limit_kind kind,
                   int64_t amount);
int64_t block_shortest_ms(const struct block *block);
void block_shorten(struct core *core, struct block *block, int64_t walltime_ms);
void lessons_review(struct core *core, struct site *site);

/* target.c */
int64_t target_need_ms(const struct target *target, const struct shape *shape);
struct bound target_nodes_bound(const struct target *target);
struct target target_of_probe(const struct site *site);
int64_t target_walltime_step_ms(const struct target *target);
int64_t target_round_walltime_ms(const struct target *target, int64_t walltime_ms);
struct target target_of(const struct site *site, const struct settings *settings,
                        const struct queue_spec *queue);

/* The shortest of a site's queues that holds the shape; else the nearest miss and its queue. */
struct veto target_choose(const struct site *site, const struct shape *shape, struct target *best);

/* What a block would have on a node, as far as can be told, for tasks that need `least`. */
struct node_size target_node_size(const struct target *target, struct node_size least);
struct node_size target_least_size(const struct target *target, const struct shape *shape);
bool target_names_host(const struct target *target, const struct shape *shape);
int target_unit_nodes(const struct target *target, const struct shape *shape);
int target_block_nodes(const struct target *target, int unit_nodes);
bool target_has_block(const struct target *target, const struct block *block);
int64_t overallocation(const struct queue_spec *queue, int64_t task_ms);

/* assess.c */
struct shape *shape_assessed(const struct core *core, struct shape *shape);
struct shape *shape_of_key(struct core *core, struct shape_key key);
struct shape *shape_of_spec(struct core *core, const struct job_spec *spec, int64_t estimate_ms);
void envelope_fit(const struct core *core, struct shape *envelope);
void sites_changed(struct core *core, const struct site *changed);
struct site_fit site_fit_of(const struct site *site, const struct queue_entry *entry,
                            int64_t now_ms);
bool site_fit_has_worker(const struct site_fit *fit);
bool site_fit_is_at_limit(const struct site_fit *fit);
bool site_fit_is_open(const struct site_fit *fit);
struct site_fit site_fit_best(const struct core *core, const struct queue_entry *entry,
                              int64_t now_ms);

/* retrial.c */
bool retrial_is_possible(const struct core *core, const struct retrial *retrial,
                         const struct queue_entry *entry);
void retrials_review(struct core *core);

/* allowance.c */
int small_blocks_allowed(const struct site_plan *plan, const struct target *target);
int blocks_standing(const struct site_plan *plan, const struct queue_spec *queue);
struct site_plan site_plan_of(const struct site *site, int64_t now_ms);
char *host_pick(const struct site_plan *plan, const struct shape *shape, size_t *position);
int64_t least_walltime_ms(const struct target *target, const struct shape *shape);
struct allowance allowance_of(const struct site_plan *plan, const struct target *target,
                              const struct shape *shape);
int64_t demand_most_slots(const struct site_plan *plan, const struct demand *demand);
enum hindrance demand_hindrance(const struct site_plan *plan, const struct demand *demand);

/* The target must be the one that target_choose gave for the shape, with no veto. */
enum hindrance target_hindrance(const struct target *target, const struct shape *shape,
                                int64_t now_ms);

/* cover.c */
void cover_add(struct cover *cover, struct offer offer, int nodes, size_t order);
void cover_add_block(struct cover *cover, const struct block *block, int64_t now_ms);
struct offer offer_of_missing_nodes(const struct block *block, int64_t now_ms);
void cover_sort(struct cover *cover);
int64_t tasks_in_a_row(const struct offer *offer, const struct shape *shape);
int64_t slots_for(const struct offer *offer, const struct shape *shape, double tasks);
int64_t slots_within_limit(const struct offer *offer, const struct shape *shape);
int64_t slots_per_node(const struct offer *offer, const struct room *room,
                       const struct shape *shape);

/* Packs up to that many tasks, and returns how many went in. A cpu may cover part of a task. */
double cover_take(struct cover *cover, struct demand *demand, double tasks);

/* estimate.c */
struct evidence *evidence_gather(const struct core *core, int64_t now_ms);
void evidence_free(struct evidence *table);
struct estimate estimate_of(struct evidence *table, const struct job *job,
                            const struct shape *shape, int64_t default_walltime_ms);

/* work.c */
bool job_is_linked(const struct job *job);
struct work work_of_queue(const struct core *core);
struct work work_gather(const struct core *core, int64_t now_ms);
void work_free(struct work *work);
struct load *work_load(const struct work *work, const struct shape *shape);
struct piece *work_piece(const struct work *work, const struct job *job);
bool work_label(struct core *core, const struct work *work, bool with_guesses);

/* width.c */
double queue_haste(const struct queue_spec *queue); /* 1 by default */
struct terms terms_of(const struct target *target);
void terms_learn(struct queue_memory *memory, const struct worker *first);
int64_t terms_wait_ms(struct terms terms, int64_t walltime_ms);
int64_t terms_stint_ms(struct terms terms, int64_t length_ms);
void loads_note_fears(struct core *core, const struct plan *plan);
void loads_size(const struct core *core, struct plan *plan, int64_t now_ms);

/* rehearse.c */
void rehearse(const struct core *core, struct plan *plan, int64_t now_ms);

/* slice.c */
bool queue_is_sliced(const struct target *target);
struct node_size slice_size(const struct target *target, const struct shape *shape);
bool demand_halve(struct demand *demand);
bool order_has_grain_for(const struct order *order, const struct demand *demand);
void order_note_slots(struct order *order, const struct demand *demand, int64_t slots);
void orders_slice(struct site_plan *plan);

/* release.c */
void site_note_submissions(const struct core *core, struct site *site);
bool site_was_fed_before(const struct site *site, int64_t when_ms);
int64_t site_cpus_held(const struct site *site);
void site_release(struct core *core, const struct plan *plan, struct site *site);

/* walltime.c */
int64_t follower_most_ms(int64_t need_ms);
int64_t demand_followers_ms(const struct core *core, const struct demand *demand);
int64_t demand_rounds(const struct site_plan *plan, const struct demand *demand);
bool demand_is_open_ended(const struct demand *demand);
bool demand_goes_by_work(const struct demand *demand);
int64_t before_closure_ms(const struct site_plan *plan, const struct demand *demand,
                          int64_t walltime_ms);
int64_t demand_walltime_ms(const struct site_plan *plan, const struct demand *demand);

/* order.c */
double order_for(struct site_plan *plan, struct demand *demand, double tasks);
void order_without_tasks(struct site_plan *plan);
int order_most_nodes(const struct order *order);
void orders_spread(struct site_plan *plan);
int order_block_nodes(const struct order *order, int blocks_left, int nodes_left);

/* plan.c */
bool site_plan_takes_tasks(const struct site_plan *plan);

/* supposed, which may be NULL, is planned as if it were not paused or backing off. */
struct plan plan_make(const struct core *core, int64_t now_ms, const struct site *supposed);
void plan_free(struct plan *plan);
struct block *block_new(struct core *core, const struct target *target);
void plan_and_request(struct core *core);
void order_request(struct core *core, struct site *site, const struct order *order);

/* ---- head_start.c ---- */

void plan_head_start(struct core *core); /* during a burst of submissions */

/* allocation.c */
void allocation_fill_target(struct target *target);
struct veto allocation_veto(struct target *target, const struct shape *shape);
void allocation_note_join(struct core *core, struct block *block);

#endif
