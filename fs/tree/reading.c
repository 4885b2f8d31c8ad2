/*
 * Reading views. cp, tar and tail trust the size that stat gave them, so each thread is answered
 * from one snapshot: its open takes over that of its last stat, and its stat uses that of its open
 * file. A thread that has neither gets a fresh one.
 */
#include "fs/tree/internal.h"

#include <errno.h>
#include <stdlib.h>

#define STAT_SNAPSHOT_MS 1000
#define MOST_STATS_BEFORE_READING 4

struct view_file {
    struct handle handle;
    int holds;      /* another thread may close it while a stat follows it */
    int64_t thread; /* the last to read it */
    bool is_live, has_read;
    unsigned stats;
    uint64_t read_up_to;
    uint64_t old_end; /* of output that has started anew, until it reads elsewhere */
    struct snapshot *snapshot;
};

/* ESTALE makes the caller walk the path again, and find what has the name now, if anything. */
static void answer_failure(struct tree_request *req, int status)
{
    if (status == -EIO) /* `why` tells of damage from now on */
        kept_review_anew(req->tree);
    answer_status_now(req, status == -ENOENT ? -ESTALE : status);
}

/* ---- The snapshot of each thread's last stat ---- */

static struct stat_snapshot *stat_snapshot_slot(const struct tree_request *req)
{
    return &req->tree->stat_snapshots[req->thread % COUNT_OF(req->tree->stat_snapshots)];
}

static void stat_snapshot_drop(struct stat_snapshot *kept)
{
    snapshot_drop(kept->snapshot);
    *kept = (struct stat_snapshot){ 0 };
}

void stat_snapshot_drop_other(const struct tree_request *req)
{
    struct stat_snapshot *kept = stat_snapshot_slot(req);
    if (kept->thread == req->thread && kept->inode != req->inode)
        stat_snapshot_drop(kept);
}

void stat_snapshots_drop(struct tree *tree)
{
    for (size_t i = 0; i < COUNT_OF(tree->stat_snapshots); i++)
        stat_snapshot_drop(&tree->stat_snapshots[i]);
}

static void on_stat_snapshots_old(uv_timer_t *timer)
{
    stat_snapshots_drop(CONTAINER_OF(timer, struct tree, stat_snapshot_timer));
}

static struct snapshot *stat_snapshot_take(const struct tree_request *req)
{
    struct stat_snapshot *kept = stat_snapshot_slot(req);
    if (kept->thread != req->thread || kept->inode != req->inode)
        return NULL;
    bool is_fresh =
        kept->stamp == req->stamp && uv_now(req->tree->loop) - kept->taken_ms < STAT_SNAPSHOT_MS;
    struct snapshot *snapshot = is_fresh ? snapshot_hold(kept->snapshot) : NULL;
    stat_snapshot_drop(kept);
    return snapshot;
}

/* ---- Open files ---- */

static struct view_file *file_of(struct handle *handle)
{
    return CONTAINER_OF(handle, struct view_file, handle);
}

static void file_drop(struct handle *handle)
{
    struct view_file *file = file_of(handle);
    if (--file->holds > 0)
        return;
    snapshot_drop(file->snapshot);
    free(file);
}

static void on_bytes(void *req, int status, struct bytes data)
{
    if (status < 0)
        answer_failure(req, status);
    else
        answer_data(req, data);
}

static void read_snapshot(struct view_file *file, struct tree_request *req)
{
    file->read_up_to = MIN(req->offset + req->len, snapshot_size(file->snapshot));
    snapshot_read(file->snapshot, req->offset, req->len, on_bytes, request_pending(req));
}

/* What has gone ends cleanly only if nothing was still to come. Its stat stays as it was. */
static void on_followed(void *context, int status, struct snapshot *snapshot)
{
    struct tree_request *req = context;
    struct view_file *file = file_of(req->handle);
    if (status == 0) {
        if (!snapshot_size(snapshot) && snapshot_size(file->snapshot)) {
            file->old_end = snapshot_size(file->snapshot);
            file->read_up_to = 0;
        }
        snapshot_drop(file->snapshot);
        file->snapshot = snapshot;
    }
    if (status == -ENOENT && (!req->len || snapshot_is_final(file->snapshot)))
        status = 0;
    if (status < 0)
        answer_failure(req, status);
    else if (req->len)
        read_snapshot(file, req);
    else
        answer_view_attributes(req, file->snapshot);
    file_drop(&file->handle);
}

/*
 * Takes a later snapshot for a read, or for a stat, which has no length. Only a stat can tell a
 * reader that output has started anew, and only one that has read all of the old is told, or one
 * that keeps asking for the size and reads nothing, as `tail -f -n 0` may.
 */
static void follow(struct view_file *file, struct tree_request *req, bool is_for_read)
{
    struct path_info now;
    uint64_t run = path_describe(req->tree->service, &req->path, &now) ? now.subject.run : 0;
    bool only_watches =
        !is_for_read && !file->has_read && ++file->stats > MOST_STATS_BEFORE_READING;
    bool has_all = file->read_up_to >= snapshot_size(file->snapshot) || only_watches;
    req->handle = &file->handle;
    file->holds++;
    snapshot_follow(file->snapshot, run, !is_for_read && has_all, on_followed,
                    request_pending(req));
}

static bool file_may_grow(const struct view_file *file, const struct tree_request *req)
{
    return file->is_live && file->snapshot != kept_snapshot(req->tree, &req->path, req->inode);
}

