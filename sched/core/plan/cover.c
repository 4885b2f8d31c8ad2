/*
 * What blocks cover. A connected worker's free room is no cover: matching has just offered it to
 * every queued task.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

#define ROUNDING 1e-6

void cover_add(struct cover *cover, struct offer offer, int nodes, size_t order)
{
    *VEC_PUSH(cover) = (struct bin){
        .offer = offer, .room = room_of(offer.size, offer.queue), .nodes = nodes, .order = order
    };
}

static void cover_add_nodes(struct cover *cover, struct bin bin)
{
    struct bin *last = cover->count ? &cover->items[cover->count - 1] : NULL;
    if (last && last->block == bin.block && last->is_busy == bin.is_busy &&
        memcmp(&last->room, &bin.room, sizeof bin.room) == 0) {
        last->nodes += bin.nodes;
        last->offer.host = NULL;
    } else {
        *VEC_PUSH(cover) = bin;
    }
}

static void cover_add_worker(struct cover *cover, const struct worker *worker, bool is_awaited,
                             int64_t now_ms)
{
    const struct block *block = worker->block;
    bool is_busy = !is_awaited && worker->tasks_running && block->queue->parallelism > 0;
    if (worker->is_draining || worker->host->aside_until_ms || !(is_awaited || is_busy))
        return;
    cover_add_nodes(cover, (struct bin){
                               .offer = offer_of_worker(worker, now_ms),
                               .room = is_busy ? room_of(worker->size, block->queue) : worker->free,
                               .nodes = 1,
                               .block = block,
                               .is_busy = is_busy,
                           });
}

struct offer offer_of_missing_nodes(const struct block *block, int64_t now_ms)
{
    struct target target = target_of_block(block);
    const struct worker *first = TAILQ_FIRST(&block->workers);
    struct offer offer = offer_of_block(block, now_ms);
    offer.size = first ? first->size : target_node_size(&target, block->least);
    offer.host = block->host ? block->host : target.offer.host;
    return offer;
}

static struct bin bin_of_missing_nodes(const struct block *block, int64_t now_ms)
{
    struct offer offer = offer_of_missing_nodes(block, now_ms);
    return (struct bin){ .offer = offer,
                         .room = room_of(offer.size, block->queue),
                         .nodes = block->nodes - block->joined,
                         .block = block };
}

void cover_add_block(struct cover *cover, const struct block *block, int64_t now_ms)
{
    if (block->state >= BLOCK_DRAINING || block->is_probe)
        return;
    bool awaits_nodes = block_awaits_nodes(block, now_ms);
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        cover_add_worker(cover, worker, awaits_nodes || !worker->is_connected, now_ms);
    if (awaits_nodes)
        cover_add_nodes(cover, bin_of_missing_nodes(block, now_ms));
}

static int bin_compare(const void *first, const void *second)
{
    const struct bin *a = first, *b = second;
    if (a->is_busy != b->is_busy)
        return COMPARE(b->is_busy, a->is_busy);
    /* Slices were sized for the work in the order that they were requested. */
    int64_t a_ms = a->block->node_share ? 0 : a->offer.time_ms;
    int64_t b_ms = b->block->node_share ? 0 : b->offer.time_ms;
    if (a_ms != b_ms)
        return COMPARE(a_ms, b_ms);
    return COMPARE(a->block->base.id, b->block->base.id);
}

/* Running before queued, short before long, old before new: the rest may be cancelled. */
void cover_sort(struct cover *cover)
{
    if (cover->count)
        qsort(cover->items, cover->count, sizeof *cover->items, bin_compare);
}

/* The n of docs/scheduling.md, as far as the offer's time allows. */
int64_t tasks_in_a_row(const struct offer *offer, const struct shape *shape)
{
    int64_t need_ms = shape_need_ms(shape, offer),
            fit = MAX(offer_time_ms(offer, shape) / need_ms, 1);
    if (offer->queue->block_walltime_ms && offer->time_ms != NEVER_MS)
        return fit;
    return MIN(overallocation(offer->queue, need_ms), fit);
}

static double tasks_per_slot(const struct offer *offer, const struct shape *shape)
{
    return pow((double)tasks_in_a_row(offer, shape), offer->queue->parallelism);
}

