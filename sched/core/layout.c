/* The fields of stored records, in order. Any change here is a change of STATE_FORMAT. */
#include "sched/core/layout.h"

#include <limits.h>

static uint64_t code_unsigned(struct coder *coder, uint64_t value, uint64_t most)
{
    if (!coder->out)
        return most == UINT64_MAX ? unpack_uint(&coder->in) : unpack_below(&coder->in, most + 1);
    pack_uint(coder->out, value);
    return value;
}

static int64_t code_signed(struct coder *coder, int64_t value)
{
    if (!coder->out)
        return unpack_int(&coder->in);
    pack_int(coder->out, value);
    return value;
}

/* These assign, where a function would take an address, because many fields are bit-fields. */
#define UP_TO(field, most) ((field) = code_unsigned(coder, field, most))
#define FLAG(field) UP_TO(field, 1)
#define INT(field) ((field) = (int)code_unsigned(coder, field, INT_MAX))
#define U32(field) UP_TO(field, UINT32_MAX)
#define U64(field) UP_TO(field, UINT64_MAX)
#define I64(field) ((field) = code_signed(coder, field))

static void code_bytes(struct coder *coder, struct bytes *bytes)
{
    if (coder->out)
        pack_bytes(coder->out, *bytes);
    else
        *bytes = unpack_bytes(&coder->in);
}

static void code_borrowed(struct coder *coder, const char **text)
{
    if (coder->out)
        pack_string(coder->out, *text);
    else
        *text = unpack_string(&coder->in);
}

static void code_string(struct coder *coder, char **text)
{
    if (coder->out)
        pack_string(coder->out, *text);
    else
        string_replace(text, unpack_string(&coder->in));
}

static void code_buf(struct coder *coder, struct buf *buf)
{
    struct bytes bytes = buf_bytes(buf);
    code_bytes(coder, &bytes);
    if (!coder->out)
        buf_add(buf, bytes.data, bytes.len);
}

static void code_double(struct coder *coder, double *value)
{
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    U64(bits);
    memcpy(value, &bits, sizeof bits);
}

/* The length of a list, each of whose items takes at least a byte. */
static size_t code_count(struct coder *coder, size_t count)
{
    return code_unsigned(coder, count, coder->in.rest.len);
}

static void layout_node_size(struct coder *coder, struct node_size *size)
{
    INT(size->cpus);
    INT(size->gpus);
    I64(size->memory_bytes);
}

void node_size_pack(struct buf *out, struct node_size size)
{
    layout_node_size(&(struct coder){ .out = out }, &size);
}

struct node_size node_size_unpack(struct unpack *in)
{
    struct coder coder = { .in = *in };
    struct node_size size = { 0 };
    layout_node_size(&coder, &size);
    *in = coder.in;
    return size;
}

static void layout_file(struct coder *coder, struct file_facts *file)
{
    I64(file->mtime_ns);
    U32(file->size);
    UP_TO(file->mode, UINT16_MAX);
}

void layout_counters(struct coder *coder, struct core *core)
{
    U32(core->last_id.job);
    U32(core->last_id.worker);
    U32(core->last_id.block);
    U32(core->last_id.site);
    U32(core->last_id.settings);
}

/* ---- Sites and blocks ---- */

void layout_site_head(struct coder *coder, struct site_head *head)
{
    code_borrowed(coder, &head->name);
    U32(head->settings);
}

static void layout_queue_memory(struct coder *coder, struct queue_memory *memory)
{
    code_string(coder, &memory->name);
    code_string(coder, &memory->real_name);
    I64(memory->max_time_ms);
    INT(memory->max_nodes);
    layout_node_size(coder, &memory->reported);
    layout_node_size(coder, &memory->seen);
    code_string(coder, &memory->host);
    code_string(coder, &memory->arch);
    I64(memory->used_node_ms);
}

static void layout_host(struct coder *coder, struct host *host)
{
    U32(host->times_aside);
    I64(host->aside_until_ms);
}

/* Those that have been set aside, each after its name. No name ends the list. */
static void layout_hosts(struct coder *coder, struct site *site)
{
    if (!coder->out) {
        for (const char *name; (name = unpack_string(&coder->in));) {
            struct host *host = host_get(site, name);
            layout_host(coder, host);
            host_release(host);
        }
        return;
    }
    for (struct host *host = site->hosts; host; host = host->hh.next) {
        if (host->times_aside) {
            pack_string(coder->out, host->name);
            layout_host(coder, host);
        }
    }
    pack_string(coder->out, NULL);
}

