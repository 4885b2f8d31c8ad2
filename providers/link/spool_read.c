/* Answers a collector's questions about a folder of spools. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/link/codec.h"
#include "providers/link/spool.h"
#include "sched/base/disk.h"

#define LOOK_TRIES 6
#define LOOK_PAUSE_US 500000

struct reading {
    struct chore chore;
    char *dir;
    struct buf question, answer;
    spool_answer_fn *take;
    void *context;
};

static void code_question(struct codec *codec, struct spool_question *question)
{
    CODEC_BELOW(codec, question->verb, SPOOL_SET_ASIDE + 1);
    codec_text(codec, &question->name);
    CODEC_BELOW(codec, question->offset, INT64_MAX / 2);
}

static void code_answer(struct codec *codec, struct spool_answer *answer)
{
    codec_optional_text(codec, &answer->name);
    codec_optional_text(codec, &answer->failure);
    codec_bytes(codec, &answer->data);
}

void spool_question_pack(const struct spool_question *question, struct buf *out)
{
    struct spool_question copy = *question;
    code_question(&(struct codec){ .out = out }, &copy);
}

bool spool_answer_unpack(struct bytes packed, struct spool_answer *answer)
{
    struct codec codec = { .in.rest = packed };
    *answer = (struct spool_answer){ 0 };
    code_answer(&codec, answer);
    return codec_is_whole(&codec);
}

/* A spool that stays is only replayed again, which is harmless. */
static void spool_dispose(int dir, const struct spool_question *question)
{
    char *aside = xasprintf("%s.damaged", question->name);
    if (question->verb == SPOOL_REMOVE)
        unlinkat(dir, question->name, 0);
    else if (question->verb == SPOOL_SET_ASIDE)
        renameat(dir, question->name, dir, aside);
    free(aside);
}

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

static int spool_read(int dir, const char *name, int64_t offset, struct buf *data)
{
    int fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = disk_read_at(fd, SPOOL_CHUNK_BYTES, offset, data);
    close(fd);
    return result;
}

/* *name is the spool that was read, if there was one. */
static int spool_look(const char *path, const struct spool_question *question, char **name,
                      struct buf *data)
{
    DIR *dir = opendir(path);
    if (!dir)
        return errno == ENOENT ? 0 : -errno;
    bool goes_on = question->verb != SPOOL_READ;
    spool_dispose(dirfd(dir), question);
    *name = goes_on ? spool_after(dir, question->name) : xstrdup(question->name);
    int result = goes_on ? -errno : 0;
    if (result < 0)
        string_replace(name, NULL);
    if (*name)
        result = spool_read(dirfd(dir), *name, goes_on ? 0 : question->offset, data);
    closedir(dir);
    return result;
}

/* A spool that goes unread costs its results, so a failure that may pass is waited out. */
static int spool_look_patiently(const char *path, const struct spool_question *question,
                                char **name, struct buf *data)
{
    for (int tries = 1;; tries++) {
        int code = -spool_look(path, question, name, data);
        bool may_pass =
            code == EMFILE || code == ENFILE || code == ENOMEM || code == EIO || code == ESTALE;
        if (!may_pass || tries == LOOK_TRIES)
            return -code;
        string_replace(name, NULL);
        buf_clear(data);
        usleep(LOOK_PAUSE_US);
    }
}

static void spool_serve(const char *dir, struct bytes question, struct buf *answer)
{
    struct codec codec = { .in.rest = question };
    struct spool_question asked = { 0 };
    struct buf data = { 0 };
    struct error error;
    char *name = NULL;
    code_question(&codec, &asked);
    int result =
        codec_is_whole(&codec) ? spool_look_patiently(dir, &asked, &name, &data) : -EBADMSG;
    if (result < 0)
        error_set(&error, -result, "cannot read %s/%s: %s", dir, name ? name : "",
                  strerror(-result));
    struct spool_answer found = { name, result < 0 ? error.text : NULL, buf_bytes(&data) };
    code_answer(&(struct codec){ .out = answer }, &found);
    buf_free(&data);
    free(name);
}

static void reading_work(struct chore *chore)
{
    struct reading *reading = CONTAINER_OF(chore, struct reading, chore);
    spool_serve(reading->dir, buf_bytes(&reading->question), &reading->answer);
}

static void reading_done(struct chore *chore)
{
    struct reading *reading = CONTAINER_OF(chore, struct reading, chore);
    reading->take(reading->context, buf_bytes(&reading->answer));
}

static void reading_free(struct chore *chore)
{
    struct reading *reading = CONTAINER_OF(chore, struct reading, chore);
    free(reading->dir);
    buf_free(&reading->question);
    buf_free(&reading->answer);
    free(reading);
}

void spool_ask(struct lane *lane, const char *dir, struct bytes question, spool_answer_fn *take,
               void *context)
{
    struct reading *reading = xmalloc(sizeof *reading);
    *reading = (struct reading){
        .chore = { .work = reading_work, .done = reading_done, .free = reading_free },
        .dir = xstrdup(dir),
        .take = take,
        .context = context,
    };
    buf_add(&reading->question, question.data, question.len);
    lane_add(lane, &reading->chore);
}
