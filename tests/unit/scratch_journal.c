/* State directories for tests, and their contents as text that can be compared. */
#include "tests/unit/scratch_journal.h"

#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Gives the space that a tree takes. */
static int64_t tree_walk(char *path, bool removing)
{
    int64_t bytes = 0;
    FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    assert_non_null(walk);
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_F)
            bytes += entry->fts_statp->st_blocks * 512;
        if (removing && entry->fts_info != FTS_D)
            remove(entry->fts_path);
    }
    fts_close(walk);
    return bytes;
}

int scratch_setup(void **state)
{
    struct scratch *scratch = xcalloc(1, sizeof *scratch);
    scratch->root = xasprintf("%s/pilotfs-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    assert_non_null(mkdtemp(scratch->root));
    scratch->state = xasprintf("%s/deep/state", scratch->root);
    *state = scratch;
    return 0;
}

int scratch_teardown(void **state)
{
    struct scratch *scratch = *state;
    scratch_close(scratch);
    tree_walk(scratch->root, true);
    writes_free(&scratch->writes);
    free(scratch->root);
    free(scratch->state);
    free(scratch);
    return 0;
}

void scratch_close(struct scratch *scratch)
{
    struct journal *journal = scratch->journal;
    struct error error;
    scratch->journal = NULL;
    if (journal && journal_close(journal, &error))
        fail_msg("%s", error.text);
}

void scratch_open(struct scratch *scratch)
{
    struct error error;
    scratch_close(scratch);
    if (journal_open(scratch->state, "/mnt/q", &scratch->journal, &error))
        fail_msg("%s", error.text);
}

void scratch_empty(struct scratch *scratch)
{
    scratch_close(scratch);
    tree_walk(scratch->state, true);
}

void scratch_commit(struct scratch *scratch)
{
    if (journal_commit(scratch->journal, &scratch->writes))
        fail_msg("%s", journal_error(scratch->journal)->text);
    writes_clear(&scratch->writes);
}

void scratch_tidy(struct scratch *scratch)
{
    for (int status; (status = journal_tidy(scratch->journal));) {
        if (status < 0)
            fail_msg("%s", journal_error(scratch->journal)->text);
    }
}

int64_t scratch_disk_bytes(const struct scratch *scratch)
{
    return tree_walk(scratch->state, false);
}

void scratch_shell(const struct scratch *scratch, const char *script)
{
    struct buf command = { 0 };
    buf_puts(&command, "set -e; cd ");
    buf_add_shell_word(&command, scratch->state);
    buf_printf(&command, "; %s", script);
    assert_int_equal(system(command.data), 0); /* NOLINT(cert-env33-c) */
    buf_free(&command);
}

struct source plain_source(uint64_t run, const char *name)
{
    return (struct source){
        .run = run,
        .name = name,
        .text = bytes_of("command = true\n"),
        .environment = bytes_of("HOME=/home/me"),
    };
}

char *pattern_new(size_t len, unsigned seed)
{
    char *data = xmalloc(len);
    for (size_t i = 0; i < len; i++)
        data[i] = (char)((i + seed) * 2654435761U >> 13);
    return data;
}

struct description {
    struct journal *journal;
    struct buf text, bytes;
};

static void describe_bytes(struct description *to, struct bytes bytes)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < bytes.len; i++)
        hash = hash * 31 + (unsigned char)bytes.data[i];
    buf_printf(&to->text, " %zu:%08x", bytes.len, hash);
}

static void describe_read(struct description *to, int status)
{
    if (status)
        fail_msg("%s", journal_error(to->journal)->text);
    describe_bytes(to, buf_bytes(&to->bytes));
    buf_clear(&to->bytes);
}

static int describe_item(void *context, uint32_t task, struct bytes item)
{
    struct description *to = context;
    buf_printf(&to->bytes, "%u %.*s\n", task, (int)item.len, item.data);
    return 0;
}

static int describe_changes(void *context, uint64_t run, uint32_t task, const struct pairs *changes)
{
    struct description *to = context;
    VEC_FOREACH(change, changes)
        buf_printf(&to->text, "\nset %" PRIx64 " %u %s=%s", run, task, change->name, change->value);
    return 0;
}

static int describe_source(void *context, const struct source *source)
{
    struct description *to = context;
    uint64_t run = source->run;
    buf_printf(&to->text, "\nsource %" PRIx64 " %s %o", run, source->name, source->file.mode);
    describe_read(to, journal_read_text(to->journal, run, 0, SIZE_MAX, &to->bytes));
    describe_read(to, journal_environment(to->journal, run, &to->bytes));
    describe_read(to, journal_items(to->journal, run, 0, MAX_TASKS, describe_item, to));
    for (enum stream stream = STREAM_STDOUT; stream <= STREAM_STDERR; stream++) {
        uint64_t size;
        assert_int_equal(journal_joined_size(to->journal, run, MAX_TASKS, stream, &size), 0);
        int status =
            journal_read_joined(to->journal, run, MAX_TASKS, stream, 0, SIZE_MAX, &to->bytes);
        assert_int_equal(to->bytes.len, status ? to->bytes.len : size);
        describe_read(to, status);
    }
    return describe_changes(to, run, ALL_TASKS, &source->changes);
}

static int describe_record(void *context, const struct record *record)
{
    struct description *to = context;
    buf_printf(&to->text, "\nrecord %d %" PRIx64 " %u", record->kind, record->key, record->part);
    describe_bytes(to, record->value);
    return 0;
}

static int describe_report(void *context, const struct attempt_report *report)
{
    struct description *to = context;
    buf_printf(&to->text, "\nattempt %" PRIx64 " %u %u %s", report->id.run, report->id.task,
               report->id.number, state_name(report->state));
    return 0;
}

static int describe_log(void *context, uint64_t position, struct bytes piece)
{
    struct description *to = context;
    buf_printf(&to->text, "\nlog %" PRIu64 " %.*s", position, (int)piece.len, piece.data);
    return 0;
}

char *journal_describe(struct journal *journal)
{
    struct description to = { .journal = journal };
    struct attempt_id first = { 0 }, last = { UINT64_MAX, UINT32_MAX, UINT32_MAX };
    assert_int_equal(journal_each_source(journal, describe_source, &to), 0);
    assert_int_equal(journal_each_task_change(journal, describe_changes, &to), 0);
    assert_int_equal(journal_each_record(journal, describe_record, &to), 0);
    assert_int_equal(journal_reports(journal, first, last, describe_report, &to), 0);
    assert_int_equal(journal_each_log(journal, LOG_EVENTS, describe_log, &to), 0);
    assert_int_equal(journal_each_log(journal, LOG_ERRORS, describe_log, &to), 0);
    buf_free(&to.bytes);
    return buf_take(&to.text);
}
