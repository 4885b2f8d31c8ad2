/* Mutual proof of the key, and encrypted records. */
#include "providers/link/connection.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "pilotfs"
#define CLIENT_MAGIC "pilotcl"
#define MARKER "\001pilotfs-relay\002"
#define MAGIC_BYTES (sizeof MAGIC - 1)
#define MARKER_BYTES (sizeof MARKER - 1)
#define HEADER_BYTES crypto_secretstream_xchacha20poly1305_HEADERBYTES
#define SEAL_BYTES crypto_secretstream_xchacha20poly1305_ABYTES
#define RECORD_BYTES ((size_t)64 * KIB)
#define MAX_LOGIN_NOISE_BYTES ((size_t)64 * KIB)

struct channel_greeting {
    char magic[MAGIC_BYTES];
    unsigned char version, public_key[crypto_kx_PUBLICKEYBYTES];
};

struct client_greeting {
    struct channel_greeting common;
    uint32_t job, site;
};

struct channel_answer {
    unsigned char version, public_key[crypto_kx_PUBLICKEYBYTES], header[HEADER_BYTES];
};

struct channel_proof {
    unsigned char header[HEADER_BYTES];
};

static void opening_send(struct channel *channel, const void *part, size_t len, struct buf *out)
{
    buf_add(&channel->transcript, part, len);
    buf_add(out, part, len);
    key_add_tag(&channel->key, buf_bytes(&channel->transcript), out);
}

/* 1 and the part; 0 if it has not all arrived. */
static int opening_receive(struct channel *channel, void *part, size_t len, struct error *error)
{
    struct buf *raw = frames_tail(&channel->raw);
    if (raw->len < len + TAG_BYTES)
        return 0;
    buf_add(&channel->transcript, raw->data, len);
    struct bytes tag = { raw->data + len, TAG_BYTES };
    if (!key_made_tag(&channel->key, buf_bytes(&channel->transcript), tag))
        return error_set(error, EACCES, "it does not hold the mount's key");
    memcpy(part, raw->data, len);
    buf_drop_front(raw, len + TAG_BYTES);
    return 1;
}

/* The fresh keys keep past traffic secret if the mount's key leaks; the mount's is mixed in too. */
static int keys_agree(struct channel *channel, bool is_dialler, const unsigned char *their_key,
                      unsigned char *header, struct error *error)
{
    struct crypto_key receive, send;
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
    channel->phase = CHANNEL_OPEN;
    return 1;
}

static int versions_differ(int theirs, struct error *error)
{
    return error_set(error, EPROTONOSUPPORT,
                     "it speaks version %d of the link, and this pilotfs " PILOTFS_VERSION
                     " speaks version %d: use pilotfs and pilotfs-worker of one release",
                     theirs, WIRE_VERSION);
}

struct crypto_key client_key_of(const struct crypto_key *secret, struct client_scope scope)
{
    char text[40];
    int len = snprintf(text, sizeof text, CLIENT_MAGIC " %u %u", scope.job, scope.site);
    return key_hash(secret, text, (size_t)len);
}

/* The scope that it claims chooses the key that must have made its tag. */
static int client_greeting_receive(struct channel *channel, struct channel_greeting *common,
                                   struct error *error)
{
    const struct buf *raw = frames_tail(&channel->raw);
    struct client_greeting greeting;
    if (raw->len < sizeof greeting)
        return 0;
    memcpy(&greeting, raw->data, sizeof greeting);
    *common = greeting.common;
    channel->scope = (struct client_scope){ le32toh(greeting.job), le32toh(greeting.site) };
    channel->key = client_key_of(channel->secret, channel->scope);
    return opening_receive(channel, &greeting, sizeof greeting, error);
}

