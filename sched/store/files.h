/* Whole reads and writes of the state directory's files. Each returns 0 or a negative errno. */
#ifndef SCHED_STORE_FILES_H
#define SCHED_STORE_FILES_H

#include "pilotfs/base.h"

int file_write_at(int fd, struct bytes data, uint64_t offset);
int file_read_at(int fd, char *data, size_t len, uint64_t offset); /* -ENODATA if it is short */

/* For files of a few lines. A new one is private, and -EEXIST if the name is taken. */
int note_create(int directory, const char *name, struct bytes text, bool sync);
int note_replace(int directory, const char *name, struct bytes text, bool sync);
int note_read(int directory, const char *name, struct buf *text);

/* The greatest N among the files PREFIX + N, or 0; and the removal of all outside a range. */
int numbered_files_last(int directory, const char *prefix, uint64_t *last);
int numbered_files_keep(int directory, const char *prefix, uint64_t first, uint64_t last);
struct word numbered_file_name(const char *prefix, uint64_t number);

#endif
