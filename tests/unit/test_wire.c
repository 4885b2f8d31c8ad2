/* The link with no I/O: messages, launches, the opening of a channel, and join files. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "providers/link/connection.h"
#include "providers/link/message.h"
#include "providers/link/socket.h"
#include "schema/wire.h"

static const struct attempt_id some_attempts[] = { { UINT64_MAX, ALL_TASKS, 1 }, { 7, 0, 3 } };
static const struct crypto_key the_key = { { 1, 2, 3 } }, other_key = { { 1, 2, 4 } };

static void assert_bytes_are(struct bytes bytes, const char *text)
{
    assert_int_equal(bytes.len, strlen(text));
    assert_memory_equal(bytes.data, text, bytes.len);
}

/* ---- Messages ---- */

static struct arena arena; /* for all that the tests unpack */

static struct bytes packed(const struct message *message, struct buf *out)
{
    message_add_frame(message, out);
    return (struct bytes){ out->data + 4, out->len - 4 };
}

static void a_hello_arrives_as_it_was_sent(void **state)
{
    struct buf out = { 0 };
    struct message got, sent = { .kind = MESSAGE_HELLO };
    sent.hello =
        (struct worker_hello){ UINT64_MAX - 1, 9,    "big iron", "n1",     "x86_64",      42,
                               { 16, 2, GIB }, true, true,       NEVER_MS, some_attempts, 2 };
    assert_true(message_unpack(packed(&sent, &out), &got, &arena));
    assert_int_equal(got.hello.token, UINT64_MAX - 1);
    assert_true(got.hello.is_returnable);
    assert_string_equal(got.hello.site, "big iron");
    assert_memory_equal(&got.hello.size, &sent.hello.size, sizeof got.hello.size);
    assert_int_equal(got.hello.time_left_ms, NEVER_MS);
    assert_int_equal(got.hello.attempt_count, 2);
    assert_memory_equal(got.hello.attempts, some_attempts, sizeof some_attempts);
    buf_free(&out);
}

static void absurd_measurements_are_clamped_not_refused(void **state)
{
    struct buf out = { 0 };
    struct message got, sent = { .kind = MESSAGE_RESULT,
                                 .outcome = { REASON_EXIT, 3, -5, { INT64_MAX, 4096 }, NULL } };
    assert_true(message_unpack(packed(&sent, &out), &got, &arena));
    assert_int_equal(got.outcome.exit, 3);
    assert_int_equal(got.outcome.elapsed_ms, 0);
    assert_in_range(got.outcome.usage.cpu_ms, DAY_MS, INT64_MAX / 1000);
    assert_null(got.outcome.detail);
    buf_free(&out);
}

static void a_message_cut_short_or_run_on_is_refused(void **state)
{
    for (int kind = 0; kind < MESSAGE_KIND_COUNT; kind++) {
        struct buf out = { 0 };
        struct message got, sent = { .kind = kind, .attempt = some_attempts[0], .hello = { 0 } };
        struct bytes whole = packed(&sent, &out);
        assert_true(message_unpack(whole, &got, &arena));
        assert_int_equal(got.kind, kind);
        assert_true(attempt_id_equal(got.attempt, sent.attempt));
        for (size_t len = 0; len < whole.len; len++)
            assert_false(message_unpack((struct bytes){ whole.data, len }, &got, &arena));
        assert_false(message_unpack((struct bytes){ whole.data, whole.len + 1 }, &got, &arena));
        buf_free(&out);
    }
}

static void a_later_kind_or_field_is_no_fault(void **state)
{
    struct buf out = { 0 };
    struct message got, sent = { .kind = MESSAGE_KIND_COUNT + 7 };
    assert_true(message_unpack(packed(&sent, &out), &got, &arena));
    assert_int_equal(got.kind, sent.kind);
    buf_free(&out);

    static const char signal_with_field_100[] = "\7\0\0\0\0\0\0\0\x08\x0b\x60\x0a\xa0\x06\x01";
    struct bytes frame = { signal_with_field_100, sizeof signal_with_field_100 - 1 };
    assert_true(message_unpack(frame, &got, &arena));
    assert_int_equal(got.kind, MESSAGE_SIGNAL);
    assert_int_equal(got.signal, 10);
}

static void a_message_that_lacks_what_its_kind_needs_is_refused(void **state)
{
    static const char kinds[] = { MESSAGE_HELLO, MESSAGE_LOG, MESSAGE_WELCOME, MESSAGE_REFUSAL,
                                  MESSAGE_NODE_TAKEN };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char frame[] = { 2, 0, 0, 0, 0, 0, 0, 0, 8, kinds[i] };
        struct message got;
        assert_false(message_unpack((struct bytes){ frame, sizeof frame }, &got, &arena));
    }
}

