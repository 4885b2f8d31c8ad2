/* The core's inner functions, file by file. Those that change it take the time from core->now_ms.
 */
#ifndef CORE_PARTS_H
#define CORE_PARTS_H

#include "sched/core/model.h"

RB_PROTOTYPE(entries, entry, node, entry_compare)
RB_PROTOTYPE(lanes, lane, node, lane_compare)
RB_PROTOTYPE(queue, shape, node, shape_compare)

/* entries.c */
void entry_add(struct core *core, struct entries *entries, struct entry *entry);
void entry_remove(struct core *core, struct entries *entries, struct entry *entry);
void *entry_find(const struct entries *entries, uint32_t id);
void *entry_after(const struct entries *entries, uint32_t id);
void *entry_next(const struct entry *entry);
#define ENTRY_FOREACH(type, item, entries) \
    for (struct type *item = entry_after(entries, 0); item; (item) = entry_next(&(item)->entry))

/* core.c */
void core_begin_event(struct core *core, int64_t now_ms);
void due_by(int64_t *due_ms, int64_t when_ms);

/* effects.c */
struct effect *effect_add(struct core *core, enum effect_kind kind);
struct effect *effect_add_for_attempt(struct core *core, enum effect_kind kind,
                                      const struct attempt *attempt);
const char *effect_keep(struct core *core, const char *text);
void log_job(struct core *core, const struct job *job, uint32_t task, const char *format, ...)
    PRINTF_LIKE(4);
void log_site(struct core *core, const struct site *site, const char *format, ...) PRINTF_LIKE(3);
void log_id(struct core *core, enum object_kind object, uint32_t id, const char *format, ...)
    PRINTF_LIKE(4);

/* changes.c */
void record_renew(struct core *core, enum record_kind kind, uint64_t key, uint32_t part);
struct counters_record *edit_counters(struct core *core);
struct job_fields *edit_job(struct core *core, struct job *job);
struct extras_fields *edit_extras(struct core *core, struct job *job);
struct list_fields *edit_list(struct core *core, struct list *list);
struct edge_fields *edit_edge(struct core *core, struct edge *edge);
struct page *edit_page(struct core *core, struct job *job, uint32_t number);
struct attempt_fields *edit_attempt(struct core *core, struct attempt *attempt);
struct worker_record *edit_worker(struct core *core, struct worker *worker);
struct block_record *edit_block(struct core *core, struct block *block);
struct site_fields *edit_site(struct core *core, struct site *site);
struct host_fields *edit_host(struct core *core, struct host *host);
struct tallies edit_tallies(struct core *core, struct worker *worker);

/* records_load.c */
void records_finish_restoring(struct core *core);

/* tasks.c: each change is followed by job_refresh. */
typedef struct task task_fn(const struct job *job, struct task task, const void *argument);
bool task_equal(struct task a, struct task b);
void tasks_create(struct core *core, struct job *job, const struct indexes *indexes);
void tasks_uncount(struct core *core, const struct job *job);
void tasks_grow(struct core *core, struct job *job, uint32_t size); /* the new ones are held */
void tasks_free(struct job *job);
uint32_t tasks_size(const struct job *job);
uint32_t tasks_count(const struct job *job, enum state state);
const struct indexes *tasks_indexes(const struct job *job);
uint32_t page_size(const struct array *array, uint32_t page);
struct task task_get(const struct job *job, uint32_t task);
void task_put(struct core *core, struct job *job, uint32_t task, struct task value);
void page_fill(struct core *core, struct job *job, uint32_t page, struct task value);
uint32_t tasks_map(struct core *core, struct job *job, uint32_t task, task_fn *change,
                   const void *argument);
