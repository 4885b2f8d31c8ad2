/*
 * Drives the core on the loop: commits what it decided, then carries it out. fs changes things
 * through these calls, and views read through them. All are for the loop's thread, and none but
 * service_open waits for the disk.
 */
#ifndef PILOTFS_SERVICE_H
#define PILOTFS_SERVICE_H

#include "pilotfs/inspect.h"
#include "pilotfs/store.h"

#include <uv.h>

struct service;
struct link_ops;
struct provider_ops;

/*
 * The end of a request: status is 0, or a negative errno that error explains. It is called exactly
 * once, possibly before the request returns, and may make further requests.
 */
typedef void service_done_fn(void *context, int status, const struct error *error);

/* What a folder of the tree stands for. A task's id is its job's. */
struct object {
    enum object_kind kind;
    uint32_t id;
    uint32_t task; /* for OBJECT_TASK */
};

/* ---- Start and stop ---- */

/* Stored jobs that are to go on with another environment, as in the next of two batch jobs. */
struct renewal {
    struct strings jobs;
    struct buf environment; /* as a writer's */
};

struct service_options {
    uv_loop_t *loop;
    const char *state_directory; /* absolute; made if it does not exist */
    const char *mount_path;      /* absolute, with no symbolic link in it */
    bool with_local;             /* a new state directory gets the site `local` */
    const char *listen;          /* ADDR[:PORT], or NULL */
    const char *advertise;       /* HOST, or NULL */
    const struct link_ops *link;
    const struct provider_ops *providers;
    const struct renewal *renewal; /* may be NULL */
    const int64_t *virtual_now_ms; /* see "Virtual time"; NULL for the real clock */
};

/* Takes the state directory and restores all that it holds. It starts threads: fork first. */
int service_open(const struct service_options *options, struct service **opened,
                 struct error *error);

/*
 * A clean stop; with cancel, every job and block ends too. done comes once all is on disk and the
 * service has closed its handles; only service_free may be called from then on. Calling again,
 * with no done, can add cancel.
 */
void service_stop(struct service *service, bool cancel, service_done_fn *done, void *context);
void service_free(struct service *service); /* once uv_run has returned */

/* For views of a state directory that nothing serves. It needs no link and no providers. */
int service_open_to_read(const struct service_options *options, struct service **opened,
                         struct error *error);
void service_end_reading(struct service *service); /* in place of service_stop */
bool service_only_reads(const struct service *service);

struct service_observer {
    /* The job's state changed, or it was replaced or removed, and that is committed. */
    void (*job_changed)(void *context, uint32_t job);
    /* Something changed and is committed: the time to ask service_outlook again. */
    void (*settled)(void *context);
    /* Another mount has taken the state directory over: unmount, and call service_stop. */
    void (*displaced)(void *context);
    /* An attempt that is not its task's first begins: from now on, its output is the task's. */
    void (*task_restarted)(void *context, struct attempt_id attempt);
    /* Each effect as the core gives it, before its commit. It may only inspect the core. */
    effect_fn *effect_taken;
    void *context;
};

void service_observe(struct service *service, const struct service_observer *observer);

/* Tells of each piece of a job's output. A read that begins after the call finds it. */
typedef void output_added_fn(void *context, uint32_t job);
void service_observe_output(struct service *service, output_added_fn *added, void *context);

/*
 * Calls done once every change made so far is committed, and with sync, once it would survive a
 * power cut. While the disk fails it gives that errno; the changes are kept and tried again.
 */
void service_flush(struct service *service, bool sync, service_done_fn *done, void *context);

/* ---- Virtual time ---- */

/*
 * With virtual_now_ms the service needs no loop, and runs only in service_step, which returns when
 * it must next be called. It may then also have no state_directory: it stores nothing, acts at
 * once, and takes no request.
 */
int64_t service_step(struct service *service);
struct core *service_edit_core(struct service *service); /* for one event; a turn follows */
void service_close(struct service *service);             /* at once, with no winding down */

/* ---- Jobs ---- */

uint32_t service_new_job_id(struct service *service);

struct job_file {
    uint32_t id; /* of the job that has this name, or else from service_new_job_id */
    const char *name;
    enum suffix suffix;
    struct bytes text; /* borrowed until done; all else is copied */
    struct file_facts file;
    struct writer writer;
    const char *cwd;             /* the writer's; NULL if unknown */
    struct bytes environment;    /* the writer's, as /proc/PID/environ has it */
    const struct pairs *changes; /* keys that win over the text, or NULL */
    bool is_whole;               /* a renamed draft: closed in the same step */
    bool is_start_chosen;        /* the writer's $PWD is where a user ran it, even if the home */
    struct client_scope scope;   /* unless it is zero, the job is confined as its writer is */

    /* From `pilotfs submit` alone: the NAME of its file, and what its other files have become. */
    const char *file_name;
    const struct pairs *siblings;
};

/*
 * Saves a new run of the job, held until service_job_close. When done comes with 0, the job is in
 * the core and survives a crash. So it does with -EINVAL, -EFBIG or -E2BIG for a text that is not
 * valid, as an invalid job; that reaches `errors` at its close. Any other refusal (-EBUSY, -EEXIST,
 * -ENOSPC) goes to `errors` at once and changes nothing. Requests for one job take turns.
 */
void service_job_save(struct service *service, const struct job_file *file, service_done_fn *done,
                      void *context);

/* Before a process writes over a job or removes it: see core_job_make_way. */
void service_job_make_way(struct service *service, uint32_t job, uint64_t writer);

/* The last descriptor has closed. It waits its turn behind the saves that are under way. */
void service_job_close(struct service *service, uint32_t job, bool writer_was_killed);

