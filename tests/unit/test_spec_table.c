/* Tables as people save them, grids, and how their tasks pair. */
#include "tests/unit/spec_cases.h"

#include <stdlib.h>
#include <string.h>

static int job_load(const char *keys, const char *file, struct job_spec *job, struct buf *rows,
                    struct error *error)
{
    uint32_t count;
    int rc = job_spec_parse(SUFFIX_JOB, bytes_of(keys), NULL, job, error);
    if (rc == 0 && job->each_line) {
        rc = list_from_file(job, bytes_of(file), rows, &count, error);
        job_spec_set_item_count(job, count);
        buf_puts(rows, job->each_row ? "" : file);
    }
    return rc ?: job_spec_classify(job, "j", buf_bytes(rows), error);
}

static void tasks_describe(const char *keys, const char *file, struct buf *out)
{
    struct job_spec job;
    struct buf rows = { 0 };
    struct error error;
    bool has_failed = describe_failure(job_load(keys, file, &job, &rows, &error), &error, out);
    struct item_reader reader = { .rest = buf_bytes(&rows) };
    struct task_facts task = { 0 };
    struct bytes line = { 0 }, name;
    for (uint32_t at = 0; !has_failed && at < indexes_size(&job.indexes); at++) {
        if (at % grid_size(&job.grid) == 0)
            item_reader_next(&reader, &line);
        task_facts_set(&task, &job, "j", line, at);
        const char *value;
        for (struct bytes rest = task.facts.variables; variable_next(&rest, &name, &value);)
            buf_printf(out, " %s", name.data);
        buf_puts(out, " /");
    }
    task_facts_free(&task);
    buf_free(&rows);
    job_spec_free(&job);
}

static void table(const char *file, struct buf *out)
{
    tasks_describe("command = true\neach_row = t.csv\nenv.REF = x", file, out);
}

static void table_read_by_name(const char *file, struct buf *out)
{
    tasks_describe("command = echo $sample\neach_row = t.csv", file, out);
}

#define CLEAN "sample=a n=1 / sample=b n=2 /"

static const struct spec_case as_saved[] = {
    { "sample,n\na,1\nb,2", CLEAN },
    { "sample;n\na;1\nb;2\n", CLEAN },
    { "sample\tn\na\t1\nb\t2\n", CLEAN },
    { "\"sample\",\"n\"\n\"a\",\"1\"\n\"b\",\"2\"\n", CLEAN },
    { "\"sample\";\"n\"\r\n\"a\";1\r\n\"b\";2\r\n", CLEAN },
    { "\xef\xbb\xbf\"sample\",n\r\na,1\r\r\nb,2\r\n", CLEAN },
    { "sep=;\r\nsample;n\r\na;1\r\nb;2\r\n", CLEAN },
    { "\xef\xbb\xbf\"SEP=|\"\nsample|n\na|1\nb|2\n", CLEAN },
    { "sample,n\ra,1\rb,2\r", CLEAN },
    { "# samples\n{\"sample\":\"a\",\"n\":1}\n{\"sample\":\"b\",\"n\":2}\n", CLEAN },
    { "sep=\t\nsample\tn\na\t1\nb\t2\n", CLEAN },
    { "Our samples\nsample,n\na,1\nb,2\n", CLEAN },
    { "Samples,\nMarch,\n,\nsample,n\na,1\nb,2\n", CLEAN },
    { "Samples, as of March\n\nsample;n\na;1\nb;2\n", CLEAN },
    { "sep=,\n\"Samples, March\"\n\nsample,n\na,1\nb,2\n", CLEAN },
    { "# made by us, in March\nsample,n\na,1\nb,2\n", CLEAN },
    { "#sample\tn\na\t1\nb\t2\n", CLEAN },
    { "\n\nsample,n\n\na,1\n,\n  \nb,2\n,,,\n\n", CLEAN },
    { "sample , n\n a , 1 \nb,\t2\n", CLEAN },
    { "sample,n,,\na,1,,\nb,2\n", CLEAN },
    { "sample,n\na,1,\nb,2,\n", CLEAN },
    { ",,\n,sample,n\n,a,1\n,b,2\n", CLEAN },
    { "sample,n\na,1\nsample,n\nb,2\n", CLEAN },
    { "{\"sample\": \"a\", \"n\": 1}\n{\"n\": 2, \"sample\": \"b\"}", CLEAN },
    { "\xef\xbb\xbf {\"sample\":\"a\",\"n\":\"1\"}\r\n\r\n{}\r\n{\"sample\":\"b\",\"n\":2}\r\n",
      CLEAN },
};

