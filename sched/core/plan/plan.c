/*
 * One pass over the queue: what blocks cover already, and which sites are asked for the rest. Then
 * the plan is carried out: blocks are requested and let go.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

static int site_plan_compare(const void *first, const void *second)
{
    const struct site *a = ((const struct site_plan *)first)->site;
    const struct site *b = ((const struct site_plan *)second)->site;
    return a->score != b->score ? COMPARE(b->score, a->score) : COMPARE(a->base.id, b->base.id);
}

static void site_plan_gather_cover(struct site_plan *plan)
{
    const struct block *block;
    TAILQ_FOREACH(block, &plan->site->live, link) {
        bool is_stale = block->is_stale && block_is_pending(block);
        cover_add_block(is_stale ? &plan->stale : &plan->fresh, block, plan->now_ms);
        if (is_stale)
            cover_add_block(&plan->stale_alone, block, plan->now_ms);
    }
    cover_sort(&plan->fresh);
    cover_sort(&plan->stale);
    cover_sort(&plan->stale_alone);
}

bool site_plan_takes_tasks(const struct site_plan *plan)
{
    return site_is_usable(plan->site) || plan->is_supposed;
}

static void plan_add_site(struct plan *plan, const struct core *core, struct site_plan site)
{
    const struct block *failed = object_find(&core->blocks, site.site->last_failed_block);
    site.refused = site.site->failures && failed && !failed->joined ? failed : NULL;
    site.backlogs = xcalloc(site.site->settings->spec.queues.count, sizeof *site.backlogs);
    LOAD_FOREACH(load, &plan->work)
    {
        const struct shape *shape = load->shape;
        struct demand *demand = VEC_PUSH(&site.demands);
        demand->shape = shape;
        demand->load = load;
        demand->veto = target_choose(site.site, shape, &demand->target);
        demand->slots_left = slots_within_limit(&demand->target.offer, shape);
        demand->followers_ms = demand_followers_ms(core, demand);
    }
    if (site.demands.count && site_plan_takes_tasks(&site))
        site_plan_gather_cover(&site);
    *VEC_PUSH(plan) = site;
}

static void plan_weigh_backlog(struct plan *plan, size_t at, const struct shape *shape)
{
    double slots = 0;
    VEC_FOREACH(site, plan)
        if (site_plan_takes_tasks(site))
            slots += (double)demand_most_slots(site, &site->demands.items[at]);
    VEC_FOREACH(site, plan) {
        const struct target *target = &site->demands.items[at].target;
        if (!slots || site->demands.items[at].veto.cause)
            continue;
        struct queue_backlog *backlog = &site->backlogs[target->queue - target->spec->queues.items];
        double tasks = (double)shape->eligible;
        backlog->width += (double)slots_for(&target->offer, shape, tasks) / slots;
        backlog->ms += tasks * (double)shape_need_ms(shape, &target->offer) / slots;
    }
}

static double site_plan_cover(struct site_plan *site, struct cover *cover, size_t at, double tasks)
{
    struct demand *demand = &site->demands.items[at];
    int64_t before = demand->slots_left = MIN(demand->slots_left, site->slots_left);
    double taken = cover ? cover_take(cover, demand, tasks) : order_for(site, demand, tasks);
    site->slots_left -= before - demand->slots_left;
    demand->covered += cover ? taken : 0;
    return taken;
}

/* A block that has waited past replicate_after stays queued while any task could use it. */
static void site_plan_keep_stale(struct site_plan *site, size_t at)
{
    struct demand alone = site->demands.items[at];
    alone.slots_left = MIN(alone.slots_left, site_plan_of(site->site, site->now_ms).slots_left);
    cover_take(&site->stale_alone, &alone, alone.load->worth);
}

