/* The wire's own kinds of field, for the codec of base.h. */
#ifndef PROVIDERS_LINK_CODEC_H
#define PROVIDERS_LINK_CODEC_H

#include "pilotfs/life.h"

/* A measurement out of range is no reason to refuse its message, and must not overflow a sum. */
int64_t codec_clamped(struct codec *codec, int64_t value, int64_t most);

#define CODEC_CLAMPED(codec, field, most) \
    ((field) = (__typeof__(field))codec_clamped(codec, field, most))

void codec_text(struct codec *codec, const char **value); /* borrowed, and never NULL */

/* What these unpack is the caller's to free, even if the codec is not whole. */
void codec_strings(struct codec *codec, struct strings *list);
void codec_pairs(struct codec *codec, struct pairs *list);

void codec_environment(struct codec *codec, struct bytes *value); /* empty, or ends with a NUL */
void codec_attempt(struct codec *codec, struct attempt_id *id);
void codec_size(struct codec *codec, struct node_size *size);

#endif
