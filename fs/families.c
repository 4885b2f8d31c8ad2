/* The folders whose entries follow the core: tasks, attempts, workers, blocks and the links. */
#include "fs/filesystem.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool give_numbered(struct entry *entry, enum node_id node, enum object_kind kind,
                          uint32_t id)
{
    entry->cookie = id;
    entry->place = place_of(node, kind, id);
    snprintf(entry->name, sizeof entry->name, "%" PRIu32, id);
    return true;
}

/* For the families that are too small to need an index. */
static bool find_by_listing(struct filesystem *fs, const struct place *folder, const char *name,
                            struct place *place)
{
    struct entry entry = { 0 };
    while (tree_entry_after(fs, folder, entry.cookie, &entry)) {
        if (strcmp(entry.name, name) == 0) {
            *place = entry.place;
            return true;
        }
    }
    return false;
}

/* ---- tasks/ and attempts/ ---- */

static bool run_of(struct filesystem *fs, const struct place *folder, struct job_info *run)
{
    struct standing standing;
    return place_resolve(fs->service, folder, &standing) &&
           core_run(fs->core, standing.subject.run, run);
}

static bool task_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                       struct entry *entry)
{
    struct job_info run;
    struct task_info task;
    if (!run_of(fs, folder, &run))
        return false;
    while (cookie < run.task_count && !core_task(fs->core, run.run, cookie, &task))
        cookie++;
    if (cookie >= run.task_count)
        return false;
    entry->cookie = cookie + 1;
    entry->place = (struct place){
        .node = NODE_TASK,
        .object = { OBJECT_TASK, folder->object.id, cookie },
        .is_previous = folder->is_previous,
    };
    snprintf(entry->name, sizeof entry->name, "%" PRId64, task.index);
    return true;
}

static bool task_find(struct filesystem *fs, const struct place *folder, const char *name,
                      struct place *place)
{
    struct job_info run;
    struct entry entry;
    uint32_t task;
    if (!run_of(fs, folder, &run) || !run.indexes ||
        !indexes_find(run.indexes, strtoll(name, NULL, 10), &task) ||
        !task_after(fs, folder, task, &entry))
        return false;
    *place = entry.place;
    return strcmp(entry.name, name) == 0;
}

static bool attempt_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                          struct entry *entry)
{
    if (cookie >= UINT32_MAX)
        return false;
    entry->cookie = cookie + 1;
    entry->place = *folder;
    entry->place.node = NODE_ATTEMPT;
    entry->place.attempt = entry->cookie;
    snprintf(entry->name, sizeof entry->name, "%" PRIu64, entry->cookie);
    struct standing standing;
    return place_resolve(fs->service, &entry->place, &standing);
}

const struct family task_family = { task_after, task_find };
const struct family attempt_family = { .after = attempt_after };

/* ---- Workers and blocks ---- */

static bool worker_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                         struct entry *entry)
{
    struct worker_info worker;
    return core_worker_after(fs->core, cookie, &worker) &&
           give_numbered(entry, NODE_WORKER, OBJECT_WORKER, worker.id);
}

static bool block_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                        struct entry *entry)
{
    struct block_info block;
    return core_block_after(fs->core, cookie, &block) &&
           give_numbered(entry, NODE_BLOCK, OBJECT_BLOCK, block.id);
}

static bool block_worker_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                               struct entry *entry)
{
    struct worker_info worker = { .id = cookie };
    while (core_worker_after(fs->core, worker.id, &worker))
        if (worker.block == folder->object.id)
            return give_numbered(entry, NODE_WORKER_LINK, OBJECT_WORKER, worker.id);
    return false;
}

static bool site_block_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                             struct entry *entry)
{
    struct block_info block = { .id = cookie };
    while (core_block_after(fs->core, block.id, &block))
        if (block.site == folder->object.id)
            return give_numbered(entry, NODE_BLOCK_LINK, OBJECT_BLOCK, block.id);
    return false;
}

const struct family worker_family = { .after = worker_after };
const struct family block_family = { .after = block_after };
const struct family block_worker_family = { .after = block_worker_after };
const struct family site_block_family = { .after = site_block_after };

/* ---- workers/ID/running/NAME.INDEX ---- */

struct running_search {
    uint64_t after, least;
    struct attempt_id found;
};

static void consider_attempt(void *context, const struct attempt_info *attempt)
{
    struct running_search *search = context;
    uint64_t cookie = (uint64_t)run_job(attempt->id.run) << TASK_BITS | attempt->id.task;
    if (cookie > search->after && cookie < search->least) {
        search->least = cookie;
        search->found = attempt->id;
    }
}

static bool running_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                          struct entry *entry)
{
    struct running_search search = { .after = cookie, .least = UINT64_MAX };
    core_worker_attempts(fs->core, folder->object.id, consider_attempt, &search);
    struct job_info job;
    struct task_info task;
    if (search.least == UINT64_MAX || !core_run(fs->core, search.found.run, &job) ||
        !core_task(fs->core, job.run, search.found.task, &task))
        return false;
    entry->cookie = search.least;
    entry->place = place_of(NODE_TASK_LINK, OBJECT_TASK, job.id);
    entry->place.object.task = search.found.task;
    snprintf(entry->name, sizeof entry->name, "%s.%" PRId64, job.name, task.index);
    return true;
}

const struct family running_family = { running_after, find_by_listing };

/* ---- by-state/ ---- */

static bool state_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                        struct entry *entry)
{
    if (cookie >= STATE_COUNT)
        return false;
    entry->cookie = cookie + 1;
    entry->place = place_of(NODE_STATE, OBJECT_ROOT, cookie);
    snprintf(entry->name, sizeof entry->name, "%s", state_name(cookie));
    return true;
}

static bool state_is_empty(struct filesystem *fs, enum state state)
{
    struct summary summary;
    core_summary(fs->core, &summary);
    return summary.jobs[state] == 0;
}

static bool state_job_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                            struct entry *entry)
{
    if (cookie == 0 && state_is_empty(fs, folder->object.id))
        return false;
    struct job_info job = { .id = cookie };
    while (core_job_after(fs->core, job.id, &job)) {
        if (job.state == folder->object.id) {
            entry->cookie = job.id;
            entry->place = place_of(NODE_JOB_LINK, OBJECT_JOB, job.id);
            snprintf(entry->name, sizeof entry->name, "%s", job.name);
            return true;
        }
    }
    return false;
}

static bool state_job_find(struct filesystem *fs, const struct place *folder, const char *name,
                           struct place *place)
{
    struct job_info job;
    if (!core_job_named(fs->core, name, &job))
        return false;
    *place = place_of(NODE_JOB_LINK, OBJECT_JOB, job.id);
    return job.state == folder->object.id;
}

const struct family state_family = { state_after, find_by_listing };
const struct family state_job_family = { state_job_after, state_job_find };
