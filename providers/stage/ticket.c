/* Seals and opens tickets, and checks the calls and replies that arrive. */
#include "providers/stage/stage.h"
#include "schema/wire.h"

#include <string.h>

/* One secret seals tickets and inputs. This first byte keeps an input from passing as a ticket. */
#define SEALED_TICKET "T"

struct crypto_key key_hash(const struct crypto_key *key, const void *data, size_t len)
{
    struct crypto_key hash;
    crypto_generichash(hash.bytes, sizeof hash.bytes, data, len, key->bytes, sizeof key->bytes);
    return hash;
}

void key_add_tag(const struct crypto_key *key, struct bytes text, struct buf *out)
{
    struct crypto_key tag = key_hash(key, text.data, text.len);
    buf_add(out, &tag, sizeof tag);
}

bool key_made_tag(const struct crypto_key *key, struct bytes text, struct bytes tag)
{
    struct crypto_key right = key_hash(key, text.data, text.len);
    return tag.len == sizeof right && sodium_memcmp(&right, tag.data, sizeof right) == 0;
}

void ticket_seal(const struct ticket *ticket, const struct crypto_key *secret, struct buf *out)
{
    size_t begun = out->len;
    buf_puts(out, SEALED_TICKET);
    ticket_encode(ticket, out);
    key_add_tag(secret, (struct bytes){ out->data + begun, out->len - begun }, out);
}

bool ticket_open(struct bytes sealed, const struct crypto_key *secret, struct ticket *ticket)
{
    if (sealed.len <= TAG_BYTES || sealed.data[0] != SEALED_TICKET[0])
        return false;
    struct bytes text = { sealed.data, sealed.len - TAG_BYTES };
    struct bytes seal = { text.data + text.len, TAG_BYTES };
    if (secret && !key_made_tag(secret, text, seal))
        return false;

    struct arena arena;
    arena_init(&arena);
    *ticket = (struct ticket){ 0 };
    memcpy(&ticket->id, seal.data, sizeof ticket->id);
    bool is_sound = ticket_decode((struct bytes){ text.data + 1, text.len - 1 }, ticket, &arena);
    arena_free(&arena);
    if (!is_sound)
        ticket_free(ticket);
    return is_sound;
}

void ticket_free(struct ticket *ticket)
{
    free(ticket->job);
    free(ticket->directory);
    strings_free(&ticket->stage_in);
    strings_free(&ticket->stage_out);
    strings_free(&ticket->shared);
    *ticket = (struct ticket){ 0 };
}

static bool names_are_safe(const struct staged_files *files)
{
    VEC_FOREACH(file, files)
        if (!staged_name_is_safe(file->name))
            return false;
    return true;
}

bool stage_call_unpack(struct bytes packed, struct stage_call *call, struct arena *arena)
{
    *call = (struct stage_call){ 0 };
    return stage_call_decode(packed, call, arena) && names_are_safe(&call->files);
}

bool stage_reply_unpack(struct bytes packed, struct stage_reply *reply, struct arena *arena)
{
    *reply = (struct stage_reply){ 0 };
    return stage_reply_decode(packed, reply, arena) && names_are_safe(&reply->files);
}
