/* Making and removing the folders where results gather. */
#include "providers/stage/gathering.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sched/base/disk.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static struct word gathering_name(const struct stage_order *order)
{
    uint64_t id;
    struct word name;
    memcpy(&id, ticket_seal(order->call.ticket).data, sizeof id);
    snprintf(name.text, sizeof name.text, STAGE_FOLDER_PREFIX "%016" PRIx64, id);
    return name;
}

/* A full state disk is no reason to fail a task: at worst, a crash leaves the folder behind. */
static void ledger_add(const struct stage_order *order, const char *name)
{
    char *path = xasprintf("%s/%s", order->ledger, name);
    disk_make_dirs(order->ledger, S_IRWXU);
    (void)!symlink(order->ticket.directory, path);
    free(path);
}

int gathering_open(struct gathering *gathering, const struct stage_order *order)
{
    const char *directory = order->ticket.directory;
    struct word name = gathering_name(order);
    *gathering = (struct gathering){ .order = order, .root = -1, .folder = -1 };
    if (stage_path_in_mount(directory, order->mount_path))
        return -EXDEV;
    int result = access(directory, F_OK) < 0 ? disk_make_dirs(directory, ACCESSPERMS) : 0;
    if (result < 0)
        return result;
    if ((gathering->root = open(directory, FOLDER_FLAGS)) < 0)
        return -errno;
    if (faccessat(gathering->root, name.text, F_OK, 0) < 0) {
        ledger_add(order, name.text);
        if (mkdirat(gathering->root, name.text, S_IRWXU) < 0)
            return -errno;
    }
    gathering->folder = openat(gathering->root, name.text, FOLDER_FLAGS | O_NOFOLLOW);
    return gathering->folder < 0 ? -errno : 0;
}

void gathering_close(const struct gathering *gathering)
{
    if (gathering->folder >= 0)
        close(gathering->folder);
    if (gathering->root >= 0)
        close(gathering->root);
}

static void drafts_remove(const char *path)
{
    int folder = open(path, FOLDER_FLAGS | O_NOFOLLOW);
    DIR *drafts = folder < 0 ? NULL : fdopendir(folder);
    if (!drafts) {
        if (folder >= 0)
            close(folder);
        return;
    }
    for (const struct dirent *draft; (draft = readdir(drafts));)
        unlinkat(folder, draft->d_name, 0);
    closedir(drafts);
    rmdir(path);
}

static void discard(const struct stage_order *order, const char *directory, const char *name)
{
    char *path = xasprintf("%s/%s", directory, name);
    char *link = xasprintf("%s/%s", order->ledger, name);
    if (!stage_path_in_mount(directory, order->mount_path))
        drafts_remove(path);
    unlink(link);
    free(link);
    free(path);
}

void gathering_discard(const struct stage_order *order)
{
    discard(order, order->ticket.directory, gathering_name(order).text);
}

void gatherings_discard_all(const struct stage_order *order)
{
    DIR *ledger = opendir(order->ledger);
    if (!ledger)
        return;
    for (const struct dirent *link; (link = readdir(ledger));) {
        char directory[PATH_MAX] = "";
        if (text_starts(link->d_name, STAGE_FOLDER_PREFIX) &&
            readlinkat(dirfd(ledger), link->d_name, directory, sizeof directory - 1) > 0)
            discard(order, directory, link->d_name);
    }
    closedir(ledger);
}
