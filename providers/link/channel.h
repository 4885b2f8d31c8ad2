/*
 * The opening and the protection of one connection, with no I/O: bytes in, bytes and frames out.
 *
 *   worker:  greeting  magic, version, fresh public key, tag
 *   mount:   answer    version, fresh public key, stream header, tag
 *   worker:  proof     stream header, tag
 *
 * Each tag is a hash of all that came before it, keyed with the mount's key. The mount sends
 * nothing until the greeting's tag is right, and believes nothing until the proof's is, which no
 * recording can supply. These three keep their layout in every version, so that versions can be
 * compared.
 */
#ifndef PROVIDERS_LINK_CHANNEL_H
#define PROVIDERS_LINK_CHANNEL_H

#include <sodium.h>

#include "providers/link/frame.h"

/* More than a worker sends before the mount has its proof. */
#define CHANNEL_OPENING_BYTES 256

struct key {
    unsigned char bytes[crypto_generichash_KEYBYTES];
};

/* Adds the tag of text under key, which is a struct key long. */
void key_add_tag(const struct key *key, struct bytes text, struct buf *out);
bool key_made_tag(const struct key *key, struct bytes text, struct bytes tag);

enum channel_kind {
    CHANNEL_ENCRYPTED, /* TCP */
    CHANNEL_PLAIN,     /* a Unix socket to the same user: the key is proven, and frames are bare */
    CHANNEL_TUNNEL,    /* within ssh: no key, and a marker in place of the opening */
};

enum channel_step {
    CHANNEL_AWAITS_GREETING,
    CHANNEL_AWAITS_ANSWER,
    CHANNEL_AWAITS_PROOF,
    CHANNEL_AWAITS_MARKER,
    CHANNEL_OPEN,
};

struct channel {
    enum channel_kind kind;
    enum channel_step step;
    struct key key;
    unsigned char public_key[crypto_kx_PUBLICKEYBYTES], secret_key[crypto_kx_SECRETKEYBYTES];
    struct key receive_key;
    crypto_secretstream_xchacha20poly1305_state push, pull;
    struct buf transcript;
    struct frames raw;    /* the opening so far, then encrypted records */
    struct frames frames; /* what the other end said */
};

/* In these, out takes what is to be written to the other end. key is NULL for a tunnel. */
void channel_init(struct channel *channel, enum channel_kind kind, bool is_dialler,
                  const struct key *key, struct buf *out);

/* Fails with -EPROTONOSUPPORT if the versions differ, else with -EACCES or -EBADMSG. */
int channel_receive(struct channel *channel, struct bytes data, struct buf *out,
                    struct error *error);

/* Encrypts frames for an open channel of CHANNEL_ENCRYPTED. */
void channel_encrypt(struct channel *channel, struct bytes frames, struct buf *out);
void channel_free(struct channel *channel);

#endif
