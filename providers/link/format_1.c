/*
 * Reads what a worker of pilotfs 0.1.0 sends: its HELLO, and the frames of its spool. Their fields
 * go by position. A number is LEB128, zigzagged unless it has a limit; bytes follow their length;
 * a string is bytes with its NUL, and NULL is none.
 */
#include "providers/link/message.h"
#include "schema/wire.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

/* Reading past the end, or a malformed field, sets is_bad and gives zero. */
struct old_frame {
    struct bytes rest;
    bool is_bad;
    struct arena *arena;
};

static uint64_t read_unsigned(struct old_frame *in)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && in->rest.len; shift += 7) {
        unsigned char byte = (unsigned char)*in->rest.data++;
        in->rest.len--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    in->is_bad = true;
    return 0;
}

static uint64_t read_below(struct old_frame *in, uint64_t limit)
{
    uint64_t value = read_unsigned(in);
    in->is_bad |= value >= limit;
    return in->is_bad ? 0 : value;
}

/* Each item takes a byte at least, which bounds what a false count can allocate. */
static size_t read_count(struct old_frame *in)
{
    size_t count = read_unsigned(in);
    in->is_bad |= count > in->rest.len;
    return in->is_bad ? 0 : count;
}

static int64_t read_number(struct old_frame *in)
{
    uint64_t value = read_unsigned(in);
    return (int64_t)(value >> 1) ^ -(int64_t)(value & 1);
}

static int64_t read_clamped(struct old_frame *in, int64_t most)
{
    int64_t value = read_number(in);
    return value < 0 ? 0 : MIN(value, most);
}

static struct bytes read_bytes(struct old_frame *in)
{
    size_t len = read_count(in);
    struct bytes value = { in->rest.data, len };
    in->rest = (struct bytes){ value.data + len, in->rest.len - len };
    return value;
}

static const char *read_optional_text(struct old_frame *in)
{
    struct bytes text = read_bytes(in);
    in->is_bad |= text.len && text.data[text.len - 1];
    return text.len && !in->is_bad ? text.data : NULL;
}

static const char *read_text(struct old_frame *in)
{
    const char *text = read_optional_text(in);
    in->is_bad |= !text;
    return text ? text : "";
}

static void read_strings(struct old_frame *in, struct strings *list)
{
    for (size_t left = read_count(in); left && !in->is_bad; left--)
        strings_add(list, read_text(in));
}

static void read_attempt(struct old_frame *in, struct attempt_id *id)
{
    id->run = (uint64_t)read_number(in);
    id->task = (uint32_t)read_number(in);
    id->number = (uint32_t)read_number(in);
}

static bool is_read_whole(const struct old_frame *in)
{
    return !in->is_bad && !in->rest.len;
}

static void read_hello(struct old_frame *in, struct worker_hello *hello)
{
    hello->token = (uint64_t)read_number(in);
    hello->block = (uint32_t)read_number(in);
    hello->site = read_text(in);
    hello->host = read_text(in);
    hello->arch = read_text(in);
    hello->pid = (int)read_clamped(in, INT_MAX);
    hello->size.cpus = (int)read_clamped(in, MAX_NODE_CPUS);
    hello->size.gpus = (int)read_clamped(in, MAX_GPUS);
    hello->size.memory_bytes = read_clamped(in, MAX_MEASURE);
    hello->time_left_ms = read_clamped(in, MAX_MEASURE);
    if (hello->time_left_ms == MAX_MEASURE)
        hello->time_left_ms = NEVER_MS;

    hello->attempt_count = read_below(in, MIN(in->rest.len, MAX_HELLO_ATTEMPTS) + 1);
    struct attempt_id *ids = arena_array(in->arena, hello->attempt_count, sizeof *ids);
    for (size_t i = 0; i < hello->attempt_count; i++)
        read_attempt(in, &ids[i]);
    hello->attempts = ids;
}

static void read_outcome(struct old_frame *in, struct outcome *outcome)
{
    outcome->reason = read_below(in, REASON_USER + 1);
    outcome->exit = (int)read_clamped(in, UINT8_MAX);
    outcome->elapsed_ms = read_clamped(in, MAX_MEASURE);
    outcome->usage.cpu_ms = read_clamped(in, MAX_MEASURE);
    outcome->usage.max_rss_bytes = read_clamped(in, MAX_MEASURE);
    outcome->detail = read_optional_text(in);
}

