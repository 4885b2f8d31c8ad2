/* The sentences of `why` for states that are hard to hold still on a real mount. */
#include "tests/unit/rig.h"

#include <string.h>

#define SLURM "provider = slurm\ncpus_per_node = 4\n"

typedef void explain_fn(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out);

static const char *why(struct rig *rig, explain_fn *explain, uint32_t id)
{
    buf_clear(&rig->text);
    explain(rig->core, rig->now_ms, id, &rig->text);
    return buf_text(&rig->text);
}

static const char *bottleneck(struct rig *rig)
{
    buf_clear(&rig->text);
    core_explain_bottleneck(rig->core, rig->now_ms, &rig->text);
    return buf_text(&rig->text);
}

static void start_one_block(struct rig *rig, const char *site, const char *keys)
{
    rig_site(rig, "hpc", site);
    rig_job(rig, "work", keys);
    rig_requests(rig);
    rig_start_block(rig, 1, SECOND_MS);
}

static void a_block_is_followed_from_the_queue_to_its_release(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "queue = day\nidle_timeout = 2m");
    rig_job(rig, "work", "walltime = 10m");
    rig_requests(rig);
    core_block_update(rig->core, rig->now_ms, 1,
                      &(struct block_news){ .state = BATCH_QUEUED, "4711", "Priority" });
    rig_pass(rig, 2 * MINUTE_MS);
    assert_says(rig_why_job(rig, "work"), "Block 1 of site hpc (slurm job 4711) has been queued "
                                          "for 2m");
    assert_says(rig_why_job(rig, "work"), "The batch system says:\n    Priority\n");
    assert_says(why(rig, core_explain_block, 1), "1 node of 4 cpus in queue day for 52m");
    assert_says(why(rig, core_explain_block, 1), "replicate_after");
    core_block_update(rig->core, rig->now_ms, 1, &(struct block_news){ .state = BATCH_RUNNING });
    assert_says(rig_why_job(rig, "work"), "no worker has joined yet");
    rig_start_block(rig, 1, 0);
    assert_says(why(rig, core_explain_block, 1), "is running 1 task.\n");
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_pass(rig, 30 * SECOND_MS);
    assert_says(why(rig, core_explain_block, 1), "released in 1m30s (idle_timeout)");
    rig_pass(rig, 2 * MINUTE_MS);
    assert_says(why(rig, core_explain_block, 1), "ago: it had no task for 2m (idle_timeout)");
    core_block_update(rig->core, rig->now_ms, 1,
                      &(struct block_news){ .state = BATCH_GONE, NULL, "COMPLETED" });
    assert_null(strstr(why(rig, core_explain_block, 1), "COMPLETED"));
}

static void an_idle_block_that_is_kept_says_so(void **state)
{
    struct rig *rig = *state;
    start_one_block(rig, SLURM "min_blocks = 1", "hold = yes");
    assert_says(why(rig, core_explain_block, 1), "kept while idle, because min_blocks is 1");
    assert_string_equal(bottleneck(rig),
                        "4 of 4 cpus are idle because nothing is queued; 1 task is held.\n");
}

static void a_block_that_joins_too_late_says_by_how_much(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "work", "walltime = 1h");
    rig_requests(rig);
    rig_start_block(rig, 1, 5 * MINUTE_MS);
    assert_says(rig_why_job(rig, "work"), "its worker took 5m to start");
    assert_says(rig_why_site(rig, "hpc"), "10m is now allowed for start-up");
}

static void overhead_that_leaves_too_little_time_is_shown(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "block_walltime = 1h");
    rig_job(rig, "hour", "walltime = 1h");
    assert_says(rig_why_job(rig, "hour"), "needs 1h; site hpc allows 58m (a block_walltime of 1h, "
                                          "less 2m for startup_time and reserve)");
    rig_site(rig, "hpc", SLURM "max_time = 2m");
    rig_job(rig, "open", "");
    assert_says(rig_why_job(rig, "open"), "needs time to run; site hpc allows 0s (blocks of 2m");
}

static void the_nearest_of_several_queues_is_named(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "[queue fast]\nmax_time = 30m\n[queue long]\nmax_time = 24h");
    rig_job(rig, "week", "walltime = 7d");
    assert_says(rig_why_job(rig, "week"), "needs 7d; queue long of site hpc allows 24h");
    rig_job(rig, "typo", "queue = lung");
    assert_says(rig_why_job(rig, "typo"), "asks for queue lung; site hpc has fast and long");
}

static void a_gpu_site_says_why_it_takes_no_plain_task(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "gpu", SLURM "gpus_per_node = 2");
    rig_job(rig, "work", "");
    assert_says(rig_why_job(rig, "work"),
                "site gpu is asked only for tasks that need GPUs or name");
}

static void the_site_that_will_run_it_comes_first(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "small", SLURM "max_time = 30m");
    rig_site(rig, "big", SLURM);
    rig_job(rig, "work", "walltime = 2h");
    rig_requests(rig);
    assert_says(rig_why_job(rig, "work"), "for 2h.\nBlock 1 of site big");
    assert_says(rig_why_job(rig, "work"), "\nIt needs 2h; site small allows 30m.\n");
}

