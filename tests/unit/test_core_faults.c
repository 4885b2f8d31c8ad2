/* Failures that may be a host's: who is blamed, who slows down, and how soon a mistake fails. */
#include "tests/unit/rig.h"

#include <stdio.h>
#include <string.h>

static const struct outcome no_folder = { REASON_START, 126, .detail = "cannot enter /work" };
static const struct outcome no_input = { REASON_STAGE, 1, .detail = "no such input" };
static const struct outcome no_program = { REASON_EXIT, .exit = 127 };
static const struct outcome quick_exit = { REASON_EXIT, .exit = 1 };
static const struct outcome shortage = { REASON_START, 126, .detail = "cannot fork",
                                         .is_shortage = true };

/* The first bad_workers fail every task so, and all workers fail the tasks below bad_tasks. */
struct world {
    const struct outcome *failure;
    uint32_t bad_workers, bad_tasks;
    uint64_t spared_run;
    uint32_t failures;
};

static void live(struct rig *rig, struct world *world, int64_t ms)
{
    for (int64_t until_ms = rig->now_ms + ms; rig->now_ms < until_ms;) {
        rig_pass(rig, 10);
        for (size_t i = rig->running.count; i--;) {
            struct rig_attempt at = rig->running.items[i];
            if (at.id.run == world->spared_run ||
                (at.worker > world->bad_workers && at.id.task >= world->bad_tasks))
                continue;
            world->failures++;
            rig_end_attempt_as(rig, i, *world->failure);
        }
    }
}

static void join_hosts(struct rig *rig, int count)
{
    rig_site(rig, "hand", "provider = passive\nidle_timeout = 1h");
    for (int i = 1; i <= count; i++) {
        char host[16];
        snprintf(host, sizeof host, "h%d", i);
        rig_join_by_hand(rig, "hand", host, NEVER_MS);
    }
    rig_pass(rig, MINUTE_MS);
}

static uint64_t tasks_in(const struct rig *rig, enum state state)
{
    return rig_summary(rig).tasks[state];
}

static void expect_all_done(struct rig *rig, struct world world, const char *keys)
{
    rig->task_ms = 10 * SECOND_MS;
    rig_job(rig, "work", keys);
    live(rig, &world, 30 * SECOND_MS);
    assert_says(rig_why_job(rig, "work"), "is slowed down for job work");
    assert_says(rig_why_site(rig, "hand"), "is slowed down for job work");
    live(rig, &world, 9 * MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_DONE), 200);
    /* A worker fails a task for each cpu and each pause, and up to eight hosts try each of those.
     */
    assert_in_range(world.failures, 1, (4 + 10) * world.bad_workers * MIN(world.bad_workers, 8));
}

static void a_host_without_the_folder_costs_no_task(void **state)
{
    join_hosts(*state, 2);
    expect_all_done(*state, (struct world){ &no_folder, .bad_workers = 1 },
                    "array = 1-200\nrerun = no");
}

static void a_host_without_an_input_costs_no_task(void **state)
{
    join_hosts(*state, 2);
    expect_all_done(*state, (struct world){ &no_input, .bad_workers = 1 }, "array = 1-200");
}

static void a_shell_that_finds_no_program_costs_no_task(void **state)
{
    join_hosts(*state, 2);
    expect_all_done(*state, (struct world){ &no_program, .bad_workers = 1 }, "array = 1-200");
}

static void a_host_that_fails_everything_at_once_costs_no_task(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 2);
    struct world world = { &quick_exit, .bad_workers = 1 };
    rig->task_ms = 2 * SECOND_MS;
    rig_job(rig, "work", "array = 1-200");
    live(rig, &world, 2 * MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_DONE), 200);
}

static void twenty_bad_hosts_cost_no_task(void **state)
{
    join_hosts(*state, 21);
    expect_all_done(*state, (struct world){ &no_folder, .bad_workers = 20 }, "array = 1-200");
}

static void a_bad_host_with_many_workers_costs_no_task(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 0);
    for (int i = 0; i < 21; i++)
        rig_join_by_hand(rig, "hand", i < 20 ? "bad" : "good", NEVER_MS);
    expect_all_done(rig, (struct world){ &no_folder, .bad_workers = 20 }, "array = 1-200");
}

