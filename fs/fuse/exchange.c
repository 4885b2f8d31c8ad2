/* The calls of commands that see the mount and cannot dial its scheduler, as in a container. */
#include "fs/fuse/internal.h"
#include "pilotfs/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct exchange {
    LIST_ENTRY(exchange) in_mount;
    const struct handle *handle;
    struct client *client;
    struct buf call, reply;
    size_t taken; /* of the reply */
};

/* A command makes one call at a time. */
static void on_reply(void *context, struct bytes frame)
{
    struct exchange *exchange = context;
    buf_clear(&exchange->reply);
    buf_add(&exchange->reply, frame.data, frame.len);
    exchange->taken = 0;
}

static struct exchange *exchange_of(struct mounted_tree *mounted, const struct handle *handle)
{
    struct exchange *exchange;
    LIST_FOREACH(exchange, &mounted->exchanges, in_mount)
        if (exchange->handle == handle)
            return exchange;
    exchange = xcalloc(1, sizeof *exchange);
    exchange->handle = handle;
    exchange->client = client_join(mounted->server, on_reply, exchange);
    LIST_INSERT_HEAD(&mounted->exchanges, exchange, in_mount);
    return exchange;
}

void exchange_serve(fuse_req_t req, const struct handle *handle, const struct exchange_piece *in)
{
    struct exchange *exchange = exchange_of(fuse_req_userdata(req), handle);
    if (in->len > sizeof in->data || exchange->call.len > WIRE_MAX_FRAME_BYTES) {
        fuse_reply_err(req, EMSGSIZE);
        return;
    }
    struct exchange_piece out = { 0 };
    buf_add(&exchange->call, in->data, in->len);
    if (!in->len) {
        out.len = MIN(exchange->reply.len - exchange->taken, sizeof out.data);
        memcpy(out.data, buf_text(&exchange->reply) + exchange->taken, out.len);
        exchange->taken += out.len;
        out.is_last = out.len && exchange->taken == exchange->reply.len;
    }
    fuse_reply_ioctl(req, 0, &out, sizeof out);
    if (!in->is_last)
        return;
    /* An order to stop ends every exchange. */
    struct buf call = exchange->call;
    exchange->call = (struct buf){ 0 };
    client_take(exchange->client, buf_bytes(&call));
    buf_free(&call);
}

void exchanges_end(struct mounted_tree *mounted, const struct handle *handle)
{
    struct exchange *exchange, *next;
    LIST_FOREACH_SAFE(exchange, &mounted->exchanges, in_mount, next) {
        if (handle && exchange->handle != handle)
            continue;
        LIST_REMOVE(exchange, in_mount);
        client_leave(exchange->client);
        buf_free(&exchange->call);
        buf_free(&exchange->reply);
        free(exchange);
    }
}
