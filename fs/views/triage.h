/* Groups failed tasks by their cause, for `why` and the report. */
#ifndef FS_VIEWS_TRIAGE_H
#define FS_VIEWS_TRIAGE_H

#include "fs/views/internal.h"

#include <uthash.h>

/* What has become of a task since it failed. Causes are shown in this order. */
enum sequel {
    SEQUEL_FAILED,   /* it is still failed, of this cause */
    SEQUEL_RETRYING, /* it is to run again, or does */
    SEQUEL_RESOLVED, /* it has got past this cause, or no longer counts */
    SEQUELS,
};

#define CAUSE_EXAMPLES 3

struct failed_task {
    uint64_t run;
    uint32_t task, attempts;
    enum sequel sequel;
};

struct cause_example {
    struct attempt_id id;
    char *item; /* may be NULL */
};

/* Failures with one reason and exit code, and a message that differs only in names and numbers. */
struct failure_cause {
    UT_hash_handle hh;
    char *key;
    enum reason reason;
    int exit;
    uint64_t tasks[SEQUELS];
    const struct failed_task *last_counted;

    /* Of its first tasks with the most urgent sequel. All but the examples are the very first's. */
    enum sequel sequel;
    VEC(struct cause_example) examples;
    char *message, *host; /* may be NULL */
    struct buf tail;      /* of its output */
};

/* Zero is empty. Its cost is bounded: tasks beyond some thousands are only counted. */
struct triage {
    VEC(struct failed_task) tasks;
    size_t failed_count, fetched;
    uint64_t failed_left_out;
    struct failure_cause *causes; /* once fetched, hh.next gives the unresolved and common first */
};

/* On the loop. The failures of a run that has been replaced count as resolved. */
void triage_add_run(struct triage *triage, const struct core *core, const struct job_info *run,
                    bool is_replaced);

/* On the store's thread, once all runs have been added. It may give STORE_AGAIN. */
int triage_fetch(struct triage *triage, struct journal *journal);

/* A sentence for each of the first few causes of one job. */
void triage_explain(const struct triage *triage, const struct job_info *job, struct buf *out);
void triage_free(struct triage *triage);

#endif
