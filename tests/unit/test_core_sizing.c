/* The walltime and width of the blocks that are requested. */
#include "tests/unit/rig.h"

#include <stdlib.h>
#include <string.h>

#define SLURM "provider = slurm\n"
#define KNOWN SLURM "cpus_per_node = 4\n"
#define ABE                                                               \
    SLURM "nodeGranularity = 10\nworkersPerNode = 2\nparallelism = 0.1\n" \
          "highOverallocation = 10\njobThrottle = 2.55\ninitialScore = 10000\n"

/* No more is requested when the planner looks again, and nothing is withdrawn. */
static void expect_requests(struct rig *rig, const char *site, const char *job, const char *blocks)
{
    rig_site(rig, "hpc", site);
    rig_job(rig, "work", job);
    assert_string_equal(rig_requests(rig), blocks);
    rig_pass(rig, 10 * MINUTE_MS);
    assert_string_equal(rig_requests(rig), "");
    assert_int_equal(rig_summary(rig).blocks[BLOCK_QUEUED], rig->blocks);
}

static void one_10_minute_task(void **state)
{
    expect_requests(*state, SLURM, "walltime = 10m", "hpc 1x52m");
}

static void one_1_hour_task(void **state)
{
    expect_requests(*state, SLURM, "walltime = 1h", "hpc 1x62m");
}

static void fixed_tenfold_overallocation(void **state)
{
    expect_requests(*state, SLURM "overallocation = 10\nstartup_time = 0s", "walltime = 30m",
                    "hpc 1x301m");
}

static void max_time_caps_the_block_and_not_the_task(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, SLURM "overallocation = 10\nstartup_time = 0s\nmax_time = 1h",
                    "walltime = 30m", "hpc 1x60m");
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig->running.items->walltime_ms, 30 * MINUTE_MS);
}

static void block_walltime_replaces_the_formula(void **state)
{
    expect_requests(*state, SLURM "block_walltime = 4h\nqueue = long", "walltime = 5m",
                    "hpc/long 1x240m");
}

static void each_task_goes_to_the_shortest_queue_that_holds_it(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, KNOWN "[queue long]\nmax_time = 24h\n[queue fast]\nmax_time = 30m",
                    "walltime = 2h", "hpc/long 1x122m");
    rig_job(rig, "short", "walltime = 5m");
    assert_string_equal(rig_requests(rig), "hpc/fast 1x30m");
}

static void abe_with_one_task(void **state)
{
    expect_requests(*state, ABE, "walltime = 2m", "hpc 10x22m");
}

static void abe_with_100_tasks(void **state)
{
    expect_requests(*state, ABE, "walltime = 2m\narray = 1-100",
                    "hpc 10x22m, hpc 10x22m, hpc 10x22m, hpc 10x22m");
}

static void one_at_a_time(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "abe";
    rig_site(rig, "abe", ABE);
    rig_job(rig, "first", "walltime = 2m");
    rig_pass(rig, MINUTE_MS);
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_job(rig, "second", "walltime = 2m");
    assert_string_equal(rig_requests(rig), "abe 10x22m");
    buf_clear(&rig->text);
    core_explain_bottleneck(rig->core, rig->now_ms, &rig->text);
    assert_says(buf_text(&rig->text), "19 of 20 cpus are idle because nothing is queued");
}

static void the_queue_s_own_limit_holds(void **state)
{
    struct rig *rig = *state;
    rig->facts.limits[LIMIT_TIME].value = 30 * MINUTE_MS;
    rig->facts.limits[LIMIT_NODES].value = 2;
    expect_requests(rig, KNOWN "max_time = 9h\nmax_nodes = 9\nspread = 0",
                    "walltime = 10m\narray = 1-16", "hpc 2x30m, hpc 2x30m");
}

static void a_task_that_no_site_holds_gives_the_nearest_miss(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "tiny", SLURM "max_time = 10m");
    rig_site(rig, "abe", SLURM "max_time = 30m");
    rig_job(rig, "work", "walltime = 2h");
    assert_string_equal(rig_requests(rig), "");
    assert_says(rig_why_job(rig, "work"), "needs 2h; site abe allows 30m");
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_STUCK);
}

static void a_granularity_past_the_queue_s_limit_is_named(void **state)
{
    struct rig *rig = *state;
    rig->facts.limits[LIMIT_NODES].value = 6;
    expect_requests(rig, SLURM "node_granularity = 20", "", "");
    assert_says(rig_why_job(rig, "work"), "node_granularity of 20, and its batch system allows 6");
}

