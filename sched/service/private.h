/* What the files of the service share. */
#ifndef PILOTFS_SERVICE_PRIVATE_H
#define PILOTFS_SERVICE_PRIVATE_H

#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "pilotfs/service.h"
#include "sched/service/log.h"

#include <bsd/sys/queue.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

enum phase {
    PHASE_RUNNING,
    PHASE_STOPPING, /* the core winds down, and no new work is taken */
    PHASE_SYNCING,  /* the last sync is under way, so that workers may drop their results */
    PHASE_CLOSED,   /* link and providers are gone, and the store is going */
};

struct result_ack {
    uint32_t worker;
    struct attempt_id attempt;
};

/* Results that workers must keep until the next sync. Marks count every result ever received. */
struct result_acks {
    VEC(struct result_ack) due;
    uint64_t sent_mark, asked_mark;
    bool is_asking;
};

struct service {
    uv_loop_t *loop;
    char *mount_path, *state_directory;
    struct timeline *timeline; /* clock.c */
    struct crowd *crowd;       /* crowd.c */
    enum phase phase;
    struct service_observer observer;

    struct core *core;
    struct store *store;
    char *trouble;
    struct link *link;
    const struct link_ops *link_ops;
    struct providers *providers;
    const struct provider_ops *provider_ops;

    /* turn.c */
    uv_idle_t turn;
    uv_timer_t alarm;
    int64_t alarm_ms;
    bool needs_turn, needs_handover, needs_census;

    /* batch.c */
    struct batch *batch;          /* that the next handover closes, or NULL */
    STAILQ_HEAD(, batch) batches; /* handed over, and not yet done */
    uint64_t batches_handed, batches_done;
    STAILQ_HEAD(, waiter) waiters;
    struct result_acks acks;

    /* logs.c */
    struct log events, errors;
    uv_timer_t logs_timer;

    /* requests.c, save.c, change.c and ctl.c */
    struct job_requests *requests;
    struct save *saves; /* by name */
    struct changed_run *changed_tasks;
    size_t requests_open;

    /* namesakes.c */
    struct namesakes *namesakes;    /* by the name of their files */
    struct namesake *namesake_jobs; /* by id */

    /* launches.c */
    TAILQ_HEAD(launches, cached_launch) launches; /* most recently used first */
    size_t launch_count;
    uint64_t launches_made;

    /* watches.c, workers.c and blocks.c */
    struct watch *watches;
    size_t watches_before_sweep;
    struct buf welcome_env;
    LIST_HEAD(, ending) endings;

    /* stop.c */
    uv_timer_t stop_timer;
    bool is_stop_overdue;
    service_done_fn *stop_done;
    void *stop_context;
};

/* ---- service.c ---- */

void service_sync_clock(struct service *service);

/* ---- turn.c ---- */

void turn_init(struct service *service);

/* Call it after telling the core anything, or adding to the store's writes. */
void service_wake(struct service *service);

/* Takes the core's records and effects, and gives the store all that has gathered. */
void service_hand_over(struct service *service);

/* Tells the observer and the stop that things may have come to rest. */
void service_rest(struct service *service);

/* ---- batch.c ---- */

void batch_add_effect(struct service *service, const struct effect *effect);
void batch_add_message(struct service *service, uint32_t worker, const struct message *message);
void batch_add_result_ack(struct service *service, uint32_t worker, struct attempt_id attempt);
void batch_expect_commit(struct service *service);
void batch_hand_over(struct service *service);

/* As service_flush with sync, but it waits for a failing disk to mend. */
void batch_await_sync(struct service *service, service_done_fn *done, void *context);

/* The disk has begun to fail: does and answers what cannot wait for it. */
void batches_face_trouble(struct service *service, int status, const struct error *error);

/* ---- effects.c ---- */

/* An effect or a message that waits for a commit. It owns its strings. */
struct action {
    bool is_message;
    uint32_t worker;
    union {
        struct message message;
        struct effect effect;
    };
    struct cached_launch *launch; /* the rest is for EFFECT_START */
    char *hosts, *item;
};

void effect_take(void *context, const struct effect *effect);
void action_init(struct service *service, struct action *action, const struct effect *effect);
void action_read(struct action *action, struct journal *journal); /* on the store's thread */
void action_run(struct service *service, const struct action *action);
void action_free(struct action *action);

/* ---- launches.c ---- */

/* It is empty until launch_load; from then on only the loop touches it. */
struct cached_launch *launch_hold(struct service *service, uint64_t run, uint32_t task,
                                  int64_t begun_ms);
void launch_release(struct cached_launch *cached);
void launch_load(struct cached_launch *cached, struct journal *journal);
char *launch_read_item(const struct cached_launch *cached, struct journal *journal, uint32_t task);

/* Fails if the launch or the task's item could not be read. */
int launch_get(struct service *service, struct cached_launch *cached, const char *item,
               const struct launch **launch, struct error *error);
void launches_forget_job(struct service *service, uint32_t job);
void launches_free(struct service *service);

/* ---- each_line.c ---- */

struct each_line_file {
    struct buf text;
    uint64_t identity, digest; /* the file and the digest of a list_reading */
    uint32_t count;
    bool is_missing;                  /* or it has no item, as one that a job has yet to write */
    int64_t changed_ms, precision_ms; /* on the wall clock */
};

int each_line_read(const char *path, const char *mount_path, struct each_line_file *file,
                   struct error *error);

/* ---- sources.c ---- */

/* As source_parse, but it also refuses what only an older release took. */
int source_parse_new(const struct source *source, const struct pairs *task_changes,
                     struct job_spec *spec, struct error *error);

