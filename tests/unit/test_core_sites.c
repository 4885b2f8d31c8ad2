/* Late binding, the score, throttling, back-off, replication, and hosts that are set aside. */
#include "tests/unit/rig.h"

#include <stdlib.h>
#include <string.h>

#define SLURM "provider = slurm\ncpus_per_node = 4\n"

static void late_binding(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "a";
    rig->task_ms = 30 * SECOND_MS;
    rig_site(rig, "a", SLURM "max_blocks = 1");
    rig_site(rig, "b", SLURM);
    rig_job(rig, "work", "array = 1-40\nwalltime = 1m");
    rig_pass(rig, 6 * MINUTE_MS);
    assert_int_equal(rig_site_info(rig, "a").tasks_run, 40);
    assert_int_equal(rig_job_info(rig, "work").attempts, 40);
    assert_int_equal(rig_site_info(rig, "b").blocks_queued, 0);
    assert_int_equal(rig->blocks, 10);
    assert_int_equal(rig_summary(rig).blocks[BLOCK_CANCELLED], 9);
}

static void full_from_the_start(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = rig->facts.node.cpus = 16;
    rig_site(rig, "hpc", "provider = slurm");
    rig_job(rig, "work", "array = 1-32\nwalltime = 1h");
    assert_string_equal(rig_requests(rig), "hpc 1x62m, hpc 1x62m");
    rig_start_block(rig, 1, 20 * SECOND_MS);
    rig_start_block(rig, 2, 20 * SECOND_MS);
    assert_int_equal(rig->running.count, 32);
}

static void task_limit_follows_the_table(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "a", SLURM "job_throttle = 0.2");
    rig_site(rig, "b", SLURM "job_throttle = 0.2\ninitial_score = 10000");
    rig_site(rig, "c", SLURM "job_throttle = 2.55\ninitial_score = 10000");
    rig_site(rig, "d", SLURM);
    assert_int_equal(rig_site_info(rig, "a").task_limit, 2);
    assert_int_equal(rig_site_info(rig, "b").task_limit, 21);
    assert_int_equal(rig_site_info(rig, "c").task_limit, 256);
    assert_int_equal(rig_site_info(rig, "d").task_limit, 0);
}

static void a_throttle_caps_tasks_and_requests(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", SLURM "job_throttle = 0.2");
    rig_job(rig, "work", "array = 1-100\nwalltime = 1m");
    assert_string_equal(rig_requests(rig), "hpc 1x52m");
    assert_int_equal(rig->running.count, 2);
    assert_says(rig_why_job(rig, "work"), "job_throttle");
    assert_says(rig_why_site(rig, "hpc"), "job_throttle");
}

static void the_score_rises_and_falls(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", SLURM "initial_score = 1");
    rig_job(rig, "work", "array = 1-3");
    rig_pass(rig, SECOND_MS);
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_end_attempt(rig, 0, REASON_EXIT);
    assert_float_equal(rig_site_info(rig, "hpc").score, 1.1, 1e-6);
    core_worker_gone(rig->core, rig->now_ms, 1, DEPARTURE_KILLED);
    assert_float_equal(rig_site_info(rig, "hpc").score, 0.6, 1e-6);
}

static void demand_is_split_by_weight(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "light", SLURM);
    rig_site(rig, "heavy", SLURM "initial_score = 2"); /* a weight of 3.05 */
    rig_job(rig, "work", "array = 1-63\nwalltime = 1h");
    rig_pass(rig, SECOND_MS);
    assert_int_equal(rig_site_info(rig, "heavy").blocks_queued, 12);
    assert_int_equal(rig_site_info(rig, "light").blocks_queued, 4);
}

static void failing_blocks_back_off_and_are_tried_again(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "work", "array = 1-100\nwalltime = 1h");
    rig_pass(rig, SECOND_MS);
    for (uint32_t block = 1; block <= 20; block++)
        rig_refuse_block(rig, block, "Invalid account");
    for (int64_t wait_ms = 5 * SECOND_MS; wait_ms < MINUTE_MS; wait_ms *= 2) {
        uint32_t blocks = rig->blocks;
        assert_int_equal(rig_site_info(rig, "hpc").state, SITE_BACKOFF);
        assert_says(rig_why_job(rig, "work"), "Invalid account");
        rig_pass(rig, wait_ms - 1);
        assert_int_equal(rig->blocks, blocks);
        rig_pass(rig, 1);
        assert_int_equal(rig->blocks, blocks + 1);
        rig_refuse_block(rig, rig->blocks, "Invalid account");
    }
    assert_float_equal(rig_site_info(rig, "hpc").score, -10, 1e-6);
}

