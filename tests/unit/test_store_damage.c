/* Seeded damage to the files: whatever a reader then gives is right, or is known to be lost. */
#include "tests/unit/scratch_journal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pilotfs/system.h"
#include "sched/store/journal.h"

#define JOBS 30
#define TASKS 6

struct story {
    struct journal *journal;
    uint64_t run;
    struct buf text;
    bool is_found, has_error;
    unsigned losses;
};

static struct {
    struct buf database, pack, stories[JOBS + 1];
    char *whole;
    unsigned short random[3];
} sound;

static void job_put(struct scratch *scratch, uint32_t job)
{
    struct writes *writes = &scratch->writes;
    uint64_t run = run_first(job);
    char *data = pattern_new(3000, job), *name = xasprintf("job%" PRIu32, job);
    char *text = xasprintf("command = echo run%" PRIu32 " %0*d\n", job, job % 7 ? 100 : 6000, 0);
    struct source source = plain_source(run, name);
    source.text = bytes_of(text);
    source.environment = bytes_of(job % 2 ? "HOME=/odd" : "HOME=/even");
    source.each_line = bytes_of("a\nb\nc\nd\ne\nf\n");
    source.item_count = TASKS;
    pairs_set(&source.changes, "cpus", "2");
    writes_put_source(writes, &source, NULL, NULL);
    writes_put_record(writes, &(struct record){ RECORD_RUN, run, 0, { data, 40 } });
    writes_put_record(writes, &(struct record){ RECORD_PAGE, run, 0, { data + 1, 200 } });
    for (uint32_t task = 0; task < TASKS; task++) {
        struct attempt_id id = { run, task, 1 + task % 2 };
        writes_begin_attempt(writes, id);
        writes_put_output(writes, id, STREAM_STDOUT, 0, (struct bytes){ data, task ? 60 : 3000 });
        writes_put_report(writes, &(struct attempt_report){ .id = id, .state = STATE_DONE });
    }
    writes_put_log(writes, LOG_EVENTS, job, bytes_of(name), 0);
    scratch_commit(scratch);
    pairs_free(&source.changes);
    free(data);
    free(name);
    free(text);
}

/* ---- All that is stored of one run ---- */

static int tell_source(void *context, const struct source *source)
{
    struct story *story = context;
    story->is_found = true;
    story->losses = source->losses & ~LOSS_CERTAINTY;
    buf_printf(&story->text, "%s %d %" PRIu32 " %zu", source->name, source->suffix,
               source->item_count, source->changes.count);
    buf_add(&story->text, source->text.data, source->text.len);
    return 0;
}

static int tell_record(void *context, const struct record *record)
{
    struct story *story = context;
    if (record->key == story->run)
        buf_add(&story->text, record->value.data, record->value.len);
    return 0;
}

static int tell_item(void *context, uint32_t task, struct bytes item)
{
    buf_add(&((struct story *)context)->text, item.data, item.len);
    return 0;
}

static int tell_report(void *context, const struct attempt_report *report)
{
    buf_printf(&((struct story *)context)->text, "%" PRIu32 ".%" PRIu32 " %d", report->id.task,
               report->id.number, report->state);
    return 0;
}

static void story_note(struct story *story, int status)
{
    assert_true(!status || status == -EIO || status == -ENOENT);
    story->has_error |= status != 0;
}

static struct story story_of(struct journal *journal, uint32_t job)
{
    uint64_t run = run_first(job);
    struct story story = { .journal = journal, .run = run };
    struct attempt_id first = { run, 0, 0 }, last = { run, TASKS, 0 };
    story_note(&story, journal_source(journal, run, tell_source, &story));
    story_note(&story, journal_environment(journal, run, &story.text));
    story_note(&story, journal_each_record(journal, tell_record, &story));
    story_note(&story, journal_items(journal, run, 0, TASKS, tell_item, &story));
    story_note(&story, journal_reports(journal, first, last, tell_report, &story));
    story_note(&story,
               journal_read_joined(journal, run, TASKS, STREAM_STDOUT, 0, SIZE_MAX, &story.text));
    return story;
}

/* Gives how many jobs are known to have lost something. Any other change fails the test. */
static int count_touched(struct journal *journal, int round)
{
    int touched = 0;
    for (uint32_t job = 1; job <= JOBS; job++) {
        struct story story = story_of(journal, job);
        const struct buf *before = &sound.stories[job];
        if (story.losses || story.has_error)
            touched++;
        else if (story.text.len != before->len ||
                 memcmp(story.text.data, before->data, before->len) != 0)
            fail_msg("round %d changed job %" PRIu32 " silently", round, job);
        buf_free(&story.text);
    }
    return touched;
}

/* ---- Files ---- */

static void file_take(const struct scratch *scratch, const char *name, struct buf *out)
{
    char *path = xasprintf("%s/%s", scratch->state, name);
    assert_int_equal(disk_read_file(path, SIZE_MAX / 2, out), 0);
    free(path);
}

