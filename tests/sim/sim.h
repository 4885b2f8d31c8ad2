/*
 * A seeded simulation. The core and the journal are real; users, batch systems, workers and the
 * links between them are models on a virtual clock, and all of them fail at random. The checks
 * compare what the core does with what is true in those models.
 */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "pilotfs/inspect.h"
#include "pilotfs/store.h"

#define MAX_SIM_SITES 3
#define MAX_SIM_NAMES 12
#define MAX_SIM_TASKS 12
#define WORKER_TIMEOUT_MS (120 * SECOND_MS)
#define RESERVE_MS (60 * SECOND_MS)

#define PICK(sim, ...) \
    ((const char *[]){ __VA_ARGS__ }[sim_below(sim, COUNT_OF(((const char *[]){ __VA_ARGS__ })))])

#define VEC_REMOVE(vec, item) \
    memmove((item), (item) + 1, (--(vec)->count - (size_t)((item) - (vec)->items)) * sizeof *(item))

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
};

/* What has been committed about a task. */
struct sim_task {
    const char *cpus;    /* as set, or NULL */
    uint32_t reported;   /* the number of the last attempt with a result */
    uint32_t executed;   /* and of the last that a worker began */
    uint64_t executions; /* a bit for each attempt that a worker began */
    bool is_done, was_lost;
    uint64_t inputs[64][2]; /* for each attempt: see check_lineage.c */
};

/* A name in jobs/. run is 0 unless a file of that name has been acknowledged. */
struct sim_job {
    char name[4];
    uint64_t run;
    char *text;
    const char *priority; /* as set, or NULL */
    struct sim_task tasks[MAX_SIM_TASKS];
    bool is_busy;     /* a change to it awaits its commit */
    bool is_removing; /* and that change is its removal */
    bool is_halted;   /* a hold or cancel of all of it is committed */
    bool was_removed, was_retried;
    bool may_run_again; /* by `redo`, or because its writer wrote another job */
    uint64_t writer;
};

/* ---- The cluster ---- */

struct sim_block {
    uint32_t id;
    struct sim_site *site;
    uint32_t site_id; /* a site that is removed and written again starts its limits anew */
    int nodes;
    enum batch_state state;
    int64_t walltime_ms, starts_ms, ends_ms, tell_ms;
    int64_t used_ms; /* until its last task began: between polls, the mount cannot know of more */
};

/* Its node is part of the attempt from START until its result. */
struct execution {
    struct attempt_id id;
    struct node_size size;
    uint64_t gpus;
    char hosts[64];
    int64_t ends_ms;
    struct outcome outcome;
    bool has_ended;
};

struct order {
    int64_t due_ms;
    enum {
        ORDER_START,
        ORDER_STOP,
        ORDER_DROP,
        ORDER_DISMISS,
        ORDER_ACK,
        ORDER_RESULT, /* the one that goes from the worker to the mount */
    } kind;
    struct execution execution;
};

struct orders {
    struct order *items;
    size_t count, cap;
};

struct sim_worker {
    uint64_t token;
    uint32_t block;
    struct sim_site *site;
    char host[16];
    int64_t ends_ms;
    VEC(struct execution) executions;
    struct orders inbox, outbox;
    uint32_t id; /* while its link is up; else 0 */
    int64_t dials_ms, alone_since_ms;
    bool has_left, has_spool, is_collected, was_given_up, was_stopped;
    enum departure departure;
};

/* ---- The mount ---- */

/* What is done once the writes before it are committed. */
struct action {
    enum {
        ACTION_EFFECT,
        ACTION_ORDER,
        ACTION_SAVE,
        ACTION_CHANGE,
        ACTION_REMOVE,
        ACTION_HALT,
        ACTION_UNHALT,
    } kind;
    struct effect effect; /* with none of its strings */
    struct order order;
    struct sim_job *job;
    struct source source;
    uint32_t task;
    const char *value;
};

struct actions {
    struct action *items;
    size_t count, cap;
};

struct absence {
    uint32_t worker;
    int64_t lost_ms;
};

struct sim {
    uint64_t seed, random;
    bool is_verbose;
    bool is_calm; /* nothing fails any more, and users only wait */
    int crash_percent;
    int64_t now_ms;
    const char *directory;

    struct sim_site sites[MAX_SIM_SITES];
    int site_count;
    struct sim_job jobs[MAX_SIM_NAMES];
    VEC(struct sim_block) blocks;
    VEC(struct sim_worker) workers;