void layout_site(struct coder *coder, struct site *site)
{
    code_string(coder, &site->problem);
    code_buf(coder, &site->text);
    layout_file(coder, &site->file);
    FLAG(site->is_default);
    FLAG(site->is_paused);
    FLAG(site->was_displaced);
    FLAG(site->is_removed);
    code_double(coder, &site->score);
    U32(site->failures);
    I64(site->retry_ms);
    U32(site->last_failed_block);
    I64(site->startup_ms);
    U32(site->probe);
    U64(site->tasks_run);
    I64(site->used_node_ms);
    I64(site->idle_node_ms);
    size_t count = code_count(coder, site->queues.count);
    for (size_t i = 0; i < count; i++)
        layout_queue_memory(coder, coder->out ? &site->queues.items[i] : VEC_PUSH(&site->queues));
    layout_hosts(coder, site);
}

void layout_block_head(struct coder *coder, struct block_head *head)
{
    U32(head->site);
    U32(head->settings);
    U32(head->queue);
}

static void layout_block_request(struct coder *coder, struct block *block)
{
    code_string(coder, &block->queue_name);
    code_string(coder, &block->host);
    INT(block->nodes);
    layout_node_size(coder, &block->ask);
    layout_node_size(coder, &block->least);
    I64(block->span.limit_ms);
    I64(block->span.holds_ms);
    I64(block->span.open_holds_ms);
    I64(block->walltime_ms);
    I64(block->meant_ms);
    FLAG(block->is_probe);
    FLAG(block->is_by_hand);
}

void layout_block(struct coder *coder, struct block *block)
{
    layout_block_request(coder, block);
    UP_TO(block->state, BLOCK_STATE_COUNT - 1);
    UP_TO(block->end_state, BLOCK_STATE_COUNT - 1);
    code_string(coder, &block->batch_id);
    code_string(coder, &block->words);
    code_string(coder, &block->cause);
    INT(block->joined);
    INT(block->cpus);
    I64(block->requested_ms);
    I64(block->queued_ms);
    I64(block->started_ms);
    I64(block->joined_ms);
    I64(block->ends_ms);
    I64(block->ended_ms);
    U64(block->tasks_run);
    I64(block->busy_cpu_ms);
    FLAG(block->is_at_provider);
    FLAG(block->is_cancelling);
    FLAG(block->has_lost_worker);
}

/* ---- Jobs ---- */

static void layout_task(struct coder *coder, struct task *task)
{
    UP_TO(task->state, STATE_COUNT - 1);
    UP_TO(task->reason, REASON_COUNT - 1);
    UP_TO(task->exit, UINT8_MAX);
    UP_TO(task->losses, MAX_LOSSES);
    UP_TO(task->failures, MAX_RETRIES);
    U32(task->preemptions);
    U32(task->attempts);
}

void layout_streak(struct coder *coder, struct streak *streak)
{
    UP_TO(streak->count, PAGE_TASKS);
    layout_task(coder, &streak->task);
}

/* A run that has become the previous one has no edges, whatever its record says. */
static void layout_verdicts(struct coder *coder, struct job *job)
{
    size_t edge_count = job->extras ? job->extras->edge_count : 0;
    size_t count = code_count(coder, edge_count);
    enum verdict unwanted = VERDICT_MET;
    for (size_t i = 0; i < count; i++) {
        enum verdict *verdict = i < edge_count ? &job->extras->edges[i].verdict : &unwanted;
        UP_TO(*verdict, VERDICT_BY_TASK);
    }
}

void layout_run(struct coder *coder, struct run_head *head, struct job *job)
{
    UP_TO(head->phase, PHASE_CLOSED);
    I64(head->estimate_ms);
    if (!job->array)
        layout_task(coder, &head->only);
    FLAG(job->is_held);
    FLAG(job->was_cancelled);
    layout_file(coder, &job->file);
    I64(job->started_ms);
    I64(job->ended_ms);
    I64(job->cpu_ms);
    I64(job->max_rss_bytes);
    layout_verdicts(coder, job);
}

/* ---- Workers and attempts ---- */

void layout_worker_head(struct coder *coder, struct worker_hello *head)
{
    U64(head->token);
    U32(head->block);
    code_borrowed(coder, &head->host);
    code_borrowed(coder, &head->arch);
    INT(head->pid);
    layout_node_size(coder, &head->size);
}

void layout_worker(struct coder *coder, struct worker *worker)
{
    I64(worker->joined_ms);
    I64(worker->ends_ms);
    I64(worker->lost_ms);
    U64(worker->tasks_run);
    FLAG(worker->is_draining);
    FLAG(worker->is_dismissed);
    FLAG(worker->is_silent);
}

void layout_attempt_head(struct coder *coder, struct attempt_head *head)
{
    U64(head->id.run);
    U32(head->id.task);
    U32(head->id.number);
    code_bytes(coder, &head->shape_key);
    U64(head->gpus);
}

void layout_attempt(struct coder *coder, struct attempt *attempt)
{
    I64(attempt->started_ms);
    I64(attempt->walltime_ms);
    I64(attempt->expected_end_ms);
    UP_TO(attempt->fate, FATE_PEER_LOST);
}
