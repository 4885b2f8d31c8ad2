/*
 * What the keeper has been promised, and the answers that wait until it is no longer believed.
 *
 * Attributes are withdrawn. A name cannot be, so the name of a job or a folder is lent for only a
 * moment, and only to a burst of lookups. A change that takes it away waits that moment out.
 */
#include "fs/tree/internal.h"
#include <stdio.h>
#include <stdlib.h>

#define WITHDRAWALS_A_TURN 4096
#define RETRY_MS 1

/* The keeper knows an inode only once its caller has had a cpu to take the answer. */
#define ARRIVAL_MS SECOND_MS

#define LEASE_MS 10
#define LEASE_SLACK_MS 30     /* the kernel counts in ticks of up to 10 ms, and rounds up */
#define LOOKUPS_FOR_LEASE 200 /* so that the wait is no more than a few times what they took */

#define UNKEPT_FILE_MS SECOND_MS /* and then it is looked up again, and may be kept */

struct withdrawal {
    uint64_t inode, made_ms;
};

void tree_set_keeper(struct tree *tree, tree_outdate_fn *outdate, void *context)
{
    tree->promises.outdate = outdate;
    tree->promises.context = context;
}

/* ---- Names ---- */

static uint64_t precise_now_ms(void)
{
    return uv_hrtime() / MILLISECOND_NS;
}

static int64_t lease_grant(struct tree *tree, uint64_t folder, const char *name,
                           const struct tree_path *path)
{
    struct promises *promises = &tree->promises;
    size_t slot =
        2 * (size_t)path->object.id + (path->node == NODE_FOLDER); /* never that of its jobs */
    struct name_lease *lease = &promises->leases[slot % COUNT_OF(promises->leases)];
    uint64_t now_ms = precise_now_ms();
    if (lease->inode != inode_of(path) || !text_equal(lease->name, name)) {
        if (now_ms < lease->ends_ms)
            return 0;
        *lease = (struct name_lease){ .folder = folder, .inode = inode_of(path) };
        snprintf(lease->name, sizeof lease->name, "%s", name);
    }
    uint64_t burst_ms = lease->ends_ms ? LEASE_MS + LEASE_SLACK_MS : LEASE_MS;
    lease->lookups = now_ms <= lease->asked_ms + burst_ms ? lease->lookups + 1 : 1;
    lease->asked_ms = now_ms;
    if (lease->lookups < LOOKUPS_FOR_LEASE)
        return 0;
    promises->leases_end_ms = lease->ends_ms = now_ms + LEASE_MS + LEASE_SLACK_MS;
    return LEASE_MS;
}

int64_t tree_name_life_ms(struct tree *tree, uint64_t folder, const char *name, uint64_t inode,
                          bool is_fixed)
{
    struct tree_path path = inode_path(tree, inode);
    if (!tree->promises.outdate)
        return is_fixed ? FIXED_NAME_MS : 0;
    if (is_fixed)
        return path_is_in_task(&path) && job_is_large(tree, path.object.id) ? UNKEPT_FILE_MS
                                                                            : FIXED_NAME_MS;
    return path.node == NODE_JOB || path.node == NODE_FOLDER
               ? lease_grant(tree, folder, name, &path)
               : 0;
}

static bool lease_is_broken(struct tree *tree, const struct name_lease *lease)
{
    struct tree_path folder = inode_path(tree, lease->folder), path;
    return !folder_find(tree, &folder, lease->name, &path) || inode_of(&path) != lease->inode;
}

static bool leases_hold(struct tree *tree)
{
    struct promises *promises = &tree->promises;
    uint64_t now_ms = promises->leases_end_ms ? precise_now_ms() : 0;
    if (now_ms >= promises->leases_end_ms)
        promises->leases_end_ms = 0;
    for (size_t i = 0; i < COUNT_OF(promises->leases) && promises->leases_end_ms; i++)
        if (now_ms < promises->leases[i].ends_ms && lease_is_broken(tree, &promises->leases[i]))
            return false;
    return true;
}

/* ---- Attributes ---- */

static bool withdrawal_is_taken(const struct tree *tree, struct withdrawal withdrawal)
{
    return tree->promises.outdate(tree->promises.context, withdrawal.inode) ||
           uv_now(tree->loop) > withdrawal.made_ms + ARRIVAL_MS;
}

void promise_withdraw(struct tree *tree, uint64_t inode, uint64_t made_ms)
{
    if (tree->promises.outdate)
        *VEC_PUSH(&tree->promises.withdrawals) = (struct withdrawal){ inode, made_ms };
}

static void withdrawals_send(struct tree *tree)
{
    __auto_type due = &tree->promises.withdrawals;
    size_t end = due->count;
    due->count -= MIN(end, WITHDRAWALS_A_TURN);
    for (size_t i = due->count; i < end; i++)
        if (!withdrawal_is_taken(tree, due->items[i]))
            due->items[due->count++] = due->items[i];
}

/* ---- Answers ---- */

static bool all_is_shown(struct tree *tree)
{
    kept_review(tree);
    return !tree->promises.withdrawals.count && leases_hold(tree);
}

static void on_retry(uv_timer_t *timer)
{
    struct tree *tree = CONTAINER_OF(timer, struct tree, promises.timer);
    withdrawals_send(tree);
    if (!all_is_shown(tree))
        return;
    uv_timer_stop(timer);
    /* An answer may lead to a request that is held in its turn. */
    for (struct tree_request *req;
         (req = LIST_FIRST(&tree->promises.held)) && all_is_shown(tree);) {
        LIST_REMOVE(req, in_waiters);
        req->answer(req);
    }
    if (!LIST_EMPTY(&tree->promises.held))
        uv_timer_start(timer, on_retry, RETRY_MS, RETRY_MS);
}

static void retry_soon(struct tree *tree)
{
    if (!uv_is_active((uv_handle_t *)&tree->promises.timer))
        uv_timer_start(&tree->promises.timer, on_retry, RETRY_MS, RETRY_MS);
}

void promises_follow_up(struct tree *tree)
{
    withdrawals_send(tree);
    if (tree->promises.withdrawals.count)
        retry_soon(tree);
}

void answer_when_shown(struct tree_request *req, void (*answer)(struct tree_request *req))
{
    struct tree *tree = req->tree;
    if (all_is_shown(tree)) {
        answer(req);
        return;
    }
    req->answer = answer;
    LIST_INSERT_HEAD(&tree->promises.held, request_pending(req), in_waiters);
    retry_soon(tree);
}

void promises_open(struct tree *tree)
{
    uv_timer_init(tree->loop, &tree->promises.timer);
}

void promises_close(struct tree *tree)
{
    struct promises *promises = &tree->promises;
    free(promises->withdrawals.items);
    promises->withdrawals = (__typeof__(promises->withdrawals)){ 0 };
    promises->outdate = NULL;
    promises->leases_end_ms = 0;
    uv_close((uv_handle_t *)&promises->timer, NULL);
}
