/*
 * A seeded simulation. The service, the core and the journal are real, on the virtual cluster.
 * Users, batch systems, workers, their links and the disk all fail at random. The checks compare
 * what the mount does with what is true of those.
 */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "sched/service/private.h"
#include "sched/virtual/cluster.h"

#define MAX_SIM_SITES 3
#define MAX_SIM_NAMES 12
#define MAX_SIM_TASKS 48
#define USUAL_SIM_TASKS 12
#define WORKER_TIMEOUT_MS (120 * SECOND_MS)
#define RESERVE_MS (60 * SECOND_MS)

#define PICK(sim, ...) \
    ((const char *[]){ __VA_ARGS__ }[sim_below(sim, COUNT_OF(((const char *[]){ __VA_ARGS__ })))])

#define VEC_REMOVE(vec, item) \
    memmove((item), (item) + 1, (--(vec)->count - (size_t)((item) - (vec)->items)) * sizeof *(item))

/* Defines what the service calls in place of a function that rules.mk lists. */
#define WRAPPED(type, name, ...)                   \
    __typeof__(name) __real_##name, __wrap_##name; \
    type __wrap_##name(__VA_ARGS__)

/* ---- What users have done ---- */

struct sim_site {
    char name[4];
    struct buf text;
    const char *rack;
    struct node_size node;
    int max_blocks, max_nodes, granularity;
    int64_t max_time_ms; /* of the site's file or of its queue */
    double max_node_hours;
    bool is_queue_limited; /* the file does not give the limits: the batch system does */
    bool hides_limits;     /* nor does that: it only refuses what is beyond them */
    bool refuses_late;     /* it accepts such a block, and leaves it queued for ever */
    bool demands_key;      /* that the file lacks, so it refuses everything */
    bool shares_nodes;     /* and says so, so that blocks ask for parts of them */
    int block_cpus;        /* the most that a block may have, or 0 */
    struct closure closure;
};

/* What has been committed about a task. */
struct sim_task {
    const char *cpus;    /* as set, or NULL */
    uint32_t reported;   /* the number of the last attempt with a result */
    uint32_t executed;   /* and of the last that a worker began */
    uint64_t executions; /* a bit for each attempt that a worker began */
    bool is_done, was_lost;
    uint32_t sent_ahead;    /* the attempt that was last sent, if that was ahead of need; else 0 */
    uint64_t inputs[64][2]; /* for each attempt: see check_lineage.c */
};

/* A name in jobs/. run is 0 unless a file of that name has been acknowledged. */
struct sim_job {
    char name[4];
    uint64_t run;
    char *text;
    const char *priority; /* as set, or NULL */
    struct sim_task tasks[MAX_SIM_TASKS];
    char *new_text; /* that is being saved, by new_writer */
    uint64_t new_writer;
    const char *new_value; /* that is being set, for new_task */
    uint32_t new_task;
    bool is_whole;
    bool is_busy;     /* a change to it awaits its commit */
    bool is_removing; /* and that change is its removal */
    bool is_halted;   /* a hold or cancel of all of it is committed */
    uint64_t halts;   /* counts what begins or ends that */
    bool is_still;    /* and whoever gave that verb has had the answer */
    bool was_removed, was_retried;
    bool may_run_again; /* by `redo`, or because its writer wrote another job */
    uint64_t writer;
};

/* ---- The cluster ---- */

struct sim_block {
    uint32_t id;
    struct sim_site *site;
    uint32_t site_id;  /* a site that is removed and written again starts its limits anew */
    struct word route; /* each learns its limits by itself */
    int nodes;
    struct node_size node; /* what it is granted of each */
    enum batch_state state;
    enum batch_cause cause;
    bool is_final;   /* the cause is a limit, which it could never meet */
    bool is_counted; /* it was requested once all was calm */
    int64_t walltime_ms, starts_ms, tell_ms;
    bool is_cancelled; /* so it goes in this very instant */
    bool is_watched;   /* this mount has submitted, adopted or cancelled it */
    int64_t used_ms;   /* until its last task began: between polls, the mount cannot know of more */
    int meant_nodes;
};

/* Its node is part of the attempt from START until its result. */
struct execution {
    struct attempt_id id;
    struct node_size size;
    uint64_t gpus;
    int gpu_parts;
    bool is_whole_node;
    char hosts[64];
    uint64_t output_from;
    int64_t ends_ms;
    struct outcome outcome;
    bool has_ended;
    uint64_t heard_in; /* the first commit of this mount that holds its result, or 0 */

    int64_t began_ms, needs_ms;
    uint32_t lane;          /* that has its room next */
    struct attempt_id next; /* that took its room */
    bool is_orphan;         /* the one whose room it took was dropped */
};

struct order {
    enum message_kind kind;
    struct execution execution;
    int64_t due_ms;
    uint32_t lane;
    int64_t clock_ms; /* of a result's sending, or of a lease's end */
    struct attempt_id untold[8];
    size_t untold_count;
};

struct orders {
    struct order *items;
    size_t count, cap;
};

