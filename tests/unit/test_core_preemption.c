/* Eviction, reservations and backfill. */
#include "tests/unit/rig.h"

#include <string.h>

#define PASSIVE "provider = passive\nidle_timeout = 1h\n"

static void add_worker(struct rig *rig)
{
    rig_site(rig, "hand", PASSIVE "[attributes]\nrack = r1");
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
}

static void no_pointless_eviction(void **state)
{
    struct rig *rig = *state;
    add_worker(rig);
    rig_job(rig, "filler", "array = 1-4\npreemptible = yes");
    rig_job(rig, "elsewhere", "priority = 9\n[require]\nrack = r2");
    rig_job(rig, "too-wide", "priority = 9\ncpus = 5");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig->stops, 0);
    assert_int_equal(rig_summary(rig).victims_examined, 0);
}

static void just_enough(void **state)
{
    struct rig *rig = *state;
    add_worker(rig);
    rig->task_ms = MINUTE_MS;
    rig_job(rig, "filler", "array = 1-4\npreemptible = yes");
    rig_job(rig, "urgent", "priority = 9\ncpus = 2");
    rig_pass(rig, 10 * SECOND_MS - 1);
    assert_int_equal(rig->stops, 0);
    rig_pass(rig, 1);
    assert_int_equal(rig_job_info(rig, "urgent").state, STATE_RUNNING);
    rig_pass(rig, 5 * MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "filler").preemptions, 2);
    assert_int_equal(rig_summary(rig).tasks[STATE_DONE], 5);
}

static void victims_are_of_lowest_priority_and_least_work(void **state)
{
    struct rig *rig = *state;
    add_worker(rig);
    rig_job(rig, "old", "preemptible = yes");
    rig_pass(rig, MINUTE_MS);
    rig_job(rig, "young", "preemptible = yes");
    rig_pass(rig, MINUTE_MS);
    rig_job(rig, "higher", "preemptible = yes\npriority = 1");
    rig_job(rig, "firm", "priority = -1");
    rig_job(rig, "urgent", "priority = 9");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig->stops, 1);
    assert_int_equal(rig_job_info(rig, "young").preemptions, 1);
}

static void equal_priority_evicts_nothing(void **state)
{
    struct rig *rig = *state;
    add_worker(rig);
    rig_job(rig, "filler", "array = 1-4\npreemptible = yes");
    rig_job(rig, "peer", "");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig->stops, 0);
}

static void a_task_of_two_nodes_evicts_on_both(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", "provider = slurm\nnode_granularity = 2\nmax_blocks = 1");
    rig_job(rig, "filler", "array = 1-8\npreemptible = yes");
    rig_pass(rig, SECOND_MS);
    rig_job(rig, "urgent", "priority = 9\nnodes = 2\ncpus = 3");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "urgent").state, STATE_RUNNING);
    assert_int_equal(rig->stops, 6);
}

/* One task ends every 15 s, so the worker is never empty by itself. */
static void start_stream(struct rig *rig)
{
    add_worker(rig);
    rig->task_ms = MINUTE_MS;
    const char *names[] = { "a", "b", "c" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        rig_job(rig, names[i], "walltime = 1m");
        rig_pass(rig, 15 * SECOND_MS);
    }
    rig_job(rig, "stream", "array = 1-100000\nwalltime = 1m");
}

static void no_starving(void **state)
{
    struct rig *rig = *state;
    start_stream(rig);
    rig_job(rig, "wide", "cpus = 4\nwalltime = 1m");
    rig_pass(rig, MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "wide").state, STATE_RUNNING);
}

static void narrow_tasks_backfill_where_they_delay_nothing(void **state)
{
    struct rig *rig = *state;
    start_stream(rig);
    rig_job(rig, "wide", "cpus = 4\nwalltime = 1m");
    rig_pass(rig, 20 * SECOND_MS);
    rig_job(rig, "too-long", "walltime = 45s");
    rig_job(rig, "brief", "walltime = 30s");
    assert_int_equal(rig_job_info(rig, "too-long").state, STATE_QUEUED);
    assert_int_equal(rig_job_info(rig, "brief").state, STATE_RUNNING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(no_pointless_eviction),
        RIG_TEST(just_enough),
        RIG_TEST(victims_are_of_lowest_priority_and_least_work),
        RIG_TEST(equal_priority_evicts_nothing),
        RIG_TEST(a_task_of_two_nodes_evicts_on_both),
        RIG_TEST(no_starving),
        RIG_TEST(narrow_tasks_backfill_where_they_delay_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
