/* Handing on to the real Slurm what is not pilotfs's. */
#include "fs/cli/slurm/internal.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

void real_become(const struct invocation *call)
{
    char *program = path_find_program(call->name, false);
    if (!program)
        return;
    execv(program, call->argv);
    exit(slurm_fail(call, "cannot run %s: %m", program));
}

int real_become_or_fail(const struct invocation *call, const char *what)
{
    real_become(call);
    return slurm_fail(call, "%s is for the real Slurm, and its %s is not on the PATH", what,
                      call->name);
}

static int program_run(const struct invocation *call, char **argv)
{
    pid_t child;
    int ending;
    fflush(stdout);
    int refusal = posix_spawn(&child, *argv, NULL, NULL, argv, environ);
    if (refusal || waitpid(child, &ending, 0) < 0)
        return slurm_fail(call, "cannot run %s: %s", *argv, strerror(refusal ?: errno));
    return WIFEXITED(ending) ? WEXITSTATUS(ending) : EXIT_FAILURE;
}

int real_run(const struct invocation *call, const struct strings *words)
{
    char *program = path_find_program(call->name, false);
    if (!program)
        return -1;
    struct strings argv = { 0 };
    strings_add(&argv, program);
    VEC_FOREACH(option, &call->options) {
        char *text = slurm_option_text(option);
        if (!text_equal(option->name, "jobs"))
            strings_add(&argv, text);
        free(text);
    }
    VEC_FOREACH(word, words)
        strings_add(&argv, *word);
    int status = program_run(call, argv.items);
    strings_free(&argv);
    free(program);
    return status;
}

/* The first id is given twice, as squeue fails for a single one that it does not know. */
int foreign_list(const struct invocation *call)
{
    if (!call->foreign_ids.count)
        return EXIT_SUCCESS;
    struct buf jobs = { 0 };
    struct strings words = { 0 };
    buf_printf(&jobs, "--jobs=%s", call->foreign_ids.items[0]);
    VEC_FOREACH(id, &call->foreign_ids)
        buf_printf(&jobs, ",%s", *id);
    strings_add(&words, "--noheader");
    strings_add(&words, jobs.data);
    int status = real_run(call, &words);
    strings_free(&words);
    buf_free(&jobs);
    return MAX(status, EXIT_SUCCESS);
}

bool is_in_real_job(void)
{
    const char *id = getenv("SLURM_JOB_ID");
    return id && *id && !slurm_id_is_ours(strtoull(id, NULL, 10));
}

int block_protect(const struct invocation *call)
{
    const char *block = getenv("PILOTFS_BLOCK_JOB_ID");
    VEC_FOREACH(id, &call->foreign_ids)
        if (block && *block && strtoull(*id, NULL, 10) == strtoull(block, NULL, 10))
            return slurm_fail(call, "job %s is the block that this task and others run in", block);
    return EXIT_SUCCESS;
}
