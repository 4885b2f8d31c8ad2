/* What is written to a journal is what is read from it, and what is removed frees its space. */
#include "tests/unit/scratch_journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sched/store/journal.h"

static void put_plain(struct scratch *scratch, uint64_t run, uint64_t previous)
{
    struct source source = plain_source(run, "job");
    source.previous = previous;
    writes_put_source(&scratch->writes, &source, NULL, NULL);
}

static void assert_holds(struct scratch *scratch, const char *part, bool expected)
{
    char *text = journal_describe(scratch->journal);
    if ((strstr(text, part) != NULL) != expected)
        fail_msg("\"%s\" should %sbe in:%s", part, expected ? "" : "not ", text);
    free(text);
}

static int check_full_source(void *context, const struct source *source)
{
    assert_int_equal(source->previous, run_first(7));
    assert_string_equal(source->name, "new \xff name");
    assert_int_equal(source->suffix, SUFFIX_SBATCH);
    assert_true(source->file.mtime_ns == -5 && source->file.size == 3 && source->file.mode == 0640);
    assert_true(source->submitted_ms == 1234 && source->is_whole);
    assert_string_equal(source->problem, "x:1: wrong");
    assert_string_equal(source->cwd, "/home");
    assert_int_equal(source->text.len, 3);
    assert_memory_equal(source->text.data, "a\0b", 3);
    assert_string_equal(pairs_get(&source->changes, "memory"), "4G");
    return 42;
}

static void a_source_comes_back_whole(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    assert_true(journal_is_new(scratch->journal));
    struct source source = {
        .run = run_first(7) + 1,
        .previous = run_first(7),
        .name = "old",
        .suffix = SUFFIX_SBATCH,
        .submitted_ms = 1234,
        .problem = "x:1: wrong",
        .cwd = "/home",
        .is_whole = true,
        .text = { "a\0b", 3 },
        .environment = { "A=1\0B=2", 8 },
    };
    pairs_set(&source.changes, "memory", "4G");
    writes_put_source(&scratch->writes, &source, NULL, NULL);
    pairs_free(&source.changes);
    writes_rename_job(&scratch->writes, 7, "new \xff name");
    writes_set_file(&scratch->writes, source.run, (struct file_facts){ -5, 3, 0640 });
    scratch_commit(scratch);

    scratch_open(scratch);
    struct journal *journal = scratch->journal;
    struct buf out = { 0 };
    assert_false(journal_is_new(journal));
    assert_int_equal(journal_source(journal, source.run, check_full_source, NULL), 42);
    assert_int_equal(journal_each_source(journal, check_full_source, NULL), 42);
    assert_int_equal(journal_environment(journal, source.run, &out), 0);
    assert_int_equal(journal_read_text(journal, source.run, 1, 100, &out), 0);
    assert_int_equal(out.len, 10);
    assert_memory_equal(out.data, "A=1\0B=2\0\0b", 10);
    assert_int_equal(journal_source(journal, run_first(8), check_full_source, NULL), -ENOENT);
    assert_int_equal(journal_environment(journal, run_first(8), &out), -ENOENT);
    assert_int_equal(journal_read_text(journal, run_first(8), 0, 1, &out), -ENOENT);
    buf_free(&out);
}

static int check_full_report(void *context, const struct attempt_report *report)
{
    const struct outcome *outcome = &report->outcome;
    assert_true(attempt_id_equal(report->id, (struct attempt_id){ run_first(1), 5, 2 }));
    assert_true(report->state == STATE_FAILED && report->preempted);
    assert_true(outcome->reason == REASON_MEMORY && outcome->exit == 137);
    assert_true(outcome->elapsed_ms == 1 && outcome->usage.cpu_ms == 2 &&
                outcome->usage.max_rss_bytes == 8 * GIB);
    assert_true(report->started_ms == 3 && report->ended_ms == 4);
    assert_true(report->worker == 6 && report->block == 7 && report->cpus == 8 &&
                report->nodes == 9);
    assert_string_equal(outcome->detail, "too big");
    assert_string_equal(report->site, "abe");
    assert_null(report->host);
    ++*(int *)context;
    return 0;
}