struct sim_worker {
    uint64_t token;
    uint32_t block;
    struct sim_site *site;
    struct node_size size;
    char host[16];
    int64_t ends_ms;
    VEC(struct execution) executions;
    struct orders inbox, outbox;
    VEC(struct execution) lane;
    uint32_t lane_number;
    int64_t lease_ends_ms; /* by its own clock */
    uint32_t id;           /* while its link is up; else 0 */
    int64_t dials_ms, alone_since_ms;
    bool has_left, has_spool, is_collected, is_syncing, was_given_up, was_stopped;
    bool is_returnable;
    enum departure departure;
};

/* ---- The mount ---- */

/* What is true once it has been committed. */
struct fact {
    enum {
        FACT_REPORTED,
        FACT_SAVED,
        FACT_CHANGED,
        FACT_REMOVED,
        FACT_HALTED,
        FACT_UNHALTED,
    } kind;
    struct sim_job *job;
    uint64_t run;
    struct attempt_report report; /* with none of its strings */
};

/* The service's, or with no done, a fact. */
struct disk_waiter {
    uint64_t commit;
    enum store_wait wait;
    bool is_proposal;
    store_read_fn *read;
    store_done_fn *done;
    void *context;
    struct fact fact;
};

struct disk {
    struct journal *journal;
    void (*trouble_changed)(void *service);
    struct writes writes;
    VEC(struct disk_waiter) waiters;
    size_t proposals;           /* among them */
    uint64_t committed, synced; /* numbers of commits */
    int64_t commit_ms, answer_ms, sync_ms;
    int failures_left;
    bool has_unsynced_writes, is_stopping;
};

/* A START or a SUBMIT_BLOCK that the core has given, and the mount has yet to carry out. */
struct decision {
    bool needs_sync;
    uint64_t commit;
    uint32_t block, worker, lane;
    struct execution execution;
};

struct collection {
    link_done_fn *done;
    void *argument;
};

struct sim {
    uint64_t seed, random;
    bool is_verbose;
    bool is_calm;     /* nothing fails any more, and users only wait */
    bool is_settled;  /* and no user edits or resumes a site, which has it forget its lessons */
    bool is_brisk;    /* most tasks are so short that they are sent ahead */
    int64_t stirs_ms; /* then the next act comes by this time, while they are under way */
    uint64_t stirred_run;
    size_t stirred_worker;
    int crash_percent;
    struct cluster cluster;
    struct provider_ops plain_providers;
    const char *directory;

    struct sim_site sites[MAX_SIM_SITES];
    int site_count;
    struct sim_job jobs[MAX_SIM_NAMES];
    VEC(struct sim_block) blocks;
    VEC(struct sim_worker) workers;

    struct service *service; /* NULL while the mount is down */
    const struct core *core; /* likewise */
    struct disk disk;
    VEC(struct decision) decisions;
    VEC(struct collection) collections;
    int64_t mount_ms, step_ms, collects_ms;
    bool awaits_sync, stop_met_trouble, damages_records;
    bool is_dying; /* then only acts_left more of its acts reach anyone */
    int acts_left;

    char *jobs_before, *sites_before; /* what the core held, if all of it had been committed */

    struct tally {
        uint64_t jobs, attempts, losses, blocks, refusals, preemptions, restarts, begun_ahead,
            recalls;
    } * tally;
};

/* ---- main.c ---- */

extern struct sim *the_sim; /* each seed has a process of its own */

static inline int64_t sim_now(const struct sim *sim)
{
    return sim->cluster.now_ms;
}

/* No task fails by itself or by its host, so that it is known where each may run. */
static inline bool sim_is_flawless(const struct sim *sim)
{
    return sim->is_brisk && sim->seed % 2;
}

