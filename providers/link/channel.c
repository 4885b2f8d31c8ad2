/* Mutual proof of the key, and encrypted records. */
#include "providers/link/channel.h"

#include <errno.h>
#include <string.h>

#include "pilotfs/wire.h"

#define MAGIC "pilotfs"
#define MARKER "\001pilotfs-relay\002"
#define MAGIC_BYTES (sizeof MAGIC - 1)
#define MARKER_BYTES (sizeof MARKER - 1)
#define TAG_BYTES sizeof(struct key)
#define HEADER_BYTES crypto_secretstream_xchacha20poly1305_HEADERBYTES
#define SEAL_BYTES crypto_secretstream_xchacha20poly1305_ABYTES
#define RECORD_BYTES ((size_t)64 * KIB)
#define MAX_LOGIN_NOISE_BYTES ((size_t)64 * KIB)

struct greeting {
    char magic[MAGIC_BYTES];
    unsigned char version, public_key[crypto_kx_PUBLICKEYBYTES];
};

struct answer {
    unsigned char version, public_key[crypto_kx_PUBLICKEYBYTES], header[HEADER_BYTES];
};

struct proof {
    unsigned char header[HEADER_BYTES];
};

static struct key key_hash(const struct key *key, const void *data, size_t len)
{
    struct key hash;
    crypto_generichash(hash.bytes, sizeof hash.bytes, data, len, key->bytes, sizeof key->bytes);
    return hash;
}

void key_add_tag(const struct key *key, struct bytes text, struct buf *out)
{
    struct key tag = key_hash(key, text.data, text.len);
    buf_add(out, &tag, sizeof tag);
}

bool key_made_tag(const struct key *key, struct bytes text, struct bytes tag)
{
    struct key right = key_hash(key, text.data, text.len);
    return tag.len == sizeof right && sodium_memcmp(&right, tag.data, sizeof right) == 0;
}

static void step_say(struct channel *channel, const void *step, size_t len, struct buf *out)
{
    buf_add(&channel->transcript, step, len);
    buf_add(out, step, len);
    key_add_tag(&channel->key, buf_bytes(&channel->transcript), out);
}

/* 1 and the step; 0 if it has not all arrived. */
static int step_hear(struct channel *channel, void *step, size_t len, struct error *error)
{
    struct buf *raw = frames_tail(&channel->raw);
    if (raw->len < len + TAG_BYTES)
        return 0;
    buf_add(&channel->transcript, raw->data, len);
    struct bytes tag = { raw->data + len, TAG_BYTES };
    if (!key_made_tag(&channel->key, buf_bytes(&channel->transcript), tag))
        return error_set(error, EACCES, "it does not hold the mount's key");
    memcpy(step, raw->data, len);
    buf_drop_front(raw, len + TAG_BYTES);
    return 1;
}

/* The fresh keys keep past traffic secret if the mount's key leaks; the mount's is mixed in too. */
static int keys_agree(struct channel *channel, bool is_dialler, const unsigned char *their_key,
                      unsigned char *header, struct error *error)
{
    struct key receive, send;
    int failed = (is_dialler ? crypto_kx_client_session_keys : crypto_kx_server_session_keys)(
        receive.bytes, send.bytes, channel->public_key, channel->secret_key, their_key);
    sodium_memzero(channel->secret_key, sizeof channel->secret_key);
    if (failed)
        return error_set(error, EACCES, "its public key is not valid");
    channel->receive_key = key_hash(&channel->key, &receive, sizeof receive);
    send = key_hash(&channel->key, &send, sizeof send);
    crypto_secretstream_xchacha20poly1305_init_push(&channel->push, header, send.bytes);
    return 0;
}

static int channel_open(struct channel *channel, const unsigned char *their_header)
{
    crypto_secretstream_xchacha20poly1305_init_pull(&channel->pull, their_header,
                                                    channel->receive_key.bytes);
    buf_free(&channel->transcript);
    channel->step = CHANNEL_OPEN;
    return 1;
}

static int versions_differ(int theirs, struct error *error)
{
    return error_set(error, EPROTONOSUPPORT,
                     "it speaks version %d of the link, and this pilotfs " PILOTFS_VERSION
                     " speaks version %d: use pilotfs and pilotfs-worker of one release",
                     theirs, WIRE_VERSION);
}

static int hear_greeting(struct channel *channel, struct buf *out, struct error *error)
{
    struct greeting greeting = { 0 };
    int heard = step_hear(channel, &greeting, sizeof greeting, error);
    if (heard <= 0)
        return heard;
    struct answer answer = { .version = WIRE_VERSION };
    crypto_kx_keypair(channel->public_key, channel->secret_key);
    memcpy(answer.public_key, channel->public_key, sizeof answer.public_key);
    if (keys_agree(channel, false, greeting.public_key, answer.header, error) < 0)
        return -EACCES;
    step_say(channel, &answer, sizeof answer, out);
    if (greeting.version != WIRE_VERSION)
        return versions_differ(greeting.version, error);
    channel->step = CHANNEL_AWAITS_PROOF;
    return 1;
}

