/* Divides an order's nodes among blocks of varied size, so that small ones can backfill. */
#include "sched/core/order.h"

#include <math.h>

/* Each order has the fewest blocks that hold it; `spread` adds up to one for each halving. */
void orders_spread(struct site_plan *plan)
{
    VEC_FOREACH(order, &plan->orders) {
        int units = order->nodes / order->unit_nodes, widest = howmany(units, order->blocks);
        int more = MIN((int)(order->target.queue->spread * log2(widest)), units - order->blocks);
        if (more > 0)
            order->blocks += MIN(more, allowance_of(plan, &order->target, NULL).blocks);
    }
}

/* The nodes of the largest block still to make: each is 1 + spread times the next, where it can. */
int order_block_nodes(const struct order *order, int blocks_left, int nodes_left)
{
    int units = nodes_left / order->unit_nodes, others = blocks_left - 1;
    int most = target_block_nodes(&order->target, order->unit_nodes) / order->unit_nodes;
    double shrink = 1 / (1 + order->target.queue->spread);
    double shares = shrink < 1 ? (1 - pow(shrink, blocks_left)) / (1 - shrink) : blocks_left;
    int size = MAX((int)lround(units / shares), howmany(units, blocks_left));
    return MIN(size, MIN(most, units - others)) * order->unit_nodes;
}
