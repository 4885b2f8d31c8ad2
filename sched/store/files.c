/* The state directory's small and numbered files. */
#include "sched/store/journal.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SMALL_FILE_BYTES (8 * KIB)

int small_file_create(int directory, const char *name, struct bytes text)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int status = disk_write_at(fd, text, 0);
    if (close(fd) && !status)
        status = -errno;
    if (status)
        unlinkat(directory, name, 0);
    return status;
}

int small_file_read(int directory, const char *name, struct buf *text)
{
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t got = read(fd, buf_reserve(text, MAX_SMALL_FILE_BYTES), MAX_SMALL_FILE_BYTES);
    int status = got < 0 ? -errno : 0;
    buf_grew(text, (size_t)MAX(got, 0));
    close(fd);
    return status;
}

struct word numbered_file_name(const char *prefix, uint64_t number)
{
    struct word name;
    snprintf(name.text, sizeof name.text, "%s%" PRIu64, prefix, number);
    return name;
}

static uint64_t file_number(const char *name, const char *prefix)
{
    size_t len = strlen(prefix);
    if (strncmp(name, prefix, len) != 0 || !isdigit((unsigned char)name[len]))
        return 0;
    char *end;
    uint64_t number = strtoull(name + len, &end, 10);
    return *end ? 0 : number;
}

static int numbered_files_walk(int directory, const char *prefix, uint64_t first, uint64_t last,
                               uint64_t *greatest)
{
    struct dirent **entries;
    int count = scandirat(directory, ".", &entries, NULL, NULL);
    if (count < 0)
        return -errno;
    *greatest = 0;
    for (int i = 0; i < count; i++) {
        uint64_t number = file_number(entries[i]->d_name, prefix);
        if (number && (number < first || number > last))
            unlinkat(directory, entries[i]->d_name, 0);
        *greatest = MAX(*greatest, number);
        free(entries[i]);
    }
    free((void *)entries);
    return 0;
}

int numbered_files_last(int directory, const char *prefix, uint64_t *last)
{
    return numbered_files_walk(directory, prefix, 0, UINT64_MAX, last);
}

int numbered_files_keep(int directory, const char *prefix, uint64_t first, uint64_t last)
{
    uint64_t greatest;
    return numbered_files_walk(directory, prefix, first, last, &greatest);
}
