/* What a folder of jobs may be called and may hold, and what a dependency means from within one. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define UP "../"

int folder_name_check(const char *name, struct error *error)
{
    enum suffix suffix;
    if (strlen(name) > NAME_MAX)
        return error_set(error, ENAMETOOLONG, "its name is too long");
    if (file_name_is_draft(name) || job_file_name_parse(name, &suffix, error) > 0)
        return error_set(error, EINVAL, "a folder cannot be named as a job file or a draft is");
    if (strpbrk(name, "*?[\\"))
        return error_set(error, EINVAL, "a folder's name cannot hold any of * ? [ \\");
    return 0;
}

int job_name_check(const char *name, struct error *error)
{
    static const char *const own_files[] = { "status", "status.json", "ctl", "wait", "usage.tsv" };
    const char *own_name = job_own_name(name);
    if (own_name == name)
        return 0;
    if (!own_name[strspn(own_name, "0123456789")])
        return error_set(error, EINVAL, "in a folder, no job has a number for a name");
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (text_equal(own_name, own_files[i]))
            return error_set(error, EEXIST, "%s is the name of one of the folder's own files",
                             own_name);
    return 0;
}

/* Directives end at the first command, so a helper that writes batch scripts has none. */
int folder_script_check(struct bytes script, struct error *error)
{
    struct lines lines = { .rest = script };
    for (struct bytes line, rest; lines_next(&lines, &line) && !line_is_command(line);)
        if (line_is_directive(line, &rest) || bytes_start_with(bytes_skip_blanks(line), "#SBATCH"))
            return 0;
    return error_set(error, EPERM,
                     "a folder takes a .sh file only with a #PILOTFS or #SBATCH line, so that a "
                     "helper script never runs");
}

/* ---- Dependencies ---- */

int dependency_check(const char *written, struct error *error)
{
    const char *name = written + (text_starts(written, UP) ? strlen(UP) : 0);
    const char *own_name = job_own_name(name);
    if (*name == '/' || text_starts(name, UP) || !*own_name || strchr(own_name, '/'))
        return error_set(error, EINVAL, "%s is a path; give NAME, FOLDER/NAME or ../NAME",
                         quote(written).text);
    return 0;
}

void job_spec_resolve(struct job_spec *spec, const char *job)
{
    struct strings *lists[] = { &spec->after, &spec->after_any, &spec->after_each };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        VEC_FOREACH(name, lists[i]) {
            char *written = *name;
            if (text_starts(written, UP))
                *name = xstrdup(written + strlen(UP));
            else if (text_starts(written, "./") || !job_folder_length(written))
                *name = job_name_beside(job, job_own_name(written));
            if (*name != written)
                free(written);
        }
    }
}
