/* What is yet to happen in a virtual cluster, soonest first. */
#include "sched/virtual/cluster.h"

#define CHILDREN 4 /* a large heap outgrows the cache, and each level is a miss */

static bool comes_before(const struct cluster_event *a, const struct cluster_event *b)
{
    if (a->at_ms != b->at_ms)
        return a->at_ms < b->at_ms;
    return a->kind != b->kind ? a->kind < b->kind : a->id < b->id;
}

void agenda_add(struct agenda *agenda, struct cluster_event event)
{
    VEC_PUSH(agenda);
    size_t at = agenda->count - 1;
    for (; at && comes_before(&event, &agenda->items[(at - 1) / CHILDREN]);
         at = (at - 1) / CHILDREN)
        agenda->items[at] = agenda->items[(at - 1) / CHILDREN];
    agenda->items[at] = event;
}

int64_t agenda_next_ms(const struct agenda *agenda)
{
    return agenda->count ? agenda->items->at_ms : NEVER_MS;
}

struct cluster_event agenda_take(struct agenda *agenda)
{
    struct cluster_event *items = agenda->items;
    struct cluster_event first = items[0], last = items[--agenda->count];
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
