/* Frames: four bytes of length, least significant first, then that many bytes. */
#ifndef PROVIDERS_LINK_FRAME_H
#define PROVIDERS_LINK_FRAME_H

#include "pilotfs/base.h"

/* What is added to out between these two is one frame. */
size_t frame_begin(struct buf *out);
void frame_end(struct buf *out, size_t begun);

/* Cuts a stream of bytes into frames; zero is empty. */
struct frames {
    struct buf bytes;
    size_t taken;
};

/* Gives the buffer to add to. Frames that were taken are no longer valid. */
struct buf *frames_tail(struct frames *frames);

/* 1 and a frame; 0 if more bytes are needed; or -EMSGSIZE as soon as a length passes limit. */
int frames_take(struct frames *frames, size_t limit, struct bytes *frame);
bool frames_is_empty(const struct frames *frames);
void frames_free(struct frames *frames);

#endif
