/* The files of blocks in the state directory: see files.h. */
#include "providers/batch/files.h"

#include "sched/base/disk.h"

#include <bsd/sys/queue.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

struct errand {
    STAILQ_ENTRY(errand) entry;
    void (*work)(struct errand *errand);
    char *stem; /* the path without its suffix */
    const char *suffix;
    struct buf text;
    provider_text_fn *give;
    void *context;
};

/* One errand at a time, so that a hung disk holds only one thread of the pool. */
struct files {
    uv_loop_t *loop;
    char *folder;
    uv_work_t work;
    struct errand *current;
    STAILQ_HEAD(, errand) waiting;
    bool is_closed;
};

/* Adds the last max_bytes of one of the block's files, if it exists. */
static void read_end(struct errand *errand, const char *suffix, int64_t max_bytes)
{
    char *path = xasprintf("%s%s", errand->stem, suffix);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    if (fd < 0)
        return;
    int64_t size = lseek(fd, 0, SEEK_END), len = MIN(size, max_bytes);
    if (len > 0)
        disk_read_at(fd, (size_t)len, size - len, &errand->text);
    close(fd);
}

static void read_script(struct errand *errand)
{
    read_end(errand, ".sh", 2 * MAX_SPEC_BYTES);
}

static void read_log(struct errand *errand)
{
    read_end(errand, ".out", MAX_LOG_BYTES);
    read_end(errand, ".log", MAX_LOG_BYTES);
}

static void save(struct errand *errand)
{
    char *path = xasprintf("%s%s", errand->stem, errand->suffix);
    disk_replace_file(path, buf_bytes(&errand->text));
    free(path);
}

static void remove_all(struct errand *errand)
{
    static const char *const suffixes[] = { ".sh", ".log", ".out", ".part", ".answer" };
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char *path = xasprintf("%s%s", errand->stem, suffixes[i]);
        unlink(path);
        free(path);
    }
}

static void on_work(uv_work_t *work)
{
    struct errand *errand = CONTAINER_OF(work, struct files, work)->current;
    errand->work(errand);
}

static void go_on(struct files *files);

static void on_worked(uv_work_t *work, int status)
{
    struct files *files = CONTAINER_OF(work, struct files, work);
    struct errand *errand = files->current;
    if (errand->give)
        errand->give(errand->context, buf_bytes(&errand->text));
    buf_free(&errand->text);
    free(errand->stem);
    free(errand);
    files->current = NULL;
    go_on(files);
}

static void go_on(struct files *files)
{
    if (files->current)
        return;
    files->current = STAILQ_FIRST(&files->waiting);
    if (files->current) {
        STAILQ_REMOVE_HEAD(&files->waiting, entry);
        uv_queue_work(files->loop, &files->work, on_work, on_worked);
    } else if (files->is_closed) {
        free(files->folder);
        free(files);
    }
}

static void send_errand(struct files *files, uint32_t block, struct errand model)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = model;
    errand->stem = xasprintf("%s/%u", files->folder, block);
    STAILQ_INSERT_TAIL(&files->waiting, errand, entry);
    go_on(files);
}

struct files *files_open(uv_loop_t *loop, const char *folder)
{
    struct files *files = xmalloc(sizeof *files);
    *files = (struct files){ .loop = loop, .folder = xstrdup(folder) };
    STAILQ_INIT(&files->waiting);
    return files;
}

void files_close(struct files *files)
{
    files->is_closed = true;
    go_on(files);
}

void files_save(struct files *files, uint32_t block, const char *suffix, struct bytes text)
{
    struct errand errand = { .work = save, .suffix = suffix };
    buf_add(&errand.text, text.data, text.len);
    send_errand(files, block, errand);
}

void files_remove(struct files *files, uint32_t block)
{
    send_errand(files, block, (struct errand){ .work = remove_all });
}

void files_read_script(struct files *files, uint32_t block, provider_text_fn *give, void *context)
{
    send_errand(files, block,
                (struct errand){ .work = read_script, .give = give, .context = context });
}

void files_read_log(struct files *files, uint32_t block, provider_text_fn *give, void *context)
{
    send_errand(files, block,
                (struct errand){ .work = read_log, .give = give, .context = context });
}
