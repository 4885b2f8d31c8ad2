/*
 * Reading views. cp, tar and tail trust the size that stat gave them, so each thread is answered
 * from one snapshot: its open takes over that of its last stat, and its stat uses that of its open
 * file. A thread that has neither gets a fresh one.
 */
#include "fs/filesystem.h"

#include <errno.h>
#include <stdlib.h>

#define GLIMPSE_MS 1000
#define REPORT_PATIENCE_MS (3 * SECOND_MS)
#define MOST_STATS_BEFORE_READING 4

struct reader {
    struct handle handle;
    int holds;    /* another thread may close it while a stat follows it */
    pid_t thread; /* the last to read it */
    bool is_live, has_read;
    unsigned stats;
    uint64_t read_up_to;
    uint64_t old_end; /* of output that has started anew, until it reads elsewhere */
    struct snapshot *snapshot;
};

/* A request that waits for a snapshot. */
struct query {
    fuse_req_t req;
    fuse_ino_t inode;
    struct reader *reader;
    size_t offset, len; /* of a read; a stat has no length */
    uint64_t stamp;
};

static void *query_new(struct query plan)
{
    struct query *query = xmalloc(sizeof *query);
    *query = plan;
    filesystem_of(plan.req)->errands++;
    return query;
}

static struct query query_take(void *context)
{
    struct query query = *(struct query *)context;
    free(context);
    filesystem_of(query.req)->errands--;
    return query;
}

/* ESTALE makes the kernel walk the path again, and find what has the name now, if anything. */
static void reply_failure(fuse_req_t req, int status)
{
    fuse_reply_err(req, status == -ENOENT ? ESTALE : -status);
}

/* ---- Glimpses ---- */

static struct glimpse *glimpse_slot(struct filesystem *fs, pid_t thread)
{
    return &fs->glimpses[thread % COUNT_OF(fs->glimpses)];
}

static void glimpse_drop(struct glimpse *glimpse)
{
    snapshot_drop(glimpse->snapshot);
    *glimpse = (struct glimpse){ 0 };
}

void glimpse_drop_unless(struct filesystem *fs, pid_t thread, fuse_ino_t inode)
{
    struct glimpse *glimpse = glimpse_slot(fs, thread);
    if (glimpse->thread == thread && glimpse->inode != inode)
        glimpse_drop(glimpse);
}

void glimpses_drop(struct filesystem *fs)
{
    for (size_t i = 0; i < COUNT_OF(fs->glimpses); i++)
        glimpse_drop(&fs->glimpses[i]);
}

static void on_glimpses_old(uv_timer_t *timer)
{
    glimpses_drop(CONTAINER_OF(timer, struct filesystem, glimpse_timer));
}

static void glimpse_keep(struct filesystem *fs, struct glimpse kept)
{
    struct glimpse *glimpse = glimpse_slot(fs, kept.thread);
    glimpse_drop(glimpse);
    *glimpse = kept;
    glimpse->taken_ms = uv_now(fs->glimpse_timer.loop);
    uv_timer_start(&fs->glimpse_timer, on_glimpses_old, GLIMPSE_MS, 0);
}

static struct snapshot *glimpse_take(struct filesystem *fs, pid_t thread, const struct query *open)
{
    struct glimpse *glimpse = glimpse_slot(fs, thread);
    if (glimpse->thread != thread || glimpse->inode != open->inode)
        return NULL;
    bool is_fresh = glimpse->stamp == open->stamp &&
                    uv_now(fs->glimpse_timer.loop) - glimpse->taken_ms < GLIMPSE_MS;
    struct snapshot *snapshot = is_fresh ? snapshot_hold(glimpse->snapshot) : NULL;
    glimpse_drop(glimpse);
    return snapshot;
}

/* ---- Open files ---- */

static void reader_drop(struct reader *reader)
{
    if (--reader->holds > 0)
        return;
    snapshot_drop(reader->snapshot);
    free(reader);
}

