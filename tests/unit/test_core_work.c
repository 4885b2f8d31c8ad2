/* What the planner makes of the work ahead, on a queue that shares its nodes. */
#include "tests/unit/rig.h"

#include <stdio.h>
#include <string.h>

#define SLURM "provider = slurm\n"
#define WAIT_MS (10 * MINUTE_MS)

static struct rig *centre_of(void **state, int nodes, const char *keys)
{
    struct rig *rig = *state;
    rig->node = (struct node_size){ 128, 4, 256 * GIB };
    queue_add_nodes(&rig->facts, (struct node_kind){ rig->node, .threads = 1, .count = nodes });
    rig->facts.sharing = SHARING_BY_CPU;
    rig->grants_parts = true;
    rig_site(rig, "hpc", keys);
    return rig;
}

static struct rig *centre(void **state, const char *keys)
{
    return centre_of(state, 500, keys);
}

/* Over the blocks that are queued or running. */
static struct node_size asked(struct rig *rig)
{
    struct node_size total = { 0 };
    rig_requests(rig);
    for (uint32_t id = 1; id <= rig->blocks; id++) {
        struct block_info block = rig_block_info(rig, id);
        int nodes = block.state < BLOCK_DRAINING ? block.nodes : 0;
        total.cpus += nodes * (block.ask.cpus ?: rig->node.cpus);
        total.gpus += nodes * block.ask.gpus;
        total.memory_bytes += nodes * block.ask.memory_bytes;
    }
    return total;
}

static void start_all(struct rig *rig)
{
    for (uint32_t id = 1, last = rig->blocks; id <= last; id++)
        if (rig_block_info(rig, id).state == BLOCK_QUEUED)
            rig_start_block(rig, id, 0);
}

static void end_all(struct rig *rig)
{
    while (rig->running.count)
        rig_end_attempt(rig, 0, REASON_NONE);
}

static void five_tasks_ask_for_five_cpus_and_their_share_of_memory(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "work", "walltime = 1h\narray = 1-5");
    assert_int_equal(asked(rig).cpus, 5);
    assert_int_equal(asked(rig).memory_bytes, 10 * GIB);
    assert_int_equal(rig_block_info(rig, 1).walltime_ms, 62 * MINUTE_MS);
}

static void memory_and_gpus_are_asked_for_as_tasks_need_them(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "train", "walltime = 1h\narray = 1-3\ncpus = 2\ngpus = 1\nmemory = 40G");
    rig_job(rig, "plain", "walltime = 1h");
    struct node_size total = asked(rig);
    assert_int_equal(total.cpus, 7);
    assert_int_equal(total.gpus, 3);
    assert_int_equal(total.memory_bytes, 122 * GIB);
}

static void tasks_that_share_a_gpu_ask_for_one_between_them(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "infer", "walltime = 1h\narray = 1-8\ngpus = 0.25");
    assert_int_equal(asked(rig).gpus, 2);
    assert_int_equal(asked(rig).cpus, 8);
}

static void one_hour_tasks_get_a_full_start(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "few", "walltime = 1h\narray = 1-32");
    assert_int_equal(asked(rig).cpus, 32);
    rig_job(rig, "many", "walltime = 1h\narray = 1-1000");
    assert_int_equal(asked(rig).cpus, 1032);
}

static void cpus_per_node_overrides_the_planner(void **state)
{
    struct rig *rig = centre(state, SLURM "cpus_per_node = 4\nmax_blocks = 2");
    rig_job(rig, "work", "walltime = 1h\narray = 1-36");
    assert_string_equal(rig_requests(rig), "hpc 1x302m, hpc 1x302m");
}

static void overallocation_and_parallelism_override_the_planner(void **state)
{
    struct rig *rig =
        centre(state, SLURM "overallocation = 10\nstartup_time = 0s\nparallelism = 0");
    rig_job(rig, "work", "walltime = 30s\narray = 1-100");
    assert_int_equal(asked(rig).cpus, 100);
    assert_int_equal(rig_block_info(rig, 1).walltime_ms, 6 * MINUTE_MS);
}

static void blocks_are_graded_where_nodes_cannot_be_given_back(void **state)
{
    struct rig *rig = centre(state, SLURM "max_blocks = 5\nlauncher = mpirun");
    rig_job(rig, "work", "walltime = 1h\narray = 1-60");
    assert_int_equal(asked(rig).cpus, 60);
    for (uint32_t id = 2; id <= rig->blocks; id++) {
        assert_int_equal(rig_block_info(rig, id).nodes, 1);
        assert_true(rig_block_info(rig, id).ask.cpus < rig_block_info(rig, id - 1).ask.cpus);
    }
    assert_int_equal(rig->blocks, 3);
}

