/*
 * What the files behind `why` share. A *_clause function appends words with no capital and no full
 * stop, so that a job's `why`, a site's and the bottleneck can each build a sentence around them.
 */
#ifndef CORE_EXPLAIN_H
#define CORE_EXPLAIN_H

#include "sched/core/plan.h"

#include <inttypes.h>

/* explain_words.c */
void say(struct buf *out, const char *format, ...) PRINTF_LIKE(2);
void sentence_end(struct buf *out, size_t start); /* makes a sentence of all from start on */
void quote_words(struct buf *out, const char *introduction, const char *words);
void series_separate(struct buf *out, size_t position, size_t count, const char *conjunction);
void names_clause(struct buf *out, const struct strings *names, const char *conjunction);
void amount_clause(struct buf *out, const char *resource, int64_t amount);
void size_clause(struct buf *out, struct node_size size);
void needs_clause(struct buf *out, const struct needs *needs);
const char *is_are(uint64_t count);

/* explain_veto.c */
void target_clause(struct buf *out, const struct target *target);
void margin_clause(struct buf *out, const struct shape *shape, const struct offer *offer);
void needed_clause(struct buf *out, struct veto veto);
void miss_clause(struct buf *out, const struct target *target, const struct shape *shape,
                 struct veto veto);
void worker_veto_clause(struct buf *out, const struct worker *worker, const struct shape *shape,
                        struct veto veto);
void throttle_clause(struct buf *out, const struct site *site);

/* explain_prospect.c: what one site could do for tasks of one shape. */
struct prospect {
    const struct site *site;
    struct target target;
    struct veto miss;            /* why no block of the site could hold them, if none could */
    const struct worker *worker; /* the one that comes nearest to starting one, or NULL */
    struct veto veto;            /* what keeps it from that */
    const struct block *pending; /* the oldest block that is yet to start and could hold them */
    uint32_t pending_count;
};

struct prospect prospect_of(const struct site *site, const struct lane *lane, int64_t now_ms);
struct prospect prospect_best(const struct core *core, const struct lane *lane, int64_t now_ms);
bool prospect_has_worker(const struct prospect *prospect);
bool prospect_is_at_limit(const struct prospect *prospect);
bool prospect_is_open(const struct prospect *prospect);
void no_site_clause(struct buf *out, const struct prospect *best, const struct shape *shape);

/* explain_supply.c */
void explain_pause(const struct site *site, struct buf *out);
void backoff_clause(struct buf *out, const struct site *site, int64_t now_ms);
void hindrance_clause(struct buf *out, const struct target *target, enum hindrance hindrance,
                      int64_t now_ms);
void supply_clause(struct buf *out, const struct prospect *prospect, const struct shape *shape,
                   int64_t now_ms);

/* explain_queued.c */
void explain_lane(const struct core *core, int64_t now_ms, const struct lane *lane,
                  struct buf *out);

/* explain_depend.c */
void explain_dependencies(const struct core *core, const struct job *job, uint32_t task,
                          enum verdict verdict, struct buf *out);

/* explain_ending.c */
void rerun_clause(struct buf *out, const struct job *job);
void explain_ended_task(const struct core *core, const struct job *job, uint32_t position,
                        const char *subject, struct buf *out);

/* explain_list.c */
void explain_list(const struct job *job, struct buf *out);

/* explain_fault.c: each field that is not NULL narrows what is told. */
struct fault_scope {
    const struct site *site;
    const struct worker *worker;
    const struct lane *lane;
};

void explain_faults(const struct core *core, int64_t now_ms, struct fault_scope scope,
                    struct buf *out);
void explain_doubt(const struct core *core, const struct lane *lane, uint32_t task,
                   struct buf *out);

/* explain_worker.c */
void explain_absence(const struct worker *worker, struct buf *out);

/* explain_block.c */
void block_clause(struct buf *out, const struct block *block, int64_t now_ms);
void explain_block_words(const struct block *block, struct buf *out);
void explain_block_briefly(const struct block *block, int64_t now_ms, struct buf *out);

/* explain_site.c */
void explain_host_aside(const struct host *host, int64_t now_ms, struct buf *out);
void explain_site_trouble(const struct core *core, const struct site *site, int64_t now_ms,
                          struct buf *out);

#endif
