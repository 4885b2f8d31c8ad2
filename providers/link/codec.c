/* The wire's own kinds of field, packed or unpacked. */
#include "providers/link/codec.h"

#include <string.h>

#define MAX_NODE_CPUS (1 << 20)
#define MAX_NODE_MEMORY_BYTES (INT64_C(1) << 50)

int64_t codec_clamped(struct codec *codec, int64_t value, int64_t most)
{
    value = codec_number(codec, value);
    return value < 0 ? 0 : MIN(value, most);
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
