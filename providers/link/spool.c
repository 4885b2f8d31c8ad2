/* A worker writes its spool under a name that readers pass over, and renames it once whole. */
#include "pilotfs/system.h"
#include "providers/link/message.h"
#include "schema/wire.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Writing ---- */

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

struct spool *spool_create(const char *dir, uint64_t token, bool is_interim)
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
    stage_reply_encode(&(struct stage_reply){ .answer = STAGE_DONE }, reply);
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

/* ---- Reading ---- */

#define LOOK_TRIES 6
#define LOOK_PAUSE_US 500000

struct spool_reading {
    struct work_item item;
    char *dir, *asked_name;
    struct spool_question question;
    char *name; /* of the spool that was read, if there was one */
    struct buf data;
    int result;
    spool_answer_fn *take;
    void *context;
};

/* errno is 0 afterwards, unless the folder could not be read to its end. */
static char *spool_after(DIR *dir, const char *name)
{
    char *next = NULL;
    for (const struct dirent *each; errno = 0, (each = readdir(dir));)
        if (fnmatch("*.spool", each->d_name, 0) == 0 && strcmp(each->d_name, name) > 0 &&
            (!next || strcmp(each->d_name, next) < 0))
            string_replace(&next, each->d_name);
    return next;
}

static int spool_look(struct spool_reading *reading)
{
    const struct spool_question *question = &reading->question;
    DIR *dir = opendir(reading->dir);
    if (!dir)
        return errno == ENOENT ? 0 : -errno;

    /* If these fail, the spool is only replayed again, which is harmless. */
    char *aside = xasprintf("%s.damaged", question->name);
    if (question->verb == SPOOL_REMOVE)
        unlinkat(dirfd(dir), question->name, 0);
    else if (question->verb == SPOOL_SET_ASIDE)
        renameat(dirfd(dir), question->name, dirfd(dir), aside);
    free(aside);

    bool goes_on = question->verb != SPOOL_READ;
    reading->name = goes_on ? spool_after(dir, question->name) : xstrdup(question->name);
    int result = goes_on ? -errno : 0;
    if (result < 0)
        string_replace(&reading->name, NULL);
    if (reading->name) {
        int fd = openat(dirfd(dir), reading->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        int64_t offset = goes_on ? 0 : question->offset;
        result = fd < 0 ? -errno : disk_read_at(fd, SPOOL_CHUNK_BYTES, offset, &reading->data);
        if (fd >= 0)
            close(fd);
    }
    closedir(dir);
    return result;
}

/* A spool that goes unread costs its results, so a failure that may pass is waited out. */
static void reading_work(struct work_item *item)
{
    struct spool_reading *reading = CONTAINER_OF(item, struct spool_reading, item);
    for (int tries = 1;; tries++) {
        int code = -(reading->result = spool_look(reading));
        bool may_pass =
            code == EMFILE || code == ENFILE || code == ENOMEM || code == EIO || code == ESTALE;
        if (!may_pass || tries == LOOK_TRIES)
            return;
        string_replace(&reading->name, NULL);
        buf_clear(&reading->data);
        usleep(LOOK_PAUSE_US);
    }
}

static void reading_done(struct work_item *item)
{
    struct spool_reading *reading = CONTAINER_OF(item, struct spool_reading, item);
    struct spool_answer answer = { reading->name, NULL, buf_bytes(&reading->data) };
    struct error error;
    if (reading->result < 0) {
        error_set(&error, -reading->result, "cannot read %s/%s: %s", reading->dir,
                  reading->name ? reading->name : "", strerror(-reading->result));
        answer.failure = error.text;
    }
    reading->take(reading->context, &answer);
}

static void reading_free(struct work_item *item)
{
    struct spool_reading *reading = CONTAINER_OF(item, struct spool_reading, item);
    free(reading->dir);
    free(reading->asked_name);
    free(reading->name);
    buf_free(&reading->data);
    free(reading);
}

void spool_ask(struct work_queue *queue, const char *dir, const struct spool_question *question,
               spool_answer_fn *take, void *context)
{
    struct spool_reading *reading = xmalloc(sizeof *reading);
    *reading = (struct spool_reading){
        .item = { .work = reading_work, .done = reading_done, .free = reading_free },
        .dir = xstrdup(dir),
        .question = *question,
        .take = take,
        .context = context,
    };
    reading->question.name = reading->asked_name = xstrdup(question->name ? question->name : "");
    work_queue_add(queue, &reading->item);
}