static void a_task_is_trimmed_to_leave_room_for_the_overhead(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, SLURM "max_time = 30m", "walltime = 30m", "hpc 1x30m");
    assert_says(rig_why_job(rig, "work"), "trimmed");
    rig_start_block(rig, 1, MINUTE_MS);
    assert_int_equal(rig->running.items->walltime_ms, 28 * MINUTE_MS);
}

static void a_late_block_fails_and_the_next_allows_twice_the_startup(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, SLURM, "walltime = 1h", "hpc 1x62m");
    rig_start_block(rig, 1, 5 * MINUTE_MS);
    assert_int_equal(rig_block_info(rig, 1).state, BLOCK_FAILED);
    rig_pass(rig, 5 * SECOND_MS);
    assert_string_equal(rig_requests(rig), "hpc 1x71m");
}

static void tasks_without_a_walltime_get_max_time_or_a_day(void **state)
{
    struct rig *rig = *state;
    rig->facts.limits[LIMIT_TIME].value = 7 * DAY_MS;
    expect_requests(rig, SLURM, "", "hpc 1x1440m");
    rig_site(rig, "other", SLURM "max_time = 2d");
    assert_string_equal(rig_requests(rig), "other 1x2880m");
}

static void tasks_without_a_walltime_need_twice_the_longest_so_far(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    rig->task_ms = 20 * MINUTE_MS;
    rig_site(rig, "hand", "provider = passive");
    rig_join_by_hand(rig, "hand", "a", 70 * MINUTE_MS);
    rig_job(rig, "work", "array = 1-3");
    rig_pass(rig, 41 * MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "work").attempts, 2);
}

static void one_block_while_the_node_size_is_unknown(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, SLURM "max_nodes = 8\nspread = 0", "walltime = 1h\narray = 1-20",
                    "hpc 1x62m");
    rig_start_block(rig, 1, 0);
    assert_string_equal(rig_requests(rig), "hpc 4x62m");
}

static void parallelism_1_asks_for_just_enough_cpu_time(void **state)
{
    expect_requests(*state, KNOWN "parallelism = 1\nmax_nodes = 99\nspread = 0",
                    "walltime = 10m\narray = 1-100", "hpc 5x52m");
}

static void parallelism_sums_over_tasks_of_all_lengths(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "cpus_per_node = 1\nparallelism = 1\noverallocation = 10");
    for (int i = 0; i < 10; i++) {
        char *keys = xasprintf("walltime = %ds", 600 - i);
        rig_job(rig, keys, keys);
        free(keys);
    }
    assert_string_equal(rig_requests(rig), "hpc 1x102m");
}

static void running_blocks_cover_their_share(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, KNOWN "parallelism = 1", "walltime = 10m\narray = 1-20", "hpc 1x52m");
    rig_start_block(rig, 1, 0);
    assert_string_equal(rig_requests(rig), "");
    rig_job(rig, "more", "walltime = 10m");
    assert_string_equal(rig_requests(rig), "hpc 1x52m");
}

static void memory_counts_as_well_as_cpus(void **state)
{
    expect_requests(*state, KNOWN "memory_per_node = 8G\nmax_nodes = 99\nspread = 0",
                    "walltime = 1h\narray = 1-6\nmemory = 3G", "hpc 3x62m");
}

static void part_of_a_node_gets_the_memory_to_fill_its_cpus(void **state)
{
    struct rig *rig = *state;
    rig->facts.node = (struct node_size){ .cpus = 64, .memory_bytes = 10 * GIB };
    expect_requests(rig, KNOWN, "walltime = 1h\narray = 1-4\nmemory = 2G", "hpc 1x62m");
    assert_int_equal(rig_block_info(rig, 1).least.memory_bytes, 8 * GIB);
}

static void part_of_a_node_gets_the_gpus_of_one_task(void **state)
{
    struct rig *rig = *state;
    rig->facts.node = (struct node_size){ .cpus = 64, .gpus = 4 };
    expect_requests(rig, KNOWN, "walltime = 1h\narray = 1-2\ngpus = 1", "hpc 1x62m, hpc 1x62m");
}

static void no_more_memory_is_asked_for_than_the_batch_system_gives_out(void **state)
{
    struct rig *rig = *state;
    rig->facts.node = (struct node_size){ .cpus = 4, .memory_bytes = 10 * GIB };
    expect_requests(rig, SLURM, "walltime = 1h\ncpus = 4", "hpc 1x62m");
    rig_start_block(rig, 1, 0);
    rig_job(rig, "large", "memory = 12G");
    assert_string_equal(rig_requests(rig), "");
}

