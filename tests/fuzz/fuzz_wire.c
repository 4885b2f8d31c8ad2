/* All that the link parses. The first byte chooses the parser, and the rest is its input. */
#include <stdlib.h>
#include <string.h>

#include "providers/link/connection.h"
#include "providers/link/message.h"
#include "providers/link/socket.h"
#include "providers/stage/stage.h"
#include "schema/client.h"
#include "schema/wire.h"
#include "tests/fuzz/fuzzer.h"

static const struct crypto_key key = { { 1 } };
static struct arena arena; /* freed after each input */

static void assert_same(struct buf *first, struct buf *second)
{
    assert(first->len == second->len && memcmp(first->data, second->data, first->len) == 0);
    buf_free(first);
    buf_free(second);
}

static void fuzz_format_1(struct bytes input)
{
    struct message message;
    if (message_unpack_format_1(input, &key, &message, &arena) && message.kind == MESSAGE_HELLO)
        assert(message.hello.site && message.hello.host && message.hello.arch);
}

/* Whatever is accepted can be sent on, and then arrives the same. */
static void fuzz_message(struct bytes input)
{
    struct message message, again;
    struct buf first = { 0 }, second = { 0 };
    fuzz_format_1(input);
    if (!message_unpack(input, &message, &arena))
        return;
    message_add_frame(&message, &first);
    assert(message_unpack((struct bytes){ first.data + 4, first.len - 4 }, &again, &arena));
    message_add_frame(&again, &second);
    assert_same(&first, &second);
}

static void fuzz_launch(struct bytes input)
{
    struct buf first = { 0 }, second = { 0 };
    struct launch *launch = launch_unpack(input);
    if (!launch)
        return;
    launch_encode(launch, &first);
    struct launch *again = launch_unpack(buf_bytes(&first));
    assert(again);
    launch_encode(again, &second);
    assert_same(&first, &second);
    launch_free(launch);
    launch_free(again);
}

static void fuzz_stranger(struct bytes input)
{
    struct channel channel;
    struct buf answer = { 0 };
    struct error error;
    channel_init(&channel, input.len % 2 ? CHANNEL_PLAIN : CHANNEL_ENCRYPTED, false, &key, &answer);
    channel.secret = &key;
    int result = channel_receive(&channel, input, &answer, &error);
    assert(answer.len == 0 && channel.phase == CHANNEL_AWAITS_GREETING);
    assert(result < 0 || input.len < CHANNEL_OPENING_BYTES);
    channel_free(&channel);
}

static void fuzz_tunnel(struct bytes input)
{
    struct channel channel;
    struct buf out = { 0 };
    struct error error;
    struct bytes frame;
    struct parcel parcel;
    channel_init(&channel, CHANNEL_TUNNEL, false, NULL, &out);
    if (channel_receive(&channel, input, &out, &error) == 0)
        while (frames_take(&channel.frames, WIRE_MAX_FRAME_BYTES, &frame) > 0)
            parcel_unpack(frame, &parcel, &arena);
    channel_free(&channel);
    buf_free(&out);
}

static void assert_names_stay_inside(struct staged_files files)
{
    VEC_FOREACH(entry, &files) {
        char *path = xasprintf("/%s/", entry->name);
        assert(!strstr(path, "/../") && !strstr(path, "//"));
        free(path);
    }
}

static void fuzz_staging(struct bytes input)
{
    struct stage_call call;
    struct stage_reply reply;
    struct ticket ticket;
    if (stage_call_unpack(input, &call, &arena))
        assert_names_stay_inside(call.files);
    if (stage_reply_unpack(input, &reply, &arena))
        assert_names_stay_inside(reply.files);
    assert(!ticket_open(input, &key, &ticket));
    if (ticket_open(input, NULL, &ticket))
        ticket_free(&ticket);
}

static void fuzz_credential(struct bytes input)
{
    struct credential credential = { 0 };
    credential_decode(input, &credential, &arena);
    strings_free(&credential.addresses);
}

static void fuzz_join_file(struct bytes input)
{
    struct join join, again;
    struct buf first = { 0 }, second = { 0 };
    struct error error;
    int port;
    fuzz_credential(input);
    if (join_parse(input, &join, &error) < 0)
        return;
    free(address_split(join.addresses.items[0], &port));
    join_format(&join, &first);
    assert(join_parse(buf_bytes(&first), &again, &error) == 0);
    join_format(&again, &second);
    assert_same(&first, &second);
    join_free(&join);
    join_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const parsers[])(struct bytes) = {
        fuzz_join_file, fuzz_tunnel, fuzz_message, fuzz_launch, fuzz_stranger, fuzz_staging,
    };
    assert(sodium_init() >= 0);
    if (size)
        parsers[data[0] % COUNT_OF(parsers)]((struct bytes){ (const char *)data + 1, size - 1 });
    arena_free(&arena);
    return 0;
}
