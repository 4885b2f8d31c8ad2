/* What the files of the service share. */
#ifndef PILOTFS_SERVICE_PRIVATE_H
#define PILOTFS_SERVICE_PRIVATE_H

#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "pilotfs/service.h"
#include "sched/service/log.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

enum service_state { /* see service.c */
    SERVICE_RUNNING,
    SERVICE_STOPPING,
    SERVICE_SYNCING,
    SERVICE_CLOSED,
};

struct timer;
typedef void timer_fn(struct service *service, struct timer *timer);

struct timer {
    timer_fn *ring;
    int64_t due_ms;
    uint64_t serial; /* 0 unless it is running */
    RB_ENTRY(timer) node;
};

/* A RESULT_ACK or an OUTPUT_ACK that waits for a sync. */
struct ack {
    enum message_kind kind;
    uint32_t worker;
    struct attempt_id attempt;
    int stream;
    uint64_t offset;
};

struct service {
    uv_loop_t *loop;
    char *mount_path, *state_directory;
    enum service_state state;
    bool only_reads; /* in a process that is no scheduler */
    struct service_observer observer;
    output_added_fn *output_added; /* or NULL */
    void *output_context;
    struct core *core;

    /* All that it meets the outside through. */
    struct core_clock *clock; /* or else: */
    const int64_t *virtual_now_ms;
    struct store *store; /* NULL without a state directory */
    struct link *link;
    const struct link_ops *link_ops;
    struct providers *providers;
    const struct provider_ops *provider_ops;

    /* service.c */
    char *trouble;
    struct timer stop_timer;
    bool is_stop_overdue;
    service_done_fn *stop_done;
    void *stop_context;

    /* turn.c */
    uv_idle_t loop_idle;
    uv_timer_t loop_timer;
    RB_HEAD(timers, timer) timers;
    uint64_t timers_started;
    struct timer settle_timer;
    int64_t settle_ms;
    bool needs_turn, needs_handover, needs_census;

    /* commit.c */
    struct commit *next_commit;    /* or NULL */
    STAILQ_HEAD(, commit) commits; /* handed over, and not yet done */
    uint64_t commits_handed, commits_done;
    STAILQ_HEAD(, commit_waiter) waiters;
    struct acks {
        VEC(struct ack) due;
        uint64_t sent; /* ever */
        int syncs_awaited;
        bool has_new_output;
    } acks;

    /* log.c */
    struct log events, errors;
    struct timer logs_timer;

    /* jobs.c, save.c, change.c and ctl.c */
    struct request_queue *requests;
    struct job_save *saves; /* by name */
    struct changed_run *changed_tasks;
    size_t requests_open;

    /* labels.c */
    struct job_labels *labels; /* by id */

    /* outbox.c */
    STAILQ_HEAD(, held_result) held_results;

    /* residents.c */
    VEC(struct resident_run) resident_runs;

    /* resubmitted.c */
    struct resubmitted_file *resubmitted_files; /* by the name of their files */
    struct resubmission *resubmissions;         /* by id */

    /* creators.c */
    struct created_path *created_paths;
    struct creator *creators; /* by id */

    /* launches.c */
    TAILQ_HEAD(launches, cached_launch) launches; /* most recently used first */
    size_t launch_count;
    uint64_t launches_made;

    /* recalls.c */
    STAILQ_HEAD(, recall_waiter) recall_waiters;
    struct timer recall_timer;

    /* workers.c and blocks.c */
    struct tracked_worker *tracked_workers;
    size_t tracked_before_sweep;
    struct timer spool_timer;
    int64_t spool_pause_ms;
    struct descriptor_shortage {
        struct error cause;
        int64_t shown_until_ms, quiet_until_ms;
    } shortage;
    struct buf welcome_env;
    LIST_HEAD(, gone_block) gone_blocks;
    VEC(uint32_t) busy_cancels; /* blocks that were cancelled, and still run tasks */
};

/* ---- service.c and restore.c ---- */

int uint64_compare(const void *a, const void *b); /* for qsort and bsearch */

struct service *service_new(const struct service_options *options);
int service_restore(struct service *service, struct journal *journal, struct error *error);

/* Tells the observer, and a stop that is under way, that things may have come to rest. */
void service_tell_settled(struct service *service);

