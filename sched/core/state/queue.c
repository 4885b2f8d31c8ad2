/*
 * The one queue that all sites pull from. Tasks that are matched alike share a shape, which is
 * found by its encoding. The queue has the shapes in the order that workers try them, each with its
 * entries from the oldest on. A match searches shapes, so its cost does not grow with the tasks.
 */
#include "sched/core/state/state.h"
#include "schema/records.h"

/* ---- Shapes ---- */

struct shape *shape_keep(struct shape *shape)
{
    shape->references++;
    return shape;
}

static bool amounts_have_names(const struct amounts *amounts)
{
    VEC_FOREACH(amount, amounts)
        if (!amount->name)
            return false;
    return true;
}

static bool needs_are_sound(const struct needs *needs)
{
    VEC_FOREACH(rule, &needs->require)
        if (!rule->name || !rule->value)
            return false;
    return needs->nodes > 0 && needs->size.cpus > 0 &&
           (!needs->ranks.count || needs->ranks.cpus || needs->ranks.gpus_each) &&
           amounts_have_names(&needs->resources) && amounts_have_names(&needs->limit);
}

/* NULL if the key is damaged. A new shape has yet to be assessed. */
struct shape *shape_from_key(struct core *core, struct bytes key)
{
    struct shape *shape;
    HASH_FIND(hh, core->shapes, key.data, key.len, shape);
    if (shape)
        return shape_keep(shape);
    shape = shape_keep(xcalloc(1, sizeof *shape));
    shape->key = memcpy(xmalloc(key.len), key.data, key.len);
    shape->key_len = key.len;
    HASH_ADD_KEYPTR(hh, core->shapes, shape->key, key.len, shape);
    struct arena arena;
    arena_init(&arena);
    bool is_sound = shape_key_decode(key, &shape->stored, &arena);
    arena_free(&arena);
    if (!is_sound || !needs_are_sound(&shape->needs)) {
        shape_release(core, shape);
        return NULL;
    }
    return shape;
}

struct shape *shape_get(struct core *core, struct shape_key key)
{
    if (key.needs.walltime_ms)
        key.estimate_ms = 0;
    /* Jobs come in runs that are alike. Keys whose bytes differ, as with lists, may still be. */
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
    if (core->last_shape && !memcmp(&key, &core->last_shape->stored, sizeof key))
        return shape_keep(core->last_shape);
    buf_clear(&core->scratch);
    shape_key_encode(&key, &core->scratch);
    return core->last_shape = shape_from_key(core, buf_bytes(&core->scratch));
}

void shape_release(struct core *core, struct shape *shape)
{
    if (!shape || --shape->references)
        return;
    shape_set_unlearned(core, shape, (struct first_request){ 0 });
    HASH_DEL(core->shapes, shape);
    core->last_shape = NULL;
    strings_free(&shape->stored.needs.sites);
    strings_free(&shape->stored.needs.queues);
    free(shape->needs.partition);
    route_free(&shape->stored.needs.route);
    amounts_free(&shape->stored.needs.resources);
    amounts_free(&shape->stored.needs.limit);
    pairs_free(&shape->stored.needs.require);
    free(shape->key);
    free(shape);
}

void shape_set_unlearned(struct core *core, struct shape *shape, struct first_request unlearned)
{
    if (shape->unlearned.at_ms)
        LIST_REMOVE(shape, unlearned_link);
    shape->unlearned = unlearned;
    if (unlearned.at_ms)
        LIST_INSERT_HEAD(&core->unlearned_shapes, shape, unlearned_link);
}

/* ---- Room that is kept for a shape ---- */

struct reservation *reservation_add(struct core *core, struct shape *shape,
                                    struct worker *const *workers)
{
    int nodes = shape->needs.nodes;
    struct reservation *reservation =
        xcalloc(1, sizeof *reservation + nodes * sizeof(struct worker *));
    reservation->shape = shape;
    reservation->tasks = 1;
    for (int node = 0; node < nodes; node++) {
        if (workers[node]->reservation)
            reservation_drop(core, workers[node]->reservation);
        reservation->workers[node] = workers[node];
        workers[node]->reservation = reservation;
    }
    LIST_INSERT_HEAD(&shape->reservations, reservation, link);
    log_id(core, OBJECT_WORKER, workers[0]->base.id, "reserved nodes=%d", nodes);
    return reservation;
}

void reservation_drop(struct core *core, struct reservation *reservation)
{
    for (int node = 0; node < reservation->shape->needs.nodes; node++) {
        reservation->workers[node]->reservation = NULL;
        worker_wake(core, reservation->workers[node]);
    }
    LIST_REMOVE(reservation, link);
    free(reservation);
}

