/* The core's invariants. */
#include "sched/core/records/records.h"

void core_check(const struct core *core)
{
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        assert(task_get(attempt->job, attempt->id.task).state == STATE_RUNNING);
    assert(HASH_COUNT(core->attempts) == core->task_counts[STATE_RUNNING]);
}

void core_check_restored(const struct core *live, const struct core *restored)
{
    assert(HASH_COUNT(live->attempts) == HASH_COUNT(restored->attempts));
    assert(!memcmp(live->task_counts, restored->task_counts, sizeof live->task_counts));
}