static void a_task_of_several_nodes_waits_for_room_on_all(void **state)
{
    struct rig *rig = *state;
    start_one_block(rig, SLURM "max_blocks = 1\nnode_granularity = 2", "cpus = 4");
    rig_job(rig, "mpi", "nodes = 2");
    assert_says(rig_why_job(rig, "mpi"), "needs 2 nodes; block 1 of site hpc has room on 1.\n");
    assert_says(bottleneck(rig),
                "4 of 8 cpus are idle and 1 task is queued: job mpi needs 2 nodes");
    assert_says(bottleneck(rig), ", and site hpc has reached its max_blocks of 1.\n");
}

static void the_site_that_made_way_is_not_the_bottleneck(void **state)
{
    struct rig *rig = *state;
    struct site_file local = { core_new_site_id(rig->core), "local",
                               .text = bytes_of("provider = local"), .is_default = true };
    struct error error;
    assert_int_equal(core_site_put(rig->core, rig->now_ms, &local, &error), 0);
    rig->prompt_site = "local";
    rig->task_ms = SECOND_MS;
    rig_job(rig, "hello", "");
    rig_pass(rig, 10 * SECOND_MS);
    assert_says(bottleneck(rig), "4 of 4 cpus are idle");
    rig_site(rig, "hpc", SLURM "max_time = 30m");
    rig_job(rig, "long", "walltime = 2h");
    assert_string_equal(bottleneck(rig), "No worker is up and 1 task is queued: no site can run "
                                         "job long, because it needs 2h; site hpc allows 30m.\n");
}

static void an_array_that_is_at_its_cap_is_the_bottleneck(void **state)
{
    struct rig *rig = *state;
    start_one_block(rig, SLURM, "array = 1-9%2");
    assert_says(rig_why_job(rig, "work"), "the %2 of its array allows 2 at once");
    assert_says(bottleneck(rig), "2 of 4 cpus are idle because 7 tasks are kept back by an array");
}

static void a_worker_that_is_away_and_then_lost(void **state)
{
    struct rig *rig = *state;
    start_one_block(rig, SLURM, "");
    core_worker_away(rig->core, rig->now_ms, 1);
    assert_says(rig_why_job(rig, "work"), "Worker 1 is not connected");
    assert_says(why(rig, core_explain_worker, 1), "within 2m of going (worker_timeout)");
    core_worker_gone(rig->core, rig->now_ms, 1, DEPARTURE_SILENT);
    assert_says(why(rig, core_explain_worker, 1), "nothing was heard from it for 2m");
    assert_says(rig_why_job(rig, "work"), "lost its worker 1 time, which uses no retries");
}

static void a_file_that_may_be_incomplete_says_how_to_go_on(void **state)
{
    struct rig *rig = *state;
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_parse(SUFFIX_JOB, bytes_of("command = x"), NULL, &spec, &error), 0);
    uint64_t run = run_first(core_new_job_id(rig->core));
    core_job_put(rig->core, rig->now_ms,
                 &(struct submission){ .run = run, .name = "cut", .spec = &spec });
    job_spec_free(&spec);
    assert_says(rig_why_job(rig, "cut"), "while its file is being written");
    core_job_close(rig->core, rig->now_ms, run, true);
    assert_says(rig_why_job(rig, "cut"), "may be incomplete: a process that wrote to it died");
    assert_says(rig_why_job(rig, "cut"), "`release`");
}

static void long_lists_and_long_quotations_are_cut(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "last", "after = a, b, c, d, e, f, g, h, i, j, k, l");
    assert_says(rig_why_job(rig, "last"), "job j, which has not been submitted.\n"
                                          "The same goes for 2 more.\n");
    rig_site(rig, "hpc", SLURM);
    rig_job(rig, "work", "");
    rig_requests(rig);
    rig_refuse_block(rig, 1, "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13\n\033[2J14\n\n");
    assert_says(why(rig, core_explain_block, 1), "says:\n    3\n    4\n");
    assert_says(why(rig, core_explain_block, 1), "    13\n     [2J14\nIt was requested");
}

static void a_stopping_mount_starts_nothing(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "work", "");
    core_stop(rig->core, rig->now_ms, false);
    assert_says(rig_why_job(rig, "work"), "waits for the next mount");
    assert_says(bottleneck(rig), "The mount is stopping");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_block_is_followed_from_the_queue_to_its_release),
        RIG_TEST(an_idle_block_that_is_kept_says_so),
        RIG_TEST(a_block_that_joins_too_late_says_by_how_much),
        RIG_TEST(overhead_that_leaves_too_little_time_is_shown),
        RIG_TEST(the_nearest_of_several_queues_is_named),
        RIG_TEST(a_gpu_site_says_why_it_takes_no_plain_task),
        RIG_TEST(the_site_that_will_run_it_comes_first),
        RIG_TEST(a_task_of_several_nodes_waits_for_room_on_all),
        RIG_TEST(the_site_that_made_way_is_not_the_bottleneck),
        RIG_TEST(an_array_that_is_at_its_cap_is_the_bottleneck),
        RIG_TEST(a_worker_that_is_away_and_then_lost),
        RIG_TEST(a_file_that_may_be_incomplete_says_how_to_go_on),
        RIG_TEST(long_lists_and_long_quotations_are_cut),
        RIG_TEST(a_stopping_mount_starts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