static void a_condor_slot_does_not_bound_the_next(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    expect_requests(rig, "provider = condor", "walltime = 1h", "hpc 1x62m");
    rig_start_block(rig, 1, 0);
    rig_job(rig, "wide", "walltime = 1h\ncpus = 8");
    assert_string_equal(rig_requests(rig), "hpc 1x62m");
    assert_int_equal(rig_block_info(rig, 2).least.cpus, 8);
}

static void a_task_of_several_nodes_gets_them_in_one_block(void **state)
{
    expect_requests(*state, KNOWN "node_granularity = 2",
                    "walltime = 1h\narray = 1-2\nnodes = 3\ncpus = 4", "hpc 4x62m, hpc 4x62m");
}

static void a_limit_per_host_needs_a_node_for_each_task(void **state)
{
    expect_requests(*state, KNOWN "max_nodes = 99\nspread = 0",
                    "walltime = 1h\narray = 1-6\n[limit]\nhost = 1", "hpc 6x62m");
}

static void gpus_are_asked_for_only_by_tasks_that_need_them(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, KNOWN "gpus_per_node = 1", "walltime = 1h", "");
    rig_job(rig, "train", "walltime = 1h\ngpus = 1\narray = 1-2");
    assert_string_equal(rig_requests(rig), "hpc 1x62m, hpc 1x62m");
}

static void spread_0_makes_equal_blocks(void **state)
{
    expect_requests(*state, KNOWN "max_nodes = 10\nspread = 0", "walltime = 1h\narray = 1-60",
                    "hpc 8x62m, hpc 7x62m");
}

static void spread_1_halves_each_block(void **state)
{
    expect_requests(*state, KNOWN "max_nodes = 15\nspread = 1", "walltime = 1h\narray = 1-60",
                    "hpc 8x62m, hpc 4x62m, hpc 2x62m, hpc 1x62m");
}

static void a_pass_uses_a_step_of_the_free_blocks(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", KNOWN "max_blocks = 8\nallocation_step_size = 0.5");
    rig_job(rig, "work", "walltime = 1h\narray = 1-32");
    rig_pass(rig, SECOND_MS);
    const uint32_t blocks[] = { 4, 6, 7, 8, 8 };
    for (size_t pass = 0; pass < COUNT_OF(blocks); pass++) {
        assert_int_equal(rig->blocks, blocks[pass]);
        rig_pass(rig, 5 * SECOND_MS);
    }
}

static void blocks_grow_longer_when_limits_cap_the_width(void **state)
{
    expect_requests(*state, KNOWN "max_blocks = 2", "walltime = 1h\narray = 1-36",
                    "hpc 1x302m, hpc 1x302m");
}

static void blocks_grow_to_a_day_at_most(void **state)
{
    expect_requests(*state, KNOWN "max_blocks = 1", "walltime = 1h\narray = 1-9999", "hpc 1x1440m");
}

static void blocks_grow_longer_for_an_array_that_caps_its_own_width(void **state)
{
    expect_requests(*state, KNOWN, "walltime = 1h\narray = 1-12%4", "hpc 1x182m");
}

static void blocks_have_room_for_the_jobs_that_follow(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "second", "walltime = 2h\nafter = work");
    rig_job(rig, "third", "walltime = 30m\nafter_any = second");
    rig_job(rig, "beside", "walltime = 1h\nafter = work");
    rig_job(rig, "elsewhere", "walltime = 9h\nafter = work\nsite = other");
    expect_requests(rig, KNOWN, "walltime = 1h", "hpc 1x212m");
}

static void no_block_could_pass_the_budget(void **state)
{
    struct rig *rig = *state;
    expect_requests(rig, KNOWN "max_node_hours = 2", "walltime = 10m\narray = 1-80",
                    "hpc 1x52m, hpc 1x52m, hpc 1x16m");
    assert_says(rig_plan(rig, "hpc"), "max_node_hours");
}

static void min_blocks_stay_and_other_idle_ones_go(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig->task_ms = MINUTE_MS;
    rig_site(rig, "hpc", KNOWN "min_blocks = 1\nidle_timeout = 2m");
    assert_string_equal(rig_requests(rig), "hpc 1x1440m");
    rig_job(rig, "work", "array = 1-12");
    rig_pass(rig, MINUTE_MS + 119 * SECOND_MS);
    assert_int_equal(rig_summary(rig).blocks[BLOCK_RUNNING], 3);
    rig_pass(rig, 2 * SECOND_MS);
    assert_int_equal(rig_summary(rig).blocks[BLOCK_RUNNING], 1);
    assert_int_equal(rig->blocks, 3);
}

