/*
 * The insides of providers/batch, which other folders know only by pilotfs/provider.h.
 *
 * A submit host is where some of a site's commands run: this machine, a login node or one ssh host.
 * A site has several when it has several hosts, or when it was edited while blocks made with the
 * old settings live on. A pilot is a block that is at its provider.
 *
 * A submit host runs one command at a time, so no answer can be older than a change that it knows
 * of. Calls from outside only set flags and wake it; its steps do the rest.
 */
#ifndef PROVIDERS_BATCH_BATCH_H
#define PROVIDERS_BATCH_BATCH_H

#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "pilotfs/system.h"
#include "providers/drivers/driver.h"

#include <bsd/sys/queue.h>
#include <uv.h>

/*
 * UNSENT      -> MAYBE_SENT as its submission starts; REFUSED if none can be made
 * MAYBE_SENT  -> LISTED by an answer, new or saved, with an id; REFUSED if nothing ran; else SOUGHT
 * SOUGHT      -> LISTED if a poll shows its name; else ENDED if the submission failed, or UNSENT
 * LISTED      -> ENDED once a poll no longer shows it
 * REFUSED, ENDED, or UNSENT and cancelled -> freed, and BATCH_GONE is told
 */
enum pilot_stage {
    PILOT_UNSENT,
    PILOT_MAYBE_SENT, /* also where a pilot of an earlier mount starts */
    PILOT_SOUGHT,
    PILOT_LISTED,  /* it has a batch id */
    PILOT_REFUSED, /* never submitted; it waits to be cancelled */
    PILOT_ENDED,   /* its log is read before that is told */
};

struct pilot {
    TAILQ_ENTRY(pilot) entry;
    struct submit_host *host;
    uint32_t block;
    char *name; /* of its batch job */
    struct block_request request;
    enum pilot_stage stage;
    bool is_probe;
    bool lacks_worker, runs_tasks; /* as the service last told */
    bool had_listing;              /* the queues were listed again before its submission */
    bool is_asked;                 /* the command under way is about it */
    bool is_cancelled;
    int64_t cancelled_ms; /* when a cancel command last ended; 0: none has */
    int follow_ups;       /* how many more polls should come early for it */
    char *batch_id;
    struct strings live_ids;      /* at the last poll: several if its name was submitted twice */
    char *failure;                /* of its submission or cancellation */
    struct batch_verdict refusal; /* what the failure of its submission means */
    char *notice;
    enum batch_cause polled_cause; /* before the driver reviewed it */
    bool had_worker;
    bool is_told;
    struct block_news news; /* as last told; once it has ended, as the last poll showed it */
    struct exit_watch *exit_watch;
    struct {
        char *hosts;
        int listed, asked, returned; /* how many of them */
        int64_t due_ms, pause_ms;    /* the latter after failures */
    } shrink;
};

/* NONE -> PENDING when needed -> READY; either -> NONE on a failure, to retry after a pause. */
enum access {
    ACCESS_NONE,
    ACCESS_PENDING,
    ACCESS_READY, /* a worker that starts now can reach the mount */
};

/* Commands fail for reasons of their own, so that one's success says nothing of another. */
enum trouble {
    TROUBLE_SLOW,
    TROUBLE_ACCESS,
    TROUBLE_DESCRIPTORS,
    TROUBLE_SUBMIT,
    TROUBLE_POLL,
    TROUBLE_CANCEL,
    TROUBLE_QUEUES,
    TROUBLE_COUNT
};

struct batch_answer {
    const char *text; /* what the command printed */
    size_t len;
    const char *errors;  /* and on its standard error */
    const char *failure; /* a sentence, or NULL if it exited with 0 */
    bool never_ran;      /* it failed before it could do anything */
    bool is_tool_missing;
};

typedef void answer_fn(struct submit_host *host, struct batch_answer *answer);

struct submit_host {
    TAILQ_ENTRY(submit_host) entry;
    struct providers *providers;
    struct provider_site *site;
    TAILQ_HEAD(, pilot) pilots;
    uv_timer_t timer;

    /* Its settings. Those that make the key never change. */
    char *key;
    const struct provider_traits *traits;
    const struct driver *driver;
    char *ssh_target;   /* NULL: this machine */
    struct strings ssh; /* with a target: the words before the remote command */
    char *folder;       /* of its blocks' files, as a shell word */
    char *variables;    /* shell text for each command */
    int64_t poll_interval_ms;

    /* The command under way. */
    struct subprocess *command;
    const char *tool;
    answer_fn *take;
    int64_t command_started_ms;

    enum access access;
    int64_t access_retry_ms, access_gap_ms;
    char *remote_folder; /* absolute, once the worker is known to be there */
    struct relay *relay;
    bool relay_is_up;
    int64_t unused_since_ms; /* 0 while it has pilots */

    VEC(struct block_request) queues; /* the site's, while its settings are in force */
    struct queue_listing listing;
    int64_t listed_ms;
    bool wants_listing, has_listing;
    bool owes_facts; /* site_learned is due, and no block is planned until then */

    int64_t polled_ms, poll_due_ms, poll_gap_ms;
    struct strings given_up; /* names of the last submissions that failed, and may yet appear */
    struct strings late_ids; /* ids of those that did, to be cancelled */
    bool wants_logs;
    char *troubles[TROUBLE_COUNT];
};

