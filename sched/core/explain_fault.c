/* Workers that fail to start tasks, and the tasks that wait for another, in words. */
#include "sched/core/explain.h"
#include "sched/core/fault.h"

#define MAX_LISTED 5

static void words_end(struct buf *out, size_t start, const char *words)
{
    if (words && *words)
        buf_printf(out, ": %s", words);
    sentence_end(out, start);
}

static size_t worker_subject(struct buf *out, const struct worker *worker)
{
    size_t start = out->len;
    buf_printf(out, "worker %" PRIu32 " on %s ", worker->entry.id, worker->host->name);
    return start;
}

static void explain_shortage(const struct worker *worker, struct buf *out)
{
    size_t start = worker_subject(out, worker);
    buf_printf(out,
               "is short of processes, descriptors or memory, so it runs at most %" PRIu32
               " task%s for now; tasks wait that out, and use no retries",
               worker->shortage.most_tasks, plural(worker->shortage.most_tasks));
    words_end(out, start, worker->shortage.words);
}

static void explain_trouble(const struct worker *worker, const struct trouble *trouble,
                            int64_t now_ms, struct buf *out)
{
    size_t start = worker_subject(out, worker);
    buf_printf(out, "is slowed down for job %s and its like", trouble->job);
    if (trouble->paused_until_ms > now_ms)
        buf_printf(out, ", and tries another task in %s",
                   duration_word(trouble->paused_until_ms - now_ms).text);
    buf_puts(out, trouble->fault == FAULT_START
                      ? ", because it could not start several in a row"
                      : ", because several in a row failed there at once, and not elsewhere");
    words_end(out, start, trouble->words);
}

static bool worker_is_meant(const struct worker *worker, const struct fault_scope *scope)
{
    return worker && !worker->lost_ms && (!scope->worker || worker == scope->worker) &&
           (!scope->site || worker->block->site == scope->site) &&
           (!scope->lane || worker_may_serve(worker, scope->lane->shape, worker->core->now_ms));
}

static void explain_kin(const struct core *core, int64_t now_ms, const struct kin *kin,
                        const struct fault_scope *scope, size_t *count, struct buf *out)
{
    for (const struct trouble *trouble = kin->troubles; trouble; trouble = trouble->hh.next) {
        const struct worker *worker = entry_find(&core->workers, trouble->worker);
        if (trouble->is_slowed && worker_is_meant(worker, scope) && ++*count <= MAX_LISTED)
            explain_trouble(worker, trouble, now_ms, out);
    }
}

void explain_faults(const struct core *core, int64_t now_ms, struct fault_scope scope,
                    struct buf *out)
{
    size_t count = 0;
    ENTRY_FOREACH(worker, worker, &core->workers)
        if (worker->shortage.until_ms && worker_is_meant(worker, &scope) && ++count <= MAX_LISTED)
            explain_shortage(worker, out);
    for (const struct kin *kin = core->kins; kin; kin = kin->hh.next)
        if (!scope.lane || kin->id == scope.lane->job->kin)
            explain_kin(core, now_ms, kin, &scope, &count, out);
    if (count > MAX_LISTED)
        say(out, "there %s %zu more such", is_are(count - MAX_LISTED), count - MAX_LISTED);
}

/* For a queued task. */
void explain_doubt(const struct core *core, const struct lane *lane, uint32_t task, struct buf *out)
{
    const struct doubt *doubt = doubt_find(core, lane->job->run, task);
    if (!doubt)
        return;
    const char *host = doubt->trials.items[doubt->trials.count - 1].host;
    if (doubt->fault == FAULT_OWN) {
        say(out, "it failed on %s, so its retry prefers another host", host);
        return;
    }
    size_t start = out->len;
    buf_printf(out, "it %s on %s, which may be that host's fault and uses no retries",
               doubt->fault == FAULT_START ? "could not start" : "failed at once", host);
    words_end(out, start, doubt->outcome.detail);
    const struct worker *other = doubt_awaited_worker(core, doubt, lane->shape);
    if (other)
        say(out, "it waits for room on another, such as worker %" PRIu32 " on %s", other->entry.id,
            other->host->name);
    else
        say(out, "it waits for another host to join, and fails if none is to come");
}