/* 0, or why no new work can be taken now. */
int service_check_intake(const struct service *service, struct error *error);

/* ---- clock.c ---- */

void core_clock_open(struct service *service);   /* waits for the disk */
void core_clock_resume(struct service *service); /* likewise, once the core is restored */
void core_clock_follow_wall(struct service *service);
bool core_clock_differs_from_wall(const struct service *service);
void core_clock_free(struct service *service);

/* ---- turn.c ---- */

void turns_begin(struct service *service);
void turns_end(struct service *service);
bool service_is_at_rest(const struct service *service); /* all that the core knows is committed */

/* Call it after telling the core anything, or adding to the store's writes. */
void service_wake(struct service *service);

void timer_start(struct service *service, struct timer *timer, timer_fn *ring, int64_t in_ms);
void timer_stop(struct service *service, struct timer *timer);

/* ---- commit.c ---- */

/* Takes the core's records and effects, and gives the store all that has gathered. */
void commit_hand_over(struct service *service);

/* The service is not at rest until the next handover has been committed. */
struct commit *commit_expect(struct service *service);

/* As service_flush with sync, but it waits for a failing disk to mend. */
void commit_await_sync(struct service *service, service_done_fn *done, void *context);

/* The disk has begun to fail: does and answers what cannot wait for it. */
void commits_face_trouble(struct service *service, int status, const struct error *error);
void acks_add(struct service *service, struct ack ack);

/* ---- launches.c ---- */

/* It is empty until launch_load; from then on only the loop touches it. */
struct cached_launch *launch_hold(struct service *service, uint64_t run, uint32_t task,
                                  int64_t begun_ms);
void launch_release(struct cached_launch *cached);
void launch_load(struct cached_launch *cached, struct journal *journal);

/* What the journal has to say on one start. */
struct task_inputs {
    struct task_facts task;
    bool has_line;
    uint64_t created; /* these two are as in struct start, but on the core's clock */
    int64_t unseen_since_ms;
    uint64_t output_from[2];
};

/* failures is as in EFFECT_START. */
void launch_read_task(const struct cached_launch *cached, struct journal *journal,
                      struct attempt_id id, uint32_t failures, struct task_inputs *inputs);

/* Fails if the launch or the task's line could not be read. */
int launch_get(struct service *service, struct cached_launch *cached,
               const struct task_inputs *inputs, struct launch *launch, struct error *error);
void launches_forget_job(struct service *service, uint32_t job);
void launches_free(struct service *service);

/* ---- renewal.c ---- */

int renewal_apply(struct service *service, struct journal *journal, const struct renewal *renewal,
                  struct error *error);

/* ---- list_file.c ---- */

struct each_line_file {
    struct buf text;           /* for a new job, in the end the lines that it keeps */
    uint64_t identity, digest; /* the file and the digest of a list_reading */
    int status;
    bool is_missing; /* or it has no item, as one that a job has yet to write */
    bool may_be_cut;
    int64_t changed_ms, precision_ms; /* on the wall clock */
};

/* The first blocks. The second gives the lines to keep, which are the file's or those in rows. */
int list_file_read(const struct job_spec *spec, const char *path, const char *mount_path,
                   struct each_line_file *file, struct error *error);
int list_file_lines(struct job_spec *spec, const char *path, struct each_line_file *file,
                    struct buf *rows, struct bytes *lines, struct error *error);

/* For a job that is being saved, off the loop. With has_own_list, file has its text already. */
void list_file_prepare(const struct service *service, const struct source *source,
                       struct job_spec *spec, struct each_line_file *file, struct error *error);

/* Whether a fault that it has found counts: a dependency may yet write the file. */
int list_file_verdict(const struct job_spec *spec, const struct each_line_file *file,
                      struct error *error);

/* Then on the loop, for every valid job: gives source its list, and spec its classes. */
int list_file_adopt(const struct service *service, struct source *source, struct job_spec *spec,
                    struct each_line_file *file, struct error *error);

/* ---- creators.c ---- */

void creators_note(struct service *service, const struct source *source,
                   const struct job_spec *spec, const char *list_path); /* spec may be NULL */
void creators_forget_job(struct service *service, uint32_t job);
void creators_free(struct service *service);

/* The job that a new one must wait for to get its list: one of its dependencies, or the newest. */
bool creator_choose(const struct service *service, const char *path, uint32_t reader,
                    const struct job_spec *spec, struct job_info *creator);

