/* Names the default state directory of a mount path, and links to those that are elsewhere. */
#include "fs/cli/cli.h"
#include "pilotfs/store.h"
#include "pilotfs/system.h"

#include <dirent.h>
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define NAME_HASH_BYTES 8

char *states_home(void)
{
    const char *base = getenv("XDG_STATE_HOME");
    if (base && base[0] == '/')
        return xasprintf("%s/pilotfs", base);
    char home[PATH_MAX];
    size_t size = sizeof home;
    if (uv_os_homedir(home, &size) < 0 || home[0] != '/')
        return NULL;
    return xasprintf("%s/.local/state/pilotfs", home);
}

/* The last name of the path is for people, and its hash tells equal names apart. */
static char *entry_for(const char *path, const char *suffix)
{
    char *home = states_home();
    if (!home)
        return NULL;
    unsigned char hash[crypto_hash_sha256_BYTES];
    char hex[2 * NAME_HASH_BYTES + 1];
    crypto_hash_sha256(hash, (const unsigned char *)path, strlen(path));
    sodium_bin2hex(hex, sizeof hex, hash, NAME_HASH_BYTES);
    char *entry = xasprintf("%s/%.200s-%s%s", home, basename(path), hex, suffix);
    free(home);
    return entry;
}

char *state_default_for(const char *mount_path)
{
    return entry_for(mount_path, "");
}

void state_register(const char *directory)
{
    char *home = states_home(), *link = entry_for(directory, ".link");
    if (link && disk_make_dirs(home, S_IRWXU) == 0 && symlink(directory, link) < 0 &&
        errno != EEXIST)
        command_fail("`pilotfs list` will not show this mount: %s: %m", link);
    free(link);
    free(home);
}

void states_find(struct strings *directories)
{
    char *home = states_home();
    struct dirent **entries;
    int count = home ? scandir(home, &entries, NULL, alphasort) : -1;
    for (int i = 0; i < count; i++) {
        char *path = xasprintf("%s/%s", home, entries[i]->d_name);
        char *resolved = realpath(path, NULL);
        if (resolved && !strings_has(directories, resolved))
            strings_add(directories, resolved);
        free(resolved);
        free(path);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    free(home);
}

pid_t state_holder(const char *directory, const char *mount_path)
{
    struct state_glance glance;
    struct error unused;
    bool is_held = state_glance(directory, &glance, &unused) == 0 && glance.is_mounted &&
                   glance.is_local && strcmp(glance.mount_path, mount_path) == 0;
    return is_held ? glance.pid : 0;
}
