/* A site's `plan`: the blocks that it would request now, and the arithmetic. */
#include "sched/core/explain/explain.h"

#include <math.h>

#define SHAPES_SHOWN 20

static void show_queue(const struct target *target, struct buf *out)
{
    if (target->offer.queue_name)
        buf_printf(out, " in queue %s", target->offer.queue_name);
    routed_clause(out, target->queue);
}

static void show_block(const struct order *order, int nodes, struct buf *out)
{
    buf_printf(out, "  %d node%s", nodes, plural(nodes));
    if (!size_equal(order->target.ask, order->target.queue->node)) {
        buf_puts(out, " of ");
        size_clause(out, target_node_size(&order->target, order->least));
    }
    if (order->walltime_ms != NEVER_MS)
        buf_printf(out, ", %" PRId64 " min", howmany(order->walltime_ms, MINUTE_MS));
    show_queue(&order->target, out);
    if (order->host)
        buf_printf(out, " on %s", order->host);
    buf_puts(out, order->is_probe ? ", as a probe\n" : "\n");
}

static void show_repeats(int repeats, struct buf *out)
{
    if (repeats)
        buf_printf(out, "    and %d more like it\n", repeats);
}

static void show_orders(const struct site_plan *plan, struct buf *out)
{
    struct buf line = { 0 }, last = { 0 };
    int repeats = 0;
    VEC_FOREACH(order, &plan->orders) {
        for (int blocks = order->blocks, left = order->nodes; blocks; blocks--) {
            int nodes = order_block_nodes(order, blocks, left);
            left -= nodes;
            buf_clear(&line);
            show_block(order, nodes, &line);
            if (text_equal(line.data, last.data)) {
                repeats++;
                continue;
            }
            show_repeats(repeats, out);
            repeats = 0;
            buf_puts(out, line.data);
            buf_clear(&last);
            buf_puts(&last, line.data);
        }
    }
    show_repeats(repeats, out);
    buf_free(&line);
    buf_free(&last);
}

static void show_formula(const struct queue_spec *queue, int64_t need_ms, int64_t rounds,
                         struct buf *out)
{
    int64_t formula = overallocation(queue, need_ms);
    buf_printf(out, "  n        = floor((%g - %g) * exp(-%g * %g) + %g) = %" PRId64,
               queue->low_overallocation, queue->high_overallocation,
               queue->overallocation_decay_factor, (double)need_ms / SECOND_MS,
               queue->high_overallocation, formula);
    if (rounds > formula)
        buf_printf(out, ", grown to %" PRId64 " since limits cap the width", rounds);
    buf_puts(out, "\n");
}

static void show_walltime(const struct site_plan *plan, const struct demand *demand,
                          struct buf *out)
{
    const struct target *target = &demand->target;
    const struct queue_spec *queue = target->queue;
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t formula = overallocation(queue, need_ms), rounds = demand_rounds(plan, demand);
    int64_t walltime_ms = demand_walltime_ms(plan, demand);
    if (!demand_goes_by_work(demand))
        show_formula(queue, need_ms, rounds, out);
    buf_puts(out, "  walltime = ");
    if (walltime_ms == NEVER_MS) {
        buf_puts(out, "no end\n");
        return;
    }
    if (queue->block_walltime_ms)
        buf_puts(out, "block_walltime");
    else if (demand_is_open_ended(demand) || !target->provider->is_batch)
        buf_puts(out, "the longest allowed");
    else if (demand_goes_by_work(demand))
        buf_printf(out,
                   "twice the %s until the last task starts + %s for it + %s start-up and reserve, "
                   "and some to spare",
                   duration_word(roundup(demand->load->span_ms, SECOND_MS)).text,
                   duration_word(need_ms).text, duration_word(target->overhead_ms).text);
    else
        buf_printf(out, "%" PRId64 " * %s + %s start-up + %s reserve", MAX(formula, rounds),
                   duration_word(need_ms).text,
                   duration_word(target->overhead_ms - queue->reserve_ms).text,
                   duration_word(queue->reserve_ms).text);
    int64_t margin_ms = shape_margin_ms(demand->shape, &target->offer);
    if (margin_ms)
        buf_printf(out, ", with %s more kept free for their grace", duration_word(margin_ms).text);
    if (demand->followers_ms)
        buf_printf(out, ", with room for %s of jobs that wait for them",
                   duration_word(demand->followers_ms).text);
    if (target->longest_ms != NEVER_MS)
        buf_printf(out, ", at most %s", duration_word(target->longest_ms).text);
    if (walltime_ms == queue_window_ms(&target->memory, plan->now_ms))
        buf_puts(out, ", cut to end before a reservation");
    else if (walltime_ms == target->best_ms && walltime_ms < target->longest_ms)
        buf_puts(out, ", cut to what has been learned");
    buf_printf(out, ": %" PRId64 " min\n", howmany(walltime_ms, MINUTE_MS));
}