static void a_table_as_saved_gives_the_tasks_of_a_clean_one(void **state)
{
    cases_run(table, as_saved, COUNT_OF(as_saved));
    cases_run(table_read_by_name, as_saved, COUNT_OF(as_saved));
}

static void the_names_that_a_job_reads_settle_what_is_open(void **state)
{
    CASES(table_read_by_name, { "Samples\nsample,n\na,1\nb,2\n", CLEAN },
          { "Samples, March\n\nsample,n\na,1\nb,2\n", CLEAN },
          { "Made,March\nBy,us\n\nsample,n\na,1\nb,2\n", CLEAN }, { "SAMPLE,n\na,1\nb,2\n", CLEAN },
          { "# sample,n\na,1\nb,2\n", CLEAN }, { "# sample,n\nsample,n\na,1\nb,2\n", CLEAN },
          { "Samples of May, 2024\nsample,n\na,1\nb,2\n", CLEAN },
          { "name,kind\nsample,n\n", "name=sample kind=n /" },
          { "Samples\n\nsample\na\n", "sample=a /" },
          { "sample\na;b\nc;d\n", "sample=a;b / sample=c;d /" },
          { "sample\na,b\nc,d\n", "EINVAL 2: the row has 2 cells, and the header on line 1 has 1" },
          { "sample n\na 1\n", "EINVAL 1: \"sample n\" is one column" });
    CASES(table,
          { "Samples\nsample,n\na,1\n", "EINVAL 1: \"Samples\" may be a title or the header" },
          { "Samples\n\nsample\na\n", "EINVAL 1: \"Samples\" may be a title or the header" });
}

static void a_cell_is_only_text(void **state)
{
    CASES(table, { "a,b\n\"x,\"\"y\"\"\",\" z\r\n+w\"\n", "a=x,\"y\" b= z\n+w /" },
          { "a;b\n1,5;5\" disk\n", "a=1,5 b=5\" disk /" }, { "a,b\n,007\n", "a= b=007 /" },
          { "a\tb\nx,y\t$(z)\\n\n", "a=x,y b=$(z)\\n /" },
          { "Sample ID,size (MB)\nx,1\n", "Sample_ID=x size_MB=1 /" },
          { "{\"a\":0.1,\"b\":null,\"c\":true,\"d\":[0.3,\"x\"],\"e\":2.0}",
            "a=0.1 b= c=true d=[0.3,\"x\"] e=2.0 /" });
}

static void a_bad_table_is_refused_with_its_line(void **state)
{
    CASES(table,
          { "a,b\n1,2\n\n3\n", "EINVAL 4: the row has 1 cell, and the header on line 1 has 2" },
          { "a,b\n1,2,3\n4,5,6\n", "EINVAL 2: the row has 3 cells" },
          { "a;b\n\"1\n2\";3\n4;5;6\n", "EINVAL 4: the row has 3 cells" },
          { "A title\n\na,b,a\n1,2,3\n", "EINVAL 3: there are two columns named a" },
          { "a b,a-b\n1,2\n", "EINVAL 1: there are two columns named a_b" },
          { "a,PATH\n1,2\n", "EINVAL 1: column PATH would replace" },
          { "a\tLD_PRELOAD\n1\t2\n", "EINVAL 1: column LD_PRELOAD would replace" },
          { "a,REF\n1,2\n", "EINVAL 1: column REF is also set under [env]" },
          { "1,2\n3,4\n", "EINVAL 1: column \"1\" cannot be a variable" },
          { ",a,b\n0,x,y\n",
            "EINVAL 2: column 1 has no name in the header, on line 1: name it, or save" },
          { "a|b\n1|2\n", "EINVAL 1: \"a|b\" is one column" },
          { "a,b\n1,\"2\n3,4\n", "EINVAL 2: a quote is not closed" },
          { "a,b\n1,\"2\" x\n3,\"4\"\n", "EINVAL 2: a quoted cell goes on" },
          { "a,b\n,\n", "No data available 1: a table needs a header and at least one row" },

          { "{\"a\":1}\n{\"a\":1,\"b\":2}", "EINVAL 2: the row has \"b\", which the first lacks" },
          { "{\"a\":1,\"b\":2}\n\n{\"a\":1}", "EINVAL 3: the row lacks \"b\"" },
          { "{\"a\":1,\"a\":2}", "EINVAL 1: expected one whole JSON object a line: duplicate" },
          { "{\"HOME\":1}", "EINVAL 1: column HOME would replace" },
          { "{\"a\":1}\n[1]", "EINVAL 2: expected an object" },
          { "[\n{\"a\":1}\n]", "EINVAL 1: this is a JSON array" });
    char *wide = text_repeat("a,b\n1,\"", "line\n", 30000, "\"\n");
    CASES(table, { wide, "E2BIG 2: the row is longer than the limit" });
    free(wide);
}

