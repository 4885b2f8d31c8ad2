/* Who may open a state directory: the lease, the format's version, and damage. */
#include "tests/unit/scratch_journal.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sched/store/journal.h"

#define FOREIGN_LEASE "printf 'login2\\nanother-boot/1\\n77\\n5\\n/their/q' > lease.9"

static void assert_refused(const struct scratch *scratch, int code, const char *words)
{
    struct journal *journal;
    struct error error;
    assert_int_equal(journal_open(scratch->state, "/other/q", &journal, &error), -code);
    if (!strstr(error.text, words))
        fail_msg("\"%s\" is not in: %s", words, error.text);
}

static struct state_glance glance_at(const struct scratch *scratch)
{
    struct state_glance glance;
    struct error error;
    assert_int_equal(state_glance(scratch->state, &glance, &error), 0);
    return glance;
}

static void fill(struct scratch *scratch)
{
    char *data = pattern_new(4000, 0);
    scratch_open(scratch);
    for (uint32_t job = 1; job <= 500; job++) {
        struct source source = plain_source(run_first(job), "job");
        writes_put_source(&scratch->writes, &source, NULL, NULL);
    }
    writes_put_output(&scratch->writes, (struct attempt_id){ run_first(1), 0, 1 }, STREAM_STDOUT, 0,
                      (struct bytes){ data, 4000 });
    scratch_commit(scratch);
    free(data);
}

static void everything_in_it_is_private(void **state)
{
    struct scratch *scratch = *state;
    fill(scratch);
    assert_int_equal(census_write(scratch->journal->directory, (uint64_t[STATE_COUNT]){ 0 },
                                  scratch->journal->synced_generation),
                     0);
    journal_keep_reserve(scratch->journal);
    scratch_shell(scratch, "test -s journal.db-wal; test ! -e journal.db-shm;"
                           "test -z \"$(find .. -perm /077)\"");
}

static void a_live_holder_is_named(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    struct state_glance glance = glance_at(scratch);
    assert_true(glance.is_mounted && glance.is_local && glance.pid == getpid());
    char *words =
        xasprintf("in use by the mount at /mnt/q (pid %d on host %s)", getpid(), glance.host);
    assert_refused(scratch, EBUSY, words);
    free(words);

    scratch_close(scratch);
    glance = glance_at(scratch);
    assert_false(glance.is_mounted);
    assert_string_equal(glance.mount_path, "/mnt/q");
}

static void a_killed_holder_is_taken_over_before_it_is_reaped(void **state)
{
    struct scratch *scratch = *state;
    pid_t child = fork();
    if (!child) {
        fill(scratch);
        raise(SIGKILL);
    }
    siginfo_t info;
    assert_int_equal(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT), 0);
    assert_false(glance_at(scratch).is_mounted);
    scratch_open(scratch);
    assert_false(journal_is_new(scratch->journal));
    assert_int_equal(waitpid(child, NULL, 0), child);
    scratch_shell(scratch, "test \"$(echo lease.*)\" = lease.2");
}

static void a_holder_on_another_host_is_watched(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    scratch_close(scratch);
    scratch_shell(scratch, FOREIGN_LEASE "; while test ! -e ../stop && touch -c lease.9 2>&-;"
                                         " do test -e format || exit; sleep 0.05; done &");
    struct state_glance glance = glance_at(scratch);
    assert_true(glance.is_mounted && !glance.is_local);
    assert_refused(scratch, EBUSY, "/their/q (pid 77 on host login2)");
    scratch_shell(scratch, "touch ../stop");
    scratch_open(scratch); /* after it has been silent for a whole lease */
}

static void a_holder_whose_clock_is_far_behind_is_not_taken_over(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    scratch_close(scratch);
    scratch_shell(scratch, FOREIGN_LEASE "; renew() { touch -c -d '5 hours ago' lease.9; }; renew;"
                                         " while test -e lease.9 && test ! -e ../stop && renew;"
                                         " do sleep 0.05; done 2>&- &");
    assert_refused(scratch, EBUSY, "/their/q (pid 77 on host login2)");
    scratch_shell(scratch, "touch ../stop");
}

static void a_shortage_of_descriptors_does_not_make_a_holder_dead(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    scratch_shell(scratch, "rm lock"); /* as where locks do not work */
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    int first_free = dup(0);
    close(first_free);
    for (rlim_t spare = 0; spare < 4; spare++) {
        struct journal *journal;
        struct state_glance glance;
        struct error error;
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)first_free + spare, before.rlim_max });
        int opened = journal_open(scratch->state, "/other/q", &journal, &error);
        int glanced = state_glance(scratch->state, &glance, &error);
        setrlimit(RLIMIT_NOFILE, &before);
        assert_true(opened == -EMFILE || opened == -EBUSY);
        assert_true(glanced == -EMFILE || glance.is_mounted);
    }
}

static void a_holder_that_is_long_dead_is_taken_over(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    scratch_close(scratch);
    scratch_shell(scratch, FOREIGN_LEASE "; touch -d '1 hour ago' lease.9");
    assert_false(glance_at(scratch).is_mounted);
    scratch_open(scratch);
    scratch_shell(scratch, "test \"$(echo lease.*)\" = lease.10");
}

static void a_holder_that_was_taken_over_writes_no_more(void **state)
{
    struct scratch *scratch = *state;
    fill(scratch);
    scratch_shell(scratch, FOREIGN_LEASE "; rm lease.1; cp -a . ../before");
    scratch->journal->lease.renewed_ms -= LEASE_EXPIRY_MS;
    writes_remove_job(&scratch->writes, 1);
    assert_int_equal(journal_commit(scratch->journal, &scratch->writes), -ESTALE);
    struct error error;
    assert_int_equal(journal_close(scratch->journal, &error), -ESTALE);
    assert_non_null(strstr(error.text, "taken over by another mount"));
    scratch->journal = NULL;
    scratch_shell(scratch, "diff -r . ../before");
}

