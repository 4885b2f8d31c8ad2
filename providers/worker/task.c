/* The life of an attempt on a worker: stage in, run, stage out, and wait to be acknowledged. */
#include "providers/worker/recipe.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>

/* How long after a task the worker may get its own share of a batch system's signals. */
#define DELAY_MS 500
#define OLDEST_TRIED 4
#define OUTPUT_UNWANTED "the state directory could not be written, so its last output may be cut"

struct worker_task *task_find(const struct worker_process *worker, struct attempt_id id)
{
    /* Most lookups are for acknowledgements, which come nearly in the order of the starts. */
    struct worker_task *task = worker->tasks;
    for (int tries = 0; task && tries < OLDEST_TRIED; tries++, task = task->hh.next)
        if (attempt_id_equal(task->id, id))
            return task;
    HASH_FIND(hh, worker->tasks, &id, sizeof id, task);
    return task;
}

void task_explain(struct worker_task *task, const char *format, ...)
{
    struct error more;
    va_list args;
    va_start(args, format);
    vsnprintf(more.text, sizeof more.text, format, args);
    va_end(args);
    char *before = (char *)task->outcome.detail;
    task->outcome.detail = before ? xasprintf("%s; %s", before, more.text) : xstrdup(more.text);
    free(before);
}

/* Each stream has room of its own, so that a flood on stdout cannot cost the error message. */
static void output_allow(struct worker_task *task, int64_t bytes)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        task->output_room_bytes[stream] = bytes;
}

static void task_free(struct worker_task *task)
{
    task->worker->dying_count -= task->is_dropped;
    lane_unlink(task);
    outbox_withdraw(task);
    left_files_free(&task->left);
    HASH_DEL(task->worker->tasks, task);
    free((void *)task->outcome.detail);
    free((void *)task->outcome.results);
    free(task);
}

/* Frees all but its output and result. A dropped task is gone when this returns. */
static void task_end(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    assert(task->phase != TASK_ENDED && !task->slot);
    task_close_outbox(task);
    if (task->transfer)
        transfer_cancel(task->transfer);
    if (task->home || task->files)
        resident_forget_task(task);
    if (task->folder)
        scratch_discard(worker, task->folder);
    own_folders_discard(task);
    topology_give_back(&worker->cores.topology, &task->cores);
    free(task->fresh_cwd);
    task_paths_free(&task->paths);
    start_free(&task->start);
    job_release(task->job);
    task->phase = TASK_ENDED;
    TAILQ_REMOVE(&worker->active, task, active_link);
    task->turn.held_us = (int64_t)(uv_hrtime() - task->turn.began_ns) / 1000 + 1;
    lane_pass_room_on(task);
    if (task->is_dropped)
        task_free(task);
    else
        outbox_post(task);
    leave_review(worker);
}

static void task_fail(struct worker_task *task, enum reason reason, int exit, const char *detail)
{
    task->outcome.reason = reason;
    task->outcome.exit = exit;
    if (detail)
        task_explain(task, "%s", detail);
    task_end(task);
}

/* The only disk that the worker itself writes to is that of its own folder. */
static bool failure_is_shortage(int failure)
{
    return errno_is_shortage(-failure) || failure == -ENOSPC || failure == -EDQUOT;
}

void task_refuse(struct worker_task *task, int failure, const char *cause)
{
    task->slot = NULL;
    task->outcome.is_shortage = failure_is_shortage(failure);
    task_fail(task, REASON_START, EXIT_CANNOT_RUN, cause);
}

/* A mistake of the job's would be the same on any host, so it counts as the command's failure. */
static void task_reject(struct worker_task *task, const char *cause)
{
    task_explain(task, "it was not run: %s", cause);
    task_fail(task, REASON_EXIT, EXIT_FAILURE, NULL);
}

