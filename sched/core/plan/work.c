/*
 * The work ahead: the front of the queue, and the jobs that wait for that and for what runs. The
 * walk is bounded, so a pass costs no more with a million jobs; those beyond it are taken to be
 * like the ones before them.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

#define MAX_ENTRIES_WALKED 4000
#define FEWEST_ENTRIES_WALKED 8 /* of each shape */
#define MAX_PIECES 8000
#define MAX_EDGES_WALKED 64000

/* The load of the waiting jobs that would be in one band. */
struct band_load {
    UT_hash_handle hh;
    struct buf key;
    struct load *load;
};

struct walk {
    struct work *work;
    const struct core *core;
    struct evidence *evidence;
    int64_t now_ms, default_walltime_ms, edges_left;
    struct band_load *band_loads;
};

struct load *work_load(const struct work *work, const struct shape *shape)
{
    struct load *load;
    shape = shape_planned_as(work->core, shape);
    HASH_FIND_PTR(work->loads, &shape, load);
    return load;
}

static struct load *load_get(struct work *work, const struct shape *shape)
{
    struct load *load = work_load(work, shape);
    if (!load) {
        load = xcalloc(1, sizeof *load);
        load->shape = shape;
        load->job = shape->first ? shape->first->job : NULL;
        load->at = HASH_COUNT(work->loads);
        HASH_ADD_PTR(work->loads, shape, load);
    }
    return load;
}

/* Shapes that are not queued have no band. Once loads are many, the first of a band's stands in. */
static struct load *walk_load(struct walk *walk, const struct shape *shape)
{
    if (HASH_COUNT(walk->work->loads) < MANY_SHAPES || work_load(walk->work, shape))
        return load_get(walk->work, shape);
    struct buf key = band_key(walk->core, shape);
    struct band_load *band;
    HASH_FIND(hh, walk->band_loads, key.data, key.len, band);
    if (band) {
        buf_free(&key);
        return band->load;
    }
    band = xmalloc(sizeof *band);
    *band = (struct band_load){ .key = key, .load = load_get(walk->work, shape) };
    HASH_ADD_KEYPTR(hh, walk->band_loads, key.data, key.len, band);
    return band->load;
}

static void walk_free(struct walk *walk)
{
    struct band_load *band = walk->band_loads;
    HASH_CLEAR(hh, walk->band_loads);
    for (struct band_load *next; band; band = next) {
        next = band->hh.next;
        buf_free(&band->key);
        free(band);
    }
    evidence_free(walk->evidence);
}

struct piece *work_piece(const struct work *work, const struct job *job)
{
    struct piece *piece;
    HASH_FIND_PTR(work->pieces, &job, piece);
    return piece;
}

static struct estimate walk_estimate(const struct walk *walk, const struct queue_entry *entry)
{
    struct estimate estimate =
        estimate_of(walk->evidence, entry->job, entry->shape, walk->default_walltime_ms);
    walk->work->has_unbounded |= !estimate.is_sure && !entry->shape->needs.walltime_ms;
    return estimate;
}

/* How many of its dependencies it still waits for. */
static uint32_t job_count_awaited(struct walk *walk, const struct job *job)
{
    if (!tasks_count(job, STATE_WAITING) || !job->extras)
        return 0;
    if ((int64_t)job->extras->edge_count > walk->edges_left)
        return UINT32_MAX;
    walk->edges_left -= (int64_t)job->extras->edge_count;
    uint32_t count = 0;
    EDGE_FOREACH(edge, job) {
        if (edge_is_glob(edge))
            continue; /* the jobs that it has taken have edges of their own */
        const struct job *target =
            edge->verdict == VERDICT_BY_TASK ? edge_target(walk->core, edge) : NULL;
        count += edge->verdict == VERDICT_PENDING || (target && !state_is_ended(target->state));
    }
    return count;
}

