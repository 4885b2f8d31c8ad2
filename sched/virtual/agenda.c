/* What is yet to happen in a virtual world, soonest first. */
#include "sched/virtual/agenda.h"

#define CHILDREN 4 /* a large heap outgrows the cache, and each level is a miss */

static bool comes_before(const struct happening *a, const struct happening *b)
{
    if (a->at_ms != b->at_ms)
        return a->at_ms < b->at_ms;
    return a->kind != b->kind ? a->kind < b->kind : a->id < b->id;
}

void agenda_add(struct agenda *agenda, struct happening happening)
{
    VEC_PUSH(agenda);
    size_t at = agenda->count - 1;
    for (; at && comes_before(&happening, &agenda->items[(at - 1) / CHILDREN]);
         at = (at - 1) / CHILDREN)
        agenda->items[at] = agenda->items[(at - 1) / CHILDREN];
    agenda->items[at] = happening;
}

int64_t agenda_next_ms(const struct agenda *agenda)
{
    return agenda->count ? agenda->items->at_ms : NEVER_MS;
}

struct happening agenda_take(struct agenda *agenda)
{
    struct happening *items = agenda->items;
    struct happening first = items[0], last = items[--agenda->count];
    size_t at = 0;
    for (size_t child = 1; child < agenda->count; at = child, child = CHILDREN * at + 1) {
        for (size_t other = child + 1, end = MIN(child + CHILDREN, agenda->count); other < end;
             other++)
            if (comes_before(&items[other], &items[child]))
                child = other;
        if (!comes_before(&items[child], &last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}
