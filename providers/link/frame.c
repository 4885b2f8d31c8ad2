/* Framing. */
#include "providers/link/frame.h"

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
