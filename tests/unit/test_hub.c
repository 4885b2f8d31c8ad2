/* A real hub and a real uplink on one loop, with a diary in place of the service and the worker. */
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include <cmocka.h>

#include "pilotfs/link.h"
#include "pilotfs/system.h"
#include "providers/link/message.h"
#include "tests/unit/scratch_tree.h"

#define SITE 3
#define WORKER 7
#define DEADLINE_MS (30 * SECOND_MS)

static const struct attempt_id attempt = { 1, 0, 1 };

struct rig {
    uv_loop_t loop;
    uv_timer_t deadline, syncer;
    char *root;
    struct link *link;
    struct uplink *uplink;
    int refusal;
    bool is_stale;
    size_t output_bytes;
    struct buf ticket;
    struct buf diary; /* a word or more for each event, each with a blank after */
};

/* ---- The service ---- */

static int on_hello(void *context, const struct worker_hello *hello, struct welcome *welcome,
                    struct error *error)
{
    struct rig *rig = context;
    buf_printf(&rig->diary, "hello(%s) ", hello->site);
    *welcome = (struct welcome){ .worker = WORKER, .site = "s", .worker_timeout_ms = MINUTE_MS };
    return rig->refusal ? error_set(error, rig->refusal, "go away") : 0;
}

static void on_worker_message(void *context, uint32_t worker, const struct message *message)
{
    struct rig *rig = context;
    assert_int_equal(worker, WORKER);
    if (message->kind == MESSAGE_OUTPUT) {
        assert_int_equal(message->output.offset, rig->output_bytes);
        rig->output_bytes += message->output.data.len;
    } else if (message->kind == MESSAGE_RESULT) {
        buf_printf(&rig->diary, "result(%s) ",
                   message->outcome.reason ? reason_name(message->outcome.reason) : "");
    } else {
        buf_puts(&rig->diary, message->kind == MESSAGE_BYE ? "bye " : "log ");
    }
}

static void on_away(void *context, uint32_t worker, int64_t silent_ms)
{
    buf_puts(&((struct rig *)context)->diary, "away ");
}

static bool on_is_current(void *context, uint32_t worker, struct attempt_id id)
{
    return !((struct rig *)context)->is_stale;
}

/* Whatever the service has been told, the spool must still be there until it has synced. */
static void on_synced(uv_timer_t *syncer)
{
    struct rig *rig = syncer->data;
    glob_t spools;
    assert_int_equal(glob("link/spool/*.spool", 0, NULL, &spools), 0);
    globfree(&spools);
    link_ops.synced(rig->link);
}

static void on_sync(void *context)
{
    struct rig *rig = context;
    uv_timer_start(&rig->syncer, on_synced, 0, 0);
}

static void on_notice(void *context, const char *sentence)
{
    buf_printf(&((struct rig *)context)->diary, "notice(%s) ", sentence);
}

static const struct link_events service_events = {
    .hello = on_hello,
    .message = on_worker_message,
    .away = on_away,
    .is_current = on_is_current,
    .sync = on_sync,
    .notice = on_notice,
};

/* ---- The worker ---- */

static void on_connected(void *context)
{
    struct rig *rig = context;
    uplink_send(rig->uplink, &(struct message){ .kind = MESSAGE_HELLO, .hello = { 0 } });
}

static void on_mount_message(void *context, const struct message *message)
{
    struct rig *rig = context;
    if (message->kind == MESSAGE_LAUNCH || message->kind == MESSAGE_FORGET) {
        buf_printf(&rig->diary, "%c%" PRIu64 " ", message->kind == MESSAGE_LAUNCH ? '+' : '-',
                   message->launch.id);
    } else if (message->kind == MESSAGE_START) {
        buf_clear(&rig->ticket);
        buf_add(&rig->ticket, message->start.ticket.data, message->start.ticket.len);
    } else if (message->kind == MESSAGE_REFUSAL) {
        buf_printf(&rig->diary, "refusal(%s) ", message->text);
    } else {
        buf_puts(&rig->diary, message->kind == MESSAGE_WELCOME    ? "welcome "
                              : message->kind == MESSAGE_STOPPING ? "stopping "
                                                                  : "told ");
    }
}

static void on_disconnected(void *context, const char *why, bool is_final)
{
    if (is_final)
        buf_printf(&((struct rig *)context)->diary, "final(%s) ", why);
}

static const struct uplink_events worker_events = { on_connected, on_mount_message,
                                                    on_disconnected };

