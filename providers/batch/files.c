/* The files of blocks in the state directory: see files.h. */
#include "providers/batch/files.h"

#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct errand {
    struct work_item item;
    void (*work)(struct errand *errand);
    char *stem; /* the path without its suffix */
    const char *suffix;
    struct buf text;
    int status;
    provider_text_fn *give;
    void *context;
};

struct files {
    struct work_queue *queue;
    char *folder;
};

/* Adds the last max_bytes of one of the block's files, if it exists. */
static void read_end(struct errand *errand, const char *suffix, int64_t max_bytes)
{
    char *path = xasprintf("%s%s", errand->stem, suffix);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int64_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END), len = MIN(size, max_bytes);
    int status = size < 0 ? -errno : disk_read_at(fd, (size_t)len, size - len, &errand->text);
    if (status < 0 && status != -ENOENT)
        errand->status = status;
    if (fd >= 0)
        close(fd);
    free(path);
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

static void errand_work(struct work_item *item)
{
    struct errand *errand = CONTAINER_OF(item, struct errand, item);
    errand->work(errand);
}

static void errand_done(struct work_item *item)
{
    struct errand *errand = CONTAINER_OF(item, struct errand, item);
    if (errand->give)
        errand->give(errand->context, errand->status, buf_bytes(&errand->text));
}

static void errand_free(struct work_item *item)
{
    struct errand *errand = CONTAINER_OF(item, struct errand, item);
    buf_free(&errand->text);
    free(errand->stem);
    free(errand);
}

static void send_errand(struct files *files, uint32_t block, struct errand model)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = model;
    errand->item =
        (struct work_item){ .work = errand_work, .done = errand_done, .free = errand_free };
    errand->stem = xasprintf("%s/%u", files->folder, block);
    work_queue_add(files->queue, &errand->item);
}

struct files *files_open(struct uv_loop_s *loop, const char *folder)
{
    struct files *files = xmalloc(sizeof *files);
    *files = (struct files){ .queue = work_queue_open(loop), .folder = xstrdup(folder) };
    return files;
}

void files_close(struct files *files)
{
    work_queue_finish(files->queue);
    free(files->folder);
    free(files);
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
