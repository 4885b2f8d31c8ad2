/* Fields, packed or unpacked. */
#include "providers/link/codec.h"

#include <string.h>

#define MAX_NODE_CPUS (1 << 20)
#define MAX_NODE_MEMORY_BYTES (INT64_C(1) << 50)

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

int64_t codec_clamped(struct codec *codec, int64_t value, int64_t most)
{
    value = codec_number(codec, value);
    return value < 0 ? 0 : MIN(value, most);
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

void codec_text(struct codec *codec, const char **value)
{
    if (!*value)
        *value = "";
    codec_optional_text(codec, value);
    if (!*value) {
        codec->in.bad = true;
        *value = "";
    }
}

void codec_strings(struct codec *codec, struct strings *list)
{
    size_t count = codec_count(codec, list->count);
    for (size_t i = 0; i < count && !codec->in.bad; i++) {
        const char *item = codec->out ? list->items[i] : NULL;
        codec_text(codec, &item);
        if (!codec->out)
            strings_add(list, item);
    }
}

void codec_pairs(struct codec *codec, struct pairs *list)
{
    size_t count = codec_count(codec, list->count);
    for (size_t i = 0; i < count && !codec->in.bad; i++) {
        const char *name = codec->out ? list->items[i].name : NULL;
        const char *value = codec->out ? list->items[i].value : NULL;
        codec_text(codec, &name);
        codec_text(codec, &value);
        if (!codec->out)
            *VEC_PUSH(list) = (struct pair){ xstrdup(name), xstrdup(value) };
    }
}

/* A process that has written over its own environment may have left it without the last NUL. */
void codec_environment(struct codec *codec, struct bytes *value)
{
    codec_bytes(codec, value);
    const char *last = value->len ? memrchr(value->data, '\0', value->len) : NULL;
    value->len = last ? (size_t)(last - value->data) + 1 : 0;
}

void codec_attempt(struct codec *codec, struct attempt_id *id)
{
    CODEC_NUMBER(codec, id->run);
    CODEC_NUMBER(codec, id->task);
    CODEC_NUMBER(codec, id->number);
}

void codec_size(struct codec *codec, struct node_size *size)
{
    CODEC_CLAMPED(codec, size->cpus, MAX_NODE_CPUS);
    CODEC_CLAMPED(codec, size->gpus, MAX_GPUS);
    CODEC_CLAMPED(codec, size->memory_bytes, MAX_NODE_MEMORY_BYTES);
}
