/*
 * The queue's shapes in order, as a tree that can be searched by what they need. Each subtree is
 * summed up by a few boxes, each of which bounds some of its shapes. A search skips a subtree if
 * none of its boxes could hold what it looks for, so it does not pay for shapes that do not fit.
 * One box would not do: of wide tasks with little memory and narrow ones with much, it would say
 * that some may be small in both.
 *
 * A change only marks the subtrees above it, and they are summed up again when a search needs them.
 */
#include "sched/core/state/state.h"

#define MAX_BOXES 4

struct subtree {
    struct shape_box boxes[MAX_BOXES + 1]; /* the last is for one that is about to be merged */
    int count;
    uint64_t eligible;
    int64_t longest_grace_ms;
};

/* It goes all the way up, since a rotation may put a fresh subtree above a marked one. */
static void subtrees_mark(struct shape *shape)
{
    for (; shape; shape = RB_PARENT(shape, node))
        shape->has_fresh_subtree = false;
}

#undef RB_AUGMENT
#define RB_AUGMENT(shape) subtrees_mark(shape)
RB_PROTOTYPE(queue, shape, node, shape_compare)
RB_GENERATE(queue, shape, node, shape_compare)

void queue_insert(struct core *core, struct shape *shape)
{
    shape->has_fresh_subtree = false;
    RB_INSERT(queue, &core->queue, shape);
}

void queue_erase(struct core *core, struct shape *shape)
{
    RB_REMOVE(queue, &core->queue, shape);
    free(shape->subtree);
    shape->subtree = NULL;
}

/* For a change of anything that its box or its count of tasks is made from. */
void index_note_change(struct shape *shape)
{
    if (shape->first)
        for (; shape && shape->has_fresh_subtree; shape = RB_PARENT(shape, node))
            shape->has_fresh_subtree = false;
}

struct shape *queue_first(const struct core *core)
{
    return RB_MIN(queue, (struct queue *)&core->queue);
}

struct shape *queue_next(const struct shape *shape)
{
    return RB_NEXT(queue, NULL, (struct shape *)shape);
}

/* ---- Boxes ---- */

#define LEVELS_A_DOUBLING (1 << 23)

/* It never falls as the amount grows, and is about its logarithm: the bits of a float. */
int32_t extent_level(int64_t amount)
{
    union {
        float amount;
        int32_t bits;
    } level = { (float)MAX(amount, 0) };
    return level.bits;
}

enum extent extent_of_resource(const char *name)
{
    unsigned hash;
    HASH_VALUE(name, strlen(name), hash);
    return EXTENT_NAMED + hash % (EXTENT_COUNT - EXTENT_NAMED);
}

int64_t shape_waiting_since_ms(const struct shape *shape)
{
    return MAX(shape->first->since_ms, shape->last_start_ms);
}

/* Its times are the least that shape_need_ms could give, but for trimming. */
static struct extents shape_extents(const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    int64_t amounts[EXTENT_COUNT] = {
        [EXTENT_CPUS] = needs->size.cpus,
        [EXTENT_WHOLE_NODE] = needs->is_whole_node,
        [EXTENT_GPU_PARTS] = needs->size.gpus * (int64_t)(needs->gpu_parts ?: GPU_PARTS),
        [EXTENT_NODES] = needs->nodes,
        [EXTENT_MEMORY] = needs->size.memory_bytes,
    };
    if (needs->walltime_ms && !needs->checkpoint_ms) {
        amounts[EXTENT_WALLTIME] = MIN(needs->walltime_ms, shape->guess_ms ?: NEVER_MS);
    } else if (!needs->checkpoint_ms) {
        amounts[EXTENT_GUESS] = MAX(shape->estimate_ms, shape->guess_ms);
        amounts[EXTENT_DEFAULT_TIME] = !amounts[EXTENT_GUESS];
    }
    VEC_FOREACH(named, &needs->resources) {
        int64_t *amount = &amounts[extent_of_resource(named->name)];
        *amount = MAX(*amount, named->value);
    }
    struct extents extents;
    for (int i = 0; i < EXTENT_COUNT; i++)
        extents.levels[i] = extent_level(amounts[i]);
    return extents;
}

static struct shape_box shape_box(const struct shape *shape)
{
    struct extents extents = shape_extents(shape);
    return (struct shape_box){ .least = extents,
                               .most = extents,
                               .misfits = shape->misfits,
                               .waiting_since_ms = shape_waiting_since_ms(shape),
                               .sequence = shape->sequence,
                               .priority = shape->policy.priority,
                               .has_nested = shape->needs.depth };
}

static void box_merge(struct shape_box *restrict box, const struct shape_box *restrict other)
{
    for (int i = 0; i < EXTENT_COUNT; i++) {
        box->least.levels[i] = MIN(box->least.levels[i], other->least.levels[i]);
        box->most.levels[i] = MAX(box->most.levels[i], other->most.levels[i]);
    }
    for (size_t i = 0; i < COUNT_OF(box->misfits.words); i++)
        box->misfits.words[i] &= other->misfits.words[i];
    box->waiting_since_ms = MIN(box->waiting_since_ms, other->waiting_since_ms);
    box->sequence = MAX(box->sequence, other->sequence);
    box->priority = MAX(box->priority, other->priority);
    box->has_nested |= other->has_nested;
}

#define FAR (16 * LEVELS_A_DOUBLING)

