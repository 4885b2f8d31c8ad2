/*
 * Dependencies that are globs. The edge that the job's file names stands for the glob itself, and
 * is met once the glob matches something. Each job that it takes in gets an edge of its own, after
 * those of the file, so that all else sees a plain dependency.
 *
 * Taken edges are found again by the next mount and not stored, or every ending of a job would save
 * them all. Only those whose job has gone are kept in the record, since nothing else tells of them.
 */
#include "sched/core/state/state.h"

#include <endian.h>
#include <fnmatch.h>

#define WILDCARDS "*?[\\"

/* A job of that very name wins, and gives the edge a run. */
bool edge_is_glob(const struct edge *edge)
{
    return !edge->is_taken && !edge->run && strpbrk(edge->awaited->name, "*?[");
}

#define GLOB_FOREACH(glob, job)                                                             \
    for (uint32_t glob = 0; (job)->extras && (glob) < (job)->extras->named_count; (glob)++) \
        if (edge_is_glob(&(job)->extras->edges[glob]))

bool job_has_globs(const struct job *job)
{
    GLOB_FOREACH(glob, job)
    return true;
    return false;
}

static bool job_has_come_late(const struct extras *extras, uint32_t id)
{
    bool is_late = id > extras->last_taken_job;
    for (size_t at = 0; !is_late && at + sizeof id <= extras->late_jobs.len; at += sizeof id) {
        uint32_t late;
        memcpy(&late, extras->late_jobs.data + at, sizeof late);
        is_late = le32toh(late) == id;
    }
    return is_late;
}

static bool glob_matches(const struct job *job, uint32_t glob, const struct job *other)
{
    const struct extras *extras = job->extras;
    const char *pattern = extras->edges[glob].awaited->name;
    return strncmp(pattern, other->name, strcspn(pattern, WILDCARDS)) == 0 &&
           fnmatch(pattern, other->name, FNM_PATHNAME) == 0 && !job_has_globs(other) &&
           !(extras->has_closed_globs && job_has_come_late(extras, other->base.id));
}

static bool globs_match(const struct job *job, const struct job *other)
{
    GLOB_FOREACH(glob, job)
    if (glob_matches(job, glob, other))
        return true;
    return false;
}

/* ---- Taken edges ---- */

static void glob_count(struct core *core, struct job *job, uint32_t glob, int change)
{
    struct edge *edge = &job->extras->edges[glob];
    edge->taken_count += change;
    enum verdict verdict = edge->taken_count ? VERDICT_MET : VERDICT_PENDING;
    if (!edge_is_glob(edge) || verdict == edge->verdict || job->extras->has_closed_globs ||
        core->is_restoring)
        return;
    edge_set_verdict(core, edge, verdict);
    depend_review_later(core, job, ALL_TASKS);
}

static struct edge *glob_take(struct core *core, struct job *job, uint32_t glob, const char *name)
{
    struct edge *edge = edge_add(core, job, job->extras->edges[glob].kind, name, true);
    edge->glob = glob;
    glob_count(core, job, glob, 1);
    return edge;
}

static void glob_drop(struct core *core, struct edge *edge)
{
    struct job *job = edge->job;
    uint32_t glob = edge->glob;
    edge_remove(core, edge);
    glob_count(core, job, glob, -1);
    depend_review_later(core, job, ALL_TASKS);
}

static struct edge *glob_edge_to(const struct core *core, const struct job *job, uint32_t glob,
                                 const struct job *other)
{
    DEPENDENT_FOREACH(edge, core, other)
        if (edge->job == job && edge->is_taken && edge->glob == glob)
            return edge;
    return NULL;
}

/* What is downstream of the job must bear the mark of the latest visit. */
static void globs_consider(struct core *core, struct job *job, const struct job *other)
{
    bool is_downstream = other->extras && other->extras->visit == core->visit;
    GLOB_FOREACH(glob, job)
    {
        if (!glob_matches(job, glob, other))
            continue;
        struct edge *edge = glob_edge_to(core, job, glob, other);
        if (edge && is_downstream)
            glob_drop(core, edge);
        if (edge || is_downstream)
            continue;
        if (job->extras->has_closed_globs && job->extras->has_globs) {
            /* It is old, and has only now come to match. The next mount must not take it either. */
            buf_add(&edit_extras(core, job)->late_jobs, &(uint32_t){ htole32(other->base.id) },
                    sizeof(uint32_t));
            return;
        }
        edge = glob_take(core, job, glob, other->name);
        if (edge->verdict != VERDICT_PENDING || job->extras->pending_taken == 1)
            depend_review_later(core, job, ALL_TASKS);
    }
}