/* ---- The rig ---- */

static void on_deadline(uv_timer_t *deadline)
{
    fail_msg("nothing more came after: %s", buf_text(&((struct rig *)deadline->data)->diary));
}

static void await_word(struct rig *rig, const char *word)
{
    while (!strstr(buf_text(&rig->diary), word))
        uv_run(&rig->loop, UV_RUN_ONCE);
}

static void expect_diary(struct rig *rig, const char *last, const char *whole)
{
    await_word(rig, last);
    assert_string_equal(rig->diary.data, whole);
    buf_clear(&rig->diary);
}

static void on_done(void *context, const char *failure)
{
    buf_printf(&((struct rig *)context)->diary, "done(%s) ", failure ? failure : "");
}

static void on_staged(void *context, int result, const char *failure)
{
    on_done(context, result < 0 ? failure : NULL);
}

static void on_collected(void *context)
{
    buf_puts(&((struct rig *)context)->diary, "collected ");
}

static void mount_start(struct rig *rig, bool needs_tcp)
{
    struct link_options options = { rig->root, "/nowhere", "127.0.0.1", NULL };
    struct error error;
    assert_int_equal(link_ops.open(&rig->loop, &options, &service_events, rig, &rig->link, &error),
                     0);
    link_publish(rig->link, SITE, "far", needs_tcp, on_done, rig);
    await_word(rig, "done() ");
}

static void worker_start(struct rig *rig)
{
    char *path = link_join_path(rig->link, SITE);
    rig->uplink = uplink_open(&rig->loop, path, &worker_events, rig);
    free(path);
}

static void both_start(struct rig *rig, bool needs_tcp)
{
    mount_start(rig, needs_tcp);
    worker_start(rig);
    expect_diary(rig, "welcome", "done() hello(far) welcome ");
}

static void task_start(struct rig *rig, uint64_t launch_id, const struct job_spec *spec)
{
    struct launch launch = { .id = launch_id, .job = "j", .cwd = rig->root, .spec = spec };
    struct message start = { .kind = MESSAGE_START, .attempt = attempt, .start = { 0 } };
    assert_true(link_ops.start(rig->link, WORKER, &launch, &start));
}

static void tell_worker(struct rig *rig)
{
    assert_true(link_ops.send(rig->link, WORKER, &(struct message){ .kind = MESSAGE_STOP }));
}

static void ticket_get(struct rig *rig, const char *text)
{
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_parse(SUFFIX_JOB, bytes_of(text), NULL, &spec, &error), 0);
    task_start(rig, 1, &spec);
    job_spec_free(&spec);
    tell_worker(rig);
    expect_diary(rig, "told", "+1 told ");
}

static int rig_open(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof *rig);
    rig->root = tree_enter();
    uv_loop_init(&rig->loop);
    uv_timer_init(&rig->loop, &rig->deadline);
    uv_timer_init(&rig->loop, &rig->syncer);
    rig->deadline.data = rig->syncer.data = rig;
    return uv_timer_start(&rig->deadline, on_deadline, DEADLINE_MS, 0);
}

/* It returns only if both ends let go of the loop. */
static int rig_close(void **state)
{
    struct rig *rig = *state;
    if (rig->uplink)
        uplink_close(rig->uplink);
    if (rig->link)
        link_ops.close(rig->link);
    uv_close((uv_handle_t *)&rig->deadline, NULL);
    uv_close((uv_handle_t *)&rig->syncer, NULL);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    int result = uv_loop_close(&rig->loop);
    tree_leave(rig->root);
    buf_free(&rig->ticket);
    buf_free(&rig->diary);
    free(rig);
    return result;
}

/* Gives send more output than a socket or a chunk of a spool holds, and returns how much. */
static size_t pour(void (*send)(void *to, const struct message *message), void *to)
{
    static const char zeros[WIRE_MAX_OUTPUT_BYTES];
    struct message message = { .kind = MESSAGE_OUTPUT,
                               .output = { 1, 0, { zeros, sizeof zeros } } };
    for (; message.output.offset < 3 * SPOOL_CHUNK_BYTES; message.output.offset += sizeof zeros)
        send(to, &message);
    return message.output.offset;
}

/* ---- Joining ---- */

static void send_up(void *uplink, const struct message *message)
{
    uplink_send(uplink, message);
}

