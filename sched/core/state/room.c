/* What is free on a node, and what a task takes of that. */
#include "sched/core/state/state.h"

struct room room_of(struct node_size size, const struct queue_spec *queue)
{
    struct room room = { .size = size, .all_cpus = size.cpus };
    for (size_t i = 0; i < queue->resources.count; i++)
        room.named[i] = queue->resources.items[i].value;
    return room;
}

int room_cpus_for(const struct room *room, const struct needs *needs)
{
    return needs->is_whole_node ? (int)MAX(room->all_cpus, needs->size.cpus) : needs->size.cpus;
}

/* ---- GPUs that tasks share ---- */

int64_t room_shares_left(const struct room *room, int parts)
{
    int64_t shares = (int64_t)MAX(room->size.gpus, 0) * (GPU_PARTS / parts);
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (room->gpu_parts[gpu])
            shares += (GPU_PARTS - room->gpu_parts[gpu]) / parts;
    return shares;
}

int room_fullest_gpu(const struct room *room, int parts)
{
    int fullest = -1;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
        int taken = room->gpu_parts[gpu];
        if (taken && taken + parts <= GPU_PARTS &&
            (fullest < 0 || taken > room->gpu_parts[fullest]))
            fullest = gpu;
    }
    return fullest;
}

/* A GPU of which any part is taken does not count as free. parts is negative to give back. */
static void gpu_take(struct room *room, int gpu, int parts)
{
    room->size.gpus -= !room->gpu_parts[gpu];
    room->gpu_parts[gpu] = (int16_t)(room->gpu_parts[gpu] + parts);
    room->size.gpus += !room->gpu_parts[gpu];
}

/* These tasks only might run, so any GPU that is not shared stands for a free one. */
static void shares_take(struct room *room, int parts, int64_t tasks)
{
    for (int unshared = 0; tasks > 0;) {
        while (unshared < MAX_GPUS && room->gpu_parts[unshared])
            unshared++;
        int gpu = room_fullest_gpu(room, parts);
        if (gpu < 0 && (gpu = unshared) == MAX_GPUS)
            return;
        int count = (int)MIN(tasks, (GPU_PARTS - room->gpu_parts[gpu]) / parts);
        gpu_take(room, gpu, count * parts);
        tasks -= count;
    }
}

/* ---- Taking and giving back ---- */

static void amounts_take(struct room *room, const struct queue_spec *queue,
                         const struct needs *needs, int64_t tasks)
{
    room->size.cpus -= (int)(tasks * room_cpus_for(room, needs));
    room->size.gpus -= needs->gpu_parts ? 0 : (int)(tasks * needs->size.gpus);
    room->size.memory_bytes -= tasks * needs->size.memory_bytes;
    for (size_t i = 0; i < queue->resources.count; i++)
        room->named[i] -= tasks * amounts_get(&needs->resources, queue->resources.items[i].name);
}

void room_take(struct room *room, const struct queue_spec *queue, const struct shape *shape,
               int64_t tasks)
{
    amounts_take(room, queue, &shape->needs, tasks);
    if (shape->needs.gpu_parts)
        shares_take(room, shape->needs.gpu_parts, tasks);
}

void room_hold(struct room *room, const struct queue_spec *queue, const struct attempt *attempt,
               int change)
{
    const struct needs *needs = &attempt->shape->needs;
    amounts_take(room, queue, needs, change);
    if (needs->gpu_parts && attempt->gpus)
        gpu_take(room, __builtin_ctzll(attempt->gpus), change * needs->gpu_parts);
}

int attempt_cpus(const struct attempt *attempt)
{
    const struct worker *worker = attempt->shares[0].worker;
    const struct needs *needs = &attempt->shape->needs;
    return worker ? room_cpus_for(&worker->free, needs) : needs->size.cpus;
}