/* Parses what the journal holds of a run or of one of its tasks. */
int source_parse_stored(struct journal *journal, const struct source *source, uint32_t task,
                        struct job_spec *spec, struct error *error);
void source_submit(struct service *service, const struct source *source,
                   const struct job_spec *spec,
                   const struct each_line_file *list);            /* list may be NULL */
void pairs_set_all(struct pairs *list, const struct pairs *more); /* more may be NULL */
bool source_writer_is_hidden(const struct source *source);        /* by /proc */
bool job_spec_inherits(const struct job_spec *spec); /* any of its writer's variables */

/* ---- directory.c ---- */

/* A path from a spec, made absolute. With no writer_cwd it starts in the mount. Free it. */
char *service_path(const struct service *service, const char *writer_cwd, const char *path);
bool service_is_in_mount(const struct service *service, const char *directory); /* may be NULL */
bool source_has_directory(const struct service *service, const struct source *source);
int path_refuse_relative(const char *key, const char *path, struct error *error);
bool job_spec_has_paths(const struct job_spec *spec); /* for job_paths_check to look at */

/* For a program that stands in the mount: where it came from, or NULL. It blocks. Free it. */
char *writer_starting_directory(const struct service *service, const struct buf *environment,
                                bool may_be_home);

/* ---- namesakes.c ---- */

void namesakes_note(struct service *service, const struct source *source);
void namesakes_forget_job(struct service *service, uint32_t job);
void namesakes_free(struct service *service);

/* Puts the names of jobs for those of files in spec's dependencies, and adds that to changes. */
int dependencies_bind(const struct service *service, const struct pairs *siblings,
                      struct job_spec *spec, struct pairs *changes, struct error *error);

/* ---- refused.c ---- */

/* If a refused list is too long to keep, fills kept, says so in its error, and returns true. */
bool refused_list_cut(struct bytes text, size_t replaced_bytes, struct error *error,
                      struct buf *kept);
int refused_list_check(struct bytes text, struct error *error); /* refuses what that has kept */

/* ---- restore.c ---- */

int service_restore(struct service *service, struct journal *journal, struct error *error);

/* ---- requests.c: requests that wait for the disk take turns, job by job ---- */

struct request {
    struct service *service;
    uint32_t job;
    void (*start)(struct request *request); /* it ends, now or later, with request_end */
    service_done_fn *done;                  /* may be NULL */
    void *context;
    bool is_started;
    STAILQ_ENTRY(request) next;
};

void request_queue(struct request *request);
void request_end(struct request *request, int status, const struct error *error);
bool job_has_requests(const struct service *service, uint32_t job);

/* 0, or why no new work can be taken now. */
int service_check_intake(const struct service *service, struct error *error);

/* ---- save.c and jobs.c ---- */

bool save_has_name(const struct service *service, const char *name);
int job_check_replaceable(const struct job_info *job, struct error *error);
int job_check_name_free(const struct service *service, const char *name, struct error *error);
void job_refuse(struct service *service, const char *name, enum suffix suffix,
                const struct error *error);
void job_report_problem(struct service *service, uint32_t id); /* to `errors`, if it is invalid */
int job_find(const struct service *service, uint32_t id, struct job_info *job, struct error *error);
int job_remove(struct service *service, const struct job_info *job, struct error *error);

/* ---- lists.c ---- */

void lists_check(struct service *service, uint64_t run);
void lists_update(struct service *service, uint32_t job, bool may_drop, service_done_fn *done,
                  void *context);
void lists_pair_runs(struct service *service, const struct effect *effect);

/* ---- change.c ---- */

/* Sets one key of a job or of one task. The strings must last until done. */
void change_key(struct service *service, uint32_t job, uint32_t task, const char *key,
                const char *value, service_done_fn *done, void *context);

/* ---- changed_tasks.c: the tasks that have changes of their own ---- */

struct positions changed_tasks_of(const struct service *service, uint64_t run); /* borrowed */
void changed_tasks_add(struct service *service, uint64_t run, uint32_t task);
bool changed_tasks_have(const struct service *service, uint64_t run, uint32_t task);
void changed_tasks_forget_job(struct service *service, uint32_t job);
void changed_tasks_free(struct service *service);

/* ---- verbs.c and globs.c ---- */

/* Carries out a verb, which must last until done. The caller flushes. */
void verb_run(struct service *service, struct object object, const struct verb *verb,
              service_done_fn *done, void *context);
void verb_run_on_globs(struct service *service, const struct verb *verb, service_done_fn *done,
                       void *context);

/* ---- sites.c ---- */

void sites_add_default(struct service *service);

/* ---- workers.c and blocks.c ---- */

extern const struct link_events worker_events;
extern const struct provider_events block_events;

void blocks_resume(struct service *service);
void blocks_close(struct service *service);

/* ---- watches.c ---- */

/* Calls the worker lost once its worker_timeout has passed and it has left no spool. */
void watch_absence(struct service *service, const struct worker_info *worker, int64_t silent_ms);
void watch_end_absence(struct service *service, uint32_t worker);
void watch_log(struct service *service, uint32_t worker, const char *line);
void watches_resume(struct service *service);
void watches_close(struct service *service);

/* ---- logs.c ---- */

void logs_init(struct service *service);
void logs_add(struct service *service, enum log_kind kind, struct object about, struct bytes line);
void logs_add_error(struct service *service, const char *format, ...) PRINTF_LIKE(2);
void logs_save(struct service *service);

/* ---- stop.c ---- */

void stop_advance(struct service *service);

#endif