/* open has, for each site, the most that it may still be asked for. Returns what is left. */
static double plan_split_once(struct plan *plan, size_t at, double *open, double tasks)
{
    double weights = 0, left = tasks;
    for (size_t i = 0; i < plan->count; i++)
        weights += open[i] > 0 ? site_weight(plan->items[i].site) : 0;
    for (size_t i = 0; i < plan->count && left > 0; i++) {
        if (open[i] <= 0)
            continue;
        double share = ceil(tasks * site_weight(plan->items[i].site) / weights);
        share = fmin(share, fmin(left, open[i]));
        double taken = site_plan_cover(&plan->items[i], NULL, at, share);
        open[i] = taken < share ? 0 : open[i] - taken;
        left -= taken;
    }
    return left;
}

static bool demand_is_like_refused(const struct site_plan *site, const struct demand *demand)
{
    const struct target *target = &demand->target;
    int nodes = target_block_nodes(target, target_unit_nodes(target, demand->shape));
    return site->refused && block_asked_no_more_than(site->refused, target->queue, nodes,
                                                     target_least_size(target, demand->shape),
                                                     demand_walltime_ms(site, demand));
}

/* After failures a site gets one block at a time, so requests like the refused one come last. */
static void site_plan_order_postponed(struct site_plan *site)
{
    for (size_t at = 0; at < site->demands.count; at++)
        if (site->demands.items[at].postponed > 0)
            site_plan_cover(site, NULL, at, site->demands.items[at].postponed);
}

static void plan_load(struct plan *plan, const struct load *load, double *open)
{
    size_t at = load->at;
    double tasks = load->worth, surplus = load->worth - load->wanted;
    VEC_FOREACH(site, plan) {
        site_plan_keep_stale(site, at);
        tasks -= site_plan_cover(site, &site->fresh, at, tasks);
    }
    tasks = fmax(tasks - surplus, 0);
    for (size_t i = 0; i < plan->count; i++) {
        struct site_plan *site = &plan->items[i];
        struct demand *demand = &site->demands.items[at];
        open[i] = tasks - site_plan_cover(site, &site->stale, at, tasks);
        if (demand->veto.cause || demand_hindrance(site, demand))
            open[i] = 0;
        if (open[i] > 0 && demand_is_like_refused(site, demand)) {
            demand->postponed = open[i];
            open[i] = 0;
        }
    }
    for (double before = INFINITY; tasks > 0 && tasks < before;) {
        before = tasks;
        tasks = plan_split_once(plan, at, open, tasks);
    }
    VEC_FOREACH(site, plan)
        site->demands.items[at].postponed = fmin(site->demands.items[at].postponed, tasks);
}

/* Takes over the work. */
static struct plan plan_of_work(const struct core *core, struct work work, int64_t now_ms,
                                const struct site *supposed)
{
    struct plan plan = { .work = work, .next_ms = NEVER_MS };
    OBJECT_FOREACH(site, site, &core->sites) {
        struct site_plan site_plan = site_plan_of(site, now_ms);
        site_plan.is_supposed = site == supposed;
        if (site_is_in_force(site))
            plan_add_site(&plan, core, site_plan);
    }
    if (!plan.count)
        return plan;
    qsort(plan.items, plan.count, sizeof *plan.items, site_plan_compare);
    loads_size(core, &plan, now_ms);
    LOAD_FOREACH(load, &plan.work)
    if (load->shape->eligible)
        plan_weigh_backlog(&plan, load->at, load->shape);
    double *open = xcalloc(plan.count, sizeof *open);
    LOAD_FOREACH(load, &plan.work)
    if (load->worth > 0)
        plan_load(&plan, load, open);
    free(open);
    VEC_FOREACH(site, &plan) {
        site_plan_order_postponed(site);
        order_without_tasks(site);
        orders_spread(site);
        orders_slice(site);
    }
    return plan;
}

struct plan plan_make(const struct core *core, int64_t now_ms, const struct site *supposed)
{
    return plan_of_work(core, work_gather(core, now_ms), now_ms, supposed);
}