static void a_site_that_works_again_gets_all_its_blocks(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_blocks = 2");
    rig_job(rig, "work", "array = 1-8\nwalltime = 1h");
    rig_pass(rig, SECOND_MS);
    rig_refuse_block(rig, 1, "Socket timed out");
    rig_refuse_block(rig, 2, "Socket timed out");
    rig->prompt_site = "hpc";
    rig_pass(rig, 10 * SECOND_MS);
    assert_int_equal(rig->running.count, 8);
}

static void a_block_that_reaches_its_walltime_has_not_failed(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_time = 30m");
    rig_job(rig, "endless", "");
    rig_pass(rig, SECOND_MS);
    rig_start_block(rig, 1, 0);
    rig_pass(rig, 30 * MINUTE_MS);
    core_block_update(rig->core, rig->now_ms, 1, &(struct block_news){ .state = BATCH_GONE });
    assert_int_equal(rig_block_info(rig, 1).state, BLOCK_DONE);
    assert_float_equal(rig_site_info(rig, "hpc").score, 0, 1e-6);
    assert_int_equal(rig_job_info(rig, "endless").state, STATE_QUEUED);
}

static void replication(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "a", SLURM);
    rig_site(rig, "b", SLURM);
    rig_job(rig, "one", "walltime = 1h");
    assert_string_equal(rig_requests(rig), "a 1x62m");
    rig_pass(rig, 50 * SECOND_MS);
    assert_string_equal(rig_requests(rig), "");
    rig_pass(rig, 10 * SECOND_MS);
    assert_string_equal(rig_requests(rig), "b 1x62m");
    rig_pass(rig, HOUR_MS);
    assert_string_equal(rig_requests(rig), "");
    assert_int_equal(rig_summary(rig).blocks[BLOCK_QUEUED], 2);

    rig_start_block(rig, 2, 0);
    rig_pass(rig, 10 * SECOND_MS);
    assert_int_equal(rig_block_info(rig, 1).state, BLOCK_CANCELLED);
    assert_int_equal(rig_job_info(rig, "one").attempts, 1);
}

static void a_host_that_fails_what_succeeds_elsewhere_is_set_aside(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    rig_site(rig, "hand", "provider = passive\nidle_timeout = 1h");
    rig_join_by_hand(rig, "hand", "bad", NEVER_MS);
    rig_join_by_hand(rig, "hand", "good", NEVER_MS);
    rig_job(rig, "work", "array = 1-100\nretries = 20");
    for (int round = 0; round < 40; round++) {
        rig_pass(rig, SECOND_MS);
        rig_end_attempt(rig, 0, rig->running.items->worker == 1 ? REASON_EXIT : REASON_NONE);
    }
    assert_int_equal(rig_worker_info(rig, 1).tasks_running, 0);
    assert_says(rig_why_site(rig, "hand"), "bad");
    rig_pass(rig, 5 * MINUTE_MS);
    assert_int_equal(rig_worker_info(rig, 1).tasks_running, 1);
}

static void ssh_takes_each_host_once_and_passes_over_a_dead_one(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = ssh\nhosts = a, b, c");
    rig_job(rig, "work", "array = 1-100");
    assert_string_equal(rig_requests(rig), "lab 1x0m@a");
    rig_refuse_block(rig, 1, "No route to host");
    assert_string_equal(rig_requests(rig), "lab 1x0m@b");
    rig_start_block(rig, 2, 0);
    assert_string_equal(rig_requests(rig), "lab 1x0m@c");
}

static void ssh_tries_every_host_for_a_large_task(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = ssh\nhosts = small, large");
    rig_job(rig, "wide", "cpus = 8");
    assert_string_equal(rig_requests(rig), "lab 1x0m@small");
    rig_start_block(rig, 1, 0);
    assert_string_equal(rig_requests(rig), "lab 1x0m@large");
    rig->node.cpus = 8;
    rig_start_block(rig, 2, 0);
    assert_int_equal(rig_job_info(rig, "wide").state, STATE_RUNNING);
}

static void limits_of_another_batch_system_are_forgotten(void **state)
{
    struct rig *rig = *state;
    rig->facts.limits[LIMIT_TIME].value = 30 * MINUTE_MS;
    rig_site(rig, "hpc", SLURM);
    rig->facts.is_default = false;
    rig_site(rig, "hpc", "provider = lsf");
    rig_job(rig, "work", "walltime = 1h");
    assert_string_equal(rig_requests(rig), "hpc 1x62m");
}

static void a_probe_is_one_small_block_even_when_paused(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_nodes = 8");
    rig_site_verb(rig, "hpc", "pause");
    rig_job(rig, "work", "array = 1-100");
    rig_site_verb(rig, "hpc", "probe");
    assert_string_equal(rig_requests(rig), "hpc 1x3m");
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig_block_info(rig, 1).state, BLOCK_DONE);
    assert_int_equal(rig_job_info(rig, "work").attempts, 0);
}

