/* Both ends of staging, joined by a call. job/ is at the mount, and task/ at the worker. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#include "pilotfs/system.h"
#include "providers/link/message.h"
#include "providers/stage/stage.h"
#include "schema/wire.h"
#include "tests/unit/scratch_tree.h"

struct rig {
    char *root, *job, *mount_path;
    struct stage_cache *cache;
    struct stage_order order;
    int64_t index, submitted_ms;
    int calls[STAGE_PLACE + 1];
    void (*meddle)(struct rig *rig); /* with each call, before it is served */
    struct error error;
};

static int rig_open(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof *rig);
    rig->root = tree_enter();
    rig->job = xasprintf("%s/job", rig->root);
    rig->order.mount_path = rig->mount_path = xasprintf("%s/job/q", rig->root);
    rig->order.ledger = "ledger";
    rig->cache = stage_cache_new();
    rig->index = 1;
    rig->submitted_ms = (time(NULL) + 60) * SECOND_MS;
    return mkdir("job", 0755) || mkdir("task", 0755);
}

static int rig_close(void **state)
{
    struct rig *rig = *state;
    stage_cache_free(rig->cache);
    tree_leave(rig->root);
    free(rig->job);
    free(rig->mount_path);
    free(rig);
    return 0;
}

static int rig_call(void *context, struct bytes call, struct buf *reply)
{
    struct rig *rig = context;
    struct stage_order *order = &rig->order;
    struct arena arena;
    arena_init(&arena);
    assert_true(stage_call_unpack(call, &order->call, &arena));
    assert_true(ticket_open(order->call.ticket, &order->secret, &order->ticket));
    rig->calls[order->call.verb]++;
    if (rig->meddle)
        rig->meddle(rig);
    stage_serve(order, reply);
    ticket_free(&order->ticket);
    arena_free(&arena);
    return 0;
}

static void rig_issue(struct rig *rig, enum stage_direction direction, const char *patterns,
                      struct buf *ticket)
{
    struct job_spec spec;
    char *text = xasprintf("command = true\narray = 1-9\nstdout = all\nstage_%s = %s\n",
                           direction == STAGE_IN ? "in" : "out", patterns);
    assert_int_equal(job_spec_parse(SUFFIX_JOB, bytes_of(text), NULL, &spec, &rig->error), 0);
    struct launch launch = {
        .job = "j", .submitted_ms = rig->submitted_ms, .cwd = rig->job, .spec = &spec
    };
    ticket_issue_for(&rig->order.secret, &launch, (struct attempt_id){ 1, (uint32_t)rig->index, 1 },
                     &(struct start){ .index = rig->index }, ticket);
    job_spec_free(&spec);
    free(text);
}

/* The sentence of the failure, or "". */
static const char *stage(struct rig *rig, enum stage_direction direction, const char *patterns)
{
    struct buf ticket = { 0 };
    rig_issue(rig, direction, patterns, &ticket);
    struct stage_request request = { direction, buf_bytes(&ticket), "task", "cache", false };
    int result = stage_run(&request, rig->cache, rig_call, rig, &rig->error);
    buf_free(&ticket);
    return result < 0 ? rig->error.text : "";
}

static void assert_says(const char *sentence, const char *part)
{
    if (!strstr(sentence, part))
        fail_msg("\"%s\" lacks \"%s\"", sentence, part);
}

static char *three_chunks(const char *end)
{
    return xasprintf("%*s", (int)(2 * STAGE_CHUNK_BYTES + 9), end);
}

/* ---- Inputs ---- */

static void inputs_keep_their_folders_and_modes(void **state)
{
    tree_put("job/bin/run", "#!");
    tree_put("job/data/a 1.in", "one");
    tree_put("job/data/b.in", "");
    tree_put("job/data/.hidden.in", "");
    tree_put("job/data/c.other", "");
    tree_put("job/x[1]", "literal");
    tree_put("genomes/ref.fa", "acgt");
    assert_int_equal(chmod("job/bin/run", 04751) || mkdir("job/bin/empty", 0710) ||
                         symlink("../../genomes/ref.fa", "job/bin/link"),
                     0);
    assert_string_equal(stage(*state, STAGE_IN, "./bin/, d*/*.in, x[{index}], bin/run"), "");
    assert_folder_holds("task", "bin data x[1] ");
    assert_folder_holds("task/bin", "empty link run ");
    assert_folder_holds("task/data", "a 1.in b.in ");
    assert_file_holds("task/bin/link", "acgt");
    assert_file_holds("task/data/a 1.in", "one");
    assert_int_equal(tree_mode("task/bin/run"), 0751);
    assert_int_equal(tree_mode("task/bin/empty"), 0710);
}

