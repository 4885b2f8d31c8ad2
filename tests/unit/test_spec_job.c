/* Job specs and command lists. */
#include "tests/unit/spec_cases.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BOM "\xef\xbb\xbf"

static void spec(const char *text, struct buf *out)
{
    describe_job(SUFFIX_JOB, text, NULL, out);
}

/* The keys of a spec whose first line is a command. */
static void keys(const char *text, struct buf *out)
{
    char *whole = xasprintf("command = x\n%s", text);
    spec(whole, out);
    if (strncmp(out->data, " command=<x>", 12) == 0)
        buf_drop_front(out, 12);
    free(whole);
}

static void list(const char *text, struct buf *out)
{
    describe_job(SUFFIX_CMDS, text, NULL, out);
}

static void every_key_reaches_its_field(void **state)
{
    CASES(
        keys, { "", "" },
        { "walltime = 5\ncpus = 4\nmemory = 2G\ngpus = 1\nnodes = 3",
          "seconds=300 cpus=4 mib=2048 gpus=1 nodes=3" },
        { "maxWallTime = 90s\ngrace = 0\nmax_output = 1K",
          "seconds=90 grace_ms=0 max_output=1024" },
        { "walltime = none\nmax_failures = None\nafter =", "" },
        { "array = 1-10%2\npriority = -3\nretries = 2\nmax_failures = 4\nhold = TRUE",
          "tasks=10 max_running=2 priority=-3 retries=2 max_failures=4 hold=1" },
        { "rerun = no\ninherit-env = off", "rerun=0 inherit_env=0" },
        { "preemptible = yes\neach_line = my items", "tasks=1 preemptible=1 each_line=<my items>" },
        { "after = a b, \"c,d\",\nafter = bob's, al's\nafter_any = e\nafter_each = f",
          "after=<a b> after=<c,d> after=<bob's> after=<al's> after_any=<e> after_each=<f>" },
        { "site = a,b\nqueue = q", "site=<a> site=<b> queue=<q>" },
        { "shell = bash -e\ncwd = d/{index}\nstdin = i\nstdout = o\nstderr = e",
          "shell=<bash -e> cwd=<d/{index}> stdin=<i> stdout=<o> stderr=<e>" },
        { "stage_in = a, ..b/*\nstage_out = c", "stage_in=<a> stage_in=<..b/*> stage_out=<c>" },
        { "[resources]\nScratch-Disks = 2\n[require]\nrack = r1 , ! r2\n[limit]\nhost = 1",
          "resources.scratch_disks=2 require.rack=<r1,!r2> limit.host=1" },
        { "env.Foo = 1\n[ENV]\nfoo =\n[job]\ncpus = 2", "cpus=2 env.Foo=<1> env.foo=<>" });
}

static void a_spec_means_the_same_however_it_is_saved(void **state)
{
    static const char same[] = "command=<echo a> cpus=2 env.A=<b>";
    CASES(spec, { "command = echo a\ncpus = 2\n[env]\nA = b\n", same },
          { "command = echo a\r\ncpus = 2\r\n[env]\r\nA = b\r\n", same },
          { BOM "[job]\ncommand=echo a\ncpus=2\n[env]\nA=b", same },
          { "command\t=\techo a\ncpus\t=\t2\t\n[env]\t\nA\t=\tb\t\n", same },
          { "  command = echo a\n  cpus = 2\n  [env]\n    A = b\n", same },
          { "cpus = 2\n    command = echo a\n[env]\n\tA = b\n", same },
          { "command: echo a\ncpus: 2\n[env]\nA: b\n", same },
          { "[ JOB ]\nCOMMAND = echo a\nCPUS = \"2\"\n[Env]\nA = b\n", same },
          { "# a\n\n; b\ncommand = echo a\n \n\ncpus = 2 ; c\n[env] # d\n# e\nA = b\n\n", same });
}

static void shell_text_and_variables_are_kept_whole(void **state)
{
    CASES(spec, { "command = cd /x ; make # y", "command=<cd /x ; make # y>" },
          { "command = \"a b\"", "command=<\"a b\">" }, { "command = a=b:c", "command=<a=b:c>" },
          { "command: x=1 y", "command=<x=1 y>" }, { "command = # x", "command=<# x>" },
          { "command = printf %s a\\ ", "command=<printf %s a\\ >" });
    CASES(keys, { "[env]\nA = \"b\" ; c # $(d)", "env.A=<\"b\" ; c # $(d)>" },
          { "cwd = a#b;c # d", "cwd=<a#b;c>" }, { "cwd = \"a #b\" # c", "cwd=<a #b>" });
}

