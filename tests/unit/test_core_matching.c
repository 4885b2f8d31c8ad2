/* Which task a worker takes, and that nothing is done while nothing changes. */
#include "tests/unit/rig.h"

#include <stdlib.h>
#include <string.h>

#define PASSIVE "provider = passive\n"

static void quiet(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", PASSIVE "idle_timeout = 1h");
    rig_join_by_hand(rig, "hand", "a", 5 * MINUTE_MS);
    rig_join_by_hand(rig, "hand", "b", 5 * MINUTE_MS);
    uint64_t wakeups = rig_worker_info(rig, 1).wakeups + rig_worker_info(rig, 2).wakeups;
    rig_job(rig, "long", "walltime = 1h");
    rig_pass(rig, 10 * SECOND_MS);
    size_t logged = rig->log.len;
    assert_true(rig->wake_ms > rig->now_ms + 4 * MINUTE_MS);
    rig_pass(rig, 2 * MINUTE_MS);
    assert_int_equal(rig_worker_info(rig, 1).wakeups + rig_worker_info(rig, 2).wakeups, wakeups);
    assert_int_equal(rig->log.len, logged);

    rig_job(rig, "short", "walltime = 5s");
    assert_int_equal(rig_job_info(rig, "short").state, STATE_RUNNING);
    assert_int_equal(rig_job_info(rig, "long").state, STATE_QUEUED);
    assert_int_equal(rig_worker_info(rig, 1).wakeups + rig_worker_info(rig, 2).wakeups,
                     wakeups + 1);
}

static void quiet_at_max_blocks(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig->task_ms = SECOND_MS;
    rig_site(rig, "hpc", "provider = slurm\nmax_blocks = 1\nidle_timeout = 1h");
    rig_job(rig, "first", "walltime = 20s");
    assert_string_equal(rig_requests(rig), "hpc 1x5m");
    uint64_t wakeups = rig_worker_info(rig, 1).wakeups;
    rig_job(rig, "long", "walltime = 1h");
    size_t logged = rig->log.len;
    rig_pass(rig, 2 * MINUTE_MS);
    assert_int_equal(rig_worker_info(rig, 1).wakeups, wakeups);
    assert_int_equal(rig->log.len, logged);
    assert_says(rig_why_job(rig, "long"), "max_blocks");
}

static void two_schedulers(void **state)
{
    struct rig *busy = *state, *other;
    rig_set_up((void **)&other);
    rig_site(other, "hand", PASSIVE);
    rig_join_by_hand(other, "hand", "a", NEVER_MS);
    rig_site(busy, "hand", PASSIVE);
    rig_join_by_hand(busy, "hand", "a", NEVER_MS);
    uint64_t wakeups = rig_worker_info(other, 1).wakeups;
    for (int i = 0; i < 10000; i++) {
        char *name = xasprintf("job%d", i);
        rig_job(busy, name, "");
        rig_end_attempt(busy, 0, REASON_NONE);
        rig_pass(other, 0);
        struct job_info job = rig_job_info(busy, name);
        assert_int_equal(job.state, STATE_DONE);
        /* The check after each event walks every job, so keeping them would be quadratic. */
        core_job_remove(busy->core, busy->now_ms, job.id);
        free(name);
    }
    assert_int_equal(rig_worker_info(other, 1).wakeups, wakeups);
    rig_tear_down((void **)&other);
}

static void priority_then_length_then_age(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    rig_site(rig, "hand", PASSIVE);
    rig_job(rig, "old", "walltime = 1m");
    rig_job(rig, "young", "walltime = 1m\nretries = 1");
    rig_job(rig, "long", "walltime = 2m");
    rig_job(rig, "urgent", "walltime = 1s\npriority = 1");
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    const char *order[] = { "urgent", "long", "old", "young" };
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        assert_int_equal(rig_job_info(rig, order[i]).state, STATE_RUNNING);
        rig_end_attempt(rig, 0, REASON_NONE);
    }
}

