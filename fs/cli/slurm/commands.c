/* The names that the program answers to, and the folders of links that give it those names. */
#include "fs/cli/slurm/internal.h"
#include "fs/cli/slurm/slurm.h"
#include "pilotfs/wire.h"

#include <sys/auxv.h>
#include <unistd.h>

/* Within the state directory. Stand-ins go last on the PATH, so a real Slurm comes before them. */
#define FIRST_FOLDER "/commands/first/" SLURM_FOLDER
#define LAST_FOLDER "/commands/last/" SLURM_FOLDER

static const struct command_name {
    const char *name;
    command_fn *run;
    const char *folder, *usage;
} names[] = {
    { "sbatch", sbatch_run, FIRST_FOLDER, "[OPTION...] [SCRIPT [ARG...]]" },
    { "squeue", squeue_run, FIRST_FOLDER,
      "[-hlr] [-j IDS] [-n NAMES] [-t STATES] [-p PARTITIONS] [-o FORMAT] [-O FIELDS] [-S KEYS]" },
    { "sacct", sacct_run, FIRST_FOLDER,
      "[-bnpPX] [-j IDS] [--name NAMES] [-s STATES] [-S TIME] [-E TIME] [-o FIELDS]" },
    { "scancel", scancel_run, FIRST_FOLDER,
      "[-bfQv] [-s SIGNAL] [-n NAMES] [-t STATES] [--me] [ID...]" },
    { "scontrol", scontrol_run, FIRST_FOLDER,
      "[-o] show job|hostnames|config|partition ... | hold|release|requeue IDS | update JobId=ID "
      "..." },
    { "srun", srun_run, FIRST_FOLDER, "[OPTION...] PROGRAM [ARG...]" },
    { "sbcast", sbcast_run, FIRST_FOLDER, "[OPTION...] SOURCE DESTINATION" },
    { "sinfo", sinfo_run, LAST_FOLDER, "[-h] [-p PARTITIONS] [-o FORMAT]" },
    { "sacctmgr", sacctmgr_run, LAST_FOLDER, "[-n] list user [NAME] format=account" },
    { "sshare", sshare_run, LAST_FOLDER, "[-n] -U --format=account" },
};

int slurm_fail(const struct invocation *call, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *sentence = xvasprintf(format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "%s: error: %s\n", call->name, sentence);
    free(sentence);
    return EXIT_FAILURE;
}

bool help_show(const struct invocation *call)
{
    if (option_is_given(call, "help") || option_is_given(call, "usage"))
        printf("Usage: %s %s\n\nThis is pilotfs's %s. Its manual's page slurm.md tells more.\n",
               call->name, call->usage, call->name);
    else if (option_is_given(call, "version"))
        puts(SLURM_VERSION_LINE);
    else
        return false;
    return true;
}

/* A link that is run by its path serves its own queue, whatever has become of the environment. */
static char *queue_of_link(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel passes it */
    const char *path = (const char *)getauxval(AT_EXECFN);
    const char *folder = path ? strstr(path, FIRST_FOLDER) ?: strstr(path, LAST_FOLDER) : NULL;
    return folder ? xstrndup(path, (size_t)(folder - path)) : NULL;
}

int queue_open(struct invocation *call)
{
    if (call->remote)
        return EXIT_SUCCESS;
    const char *named = getenv("PILOTFS_QUEUE");
    char *queue = named && *named ? xstrdup(named) : queue_of_link();
    if (!queue)
        return slurm_fail(call,
                          "PILOTFS_QUEUE is not set: run eval \"$(pilotfs slurm-env QUEUE)\"");
    struct error error;
    int status = remote_open(queue, &call->remote, &error);
    free(queue);
    return status < 0 ? slurm_fail(call, "%s", error.text) : EXIT_SUCCESS;
}

bool slurm_command_run(int argc, char **argv, int *status)
{
    const struct command_name *found = names;
    while (argc && found < names + COUNT_OF(names) && !text_equal(found->name, basename(*argv)))
        found++;
    if (!argc || found == names + COUNT_OF(names))
        return false;
    struct invocation call = { .name = found->name, .argv = argv, .usage = found->usage };
    *status = found->run(&call);
    if (fflush(stdout) != 0 || ferror(stdout))
        *status = slurm_fail(&call, "cannot write the output: %m");
    remote_close(call.remote);
    slurm_options_free(&call.options);
    strings_free(&call.operands);
    strings_free(&call.foreign_ids);
    free(call.fault);
    free(call.refusal);
    free(call.question.targets.items);
    return true;
}

/* ---- slurm-env ---- */

/* By a rename, since another shell may be running the link. */
static int link_put(const char *folder, const char *name, const char *program, struct error *error)
{
    char *path = xasprintf("%s/%s", folder, name), *draft = xasprintf("%s.%d", path, getpid());
    char *present = realpath(path, NULL);
    int status = 0;
    if (!text_equal(present, program)) {
        status = disk_make_dirs(folder, 0700);
        if (!status && (symlink(program, draft) < 0 || rename(draft, path) < 0))
            status = -errno;
    }
    if (status)
        error_set(error, -status, "cannot make %s: %s", path, strerror(-status));
    free(present);
    free(draft);
    free(path);
    return status;
}

static int links_put(const char *state, struct error *error)
{
    if (strchr(state, ':'))
        return error_set(error, EINVAL, "%s has a colon in it, so it cannot be on the PATH", state);
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return error_set(error, errno, "cannot find this program's own file: %m");
    int status = 0;
    for (size_t i = 0; i < COUNT_OF(names) && !status; i++) {
        char *folder = xasprintf("%s%s", state, names[i].folder);
        status = link_put(folder, names[i].name, program, error);
        free(folder);
    }
    free(program);
    return status;
}

int slurm_env_make(const char *queue, struct buf *lines, struct error *error)
{
    struct remote *remote;
    int status = remote_open(queue, &remote, error);
    if (status)
        return status;
    const char *state = remote_state_directory(remote);
    status = links_put(state, error);
    buf_puts(lines, "export PILOTFS_QUEUE=");
    buf_add_shell_word(lines, state);
    buf_puts(lines, "\nexport PATH=\"$PILOTFS_QUEUE" FIRST_FOLDER
                    ":$PATH:$PILOTFS_QUEUE" LAST_FOLDER "\"\n");
    remote_close(remote);
    return status;
}
