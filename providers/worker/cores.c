/*
 * Gives tasks cores of their own. Only a task's first worker is told of it, so on its other nodes
 * its ranks ask for a loan of their cores, and for the names of their GPUs there.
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

/* ---- Loans ---- */

/* The connection of one rank. The ranks of a task share its cores, which one of them holds. */
struct loan {
    LIST_ENTRY(loan) link;
    uv_poll_t poll;
    struct worker_process *worker;
    int fd;
    uint32_t slurm_id; /* 0 until it has asked */
    struct numbers cores;
};

static struct loan *loan_fellow(const struct loan *loan, bool must_hold)
{
    struct loan *other;
    LIST_FOREACH(other, &loan->worker->cores.loans, link)
        if (other != loan && other->slurm_id == loan->slurm_id &&
            (other->cores.count || !must_hold))
            return other;
    return NULL;
}

static void on_loan_closed(uv_handle_t *handle)
{
    struct loan *loan = CONTAINER_OF(handle, struct loan, poll);
    close(loan->fd);
    free(loan);
}

static void loan_end(struct loan *loan)
{
    struct loan *heir = loan->cores.count ? loan_fellow(loan, false) : NULL;
    if (heir)
        heir->cores = loan->cores;
    else
        topology_give_back(&loan->worker->cores.topology, &loan->cores);
    LIST_REMOVE(loan, link);
    uv_close((uv_handle_t *)&loan->poll, on_loan_closed);
}

static void loan_answer(struct loan *loan, const struct loan_request *request)
{
    struct worker_process *worker = loan->worker;
    loan->slurm_id = request->slurm_id;
    const struct loan *holder = loan_fellow(loan, true) ?: loan;
    if (holder == loan)
        cores_take(worker, request->cpus, request->gpus, &loan->cores);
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
    send(loan->fd, answer.data, answer.len, MSG_NOSIGNAL);
    buf_free(&answer);
    strings_free(&entries);
}

static void on_loan_readable(uv_poll_t *poll, int status, int events)
{
    struct loan *loan = CONTAINER_OF(poll, struct loan, poll);
    struct loan_request request;
    if (!loan->slurm_id && recv(loan->fd, &request, sizeof request, 0) == sizeof request &&
        request.slurm_id)
        loan_answer(loan, &request);
    else
        loan_end(loan);
}

static void loan_watch(struct worker_process *worker, int fd, uv_poll_cb on_readable)
{
    struct loan *loan = xmalloc(sizeof *loan);
    *loan = (struct loan){ .worker = worker, .fd = fd };
    LIST_INSERT_HEAD(&worker->cores.loans, loan, link);
    uv_poll_init(worker->loop, &loan->poll, fd);
    uv_poll_start(&loan->poll, UV_READABLE, on_readable);
    uv_unref((uv_handle_t *)&loan->poll);
}

static void on_rank_calling(uv_poll_t *poll, int status, int events)
{
    struct loan *listener = CONTAINER_OF(poll, struct loan, poll);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0 && socket_peer_is_own_user(fd))
        loan_watch(listener->worker, fd, on_loan_readable);
    else if (fd >= 0)
        close(fd);
    else if (errno_is_shortage(errno) && errno != EAGAIN)
        loan_end(listener); /* else it would be called again at once, for ever */
}

void loans_open(struct worker_process *worker)
{
    const char *job = getenv("SLURM_JOB_ID");
    if (!job || number_of(getenv("SLURM_JOB_NUM_NODES")) < 2)
        return;
    struct sockaddr_un address;
    socklen_t size = loan_address(job, worker->node.host, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0)
        loan_watch(worker, fd, on_rank_calling);
    else if (fd >= 0)
        close(fd);
}

void cores_close(struct worker_process *worker)
{
    struct loan *loan, *next;
    LIST_FOREACH_SAFE(loan, &worker->cores.loans, link, next)
        loan_end(loan);
    uv_run(worker->loop, UV_RUN_NOWAIT);
    topology_free(&worker->cores.topology);
}
