/* The state directory's small and numbered files. Each returns 0 or a negative errno. */
#ifndef SCHED_STORE_FILES_H
#define SCHED_STORE_FILES_H

#include "pilotfs/base.h"

/* For files of a few lines that need no sync. They are private; a taken name is -EEXIST. */
int note_create(int directory, const char *name, struct bytes text);
int note_replace(int directory, const char *name, struct bytes text);
int note_read(int directory, const char *name, struct buf *text);

/* The greatest N among the files PREFIX + N, or 0; and the removal of all outside a range. */
int numbered_files_last(int directory, const char *prefix, uint64_t *last);
int numbered_files_keep(int directory, const char *prefix, uint64_t first, uint64_t last);
struct word numbered_file_name(const char *prefix, uint64_t number);

#endif
