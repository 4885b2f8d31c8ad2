/* The rate and the time to finish that the dashboard shows, for tasks of a cluster's lengths. */
#include "tests/unit/rig.h"

static void start_site(struct rig *rig, int64_t task_ms)
{
    rig->task_ms = task_ms;
    rig->node.cpus = 8;
    rig_site(rig, "lab", "provider = passive\n");
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
}

static void assert_pace(struct pace pace, int tasks_an_hour, int minutes_left)
{
    assert_int_equal((int)(pace.tasks_per_second * 3600 + 0.5), tasks_an_hour);
    assert_int_equal((pace.to_finish_ms + MINUTE_MS / 2) / MINUTE_MS, minutes_left);
}

static void long_tasks_that_end_in_waves_have_a_steady_pace(void **state)
{
    struct rig *rig = *state;
    start_site(rig, HOUR_MS);
    rig_job(rig, "sweep", "array = 1-32\n");
    uint32_t job = rig_job_info(rig, "sweep").id;
    rig_pass(rig, 10 * MINUTE_MS);
    assert_true(core_pace(rig->core, rig->now_ms).to_finish_ms < 0);
    rig_pass(rig, 50 * MINUTE_MS + SECOND_MS);
    for (int left = 180; left > 0; left -= 20) {
        assert_pace(core_pace(rig->core, rig->now_ms), 8, left);
        assert_pace(core_job_pace(rig->core, rig->now_ms, job), 8, left);
        rig_pass(rig, 20 * MINUTE_MS);
    }
    assert_true(core_pace(rig->core, rig->now_ms).to_finish_ms < 0);
}

static void plain_jobs_are_judged_by_those_of_their_own_batch(void **state)
{
    struct rig *rig = *state;
    start_site(rig, SECOND_MS);
    rig_job(rig, "trial", "");
    rig_pass(rig, MINUTE_MS);
    rig->task_ms = HOUR_MS;
    for (char name[] = "a"; *name < 'a' + 24; ++*name)
        rig_job(rig, name, "");
    rig_pass(rig, 30 * MINUTE_MS);
    assert_true(core_pace(rig->core, rig->now_ms).to_finish_ms < 0);
    rig_pass(rig, HOUR_MS);
    assert_pace(core_pace(rig->core, rig->now_ms), 8, 90);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(long_tasks_that_end_in_waves_have_a_steady_pace),
        RIG_TEST(plain_jobs_are_judged_by_those_of_their_own_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