void plan_free(struct plan *plan)
{
    VEC_FOREACH(site, plan) {
        VEC_FOREACH(order, &site->orders)
            free(order->host);
        free(site->fresh.items);
        free(site->stale.items);
        free(site->stale_alone.items);
        free(site->ordered.items);
        free(site->demands.items);
        free(site->orders.items);
        free(site->backlogs);
    }
    free(plan->items);
    free(plan->keeps.items);
    work_free(&plan->work);
}

/* ---- Carrying it out ---- */

struct block *block_new(struct core *core, const struct target *target)
{
    struct block_record record = {
        .site_id = target->site->base.id,
        .settings_id = target->site->settings->base.id,
        .queue_number = (uint32_t)(target->queue - target->spec->queues.items),
        .queue_name = xstrdup(target->offer.queue_name),
        .ask = target->ask,
        .charge = target->charge,
        .least_gpus = target->least_gpus,
        .node_share = target->node_share,
        .span = target->offer.span,
        .requested_ms = core->now_ms,
        .ends_ms = NEVER_MS,
        .end_state = BLOCK_DONE,
    };
    return block_add(core, ++edit_counters(core)->last_block, &record);
}

#define BETWEEN_PASSES_MS (5 * SECOND_MS)

void order_request(struct core *core, struct site *site, const struct order *order)
{
    for (int blocks = order->blocks, nodes = order->nodes; blocks; blocks--) {
        struct block *block = block_new(core, &order->target);
        edit_block(core, block)->nodes = order_block_nodes(order, blocks, nodes);
        edit_block(core, block)->host = xstrdup(order->host);
        edit_block(core, block)->least = order->least;
        edit_block(core, block)->walltime_ms =
            order->walltime_ms == NEVER_MS ? 0 : order->walltime_ms;
        edit_block(core, block)->meant_ms = order->meant_ms;
        edit_block(core, block)->meant_nodes = order->unit_nodes;
        edit_block(core, block)->is_probe = order->is_probe;
        edit_block(core, block)->is_open_ended = order->is_open_ended;
        block_submit(core, block);
        nodes -= block->nodes;
        if (order->is_probe) {
            edit_site(core, site)->probe = block->base.id;
            site->wants_probe = false;
        }
    }
    if (order->target.queue->allocation_step_size < 1)
        site->next_pass_ms = core->now_ms + BETWEEN_PASSES_MS;
}

static void cover_note_needed(struct core *core, const struct cover *cover)
{
    VEC_FOREACH(bin, cover)
        if (bin->is_used)
            ((struct block *)object_find(&core->blocks, bin->block->base.id))->unneeded_since_ms =
                0;
}

static void site_note_needed(struct core *core, struct site *site, const struct site_plan *plan)
{
    struct block *block;
    TAILQ_FOREACH(block, &site->live, link) {
        if (block->is_probe || !block_awaits_nodes(block, core->now_ms))
            continue;
        if (!block->unneeded_since_ms)
            block->unneeded_since_ms = core->now_ms;
        if (block->joined)
            due_by(&core->due.replan_ms, block->joined_ms + block->queue->worker_timeout_ms);
        due_by(&core->due.tick_ms, core->now_ms);
    }
    cover_note_needed(core, &plan->fresh);
    cover_note_needed(core, &plan->stale);
    cover_note_needed(core, &plan->stale_alone);
}

static double demand_lack(const struct demand *demand)
{
    return demand->load->wanted - demand->covered - demand->ordered;
}

/* The first tasks that lack a block only because of those that the site has, or NULL. */
static const struct demand *demand_kept_out(const struct site_plan *plan, enum hindrance *hindrance)
{
    VEC_FOREACH(demand, &plan->demands) {
        if (demand->veto.cause || !demand->shape->eligible || demand_lack(demand) < 1e-6)
            continue;
        *hindrance = target_hindrance(&demand->target, demand->shape, plan->now_ms);
        if (*hindrance == HINDRANCE_MAX_BLOCKS || *hindrance == HINDRANCE_NO_HOST ||
            *hindrance == HINDRANCE_BUDGET || *hindrance == HINDRANCE_CAP)
            return demand;
    }
    return NULL;
}