void task_run(struct worker_task *task)
{
    if (!residents_make_room(task)) {
        task->phase = TASK_AWAITING_ROOM;
        return;
    }
    struct recipe_draft draft = { .task = task };
    struct error error;
    task->phase = TASK_RUNNING;
    meter_note_kills(task);
    int failure = draft_prepare(&draft, &error);
    bool is_mistaken = !failure && unset_check(&draft, &error) < 0;
    if (!failure && !is_mistaken)
        failure = draft_spec(&draft)->is_resident ? resident_start(&draft, &error)
                                                  : slot_run(task, &draft.recipe, &error);
    draft_free(&draft);
    if (is_mistaken) {
        task_reject(task, error.text);
    } else if (failure) {
        task_refuse(task, failure, error.text);
    } else {
        meter_watch(task);
        leave_watch(task);
    }
}

/* ---- Staging ---- */

static void delay_begin(struct worker_task *task);

static void on_staged(void *context, int result, const char *failure)
{
    struct worker_task *task = context;
    task->transfer = NULL;
    if (task->phase == TASK_STAGING_IN && failure_is_shortage(result))
        task_refuse(task, result, failure);
    else if (errno_is_shortage(-result) && task->worker->leave.phase == LEAVE_NOT_YET)
        delay_begin(task); /* which tries again after a pause */
    else if (result < 0)
        task_fail(task, REASON_STAGE, 1, failure);
    else if (task->phase == TASK_STAGING_IN)
        task_run(task);
    else
        task_end(task);
}

static bool task_has_checkpoint(const struct worker_task *task)
{
    return task->outcome.reason == REASON_CHECKPOINT;
}

static void staging_begin(struct worker_task *task, enum stage_direction direction)
{
    char *cache = xasprintf("%s/inputs", task->worker->scratch);
    struct stage_request request = { direction, task->start.ticket, task->fresh_cwd, cache,
                                     task_has_checkpoint(task) };
    task->phase = direction == STAGE_IN ? TASK_STAGING_IN : TASK_STAGING_OUT;
    task->transfer =
        transfers_add(uplink_transfers(task->worker->uplink), &request, on_staged, task);
    free(cache);
    leave_review(task->worker);
}

static bool task_is_staged(const struct worker_task *task, const struct strings *files)
{
    return task->fresh_cwd && task->start.ticket.len && files->count;
}

int task_spool_files(const struct worker_task *task, struct spool *spool, struct error *error)
{
    struct stage_request request = { STAGE_OUT, task->start.ticket, task->fresh_cwd, NULL,
                                     task_has_checkpoint(task) };
    return task->phase == TASK_STAGING_OUT ? spool_add_stage_out(spool, &request, error) : 0;
}

/* ---- Starting ---- */

static struct bytes bytes_copy(struct bytes bytes)
{
    struct buf copy = { 0 };
    if (bytes.len)
        buf_add(&copy, bytes.data, bytes.len);
    return (struct bytes){ copy.data, copy.len };
}

struct start start_copy(const struct start *start)
{
    struct start copy = *start;
    copy.ticket = bytes_copy(start->ticket);
    copy.variables = bytes_copy(start->variables);
    copy.client_key = bytes_copy(start->client_key);
    copy.item = xstrdup(start->item);
    copy.hosts = xstrdup(start->hosts);
    return copy;
}

void start_free(struct start *start)
{
    free((void *)start->item);
    free((void *)start->hosts);
    free((void *)start->variables.data);
    free((void *)start->ticket.data);
    free((void *)start->client_key.data);
}

static int start_nodes(const struct start *start)
{
    int nodes = 0;
    for (const char *at = start->hosts; at && *at; at++)
        nodes += *at == '\n';
    return MAX(nodes, 1);
}