static void a_report_comes_back_whole(void **state)
{
    struct scratch *scratch = *state;
    struct attempt_report report = {
        .id = { run_first(1), 5, 1 },
        .state = STATE_FAILED,
        .preempted = true,
        .outcome = { REASON_MEMORY, 137, 1, { 2, 8 * GIB }, .detail = "too big" },
        .started_ms = 3,
        .ended_ms = 4,
        .worker = 6,
        .block = 7,
        .cpus = 8,
        .nodes = 9,
        .site = "abe",
    };
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    for (; report.id.number <= 3; report.id.number++)
        writes_put_report(&scratch->writes, &report);
    scratch_commit(scratch);
    struct attempt_id id = { run_first(1), 5, 2 };
    int count = 0;
    assert_int_equal(journal_reports(scratch->journal, id, id, check_full_report, &count), 0);
    assert_int_equal(count, 1);
}

#define HISTORY_TASKS 400
#define HISTORY_ATTEMPTS 3

static size_t detail_len(int exit)
{
    return exit % 50 ? (size_t)exit % 40 : 5000;
}

static int history_note(void *context, const struct attempt_report *report)
{
    assert_int_equal(strlen(report->outcome.detail), detail_len(report->outcome.exit));
    buf_printf(context, "%u/%u/%u=%d ", run_job(report->id.run), report->id.task, report->id.number,
               report->outcome.exit);
    return 0;
}

static struct attempt_id history_id(int at)
{
    return (struct attempt_id){ run_first(1 + at / HISTORY_ATTEMPTS / HISTORY_TASKS),
                                at / HISTORY_ATTEMPTS % HISTORY_TASKS, 1 + at % HISTORY_ATTEMPTS };
}

/* They come in rising, falling and scattered runs, some twice, and some too large to share a row.
 */
static void reports_in_any_order_agree_with_a_model(void **state)
{
    struct scratch *scratch = *state;
    int exits[2 * HISTORY_TASKS * HISTORY_ATTEMPTS] = { 0 }, count = COUNT_OF(exits);
    struct buf want = { 0 }, got = { 0 };
    unsigned seed = 1;
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    put_plain(scratch, run_first(2), 0);
    for (int round = 0, at = 0; round < 300; round++) {
        int step = (const int[]){ 1, count - 1, 37 }[round / 25 % 3];
        for (int left = round % 20 ? rand_r(&seed) % 4 : 600; left; left--) {
            at = (at + step) % count;
            exits[at] = 1 + rand_r(&seed) % 255;
            char *detail = xasprintf("%*s", (int)detail_len(exits[at]), "");
            writes_put_report(
                &scratch->writes,
                &(struct attempt_report){ history_id(at),
                                          .outcome = { .exit = exits[at], .detail = detail } });
            free(detail);
        }
        scratch_commit(scratch);
        if (round % 70 == 69)
            scratch_open(scratch);
        int first = rand_r(&seed) % count, last = first + rand_r(&seed) % (count - first);
        for (int each = first; each <= last; each++) {
            struct attempt_id id = history_id(each);
            if (exits[each])
                buf_printf(&want, "%u/%u/%u=%d ", run_job(id.run), id.task, id.number, exits[each]);
        }
        assert_int_equal(journal_reports(scratch->journal, history_id(first), history_id(last),
                                         history_note, &got),
                         0);
        assert_string_equal(buf_text(&got), buf_text(&want));
        buf_clear(&want);
        buf_clear(&got);
    }
    buf_free(&want);
    buf_free(&got);
}

static void ended_tasks_share_their_rows(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    for (struct attempt_id id = { run_first(1), 0, 1 }; id.task < 2000; id.task++) {
        writes_put_output(&scratch->writes, id, STREAM_STDOUT, 0, bytes_of("a line\n"));
        writes_put_report(&scratch->writes, &(struct attempt_report){ id, .state = STATE_DONE });
        if (id.task % 3 == 0)
            scratch_commit(scratch);
    }
    assert_in_range(
        db_number(&scratch->journal->db,
                  "SELECT (SELECT count(*) FROM attempts) + (SELECT count(*) FROM heads)"
                  " + (SELECT count(*) FROM chunks)",
                  NULL),
        2, 50);
}

