/* The keys that cannot go with `resident = yes`, since one process does many tasks. */
#include "sched/spec/parameters.h"

#include <errno.h>

static bool any_is(const struct strings *paths, bool is_fixed)
{
    VEC_FOREACH(path, paths)
        if (path_is_fixed(*path) == is_fixed)
            return true;
    return false;
}

static bool is_variable_of_task(const struct job_spec *spec, const char *name)
{
    return text_equal(name, "PILOTFS_INDEX") || text_equal(name, "PILOTFS_ITEM") ||
           text_equal(name, "PILOTFS_ATTEMPT") || pairs_get(&spec->grid_lines, name);
}

#define NO_VARIABLE                                                                                \
    "a resident program does many tasks, so it has no $%s: it reads each item, or row, as a line " \
    "of stdin"

/* It would expand to nothing, and every task would do the same. */
static int reads_check(const struct job_spec *spec, struct bytes shell_text, int line,
                       struct error *error)
{
    struct strings names = { 0 };
    int rc = 0;
    shell_text_needs(shell_text, &names);
    VEC_FOREACH(name, &names)
        if (rc == 0 && is_variable_of_task(spec, *name))
            rc = error_at(error, line, EINVAL, NO_VARIABLE, *name);
    strings_free(&names);
    return rc;
}

int resident_check(enum suffix suffix, struct bytes text, const struct job_spec *spec,
                   const struct key_settings *settings, struct error *error)
{
    const struct rule rules[] = {
        { suffix == SUFFIX_CMDS, "resident",
          "a command list has a command for each task, so none can be resident: use each_line" },
        { spec->sbatch.wanted, "resident",
          "each task of a batch script is a Slurm job of its own, so it cannot be resident: use a "
          ".job file, or a .sh file with no #SBATCH line" },
        { spec->stdin_path, "stdin", "a resident program reads its items on stdin, so no stdin" },
        { !path_is_fixed(spec->cwd), "cwd",
          "a resident program has one cwd for all its tasks, so no placeholder but {job}" },
        { spec->varied[VARIED_CPUS], "cpus",
          "a resident program has the same cpus for all its tasks, so no placeholder" },
        { spec->varied[VARIED_MEMORY], "memory",
          "a resident program has the same memory for all its tasks, so no placeholder" },
        { spec->varied[VARIED_GPUS], "gpus",
          "a resident program has the same gpus for all its tasks, so no placeholder" },
        { spec->needs.nodes > 1, "nodes", "a resident program stays on one node: set nodes = 1" },
        { spec->process.checkpoint.signal, "checkpoint",
          "a resident program cannot be told which tasks go on from a checkpoint, so no "
          "checkpoint" },
        { any_is(&spec->stage_in, false), "stage_in",
          "stage_in is fetched once for a resident program, so no placeholder but {job}" },
        { any_is(&spec->stage_out, true), "stage_out",
          "a resident program's tasks share a folder, so each path of stage_out needs a "
          "placeholder, such as {index}" },
    };
    int rc = rules_check(rules, COUNT_OF(rules), settings, 0, error);
    if (rc < 0)
        return rc;
    return spec->command ? reads_check(spec, bytes_of(spec->command),
                                       settings_line(settings, 0, "command"), error)
                         : reads_check(spec, text, 0, error);
}

int resident_check_column(const struct job_spec *spec, const char *name, struct error *error)
{
    struct strings names = { 0 };
    shell_text_needs(bytes_of(spec->command ?: ""), &names);
    int rc = strings_has(&names, name) ? error_set(error, EINVAL, NO_VARIABLE, name) : 0;
    strings_free(&names);
    return rc;
}
