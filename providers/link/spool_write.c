/* A worker's spool is written under a name that collectors pass over, and renamed when whole. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/link/message.h"
#include "providers/link/spool.h"
#include "providers/stage/stage_client.h"
#include "sched/base/disk.h"

struct spool {
    char *path, *draft;
    int fd;
    int result; /* of the first failure */
    int64_t written;
    struct buf pending;
};

/* An interim spool's name sorts before that of the last one, so it is collected first. */
static char *spool_path(const char *dir, uint64_t token, bool is_interim)
{
    return xasprintf("%s/%016" PRIx64 "%s.spool", dir, token, is_interim ? "-interim" : "");
}

static struct spool *spool_new(const char *dir, uint64_t token, bool is_interim)
{
    struct spool *spool = xmalloc(sizeof *spool);
    *spool = (struct spool){
        .path = spool_path(dir, token, is_interim),
        .draft = xasprintf("%s/%016" PRIx64 ".part", dir, token),
        .result = disk_make_dirs(dir, 0700),
    };
    spool->fd = open(spool->draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (spool->fd < 0 && spool->result == 0)
        spool->result = -errno;
    size_t begun = frame_begin(&spool->pending);
    buf_printf(&spool->pending, SPOOL_MAGIC "%c", WIRE_VERSION);
    frame_end(&spool->pending, begun);
    return spool;
}

struct spool *spool_create(const char *dir, uint64_t token)
{
    return spool_new(dir, token, false);
}

struct spool *spool_create_interim(const char *dir, uint64_t token)
{
    return spool_new(dir, token, true);
}

void spool_remove_interim(const char *dir, uint64_t token)
{
    char *path = spool_path(dir, token, true);
    unlink(path);
    free(path);
}

static void spool_flush(struct spool *spool)
{
    if (spool->result == 0)
        spool->result = disk_write_at(spool->fd, buf_bytes(&spool->pending), spool->written);
    spool->written += (int64_t)spool->pending.len;
    buf_clear(&spool->pending);
}

void spool_add(struct spool *spool, const struct message *message)
{
    message_add_frame(message, &spool->pending);
    if (spool->pending.len >= WIRE_MAX_OUTPUT_BYTES)
        spool_flush(spool);
}

/* If the hub fails a call when it replays it, it fails the task too. */
static int spool_call(void *context, struct bytes call, struct buf *reply)
{
    struct spool *spool = context;
    spool_add(spool, &(struct message){ .kind = MESSAGE_STAGE_CALL, .stage.body = call });
    stage_reply_pack(&(struct stage_reply){ .answer = STAGE_DONE }, reply);
    return spool->result;
}

int spool_add_stage_out(struct spool *spool, const struct stage_request *request,
                        struct error *error)
{
    return stage_run(request, NULL, spool_call, spool, error);
}

int spool_commit(struct spool *spool, struct error *error)
{
    spool_flush(spool);
    int result = spool->result;
    if (result == 0 && (fsync(spool->fd) < 0 || rename(spool->draft, spool->path) < 0))
        result = -errno;
    if (result == 0)
        result = disk_sync_parent(spool->path);
    if (result < 0) {
        unlink(spool->draft);
        error_set(error, -result, "cannot write the spool %s: %s", spool->path, strerror(-result));
    }
    if (spool->fd >= 0)
        close(spool->fd);
    buf_free(&spool->pending);
    free(spool->path);
    free(spool->draft);
    free(spool);
    return result;
}