static void a_thin_block_leaves_half_of_a_small_cluster(void **state)
{
    struct rig *rig = centre_of(state, 6, SLURM "max_blocks = 1");
    rig_job(rig, "work", "walltime = 1h\narray = 1-60");
    assert_string_equal(rig_requests(rig), "hpc 3x62m");
    assert_int_equal(asked(rig).cpus, 60);
}

static void a_cap_on_cpus_is_filled_and_not_passed(void **state)
{
    struct rig *rig = *state;
    limit_tighten(&rig->facts, LIMIT_USER_CPUS, 200, "a rule");
    centre(state, SLURM);
    rig_job(rig, "first", "walltime = 1h\narray = 1-5");
    rig_requests(rig);
    rig_job(rig, "work", "walltime = 1h\narray = 1-1000");
    assert_int_equal(asked(rig).cpus, 200);
}

static void jobs_that_trickle_in_are_not_held_to_twenty_cpus(void **state)
{
    struct rig *rig = centre(state, SLURM);
    for (int i = 0; i < 30; i++) {
        char name[16];
        snprintf(name, sizeof name, "job%d", i);
        rig_job(rig, name, "walltime = 1h");
        assert_int_equal(asked(rig).cpus, i + 1);
    }
}

static void a_small_block_makes_way_under_max_blocks(void **state)
{
    struct rig *rig = centre(state, SLURM "max_blocks = 1");
    rig_job(rig, "first", "walltime = 1h");
    assert_int_equal(asked(rig).cpus, 1);
    rig_job(rig, "work", "walltime = 1h\narray = 1-99");
    rig_pass(rig, 5 * SECOND_MS);
    assert_int_equal(asked(rig).cpus, 100);
}

static void cpus_come_in_steps_until_a_length_is_known(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "work", "walltime = 10m\narray = 1-1000");
    int first = asked(rig).cpus;
    uint32_t first_blocks = rig->blocks;
    assert_in_range(first, 32, 64);
    rig_pass(rig, WAIT_MS);
    assert_int_equal(asked(rig).cpus, 1000);
    rig->task_ms = SECOND_MS;
    for (uint32_t id = 1; id <= first_blocks; id++)
        rig_start_block(rig, id, 10 * SECOND_MS);
    rig_pass(rig, 10 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "work").state, STATE_RUNNING);
    assert_int_equal(asked(rig).cpus, first);
}

static void learn_length(struct rig *rig, const char *keys, int64_t length_ms)
{
    rig_job(rig, "trial", keys);
    rig_pass(rig, WAIT_MS);
    start_all(rig);
    rig_pass(rig, length_ms);
    end_all(rig);
    rig_pass(rig, HOUR_MS);
    assert_int_equal(asked(rig).cpus, 0);
}

static void another_job_of_the_program_gets_few_cpus_for_a_short_time(void **state)
{
    struct rig *rig = centre(state, SLURM);
    learn_length(rig, "walltime = 24h\narray = 1-10", 2 * SECOND_MS);
    rig_job(rig, "work", "walltime = 24h\narray = 1-500");
    assert_in_range(asked(rig).cpus, 25, 40);
    assert_true(rig_block_info(rig, rig->blocks).walltime_ms < 15 * MINUTE_MS);
    assert_says(rig_plan(rig, "hpc"), "length   = 2s, from such tasks that are done or running");
    assert_says(rig_plan(rig, "hpc"), "has been seen to wait 10m and");
    start_all(rig);
    assert_int_equal(rig->running.items->walltime_ms, DAY_MS);
}

static void other_needs_are_another_kind_of_task(void **state)
{
    struct rig *rig = centre(state, SLURM);
    learn_length(rig, "walltime = 24h\narray = 1-10", 2 * SECOND_MS);
    rig_job(rig, "work", "walltime = 24h\narray = 1-50\ncpus = 2");
    assert_int_equal(asked(rig).cpus, 100);
}

static void a_task_that_may_not_run_again_gets_its_whole_walltime(void **state)
{
    struct rig *rig = centre(state, SLURM);
    learn_length(rig, "walltime = 24h\narray = 1-10", 2 * SECOND_MS);
    rig_job(rig, "work", "walltime = 24h\nrerun = no");
    assert_string_equal(rig_requests(rig), "hpc 1x1442m");
}

