/*
 * The one encoding of all that is sent or stored. include/schema/ lists the fields of each struct
 * by number, and the build makes two functions for it, in "schema/FILE.h":
 *
 *   void NAME_encode(const struct NAME *value, struct buf *out);               appends
 *   bool NAME_decode(struct bytes in, struct NAME *value, struct arena *);     value starts as zero
 *
 * A field that is zero takes no room, one that is missing decodes as zero, and one that is unknown
 * is passed over. So an older and a newer program understand each other, as long as a number is
 * never given another meaning.
 *
 * A decoded `const char *` or `struct bytes` points into the arena. A `char *`, a `struct buf` and
 * a VEC belong to the value, even if decoding fails.
 */
#ifndef PILOTFS_SCHEMA_H
#define PILOTFS_SCHEMA_H

#include "pilotfs/base.h"

#include <protobuf-c/protobuf-c.h>

/* Memory that is given back all at once. A small message needs no malloc. It must not be moved. */
struct arena {
    VEC(void *) blocks;
    size_t used;
    max_align_t first[128];
};

void arena_init(struct arena *arena);
void *arena_array(struct arena *arena, size_t count, size_t size); /* zeroed */
void arena_free(struct arena *arena);                              /* it may then be used again */

/* The rest is for the generated code. */

void schema_pack(const ProtobufCMessage *message, struct buf *out);
void *schema_unpack(const ProtobufCMessageDescriptor *type, struct bytes in, struct arena *arena);

#define SCHEMA_GET_STRING(member, text) \
    ((member) = _Generic((member), char * : xstrdup(text), default : (text)))
#define SCHEMA_BYTES(member) ((ProtobufCBinaryData){ (member).len, (uint8_t *)(member).data })
#define SCHEMA_GET_BYTES(member, binary) \
    _Generic((member), struct buf        \
             : buf_add, default          \
             : schema_borrow)(&(member), (binary).data ?: (uint8_t *)"", (binary).len)

static inline void schema_borrow(struct bytes *bytes, const void *data, size_t len)
{
    *bytes = (struct bytes){ data, len };
}

#endif