static void output_is_not_copied_out_of_its_frame(void **state)
{
    struct buf out = { 0 };
    struct message got, sent = { .kind = MESSAGE_OUTPUT, .output = { 2, 7, bytes_of("text") } };
    assert_true(message_unpack(packed(&sent, &out), &got, &arena));
    assert_int_equal(got.output.stream, 2);
    assert_ptr_equal(got.output.data.data, out.data + out.len - 4);
    buf_free(&out);
}

static void an_oversized_frame_is_refused_by_its_length_alone(void **state)
{
    struct frames frames = { 0 };
    struct bytes frame;
    buf_add(frames_tail(&frames), "\001\000\000\001", 4);
    assert_int_equal(frames_take(&frames, WIRE_MAX_FRAME_BYTES, &frame), -EMSGSIZE);
    frames_free(&frames);
}

static void a_launch_outlives_the_bytes_that_it_came_in(void **state)
{
    struct job_spec spec;
    struct error error;
    const char *text = "#!/bin/sh\n#SBATCH -c 3 -o out-%j --array=1-9:2\n#PILOTFS args = a 'b c'\n"
                       "#PILOTFS stage_in = x, y*\ntrue\n";
    assert_int_equal(job_spec_parse(SUFFIX_SBATCH, bytes_of(text), NULL, &spec, &error), 0);
    pairs_set(&spec.env, "A", "1 2");
    struct buf out = { 0 };
    struct launch sent = { .id = 5,
                           .job = "j",
                           .submit_dir = "/from",
                           .cwd = "/in/{index}",
                           .writer_env = { "X=1\0Y", 5 },
                           .suffix = SUFFIX_SBATCH,
                           .script = bytes_of(text),
                           .spec = &spec };
    launch_encode(&sent, &out);
    assert_null(launch_unpack((struct bytes){ out.data, out.len - 1 }));
    struct launch *got = launch_unpack(buf_bytes(&out));
    buf_free(&out);
    job_spec_free(&spec);
    assert_bytes_are(got->script, text);
    assert_int_equal(got->writer_env.len, sizeof "X=1");
    assert_int_equal(got->spec->needs.size.cpus, 3);
    assert_int_equal(indexes_at(&got->spec->indexes, 4), 9);
    assert_string_equal(got->spec->args.items[1], "b c");
    assert_string_equal(got->spec->stage_in.items[1], "y*");
    assert_string_equal(got->spec->sbatch.output, "out-%j");
    assert_string_equal(pairs_get(&got->spec->env, "A"), "1 2");
    launch_free(got);
}

static void a_job_name_is_not_filled_in_again(void **state)
{
    struct job_spec spec = { .stdout_path = "{{{job}}}/{index}{x}{" };
    struct launch launch = {
        .job = "{index}", .submit_dir = "/{{job}", .cwd = "/{{job}/{job}", .spec = &spec
    };
    struct task_paths paths;
    struct error error;
    assert_int_equal(task_paths_fill_in(&paths, &launch, &(struct start){ .index = 12 }, &error),
                     0);
    assert_string_equal(paths.outputs[0], "{{index}}/12{x}{");
    assert_string_equal(paths.cwd, "/{{job}/{index}");
    task_paths_free(&paths);
}

/* ---- Channels ---- */

struct end {
    struct channel channel;
    struct buf said; /* all of it, as an eavesdropper has it */
    size_t delivered;
};

struct pair_of_ends {
    struct end worker, mount;
    struct error error;
};

static void ends_init(struct pair_of_ends *ends, const struct crypto_key *worker_key)
{
    *ends = (struct pair_of_ends){ 0 };
    channel_init(&ends->worker.channel, CHANNEL_ENCRYPTED, true, worker_key, &ends->worker.said);
    channel_init(&ends->mount.channel, CHANNEL_ENCRYPTED, false, &the_key, &ends->mount.said);
}

static void ends_free(struct pair_of_ends *ends)
{
    channel_free(&ends->worker.channel);
    channel_free(&ends->mount.channel);
    buf_free(&ends->worker.said);
    buf_free(&ends->mount.said);
}

/* A byte at a time, which is the worst that a network can do. */
static int deliver(struct end *from, struct end *to, struct error *error)
{
    int result = 0;
    while (from->delivered < from->said.len && result == 0)
        result =
            channel_receive(&to->channel, (struct bytes){ from->said.data + from->delivered++, 1 },
                            &to->said, error);
    return result;
}

