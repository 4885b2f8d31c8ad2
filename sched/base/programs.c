/* Telling the real Slurm's commands from pilotfs's, which may come before them on the PATH. */
#include "pilotfs/system.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_other_program(const char *path)
{
    struct stat own, other;
    if (stat(path, &other) < 0 || !S_ISREG(other.st_mode) || access(path, X_OK) < 0)
        return false;
    return stat("/proc/self/exe", &own) < 0 || own.st_dev != other.st_dev ||
           own.st_ino != other.st_ino;
}

char *path_find_program(const char *name, bool in_slurm_folder)
{
    char *folders = xstrdup(getenv("PATH")), *rest = folders, *found = NULL;
    for (const char *folder; !found && (folder = strsep(&rest, ":"));) {
        found = xasprintf("%s/%s", *folder ? folder : ".", name);
        if (text_equal(basename(folder), SLURM_FOLDER) != in_slurm_folder ||
            !is_other_program(found))
            string_replace(&found, NULL);
    }
    free(folders);
    return found;
}