/* The run that was the last to create path, if no other was at it at the same time; else 0. */
uint64_t creator_last(const struct service *service, const char *path);

/* Refuses a job that creates the list of one that the same command has submitted too early. */
int creator_check_order(const struct service *service, const struct source *source,
                        const struct job_spec *spec, struct error *error);

/* ---- parameters.c: on the store's thread ---- */

int source_classify(struct journal *journal, const struct source *source, struct job_spec *spec,
                    struct error *error);

/* For spec as `set` has left it. */
int source_check_placeholders(struct journal *journal, const struct source *source,
                              const struct job_spec *spec, const char *key, struct error *error);

/* Returns 1 if it has found the task's line, 0 if the job has none, or a negative errno. */
int task_facts_read(struct journal *journal, uint64_t run, const char *job,
                    const struct job_spec *spec, uint32_t position, struct task_facts *task);

/* Whether the parameters give each task a path of its own. */
bool path_differs_by_task(struct journal *journal, uint64_t run, const struct job_spec *spec,
                          const char *path);

/* ---- lists.c ---- */

void lists_check(struct service *service, uint64_t run);
void lists_update(struct service *service, uint32_t job, bool may_drop, service_done_fn *done,
                  void *context);
void lists_pair_runs(struct service *service, const struct effect *effect);

/* ---- sources.c ---- */