/* Writes the file with so many random bytes in a row, or with 0 with one bit flipped. */
static void file_put_damaged(const struct scratch *scratch, const char *name,
                             const struct buf *data, size_t bytes)
{
    char *path = xasprintf("%s/%s", scratch->state, name);
    FILE *file = fopen(path, "we");
    size_t at = (size_t)nrand48(sound.random) % (data->len - bytes);
    fwrite(data->data, 1, data->len, file);
    fseek(file, (long)at, SEEK_SET);
    if (!bytes)
        fputc(data->data[at] ^ 1 << nrand48(sound.random) % CHAR_BIT, file);
    while (bytes--)
        fputc((int)nrand48(sound.random) >> 8, file);
    assert_int_equal(fclose(file), 0);
    free(path);
}

static int sound_setup(void **state)
{
    setenv("TMPDIR", "/dev/shm", true); /* thousands of openings, each with its syncs */
    scratch_setup(state);
    struct scratch *scratch = *state;
    scratch_open(scratch);
    for (uint32_t job = 1; job <= JOBS; job++)
        job_put(scratch, job);
    for (uint32_t job = 1; job <= JOBS; job++)
        sound.stories[job] = story_of(scratch->journal, job).text;
    sound.whole = journal_describe(scratch->journal);
    scratch_close(scratch);
    file_take(scratch, "journal.db", &sound.database);
    file_take(scratch, "packs/1", &sound.pack);
    return 0;
}

static int sound_teardown(void **state)
{
    buf_free(&sound.database);
    buf_free(&sound.pack);
    for (uint32_t job = 1; job <= JOBS; job++)
        buf_free(&sound.stories[job]);
    free(sound.whole);
    memset(&sound, 0, sizeof sound);
    return scratch_teardown(state);
}

/* ---- Tests ---- */

static void a_flipped_bit_in_the_database_changes_nothing(void **state)
{
    struct scratch *scratch = *state;
    int mended = 0;
    for (int round = 0; round < 1000; round++) {
        file_put_damaged(scratch, "journal.db", &sound.database, 0);
        scratch_open(scratch);
        char *found = journal_describe(scratch->journal);
        assert_string_equal(found, sound.whole);
        mended += scratch->journal->pages_mended;
        free(found);
        scratch_close(scratch);
    }
    assert_true(mended > 900);
}

static void a_flipped_bit_in_a_pack_costs_one_job_its_output(void **state)
{
    struct scratch *scratch = *state;
    for (int round = 0; round < 200; round++) {
        file_put_damaged(scratch, "packs/1", &sound.pack, 0);
        scratch_open(scratch);
        assert_int_equal(count_touched(scratch->journal, round), 1);
        scratch_close(scratch);
    }
}

static struct journal *open_or_salvage(struct scratch *scratch)
{
    struct journal *journal;
    struct error error;
    struct salvage salvage;
    int status = journal_open(scratch->state, "/mnt/q", &journal, &error);
    if (!status)
        return journal;
    assert_int_equal(status, -EBADMSG);
    char *new = xasprintf("%s/new", scratch->root);
    scratch_shell(scratch, "rm -rf ../../new");
    if (state_salvage(scratch->state, new, &salvage, &error) ||
        journal_open(new, "/mnt/q", &journal, &error))
        fail_msg("%s", error.text);
    free(new);
    return journal;
}

static void overwritten_bytes_cost_only_the_jobs_that_are_told(void **state)
{
    static const size_t lengths[] = { 1, 2, 4, 30, 600, 5000 };
    struct scratch *scratch = *state;
    int narrow_rounds = 0, narrow_touched = 0;
    for (int round = 0; round < 180; round++) {
        struct error error;
        size_t len = lengths[round % COUNT_OF(lengths)];
        file_put_damaged(scratch, "journal.db", &sound.database, len);
        char *pack = xasprintf("%s/packs/1", scratch->state);
        assert_int_equal(disk_replace_file(pack, buf_bytes(&sound.pack)), 0);
        free(pack);
        struct journal *journal = open_or_salvage(scratch);
        int touched = count_touched(journal, round);
        narrow_rounds += len <= 4;
        narrow_touched += len <= 4 ? touched : 0;
        assert_int_equal(journal_close(journal, &error), 0);
    }
    print_message("%d narrow blows touched %d jobs\n", narrow_rounds, narrow_touched);
    assert_in_range(narrow_touched, narrow_rounds / 4, 2 * narrow_rounds);
}

static void output_that_a_power_cut_took_is_taken_again(void **state)
{
    struct scratch *scratch = *state;
    scratch_shell(scratch, "truncate -s -2000 packs/1");
    scratch_open(scratch);
    assert_int_equal(count_touched(scratch->journal, 0), 1);
    char *data = pattern_new(3000, JOBS);
    for (uint64_t at = 0; at < 3000; at += 1000)
        writes_put_output(&scratch->writes, (struct attempt_id){ run_first(JOBS), 0, 1 },
                          STREAM_STDOUT, at, (struct bytes){ data + at, 1000 });
    scratch_commit(scratch);
    assert_int_equal(count_touched(scratch->journal, 1), 0);
    free(journal_describe(scratch->journal));
    free(data);
}

#define DAMAGE_TEST(test) cmocka_unit_test_setup_teardown(test, sound_setup, sound_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAMAGE_TEST(a_flipped_bit_in_the_database_changes_nothing),
        DAMAGE_TEST(a_flipped_bit_in_a_pack_costs_one_job_its_output),
        DAMAGE_TEST(overwritten_bytes_cost_only_the_jobs_that_are_told),
        DAMAGE_TEST(output_that_a_power_cut_took_is_taken_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