static void put_belongings(struct scratch *scratch, uint64_t run)
{
    struct attempt_id id = { run, 0, 1 };
    struct pairs changes = { 0 };
    pairs_set(&changes, "cpus", "2");
    writes_put_changes(&scratch->writes, run, 3, &changes, NULL, NULL);
    pairs_free(&changes);
    writes_put_record(&scratch->writes, &(struct record){ RECORD_RUN, run, 0, bytes_of("r") });
    writes_put_record(&scratch->writes, &(struct record){ RECORD_PAGE, run, 4, bytes_of("p") });
    writes_put_report(&scratch->writes, &(struct attempt_report){ .id = id, .state = STATE_DONE });
    writes_put_output(&scratch->writes, id, STREAM_STDOUT, 0, bytes_of("out"));
}

static void a_new_run_keeps_only_the_previous_one(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    put_plain(scratch, run_first(2), 0);
    for (uint64_t run = run_first(1); run < run_first(1) + 3; run++) {
        put_plain(scratch, run, run - 1);
        put_belongings(scratch, run);
    }
    put_belongings(scratch, run_first(1)); /* late, for a run that is gone */
    scratch_commit(scratch);
    assert_holds(scratch, " 1000001 ", false);
    assert_holds(scratch, "source 1000002", true);
    assert_holds(scratch, "attempt 1000002", true);
    assert_holds(scratch, "set 1000003 3 cpus=2", true);

    writes_remove_job(&scratch->writes, 1);
    scratch_commit(scratch);
    assert_holds(scratch, " 100000", false);
    assert_holds(scratch, "source 2000001 job 0 15:", true);
    assert_holds(scratch, " 13:", true); /* the environment that it shared */
}

static void a_run_whose_number_is_reused_inherits_nothing(void **state)
{
    struct scratch *scratch = *state;
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    scratch_commit(scratch);
    char *fresh = journal_describe(scratch->journal);
    put_belongings(scratch, run_first(1));
    writes_remove_job(&scratch->writes, 1);
    put_plain(scratch, run_first(1), 0);
    scratch_commit(scratch);
    scratch_tidy(scratch);
    char *reused = journal_describe(scratch->journal);
    assert_string_equal(reused, fresh);
    free(reused);
    free(fresh);
}

static void records_and_logs_are_replaced_and_dropped(void **state)
{
    struct scratch *scratch = *state;
    struct writes *writes = &scratch->writes;
    scratch_open(scratch);
    writes_put_record(writes, &(struct record){ RECORD_WORKER, 2, 0, bytes_of("gone") });
    writes_put_record(writes, &(struct record){ RECORD_WORKER, 1, 0, bytes_of("old") });
    writes_put_record(writes, &(struct record){ RECORD_WORKER, 1, 0, bytes_of("A") });
    writes_put_record(writes, &(struct record){ RECORD_SITE, 9, 0, bytes_of("B") });
    writes_put_record(writes, &(struct record){ RECORD_WORKER, 2, 0, { 0 } });
    writes_put_log(writes, LOG_ERRORS, 1, bytes_of("error"), 0);
    writes_put_log(writes, LOG_EVENTS, 1, bytes_of("one"), 0);
    writes_put_log(writes, LOG_EVENTS, 5, bytes_of("two"), 0);
    writes_put_log(writes, LOG_EVENTS, 9, bytes_of("three"), 5);
    scratch_commit(scratch);
    char *text = journal_describe(scratch->journal);
    assert_string_equal(text, "\nrecord 2 9 0 1:00000042\nrecord 6 1 0 1:00000041"
                              "\nlog 5 two\nlog 9 three\nlog 1 error");
    free(text);
}