struct worker_task *task_new(struct worker_process *worker, struct attempt_id id,
                             struct worker_job *job, const struct start *start)
{
    struct worker_task *task = xmalloc(sizeof *task);
    *task = (struct worker_task){ .worker = worker,
                                  .id = id,
                                  .serial = ++worker->task_count,
                                  .job = job,
                                  .start = start_copy(start),
                                  .turn = { .began_ns = uv_hrtime(), .gpus = start->gpus } };
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        backlog_init(&task->backlogs[stream], &worker->outbox.totals, start->output_from[stream]);
    HASH_ADD(hh, worker->tasks, id, sizeof id, task);
    TAILQ_INSERT_TAIL(&worker->active, task, active_link);
    return task;
}

/* Most tasks need no folder, and so cost no work on any disk. */
static int folders_make(struct worker_task *task, struct error *error)
{
    bool is_shared = task->worker->site.shared_filesystem;
    if (is_shared && !task->start.hosts)
        return 0;
    task->folder = xasprintf("%s/%" PRIu64, task->worker->scratch, task->serial);
    int failure = scratch_make_folder(task->folder, error);
    if (failure || is_shared)
        return failure;
    task->fresh_cwd = xasprintf("%s/work", task->folder);
    return scratch_make_folder(task->fresh_cwd, error);
}

/* As under Slurm, --exclusive brings all of the node's GPUs, and memory for all that it brings. */
static void node_take_whole(struct worker_task *task)
{
    const struct sbatch_spec *sbatch = &task->job->launch->spec->sbatch;
    struct node_size asked = task->size, node = task->worker->site.size;
    task->size.cpus = node.cpus;
    if (!slurm_options_find(&sbatch->options, "exclusive"))
        return;
    if (node.gpus > asked.gpus) {
        task->size.gpus = node.gpus;
        task->start.gpus = UINT64_MAX >> (MAX_GPUS - node.gpus);
    }
    if (sbatch->mem_per_cpu_bytes)
        task->size.memory_bytes = asked.memory_bytes / asked.cpus * node.cpus;
    else if (asked.gpus && slurm_options_find(&sbatch->options, "mem-per-gpu"))
        task->size.memory_bytes = asked.memory_bytes / asked.gpus * task->size.gpus;
    task->size.memory_bytes =
        MIN(task->size.memory_bytes, MAX(node.memory_bytes, asked.memory_bytes));
}

void task_begin(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    const struct start *start = &task->start;
    if (!task->job) {
        task_fail(task, REASON_START, EXIT_CANNOT_RUN, "the worker could not read the job");
        return;
    }
    struct error error;
    if (task_paths_fill_in(&task->paths, task->job->launch, start, &error)) {
        task_reject(task, error.text);
        return;
    }
    const struct job_spec *spec = task->job->launch->spec;
    task->size = start->size.cpus ? start->size : needs_size_on(&spec->needs, start_nodes(start));
    if (start->size.cpus ? start->is_whole_node : spec->needs.is_whole_node)
        node_take_whole(task);
    output_allow(task, spec->max_output_bytes);
    if (spec->is_resident && resident_resume(task))
        return;
    int failure = scratch_mend(worker, &error);
    if (!failure)
        failure = folders_make(task, &error);
    if (!failure)
        failure = task_take_outbox(task, &error) ?: task_write_credential(task, &error);
    if (failure) {
        task_refuse(task, failure, error.text);
        return;
    }
    if (task_is_staged(task, &spec->stage_in) ||
        (start->continuations && task_is_staged(task, &task->paths.stage_out)))
        staging_begin(task, STAGE_IN);
    else
        task_run(task);
}

/* ---- Ending ---- */

static void task_conclude(struct worker_task *task)
{
    bool succeeded =
        (task->outcome.reason == REASON_NONE || task_has_checkpoint(task)) && !task->is_dropped;
    if (succeeded && task_is_staged(task, &task->paths.stage_out))
        staging_begin(task, STAGE_OUT);
    else
        task_end(task);
}

static void on_delay_over(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, delay_timer);
    struct worker_task *task, *next;
    TAILQ_FOREACH_SAFE(task, &worker->active, active_link, next) {
        if (task->phase != TASK_DELAYED || task->is_asking)
            continue;
        if (task->delay_ends_ms <= uv_now(worker->loop))
            task_conclude(task);
        else
            uv_timer_start(timer, on_delay_over, DELAY_MS / 10, 0);
    }
}

