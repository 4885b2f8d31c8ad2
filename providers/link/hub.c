/* Opens and closes the hub, and keeps its keys. */
#include "providers/link/hub.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sched/base/disk.h"

/* The keys last as long as the state directory, or workers could not rejoin. */
static int keys_load(const char *path, struct keys *keys, struct error *error)
{
    struct buf stored = { 0 };
    int result = disk_read_file(path, sizeof *keys, &stored);
    bool is_damaged = result == -EFBIG || (result == 0 && stored.len != sizeof *keys);
    if (result == 0 && !is_damaged)
        memcpy(keys, stored.data, sizeof *keys);
    buf_free(&stored);
    if (is_damaged)
        return error_set(error, EBADMSG,
                         "%s is damaged; remove it to have a new key made, which shuts out the "
                         "workers that are running now",
                         path);
    if (result == -ENOENT) {
        randombytes_buf(keys, sizeof *keys);
        result = disk_replace_file(path, (struct bytes){ (const char *)keys, sizeof *keys });
    }
    return result < 0 ? error_set(error, -result, "%s: %s", path, strerror(-result)) : 0;
}

static int link_prepare(struct link *link, struct error *error)
{
    if (sodium_init() < 0)
        return error_set(error, EIO, "libsodium finds no source of random numbers");
    int result = disk_make_dirs(link->spool_dir, 0700);
    if (result < 0)
        return error_set(error, -result, "cannot make %s: %s", link->spool_dir, strerror(-result));
    char *path = xasprintf("%s/key", link->dir);
    result = keys_load(path, &link->keys, error);
    free(path);
    return result;
}

static void link_free(struct link *link)
{
    free(link->dir);
    free(link->spool_dir);
    sodium_memzero(&link->keys, sizeof link->keys);
    free(link);
}

static int link_open(uv_loop_t *loop, const struct link_options *options,
                     const struct link_events *events, void *context, struct link **opened,
                     struct error *error)
{
    struct link *link = xmalloc(sizeof *link);
    *link = (struct link){
        .loop = loop,
        .events = events,
        .context = context,
        .dir = xasprintf("%s/link", options->state_dir),
        .spool_dir = xasprintf("%s/link/spool", options->state_dir),
    };
    TAILQ_INIT(&link->strangers);
    TAILQ_INIT(&link->guests);
    TAILQ_INIT(&link->peers);
    TAILQ_INIT(&link->relays);
    int result = link_prepare(link, error);
    if (result == 0)
        result = doors_open(link, options, error);
    if (result < 0) {
        link_free(link);
        return result;
    }
    link->rota = rota_open(loop);
    link->files = lane_open(loop);
    link->stager = stager_open(link, options->mount_path);
    link->collector = collector_new();
    *opened = link;
    return 0;
}

static void link_close(struct link *link)
{
    lane_close(link->files);
    doors_close(link);
    peers_close(link);
    relays_close(link);
    rota_close(link->rota);
    stager_close(link->stager);
    collector_free(link->collector);
    link_free(link);
}

const struct link_ops link_ops = {
    .open = link_open,
    .close = link_close,
    .send = peers_send,
    .start = peers_start,
    .disconnect = peers_disconnect,
    .collect = collector_request,
    .synced = collector_synced,
    .join_text = doors_add_join_text,
};