static int collect_item(void *context, uint32_t task, struct bytes item)
{
    buf_printf(context, "%u=%.*s,", task, (int)item.len, item.data);
    return 0;
}

static int check_list_head(void *context, const struct source *source)
{
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_parse(SUFFIX_CMDS, source->text, NULL, &spec, &error), 0);
    assert_true(source->text.len < 100 && spec.needs.size.cpus == 2 && source->item_count == 1000);
    job_spec_free(&spec);
    return 0;
}

static void every_line_of_a_list_is_found(void **state)
{
    struct scratch *scratch = *state;
    struct buf list = { 0 }, got = { 0 }, want = { 0 };
    buf_puts(&list, "\xef\xbb\xbf#PILOTFS cpus = 2\r\n\r\n");
    for (int i = 0; i < 1000; i++)
        buf_printf(&list, "%secho %0*d", i ? "\r\n# note\n\n" : "", i % 97 != 50 ? 1 : 9000, i);
    struct source source = plain_source(run_first(1), "list");
    source.suffix = SUFFIX_CMDS;
    source.text = buf_bytes(&list);
    source.item_count = 1000;
    scratch_open(scratch);
    writes_put_source(&scratch->writes, &source, NULL, NULL);
    scratch_commit(scratch);

    scratch_open(scratch);
    struct journal *journal = scratch->journal;
    assert_int_equal(journal_source(journal, source.run, check_list_head, NULL), 0);
    for (uint32_t first = 0; first < 1002; first++) {
        for (uint32_t task = first; task < MIN(first + 2, 1000); task++)
            buf_printf(&want, "%u=echo %0*u,", task, task % 97 != 50 ? 1 : 9000, task);
        assert_int_equal(journal_items(journal, source.run, first, first + 2, collect_item, &got),
                         0);
    }
    assert_string_equal(got.data, want.data);
    buf_clear(&got);
    assert_int_equal(journal_read_text(journal, source.run, 7, list.len, &got), 0);
    assert_string_equal(got.data, list.data + 7);
    buf_free(&list);
    buf_free(&got);
    buf_free(&want);
}

static void an_each_line_file_is_kept_beside_its_spec(void **state)
{
    struct scratch *scratch = *state;
    struct source source = plain_source(run_first(1), "sweep");
    struct buf got = { 0 };
    source.each_line = bytes_of("a b\n\n$(c)");
    source.item_count = 2;
    scratch_open(scratch);
    writes_put_source(&scratch->writes, &source, NULL, NULL);
    scratch_commit(scratch);
    assert_int_equal(journal_items(scratch->journal, source.run, 0, 9, collect_item, &got), 0);
    assert_int_equal(journal_read_text(scratch->journal, source.run, 0, 99, &got), 0);
    assert_string_equal(got.data, "0=a b,1=$(c),command = true\n");
    buf_free(&got);
}

#define MODEL_TASKS 900
#define MODEL_BYTES 3000

struct output_model {
    uint32_t attempts[MODEL_TASKS];
    struct buf outputs[MODEL_TASKS];
    char *pattern;
    unsigned seed;
};

static size_t model_below(struct output_model *model, size_t limit)
{
    return (size_t)rand_r(&model->seed) % limit;
}

/* New attempts, appends, repeats, and output of attempts that are no longer the latest. */
static void model_write(struct output_model *model, struct writes *writes)
{
    uint32_t task = (uint32_t)(model_below(model, MODEL_TASKS / 7) * 7 + model_below(model, 2));
    if (task / 256 == 1)
        task -= 256; /* one group has no output at all */
    struct attempt_id id = { run_first(1), task, model->attempts[task] + 1 };
    struct buf *output = &model->outputs[task];
    struct bytes data = { model->pattern + task,
                          model_below(model, MODEL_BYTES) >> model_below(model, 9) };
    size_t dice = model_below(model, 12), offset = output->len;
    if (dice == 0) {
        id.number = ++model->attempts[task] + 1;
        buf_clear(output);
        writes_begin_attempt(writes, id);
        return;
    }
    if (dice == 1 && id.number > 1) {
        id.number--;
        writes_put_output(writes, id, STREAM_STDOUT, offset, data);
        return;
    }
    buf_add(output, data.data, data.len);
    if (dice == 3)
        offset = model_below(model, offset + 1);
    writes_put_output(writes, id, STREAM_STDOUT, offset,
                      (struct bytes){ output->data + offset, output->len - offset });
    writes_put_output(writes, id, STREAM_STDERR, 0, bytes_of("other"));
}

