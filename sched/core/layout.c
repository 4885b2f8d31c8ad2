/* The fields of stored records, in order. Any change here is a change of STATE_FORMAT. */
#include "sched/core/layout.h"

#include <limits.h>

/* Unlike CODEC_BELOW, this takes a bit-field. */
#define BELOW(field, limit) ((field) = codec_below(codec, field, limit))
#define FLAG(field) BELOW(field, 2)
#define INT(field) CODEC_BELOW(codec, field, INT_MAX + UINT64_C(1))
#define U32(field) BELOW(field, UINT32_MAX + UINT64_C(1))
#define NUMBER(field) CODEC_NUMBER(codec, field)

static void layout_string(struct codec *codec, char **text)
{
    if (codec->out)
        pack_string(codec->out, *text);
    else
        string_replace(text, unpack_string(&codec->in));
}

static void layout_buf(struct codec *codec, struct buf *buf)
{
    struct bytes bytes = buf_bytes(buf);
    codec_bytes(codec, &bytes);
    if (!codec->out)
        buf_add(buf, bytes.data, bytes.len);
}

static void layout_double(struct codec *codec, double *value)
{
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    NUMBER(bits);
    memcpy(value, &bits, sizeof bits);
}

static void layout_node_size(struct codec *codec, struct node_size *size)
{
    INT(size->cpus);
    INT(size->gpus);
    NUMBER(size->memory_bytes);
}

void node_size_pack(struct buf *out, struct node_size size)
{
    layout_node_size(&(struct codec){ .out = out }, &size);
}

struct node_size node_size_unpack(struct unpack *in)
{
    struct codec codec = { .in = *in };
    struct node_size size = { 0 };
    layout_node_size(&codec, &size);
    *in = codec.in;
    return size;
}

static void layout_file(struct codec *codec, struct file_facts *file)
{
    NUMBER(file->mtime_ns);
    U32(file->size);
    BELOW(file->mode, UINT16_MAX + 1);
}

void layout_counters(struct codec *codec, struct core *core)
{
    U32(core->last_id.job);
    U32(core->last_id.worker);
    U32(core->last_id.block);
    U32(core->last_id.site);
    U32(core->last_id.settings);
}

/* ---- Sites and blocks ---- */

void layout_site_head(struct codec *codec, struct site_head *head)
{
    codec_optional_text(codec, &head->name);
    U32(head->settings);
}

static void layout_queue_memory(struct codec *codec, struct queue_memory *memory)
{
    layout_string(codec, &memory->name);
    layout_string(codec, &memory->real_name);
    NUMBER(memory->max_time_ms);
    INT(memory->max_nodes);
    layout_node_size(codec, &memory->reported);
    layout_node_size(codec, &memory->seen);
    layout_string(codec, &memory->host);
    layout_string(codec, &memory->arch);
    NUMBER(memory->used_node_ms);
}

static void layout_host(struct codec *codec, struct host *host)
{
    U32(host->times_aside);
    NUMBER(host->aside_until_ms);
}

/* Those that have been set aside, each after its name. No name ends the list. */
static void layout_hosts(struct codec *codec, struct site *site)
{
    if (!codec->out) {
        for (const char *name; (name = unpack_string(&codec->in));) {
            struct host *host = host_get(site, name);
            layout_host(codec, host);
            host_release(host);
        }
        return;
    }
    for (struct host *host = site->hosts; host; host = host->hh.next) {
        if (host->times_aside) {
            pack_string(codec->out, host->name);
            layout_host(codec, host);
        }
    }
    pack_string(codec->out, NULL);
}

void layout_site(struct codec *codec, struct site *site)
{
    layout_string(codec, &site->problem);
    layout_buf(codec, &site->text);
    layout_file(codec, &site->file);
    FLAG(site->is_default);
    FLAG(site->is_paused);
    FLAG(site->was_displaced);
    FLAG(site->is_removed);
    layout_double(codec, &site->score);
    U32(site->failures);
    NUMBER(site->retry_ms);
    U32(site->last_failed_block);
    NUMBER(site->startup_ms);
    U32(site->probe);
    NUMBER(site->tasks_run);
    NUMBER(site->used_node_ms);
    NUMBER(site->idle_node_ms);
    size_t count = codec_count(codec, site->queues.count);
    for (size_t i = 0; i < count; i++)
        layout_queue_memory(codec, codec->out ? &site->queues.items[i] : VEC_PUSH(&site->queues));
    layout_hosts(codec, site);
}

void layout_block_head(struct codec *codec, struct block_head *head)
{
    U32(head->site);
    U32(head->settings);
    U32(head->queue);
}

static void layout_block_request(struct codec *codec, struct block *block)
{
    layout_string(codec, &block->queue_name);
    layout_string(codec, &block->host);
    INT(block->nodes);
    layout_node_size(codec, &block->ask);
    layout_node_size(codec, &block->least);
    NUMBER(block->span.limit_ms);
    NUMBER(block->span.holds_ms);
    NUMBER(block->span.open_holds_ms);
    NUMBER(block->walltime_ms);
    NUMBER(block->meant_ms);
    FLAG(block->is_probe);
    FLAG(block->is_by_hand);
}