/* As source_parse. With is_new, it also refuses what only an older release took. */
int source_parse_as(const struct source *source, const struct pairs *task_changes, bool is_new,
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
char *path_from(const char *writer_cwd, const char *path, const char *mount_path);
bool service_is_in_mount(const struct service *service, const char *directory); /* may be NULL */
bool source_has_directory(const struct service *service, const struct source *source);
int path_refuse_relative(const char *key, const char *path, struct error *error);
bool job_spec_has_paths(const struct job_spec *spec); /* for job_paths_check to look at */

const char *environment_variable(const struct buf *environment, const char *name_and_equals);

/* ---- labels.c ---- */

/* The first is for any thread, and adds nothing unless it is a batch script. The second frees. */
void labels_encode(const struct service *service, const struct source *source,
                   const struct job_spec *spec, struct buf *out);
void labels_keep(struct service *service, uint32_t job, struct buf *encoded);
void labels_forget_job(struct service *service, uint32_t job);
void labels_free(struct service *service);

/* ---- resubmitted.c ---- */

void resubmissions_note(struct service *service, const struct source *source);
void resubmissions_forget_job(struct service *service, uint32_t job);
void resubmissions_free(struct service *service);

/* Puts the names of jobs for those of files in spec's dependencies, and adds that to changes. */
int dependencies_bind(const struct service *service, const struct pairs *siblings,
                      struct job_spec *spec, struct pairs *changes, struct error *error);

/* Makes names the value of that key in changes. */
int dependencies_store(const char *key, const struct strings *names, struct pairs *changes,
                       struct error *error);

/* ---- jobs.c and save.c ---- */

/* It waits for the job's earlier requests. */
struct job_request {
    struct service *service;
    uint32_t job;
    void (*start)(struct job_request *request); /* it ends, now or later, with request_end */
    service_done_fn *done;                      /* may be NULL */
    void *context;
    union { /* the arguments of those that need no struct of their own */
        bool writer_was_killed;
        struct file_facts file;
        const struct verb *verb;
    };
    uint32_t task; /* for a verb or a change; ALL_TASKS for the job */
    bool is_started;
    STAILQ_ENTRY(job_request) next;
};

void request_add(struct job_request *request);
void request_add_copy(struct job_request request); /* its start frees the copy */
void request_end(struct job_request *request, int status, const struct error *error);

bool save_has_name(const struct service *service, const char *name);
int job_check_replaceable(const struct job_info *job, struct error *error);
int job_check_name_free(const struct service *service, const char *name, struct error *error);
void job_refuse(struct service *service, const char *name, enum suffix suffix,
                const struct error *error);
void job_report_problem(struct service *service, uint32_t id); /* to `errors`, if it is invalid */
int job_find(const struct service *service, uint32_t id, struct job_info *job, struct error *error);
int job_remove(struct service *service, const struct job_info *job, struct error *error);

/* ---- parent.c and outbox.c, and what they need of save.c ---- */

/* A task that submits. */
struct parent_task {
    struct service *service;
    struct attempt_id id;
    int64_t index;
    uint32_t depth;
    char *confining_site; /* its own, if that has no shared file system; else NULL */
    struct cached_launch *cached;
    struct launch launch;
    struct task_inputs inputs;
    char *cwd;                          /* with its placeholders filled in */
    struct strings stage_in, stage_out; /* likewise */
    struct strings batch_names;         /* of the jobs that it submits together */
    service_done_fn *done;
    void *context;
};

/* parent must start as zero. Free it either way. */
void parent_load(struct service *service, struct attempt_id id, struct parent_task *parent,
                 service_done_fn *done, void *context);
void parent_free(struct parent_task *parent);

/* Both are for a parent with a confining_site. The first may be called on any thread. */
int parent_check_job(const struct parent_task *parent, const struct job_spec *spec,
                     bool has_own_list, struct error *error);
int parent_check_dependencies(const struct parent_task *parent, const struct job_spec *spec,
                              struct error *error);

/* If it is a task's. */
void environment_drop_workers(struct buf *environment);

/* If a task wrote the job, notes which, and takes its worker's additions out of environment. */
void source_find_parent(const struct service *service, struct client_scope scope,
                        struct source *source, struct buf *environment);

void outbox_take_result(struct service *service, uint32_t worker, const struct message *result);

/* Calls resume, perhaps at once, when the results that have come so far have reached the core. */
void outboxes_then(struct service *service, void (*resume)(void *context), void *context);

/* The steps of a job from an outbox. The second blocks; the last cannot fail. */
struct job_save *save_new(struct service *service, const struct job_file *file);
int save_examine_left(struct job_save *save, const struct parent_task *parent,
                      const struct left_files *left, struct error *error);
int save_bind_left(struct job_save *save, const char *name, const struct pairs *siblings,
                   struct error *error);
void save_impose(struct job_save *save);
const struct left_file *save_left_list(const struct job_save *save); /* or NULL */
void save_free(struct job_save *save);

/* ---- change.c ---- */

/* Sets one key of a job or of one task. The strings must last until done. */
void change_key(struct service *service, uint32_t job, uint32_t task, const char *key,
                const char *value, service_done_fn *done, void *context);

/* The tasks that have changes of their own. */
void changed_tasks_add(struct service *service, uint64_t run, uint32_t task);
bool changed_tasks_have(const struct service *service, uint64_t run, uint32_t task);
void changed_tasks_forget_job(struct service *service, uint32_t job);
void changed_tasks_free(struct service *service);

/* ---- sites.c ---- */

void sites_choose_default(struct service *service, bool is_new);

/* ---- recalls.c ---- */

/* As service_flush, but also waits for the lanes that are recalled by now. */
void recalls_flush(struct service *service, service_done_fn *done, void *context);
void recalls_close(struct service *service);

/* ---- workers.c and blocks.c ---- */

extern const struct link_events worker_events;
extern const struct provider_events block_events;

void workers_resume(struct service *service);
void worker_take_result(struct service *service, int64_t now_ms, uint32_t worker,
                        struct attempt_id id, const struct outcome *outcome);
void workers_close(struct service *service);
void blocks_resume(struct service *service);
void blocks_tell_change(struct service *service, uint32_t id); /* that its workers changed */
void blocks_cancel(struct service *service, const struct block_info *block);
void blocks_follow_cancels(struct service *service);
void blocks_close(struct service *service);

/* For the providers: how many more workers have a descriptor, and the sentence if none has. */
int64_t workers_count_room(void *service, int64_t wanted);
const char *workers_note_no_room(void *service);

/* ---- log.c ---- */

void logs_init(struct service *service);
void logs_add_event(struct service *service, const struct effect *effect, int64_t now_ms);
void logs_add_error(struct service *service, const char *format, ...) PRINTF_LIKE(2);
void logs_save(struct service *service);

/* ---- residents.c ---- */

void residents_note(struct service *service, uint32_t worker, uint64_t run);
void residents_review(struct service *service);                            /* in each turn */
void residents_clear_nodes(struct service *service, struct attempt_id id); /* it has several */
void residents_free(struct service *service);

#endif
