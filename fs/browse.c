/* Looking around: lookup, stat, links and listings. Only the stat of a view may have to wait. */
#include "fs/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FIXED_NAME_SECONDS 3600.0
#define DOT_ENTRIES 2

static mode_t type_mode(enum node_type type)
{
    switch (type) {
    case TYPE_FOLDER:
        return S_IFDIR | S_IRWXU;
    case TYPE_LINK:
        return S_IFLNK | ACCESSPERMS;
    case TYPE_CTL:
        return S_IFREG | S_IRUSR | S_IWUSR;
    case TYPE_VIEW:
    case TYPE_WAIT:
        return S_IFREG | S_IRUSR;
    case TYPE_SOURCE:
        break;
    }
    return S_IFREG;
}

/* One link to a folder tells find that the count says nothing of its subfolders. */
static struct stat attributes_of(const struct filesystem *fs, const struct place *place,
                                 uint64_t size, int64_t mtime_ns)
{
    struct timespec time = { mtime_ns / SECOND_NS, mtime_ns % SECOND_NS };
    return (struct stat){
        .st_ino = inode_of(place),
        .st_mode = type_mode(place_node(place)->type),
        .st_nlink = 1,
        .st_uid = fs->uid,
        .st_gid = fs->gid,
        .st_size = (off_t)size,
        .st_blocks = (blkcnt_t)howmany(size, DEV_BSIZE),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

static struct stat source_attributes(const struct filesystem *fs, const struct place *place,
                                     struct file_facts file)
{
    struct stat attributes = attributes_of(fs, place, file.size, file.mtime_ns);
    attributes.st_mode |= file.mode;
    return attributes;
}

static size_t link_size(const struct filesystem *fs, const struct place *link)
{
    struct buf target = { 0 };
    place_node(link)->target(fs->service, link, &target);
    size_t size = target.len;
    buf_free(&target);
    return size;
}

/* For a view, all but the size and time. */
static bool attributes_from_memory(struct filesystem *fs, const struct place *place,
                                   struct stat *attributes)
{
    enum node_type type = place_node(place)->type;
    const struct upload *upload = type == TYPE_SOURCE ? upload_behind(fs, place) : NULL;
    struct standing standing;
    if (upload)
        standing.file = upload->file;
    else if (!place_resolve(fs->service, place, &standing))
        return false;
    if (type == TYPE_SOURCE) {
        *attributes = source_attributes(fs, place, standing.file);
        return true;
    }
    int64_t changed_ms = standing.changed_ms ? standing.changed_ms : fs->changed_ms;
    size_t size = type == TYPE_LINK ? link_size(fs, place) : 0;
    *attributes =
        attributes_of(fs, place, size, service_wall_ms(fs->service, changed_ms) * MILLISECOND_NS);
    return true;
}

static bool node_is_view(const struct node *node)
{
    return node->type == TYPE_VIEW || node->type == TYPE_CTL;
}

/*
 * A name that can vanish is looked up at each use. That brings its attributes along, so the kernel
 * may keep those for the moment that it takes to stat it.
 */
bool entry_describe(struct filesystem *fs, const struct place *place,
                    struct fuse_entry_param *entry)
{
    const struct node *node = place_node(place);
    bool is_fixed = node->name && place->node != NODE_PREVIOUS;
    *entry = (struct fuse_entry_param){
        .entry_timeout = is_fixed ? FIXED_NAME_SECONDS : 0,
        .attr_timeout = is_fixed ? 0 : 1,
    };
    if (!attributes_from_memory(fs, place, &entry->attr))
        return false;
    entry->ino = inodes_remember(&fs->inodes, place);
    return true;
}

void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    struct filesystem *fs = filesystem_of(req);
    struct place folder = request_place(req, parent), place;
    struct fuse_entry_param entry;
    if (tree_find(fs, &folder, name, &place) && entry_describe(fs, &place, &entry))
        fuse_reply_entry(req, &entry);
    else
        fuse_reply_err(req, ENOENT);
}

void op_forget(fuse_req_t req, fuse_ino_t inode, uint64_t times)
{
    inodes_forget(&filesystem_of(req)->inodes, inode, times);
    fuse_reply_none(req);
}

void reply_source_attributes(fuse_req_t req, struct place place, struct file_facts file)
{
    struct stat attributes = source_attributes(filesystem_of(req), &place, file);
    fuse_reply_attr(req, &attributes, 0);
}

void reply_view_attributes(fuse_req_t req, fuse_ino_t inode, const struct snapshot *snapshot)
{
    struct place place = request_place(req, inode);
    const struct filesystem *fs = filesystem_of(req);
    int64_t mtime_ms =
        snapshot ? snapshot_mtime_ms(snapshot) : service_wall_ms(fs->service, fs->changed_ms);
    struct stat attributes = attributes_of(fs, &place, snapshot ? snapshot_size(snapshot) : 0,
                                           mtime_ms * MILLISECOND_NS);
    fuse_reply_attr(req, &attributes, 0);
}

/* What is gone may still be open, and then its reader's snapshot answers for it. */
void op_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(req);
    struct place place = request_place(req, inode);
    struct stat attributes;
    if (!node_is_view(place_node(&place)) && attributes_from_memory(fs, &place, &attributes))
        fuse_reply_attr(req, &attributes, 0);
    else
        view_getattr(req, inode);
}

void op_readlink(fuse_req_t req, fuse_ino_t inode)
{
    struct place link = request_place(req, inode);
    struct buf target = { 0 };
    place_node(&link)->target(filesystem_of(req)->service, &link, &target);
    if (target.len)
        fuse_reply_readlink(req, target.data);
    else
        fuse_reply_err(req, ESTALE);
    buf_free(&target);
}

static bool listing_next(struct filesystem *fs, const struct place *folder, struct entry *entry)
{
    if (entry->cookie < DOT_ENTRIES) {
        *entry = (struct entry){ .cookie = entry->cookie + 1, .place = *folder };
        memset(entry->name, '.', entry->cookie);
        return true;
    }
    if (!tree_entry_after(fs, folder, entry->cookie - DOT_ENTRIES, entry))
        return false;
    entry->cookie += DOT_ENTRIES;
    return true;
}

void op_readdir(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
                struct fuse_file_info *info)
{
    struct place folder = request_place(req, inode);
    char *page = xmalloc(size);
    size_t used = 0;
    struct entry entry = { .cookie = offset };
    while (listing_next(filesystem_of(req), &folder, &entry)) {
        struct stat kind = { .st_ino = inode_of(&entry.place),
                             .st_mode = type_mode(place_node(&entry.place)->type) };
        size_t len = fuse_add_direntry(req, page + used, size - used, entry.name, &kind,
                                       (off_t)entry.cookie);
        if (len > size - used)
            break;
        used += len;
    }
    fuse_reply_buf(req, page, used);
    free(page);
}