static void all_that_was_sent_arrives_although_the_worker_has_closed(void **state)
{
    struct rig *rig = *state;
    both_start(rig, true);
    size_t sent = pour(send_up, rig->uplink);
    uplink_send(rig->uplink,
                &(struct message){ .kind = MESSAGE_BYE, .departure = DEPARTURE_KILLED });
    tell_worker(rig);
    uplink_close(rig->uplink);
    rig->uplink = NULL;
    expect_diary(rig, "bye", "bye ");
    assert_int_equal(rig->output_bytes, sent);
    assert_false(link_ops.send(rig->link, WORKER, &(struct message){ .kind = MESSAGE_STOP }));
}

static void a_worker_finds_the_next_mount_through_the_join_file(void **state)
{
    struct rig *rig = *state;
    both_start(rig, true);
    assert_int_equal(tree_mode("link/site-3.join"), 0600);
    assert_int_equal(tree_mode("link/key"), 0600);
    link_ops.close(rig->link);
    expect_diary(rig, "stopping", "stopping ");
    mount_start(rig, false);
    await_word(rig, "hello(far) welcome ");
}

static void a_refused_worker_is_told_why(void **state)
{
    struct rig *rig = *state;
    rig->refusal = ENOENT;
    mount_start(rig, false);
    worker_start(rig);
    expect_diary(rig, "refusal", "done() hello(far) refusal(go away) ");
}

static void a_missing_join_file_is_final(void **state)
{
    struct rig *rig = *state;
    rig->uplink = uplink_open(&rig->loop, "absent", &worker_events, rig);
    expect_diary(rig, "final",
                 "final(cannot read the join file absent: No such file or directory) ");
}

static void a_message_out_of_place_costs_the_connection(void **state)
{
    struct rig *rig = *state;
    both_start(rig, false);
    uplink_send(rig->uplink, &(struct message){ .kind = MESSAGE_DISMISS });
    expect_diary(rig, "welcome", "away hello(far) welcome ");
}

static void a_message_of_a_later_version_is_passed_over(void **state)
{
    struct rig *rig = *state;
    struct message later = { .kind = MESSAGE_KIND_COUNT };
    both_start(rig, false);
    uplink_send(rig->uplink, &later);
    uplink_send(rig->uplink, &(struct message){ .kind = MESSAGE_LOG, .text = "" });
    expect_diary(rig, "log", "log ");
    assert_true(link_ops.send(rig->link, WORKER, &later));
    link_ops.close(rig->link);
    rig->link = NULL;
    expect_diary(rig, "stopping", "stopping ");
}

static void a_damaged_key_is_reported_and_left(void **state)
{
    struct rig *rig = *state;
    struct link_options options = { rig->root, "/nowhere", NULL, NULL };
    struct error error;
    tree_put("link/key", "short");
    assert_int_equal(link_ops.open(&rig->loop, &options, &service_events, rig, &rig->link, &error),
                     -EBADMSG);
    assert_non_null(strstr(error.text, "link/key is damaged"));
    assert_file_holds("link/key", "short");
}

static void a_launch_is_sent_once_and_the_stalest_is_forgotten(void **state)
{
    struct rig *rig = *state;
    struct job_spec spec = { 0 };
    both_start(rig, false);
    for (uint64_t id = 1; id <= 17; id++) {
        task_start(rig, 1, &spec);
        task_start(rig, id, &spec);
    }
    tell_worker(rig);
    expect_diary(rig, "told",
                 "+1 +2 +3 +4 +5 +6 +7 +8 +9 +10 +11 +12 +13 +14 +15 +16 -2 +17 told ");
    assert_int_equal(rig->ticket.len, 0);
}

/* ---- Staging ---- */

static void transfers_wait_for_the_next_mount(void **state)
{
    struct rig *rig = *state;
    both_start(rig, true);
    tree_put("in", "input");
    tree_put("task/.made", "");
    ticket_get(rig, "command = x\nstage_in = in\n");
    link_ops.close(rig->link);
    struct stage_request request = { STAGE_IN, buf_bytes(&rig->ticket), "task", "cache", false };
    for (int i = 0; i < 9; i++)
        transfer_cancel(transfers_add(uplink_transfers(rig->uplink), &request, on_staged, rig));
    transfers_add(uplink_transfers(rig->uplink), &request, on_staged, rig);
    expect_diary(rig, "stopping", "stopping ");
    mount_start(rig, true);
    await_word(rig, "welcome done() ");
    assert_null(strstr(rig->diary.data, "done() done()"));
    assert_file_holds("task/in", "input");
}

