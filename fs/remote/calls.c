/* What both ends do with calls and replies. */
#include "fs/remote/calls.h"

#include <stdlib.h>

#define TAIL_BYTES 256

void reply_free(struct reply *reply)
{
    VEC_FOREACH(entry, &reply->entries)
        free(entry->name);
    free(reply->entries.items);
    *reply = (struct reply){ 0 };
}

void tail_note(struct buf *tail, struct bytes piece)
{
    size_t len = MIN(piece.len, TAIL_BYTES);
    buf_add(tail, piece.data + piece.len - len, len);
    buf_drop_front(tail, tail->len - MIN(tail->len, TAIL_BYTES));
}
