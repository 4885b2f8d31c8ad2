/*
 * The tasks of ended arrays, as they are kept: their files here in memory, and their names,
 * attributes and content by the keeper. All that is kept of a job is one edition, which is dropped
 * whole when the job changes. Each entry notes whether the keeper has it, and must then be told.
 */
#include "fs/tree/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#define LEAST_TASKS 16
#define MAX_EDITIONS 8 /* each is reviewed at each commit */
#define MAX_KEPT_BYTES (32 * MIB)
#define MAX_FILLED_BYTES (64 * KIB)
#define EXPIRY_CHECK_MS MINUTE_MS

struct kept_entry {
    uint64_t inode; /* frozen, unless it is a folder */
    struct edition *edition;
    struct snapshot *snapshot; /* NULL for a folder */
    size_t bytes;
    uint64_t promised_ms; /* when the keeper was last given it, or 0 */
    uint64_t lookups;     /* that the keeper has not forgotten */
    bool is_used;
    bool is_filled; /* the keeper has been given its content, or its listing */
    TAILQ_ENTRY(kept_entry) in_edition;
    UT_hash_handle hh;
};

/* ---- Dropping ---- */

static void entry_drop(struct tree *tree, struct kept_entry *entry)
{
    if (entry->promised_ms)
        promise_withdraw(tree, entry->inode, entry->lookups ? entry->promised_ms : 0);
    tree->kept.bytes -= entry->bytes;
    TAILQ_REMOVE(&entry->edition->entries, entry, in_edition);
    assert(tree->kept.entries);
    HASH_DEL(tree->kept.entries, entry);
    snapshot_drop(entry->snapshot);
    free(entry);
}

static void edition_drop(struct tree *tree, struct edition *edition)
{
    struct kept_entry *entry, *next;
    TAILQ_FOREACH_SAFE(entry, &edition->entries, in_edition, next)
        entry_drop(tree, entry);
    TAILQ_REMOVE(&tree->kept.editions, edition, by_use);
    tree->kept.edition_count--;
    free(edition);
    promises_follow_up(tree);
}

static void make_room(struct tree *tree, size_t bytes)
{
    struct edition *edition;
    TAILQ_FOREACH(edition, &tree->kept.editions, by_use) {
        struct kept_entry *entry = TAILQ_FIRST(&edition->entries), *next;
        for (; entry && tree->kept.bytes + bytes > MAX_KEPT_BYTES; entry = next) {
            next = TAILQ_NEXT(entry, in_edition);
            entry_drop(tree, entry);
        }
    }
    promises_follow_up(tree);
}

void kept_drop(struct tree *tree, struct object object)
{
    bool is_of_one = object.kind == OBJECT_JOB || object.kind == OBJECT_TASK;
    struct edition *edition, *next;
    TAILQ_FOREACH_SAFE(edition, &tree->kept.editions, by_use, next)
        if (!is_of_one || edition->job == object.id)
            edition_drop(tree, edition);
}

static void on_expiry_check(uv_timer_t *timer)
{
    struct tree *tree = CONTAINER_OF(timer, struct tree, kept.timer);
    struct edition *edition, *next;
    TAILQ_FOREACH_SAFE(edition, &tree->kept.editions, by_use, next)
        if (uv_now(tree->loop) > edition->used_ms + KEPT_MS)
            edition_drop(tree, edition);
    if (!tree->kept.edition_count)
        uv_timer_stop(timer);
}

void kept_open(struct tree *tree)
{
    TAILQ_INIT(&tree->kept.editions);
    uv_timer_init(tree->loop, &tree->kept.timer);
}

void kept_close(struct tree *tree)
{
    kept_drop(tree, (struct object){ .kind = OBJECT_ROOT });
    uv_close((uv_handle_t *)&tree->kept.timer, NULL);
}

/* ---- Whether a job has changed ---- */

static bool job_may_be_kept(const struct job_info *job)
{
    return state_is_ended(job->state) && !job->is_being_written && job->task_count >= LEAST_TASKS;
}

/* Times are shown by the wall clock, which can step without any event. */
static uint64_t wall_lead_ms(const struct tree *tree)
{
    return (uint64_t)service_wall_ms(tree->service, 1);
}

/*
 * Covers all that its tasks' files show, but for what a verb sets. A `why` may speak of sites,
 * other jobs and damage, and does so alike for each task that is not cancelled for a dependency.
 */
