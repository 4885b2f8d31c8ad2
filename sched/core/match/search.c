/*
 * What to ask the queue's index, so as to find a worker's next task among very many shapes. A
 * search may give shapes that will not do, and its caller tries each by the vetoes. It must never
 * skip one that would.
 *
 * Amounts are compared with the index's boxes. Constraints are not amounts, so they are learned:
 * a shape that a worker could never run is marked as a misfit of that kind of node, and is skipped
 * for all workers of the kind until a site changes.
 */
#include "sched/core/match/match.h"

#define PLAIN_STEPS 4 /* most walks end sooner, and need no index */

/* ---- Kinds of node ---- */

#define KIND_KEPT_MS MINUTE_MS

/* What a kind's nodes have in common, beside their queue and architecture. */
enum likeness {
    LIKE_QUEUE,
    LIKE_HOST,
    LIKE_SIZE,
    LIKENESSES
};

static uint64_t hash_more(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = hash_more(hash, (unsigned char)*text);
    return hash_more(hash, 0);
}

static uint64_t kind_key(const struct worker *worker, enum likeness likeness)
{
    const struct block *block = worker->block;
    uint64_t key =
        hash_more(hash_more(likeness, (uint64_t)block->site_id << 32), block->settings_id);
    key =
        hash_text(hash_text(hash_more(key, block->queue_number), block->queue_name), worker->arch);
    if (likeness == LIKE_HOST)
        return hash_text(key, worker->host->name);
    if (likeness == LIKE_QUEUE)
        return key;
    key = hash_more(hash_more(key, (uint64_t)worker->size.cpus), (uint64_t)worker->size.gpus);
    key = hash_more(hash_more(key, (uint64_t)worker->size.memory_bytes), block->node_share > 0);
    return key;
}

static void kind_set_add(struct kind_set *set, size_t kind)
{
    set->words[kind / 64] |= UINT64_C(1) << kind % 64;
}

static bool kind_sets_meet(const struct kind_set *a, const struct kind_set *b)
{
    uint64_t both = 0;
    for (size_t i = 0; i < COUNT_OF(a->words); i++)
        both |= a->words[i] & b->words[i];
    return both;
}

/* Its number, or the count of kinds if it is not known. */
static size_t kind_find(struct core *core, uint64_t key)
{
    size_t kind = 0;
    while (kind < core->node_kinds.count && core->node_kinds.items[kind].key != key)
        kind++;
    if (kind < core->node_kinds.count)
        core->node_kinds.items[kind].used_ms = core->now_ms;
    return kind;
}

void misfits_forget(struct core *core)
{
    for (struct shape *shape = core->shapes; shape && core->node_kinds.count;
         shape = shape->hh.next) {
        shape->misfits = (struct kind_set){ 0 };
        index_note_change(shape);
    }
    core->node_kinds.count = 0;
}

static bool kinds_are_mostly_gone(const struct core *core)
{
    size_t gone = 0;
    VEC_FOREACH(kind, &core->node_kinds)
        gone += kind->used_ms < core->now_ms - KIND_KEPT_MS;
    return gone > NODE_KINDS / 2;
}

/* With more kinds in use than there are bits, the last to come go without. */
static void search_mark_misfit(struct search *search, struct shape *shape, enum likeness likeness)
{
    struct core *core = search->core;
    uint64_t key = kind_key(search->worker, likeness);
    size_t kind = kind_find(core, key);
    if (kind == NODE_KINDS) {
        if (kinds_are_mostly_gone(core)) {
            misfits_forget(core);
            search->kinds = (struct kind_set){ 0 };
        }
        return;
    }
    if (kind == core->node_kinds.count)
        *VEC_PUSH(&core->node_kinds) = (struct node_kind_use){ key, core->now_ms };
    kind_set_add(&search->kinds, kind);
    kind_set_add(&shape->misfits, kind);
    index_note_change(shape);
}

/* ---- What a worker has, as extents ---- */

static bool extents_hold(const struct extents *have, const struct extents *need)
{
    int is_short = 0;
    for (int i = 0; i < EXTENT_COUNT; i++)
        is_short |= have->levels[i] < need->levels[i];
    return !is_short;
}

