/* Reads job and site files from disk, as a mount would if they were copied in from here. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int file_map(const char *path, struct bytes *text, struct error *error)
{
    *text = bytes_of("");
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, EIO, "%m");
    struct stat facts;
    int rc = 0;
    if (fstat(fd, &facts) < 0 || !S_ISREG(facts.st_mode)) {
        rc = error_set(error, EINVAL, "not a regular file");
    } else if (facts.st_size) {
        void *data = mmap(NULL, facts.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (data == MAP_FAILED)
            rc = error_set(error, EIO, "%m");
        else
            *text = (struct bytes){ data, facts.st_size };
    }
    close(fd);
    return rc;
}

static void file_unmap(struct bytes text)
{
    if (text.len)
        munmap((void *)text.data, text.len);
}

/* The job may be meant for any of them. */
static int paths_check(const struct job_spec *job, struct error *error)
{
    char *cwd = getcwd(NULL, 0);
    int rc = 0;
    VEC_FOREACH(mount, mounts_here())
        rc = rc ?: job_paths_check(job, cwd, mount->name, error);
    free(cwd);
    return rc;
}

static bool list_comes_later(const struct job_spec *job)
{
    struct stat facts;
    return job_spec_has_dependencies(job) &&
           (stat(job->each_line, &facts) ? errno == ENOENT
                                         : S_ISREG(facts.st_mode) && !facts.st_size);
}

static int items_count(struct job_spec *job, const char *name, struct error *error)
{
    if (list_comes_later(job)) {
        *VEC_PUSH(&job->notes) = xasprintf(
            "%s has yet to be written, so its tasks are counted when the dependencies are done.",
            job->each_line);
        return 0;
    }
    struct bytes items;
    int rc = file_map(job->each_line, &items, error);
    if (rc == 0)
        rc = job_spec_count_items(job, name, items, error);
    file_unmap(items);
    if (rc < 0)
        error_place(error, job->each_row ? "each_row: " : "each_line: ", job->each_line);
    error->line = job->each_line_at;
    return rc;
}

static int swift_sites_load(struct bytes xml, struct pairs *sites, struct error *error)
{
    struct pairs env = { 0 };
    for (char **entry = environ; *entry; entry++) {
        char *name = xstrndup(*entry, strcspn(*entry, "="));
        pairs_set(&env, name, getenv(name));
        free(name);
    }
    variables_default_user(&env);
    int rc = swift_sites_convert(xml, &env, sites, error);
    pairs_free(&env);
    /* A pool may convert to a site that is not valid, such as one behind Globus. */
    for (size_t i = 0; rc == 0 && i < sites->count; i++) {
        rc = site_spec_check(bytes_of(sites->items[i].value), error);
        if (rc < 0)
            error_set(error, -rc, "pool %s: %s", sites->items[i].name, error->text);
    }
    return rc;
}

static int text_load(const char *name, struct bytes text, const struct pairs *changes,
                     struct loaded *loaded, struct error *error)
{
    bool is_swift_xml;
    int len = site_file_name_parse(name, &is_swift_xml, error);
    if (len >= 0 && is_swift_xml)
        return swift_sites_load(text, &loaded->sites, error);
    if (len >= 0) {
        int rc = site_spec_check(text, error);
        if (rc == 0)
            *VEC_PUSH(&loaded->sites) =
                (struct pair){ xstrndup(name, len), xstrndup(text.data, text.len) };
        return rc;
    }
    len = job_file_name_parse(name, &loaded->suffix, error);
    if (len < 0)
        return error_set(error, EINVAL, "%s; that of a site file, in .site or .xml", error->text);
    if (!text.len)
        return error_set(error, EINVAL, "the file is empty, so it submits nothing");
    loaded->job_name = xstrndup(name, len);
    int rc = job_spec_parse(loaded->suffix, text, changes, &loaded->job, error);
    if (rc == 0)
        rc = paths_check(&loaded->job, error);
    if (rc == 0 && loaded->job.each_line)
        return items_count(&loaded->job, loaded->job_name, error);
    return rc ?: job_spec_classify(&loaded->job, loaded->job_name, (struct bytes){ 0 }, error);
}

static int load_end(const char *path, int rc, const struct error *error, struct loaded *loaded)
{
    if (rc == 0)
        return 0;
    loaded_free(loaded);
    fflush(stdout);
    char *problem = problem_text(path, error);
    fprintf(stderr, "%s\n", problem);
    free(problem);
    return rc;
}

int file_load_text(const char *path, struct bytes text, const struct pairs *changes,
                   struct loaded *loaded)
{
    struct error error;
    *loaded = (struct loaded){ 0 };
    return load_end(path, text_load(basename(path), text, changes, loaded, &error), &error, loaded);
}

int file_load(const char *path, const struct pairs *changes, struct loaded *loaded)
{
    struct error error;
    struct bytes text;
    *loaded = (struct loaded){ 0 };
    int rc = load_end(path, file_map(path, &text, &error), &error, loaded);
    rc = rc ?: file_load_text(path, text, changes, loaded);
    file_unmap(text);
    return rc;
}

void loaded_free(struct loaded *loaded)
{
    free(loaded->job_name);
    job_spec_free(&loaded->job);
    pairs_free(&loaded->sites);
    *loaded = (struct loaded){ 0 };
}
