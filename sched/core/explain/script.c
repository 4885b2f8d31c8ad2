/* What #SBATCH lines say of where a task runs and of when it starts, in words. */
#include "sched/core/explain/explain.h"

/* ---- Routes ---- */

/* Follows a queue's name. */
void routed_clause(struct buf *out, const struct queue_spec *queue)
{
    if (!queue->routed || route_is_empty(&queue->routed->route))
        return;
    buf_puts(out, " with ");
    route_describe(&queue->routed->route, NULL, out);
}

void routed_refusal_clause(struct buf *out, const struct target *target)
{
    const struct queue_route *routed = target->queue->routed;
    buf_puts(out, "; it was asked for with the script's ");
    route_describe(&routed->route, routed->partition, out);
}

void route_miss_clause(struct buf *out, const struct target *target, const struct shape *shape)
{
    const char *lack = route_lack(target->queue, &shape->needs);
    buf_puts(out, "asks for ");
    route_describe(&shape->needs.route, NULL, out);
    if (lack)
        buf_printf(out, "; site %s cannot ask for that %s, and has no attribute `%s` of that value",
                   target->site->name, lack, lack);
    else
        buf_printf(out, "; site %s is for other work", target->site->name);
}

void explain_idle_route(const struct core *core, const struct shape *shape, struct buf *out)
{
    const char *partition = shape->has_partition ? NULL : shape->needs.partition;
    struct route route = shape->needs.route;
    route.gres = NULL; /* it is a named resource on any site */
    if (!partition && route_is_empty(&route))
        return;
    OBJECT_FOREACH(site, site, &core->sites) {
        bool may_use = shape->needs.sites.count ? strings_has(&shape->needs.sites, site->name)
                                                : !site_is_only_named(site);
        if (!site_is_in_force(site) || !may_use || site->settings->spec.queues.items->asks)
            continue;
        size_t start = out->len;
        buf_printf(out, "site %s is no batch system, so there its #SBATCH ", site->name);
        route_describe(&route, partition, out);
        buf_puts(out, " is ignored");
        sentence_end(out, start);
        return;
    }
}

/* ---- Gates ---- */

#define MAX_TERMS_SHOWN 10

static void explain_term(const struct gate_term *term, enum verdict verdict, struct buf *out)
{
    const struct start_term *asked = &term->asked;
    const struct job *target = term->target;
    size_t start = out->len;
    buf_printf(out, verdict == VERDICT_PENDING ? "it waits (%s) for " : "it depends (%s) on ",
               start_term_name(asked->kind));
    if (asked->kind == TERM_SINGLETON) {
        buf_printf(out, "job %s, which has the same --job-name",
                   namesake_first(term->gate->job)->name);
    } else if (!target) {
        buf_printf(out, "job %" PRIu32 ", which is not in this queue, or no longer",
                   asked->slurm_id);
    } else {
        if (term->task != ALL_TASKS)
            buf_printf(out, "task %" PRId64 " of ", indexes_at(tasks_indexes(target), term->task));
        buf_printf(out, "job %s, whose state is %s", target->name,
                   state_name(term->task == ALL_TASKS ? target->state
                                                      : task_get(target, term->task).state));
    }
    if (asked->delay_ms)
        buf_printf(out, ", and then for %s", duration_word(asked->delay_ms).text);
    sentence_end(out, start);
}

/* One sentence for each thing that has that verdict. */
void explain_gate(const struct core *core, const struct job *job, uint32_t task,
                  enum verdict verdict, struct buf *out)
{
    const struct gate *gate = job_gate(job);
    if (!gate)
        return;
    if (verdict == VERDICT_PENDING && gate->begin_ms > core->now_ms)
        say(out, "its --begin is %s after it was submitted",
            duration_word(gate->begin_ms - job->submitted_ms).text);
    if (verdict == VERDICT_BROKEN && gate->last_start_ms <= core->now_ms)
        say(out, "it could no longer end by its --deadline");
    int count = 0;
    for (const struct gate_term *term = gate->terms; term < gate->terms + gate->count; term++)
        if (term_verdict(term, task) == verdict && ++count <= MAX_TERMS_SHOWN)
            explain_term(term, verdict, out);
}
