/*
 * The shape of the tree: one table of nodes drives lookup, listing and open. Before it come the
 * listings of the folders whose entries follow the core, and the targets of links.
 */
#include "fs/tree/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool entry_give(struct dir_entry *entry, uint64_t cookie, struct tree_path path,
                const char *name_format, ...)
{
    entry->cookie = cookie;
    entry->path = path;
    va_list args;
    va_start(args, name_format);
    vsnprintf(entry->name, sizeof entry->name, name_format, args);
    va_end(args);
    return true;
}

/* For the listings that are too small to need an index. */
static bool find_by_listing(struct tree *tree, const struct tree_path *folder, const char *name,
                            struct tree_path *path)
{
    struct dir_entry entry = { 0 };
    while (folder_entry_after(tree, folder, entry.cookie, &entry)) {
        if (strcmp(entry.name, name) == 0) {
            *path = entry.path;
            return true;
        }
    }
    return false;
}

/* For those whose names are their cookies. */
static bool find_numbered(struct tree *tree, const struct tree_path *folder, const char *name,
                          struct tree_path *path)
{
    struct dir_entry entry;
    uint64_t number = strtoull(name, NULL, 10);
    if (number == 0 || number > UINT32_MAX || !folder_entry_after(tree, folder, number - 1, &entry))
        return false;
    *path = entry.path;
    return strcmp(entry.name, name) == 0;
}

/* ---- tasks/ and attempts/ ---- */

bool folder_run(struct tree *tree, const struct tree_path *folder, struct job_info *run)
{
    struct path_info info;
    return path_describe(tree->service, folder, &info) &&
           core_run(tree->core, info.subject.run, run);
}

static bool task_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                       struct dir_entry *entry)
{
    struct job_info run;
    struct task_info task;
    if (!folder_run(tree, folder, &run))
        return false;
    while (cookie < run.task_count && !core_task(tree->core, run.run, cookie, &task))
        cookie++;
    if (cookie >= run.task_count)
        return false;
    struct tree_path path = { NODE_TASK,
                              { OBJECT_TASK, folder->object.id, cookie },
                              .is_previous = folder->is_previous,
                              .index = task.index };
    return entry_give(entry, cookie + 1, path, "%" PRId64, task.index);
}

bool run_find_task(const struct job_info *run, const char *index, uint32_t *task)
{
    int64_t number = strtoll(index, NULL, 10);
    struct word plain;
    snprintf(plain.text, sizeof plain.text, "%" PRId64, number);
    return run->indexes && strcmp(plain.text, index) == 0 &&
           indexes_find(run->indexes, number, task);
}

static bool task_find(struct tree *tree, const struct tree_path *folder, const char *name,
                      struct tree_path *path)
{
    struct job_info run;
    struct dir_entry entry;
    uint32_t task;
    if (!folder_run(tree, folder, &run) || !run_find_task(&run, name, &task) ||
        !task_after(tree, folder, task, &entry))
        return false;
    *path = entry.path;
    return path->object.task == task;
}

static bool attempt_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                          struct dir_entry *entry)
{
    struct tree_path path = { NODE_ATTEMPT, folder->object, cookie + 1, folder->is_previous,
                              folder->index };
    struct path_info info;
    return cookie < UINT32_MAX && path_describe(tree->service, &path, &info) &&
           entry_give(entry, path.attempt, path, "%" PRIu32, path.attempt);
}

/* ---- Workers and blocks ---- */

/* workers/ has a folder for each, and a block's workers/ a link to each of its own. */
static bool worker_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                         struct dir_entry *entry)
{
    bool is_all = folder->node == NODE_WORKERS;
    enum node_id node = is_all ? NODE_WORKER : NODE_WORKER_LINK;
    for (struct worker_info worker = { .id = cookie };
         core_worker_after(tree->core, worker.id, &worker);)
        if (is_all || worker.block == folder->object.id)
            return entry_give(entry, worker.id, path_of(node, OBJECT_WORKER, worker.id), "%" PRIu32,
                              worker.id);
    return false;
}

/* Likewise blocks/, and a site's. */
static bool block_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                        struct dir_entry *entry)
{
    bool is_all = folder->node == NODE_BLOCKS;
    enum node_id node = is_all ? NODE_BLOCK : NODE_BLOCK_LINK;
    for (struct block_info block = { .id = cookie };
         core_block_after(tree->core, block.id, &block);)
        if (is_all || block.site == folder->object.id)
            return entry_give(entry, block.id, path_of(node, OBJECT_BLOCK, block.id), "%" PRIu32,
                              block.id);
    return false;
}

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