static uint64_t job_stamp(const struct tree *tree, const struct job_info *job)
{
    const uint64_t numbers[] = { job->run,        job->version, job->epoch,    job->list_digest,
                                 job->task_count, job->dropped, job->ended_ms, wall_lead_ms(tree) };
    struct buf facts = { 0 };
    buf_add(&facts, numbers, sizeof numbers);
    buf_puts(&facts, job->parent ?: "");
    core_explain_job(tree->core, service_now_ms(tree->service), job->run,
                     job->first_failed == ALL_TASKS ? 0 : job->first_failed, &facts);
    uint64_t stamp = XXH3_64bits(facts.data, facts.len);
    buf_free(&facts);
    return stamp;
}

void kept_review_anew(struct tree *tree)
{
    struct edition *edition, *next;
    struct job_info job;
    TAILQ_FOREACH_SAFE(edition, &tree->kept.editions, by_use, next)
        if (!core_job(tree->core, edition->job, &job) || !job_may_be_kept(&job) ||
            job_stamp(tree, &job) != edition->stamp)
            edition_drop(tree, edition);
}

void kept_review(struct tree *tree)
{
    if (!tree->kept.edition_count)
        return;
    struct summary summary;
    core_summary(tree->core, &summary);
    uint64_t moment = summary.version + (wall_lead_ms(tree) << 32);
    if (moment != tree->kept.moment)
        kept_review_anew(tree);
    tree->kept.moment = moment;
}

/* ---- Editions ---- */

static struct edition *edition_find(const struct tree *tree, uint32_t job)
{
    struct edition *edition;
    TAILQ_FOREACH_REVERSE(edition, &tree->kept.editions, editions, by_use)
        if (edition->job == job)
            break;
    return edition;
}

bool job_is_large(const struct tree *tree, uint32_t id)
{
    struct job_info job;
    return core_job(tree->core, id, &job) && job.task_count >= LEAST_TASKS;
}

uint32_t edition_job(const struct tree *tree, uint32_t number)
{
    uint32_t age = (tree->kept.last_number - number) % (1U << ID_BITS);
    return age < KNOWN_EDITIONS ? tree->kept.jobs[number % KNOWN_EDITIONS] : 0;
}

static struct edition *edition_new(struct tree *tree, const struct job_info *job)
{
    struct kept *kept = &tree->kept;
    if (kept->edition_count == MAX_EDITIONS)
        edition_drop(tree, TAILQ_FIRST(&kept->editions));
    kept->last_number = (kept->last_number + 1) % (1U << ID_BITS);
    kept->jobs[kept->last_number % KNOWN_EDITIONS] = job->id;
    struct edition *edition = xmalloc(sizeof *edition);
    *edition =
        (struct edition){ kept->last_number, job->id, job->run, .stamp = job_stamp(tree, job) };
    TAILQ_INIT(&edition->entries);
    kept->edition_count++;
    if (!uv_is_active((uv_handle_t *)&kept->timer))
        uv_timer_start(&kept->timer, on_expiry_check, EXPIRY_CHECK_MS, EXPIRY_CHECK_MS);
    return edition;
}

static bool path_may_be_kept(const struct tree_path *path)
{
    return path_is_in_task(path) && !path->is_previous && path_node(path)->type != TYPE_WAIT &&
           frozen_inode_of(path, 0);
}

struct edition *edition_of(struct tree *tree, const struct tree_path *path)
{
    if (!path_may_be_kept(path))
        return NULL;
    kept_review(tree);
    struct edition *edition = edition_find(tree, path->object.id);
    struct job_info job;
    if (edition)
        TAILQ_REMOVE(&tree->kept.editions, edition, by_use);
    else if (core_job(tree->core, path->object.id, &job) && job_may_be_kept(&job))
        edition = edition_new(tree, &job);
    else
        return NULL;
    TAILQ_INSERT_TAIL(&tree->kept.editions, edition, by_use);
    edition->used_ms = uv_now(tree->loop);
    return edition;
}

/* ---- Entries ---- */

static uint64_t kept_inode(const struct edition *edition, const struct tree_path *path)
{
    return path_node(path)->type == TYPE_FOLDER ? inode_of(path)
                                                : frozen_inode_of(path, edition->number);
}

static struct kept_entry *entry_find(const struct tree *tree, uint64_t inode)
{
    struct kept_entry *entry;
    HASH_FIND(hh, tree->kept.entries, &inode, sizeof inode, entry);
    return entry;
}

bool kept_has(const struct tree *tree, const struct edition *edition, const struct tree_path *path)
{
    return entry_find(tree, kept_inode(edition, path));
}

