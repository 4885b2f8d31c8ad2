/* Room for a task's grace at a block's end, and for ranks that a lost node may still run. */
#include "tests/unit/rig.h"

#include <string.h>

static void a_block_is_sized_for_a_long_grace(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", "provider = slurm");
    rig_job(rig, "saves", "walltime = 1h\ngrace = 10m");
    assert_string_equal(rig_requests(rig), "hpc 1x72m");
    rig_start_block(rig, 1, MINUTE_MS);
    assert_int_equal(rig->running.items[0].walltime_ms, HOUR_MS);
}

static void a_task_starts_only_where_its_grace_fits(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", "provider = passive");
    rig_join_by_hand(rig, "hand", "short", 15 * MINUTE_MS);
    rig_job(rig, "saves", "walltime = 10m\ngrace = 5m");
    assert_says(rig_why_job(rig, "saves"), "kept for its grace of 5m");
    rig_job(rig, "plain", "walltime = 14m");
    assert_int_equal(rig->running.count, 1);
    rig_join_by_hand(rig, "hand", "long", 15 * MINUTE_MS + 2 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "saves").state, STATE_RUNNING);
}

static void a_walltime_is_trimmed_for_its_grace(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", "provider = slurm\nmax_time = 1h");
    rig_job(rig, "saves", "walltime = 1h\ngrace = 10m");
    assert_string_equal(rig_requests(rig), "hpc 1x60m");
    rig_start_block(rig, 1, MINUTE_MS);
    assert_int_equal(rig->running.items[0].walltime_ms, 49 * MINUTE_MS - 2 * SECOND_MS);
}

static void a_cancelled_block_is_withdrawn_only_after_its_tasks(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", "provider = slurm");
    rig_job(rig, "saves", "rerun = no");
    rig_requests(rig);
    rig->is_deaf = true;
    struct error error;
    struct verb cancel = { .kind = VERB_CANCEL };
    assert_int_equal(core_block_verb(rig->core, rig->now_ms, 1, &cancel, &error), 0);
    rig_pass(rig, 5 * SECOND_MS);
    assert_true(rig_block_info(rig, 1).is_at_provider);
    rig_end_attempt(rig, 0, REASON_LOST);
    core_worker_gone(rig->core, rig->now_ms, 1, DEPARTURE_FINISHED);
    rig_pass(rig, 0);
    assert_false(rig_block_info(rig, 1).is_at_provider);
}

/* Worker 1 runs the command, worker 2 has its other ranks, and worker 3 is busy. */
static void start_wide_task(struct rig *rig)
{
    rig->node.cpus = 1;
    rig_site(rig, "hpc", "provider = slurm\nnode_granularity = 3\nmax_blocks = 1");
    rig_job(rig, "wide", "nodes = 2\nrerun = no");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig->running.items[0].worker, 1);
    rig_job(rig, "busy", "");
    rig_job(rig, "next", "array = 1-2");
    rig->is_deaf = true;
}

static void lose(struct rig *rig, uint32_t worker)
{
    core_worker_gone(rig->core, rig->now_ms, worker, DEPARTURE_SILENT);
    rig_pass(rig, SECOND_MS);
}

static void come_back(struct rig *rig, uint64_t token)
{
    struct worker_hello hello = {
        .token = token, .block = 1, .host = "back", .size = rig->node, .time_left_ms = HOUR_MS
    };
    uint32_t id;
    struct error error;
    assert_int_equal(core_worker_join(rig->core, rig->now_ms, &hello, &id, &error), 0);
    rig_pass(rig, SECOND_MS);
}

static void a_node_that_returns_waits_for_its_ranks_to_end(void **state)
{
    struct rig *rig = *state;
    start_wide_task(rig);
    lose(rig, 2);
    come_back(rig, 2);
    assert_int_equal(rig_job_info(rig, "next").attempts, 0);
    rig_end_attempt(rig, 0, REASON_USER);
    assert_int_equal(rig_job_info(rig, "next").attempts, 2);
}

static void the_other_nodes_of_a_silent_first_take_no_task(void **state)
{
    struct rig *rig = *state;
    start_wide_task(rig);
    lose(rig, 1);
    assert_int_equal(rig_job_info(rig, "next").attempts, 0);
    come_back(rig, 1);
    assert_int_equal(rig_job_info(rig, "next").attempts, 1);
}

static void a_node_that_returns_after_its_first_was_lost_takes_no_task(void **state)
{
    struct rig *rig = *state;
    start_wide_task(rig);
    lose(rig, 2);
    lose(rig, 1);
    come_back(rig, 2);
    assert_int_equal(rig_job_info(rig, "next").attempts, 0);
}

static void the_other_nodes_of_a_replaced_job_take_no_task(void **state)
{
    struct rig *rig = *state;
    start_wide_task(rig);
    core_worker_away(rig->core, rig->now_ms, 1);
    rig_job(rig, "wide", "hold = yes");
    assert_int_equal(rig_job_info(rig, "next").attempts, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_block_is_sized_for_a_long_grace),
        RIG_TEST(a_task_starts_only_where_its_grace_fits),
        RIG_TEST(a_walltime_is_trimmed_for_its_grace),
        RIG_TEST(a_cancelled_block_is_withdrawn_only_after_its_tasks),
        RIG_TEST(a_node_that_returns_waits_for_its_ranks_to_end),
        RIG_TEST(the_other_nodes_of_a_silent_first_take_no_task),
        RIG_TEST(a_node_that_returns_after_its_first_was_lost_takes_no_task),
        RIG_TEST(the_other_nodes_of_a_replaced_job_take_no_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
