/* When blocks are requested while jobs keep arriving. */
#include "tests/unit/rig.h"

#include <stdio.h>
#include <string.h>

#define SITE "provider = slurm\ncpus_per_node = 2\n"

static void jobs_keep_arriving(struct rig *rig, const char *site, const char *keys)
{
    rig_site(rig, "hpc", site);
    rig_pass(rig, SECOND_MS);
    for (int i = 0; i < 50; i++) {
        struct word name;
        snprintf(name.text, sizeof name.text, "j%d", i);
        rig_job(rig, name.text, keys);
        rig_pass(rig, 10);
    }
}

static void one_block_goes_ahead_once_the_site_would_be_full(void **state)
{
    struct rig *rig = *state;
    jobs_keep_arriving(rig, SITE "max_blocks = 4", "walltime = 10m");
    assert_int_equal(rig->blocks, 1);
    rig_requests(rig);
    assert_int_equal(rig->blocks, 4);
}

static void expect_none_ahead(struct rig *rig, const char *site, const char *keys)
{
    jobs_keep_arriving(rig, site, keys);
    assert_int_equal(rig->blocks, 0);
    assert_string_not_equal(rig_requests(rig), "");
}

static void none_does_while_more_jobs_would_widen_the_request(void **state)
{
    expect_none_ahead(*state, SITE "max_blocks = 40", "walltime = 10m");
}

static void none_does_where_each_block_counts(void **state)
{
    expect_none_ahead(*state, SITE "max_blocks = 2", "walltime = 10m");
}

static void none_does_for_long_tasks(void **state)
{
    expect_none_ahead(*state, SITE "max_blocks = 4", "walltime = 1h");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(one_block_goes_ahead_once_the_site_would_be_full),
        RIG_TEST(none_does_while_more_jobs_would_widen_the_request),
        RIG_TEST(none_does_where_each_block_counts),
        RIG_TEST(none_does_for_long_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
