/* The `why` of a worker: what it does, and why it does not do more. */
#include "sched/core/explain.h"

/* Of the queued tasks, the one that it comes nearest to starting. */
static void explain_spare_room(const struct core *core, int64_t now_ms, const struct worker *worker,
                               struct buf *out)
{
    const struct lane *nearest = NULL;
    struct veto nearest_veto = { 0 };
    QUEUE_FOREACH(shape, core) {
        struct veto veto = veto_start(worker, shape->first, now_ms);
        if (!veto.cause && shape->needs.nodes > 1)
            veto = (struct veto){ VETO_TAKEN, "nodes", shape->needs.nodes, 1 };
        if (!nearest || veto_is_nearer(veto, nearest_veto)) {
            nearest = shape->first;
            nearest_veto = veto;
        }
    }
    if (!nearest) {
        say(out, "nothing is queued that could start");
        return;
    }
    size_t start = out->len;
    buf_printf(out, "no queued task fits; the nearest, of job %s, ", nearest->job->name);
    if (nearest_veto.cause == VETO_TAKEN) {
        needed_clause(out, nearest_veto);
        buf_puts(out, "this worker has ");
        amount_clause(out, nearest_veto.name, nearest_veto.have);
        buf_puts(out, " free");
    } else {
        worker_veto_clause(out, worker, nearest->shape, nearest_veto);
    }
    sentence_end(out, start);
}

static void explain_load(const struct worker *worker, struct buf *out)
{
    if (worker->tasks_running)
        say(out, "it is running %" PRIu32 " task%s, on %d of its %d cpu%s", worker->tasks_running,
            plural(worker->tasks_running), worker->size.cpus - worker->free.size.cpus,
            worker->size.cpus, plural(worker->size.cpus));
    else
        say(out, "it is idle");
    if (worker->reservation)
        say(out, "it keeps room for job %s", worker->reservation->shape->first->job->name);
}

static void explain_living_worker(const struct core *core, int64_t now_ms,
                                  const struct worker *worker, struct buf *out)
{
    explain_load(worker, out);
    explain_faults(core, now_ms, (struct fault_scope){ .worker = worker }, out);
    if (!worker->is_connected)
        explain_absence(worker, out);
    else if (worker->is_dismissed)
        say(out, "it has been told to leave");
    else if (worker->is_draining)
        say(out, "it is draining: it takes no more tasks, and leaves when its own have ended");
    else if (worker->host->aside_until_ms > now_ms)
        explain_host_aside(worker->host, now_ms, out);
    else if (worker->block->site->is_paused)
        explain_pause(worker->block->site, out);
    else if (worker->free.size.cpus > 0)
        explain_spare_room(core, now_ms, worker, out);
}

void explain_absence(const struct worker *worker, struct buf *out)
{
    say(out,
        "worker %" PRIu32 " is not connected: it keeps its tasks, and is lost unless it rejoins "
        "within %s of going (worker_timeout)",
        worker->entry.id, duration_word(worker->block->queue->worker_timeout_ms).text);
}

void core_explain_worker(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct worker *worker = entry_find(&core->workers, id);
    if (!worker)
        return;
    if (!worker->lost_ms)
        explain_living_worker(core, now_ms, worker, out);
    else if (worker->is_silent)
        say(out, "it was lost %s ago: nothing was heard from it for %s (worker_timeout)",
            duration_word(now_ms - worker->lost_ms).text,
            duration_word(worker->block->queue->worker_timeout_ms).text);
    else
        say(out, "it was lost %s ago: it was killed, or its block ended under it",
            duration_word(now_ms - worker->lost_ms).text);
    explain_block_briefly(worker->block, now_ms, out);
}
