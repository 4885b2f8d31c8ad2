/* Socket addresses, and their text: HOST:PORT, [IPV6]:PORT, or @NAME for an abstract Unix socket.
 */
#ifndef PROVIDERS_LINK_ADDRESS_H
#define PROVIDERS_LINK_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "pilotfs/base.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t len;
};

struct addresses {
    struct address *items;
    size_t count, cap;
};

/* Adds what one address of a join file, or of --listen, stands for. It may block on a name. */
int address_resolve(const char *text, struct addresses *found, struct error *error);
char *address_text(const struct address *address); /* the caller frees it */
int address_port(const struct address *address);
void address_set_port(struct address *address, int port);

/* The host of HOST[:PORT] or [HOST][:PORT], to be freed; port is 0 if absent. NULL if malformed. */
char *address_split(const char *text, int *port);
char *address_join(const char *host, int port);

int socket_open(const struct address *address); /* a descriptor, or a negative errno */

/* Readies a connected socket. False if it is a Unix socket to a process of another user. */
bool socket_prepare(int fd, const struct address *address);

#endif