static void on_bytes(void *req, int status, struct bytes data)
{
    filesystem_of(req)->errands--;
    if (status < 0)
        reply_failure(req, status);
    else
        fuse_reply_buf(req, data.data, data.len);
}

static void reply_bytes(struct reader *reader, fuse_req_t req, size_t offset, size_t len)
{
    reader->handle.fs->errands++;
    reader->read_up_to = MIN(offset + len, snapshot_size(reader->snapshot));
    snapshot_read(reader->snapshot, offset, len, on_bytes, req);
}

/* What has gone ends cleanly only if nothing was still to come. Its stat stays as it was. */
static void on_followed(void *context, int status, struct snapshot *snapshot)
{
    struct query query = query_take(context);
    struct reader *reader = query.reader;
    if (status == 0) {
        if (!snapshot_size(snapshot) && snapshot_size(reader->snapshot)) {
            reader->old_end = snapshot_size(reader->snapshot);
            reader->read_up_to = 0;
        }
        snapshot_drop(reader->snapshot);
        reader->snapshot = snapshot;
    }
    if (status == -ENOENT && (!query.len || snapshot_is_final(reader->snapshot)))
        status = 0;
    if (status < 0)
        reply_failure(query.req, status);
    else if (query.len)
        reply_bytes(reader, query.req, query.offset, query.len);
    else
        reply_view_attributes(query.req, reader->handle.inode, reader->snapshot);
    reader_drop(reader);
}

/*
 * Only a stat can tell a reader that output has started anew, and only one that has read all of the
 * old is told, or one that keeps asking for the size and reads nothing, as `tail -f -n 0` may.
 */
static void reader_follow(struct reader *reader, struct query query)
{
    struct place place = request_place(query.req, reader->handle.inode);
    struct standing now;
    uint64_t run = place_resolve(reader->handle.fs->service, &place, &now) ? now.subject.run : 0;
    bool only_watches = !reader->has_read && ++reader->stats > MOST_STATS_BEFORE_READING;
    bool has_all = reader->read_up_to >= snapshot_size(reader->snapshot) || only_watches;
    query.reader = reader;
    reader->holds++;
    snapshot_follow(reader->snapshot, run, !query.len && has_all, on_followed, query_new(query));
}

static void reader_read(struct handle *handle, fuse_req_t req, size_t offset, size_t len)
{
    struct reader *reader = CONTAINER_OF(handle, struct reader, handle);
    reader->thread = request_thread(req);
    reader->has_read = true;
    /* One that does not go back must not get the end of the new output after all of the old. */
    if (reader->old_end && offset == reader->old_end) {
        fuse_reply_buf(req, NULL, 0);
        return;
    }
    reader->old_end = 0;
    if (reader->is_live && len && offset >= snapshot_size(reader->snapshot))
        reader_follow(reader, (struct query){ .req = req, .offset = offset, .len = len });
    else
        reply_bytes(reader, req, offset, len);
}

static void reader_release(struct handle *handle)
{
    reader_drop(CONTAINER_OF(handle, struct reader, handle));
}

static const struct handle_ops reader_ops = { .read = reader_read, .release = reader_release };

static void on_opened(void *context, int status, struct snapshot *snapshot)
{
    struct query query = query_take(context);
    if (status < 0) {
        reply_failure(query.req, status);
        return;
    }
    struct place place = request_place(query.req, query.inode);
    struct reader *reader = xmalloc(sizeof *reader);
    *reader = (struct reader){
        .holds = 1,
        .thread = request_thread(query.req),
        .is_live = view_is_live(place_node(&place)->view),
        .snapshot = snapshot,
    };
    handle_reply(&reader->handle, &reader_ops, query.req, query.inode, NULL);
}

