/*
 * Each write of a workload is failed in turn, or is the moment of a crash or a power cut. After a
 * restart the journal must hold exactly the commits that it acknowledged.
 */
#include "tests/unit/failing_disk.h"
#include "tests/unit/scratch_journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define STEPS 6
#define DATA_BYTES (20 * KIB)

struct workload {
    struct writes steps[STEPS];
    char *after[STEPS + 1]; /* the description after so many steps */
    char *data;
    struct buf list;
};

struct progress {
    int committed, synced;
    bool was_refused;
};

static void step_submit(struct workload *load, struct writes *writes, uint64_t run)
{
    struct source source = plain_source(run, "list");
    source.suffix = SUFFIX_CMDS;
    source.text = buf_bytes(&load->list);
    source.item_count = 200;
    writes_put_source(writes, &source, NULL, NULL);
    writes_put_record(writes, &(struct record){ RECORD_RUN, run, 0, { load->data, 50 } });
}

static void step_run(struct workload *load, struct writes *writes, struct attempt_id id)
{
    writes_begin_attempt(writes, id);
    writes_put_output(writes, id, STREAM_STDOUT, 0, (struct bytes){ load->data + id.number, 9000 });
    writes_put_output(writes, id, STREAM_STDERR, 0, bytes_of("small"));
    writes_put_report(writes, &(struct attempt_report){ .id = id, .state = STATE_DONE });
    writes_put_record(writes,
                      &(struct record){ RECORD_PAGE, id.run, 0, { load->data + id.number, 5000 } });
    writes_put_log(writes, LOG_EVENTS, id.number, bytes_of("ran"), id.number);
}

static void workload_make(struct workload *load, struct scratch *scratch)
{
    *load = (struct workload){ .data = pattern_new(DATA_BYTES, 0) };
    for (int i = 0; i < 200; i++)
        buf_printf(&load->list, "echo %0100d\n", i); /* enough for a pack */
    step_submit(load, &load->steps[0], run_first(1));
    step_run(load, &load->steps[1], (struct attempt_id){ run_first(1), 0, 1 });
    step_submit(load, &load->steps[2], run_first(2));
    step_run(load, &load->steps[2], (struct attempt_id){ run_first(2), 1, 1 });
    step_run(load, &load->steps[3], (struct attempt_id){ run_first(2), 1, 2 });
    writes_remove_job(&load->steps[4], 1);
    step_submit(load, &load->steps[5], run_first(2) + 1);
    scratch_open(scratch);
    for (int done = 0; done <= STEPS; done++) {
        load->after[done] = journal_describe(scratch->journal);
        if (done < STEPS)
            assert_int_equal(journal_commit(scratch->journal, &load->steps[done]), 0);
    }
}

static void workload_free(struct workload *load)
{
    for (int i = 0; i < STEPS; i++)
        writes_free(&load->steps[i]);
    for (int i = 0; i <= STEPS; i++)
        free(load->after[i]);
    buf_free(&load->list);
    free(load->data);
}

/* A failure must name the disk's errno, never damage. */
static bool succeeds(int status, const struct error *error, struct progress *progress)
{
    if (status < 0 && status != -failing_disk.error)
        fail_msg("write %d: %s", failing_disk.fail_at, error->text);
    progress->was_refused |= status < 0;
    return status >= 0;
}

/* Goes on after a failure, as the store does, for as long as trying again helps. */
static void workload_play(struct workload *load, const char *path, struct progress *progress)
{
    struct journal *journal;
    struct error error;
    if (!succeeds(journal_open(path, "/mnt/q", &journal, &error), &error, progress))
        return;
    const struct error *why = journal_error(journal);
    for (int failures = 0; progress->committed < STEPS && failures < 2;) {
        if (!succeeds(journal_commit(journal, &load->steps[progress->committed]), why, progress)) {
            failures++;
            continue;
        }
        if (++progress->committed % 2 == 0 && succeeds(journal_sync(journal), why, progress))
            progress->synced = progress->committed;
        for (int more = 1; more > 0 && progress->committed >= 5;)
            succeeds(more = journal_tidy(journal), why, progress);
    }
    if (succeeds(journal_close(journal, &error), &error, progress))
        progress->synced = progress->committed;
}

