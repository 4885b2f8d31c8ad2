/*
 * The insides of the providers. A place is where some of a site's commands run: this machine, a
 * login node or one ssh host. A site has several when it has several hosts, or when it was edited
 * while blocks made with the old settings live on. A pilot is a block that is at its provider.
 *
 * A place runs one command at a time, so no answer can be older than a change that it knows of.
 * Calls from outside only leave marks and wake the place; its steps do the rest.
 */
#ifndef PROVIDERS_BATCH_PLACE_H
#define PROVIDERS_BATCH_PLACE_H

#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "providers/batch/files.h"
#include "providers/drivers/driver.h"

#include <bsd/sys/queue.h>
#include <uv.h>

enum pilot_stage {
    PILOT_UNSENT,
    PILOT_DOUBTFUL, /* it may have been submitted: its saved answer is read first */
    PILOT_SOUGHT,   /* there was no answer, so a poll looks for its name */
    PILOT_LISTED,   /* it has a batch id */
    PILOT_REFUSED,  /* never submitted; it waits to be cancelled */
    PILOT_ENDED,    /* its log is read before that is told */
};

struct pilot {
    TAILQ_ENTRY(pilot) entry;
    struct place *place;
    uint32_t block;
    char *name; /* of its batch job */
    struct request request;
    enum pilot_stage stage;
    bool is_probe;
    bool lacks_worker, runs_tasks; /* as the service last told */
    bool had_survey; /* the queues were asked about once more, for its sake */
    bool is_asked;   /* the command under way is about it */
    bool is_cancelled;
    int64_t cancelled_ms; /* when a cancel command last ended; 0: none has */
    int follow_ups;       /* early polls that it is still owed */
    char *batch_id;
    struct strings live_ids; /* at the last poll: several if its name was submitted twice */
    char *failure;           /* of its submission or cancellation */
    bool is_told;
    enum batch_state state; /* this and words: as last told */
    char *words;
    struct watch *watch;
};

enum access {
    ACCESS_NONE,
    ACCESS_PENDING,
    ACCESS_READY, /* a worker that starts now can reach the mount */
};

/* Commands fail for reasons of their own, so that one's success says nothing of another. */
enum trouble {
    TROUBLE_SLOW,
    TROUBLE_ACCESS,
    TROUBLE_SEATS,
    TROUBLE_SUBMIT,
    TROUBLE_POLL,
    TROUBLE_CANCEL,
    TROUBLE_SURVEY,
    TROUBLE_COUNT
};

struct answer {
    const char *text; /* what the command printed */
    size_t len;
    const char *failure; /* a sentence, or NULL if it exited with 0 */
    bool never_ran;      /* it failed before it could do anything */
    bool is_tool_missing;
};

typedef void answer_fn(struct place *place, struct answer *answer);

struct place {
    TAILQ_ENTRY(place) entry;
    struct providers *providers;
    struct site *site;
    TAILQ_HEAD(, pilot) pilots;
    uv_timer_t timer;

    /* Its settings. Those that make the key never change. */
    char *key;
    enum provider_kind provider;
    const struct driver *driver;
    char *host;         /* NULL: this machine */
    struct strings ssh; /* with a host: the words before the remote command */
    char *folder;       /* of its blocks' files, as a shell word */
    char *variables;    /* shell text for each command */
    int64_t poll_interval_ms;

    /* The command under way. */
    struct subprocess *run;
    const char *tool;
    answer_fn *take;
    int64_t run_started_ms;

    enum access access;
    int64_t access_retry_ms, access_gap_ms;
    char *remote_folder; /* absolute, once the worker is known to be there */
    struct relay *relay;
    bool relay_is_up;
    int64_t unused_since_ms; /* 0 while it has pilots */

    struct survey survey;
    bool wants_survey, has_survey;
    bool owes_facts; /* the core plans nothing until it has them */

    int64_t polled_ms, poll_due_ms, poll_gap_ms;
    struct strings given_up; /* names of the last submissions that failed, and may yet appear */
    struct strings strays;   /* ids of those that did, to be cancelled */
    bool wants_logs;
    char *troubles[TROUBLE_COUNT];
};