struct kept_entry *kept_add(struct tree *tree, struct edition *edition,
                            const struct tree_path *path, struct snapshot *snapshot, size_t bytes)
{
    struct kept_entry *entry = xmalloc(sizeof *entry);
    *entry = (struct kept_entry){ kept_inode(edition, path), edition, snapshot,
                                  .bytes = bytes + sizeof *entry };
    if (tree->kept.bytes + entry->bytes > MAX_KEPT_BYTES)
        make_room(tree, entry->bytes);
    tree->kept.bytes += entry->bytes;
    TAILQ_INSERT_TAIL(&edition->entries, entry, in_edition);
    HASH_ADD(hh, tree->kept.entries, inode, sizeof entry->inode, entry);
    return entry;
}

/* A folder needs no fetching, and so is kept from its first use. */
static struct kept_entry *entry_use(struct tree *tree, const struct tree_path *path)
{
    struct edition *edition = edition_of(tree, path);
    if (!edition)
        return NULL;
    struct path_info info;
    struct kept_entry *entry = entry_find(tree, kept_inode(edition, path));
    if (!entry && path_node(path)->type == TYPE_FOLDER && path_describe(tree->service, path, &info))
        entry = kept_add(tree, edition, path, NULL, 0);
    if (entry && !entry->is_used) {
        entry->is_used = true;
        edition->ahead[path->attempt > 0][path->node].used++;
    }
    return entry;
}

struct snapshot *kept_snapshot(struct tree *tree, const struct tree_path *path, uint64_t inode)
{
    struct kept_entry *entry = entry_use(tree, path);
    return entry && (!inode_is_frozen(inode) || entry->inode == inode) ? entry->snapshot : NULL;
}

/* ---- What the keeper is given ---- */

static struct kept_entry *entry_to_keep(struct tree *tree, const struct tree_path *path)
{
    return tree->promises.outdate ? entry_use(tree, path) : NULL;
}

static void entry_promise(struct tree *tree, struct kept_entry *entry, const struct tree_path *path,
                          struct stat *attributes)
{
    entry->promised_ms = uv_now(tree->loop);
    if (entry->snapshot)
        *attributes = view_attributes(tree, path, entry->snapshot);
    else
        path_attributes(tree, path, attributes);
}

uint64_t tree_keep_name(struct tree *tree, uint64_t inode, struct stat *attributes)
{
    if (inode_is_hashed(inode))
        return 0;
    struct tree_path path = inode_path(tree, inode);
    struct kept_entry *entry = entry_to_keep(tree, &path);
    if (!entry)
        return 0;
    entry->lookups++;
    entry_promise(tree, entry, &path, attributes);
    return entry->inode;
}

bool tree_keep_attributes(struct tree *tree, uint64_t inode, struct stat *attributes)
{
    struct tree_path path = inode_path(tree, inode);
    struct kept_entry *entry = entry_to_keep(tree, &path);
    if (!entry || entry->inode != inode)
        return false;
    entry_promise(tree, entry, &path, attributes);
    return true;
}

bool tree_keep_listing(struct tree *tree, uint64_t inode, bool *is_current)
{
    struct tree_path path = inode_path(tree, inode);
    struct kept_entry *entry = entry_to_keep(tree, &path);
    if (!entry)
        return false;
    *is_current = entry->is_filled;
    entry->is_filled = true;
    return true;
}

static bool handle_is_alone(const struct handle *handle)
{
    const struct handle *other;
    LIST_FOREACH(other, &handle->tree->handles, link)
        if (other != handle && other->inode == handle->inode)
            return false;
    return true;
}

bool tree_keep_content(struct handle *handle, uint64_t *inode, struct bytes *lacking)
{
    struct kept_entry *entry = entry_find(handle->tree, *inode = handle->inode);
    if (!entry || entry->snapshot != handle_snapshot(handle) ||
        !snapshot_text(entry->snapshot, lacking))
        return false;
    if (entry->is_filled || lacking->len > MAX_FILLED_BYTES || !handle_is_alone(handle))
        lacking->len = 0;
    entry->is_filled = true;
    return true;
}

/* A folder's count may include lookups of an earlier edition. */
void kept_forget(struct tree *tree, uint64_t inode, uint64_t times)
{
    struct kept_entry *entry = entry_find(tree, inode);
    if (!entry)
        return;
    entry->lookups -= MIN(entry->lookups, times);
    entry->is_filled &= entry->lookups > 0;
}