/* A shape beyond them does not fit the room. With is_sure, one within them does, if it ever can. */
static struct extents room_extents(const struct room *room, const struct queue_spec *queue,
                                   bool is_sure)
{
    int64_t gpu_parts = (int64_t)room->size.gpus * GPU_PARTS;
    if (!is_sure && gpu_parts <= 0)
        for (int gpu = 0; gpu < MAX_GPUS; gpu++)
            gpu_parts = MAX(gpu_parts, room->gpu_parts[gpu] ? GPU_PARTS - room->gpu_parts[gpu] : 0);
    struct extents extents = { {
        [EXTENT_CPUS] = extent_level(room->size.cpus),
        [EXTENT_WHOLE_NODE] = extent_level(room->size.cpus >= room->all_cpus),
        [EXTENT_GPU_PARTS] = extent_level(gpu_parts),
        [EXTENT_NODES] = is_sure ? extent_level(1) : INT32_MAX,
        /* Amounts that are very near each other have one level. */
        [EXTENT_MEMORY] = MAX(extent_level(room->size.memory_bytes) - is_sure, 0),
        [EXTENT_WALLTIME] = INT32_MAX,
        [EXTENT_GUESS] = INT32_MAX,
        [EXTENT_DEFAULT_TIME] = INT32_MAX,
    } };
    for (int i = EXTENT_NAMED; is_sure && i < EXTENT_COUNT; i++)
        extents.levels[i] = INT32_MAX;
    for (size_t i = 0; i < queue->resources.count; i++) {
        int32_t *level = &extents.levels[extent_of_resource(queue->resources.items[i].name)];
        int32_t own = extent_level(room->named[i]);
        *level =
            is_sure ? MIN(*level, MAX(own - (room->named[i] >= 1 << 24), 0)) : MAX(*level, own);
    }
    return extents;
}

/* Leaves out shapes that need more than time_ms, allowing for all that shape_need_ms may trim. */
static void extents_limit_time(struct extents *extents, const struct search *search,
                               const struct offer *offer, int64_t time_ms)
{
    if (time_ms == NEVER_MS)
        return;
    int64_t margin_ms = grace_margin_ms(queue_longest_grace_ms(search->core), offer->queue);
    const struct time_limits *span = &offer->span;
    int64_t most_ms = time_ms + MAX(margin_ms, 0), walltime_ms = time_ms, guess_ms = time_ms;
    if (most_ms >= span->holds_ms)
        walltime_ms = MAX(time_ms, span->limit_ms);
    if (most_ms >= span->open_holds_ms || site_is_own_job(offer->site))
        guess_ms = NEVER_MS;
    int32_t *levels = extents->levels;
    levels[EXTENT_WALLTIME] = MIN(levels[EXTENT_WALLTIME], extent_level(walltime_ms));
    levels[EXTENT_GUESS] = MIN(levels[EXTENT_GUESS], extent_level(guess_ms));
    if (guess_ms < offer->queue->default_walltime_ms)
        levels[EXTENT_DEFAULT_TIME] = 0;
}

/* A task may backfill if it ends before the reserved one could start, or leaves it room anyway. */
static void search_bound_backfill(struct search *search, const struct offer *offer)
{
    const struct reservation *reservation = search->reservation;
    int64_t now_ms = search->core->now_ms, start_ms;
    struct room room = reservation_room(search->worker, now_ms, &start_ms);
    room_take(&room, offer->queue, reservation->shape, reservation->tasks);
    search->beside_owner = room_extents(&room, offer->queue, false);
    if (reservation->shape->needs.gpu_parts)
        search->beside_owner.levels[EXTENT_GPU_PARTS] = INT32_MAX;
    search->before_owner = search->reach;
    extents_limit_time(&search->before_owner, search, offer, start_ms - now_ms);
}

static void search_bound(struct search *search)
{
    const struct worker *worker = search->worker;
    struct core *core = search->core;
    search->is_bounded = true;
    for (enum likeness likeness = 0; likeness < LIKENESSES && core->node_kinds.count; likeness++) {
        size_t kind = kind_find(core, kind_key(worker, likeness));
        if (kind < core->node_kinds.count)
            kind_set_add(&search->kinds, kind);
    }
    struct offer offer = offer_of_worker(worker, core->now_ms);
    struct room room = search->rival ? room_of(worker->size, offer.queue) : worker->free;
    search->reach = room_extents(&room, offer.queue, false);
    search->reach.levels[EXTENT_NODES] = extent_level(offer.nodes);
    extents_limit_time(&search->reach, search, &offer, offer.time_ms);
    search->reservation = worker->reservation;
    if (search->room)
        search->sure_fit = room_extents(search->room, offer.queue, true);
    else if (search->reservation && !search->rival)
        search_bound_backfill(search, &offer);
}