static void a_spent_block_makes_way_at_once(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig->task_ms = 20 * MINUTE_MS;
    rig_site(rig, "hpc", KNOWN "max_blocks = 1\nmin_blocks = 1\nmax_time = 30m");
    rig_job(rig, "work", "walltime = 20m\narray = 1-8");
    rig_pass(rig, 20 * MINUTE_MS + 3 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "work").attempts, 8);
}

static void a_narrow_block_makes_way_at_once(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", KNOWN "max_blocks = 1\nmin_blocks = 1\nmax_nodes = 2");
    assert_string_equal(rig_requests(rig), "hpc 1x1440m");
    rig_job(rig, "wide", "nodes = 2");
    assert_string_equal(rig_requests(rig), "hpc 2x1440m");
}

static void a_block_that_min_blocks_keeps_makes_way_after_idle_timeout(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", KNOWN "max_blocks = 1\nmin_blocks = 1");
    assert_string_equal(rig_requests(rig), "hpc 1x1440m");
    rig_job(rig, "long", "walltime = 2d");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_BUSY);
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "long").state, STATE_RUNNING);
}

static void the_plan_of_a_paused_site_shows_its_arithmetic(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "abe", ABE);
    rig_site_verb(rig, "abe", "pause");
    rig_job(rig, "work", "walltime = 2m\narray = 1-100");
    assert_says(rig_plan(rig, "abe"), "  10 nodes, 22 min\n    and 3 more like it\n");
    assert_says(rig_plan(rig, "abe"), "10 * 2m + 1m start-up + 1m reserve");
    assert_says(rig_plan(rig, "abe"), "ceil(100 * 1 * 10^-0.1) = 80");
    assert_string_equal(rig_requests(rig), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(one_10_minute_task),
        RIG_TEST(one_1_hour_task),
        RIG_TEST(fixed_tenfold_overallocation),
        RIG_TEST(max_time_caps_the_block_and_not_the_task),
        RIG_TEST(block_walltime_replaces_the_formula),
        RIG_TEST(each_task_goes_to_the_shortest_queue_that_holds_it),
        RIG_TEST(abe_with_one_task),
        RIG_TEST(abe_with_100_tasks),
        RIG_TEST(one_at_a_time),
        RIG_TEST(the_queue_s_own_limit_holds),
        RIG_TEST(a_task_that_no_site_holds_gives_the_nearest_miss),
        RIG_TEST(a_granularity_past_the_queue_s_limit_is_named),
        RIG_TEST(a_task_is_trimmed_to_leave_room_for_the_overhead),
        RIG_TEST(a_late_block_fails_and_the_next_allows_twice_the_startup),
        RIG_TEST(tasks_without_a_walltime_get_max_time_or_a_day),
        RIG_TEST(tasks_without_a_walltime_need_twice_the_longest_so_far),
        RIG_TEST(one_block_while_the_node_size_is_unknown),
        RIG_TEST(parallelism_1_asks_for_just_enough_cpu_time),
        RIG_TEST(parallelism_sums_over_tasks_of_all_lengths),
        RIG_TEST(running_blocks_cover_their_share),
        RIG_TEST(memory_counts_as_well_as_cpus),
        RIG_TEST(part_of_a_node_gets_the_memory_to_fill_its_cpus),
        RIG_TEST(part_of_a_node_gets_the_gpus_of_one_task),
        RIG_TEST(no_more_memory_is_asked_for_than_the_batch_system_gives_out),
        RIG_TEST(a_condor_slot_does_not_bound_the_next),
        RIG_TEST(a_task_of_several_nodes_gets_them_in_one_block),
        RIG_TEST(a_limit_per_host_needs_a_node_for_each_task),
        RIG_TEST(gpus_are_asked_for_only_by_tasks_that_need_them),
        RIG_TEST(spread_0_makes_equal_blocks),
        RIG_TEST(spread_1_halves_each_block),
        RIG_TEST(a_pass_uses_a_step_of_the_free_blocks),
        RIG_TEST(blocks_grow_longer_when_limits_cap_the_width),
        RIG_TEST(blocks_grow_to_a_day_at_most),
        RIG_TEST(blocks_grow_longer_for_an_array_that_caps_its_own_width),
        RIG_TEST(blocks_have_room_for_the_jobs_that_follow),
        RIG_TEST(no_block_could_pass_the_budget),
        RIG_TEST(min_blocks_stay_and_other_idle_ones_go),
        RIG_TEST(a_spent_block_makes_way_at_once),
        RIG_TEST(a_narrow_block_makes_way_at_once),
        RIG_TEST(a_block_that_min_blocks_keeps_makes_way_after_idle_timeout),
        RIG_TEST(the_plan_of_a_paused_site_shows_its_arithmetic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
