/* The files of blocks in the state directory, handled off the loop and in the order asked. */
#include "providers/batch/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct block_file_work {
    struct work_item item;
    char *path; /* but for saving, without a suffix */
    struct buf text;
    bool is_script; /* else the log is read */
    int status;
    provider_text_fn *give;
    void *context;
};

/* Adds the last max_bytes of one of the block's files, if it exists. */
static int read_end(const char *stem, const char *suffix, int64_t max_bytes, struct buf *text)
{
    char *path = xasprintf("%s%s", stem, suffix);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int64_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END), len = MIN(size, max_bytes);
    int status = size < 0 ? -errno : disk_read_at(fd, (size_t)len, size - len, text);
    if (fd >= 0)
        close(fd);
    free(path);
    return status == -ENOENT ? 0 : MIN(status, 0);
}

static int text_read(const char *stem, bool is_script, struct buf *text)
{
    if (is_script)
        return read_end(stem, ".sh", 2 * MAX_SPEC_BYTES, text);
    return read_end(stem, ".out", MAX_LOG_BYTES, text)
               ?: read_end(stem, ".log", MAX_LOG_BYTES, text);
}

int block_files_read_unserved(const char *state_dir, uint32_t block, bool is_script,
                              struct buf *text)
{
    char *stem = xasprintf("%s/" BLOCKS_FOLDER "/%u", state_dir, block);
    int status = text_read(stem, is_script, text);
    free(stem);
    return status;
}

static void read_text(struct work_item *item)
{
    struct block_file_work *work = CONTAINER_OF(item, struct block_file_work, item);
    work->status = text_read(work->path, work->is_script, &work->text);
}

static void save(struct work_item *item)
{
    const struct block_file_work *work = CONTAINER_OF(item, struct block_file_work, item);
    disk_replace_file(work->path, buf_bytes(&work->text));
}

static void remove_all(struct work_item *item)
{
    static const char *const suffixes[] = { ".sh", ".log", ".out", ".part", ".answer", ".nodes" };
    const struct block_file_work *work = CONTAINER_OF(item, struct block_file_work, item);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char *path = xasprintf("%s%s", work->path, suffixes[i]);
        unlink(path);
        free(path);
    }
}

static void work_done(struct work_item *item)
{
    const struct block_file_work *work = CONTAINER_OF(item, struct block_file_work, item);
    if (work->give)
        work->give(work->context, work->status, buf_bytes(&work->text));
}

static void work_free(struct work_item *item)
{
    struct block_file_work *work = CONTAINER_OF(item, struct block_file_work, item);
    buf_free(&work->text);
    free(work->path);
    free(work);
}

static void work_start(struct providers *providers, uint32_t block, const char *suffix,
                       struct block_file_work model)
{
    struct block_file_work *work = xmalloc(sizeof *work);
    *work = model;
    work->item.done = work_done;
    work->item.free = work_free;
    work->path = xasprintf("%s/%u%s", providers->folder, block, suffix);
    work_queue_add(providers->file_queue, &work->item);
}

void block_files_save(struct providers *providers, uint32_t block, const char *suffix,
                      struct bytes text)
{
    struct block_file_work work = { .item.work = save };
    buf_add(&work.text, text.data, text.len);
    work_start(providers, block, suffix, work);
}

void block_files_remove(struct providers *providers, uint32_t block)
{
    work_start(providers, block, "", (struct block_file_work){ .item.work = remove_all });
}

void block_files_read_script(struct providers *providers, uint32_t block, provider_text_fn *give,
                             void *context)
{
    struct block_file_work work = {
        .item.work = read_text, .is_script = true, .give = give, .context = context
    };
    work_start(providers, block, "", work);
}

void block_files_read_log(struct providers *providers, uint32_t block, provider_text_fn *give,
                          void *context)
{
    struct block_file_work work = { .item.work = read_text, .give = give, .context = context };
    work_start(providers, block, "", work);
}
