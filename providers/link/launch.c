/* A launch as it arrives, and what follows from it for one task: its paths and its ticket. */
#include "providers/link/message.h"
#include "schema/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct decoded_launch {
    struct launch launch;
    struct arena arena;
};

struct launch *launch_unpack(struct bytes packed)
{
    struct decoded_launch *decoded = xcalloc(1, sizeof *decoded);
    struct launch *launch = &decoded->launch;
    if (!launch_decode(packed, launch, &decoded->arena) || !launch->spec) {
        launch_free(launch);
        return NULL;
    }
    environment_trim(&launch->writer_env);
    return launch;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    struct decoded_launch *decoded = CONTAINER_OF(launch, struct decoded_launch, launch);
    arena_free(&decoded->arena);
    free(decoded);
}

/* ---- Paths ---- */

/* What the job's cwd adds to the writer's directory, whose own braces are no placeholders. */
static const char *cwd_pattern(const struct launch *launch)
{
    const char *cwd = launch->cwd;
    size_t len = launch->submit_dir ? strlen(launch->submit_dir) : 0;
    return len && text_starts(cwd, launch->submit_dir) ? cwd + len : cwd;
}

static char *cwd_fill_in(const struct launch *launch, const struct path_facts *facts,
                         struct error *error)
{
    const char *written = launch->spec->cwd, *pattern = cwd_pattern(launch);
    if (!path_is_fixed(written)) {
        /* Whether a value may lead out depends on what the user wrote. */
        char *own = path_fill_in(written, PATH_FILE, facts, error);
        if (!own || *own == '/')
            return own;
        free(own);
    }
    char *rest = path_fill_in(pattern, PATH_FILE, facts, NULL);
    char *whole = xasprintf("%.*s%s", (int)(pattern - launch->cwd), launch->cwd, rest);
    free(rest);
    return whole;
}

static bool file_fill_in(char **filled, const char *path, const struct path_facts *facts,
                         struct error *error)
{
    return !path || (*filled = path_fill_in(path, PATH_FILE, facts, error));
}

static bool globs_fill_in(struct strings *filled, const struct strings *globs, enum path_kind kind,
                          const struct path_facts *facts, struct error *error)
{
    VEC_FOREACH(glob, globs) {
        char *text = path_fill_in(*glob, kind, facts, error);
        if (!text)
            return false;
        *VEC_PUSH(filled) = text;
    }
    return true;
}

int task_paths_fill_in(struct task_paths *paths, const struct launch *launch,
                       const struct start *start, struct error *error)
{
    const struct job_spec *spec = launch->spec;
    struct path_facts facts = { launch->job, start->index,
                                launch->suffix == SUFFIX_CMDS ? NULL : start->item,
                                start->variables };
    *paths = (struct task_paths){ .cwd = cwd_fill_in(launch, &facts, error) };
    bool is_whole =
        paths->cwd && file_fill_in(&paths->input, spec->stdin_path, &facts, error) &&
        file_fill_in(&paths->outputs[0], spec->stdout_path, &facts, error) &&
        file_fill_in(&paths->outputs[1], spec->stderr_path, &facts, error) &&
        globs_fill_in(&paths->stage_in, &spec->stage_in, PATH_STAGED_GLOB, &facts, error) &&
        globs_fill_in(&paths->stage_out, &spec->stage_out, PATH_STAGED_GLOB, &facts, error) &&
        globs_fill_in(&paths->creates, &spec->creates, PATH_GLOB, &facts, error);
    /* What a task must leave would otherwise go with the folder that it ran in. */
    VEC_FOREACH(glob, &paths->creates)
        if (!path_climbs(*glob) && !strings_has(&paths->stage_out, *glob))
            strings_add(&paths->stage_out, *glob);
    return is_whole ? 0 : -EINVAL;
}

void task_paths_free(struct task_paths *paths)
{
    free(paths->cwd);
    free(paths->input);
    free(paths->outputs[0]);
    free(paths->outputs[1]);
    strings_free(&paths->stage_in);
    strings_free(&paths->stage_out);
    strings_free(&paths->creates);
}

static bool path_is_per_task(const char *path)
{
    for (const char *up; (up = strstr(path, "/..")); path = up + 1)
        continue; /* it may lead out of the task's own folder */
    return path_has(path, "index");
}

bool launch_shares_output(const struct launch *launch, int stream)
{
    const struct job_spec *spec = launch->spec;
    const char *key = stream ? spec->stderr_path : spec->stdout_path;
    const char *option = stream ? spec->sbatch.error : spec->sbatch.output;
    const char *path = key ? key : option;
    if (!path || indexes_size(&spec->indexes) < 2 || launch->has_own_output[stream])
        return false;
    if (key ? path_is_per_task(key) : sbatch_file_is_per_task(option))
        return false;
    return *path == '/' || strstr(path, "../") || !path_is_per_task(cwd_pattern(launch));
}

/* ---- Tickets ---- */

/* What only a worker can fill in, such as its host's name, becomes a wildcard. */
static void shared_outputs_list(struct strings *shared, const struct launch *launch,
                                const struct task_paths *paths)
{
    const struct sbatch_spec *sbatch = &launch->spec->sbatch;
    for (int stream = 0; stream < 2; stream++) {
        if (!launch_shares_output(launch, stream))
            continue;
        *VEC_PUSH(shared) = paths->outputs[stream]
                                ? xstrdup(paths->outputs[stream])
                                : sbatch_file_glob(stream ? sbatch->error : sbatch->output);
    }
}

void ticket_issue_for(const struct crypto_key *secret, const struct launch *launch,
                      struct attempt_id attempt, const struct start *start, struct buf *out)
{
    if (!launch->spec->stage_in.count && !launch->spec->stage_out.count &&
        !launch->spec->creates.count)
        return;
    struct task_paths paths;
    struct error error;
    /* The worker fills in the same paths, and fails a task whose item leads out of one. */
    if (task_paths_fill_in(&paths, launch, start, &error) == 0) {
        struct ticket ticket = { .attempt = attempt,
                                 .job = (char *)launch->job,
                                 .index = start->index,
                                 .submitted_ms = launch->submitted_ms,
                                 .begun_ms = launch->begun_ms,
                                 .keeps_shared = launch->spec->sbatch.append,
                                 .continues = start->continuations > 0,
                                 .directory = paths.cwd,
                                 .stage_in = paths.stage_in,
                                 .stage_out = paths.stage_out };
        shared_outputs_list(&ticket.shared, launch, &paths);
        ticket_seal(&ticket, secret, out);
        strings_free(&ticket.shared);
    }
    task_paths_free(&paths);
}
