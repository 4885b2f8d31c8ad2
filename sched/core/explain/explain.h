/*
 * The sentences of `why`, which inspect.h offers. This module only reads. A *_clause function
 * appends words with no capital and no full stop, so that a job's `why`, a site's and the
 * bottleneck can each build a sentence around them.
 */
#ifndef CORE_EXPLAIN_H
#define CORE_EXPLAIN_H

#include "sched/core/plan/plan.h"

#define MAX_LISTED 5

/* Each field that is not NULL narrows what is told. */
struct fault_scope {
    const struct site *site;
    const struct worker *worker;
    const struct queue_entry *entry;
};

/* words.c */
void sentence_end(struct buf *out, size_t start); /* makes a sentence of all from start on */
void say(struct buf *out, const char *format, ...) PRINTF_LIKE(2);
void quote_words(struct buf *out, const char *introduction, const char *words);
void series_separate(struct buf *out, size_t position, size_t count, const char *conjunction);
void names_clause(struct buf *out, const struct strings *names, const char *conjunction);
void amount_clause(struct buf *out, const char *resource, int64_t amount);
void size_clause(struct buf *out, struct node_size size);
void needs_clause(struct buf *out, const struct needs *needs);
const char *is_are(uint64_t count);

/* veto.c */
void margin_clause(struct buf *out, const struct shape *shape, const struct offer *offer);
void needed_clause(struct buf *out, struct veto veto);
void miss_clause(struct buf *out, const struct target *target, const struct shape *shape,
                 struct veto veto);
void throttle_clause(struct buf *out, const struct site *site);
void worker_veto_clause(struct buf *out, const struct worker *worker, const struct shape *shape,
                        struct veto veto);
void no_site_clause(struct buf *out, const struct site_fit *best, const struct shape *shape);
bool shape_may_run(const struct core *core, const struct shape *shape, int64_t now_ms);
void only_named_clause(struct buf *out, const struct site *site);
void explain_pause(const struct site *site, struct buf *out);
void backoff_clause(struct buf *out, const struct site *site, int64_t now_ms);
void hindrance_clause(struct buf *out, const struct site_plan *plan, const struct target *target,
                      const struct shape *shape, enum hindrance hindrance);
void supply_clause(struct buf *out, const struct site_fit *fit, const struct shape *shape,
                   int64_t now_ms);

/* limits.c */
void source_clause(struct buf *out, const struct queue_memory *memory, struct bound bound);
void limit_clause(struct buf *out, const struct queue_memory *memory, enum limit_kind kind);
void kinds_clause(struct buf *out, const struct queue_facts *told);
const struct lesson *miss_lesson(const struct target *target, struct veto veto);
void explain_miss(const struct target *target, struct veto veto, int64_t now_ms, struct buf *out);
void explain_closure(const struct block *block, int64_t now_ms, struct buf *out);
void show_learned(const struct site *site, int64_t now_ms, struct buf *out);

/* queued.c */
void explain_entry(const struct core *core, int64_t now_ms, const struct queue_entry *entry,
                   struct buf *out);
void explain_faults(const struct core *core, int64_t now_ms, struct fault_scope scope,
                    struct buf *out);
void explain_retrial(const struct core *core, const struct queue_entry *entry, uint32_t task,
                     struct buf *out);

/* site.c */
void block_clause(struct buf *out, const struct block *block, int64_t now_ms);
void explain_block_words(const struct block *block, struct buf *out);
void explain_site_failures(const struct core *core, const struct site *site, int64_t now_ms,
                           struct buf *out);
void explain_absence(const struct worker *worker, struct buf *out);

/* script.c */
void routed_clause(struct buf *out, const struct queue_spec *queue);
void routed_refusal_clause(struct buf *out, const struct target *target);
void route_miss_clause(struct buf *out, const struct target *target, const struct shape *shape);
void explain_idle_route(const struct core *core, const struct shape *shape, struct buf *out);
void explain_gate(const struct core *core, const struct job *job, uint32_t task,
                  enum verdict verdict, struct buf *out);

/* waste.c */
void explain_waste(const struct job *job, struct buf *out);

#endif
