/* Names the default state directory of a mount path, and links to those that are elsewhere. */
#include "fs/remote/remote.h"
#include "pilotfs/store.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"

#include <dirent.h>
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define NAME_HASH_BYTES 8
#define GETENT_SECONDS 10
#define MOUNT_LINK ".mount"

char *states_home(void)
{
    const char *base = getenv("XDG_STATE_HOME");
    if (base && base[0] == '/')
        return xasprintf("%s/pilotfs", base);
    char home[PATH_MAX];
    size_t size = sizeof home;
    /* A static program knows only the users of /etc/passwd, and the system's getent knows the rest.
     */
    char *found = uv_os_homedir(home, &size) == 0
                      ? xstrdup(home)
                      : shell_answer("getent passwd \"$(id -u)\" | cut -d : -f 6", GETENT_SECONDS);
    char *states = *found == '/'
                       ? xasprintf("%.*s/.local/state/pilotfs", (int)strcspn(found, "\n"), found)
                       : NULL;
    free(found);
    return states;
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

char *state_of_mount_path(const char *mount_path)
{
    static const char *const suffixes[] = { MOUNT_LINK, "" };
    char *state = NULL;
    for (size_t i = 0; i < COUNT_OF(suffixes) && !state; i++) {
        char *entry = entry_for(mount_path, suffixes[i]);
        state = entry && state_is_at(entry) ? realpath(entry, NULL) : NULL;
        free(entry);
    }
    return state;
}

static bool link_leads_to(const char *link, const char *directory)
{
    char *resolved = link ? realpath(link, NULL) : NULL;
    bool does = text_equal(resolved, directory);
    free(resolved);
    return does;
}

/* Takes over link, which is NULL with no home. */
static int link_make(char *link, const char *directory, struct error *error)
{
    char *home = states_home();
    int status = 0;
    if (link && !link_leads_to(link, directory) && disk_make_dirs(home, S_IRWXU) == 0) {
        unlink(link);
        if (symlink(directory, link) < 0 && errno != EEXIST)
            status = error_set(error, errno, "%s: %m", link);
    }
    free(home);
    free(link);
    return status;
}

int state_register(const char *directory, const char *mount_path, struct error *error)
{
    char *usual = mount_path ? state_default_for(mount_path) : NULL;
    char *link = mount_path ? entry_for(mount_path, MOUNT_LINK) : NULL;
    bool is_usual = link_leads_to(usual, directory);
    free(usual);
    if (!is_usual)
        return link_make(link, directory, error)
                   ?: link_make(entry_for(directory, ".link"), directory, error);
    if (link)
        unlink(link);
    free(link);
    return 0;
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
