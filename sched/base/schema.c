/* What the generated encoders and decoders share. */
#include "pilotfs/schema.h"

#include <stdlib.h>
#include <string.h>

void arena_init(struct arena *arena)
{
    memset(arena, 0, offsetof(struct arena, first));
}

static void *arena_take(void *context, size_t size)
{
    struct arena *arena = context;
    size_t units = howmany(size, sizeof *arena->first);
    if (units > COUNT_OF(arena->first) - arena->used)
        return *VEC_PUSH(&arena->blocks) = xmalloc(size);
    arena->used += units;
    return arena->first + arena->used - units;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    return memset(arena_take(arena, count * size), 0, count * size);
}

void arena_free(struct arena *arena)
{
    VEC_FOREACH(block, &arena->blocks)
        free(*block);
    free(arena->blocks.items);
    arena_init(arena);
}

void schema_pack(const ProtobufCMessage *message, struct buf *out)
{
    char *room = buf_reserve(out, protobuf_c_message_get_packed_size(message));
    buf_grew(out, protobuf_c_message_pack(message, (uint8_t *)room));
}

static void arena_keep(void *context, void *memory)
{
}

void *schema_unpack(const ProtobufCMessageDescriptor *type, struct bytes in, struct arena *arena)
{
    ProtobufCAllocator allocator = { arena_take, arena_keep, arena };
    return protobuf_c_message_unpack(type, &allocator, in.len, (const uint8_t *)in.data);
}