static bool running_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                          struct dir_entry *entry)
{
    struct running_search search = { .after = cookie, .least = UINT64_MAX };
    core_worker_attempts(tree->core, folder->object.id, consider_attempt, &search);
    struct job_info job;
    struct task_info task;
    if (search.least == UINT64_MAX || !core_run(tree->core, search.found.run, &job) ||
        !core_task(tree->core, job.run, search.found.task, &task))
        return false;
    struct tree_path path = { NODE_TASK_LINK,
                              .object = { OBJECT_TASK, job.id, search.found.task } };
    size_t len = job_folder_length(job.name);
    return entry_give(entry, search.least, path, "%.*s%s%s.%" PRId64, (int)len, job.name,
                      len ? ":" : "", job_own_name(job.name), task.index);
}

/* ---- by-state/ ---- */

static bool state_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                        struct dir_entry *entry)
{
    return cookie < STATE_COUNT &&
           entry_give(entry, cookie + 1, path_of(NODE_STATE, OBJECT_ROOT, cookie), "%s",
                      state_name(cookie));
}

/* ---- Where links lead ---- */

static void target_job(const struct service *service, const struct tree_path *link, struct buf *out)
{
    struct job_info job;
    if (core_job(service_core(service), link->object.id, &job))
        buf_printf(out, "%s../../jobs/%s", job_folder_length(job.name) ? "../" : "", job.name);
}

static void target_task(const struct service *service, const struct tree_path *link,
                        struct buf *out)
{
    const struct core *core = service_core(service);
    struct job_info job;
    struct task_info task;
    if (core_job(core, link->object.id, &job) && core_task(core, job.run, link->object.task, &task))
        buf_printf(out, "../../../jobs/%s/tasks/%" PRId64, job.name, task.index);
}

static void target_numbered(const struct service *service, const struct tree_path *link,
                            struct buf *out)
{
    buf_printf(out, "../../../%ss/%" PRIu32, object_kind_name(link->object.kind), link->object.id);
}

static void target_block_of_worker(const struct service *service, const struct tree_path *link,
                                   struct buf *out)
{
    struct worker_info worker;
    if (core_worker(service_core(service), link->object.id, &worker))
        buf_printf(out, "../../blocks/%" PRIu32, worker.block);
}

static void target_site_of_block(const struct service *service, const struct tree_path *link,
                                 struct buf *out)
{
    struct block_info block;
    if (core_block(service_core(service), link->object.id, &block))
        buf_printf(out, "../../sites/%s", block.site_name);
}

/* ---- The table ---- */

#define IN(folder) (UINT32_C(1) << NODE_##folder)
#define IN_RUN (IN(JOB) | IN(PREVIOUS))
#define IN_WORK (IN_RUN | IN(TASK))
#define IN_OBJECT (IN_WORK | IN(WORKER) | IN(BLOCK) | IN(SITE))
#define IN_ANY (IN_OBJECT | IN(ROOT))