static void model_compare(struct output_model *model, struct journal *journal)
{
    struct buf want = { 0 }, got = { 0 };
    uint32_t end = (uint32_t)model_below(model, MODEL_TASKS + 1);
    for (uint32_t task = 0; task < end; task++)
        buf_add(&want, model->outputs[task].data, model->outputs[task].len);
    uint64_t size;
    assert_int_equal(journal_joined_size(journal, run_first(1), end, STREAM_STDOUT, &size), 0);
    assert_int_equal(size, want.len);
    for (size_t offset = model_below(model, size + 1), reads = 0; reads < 4; reads++) {
        size_t len = model_below(model, 20000);
        buf_clear(&got);
        assert_int_equal(
            journal_read_joined(journal, run_first(1), end, STREAM_STDOUT, offset, len, &got), 0);
        assert_int_equal(got.len, MIN(len, size - offset));
        assert_memory_equal(buf_text(&got), buf_text(&want) + offset, got.len);
        offset += got.len;
    }
    buf_free(&want);
    buf_free(&got);
}

static void a_gap_in_output_is_an_error(void **state)
{
    struct scratch *scratch = *state;
    struct attempt_id id = { run_first(1), 0, 1 };
    struct buf got = { 0 };
    scratch_open(scratch);
    put_plain(scratch, id.run, 0);
    writes_put_output(&scratch->writes, id, STREAM_STDOUT, 5, bytes_of("late"));
    scratch_commit(scratch);
    assert_int_equal(journal_read_output(scratch->journal, id, STREAM_STDOUT, 0, 9, &got), -EIO);
    assert_int_equal(journal_read_output(scratch->journal, id, STREAM_STDOUT, 5, 9, &got), 0);
    assert_string_equal(buf_text(&got), "late");
    buf_free(&got);
}

static void a_list_can_be_replaced(void **state)
{
    struct scratch *scratch = *state;
    struct buf got = { 0 };
    char *lines = xasprintf("%020000d\nold\nolder\n", 0);
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    writes_put_list(&scratch->writes, run_first(1), bytes_of(lines), 3);
    scratch_commit(scratch);
    assert_int_equal(journal_items(scratch->journal, run_first(1), 1, 2, collect_item, &got), 0);
    writes_put_list(&scratch->writes, run_first(1), (struct bytes){ "\0\nnew\n", 6 }, 2);
    scratch_commit(scratch);
    scratch_tidy(scratch);
    assert_int_equal(journal_items(scratch->journal, run_first(1), 1, 9, collect_item, &got), 0);
    assert_string_equal(buf_text(&got), "1=old,1=new,");
    buf_free(&got);
    free(lines);
}

static void joined_output_agrees_with_a_model(void **state)
{
    struct scratch *scratch = *state;
    struct output_model model = { .pattern = pattern_new(MODEL_TASKS + MODEL_BYTES, 0), .seed = 1 };
    scratch_open(scratch);
    put_plain(scratch, run_first(1), 0);
    for (int round = 0; round < 600; round++) {
        for (int i = 0; i < 5; i++)
            model_write(&model, &scratch->writes);
        scratch_commit(scratch);
        if (round % 250 == 249)
            scratch_open(scratch);
        model_compare(&model, scratch->journal);
    }
    for (size_t task = 0; task < MODEL_TASKS; task++)
        buf_free(&model.outputs[task]);
    free(model.pattern);
}