/* ---- The searches ---- */

static bool box_may_start(const struct shape_box *box, const void *argument)
{
    const struct search *search = argument;
    if (kind_sets_meet(&box->misfits, &search->kinds))
        return false;
    if (box->has_nested && search->worker->lenders)
        return true;
    if (search->is_closed || !extents_hold(&search->reach, &box->least))
        return false;
    const struct reservation *reservation = search->reservation;
    return !reservation ||
           (!reservation->is_preemption && box->priority > reservation->shape->policy.priority) ||
           extents_hold(&search->before_owner, &box->least) ||
           extents_hold(&search->beside_owner, &box->least);
}

/* For shapes that may start on the worker now. It may skip the one that room is kept for there. */
struct search search_for_start(struct core *core, const struct worker *worker)
{
    return (struct search){ .core = core, .worker = worker, .test = box_may_start };
}

static bool box_may_starve(const struct shape_box *box, const void *argument)
{
    const struct search *search = argument;
    int64_t waited_ms = search->core->now_ms - box->waiting_since_ms;
    return waited_ms >= search->worker->block->queue->preempt_after_ms &&
           box->priority >= search->rival->policy.priority &&
           !kind_sets_meet(&box->misfits, &search->kinds) &&
           extents_hold(&search->reach, &box->least) &&
           !extents_hold(&search->sure_fit, &box->most);
}

/* For shapes that have waited long, and that the worker could run but not in this room. */
struct search search_for_starving(struct core *core, const struct worker *worker,
                                  const struct shape *rival, const struct room *room)
{
    return (struct search){
        .core = core, .worker = worker, .rival = rival, .room = room, .test = box_may_starve
    };
}

static bool box_may_ever_run(const struct shape_box *box, const void *argument)
{
    const struct search *search = argument;
    return !kind_sets_meet(&box->misfits, &search->kinds) &&
           extents_hold(&search->reach, &box->least);
}

/* For shapes that the worker could run once it had room. */
struct search search_for_rivals(struct core *core, const struct worker *worker,
                                const struct shape *rival)
{
    return (
        struct search){ .core = core, .worker = worker, .rival = rival, .test = box_may_ever_run };
}

static bool box_is_offered(const struct shape_box *box, const void *argument)
{
    const struct core *core = ((const struct search *)argument)->core;
    return MAX(box->sequence, core->all_offered) > core->offered;
}

/* For shapes that sleepers have yet to be offered. */
struct search search_for_offered(struct core *core)
{
    return (struct search){ .core = core, .test = box_is_offered };
}

static int block_count_open_workers(const struct block *block)
{
    int count = 0;
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        count += worker->free.size.cpus > 0 || worker->lenders;
    return count;
}

/* The shape has passed the test and yet was of no use, which may tell of others. */
static void search_learn(struct search *search, struct shape *shape)
{
    const struct worker *worker = search->worker;
    int64_t now_ms = search->core->now_ms;
    struct offer offer = offer_of_worker(worker, now_ms);
    struct veto veto = veto_offer(&offer, shape);
    if (veto.cause == VETO_REQUIRE && strcmp(veto.name, "host") == 0)
        search_mark_misfit(search, shape, LIKE_HOST);
    else if (veto.cause == VETO_UNAVAILABLE || veto.cause == VETO_TOO_SMALL)
        search_mark_misfit(search, shape, LIKE_SIZE);
    else if (veto.cause && veto.cause < VETO_UNAVAILABLE)
        search_mark_misfit(search, shape, LIKE_QUEUE);
    if (veto.cause || search->rival)
        return;
    enum veto_cause cause = veto_share(worker, shape->first, now_ms).cause;
    search->is_closed |=
        cause == VETO_UNAVAILABLE || cause == VETO_THROTTLE || cause == VETO_SHORTAGE;
    if (!cause && shape->needs.nodes > 1)
        search->reach.levels[EXTENT_NODES] = extent_level(block_count_open_workers(worker->block));
}

/* after is NULL at first, and then the shape that it gave last, which must still be queued. */
struct shape *search_next(struct search *search, struct shape *after)
{
    if (++search->steps <= PLAIN_STEPS)
        return after ? queue_next(after) : queue_first(search->core);
    if (search->worker &&
        (!search->is_bounded || search->reservation != search->worker->reservation))
        search_bound(search);
    else if (search->worker)
        search_learn(search, after);
    return queue_search(search->core, after, search->test, search);
}