uint32_t tasks_find(const struct job *job, uint32_t from, enum state state);
uint32_t tasks_first_unended(const struct job *job);
struct task task_pending(const struct job *job, struct task task);
struct task task_ended(struct task task, enum state state, enum reason reason, int exit);
struct task task_anew(const struct job *job, struct task task);
struct task task_held(const struct job *job, struct task task, const void *unused);
struct task task_released(const struct job *job, struct task task, const void *unused);
struct task task_invalid(const struct job *job, struct task task, const void *unused);
bool task_may_return(struct task task);
uint64_t tasks_attempts(const struct job *job);
uint32_t tasks_count_pending(const struct job *job);
uint32_t tasks_count_accepted(const struct job *job);

/* shape.c */
struct shape *shape_of_spec(struct core *core, const struct job_spec *spec, int64_t estimate_ms);
struct shape *shape_with_estimate(struct core *core, const struct shape *shape,
                                  int64_t estimate_ms);
struct shape *shape_from_key(struct core *core, struct bytes key); /* NULL if it is damaged */
struct shape *shape_on_best_nodes(struct core *core, const struct shape *shape);
struct shape *shape_keep(struct shape *shape);
void shape_release(struct core *core, struct shape *shape);
void shapes_assess(struct core *core);

/* queue.c */
void lane_set_shape(struct core *core, struct lane *lane, struct shape *shape);
void lanes_refresh(struct core *core, struct job *job);
void lanes_close(struct core *core, struct job *job);
struct lane *lane_of_task(const struct job *job, uint32_t task);
uint32_t lane_next_task(const struct lane *lane);
struct shape *queue_first(const struct core *core);
struct shape *queue_next(const struct shape *shape);
struct lane *lane_next(const struct lane *lane);
int shape_compare(const struct shape *a, const struct shape *b);
void queue_offer(struct core *core, struct shape *shape);
void queue_offer_all(struct core *core);
#define QUEUE_FOREACH(item, core) \
    for (struct shape *item = queue_first(core); item; (item) = queue_next(item))

/* job.c */
struct job *job_named(const struct core *core, const char *name);
struct job *job_of_run(const struct core *core, uint64_t run);
struct extras *job_extras(struct job *job);
bool job_has_edges(const struct job *job);
void job_refresh(struct core *core, struct job *job);
void job_submit(struct core *core, struct job *job);
void job_set_phase(struct core *core, struct job *job, enum phase phase);
void job_set_estimate(struct core *core, struct job *job, int64_t estimate_ms);
void job_discard(struct core *core, struct job *job);
void job_retire(struct core *core, struct job *job);
void job_note_anew(struct core *core, struct job *job);
void job_note_start(struct core *core, struct job *job);
void jobs_announce(struct core *core);

/* job_verbs.c */
void job_cancel(struct core *core, struct job *job, uint32_t task);
void job_give_up(struct core *core, struct job *job);

/* depend.c */
struct watch *watch_find(const struct core *core, const char *name);
void depend_attach(struct core *core, struct job *job, const struct job_spec *spec);
void depend_detach(struct core *core, struct job *job);
void depend_conclude(struct core *core, const struct job *job);
void depend_notify(struct core *core, const char *name, struct job *job);
void depend_notify_task(struct core *core, const struct job *job, uint32_t task);
struct job *edge_target(const struct core *core, const struct edge *edge);
bool edges_have_missing_job(const struct core *core);
void depend_review_later(struct core *core, struct job *job, uint32_t task);
void depend_review(struct core *core);
enum verdict edge_verdict(const struct core *core, const struct edge *edge, uint32_t task);

#define EDGE_FOREACH(edge, job)                                           \
    for (struct edge *edge = (job)->extras ? (job)->extras->edges : NULL; \
         (edge) && (edge) < (job)->extras->edges + (job)->extras->edge_count; (edge)++)

/* lineage.c */
#define EVERY_WRITER UINT64_MAX
void lineage_note_run(struct core *core, struct job *job);
void lineage_note_rerun(struct core *core, const struct job *job, uint32_t first, uint32_t count);
void lineage_spread(struct core *core, uint64_t writer);
void lineage_renew(struct core *core, struct job *job);
void job_restart(struct core *core, struct job *job, uint32_t task);
typedef bool job_test_fn(const struct job *job, void *argument);
bool upstream_any(struct core *core, const struct job *job, job_test_fn *test, void *argument);