static int hear_greeting(struct channel *channel, struct buf *out, struct error *error)
{
    const struct buf *raw = frames_tail(&channel->raw);
    channel->is_client = channel->secret && text_starts(buf_text(raw), CLIENT_MAGIC);
    struct channel_greeting greeting = { 0 };
    int heard = channel->is_client ? client_greeting_receive(channel, &greeting, error)
                                   : opening_receive(channel, &greeting, sizeof greeting, error);
    if (heard <= 0)
        return heard;
    if (channel->is_client && channel->kind == CHANNEL_PLAIN) {
        channel->phase = CHANNEL_OPEN;
        return 1;
    }
    bool is_format_1 = greeting.version == WIRE_VERSION_FORMAT_1 && !channel->is_client;
    channel->version = is_format_1 ? greeting.version : WIRE_VERSION;
    struct channel_answer answer = { .version = channel->version };
    crypto_kx_keypair(channel->public_key, channel->secret_key);
    memcpy(answer.public_key, channel->public_key, sizeof answer.public_key);
    if (keys_agree(channel, false, greeting.public_key, answer.header, error) < 0)
        return -EACCES;
    opening_send(channel, &answer, sizeof answer, out);
    if (greeting.version != channel->version)
        return versions_differ(greeting.version, error);
    channel->phase = CHANNEL_AWAITS_PROOF;
    return 1;
}

static int hear_answer(struct channel *channel, struct buf *out, struct error *error)
{
    struct channel_answer answer = { 0 };
    int heard = opening_receive(channel, &answer, sizeof answer, error);
    if (heard <= 0)
        return heard;
    if (answer.version != WIRE_VERSION)
        return versions_differ(answer.version, error);
    struct channel_proof proof;
    if (keys_agree(channel, true, answer.public_key, proof.header, error) < 0)
        return -EACCES;
    opening_send(channel, &proof, sizeof proof, out);
    return channel_open(channel, answer.header);
}

static int hear_proof(struct channel *channel, struct error *error)
{
    struct channel_proof proof;
    int heard = opening_receive(channel, &proof, sizeof proof, error);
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
    channel->phase = CHANNEL_OPEN;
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
    switch (channel->phase) {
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
    if (channel->phase == CHANNEL_OPEN && channel->kind != CHANNEL_ENCRYPTED) {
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
                  const struct crypto_key *key, struct buf *out)
{
    *channel = (struct channel){ .kind = kind, .phase = CHANNEL_AWAITS_GREETING };
    if (kind == CHANNEL_TUNNEL) {
        channel->phase = CHANNEL_AWAITS_MARKER;
        buf_printf(out, MARKER "%c", WIRE_VERSION);
        return;
    }
    channel->key = *key;
    if (!is_dialler)
        return;
    struct channel_greeting greeting = { .version = WIRE_VERSION };
    memcpy(greeting.magic, MAGIC, MAGIC_BYTES);
    crypto_kx_keypair(channel->public_key, channel->secret_key);
    memcpy(greeting.public_key, channel->public_key, sizeof greeting.public_key);
    opening_send(channel, &greeting, sizeof greeting, out);
    channel->phase = CHANNEL_AWAITS_ANSWER;
}

void channel_init_client(struct channel *channel, enum channel_kind kind,
                         const struct crypto_key *key, struct client_scope scope, struct buf *out)
{
    *channel = (struct channel){ .kind = kind, .phase = CHANNEL_OPEN, .key = *key };
    struct client_greeting greeting = { .common.version = WIRE_VERSION,
                                        .job = htole32(scope.job),
                                        .site = htole32(scope.site) };
    memcpy(greeting.common.magic, CLIENT_MAGIC, MAGIC_BYTES);
    if (kind == CHANNEL_ENCRYPTED) {
        crypto_kx_keypair(channel->public_key, channel->secret_key);
        memcpy(greeting.common.public_key, channel->public_key, sizeof channel->public_key);
        channel->phase = CHANNEL_AWAITS_ANSWER;
    }
    opening_send(channel, &greeting, sizeof greeting, out);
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
