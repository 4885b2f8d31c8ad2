/* Socket addresses, and listening sockets. */
#include "providers/link/socket.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Addresses ---- */

#define GETENT_SECONDS 3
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

/* A static build knows only /etc/hosts and DNS, and the system's getent knows LDAP and NIS too. */
static int host_look_up(const char *host, struct addrinfo **list)
{
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    int failure = getaddrinfo(host, NULL, &hints, list);
    if (!failure)
        return 0;
    struct buf command = { 0 };
    buf_puts(&command, "getent ahosts -- ");
    buf_add_shell_word(&command, host);
    char *answer = shell_answer(command.data, GETENT_SECONDS);
    answer[strcspn(answer, " \t")] = '\0';
    hints.ai_flags = AI_NUMERICHOST;
    if (*answer && getaddrinfo(answer, NULL, &hints, list) == 0)
        failure = 0;
    free(answer);
    buf_free(&command);
    return failure;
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
    int failure = host_look_up(host, &list);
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

int socket_dial(const struct address *address)
{
    int fd = socket_open(address), result = fd;
    if (fd < 0)
        return fd;
    if (connect(fd, &address->any, address->len) < 0 && errno != EINPROGRESS)
        result = -errno;
    else if (!socket_prepare(fd, address))
        result = -EACCES;
    if (result < 0)
        close(fd);
    return result;
}

/* ---- Listeners ---- */

#define BACKLOG 4096
#define ACCEPTS_A_TURN 8 /* no more than may wait to prove the key, at the lowest limit */
#define ACCEPTS_A_WINDOW 256
#define WINDOW_MS 100

struct listener {
    uv_poll_t poll;
    uv_timer_t window;
    int fd, open_handles;
    int accepted; /* in this window */
    struct address address;
    accept_fn *take;
    void *context;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void on_window_ended(uv_timer_t *window)
{
    struct listener *listener = window->data;
    listener->accepted = 0;
    uv_poll_start(&listener->poll, UV_READABLE, on_ready);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct listener *listener = poll->data;
    if (!uv_is_active((uv_handle_t *)&listener->window))
        uv_timer_start(&listener->window, on_window_ended, WINDOW_MS, 0);
    for (int i = 0; i < ACCEPTS_A_TURN && listener->accepted < ACCEPTS_A_WINDOW; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno == EAGAIN)
            return;
        /* Failures count too, or running out of descriptors would spin the loop. */
        listener->accepted++;
        if (fd < 0)
            continue;
        if (socket_prepare(fd, &listener->address))
            listener->take(listener->context, fd);
        else
            close(fd);
    }
    if (listener->accepted == ACCEPTS_A_WINDOW)
        uv_poll_stop(poll);
}

struct address listener_any_address(void)
{
    struct address any = { .v6.sin6_family = AF_INET6, .len = sizeof any.v6 };
    int fd = socket_open(&any);
    if (fd < 0)
        return (struct address){ .v4.sin_family = AF_INET, .len = sizeof any.v4 };
    close(fd);
    return any;
}

/* Fills in the port that was chosen. */
static int listen_at(struct address *address)
{
    int fd = socket_open(address);
    if (fd < 0)
        return fd;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
    if (bind(fd, &address->any, address->len) == 0 && listen(fd, BACKLOG) == 0 &&
        getsockname(fd, &address->any, &address->len) == 0)
        return fd;
    int result = -errno;
    close(fd);
    return result;
}

int listener_open(uv_loop_t *loop, const struct address *address, accept_fn *take, void *context,
                  struct listener **listener, struct error *error)
{
    descriptors_raise_limit();
    struct address bound = *address;
    int fd = listen_at(&bound);
    if (fd < 0) {
        char *text = address_text(address);
        error_set(error, -fd, "cannot listen for workers on %s: %s", text, strerror(-fd));
        free(text);
        return fd;
    }
    struct listener *new = xmalloc(sizeof *new);
    *new = (struct listener){
        .fd = fd, .open_handles = 2, .address = bound, .take = take, .context = context
    };
    uv_poll_init(loop, &new->poll, fd);
    uv_timer_init(loop, &new->window);
    new->poll.data = new->window.data = new;
    uv_poll_start(&new->poll, UV_READABLE, on_ready);
    *listener = new;
    return 0;
}

int listener_port(const struct listener *listener)
{
    return address_port(&listener->address);
}

static bool address_is_wildcard(const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    return address->any.sa_family == AF_INET && address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

/* A link-local address means nothing without an interface name, which is the other host's own. */
static void add_interface(const struct listener *listener, const struct ifaddrs *interface,
                          struct strings *out)
{
    struct address address = { 0 };
    int family = interface->ifa_addr ? interface->ifa_addr->sa_family : AF_UNSPEC;
    if ((interface->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        (family != AF_INET && family != listener->address.any.sa_family))
        return;
    address.len = family == AF_INET ? sizeof address.v4 : sizeof address.v6;
    memcpy(&address, interface->ifa_addr, address.len);
    if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr))
        return;
    address_set_port(&address, listener_port(listener));
    *VEC_PUSH(out) = address_text(&address);
}

void listener_add_addresses(const struct listener *listener, struct strings *out)
{
    if (!address_is_wildcard(&listener->address)) {
        *VEC_PUSH(out) = address_text(&listener->address);
        return;
    }
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
            add_interface(listener, each, out);
        freeifaddrs(interfaces);
    }
    *VEC_PUSH(out) = address_join("127.0.0.1", listener_port(listener));
}

static void on_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    if (--listener->open_handles == 0)
        free(listener);
}

void listener_close(struct listener *listener)
{
    if (!listener)
        return;
    uv_close((uv_handle_t *)&listener->poll, on_closed);
    uv_close((uv_handle_t *)&listener->window, on_closed);
    close(listener->fd);
}
