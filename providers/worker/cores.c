/*
 * Gives tasks cores of their own. Only a task's first worker is told of it, so on its other nodes
 * its ranks ask for their cores as guests, and for the names of their GPUs there.
 */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"

#include <stdlib.h>
#include <unistd.h>

/* With too few free, as when a task has lent its cpus, it takes none and is not pinned. */
static void cores_take(struct worker_process *worker, int cpus, uint64_t gpus,
                       struct numbers *taken)
{
    struct cores *cores = &worker->cores;
    if (!cores->is_read)
        topology_read(&cores->topology, "", &worker->node.own_threads, worker->site.size.cpus,
                      &worker->node.gpus.numbers);
    cores->is_read = true;
    if (cores->topology.count && cpus > 0)
        topology_take(&cores->topology, cpus, gpus, taken);
}

static char *cores_describe(const struct worker_process *worker, const struct numbers *taken)
{
    struct buf text = { 0 };
    VEC_FOREACH(position, taken) {
        buf_puts(&text, text.len ? " " : CORES_VARIABLE "=");
        numbers_write(&worker->cores.topology.items[*position].threads, &text);
    }
    return buf_take(&text);
}

void cores_prepare(struct recipe_draft *draft)
{
    struct worker_task *task = draft->task;
    struct worker_process *worker = task->worker;
    if (draft_spec(draft)->pin && !task->cores.count)
        cores_take(worker, task->size.cpus, task->start.gpus, &task->cores);
    if (!task->cores.count)
        return;
    env_put(&draft->recipe.env, draft_keep(draft, cores_describe(worker, &task->cores)));
    size_t size =
        CPU_ALLOC_SIZE(worker->node.own_threads.items[worker->node.own_threads.count - 1] + 1);
    cpu_set_t *set = xcalloc(1, size);
    VEC_FOREACH(position, &task->cores)
        VEC_FOREACH(thread, &worker->cores.topology.items[*position].threads)
            CPU_SET_S((size_t)*thread, size, set);
    draft->recipe.affinity = (struct bytes){ draft_keep(draft, (char *)set), size };
}

/* ---- Guests ---- */

/* The connection of one rank. The ranks of a task share its cores, which one of them holds. */
struct guest {
    LIST_ENTRY(guest) link;
    uv_poll_t poll;
    struct worker_process *worker;
    int fd;
    uint32_t slurm_id; /* 0 until it has asked */
    struct numbers cores;
};

static struct guest *guest_fellow(const struct guest *guest, bool must_hold)
{
    struct guest *other;
    LIST_FOREACH(other, &guest->worker->cores.guests, link)
        if (other != guest && other->slurm_id == guest->slurm_id &&
            (other->cores.count || !must_hold))
            return other;
    return NULL;
}

static void on_guest_closed(uv_handle_t *handle)
{
    struct guest *guest = CONTAINER_OF(handle, struct guest, poll);
    close(guest->fd);
    free(guest);
}

static void guest_end(struct guest *guest)
{
    struct guest *heir = guest->cores.count ? guest_fellow(guest, false) : NULL;
    if (heir)
        heir->cores = guest->cores;
    else
        topology_give_back(&guest->worker->cores.topology, &guest->cores);
    LIST_REMOVE(guest, link);
    uv_close((uv_handle_t *)&guest->poll, on_guest_closed);
}

static void guest_answer(struct guest *guest, const struct guest_request *request)
{
    struct worker_process *worker = guest->worker;
    guest->slurm_id = request->slurm_id;
    const struct guest *holder = guest_fellow(guest, true) ?: guest;
    if (holder == guest)
        cores_take(worker, request->cpus, request->gpus, &guest->cores);
    struct strings entries = { 0 };
    if (holder->cores.count)
        *VEC_PUSH(&entries) = cores_describe(worker, &holder->cores);
    if (request->gpus && gpus_cover(&worker->node.gpus, request->gpus)) {
        gpus_select(&worker->node.gpus, request->gpus, &entries);
        *VEC_PUSH(&entries) = gpus_slurm_entry(&worker->node.gpus, request->gpus);
    }
    scratch_mend(worker, &(struct error){ 0 });
    *VEC_PUSH(&entries) =
        xasprintf("PATH=%s/" SLURM_FOLDER ":%s/" PROGRAM_FOLDER, worker->scratch, worker->scratch);
    *VEC_PUSH(&entries) = xasprintf("BASH_ENV=%s/" BASH_START_FILE, worker->scratch);
    struct buf answer = { 0 };
    VEC_FOREACH(entry, &entries)
        buf_add(&answer, *entry, strlen(*entry) + 1);
    send(guest->fd, answer.data, answer.len, MSG_NOSIGNAL);
    buf_free(&answer);
    strings_free(&entries);
}

static void on_guest_readable(uv_poll_t *poll, int status, int events)
{
    struct guest *guest = CONTAINER_OF(poll, struct guest, poll);
    struct guest_request request;
    if (!guest->slurm_id && recv(guest->fd, &request, sizeof request, 0) == sizeof request &&
        request.slurm_id)
        guest_answer(guest, &request);
    else
        guest_end(guest);
}

static void guest_watch(struct worker_process *worker, int fd, uv_poll_cb on_readable)
{
    struct guest *guest = xmalloc(sizeof *guest);
    *guest = (struct guest){ .worker = worker, .fd = fd };
    LIST_INSERT_HEAD(&worker->cores.guests, guest, link);
    uv_poll_init(worker->loop, &guest->poll, fd);
    uv_poll_start(&guest->poll, UV_READABLE, on_readable);
    uv_unref((uv_handle_t *)&guest->poll);
}

static void on_rank_calling(uv_poll_t *poll, int status, int events)
{
    struct guest *listener = CONTAINER_OF(poll, struct guest, poll);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0 && socket_peer_is_own_user(fd))
        guest_watch(listener->worker, fd, on_guest_readable);
    else if (fd >= 0)
        close(fd);
    else if (errno_is_shortage(errno) && errno != EAGAIN)
        guest_end(listener); /* else it would be called again at once, for ever */
}

void guests_open(struct worker_process *worker)
{
    const char *job = getenv("SLURM_JOB_ID");
    if (!job || number_of(getenv("SLURM_JOB_NUM_NODES")) < 2)
        return;
    struct sockaddr_un address;
    socklen_t size = guest_address(job, worker->node.host, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0)
        guest_watch(worker, fd, on_rank_calling);
    else if (fd >= 0)
        close(fd);
}

void cores_close(struct worker_process *worker)
{
    struct guest *guest, *next;
    LIST_FOREACH_SAFE(guest, &worker->cores.guests, link, next)
        guest_end(guest);
    uv_run(worker->loop, UV_RUN_NOWAIT);
    topology_free(&worker->cores.topology);
}