static void an_input_is_sent_once_until_it_changes(void **state)
{
    struct rig *rig = *state;
    char *big = three_chunks("end");
    tree_put("job/big", big);
    assert_string_equal(stage(rig, STAGE_IN, "big"), "");
    tree_put("task/big", "spoilt by the task");
    assert_string_equal(stage(rig, STAGE_IN, "big"), "");
    assert_file_holds("task/big", big);
    assert_int_equal(rig->calls[STAGE_READ], 3);
    tree_put("job/big", "new");
    assert_string_equal(stage(rig, STAGE_IN, "big"), "");
    assert_file_holds("task/big", "new");
    free(big);
}

static void change_the_input_midway(struct rig *rig)
{
    if (rig->calls[STAGE_READ] == 2 && rig->order.call.verb == STAGE_READ)
        tree_put("job/big", "second thoughts");
}

static void an_input_that_changes_midway_is_not_mixed(void **state)
{
    struct rig *rig = *state;
    char *big = three_chunks("end");
    tree_put("job/big", big);
    rig->meddle = change_the_input_midway;
    assert_string_equal(stage(rig, STAGE_IN, "big"), "");
    assert_file_holds("task/big", "second thoughts");
    free(big);
}

/* 200 small files in folders, with an empty one and a large one among them. */
static void put_many(const char *root, void (*put)(const char *path, const char *text))
{
    for (int i = 0; i < 200; i++) {
        char *path = xasprintf("%s/many/%d/%d", root, i % 7, i);
        char *text = i == 100 ? three_chunks("end") : xasprintf("%*d", i, i);
        put(path, i == 50 ? "" : text);
        free(text);
        free(path);
    }
}

static void change_a_small_input_once(struct rig *rig)
{
    if (rig->calls[STAGE_READ] == 1 && rig->order.call.verb == STAGE_READ)
        tree_put("job/changing", "second thoughts");
}

static void small_inputs_share_a_call(void **state)
{
    struct rig *rig = *state;
    put_many("job", tree_put);
    tree_put("job/changing", "first");
    rig->meddle = change_a_small_input_once;
    assert_string_equal(stage(rig, STAGE_IN, "many/[0-3]/*, many/4, many/5, many/6, changing"), "");
    assert_int_equal(rig->calls[STAGE_READ], 2 + 3);
    assert_string_equal(stage(rig, STAGE_IN, "many"), "");
    assert_int_equal(rig->calls[STAGE_READ], 2 + 3);
    assert_file_holds("task/changing", "second thoughts");
    put_many("task", assert_file_holds);
}

static void a_call_holds_a_bounded_batch(void **state)
{
    struct rig *rig = *state;
    char *chunk = xasprintf("%*s", (int)STAGE_CHUNK_BYTES, "end"), name[] = "job/in/0";
    for (; name[7] < '5'; name[7]++)
        tree_put(name, chunk);
    assert_string_equal(stage(rig, STAGE_IN, "in"), "");
    assert_int_equal(rename("task/in", "task/out"), 0);
    assert_string_equal(stage(rig, STAGE_OUT, "out"), "");
    assert_int_equal(rig->calls[STAGE_READ], 2);
    assert_int_equal(rig->calls[STAGE_WRITE], 2);
    assert_file_holds("job/out/4", chunk);
    free(chunk);
}

static void a_bad_input_is_named(void **state)
{
    assert_int_equal(
        mkfifo("job/pipe", 0600) || mkdir("job/loop", 0755) || symlink(".", "job/loop/again"), 0);
    assert_says(stage(*state, STAGE_IN, "absent"), "/job/absent: No such file");
    assert_says(stage(*state, STAGE_IN, "*.csv"), "/job/*.csv: nothing matches");
    assert_says(stage(*state, STAGE_IN, "pipe"), "neither a file nor a folder");
    assert_says(stage(*state, STAGE_IN, "loop"), "Too many levels");
}

