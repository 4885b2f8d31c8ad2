/* Files, as the worker and its shepherds both need them. */
#ifndef WORKER_SYSTEM_H
#define WORKER_SYSTEM_H

#include "pilotfs/base.h"

/* Reads the start of a small file as a string. Gives its length, or a negative errno. */
int file_head_read(const char *path, char *text, size_t size);

/*
 * The same, for what a process learns of its node as it starts: false if the node has no such file
 * for it. If the read itself fails it exits, rather than take more than it was granted.
 */
bool setting_read(const char *path, char *text, size_t size);

/* Whether this errno says that the node is short of processes, descriptors or memory. */
bool errno_is_shortage(int code);

/* The rest return 0 or a negative errno. */
int fd_write_all(int fd, struct bytes data);
int file_create(const char *path, struct bytes text, int mode);

/* Opens a file to write, making the folders that it lacks. Gives a descriptor or a negative errno.
 */
int file_open_with_folders(const char *path, int flags);

/* Removes what it can of a folder, following no link and entering no mount. */
void folder_remove(const char *path);

#endif
