/* What has ended is listed for a while, and then forgotten from the oldest on. */
#include "tests/unit/rig.h"

#define WORKERS 600

static void ended_blocks_and_lost_workers_are_bounded(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = passive\n");
    for (uint32_t worker = 1; worker <= WORKERS; worker++) {
        rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
        core_worker_gone(rig->core, rig->now_ms, worker, DEPARTURE_SILENT);
        rig_pass(rig, SECOND_MS);
    }

    struct summary summary = rig_summary(rig);
    assert_int_equal(summary.blocks[BLOCK_FAILED], 500);
    assert_int_equal(summary.workers[WORKER_LOST], 100);
    struct block_info oldest_block;
    struct worker_info oldest_worker;
    assert_true(core_block_after(rig->core, 0, &oldest_block));
    assert_true(core_worker_after(rig->core, 0, &oldest_worker));
    assert_int_equal(oldest_block.id, WORKERS - 500 + 1);
    assert_int_equal(oldest_worker.id, WORKERS - 100 + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(ended_blocks_and_lost_workers_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