static void what_may_have_run_is_not_rerun_against_its_word(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 2);
    struct world world = { &no_program, .bad_workers = 1 };
    rig->task_ms = 2 * SECOND_MS;
    rig_job(rig, "work", "array = 1-200\nrerun = no");
    live(rig, &world, 2 * MINUTE_MS);
    assert_int_equal(rig_job_info(rig, "work").attempts, 200);
    assert_in_range(tasks_in(rig, STATE_DONE), 180, 199);
}

static void plain_jobs_wait_for_a_host_that_is_busy(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 2);
    rig->task_ms = MINUTE_MS;
    rig_job(rig, "long", "cpus = 4\n[require]\nhost = h2");
    struct world world = { &no_folder, .bad_workers = 1 };
    for (int i = 0; i < 200; i++) {
        char name[16];
        snprintf(name, sizeof name, "j%d", i);
        rig_job(rig, name, "");
    }
    live(rig, &world, 50 * SECOND_MS);
    assert_says(rig_why_job(rig, "j0"), "could not start on h1");
    assert_says(rig_why_job(rig, "j0"), "waits for room on another, such as worker 2 on h2");
    rig_job(rig, "other", "stdout = logs/other");
    assert_int_equal(rig_job_info(rig, "other").state, STATE_RUNNING);
    world.spared_run = rig_job_info(rig, "other").run;
    rig->task_ms = SECOND_MS;
    live(rig, &world, MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_DONE), 202);
    assert_in_range(world.failures, 1, 30);
}

static void tasks_wait_for_a_block_that_is_queued(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", "provider = slurm\nmax_blocks = 2");
    rig_job(rig, "work", "array = 1-200\nwalltime = 1m");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    struct world world = { &no_folder, .bad_workers = 1 };
    live(rig, &world, MINUTE_MS);
    assert_says(rig_why_job(rig, "work"), "waits for another host to join");
    rig_start_block(rig, 2, 0);
    rig->task_ms = SECOND_MS;
    live(rig, &world, MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_DONE), 200);
}

static void tasks_wait_for_another_site_when_a_whole_site_fails_them(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 3);
    rig_site(rig, "hpc", "provider = slurm\nmax_blocks = 1");
    rig_job(rig, "work", "array = 1-200\nwalltime = 1m");
    struct world world = { &no_folder, .bad_workers = 3 };
    live(rig, &world, MINUTE_MS);
    rig_start_block(rig, 4, 0);
    rig->task_ms = SECOND_MS;
    live(rig, &world, MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_DONE), 200);
}

static void expect_prompt_failure(struct rig *rig, int hosts, const struct outcome *failure)
{
    join_hosts(rig, hosts);
    struct world world = { failure, .bad_tasks = 200 };
    rig_job(rig, "typo", "array = 1-200");
    live(rig, &world, 3 * SECOND_MS);
    assert_int_equal(tasks_in(rig, STATE_FAILED), 200);
    assert_int_equal(rig_job_info(rig, "typo").reason, failure->reason);
    rig_job(rig, "next", "array = 1-200");
    assert_int_equal(tasks_in(rig, STATE_RUNNING), 4 * hosts);
}

static void a_mistake_fails_promptly_on_one_host(void **state)
{
    expect_prompt_failure(*state, 1, &no_folder);
    assert_int_equal(rig_job_info(*state, "typo").attempts, 200);
}

static void a_mistake_fails_promptly_on_two_hosts(void **state)
{
    expect_prompt_failure(*state, 2, &no_folder);
}

static void a_mistake_fails_promptly_on_many_hosts(void **state)
{
    expect_prompt_failure(*state, 40, &no_folder);
}

static void a_command_that_fails_at_once_everywhere_runs_once(void **state)
{
    expect_prompt_failure(*state, 3, &quick_exit);
    assert_int_equal(rig_job_info(*state, "typo").attempts, 200);
}

static void only_the_bad_items_fail(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 3);
    struct world world = { &no_folder, .bad_workers = 1, .bad_tasks = 50 };
    rig->task_ms = 100;
    rig_job(rig, "work", "array = 1-200");
    live(rig, &world, 5 * SECOND_MS);
    assert_int_equal(tasks_in(rig, STATE_FAILED), 50);
    assert_int_equal(tasks_in(rig, STATE_DONE), 150);
}