/* list.c */
struct list *job_list(const struct job *job);
void list_attach(struct core *core, struct job *job, const struct submission *submission);
void list_leave_readers(struct core *core, const struct job *job);
void list_free(struct job *job);
bool list_holds(const struct job *job);
bool list_is_unsettled(const struct job *job);
bool list_is_provisional(const struct job *job);
void list_review(struct core *core, const struct job *job);
void list_settle(struct core *core, struct job *job);
void list_unsettle(struct core *core, struct job *job);
enum verdict list_verdict(struct core *core, struct job *job, enum verdict whole);

/* pairing.c */
bool pairing_is_ready(struct core *core, struct edge *edge, const struct job *target);
void pairing_free(struct edge *edge);
void pairings_outdate(struct core *core, const struct job *job);
void pairings_restore(struct core *core, const struct job *job);
bool edge_pairs_by_item(const struct edge *edge);
bool edge_their_task(const struct edge *edge, const struct job *target, uint32_t own,
                     uint32_t *theirs);
bool edge_own_task(const struct edge *edge, const struct job *target, uint32_t theirs,
                   uint32_t *own);

/* cycle.c */
bool cycle_check(struct core *core, struct job *job);

/* attempt.c */
struct attempt *attempt_find(const struct core *core, uint64_t run, uint32_t task);
struct attempt *attempt_on_worker(const struct core *core, uint32_t worker, struct attempt_id id);
struct attempt *attempt_add(struct core *core, struct job *job, const struct attempt_fields *fields,
                            struct shape *shape, struct worker *const *workers);
void attempt_remove(struct core *core, struct attempt *attempt);
void attempt_start(struct core *core, struct lane *lane, struct worker *const *workers,
                   uint64_t gpus);
void hold_release(struct core *core, struct hold *hold);
void attempt_send(struct core *core, const struct attempt *attempt);
void attempt_stop(struct core *core, struct attempt *attempt, enum fate fate);

/* outcome.c */
#define MAX_LOSSES 5
void attempt_lose(struct core *core, struct attempt *attempt);
void attempt_undo(struct core *core, struct attempt *attempt);
bool task_fail_after_all(struct core *core, struct job *job, struct attempt_id id,
                         const struct outcome *outcome);

/* fault.c and kin.c: fault.h has what only they and their neighbours use. */
uint32_t kin_of(const struct submission *submission);
uint32_t lane_task_for(const struct lane *lane, const struct worker *worker, int64_t now_ms);
bool lane_stands_out(const struct core *core, struct lane *lane);
void fault_note_start(struct core *core, const struct attempt *attempt);
void faults_review(struct core *core);
void faults_free(struct core *core);
void troubles_pardon(struct core *core, const struct site *site);

/* ranks.c */
bool worker_may_have_ranks(const struct worker *worker);
void worker_abandon(struct core *core, struct worker *worker);
void ranks_abandon(struct core *core, const struct attempt *attempt);

/* pace.c */
void pace_note_done(struct core *core, const struct attempt *attempt); /* while it still runs */

/* match.c */
void worker_wake(struct core *core, struct worker *worker);
void worker_rest(struct worker *worker, struct worker_list *list);
void match(struct core *core);

/* reserve.c */
struct reservation *reservation_add(struct core *core, struct shape *shape,
                                    struct worker *const *workers);
void reservation_drop(struct core *core, struct reservation *reservation);
void reservation_use(struct core *core, const struct worker *worker, const struct shape *shape);
void reservations_trim(struct core *core, struct shape *shape);
uint64_t reservations_count(const struct shape *shape, bool only_preemption);
void reservation_review(struct core *core, const struct worker *worker);
bool reservation_allows(const struct worker *worker, const struct shape *shape, int64_t now_ms);
bool reserve_for_starving(struct core *core, struct worker *worker, const struct shape *rival);

