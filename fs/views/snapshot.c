/* Holding and reading snapshots, and keeping a reader's place in a log that loses old lines. */
#include "fs/views/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    snapshot->holders++;
    return snapshot;
}

void snapshot_drop(struct snapshot *snapshot)
{
    if (!snapshot || --snapshot->holders)
        return;
    if (snapshot->ops)
        snapshot->ops->free(snapshot->own);
    buf_free(&snapshot->text);
    free(snapshot->loaded);
    free(snapshot);
}

uint64_t snapshot_size(const struct snapshot *snapshot)
{
    return snapshot->ops ? snapshot->size : snapshot->text_offset + snapshot->text.len;
}

int64_t snapshot_mtime_ms(const struct snapshot *snapshot)
{
    return service_wall_ms(snapshot->views->service, snapshot->mtime_ms);
}

bool snapshot_is_final(const struct snapshot *snapshot)
{
    return snapshot->is_final;
}

void snapshot_finish(struct snapshot *snapshot, int status)
{
    struct snapshot *older = snapshot->older;
    if (older) {
        /* A log loses bytes only at its start and gains them only at its end, so the rest overlaps.
         */
        struct bytes old = buf_bytes(&older->text), new = buf_bytes(&snapshot->text);
        size_t dropped = old.len - MIN(old.len, new.len);
        while (memcmp(old.data + dropped, new.data, old.len - dropped) != 0)
            dropped++;
        snapshot->text_offset = older->text_offset + dropped;
    }
    snapshot->older = NULL;
    snapshot_drop(older);
    snapshot->done(snapshot->context, status, status ? NULL : snapshot);
    if (status)
        snapshot_drop(snapshot);
}

void reading_finish(struct range_read *reading, int status)
{
    /* A short read would pass for the end of the file. */
    if (status == 0 && reading->data.len < reading->len)
        status = -ESTALE;
    reading->done(reading->context, status, buf_bytes(&reading->data));
    snapshot_drop(reading->snapshot);
    buf_free(&reading->data);
    free(reading);
}

/* Lines that were dropped from a followed log read as blank ones. */
static void text_read(struct range_read *reading)
{
    const struct snapshot *snapshot = reading->snapshot;
    uint64_t start = MAX(reading->offset, snapshot->text_offset);
    size_t blanks = MIN(start - reading->offset, reading->len);
    memset(buf_reserve(&reading->data, reading->len), '\n', blanks);
    buf_grew(&reading->data, blanks);
    buf_add(&reading->data, buf_text(&snapshot->text) + (start - snapshot->text_offset),
            reading->len - blanks);
    reading_finish(reading, 0);
}

void snapshot_read(struct snapshot *snapshot, uint64_t offset, size_t len, snapshot_read_fn *done,
                   void *context)
{
    uint64_t size = snapshot_size(snapshot);
    if (offset >= size) {
        done(context, 0, bytes_of(""));
        return;
    }
    struct bytes text;
    if (snapshot_text(snapshot, &text)) {
        done(context, 0, (struct bytes){ text.data + offset, MIN(len, size - offset) });
        return;
    }
    struct range_read *reading = xmalloc(sizeof *reading);
    *reading = (struct range_read){
        .snapshot = snapshot_hold(snapshot),
        .offset = offset,
        .len = MIN(len, size - offset),
        .done = done,
        .context = context,
    };
    struct job_info job;
    if (!snapshot->ops)
        text_read(reading);
    else if (core_run(service_core(snapshot->views->service), snapshot->subject.run, &job))
        snapshot->ops->read(reading);
    else
        reading_finish(reading, -ESTALE); /* the store may still hold a part of it */
}

/* ---- Snapshots that are kept ---- */

bool snapshot_text(const struct snapshot *snapshot, struct bytes *text)
{
    *text = snapshot->loaded ? (struct bytes){ snapshot->loaded, snapshot->size }
                             : buf_bytes(&snapshot->text);
    return text->len == snapshot_size(snapshot);
}

/* What is left of output is a few numbers. A table that is not loaded holds a page of its text. */
size_t snapshot_weight(const struct snapshot *snapshot)
{
    bool holds_all = snapshot->loaded || !view_is_live(snapshot->view);
    return sizeof *snapshot + (snapshot->ops && holds_all ? snapshot->size : snapshot->text.cap);
}

static void on_loaded(void *context, int status, struct bytes data)
{
    struct snapshot *snapshot = context;
    /* Only output is followed, and so must remember where it came from. */
    if (status == 0 && view_is_live(snapshot->view)) {
        snapshot->loaded = memcpy(xmalloc(data.len), data.data, data.len);
    } else if (status == 0) {
        buf_add(&snapshot->text, data.data, data.len);
        snapshot->ops->free(snapshot->own);
        snapshot->ops = NULL;
    }
    snapshot_finish(snapshot, status);
}

void snapshot_load(struct snapshot *snapshot, size_t most_bytes, snapshot_fn *done, void *context)
{
    snapshot->done = done;
    snapshot->context = context;
    struct buf *text = &snapshot->text;
    if (text->len)
        text->data = xrealloc(text->data, text->cap = text->len + 1);
    if (snapshot->ops && snapshot->size && snapshot->size <= most_bytes)
        snapshot_read(snapshot, 0, snapshot->size, on_loaded, snapshot);
    else
        snapshot_finish(snapshot, 0);
}

/* ---- The store's thread ---- */

void views_fetch(struct views *views, store_read_fn *read, store_done_fn *done, void *context)
{
    store_read(service_store(views->service), read, done, context);
}

static int nothing_fetch(void *context, struct journal *journal)
{
    return 0;
}

/* A visit to the store's thread is the way to let the loop go on. */
void views_yield(struct views *views, store_done_fn *done, void *context)
{
    views_fetch(views, nothing_fetch, done, context);
}
