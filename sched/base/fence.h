/* Paths, for a process that must never touch one folder, the fence: its own mount. */
#ifndef PILOTFS_FENCE_H
#define PILOTFS_FENCE_H

#include "pilotfs/base.h"

/* Every path here is absolute, and a fence has no symbolic link in it. The caller frees results. */

/* Drops ".", ".." and repeated slashes by the text alone. */
char *path_tidy(const char *path);

/* Whether the tidied path is the fence or lies below it. No I/O. */
bool path_in_mount(const char *path, const char *fence);

/* As realpath, but fails with -EXDEV where that would look at the fence or below it. */
int path_resolve_outside(const char *path, const char *fence, char **resolved);

#endif