static void deeper_lines_continue_shell_text(void **state)
{
    CASES(spec,
          { "command = a\n    b\n\n      # c\n  d\n\ncpus = 2",
            "command=<a\n  b\n\n    # c\nd> cpus=2" },
          { "command =\r\n\tif a; then\r\n\t\t[ b ]\r\n\tfi\r\n",
            "command=<if a; then\n\t[ b ]\nfi>" },
          { "command = a\n  b\n# c\n  d\n# e\nhold = 1", "command=<a\nb\nd> hold=1" },
          { "  command = a\n\tb\n  cpus = 2", "command=<a\nb> cpus=2" },
          { "command = a\n  nodes=2", "command=<a\nnodes=2>" },
          { "command = a\n  b\n  c\ncpus = x", "EINVAL 4: cpus" });
}

static void lines_that_may_mislead_are_noted(void **state)
{
    CASES(spec, { "command = a\n  cpus = 2",
                  "command=<a\ncpus = 2> note=<Line 2 does not set cpus: it is indented, so it "
                  "continues the shell text above.>" });
    CASES(keys, { "[env]\ncpus = 2\nCPUS = 2",
                  "env.cpus=<2> env.CPUS=<2> note=<Line 3 does not set cpus: it is under [env], so "
                  "it is a variable.>" });
    CASES(list,
          { "a\n#PILOTFS cpus = 2",
            "tasks=1 note=<#PILOTFS on line 2 is ignored: it comes after the first command.>" });
}

static void a_long_command_is_kept_whole(void **state)
{
    char *text = text_repeat("command = ", "a=b ;", 20000, "\ncpus = 2");
    char *expected = text_repeat("command=<", "a=b ;", 20000, "> cpus=2");
    CASES(spec, { text, expected });
    free(text);
    free(expected);
}

static void mistakes_get_a_line_and_a_cause(void **state)
{
    CASES(spec, { "cpus = 2", "EINVAL 1: command is missing" },
          { "command =  \n", "EINVAL 1: command: the value is missing" },
          { "[env]\ncommand = a", "EINVAL 2: command is under [env]" },
          { "#!/bin/sh\necho hello",
            "EINVAL 2: expected key = value or [section], not \"echo hello\"" },
          { "cmd = a", "EINVAL 1: unknown key \"cmd\"; did you mean \"command\"?" },
          { "command = a\rcpus = 2\r", "EINVAL 1: lines end with a carriage return alone" });
    CASES(keys,
          { "\nwaltime = 5", "EINVAL 3: unknown key \"waltime\"; did you mean \"walltime\"?" },
          { "cpsu = 1", "EINVAL 2: unknown key \"cpsu\"; did you mean \"cpus\"?" },
          { "evn.A = 1", "EINVAL 2: unknown key \"evn.A\"; did you mean \"env.NAME\"?" },
          { "env = A=1", "EINVAL 2: env is a section" }, { "= 1", "EINVAL 2: unknown key \"\"" },
          { "[limits]", "EINVAL 2: unknown section [limits]; did you mean [limit]?" },
          { "\fword", "EINVAL 2: expected key = value" },
          { "[queue a]", "EINVAL 2: unknown section" }, { "[env", "EINVAL 2: expected [section]" },
          { "[env]\n[env", "EINVAL 3: expected [section]" },
          { "[env] A = 1", "EINVAL 2: [env] must be alone on its line" },
          { "[env]\nexport A = 1", "EINVAL 3: \"export A\" cannot be a name in [env]" },
          { "[env]\nA = 1\nA = 2", "EINVAL 4: A is already set on line 3" },
          { "command = y", "EINVAL 2: command is already set on line 1" },
          { "[resources]\ngpus = 1", "EINVAL 3: gpus is a main key: move it above [resources]" },
          { "[limit]\nhost = 0", "EINVAL 3: limit.host: \"0\" is not between 1 and" },
          { "[require]\nhost = !", "EINVAL 3: require.host: expected values" },
          { "cpus = 0", "EINVAL 2: cpus: \"0\" is not between 1 and 100000" },
          { "cpus = 99999999999999999999", "EINVAL 2: cpus" }, { "cpus = 1.5", "EINVAL 2: cpus" },
          { "cpus = # two", "EINVAL 2: cpus: the value is missing" },
          { "memory = 4000", "EINVAL 2: memory: \"4000\" is less than 1M: give a unit" },
          { "walltime = 0", "EINVAL 2: walltime: \"0\" is less than 1ms; for no limit write none" },
          { "grace = 10", "EINVAL 2: grace: \"10\" needs a unit" },
          { "hold = maybe", "EINVAL 2: hold: \"maybe\" is neither yes nor no" },
          { "hold = -1", "EINVAL 2: hold" }, { "shell = 'bash", "EINVAL 2: shell: a ' quote" },
          { "after = q/jobs/a", "EINVAL 2: after: \"q/jobs/a\" is a path" },
          { "stage_out = a/../..", "EINVAL 2: stage_out: \"a/../..\" is outside" },
          { "stage_in = /etc", "EINVAL 2: stage_in: \"/etc\" is outside" },
          { "args = a", "EINVAL 2: args is only for a script" },
          { "array = 1\neach_line = f", "EINVAL 3: array and each_line exclude each other" },
          { "rerun = no\npreemptible = yes", "EINVAL 3: rerun = no excludes preemptible" });
}