/* Marks what depends on the job by name, and considers all that does or did. */
static void globs_pass_over_downstream(struct core *core, struct job *job)
{
    struct positions before = job->extras->downstream, *now = &job->extras->downstream;
    *now = (struct positions){ 0 };
    job->extras->visit = ++core->visit;
    const struct job *from = job;
    for (size_t next = 0; from;
         from = next < now->count ? object_find(&core->jobs, now->items[next++]) : NULL) {
        DEPENDENT_FOREACH(edge, core, from) {
            if (edge->is_taken || edge->job->extras->visit == core->visit)
                continue;
            edge->job->extras->visit = core->visit;
            *VEC_PUSH(now) = edge->job->base.id;
        }
    }
    VEC_FOREACH(id, now)
        globs_consider(core, job, object_find(&core->jobs, *id));
    VEC_FOREACH(id, &before)
        if ((from = object_find(&core->jobs, *id)))
            globs_consider(core, job, from);
    free(before.items);
}

/* The folder that all of its matches must be in, or NULL. */
static const struct folder *globs_only_folder(const struct core *core, const struct job *job)
{
    const struct folder *only = NULL;
    GLOB_FOREACH(glob, job)
    {
        const char *pattern = job->extras->edges[glob].awaited->name;
        const char *slash = memchr(pattern, '/', strcspn(pattern, WILDCARDS));
        const struct folder *folder =
            slash ? folder_named(core, pattern, (size_t)(slash - pattern)) : NULL;
        if (!folder || (only && folder != only))
            return NULL;
        only = folder;
    }
    return only;
}

static void globs_scan(struct core *core, struct job *job)
{
    globs_pass_over_downstream(core, job);
    const struct folder *folder = globs_only_folder(core, job);
    const struct job *other =
        folder ? folder_job_after(core, folder, 0) : object_after(&core->jobs, 0);
    for (; other; other = folder ? folder_job_after(core, folder, other->base.id)
                                 : object_next(&other->base))
        globs_consider(core, job, other);
    GLOB_FOREACH(glob, job)
    glob_count(core, job, glob, 0);
}

/* ---- Finding the globs that a job matters to ---- */

/* The jobs with a glob that has this text before its first wildcard. */
struct glob_prefix {
    UT_hash_handle hh;
    struct positions jobs;
    char text[];
};

static struct glob_prefix *prefix_find(const struct core *core, const char *text, size_t len)
{
    struct glob_prefix *prefix;
    HASH_FIND(hh, core->glob_prefixes, text, len, prefix);
    return prefix;
}

static void prefix_add_job(struct core *core, const char *pattern, uint32_t id)
{
    size_t len = strcspn(pattern, WILDCARDS);
    struct glob_prefix *prefix = prefix_find(core, pattern, len);
    if (!prefix) {
        prefix = xcalloc(1, sizeof *prefix + len);
        memcpy(prefix->text, pattern, len);
        HASH_ADD_KEYPTR(hh, core->glob_prefixes, prefix->text, len, prefix);
    }
    *VEC_PUSH(&prefix->jobs) = id;
}

static void prefix_remove_job(struct core *core, const char *pattern, uint32_t id)
{
    struct glob_prefix *prefix = prefix_find(core, pattern, strcspn(pattern, WILDCARDS));
    uint32_t *at = prefix->jobs.items;
    while (*at != id)
        at++;
    *at = prefix->jobs.items[--prefix->jobs.count];
    if (prefix->jobs.count)
        return;
    HASH_DEL(core->glob_prefixes, prefix);
    free(prefix->jobs.items);
    free(prefix);
}