/* One draw an expression: compilers order operands as they like, and a seed is one story. */
int64_t sim_below(struct sim *sim, int64_t limit);
bool sim_chance(struct sim *sim, int percent);
bool sim_fault(struct sim *sim, int percent); /* never once it is calm */
void sim_trace(const struct sim *sim, const char *format, ...) PRINTF_LIKE(2);
void sim_fail(const struct sim *sim, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((noreturn));

/* Whether at_ms has come. If not, it is a candidate for the next moment, *next_ms. */
bool sim_is_due(const struct sim *sim, int64_t at_ms, int64_t *next_ms);

/* ---- sites.c ---- */

void sites_invent(struct sim *sim);
void site_write(struct sim *sim, const struct sim_site *site);
void sites_write(struct sim *sim);
struct sim_site *site_with_id(struct sim *sim, uint32_t id);

/* ---- jobs.c ---- */

struct sim_job *job_with_run(struct sim *sim, uint64_t run);
bool task_spec(const struct sim_job *job, uint32_t task, struct job_spec *spec);
void job_save(struct sim *sim, struct sim_job *job, uint64_t writer);
bool job_has_dependencies(const struct sim_job *job);
void job_set(struct sim *sim, struct sim_job *job, uint32_t task);
void job_remove_file(struct sim *sim, struct sim_job *job);
void job_forget(struct sim_job *job);
void fact_note(struct sim *sim, const struct fact *fact);

/* ---- users.c ---- */

void user_act(struct sim *sim);
void user_release_all(struct sim *sim);
void users_free(struct sim *sim);

/* ---- mount.c ---- */

struct core *mount_core(struct sim *sim); /* for giving it an event */
void check_core(struct sim *sim);         /* after each */

/* Checks that starting a task or submitting a block has been committed. */
struct execution mount_carries_out(struct sim *sim, uint32_t block, uint32_t worker, uint32_t lane,
                                   struct attempt_id attempt);
bool mount_is_heard(struct sim *sim); /* false for what a dying mount no longer gets to do */
void mount_step(struct sim *sim, int64_t *next_ms);
void mount_stop(struct sim *sim);
void mount_crash(struct sim *sim);
void mount_close(struct sim *sim);

/* ---- disk.c ---- */

void journal_must(struct sim *sim, int status);
uint64_t disk_next_commit(const struct sim *sim);
void disk_then_note(struct sim *sim, struct fact fact);
bool disk_holds_all(const struct sim *sim); /* that has been handed over, and nothing more */
bool disk_step(struct sim *sim, int64_t *next_ms);
void disk_commit(struct sim *sim);
void disk_answer(struct sim *sim);
void disk_mend(struct sim *sim);
void disk_close(struct sim *sim);

/* ---- hub.c ---- */

struct word output_of(struct attempt_id id);
void hub_reset(struct sim *sim);
bool hub_join(struct sim *sim, struct sim_worker *worker);
void hub_take_result(struct sim *sim, struct sim_worker *worker, const struct execution *execution,
                     int64_t clock_ms);
void hub_take(struct sim *sim, struct sim_worker *worker, const struct order *order);
void hub_take_leave(struct sim *sim, struct sim_worker *worker);
void hub_miss_worker(struct sim *sim, const struct sim_worker *worker);
void hub_step(struct sim *sim, int64_t *next_ms);

/* ---- batch.c ---- */

struct sim_block *block_with_id(struct sim *sim, uint32_t id);
void batch_forget_mount(struct sim *sim);
void batch_begin(struct sim *sim, int64_t now_ms);
void batch_step(struct sim *sim, int64_t *next_ms);
void batch_break(struct sim *sim);

/* ---- workers.c ---- */

void workers_launch(struct sim *sim, const struct sim_block *block, int64_t ends_ms);
void workers_kill(struct sim *sim, const struct sim_block *block);
bool workers_remain(const struct sim *sim, uint32_t block);
void worker_send(struct sim *sim, struct sim_worker *worker, struct order order);
void workers_cut_off(struct sim *sim);
void workers_step(struct sim *sim, int64_t *next_ms);
void workers_break(struct sim *sim);
void workers_free(struct sim *sim);
struct sim_worker *worker_with_id(struct sim *sim, uint32_t id);
struct sim_worker *worker_connected_as(struct sim *sim, uint32_t id);
struct execution *execution_with_id(struct sim_worker *worker, struct attempt_id id);
int64_t worker_clock_ms(const struct sim *sim, const struct sim_worker *worker);

/* ---- check_results.c ---- */

void check_jobs(struct sim *sim);
void check_before_restart(struct sim *sim);
void check_adopted(struct sim *sim);
void check_restart(struct sim *sim);
void check_report(struct sim *sim, const struct attempt_report *report);
void check_loss(struct sim *sim, const struct attempt_report *report);
void check_spool_collected(struct sim *sim, const struct sim_worker *worker);
void check_giving_up(struct sim *sim, const struct sim_worker *worker);

/* ---- check_lineage.c ---- */

void lineage_note_start(struct sim *sim, struct attempt_id id, const struct job_spec *spec);
void check_lineage(struct sim *sim, const struct sim_job *job);

/* ---- check_starts.c ---- */

bool site_suits(const struct sim_site *site, const struct needs *needs);
bool site_may_try(const struct sim_site *site, struct needs needs, bool is_guess);
void check_start(struct sim *sim, const struct effect *effect, const struct job_spec *spec);
void check_may_run(struct sim *sim, struct attempt_id id, const struct job_spec *spec);
void check_running_limits(struct sim *sim, const struct effect *effect,
                          const struct job_spec *spec);
bool start_may_be_guess(struct sim *sim, uint32_t worker, const struct job_spec *spec);
void check_node(struct sim *sim, const struct sim_worker *node, const struct sim_worker *receiver,
                const struct execution *new);
void check_execution(struct sim *sim, const struct sim_worker *worker, const struct execution *new);
void check_preemption(struct sim *sim, const struct sim_block *block);
void check_refusal(struct sim *sim, const struct sim_block *block);
void check_request(struct sim *sim, const struct sim_block *block);

/* ---- check_lanes.c ---- */

void check_sending_ahead(struct sim *sim, const struct effect *effect, const struct job_spec *spec);
void check_beginning(struct sim *sim, const struct sim_worker *worker, const struct execution *new);
void check_lanes(struct sim *sim);
void job_halt(struct sim *sim, struct sim_job *job, bool is_halted);

/* ---- check_end.c ---- */

void check_stop(struct sim *sim);
void check_end(struct sim *sim);

#endif