static void reservation_shrink(struct core *core, struct reservation *reservation)
{
    if (--reservation->tasks)
        worker_wake(core, reservation->workers[0]);
    else
        reservation_drop(core, reservation);
}

void reservation_use(struct core *core, const struct worker *worker, const struct shape *shape)
{
    if (worker->reservation && worker->reservation->shape == shape)
        reservation_shrink(core, worker->reservation);
}

uint64_t reservations_count(const struct shape *shape, bool only_preemption)
{
    uint64_t tasks = 0;
    const struct reservation *reservation;
    LIST_FOREACH(reservation, &shape->reservations, link)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow how the head moves on */
        tasks += reservation->is_preemption || !only_preemption ? reservation->tasks : 0;
    return tasks;
}

/* No more room is kept than there are tasks to use it. Room made by eviction is kept longest. */
void reservations_trim(struct core *core, struct shape *shape)
{
    while (reservations_count(shape, false) > shape->eligible) {
        struct reservation *weakest = LIST_FIRST(&shape->reservations), *reservation;
        LIST_FOREACH(reservation, &shape->reservations, link)
            if (!reservation->is_preemption)
                weakest = reservation;
        reservation_shrink(core, weakest);
    }
}

/* ---- The queue ---- */

struct retrial *retrial_find(const struct core *core, uint64_t run, uint32_t task)
{
    struct attempt_id id = { .run = run, .task = task };
    struct retrial *retrial;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes id by bytes */
    HASH_FIND(hh, core->retrials, &id, ATTEMPT_KEY_BYTES, retrial);
    return retrial;
}

/* Whether a worker that passes over every older entry of its shape might yet take this one. */
static bool entry_differs_from_older(const struct core *core, struct queue_entry *entry)
{
    if (!core->groups)
        return false;
    const struct queue_entry *before = RB_PREV(entries, NULL, entry);
    return !before || before->job->array || before->job->group != entry->job->group ||
           retrial_find(core, before->job->run, 0);
}

/* Tasks without a walltime all rank as this long, so that they start in order of age. */
#define UNKNOWN_LENGTH_MS (10 * MINUTE_MS)

int entry_compare(const struct queue_entry *a, const struct queue_entry *b)
{
    if (a->job->submitted_ms != b->job->submitted_ms)
        return COMPARE(a->job->submitted_ms, b->job->submitted_ms);
    if (a->job != b->job)
        return COMPARE(a->job->run, b->job->run);
    const struct task_class *first = class_of_entry(a), *second = class_of_entry(b);
    return COMPARE(a->task, b->task)
               ?: COMPARE(first ? first->number : NO_CLASS, second ? second->number : NO_CLASS);
}

int64_t shape_length_ms(const struct shape *shape)
{
    return shape->needs.walltime_ms ? shape->needs.walltime_ms : UNKNOWN_LENGTH_MS;
}

/* The critical path first: a task counts as long as the longest chain that begins with it. */
int shape_compare_rank(const struct shape *a, const struct shape *b)
{
    if (a->policy.priority != b->policy.priority)
        return COMPARE(b->policy.priority, a->policy.priority);
    return COMPARE(b->path_ms ?: shape_length_ms(b), a->path_ms ?: shape_length_ms(a));
}

/* Of two queued shapes, the lesser is tried first. */
int shape_compare(const struct shape *a, const struct shape *b)
{
    return shape_compare_rank(a, b) ?: entry_compare(a->first, b->first);
}

RB_GENERATE(entries, queue_entry, node, entry_compare)

struct queue_entry *entry_next(const struct queue_entry *entry)
{
    return RB_NEXT(entries, NULL, (struct queue_entry *)entry);
}

/* Moves the queue's number, so that sleeping workers which this shape could fit are looked at. */
void queue_offer(struct core *core, struct shape *shape)
{
    shape->sequence = ++core->sequence;
    index_note_change(shape);
}

void queue_offer_all(struct core *core)
{
    if (core->queued_shapes)
        core->all_offered = ++core->sequence;
}

static void shape_set_first(struct core *core, struct shape *shape, struct queue_entry *first)
{
    bool was_queued = shape->first;
    core->queued_shapes += (first != NULL) - was_queued;
    if (was_queued)
        queue_erase(core, shape);
    if (first)
        band_remove_member(shape);
    else
        band_leave(core, shape);
    shape->first = first;
    if (!first)
        return;
    queue_insert(core, shape);
    if (was_queued)
        band_add_member(shape);
    else
        band_join(core, shape);
}

