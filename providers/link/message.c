/* The layout of each message. A change here is a new WIRE_VERSION. */
#include "providers/link/message.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "providers/link/codec.h"
#include "providers/link/frame.h"

#define MAX_MEASURE (INT64_C(1) << 50)
#define MAX_HELLO_ATTEMPTS 1000000

static void code_attempts(struct codec *codec, struct worker_hello *hello)
{
    hello->attempt_count = codec_count(codec, hello->attempt_count);
    if (codec->out) {
        for (size_t i = 0; i < hello->attempt_count; i++) {
            struct attempt_id id = hello->attempts[i];
            codec_attempt(codec, &id);
        }
    } else if (hello->attempt_count > MAX_HELLO_ATTEMPTS) {
        codec->in.bad = true;
    } else if (hello->attempt_count) {
        struct attempt_id *ids = xcalloc(hello->attempt_count, sizeof *ids);
        for (size_t i = 0; i < hello->attempt_count; i++)
            codec_attempt(codec, &ids[i]);
        hello->attempts = ids;
    }
}

static void code_hello(struct codec *codec, struct worker_hello *hello)
{
    CODEC_NUMBER(codec, hello->token);
    CODEC_NUMBER(codec, hello->block);
    codec_text(codec, &hello->site);
    codec_text(codec, &hello->host);
    codec_text(codec, &hello->arch);
    CODEC_CLAMPED(codec, hello->pid, INT_MAX);
    codec_size(codec, &hello->size);
    CODEC_CLAMPED(codec, hello->time_left_ms, MAX_MEASURE);
    if (hello->time_left_ms == MAX_MEASURE)
        hello->time_left_ms = NEVER_MS;
    code_attempts(codec, hello);
}

static void code_position(struct codec *codec, struct output *output)
{
    bool is_stderr = output->stream == STDERR_FILENO;
    CODEC_BELOW(codec, is_stderr, 2);
    output->stream = is_stderr ? STDERR_FILENO : STDOUT_FILENO;
    CODEC_BELOW(codec, output->offset, INT64_MAX / 2);
}

/* The flags share a number with the reason, so a spool of version 1 reads as having none. */
static void code_reason(struct codec *codec, struct outcome *outcome)
{
    enum {
        SHORTAGE = 64,
        OUTPUT_CUT = 128
    };
    unsigned number = outcome->reason | (outcome->is_shortage ? SHORTAGE : 0) |
                      (outcome->is_output_cut ? OUTPUT_CUT : 0);
    CODEC_BELOW(codec, number, UINT8_MAX + 1);
    outcome->reason = number % SHORTAGE;
    outcome->is_shortage = number & SHORTAGE;
    outcome->is_output_cut = number & OUTPUT_CUT;
    codec->in.bad |= outcome->reason >= REASON_COUNT;
}

static void code_outcome(struct codec *codec, struct outcome *outcome)
{
    code_reason(codec, outcome);
    CODEC_CLAMPED(codec, outcome->exit, UINT8_MAX);
    CODEC_CLAMPED(codec, outcome->elapsed_ms, MAX_MEASURE);
    CODEC_CLAMPED(codec, outcome->usage.cpu_ms, MAX_MEASURE);
    CODEC_CLAMPED(codec, outcome->usage.max_rss_bytes, MAX_MEASURE);
    codec_optional_text(codec, &outcome->detail);
}

static void code_welcome(struct codec *codec, struct welcome *welcome)
{
    CODEC_NUMBER(codec, welcome->worker);
    CODEC_NUMBER(codec, welcome->block);
    codec_text(codec, &welcome->site);
    codec_size(codec, &welcome->size);
    CODEC_CLAMPED(codec, welcome->worker_timeout_ms, MAX_MEASURE);
    CODEC_BELOW(codec, welcome->shared_filesystem, 2);
    codec_optional_text(codec, &welcome->work_directory);
    codec_environment(codec, &welcome->env);
}

static void code_start(struct codec *codec, struct start *start)
{
    CODEC_NUMBER(codec, start->launch);
    CODEC_NUMBER(codec, start->index);
    codec_optional_text(codec, &start->item);
    CODEC_CLAMPED(codec, start->walltime_ms, MAX_MEASURE);
    CODEC_NUMBER(codec, start->gpus);
    codec_optional_text(codec, &start->hosts);
    codec_bytes(codec, &start->ticket);
}

static void code_message(struct codec *codec, struct message *message)
{
    CODEC_BELOW(codec, message->kind, MESSAGE_KIND_COUNT);
    codec_attempt(codec, &message->attempt);
    switch (message->kind) {
    case MESSAGE_HELLO:
        code_hello(codec, &message->hello);
        break;
    case MESSAGE_OUTPUT:
        code_position(codec, &message->output);
        codec_bytes(codec, &message->output.data);
        break;
    case MESSAGE_OUTPUT_ACK:
        code_position(codec, &message->output);
        break;
    case MESSAGE_RESULT:
        code_outcome(codec, &message->outcome);
        break;
    case MESSAGE_LOG:
    case MESSAGE_REFUSAL:
        codec_text(codec, &message->text);
        break;
    case MESSAGE_BYE:
        CODEC_BELOW(codec, message->departure, DEPARTURE_SILENT);
        break;
    case MESSAGE_WELCOME:
        code_welcome(codec, &message->welcome);
        break;
    case MESSAGE_LAUNCH:
        CODEC_NUMBER(codec, message->launch.id);
        codec_bytes(codec, &message->launch.packed);
        break;
    case MESSAGE_FORGET:
        CODEC_NUMBER(codec, message->launch.id);
        break;
    case MESSAGE_START:
        code_start(codec, &message->start);
        break;
    case MESSAGE_SIGNAL:
        CODEC_BELOW(codec, message->signal, 128);
        break;
    case MESSAGE_STAGE_CALL:
    case MESSAGE_STAGE_REPLY:
        CODEC_NUMBER(codec, message->stage.call);
        codec_bytes(codec, &message->stage.body);
        break;
    case MESSAGE_STOP:
        CODEC_BELOW(codec, message->cuts_output, 2);
        break;
    case MESSAGE_DROP:
    case MESSAGE_RESULT_ACK:
    case MESSAGE_DISMISS:
    case MESSAGE_STOPPING:
        break;
    }
}

void message_add_frame(const struct message *message, struct buf *out)
{
    struct message copy = *message;
    size_t begun = frame_begin(out);
    code_message(&(struct codec){ .out = out }, &copy);
    frame_end(out, begun);
}

bool message_unpack(struct bytes frame, struct message *message)
{
    static const struct message zero;
    struct codec codec = { .in.rest = frame };
    *message = zero;
    code_message(&codec, message);
    if (codec_is_whole(&codec))
        return true;
    message_release(message);
    return false;
}

void message_release(struct message *message)
{
    if (message->kind == MESSAGE_HELLO)
        free((void *)message->hello.attempts);
}

bool message_is_for_service(const struct message *message)
{
    return message->kind == MESSAGE_OUTPUT || message->kind == MESSAGE_RESULT ||
           message->kind == MESSAGE_LOG || message->kind == MESSAGE_BYE;
}