static const char *round_word(struct word *word, double ms)
{
    *word =
        duration_word(ms < MINUTE_MS ? (int64_t)ms : roundup((int64_t)fmin(ms, 1e15), SECOND_MS));
    return word->text;
}

static void show_length(const struct load *load, struct buf *out)
{
    double queued = load->loose.queued + load->linked.queued;
    bool is_learned = load->loose.unlearned + load->linked.unlearned < queued / 2;
    if (queued <= 0)
        return;
    struct word word;
    int64_t length_ms = (int64_t)((load->loose.work_ms + load->linked.work_ms) / queued);
    buf_printf(out, "  length   = %s, %s", round_word(&word, (double)length_ms),
               is_learned ? "from such tasks that are done or running"
                          : "assumed until one is done");
    if (load->feared_ms > length_ms)
        buf_printf(out, "; blocks are queued for %s, in case",
                   round_word(&word, (double)load->feared_ms));
    buf_printf(out, "\n  stint    = %s of work makes a cpu worth its start-up\n",
               round_word(&word, (double)terms_stint_ms(load->terms, length_ms)));
}

static void show_cpus(const struct demand *demand, struct buf *out)
{
    const struct target *target = &demand->target;
    const struct shape *shape = demand->shape;
    int cpus = shape->needs.size.cpus * shape->needs.nodes;
    double tasks = (double)shape->eligible;
    if (demand->load->lead)
        buf_printf(out, "  cpus     = %.0f beside those that run",
                   ceil(demand->load->wanted - 1e-6) * cpus);
    else
        buf_printf(out, "  cpus     = ceil(%.0f * %d * %" PRId64 "^-%g) = %" PRId64, tasks, cpus,
                   tasks_in_a_row(&target->offer, shape), target->queue->parallelism,
                   slots_for(&target->offer, shape, tasks) * cpus);
    if (target->known.cpus)
        buf_printf(out, ", at %d a node\n", target->known.cpus);
    else
        buf_puts(out, "; the size of a node is not known yet\n");
}

static void show_cover(const struct site_plan *plan, const struct demand *demand, struct buf *out)
{
    buf_printf(out, "  Its blocks cover %.0f of them", floor(demand->covered));
    if (plan->orders.count)
        buf_printf(out, ", and the request above %.0f", ceil(demand->ordered));
    buf_puts(out, ".\n");
    if (demand->covered + demand->ordered >= demand->load->wanted - 1e-6)
        return;
    struct allowance allowance = allowance_of(plan, &demand->target, demand->shape);
    enum hindrance hindrance = demand_hindrance(plan, demand);
    if (!hindrance && !allowance.blocks)
        hindrance = allowance.hindrance;
    buf_puts(out, "  No more is requested: ");
    if (hindrance)
        hindrance_clause(out, plan, &demand->target, demand->shape, hindrance);
    else
        buf_puts(out, "other sites cover the rest");
    buf_puts(out, ".\n");
}

