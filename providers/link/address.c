/* Socket addresses. */
#include "providers/link/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_OFFSET (offsetof(struct sockaddr_un, sun_path) + 1)

static bool port_parse(const char *text, int *port)
{
    *port = 0;
    if (!*text)
        return true;
    size_t digits = strspn(text + 1, "0123456789");
    if (*text != ':' || digits == 0 || digits > 5 || text[1 + digits])
        return false;
    *port = (int)strtol(text + 1, NULL, 10);
    return *port <= UINT16_MAX;
}

char *address_split(const char *text, int *port)
{
    bool is_bracketed = *text == '[';
    bool is_bare_v6 = !is_bracketed && strchr(text, ':') != strrchr(text, ':');
    const char *host = text + is_bracketed;
    size_t len = is_bare_v6 ? strlen(host) : strcspn(host, is_bracketed ? "]" : ":");
    if (!len || (is_bracketed && !host[len]) || !port_parse(host + len + is_bracketed, port))
        return NULL;
    return xstrndup(host, len);
}

char *address_join(const char *host, int port)
{
    return strchr(host, ':') ? xasprintf("[%s]:%d", host, port) : xasprintf("%s:%d", host, port);
}

int address_port(const struct address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void address_set_port(struct address *address, int port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons((uint16_t)port);
    else
        address->v6.sin6_port = htons((uint16_t)port);
}

static int resolve_local(const char *name, struct addresses *found, struct error *error)
{
    size_t len = strlen(name);
    if (NAME_OFFSET + len > sizeof(struct sockaddr_un))
        return error_set(error, EINVAL, "the name is too long for a socket");
    struct address *address = VEC_PUSH(found);
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path + 1, name, len);
    address->len = (socklen_t)(NAME_OFFSET + len);
    return 0;
}

int address_resolve(const char *text, struct addresses *found, struct error *error)
{
    if (*text == '@')
        return resolve_local(text + 1, found, error);
    int port;
    char *host = address_split(text, &port);
    if (!host)
        return error_set(error, EINVAL, "expected HOST, HOST:PORT or [IPV6]:PORT");
    struct addrinfo *list;
    int failure = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &list);
    free(host);
    if (failure)
        return error_set(error, EINVAL, "%s", gai_strerror(failure));
    for (const struct addrinfo *info = list; info; info = info->ai_next) {
        struct address *address = VEC_PUSH(found);
        memcpy(address, info->ai_addr, info->ai_addrlen);
        address->len = info->ai_addrlen;
        address_set_port(address, port);
    }
    freeaddrinfo(list);
    return 0;
}

char *address_text(const struct address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return xasprintf("@%.*s", (int)(address->len - NAME_OFFSET), address->local.sun_path + 1);
    char host[NI_MAXHOST] = "";
    getnameinfo(&address->any, address->len, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    return address_join(host, address_port(address));
}

int socket_open(const struct address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

bool socket_prepare(int fd, const struct address *address)
{
    if (address->any.sa_family != AF_UNIX) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        return true;
    }
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 &&
           peer.uid == geteuid();
}