/* Adds nothing unless the old seal is right, so the call then fails as for any foreign ticket. */
static void ticket_reseal(struct bytes sealed, const struct crypto_key *secret, struct buf *out)
{
    if (sealed.len <= TAG_BYTES || sealed.data[0] != 't')
        return;
    struct bytes text = { sealed.data, sealed.len - TAG_BYTES };
    if (!key_made_tag(secret, text, (struct bytes){ text.data + text.len, TAG_BYTES }))
        return;
    struct old_frame in = { .rest = { text.data + 1, text.len - 1 } };
    struct ticket ticket = { 0 };
    read_attempt(&in, &ticket.attempt);
    ticket.job = xstrdup(read_text(&in));
    ticket.index = read_number(&in);
    ticket.submitted_ms = read_number(&in);
    ticket.directory = xstrdup(read_text(&in));
    read_strings(&in, &ticket.stage_in);
    read_strings(&in, &ticket.stage_out);
    if (is_read_whole(&in))
        ticket_seal(&ticket, secret, out);
    ticket_free(&ticket);
}

static void read_files(struct old_frame *in, struct staged_files *files)
{
    for (size_t left = read_count(in); left && !in->is_bad; left--) {
        struct staged_file *file = VEC_PUSH(files);
        file->name = read_text(in);
        file->mode = (uint32_t)read_number(in);
        file->source = read_text(in);
        file->size = (int64_t)read_below(in, INT64_MAX / 2);
        file->mtime_ns = read_number(in);
        file->ctime_ns = read_number(in);
        file->seal = read_bytes(in);
    }
}

/* Gives the call as today's worker would have encoded it; or empty, if it is malformed. */
static struct bytes call_convert(struct bytes body, const struct crypto_key *secret,
                                 struct arena *arena)
{
    struct old_frame in = { .rest = body };
    struct buf ticket = { 0 }, encoded = { 0 };
    struct stage_call call = { .verb = read_below(&in, STAGE_PLACE + 1) };
    ticket_reseal(read_bytes(&in), secret, &ticket);
    call.ticket = buf_bytes(&ticket);
    read_files(&in, &call.files);
    call.number = (uint64_t)read_number(&in);
    call.offset = (int64_t)read_below(&in, INT64_MAX / 2);
    call.data = read_bytes(&in);
    if (is_read_whole(&in))
        stage_call_encode(&call, &encoded);

    char *kept = memcpy(arena_array(arena, encoded.len, 1), buf_text(&encoded), encoded.len);
    struct bytes converted = { kept, encoded.len };
    free(call.files.items);
    buf_free(&ticket);
    buf_free(&encoded);
    return converted;
}

bool message_unpack_format_1(struct bytes frame, const struct crypto_key *secret,
                             struct message *message, struct arena *arena)
{
    struct old_frame in = { .rest = frame, .arena = arena };
    memset(message, 0, sizeof *message);
    message->kind = read_below(&in, MESSAGE_STAGE_REPLY + 1);
    read_attempt(&in, &message->attempt);
    if (message->kind == MESSAGE_HELLO) {
        read_hello(&in, &message->hello);
    } else if (message->kind == MESSAGE_OUTPUT) {
        message->output.stream = read_below(&in, 2) ? STDERR_FILENO : STDOUT_FILENO;
        message->output.offset = read_below(&in, INT64_MAX / 2);
        message->output.data = read_bytes(&in);
    } else if (message->kind == MESSAGE_RESULT) {
        read_outcome(&in, &message->outcome);
    } else if (message->kind == MESSAGE_BYE) {
        message->departure = read_below(&in, DEPARTURE_SILENT);
    } else if (message->kind == MESSAGE_STAGE_CALL) {
        message->stage.call = (uint64_t)read_number(&in);
        message->stage.body = call_convert(read_bytes(&in), secret, arena);
    } else {
        return false;
    }
    return is_read_whole(&in);
}
