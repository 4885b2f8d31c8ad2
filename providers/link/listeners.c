/*
 * The sockets that workers and clients dial, and the files that name them. The Unix socket is
 * abstract: it needs no file on a state directory that may be on NFS, and no short path. Its name
 * and the TCP port are the same from one mount to the next where they can be, so that old join
 * files stay good.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/link/hub.h"
#include "schema/client.h"

#define SOCKET_NAME_BYTES 12

struct published_site {
    uint32_t site;
    char *name;
    bool needs_tcp;
};

struct file_writing {
    struct work_item item;
    TAILQ_ENTRY(file_writing) in_listeners;
    struct listeners *listeners;
    uint32_t site;
    char *path;
    struct buf text; /* empty: remove the file */
    int result;
    struct error error;
    link_result_fn *done;
    void *argument;
};

struct listeners {
    struct listener *local, *tcp;
    struct address tcp_address; /* with port 0 unless the user chose one */
    int last_port;
    char *advertise;
    struct strings tcp_addresses;
    VEC(struct published_site) sites;
    TAILQ_HEAD(, file_writing) writings;
};

/* ---- Files ---- */

static void writing_work(struct work_item *item)
{
    struct file_writing *writing = CONTAINER_OF(item, struct file_writing, item);
    if (writing->result < 0)
        return;
    if (!writing->text.len)
        remove(writing->path);
    else if ((writing->result = disk_replace_file(writing->path, buf_bytes(&writing->text))) < 0)
        error_set(&writing->error, -writing->result, "cannot write %s: %s", writing->path,
                  strerror(-writing->result));
}

static void writing_done(struct work_item *item)
{
    struct file_writing *writing = CONTAINER_OF(item, struct file_writing, item);
    TAILQ_REMOVE(&writing->listeners->writings, writing, in_listeners);
    if (writing->done)
        writing->done(writing->argument, writing->result < 0 ? writing->error.text : NULL);
}

static void writing_free(struct work_item *item)
{
    struct file_writing *writing = CONTAINER_OF(item, struct file_writing, item);
    free(writing->path);
    buf_free(&writing->text);
    free(writing);
}

/* Takes over path. Fill it in, then add its item to link->files. */
static struct file_writing *writing_new(struct link *link, char *path)
{
    struct file_writing *writing = xcalloc(1, sizeof *writing);
    writing->item =
        (struct work_item){ .work = writing_work, .done = writing_done, .free = writing_free };
    writing->listeners = link->listeners;
    writing->path = path;
    TAILQ_INSERT_TAIL(&link->listeners->writings, writing, in_listeners);
    return writing;
}

static char *port_path(const struct link *link)
{
    return xasprintf("%s/port", link->dir);
}

char *link_join_path(const struct link *link, uint32_t site)
{
    return xasprintf("%s/site-%u.join", link->dir, site);
}

static struct published_site *published_find(const struct listeners *listeners, uint32_t site)
{
    VEC_FOREACH(published, &listeners->sites)
        if (published->site == site)
            return published;
    return NULL;
}

/* A local worker is given the port too, for the day that the mount moves to another login node. */
void listeners_add_join_text(const struct link *link, uint32_t site, struct buf *out)
{
    const struct published_site *published = published_find(link->listeners, site);
    if (!published)
        return;
    struct join join = { .site = xstrdup(published->name),
                         .key = link->keys.shared,
                         .spool_dir = xstrdup(link->spool_dir),
                         .original = link_join_path(link, site) };
    if (!published->needs_tcp)
        listener_add_addresses(link->listeners->local, &join.addresses);
    VEC_FOREACH(address, &link->listeners->tcp_addresses)
        strings_add(&join.addresses, *address);
    join_format(&join, out);
    join_free(&join);
}

static struct file_writing *writing_of_site(struct link *link, uint32_t site)
{
    struct file_writing *writing = writing_new(link, link_join_path(link, site));
    writing->site = site;
    listeners_add_join_text(link, site, &writing->text);
    return writing;
}

/* ---- Sockets ---- */

static void on_local(void *context, int fd)
{
    peer_accept(context, CHANNEL_PLAIN, fd);
}

static void on_tcp(void *context, int fd)
{
    peer_accept(context, CHANNEL_ENCRYPTED, fd);
}

static int local_listen_as(struct link *link, const void *id, struct error *error)
{
    char hex[2 * SOCKET_NAME_BYTES + 1];
    char *name = xasprintf("@pilotfs-%s", sodium_bin2hex(hex, sizeof hex, id, SOCKET_NAME_BYTES));
    struct addresses found = { 0 };
    int result = address_resolve(name, &found, error);
    if (result == 0)
        result =
            listener_open(link->loop, found.items, on_local, link, &link->listeners->local, error);
    free(found.items);
    free(name);
    return result;
}

/* Any user can take an abstract name that is free, and that must not keep the mount down. */
static int local_listen(struct link *link, struct error *error)
{
    struct buf id = { 0 };
    key_add_tag(&link->keys.secret, bytes_of(link->dir), &id);
    int result = local_listen_as(link, id.data, error);
    if (result == -EADDRINUSE) {
        randombytes_buf(id.data, id.len);
        result = local_listen_as(link, id.data, error);
    }
    buf_free(&id);
    return result;
}

