/* The table of nodes, which drives lookup, listing and open. */
#include "fs/tree.h"

#include "fs/inbox.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void target_job(const struct service *service, const struct place *link, struct buf *out)
{
    struct job_info job;
    if (core_job(service_core(service), link->object.id, &job))
        buf_printf(out, "../../jobs/%s", job.name);
}

static void target_task(const struct service *service, const struct place *link, struct buf *out)
{
    const struct core *core = service_core(service);
    struct job_info job;
    struct task_info task;
    if (core_job(core, link->object.id, &job) && core_task(core, job.run, link->object.task, &task))
        buf_printf(out, "../../../jobs/%s/tasks/%" PRId64, job.name, task.index);
}

static void target_worker(const struct service *service, const struct place *link, struct buf *out)
{
    buf_printf(out, "../../../workers/%" PRIu32, link->object.id);
}

static void target_block(const struct service *service, const struct place *link, struct buf *out)
{
    buf_printf(out, "../../../blocks/%" PRIu32, link->object.id);
}

static void target_block_of_worker(const struct service *service, const struct place *link,
                                   struct buf *out)
{
    struct worker_info worker;
    if (core_worker(service_core(service), link->object.id, &worker))
        buf_printf(out, "../../blocks/%" PRIu32, worker.block);
}

static void target_site_of_block(const struct service *service, const struct place *link,
                                 struct buf *out)
{
    struct block_info block;
    if (core_block(service_core(service), link->object.id, &block))
        buf_printf(out, "../../sites/%s", block.site_name);
}

#define IN(folder) (UINT32_C(1) << NODE_##folder)
#define IN_RUN (IN(JOB) | IN(PREVIOUS))
#define IN_WORK (IN_RUN | IN(TASK))
#define IN_OBJECT (IN_WORK | IN(WORKER) | IN(BLOCK) | IN(SITE))
#define IN_ANY (IN_OBJECT | IN(ROOT))

static const struct node nodes[] = {
    [NODE_ROOT] = { .type = TYPE_FOLDER },
    [NODE_JOBS] = { "jobs", IN(ROOT), TYPE_FOLDER, .family = &inbox_family },
    [NODE_JOB] = { .type = TYPE_FOLDER },
    [NODE_PREVIOUS] = { "previous", IN(JOB), .type = TYPE_FOLDER },
    [NODE_TASKS] = { "tasks", IN_RUN, TYPE_FOLDER, .family = &task_family },
    [NODE_TASK] = { .type = TYPE_FOLDER },
    [NODE_ATTEMPTS] = { "attempts", IN(TASK), TYPE_FOLDER, .family = &attempt_family },
    [NODE_ATTEMPT] = { .type = TYPE_FOLDER },
    [NODE_WORKERS] = { "workers", IN(ROOT), TYPE_FOLDER, .family = &worker_family },
    [NODE_WORKER] = { .type = TYPE_FOLDER },
    [NODE_RUNNING] = { "running", IN(WORKER), TYPE_FOLDER, .family = &running_family },
    [NODE_BLOCKS] = { "blocks", IN(ROOT), TYPE_FOLDER, .family = &block_family },
    [NODE_BLOCK] = { .type = TYPE_FOLDER },
    [NODE_BLOCK_WORKERS] = { "workers", IN(BLOCK), TYPE_FOLDER, .family = &block_worker_family },
    [NODE_SITES] = { "sites", IN(ROOT), TYPE_FOLDER, .family = &inbox_family },
    [NODE_SITE] = { .type = TYPE_FOLDER },
    [NODE_SITE_BLOCKS] = { "blocks", IN(SITE), TYPE_FOLDER, .family = &site_block_family },
    [NODE_BY_STATE] = { "by-state", IN(ROOT), TYPE_FOLDER, .family = &state_family },
    [NODE_STATE] = { .type = TYPE_FOLDER, .family = &state_job_family },
    [NODE_JOB_FILE] = { .type = TYPE_SOURCE, .view = VIEW_SOURCE },
    [NODE_SITE_FILE] = { .type = TYPE_SOURCE, .view = VIEW_SOURCE },
    [NODE_JOB_LINK] = { .type = TYPE_LINK, .target = target_job },
    [NODE_TASK_LINK] = { .type = TYPE_LINK, .target = target_task },
    [NODE_WORKER_LINK] = { .type = TYPE_LINK, .target = target_worker },
    [NODE_BLOCK_LINK] = { .type = TYPE_LINK, .target = target_block },
    { "block", IN(WORKER), TYPE_LINK, .target = target_block_of_worker },
    { "site", IN(BLOCK), TYPE_LINK, .target = target_site_of_block },
    { "README", IN(ROOT), TYPE_VIEW, .view = VIEW_README },
    { "state", IN_OBJECT, TYPE_VIEW, .view = VIEW_STATE },
    { "status", IN_ANY | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STATUS },
    { "status.json", IN_ANY, TYPE_VIEW, .view = VIEW_STATUS_JSON },
    { "why", IN_OBJECT, TYPE_VIEW, .view = VIEW_WHY },
    { "errors", IN(ROOT), TYPE_VIEW, .view = VIEW_ERRORS },
    { "events", IN_ANY, TYPE_VIEW, .view = VIEW_EVENTS },
    { "report.html", IN(ROOT), TYPE_VIEW, .view = VIEW_REPORT_HTML },
    { "stdout", IN_WORK | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STDOUT },
    { "stderr", IN_WORK | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STDERR },
    { "exit", IN_WORK, TYPE_VIEW, .view = VIEW_EXIT },
    { "env", IN_WORK, TYPE_VIEW, .view = VIEW_ENV },
    { "tasks.tsv", IN_WORK, TYPE_VIEW, .view = VIEW_TASKS_TSV },
    { "log", IN(WORKER) | IN(BLOCK), TYPE_VIEW, .view = VIEW_LOG },
    { "script", IN(BLOCK), TYPE_VIEW, .view = VIEW_SCRIPT },
    { "plan", IN(SITE), TYPE_VIEW, .view = VIEW_PLAN },
    { "join", IN(SITE), TYPE_VIEW, .view = VIEW_JOIN },
    { "ctl", IN_ANY, TYPE_CTL, .view = VIEW_CTL },
    { "wait", IN(ROOT) | IN_WORK, .type = TYPE_WAIT },
};
_Static_assert(COUNT_OF(nodes) <= 1 << NODE_BITS, "every node needs inode numbers");

