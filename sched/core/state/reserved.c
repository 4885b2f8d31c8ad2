/* What a job's attempts have reserved. What most jobs never need of that is in their extras. */
#include "sched/core/state/state.h"

static double attempt_gpus(const struct attempt *attempt)
{
    const struct needs *needs = &attempt->shape->needs;
    return needs->gpu_parts ? (double)needs->gpu_parts / GPU_PARTS
                            : __builtin_popcountll(attempt->gpus);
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
        edit_extras(core, job)->reserved_gpu_ms +=
            (int64_t)((double)node_ms * attempt_gpus(attempt));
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
        .memory_bytes = MAX(extras->most_memory_bytes, shape ? shape->needs.size.memory_bytes : 0),
    };
}