static void say(struct end *end, const char *text)
{
    struct buf frame = { 0 };
    size_t begun = frame_begin(&frame);
    buf_puts(&frame, text);
    frame_end(&frame, begun);
    channel_encrypt(&end->channel, buf_bytes(&frame), &end->said);
    buf_free(&frame);
}

static void assert_hears(struct end *end, const char *text)
{
    struct bytes frame;
    assert_int_equal(frames_take(&end->channel.frames, WIRE_MAX_FRAME_BYTES, &frame), 1);
    assert_bytes_are(frame, text);
}

static void ends_open(struct pair_of_ends *ends)
{
    ends_init(ends, &the_key);
    assert_int_equal(deliver(&ends->worker, &ends->mount, &ends->error), 0);
    assert_int_equal(deliver(&ends->mount, &ends->worker, &ends->error), 0);
    assert_int_not_equal(ends->mount.channel.phase, CHANNEL_OPEN);
    assert_int_equal(deliver(&ends->worker, &ends->mount, &ends->error), 0);
    assert_int_equal(ends->mount.channel.phase, CHANNEL_OPEN);
    assert_in_range(ends->worker.said.len, 1, CHANNEL_OPENING_BYTES);
}

static void holders_of_the_key_talk_unheard(void **state)
{
    struct pair_of_ends ends;
    ends_open(&ends);
    char *long_text = xasprintf("%200000s", "top secret");
    say(&ends.worker, long_text);
    say(&ends.mount, "top secret");
    assert_int_equal(deliver(&ends.worker, &ends.mount, &ends.error), 0);
    assert_int_equal(deliver(&ends.mount, &ends.worker, &ends.error), 0);
    assert_hears(&ends.mount, long_text);
    assert_hears(&ends.worker, "top secret");
    assert_null(memmem(ends.worker.said.data, ends.worker.said.len, "top secret", 10));
    assert_null(memmem(ends.worker.said.data, ends.worker.said.len, &the_key, sizeof the_key));
    free(long_text);
    ends_free(&ends);
}

static void the_wrong_key_is_not_even_answered(void **state)
{
    struct pair_of_ends ends;
    ends_init(&ends, &other_key);
    assert_int_equal(deliver(&ends.worker, &ends.mount, &ends.error), -EACCES);
    assert_int_equal(ends.mount.said.len, 0);
    ends_free(&ends);
}

static void a_recording_of_either_end_opens_nothing(void **state)
{
    struct pair_of_ends recorded, fresh;
    ends_open(&recorded);
    recorded.worker.delivered = recorded.mount.delivered = 0;
    ends_init(&fresh, &the_key);
    assert_int_equal(deliver(&recorded.worker, &fresh.mount, &fresh.error), -EACCES);
    assert_int_equal(deliver(&recorded.mount, &fresh.worker, &fresh.error), -EACCES);
    ends_free(&recorded);
    ends_free(&fresh);
}

static void a_record_that_is_repeated_altered_or_reflected_ends_the_channel(void **state)
{
    for (int trick = 0; trick < 3; trick++) {
        struct pair_of_ends ends;
        ends_open(&ends);
        size_t start = ends.worker.delivered;
        say(&ends.worker, "run this");
        if (trick == 0) {
            assert_int_equal(deliver(&ends.worker, &ends.mount, &ends.error), 0);
            ends.worker.delivered = start;
        } else if (trick == 1) {
            ends.worker.said.data[start + 8] ^= 1;
        }
        struct end *to = trick == 2 ? &ends.worker : &ends.mount;
        assert_int_equal(deliver(&ends.worker, to, &ends.error), -EBADMSG);
        ends_free(&ends);
    }
}

static void a_tunnel_skips_what_a_login_prints(void **state)
{
    struct pair_of_ends ends = { 0 };
    buf_puts(&ends.worker.said, "Welcome to the cluster\r\n\001pilot");
    channel_init(&ends.worker.channel, CHANNEL_TUNNEL, false, NULL, &ends.worker.said);
    channel_init(&ends.mount.channel, CHANNEL_TUNNEL, false, NULL, &ends.mount.said);
    buf_add(&ends.worker.said, "\002\000\000\000up", 6);
    assert_int_equal(deliver(&ends.worker, &ends.mount, &ends.error), 0);
    assert_hears(&ends.mount, "up");
    ends.mount.said.data[ends.mount.said.len - 1] = 99;
    assert_int_equal(deliver(&ends.mount, &ends.worker, &ends.error), -EPROTONOSUPPORT);
    assert_non_null(strstr(ends.error.text, "version 99"));
    ends_free(&ends);
}