/* NULL if the walk has gone as far as it may. */
static struct piece *piece_get(struct walk *walk, const struct job *job)
{
    struct work *work = walk->work;
    struct piece *piece = work_piece(work, job);
    if (piece || HASH_COUNT(work->pieces) >= MAX_PIECES || !job->entry.shape)
        return piece;
    piece = xcalloc(1, sizeof *piece);
    piece->job = job;
    piece->at = HASH_COUNT(work->pieces);
    piece->load = walk_load(walk, job->entry.shape);
    if (!piece->load->job && tasks_count(job, STATE_WAITING))
        piece->load->job = job;
    piece->estimate = walk_estimate(walk, &job->entry);
    piece->awaited = job_count_awaited(walk, job);
    HASH_ADD_PTR(work->pieces, job, piece);
    return piece;
}

bool job_is_linked(const struct job *job)
{
    return job->is_awaited || job_has_edges(job);
}

static void heap_add(struct heap *heap, uint32_t tasks, uint32_t queued, struct estimate estimate)
{
    heap->tasks += tasks;
    heap->queued += queued;
    heap->work_ms += queued * (double)estimate.length_ms;
    heap->unlearned += estimate.is_learned ? 0 : tasks;
}

static void heap_scale(struct heap *heap, double tasks)
{
    double factor = heap->tasks > 0 ? tasks / heap->tasks : 0;
    *heap = (struct heap){ tasks, heap->queued * factor, heap->work_ms * factor,
                           heap->unlearned * factor };
}

/* Returns how many entries it has looked at. */
static int walk_shape(struct walk *walk, struct load *load, int most)
{
    int count = 0;
    const struct queue_entry *entry = load->shape->first;
    for (; entry && count < most; entry = shape_next_entry(load->shape, entry), count++) {
        bool is_of_job = entry == &entry->job->entry;
        struct piece *piece =
            is_of_job && job_is_linked(entry->job) ? piece_get(walk, entry->job) : NULL;
        struct estimate estimate = piece ? piece->estimate : walk_estimate(walk, entry);
        load->was_cut |= estimate.was_cut;
        bool is_capped = is_of_job && entry->shape->policy.max_running;
        heap_add(piece ? &load->linked : &load->loose, entry->eligible,
                 is_capped ? tasks_count(entry->job, STATE_QUEUED) : entry->eligible, estimate);
        if (is_of_job && !piece)
            *VEC_PUSH(&walk->work->labels) = (struct label){ entry->job, estimate.guess_ms, 0 };
    }
    if (entry) {
        load->loose = load->loose.tasks > 0 ? load->loose : load->linked;
        heap_scale(&load->loose, (double)load->shape->eligible - load->linked.tasks);
    }
    return count;
}

static void walk_followers(struct walk *walk, struct piece *piece)
{
    struct work *work = walk->work;
    piece->first_follower = work->followers.count;
    const struct edge *edge = job_first_dependent(walk->core, piece->job);
    for (; edge && walk->edges_left-- > 0; edge = LIST_NEXT(edge, link)) {
        bool waits = (edge->verdict == VERDICT_PENDING || edge->verdict == VERDICT_BY_TASK) &&
                     tasks_count(edge->job, STATE_WAITING);
        struct piece *follower = waits ? piece_get(walk, edge->job) : NULL;
        if (follower)
            *VEC_PUSH(&work->followers) = follower;
    }
    piece->follower_count = work->followers.count - piece->first_follower;
}

/* Leaves out those that wait for something beyond the walk, such as a job that is held. */
static void pieces_sort(struct work *work)
{
    uint32_t *met = xcalloc(HASH_COUNT(work->pieces) + 1, sizeof *met);
    for (struct piece *piece = work->pieces; piece; piece = piece->hh.next)
        if (!piece->awaited)
            *VEC_PUSH(&work->sorted) = piece;
    for (size_t at = 0; at < work->sorted.count; at++) {
        const struct piece *piece = work->sorted.items[at];
        FOLLOWER_FOREACH(follower, work, piece)
        if (++met[(*follower)->at] == (*follower)->awaited)
            *VEC_PUSH(&work->sorted) = *follower;
    }
    free(met);
}

