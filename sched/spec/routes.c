/* Routes: what #SBATCH lines say of the blocks that a task may use. */
#include "sched/spec/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ROUTE_BYTES (16 * KIB)

/* It will stand on one line of a block's script. */
int route_value_check(const char *value, struct error *error)
{
    for (const char *at = value; at && *at; at++)
        if ((unsigned char)*at < ' ' || at - value >= MAX_ROUTE_BYTES)
            return error_set(error, EINVAL, "%s has a control character, or is longer than 16 KiB",
                             quote(value).text);
    return 0;
}

const char *route_part_name(enum route_part part)
{
    static const char *const names[] = {
        [ROUTE_ACCOUNT] = "account",
        [ROUTE_QOS] = "qos",
        [ROUTE_RESERVATION] = "reservation",
        [ROUTE_CLUSTER] = "cluster",
        [ROUTE_CONSTRAINT] = "constraint",
        [ROUTE_GPU_TYPE] = "gpu_type",
        [ROUTE_GRES] = "gres",
        [ROUTE_OPTIONS] = "options",
    };
    return names[part];
}

bool route_is_empty(const struct route *route)
{
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        if (route->parts[part])
            return false;
    return true;
}

struct route route_copy(const struct route *route)
{
    struct route copy = *route;
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        copy.parts[part] = xstrdup(route->parts[part]);
    return copy;
}

void route_free(struct route *route)
{
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        string_replace(&route->parts[part], NULL);
}

void route_describe(const struct route *route, const char *partition, struct buf *out)
{
    size_t start = out->len;
    if (partition)
        buf_printf(out, "--partition=%s", partition);
    for (enum route_part part = 0; part < ROUTE_PARTS; part++) {
        const char *value = route->parts[part];
        if (!value)
            continue;
        buf_puts(out, out->len > start ? " " : "");
        if (part == ROUTE_GPU_TYPE)
            buf_puts(out, "--gres=gpu:");
        else if (part != ROUTE_OPTIONS)
            buf_printf(out, "--%s%s=", route_part_name(part), part == ROUTE_CLUSTER ? "s" : "");
        buf_puts(out, value);
    }
}

void queue_route_free(struct queue_route *routed)
{
    free(routed->partition);
    free(routed->base_name);
    route_free(&routed->route);
    amounts_free(&routed->resources);
}

const char *queue_batch_name(const struct queue_spec *queue)
{
    return queue->routed && queue->routed->partition ? queue->routed->partition
           : queue->routed                           ? queue->routed->base_name
                                                     : queue->name;
}

bool queue_can_ask(const struct queue_spec *queue, const char *part_name)
{
    return names_include(queue->asks, bytes_of(part_name));
}