static void file_read(struct tree_request *req)
{
    struct view_file *file = file_of(req->handle);
    file->thread = req->thread;
    file->has_read = true;
    /* A reader that does not seek back must not get the end of the new output after the old. */
    if (file->old_end && req->offset == file->old_end) {
        answer_data(req, bytes_of(""));
        return;
    }
    file->old_end = 0;
    if (req->len && req->offset >= snapshot_size(file->snapshot) && file_may_grow(file, req))
        follow(file, req, true);
    else
        read_snapshot(file, req);
}

static const struct handle_ops view_ops = { .read = file_read, .release = file_drop };

const struct snapshot *handle_snapshot(const struct handle *handle)
{
    return handle->ops == &view_ops ? file_of((struct handle *)handle)->snapshot : NULL;
}

static void on_opened(void *context, int status, struct snapshot *snapshot)
{
    struct tree_request *req = context;
    if (status < 0) {
        answer_failure(req, status);
        return;
    }
    struct view_file *file = xmalloc(sizeof *file);
    *file = (struct view_file){
        .holds = 1,
        .thread = req->thread,
        .is_live = view_is_live(path_node(&req->path)->view),
        .snapshot = snapshot,
    };
    answer_opened(req, &file->handle, &view_ops, NULL);
}

/* `again` begins the request anew. */
static void take_view(struct tree_request *req, bool is_open, snapshot_fn *done,
                      void (*again)(void *req))
{
    struct tree *tree = request_pending(req)->tree;
    struct path_info info;
    if (!path_describe(tree->service, &req->path, &info)) {
        done(req, -ENOENT, NULL);
        return;
    }
    struct snapshot *snapshot = kept_snapshot(tree, &req->path, 0);
    if (snapshot) {
        done(req, 0, snapshot_hold(snapshot));
        return;
    }
    if (!req->has_read_ahead && read_ahead(tree, &req->path, again, req)) {
        req->has_read_ahead = true;
        return;
    }
    enum view view = path_node(&req->path)->view;
    req->stamp = view_stamp(tree->views, info.subject, view);
    snapshot = is_open ? stat_snapshot_take(req) : NULL;
    if (snapshot)
        done(req, 0, snapshot);
    else
        view_take(tree->views, info.subject, view, done, req);
}

bool tree_file_grows(struct tree *tree, uint64_t inode)
{
    struct tree_path path = inode_path(tree, inode);
    return path_node(&path)->type == TYPE_VIEW && view_is_live(path_node(&path)->view);
}

static void take_to_open(void *req)
{
    take_view(req, true, on_opened, take_to_open);
}

/* The kernel walks a path again only once, so a second try is served, whatever it has found. */
static bool must_walk_again(const struct tree_request *req)
{
    struct tree *tree = req->tree;
    struct walker *walker = &tree->walkers[req->thread % COUNT_OF(tree->walkers)];
    bool has_walked = walker->thread == req->thread && walker->inode == inode_of(&req->path);
    bool must =
        !has_walked && inode_is_frozen(req->inode) && !kept_snapshot(tree, &req->path, req->inode);
    if (must)
        *walker = (struct walker){ req->thread, inode_of(&req->path) };
    else if (has_walked)
        *walker = (struct walker){ 0 };
    return must;
}

void view_open(struct tree_request *req)
{
    if (must_walk_again(req))
        answer_failure(req, -ESTALE);
    else
        take_to_open(req);
}

/* ---- stat ---- */

static void on_stat_taken(void *context, int status, struct snapshot *snapshot)
{
    struct tree_request *req = context;
    if (status < 0) {
        answer_failure(req, status);
        return;
    }
    struct stat_snapshot *kept = stat_snapshot_slot(req);
    stat_snapshot_drop(kept);
    *kept = (struct stat_snapshot){ req->thread, req->inode, req->stamp, uv_now(req->tree->loop),
                                    snapshot };
    uv_timer_start(&req->tree->stat_snapshot_timer, on_stat_snapshots_old, STAT_SNAPSHOT_MS, 0);
    answer_view_attributes(req, snapshot);
}

static void take_to_stat(void *req)
{
    take_view(req, false, on_stat_taken, take_to_stat);
}

static void file_get_attributes(struct view_file *file, struct tree_request *req, bool is_for_read)
{
    if (file_may_grow(file, req))
        follow(file, req, is_for_read);
    else
        answer_view_attributes(req, file->snapshot);
}

void tree_get_frozen_attributes(struct tree_request *req, struct handle *handle)
{
    if (handle->ops != &view_ops) {
        tree_get_attributes(req);
        return;
    }
    file_of(handle)->thread = req->thread;
    file_get_attributes(file_of(handle), req, true);
}

void view_get_attributes(struct tree_request *req)
{
    /* fstat does not say which open file it means, so this takes the thread's newest. */
    struct handle *handle;
    LIST_FOREACH(handle, &req->tree->handles, link)
        if (handle->inode == req->inode && handle->ops == &view_ops &&
            file_of(handle)->thread == req->thread)
            break;
    if (handle)
        file_get_attributes(file_of(handle), req, false);
    else
        take_to_stat(req);
}

void tree_ask(struct tree_request *req, struct bytes question, uint32_t ancestor)
{
    slurm_jobs_answer(req->tree->views, question, ancestor, on_bytes, request_pending(req));
}