static void entry_enter(struct core *core, struct queue_entry *entry)
{
    struct shape *shape = entry->shape;
    /* If the shape was queued already, no sleeper fits it, unless [limit] tells its jobs apart. */
    if (!shape->first || shape->needs.limit.count)
        queue_offer(core, shape);
    entry->since_ms = core->now_ms;
    RB_INSERT(entries, &shape->entries, entry);
    if (entry_differs_from_older(core, entry))
        queue_offer(core, shape);
    if (!shape->first || entry_compare(entry, shape->first) < 0)
        shape_set_first(core, shape, entry);
}

static void entry_leave(struct core *core, struct queue_entry *entry)
{
    if (entry == entry->shape->first)
        shape_set_first(core, entry->shape, entry_next(entry));
    RB_REMOVE(entries, &entry->shape->entries, entry);
}

static void entry_set_eligible(struct core *core, struct queue_entry *entry, uint32_t eligible)
{
    uint32_t old = entry->eligible;
    if (eligible == old)
        return;
    entry->eligible = eligible;
    entry->shape->eligible += (int64_t)eligible - old;
    band_count_tasks(entry->shape, (int64_t)eligible - old);
    index_note_change(entry->shape);
    if (!old)
        entry_enter(core, entry);
    else if (!eligible)
        entry_leave(core, entry);
    if (eligible > old) {
        plan_soon(core);
    } else {
        reservations_trim(core, entry->shape);
        plan_later(core);
    }
    preempt_soon(core);
}

/* Takes over the reference to shape, which may be NULL. Follow it with queue_refresh_job. */
void entry_set_shape(struct core *core, struct queue_entry *entry, struct shape *shape)
{
    if (shape != entry->shape)
        entry_set_eligible(core, entry, 0);
    if (shape && entry->shape && shape->estimate_ms != entry->shape->estimate_ms)
        edit_job(core, entry->job); /* the run's record has its shape's estimate */
    shape_release(core, entry->shape);
    entry->shape = shape;
    class_note_change(class_of_entry(entry));
}

/* allowed is how many more tasks max_running lets start. Returns how many of theirs are queued. */
static uint32_t queue_refresh_classes(struct core *core, const struct job *job, uint32_t allowed)
{
    struct classes *classes = job->array->classes;
    VEC_FOREACH(class, &classes->changed)
        window_note_class(classes, *class);
    window_move(core, job, allowed);
    VEC_FOREACH(class, &classes->changed) {
        (*class)->has_changed = false;
        entry_set_eligible(core, &(*class)->entry, class_count_eligible(*class));
    }
    classes->changed.count = 0;
    return classes->queued;
}

void queue_refresh_job(struct core *core, struct job *job)
{
    if (!job->entry.shape)
        return;
    uint32_t queued = tasks_count(job, STATE_QUEUED), allowed = queued;
    uint32_t most = job->entry.shape->policy.max_running, running = tasks_count(job, STATE_RUNNING);
    if (most)
        allowed = most - MIN(most, running);
    if (job->array && job->array->classes)
        queued -= queue_refresh_classes(core, job, most ? allowed : UINT32_MAX);
    entry_set_eligible(core, &job->entry, MIN(queued, allowed));
}

/* Takes a run out of the queue for good. It keeps its shape, which views still show. */
void queue_remove_job(struct core *core, struct job *job)
{
    entry_set_eligible(core, &job->entry, 0);
    classes_free(core, job);
}

struct queue_entry *entry_of_task(const struct job *job, uint32_t task)
{
    struct task_class *class = task == ALL_TASKS ? NULL : class_of_task(job, task);
    return class ? &class->entry : (struct queue_entry *)&job->entry;
}

/* Its first queued task from there on, which it must have. */
uint32_t entry_find_task(const struct queue_entry *entry, uint32_t from)
{
    const struct task_class *class = class_of_entry(entry);
    uint32_t task = tasks_find(entry->job, from, STATE_QUEUED);
    while (entry_of_task(entry->job, task) != entry)
        task = tasks_find(entry->job, class ? class_next_task(class, task + 1) : task + 1,
                          STATE_QUEUED);
    return task;
}

/* The entry must have an eligible task. */
uint32_t entry_next_task(const struct queue_entry *entry)
{
    const struct job *job = entry->job;
    if (!job->array)
        return 0;
    struct task_class *class = class_of_entry(entry);
    uint32_t *from = class ? &class->queued_from : &job->array->queued_from;
    *from = tasks_find(job, *from, STATE_QUEUED);
    uint32_t task = entry_find_task(entry, *from);
    if (class)
        *from = task;
    return task;
}
