/*
 * A worker's resident programs: which one a task goes to, and which must leave for it.
 *
 * The mount counts only tasks, so to it an idle program holds nothing. The worker makes that true:
 * a task that needs what one holds starts when that one has gone.
 */
#include "providers/worker/resident.h"
#include "schema/wire.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* A task waits no longer for a program that holds only its cpus. */
#define CPU_PATIENCE_MS SECOND_MS

/* ---- Which program serves a task ---- */

/* A launch gets another id after a remount, or a `set` that changes nothing for its program. */
static uint64_t job_digest(struct worker_job *job)
{
    if (job->digest)
        return job->digest;
    struct launch launch = *job->launch;
    struct buf packed = { 0 };
    launch.id = 0;
    launch_encode(&launch, &packed);
    job->digest = XXH3_64bits(packed.data, packed.len);
    buf_free(&packed);
    return job->digest;
}

static bool is_alike(const struct resident *resident, const struct worker_task *task)
{
    return resident->run == task->id.run && resident->gpus == task->start.gpus &&
           job_digest(resident->job) == job_digest(task->job);
}

/* The one that was busy last, since it is the least likely to have been displaced. */
static struct resident *idle_find(const struct worker_task *task)
{
    struct resident *resident;
    LIST_FOREACH(resident, &task->worker->residents.idle, idle_link)
        if (resident->phase == RESIDENT_IDLE && is_alike(resident, task))
            break;
    return resident;
}

/* ---- Room ---- */

static int64_t memory_held(const struct resident *resident)
{
    return MAX(resident->size.memory_bytes, resident->probe.bytes);
}

/* The worker does not know how many of a resource there are, nor how full a shared GPU is. */
static bool is_in_the_way(const struct resident *resident, const struct worker_task *task)
{
    if (is_alike(resident, task))
        return false;
    VEC_FOREACH(resource, &resident->job->launch->spec->needs.resources)
        if (resource->value &&
            amounts_get(&task->job->launch->spec->needs.resources, resource->name))
            return true;
    return resident->gpus & task->start.gpus;
}

/* What its tasks leave of the worker. It is negative where a task has lent its own. */
static struct node_size room_left(const struct worker_process *worker)
{
    struct node_size room = worker->site.size;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link) {
        room.cpus -= task->size.cpus;
        room.memory_bytes -= task->size.memory_bytes;
    }
    return room;
}

static void room_take(struct node_size *room, const struct resident *resident)
{
    room->cpus -= resident->is_displaced ? 0 : resident->size.cpus;
    room->memory_bytes -= memory_held(resident);
}

/*
 * Keeps the idle programs that still fit, and retires the rest. One whose job follows another by
 * after_each takes turns on the cpus with that job's tasks, so it gives up its cpus and stays.
 */
static void idle_thin(const struct worker_task *task, struct node_size *room)
{
    struct resident *resident;
    LIST_FOREACH(resident, &task->worker->residents.idle, idle_link) {
        if (resident->phase != RESIDENT_IDLE)
            continue;
        bool lacks_cpus = !resident->is_displaced && resident->size.cpus > room->cpus;
        if (is_in_the_way(resident, task) || memory_held(resident) > room->memory_bytes ||
            (lacks_cpus && !resident->job->launch->spec->after_each.count))
            resident_retire(resident);
        else if (lacks_cpus)
            resident_displace(resident);
        if (resident->phase == RESIDENT_IDLE)
            room_take(room, resident);
    }
}

static bool must_await_leavers(const struct worker_task *task, struct node_size room)
{
    const struct worker_process *worker = task->worker;
    const struct resident *resident;
    LIST_FOREACH(resident, &worker->residents.idle, idle_link) {
        if (resident->phase != RESIDENT_RETIRING)
            continue;
        room_take(&room, resident);
        if (is_in_the_way(resident, task) || (task->size.memory_bytes && room.memory_bytes < 0) ||
            (resident->gpus & task->start.gpus) ||
            (room.cpus < 0 && uv_now(worker->loop) < resident->retired_ms + CPU_PATIENCE_MS))
            return true;
    }
    return false;
}

static void awaiting_review(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, residents.timer);
    struct worker_task *task, *next;
    TAILQ_FOREACH_SAFE(task, &worker->active, active_link, next)
        if (task->phase == TASK_AWAITING_ROOM)
            task_run(task);
}

bool residents_make_room(struct worker_task *task)
{
    struct residents *residents = &task->worker->residents;
    bool was_awaiting = task->phase == TASK_AWAITING_ROOM, has_room = true;
    if (!LIST_EMPTY(&residents->idle)) {
        struct node_size room = room_left(task->worker);
        idle_thin(task, &room);
        has_room = !must_await_leavers(task, room);
    }
    if (!has_room && !uv_is_active((uv_handle_t *)&residents->timer))
        uv_timer_start(&residents->timer, awaiting_review, CPU_PATIENCE_MS, 0);
    if (was_awaiting == has_room)
        residents_tell_state(task, has_room ? PROGRAM_AT_WORK : PROGRAM_IN_THE_WAY);
    return has_room;
}

bool resident_resume(struct worker_task *task)
{
    struct resident *resident = idle_find(task);
    if (!resident)
        return false;
    bool takes_more =
        resident->is_displaced || task->size.memory_bytes > resident->size.memory_bytes;
    if (takes_more) {
        struct node_size room = room_left(task->worker);
        LIST_REMOVE(resident, idle_link);
        idle_thin(task, &room);
        LIST_INSERT_HEAD(&task->worker->residents.idle, resident, idle_link);
    }
    resident_give(resident, task);
    return true;
}

void residents_note_end(struct worker_process *worker)
{
    uv_timer_start(&worker->residents.timer, awaiting_review, 0, 0);
    leave_review(worker);
}

/* ---- What the mount is told, and tells ---- */

void residents_tell_state(const struct worker_task *task, enum program_state state)
{
    if (task->worker->is_joined)
        uplink_send(task->worker->uplink, &(struct message){ .kind = MESSAGE_PROGRAM_STATE,
                                                             .attempt = task->id,
                                                             .program_state = state });
}

void residents_note_start(struct resident *resident)
{
    if (resident->worker->is_joined)
        uplink_send(resident->worker->uplink,
                    &(struct message){ .kind = MESSAGE_RESIDENT, .attempt.run = resident->run });
}

void residents_on_joined(struct worker_process *worker)
{
    struct resident *resident;
    LIST_FOREACH(resident, &worker->residents.all, all_link) {
        resident->needs_credential = true;
        resident->told = PROGRAM_AT_WORK;
        residents_note_start(resident);
    }
}

void residents_retire(struct worker_process *worker, uint64_t run)
{
    struct resident *resident;
    LIST_FOREACH(resident, &worker->residents.all, all_link)
        if (resident->run == run)
            resident_retire(resident);
}

void residents_end(struct worker_process *worker, enum order_kind how)
{
    struct resident *resident;
    LIST_FOREACH(resident, &worker->residents.all, all_link) {
        resident_retire(resident);
        if (how == ORDER_KILL && !resident->task)
            slot_order(resident->slot, ORDER_KILL, REASON_LOST);
    }
}

void residents_close(struct worker_process *worker)
{
    uv_timer_stop(&worker->residents.timer);
    processes_free(&worker->residents.processes);
    buf_free(&worker->residents.spare);
}