/* Restarts, finds from least to most steps there, and finishes the workload. */
static void assert_recovers(struct workload *load, struct scratch *scratch, int least, int most)
{
    int fail_at = failing_disk.fail_at;
    failing_disk_mend();
    scratch_open(scratch);
    char *found = journal_describe(scratch->journal);
    int done = least;
    while (done <= most && strcmp(found, load->after[done]) != 0)
        done++;
    if (done > most)
        fail_msg("write %d: expected%s\nbut found%s", fail_at, load->after[least], found);
    free(found);
    for (; done < STEPS; done++)
        assert_int_equal(journal_commit(scratch->journal, &load->steps[done]), 0);
    scratch_tidy(scratch);
    found = journal_describe(scratch->journal);
    assert_string_equal(found, load->after[STEPS]);
    free(found);
}

static void fail_each_write(struct scratch *scratch, struct failing_disk plan, bool cut_power)
{
    struct workload load;
    workload_make(&load, scratch);
    int refusals = 0;
    for (bool has_failed = true; has_failed;) {
        struct progress progress = { 0 };
        scratch_empty(scratch);
        plan.fail_at++;
        failing_disk = plan;
        workload_play(&load, scratch->state, &progress);
        has_failed = failing_disk.writes >= plan.fail_at;
        refusals += progress.was_refused;
        if (cut_power)
            failing_disk_cut_power(scratch->state);
        bool may_lose = cut_power || (plan.drops && !plan.recovers);
        assert_recovers(&load, scratch, may_lose ? progress.synced : progress.committed,
                        progress.committed);
    }
    print_message("%d writes failed in turn\n", plan.fail_at - 1);
    assert_true(refusals > (plan.only_syncs ? 5 : 20));
    workload_free(&load);
}

static void a_write_that_fails_once_loses_nothing(void **state)
{
    fail_each_write(*state, (struct failing_disk){ .error = EIO, .recovers = true }, false);
}

/* Nothing at all reaches the disk after the torn write, which is also what a crash leaves. */
static void a_disk_that_fills_in_mid_write_loses_nothing(void **state)
{
    fail_each_write(*state, (struct failing_disk){ .error = ENOSPC, .tears = true }, false);
}

static void a_power_cut_loses_nothing_that_was_synced(void **state)
{
    fail_each_write(*state, (struct failing_disk){ .error = EDQUOT, .has_cache = true }, true);
}

static void a_sync_that_drops_its_data_once_loses_nothing(void **state)
{
    fail_each_write(*state,
                    (struct failing_disk){
                        .error = EDQUOT, .only_syncs = true, .drops = true, .recovers = true },
                    false);
}

static void syncs_that_drop_their_data_to_the_end_lose_nothing_that_was_synced(void **state)
{
    fail_each_write(
        *state, (struct failing_disk){ .error = EDQUOT, .only_syncs = true, .drops = true }, false);
}

static char *describe_after_opening(struct scratch *scratch)
{
    scratch_open(scratch);
    char *found = journal_describe(scratch->journal);
    scratch_close(scratch);
    return found;
}

static void a_migration_that_is_killed_at_any_write_loses_nothing(void **state)
{
    struct scratch *scratch = *state;
    char *kept = realpath("tests/states/format-1-busy", NULL), *whole = NULL;
    assert_non_null(kept);
    char *copy = xasprintf("rm -r ./*; cp -R '%s'/. .", kept);
    failing_disk = (struct failing_disk){ 0 };
    free(describe_after_opening(scratch));
    int kills = 0;
    for (int at = 0; at <= kills + 1; at++) { /* the first round is left alone */
        scratch_shell(scratch, copy);
        pid_t child = fork();
        if (!child) {
            failing_disk = (struct failing_disk){ .fail_at = at, .kills = true };
            scratch_open(scratch);
            _exit(0);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        kills += status != 0;
        char *found = describe_after_opening(scratch);
        whole = whole ?: xstrdup(found);
        assert_string_equal(found, whole);
        free(found);
    }
    assert_true(kills > 20);
    assert_non_null(strstr(whole, " spooled "));
    free(whole);
    free(copy);
    free(kept);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_write_that_fails_once_loses_nothing),
        SCRATCH_TEST(a_disk_that_fills_in_mid_write_loses_nothing),
        SCRATCH_TEST(a_power_cut_loses_nothing_that_was_synced),
        SCRATCH_TEST(a_sync_that_drops_its_data_once_loses_nothing),
        SCRATCH_TEST(syncs_that_drop_their_data_to_the_end_lose_nothing_that_was_synced),
        SCRATCH_TEST(a_migration_that_is_killed_at_any_write_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