static void keys(const char *text, struct buf *out)
{
    char *all = xasprintf("command = true\n%s", text);
    tasks_describe(all, "s,mem,index\na,1G,7\nb,4,8\n", out);
    free(all);
}

static void a_grid_has_each_combination(void **state)
{
    CASES(
        keys,
        { "[grid]\na = 1, 2 # two\nB = \"x,y\", ''", "a=1 B=x,y / a=1 B= / a=2 B=x,y / a=2 B= /" },
        { "each_row = t\ngrid.a = 1,2,",
          "s=a mem=1G index=7 a=1 / s=a mem=1G index=7 a=2 / s=b mem=4 index=8 a=1 / "
          "s=b mem=4 index=8 a=2 /" },
        { "cpus = {cpus}\n[grid]\ncpus = 2", "cpus=2 /" },
        { "[grid]\na = 1,2\nwalltime = 1h", "EINVAL 4: grid.walltime: it is a main key" },
        { "[grid]\na = 1,2,1", "EINVAL 3: grid.a: \"1\" is listed twice" },
        { "[grid]\na =", "EINVAL 3: grid.a: expected values" },
        { "grid.a = [0.1, 0.01]", "EINVAL 2: grid.a: list each value" },
        { "grid.a = {1..5}", "EINVAL 2: grid.a: list each value" },
        { "grid.a = 1..5", "EINVAL 2: grid.a: list each value" },
        { "grid.a = 1-5", "EINVAL 2: grid.a: list each value" },
        { "grid.a = 0.1 0.01 0.001", "EINVAL 2: grid.a: list each value" },
        { "grid.a = 0.1; 0.01", "EINVAL 2: grid.a: list each value" },
        { "grid.a = [1], [2]\ngrid.b = '1-5'", "a=[1] b=1-5 / a=[2] b=1-5 /" },
        { "grid.a = 1-5, 6-9\ngrid.b = 1e-3\ngrid.c = 2020-01-02",
          "a=1-5 b=1e-3 c=2020-01-02 / a=6-9 b=1e-3 c=2020-01-02 /" },
        { "[grid]\nPATH = a,b", "EINVAL 3: grid.PATH: PATH would replace" },
        { "array = 1-2\n[grid]\na = 1", "EINVAL 2: array and [grid] exclude each other" },
        { "each_row = t\ngrid.s = 1", "EINVAL 1: column s is also a name under [grid]" });
    struct buf large = { 0 };
    for (int name = 'a'; name <= 'h'; name++)
        buf_printf(&large, "grid.%c = 0,1,2,3,4,5,6,7,8,9\n", name);
    CASES(keys, { large.data, "E2BIG 9: grid.h: a job may have at most 10,000,000 tasks" });
    buf_free(&large);
}

