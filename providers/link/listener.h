/* A listening socket that takes connections no faster than the loop can afford. */
#ifndef PROVIDERS_LINK_LISTENER_H
#define PROVIDERS_LINK_LISTENER_H

#include <uv.h>

#include "providers/link/address.h"

/* Of the connections that have yet to prove the key; past it, the oldest is dropped. */
#define MAX_STRANGERS 512

struct listener;

typedef void accept_fn(void *context, int fd);

/* The wildcard address of IPv6, which takes IPv4 too; or of IPv4 where there is no IPv6. */
struct address listener_any_address(void);

int listener_open(uv_loop_t *loop, const struct address *address, accept_fn *take, void *context,
                  struct listener **listener, struct error *error);
int listener_port(const struct listener *listener);

/* Adds the text of each address at which it can be dialled. */
void listener_add_addresses(const struct listener *listener, struct strings *out);
void listener_close(struct listener *listener); /* NULL is fine */

#endif