static int64_t round_up(double count)
{
    return (int64_t)ceil(count - ROUNDING);
}

int64_t slots_for(const struct offer *offer, const struct shape *shape, double tasks)
{
    return round_up(tasks / tasks_per_slot(offer, shape));
}

/* How many tasks [limit] lets start, on each node or over all nodes like this one. */
static int64_t limit_slots(const struct offer *offer, const struct shape *shape, bool is_per_node)
{
    if (!shape->needs.limit.count)
        return INT64_MAX;
    int64_t slots = 0;
    for (const struct queue_entry *entry = shape->first; entry;
         entry = shape_next_entry(shape, entry)) {
        int64_t left = entry->eligible;
        VEC_FOREACH(limit, &shape->needs.limit)
            if (is_per_node || offer_attribute(offer, limit->name))
                left = MIN(left, limit_left(offer, entry->job, limit));
        slots += left;
    }
    return slots;
}

int64_t slots_within_limit(const struct offer *offer, const struct shape *shape)
{
    return limit_slots(offer, shape, false);
}

int64_t slots_per_node(const struct offer *offer, const struct room *room,
                       const struct shape *shape)
{
    return MIN(room_fits(room, offer->queue, shape), limit_slots(offer, shape, true));
}

/* A queued block counts only for tasks of its own queue, so that a slow queue delays no others. */
static bool bin_serves(const struct bin *bin, const struct demand *demand)
{
    if ((bin->room.size.cpus <= 0 && bin->spare_cpus <= 0) ||
        (bin->order && bin->order != demand->order))
        return false;
    bool is_coming = !bin->block || !bin->block->joined;
    if (is_coming && !text_equal(bin->offer.queue->name, demand->target.queue->name))
        return false;
    return (!bin->block || block_is_kept_for(bin->block, demand->shape)) &&
           !veto_offer(&bin->offer, demand->shape).cause;
}

/* Moves that many nodes to a new bin, each with that many slots taken. */
static void bin_split(struct cover *cover, size_t from, const struct shape *shape, int64_t nodes,
                      int64_t slots_each)
{
    if (!nodes || !slots_each)
        return;
    struct bin part = cover->items[from];
    cover->items[from].nodes -= (int)nodes;
    part.nodes = (int)nodes;
    part.spare_cpus = 0;
    room_take(&part.room, part.offer.queue, shape, slots_each);
    if (part.room.size.cpus > 0)
        *VEC_PUSH(cover) = part;
}

static double bin_take(struct cover *cover, size_t at, struct demand *demand, double tasks)
{
    struct bin *bin = &cover->items[at];
    const struct shape *shape = demand->shape;
    double depth = tasks_per_slot(&bin->offer, shape) - bin->is_busy;
    if (depth <= 0)
        return 0;
    int width = shape->needs.nodes, cpus = shape->needs.size.cpus * width;
    int64_t per_node = slots_per_node(&bin->offer, &bin->room, shape);
    double spare_slots = bin->spare_cpus / cpus;
    int64_t slots = MIN(round_up(tasks / depth - spare_slots), per_node * (bin->nodes / width));
    if (!bin->is_busy) {
        slots = MIN(slots, demand->slots_left);
        demand->slots_left -= MAX(slots, 0);
    }
    slots = MAX(slots, 0);
    double taken = fmin(tasks, ((double)slots + spare_slots) * depth);
    bin->spare_cpus = ((double)slots + spare_slots - taken / depth) * cpus;
    bin->is_used |= taken > ROUNDING;
    demand->sliced_slots += bin->order ? slots : 0;
    if (slots && per_node) {
        bin_split(cover, at, shape, slots / per_node * width, per_node);
        bin_split(cover, at, shape, width, slots % per_node);
    }
    return taken;
}

double cover_take(struct cover *cover, struct demand *demand, double tasks)
{
    double left = tasks;
    for (size_t at = 0, count = cover->count; at < count && left > ROUNDING; at++)
        if (bin_serves(&cover->items[at], demand))
            left -= bin_take(cover, at, demand, left);
    return left > ROUNDING ? tasks - left : tasks;
}