    struct core *core; /* NULL while the mount is down */
    struct journal *journal;
    struct writes writes;
    struct actions actions;
    VEC(struct absence) absences;
    bool is_stopping;
    bool is_touched; /* the core has had an event since it settled */
    int64_t settle_ms, commit_ms, mount_ms;

    char *jobs_before, *sites_before; /* what the core held, if all of it had been committed */

    struct tally {
        uint64_t jobs, attempts, losses, blocks, restarts;
    } * tally;
};

/* ---- main.c ---- */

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
void job_save(struct sim *sim, struct sim_job *job, const struct job_info *old, uint64_t writer);
bool job_has_dependencies(const struct sim_job *job);
void job_set(struct sim *sim, struct sim_job *job, uint32_t task);
void job_remove_file(struct sim *sim, struct sim_job *job);
void job_forget(struct sim_job *job);
void user_hear(struct sim *sim, struct action *action, bool tell_core); /* of a commit */

/* ---- users.c ---- */

void user_act(struct sim *sim);
void user_release_all(struct sim *sim);
void users_free(struct sim *sim);

/* ---- mount.c ---- */

void journal_must(struct sim *sim, int status);
struct core *mount_core(struct sim *sim); /* for giving it an event */
void mount_plan_commit(struct sim *sim);
struct action *mount_after_commit(struct sim *sim);
void mount_commit(struct sim *sim, size_t alive_for);
void mount_drop_commit(struct sim *sim);
void mount_step(struct sim *sim, int64_t *next_ms);

/* ---- disk.c ---- */

void disk_begin(void);
void disk_maybe_sync(struct sim *sim);

/* ---- hub.c ---- */

struct word output_of(struct attempt_id id);
bool mount_join(struct sim *sim, struct sim_worker *worker);
void mount_take_result(struct sim *sim, uint32_t worker, const struct execution *execution);
void mount_miss_worker(struct sim *sim, uint32_t worker);
void mount_give_up_on_absent(struct sim *sim, int64_t *next_ms);
void mount_collect_spools(struct sim *sim);

/* ---- restart.c ---- */

void mount_put_source(struct sim *sim, const struct source *source);
void mount_start(struct sim *sim);
void mount_stop(struct sim *sim); /* it ends once its core has stopped */
void mount_crash(struct sim *sim);
void mount_close(struct sim *sim);

/* ---- batch.c ---- */

struct sim_block *block_with_id(struct sim *sim, uint32_t id);
void batch_submit(struct sim *sim, const struct effect *effect);
void batch_cancel(struct sim *sim, uint32_t block);
void batch_adopt(struct sim *sim);
void batch_describe_site(struct sim *sim, uint32_t id);
void batch_step(struct sim *sim, int64_t *next_ms);
void batch_break(struct sim *sim);

/* ---- workers.c ---- */

void workers_launch(struct sim *sim, const struct sim_block *block);
void workers_kill(struct sim *sim, uint32_t block);
bool workers_remain(const struct sim *sim, uint32_t block);
void workers_send(struct sim *sim, uint32_t worker, struct order order);
void workers_cut_off(struct sim *sim);
void workers_step(struct sim *sim, int64_t *next_ms);
void workers_break(struct sim *sim);
void workers_free(struct sim *sim);
struct sim_worker *worker_with_id(struct sim *sim, uint32_t id);

/* ---- check_results.c ---- */

void check_jobs(struct sim *sim);
void check_before_restart(struct sim *sim);
void check_restart(struct sim *sim);
void check_report(struct sim *sim, const struct attempt_report *report);
void check_loss(struct sim *sim, const struct attempt_report *report);

/* ---- check_lineage.c ---- */

void lineage_note_start(struct sim *sim, struct attempt_id id, const struct job_spec *spec);
void check_lineage(struct sim *sim, const struct sim_job *job);

/* ---- check_starts.c ---- */

bool site_suits(const struct sim_site *site, const struct needs *needs);
void check_start(struct sim *sim, const struct effect *effect, const struct job_spec *spec);
void check_execution(struct sim *sim, const struct sim_worker *worker, const struct execution *new);
void check_request(struct sim *sim, const struct sim_block *block);

/* ---- check_end.c ---- */

void check_stop(struct sim *sim);
void check_end(struct sim *sim);

#endif