struct provider_site {
    TAILQ_ENTRY(provider_site) entry;
    uint32_t id;
    char *name, *note;
    struct submit_host *current; /* has the settings in force; NULL once the site is removed */
    TAILQ_HEAD(, submit_host) hosts;
};

struct providers {
    uv_loop_t *loop;
    struct link *link;
    struct provider_events events;
    void *context;
    struct work_queue *file_queue;
    char *folder, *worker_path;
    char tag[9]; /* tells this state directory's batch jobs and remote files from others' */
    struct strings env;
    struct buf worker; /* the program, for other hosts */
    int worker_fd;     /* the same, from which a spare is made here; or -1 */
    char *worker_problem;
    struct word worker_name;  /* there, it is named by its content */
    char *program_path;       /* pilotfs itself, for tasks on other hosts */
    struct word program_name; /* likewise; empty until a host first needs it */
    TAILQ_HEAD(, provider_site) sites;
};

/* ---- submit_host.c ---- */

struct submit_host *submit_host_for(struct providers *providers, struct provider_site *site,
                                    const struct site_spec *spec, const char *listed_host,
                                    const char *cluster);
void submit_host_set_queues(struct submit_host *host, const struct site_spec *spec_or_null);
void submit_host_wake(struct submit_host *host);
int64_t batch_now_ms(const struct submit_host *host); /* monotonic, and never 0 */
void trouble_set(struct submit_host *host, enum trouble kind, const char *sentence);
void provider_site_free(struct providers *providers, struct provider_site *site);

/* ---- commands.c ---- */

void shell_set(struct buf *text, const char *name, const char *value_or_null);
void shell_set_number(struct buf *text, const char *name, int64_t value);

/* Runs body, which is taken over, in the submit host's folder. input is its standard input. */
void batch_command_run(struct submit_host *host, const char *tool, struct buf *body,
                       struct bytes input, answer_fn *take);

/* Notes the command as slow if it is, and gives when to call again. */
int64_t batch_command_check_slow(struct submit_host *host);

/* The sentence for an answer that cannot be read. The caller frees it. */
char *answer_nonsense(const struct submit_host *host, const struct batch_answer *answer);
void buf_add_last_lines(struct buf *out, struct bytes text, const char *separator); /* a few */

/* ---- pilot.c ---- */

struct pilot *pilot_new(struct submit_host *host, const struct block_info *block,
                        enum pilot_stage stage);
void pilot_free(struct pilot *pilot);
struct pilot *pilot_first_at(struct submit_host *host, enum pilot_stage stage); /* or NULL */
struct pilot *pilot_next_asked(struct submit_host *host); /* clears its is_asked; or NULL */
void pilot_list(struct pilot *pilot, const char *batch_id);
void pilot_keep(struct pilot *pilot, struct block_news news); /* adds its id and its notice */
void pilot_tell(struct pilot *pilot, struct block_news news); /* likewise; only if it is new */
void pilot_tell_refusal(struct pilot *pilot, const char *why);
void pilot_refuse(struct pilot *pilot, const char *why); /* of one that was never submitted */
void pilot_finish(struct pilot *pilot, struct block_news news); /* tells BATCH_GONE, and frees it */

/* ---- files.c ---- */

#define BLOCKS_FOLDER "blocks" /* in the state directory */
#define MAX_LOG_BYTES (64 * KIB)

/* Only copies of remote files are saved. They are only shown, so a failure needs no answer. */
void block_files_save(struct providers *providers, uint32_t block, const char *suffix,
                      struct bytes text);
void block_files_remove(struct providers *providers, uint32_t block);
void block_files_read_script(struct providers *providers, uint32_t block, provider_text_fn *give,
                             void *context);
void block_files_read_log(struct providers *providers, uint32_t block, provider_text_fn *give,
                          void *context);
int block_files_read_unserved(const char *state_dir, uint32_t block, bool is_script,
                              struct buf *text);

/* ---- script.c ---- */

int script_write(const struct pilot *pilot, struct buf *out, struct error *error);

/* ---- The steps. Each returns whether it found something to do. ---- */

bool access_step(struct submit_host *host);
int64_t access_due_ms(const struct submit_host *host);
void access_resume(struct submit_host *host); /* at once, for spools */
void access_end(struct submit_host *host);
char *access_join_path(const struct submit_host *host);
char *access_worker_path(const struct submit_host *host);  /* of the mount's own worker */
char *access_program_path(const struct submit_host *host); /* NULL unless it was copied */

/* Bash for before a submission here, and for its script, in case the install folder moves. */
void access_add_spare_making(const struct submit_host *host, struct buf *body);
void access_add_spare_use(const struct submit_host *host, struct buf *script);

struct word name_by_content(const char *stem, struct bytes content); /* STEM-HASH */

void listing_renew_if_old(struct submit_host *host);
bool list_queues_step(struct submit_host *host);
bool cancel_step(struct submit_host *host);
bool shrink_step(struct submit_host *host);
void shrink_note_block(struct pilot *pilot, const struct block_info *block);
bool logs_step(struct submit_host *host);
bool logs_are_quoted(const struct pilot *pilot); /* it runs, and has no worker yet */
bool saved_answer_step(struct submit_host *host);
bool submit_step(struct submit_host *host);
bool relay_has_descriptors(struct submit_host *host); /* notes the trouble if not */

bool poll_step(struct submit_host *host);
int64_t poll_due_ms(const struct submit_host *host);
void poll_hurry(struct submit_host *host);

#endif
