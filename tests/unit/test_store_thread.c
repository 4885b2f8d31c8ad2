/* The store on a loop: the order of its answers, and what it does while the disk fails. */
#include "tests/unit/failing_disk.h"
#include "tests/unit/scratch_journal.h"

#include <uv.h>

#define DEADLINE_MS (60 * SECOND_MS)

static struct rig {
    struct scratch *scratch;
    uv_loop_t loop;
    uv_timer_t tick;
    struct store *store;
    struct buf heard;
} rig;

#define AWAIT(condition)                                                                        \
    for (uint64_t began_ms = uv_now(&rig.loop); !(condition); uv_run(&rig.loop, UV_RUN_ONCE)) { \
        if (uv_now(&rig.loop) - began_ms > DEADLINE_MS)                                         \
            fail_msg("never %s; heard: %s", #condition, buf_text(&rig.heard));                  \
    }

static void hear(void *context, int status, const struct error *error)
{
    char name[64];
    buf_printf(&rig.heard, "%s%s%s ", (const char *)context, status ? ":" : "",
               status ? uv_err_name_r(status, name, sizeof name) : "");
    assert_true(!status || error->text[0]);
}

static void hear_trouble(void *context)
{
    struct error error;
    hear(store_trouble(rig.store, NULL) ? "trouble" : "mended", store_trouble(rig.store, &error),
         &error);
}

static void await_heard(const char *expected)
{
    AWAIT(rig.heard.len >= strlen(expected));
    assert_string_equal(buf_text(&rig.heard), expected);
    buf_clear(&rig.heard);
}

static void do_nothing(uv_timer_t *timer)
{
}

static void rig_start(struct scratch *scratch)
{
    failing_disk = (struct failing_disk){ .error = EIO };
    scratch_open(scratch);
    rig = (struct rig){ .scratch = scratch };
    uv_loop_init(&rig.loop);
    uv_timer_init(&rig.loop, &rig.tick);
    uv_timer_start(&rig.tick, do_nothing, 20, 20);
    rig.store = store_start(&rig.loop, scratch->journal, hear_trouble, NULL);
    scratch->journal = NULL;
}

/* Stops the store, and gives what the next mount finds. */
static char *rig_stop(const char *expected)
{
    store_stop(rig.store, hear, "stopped");
    await_heard(expected);
    uv_close((uv_handle_t *)&rig.tick, NULL);
    uv_run(&rig.loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&rig.loop), 0);
    buf_free(&rig.heard);
    failing_disk_mend();
    scratch_open(rig.scratch);
    return journal_describe(rig.scratch->journal);
}

static void assert_left(char *found, const char *present, const char *absent)
{
    if (!strstr(found, present) || strstr(found, absent))
        fail_msg("expected %s and no %s in:%s", present, absent, found);
    free(found);
}

static void submit(uint32_t job, char *name)
{
    struct source source = plain_source(run_first(job), name);
    writes_put_source(store_writes(rig.store), &source, hear, name);
}

static void put_site_record(void)
{
    writes_put_record(store_writes(rig.store),
                      &(struct record){ RECORD_SITE, 1, 0, bytes_of("s") });
}

static int read_first_job(void *context, struct journal *journal)
{
    struct buf text = { 0 };
    int status = journal_read_text(journal, run_first(1), 0, 99, &text);
    buf_free(&text);
    return status;
}

static void answers_come_in_order_after_the_flush(void **state)
{
    rig_start(*state);
    submit(1, "a");
    store_then(rig.store, STORE_SYNCED, NULL, hear, "synced");
    submit(2, "b");
    store_then(rig.store, STORE_COMMITTED, read_first_job, hear, "read");
    store_read(rig.store, read_first_job, hear, "early");
    await_heard("early:ENOENT ");
    store_flush(rig.store);
    store_read(rig.store, read_first_job, hear, "late");
    await_heard("a synced b read late ");
    submit(3, "c");
    assert_left(rig_stop("c stopped "), "source 3000001 c", "record");
}

static void a_commit_is_synced_unasked_and_the_census_follows(void **state)
{
    struct scratch *scratch = *state;
    struct state_glance glance;
    struct error error;
    rig_start(scratch);
    put_site_record();
    store_then(rig.store, STORE_SYNCED_LATER, NULL, hear, "later");
    store_then(rig.store, STORE_COMMITTED, NULL, hear, "now");
    store_flush(rig.store);
    await_heard("now later ");
    store_set_census(rig.store, (uint64_t[STATE_COUNT]){ [STATE_HELD] = 2, [STATE_DONE] = 31 });
    store_flush(rig.store);
    AWAIT(!state_glance(scratch->state, &glance, &error) && glance.jobs[STATE_DONE] == 31);
    assert_true(glance.jobs[STATE_HELD] == 2 && glance.jobs[STATE_FAILED] == 0);
    assert_left(rig_stop("stopped "), "record 2 1", "source");
}

static int read_until_first_job(void *context, struct journal *journal)
{
    return read_first_job(context, journal) ? STORE_AGAIN : 0;
}

