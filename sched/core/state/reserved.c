/* What a job's attempts have reserved. What most jobs never need of that is in their extras. */
#include "sched/core/state/state.h"

static void gpus_tally(struct extras_fields *tally, const struct attempt *attempt,
                       const struct attempt_report *report)
{
    int parts = attempt->shape->needs.gpu_parts;
    double gpus = parts ? (double)parts / GPU_PARTS : __builtin_popcountll(attempt->gpus);
    int64_t ms = (int64_t)(gpus * (double)(report->ended_ms - report->started_ms));
    tally->reserved_gpu_ms += ms * report->nodes;
    if (report->outcome.is_gpu_sampled) {
        tally->sampled_gpu_ms += ms;
        tally->busy_gpu_ms += report->outcome.gpu_ms;
    }
}

void job_tally_attempt(struct core *core, const struct attempt *attempt,
                       const struct attempt_report *report)
{
    struct job *job = attempt->job;
    const struct outcome *outcome = &report->outcome;
    int64_t node_ms = (report->ended_ms - report->started_ms) * report->nodes;
    edit_job(core, job)->reserved_cpu_ms += node_ms * report->cpus;
    /* A worker measures only its own node, and one that is lost tells nothing. */
    if (report->nodes > 1 || (outcome->reason == REASON_LOST && !outcome->usage.cpu_ms))
        edit_extras(core, job)->unmeasured_cpu_ms += node_ms * report->cpus;
    if (attempt->gpus)
        gpus_tally(edit_extras(core, job), attempt, report);
    int64_t memory_bytes = attempt->shape->needs.size.memory_bytes;
    if (memory_bytes > job_reserved(job).memory_bytes)
        edit_extras(core, job)->most_memory_bytes = memory_bytes;
    if (job->array && report->state == STATE_FAILED)
        edit_extras(core, job)->has_failed_attempts = true;
}

struct reserved job_reserved(const struct job *job)
{
    static const struct extras none;
    const struct extras *extras = job->extras ?: &none;
    const struct shape *shape = job->entry.shape;
    return (struct reserved){
        .cpu_ms = job->reserved_cpu_ms,
        .measured_cpu_ms = job->reserved_cpu_ms - extras->unmeasured_cpu_ms,
        .gpu_ms = extras->reserved_gpu_ms,
        .gpu_load = extras->sampled_gpu_ms
                        ? (double)extras->busy_gpu_ms / (double)extras->sampled_gpu_ms
                        : -1,
        .memory_bytes = MAX(extras->most_memory_bytes, shape ? shape->needs.size.memory_bytes : 0),
    };
}