static void utf16_is_named(void **state)
{
    struct job_spec job;
    struct error error;
    struct bytes text = { "\xff\xfe"
                          "c\0o\0",
                          6 };
    assert_int_equal(job_spec_parse(SUFFIX_JOB, text, NULL, &job, &error), -EINVAL);
    assert_non_null(strstr(error.text, "UTF-16"));
}

static void limits_are_named(void **state)
{
    struct buf entries = { 0 };
    for (int i = 0; i <= 1000; i++)
        buf_printf(&entries, "env.A%d = 1\n", i);
    char *big = text_repeat("command = a\n", "# comment\n", MIB / 10, "");
    char *wide = text_repeat("command = ", "a", MAX_COMMAND_BYTES + 1, "");
    char *many = text_repeat("", "a\n", MAX_TASKS + 1, "");
    CASES(spec, { big, "EFBIG 0: a job spec may hold at most 1 MiB" },
          { wide, "E2BIG 1: command: it is longer than the limit of 128 KiB" },
          { entries.data, "E2BIG 1001: the sections may hold at most 1,000 entries" });
    CASES(list, { wide, "E2BIG 1: the line is longer than the limit of 128 KiB" },
          { many, "E2BIG 10000001: a job may have at most 10,000,000 tasks" });
    buf_free(&entries);
    free(big);
    free(wide);
    free(many);
}

/* Applies blank-separated KEY=VALUE changes to one spec. */
static void changed(const char *text, struct buf *out)
{
    struct strings words = { 0 };
    struct pairs changes = { 0 };
    struct error error;
    assert_int_equal(words_split(text, &words, &error), 0);
    VEC_FOREACH(word, &words) {
        char *value = *word;
        const char *key = strsep(&value, "=");
        pairs_set(&changes, key, value);
    }
    describe_job(SUFFIX_JOB, "command = x\ncpus = 2\nsite = a\nenv.A = 1", &changes, out);
    pairs_free(&changes);
    strings_free(&words);
}

static void changes_win_over_the_text(void **state)
{
    CASES(changed, { "cpus=3 site=b env.A=2", "command=<x> cpus=3 site=<b> env.A=<2>" },
          { "command=y site= CPUS=3 cpus=4", "command=<y> cpus=4 env.A=<1>" },
          { "'cwd=a #b'", "command=<x> cpus=2 site=<a> cwd=<a #b> env.A=<1>" },
          { "cpus=many", "EINVAL 0: cpus: \"many\" is not a whole number" },
          { "cpu=1", "EINVAL 0: unknown key \"cpu\"; did you mean \"cpus\"?" });
    assert_string_equal(job_key_name("MaxWallTime"), "walltime");
    assert_null(job_key_name("env.A"));
}

static void command_lists_take_leading_directives(void **state)
{
    CASES(
        list, { "a\n\n  # b\nc\n", "tasks=2" },
        { BOM "#PILOTFS cpus = 2\r\n\r\n#pilotfs [env] = \r\n", "EINVAL 1: a command list needs" },
        { BOM "#PILOTFS cpus = 2\r\n# b\r\n #pilotfs env.A=1\r\n#pilotfs is used\r\na\r\nc",
          "cpus=2 tasks=2 env.A=<1>" },
        { "#PILOTFS [limit]\n#PILOTFS   host = 1\na", "limit.host=1 tasks=1" },
        { "\n#PILOTFS cpus 2\na", "EINVAL 2: expected key = value" },
        { "#PILOTFS command = b\na", "EINVAL 1: command is only for a .job file" },
        { "#PILOTFS array = 1-2\na", "EINVAL 1: a command list has a task for each line" });
}

