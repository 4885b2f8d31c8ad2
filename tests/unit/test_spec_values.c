/* Durations, sizes, words, array indexes, file names and verbs. */
#include "sched/spec/text.h"
#include "tests/unit/spec_cases.h"

#include <inttypes.h>
#include <stdlib.h>

static void duration_as(const char *text, bool bare_is_minutes, struct buf *out)
{
    int64_t ms;
    struct error error;
    if (!describe_failure(duration_parse(text, bare_is_minutes, &ms, &error), &error, out))
        buf_printf(out, "%" PRId64, ms);
}

static void duration(const char *text, struct buf *out)
{
    duration_as(text, false, out);
}

static void walltime(const char *text, struct buf *out)
{
    duration_as(text, true, out);
}

static void durations_take_units_and_clocks(void **state)
{
    CASES(duration, { "500ms", "500" }, { "90s", "90000" }, { "5 min", "300000" },
          { "1h30m", "5400000" }, { "1 Hour 30 Minutes", "5400000" }, { "2d", "172800000" },
          { "1.1s", "1100" }, { ".5h", "1800000" }, { "0.0001s", "1" }, { "0", "0" },
          { "01:02:03", "3723000" }, { "48:00:00", "172800000" }, { "1-00:00:01", "86401000" });
    CASES(walltime, { "10", "600000" }, { "0.5", "30000" }, { "10s", "10000" });
}

static void unclear_durations_are_refused(void **state)
{
    CASES(duration, { "10", "EINVAL 0: \"10\" needs a unit: write 10s, 10m or 10h" },
          { "1h30", "EINVAL 0: \"1h30\" is not a duration" }, { "1m30m", "EINVAL" },
          { "-5s", "EINVAL" }, { "1,5h", "EINVAL" }, { "5 weeks", "EINVAL" }, { "", "EINVAL" },
          { "1:2:3:4", "EINVAL" }, { "1-2", "EINVAL" }, { "1e3s", "EINVAL" },
          { "99999999999999999999d", "EINVAL 0: \"99999999999999999999d\" is longer than 3650d" },
          { "999999999999999-0:0:0", "EINVAL 0: \"999999999999999-0:0:0\" is longer" });
    CASES(walltime, { "10:00", "EINVAL 0: \"10:00\" is 10 minutes to Slurm and 10 hours to Swift: "
                               "write 10m or 10h" });
}

static void size(const char *text, struct buf *out)
{
    int64_t bytes;
    struct error error;
    if (!describe_failure(size_parse(text, &bytes, &error), &error, out))
        buf_printf(out, "%" PRId64, bytes);
}

static void sizes_are_powers_of_1024(void **state)
{
    CASES(size, { "512", "512" }, { "1k", "1024" }, { "512M", "536870912" }, { "4G", "4294967296" },
          { "4 GB", "4294967296" }, { "1.5GiB", "1610612736" }, { "1T", "1099511627776" },
          { "G", "EINVAL 0: \"G\" is not a size" }, { "4X", "EINVAL" }, { "1,5G", "EINVAL" },
          { "-1G", "EINVAL" }, { "4G4", "EINVAL" }, { "99999999999T", "EINVAL" });
}

static void words(const char *text, struct buf *out)
{
    struct strings list = { 0 };
    struct error error;
    describe_failure(words_split(text, &list, &error), &error, out);
    VEC_FOREACH(word, &list)
        buf_printf(out, "<%s>", *word);
    strings_free(&list);
}

static void words_split_as_in_sh_with_no_expansion(void **state)
{
    CASES(words, { " a\tb  c ", "<a><b><c>" }, { "'a b'\"c d\" e\\ f", "<a bc d><e f>" },
          { "'' \"\"", "<><>" }, { "$(x) * ~ a#b # c", "<$(x)><*><~><a#b>" },
          { "'\\n' \"\\n\\\"\"", "<\\n><\\n\">" }, { "a 'b", "EINVAL 0: a ' quote is not closed" });
}

