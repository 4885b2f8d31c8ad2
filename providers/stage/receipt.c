/* A receipt is a file of names, each with a NUL on either side. */
#include "providers/stage/receipt.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "sched/base/disk.h"

#define RECEIPT_PREFIX "receipt-"
#define KEPT_SECONDS ((time_t)30 * 24 * 3600)

static char *receipt_path(const struct stage_order *order)
{
    uint64_t id;
    memcpy(&id, ticket_seal(order->call.ticket).data, sizeof id);
    return xasprintf("%s/" RECEIPT_PREFIX "%016" PRIx64, order->ledger, id);
}

static int receipt_open(const struct stage_order *order, int flags)
{
    char *path = receipt_path(order);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    free(path);
    return fd;
}

static struct buf entry_of(const char *name)
{
    struct buf entry = { 0 };
    buf_add(&entry, "", 1);
    buf_add(&entry, name, strlen(name) + 1);
    return entry;
}

bool receipt_has(const struct stage_order *order, const char *name)
{
    int fd = receipt_open(order, O_RDONLY);
    if (fd < 0)
        return false;
    struct buf names = { 0 }, entry = entry_of(name);
    bool has = disk_read_at(fd, MIB, 0, &names) == 0 && names.len &&
               memmem(names.data, names.len, entry.data, entry.len);
    buf_free(&names);
    buf_free(&entry);
    close(fd);
    return has;
}

/* A full state disk is no reason to fail a task whose output is in place. */
void receipt_add(const struct stage_order *order, const char *name)
{
    int fd = receipt_open(order, O_WRONLY | O_CREAT | O_APPEND);
    if (fd < 0)
        return;
    struct buf entry = entry_of(name);
    (void)!write(fd, entry.data, entry.len);
    buf_free(&entry);
    close(fd);
}

void receipt_discard(const struct stage_order *order)
{
    char *path = receipt_path(order);
    unlink(path);
    free(path);
}

void receipts_discard_old(const struct stage_order *order)
{
    DIR *ledger = opendir(order->ledger);
    if (!ledger)
        return;
    struct stat facts;
    for (const struct dirent *file; (file = readdir(ledger));)
        if (text_starts(file->d_name, RECEIPT_PREFIX) &&
            fstatat(dirfd(ledger), file->d_name, &facts, 0) == 0 &&
            facts.st_mtime < time(NULL) - KEPT_SECONDS)
            unlinkat(dirfd(ledger), file->d_name, 0);
    closedir(ledger);
}