/* ---- Join files ---- */

#define SOME_HEX "0102030000000000000000000000000000000000000000000000000000000000"

static void any_name_survives_a_join_file(void **state)
{
    struct join got, join = { .site = " #a ;\nkey = \\x41 ", .key = the_key, .spool_dir = "/s p" };
    struct buf text = { 0 };
    struct error error;
    strings_add(&join.addresses, "[::1]:80");
    join_format(&join, &text);
    assert_int_equal(join_parse(buf_bytes(&text), &got, &error), 0);
    assert_string_equal(got.site, join.site);
    assert_memory_equal(&got.key, &the_key, sizeof the_key);
    assert_string_equal(got.addresses.items[0], "[::1]:80");
    strings_free(&join.addresses);
    join_free(&got);
    buf_free(&text);
}

static void a_join_file_may_have_been_through_an_editor(void **state)
{
    struct join got;
    struct error error;
    const char *text =
        "\xef\xbb\xbf# hi\r\n\r\n\tSite=a\r\n KEY =  " SOME_HEX "\r\naddress = h:1 \r\nspool=/s";
    assert_int_equal(join_parse(bytes_of(text), &got, &error), 0);
    assert_string_equal(got.site, "a");
    assert_memory_equal(&got.key, &the_key, sizeof the_key);
    assert_string_equal(got.addresses.items[0], "h:1");
    assert_string_equal(got.spool_dir, "/s");
    join_free(&got);
}

static void a_bad_join_file_says_what_is_wrong_but_not_the_key(void **state)
{
    static const struct {
        const char *text, *cause;
        int line;
    } cases[] = {
        { "", "no key", 0 },
        { "site = a\nkey = " SOME_HEX "\nspool = /s\n", "no address", 0 },
        { "site = a\nkey = " SOME_HEX "0\n", "64 hexadecimal", 2 },
        { "\n\n" SOME_HEX "\n", "key = value", 3 },
        { SOME_HEX " = key\n", "only site, key", 1 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct join got;
        struct error error;
        assert_int_equal(join_parse(bytes_of(cases[i].text), &got, &error), -EINVAL);
        assert_non_null(strstr(error.text, cases[i].cause));
        assert_null(strstr(error.text, "010203"));
        assert_int_equal(error.line, cases[i].line);
    }
}

static void addresses_are_split_in_every_spelling(void **state)
{
    static const struct {
        const char *text, *host;
        int port;
    } cases[] = {
        { "login1", "login1", 0 }, { "10.0.0.1:65535", "10.0.0.1", 65535 },
        { "::1", "::1", 0 },       { "[::1]:7", "::1", 7 },
        { "[::]", "::", 0 },       { "", NULL, 0 },
        { ":80", NULL, 0 },        { "a:", NULL, 0 },
        { "a:65536", NULL, 0 },    { "a:-1", NULL, 0 },
        { "[::1", NULL, 0 },       { "[::1]7", NULL, 0 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int port;
        char *host = address_split(cases[i].text, &port);
        assert_int_equal(!host, !cases[i].host);
        if (host) {
            assert_string_equal(host, cases[i].host);
            assert_int_equal(port, cases[i].port);
        }
        free(host);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_arrives_as_it_was_sent),
        cmocka_unit_test(absurd_measurements_are_clamped_not_refused),
        cmocka_unit_test(a_message_cut_short_or_run_on_is_refused),
        cmocka_unit_test(a_later_kind_or_field_is_no_fault),
        cmocka_unit_test(a_message_that_lacks_what_its_kind_needs_is_refused),
        cmocka_unit_test(output_is_not_copied_out_of_its_frame),
        cmocka_unit_test(an_oversized_frame_is_refused_by_its_length_alone),
        cmocka_unit_test(a_launch_outlives_the_bytes_that_it_came_in),
        cmocka_unit_test(a_job_name_is_not_filled_in_again),
        cmocka_unit_test(holders_of_the_key_talk_unheard),
        cmocka_unit_test(the_wrong_key_is_not_even_answered),
        cmocka_unit_test(a_recording_of_either_end_opens_nothing),
        cmocka_unit_test(a_record_that_is_repeated_altered_or_reflected_ends_the_channel),
        cmocka_unit_test(a_tunnel_skips_what_a_login_prints),
        cmocka_unit_test(any_name_survives_a_join_file),
        cmocka_unit_test(a_join_file_may_have_been_through_an_editor),
        cmocka_unit_test(a_bad_join_file_says_what_is_wrong_but_not_the_key),
        cmocka_unit_test(addresses_are_split_in_every_spelling),
    };
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
