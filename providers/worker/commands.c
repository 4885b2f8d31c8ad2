/* What a task needs to reach its queue: the program pilotfs on its PATH, and two variables. */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUEUE_FOLDER "queue"

/* A block's script names it where it was copied. Otherwise it was installed with the worker. */
static char *program_find(void)
{
    char self[PATH_MAX] = "";
    size_t size = sizeof self;
    uv_exepath(self, &size);
    const char *copied = getenv(PROGRAM_VARIABLE);
    return copied && access(copied, X_OK) == 0 ? xstrdup(copied)
                                               : xasprintf("%s/pilotfs", dirname(self));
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

/*
 * ---- Folders that stand for the state directory ----
 * Each holds only a credential, which leads where the worker itself dials. Behind a relay the
 * worker has one with the user's key; with no shared file system each task has a narrow one.
 */

static int queue_folder_write(const struct worker_process *worker, const char *parent,
                              struct client_scope scope, struct bytes key)
{
    char *path = xasprintf("%s/" QUEUE_FOLDER "/" CREDENTIAL_FILE, parent);
    char *part = xasprintf("%s.part", path), *folder = xstrdup(path);
    struct buf text = { 0 };
    uplink_add_credential(worker->uplink, scope, key, &text);
    int failure =
        disk_make_dirs(dirname(folder), 0700) ?: file_create(part, buf_bytes(&text), 0600);
    if (!failure && rename(part, path) < 0)
        failure = -errno;
    buf_free(&text);
    free(folder);
    free(part);
    free(path);
    return failure;
}

int task_write_credential(const struct worker_task *task, struct error *error)
{
    const struct worker_process *worker = task->worker;
    struct client_scope scope = { run_job(task->id.run), worker->site.site_id };
    int failure = task->fresh_cwd
                      ? queue_folder_write(worker, task->folder, scope, task->start.client_key)
                      : 0;
    return failure ? error_set(error, -failure, "cannot write its credential in %s: %s",
                               task->folder, strerror(-failure))
                   : 0;
}

/* A relay that is opened again has another port. */
void credentials_renew(struct worker_process *worker)
{
    struct buf key = { 0 };
    worker->has_queue_folder =
        worker->site.is_relayed && worker->site.shared_filesystem && worker->site.queue &&
        user_key_read(worker->site.queue, &key) &&
        !queue_folder_write(worker, worker->scratch, (struct client_scope){ 0 }, buf_bytes(&key));
    buf_free(&key);
    struct error error;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task_write_credential(task, &error))
            worker_log(worker, "%s", error.text);
}

void commands_export(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    const struct worker_process *worker = task->worker;
    draft_export(draft, "PATH=%s/" PROGRAM_FOLDER ":%s", worker->scratch,
                 env_get(&draft->recipe.env, "PATH") ?: SYSTEM_PATH);
    if (task->fresh_cwd || worker->has_queue_folder)
        draft_export(draft, "PILOTFS_QUEUE=%s/" QUEUE_FOLDER,
                     task->fresh_cwd ? task->folder : worker->scratch);
    else
        draft_export(draft, "PILOTFS_QUEUE=%s", worker->site.queue ?: "");
    draft_export(draft, "PILOTFS_OUTBOX=%s", task_outbox_path(task));
}