static void placeholders_are_checked(void **state)
{
    CASES(
        keys, { "stdout = {b}\ngrid.a = 1", "EINVAL 2: stdout: \"{b}\" is not {a}, {job}," },
        { "each_row = t\ncreates = {x}", "EINVAL 1: creates: \"{x}\" is not {s}, {mem}, {index}," },
        { "each_row = t\nstdout = {index}", "EINVAL 1: stdout: {index} could be" },
        { "gpus = {n}", "EINVAL 2: gpus: \"{n}\" is not" },
        { "memory = {a}G\ngrid.a = 1", "EINVAL 2: memory: a placeholder must be the whole value" },
        { "each_row = t\nmemory = {mem}", "EINVAL 3: memory: \"4\" is less than 1M" },
        { "cpus = {a}\ngrid.a = 1, many", "EINVAL 0: cpus: " });
}

/* ---- Pairs ---- */

/* text is their keys, their file, our keys and our file, with "|" between. */
static void pairs(const char *text, struct buf *out)
{
    char *copy = xstrdup(text), *rest = copy;
    struct job_spec jobs[2];
    struct buf rows[2] = { 0 };
    struct paired_list lists[2];
    struct error error;
    for (int i = 0; i < 2; i++) {
        char *all = xasprintf("command = true\n%s", strsep(&rest, "|"));
        assert_int_equal(job_load(all, strsep(&rest, "|"), &jobs[i], &rows[i], &error), 0);
        lists[i] = (struct paired_list){ "up", buf_bytes(&rows[i]), &jobs[i].grid };
        free(all);
    }
    struct task_pairs made;
    bool has_failed =
        describe_failure(lists_pair(&lists[1], &lists[0], &made, &error), &error, out);
    uint32_t followers = 0, theirs, own;
    for (own = 0; !has_failed && made.lines.count && own < indexes_size(&jobs[1].indexes); own++) {
        assert_true(task_pairs_theirs(&made, own, &theirs));
        buf_printf(out, " %u", theirs + 1);
        followers++;
    }
    for (uint32_t task = 0; made.lines.count && task < indexes_size(&jobs[0].indexes); task++)
        for (uint32_t nth = 0; task_pairs_own(&made, task, nth, &own); nth++, followers--)
            assert_true(task_pairs_theirs(&made, own, &theirs) && theirs == task);
    assert_int_equal(followers, 0);
    task_pairs_free(&made);
    for (int i = 0; i < 2; i++) {
        job_spec_free(&jobs[i]);
        buf_free(&rows[i]);
    }
    free(copy);
}

static void a_task_follows_the_one_with_its_item_and_values(void **state)
{
    CASES(pairs, { "each_row=t|s,x\na,1\nb,2|each_row=t|s,y\nb,3\na,4", "2 1" },
          { "each_row=t|s,x\na,1\na,2|each_row=t|s,x\na,2\na,1", "2 1" },
          { "each_row=t|s,x\na,1\nb,2|each_line=t|b", "2" },
          { "each_line=t|a\nb|each_line=t\ngrid.n=1,2|b\na", "2 2 1 1" },
          { "grid.a=1,2\ngrid.b=x,y||grid.b=y,x\ngrid.c=1,2\ngrid.a=2|", "4 4 3 3" },
          { "grid.a=1,2||each_line=t\ngrid.a=1,2|x\ny", "1 2 1 2" },
          { "grid.a=1,2||grid.b=1,2|", "" },
          { "grid.a=1,2||grid.a=1,3|",
            "EINVAL 0: after_each: a is never \"3\" in the grid of job up" },
          { "each_line=t\ngrid.a=1,2|x|each_line=t|x",
            "EINVAL 0: after_each: job up has a task for each a, which" },
          { "each_line=t\ngrid.a=1,2|x|grid.a=1,2|",
            "EINVAL 0: after_each: job up has a task for each of its items" });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_as_saved_gives_the_tasks_of_a_clean_one),
        cmocka_unit_test(the_names_that_a_job_reads_settle_what_is_open),
        cmocka_unit_test(a_cell_is_only_text),
        cmocka_unit_test(a_bad_table_is_refused_with_its_line),
        cmocka_unit_test(a_grid_has_each_combination),
        cmocka_unit_test(placeholders_are_checked),
        cmocka_unit_test(a_task_follows_the_one_with_its_item_and_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
