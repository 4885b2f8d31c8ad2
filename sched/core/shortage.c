/*
 * A worker that lacked processes, descriptors or memory to start a task runs no more at once than
 * it did then. After each pause it may try more.
 */
#include "sched/core/fault.h"

#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS (30 * SECOND_MS)

static void shortage_pause(struct core *core, struct shortage *shortage)
{
    shortage->until_ms =
        core->now_ms + MIN(backoff_ms(FIRST_PAUSE_MS, shortage->pauses), LONGEST_PAUSE_MS);
    due_by(&core->due.fault_ms, shortage->until_ms);
}

/* While the attempt still holds its share. */
void shortage_note(struct core *core, const struct attempt *attempt, const char *words)
{
    struct worker *worker = attempt->holds[0].worker;
    struct shortage *shortage = &worker->shortage;
    uint32_t others = worker->tasks_running - 1;
    shortage->most_tasks = shortage->until_ms ? MIN(shortage->most_tasks, others) : others;
    string_replace(&shortage->words, words);
    if (shortage->is_fresh)
        return;
    shortage->is_fresh = true;
    shortage_pause(core, shortage);
    shortage->pauses++;
}

static void shortage_ease(struct core *core, struct worker *worker)
{
    struct shortage *shortage = &worker->shortage;
    if (!shortage->is_fresh) {
        shortage->most_tasks *= 2;
        shortage->pauses /= 2;
    }
    shortage->most_tasks++;
    if (!shortage->is_fresh && shortage->most_tasks > (uint32_t)worker->size.cpus) {
        free(shortage->words);
        *shortage = (struct shortage){ 0 };
    } else {
        shortage->is_fresh = false;
        shortage_pause(core, shortage);
    }
    worker_wake(core, worker);
}

void shortages_review(struct core *core)
{
    ENTRY_FOREACH(worker, worker, &core->workers) {
        if (worker->shortage.until_ms > core->now_ms)
            due_by(&core->due.fault_ms, worker->shortage.until_ms);
        else if (worker->shortage.until_ms)
            shortage_ease(core, worker);
    }
}
