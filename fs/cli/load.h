/* Reads job and site files from disk, for the commands that work without a mount. */
#ifndef FS_CMD_LOAD_H
#define FS_CMD_LOAD_H

#include "pilotfs/spec.h"

/* A job, or else the sites of a site file: one, or one for each pool of Swift's sites.xml. */
struct loaded {
    char *job_name; /* NULL unless it is a job */
    enum suffix suffix;
    struct job_spec job; /* with its each_line file counted */
    struct pairs sites;  /* a site's name, and its text, which is valid */
    bool is_swift_xml;
};

/*
 * changes, which may be NULL, win over the text of a job. If it fails, it prints "file:line: cause"
 * on stderr and leaves nothing to free.
 */
int file_load(const char *path, const struct pairs *changes, struct loaded *loaded);
void loaded_free(struct loaded *loaded);

#endif
