/*
 * Where workers come in, and the join files that say so. The Unix socket is abstract: it needs no
 * file on a state directory that may be on NFS, and no short path. Its name and the TCP port are
 * the same from one mount to the next where they can be, so that old join files stay good.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/link/hub.h"
#include "providers/link/join.h"
#include "sched/base/disk.h"

#define SOCKET_NAME_BYTES 12

struct published {
    uint32_t site;
    char *name;
    bool needs_tcp;
};

struct writing {
    struct chore chore;
    TAILQ_ENTRY(writing) in_doors;
    struct doors *doors;
    uint32_t site;
    char *path;
    struct buf text; /* empty: remove the file */
    int result;
    struct error error;
    link_result_fn *done;
    void *argument;
};

struct doors {
    struct listener *local, *tcp;
    struct address tcp_address; /* with port 0 unless the user chose one */
    int last_port;
    char *advertise;
    struct strings tcp_addresses;
    VEC(struct published) sites;
    TAILQ_HEAD(, writing) writings;
};

/* ---- Files ---- */

static void writing_work(struct chore *chore)
{
    struct writing *writing = CONTAINER_OF(chore, struct writing, chore);
    if (writing->result < 0)
        return;
    if (!writing->text.len)
        remove(writing->path);
    else if ((writing->result = disk_replace_file(writing->path, buf_bytes(&writing->text))) < 0)
        error_set(&writing->error, -writing->result, "cannot write %s: %s", writing->path,
                  strerror(-writing->result));
}

static void writing_done(struct chore *chore)
{
    struct writing *writing = CONTAINER_OF(chore, struct writing, chore);
    TAILQ_REMOVE(&writing->doors->writings, writing, in_doors);
    if (writing->done)
        writing->done(writing->argument, writing->result < 0 ? writing->error.text : NULL);
}

static void writing_free(struct chore *chore)
{
    struct writing *writing = CONTAINER_OF(chore, struct writing, chore);
    free(writing->path);
    buf_free(&writing->text);
    free(writing);
}

/* Takes over path. Fill it in, then add its chore to link->files. */
static struct writing *writing_new(struct link *link, char *path)
{
    struct writing *writing = xcalloc(1, sizeof *writing);
    writing->chore =
        (struct chore){ .work = writing_work, .done = writing_done, .free = writing_free };
    writing->doors = link->doors;
    writing->path = path;
    TAILQ_INSERT_TAIL(&link->doors->writings, writing, in_doors);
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

static struct published *published_find(const struct doors *doors, uint32_t site)
{
    VEC_FOREACH(published, &doors->sites)
        if (published->site == site)
            return published;
    return NULL;
}

/* A local worker is given the port too, for the day that the mount moves to another login node. */
void doors_add_join_text(const struct link *link, uint32_t site, struct buf *out)
{
    const struct published *published = published_find(link->doors, site);
    if (!published)
        return;
    struct join join = { .site = xstrdup(published->name),
                         .key = link->keys.shared,
                         .spool_dir = xstrdup(link->spool_dir),
                         .original = link_join_path(link, site) };
    if (!published->needs_tcp)
        listener_add_addresses(link->doors->local, &join.addresses);
    VEC_FOREACH(address, &link->doors->tcp_addresses)
        strings_add(&join.addresses, *address);
    join_format(&join, out);
    join_free(&join);
}

static struct writing *writing_of_site(struct link *link, uint32_t site)
{
    struct writing *writing = writing_new(link, link_join_path(link, site));
    writing->site = site;
    doors_add_join_text(link, site, &writing->text);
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
        result = listener_open(link->loop, found.items, on_local, link, &link->doors->local, error);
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
    struct doors *doors = link->doors;
    int port = listener_port(doors->tcp), outer_port;
    char *host = doors->advertise ? address_split(doors->advertise, &outer_port) : NULL;
    if (host)
        *VEC_PUSH(&doors->tcp_addresses) = address_join(host, outer_port ? outer_port : port);
    free(host);
    listener_add_addresses(doors->tcp, &doors->tcp_addresses);

