/* Objects in order of id, for lookups and for listings that resume. */
#include "sched/core/parts.h"

static int entry_compare(const struct entry *a, const struct entry *b)
{
    return COMPARE(a->id, b->id);
}

RB_GENERATE(entries, entry, node, entry_compare)

void entry_add(struct entries *entries, struct entry *entry)
{
    RB_INSERT(entries, entries, entry);
}

void entry_remove(struct entries *entries, struct entry *entry)
{
    RB_REMOVE(entries, entries, entry);
}

void *entry_find(const struct entries *entries, uint32_t id)
{
    return RB_FIND(entries, (struct entries *)entries, &(struct entry){ .id = id });
}

void *entry_after(const struct entries *entries, uint32_t id)
{
    if (id == UINT32_MAX)
        return NULL;
    return RB_NFIND(entries, (struct entries *)entries, &(struct entry){ .id = id + 1 });
}

void *entry_next(const struct entry *entry)
{
    return RB_NEXT(entries, NULL, (struct entry *)entry);
}