void layout_block(struct codec *codec, struct block *block)
{
    layout_block_request(codec, block);
    BELOW(block->state, BLOCK_STATE_COUNT);
    BELOW(block->end_state, BLOCK_STATE_COUNT);
    layout_string(codec, &block->batch_id);
    layout_string(codec, &block->words);
    layout_string(codec, &block->cause);
    INT(block->joined);
    INT(block->cpus);
    NUMBER(block->requested_ms);
    NUMBER(block->queued_ms);
    NUMBER(block->started_ms);
    NUMBER(block->joined_ms);
    NUMBER(block->ends_ms);
    NUMBER(block->ended_ms);
    NUMBER(block->tasks_run);
    NUMBER(block->busy_cpu_ms);
    FLAG(block->is_at_provider);
    FLAG(block->is_cancelling);
    FLAG(block->has_lost_worker);
}

/* ---- Jobs ---- */

static void layout_task(struct codec *codec, struct task *task)
{
    BELOW(task->state, TASK_STATE_COUNT);
    BELOW(task->reason, REASON_COUNT);
    BELOW(task->exit, UINT8_MAX + 1);
    BELOW(task->losses, MAX_LOSSES + 1);
    BELOW(task->failures, MAX_RETRIES + 1);
    U32(task->preemptions);
    U32(task->attempts);
}

void layout_streak(struct codec *codec, struct streak *streak)
{
    BELOW(streak->count, PAGE_TASKS + 1);
    layout_task(codec, &streak->task);
}

/* A run that has become the previous one has no edges, whatever its record says. */
static void layout_edges(struct codec *codec, struct job *job, bool are_runs)
{
    size_t edge_count = job->extras ? job->extras->edge_count : 0;
    size_t count = codec_count(codec, edge_count);
    struct edge unwanted = { 0 };
    for (size_t i = 0; i < count; i++) {
        struct edge *edge = i < edge_count ? &job->extras->edges[i] : &unwanted;
        if (are_runs)
            NUMBER(edge->run);
        else
            BELOW(edge->verdict, VERDICT_BY_TASK + 1);
    }
}

static void layout_extras(struct codec *codec, struct job *job)
{
    struct extras *extras = job_extras(job);
    struct list none = { 0 }, *list = extras->list ? extras->list : &none;
    layout_edges(codec, job, true);
    layout_string(codec, &extras->rerun_job);
    layout_string(codec, &extras->rerun_through);
    U32(extras->cut_attempts);
    U32(extras->cut_task);
    FLAG(extras->starts_anew);
    FLAG(extras->has_started_anew);
    BELOW(list->state, LIST_CUT + 1);
    NUMBER(list->digest);
    NUMBER(list->file);
    NUMBER(list->reordered_ms);
    FLAG(list->is_contested);
    layout_string(codec, &list->problem);
    free(none.problem);
}

void layout_run(struct codec *codec, struct run_head *head, struct job *job)
{
    BELOW(head->phase, PHASE_CLOSED + 1);
    NUMBER(head->estimate_ms);
    if (!job->array)
        layout_task(codec, &head->only);
    FLAG(job->is_held);
    FLAG(job->was_cancelled);
    layout_file(codec, &job->file);
    NUMBER(job->started_ms);
    NUMBER(job->ended_ms);
    NUMBER(job->usage.cpu_ms);
    NUMBER(job->usage.max_rss_bytes);
    layout_edges(codec, job, false);
    if (codec_below(codec, job->extras != NULL, 2))
        layout_extras(codec, job);
    else if (job_list(job) && job->started_ms) /* from format 1, which read a list only once */
        job_list(job)->state = LIST_SETTLED;
}

/* ---- Workers and attempts ---- */

void layout_worker_head(struct codec *codec, struct worker_hello *head)
{
    NUMBER(head->token);
    U32(head->block);
    codec_optional_text(codec, &head->host);
    codec_optional_text(codec, &head->arch);
    INT(head->pid);
    layout_node_size(codec, &head->size);
}

void layout_worker(struct codec *codec, struct worker *worker)
{
    NUMBER(worker->joined_ms);
    NUMBER(worker->ends_ms);
    NUMBER(worker->lost_ms);
    NUMBER(worker->tasks_run);
    FLAG(worker->is_draining);
    FLAG(worker->is_dismissed);
    FLAG(worker->is_silent);
}

void layout_attempt_head(struct codec *codec, struct attempt_head *head)
{
    NUMBER(head->id.run);
    U32(head->id.task);
    U32(head->id.number);
    codec_bytes(codec, &head->shape_key);
    NUMBER(head->gpus);
}

void layout_attempt(struct codec *codec, struct attempt *attempt)
{
    NUMBER(attempt->started_ms);
    NUMBER(attempt->walltime_ms);
    NUMBER(attempt->expected_end_ms);
    BELOW(attempt->fate, FATE_DROP + 1);
}
