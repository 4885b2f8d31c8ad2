/* What the files that make views share. */
#ifndef FS_VIEWS_INTERNAL_H
#define FS_VIEWS_INTERNAL_H

#include "fs/views/views.h"
#include "pilotfs/service.h"
#include "pilotfs/store.h"

#include <bsd/sys/queue.h>

/* ---- views.c ---- */

/* The last report.html, and those who wait for the next. */
struct report_cache {
    VEC(struct snapshot *) waiting;
    struct buf page;
    int64_t begun_ms, made_ms;
    struct summary summary; /* as it was when the page was begun */
};

struct views {
    struct service *service;
    int64_t mounted_ms;
    struct report_cache report_cache;
    LIST_HEAD(, output_view) joined_outputs;
};

/* A subject as the core knows it at one moment. It is valid until the loop goes on. */
struct view_context {
    struct views *views;
    struct service *service;
    const struct core *core;
    int64_t now_ms;
    struct subject subject;

    const char *state; /* NULL for the root */
    int64_t since_ms;  /* its latest known change of state */
    bool is_ended;

    union {
        struct summary summary;
        struct job_info job; /* also of a task */
        struct folder_info folder;
        struct worker_info worker;
        struct block_info block;
        struct site_info site;
    };
    struct task_info task;
};

/* False if the subject is gone. */
bool view_context_find(struct views *views, struct subject subject, struct view_context *ctx);

/* The task that a job's or a task's files speak of; ALL_TASKS for a job of several. */
uint32_t view_task(const struct view_context *ctx);

/* ---- snapshot.c ---- */

/* A read under way. It is for the bytes from offset up to offset + len, all within the snapshot. */
struct range_read {
    struct snapshot *snapshot;
    uint64_t offset;
    size_t len;
    struct buf data;
    snapshot_read_fn *done;
    void *context;
};

/* For a snapshot too large to hold as text: its bytes are made or fetched as they are read. */
struct snapshot_ops {
    void (*read)(struct range_read *reading);
    void (*free)(void *own);
};

struct snapshot {
    struct views *views;
    struct subject subject;
    enum view view;
    unsigned holders;
    int64_t mtime_ms;
    bool is_final; /* its subject had ended */

    struct buf text;
    uint64_t text_offset; /* not 0 if it follows a log whose oldest lines have gone */

    const struct snapshot_ops *ops; /* if set, these three stand in for text */
    void *own;
    uint64_t size;
    char *loaded; /* all of those bytes, or NULL */

    /* While it is being taken or loaded. */
    struct snapshot *older;
    uint64_t next_run; /* for output: not 0 if it may start anew, with this run */
    snapshot_fn *done;
    void *context;
};

/* Each ends its request. A snapshot that failed is dropped. */
void snapshot_finish(struct snapshot *snapshot, int status);
void reading_finish(struct range_read *reading, int status);

/* Runs read on the store's thread, where it sees all that the core knows now, and then done. */
void views_fetch(struct views *views, store_read_fn *read, store_done_fn *done, void *context);

/* ---- facts.c ---- */

/* A list of facts, given once and written as either `status` or `status.json`. */
struct facts {
    struct buf *out;
    json_t *object; /* NULL for `key = value` lines */
};

struct facts facts_begin(enum view view, struct buf *out);
void facts_end(struct facts *facts);

/* An unknown is null in JSON, and an empty value in text. */
#define UNKNOWN (-1)

void fact_text(struct facts *facts, const char *key, const char *text); /* NULL is unknown */
void fact_count(struct facts *facts, const char *key, int64_t count);   /* negative is unknown */
void fact_duration(struct facts *facts, const char *key, int64_t ms);   /* likewise */
void fact_size(struct facts *facts, const char *key, int64_t bytes);    /* likewise */
void fact_time(struct facts *facts, const char *key, int64_t ms);       /* the wall clock's, or 0 */
void fact_integer(struct facts *facts, const char *key, int64_t value);
void fact_real(struct facts *facts, const char *key, double value);
void fact_flag(struct facts *facts, const char *key, bool value);

/* Counts by state: an object with every name, or "2 queued, 1 running" without the zeros. */
void fact_counts(struct facts *facts, const char *key, const char *const *names,
                 const uint64_t *counts, size_t count);

/* For the many fields of the core in which 0 stands for "none". */
static inline int64_t nonzero(int64_t value)
{
    return value ? value : UNKNOWN;
}

/* ---- text.c ---- */

#define SCREEN_COLUMNS 80

bool text_is_utf8(struct bytes text);

/* As buf_add_escaped; and in text that is not UTF-8, every byte above 127 is \xNN too. */
void text_add_escaped(struct buf *out, struct bytes text);

/* Escaped, and padded or cut to fill that many columns of a terminal. */
void text_add_cell(struct buf *out, const char *text, int columns);

/* Each line of text, folded to the screen with a hanging indent. Returns the rows. */
int text_add_folded(struct buf *out, const char *text);

/* As the content of an element. Newlines and backslashes are kept. */
void text_add_html(struct buf *out, const char *text);

/* ---- cells.c ---- */

enum cell_style {
    CELL_EXACT,   /* quoted as in CSV where need be, so that pandas and R read the very text */
    CELL_ESCAPED, /* as by text_add_escaped, so that grep and cut find a row on one line */
};

/* A user's text in a .tsv file. One that a spreadsheet would run gets a ' before it. */
void table_add_cell(struct buf *out, struct bytes text, enum cell_style style);

/* ---- The functions in the table of views.c ---- */

/* A show function appends a view's text, and a facts function its facts, both from memory. */
typedef void show_fn(const struct view_context *ctx, struct buf *out);
typedef void facts_fn(const struct view_context *ctx, struct facts *facts);

/* A take function fills in the snapshot and finishes it, now or later. */
typedef void take_fn(const struct view_context *ctx, struct snapshot *snapshot);

show_fn dashboard_show;
facts_fn root_facts, folder_facts, worker_facts, block_facts, site_facts;
take_fn job_take, output_take, job_source_take, task_table_take, result_table_take, report_take,
    usage_take;

/* ---- What one view lends to another ---- */

void trouble_explain(const struct view_context *ctx, struct buf *out);
void summary_facts(const struct view_context *ctx, struct facts *facts);
int hours_decimals(double hours);
void output_start_anew(struct snapshot *snapshot); /* finishes it as the empty start of next_run */

/* On the store's thread: appends up to max_bytes of the end of an attempt's output. */
int output_tail_fetch(struct journal *journal, struct attempt_id id, enum stream stream,
                      size_t max_bytes, struct buf *out);

/* Likewise: sets *item, which the caller frees, if the task has one. */
int item_fetch(struct journal *journal, uint64_t run, uint32_t task, char **item);
void text_add_item(struct buf *out, const char *item); /* escaped, and cut short if it is long */

/* A job's row of usage.tsv. Each may be UNKNOWN. */
struct job_usage {
    int64_t cpu_reserved_ms, cpu_used_ms, gpu_reserved_ms, gpu_used_ms;
    int64_t memory_asked_bytes, memory_needed_bytes;
};

struct job_usage job_usage_of(const struct job_info *job);

/* What `exit` holds for a task whose last attempt, if any, exited so; negative until it ends. */
int task_exit(enum state state, int last_exit);

#endif
