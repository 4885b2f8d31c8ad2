/* The arithmetic of a node's cpus, memory, GPUs and named resources. */
#include "sched/core/veto.h"

bool size_holds(struct node_size size, struct node_size need)
{
    return size.cpus >= need.cpus && size.gpus >= need.gpus &&
           size.memory_bytes >= need.memory_bytes;
}

struct room room_of(struct node_size size, const struct queue_spec *queue)
{
    struct room room = { .size = size };
    for (size_t i = 0; i < queue->resources.count; i++)
        room.named[i] = queue->resources.items[i].value;
    return room;
}

static int64_t room_named(const struct room *room, const struct queue_spec *queue, const char *name)
{
    for (size_t i = 0; i < queue->resources.count; i++)
        if (strcmp(queue->resources.items[i].name, name) == 0)
            return room->named[i];
    return 0;
}

void room_take(struct room *room, const struct queue_spec *queue, const struct shape *shape,
               int64_t tasks)
{
    const struct needs *needs = &shape->needs;
    room->size.cpus -= (int)(tasks * needs->size.cpus);
    room->size.gpus -= (int)(tasks * needs->size.gpus);
    room->size.memory_bytes -= tasks * needs->size.memory_bytes;
    for (size_t i = 0; i < queue->resources.count; i++)
        room->named[i] -= tasks * amounts_get(&needs->resources, queue->resources.items[i].name);
}

struct fit {
    int64_t tasks;
    struct veto veto; /* the last resource of which there is not enough for one */
};

static void fit_narrow(struct fit *fit, const char *name, int64_t need, int64_t have)
{
    if (!need)
        return;
    have = MAX(have, 0);
    fit->tasks = MIN(fit->tasks, have / need);
    if (have < need)
        fit->veto = (struct veto){ VETO_TAKEN, name, need, have };
}

static struct fit room_fit(const struct room *room, const struct queue_spec *queue,
                           const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    struct fit fit = { .tasks = INT64_MAX };
    fit_narrow(&fit, "cpus", needs->size.cpus, room->size.cpus);
    fit_narrow(&fit, "memory", needs->size.memory_bytes, room->size.memory_bytes);
    fit_narrow(&fit, "gpus", needs->size.gpus, room->size.gpus);
    VEC_FOREACH(named, &needs->resources)
        fit_narrow(&fit, named->name, named->value, room_named(room, queue, named->name));
    return fit;
}

int64_t room_fits(const struct room *room, const struct queue_spec *queue,
                  const struct shape *shape)
{
    return room_fit(room, queue, shape).tasks;
}

struct veto veto_room(const struct room *room, const struct queue_spec *queue,
                      const struct shape *shape)
{
    return room_fit(room, queue, shape).veto;
}