static void delay_begin(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    task->phase = TASK_DELAYED;
    task->delay_ends_ms = uv_now(worker->loop) + DELAY_MS;
    if (!uv_is_active((uv_handle_t *)&worker->delay_timer))
        uv_timer_start(&worker->delay_timer, on_delay_over, DELAY_MS, 0);
}

/* The signal that ended the task came from the end of its block, so it is not the task's fault. */
static void task_lose_with_block(struct worker_task *task)
{
    free((void *)task->outcome.detail);
    task->outcome.detail = NULL;
    task_fail(task, REASON_LOST, task->outcome.exit, NULL);
}

/* ---- A node that Slurm takes away ---- */

/* Slurm kills the steps that span it, which the task reports as a failure of its own. */
struct host_question {
    uv_work_t work;
    struct worker_process *worker;
    struct attempt_id id;
    uint64_t serial;
    char *hosts_left;
};

static void hosts_ask(uv_work_t *work)
{
    CONTAINER_OF(work, struct host_question, work)->hosts_left = grant_hosts_left();
}

static bool lines_have(const char *lines, const char *line)
{
    size_t len = strlen(line);
    for (const char *at = lines; (at = strstr(at, line)); at++)
        if ((at == lines || at[-1] == '\n') && at[len] == '\n')
            return true;
    return false;
}

static void hosts_compare(struct worker_task *task, const char *hosts_left)
{
    char *hosts = xstrdup(task->start.hosts);
    for (char *rest = hosts, *host; (host = strsep(&rest, "\n"));) {
        if (!*host || lines_have(hosts_left, host))
            continue;
        if (task->worker->is_joined)
            uplink_send(task->worker->uplink,
                        &(struct message){ .kind = MESSAGE_NODE_TAKEN, .text = host });
        if (task->outcome.reason != REASON_LOST) {
            free((void *)task->outcome.detail);
            task->outcome.detail = xasprintf("Slurm took its node %s away", host);
            task->outcome.reason = REASON_LOST;
        }
    }
    free(hosts);
}

static void on_hosts_told(uv_work_t *work, int status)
{
    struct host_question *question = CONTAINER_OF(work, struct host_question, work);
    struct worker_process *worker = question->worker;
    struct worker_task *task = task_find(worker, question->id);
    if (task && task->serial == question->serial && task->phase == TASK_DELAYED) {
        task->is_asking = false;
        if (lines_have(question->hosts_left, worker->node.host))
            hosts_compare(task, question->hosts_left);
        uv_timer_start(&worker->delay_timer, on_delay_over, 0, 0);
    }
    free(question->hosts_left);
    free(question);
}

static bool task_may_have_lost_node(const struct worker_task *task)
{
    enum reason reason = task->outcome.reason;
    return (reason == REASON_EXIT || reason == REASON_SIGNAL) && task->start.hosts &&
           !task->is_dropped && task->worker->leave.phase == LEAVE_NOT_YET &&
           getenv("SLURM_JOB_ID");
}

static void hosts_check(struct worker_task *task)
{
    struct host_question *question = xmalloc(sizeof *question);
    *question =
        (struct host_question){ .worker = task->worker, .id = task->id, .serial = task->serial };
    task->is_asking = true;
    delay_begin(task);
    uv_queue_work(task->worker->loop, &question->work, hosts_ask, on_hosts_told);
}

/* ---- The result ---- */

static void cuts_explain(struct worker_task *task)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        if (!task->output_cut_bytes[stream])
            continue;
        task->outcome.is_output_cut = true;
        task_explain(task, "its %s passed max_output = %s, so the last %" PRId64 " bytes were cut",
                     stream ? "stderr" : "stdout",
                     size_word(task->job->launch->spec->max_output_bytes).text,
                     task->output_cut_bytes[stream]);
    }
}

