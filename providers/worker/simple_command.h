/*
 * A simple command is one program with its words, assignments and redirections. Starting bash costs
 * more than most short programs do, so a shepherd does for such a command what bash would.
 * Whatever is in doubt is left to bash, and so is every failure, for the sake of its message.
 */
#ifndef WORKER_SIMPLE_COMMAND_H
#define WORKER_SIMPLE_COMMAND_H

#include "providers/worker/shepherd.h"

#include <limits.h>

#define STANDARD_FD_COUNT 3

struct redirection {
    int fd;
    char *path; /* or NULL, for a copy of source */
    int flags, source;
};

/* Zero is empty. */
struct simple_command {
    struct strings argv, assignments;
    VEC(struct redirection) redirections;
    bool is_plain; /* it is only words, as they were written */
    int line;      /* of the text, on which it begins */
};

/* ---- simple_command.c: from text to words. It does no I/O. ---- */

/* False if it needs bash, with these variables. Either way the caller frees the command. */
bool simple_command_read(struct simple_command *command, const char *text, bool is_script,
                         const struct words *env);
void simple_command_free(struct simple_command *command);

/* Whether bash would change this variable as it starts, or act on it. Takes NAME or NAME=value. */
bool variable_concerns_bash(const char *name);

/* ---- stand_in.c: from words to a process ---- */

enum builtin {
    BUILTIN_NONE,
    BUILTIN_TRUE,
    BUILTIN_FALSE,
    BUILTIN_ECHO,
    BUILTIN_SRUN, /* of this program, and not of bash */
};

/* Zero is empty. */
struct stand_in {
    struct simple_command command;
    enum builtin builtin;
    struct buf echoed;
    const char *search_path, *script_path;
    struct words env; /* as bash would pass it on */
    bool ends_with_oldpwd;
    bool stays; /* for as long as the task, so it needs memory of its own */
    char level[16], task_pid[32], program[2 + PATH_MAX]; /* SHLVL=, SLURM_TASK_PID= and _= */
};

/* False if the recipe needs its shell. It borrows from the recipe, and must be freed either way. */
bool stand_in_prepare(struct stand_in *stand_in, const struct recipe *recipe);
void stand_in_free(struct stand_in *stand_in);

/*
 * Call it in the task's process, in place of executing bash. Unless it stays, it allocates nothing.
 * If it returns, with an errno, nothing of the command has run, and the standard descriptors are as
 * they were.
 */
int stand_in_run(struct stand_in *stand_in);

/* ---- spawn.c ---- */

/*
 * Returns only if it fails, with the errno. Unlike execvp, it never resorts to /bin/sh. The path of
 * what it executes is in path, which has room for PATH_MAX.
 */
int program_execute(const char *const argv[], const char *const env[], const char *search_path,
                    char *path);

#endif
