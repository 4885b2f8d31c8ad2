/*
 * While many shapes are queued, those that are about alike form a band, so that the planner and
 * `why` need not look at each. A band's shapes have the same constraints and the same sites to hold
 * them, and sizes and lengths that are near each other. All that no site holds are in one band.
 *
 * A band is planned for as its envelope: a shape that no job has, with the tasks of them all and
 * the greatest of their needs. Matching knows nothing of bands.
 */
#include "sched/core/state/state.h"
#include "schema/records.h"

#define MANY_BANDS 512
#define MOST_COARSENESS 3

struct band {
    struct shape envelope;
    UT_hash_handle hh;
    struct buf key;
    RB_HEAD(members, shape) members;
    int most_cpus; /* these are of all the members that it has had */
    int64_t most_memory_bytes, most_walltime_ms, most_estimate_ms;
};

RB_PROTOTYPE(members, shape, band_node, shape_compare)
RB_GENERATE(members, shape, band_node, shape_compare)

/* One number for all amounts within a step. A doubling has two to the power of fineness steps. */
static int64_t step_of(int64_t amount, int fineness)
{
    return amount ? 1 + ((extent_level(amount) - 1) >> (23 - fineness)) : 0;
}

bool shape_has_holder(const struct shape *shape)
{
    return shape->holders.whole || shape->holders.trimmed;
}

/* The same for all shapes of a band. The caller frees it. */
struct buf band_key(const struct core *core, const struct shape *shape)
{
    struct buf text = { 0 };
    buf_add(&text, &shape->holders, sizeof shape->holders);
    if (!shape_has_holder(shape))
        return text;
    int fineness = 2 - (int)core->band_coarseness;
    struct shape_key key = shape->stored;
    key.policy =
        (struct policy){ .max_running = key.policy.max_running, .rerun = key.policy.rerun };
    key.needs.size.cpus = (int)step_of(key.needs.size.cpus, fineness);
    key.needs.size.memory_bytes = step_of(key.needs.size.memory_bytes, fineness);
    key.needs.walltime_ms = step_of(key.needs.walltime_ms, fineness - 1);
    key.estimate_ms = step_of(key.estimate_ms, fineness - 1);
    key.needs.ranks.memory_bytes = 0;
    memset(key.needs.ranges, 0, sizeof key.needs.ranges);
    shape_key_encode(&key, &text);
    return text;
}

static struct band *band_find(const struct core *core, const struct buf *key)
{
    struct band *band;
    HASH_FIND(hh, core->bands, key->data, key->len, band);
    return band;
}

/* These two go around a change of a member's first entry, which gives it its place. */
void band_add_member(struct shape *shape)
{
    if (shape->band)
        RB_INSERT(members, &shape->band->members, shape);
}

void band_remove_member(struct shape *shape)
{
    if (shape->band)
        RB_REMOVE(members, &shape->band->members, shape);
}

void band_count_tasks(const struct shape *shape, int64_t change)
{
    if (shape->band)
        shape->band->envelope.eligible += change;
}

static void shape_join(struct core *core, struct shape *shape)
{
    struct buf key = band_key(core, shape);
    struct band *band = band_find(core, &key);
    if (band) {
        buf_free(&key);
    } else {
        band = xcalloc(1, sizeof *band);
        band->key = key;
        HASH_ADD_KEYPTR(hh, core->bands, key.data, key.len, band);
    }
    band->most_cpus = MAX(band->most_cpus, shape->needs.size.cpus);
    band->most_memory_bytes = MAX(band->most_memory_bytes, shape->needs.size.memory_bytes);
    band->most_walltime_ms = MAX(band->most_walltime_ms, shape->needs.walltime_ms);
    band->most_estimate_ms = MAX(band->most_estimate_ms, shape->estimate_ms);
    shape->band = band;
    band_add_member(shape);
    band_count_tasks(shape, (int64_t)shape->eligible);
}