/* Also checks that finding an index is the inverse of asking for one. */
static void array(const char *text, struct buf *out)
{
    struct indexes indexes = { 0 };
    struct error error;
    int limit = 0;
    bool failed = describe_failure(indexes_parse(text, &indexes, &limit, &error), &error, out);
    for (uint32_t task = 0, found; !failed && task < indexes_size(&indexes); task++) {
        int64_t index = indexes_at(&indexes, task);
        buf_printf(out, " %" PRId64, index);
        assert_true(indexes_find(&indexes, index, &found));
        assert_int_equal(found, task);
        if (task == 0 || indexes_at(&indexes, task - 1) != index - 1)
            assert_false(indexes_find(&indexes, index - 1, &found));
    }
    describe_number(out, "limit", limit, 0);
    free(indexes.items);
}

static void array_indexes_are_sorted_and_distinct(void **state)
{
    CASES(array, { "7", "7" }, { "1-4", "1 2 3 4" }, { "0-12:5", "0 5 10" }, { "9,1,4", "1 4 9" },
          { "1-3%2", "1 2 3 limit=2" }, { "1 - 3, 8 % 2", "1 2 3 8 limit=2" }, { "3,3,3", "3" },
          { "1-5:2,2-6:2", "1 2 3 4 5 6" }, { "1-4,3-6,5", "1 2 3 4 5 6" }, { "008-010", "8 9 10" },
          { "0-10:5,15,16", "0 5 10 15 16" }, { "[1-2]%1", "1 2 limit=1" },
          { "[1-2%1]", "1 2 limit=1" }, { "20260101000000", "20260101000000" });
}

static void bad_arrays_are_named(void **state)
{
    CASES(array, { "9-1", "EINVAL 0: the range 9-1 is reversed: write 1-9" },
          { "1-9:0", "EINVAL 0: the step" }, { "1..9", "EINVAL 0: expected indexes" },
          { "1,", "EINVAL" }, { "-1", "EINVAL" }, { "1-", "EINVAL" }, { "1-5%", "EINVAL" },
          { "1 2", "EINVAL" }, { "[1-2", "EINVAL" }, { "1-99999999999999999999", "EINVAL" },
          { "0-10000000", "E2BIG 0: a job may have at most 10,000,000 tasks" },
          { "1-9000000,20000000-29000000", "E2BIG" }, { "1-999999,5", "E2BIG 0: ranges that" });
}

static void the_largest_array_is_one_range(void **state)
{
    struct indexes indexes = { 0 };
    struct error error;
    int limit;
    assert_int_equal(indexes_parse("1-10000000", &indexes, &limit, &error), 0);
    assert_int_equal(indexes.count, 1);
    assert_int_equal(indexes_at(&indexes, MAX_TASKS - 1), MAX_TASKS);
    free(indexes.items);
}

static void file_name(const char *text, struct buf *out)
{
    enum suffix suffix;
    struct error error;
    int len = job_file_name_parse(text, &suffix, &error);
    if (file_name_is_draft(text))
        buf_puts(out, "draft");
    else if (!describe_failure(len, &error, out))
        buf_printf(out, "%.*s|%s", len, text, suffix_text(suffix));
}

static void a_name_says_what_a_file_is(void **state)
{
    CASES(file_name, { "a b.c.job", "a b.c|.job" }, { "x.cmds", "x|.cmds" }, { "x.sh", "x|.sh" },
          { "x.sh.sbatch", "x.sh|.sbatch" }, { "\xc3\xa9.slurm", "\xc3\xa9|.slurm" },
          { "sed12.job", "sed12|.job" }, { "#1.job", "#1|.job" }, { ".x.job", "draft" },
          { ".job", "draft" }, { "x.job~", "draft" }, { "#x.job#", "draft" }, { "x.tmp", "draft" },
          { "x.job.part", "draft" }, { "x.filepart", "draft" }, { "sedA1b2C3", "draft" },
          { "x.txt", "EINVAL 0: the name of a job file must end in" }, { "job", "EINVAL" },
          { "#", "EINVAL" });
}

