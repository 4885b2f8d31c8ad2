/* Frames, and the checks on what they hold that wire.proto cannot state. */
#include "providers/link/message.h"
#include "schema/wire.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

size_t frame_begin(struct buf *out)
{
    uint32_t len = 0;
    buf_add(out, &len, sizeof len);
    return out->len;
}

void frame_end(struct buf *out, size_t begun)
{
    uint32_t len = htole32((uint32_t)(out->len - begun));
    memcpy(out->data + begun - sizeof len, &len, sizeof len);
}

struct buf *frames_tail(struct frames *frames)
{
    buf_drop_front(&frames->bytes, frames->taken);
    frames->taken = 0;
    return &frames->bytes;
}

int frames_take(struct frames *frames, size_t limit, struct bytes *frame)
{
    uint32_t len;
    size_t left = frames->bytes.len - frames->taken;
    if (left < sizeof len)
        return 0;
    const char *start = frames->bytes.data + frames->taken;
    memcpy(&len, start, sizeof len);
    len = le32toh(len);
    if (len > limit)
        return -EMSGSIZE;
    if (left - sizeof len < len)
        return 0;
    *frame = (struct bytes){ start + sizeof len, len };
    frames->taken += sizeof len + len;
    return 1;
}

bool frames_is_empty(const struct frames *frames)
{
    return frames->taken == frames->bytes.len;
}

void frames_free(struct frames *frames)
{
    buf_free(&frames->bytes);
    frames->taken = 0;
}

/* ---- Messages ---- */

void message_add_frame(const struct message *message, struct buf *out)
{
    size_t begun = frame_begin(out);
    message_encode(message, out);
    frame_end(out, begun);
}

void environment_trim(struct bytes *environment)
{
    const char *last = environment->len ? memrchr(environment->data, '\0', environment->len) : NULL;
    environment->len = last ? (size_t)(last - environment->data) + 1 : 0;
}

bool message_unpack(struct bytes frame, struct message *message, struct arena *arena)
{
    memset(message, 0, sizeof *message);
    if (!message_decode(frame, message, arena))
        return false;
    if (message->kind == MESSAGE_WELCOME)
        environment_trim(&message->welcome.env);
    if (message->kind == MESSAGE_HELLO && message->hello.time_left_ms == MAX_MEASURE)
        message->hello.time_left_ms = NEVER_MS;
    return message->kind != MESSAGE_HELLO || message->hello.attempt_count <= MAX_HELLO_ATTEMPTS;
}

bool message_is_for_service(const struct message *message)
{
    return message->kind == MESSAGE_OUTPUT || message->kind == MESSAGE_RESULT ||
           message->kind == MESSAGE_LOG || message->kind == MESSAGE_BYE ||
           message->kind == MESSAGE_NODE_TAKEN || message->kind == MESSAGE_LEAVING ||
           message->kind == MESSAGE_RESIDENT || message->kind == MESSAGE_PROGRAM_STATE ||

           message->kind == MESSAGE_WAITING || message->kind == MESSAGE_RETURNED ||
           message->kind == MESSAGE_BEGUN;
}

static uint32_t fields_count(const ProtobufCMessageDescriptor *type) /* NOLINT(misc-no-recursion) */
{
    uint32_t count = type->n_fields;
    for (unsigned i = 0; i < type->n_fields; i++)
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE)
            count += fields_count(type->fields[i].descriptor);
    return count;
}

uint32_t wire_known_fields(void)
{
    return fields_count(&pilotfs__launch__descriptor) + fields_count(&pilotfs__start__descriptor) +
           fields_count(&pilotfs__welcome__descriptor);
}

/* ---- Parcels ---- */

void parcel_add_frame(const struct parcel *parcel, struct buf *out)
{
    size_t begun = frame_begin(out);
    parcel_encode(parcel, out);
    frame_end(out, begun);
}

bool parcel_unpack(struct bytes frame, struct parcel *parcel, struct arena *arena)
{
    *parcel = (struct parcel){ 0 };
    return parcel_decode(frame, parcel, arena) &&
           (parcel->kind != PARCEL_SETUP || parcel->data.len == sizeof(struct crypto_key));
}
