/*
 * Packing and unpacking by one description: a function that visits each field of a value serves
 * for both, so the two cannot drift apart.
 */
#ifndef PROVIDERS_LINK_CODEC_H
#define PROVIDERS_LINK_CODEC_H

#include "pilotfs/life.h"

/* With out it packs; without, it unpacks from in into fields that start as zero. */
struct codec {
    struct buf *out;
    struct unpack in;
};

/* Whether all that was unpacked was well-formed, and nothing is left over. */
bool codec_is_whole(const struct codec *codec);

int64_t codec_number(struct codec *codec, int64_t value);
uint64_t codec_below(struct codec *codec, uint64_t value, uint64_t limit);

/* A measurement out of range is no reason to refuse its message, and must not overflow a sum. */
int64_t codec_clamped(struct codec *codec, int64_t value, int64_t most);

#define CODEC_NUMBER(codec, field) \
    ((field) = (__typeof__(field))codec_number(codec, (int64_t)(field)))
#define CODEC_BELOW(codec, field, limit) \
    ((field) = (__typeof__(field))codec_below(codec, (uint64_t)(field), limit))
#define CODEC_CLAMPED(codec, field, most) \
    ((field) = (__typeof__(field))codec_clamped(codec, field, most))

/* How many items follow. Each takes a byte at least, which bounds what a lie can allocate. */
size_t codec_count(struct codec *codec, size_t count);

/* What these unpack points into the packed bytes. */
void codec_bytes(struct codec *codec, struct bytes *value);
void codec_optional_text(struct codec *codec, const char **value);
void codec_text(struct codec *codec, const char **value); /* never NULL */

/* What these unpack is the caller's to free, even if the codec is not whole. */
void codec_strings(struct codec *codec, struct strings *list);
void codec_pairs(struct codec *codec, struct pairs *list);

void codec_environment(struct codec *codec, struct bytes *value); /* empty, or ends with a NUL */
void codec_attempt(struct codec *codec, struct attempt_id *id);
void codec_size(struct codec *codec, struct node_size *size);

#endif