static void verb_on(enum object_kind object, const char *text, struct buf *out)
{
    static const char *const kinds[] = {
        [VERB_CANCEL] = "cancel", [VERB_HOLD] = "hold",     [VERB_RELEASE] = "release",
        [VERB_RETRY] = "retry",   [VERB_REDO] = "redo",     [VERB_ACCEPT] = "accept",
        [VERB_UPDATE] = "update", [VERB_SET] = "set",       [VERB_SIGNAL] = "signal",
        [VERB_REMOVE] = "remove", [VERB_DRAIN] = "drain",   [VERB_STOP] = "stop",
        [VERB_PAUSE] = "pause",   [VERB_RESUME] = "resume", [VERB_PROBE] = "probe",
    };
    struct verb verb;
    struct error error;
    if (describe_failure(verb_parse(object, bytes_of(text), &verb, &error), &error, out))
        return;
    buf_puts(out, kinds[verb.kind]);
    if (verb.key)
        describe_text(out, verb.key, verb.value);
    describe_number(out, "number", verb.signal, 0);
    describe_strings(out, "glob", &verb.globs);
    verb_free(&verb);
}

static void job_verb(const char *text, struct buf *out)
{
    verb_on(OBJECT_JOB, text, out);
}

static void root_verb(const char *text, struct buf *out)
{
    verb_on(OBJECT_ROOT, text, out);
}

static void block_verb(const char *text, struct buf *out)
{
    verb_on(OBJECT_BLOCK, text, out);
}

static void verbs_are_read_as_typed(void **state)
{
    CASES(job_verb, { "cancel", "cancel" }, { "  RETRY \r\n", "retry" },
          { "priority -5", "set priority=<-5>" }, { "set Memory 4G", "set memory=<4G>" },
          { "set MaxWallTime = 5 min # more", "set walltime=<5 min>" },
          { "set cpus=2", "set cpus=<2>" }, { "set env.Foo a 'b' # c", "set env.Foo=<a 'b' # c>" },
          { "set env.A==b", "set env.A=<=b>" }, { "set site", "set site=<>" },
          { "set command echo \"a\"; b", "set command=<echo \"a\"; b>" },
          { "signal usr1", "signal number=10" }, { "signal SIGTERM", "signal number=15" },
          { "signal 9", "signal number=9" });
    CASES(root_verb,
          { "cancel a-* 'b c' #d \\*", "cancel glob=<a-*> glob=<b c> glob=<#d> glob=<\\*>" },
          { "priority 5 u*", "set priority=<5> glob=<u*>" }, { "remove *", "remove glob=<*>" },
          { "set walltime '5 min' a", "set walltime=<5 min> glob=<a>" },
          { "signal HUP a", "signal number=1 glob=<a>" });
    CASES(block_verb, { "drain", "drain" }, { "cancel", "cancel" });
}

static void bad_verbs_are_named(void **state)
{
    CASES(job_verb, { "kill", "EINVAL 0: unknown verb \"kill\"; here the verbs are cancel, hold," },
          { "", "EINVAL 0: unknown verb" }, { "remove", "EINVAL 0: unknown verb" },
          { "cancel now", "EINVAL 0: unexpected \"now\" after cancel" },
          { "priority", "EINVAL 0: the priority is missing" },
          { "priority high", "EINVAL 0: priority: \"high\" is not a whole number" },
          { "set", "EINVAL 0: the key is missing" }, { "set cpus", "EINVAL 0: cpus: the value is" },
          { "set mem 4G", "EINVAL 0: unknown key \"mem\"; did you mean \"memory\"?" },
          { "set array 1-3", "EINVAL 0: array cannot be set once a job is submitted" },
          { "signal 0", "EINVAL 0: \"0\" is not a signal" }, { "signal NOPE", "EINVAL" });
    CASES(root_verb, { "cancel", "EINVAL 0: name the jobs, as in: cancel sweep-*" },
          { "set memory 4G", "EINVAL 0: name the jobs" }, { "cancel 'a", "EINVAL 0: a ' quote" });
    CASES(block_verb,
          { "stop", "EINVAL 0: unknown verb \"stop\"; here the verbs are drain, cancel" });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_take_units_and_clocks),
        cmocka_unit_test(unclear_durations_are_refused),
        cmocka_unit_test(sizes_are_powers_of_1024),
        cmocka_unit_test(words_split_as_in_sh_with_no_expansion),
        cmocka_unit_test(array_indexes_are_sorted_and_distinct),
        cmocka_unit_test(bad_arrays_are_named),
        cmocka_unit_test(the_largest_array_is_one_range),
        cmocka_unit_test(a_name_says_what_a_file_is),
        cmocka_unit_test(verbs_are_read_as_typed),
        cmocka_unit_test(bad_verbs_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