static void an_idle_block_makes_way_for_new_settings(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "here";
    rig->task_ms = SECOND_MS;
    rig_site(rig, "here", "provider = local\ncpus_per_node = 1");
    rig_job(rig, "narrow", "");
    rig_job(rig, "wide", "cpus = 2");
    rig_pass(rig, 2 * SECOND_MS);
    rig_site(rig, "here", "provider = local\ncpus_per_node = 2");
    rig_pass(rig, 2 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "wide").state, STATE_DONE);
}

static void a_probe_says_what_it_waits_for_and_an_idle_block_makes_way(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_blocks = 1");
    rig_job(rig, "work", "");
    rig_pass(rig, SECOND_MS);
    rig_site_verb(rig, "hpc", "probe");
    assert_says(rig_why_site(rig, "hpc"), "yet: site hpc has reached its max_blocks of 1");
    rig_start_block(rig, 1, 0);
    rig_pass(rig, 5 * SECOND_MS);
    rig_end_attempt(rig, 0, REASON_NONE);
    assert_string_equal(rig_requests(rig), "hpc 1x1440m, hpc 1x3m");
}

static void a_worker_may_join_before_the_submission_has_answered(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "work", "");
    core_settle(rig->core, rig->now_ms += SECOND_MS);
    struct worker_hello hello = { .token = 1, .block = 1, .time_left_ms = DAY_MS };
    uint32_t worker;
    struct error error;
    assert_int_equal(core_worker_join(rig->core, rig->now_ms, &hello, &worker, &error), 0);
    rig->now_ms += SECOND_MS;
    rig_pass(rig, 0);
    assert_int_equal(rig_block_info(rig, 1).queued_ms, rig_block_info(rig, 1).started_ms);
}

static void a_request_that_is_always_refused_keeps_no_other_out(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "long", "walltime = 10h");
    assert_string_equal(rig_requests(rig), "hpc 1x602m");
    rig_refuse_block(rig, 1, "QOSMaxWallDurationPerJobLimit");
    rig_job(rig, "short", "walltime = 1h");
    rig_pass(rig, 5 * SECOND_MS);
    assert_string_equal(rig_requests(rig), "hpc 1x62m");
    rig_start_block(rig, 2, 0);
    assert_string_equal(rig_requests(rig), "hpc 1x602m");
}

static void a_required_host_is_asked_for_and_a_wrong_one_holds_back_no_other(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_nodes = 8");
    rig_job(rig, "pinned", "walltime = 1h\narray = 1-20\n[require]\nhost = n1, typo");
    assert_string_equal(rig_requests(rig), "hpc 1x62m@n1, hpc 1x62m@typo");
    rig_refuse_block(rig, 2, "Invalid node name specified");
    assert_says(rig_why_job(rig, "pinned"), "Invalid node name specified");
    assert_int_equal(rig_site_info(rig, "hpc").state, SITE_READY);
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig->running.count, 4);
}

static void blocks_that_miss_the_required_host_come_at_gaps_that_double(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "pinned", "[require]\nhost = elsewhere");
    rig_pass(rig, HOUR_MS);
    assert_int_equal(rig->blocks, 5); /* each idles 2m, and then 2m, 4m, 8m, 16m and 30m pass */
    assert_says(rig_why_job(rig, "pinned"), "Host elsewhere is set aside");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(late_binding),
        RIG_TEST(full_from_the_start),
        RIG_TEST(task_limit_follows_the_table),
        RIG_TEST(a_throttle_caps_tasks_and_requests),
        RIG_TEST(the_score_rises_and_falls),
        RIG_TEST(demand_is_split_by_weight),
        RIG_TEST(failing_blocks_back_off_and_are_tried_again),
        RIG_TEST(a_site_that_works_again_gets_all_its_blocks),
        RIG_TEST(a_block_that_reaches_its_walltime_has_not_failed),
        RIG_TEST(replication),
        RIG_TEST(a_host_that_fails_what_succeeds_elsewhere_is_set_aside),
        RIG_TEST(ssh_takes_each_host_once_and_passes_over_a_dead_one),
        RIG_TEST(ssh_tries_every_host_for_a_large_task),
        RIG_TEST(limits_of_another_batch_system_are_forgotten),
        RIG_TEST(a_probe_is_one_small_block_even_when_paused),
        RIG_TEST(an_idle_block_makes_way_for_new_settings),
        RIG_TEST(a_probe_says_what_it_waits_for_and_an_idle_block_makes_way),
        RIG_TEST(a_worker_may_join_before_the_submission_has_answered),
        RIG_TEST(a_request_that_is_always_refused_keeps_no_other_out),
        RIG_TEST(a_required_host_is_asked_for_and_a_wrong_one_holds_back_no_other),
        RIG_TEST(blocks_that_miss_the_required_host_come_at_gaps_that_double),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
