/* usage.tsv: a row for each job, from memory. The loop gets a turn between slices of a long one. */
#include "fs/views/internal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define HEADER                                                                    \
    "job\tstate\ttasks\tcpu_hours_reserved\tcpu_hours_used\tgpu_hours_reserved\t" \
    "gpu_hours_used\tmemory_asked_bytes\tmemory_needed_bytes\n"
#define SLICE_JOBS 4096

struct job_usage job_usage_of(const struct job_info *job)
{
    const struct reserved *reserved = &job->reserved;
    /* Format 1 kept what was used, and not what was reserved. */
    bool is_from_before = !reserved->cpu_ms && job->usage.cpu_ms > SECOND_MS;
    return (struct job_usage){
        .cpu_reserved_ms = is_from_before ? UNKNOWN : reserved->cpu_ms,
        .cpu_used_ms = reserved->cpu_ms && !reserved->measured_cpu_ms ? UNKNOWN : job->usage.cpu_ms,
        .gpu_reserved_ms = reserved->gpu_ms,
        .gpu_used_ms = reserved->gpu_ms && reserved->gpu_load < 0
                           ? UNKNOWN
                           : llround(reserved->gpu_load * (double)reserved->gpu_ms),
        .memory_asked_bytes = nonzero(reserved->memory_bytes),
        .memory_needed_bytes = nonzero(job->usage.max_rss_bytes),
    };
}

static void hours_add(struct buf *out, int64_t ms)
{
    if (ms > 0)
        buf_printf(out, "\t%.6f", (double)ms / HOUR_MS);
    else
        buf_puts(out, ms ? "\t" : "\t0");
}

static void bytes_add(struct buf *out, int64_t bytes)
{
    buf_puts(out, "\t");
    if (bytes >= 0)
        buf_printf(out, "%" PRId64, bytes);
}

static void row_add(const struct job_info *job, const char *name, struct buf *out)
{
    struct job_usage usage = job_usage_of(job);
    table_add_cell(out, bytes_of(name), CELL_EXACT);
    buf_printf(out, "\t%s\t%" PRIu32, state_name(job->state), job->task_count - job->dropped);
    hours_add(out, usage.cpu_reserved_ms);
    hours_add(out, usage.cpu_used_ms);
    hours_add(out, usage.gpu_reserved_ms);
    hours_add(out, usage.gpu_used_ms);
    bytes_add(out, usage.memory_asked_bytes);
    bytes_add(out, usage.memory_needed_bytes);
    buf_puts(out, "\n");
}

struct usage_walk {
    struct snapshot *snapshot;
    uint32_t last_job;
};

static void slice_add(void *context, int status, const struct error *error)
{
    struct usage_walk *walk = context;
    struct snapshot *snapshot = walk->snapshot;
    const struct core *core = service_core(snapshot->views->service);
    struct job_info job;
    uint32_t folder = snapshot->subject.kind == OBJECT_FOLDER ? snapshot->subject.id : 0;
    for (int count = 0; folder ? core_job_in_after(core, folder, walk->last_job, &job)
                               : core_job_after(core, walk->last_job, &job);
         walk->last_job = job.id) {
        if (count++ == SLICE_JOBS) {
            views_yield(snapshot->views, slice_add, walk);
            return;
        }
        row_add(&job, folder ? job_own_name(job.name) : job.name, &snapshot->text);
    }
    free(walk);
    snapshot_finish(snapshot, 0);
}

void usage_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    struct usage_walk *walk = xmalloc(sizeof *walk);
    *walk = (struct usage_walk){ .snapshot = snapshot };
    buf_puts(&snapshot->text, HEADER);
    slice_add(walk, 0, NULL);
}
