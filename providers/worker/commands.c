/* What a task needs to reach its queue: the program pilotfs on its PATH, and two variables. */
#include "providers/worker/recipe.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A block's script names it where it was copied. Otherwise it was installed with the worker. */
static char *program_find(void)
{
    static const char *const names[] = { STATIC_PROGRAM_NAME, "pilotfs" };
    char self[PATH_MAX] = "";
    size_t size = sizeof self;
    uv_exepath(self, &size);
    const char *folder = dirname(self);
    char *path = xstrdup(getenv(PROGRAM_VARIABLE));
    for (size_t i = 0; i < COUNT_OF(names) && (!path || access(path, X_OK) < 0); i++) {
        free(path);
        path = xasprintf("%s/%s", folder, names[i]);
    }
    return path;
}

/* If the node has none, the link leads nowhere, and a search of PATH goes on past it. */
int commands_install(const char *scratch, struct error *error)
{
    char *folder = xasprintf("%s/" PROGRAM_FOLDER, scratch),
         *link = xasprintf("%s/pilotfs", folder);
    char *program = program_find();
    int failure = scratch_make_folder(folder, error);
    if (!failure && symlink(program, link) < 0 && errno != EEXIST)
        failure = error_set(error, errno, "cannot make the link %s: %s", link, strerror(errno));
    free(program);
    free(link);
    free(folder);
    return failure;
}

void commands_export(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    draft_export(draft, "PATH=%s/" PROGRAM_FOLDER ":%s", task->worker->scratch,
                 env_get(&draft->recipe.env, "PATH") ?: SYSTEM_PATH);
    draft_export(draft, "PILOTFS_QUEUE=%s", task->worker->site.queue ?: "");
    draft_export(draft, "PILOTFS_OUTBOX=%s", task_outbox_path(task));
}