static void a_long_read_lets_commits_through(void **state)
{
    rig_start(*state);
    store_read(rig.store, read_until_first_job, hear, "long");
    store_read(rig.store, NULL, hear, "short");
    await_heard("short ");
    submit(1, "a");
    store_flush(rig.store);
    await_heard("a long ");
    writes_remove_job(store_writes(rig.store), 1);
    store_flush(rig.store);
    store_read(rig.store, read_until_first_job, hear, "endless");
    assert_left(rig_stop("endless:ECANCELED stopped "), "", "source");
}

static void fail_and_mend(struct scratch *scratch, bool only_syncs)
{
    rig_start(scratch);
    failing_disk.only_syncs = failing_disk.drops = only_syncs;
    submit(1, "a");
    store_then(rig.store, STORE_SYNCED, NULL, hear, "synced");
    store_flush(rig.store);
    await_heard("a synced ");

    failing_disk.fail_at = 1;
    put_site_record();
    store_then(rig.store, STORE_SYNCED, NULL, hear, "kept");
    store_flush(rig.store);
    await_heard("trouble:EIO ");
    submit(2, "b");
    store_then(rig.store, STORE_COMMITTED, NULL, hear, "behind");
    store_flush(rig.store);
    store_read(rig.store, read_first_job, hear, "read");
    await_heard("b:EIO read ");

    failing_disk.fail_at = 0;
    await_heard("mended kept behind ");
    assert_left(rig_stop("stopped "), "record 2 1", "source 2000001");
}

static void failing_writes_refuse_submissions_and_keep_the_rest(void **state)
{
    fail_and_mend(*state, false);
}

static void failing_syncs_do_the_same(void **state)
{
    fail_and_mend(*state, true);
}

static void stopping_on_a_failing_disk_answers_everyone(void **state)
{
    rig_start(*state);
    failing_disk.fail_at = 1;
    put_site_record();
    store_then(rig.store, STORE_COMMITTED, NULL, hear, "waiter");
    store_flush(rig.store);
    await_heard("trouble:EIO ");
    submit(1, "a");
    assert_left(rig_stop("a:EIO waiter:EIO stopped:EIO "), "", "source");
}

static bool is_over_quota(void)
{
    return scratch_disk_bytes(rig.scratch) >= 3 * MIB;
}

static void put_output(uint32_t job, size_t len)
{
    char *data = pattern_new(len, job);
    writes_put_output(store_writes(rig.store), (struct attempt_id){ run_first(job), 0, 1 },
                      STREAM_STDOUT, 0, (struct bytes){ data, len });
    free(data);
}

/* The removal is behind output that does not fit, and needs room itself. */
static void removing_a_job_ends_a_full_disk(void **state)
{
    struct scratch *scratch = *state;
    rig_start(scratch);
    submit(1, "big");
    submit(2, "late");
    put_output(1, 5 * MIB / 2);
    store_then(rig.store, STORE_SYNCED_LATER, NULL, hear, "synced");
    store_flush(rig.store);
    await_heard("big late synced ");
    AWAIT(is_over_quota()); /* once the reserve has been made */

    failing_disk.is_full = is_over_quota;
    put_output(2, MIB);
    store_then(rig.store, STORE_COMMITTED, NULL, hear, "kept");
    store_flush(rig.store);
    await_heard("trouble:ENOSPC ");
    writes_remove_job(store_writes(rig.store), 1);
    store_flush(rig.store);
    await_heard("mended kept ");
    assert_left(rig_stop("stopped "), " 1048576:", "big");
}

/* What the failed sync has dropped must fit again before even a removal can be committed. */
static void removing_a_job_ends_a_quota_that_fails_syncs(void **state)
{
    rig_start(*state);
    submit(1, "big");
    submit(2, "late");
    put_output(1, 2 * MIB);
    store_then(rig.store, STORE_SYNCED, NULL, hear, "synced");
    store_flush(rig.store);
    await_heard("big late synced ");

    failing_disk.error = EDQUOT;
    failing_disk.drops = true;
    failing_disk.is_full = is_over_quota;
    put_output(2, 3 * MIB / 2);
    store_then(rig.store, STORE_SYNCED, NULL, hear, "kept");
    store_flush(rig.store);
    AWAIT(store_trouble(rig.store, NULL) == -EDQUOT);
    buf_clear(&rig.heard);
    writes_remove_job(store_writes(rig.store), 1);
    store_flush(rig.store);
    await_heard("mended kept ");
    assert_left(rig_stop("stopped "), " 1572864:", "big");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(answers_come_in_order_after_the_flush),
        SCRATCH_TEST(a_commit_is_synced_unasked_and_the_census_follows),
        SCRATCH_TEST(a_long_read_lets_commits_through),
        SCRATCH_TEST(failing_writes_refuse_submissions_and_keep_the_rest),
        SCRATCH_TEST(failing_syncs_do_the_same),
        SCRATCH_TEST(removing_a_job_ends_a_full_disk),
        SCRATCH_TEST(removing_a_job_ends_a_quota_that_fails_syncs),
        SCRATCH_TEST(stopping_on_a_failing_disk_answers_everyone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