static void the_mount_is_never_staged(void **state)
{
    tree_put("job/q/status", "mount");
    tree_put("job/d/status", "plain");
    assert_int_equal(symlink("q/status", "job/link"), 0);
    assert_says(stage(*state, STAGE_IN, "q/status"), "inside the mount");
    assert_says(stage(*state, STAGE_IN, "link"), "inside the mount");
    assert_string_equal(stage(*state, STAGE_IN, "., */status"), "");
    assert_folder_holds("task", "d ");
    tree_put("task/q/status", "result");
    assert_says(stage(*state, STAGE_OUT, "q"), "inside the mount");
    assert_file_holds("job/q/status", "mount");
}

static void ask_for_another_file(struct rig *rig)
{
    if (rig->order.call.verb == STAGE_READ)
        rig->order.call.files.items[0].source = "private";
}

static void a_worker_reads_only_its_inputs(void **state)
{
    struct rig *rig = *state;
    tree_put("job/in", "public");
    tree_put("private", "secret");
    rig->meddle = ask_for_another_file;
    assert_says(stage(rig, STAGE_IN, "in"), "no input");
}

static void a_ticket_cannot_be_altered(void **state)
{
    struct rig *rig = *state;
    struct buf sealed = { 0 };
    struct ticket ticket;
    rig_issue(rig, STAGE_IN, "in", &sealed);
    for (size_t i = 0; i < sealed.len; i++) {
        sealed.data[i] ^= 1;
        assert_false(ticket_open(buf_bytes(&sealed), &rig->order.secret, &ticket));
        sealed.data[i] ^= 1;
    }
    buf_free(&sealed);
}

/* ---- Results ---- */

static void check_that_nothing_shows_yet(struct rig *rig)
{
    assert_int_equal(access("job/out", F_OK), -1);
}

static void results_appear_only_when_all_are_whole(void **state)
{
    struct rig *rig = *state;
    char *big = three_chunks("end");
    tree_put("task/out/1/big", big);
    tree_put("task/out/1/empty", "");
    tree_put("task/out/2/unwanted", "");
    assert_int_equal(chmod("task/out/1/big", 0540) || chmod("task/out/1", 0750), 0);
    rig->meddle = check_that_nothing_shows_yet;
    assert_string_equal(stage(rig, STAGE_OUT, "out/{index}"), "");
    assert_folder_holds("job", "out ");
    assert_folder_holds("job/out", "1 ");
    assert_file_holds("job/out/1/big", big);
    assert_file_holds("job/out/1/empty", "");
    assert_int_equal(tree_mode("job/out/1/big"), 0540);
    assert_int_equal(tree_mode("job/out/1"), 0750);
    free(big);
}

static void small_results_share_a_call(void **state)
{
    struct rig *rig = *state;
    put_many("task", tree_put);
    assert_string_equal(stage(rig, STAGE_OUT, "many"), "");
    assert_int_equal(rig->calls[STAGE_WRITE], 1 + 3 + 1);
    put_many("job", assert_file_holds);
}

static void restart_the_mount_twice(struct rig *rig)
{
    bool is_first_place = rig->order.call.verb == STAGE_PLACE && rig->calls[STAGE_PLACE] == 1;
    rig->order.epoch += rig->calls[STAGE_WRITE] == 2 || is_first_place;
}

static void results_start_over_with_a_new_mount(void **state)
{
    struct rig *rig = *state;
    char *big = three_chunks("end");
    tree_put("task/big", big);
    rig->meddle = restart_the_mount_twice;
    assert_string_equal(stage(rig, STAGE_OUT, "big"), "");
    assert_int_equal(rig->calls[STAGE_WRITE], 2 + 3 + 3);
    assert_folder_holds("job", "big ");
    assert_file_holds("job/big", big);
    free(big);
}

static void a_stage_out_that_is_repeated_adds_to_a_shared_file_once(void **state)
{
    struct rig *rig = *state;
    tree_put("task/all", "line\n");
    for (rig->index = 1; rig->index <= 2; rig->index++)
        for (rig->order.epoch = 0; rig->order.epoch < 2; rig->order.epoch++)
            assert_string_equal(stage(rig, STAGE_OUT, "all"), "");
    assert_file_holds("job/all", "line\nline\n");
}