/* Otherwise its own tasks would ask for its like again, and so on without end. */
static bool block_could_be_shared(const struct block *block, const struct demand *demand)
{
    const struct shape *shape = demand->shape;
    return block->queue == demand->target.queue && !block->least.gpus == !shape->needs.size.gpus &&
           block->meant_nodes == target_unit_nodes(&demand->target, shape) &&
           block->walltime_ms >= least_walltime_ms(&demand->target, shape);
}

/* Where the number of blocks is what binds, one that is far smaller than is lacking makes way. */
static void site_outgrow_block(struct core *core, struct site *site, const struct demand *demand)
{
    double lack = demand_lack(demand) * demand->shape->needs.size.cpus;
    struct block *block, *smallest = NULL;
    double least = INFINITY;
    TAILQ_FOREACH(block, &site->live, link) {
        if (block->state >= BLOCK_DRAINING || block->requested_ms == core->now_ms)
            return;
        double cpus = block_nodes_held(block) * block->ask.cpus;
        bool is_small = block->node_share && block->node_share * block_nodes_held(block) <= 0.5;
        double loss = block->joined ? 4 * cpus : cpus; /* a queued one loses only its place */
        if (is_small && loss <= fmin(lack, least) && block_could_be_shared(block, demand)) {
            least = loss;
            smallest = block;
        }
    }
    if (smallest)
        block_drain(core, smallest, "it made way for a larger block");
}

/* When an idle block should go for one that could run what is queued, whatever min_blocks says. */
static int64_t block_makes_way_ms(const struct block *block, const struct shape *shape,
                                  int64_t now_ms)
{
    bool is_spent = offer_of_block(block, now_ms).time_ms < block->meant_ms;
    bool is_outdated = block->settings != block->site->settings;
    int nodes = 0;
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        nodes++;
    if (is_spent || is_outdated || nodes < shape->needs.nodes)
        return now_ms;
    return block->idle_since_ms + block->queue->idle_timeout_ms;
}

static bool block_is_idle(const struct block *block, int64_t now_ms)
{
    return block->state == BLOCK_RUNNING && !block->tasks_running && !block->is_by_hand &&
           block->joined && !block_awaits_nodes(block, now_ms);
}

static void site_make_way(struct core *core, struct site *site, const struct site_plan *plan)
{
    enum hindrance hindrance;
    const struct demand *demand = demand_kept_out(plan, &hindrance);
    if (!demand)
        return;
    const struct shape *shape = demand->shape;
    bool is_capped = hindrance == HINDRANCE_CAP;
    enum limit_kind cap = allowance_of(plan, &demand->target, shape).cap;
    if (is_capped ? cap == LIMIT_USER_RUNNING || cap == LIMIT_USER_SUBMITTED
                  : hindrance == HINDRANCE_MAX_BLOCKS && demand->target.queue->sets_max_blocks)
        site_outgrow_block(core, site, demand);
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (!block_is_idle(block, core->now_ms))
            continue;
        int64_t when_ms = is_capped ? core->now_ms : block_makes_way_ms(block, shape, core->now_ms);
        if (when_ms > core->now_ms)
            due_by(&core->due.replan_ms, when_ms);
        else
            block_drain(core, block, "it could run no queued task, and made way for a new block");
    }
}

static void site_make_way_for_probe(struct core *core, const struct site_plan *plan)
{
    const struct site *site = plan->site;
    if (!site->wants_probe || site->is_learning)
        return;
    struct target target = target_of_probe(site);
    enum hindrance hindrance = allowance_of(plan, &target, NULL).hindrance;
    struct block *block, *idle = NULL;
    TAILQ_FOREACH(block, &site->live, link) {
        if (block->state >= BLOCK_DRAINING)
            return; /* this one is about to leave room */
        if (block_is_idle(block, core->now_ms))
            idle = block;
    }
    if (idle && (hindrance == HINDRANCE_MAX_BLOCKS || hindrance == HINDRANCE_NO_HOST ||
                 hindrance == HINDRANCE_CAP))
        block_drain(core, idle, "it was idle, and made way for a probe");
}