/* A name counts even while a job has it, so that the same ones are found when the job goes. */
static void globs_set_listed(struct core *core, struct job *job, bool is_listed)
{
    struct extras *extras = job->extras;
    if (extras->has_globs == is_listed)
        return;
    extras->has_globs = is_listed;
    if (is_listed)
        LIST_INSERT_HEAD(&core->glob_jobs, job, extras->glob_link);
    else
        LIST_REMOVE(job, extras->glob_link);
    for (uint32_t i = 0; i < extras->named_count; i++) {
        const char *pattern = extras->edges[i].awaited->name;
        if (strpbrk(pattern, "*?["))
            (is_listed ? prefix_add_job : prefix_remove_job)(core, pattern, job->base.id);
    }
}

static struct positions globs_all(const struct core *core)
{
    struct positions all = { 0 };
    const struct job *job;
    LIST_FOREACH(job, &core->glob_jobs, extras->glob_link)
        *VEC_PUSH(&all) = job->base.id;
    return all;
}

#define MAX_EDGES_CLIMBED 200

/* The ids of the jobs with globs that this one depends on by name; if that is far to go, of all. */
struct positions globs_above(struct core *core, const struct job *job)
{
    struct positions above = { 0 };
    if (LIST_EMPTY(&core->glob_jobs))
        return above;
    const struct job *reached[MAX_EDGES_CLIMBED + 1] = { job };
    size_t count = 1, climbed = 0;
    core->visit++;
    for (size_t at = 0; at < count; at++) {
        const struct extras *from = reached[at]->extras;
        for (uint32_t i = 0; from && i < from->named_count; i++) {
            if (++climbed > MAX_EDGES_CLIMBED) {
                free(above.items);
                return globs_all(core);
            }
            struct job *target = edge_target(core, &from->edges[i]);
            if (!target || !job_has_edges(target) || target->extras->visit == core->visit)
                continue;
            target->extras->visit = core->visit;
            reached[count++] = target;
            if (target->extras->has_globs)
                *VEC_PUSH(&above) = target->base.id;
        }
    }
    return above;
}

/* ---- What happens to jobs ---- */

void globs_forget(struct core *core, struct job *job)
{
    globs_set_listed(core, job, false);
    free(job->extras->downstream.items);
    job->extras->downstream = (struct positions){ 0 };
}

static void glob_job_offer(struct core *core, struct job *job, const struct job *other,
                           bool may_be_above)
{
    if (job == other)
        return;
    core->visit++;
    if (may_be_above && (job->is_awaited || job->extras->downstream.count) &&
        (other->is_awaited || globs_match(job, other)))
        globs_pass_over_downstream(core, job);
    globs_consider(core, job, other);
}

