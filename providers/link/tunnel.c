/* The layout of a parcel. A change here is a new WIRE_VERSION. */
#include "providers/link/tunnel.h"

#include "providers/link/codec.h"

static void code_parcel(struct codec *codec, struct parcel *parcel)
{
    CODEC_BELOW(codec, parcel->kind, PARCEL_SPOOL + 1);
    CODEC_NUMBER(codec, parcel->stream);
    codec_bytes(codec, &parcel->data);
    if (parcel->kind != PARCEL_SETUP)
        return;
    codec_text(codec, &parcel->site);
    codec_text(codec, &parcel->join_path);
    CODEC_BELOW(codec, parcel->loopback_only, 2);
    codec->in.bad |= parcel->data.len != sizeof(struct key);
}

void tunnel_send(struct connection *tunnel, const struct parcel *parcel)
{
    struct parcel copy = *parcel;
    struct buf *out = connection_outbox(tunnel);
    size_t begun = frame_begin(out);
    code_parcel(&(struct codec){ .out = out }, &copy);
    frame_end(out, begun);
}

bool parcel_unpack(struct bytes frame, struct parcel *parcel)
{
    struct codec codec = { .in.rest = frame };
    *parcel = (struct parcel){ 0 };
    code_parcel(&codec, parcel);
    return codec_is_whole(&codec);
}