struct site {
    TAILQ_ENTRY(site) entry;
    uint32_t id;
    char *name, *note;
    struct place *current; /* has the settings in force; NULL once the site is removed */
    TAILQ_HEAD(, place) places;
};

struct providers {
    uv_loop_t *loop;
    struct link *link;
    struct provider_events events;
    void *context;
    struct files *files;
    char *folder, *worker_path;
    char tag[9]; /* tells this state directory's batch jobs and remote files from others' */
    struct strings env;
    struct buf worker; /* the program, for other hosts */
    int worker_fd;     /* the same, from which a spare is made here; or -1 */
    char *worker_problem;
    struct word worker_name; /* there, it is named by its content */
    TAILQ_HEAD(, site) sites;
};

/* ---- place.c ---- */

struct place *place_for(struct providers *providers, struct site *site,
                        const struct site_spec *spec, const char *host);
void place_wake(struct place *place);
int64_t place_now_ms(const struct place *place); /* monotonic, and never 0 */
void place_set_trouble(struct place *place, enum trouble kind, const char *sentence);
void site_free(struct providers *providers, struct site *site);

/* ---- shell.c ---- */

void shell_set(struct buf *text, const char *name, const char *value_or_null);
void shell_set_number(struct buf *text, const char *name, int64_t value);

/* Runs body, which is taken over, in the place's folder. input is its standard input. */
void place_run(struct place *place, const char *tool, struct buf *body, struct bytes input,
               answer_fn *take);
int64_t place_check_slow(struct place *place); /* notes a slow command; gives when to call again */
char *answer_nonsense(const struct place *place, const struct answer *answer); /* to be freed */
void buf_add_last_lines(struct buf *out, struct bytes text, const char *separator); /* a few */

/* ---- pilot.c ---- */

struct pilot *pilot_new(struct place *place, const struct block_info *block,
                        enum pilot_stage stage);
bool pilot_lacks_worker(const struct pilot *pilot);
void pilot_free(struct pilot *pilot);
struct pilot *place_pilot_at(struct place *place, enum pilot_stage stage); /* the first, or NULL */
struct pilot *place_asked_pilot(struct place *place); /* takes the mark off the next; or NULL */
void pilot_list(struct pilot *pilot, const char *batch_id);
void pilot_tell(struct pilot *pilot, enum batch_state state, const char *words);
void pilot_refuse(struct pilot *pilot, const char *why);
void pilot_finish(struct pilot *pilot, const char *words); /* tells BATCH_GONE, and frees it */

/* ---- watch.c ---- */

void watch_start(struct pilot *pilot);
void watch_stop(struct pilot *pilot);

/* ---- seats.c ---- */

/* Each notes the trouble if the mount lacks the descriptors, and the place then asks again. */
bool seats_allow_block(struct pilot *pilot);
bool seats_allow_relay(struct place *place);

/* ---- script.c ---- */

int script_write(const struct pilot *pilot, struct buf *out, struct error *error);

/* ---- The steps. Each returns whether it found something to do. ---- */

bool access_step(struct place *place);
int64_t access_due_ms(const struct place *place);
void access_resume(struct place *place); /* at once, for spools */
void access_end(struct place *place);
char *access_join_path(const struct place *place);
char *access_worker_path(const struct place *place);

/* Bash for before a submission here, and for its script, in case the install folder moves. */
void access_add_spare_making(const struct place *place, struct buf *body);
void access_add_spare_use(const struct place *place, struct buf *script);

struct word name_by_content(const char *stem, struct bytes content); /* STEM-HASH */

bool survey_step(struct place *place);
bool cancel_step(struct place *place);
void cancel_note_failure(struct place *place); /* after a poll, of a job that is still there */
bool logs_step(struct place *place);
bool logs_are_quoted(const struct pilot *pilot); /* it runs, and has no worker yet */
bool recall_step(struct place *place);
bool submit_step(struct place *place);

bool poll_step(struct place *place);
int64_t poll_due_ms(const struct place *place);
void poll_hurry(struct place *place);

#endif