/*
 * These take effect at once and are committed soon; service_flush tells when. They refuse with
 * -ENOENT, -EBUSY or -EEXIST, and write that to `errors`. A rename keeps the suffix.
 */
int service_job_rename(struct service *service, uint32_t id, const char *name);
int service_job_remove(struct service *service, uint32_t id);
void service_job_set_file(struct service *service, uint32_t job, struct file_facts file);

/* ---- Folders. These too take effect at once, and write a refusal to `errors`. ---- */

int service_folder_make(struct service *service, const char *name);
int service_folder_remove(struct service *service, uint32_t id);

/* A waiter's own, and zero at first. */
struct folder_watch {
    uint32_t busy_job;
    uint64_t commit;
};

enum outlook service_folder_outlook(const struct service *service, uint32_t id,
                                    struct folder_watch *watch);

/* ---- Sites ---- */

uint32_t service_new_site_id(struct service *service);

struct site_source {
    uint32_t id;           /* for a new NAME.site: from service_new_site_id, or 0 for any */
    const char *file_name; /* NAME.site, or a Swift sites.xml, which becomes one site a pool */
    struct bytes text;
    struct file_facts file;
    struct bytes environment; /* the writer's, for {env.NAME} in sites.xml */
};

/* Changes nothing, not even `errors`. It also refuses while the disk fails. */
int service_site_check(const struct service *service, const struct site_source *source,
                       struct error *error);

/* Like those for jobs, these take effect at once, and a refusal is written to `errors`. */
int service_site_put(struct service *service, const struct site_source *source,
                     struct error *error);
int service_site_remove(struct service *service, uint32_t id);
void service_site_set_file(struct service *service, uint32_t site, struct file_facts file);

/* ---- Verbs and refusals ---- */

/*
 * Runs the lines written to an object's ctl, up to the first that is refused, which goes to
 * `errors`. text is copied. done comes once the change is committed.
 */
void service_ctl(struct service *service, struct object object, struct bytes text,
                 service_done_fn *done, void *context);

/* Adds a refusal of the caller's own to `errors`. path is within the mount: "jobs/a.txt". */
void service_refuse(struct service *service, const char *path, const struct error *error);

/* ---- Reading ---- */

const struct core *service_core(const struct service *service);

/* For a read that has found damage: the run's `why` shows the sentence from now on. */
void service_note_damage(struct service *service, uint64_t run, const char *sentence);
int64_t service_now_ms(const struct service *service);       /* the core's clock */
enum outlook service_outlook(const struct service *service); /* busy while a save is under way */
struct link *service_link(const struct service *service);    /* for clients; until service_stop */
const char *service_mount_path(const struct service *service);
const char *service_state_directory(const struct service *service);

/* A read queued on this store now sees all that the core knows now, so ask before each. */
struct store *service_store(struct service *service);

/* A sentence while the state directory cannot be written; else NULL. */
const char *service_trouble(const struct service *service);

/* A sentence while workers are kept out for want of descriptors; else NULL. */
const char *service_crowding(const struct service *service);

/* The core's clock takes no step when the wall clock does. The first is for showing a time. */
int64_t service_wall_ms(const struct service *service, int64_t core_ms);
int64_t service_core_ms(const struct service *service, int64_t wall_ms); /* as of a file's ctime */

/* On the wall clock. A time of day that has passed is tomorrow's, unless it looks back. */
int64_t slurm_date_ms(const struct slurm_date *date, int64_t now_ms, bool looks_back);

/*
 * Where a job runs, given its `cwd` key, which may be NULL. With neither that nor a directory from
 * its writer, it is a folder of its own. Then `env_from` of its status. Any thread. Free both.
 */
char *source_directory(const struct service *service, const struct source *source,
                       const char *spec_cwd);
char *source_environment_origin(const struct source *source, const struct job_spec *spec);

/* For a program that has moved into the mount: where it started, or NULL. It blocks. Free it. */
char *writer_starting_directory(const char *mount_path, const struct buf *environment,
                                bool may_be_home);

/* Refuses a cwd, stdin, stdout or stderr that leads into the mount. It blocks. */
int job_paths_check(const struct job_spec *spec, const char *writer_cwd, const char *mount_path,
                    struct error *error);

/* Parses a valid source, with the changes that one task has of its own, or NULL. Any thread. */
int source_parse(const struct source *source, const struct pairs *task_changes,
                 struct job_spec *spec, struct error *error);

/* On the store's thread: gives spec the needs of one task, and its parameters as more of [env]. */
int source_fill_in_task(struct journal *journal, const struct source *source, uint32_t position,
                        struct job_spec *spec);

/*
 * A log only grows, but for rare moments when its older half is dropped: dropped_bytes says how
 * much has gone in all. text is valid until the loop goes on.
 */
struct log_window {
    struct bytes text;
    uint64_t dropped_bytes;
    int64_t changed_ms;
};

struct log_window service_log(const struct service *service, enum log_kind kind);

/* Appends the lines of LOG_EVENTS about one object. A job's include those of its tasks. */
void service_events_of(const struct service *service, struct object object, struct buf *out);

/* A batch script's struct slurm_labels, encoded; else empty. It is valid until the loop goes on. */
struct bytes service_labels(const struct service *service, uint32_t job);

/* Both append to out, from memory. */
void service_worker_log(const struct service *service, uint32_t worker, struct buf *out);
void service_join_file(const struct service *service, uint32_t site, struct buf *out);

enum block_file {
    BLOCK_FILE_SCRIPT,
    BLOCK_FILE_LOG
};

/* Gives the text, empty if there is none, or an errno: once, and possibly before it returns. */
typedef void service_read_fn(void *context, int status, struct bytes text);
void service_read_block_file(struct service *service, uint32_t block, enum block_file which,
                             service_read_fn *give, void *context);

#endif