    struct writing *writing = writing_new(link, port_path(link));
    buf_printf(&writing->text, "%d\n", port);
    lane_add(link->files, &writing->chore);
    VEC_FOREACH(published, &doors->sites)
        lane_add(link->files, &writing_of_site(link, published->site)->chore);
}

static int tcp_listen(struct link *link, struct error *error)
{
    struct doors *doors = link->doors;
    struct address usual = doors->tcp_address;
    if (!address_port(&usual))
        address_set_port(&usual, doors->last_port);
    int result = listener_open(link->loop, &usual, on_tcp, link, &doors->tcp, error);
    if (result < 0)
        result = listener_open(link->loop, &doors->tcp_address, on_tcp, link, &doors->tcp, error);
    if (result == 0)
        tcp_announce(link);
    return result;
}

/* ---- Sites ---- */

static void published_remove(struct doors *doors, uint32_t site)
{
    struct published *published = published_find(doors, site);
    if (!published)
        return;
    char *name = published->name;
    *published = doors->sites.items[--doors->sites.count];
    free(name);
}

void link_publish(struct link *link, uint32_t site, const char *name, bool needs_tcp,
                  link_result_fn *done, void *argument)
{
    struct error error = { 0 };
    published_remove(link->doors, site);
    int result = needs_tcp && !link->doors->tcp ? tcp_listen(link, &error) : 0;
    if (result == 0)
        *VEC_PUSH(&link->doors->sites) = (struct published){ site, xstrdup(name), needs_tcp };
    struct writing *writing = writing_of_site(link, site);
    writing->result = result;
    writing->error = error;
    writing->done = done;
    writing->argument = argument;
    lane_add(link->files, &writing->chore);
}

void link_unpublish(struct link *link, uint32_t site)
{
    struct writing *writing;
    TAILQ_FOREACH(writing, &link->doors->writings, in_doors)
        if (writing->site == site)
            writing->done = NULL;
    published_remove(link->doors, site);
    lane_add(link->files, &writing_new(link, link_join_path(link, site))->chore);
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

static int options_take(struct doors *doors, const struct link_options *options,
                        struct error *error)
{
    int port;
    char *host = options->advertise ? address_split(options->advertise, &port) : NULL;
    bool is_advertise_bad = options->advertise && (!host || *host == '@');
    free(host);
    if (is_advertise_bad)
        return error_set(error, EINVAL, "--advertise %s: expected a host name or an address",
                         options->advertise);
    doors->advertise = xstrdup(options->advertise);
    doors->tcp_address = listener_any_address();
    if (!options->listen)
        return 0;
    struct addresses found = { 0 };
    struct error cause = { .text = "expected ADDR or ADDR:PORT" };
    if (*options->listen == '@' || address_resolve(options->listen, &found, &cause) < 0)
        return error_set(error, EINVAL, "--listen %s: %s", options->listen, cause.text);
    doors->tcp_address = found.items[0];
    free(found.items);
    return 0;
}

int doors_open(struct link *link, const struct link_options *options, struct error *error)
{
    link->doors = xcalloc(1, sizeof *link->doors);
    link->doors->last_port = last_port_read(link);
    TAILQ_INIT(&link->doors->writings);
    int result = options_take(link->doors, options, error);
    if (result == 0)
        result = local_listen(link, error);
    if (result < 0)
        doors_close(link);
    return result;
}

void doors_close(struct link *link)
{
    struct doors *doors = link->doors;
    listener_close(doors->local);
    listener_close(doors->tcp);
    free(doors->advertise);
    strings_free(&doors->tcp_addresses);
    VEC_FOREACH(published, &doors->sites)
        free(published->name);
    free(doors->sites.items);
    free(doors);
}