static int hear_answer(struct channel *channel, struct buf *out, struct error *error)
{
    struct answer answer = { 0 };
    int heard = step_hear(channel, &answer, sizeof answer, error);
    if (heard <= 0)
        return heard;
    if (answer.version != WIRE_VERSION)
        return versions_differ(answer.version, error);
    struct proof proof;
    if (keys_agree(channel, true, answer.public_key, proof.header, error) < 0)
        return -EACCES;
    step_say(channel, &proof, sizeof proof, out);
    return channel_open(channel, answer.header);
}

static int hear_proof(struct channel *channel, struct error *error)
{
    struct proof proof;
    int heard = step_hear(channel, &proof, sizeof proof, error);
    return heard <= 0 ? heard : channel_open(channel, proof.header);
}

/* Shell start-up files on the far host may print anything before the relay runs. */
static int hear_marker(struct channel *channel, struct error *error)
{
    struct buf *raw = frames_tail(&channel->raw);
    const char *marker = raw->len ? memmem(raw->data, raw->len - 1, MARKER, MARKER_BYTES) : NULL;
    if (!marker && raw->len > MAX_LOGIN_NOISE_BYTES)
        return error_set(error, EBADMSG, "it printed more than %s, and is no relay",
                         size_word(MAX_LOGIN_NOISE_BYTES).text);
    if (!marker)
        return 0;
    unsigned char version = (unsigned char)marker[MARKER_BYTES];
    if (version != WIRE_VERSION)
        return versions_differ(version, error);
    buf_drop_front(raw, (size_t)(marker - raw->data) + MARKER_BYTES + 1);
    channel->step = CHANNEL_OPEN;
    return 1;
}

static int hear_record(struct channel *channel, struct error *error)
{
    struct bytes record;
    int taken = frames_take(&channel->raw, RECORD_BYTES + SEAL_BYTES, &record);
    if (taken == 0)
        return 0;
    if (taken > 0) {
        struct buf *plain = frames_tail(&channel->frames);
        unsigned long long len;
        if (crypto_secretstream_xchacha20poly1305_pull(
                &channel->pull, (unsigned char *)buf_reserve(plain, record.len), &len, NULL,
                (const unsigned char *)record.data, record.len, NULL, 0) == 0) {
            buf_grew(plain, len);
            return 1;
        }
    }
    return error_set(error, EBADMSG, "its traffic was altered on the way");
}

static int hear_bare(struct channel *channel)
{
    struct buf *raw = frames_tail(&channel->raw);
    buf_add(frames_tail(&channel->frames), raw->data, raw->len);
    frames_free(&channel->raw);
    return 0;
}

/* 1 if there may be more to hear in what has arrived. */
static int channel_hear(struct channel *channel, struct buf *out, struct error *error)
{
    switch (channel->step) {
    case CHANNEL_AWAITS_GREETING:
        return hear_greeting(channel, out, error);
    case CHANNEL_AWAITS_ANSWER:
        return hear_answer(channel, out, error);
    case CHANNEL_AWAITS_PROOF:
        return hear_proof(channel, error);
    case CHANNEL_AWAITS_MARKER:
        return hear_marker(channel, error);
    case CHANNEL_OPEN:
        break;
    }
    return channel->kind == CHANNEL_ENCRYPTED ? hear_record(channel, error) : hear_bare(channel);
}

int channel_receive(struct channel *channel, struct bytes data, struct buf *out,
                    struct error *error)
{
    if (channel->step == CHANNEL_OPEN && channel->kind != CHANNEL_ENCRYPTED) {
        buf_add(frames_tail(&channel->frames), data.data, data.len);
        return 0;
    }
    buf_add(frames_tail(&channel->raw), data.data, data.len);
    int heard;
    do
        heard = channel_hear(channel, out, error);
    while (heard > 0);
    return heard;
}

void channel_init(struct channel *channel, enum channel_kind kind, bool is_dialler,
                  const struct key *key, struct buf *out)
{
    *channel = (struct channel){ .kind = kind, .step = CHANNEL_AWAITS_GREETING };
    if (kind == CHANNEL_TUNNEL) {
        channel->step = CHANNEL_AWAITS_MARKER;
        buf_printf(out, MARKER "%c", WIRE_VERSION);
        return;
    }
    channel->key = *key;
    if (!is_dialler)
        return;
    struct greeting greeting = { .version = WIRE_VERSION };
    memcpy(greeting.magic, MAGIC, MAGIC_BYTES);
    crypto_kx_keypair(channel->public_key, channel->secret_key);
    memcpy(greeting.public_key, channel->public_key, sizeof greeting.public_key);
    step_say(channel, &greeting, sizeof greeting, out);
    channel->step = CHANNEL_AWAITS_ANSWER;
}

void channel_encrypt(struct channel *channel, struct bytes frames, struct buf *out)
{
    for (size_t done = 0; done < frames.len; done += RECORD_BYTES) {
        size_t len = MIN(frames.len - done, RECORD_BYTES);
        size_t begun = frame_begin(out);
        crypto_secretstream_xchacha20poly1305_push(
            &channel->push, (unsigned char *)buf_reserve(out, len + SEAL_BYTES), NULL,
            (const unsigned char *)frames.data + done, len, NULL, 0, 0);
        buf_grew(out, len + SEAL_BYTES);
        frame_end(out, begun);
    }
}

void channel_free(struct channel *channel)
{
    buf_free(&channel->transcript);
    frames_free(&channel->raw);
    frames_free(&channel->frames);
    sodium_memzero(channel, sizeof *channel);
}