static void tcp_announce(struct link *link)
{
    struct listeners *listeners = link->listeners;
    int port = listener_port(listeners->tcp), outer_port;
    char *host = listeners->advertise ? address_split(listeners->advertise, &outer_port) : NULL;
    if (host)
        *VEC_PUSH(&listeners->tcp_addresses) = address_join(host, outer_port ? outer_port : port);
    free(host);
    listener_add_addresses(listeners->tcp, &listeners->tcp_addresses);

    struct file_writing *writing = writing_new(link, port_path(link));
    buf_printf(&writing->text, "%d\n", port);
    work_queue_add(link->files, &writing->item);
    VEC_FOREACH(published, &listeners->sites)
        work_queue_add(link->files, &writing_of_site(link, published->site)->item);
}

static int tcp_listen(struct link *link, struct error *error)
{
    struct listeners *listeners = link->listeners;
    struct address usual = listeners->tcp_address;
    if (!address_port(&usual))
        address_set_port(&usual, listeners->last_port);
    int result = listener_open(link->loop, &usual, on_tcp, link, &listeners->tcp, error);
    if (result < 0)
        result = listener_open(link->loop, &listeners->tcp_address, on_tcp, link, &listeners->tcp,
                               error);
    if (result == 0)
        tcp_announce(link);
    return result;
}

/* ---- Sites ---- */

static void published_remove(struct listeners *listeners, uint32_t site)
{
    struct published_site *published = published_find(listeners, site);
    if (!published)
        return;
    char *name = published->name;
    *published = listeners->sites.items[--listeners->sites.count];
    free(name);
}

void link_publish(struct link *link, uint32_t site, const char *name, bool needs_tcp,
                  link_result_fn *done, void *argument)
{
    struct error error = { 0 };
    published_remove(link->listeners, site);
    int result = needs_tcp && !link->listeners->tcp ? tcp_listen(link, &error) : 0;
    if (result == 0)
        *VEC_PUSH(&link->listeners->sites) =
            (struct published_site){ site, xstrdup(name), needs_tcp };
    struct file_writing *writing = writing_of_site(link, site);
    writing->result = result;
    writing->error = error;
    writing->done = done;
    writing->argument = argument;
    work_queue_add(link->files, &writing->item);
}

void link_unpublish(struct link *link, uint32_t site)
{
    struct file_writing *writing;
    TAILQ_FOREACH(writing, &link->listeners->writings, in_listeners)
        if (writing->site == site)
            writing->done = NULL;
    published_remove(link->listeners, site);
    work_queue_add(link->files, &writing_new(link, link_join_path(link, site))->item);
}

/* ---- Clients ---- */

static int credential_write(const struct link *link, struct error *error)
{
    struct crypto_key key = client_key_of(&link->keys.secret, (struct client_scope){ 0 });
    struct credential credential = { .key = { (const char *)key.bytes, sizeof key } };
    listener_add_addresses(link->listeners->local, &credential.addresses);
    VEC_FOREACH(address, &link->listeners->tcp_addresses)
        strings_add(&credential.addresses, *address);
    struct buf text = { 0 };
    credential_encode(&credential, &text);
    char *path = xasprintf("%s/%s", link->dir, basename(CREDENTIAL_FILE));
    int result = disk_replace_file(path, buf_bytes(&text));
    if (result < 0)
        error_set(error, -result, "commands may not find the scheduler: cannot write %s: %s", path,
                  strerror(-result));
    free(path);
    buf_free(&text);
    strings_free(&credential.addresses);
    return result;
}

/* Neither failure keeps the scheduler down: its mount and its local workers need no port. */
void link_serve_clients(struct link *link, const struct client_events *events, void *context)
{
    struct error error;
    link->client_events = events;
    link->client_context = context;
    if (!link->listeners->tcp && tcp_listen(link, &error) < 0)
        link->events->notice(link->context, error.text);
    if (credential_write(link, &error) < 0)
        link->events->notice(link->context, error.text);
}

/* ---- Opening ---- */

static int last_port_read(const struct link *link)
{
    struct buf text = { 0 };
    char *path = port_path(link);
    long port = disk_read_file(path, KIB, &text) == 0 ? strtol(buf_text(&text), NULL, 10) : 0;
    free(path);
    buf_free(&text);
    return (uint16_t)port;
}

static int options_take(struct listeners *listeners, const struct link_options *options,
                        struct error *error)
{
    int port;
    char *host = options->advertise ? address_split(options->advertise, &port) : NULL;
    bool is_advertise_bad = options->advertise && (!host || *host == '@');
    free(host);
    if (is_advertise_bad)
        return error_set(error, EINVAL, "--advertise %s: expected a host name or an address",
                         options->advertise);
    listeners->advertise = xstrdup(options->advertise);
    listeners->tcp_address = listener_any_address();
    if (!options->listen)
        return 0;
    struct addresses found = { 0 };
    struct error cause = { .text = "expected ADDR or ADDR:PORT" };
    if (*options->listen == '@' || address_resolve(options->listen, &found, &cause) < 0)
        return error_set(error, EINVAL, "--listen %s: %s", options->listen, cause.text);
    listeners->tcp_address = found.items[0];
    free(found.items);
    return 0;
}

int listeners_open(struct link *link, const struct link_options *options, struct error *error)
{
    link->listeners = xcalloc(1, sizeof *link->listeners);
    link->listeners->last_port = last_port_read(link);
    TAILQ_INIT(&link->listeners->writings);
    int result = options_take(link->listeners, options, error);
    if (result == 0)
        result = local_listen(link, error);
    if (result < 0)
        listeners_close(link);
    return result;
}

void listeners_close(struct link *link)
{
    struct listeners *listeners = link->listeners;
    listener_close(listeners->local);
    listener_close(listeners->tcp);
    free(listeners->advertise);
    strings_free(&listeners->tcp_addresses);
    VEC_FOREACH(published, &listeners->sites)
        free(published->name);
    free(listeners->sites.items);
    free(listeners);
}