static void items_of(struct item_reader reader, struct buf *out)
{
    struct bytes item;
    while (item_reader_next(&reader, &item))
        buf_printf(out, "%d<%.*s>", reader.line, (int)item.len, item.data);
}

static void commands(const char *text, struct buf *out)
{
    items_of((struct item_reader){ .rest = bytes_of(text), .is_command_list = true }, out);
}

static void items(const char *text, struct buf *out)
{
    items_of((struct item_reader){ .rest = bytes_of(text) }, out);
}

static void items_are_whole_lines(void **state)
{
    CASES(commands, { BOM "a # b\r\n\r\n # c\r\n\td", "1<a # b>4<d>" });
    CASES(items, { BOM " 'a' $(b) \r\n \t\r\n#c\r\n", "1< 'a' $(b) >3<#c>" }, { "\n\n", "" });
}

static void unknown_placeholders_are_refused(void **state)
{
    CASES(keys,
          { "cpus = 1\nstdout = {sample}.log", "EINVAL 3: stdout: \"{sample}\" is not {job}" },
          { "cwd = ${HOME}/x", "EINVAL 2: cwd: \"{HOME}\" is not" },
          { "stage_in = a\nstage_in = b, {index:03}\nstage_in = c", "EINVAL 3: stage_in: " },
          { "array = 1-2\nstdin = {item}", "EINVAL 3: stdin: {item} is a line of each_line" },
          { "stderr = {{x}}{", "stderr=<{{x}}{>" });
    CASES(list, { "#PILOTFS stdout = {item}\ntrue", "EINVAL 1: stdout: {item} is a line" });

    struct job_spec stored;
    struct error error;
    struct bytes text = bytes_of("command = x\nstdout = {sample}");
    assert_int_equal(job_spec_parse_stored(SUFFIX_JOB, text, NULL, &stored, &error), 0);
    job_spec_free(&stored);
}

/* text is a path, "|" or, for a glob, "~", and an item. */
static void filled(const char *text, struct buf *out)
{
    size_t len = strcspn(text, "|~");
    char *path = xstrndup(text, len);
    struct error error;
    char *result = path_fill_in(
        path, text[len] == '~' ? PATH_STAGED_GLOB : PATH_FILE,
        &(struct path_facts){ .job = "j", .index = 7, .item = text + len + 1 }, &error);
    buf_printf(out, " %s", result ? result : "refused");
    free(result);
    free(path);
}

static void an_item_is_text_that_stays_where_it_is_put(void **state)
{
    CASES(filled, { "{item}.{index}|{job} *", "{job} *.7" }, { "logs/{item}|a/b", "logs/a/b" },
          { "logs/{item}|/a", "logs//a" }, { "../{item}|a..b", "../a..b" },
          { "{item}|../a", "../a" }, { "{item}|/a", "/a" }, { "{item}.log|/a", "refused" },
          { "logs/{item}|../a", "refused" }, { "../{item}/x|..", "refused" },
          { ".{item}/x|.", "refused" }, { "{item}~../a", "refused" }, { "{item}~/a", "refused" },
          { "{item}.*~a*[1]?\\", "a[*][[]1][?][\\\\].*" });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_reaches_its_field),
        cmocka_unit_test(a_spec_means_the_same_however_it_is_saved),
        cmocka_unit_test(shell_text_and_variables_are_kept_whole),
        cmocka_unit_test(deeper_lines_continue_shell_text),
        cmocka_unit_test(lines_that_may_mislead_are_noted),
        cmocka_unit_test(a_long_command_is_kept_whole),
        cmocka_unit_test(mistakes_get_a_line_and_a_cause),
        cmocka_unit_test(utf16_is_named),
        cmocka_unit_test(limits_are_named),
        cmocka_unit_test(changes_win_over_the_text),
        cmocka_unit_test(command_lists_take_leading_directives),
        cmocka_unit_test(items_are_whole_lines),
        cmocka_unit_test(unknown_placeholders_are_refused),
        cmocka_unit_test(an_item_is_text_that_stays_where_it_is_put),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