static void a_task_fits_the_time_left_less_the_reserve(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", PASSIVE);
    rig_join_by_hand(rig, "hand", "a", 5 * MINUTE_MS);
    rig_job(rig, "over", "walltime = 241s");
    rig_job(rig, "exact", "walltime = 240s");
    assert_int_equal(rig_job_info(rig, "over").state, STATE_QUEUED);
    assert_int_equal(rig_job_info(rig, "exact").state, STATE_RUNNING);
}

static void waking_stops_once_the_new_tasks_are_placed(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", PASSIVE);
    for (int i = 0; i < 10; i++)
        rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig_job(rig, "six", "array = 1-6");
    uint64_t wakeups = 0;
    for (uint32_t worker = 1; worker <= 10; worker++)
        wakeups += rig_worker_info(rig, worker).wakeups;
    assert_int_equal(rig->running.count, 6);
    assert_int_equal(wakeups, 10 + 2);
}

static void every_resource_bounds_a_worker(void **state)
{
    struct rig *rig = *state;
    rig->node = (struct node_size){ .cpus = 16, .gpus = 2, .memory_bytes = 8 * GIB };
    rig_site(rig, "hand", PASSIVE "[resources]\ndisks = 3");
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig_job(rig, "gpus", "array = 1-9\ngpus = 1");
    rig_job(rig, "memory", "array = 1-9\nmemory = 2G");
    rig_job(rig, "disks", "array = 1-9\n[resources]\ndisks = 1");
    rig_job(rig, "cpus", "array = 1-9\ncpus = 3");
    assert_int_equal(rig_job_info(rig, "gpus").tasks[STATE_RUNNING], 2);
    assert_int_equal(rig_job_info(rig, "memory").tasks[STATE_RUNNING], 4);
    assert_int_equal(rig_job_info(rig, "disks").tasks[STATE_RUNNING], 3);
    assert_int_equal(rig_job_info(rig, "cpus").tasks[STATE_RUNNING], 2);
}

static void a_limit_counts_each_host(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", PASSIVE);
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig_join_by_hand(rig, "hand", "b", NEVER_MS);
    rig_job(rig, "apart", "array = 1-9\n[limit]\nhost = 1");
    assert_int_equal(rig->running.count, 2);
    rig_end_attempt(rig, 0, REASON_NONE);
    assert_int_equal(rig->running.count, 2);
}

static void ranks_lie_on_the_fewest_nodes_that_a_site_allows(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "small", "provider = slurm\ncpus_per_node = 4\nmax_nodes = 3\nmax_time = 1h");
    rig_script(rig, "long", "-n 9 -t 120");
    rig_script(rig, "wide", "-n 20 -t 10");
    assert_says(rig_why_job(rig, "long"), "needs 2h; site small allows 1h");
    assert_says(rig_why_job(rig, "wide"), "needs 5 nodes; site small allows 3 a block");
    rig_site(rig, "large", "provider = slurm\ncpus_per_node = 16");
    assert_says(rig_why_job(rig, "long"), "needs 9 cpus for 2h");
    assert_says(rig_why_job(rig, "wide"), "needs 10 cpus on each of 2 nodes");
}

static void what_ran_on_a_replaced_result_is_stale(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", PASSIVE);
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig_job(rig, "use", "after = make");
    rig_job(rig, "make", "");
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_job(rig, "use", "after = make");
    assert_int_equal(rig_job_info(rig, "use").state, STATE_RUNNING);
    rig_job(rig, "make", "");
    assert_says(rig_why_job(rig, "use"), "will end stale");
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_end_attempt(rig, 0, REASON_NONE);
    assert_int_equal(rig_job_info(rig, "use").state, STATE_STALE);
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_STALE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(quiet),
        RIG_TEST(quiet_at_max_blocks),
        RIG_TEST(two_schedulers),
        RIG_TEST(priority_then_length_then_age),
        RIG_TEST(a_task_fits_the_time_left_less_the_reserve),
        RIG_TEST(waking_stops_once_the_new_tasks_are_placed),
        RIG_TEST(every_resource_bounds_a_worker),
        RIG_TEST(a_limit_counts_each_host),
        RIG_TEST(ranks_lie_on_the_fewest_nodes_that_a_site_allows),
        RIG_TEST(what_ran_on_a_replaced_result_is_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