/* What has not been seen to end ranks by its limit, so that it is found out early. */
static void pieces_rank(struct work *work)
{
    for (size_t at = work->sorted.count; at-- > 0;) {
        struct piece *piece = work->sorted.items[at];
        FOLLOWER_FOREACH(follower, work, piece)
        piece->path_ms = MAX(piece->path_ms, (*follower)->path_ms);
        piece->path_ms += piece->estimate.is_learned ? piece->estimate.length_ms
                                                     : shape_length_ms(piece->job->entry.shape);
        uint32_t waiting = tasks_count(piece->job, STATE_WAITING);
        heap_add(&piece->load->upcoming, waiting, waiting, piece->estimate);
        *VEC_PUSH(&work->labels) =
            (struct label){ piece->job, piece->estimate.guess_ms, piece->path_ms };
    }
}

static int64_t default_walltime_ms(const struct core *core)
{
    int64_t longest_ms = 0;
    OBJECT_FOREACH(site, site, &core->sites)
        if (site_is_in_force(site))
            longest_ms = MAX(longest_ms, site->settings->spec.queues.items->default_walltime_ms);
    return longest_ms;
}

/* Only the shapes of the queue, with nothing known of them. */
struct work work_of_queue(const struct core *core)
{
    struct work work = { .core = core };
    struct shapes outline = queue_outline(core);
    VEC_FOREACH(shape, &outline) {
        if (core->bands)
            envelope_fit(core, *shape);
        load_get(&work, *shape);
    }
    free(outline.items);
    return work;
}

struct work work_gather(const struct core *core, int64_t now_ms)
{
    struct work work = work_of_queue(core);
    struct walk walk = { .work = &work,
                         .core = core,
                         .evidence = evidence_gather(core, now_ms),
                         .now_ms = now_ms,
                         .default_walltime_ms = default_walltime_ms(core),
                         .edges_left = MAX_EDGES_WALKED };
    int entries_left = MAX_ENTRIES_WALKED;
    for (struct load *load = work.loads; load; load = load->hh.next) {
        int most = load->hh.next ? entries_left / 4 * 3 : entries_left;
        entries_left -= walk_shape(&walk, load, MAX(most, FEWEST_ENTRIES_WALKED));
    }
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        if (job_is_linked(attempt->job))
            piece_get(&walk, attempt->job);
    for (struct piece *piece = work.pieces; piece; piece = piece->hh.next)
        walk_followers(&walk, piece);
    pieces_sort(&work);
    pieces_rank(&work);
    walk_free(&walk);
    return work;
}

void work_free(struct work *work)
{
    struct piece *piece = work->pieces;
    HASH_CLEAR(hh, work->pieces);
    for (struct piece *next; piece; piece = next) {
        next = piece->hh.next;
        free(piece);
    }
    struct load *load = work->loads;
    HASH_CLEAR(hh, work->loads);
    for (struct load *next; load; load = next) {
        next = load->hh.next;
        free(load);
    }
    free(work->followers.items);
    free(work->sorted.items);
    free(work->labels.items);
}

/* ---- Labels: what matching is told of all this, by way of the jobs' shapes ---- */

/* Up to one of a few values, so that jobs which are about alike keep sharing a shape. */
static int64_t coarse_ms(int64_t ms, int steps_a_doubling)
{
    if (!ms)
        return 0;
    double steps = ceil(steps_a_doubling * log2(fmax((double)ms / MINUTE_MS, 1.0 / 64)));
    return (int64_t)fmin(MINUTE_MS * exp2(steps / steps_a_doubling), 1e15);
}

/* Returns whether any job has changed its shape, which outdates the work. */
bool work_label(struct core *core, const struct work *work, bool with_guesses)
{
    bool has_changed = false;
    VEC_FOREACH(label, &work->labels) {
        struct job *job = (struct job *)label->job;
        struct shape_key key = job->entry.shape->stored;
        key.guess_ms = with_guesses ? coarse_ms(label->guess_ms, 2) : 0;
        key.path_ms = coarse_ms(label->path_ms, 2);
        if (key.guess_ms == job->entry.shape->guess_ms && key.path_ms == job->entry.shape->path_ms)
            continue;
        int64_t since_ms = job->entry.since_ms;
        job_reshape(core, job, key);
        queue_refresh_job(core, job);
        job->entry.since_ms = since_ms;
        index_note_change(job->entry.shape);
        has_changed = true;
    }
    return has_changed;
}