static const struct tree_node nodes[] = {
    [NODE_ROOT] = { .type = TYPE_FOLDER },
    [NODE_JOBS] = { "jobs", IN(ROOT), TYPE_FOLDER, .listing = { jobs_entry_after, jobs_find } },
    [NODE_JOB] = { .type = TYPE_FOLDER },
    [NODE_PREVIOUS] = { "previous", IN(JOB), .type = TYPE_FOLDER },
    [NODE_TASKS] = { "tasks", IN_RUN, TYPE_FOLDER, .listing = { task_after, task_find } },
    [NODE_TASK] = { .type = TYPE_FOLDER },
    [NODE_ATTEMPTS] = { "attempts", IN(TASK), TYPE_FOLDER,
                        .listing = { attempt_after, find_numbered } },
    [NODE_ATTEMPT] = { .type = TYPE_FOLDER },
    [NODE_WORKERS] = { "workers", IN(ROOT), TYPE_FOLDER,
                       .listing = { worker_after, find_numbered } },
    [NODE_WORKER] = { .type = TYPE_FOLDER },
    [NODE_RUNNING] = { "running", IN(WORKER), TYPE_FOLDER,
                       .listing = { running_after, find_by_listing } },
    [NODE_BLOCKS] = { "blocks", IN(ROOT), TYPE_FOLDER, .listing = { block_after, find_numbered } },
    [NODE_BLOCK] = { .type = TYPE_FOLDER },
    [NODE_BLOCK_WORKERS] = { "workers", IN(BLOCK), TYPE_FOLDER,
                             .listing = { worker_after, find_numbered } },
    [NODE_SITES] = { "sites", IN(ROOT), TYPE_FOLDER, .listing = { inbox_entry_after, inbox_find } },
    [NODE_SITE] = { .type = TYPE_FOLDER },
    [NODE_SITE_BLOCKS] = { "blocks", IN(SITE), TYPE_FOLDER,
                           .listing = { block_after, find_numbered } },
    [NODE_BY_STATE] = { "by-state", IN(ROOT), TYPE_FOLDER,
                        .listing = { state_after, find_by_listing } },
    [NODE_STATE] = { .type = TYPE_FOLDER, .listing = { state_entry_after, state_entry_find } },
    [NODE_JOB_FILE] = { .type = TYPE_SOURCE, .view = VIEW_SOURCE },
    [NODE_SITE_FILE] = { .type = TYPE_SOURCE, .view = VIEW_SOURCE },
    [NODE_JOB_LINK] = { .type = TYPE_LINK, .target = target_job },
    [NODE_TASK_LINK] = { .type = TYPE_LINK, .target = target_task },
    [NODE_WORKER_LINK] = { .type = TYPE_LINK, .target = target_numbered },
    [NODE_BLOCK_LINK] = { .type = TYPE_LINK, .target = target_numbered },
    [NODE_FAILED] = { "failed", IN_RUN, TYPE_FOLDER, .listing = { failed_after, failed_find } },
    [NODE_FAILED_LINK] = { .type = TYPE_LINK, .target = failed_target },
    [NODE_FOLDER] = { .type = TYPE_FOLDER, .listing = { folder_job_entry_after, jobs_find } },
    [NODE_STATE_FOLDER] = { .type = TYPE_FOLDER,
                            .listing = { state_entry_after, state_entry_find } },
    { "block", IN(WORKER), TYPE_LINK, .target = target_block_of_worker },
    { "site", IN(BLOCK), TYPE_LINK, .target = target_site_of_block },
    { "README", IN(ROOT), TYPE_VIEW, .view = VIEW_README },
    { "state", IN_OBJECT, TYPE_VIEW, .view = VIEW_STATE },
    { "status", IN_ANY | IN(FOLDER) | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STATUS },
    { "status.json", IN_ANY | IN(FOLDER), TYPE_VIEW, .view = VIEW_STATUS_JSON },
    { "why", IN_OBJECT, TYPE_VIEW, .view = VIEW_WHY },
    { "errors", IN(ROOT), TYPE_VIEW, .view = VIEW_ERRORS },
    { "events", IN_ANY, TYPE_VIEW, .view = VIEW_EVENTS },
    { "report.html", IN(ROOT), TYPE_VIEW, .view = VIEW_REPORT_HTML },
    { "usage.tsv", IN(ROOT) | IN(FOLDER), TYPE_VIEW, .view = VIEW_USAGE_TSV },
    { "stdout", IN_WORK | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STDOUT },
    { "stderr", IN_WORK | IN(ATTEMPT), TYPE_VIEW, .view = VIEW_STDERR },
    { "exit", IN_WORK, TYPE_VIEW, .view = VIEW_EXIT },
    { "env", IN_WORK, TYPE_VIEW, .view = VIEW_ENV },
    { "tasks.tsv", IN_WORK, TYPE_VIEW, .view = VIEW_TASKS_TSV },
    { "results.tsv", IN_WORK, TYPE_VIEW, .view = VIEW_RESULTS_TSV },
    { "log", IN(WORKER) | IN(BLOCK), TYPE_VIEW, .view = VIEW_LOG },
    { "script", IN(BLOCK), TYPE_VIEW, .view = VIEW_SCRIPT },
    { "plan", IN(SITE), TYPE_VIEW, .view = VIEW_PLAN },
    { "join", IN(SITE), TYPE_VIEW, .view = VIEW_JOIN },
    { "ctl", IN_ANY | IN(FOLDER), TYPE_CTL, .view = VIEW_CTL },
    { "wait", IN(ROOT) | IN(FOLDER) | IN_WORK, .type = TYPE_WAIT },
};
_Static_assert(COUNT_OF(nodes) <= 1 << NODE_BITS, "every node needs inode numbers");

