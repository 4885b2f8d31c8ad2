/* Which jobs name a path in `creates`, for the jobs that have that file as their list. */
#include "pilotfs/system.h"
#include "sched/service/private.h"

/* So that saving a job stays quick where thousands create one path. */
#define MAX_CREATORS_SEEN 32

struct creation {
    LIST_ENTRY(creation) others;
    struct created_path *path;
    uint32_t job;
};

struct created_path {
    UT_hash_handle hh;
    LIST_HEAD(, creation) creations, readings; /* newest first */
    char text[];
};

/* A job that creates paths, or that was copied in and reads its list with nothing to wait for. */
struct creator {
    UT_hash_handle hh;
    uint32_t job;
    uint64_t writer;
    size_t count;
    struct creation creations[];
};

static struct created_path *path_find(const struct service *service, const char *text)
{
    char *tidy = path_tidy(text);
    struct created_path *path;
    HASH_FIND_STR(service->created_paths, tidy, path);
    free(tidy);
    return path;
}

static void creation_add(struct service *service, struct creator *creator, const char *text,
                         bool is_read)
{
    struct created_path *path = path_find(service, text);
    if (!path) {
        char *tidy = path_tidy(text);
        path = xcalloc(1, sizeof *path + strlen(tidy) + 1);
        memcpy(path->text, tidy, strlen(tidy) + 1);
        HASH_ADD_KEYPTR(hh, service->created_paths, path->text, strlen(tidy), path);
        free(tidy);
    }
    struct creation *creation = &creator->creations[creator->count++];
    *creation = (struct creation){ .path = path, .job = creator->job };
    LIST_INSERT_HEAD(is_read ? &path->readings : &path->creations, creation, others);
}

void creators_forget_job(struct service *service, uint32_t job)
{
    struct creator *creator;
    HASH_FIND(hh, service->creators, &job, sizeof job, creator);
    if (!creator)
        return;
    for (size_t i = 0; i < creator->count; i++) {
        struct created_path *path = creator->creations[i].path;
        LIST_REMOVE(&creator->creations[i], others);
        if (!LIST_EMPTY(&path->creations) || !LIST_EMPTY(&path->readings))
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table has it */
        HASH_DEL(service->created_paths, path);
        free(path);
    }
    HASH_DEL(service->creators, creator);
    free(creator);
}

/* Those that are the same for all its tasks. */
static struct strings paths_created(const struct service *service, const struct source *source,
                                    const struct job_spec *spec)
{
    struct strings paths = { 0 };
    if (!spec->creates.count || !path_is_fixed(spec->cwd))
        return paths;
    struct path_facts facts = { .job = source->name };
    char *cwd = spec->cwd ? path_fill_in(spec->cwd, PATH_FILE, &facts, NULL) : NULL;
    char *directory = source_directory(service, source, cwd);
    VEC_FOREACH(pattern, &spec->creates) {
        if (!path_is_fixed(*pattern))
            continue;
        char *filled = path_fill_in(*pattern, PATH_FILE, &facts, NULL);
        *VEC_PUSH(&paths) = path_from(directory, filled, service->mount_path);
        free(filled);
    }
    free(directory);
    free(cwd);
    return paths;
}

void creators_note(struct service *service, const struct source *source,
                   const struct job_spec *spec, const char *list_path)
{
    creators_forget_job(service, run_job(source->run));
    if (!spec)
        return;
    struct strings paths = paths_created(service, source, spec);
    bool reads = list_path && !job_spec_has_dependencies(spec) &&
                 program_only_copies(source->writer.program);
    if (!paths.count && !reads)
        return;
    struct creator *creator =
        xcalloc(1, sizeof *creator + (paths.count + reads) * sizeof *creator->creations);
    creator->job = run_job(source->run);
    creator->writer = source->writer.process;
    HASH_ADD(hh, service->creators, job, sizeof creator->job, creator);
    VEC_FOREACH(path, &paths)
        creation_add(service, creator, *path, false);
    if (reads)
        creation_add(service, creator, list_path, true);
    strings_free(&paths);
}

/* The newest job that took the file as its list at once, if this writer copied that in too. */
static bool early_reader_find(const struct service *service, const struct source *source,
                              const char *text, struct job_info *job)
{
    const struct created_path *path = path_find(service, text);
    const struct creation *reading = path ? LIST_FIRST(&path->readings) : NULL;
    struct creator *reader = NULL;
    if (reading && reading->job != run_job(source->run))
        HASH_FIND(hh, service->creators, &reading->job, sizeof reading->job, reader);
    return reader && reader->writer == source->writer.process &&
           core_job(service->core, reader->job, job);
}

int creator_check_order(const struct service *service, const struct source *source,
                        const struct job_spec *spec, struct error *error)
{
    struct strings paths = paths_created(service, source, spec);
    struct job_info reader;
    int status = 0;
    for (size_t i = 0; i < paths.count && !status; i++)
        if (early_reader_find(service, source, paths.items[i], &reader) &&
            !job_spec_depends_on(spec, reader.name))
            status = error_set(error, EINVAL,
                               "creates: job %s came just before this one, and has read the old %s "
                               "as its list: name this job in its after, and submit both again",
                               reader.name, paths.items[i]);
    strings_free(&paths);
    return status;
}

void creators_free(struct service *service)
{
    while (service->creators)
        creators_forget_job(service, service->creators->job);
}

/* The newest few. Returns how many it gave. */
static size_t creators_of(const struct service *service, const char *text,
                          struct job_info jobs[MAX_CREATORS_SEEN])
{
    const struct created_path *path = path_find(service, text);
    size_t count = 0;
    for (const struct creation *creation = path ? LIST_FIRST(&path->creations) : NULL;
         creation && count < MAX_CREATORS_SEEN; creation = LIST_NEXT(creation, others))
        count += core_job(service->core, creation->job, &jobs[count]);
    return count;
}

bool creator_choose(const struct service *service, const char *path, uint32_t reader,
                    const struct job_spec *spec, struct job_info *creator)
{
    struct job_info jobs[MAX_CREATORS_SEEN];
    bool is_found = false;
    for (size_t i = creators_of(service, path, jobs); i-- > 0;) {
        if (jobs[i].id == reader)
            continue;
        *creator = jobs[i];
        is_found = true;
        if (job_spec_depends_on(spec, creator->name))
            break;
    }
    return is_found;
}

uint64_t creator_last(const struct service *service, const char *path)
{
    struct job_info jobs[MAX_CREATORS_SEEN];
    size_t count = creators_of(service, path, jobs), last = 0;
    for (size_t i = 1; i < count; i++)
        if (jobs[i].started_ms > jobs[last].started_ms)
            last = i;
    for (size_t i = 0; i < count; i++)
        if (i != last && jobs[i].started_ms &&
            (!jobs[i].ended_ms || jobs[i].ended_ms > jobs[last].started_ms))
            return 0;
    return count ? jobs[last].run : 0;
}
