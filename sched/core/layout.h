/* The fields of stored records, each listed once for both writing and reading. */
#ifndef CORE_LAYOUT_H
#define CORE_LAYOUT_H

#include "sched/core/parts.h"

/* What is needed to make an object comes first in its record. Strings are borrowed. */
struct site_head {
    const char *name;
    uint32_t settings; /* 0: none */
};

struct block_head {
    uint32_t site, settings, queue;
};

struct attempt_head {
    struct attempt_id id;
    struct bytes shape_key; /* empty: that of the attempt before it in the record */
    uint64_t gpus;
};

/* What a job has to be told of, since more follows from it. */
struct run_head {
    enum phase phase;
    int64_t estimate_ms;
    struct task only;
};

/* Tasks in a row that are alike. */
struct streak {
    uint32_t count;
    struct task task;
};

void layout_counters(struct codec *codec, struct core *core);
void layout_site_head(struct codec *codec, struct site_head *head);
void layout_site(struct codec *codec, struct site *site);
void layout_block_head(struct codec *codec, struct block_head *head);
void layout_block(struct codec *codec, struct block *block);
void layout_run(struct codec *codec, struct run_head *head, struct job *job);
void layout_streak(struct codec *codec, struct streak *streak);
void layout_worker_head(struct codec *codec, struct worker_hello *head);
void layout_worker(struct codec *codec, struct worker *worker);
void layout_attempt_head(struct codec *codec, struct attempt_head *head);
void layout_attempt(struct codec *codec, struct attempt *attempt);

#endif