/* preempt.c */
void preempt_soon(struct core *core);
void preempt(struct core *core);

/* worker.c */
struct worker *worker_add(struct core *core, uint32_t id, const struct worker_record *record);
void worker_forget(struct core *core, struct worker *worker);
void worker_set_lost(struct core *core, struct worker *worker, int64_t lost_ms);
struct worker *worker_with_token(const struct core *core, uint64_t token);
void worker_drain(struct core *core, struct worker *worker);
void worker_dismiss(struct core *core, struct worker *worker);
void worker_review(struct core *core, struct worker *worker);
void worker_depart(struct core *core, struct worker *worker, enum departure how);
enum worker_state worker_state(const struct worker *worker);

/* block.c */
struct block *block_add(struct core *core, uint32_t id, const struct block_record *record);
struct target;
struct block *block_new(struct core *core, const struct target *target);
void block_submit(struct core *core, struct block *block);
void block_begin_idle(struct core *core, struct block *block);
void block_dismiss_idle(struct core *core, struct block *block);
void block_retire(struct core *core, struct block *block);
void blocks_trim(struct core *core);
void block_forget(struct core *core, struct block *block);
void block_send(struct core *core, const struct block *block, enum effect_kind kind);
void block_set_state(struct core *core, struct block *block, enum block_state state);
void block_end(struct core *core, struct block *block, enum block_state state, const char *cause);
void block_drain(struct core *core, struct block *block, const char *cause);
void block_cancel(struct core *core, struct block *block, const char *cause);
void block_review(struct core *core, struct block *block);
bool block_is_pending(const struct block *block);
bool block_awaits_nodes(const struct block *block, int64_t now_ms);
bool block_is_over(const struct block *block, int64_t now_ms);
bool block_is_spare(const struct block *block);
int64_t block_node_ms(const struct block *block, int64_t now_ms);
int64_t block_idle_node_ms(const struct block *block, int64_t now_ms);

/* block_time.c */
void blocks_tick(struct core *core, struct site *site);

/* site.c */
struct site *site_named(const struct core *core, const char *name);
void site_fields_free(struct site_fields *fields);
void block_record_free(struct block_record *record);
struct site *site_add(struct core *core, uint32_t id, const char *name);
void site_forget(struct core *core, struct site *site);
void sites_changed(struct core *core);
void site_ask_provider(struct core *core, struct site *site);
enum site_state site_state(const struct site *site, int64_t now_ms);
bool site_is_in_force(const struct site *site);
bool site_is_usable(const struct site *site);

/* settings.c */
int settings_new(struct core *core, uint32_t id, struct bytes text, struct settings **settings,
                 struct error *error);
void settings_forget(struct core *core, struct settings *settings);
void settings_release(struct core *core, struct settings *settings);

/* score.c */
double site_weight(const struct site *site);
int64_t site_task_limit(const struct site *site); /* 0: none */
void site_note_result(struct core *core, const struct block *block);
int64_t backoff_ms(int64_t first_ms, uint32_t times_before);
void site_penalize(struct core *core, struct site *site);
void site_note_failed_block(struct core *core, const struct block *block);

/* host.c */
struct host *host_find(const struct site *site, const char *name);
struct host *host_get(struct site *site, const char *name);
void host_release(struct host *host);
void host_set_aside(struct core *core, struct host *host, int64_t first_ms);
void host_note_failure(struct core *core, struct host *host, struct attempt_id id, bool is_quick);
void host_note_success(struct core *core, struct host *host, struct attempt_id id);
void hosts_tick(struct core *core, struct site *site);
void hosts_pardon(struct core *core, struct site *site);

/* request.c */
void plan_soon(struct core *core);
void plan_later(struct core *core);
void plan_and_request(struct core *core);

#endif
