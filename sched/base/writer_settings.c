/* A writer's umask and limits, which travel with its environment as an entry that has no name. */
#include "pilotfs/system.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

const struct passed_limit passed_limits[PASSED_LIMIT_COUNT] = {
    { "AS", RLIMIT_AS },         { "CORE", RLIMIT_CORE },   { "CPU", RLIMIT_CPU },
    { "DATA", RLIMIT_DATA },     { "FSIZE", RLIMIT_FSIZE }, { "MEMLOCK", RLIMIT_MEMLOCK },
    { "NOFILE", RLIMIT_NOFILE }, { "NPROC", RLIMIT_NPROC }, { "RSS", RLIMIT_RSS },
    { "STACK", RLIMIT_STACK },
};

/* Only a command asks about itself, and it has no other thread that could see the mask change. */
static long umask_of(pid_t pid)
{
    if (!pid) {
        mode_t own = umask(0);
        umask(own);
        return own;
    }
    struct buf status = { 0 };
    proc_read_file(pid, "status", &status);
    const char *line = strstr(buf_text(&status), "\nUmask:");
    long mask = line ? strtol(strchr(line, ':') + 1, NULL, 8) : 0;
    buf_free(&status);
    return mask;
}

void writer_settings_add(pid_t pid, struct buf *environment)
{
    long mask = umask_of(pid);
    if (environment->len && environment->data[environment->len - 1])
        buf_add(environment, "", 1);
    buf_puts(environment, "=");
    /* rsync, tar and install clear theirs while they work, which says nothing of their user's. */
    if (mask)
        buf_printf(environment, " UMASK=%ld", mask);
    for (size_t i = 0; i < PASSED_LIMIT_COUNT; i++) {
        struct rlimit limit;
        if (prlimit(pid, passed_limits[i].resource, NULL, &limit) == 0)
            buf_printf(environment, " %s=%lld", passed_limits[i].name, (long long)limit.rlim_cur);
    }
    buf_add(environment, "", 1);
}

bool writer_setting_find(struct bytes environment, const char *name, int64_t *value)
{
    const char *entry =
        environment.len ? memmem(environment.data, environment.len, "\0= ", 3) : NULL;
    char *label = xasprintf(" %s=", name);
    const char *found = entry ? strstr(entry + 1, label) : NULL;
    if (found)
        *value = strtoll(found + strlen(label), NULL, 10);
    free(label);
    return found;
}