static void show_demand(const struct site_plan *plan, const struct demand *demand, struct buf *out)
{
    const struct shape *shape = demand->shape;
    uint64_t tasks = shape->eligible ?: (uint64_t)demand->load->upcoming.tasks;
    buf_printf(out, "\n%" PRIu64 " %s task%s %s %s, first of job %s", tasks,
               shape->eligible ? "queued" : "waiting", plural((int64_t)tasks),
               shape->needs.walltime_ms ? "of" : "without a walltime, allowed",
               duration_word(shape_limit_ms(shape, &demand->target.offer)
                                 ?: shape_need_ms(shape, &demand->target.offer))
                   .text,
               demand->load->job->name);
    if (demand->veto.cause) {
        buf_puts(out, ": no block here could run them; see the job's why.\n");
        return;
    }
    show_queue(&demand->target, out);
    buf_puts(out, ":\n");
    if (demand->load->lead)
        show_length(demand->load, out);
    /* What the batch system answers may change all of the arithmetic. */
    if (!plan->site->is_learning) {
        show_walltime(plan, demand, out);
        show_cpus(demand, out);
    }
    show_cover(plan, demand, out);
}

static bool demand_is_shown(const struct demand *demand)
{
    return demand->shape->eligible || (demand->load->wanted > 0 && demand->load->job);
}

static void show_terms(const struct plan *whole, const struct site_plan *plan, struct buf *out)
{
    const struct demand *demand = NULL;
    VEC_FOREACH(each, &plan->demands)
        if (!demand && each->load->lead && !each->veto.cause)
            demand = each;
    if (!demand)
        return;
    struct terms terms = terms_of(&demand->target);
    struct word first, second, third;
    buf_printf(out, "A block %s wait %s and take %s to start; thrift is %g.\n",
               demand->target.memory.wait_ms ? "has been seen to" : "is assumed to",
               round_word(&first, (double)(terms.wait_ms - terms.startup_ms)),
               round_word(&second, (double)terms.startup_ms), demand->target.queue->thrift);
    const struct rehearsed *ahead = &whole->ahead;
    if (whole->is_rehearsed)
        buf_printf(out,
                   "Jobs with dependencies have %s of cpu time ahead. On %" PRId64
                   " cpu%s they would take %s, against %s as a batch job a task.\n",
                   round_word(&first, ahead->work_ms), ahead->cpus, plural(ahead->cpus),
                   round_word(&second, (double)ahead->end_ms),
                   round_word(&third, (double)ahead->sbatch_ms));
}

static void show_site_plan(const struct plan *whole, const struct site_plan *plan, struct buf *out)
{
    enum site_state state = site_state(plan->site, plan->now_ms);
    buf_printf(out, "Site %s would request%s%s", plan->site->name,
               plan->orders.count ? "" : " no block",
               state == SITE_PAUSED    ? " if it were not paused"
               : state == SITE_BACKOFF ? " if it were not backing off"
                                       : " now");
    buf_puts(out, plan->orders.count ? ":\n" : ".\n");
    show_orders(plan, out);
    show_terms(whole, plan, out);
    size_t count = 0;
    VEC_FOREACH(demand, &plan->demands)
        if (demand_is_shown(demand) && count++ < SHAPES_SHOWN)
            show_demand(plan, demand, out);
    if (!count)
        buf_puts(out, "No task is queued.\n");
    if (count > SHAPES_SHOWN)
        buf_printf(out, "\nAnd %zu more kinds of task.\n", count - SHAPES_SHOWN);
}

void core_explain_plan(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct site *site = object_find(&core->sites, id);
    if (!site || site->is_removed)
        return;
    if (!site->settings) {
        buf_printf(out, "Site %s requests no block: %s\n", site->name, site->problem);
        return;
    }
    struct plan plan = plan_make(core, now_ms, site);
    VEC_FOREACH(site_plan, &plan)
        if (site_plan->site == site)
            show_site_plan(&plan, site_plan, out);
    plan_free(&plan);
    show_learned(site, now_ms, out);
}
