/*
 * The bytes of an upload. Up to the size of a spec they are in memory. A longer list spills to an
 * unlinked file of the state directory, which is written and read off the loop.
 */
#include "fs/tree/internal.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Work for the pool. The loop touches only the size and memory of the text meanwhile. */
struct spill_work {
    uv_work_t work;
    int (*run)(struct spill_work *spill);
    struct upload_text *text;
    size_t offset, size; /* size is what the text is to have afterwards */
    struct bytes data;
    struct buf result;
    int status;
    text_fn *done;
    void *context;
};

static void unmap(struct upload_text *text)
{
    if (text->mapping.data)
        munmap((void *)text->mapping.data, text->mapping.len);
    text->mapping = (struct bytes){ 0 };
}

static int spill_change(struct spill_work *spill)
{
    struct upload_text *text = spill->text;
    unmap(text);
    if (text->fd < 0) {
        text->fd = disk_open_unnamed(service_state_directory(text->tree->service));
        int status = text->fd < 0 ? text->fd : disk_write_at(text->fd, buf_bytes(&text->memory), 0);
        if (status < 0)
            return status;
    }
    if (spill->data.len)
        return disk_write_at(text->fd, spill->data, (int64_t)spill->offset);
    return ftruncate(text->fd, (off_t)spill->size) < 0 ? -errno : 0;
}

static int spill_read(struct spill_work *spill)
{
    int status =
        disk_read_at(spill->text->fd, spill->data.len, (int64_t)spill->offset, &spill->result);
    spill->data = buf_bytes(&spill->result);
    return status;
}

static int spill_map(struct spill_work *spill)
{
    struct upload_text *text = spill->text;
    unmap(text);
    void *start = mmap(NULL, text->size, PROT_READ, MAP_SHARED, text->fd, 0);
    if (start == MAP_FAILED)
        return -errno;
    spill->data = text->mapping = (struct bytes){ start, text->size };
    return 0;
}

static void spill_run(uv_work_t *work)
{
    struct spill_work *spill = CONTAINER_OF(work, struct spill_work, work);
    spill->status = spill->run(spill);
}

static void spill_finish(uv_work_t *work, int cancelled)
{
    struct spill_work *spill = CONTAINER_OF(work, struct spill_work, work);
    if (spill->status == 0) {
        spill->text->size = spill->size;
        buf_free(&spill->text->memory);
    }
    spill->done(spill->context, spill->status, spill->data);
    buf_free(&spill->result);
    free(spill);
}

static void spill_start(struct upload_text *text, struct spill_work plan, text_fn *done,
                        void *context)
{
    struct spill_work *spill = xmalloc(sizeof *spill);
    *spill = plan;
    spill->text = text;
    spill->done = done;
    spill->context = context;
    uv_queue_work(text->tree->loop, &spill->work, spill_run, spill_finish);
}

void text_change(struct upload_text *text, size_t size, size_t offset, struct bytes data,
                 text_fn *done, void *context)
{
    if (size == 0) {
        text_free(text);
        done(context, 0, data);
    } else if (!text->is_spilled && size <= MAX_SPEC_BYTES) {
        struct buf *memory = &text->memory;
        if (size > memory->len)
            memset(buf_reserve(memory, size - memory->len), 0, size - memory->len);
        memory->len = 0;
        buf_grew(memory, size);
        text->size = size;
        if (data.len)
            memcpy(text->memory.data + offset, data.data, data.len);
        done(context, 0, data);
    } else if (!text->is_spilled && descriptors_left(USE_DRAFT) <= 0) {
        done(context, -EMFILE, data);
    } else {
        if (!text->is_spilled) {
            text->is_spilled = true;
            text->fd = -1;
            descriptors_count(USE_DRAFT, 1);
        }
        struct spill_work plan = {
            .run = spill_change, .offset = offset, .size = size, .data = data
        };
        spill_start(text, plan, done, context);
    }
}

void text_read(struct upload_text *text, size_t offset, size_t len, text_fn *done, void *context)
{
    offset = MIN(offset, text->size);
    struct spill_work plan = {
        .run = spill_read,
        .offset = offset,
        .size = text->size,
        .data.len = MIN(len, text->size - offset),
    };
    if (text->is_spilled)
        spill_start(text, plan, done, context);
    else
        done(context, 0, (struct bytes){ buf_text(&text->memory) + offset, plan.data.len });
}

void text_whole(struct upload_text *text, text_fn *done, void *context)
{
    if (text->is_spilled)
        spill_start(text, (struct spill_work){ .run = spill_map, .size = text->size }, done,
                    context);
    else
        done(context, 0, buf_bytes(&text->memory));
}

/* Giving a gigabyte back to the disk takes too long for the loop. */
struct disposal {
    uv_work_t work;
    struct upload_text text;
};

static void disposal_work(uv_work_t *work)
{
    struct upload_text *text = &CONTAINER_OF(work, struct disposal, work)->text;
    unmap(text);
    if (text->fd >= 0)
        close(text->fd);
}

static void disposal_finish(uv_work_t *work, int cancelled)
{
    descriptors_count(USE_DRAFT, -1);
    free(CONTAINER_OF(work, struct disposal, work));
}

void text_free(struct upload_text *text)
{
    buf_free(&text->memory);
    if (text->is_spilled) {
        struct disposal *disposal = xmalloc(sizeof *disposal);
        disposal->text = *text;
        uv_queue_work(text->tree->loop, &disposal->work, disposal_work, disposal_finish);
    }
    *text = (struct upload_text){ .tree = text->tree };
}
