/* The sentences for a job that reserves far more than it uses. */
#include "sched/core/explain/explain.h"

#define FAR_MORE 3                   /* times what is used */
#define LEAST_CPU_MS (2 * SECOND_MS) /* of less, starting is too large a part */
#define LEAST_SPARE_BYTES (256 * MIB)
#define ADVISED_STEP_BYTES (64 * MIB)

static void explain_spare_cpus(const struct job *job, struct buf *out)
{
    const struct needs *needs = &job->entry.shape->needs;
    int64_t reserved_ms = job_reserved(job).measured_cpu_ms;
    bool may_take_fewer = needs->size.cpus > 1 || needs->is_whole_node;
    if (!may_take_fewer || reserved_ms < LEAST_CPU_MS || job->usage.cpu_ms * FAR_MORE > reserved_ms)
        return;
    double share = (double)job->usage.cpu_ms / (double)reserved_ms;
    if (needs->is_whole_node)
        say(out, "it reserves all cpus of a node, and has used %.0f%% of them", 100 * share);
    else
        say(out,
            "it reserves %d cpus, and has used %.1f on average; with fewer `cpus`, it would cost "
            "less",
            needs->size.cpus, share * needs->size.cpus);
}

static void explain_spare_memory(const struct job *job, struct buf *out)
{
    int64_t asked = job->entry.shape->needs.size.memory_bytes, needed = job->usage.max_rss_bytes;
    if (!needed || needed * FAR_MORE > asked || asked - needed < LEAST_SPARE_BYTES ||
        job->entry.shape->needs.nodes > 1)
        return;
    say(out,
        "it reserves %s of memory, and has needed %s at most; `memory = %s` would leave room "
        "for other tasks",
        size_word(asked).text, size_word(needed).text,
        size_word(roundup(needed * 3 / 2, ADVISED_STEP_BYTES)).text);
}

static void explain_spare_gpus(const struct job *job, struct buf *out)
{
    double load = job_reserved(job).gpu_load;
    if (load >= 0 && load * FAR_MORE <= 1)
        say(out,
            "it has used %.0f%% of the GPU time that it reserves; `gpus` may be a share, such as "
            "1/4",
            100 * load);
}

/* Attempts that failed may not have got as far as their real work. */
void explain_waste(const struct job *job, struct buf *out)
{
    if (!job->entry.shape || tasks_count(job, STATE_DONE) <= tasks_count_accepted(job))
        return;
    explain_spare_cpus(job, out);
    explain_spare_memory(job, out);
    explain_spare_gpus(job, out);
}