static void a_silent_holder_that_still_has_its_lock_is_not_taken_over(void **state)
{
    struct scratch *scratch = *state;
    fill(scratch);
    scratch_shell(scratch, FOREIGN_LEASE "; touch -d '1 hour ago' lease.9");
    assert_refused(scratch, EBUSY, "still locked by the silent mount at /their/q");
    scratch_shell(scratch, "test -e lease.1");
}

static void a_newer_format_is_refused_by_name(void **state)
{
    struct scratch *scratch = *state;
    fill(scratch);
    scratch_close(scratch);
    scratch_shell(scratch, "echo pilotfs state format 99 > format; cp -a . ../before");
    assert_refused(scratch, EPROTO, "has format 99");
    scratch_shell(scratch, "diff -r . ../before");
}

static void damage_is_reported_and_left_alone(void **state)
{
    static const char *const harms[] = {
        "rm journal.db",
        ": > journal.db",
        "echo junk > format",
        "truncate -s -8192 journal.db",
        "yes | head -c 100 | dd of=journal.db conv=notrunc status=none",
    };
    struct scratch *scratch = *state;
    for (size_t i = 0; i < COUNT_OF(harms); i++) {
        fill(scratch);
        scratch_close(scratch);
        scratch_shell(scratch, harms[i]);
        scratch_shell(scratch, "rm -rf ../before; cp -a . ../before");
        assert_refused(scratch, EBADMSG, "pilotfs salvage ");
        scratch_shell(scratch, "find . -type f -empty -name '*-wal' -delete;"
                               "diff -r -x 'lease.*' . ../before");
        scratch_empty(scratch);
    }
}

static void a_log_that_has_lost_synced_commits_is_damage(void **state)
{
    static const char *const harms[] = {
        "rm journal.db-wal",
        "truncate -s 5000 journal.db-wal",
        "truncate -s -5000 journal.db-wal",
        "echo junk | dd of=journal.db-wal conv=notrunc status=none",
        "echo junk | dd of=journal.db-wal conv=notrunc bs=5000 seek=1 status=none",
    };
    struct scratch *scratch = *state;
    for (size_t i = 0; i < COUNT_OF(harms); i++) {
        fill(scratch);
        scratch_close(scratch);
        fill(scratch);
        writes_remove_job(&scratch->writes, 2);
        scratch_commit(scratch);
        generation_advance(scratch->journal);
        assert_int_equal(journal_sync(scratch->journal), 0);
        assert_int_equal(census_write(scratch->journal->directory, (uint64_t[STATE_COUNT]){ 0 },
                                      scratch->journal->synced_generation),
                         0);
        scratch->journal->commits = 0; /* as in a crash, the log is not folded in */
        scratch_close(scratch);
        scratch_shell(scratch, harms[i]);
        scratch_shell(scratch, "touch journal.db-wal; rm -rf ../before; cp -a . ../before");
        assert_refused(scratch, EBADMSG, "lack commits that were synced");
        scratch_shell(scratch, "diff -r -x 'lease.*' . ../before; rm census");
        scratch_open(scratch);
        scratch_empty(scratch);
    }
}

static void a_missing_pack_fails_only_the_reads_that_need_it(void **state)
{
    struct scratch *scratch = *state;
    struct buf out = { 0 };
    fill(scratch);
    scratch_close(scratch);
    scratch_shell(scratch, "rm packs/1");
    fill(scratch);
    scratch_open(scratch);
    assert_int_equal(
        journal_read_joined(scratch->journal, run_first(1), 1, STREAM_STDOUT, 0, 9, &out), 0);
    scratch_close(scratch);
    scratch_shell(scratch, "rm packs/2");
    scratch_open(scratch);
    assert_int_equal(
        journal_read_joined(scratch->journal, run_first(1), 1, STREAM_STDOUT, 0, 9, &out), -EIO);
    assert_non_null(strstr(journal_error(scratch->journal)->text, "a piece of output"));
    assert_int_equal(journal_read_text(scratch->journal, run_first(1), 0, 9, &out), 0);
    buf_free(&out);
}

static void another_folder_is_not_a_state_directory(void **state)
{
    struct scratch *scratch = *state;
    struct state_glance glance;
    struct error error;
    assert_int_equal(state_glance(scratch->root, &glance, &error), -ENOENT);
    assert_int_equal(state_glance(scratch->state, &glance, &error), -ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(everything_in_it_is_private),
        SCRATCH_TEST(a_live_holder_is_named),
        SCRATCH_TEST(a_killed_holder_is_taken_over_before_it_is_reaped),
        SCRATCH_TEST(a_holder_on_another_host_is_watched),
        SCRATCH_TEST(a_holder_whose_clock_is_far_behind_is_not_taken_over),
        SCRATCH_TEST(a_shortage_of_descriptors_does_not_make_a_holder_dead),
        SCRATCH_TEST(a_holder_that_is_long_dead_is_taken_over),
        SCRATCH_TEST(a_holder_that_was_taken_over_writes_no_more),
        SCRATCH_TEST(a_silent_holder_that_still_has_its_lock_is_not_taken_over),
        SCRATCH_TEST(a_newer_format_is_refused_by_name),
        SCRATCH_TEST(damage_is_reported_and_left_alone),
        SCRATCH_TEST(a_log_that_has_lost_synced_commits_is_damage),
        SCRATCH_TEST(a_missing_pack_fails_only_the_reads_that_need_it),
        SCRATCH_TEST(another_folder_is_not_a_state_directory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