static void without_a_walltime_it_starts_only_on_a_fresh_longest_block(void **state)
{
    struct rig *rig = centre(state, SLURM "max_time = 10h\nidle_timeout = 9h");
    rig_job(rig, "short", "");
    assert_string_equal(rig_requests(rig), "hpc 1x182m");
    start_all(rig);
    end_all(rig);
    rig_job(rig, "once", "rerun = no");
    assert_string_equal(rig_requests(rig), "hpc 1x600m");
    assert_int_equal(rig->running.count, 0);
    start_all(rig);
    rig_pass(rig, 2 * HOUR_MS);
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_job(rig, "again", "rerun = no");
    assert_string_equal(rig_requests(rig), "hpc 1x600m");
}

static void the_critical_path_starts_first(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    rig_site(rig, "lab", "provider = passive");
    rig_job(rig, "alone", "walltime = 15m");
    rig_job(rig, "head", "walltime = 1m");
    rig_job(rig, "tail", "walltime = 1h\nafter = head");
    rig_pass(rig, 2 * SECOND_MS);
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    assert_int_equal(rig_job_info(rig, "head").state, STATE_RUNNING);
}

static void cpus_are_requested_ahead_of_a_wide_stage(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "split", "walltime = 10m");
    rig_job(rig, "wide", "walltime = 2h\narray = 1-100\nafter = split");
    assert_int_equal(asked(rig).cpus, 1);
    rig_pass(rig, 2 * MINUTE_MS);
    assert_in_range(asked(rig).cpus, 100, 102);
}

static void nothing_is_requested_for_followers_of_a_task_that_cannot_run(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "huge", "walltime = 1m\ncpus = 999");
    rig_job(rig, "next", "walltime = 1m\nafter = huge");
    rig_job(rig, "other", "walltime = 1h");
    rig_pass(rig, HOUR_MS);
    assert_int_equal(rig->blocks, 1);
}

static void whole_nodes_are_asked_for_less_time_once_lengths_are_known(void **state)
{
    struct rig *rig = centre(state, SLURM "cpus_per_node = 128\nmax_time = 48h");
    learn_length(rig, "array = 1-10", MINUTE_MS);
    assert_int_equal(rig_block_info(rig, 1).walltime_ms, 2 * DAY_MS);
    rig_job(rig, "work", "array = 1-100");
    assert_string_equal(rig_requests(rig), "hpc 1x62m");
}

static void idle_blocks_go_at_once_but_for_the_last(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "work", "walltime = 1h\narray = 1-5");
    rig_pass(rig, WAIT_MS);
    start_all(rig);
    end_all(rig);
    assert_int_equal(asked(rig).cpus, 1);
    assert_says(buf_text(&rig->log), "draining");
    rig_pass(rig, 30 * SECOND_MS);
    assert_int_equal(asked(rig).cpus, 0);
}

static void blocks_linger_for_a_user_who_goes_on_submitting(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig_job(rig, "first", "walltime = 1m");
    rig_pass(rig, WAIT_MS);
    start_all(rig);
    end_all(rig);
    rig_job(rig, "second", "walltime = 1m");
    end_all(rig);
    rig_pass(rig, 100 * SECOND_MS);
    assert_int_equal(rig->blocks, 1);
    assert_int_equal(asked(rig).cpus, 1);
}

static void tasks_go_to_the_small_block_so_that_the_large_one_empties(void **state)
{
    struct rig *rig = centre(state, SLURM "launcher = mpirun\nidle_timeout = 10m");
    rig_job(rig, "large", "walltime = 1h\ncpus = 8");
    rig_job(rig, "small", "walltime = 1h");
    rig_requests(rig);
    start_all(rig);
    end_all(rig);
    rig_job(rig, "next", "walltime = 10m");
    assert_int_equal(rig_worker_info(rig, rig->running.items->worker).size.cpus, 1);
}

static void thrift_trades_cpus_against_time(void **state)
{
    struct rig *rig = centre(state, SLURM);
    learn_length(rig, "walltime = 1m\narray = 1-10", 5 * SECOND_MS);
    rig_site_verb(rig, "hpc", "pause");
    rig_job(rig, "work", "walltime = 1m\narray = 1-400");
    assert_says(rig_plan(rig, "hpc"), "cpus     = 63 ");
    rig_site(rig, "hpc", SLURM "thrift = 1");
    assert_says(rig_plan(rig, "hpc"), "cpus     = 7 ");
    rig_site(rig, "hpc", SLURM "thrift = 0");
    assert_says(rig_plan(rig, "hpc"), "cpus     = 400 ");
}