/* Two jobs' output lies interleaved in two packs; a third job has many small rows. */
static void removal_gives_the_space_back(void **state)
{
    struct scratch *scratch = *state;
    struct writes *writes = &scratch->writes;
    char *data = pattern_new(MIB, 0);
    scratch_open(scratch);
    for (uint32_t job = 1; job <= 3; job++)
        put_plain(scratch, run_first(job), 0);
    for (uint32_t i = 0; i < 70; i++) {
        struct attempt_id id = { run_first(1 + i % 2), 0, 1 };
        writes_put_output(writes, id, STREAM_STDOUT, i / 2 * MIB, (struct bytes){ data, MIB });
        scratch_commit(scratch);
    }
    for (struct attempt_id id = { run_first(3), 0, 1 }; id.task < 9000; id.task++) {
        writes_put_output(writes, id, STREAM_STDOUT, 0, (struct bytes){ data, 300 });
        writes_put_report(writes, &(struct attempt_report){ .id = id, .state = STATE_DONE });
    }
    scratch_commit(scratch);
    scratch_shell(scratch, "test \"$(echo packs/*)\" = 'packs/1 packs/2'");

    writes_remove_job(writes, 1);
    writes_remove_job(writes, 3);
    scratch_commit(scratch);
    scratch_open(scratch); /* a restart must not forget what is left to do */
    scratch_tidy(scratch);
    assert_in_range(scratch_disk_bytes(scratch), 35 * MIB, 36 * MIB);
    struct buf out = { 0 };
    struct attempt_id kept = { run_first(2), 0, 1 };
    for (int64_t i = 0; i < 35; i++, buf_clear(&out)) {
        assert_int_equal(
            journal_read_output(scratch->journal, kept, STREAM_STDOUT, i * MIB, MIB, &out), 0);
        assert_true(out.len == MIB && !memcmp(out.data, data, MIB));
    }

    writes_remove_job(writes, 2);
    scratch_commit(scratch);
    scratch_tidy(scratch);
    assert_in_range(scratch_disk_bytes(scratch), 1, 128 * KIB);
    scratch_shell(scratch, "rmdir packs");
    buf_free(&out);
    free(data);
}

static void an_environment_is_stored_once_and_goes_with_its_last_job(void **state)
{
    struct scratch *scratch = *state;
    char *environment = pattern_new(100 * KIB, 0);
    scratch_open(scratch);
    for (uint32_t job = 1; job <= 50; job++) {
        struct source source = plain_source(run_first(job), "job");
        source.environment = (struct bytes){ environment, 100 * KIB - job % 2 };
        writes_put_source(&scratch->writes, &source, NULL, NULL);
    }
    scratch_commit(scratch);
    scratch_open(scratch);
    assert_in_range(scratch_disk_bytes(scratch), 200 * KIB, 350 * KIB);
    for (uint32_t job = 1; job <= 50; job++)
        writes_remove_job(&scratch->writes, job);
    scratch_commit(scratch);
    scratch_tidy(scratch);
    assert_in_range(scratch_disk_bytes(scratch), 1, 128 * KIB);
    free(environment);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_source_comes_back_whole),
        SCRATCH_TEST(a_report_comes_back_whole),
        SCRATCH_TEST(reports_in_any_order_agree_with_a_model),
        SCRATCH_TEST(ended_tasks_share_their_rows),
        SCRATCH_TEST(a_new_run_keeps_only_the_previous_one),
        SCRATCH_TEST(a_run_whose_number_is_reused_inherits_nothing),
        SCRATCH_TEST(records_and_logs_are_replaced_and_dropped),
        SCRATCH_TEST(every_line_of_a_list_is_found),
        SCRATCH_TEST(an_each_line_file_is_kept_beside_its_spec),
        SCRATCH_TEST(a_gap_in_output_is_an_error),
        SCRATCH_TEST(a_list_can_be_replaced),
        SCRATCH_TEST(joined_output_agrees_with_a_model),
        SCRATCH_TEST(removal_gives_the_space_back),
        SCRATCH_TEST(an_environment_is_stored_once_and_goes_with_its_last_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