static void a_stale_attempt_stages_nothing(void **state)
{
    struct rig *rig = *state;
    both_start(rig, true);
    tree_put("task/out", "late");
    ticket_get(rig, "command = x\nstage_out = out\n");
    rig->is_stale = true;
    struct stage_request request = { STAGE_OUT, buf_bytes(&rig->ticket), "task", NULL, false };
    transfers_add(uplink_transfers(rig->uplink), &request, on_staged, rig);
    await_word(rig, "given up");
    assert_folder_holds(".", "link task ");
}

/* ---- Spools ---- */

static struct spool *spool_begin(uint64_t token)
{
    struct spool *spool = spool_create("link/spool", token, false);
    spool_add(spool, &(struct message){ .kind = MESSAGE_HELLO, .hello.site = "far" });
    return spool;
}

static void spool_finish(struct spool *spool)
{
    struct error error;
    spool_add(spool, &(struct message){ .kind = MESSAGE_RESULT, .outcome = { 0 } });
    spool_add(spool, &(struct message){ .kind = MESSAGE_BYE, .departure = DEPARTURE_FINISHED });
    assert_int_equal(spool_commit(spool, &error), 0);
}

static void send_to_spool(void *spool, const struct message *message)
{
    spool_add(spool, message);
}

static void a_spool_is_replayed_whole_and_then_removed(void **state)
{
    struct rig *rig = *state;
    struct spool *spool = spool_begin(1);
    size_t sent = pour(send_to_spool, spool);
    spool_finish(spool);
    mount_start(rig, false);
    link_ops.collect(rig->link, on_collected, rig);
    link_ops.collect(rig->link, on_collected, rig);
    expect_diary(rig, "collected collected",
                 "done() hello(far) away result() bye collected collected ");
    assert_int_equal(rig->output_bytes, sent);
    assert_folder_holds("link/spool", "");
}

static void a_damaged_spool_is_set_aside_and_costs_no_other(void **state)
{
    struct rig *rig = *state;
    tree_put("link/spool/0.spool", "not a spool");
    spool_finish(spool_begin(1));
    assert_int_equal(truncate("link/spool/0000000000000001.spool", 24), 0);
    spool_finish(spool_begin(2));
    mount_start(rig, false);
    link_ops.collect(rig->link, on_collected, rig);
    await_word(rig, "hello(far) away result() bye collected ");
    assert_non_null(strstr(rig->diary.data, "is damaged"));
    assert_non_null(strstr(rig->diary.data, "is cut short"));
    assert_folder_holds("link/spool", "0.spool.damaged 0000000000000001.spool.damaged ");
}

static void a_spool_is_kept_if_the_mount_is_stopping_but_not_if_it_is_stale(void **state)
{
    struct rig *rig = *state;
    spool_finish(spool_begin(1));
    mount_start(rig, false);
    rig->refusal = ESHUTDOWN;
    link_ops.collect(rig->link, on_collected, rig);
    expect_diary(rig, "collected", "done() hello(far) collected ");
    rig->refusal = ENOENT;
    link_ops.collect(rig->link, on_collected, rig);
    expect_diary(rig, "collected", "hello(far) collected ");
    assert_folder_holds("link/spool", "");
}

static void spool_results(struct rig *rig)
{
    struct error error;
    struct stage_request request = { STAGE_OUT, buf_bytes(&rig->ticket), "task", NULL, false };
    struct spool *spool = spool_begin(1);
    assert_int_equal(spool_add_stage_out(spool, &request, &error), 0);
    spool_finish(spool);
    link_ops.collect(rig->link, on_collected, rig);
}

static void a_spool_carries_results_and_fails_the_task_if_they_cannot_be_placed(void **state)
{
    struct rig *rig = *state;
    both_start(rig, true);
    ticket_get(rig, "command = x\nstage_out = out/file\n");
    uplink_close(rig->uplink);
    rig->uplink = NULL;
    expect_diary(rig, "away", "away ");
    tree_put("task/out/file", "result");
    tree_put("out", "a file in the way");
    spool_results(rig);
    expect_diary(rig, "collected", "hello(far) away result(stage) bye collected ");
    assert_int_equal(unlink("out"), 0);
    spool_results(rig);
    expect_diary(rig, "collected", "hello(far) away result() bye collected ");
    assert_file_holds("out/file", "result");
}

#define ADD(out, literal) buf_add(out, literal, sizeof(literal) - 1)