const struct node *place_node(const struct place *place)
{
    return &nodes[place->node];
}

static bool resolve_job(const struct core *core, const struct place *place,
                        struct standing *standing)
{
    struct job_info job;
    if (!core_job(core, place->object.id, &job))
        return false;
    if (place->is_previous && !(job.previous && core_run(core, job.previous, &job)))
        return false;
    standing->subject.run = job.run;
    standing->changed_ms = MAX(job.submitted_ms, MAX(job.started_ms, job.ended_ms));
    standing->file = job.file;
    if (place->object.kind == OBJECT_JOB)
        return true;
    struct task_info task;
    return core_task(core, job.run, place->object.task, &task) && place->attempt <= task.attempts;
}

static bool resolve_worker(const struct core *core, uint32_t id, struct standing *standing)
{
    struct worker_info worker;
    if (!core_worker(core, id, &worker))
        return false;
    standing->changed_ms = MAX(worker.joined_ms, worker.lost_ms);
    return true;
}

static bool resolve_block(const struct core *core, uint32_t id, struct standing *standing)
{
    struct block_info block;
    if (!core_block(core, id, &block))
        return false;
    standing->changed_ms = MAX(block.requested_ms, MAX(block.started_ms, block.ended_ms));
    return true;
}

static bool resolve_site(const struct service *service, uint32_t id, struct standing *standing)
{
    struct site_info site;
    if (!core_site(service_core(service), service_now_ms(service), id, &site) || site.is_removed)
        return false;
    standing->file = site.file;
    return true;
}

bool place_resolve(const struct service *service, const struct place *place,
                   struct standing *standing)
{
    const struct object *object = &place->object;
    *standing = (struct standing){
        .subject = { .kind = object->kind,
                     .id = object->id,
                     .task = object->task,
                     .attempt = place->attempt },
    };
    switch (object->kind) {
    case OBJECT_ROOT:
        break;
    case OBJECT_JOB:
    case OBJECT_TASK:
        return resolve_job(service_core(service), place, standing);
    case OBJECT_WORKER:
        return resolve_worker(service_core(service), object->id, standing);
    case OBJECT_BLOCK:
        return resolve_block(service_core(service), object->id, standing);
    case OBJECT_SITE:
        return resolve_site(service, object->id, standing);
    }
    return true;
}

static bool fixed_child(struct filesystem *fs, const struct place *folder, enum node_id node,
                        struct place *place)
{
    if (!(nodes[node].in & UINT32_C(1) << folder->node))
        return false;
    if (folder->is_previous && nodes[node].type == TYPE_CTL)
        return false;
    *place = *folder;
    place->node = node;
    if (node != NODE_PREVIOUS)
        return true;
    place->is_previous = true;
    struct standing standing;
    return place_resolve(fs->service, place, &standing);
}

static bool find_numbered(struct filesystem *fs, const struct place *folder, const char *name,
                          struct place *place)
{
    struct entry entry;
    uint64_t number = strtoull(name, NULL, 10);
    if (number == 0 || number > UINT32_MAX ||
        !place_node(folder)->family->after(fs, folder, number - 1, &entry))
        return false;
    *place = entry.place;
    return strcmp(entry.name, name) == 0;
}

bool tree_find(struct filesystem *fs, const struct place *folder, const char *name,
               struct place *place)
{
    const struct family *family = place_node(folder)->family;
    if (family)
        return (family->find ? family->find : find_numbered)(fs, folder, name, place);
    for (size_t node = 0; node < COUNT_OF(nodes); node++)
        if (nodes[node].name && strcmp(nodes[node].name, name) == 0 &&
            fixed_child(fs, folder, node, place))
            return true;
    return false;
}

bool tree_entry_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                      struct entry *entry)
{
    const struct family *family = place_node(folder)->family;
    if (family)
        return family->after(fs, folder, cookie, entry);
    /* `wait` is not listed, so that grep -r, tar and cat * never hang. */
    for (uint64_t node = cookie + 1; node < COUNT_OF(nodes); node++) {
        if (nodes[node].type != TYPE_WAIT && fixed_child(fs, folder, node, &entry->place)) {
            entry->cookie = node;
            snprintf(entry->name, sizeof entry->name, "%s", nodes[node].name);
            return true;
        }
    }
    return false;
}