const struct tree_node *path_node(const struct tree_path *path)
{
    return &nodes[path->node];
}

static bool describe_job(const struct core *core, const struct tree_path *path,
                         struct path_info *info)
{
    struct job_info job;
    if (!core_job(core, path->object.id, &job))
        return false;
    if (path->is_previous && !(job.previous && core_run(core, job.previous, &job)))
        return false;
    info->subject.run = job.run;
    info->changed_ms = MAX(job.submitted_ms, MAX(job.started_ms, job.ended_ms));
    info->file = job.file;
    if (path->object.kind == OBJECT_JOB)
        return true;
    struct task_info task;
    return core_task(core, job.run, path->object.task, &task) && path->attempt <= task.attempts;
}

bool path_describe(const struct service *service, const struct tree_path *path,
                   struct path_info *info)
{
    const struct core *core = service_core(service);
    uint32_t id = path->object.id;
    *info = (struct path_info){
        .subject = { .kind = path->object.kind,
                     .id = id,
                     .task = path->object.task,
                     .attempt = path->attempt },
    };
    struct worker_info worker;
    struct block_info block;
    struct site_info site;
    struct folder_info folder;
    switch (path->object.kind) {
    case OBJECT_ROOT:
        break;
    case OBJECT_FOLDER:
        return core_folder(core, id, &folder);
    case OBJECT_JOB:
    case OBJECT_TASK:
        return describe_job(core, path, info);
    case OBJECT_WORKER:
        if (!core_worker(core, id, &worker))
            return false;
        info->changed_ms = MAX(worker.joined_ms, worker.lost_ms);
        break;
    case OBJECT_BLOCK:
        if (!core_block(core, id, &block))
            return false;
        info->changed_ms = MAX(block.requested_ms, MAX(block.started_ms, block.ended_ms));
        break;
    case OBJECT_SITE:
        if (!core_site(core, service_now_ms(service), id, &site) || site.is_removed)
            return false;
        info->file = site.file;
        break;
    }
    return true;
}

static bool fixed_child(struct tree *tree, const struct tree_path *folder, enum node_id node,
                        struct tree_path *path)
{
    if (!(nodes[node].in & UINT32_C(1) << folder->node))
        return false;
    if (folder->is_previous && nodes[node].type == TYPE_CTL)
        return false;
    *path = *folder;
    path->node = node;
    if (node != NODE_PREVIOUS)
        return true;
    path->is_previous = true;
    struct path_info info;
    return path_describe(tree->service, path, &info);
}

/* Only a folder of jobs has both fixed entries and a listing. */
static bool folder_has_fixed(const struct tree_path *folder)
{
    return !path_node(folder)->listing.after || folder->node == NODE_FOLDER;
}

bool folder_find_fixed(struct tree *tree, const struct tree_path *folder, const char *name,
                       struct tree_path *path)
{
    for (size_t node = 0; node < COUNT_OF(nodes) && folder_has_fixed(folder); node++)
        if (nodes[node].name && strcmp(nodes[node].name, name) == 0 &&
            fixed_child(tree, folder, node, path))
            return true;
    return false;
}

bool folder_find(struct tree *tree, const struct tree_path *folder, const char *name,
                 struct tree_path *path)
{
    const struct listing *listing = &path_node(folder)->listing;
    return folder_find_fixed(tree, folder, name, path) ||
           (listing->find && listing->find(tree, folder, name, path));
}

bool folder_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                        struct dir_entry *entry)
{
    uint64_t fixed_cookies = folder_has_fixed(folder) ? COUNT_OF(nodes) : 0;
    /* `wait` is not listed, so that grep -r, tar and cat * never hang. */
    struct tree_path path;
    for (uint64_t node = cookie + 1; node < fixed_cookies; node++)
        if (nodes[node].type != TYPE_WAIT && fixed_child(tree, folder, node, &path))
            return entry_give(entry, node, path, "%s", nodes[node].name);
    const struct listing *listing = &path_node(folder)->listing;
    if (!listing->after ||
        !listing->after(tree, folder, MAX(cookie, fixed_cookies) - fixed_cookies, entry))
        return false;
    entry->cookie += fixed_cookies;
    return true;
}