static void take_view(fuse_req_t req, fuse_ino_t inode, bool use_glimpse, snapshot_fn *done)
{
    struct filesystem *fs = filesystem_of(req);
    struct place place = request_place(req, inode);
    struct standing standing;
    if (!place_resolve(fs->service, &place, &standing)) {
        reply_failure(req, -ENOENT);
        return;
    }
    enum view view = place_node(&place)->view;
    struct query *query = query_new((struct query){
        .req = req, .inode = inode, .stamp = view_stamp(fs->views, standing.subject, view) });
    struct snapshot *snapshot = use_glimpse ? glimpse_take(fs, request_thread(req), query) : NULL;
    if (snapshot)
        done(query, 0, snapshot);
    else
        view_take(fs->views, standing.subject, view, done, query);
}

void view_open(fuse_req_t req, fuse_ino_t inode)
{
    take_view(req, inode, true, on_opened);
}

/* ---- stat ---- */

static void on_glimpsed(void *context, int status, struct snapshot *snapshot)
{
    struct query query = query_take(context);
    if (status < 0) {
        reply_failure(query.req, status);
        return;
    }
    glimpse_keep(filesystem_of(query.req), (struct glimpse){ .thread = request_thread(query.req),
                                                             .inode = query.inode,
                                                             .stamp = query.stamp,
                                                             .snapshot = snapshot });
    reply_view_attributes(query.req, query.inode, snapshot);
}

/* The stat of report.html, which `ls -l` of the root makes, does not wait for a disk that hangs. */
struct report_stat {
    uv_timer_t timer;
    struct filesystem *fs;
    struct query *query; /* NULL once it has been answered */
};

static void on_report_stat_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct report_stat, timer));
}

static void on_report_late(uv_timer_t *timer)
{
    struct report_stat *stat = CONTAINER_OF(timer, struct report_stat, timer);
    struct query query = query_take(stat->query);
    stat->query = NULL;
    stat->fs->errands++; /* the page is still being made */
    reply_view_attributes(query.req, query.inode, NULL);
}

static void on_report_made(void *context, int status, struct snapshot *snapshot)
{
    struct report_stat *stat = context;
    uv_close((uv_handle_t *)&stat->timer, on_report_stat_closed);
    if (stat->query) {
        on_glimpsed(stat->query, status, snapshot);
        return;
    }
    stat->fs->errands--;
    snapshot_drop(snapshot);
}

static void report_getattr(fuse_req_t req, fuse_ino_t inode)
{
    struct filesystem *fs = filesystem_of(req);
    struct subject root = { .kind = OBJECT_ROOT };
    struct report_stat *stat = xmalloc(sizeof *stat);
    stat->fs = fs;
    stat->query = query_new((struct query){
        .req = req, .inode = inode, .stamp = view_stamp(fs->views, root, VIEW_REPORT_HTML) });
    uv_timer_init(fs->glimpse_timer.loop, &stat->timer);
    uv_timer_start(&stat->timer, on_report_late, REPORT_PATIENCE_MS, 0);
    view_take(fs->views, root, VIEW_REPORT_HTML, on_report_made, stat);
}

/* fstat does not say which open file it means, so this takes the thread's newest. */
static struct reader *reader_of(struct filesystem *fs, pid_t thread, fuse_ino_t inode)
{
    struct handle *handle;
    LIST_FOREACH(handle, &fs->handles, link) {
        struct reader *reader = CONTAINER_OF(handle, struct reader, handle);
        if (handle->inode == inode && handle->ops == &reader_ops && reader->thread == thread)
            return reader;
    }
    return NULL;
}

void view_getattr(fuse_req_t req, fuse_ino_t inode)
{
    struct reader *reader = reader_of(filesystem_of(req), request_thread(req), inode);
    struct place place = request_place(req, inode);
    if (!reader && place_node(&place)->view == VIEW_REPORT_HTML)
        report_getattr(req, inode);
    else if (!reader)
        take_view(req, inode, false, on_glimpsed);
    else if (reader->is_live)
        reader_follow(reader, (struct query){ .req = req });
    else
        reply_view_attributes(req, inode, reader->snapshot);
}
