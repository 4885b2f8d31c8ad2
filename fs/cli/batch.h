/* What the files of `pilotfs batch` share. A status is 0, or a negative errno with batch->error. */
#ifndef FS_CLI_BATCH_H
#define FS_CLI_BATCH_H

#include "fs/cli/cli.h"

#include <jansson.h>

struct batch_file {
    const char *path;
    struct loaded loaded;
    struct buf text;
    bool runs_anew;  /* its job is there, and is about to run again from its start */
    bool is_new;     /* it has no job yet */
    bool is_on_path; /* of a search through dependencies */
};

struct batching {
    const char *state;
    struct strings serve_words;
    VEC(struct batch_file) files;
    pid_t scheduler; /* 0 once it has been reaped */
    struct remote *remote;
    struct error error;
    int refusal; /* of the first job_write that has failed */
    struct error refusal_error;
};

/* ---- batch.c ---- */

struct batch_file *file_named(const struct batching *batch, const char *name); /* or NULL */

/* ---- batch_jobs.c ---- */

/* end follows the job's name in the path: ".job", or "/why". */
int job_read(struct batching *batch, const char *name, const char *end, struct buf *out);
void job_write(struct batching *batch, const char *name, const char *end, struct bytes text);
int writes_finish(struct batching *batch); /* sends those that job_write has kept back */

/* Of the root, if name is NULL. NULL if there is no such job. */
json_t *job_status(struct batching *batch, const char *name);
const char *status_text(const json_t *status, const char *key);
bool status_counts(const json_t *status, const char *key);

/* A text of its status, to be freed; or NULL. */
char *job_fact(struct batching *batch, const char *name, const char *key);
void job_retry(struct batching *batch, const char *name);

/* Each job of ours, with its origin. Earlier runs may have left others. */
int own_jobs_find(struct batching *batch, bool with_done, struct pairs *jobs);

/* ---- batch_changes.c ---- */

int jobs_bring_up_to_date(struct batching *batch);
int stale_jobs_redo(struct batching *batch); /* 1 if it has made any run again */

#endif