static int id_compare(const void *left, const void *right)
{
    return COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

/* With has_lost_edges, it may have been downstream of any glob. */
static void globs_offer(struct core *core, const struct job *other, bool has_lost_edges)
{
    if (LIST_EMPTY(&core->glob_jobs))
        return;
    struct positions above = has_lost_edges ? globs_all(core) : globs_above(core, other);
    VEC_FOREACH(id, &above)
        glob_job_offer(core, object_find(&core->jobs, *id), other, true);
    if (above.count)
        qsort(above.items, above.count, sizeof *above.items, id_compare);
    for (size_t len = strlen(other->name) + 1; len--;) {
        const struct glob_prefix *prefix = prefix_find(core, other->name, len);
        for (size_t i = 0; prefix && i < prefix->jobs.count; i++) {
            const uint32_t *id = &prefix->jobs.items[i];
            if (!above.count || !bsearch(id, above.items, above.count, sizeof *id, id_compare))
                glob_job_offer(core, object_find(&core->jobs, *id), other, false);
        }
    }
    free(above.items);
}

/* Drops what was taken by globs that a job of their very name has displaced. */
static void globs_yield(struct core *core, struct job *job)
{
    struct extras *extras = job->extras;
    for (size_t i = extras->edge_count; i-- > extras->named_count;)
        if (!edge_is_glob(&extras->edges[extras->edges[i].glob]))
            glob_drop(core, &extras->edges[i]);
    if (job_has_globs(job))
        return;
    globs_forget(core, job);
    globs_offer(core, job, false);
}

/* What has named it exactly. Yielding moves edges, so they cannot be walked meanwhile. */
static void globs_yield_to(struct core *core, const struct job *job)
{
    VEC(struct job *) yielding = { 0 };
    DEPENDENT_FOREACH(edge, core, job)
        if (!edge->is_taken && edge->job->extras->has_globs)
            *VEC_PUSH(&yielding) = edge->job;
    VEC_FOREACH(each, &yielding)
        globs_yield(core, *each);
    free(yielding.items);
}

/* Drops the edges that globs have to it: all, or else those that it has yet to settle. */
static void globs_drop_job(struct core *core, const struct job *job, bool drops_all)
{
    struct edge *edge = job_first_dependent(core, job);
    while (edge) {
        bool is_dropped = edge->is_taken && (drops_all || edge->verdict == VERDICT_PENDING);
        if (is_dropped)
            glob_drop(core, edge);
        edge = is_dropped ? job_first_dependent(core, job) : LIST_NEXT(edge, link);
    }
}

/* The job has taken its name. has_lost_edges: its last run had other dependencies. */
void globs_note_job(struct core *core, struct job *job, bool has_lost_edges)
{
    if (core->is_restoring)
        return;
    if (strpbrk(job->name, "*?["))
        globs_yield_to(core, job);
    if (job_has_globs(job)) {
        globs_drop_job(core, job, true);
        globs_set_listed(core, job, true);
        globs_scan(core, job);
    }
    globs_offer(core, job, has_lost_edges);
}

/* The job is about to lose its name. A glob does not wait for it to come back. */
void globs_note_leaving(struct core *core, const struct job *job)
{
    globs_drop_job(core, job, false);
    DEPENDENT_FOREACH(edge, core, job)
        if (edge->is_taken)
            edit_edge(core, edge)->is_kept = true;
}

/* A job has gone from below these, so its dependents may no longer be downstream. It frees them. */
void globs_note_gap(struct core *core, struct positions above)
{
    VEC_FOREACH(id, &above) {
        struct job *job = object_find(&core->jobs, *id);
        if (job && job->extras->downstream.count)
            globs_pass_over_downstream(core, job);
    }
    free(above.items);
}

/* The job starts, and takes in no later one. */
void globs_close(struct core *core, struct job *job)
{
    if (job->extras->has_closed_globs)
        return;
    struct extras_fields *fields = edit_extras(core, job);
    fields->has_closed_globs = true;
    EDGE_FOREACH(edge, job) {
        const struct job *target = edge->is_taken ? edge_target(core, edge) : NULL;
        if (!target)
            continue;
        fields->last_taken_job = MAX(fields->last_taken_job, target->base.id);
        fields->last_taken_ms = MAX(fields->last_taken_ms, target->submitted_ms);
    }
}

/* All of the job is to run again, so it waits for what has come since. */
void globs_reopen(struct core *core, struct job *job)
{
    if (!job->extras->has_closed_globs || !job->extras->starts_anew)
        return;
    edit_extras(core, job)->has_closed_globs = false;
    buf_free(&edit_extras(core, job)->late_jobs);
    globs_scan(core, job);
}

/* ---- Restoring ---- */

void glob_restore_kept(struct core *core, struct job *job, const struct kept_edge *kept)
{
    if (!job->extras || kept->glob >= job->extras->named_count)
        return;
    struct edge *edge = glob_take(core, job, kept->glob, kept->name);
    edge_set_verdict(core, edge, kept->fields.verdict);
    edge->stored.run = kept->fields.run;
    edge->stored.is_kept = true;
}

/* A run that the job's record does not know of is left for lineage_note_run to find. */
void globs_resume(struct core *core, struct job *job)
{
    if (!job_has_globs(job))
        return;
    if (job->started_ms && !job->extras->starts_anew)
        globs_close(core, job);
    globs_scan(core, job); /* before it is enlisted, so that even closed globs take */
    globs_set_listed(core, job, true);
    EDGE_FOREACH(edge, job)
        if (edge_is_derived(edge) && job->extras->has_closed_globs &&
            edge_target(core, edge)->submitted_ms > job->extras->last_taken_ms)
            edge->stored.run = 0;
}