static void loss_explain(struct worker_task *task)
{
    if (task->outcome.reason == REASON_NONE)
        task->outcome.reason = REASON_LOST;
    task_explain(task, "its worker could not keep all of its output");
}

void task_lose_output(struct worker_task *task)
{
    task->is_output_lost = true;
    if (task->slot)
        slot_order(task->slot, ORDER_STOP, REASON_LOST);
    else
        loss_explain(task);
}

static void outcome_take(struct worker_task *task, const struct shepherd_notice *end)
{
    task->outcome = end->outcome;
    task->outcome.detail = NULL;
    task->outcome.usage.max_rss_bytes = MAX(end->outcome.usage.max_rss_bytes, task->peak_bytes);
    gpu_meter_finish(task);
    if (end->outcome.reason == REASON_MEMORY)
        task_explain(task, "it used %s of memory, and its job allows %s",
                     size_word(task->peak_bytes).text, size_word(task->size.memory_bytes).text);
    if (end->detail.text[0])
        task_explain(task, "%s", end->detail.text);
    if (task->is_output_rescued)
        task_explain(task, "its output was captured, since the site has no shared file system "
                           "and stage_out does not name the file");
    if (task->is_output_unwanted)
        task_explain(task, OUTPUT_UNWANTED);
    else
        cuts_explain(task);
    if (task->is_output_lost)
        loss_explain(task);
}

void task_exited(struct worker_task *task, const struct shepherd_notice *end)
{
    assert(task->phase == TASK_RUNNING);
    task->slot = NULL;
    captures_finish(task);
    outcome_take(task, end);
    meter_blame_kills(task);
    if (!task->job->launch->spec->is_resident)
        results_take(task);
    task_close_outbox(task);
    enum reason reason = task->outcome.reason;
    bool is_own_end = reason == REASON_NONE || reason == REASON_EXIT || reason == REASON_SIGNAL;
    /* A signal that the worker got may have reached the task too, and before the order to stop. */
    bool was_signalled = end->was_signalled || (is_own_end && task->worker->leave.is_forced);
    if (task_may_have_lost_node(task))
        hosts_check(task);
    else if (!was_signalled || task->is_dropped || !(is_own_end || reason == REASON_LOST))
        task_conclude(task);
    else if (task->worker->leave.phase != LEAVE_NOT_YET)
        task_lose_with_block(task);
    else
        delay_begin(task);
}

void task_cut_output(struct worker_task *task)
{
    if (task->is_output_unwanted || task->is_result_sent)
        return;
    task->is_output_unwanted = true;
    output_allow(task, 0);
    if (!task->slot) /* else outcome_take will */
        task_explain(task, OUTPUT_UNWANTED);
    outbox_withdraw(task);
    outbox_post(task);
}

void task_stop(struct worker_task *task, enum order_kind how, enum reason reason)
{
    task->turn.lane = 0;
    switch (task->phase) {
    case TASK_STAGING_IN:
    case TASK_AWAITING_ROOM:
    case TASK_STAGING_OUT:
        if (how != ORDER_CHECKPOINT || !task_has_checkpoint(task))
            task_fail(task, reason, EXIT_SIGNAL_BASE + SIGTERM, NULL);
        break;
    case TASK_RUNNING:
        slot_order(task->slot, how, reason);
        break;
    case TASK_DELAYED:
        if (reason == REASON_LOST)
            task_lose_with_block(task);
        break;
    case TASK_CLOSING:
    case TASK_ENDED:
        break;
    }
}

void task_drop(struct worker_task *task)
{
    task->worker->dying_count += !task->is_dropped;
    task->is_dropped = true;
    output_allow(task, 0);
    outbox_withdraw(task);
    if (task->phase == TASK_ENDED)
        task_free(task);
    else
        task_stop(task, ORDER_KILL, REASON_LOST);
}
