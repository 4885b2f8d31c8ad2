/* The store on a loop: the order of its answers, and what it does while the disk fails. */
#include "tests/unit/failing_disk.h"
#include "tests/unit/scratch_journal.h"

#include <uv.h>

#include "sched/store/journal.h"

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
    if (!scratch->journal)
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

/* Leaves a sync stalled, with a second job and its output committed since it began. */
static void commit_beside_a_sync(struct scratch *scratch)
{
    scratch_open(scratch);
    scratch->journal->is_ahead = true;
    generation_advance(scratch->journal); /* since a log's first commit syncs its header */
    assert_int_equal(journal_sync(scratch->journal), 0);
    rig_start(scratch);
    failing_disk.only_syncs = failing_disk.drops = true;
    failing_disk.stalls_syncs = true;
    submit(1, "a");
    put_output(1, 3 * MIB);
    store_then(rig.store, STORE_SYNCED_LATER, NULL, hear, "first");
    store_flush(rig.store);
    AWAIT(failing_disk.has_stalled);
    submit(2, "b");
    put_output(2, 7000);
    store_then(rig.store, STORE_SYNCED_LATER, NULL, hear, "second");
    store_then(rig.store, STORE_COMMITTED, read_first_job, hear, "read");
    store_flush(rig.store);
    await_heard("a b read ");
}

static void assert_both_outputs(char *found)
{
    assert_non_null(strstr(found, " 3145728:"));
    assert_left(found, " 7000:", "record");
}

static void commits_go_on_while_a_sync_stalls(void **state)
{
    commit_beside_a_sync(*state);
    failing_disk.stalls_syncs = false;
    await_heard("first second ");
    assert_both_outputs(rig_stop("stopped "));
}

/* That of the pack, of its folder, or of the log. */
static void a_sync_that_drops_what_came_meanwhile_loses_nothing(void **state)
{
    for (int failing = 1; failing <= 3; failing++) {
        scratch_empty(*state);
        commit_beside_a_sync(*state);
        failing_disk.recovers = true;
        failing_disk.fail_at = failing_disk.writes + failing;
        failing_disk.stalls_syncs = false;
        await_heard("first second ");
        assert_both_outputs(rig_stop("stopped "));
    }
}

static bool has_heard(const char *word)
{
    return strstr(buf_text(&rig.heard), word);
}

static void a_sync_vouches_only_for_what_came_before_it(void **state)
{
    commit_beside_a_sync(*state);
    failing_disk.fail_at = failing_disk.writes + 4; /* after the pack, its folder and the log */
    failing_disk.stalls_syncs = false;
    AWAIT(has_heard("first ") && has_heard("trouble:EIO "));
    assert_false(has_heard("second "));
    scratch_shell(*state, "grep -qa HOME journal.db-wal"); /* only the second is withdrawn */
    failing_disk.fail_at = 0;
    AWAIT(has_heard("mended ") && has_heard("second "));
    buf_clear(&rig.heard);
    assert_both_outputs(rig_stop("stopped "));
}

static void a_commit_is_one_write_and_one_for_all_its_output(void **state)
{
    struct scratch *scratch = *state;
    char *data = pattern_new(300 * KIB, 0);
    failing_disk = (struct failing_disk){ 0 };
    scratch_open(scratch);
    for (uint32_t jobs = 1; jobs <= 101; jobs += 100) { /* the first begins the log */
        failing_disk.writes = 0;
        for (uint32_t job = 1; job <= jobs; job++) {
            struct source source = plain_source(run_first(job) + jobs, "job");
            source.text = (struct bytes){ data, 5000 };
            writes_put_source(&scratch->writes, &source, NULL, NULL);
            writes_put_output(&scratch->writes, (struct attempt_id){ source.run, 0, 1 },
                              STREAM_STDOUT, 0, (struct bytes){ data, job * 3000 });
        }
        scratch_commit(scratch);
    }
    assert_int_equal(failing_disk.writes, 2);
    free(data);
}

static int count_commits(void *count, struct journal *journal)
{
    *(int64_t *)count = (int64_t)journal->commits - journal->generation; /* each has its own */
    return 0;
}

#define SERIES 10

/* As the service and a writer do: the job's record follows, and then the next file. */
static void series_go_on(void *context, int status, const struct error *error)
{
    uint32_t *job = context;
    put_site_record();
    store_flush(rig.store);
    usleep(1000);
    struct source source = plain_source(run_first(++*job), "job");
    if (*job <= SERIES)
        writes_put_source(store_writes(rig.store), &source, series_go_on, job);
    store_flush(rig.store);
}

static void records_go_with_the_next_file_of_a_series(void **state)
{
    rig_start(*state);
    failing_disk.write_us = 50000;
    static uint32_t job;
    series_go_on(&job, 0, NULL);
    AWAIT(job > SERIES);
    int64_t commits = 0;
    store_then(rig.store, STORE_COMMITTED, count_commits, NULL, &commits);
    store_then(rig.store, STORE_COMMITTED, NULL, hear, "counted");
    store_flush(rig.store);
    await_heard("counted ");
    failing_disk.write_us = 0;
    assert_in_range(commits, SERIES, 2 * SERIES - 1);
    assert_left(rig_stop("stopped "), "source a000001", "source b000001");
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
        SCRATCH_TEST(commits_go_on_while_a_sync_stalls),
        SCRATCH_TEST(a_sync_that_drops_what_came_meanwhile_loses_nothing),
        SCRATCH_TEST(a_sync_vouches_only_for_what_came_before_it),
        SCRATCH_TEST(a_commit_is_one_write_and_one_for_all_its_output),
        SCRATCH_TEST(records_go_with_the_next_file_of_a_series),
        SCRATCH_TEST(removing_a_job_ends_a_full_disk),
        SCRATCH_TEST(removing_a_job_ends_a_quota_that_fails_syncs),
        SCRATCH_TEST(stopping_on_a_failing_disk_answers_everyone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
