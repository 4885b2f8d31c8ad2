/* The scheduler's end of the tree over the link. All calls are on the service's loop. */
#ifndef FS_REMOTE_SERVER_H
#define FS_REMOTE_SERVER_H

#include "fs/tree/tree.h"

struct server;
struct client;

typedef void stop_order_fn(void *context, bool cancel);

struct server *server_new(uv_loop_t *loop, struct service *service, struct tree *tree,
                          stop_order_fn *on_stop_order, void *context);
void server_listen(struct server *server); /* on the service's link */

/*
 * To stop: server_drain, wait while it is busy, and server_close, all before the tree is closed.
 * Once the service has stopped, answer those who ordered that. Free it when the loop has ended.
 */
void server_drain(struct server *server);
bool server_is_busy(const struct server *server);
void server_close(struct server *server);
void server_answer_stop(struct server *server, int status, const struct error *error);
void server_free(struct server *server);

/* A client with the user's rights that does not come by the link. send is never called after. */
typedef void client_send_fn(void *context, struct bytes frame);
struct client *client_join(struct server *server, client_send_fn *send, void *context);
void client_take(struct client *client, struct bytes frame);
void client_leave(struct client *client);

#endif