/* Adds bytes after their length, which format 1 writes in one or two bytes of seven bits. */
static void add_counted(struct buf *out, const void *data, size_t len)
{
    unsigned char count[] = { (len & 127) | (len > 127 ? 128 : 0), len >> 7 };
    buf_add(out, count, len > 127 ? 2 : 1);
    buf_add(out, data, len);
}

static void add_frame(struct buf *spool, struct buf *content)
{
    size_t begun = frame_begin(spool);
    buf_add(spool, content->data, content->len);
    frame_end(spool, begun);
    buf_free(content);
}

/* As pilotfs 0.1.0 wrote it: one result, out, which holds "result". */
static void spool_write_format_1(struct rig *rig, const struct crypto_key *secret)
{
    static const struct bytes call_ends[] = { { "\0\0\0\6result", 10 },
                                              { "\1\4out\0\xc8\x86\4\2x\0\6\0\0\0\0\0\0", 19 } };
    struct buf ticket = { 0 }, spool = { 0 }, frame = { 0 };
    ADD(&ticket, "t\2\0\2\2j\0\2\0");
    add_counted(&ticket, rig->root, strlen(rig->root) + 1);
    ADD(&ticket, "\0\1\4out\0");
    key_add_tag(secret, buf_bytes(&ticket), &ticket);

    ADD(&frame, SPOOL_MAGIC "\1");
    add_frame(&spool, &frame);
    ADD(&frame, "\0\0\0\0\2\0\4far\0\1\0\1\0\0\0\0\0\0\0");
    add_frame(&spool, &frame);
    for (char verb = STAGE_WRITE; verb <= STAGE_PLACE; verb++) {
        struct buf call = { 0 };
        buf_add(&call, &verb, 1);
        add_counted(&call, ticket.data, ticket.len);
        buf_add(&call, call_ends[verb - STAGE_WRITE].data, call_ends[verb - STAGE_WRITE].len);
        ADD(&frame, "\21\0\0\0\0");
        add_counted(&frame, call.data, call.len);
        add_frame(&spool, &frame);
        buf_free(&call);
    }
    ADD(&frame, "\2\2\0\2\0\0\0\0\0\0");
    add_frame(&spool, &frame);
    ADD(&frame, "\4\0\0\0\0");
    add_frame(&spool, &frame);
    assert_int_equal(disk_replace_file("link/spool/1.spool", buf_bytes(&spool)), 0);
    buf_free(&ticket);
    buf_free(&spool);
}

static void a_spool_of_format_1_places_its_results_if_its_ticket_is_ours(void **state)
{
    struct rig *rig = *state;
    struct buf keys = { 0 };
    mount_start(rig, false);
    assert_int_equal(disk_read_file("link/key", KIB, &keys), 0);
    const struct crypto_key *shared = (const void *)keys.data, *secret = shared + 1;
    spool_write_format_1(rig, shared);
    link_ops.collect(rig->link, on_collected, rig);
    expect_diary(rig, "collected", "done() hello(far) away result(stage) bye collected ");
    spool_write_format_1(rig, secret);
    link_ops.collect(rig->link, on_collected, rig);
    expect_diary(rig, "collected", "hello(far) away result() bye collected ");
    assert_file_holds("out", "result");
    assert_int_equal(tree_mode("out"), 0644);
    buf_free(&keys);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, rig_open, rig_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(all_that_was_sent_arrives_although_the_worker_has_closed),
        RIGGED(a_worker_finds_the_next_mount_through_the_join_file),
        RIGGED(a_refused_worker_is_told_why),
        RIGGED(a_missing_join_file_is_final),
        RIGGED(a_message_out_of_place_costs_the_connection),
        RIGGED(a_message_of_a_later_version_is_passed_over),
        RIGGED(a_damaged_key_is_reported_and_left),
        RIGGED(a_launch_is_sent_once_and_the_stalest_is_forgotten),
        RIGGED(transfers_wait_for_the_next_mount),
        RIGGED(a_stale_attempt_stages_nothing),
        RIGGED(a_spool_is_replayed_whole_and_then_removed),
        RIGGED(a_damaged_spool_is_set_aside_and_costs_no_other),
        RIGGED(a_spool_is_kept_if_the_mount_is_stopping_but_not_if_it_is_stale),
        RIGGED(a_spool_carries_results_and_fails_the_task_if_they_cannot_be_placed),
        RIGGED(a_spool_of_format_1_places_its_results_if_its_ticket_is_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
