/* Keeps a text in memory, or in an unlinked file of the state directory. */
#include "fs/text.h"

#include "sched/base/descriptors.h"
#include "sched/base/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Work for a thread of the pool. It has the text to itself, but for size and memory. */
struct errand {
    uv_work_t work;
    int (*run)(struct errand *errand);
    struct text *text;
    size_t offset, size; /* size is what the text is to have afterwards */
    struct bytes data;
    struct buf result;
    int status;
    text_fn *done;
    void *context;
};

static int open_spill(struct text *text)
{
    text->fd = disk_open_unnamed(text->space->directory);
    return text->fd < 0 ? text->fd : disk_write_at(text->fd, buf_bytes(&text->memory), 0);
}

static void unmap(struct text *text)
{
    if (text->mapping.data)
        munmap((void *)text->mapping.data, text->mapping.len);
    text->mapping = (struct bytes){ 0 };
}

static int run_change(struct errand *errand)
{
    struct text *text = errand->text;
    unmap(text);
    int status = text->fd < 0 ? open_spill(text) : 0;
    if (status < 0)
        return status;
    if (errand->data.len)
        return disk_write_at(text->fd, errand->data, (int64_t)errand->offset);
    return ftruncate(text->fd, (off_t)errand->size) < 0 ? -errno : 0;
}

static int run_read(struct errand *errand)
{
    char *room = buf_reserve(&errand->result, errand->data.len);
    ssize_t got = pread(errand->text->fd, room, errand->data.len, (off_t)errand->offset);
    if (got < 0)
        return -errno;
    errand->data = (struct bytes){ room, got };
    return 0;
}

static int run_map(struct errand *errand)
{
    struct text *text = errand->text;
    unmap(text);
    void *start = mmap(NULL, text->size, PROT_READ, MAP_SHARED, text->fd, 0);
    if (start == MAP_FAILED)
        return -errno;
    errand->data = text->mapping = (struct bytes){ start, text->size };
    return 0;
}

static void errand_work(uv_work_t *work)
{
    struct errand *errand = CONTAINER_OF(work, struct errand, work);
    errand->status = errand->run(errand);
}

static void errand_finish(uv_work_t *work, int cancelled)
{
    struct errand *errand = CONTAINER_OF(work, struct errand, work);
    if (errand->status == 0) {
        errand->text->size = errand->size;
        buf_free(&errand->text->memory);
    }
    errand->done(errand->context, errand->status, errand->data);
    buf_free(&errand->result);
    free(errand);
}

static void errand_start(struct text *text, struct errand plan, text_fn *done, void *context)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = plan;
    errand->text = text;
    errand->done = done;
    errand->context = context;
    uv_queue_work(text->space->loop, &errand->work, errand_work, errand_finish);
}

static void resize_memory(struct text *text, size_t size)
{
    struct buf *memory = &text->memory;
    if (size > memory->len)
        memset(buf_reserve(memory, size - memory->len), 0, size - memory->len);
    memory->len = 0;
    buf_grew(memory, size);
    text->size = size;
}

static void change(struct text *text, struct errand plan, text_fn *done, void *context)
{
    if (plan.size == 0) {
        text_free(text);
        done(context, 0, plan.data);
    } else if (!text->is_spilled && plan.size <= MAX_SPEC_BYTES) {
        resize_memory(text, plan.size);
        if (plan.data.len)
            memcpy(text->memory.data + plan.offset, plan.data.data, plan.data.len);
        done(context, 0, plan.data);
    } else if (!text->is_spilled && descriptors_left(USE_DRAFT) <= 0) {
        done(context, -EMFILE, plan.data);
    } else {
        if (!text->is_spilled) {
            text->is_spilled = true;
            text->fd = -1;
            descriptors_count(USE_DRAFT, 1);
        }
        plan.run = run_change;
        errand_start(text, plan, done, context);
    }
}

void text_write(struct text *text, size_t offset, struct bytes data, text_fn *done, void *context)
{
    size_t size = MAX(text->size, offset + data.len);
    change(text, (struct errand){ .offset = offset, .size = size, .data = data }, done, context);
}

void text_resize(struct text *text, size_t size, text_fn *done, void *context)
{
    change(text, (struct errand){ .size = size }, done, context);
}

void text_read(struct text *text, size_t offset, size_t len, text_fn *done, void *context)
{
    offset = MIN(offset, text->size);
    struct errand plan = {
        .run = run_read,
        .offset = offset,
        .size = text->size,
        .data.len = MIN(len, text->size - offset),
    };
    if (text->is_spilled)
        errand_start(text, plan, done, context);
    else
        done(context, 0, (struct bytes){ buf_text(&text->memory) + offset, plan.data.len });
}

void text_whole(struct text *text, text_fn *done, void *context)
{
    if (text->is_spilled)
        errand_start(text, (struct errand){ .run = run_map, .size = text->size }, done, context);
    else
        done(context, 0, buf_bytes(&text->memory));
}

/* Giving a gigabyte back to the disk takes too long for the loop. */
struct disposal {
    uv_work_t work;
    struct text text;
};

static void disposal_work(uv_work_t *work)
{
    struct text *text = &CONTAINER_OF(work, struct disposal, work)->text;
    unmap(text);
    if (text->fd >= 0)
        close(text->fd);
}

static void disposal_finish(uv_work_t *work, int cancelled)
{
    descriptors_count(USE_DRAFT, -1);
    free(CONTAINER_OF(work, struct disposal, work));
}

void text_free(struct text *text)
{
    buf_free(&text->memory);
    if (text->is_spilled) {
        struct disposal *disposal = xmalloc(sizeof *disposal);
        disposal->text = *text;
        uv_queue_work(text->space->loop, &disposal->work, disposal_work, disposal_finish);
    }
    *text = (struct text){ .space = text->space };
}