static void a_queue_that_gives_whole_nodes_after_all_is_asked_for_those(void **state)
{
    struct rig *rig = centre(state, SLURM);
    rig->grants_parts = false;
    rig_job(rig, "first", "walltime = 1h");
    rig_requests(rig);
    start_all(rig);
    rig_job(rig, "work", "walltime = 2h\narray = 1-10");
    assert_string_equal(rig_requests(rig), "hpc 1x122m");
    assert_int_equal(rig_block_info(rig, 2).ask.cpus, 0);
}

static void the_last_slice_holds_tasks_that_must_wait_their_turn_in_it(void **state)
{
    struct rig *rig = centre(state, SLURM "max_blocks = 1\nmax_nodes = 2");
    rig_job(rig, "thin", "nodes = 2\ngpus = 4\nwalltime = 10m");
    rig_job(rig, "thick", "nodes = 2\ngpus = 4\ncpus = 8\nwalltime = 10m");
    assert_int_equal(asked(rig).cpus, 16);
    start_all(rig);
    end_all(rig);
    assert_int_equal(rig_job_info(rig, "thin").state, STATE_DONE);
    assert_int_equal(rig_job_info(rig, "thick").state, STATE_DONE);
    assert_int_equal(rig->blocks, 1);
}

static void a_slice_makes_no_way_for_tasks_that_could_not_share_the_next(void **state)
{
    static const char *const kinds[] = { "gpus = 1\nwalltime = 10m", "nodes = 2\nwalltime = 10m",
                                         "walltime = 10m\npriority = 1", "walltime = 5h" };
    struct rig *rig = centre(state, SLURM "max_blocks = 1");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        uint32_t before = rig->blocks;
        rig_job(rig, (char[]){ (char)('a' + i), 0 }, kinds[i]);
        if (!i)
            rig_job(rig, "many", "array = 1-100\nwalltime = 2h");
        rig_pass(rig, MINUTE_MS);
        assert_in_range(rig->blocks - before, 0, 2);
    }
    assert_true(rig->blocks > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(five_tasks_ask_for_five_cpus_and_their_share_of_memory),
        RIG_TEST(memory_and_gpus_are_asked_for_as_tasks_need_them),
        RIG_TEST(tasks_that_share_a_gpu_ask_for_one_between_them),
        RIG_TEST(one_hour_tasks_get_a_full_start),
        RIG_TEST(cpus_per_node_overrides_the_planner),
        RIG_TEST(overallocation_and_parallelism_override_the_planner),
        RIG_TEST(blocks_are_graded_where_nodes_cannot_be_given_back),
        RIG_TEST(a_thin_block_leaves_half_of_a_small_cluster),
        RIG_TEST(a_cap_on_cpus_is_filled_and_not_passed),
        RIG_TEST(jobs_that_trickle_in_are_not_held_to_twenty_cpus),
        RIG_TEST(a_small_block_makes_way_under_max_blocks),
        RIG_TEST(cpus_come_in_steps_until_a_length_is_known),
        RIG_TEST(another_job_of_the_program_gets_few_cpus_for_a_short_time),
        RIG_TEST(other_needs_are_another_kind_of_task),
        RIG_TEST(a_task_that_may_not_run_again_gets_its_whole_walltime),
        RIG_TEST(without_a_walltime_it_starts_only_on_a_fresh_longest_block),
        RIG_TEST(the_critical_path_starts_first),
        RIG_TEST(cpus_are_requested_ahead_of_a_wide_stage),
        RIG_TEST(nothing_is_requested_for_followers_of_a_task_that_cannot_run),
        RIG_TEST(whole_nodes_are_asked_for_less_time_once_lengths_are_known),
        RIG_TEST(idle_blocks_go_at_once_but_for_the_last),
        RIG_TEST(blocks_linger_for_a_user_who_goes_on_submitting),
        RIG_TEST(tasks_go_to_the_small_block_so_that_the_large_one_empties),
        RIG_TEST(thrift_trades_cpus_against_time),
        RIG_TEST(the_last_slice_holds_tasks_that_must_wait_their_turn_in_it),
        RIG_TEST(a_slice_makes_no_way_for_tasks_that_could_not_share_the_next),
        RIG_TEST(a_queue_that_gives_whole_nodes_after_all_is_asked_for_those),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
