/* The table of uploads, the memory that they take, and the turns that their steps take. */
#include "fs/inbox.h"
#include "sched/base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_UPLOAD_BYTES (256 * MIB)

static int compare_ids(const struct upload *a, const struct upload *b)
{
    return COMPARE(a->id, b->id);
}

RB_GENERATE_INTERNAL(upload_tree, upload, by_id, compare_ids, __attribute__((unused)) static)

static void add_name(struct upload *upload)
{
    HASH_ADD_KEYPTR(by_name, upload->inbox->by_name, upload->name, strlen(upload->name), upload);
}

static struct upload *upload_list(struct inbox *inbox, uint32_t id, char *name,
                                  struct file_facts file)
{
    struct upload *upload = xmalloc(sizeof *upload);
    *upload = (struct upload){
        .inbox = inbox,
        .holds = 1,
        .id = id,
        .is_listed = true,
        .name = name,
        .file = file,
        .text.space = &inbox->fs->text_space,
    };
    STAILQ_INIT(&upload->steps);
    RB_INSERT(upload_tree, &inbox->by_id, upload);
    add_name(upload);
    upload_charge(upload);
    return upload;
}

struct upload *upload_new(struct inbox *inbox, const char *name, mode_t mode)
{
    struct file_facts file = { .mtime_ns = clock_read_ns(CLOCK_REALTIME),
                               .mode = mode & ACCESSPERMS };
    struct upload *upload =
        upload_list(inbox, inbox->ops->new_id(inbox->fs->service), xstrdup(name), file);
    upload->is_id_unused = true;
    upload->is_loaded = true;
    return upload;
}

struct upload *upload_over(struct inbox *inbox, const struct stored *stored)
{
    return upload_list(inbox, stored->id, xstrdup(stored_file_name(stored).text), stored->file);
}

struct upload *upload_hold(struct upload *upload)
{
    upload->holds++;
    return upload;
}

void upload_drop(struct upload *upload)
{
    if (--upload->holds > 0)
        return;
    upload->inbox->fs->upload_bytes -= upload->charged_bytes;
    text_free(&upload->text);
    origin_free(&upload->origin);
    buf_free(&upload->changes);
    free(upload->authors.items);
    free(upload->name);
    free(upload);
}

void upload_unlist(struct upload *upload)
{
    if (!upload->is_listed)
        return;
    upload->is_listed = false;
    RB_REMOVE(upload_tree, &upload->inbox->by_id, upload);
    HASH_DELETE(by_name, upload->inbox->by_name, upload);
    upload_drop(upload);
}

void inbox_clear(struct inbox *inbox)
{
    struct upload *upload, *next;
    RB_FOREACH_SAFE(upload, upload_tree, &inbox->by_id, next)
        upload_unlist(upload);
}

void upload_rename(struct upload *upload, const char *name)
{
    struct upload *replaced = upload_named(upload->inbox, name);
    if (replaced)
        upload_unlist(replaced);
    HASH_DELETE(by_name, upload->inbox->by_name, upload);
    string_replace(&upload->name, name);
    add_name(upload);
}

void upload_take_new_id(struct upload *upload)
{
    struct inbox *inbox = upload->inbox;
    RB_REMOVE(upload_tree, &inbox->by_id, upload);
    upload->id = inbox->ops->new_id(inbox->fs->service);
    upload->is_id_unused = true;
    RB_INSERT(upload_tree, &inbox->by_id, upload);
}

struct upload *upload_named(const struct inbox *inbox, const char *name)
{
    struct upload *upload;
    HASH_FIND(by_name, inbox->by_name, name, strlen(name), upload);
    return upload;
}

struct upload *upload_after(struct inbox *inbox, uint32_t id)
{
    if (RB_EMPTY(&inbox->by_id))
        return NULL;
    return RB_NFIND(upload_tree, &inbox->by_id, &(struct upload){ .id = id + 1 });
}

struct place upload_place(const struct upload *upload)
{
    const struct inbox_ops *ops = upload->inbox->ops;
    return place_of(ops->file_node, ops->object, upload->id);
}

struct upload *upload_at(struct filesystem *fs, const struct place *place)
{
    struct inbox *inbox = inbox_at(fs, place->node);
    struct upload *upload = upload_after(inbox, place->object.id - 1);
    return upload && upload->id == place->object.id ? upload : NULL;
}

struct upload *upload_behind(struct filesystem *fs, const struct place *place)
{
    struct upload *upload = upload_at(fs, place);
    struct standing standing;
    if (upload || place_resolve(fs->service, place, &standing))
        return upload;
    return upload_open_as(fs, inode_of(place));
}

int inbox_check_room(struct inbox *inbox, const char *file_name)
{
    if (inbox->fs->upload_bytes < MAX_UPLOAD_BYTES)
        return 0;
    return inbox_refuse(inbox, file_name, ENOSPC,
                        "drafts and open files have reached the limit of %siB; remove some drafts",
                        size_word(MAX_UPLOAD_BYTES).text);
}

void upload_charge(struct upload *upload)
{
    size_t bytes = sizeof *upload + upload->text.memory.cap + upload->origin.environment.cap +
                   upload->changes.cap;
    upload->inbox->fs->upload_bytes += bytes - upload->charged_bytes;
    upload->charged_bytes = bytes;
}

/* ---- Steps ---- */

struct step *upload_step(const struct upload *upload)
{
    return STAILQ_FIRST(&upload->steps);
}

/* A loop, so that steps which end at once do not nest. It lets go of the queue's hold. */
static void run_steps(struct upload *upload)
{
    struct step *step;
    while ((step = upload_step(upload))) {
        if (!upload->is_step_done) {
            upload->is_stepping = true;
            step->run(upload, step);
            upload->is_stepping = false;
        }
        if (!upload->is_step_done)
            return;
        upload->is_step_done = false;
        STAILQ_REMOVE_HEAD(&upload->steps, link);
        buf_free(&step->data);
        free(step);
    }
    upload->inbox->fs->errands--;
    upload_drop(upload);
}

void upload_enqueue(struct upload *upload, struct step step)
{
    struct step *queued = xmalloc(sizeof *queued);
    *queued = step;
    STAILQ_INSERT_TAIL(&upload->steps, queued, link);
    if (upload_step(upload) != queued)
        return;
    upload->inbox->fs->errands++;
    run_steps(upload_hold(upload));
}

void upload_step_done(struct upload *upload)
{
    upload->is_step_done = true;
    if (!upload->is_stepping)
        run_steps(upload);
}

void upload_step_reply(struct upload *upload, int status)
{
    fuse_reply_err(upload_step(upload)->req, -status);
    upload_step_done(upload);
}