static void a_task_replaces_old_files_and_its_own_but_no_other_tasks(void **state)
{
    struct rig *rig = *state;
    tree_put("job/out", "from last week");
    tree_put("task/out", "first try");
    assert_string_equal(stage(rig, STAGE_OUT, "out"), "");
    tree_put("task/out", "second try");
    assert_string_equal(stage(rig, STAGE_OUT, "out"), "");
    rig->index = 2;
    assert_string_equal(stage(rig, STAGE_OUT, "out"), "");
    tree_put("task/out", "another's");
    tree_put("task/unique", "");
    assert_says(stage(rig, STAGE_OUT, "out, unique"), "/job/out is the output of task 1 of job j");
    assert_folder_holds("job", "out out.from-j-2 unique ");
    assert_file_holds("job/out", "second try");
    assert_file_holds("job/out.from-j-2", "another's");
}

static void a_file_written_since_submission_is_left(void **state)
{
    struct rig *rig = *state;
    rig->submitted_ms -= HOUR_MS;
    tree_put("job/out", "by a task on a shared file system");
    tree_put("task/out", "staged");
    assert_says(stage(rig, STAGE_OUT, "out"), "since the job was submitted");
    assert_file_holds("job/out", "by a task on a shared file system");
}

static void nothing_is_written_outside_the_directory(void **state)
{
    tree_put("outside/file", "untouched");
    tree_put("task/folder/file", "result");
    tree_put("task/file", "result");
    assert_int_equal(symlink("../outside", "job/folder") || symlink("../outside/file", "job/file"),
                     0);
    assert_says(stage(*state, STAGE_OUT, "folder"), "a link stands where a folder must be");
    assert_string_equal(stage(*state, STAGE_OUT, "file"), "");
    assert_file_holds("job/file", "result");
    assert_file_holds("outside/file", "untouched");
    assert_says(stage(*state, STAGE_OUT, "absent"), "stage_out: absent: No such file");
}

static void rename_the_result(struct rig *rig)
{
    if (rig->order.call.verb == STAGE_PLACE)
        rig->order.call.files.items[0].name = ".bashrc";
}

static void a_worker_writes_only_what_was_asked_for(void **state)
{
    struct rig *rig = *state;
    tree_put("task/out", "result");
    rig->meddle = rename_the_result;
    assert_says(stage(rig, STAGE_OUT, "*"), "not asked for");
    assert_folder_holds("job", "");
    static const char *const escapes[] = { "", ".", "..", "/a", "a/", "a//b", "a/../../b" };
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        struct buf packed = { 0 };
        struct arena arena = { 0 };
        struct staged_file entry = { .name = escapes[i] };
        stage_call_encode(&(struct stage_call){ .files = { &entry, 1, 1 } }, &packed);
        assert_false(stage_call_unpack(buf_bytes(&packed), &(struct stage_call){ 0 }, &arena));
        arena_free(&arena);
        buf_free(&packed);
    }
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, rig_open, rig_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(inputs_keep_their_folders_and_modes),
        RIGGED(an_input_is_sent_once_until_it_changes),
        RIGGED(an_input_that_changes_midway_is_not_mixed),
        RIGGED(small_inputs_share_a_call),
        RIGGED(a_call_holds_a_bounded_batch),
        RIGGED(a_bad_input_is_named),
        RIGGED(the_mount_is_never_staged),
        RIGGED(a_worker_reads_only_its_inputs),
        RIGGED(a_ticket_cannot_be_altered),
        RIGGED(results_appear_only_when_all_are_whole),
        RIGGED(small_results_share_a_call),
        RIGGED(results_start_over_with_a_new_mount),
        RIGGED(a_stage_out_that_is_repeated_adds_to_a_shared_file_once),
        RIGGED(a_task_replaces_old_files_and_its_own_but_no_other_tasks),
        RIGGED(a_file_written_since_submission_is_left),
        RIGGED(nothing_is_written_outside_the_directory),
        RIGGED(a_worker_writes_only_what_was_asked_for),
    };
    umask(022);
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
