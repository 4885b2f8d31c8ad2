/*
 * Where a job runs. Nodes cannot see the mount, so no path of a job may lead into it. A job whose
 * writer gave it no directory gets an empty one: any other would hold files that are not its own.
 */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <limits.h>

static bool is_directory_outside(const char *directory, const char *mount_path)
{
    return directory && !path_in_mount(directory, mount_path);
}

/* A path that starts in the mount may leave it by "..", but only this host could follow it. */
char *path_from(const char *directory, const char *path, const char *mount_path)
{
    if (!directory)
        directory = mount_path;
    char *joined = *path == '/'
                       ? xstrdup(path)
                       : xasprintf("%s/%s", text_equal(directory, "/") ? "" : directory, path);
    if (!text_starts(joined, mount_path) || joined[strlen(mount_path)] != '/')
        return joined;
    char *tidy = path_tidy(joined);
    free(joined);
    return tidy;
}

/* ---- Checking a job's paths ---- */

/* The end of the path may not exist yet, or may be a placeholder. */
static bool path_leads_inside(const char *path, const char *mount_path)
{
    char *resolved = NULL;
    int status = path_resolve_outside(path, mount_path, &resolved);
    free(resolved);
    return status == -EXDEV || (status && path_in_mount(path, mount_path));
}

int path_refuse_relative(const char *key, const char *path, struct error *error)
{
    return error_set(error, EINVAL,
                     "%s: %s is relative, and the job's writer gave it no directory outside "
                     "the mount: give an absolute path",
                     key, path);
}

static int path_check(const char *key, const char *directory, const char *path,
                      const char *mount_path, struct error *error)
{
    if (!path)
        return 0;
    if (!directory && *path != '/')
        return path_refuse_relative(key, path, error);
    char *absolute = path_from(directory, path, mount_path);
    int status = 0;
    if (path_leads_inside(absolute, mount_path))
        status = error_set(error, EINVAL,
                           "%s: %s is inside the mount %s, where tasks cannot work: give a path "
                           "outside it",
                           key, absolute, mount_path);
    free(absolute);
    return status;
}

static bool path_is_file(const char *path)
{
    return path && !text_equal(path, "/dev/null");
}

bool job_spec_has_paths(const struct job_spec *spec)
{
    return spec->cwd || path_is_file(spec->stdin_path) || path_is_file(spec->stdout_path) ||
           path_is_file(spec->stderr_path) || path_is_file(spec->sbatch.input) ||
           path_is_file(spec->sbatch.output) || path_is_file(spec->sbatch.error);
}

int job_paths_check(const struct job_spec *spec, const char *writer_cwd, const char *mount_path,
                    struct error *error)
{
    int status = path_check("cwd", writer_cwd, spec->cwd, mount_path, error);
    if (status)
        return status;
    char *cwd = NULL; /* for a folder of the job's own, where a relative path is safe */
    if (spec->cwd)
        cwd = path_from(writer_cwd, spec->cwd, mount_path);
    else if (is_directory_outside(writer_cwd, mount_path))
        cwd = xstrdup(writer_cwd);
    const struct {
        const char *key, *path;
    } streams[] = {
        { "stdin", spec->stdin_path },       { "stdout", spec->stdout_path },
        { "stderr", spec->stderr_path },     { "--input", spec->sbatch.input },
        { "--output", spec->sbatch.output }, { "--error", spec->sbatch.error },
    };
    for (size_t i = 0; i < COUNT_OF(streams) && !status; i++)
        if (streams[i].path && (cwd || *streams[i].path == '/'))
            status = path_check(streams[i].key, cwd, streams[i].path, mount_path, error);
    free(cwd);
    return status;
}

/* ---- A writer that stands in the mount ---- */

static bool directory_is(const char *resolved, const char *other, const char *mount_path)
{
    char *other_resolved = NULL;
    bool is_same = other && *other == '/' &&
                   !path_resolve_outside(other, mount_path, &other_resolved) &&
                   text_equal(resolved, other_resolved);
    free(other_resolved);
    return is_same;
}

const char *environment_variable(const struct buf *environment, const char *name_and_equals)
{
    const char *text = buf_text(environment);
    for (size_t at = 0; at < environment->len; at += strlen(text + at) + 1)
        if (text_starts(text + at, name_and_equals))
            return text + at + strlen(name_and_equals);
    return NULL;
}

/*
 * If a program has changed into the mount by itself, its $PWD still says where it was started. The
 * home does not count, since every login starts there without anyone choosing it.
 */
char *writer_starting_directory(const char *mount_path, const struct buf *environment,
                                bool may_be_home)
{
    const char *start = environment_variable(environment, "PWD=");
    char *resolved = NULL, home[PATH_MAX];
    size_t size = sizeof home;
    if (!start || *start != '/' || path_resolve_outside(start, mount_path, &resolved))
        return NULL;
    bool is_home = directory_is(resolved, environment_variable(environment, "HOME="), mount_path) ||
                   (!uv_os_homedir(home, &size) && directory_is(resolved, home, mount_path));
    if (is_home && !may_be_home)
        string_replace(&resolved, NULL);
    return resolved;
}

bool service_is_in_mount(const struct service *service, const char *directory)
{
    return directory && path_in_mount(directory, service->mount_path);
}

/* ---- A stored job ---- */

bool source_has_directory(const struct service *service, const struct source *source)
{
    return is_directory_outside(source->cwd, service->mount_path);
}

char *source_directory(const struct service *service, const struct source *source,
                       const char *spec_cwd)
{
    if (spec_cwd)
        return path_from(source->cwd, spec_cwd, service->mount_path);
    if (source_has_directory(service, source))
        return xstrdup(source->cwd);
    /* The time sets it apart from the job's other runs, and it is the same after a rename. */
    return xasprintf("%s/work/%" PRIu32 "-%" PRId64, service->state_directory, run_job(source->run),
                     source->submitted_ms);
}
