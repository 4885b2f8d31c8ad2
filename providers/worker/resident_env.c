/* The variables of a resident program, which outlasts the task that it was started for. */
#include "providers/worker/resident.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

char *descriptor_path(int fd)
{
    char self[16] = ""; /* which is not getpid() in the /proc of another pid namespace */
    ssize_t len = readlink("/proc/self", self, sizeof self - 1);
    return xasprintf("/proc/%s/fd/%d", len > 0 ? self : "self", fd);
}

/* ---- The index of its task: a file in memory, which costs no system call to change ---- */

#define INDEX_BYTES 20

int index_file_create(struct index_file *file, struct error *error)
{
    file->fd = memfd_create("index", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *text = file->fd < 0 || ftruncate(file->fd, INDEX_BYTES) < 0 ||
                         fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0
                     ? MAP_FAILED
                     : mmap(NULL, INDEX_BYTES, PROT_WRITE, MAP_SHARED, file->fd, 0);
    file->text = text == MAP_FAILED ? NULL : text;
    return file->text
               ? 0
               : error_set(error, errno, "cannot make a file in memory: %s", strerror(errno));
}

void index_file_set(const struct index_file *file, int64_t index)
{
    char *at = file->text + INDEX_BYTES;
    memset(file->text, ' ', INDEX_BYTES);
    *--at = '\n';
    do
        *--at = (char)('0' + index % 10);
    while (index /= 10);
}

void index_file_close(const struct index_file *file)
{
    if (file->text)
        munmap(file->text, INDEX_BYTES);
    if (file->fd >= 0)
        close(file->fd);
}

/* ---- mawk, which is the awk of Debian and Ubuntu ---- */

#define MAWK "/usr/bin/mawk"
#define AWK_FOLDER "resident-awk"

/* It reads a pipe by whole blocks unless it is told not to, and so would never answer. */
static const char awk_script[] =
    "#!/bin/sh\n"
    "PATH=${PATH%%\"${0%/*}\":*}${PATH#*\"${0%/*}\":}\n"
    "if [ /dev/stdin -ef \"$PILOTFS_ITEMS\" ] && [ \"$(command -v \"${0##*/}\")\" -ef " MAWK " ]\n"
    "then set -- -W interactive \"$@\"\n"
    "fi\n"
    "exec \"${0##*/}\" \"$@\"\n";

static bool names_awk(const struct launch *launch)
{
    struct bytes text = launch->spec->command ? bytes_of(launch->spec->command) : launch->script;
    return text.len && memmem(text.data, text.len, "awk", 3);
}

static int awk_prepare(struct recipe_draft *draft, struct error *error)
{
    static const char *const names[] = { "awk", "mawk" };
    if (!names_awk(draft->task->job->launch) || access(MAWK, X_OK) < 0)
        return 0;
    const char *folder =
        draft_keep(draft, xasprintf("%s/" AWK_FOLDER, draft->task->worker->scratch));
    int failure = scratch_make_folder(folder, error);
    for (size_t i = 0; i < COUNT_OF(names) && !failure; i++)
        failure = scratch_provide(draft_keep(draft, xasprintf("%s/%s", folder, names[i])),
                                  bytes_of(awk_script), 0700, error);
    draft_export(draft, "PATH=%s:%s", folder, env_get(&draft->recipe.env, "PATH"));
    draft_export(draft, "PILOTFS_ITEMS=%s", draft->recipe.input_path);
    return failure;
}

/* ---- All of them ---- */

int resident_env_prepare(const struct resident *resident, struct recipe_draft *draft,
                         struct error *error)
{
    static const char *const of_a_task[] = { "PILOTFS_INDEX", "PILOTFS_ITEM", "PILOTFS_ATTEMPT",
                                             "SLURM_JOB_END_TIME" };
    for (size_t i = 0; i < COUNT_OF(of_a_task); i++)
        env_drop(&draft->recipe.env, of_a_task[i]);
    struct bytes rest = draft->task->start.variables, name;
    for (const char *value; variable_next(&rest, &name, &value);)
        env_drop(&draft->recipe.env, name.data);
    draft_export(draft, INDEX_FILE_VARIABLE "=%s",
                 draft_keep(draft, descriptor_path(resident->index_file.fd)));
    folder_export(&resident->folder, draft);
    return awk_prepare(draft, error);
}