static void a_mistake_does_not_buy_blocks_for_ever(void **state)
{
    struct rig *rig = *state;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", "provider = slurm\nmax_blocks = 3");
    rig_job(rig, "typo", "array = 1-200");
    live(rig, &(struct world){ &no_folder, .bad_tasks = 200 }, 10 * SECOND_MS);
    assert_int_equal(tasks_in(rig, STATE_FAILED), 200);
    rig_pass(rig, HOUR_MS);
    assert_in_range(rig->blocks, 1, 3);
}

static void a_task_fails_once_the_host_that_it_waited_for_has_gone(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 2);
    rig_job(rig, "long", "cpus = 4\nrerun = no\n[require]\nhost = h2");
    rig_job(rig, "typo", "");
    live(rig, &(struct world){ &no_folder, .bad_workers = 1 }, 5 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "typo").state, STATE_QUEUED);
    core_worker_gone(rig->core, rig->now_ms, 2, DEPARTURE_KILLED);
    rig_pass(rig, 2 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "typo").reason, REASON_START);
}

static void a_shortage_is_waited_out_on_the_only_host(void **state)
{
    struct rig *rig = *state;
    join_hosts(rig, 1);
    struct world world = { &shortage, .bad_workers = 1 };
    rig_job(rig, "work", "array = 1-20\nrerun = no");
    live(rig, &world, 5 * MINUTE_MS);
    assert_in_range(world.failures, 5, 30);
    assert_says(rig_why_job(rig, "work"), "wait that out, and use no retries: cannot fork");
    rig_pass(rig, 2 * MINUTE_MS);
    assert_int_equal(tasks_in(rig, STATE_RUNNING), 4);
    assert_null(strstr(rig_why_site(rig, "hand"), "short of"));
    assert_int_equal(tasks_in(rig, STATE_FAILED), 0);
}

static void a_retry_prefers_another_host_but_does_not_insist(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 1;
    join_hosts(rig, 2);
    rig_job(rig, "flaky", "retries = 2");
    rig_pass(rig, MINUTE_MS);
    uint32_t first = rig->running.items[0].worker;
    rig_end_attempt(rig, 0, REASON_EXIT);
    uint32_t second = rig->running.items[0].worker;
    assert_int_not_equal(first, second);
    rig_job(rig, "long", "");
    rig_pass(rig, MINUTE_MS);
    rig_end_attempt(rig, 0, REASON_EXIT);
    assert_says(rig_why_job(rig, "flaky"), "its retry prefers another host");
    rig_pass(rig, 11 * SECOND_MS);
    assert_int_equal(rig->running.count, 2);
    assert_int_equal(rig->running.items[1].worker, second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_host_without_the_folder_costs_no_task),
        RIG_TEST(a_host_without_an_input_costs_no_task),
        RIG_TEST(a_shell_that_finds_no_program_costs_no_task),
        RIG_TEST(a_host_that_fails_everything_at_once_costs_no_task),
        RIG_TEST(twenty_bad_hosts_cost_no_task),
        RIG_TEST(a_bad_host_with_many_workers_costs_no_task),
        RIG_TEST(what_may_have_run_is_not_rerun_against_its_word),
        RIG_TEST(plain_jobs_wait_for_a_host_that_is_busy),
        RIG_TEST(tasks_wait_for_a_block_that_is_queued),
        RIG_TEST(tasks_wait_for_another_site_when_a_whole_site_fails_them),
        RIG_TEST(a_mistake_fails_promptly_on_one_host),
        RIG_TEST(a_mistake_fails_promptly_on_two_hosts),
        RIG_TEST(a_mistake_fails_promptly_on_many_hosts),
        RIG_TEST(a_command_that_fails_at_once_everywhere_runs_once),
        RIG_TEST(only_the_bad_items_fail),
        RIG_TEST(a_mistake_does_not_buy_blocks_for_ever),
        RIG_TEST(a_task_fails_once_the_host_that_it_waited_for_has_gone),
        RIG_TEST(a_shortage_is_waited_out_on_the_only_host),
        RIG_TEST(a_retry_prefers_another_host_but_does_not_insist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
