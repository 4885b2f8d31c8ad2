/* The compact encoding of stored records and of the wire. */
#include "pilotfs/base.h"

#include <string.h>

void pack_uint(struct buf *out, uint64_t value)
{
    unsigned char *end = (unsigned char *)buf_reserve(out, 10);
    size_t len = 0;
    for (; value >= 0x80; value >>= 7)
        end[len++] = (unsigned char)(value | 0x80);
    end[len++] = (unsigned char)value;
    buf_grew(out, len);
}

void pack_int(struct buf *out, int64_t value)
{
    uint64_t doubled = (uint64_t)value << 1;
    pack_uint(out, value < 0 ? ~doubled : doubled);
}

void pack_bytes(struct buf *out, struct bytes value)
{
    pack_uint(out, value.len);
    buf_add(out, value.data, value.len);
}

void pack_string(struct buf *out, const char *value)
{
    pack_bytes(out, (struct bytes){ value, value ? strlen(value) + 1 : 0 });
}

static uint64_t unpack_fail(struct unpack *in)
{
    in->bad = true;
    in->rest.len = 0;
    return 0;
}

uint64_t unpack_uint(struct unpack *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && in->rest.len; shift += 7) {
        unsigned char byte = (unsigned char)*in->rest.data++;
        in->rest.len--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return unpack_fail(in);
}

uint64_t unpack_below(struct unpack *in, uint64_t limit)
{
    uint64_t value = unpack_uint(in);
    return value < limit ? value : unpack_fail(in);
}

int64_t unpack_int(struct unpack *in)
{
    uint64_t value = unpack_uint(in);
    return (int64_t)(value & 1 ? ~(value >> 1) : value >> 1);
}

struct bytes unpack_bytes(struct unpack *in)
{
    uint64_t len = unpack_uint(in);
    if (len > in->rest.len)
        len = unpack_fail(in);
    if (!len)
        return bytes_of("");
    struct bytes value = { in->rest.data, len };
    in->rest.data += len;
    in->rest.len -= len;
    return value;
}

const char *unpack_string(struct unpack *in)
{
    struct bytes value = unpack_bytes(in);
    if (!value.len)
        return NULL;
    if (strnlen(value.data, value.len) == value.len - 1)
        return value.data;
    unpack_fail(in);
    return NULL;
}

bool codec_is_whole(const struct codec *codec)
{
    return !codec->in.bad && codec->in.rest.len == 0;
}

int64_t codec_number(struct codec *codec, int64_t value)
{
    if (!codec->out)
        return unpack_int(&codec->in);
    pack_int(codec->out, value);
    return value;
}

uint64_t codec_below(struct codec *codec, uint64_t value, uint64_t limit)
{
    if (!codec->out)
        return unpack_below(&codec->in, limit);
    pack_uint(codec->out, value);
    return value;
}

size_t codec_count(struct codec *codec, size_t count)
{
    return codec_below(codec, count, codec->in.rest.len);
}

void codec_bytes(struct codec *codec, struct bytes *value)
{
    if (codec->out)
        pack_bytes(codec->out, *value);
    else
        *value = unpack_bytes(&codec->in);
}

void codec_optional_text(struct codec *codec, const char **value)
{
    if (codec->out)
        pack_string(codec->out, *value);
    else
        *value = unpack_string(&codec->in);
}