static void shape_leave(struct core *core, struct shape *shape)
{
    struct band *band = shape->band;
    if (!band)
        return;
    band_count_tasks(shape, -(int64_t)shape->eligible);
    band_remove_member(shape);
    shape->band = NULL;
    if (!RB_EMPTY(&band->members))
        return;
    shape_set_unlearned(core, &band->envelope, (struct first_request){ 0 });
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table has it */
    HASH_DEL(core->bands, band);
    buf_free(&band->key);
    free(band);
}

static void bands_dissolve(struct core *core)
{
    QUEUE_FOREACH(shape, core)
        shape_leave(core, shape);
}

/* The shape has come into the queue. */
void band_join(struct core *core, struct shape *shape)
{
    if (HASH_COUNT(core->bands) > MANY_BANDS && core->band_coarseness < MOST_COARSENESS) {
        bands_dissolve(core);
        core->band_coarseness++;
    }
    if (core->bands)
        shape_join(core, shape);
    else if (core->queued_shapes > MANY_SHAPES)
        QUEUE_FOREACH(each, core)
            shape_join(core, each);
}

/* Bands last until far fewer shapes are left, so that they do not come and go with each task. */
void band_leave(struct core *core, struct shape *shape)
{
    shape_leave(core, shape);
    if (core->bands && core->queued_shapes <= MANY_SHAPES / 8) {
        bands_dissolve(core);
        core->band_coarseness = 0;
    }
}

void shape_set_holders(struct core *core, struct shape *shape, struct holders holders)
{
    bool moves = shape->band && memcmp(&holders, &shape->holders, sizeof holders) != 0;
    shape->holders = holders;
    if (moves) {
        shape_leave(core, shape);
        shape_join(core, shape);
    }
}

/* To the needs of its first member, whose texts it borrows. */
void envelope_shrink(struct shape *envelope)
{
    const struct shape *first = envelope->first->shape;
    envelope->stored = first->stored;
    envelope->has_partition = first->has_partition;
    envelope->is_trimmed = first->is_trimmed;
    envelope->holders = first->holders;
}

static struct shape *band_envelope(struct band *band)
{
    struct shape *envelope = &band->envelope;
    envelope->first = RB_MIN(members, &band->members)->first;
    envelope_shrink(envelope);
    if (shape_has_holder(envelope)) {
        envelope->stored.needs.size.cpus = band->most_cpus;
        envelope->stored.needs.size.memory_bytes = band->most_memory_bytes;
        envelope->stored.needs.walltime_ms = band->most_walltime_ms;
        envelope->stored.estimate_ms = band->most_estimate_ms;
    }
    return envelope;
}

/* The envelope of the band that it is in or would be in, if there is one; else the shape itself. */
const struct shape *shape_planned_as(const struct core *core, const struct shape *shape)
{
    const struct band *band = shape->band;
    if (!band && core->bands && shape->key) {
        struct buf key = band_key(core, shape);
        band = band_find(core, &key);
        buf_free(&key);
    }
    return band ? &band->envelope : shape;
}

/* An envelope has the entries of each member in turn. */
struct queue_entry *shape_next_entry(const struct shape *shape, const struct queue_entry *entry)
{
    struct queue_entry *next = entry_next(entry);
    if (next || entry->shape == shape)
        return next;
    const struct shape *member = RB_NEXT(members, NULL, entry->shape);
    return member ? member->first : NULL;
}

static int outline_compare(const void *left, const void *right)
{
    const struct shape *a = *(struct shape *const *)left, *b = *(struct shape *const *)right;
    return shape_compare(a->first->shape, b->first->shape);
}

/*
 * The queue in order: its shapes, or if it has bands their envelopes, which hold until it changes.
 * Either way, `first` of each is a real entry. The caller frees the items.
 */
struct shapes queue_outline(const struct core *core)
{
    struct shapes outline = { 0 };
    for (struct band *band = core->bands; band; band = band->hh.next)
        *VEC_PUSH(&outline) = band_envelope(band);
    if (outline.count)
        qsort(outline.items, outline.count, sizeof(struct shape *), outline_compare);
    else
        QUEUE_FOREACH(shape, core)
            *VEC_PUSH(&outline) = shape;
    return outline;
}
