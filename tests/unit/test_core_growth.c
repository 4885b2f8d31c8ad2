/* memory and walltime as LOW..HIGH, in the core. */
#include "tests/unit/rig.h"

#include <string.h>

/* One task runs at a time, on a node with 48G. */
static struct rig *one_slot(void **state, const char *keys)
{
    struct rig *rig = *state;
    rig->node = (struct node_size){ .cpus = 1, .memory_bytes = 48 * GIB };
    rig->prompt_site = "box";
    rig_site(rig, "box", "provider = local\ncpus_per_node = 1\nmemory_per_node = 48G");
    rig_job(rig, "j", keys);
    rig_pass(rig, 5 * SECOND_MS);
    return rig;
}

static int64_t running_gib(const struct rig *rig)
{
    assert_int_equal(rig->running.count, 1);
    struct attempt_id id = rig->running.items->id;
    return core_task_needs(rig->core, id.run, id.task)->size.memory_bytes / GIB;
}

static void end_using(struct rig *rig, int64_t gib)
{
    rig_end_attempt_as(rig, 0, (struct outcome){ .usage.max_rss_bytes = gib * GIB });
}

static void it_doubles_up_to_the_top_and_only_then_uses_retries(void **state)
{
    struct rig *rig = one_slot(state, "memory = 4G..20G\nretries = 1");
    static const int expected[] = { 4, 8, 16, 20, 20 };
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_int_equal(running_gib(rig), expected[i]);
        rig_end_attempt(rig, 0, REASON_MEMORY);
    }
    assert_int_equal(rig_job_info(rig, "j").state, STATE_FAILED);
    assert_says(rig_why_job(rig, "j"), "has grown to 20G, the top of its range");
}

static void it_tries_the_largest_node_before_it_waits_for_a_larger(void **state)
{
    struct rig *rig = one_slot(state, "memory = 32G..1T");
    rig_end_attempt(rig, 0, REASON_MEMORY);
    assert_in_range(running_gib(rig), 47, 48);
    rig_end_attempt(rig, 0, REASON_MEMORY);
    assert_int_equal(rig_job_info(rig, "j").state, STATE_QUEUED);
    assert_says(rig_why_job(rig, "j"), "No site can run it");
    assert_says(rig_why_job(rig, "j"), "Its memory of 32G..1T has grown to 9");
}

static void others_start_from_what_has_succeeded(void **state)
{
    struct rig *rig = one_slot(state, "memory = 4G..16G\narray = 1-100");
    for (int i = 0; i < 3; i++)
        rig_end_attempt(rig, 0, REASON_MEMORY);
    assert_int_equal(running_gib(rig), 4);
    rig_end_attempt(rig, 0, REASON_MEMORY);
    end_using(rig, 7);
    for (int i = 0; i < 40; i++) {
        assert_int_equal(running_gib(rig), 8);
        end_using(rig, i == 7 ? 6 : 1);
    }
    assert_int_equal(running_gib(rig), 4);
}

static void a_block_that_is_ended_for_memory_grows_its_tasks(void **state)
{
    struct rig *rig = *state;
    rig->node = (struct node_size){ .cpus = 2, .memory_bytes = 48 * GIB };
    rig_site(rig, "hpc", "provider = slurm\ncpus_per_node = 2");
    rig_job(rig, "j", "memory = 4G..16G\nwalltime = 1h");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    assert_int_equal(running_gib(rig), 4);
    rig_tell(rig, 1, (struct block_news){ BATCH_GONE, .cause = CAUSE_OUT_OF_MEMORY });
    assert_says(rig_why_job(rig, "j"), "has grown to 8G");
    assert_null(strstr(rig_why_job(rig, "j"), "lost its worker"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(it_doubles_up_to_the_top_and_only_then_uses_retries),
        RIG_TEST(it_tries_the_largest_node_before_it_waits_for_a_larger),
        RIG_TEST(others_start_from_what_has_succeeded),
        RIG_TEST(a_block_that_is_ended_for_memory_grows_its_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