/* How much a search would lose by one box for both. Nothing matters more than who may run them. */
static int32_t box_distance(const struct shape_box *a, const struct shape_box *b)
{
    /* Sizes and times are spread far wider than counts are. */
    static const int32_t fars[EXTENT_COUNT] = {
        [EXTENT_CPUS] = FAR,  [EXTENT_WHOLE_NODE] = FAR,       [EXTENT_GPU_PARTS] = FAR,
        [EXTENT_NODES] = FAR, [EXTENT_DEFAULT_TIME] = FAR / 4,
    };
    int32_t distance = 0;
    for (int i = 0; i < EXTENT_COUNT; i++) {
        int32_t apart = abs(a->least.levels[i] - b->least.levels[i]);
        distance += (MIN(apart, FAR) + (apart ? fars[i] : 0)) / EXTENT_COUNT / 2;
    }
    return memcmp(&a->misfits, &b->misfits, sizeof a->misfits) ? distance + FAR : distance;
}

/* A quarter of a doubling, in one size or time. */
#define NEAR (LEVELS_A_DOUBLING / 4 / EXTENT_COUNT / 2)

static void subtree_add_box(struct subtree *subtree, const struct shape_box *box)
{
    struct shape_box *boxes = subtree->boxes;
    boxes[subtree->count++] = *box;
    int32_t least = INT32_MAX;
    int kept = 0, merged = 0, last = subtree->count - 1;
    for (int j = last; j >= (last < MAX_BOXES ? last : 1) && least > NEAR; j--) {
        for (int i = 0; i < j && least > NEAR; i++) {
            int32_t distance = box_distance(&boxes[i], &boxes[j]);
            if (distance < least) {
                least = distance;
                kept = i;
                merged = j;
            }
        }
    }
    if (last < MAX_BOXES && least > NEAR)
        return;
    box_merge(&boxes[kept], &boxes[merged]);
    if (merged != --subtree->count)
        boxes[merged] = boxes[last];
}

/* What it changes is only a cache. The tree's height bounds the recursion. */
static const struct subtree *subtree_of(const struct shape *top)
{
    struct shape *shape = (struct shape *)top;
    if (shape->has_fresh_subtree)
        return shape->subtree;
    struct subtree *subtree = shape->subtree = shape->subtree ?: xmalloc(sizeof *subtree);
    subtree->boxes[0] = shape_box(shape);
    subtree->count = 1;
    subtree->eligible = shape->eligible;
    subtree->longest_grace_ms = shape->grace_ms;
    const struct shape *children[] = { RB_LEFT(shape, node), RB_RIGHT(shape, node) };
    for (size_t side = 0; side < COUNT_OF(children); side++) {
        if (!children[side])
            continue;
        const struct subtree *below = subtree_of(children[side]);
        for (int i = 0; i < below->count; i++)
            subtree_add_box(subtree, &below->boxes[i]);
        subtree->eligible += below->eligible;
        subtree->longest_grace_ms = MAX(subtree->longest_grace_ms, below->longest_grace_ms);
    }
    shape->has_fresh_subtree = true;
    return subtree;
}

/* ---- Searching ---- */

static bool shape_passes(const struct shape *shape, box_test_fn *test, const void *argument)
{
    struct shape_box box = shape_box(shape);
    return test(&box, argument);
}

static struct shape *subtree_search(struct shape *top, box_test_fn *test, const void *argument)
{
    const struct subtree *subtree = top ? subtree_of(top) : NULL;
    bool may_have = false;
    for (int i = 0; subtree && i < subtree->count && !may_have; i++)
        may_have = test(&subtree->boxes[i], argument);
    if (!may_have)
        return NULL;
    struct shape *found = subtree_search(RB_LEFT(top, node), test, argument);
    if (found)
        return found;
    return shape_passes(top, test, argument) ? top
                                             : subtree_search(RB_RIGHT(top, node), test, argument);
}

/*
 * The first shape whose own box passes the test, after a queued one or with NULL from the front.
 * A box must pass if one within it would.
 */
struct shape *queue_search(const struct core *core, const struct shape *after, box_test_fn *test,
                           const void *argument)
{
    if (!after)
        return subtree_search(RB_ROOT(&core->queue), test, argument);
    for (;;) {
        struct shape *found = subtree_search(RB_RIGHT(after, node), test, argument);
        if (found)
            return found;
        struct shape *parent = RB_PARENT(after, node);
        for (; parent && RB_RIGHT(parent, node) == after; parent = RB_PARENT(parent, node))
            after = parent;
        if (!parent || shape_passes(parent, test, argument))
            return parent;
        after = parent;
    }
}

int64_t queue_longest_grace_ms(const struct core *core)
{
    return RB_EMPTY(&core->queue) ? 0 : subtree_of(RB_ROOT(&core->queue))->longest_grace_ms;
}

static uint64_t left_eligible(const struct shape *shape)
{
    return RB_LEFT(shape, node) ? subtree_of(RB_LEFT(shape, node))->eligible : 0;
}

/* Of the shapes that come before a queued one. */
uint64_t queue_tasks_before(const struct shape *shape)
{
    uint64_t tasks = left_eligible(shape);
    for (const struct shape *parent; (parent = RB_PARENT(shape, node)); shape = parent)
        if (RB_RIGHT(parent, node) == shape)
            tasks += left_eligible(parent) + parent->eligible;
    return tasks;
}