static void site_carry_out(struct core *core, const struct site_plan *plan)
{
    struct site *site = object_find(&core->sites, plan->site->base.id);
    site_note_needed(core, site, plan);
    site->next_host = plan->next_host;
    VEC_FOREACH(order, &plan->orders)
        order_request(core, site, order);
    site_make_way(core, site, plan);
    site_make_way_for_probe(core, plan);
    if (site->retry_ms > core->now_ms)
        due_by(&core->due.replan_ms, site->retry_ms);
    if (site->next_pass_ms > core->now_ms)
        due_by(&core->due.replan_ms, site->next_pass_ms);
}

#define LEAST_BETWEEN_LABELS_MS SECOND_MS
#define DEMANDS_A_MS_OF_REST 50

static int64_t work_rest_ms(const struct core *core, const struct work *work)
{
    return (HASH_COUNT(work->pieces) + HASH_COUNT(core->attempts) / 4 +
            (int64_t)work->labels.count / 4) /
           2;
}

/* With no batch system there is nothing to size, so only the critical path is wanted. */
static void work_label_paths(struct core *core)
{
    if (!core->awaited_names || RB_EMPTY(&core->queue))
        return;
    if (core->now_ms < core->next_labels_ms) {
        due_by(&core->due.replan_ms, core->next_labels_ms);
        return;
    }
    struct work work = work_gather(core, core->now_ms);
    core->next_labels_ms = core->now_ms + LEAST_BETWEEN_LABELS_MS + work_rest_ms(core, &work);
    work_label(core, &work, false);
    work_free(&work);
}

/* Gives jobs their labels, which may let tasks start, and then gathers what is left. */
static struct work work_review(struct core *core)
{
    core->plan_rest_ms = 0;
    if (!sites_have_batch(core)) {
        work_label_paths(core);
        match(core);
        return work_of_queue(core);
    }
    struct work work = work_gather(core, core->now_ms);
    core->plan_rest_ms = work_rest_ms(core, &work);
    if (!work.pieces || !core->linked_since_ms) {
        core->linked_since_ms = work.pieces ? core->now_ms : 0;
        core->linked_cpu_ms = 0;
    }
    if (!work_label(core, &work, true))
        return work;
    work_free(&work);
    match(core);
    return work_gather(core, core->now_ms);
}

void plan_and_request(struct core *core)
{
    core->due.plan_ms = core->due.replan_ms = NEVER_MS;
    core->planned_ms = core->now_ms;
    struct work work = work_review(core);
    core->due.plan_ms = NEVER_MS; /* it was only asked for by the labels */
    OBJECT_FOREACH(site, site, &core->sites) {
        site_note_submissions(core, site);
        if (site_is_in_force(site))
            lessons_review(core, site);
    }
    struct plan plan = plan_of_work(core, work, core->now_ms, NULL);
    core->plan_rest_ms += (int64_t)(HASH_COUNT(work.loads) * plan.count / DEMANDS_A_MS_OF_REST);
    bool has_blocks = false;
    VEC_FOREACH(site, &plan) {
        site_carry_out(core, site);
        has_blocks |= !TAILQ_EMPTY(&site->site->live);
        site_release(core, &plan, object_find(&core->sites, site->site->base.id));
    }
    loads_note_fears(core, &plan);
    if (has_blocks) /* else nothing is under way, and time changes nothing */
        due_by(&core->due.replan_ms, MAX(plan.next_ms, core->now_ms + core->plan_rest_ms + 1));
    plan_free(&plan);
}
