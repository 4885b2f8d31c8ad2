/*
 * Lets the kernel keep what the tree says it may. Only attributes are ever taken back: to drop a
 * name or a page, the kernel waits for locks that are held by requests which this thread must
 * answer.
 */
#include "fs/fuse/internal.h"

#include <errno.h>

#define KEPT_SECONDS ((double)KEPT_MS / SECOND_MS)

/* Linux 5.10. Before 5.8, an answer that was on its way would undo the dropping of attributes. */
#define LEAST_PROTOCOL_MINOR 32

static bool attributes_drop(void *context, uint64_t inode)
{
    struct mounted_tree *mounted = context;
    return fuse_lowlevel_notify_inval_inode(mounted->fuse, inode, -1, 0) != -ENOENT;
}

/* With AUTO_INVAL_DATA, each read of an outdated file first asks for the size that its reader has.
 */
void cache_start(struct mounted_tree *mounted, struct fuse_conn_info *connection)
{
    unsigned needed = FUSE_CAP_READDIRPLUS | FUSE_CAP_AUTO_INVAL_DATA;
    if (connection->proto_minor < LEAST_PROTOCOL_MINOR || (connection->capable & needed) != needed)
        return;
    connection->want |= needed;
    tree_set_keeper(mounted->tree, attributes_drop, mounted);
}

bool cache_entry(struct tree *tree, uint64_t inode, struct fuse_entry_param *entry)
{
    struct stat attributes;
    uint64_t kept = tree_keep_name(tree, inode, &attributes);
    if (kept)
        *entry = (struct fuse_entry_param){ .ino = kept,
                                            .attr = attributes,
                                            .attr_timeout = KEPT_SECONDS,
                                            .entry_timeout = KEPT_SECONDS };
    return kept;
}

bool cache_reply_attributes(fuse_req_t req, uint64_t inode)
{
    const struct mounted_tree *mounted = fuse_req_userdata(req);
    struct stat attributes;
    if (!tree_keep_attributes(mounted->tree, inode, &attributes))
        return false;
    fuse_reply_attr(req, &attributes, KEPT_SECONDS);
    return true;
}

void cache_shield(struct mounted_tree *mounted, uint64_t inode)
{
    attributes_drop(mounted, inode);
}

/* This saves the first read its request. It locks pages, and so no read may be under way. */
bool cache_fill(struct mounted_tree *mounted, struct handle *handle)
{
    uint64_t inode;
    struct bytes lacking;
    if (!tree_keep_content(handle, &inode, &lacking))
        return false;
    struct fuse_bufvec content = FUSE_BUFVEC_INIT(lacking.len);
    content.buf[0].mem = (char *)lacking.data;
    if (lacking.len)
        fuse_lowlevel_notify_store(mounted->fuse, inode, 0, &content, 0);
    return true;
}

void cache_listing(struct tree *tree, uint64_t inode, struct fuse_file_info *info)
{
#if FUSE_MINOR_VERSION >= 5
    bool is_current;
    info->cache_readdir = tree_keep_listing(tree, inode, &is_current);
    info->keep_cache = info->cache_readdir && is_current;
#endif
}

/* An entry whose inode is 0 is only listed. */
bool cache_page_add(void *context, const char *name, const struct stat *kind, uint64_t cookie)
{
    struct readdir_page *page = context;
    const struct mounted_tree *mounted = fuse_req_userdata(page->req);
    struct fuse_entry_param entry = { .attr = *kind };
    size_t len = fuse_add_direntry_plus(page->req, NULL, 0, name, &entry, 0);
    if (len > page->size - page->used)
        return false;
    if (*name != '.')
        cache_entry(mounted->tree, kind->st_ino, &entry);
    page->used += fuse_add_direntry_plus(page->req, page->data + page->used, len, name, &entry,
                                         (off_t)cookie);
    return true;
}
