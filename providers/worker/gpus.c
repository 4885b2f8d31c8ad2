/* Finds a node's GPUs, and chooses among them for a task. */
#include "providers/worker/gpus.h"

#include "providers/worker/system.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_batch_job(void)
{
    static const char *const marks[] = { "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                         "SGE_JOB_SPOOL_DIR", "_CONDOR_SLOT" };
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (getenv(marks[i]))
            return true;
    return false;
}

static void gpus_list(const char *list, struct strings *gpus)
{
    char *text = xstrdup(list);
    for (char *rest = text, *name; (name = strsep(&rest, ", ")) && gpus->count < MAX_GPUS;) {
        /* Slurm says NoDevFiles for none, and CUDA reads no further than a negative number. */
        if (*name == '-' || strcmp(name, "NoDevFiles") == 0)
            break;
        if (*name && !strings_has(gpus, name))
            strings_add(gpus, name);
    }
    free(text);
}

/* AMD's driver lists the cpus among its nodes, with a gpu_id of 0. */
static size_t devices_count(void)
{
    glob_t nvidia = { 0 }, amd = { 0 };
    glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &nvidia);
    glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id", GLOB_NOSORT, NULL, &amd);
    size_t amd_count = 0;
    char id[32];
    for (size_t i = 0; i < amd.gl_pathc; i++)
        amd_count += setting_read(amd.gl_pathv[i], id, sizeof id) && *id != '0';
    size_t count = nvidia.gl_pathc ? nvidia.gl_pathc : amd_count;
    globfree(&nvidia);
    globfree(&amd);
    return count;
}

void gpus_detect(struct strings *gpus)
{
    static const char *const lists[] = { "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                         "SLURM_STEP_GPUS", "SLURM_JOB_GPUS" };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const char *list = getenv(lists[i]);
        if (list) {
            gpus_list(list, gpus);
            return;
        }
    }
    /* In a batch job, a device that was not granted is somebody else's. */
    size_t count = is_in_batch_job() ? 0 : devices_count();
    for (size_t i = 0; i < MIN(count, MAX_GPUS); i++)
        *VEC_PUSH(gpus) = xasprintf("%zu", i);
}

bool gpus_cover(const struct strings *gpus, uint64_t mask)
{
    return !gpus->count || gpus->count == MAX_GPUS || !(mask >> gpus->count);
}

void gpus_select(const struct strings *gpus, uint64_t mask, struct strings *entries)
{
    struct buf own = { 0 }, positions = { 0 };
    for (unsigned gpu = 0, count = 0; gpu < MAX_GPUS; gpu++) {
        if (!(mask >> gpu & 1))
            continue;
        const char *comma = count ? "," : "";
        buf_printf(&positions, "%s%u", comma, count++);
        if (gpus->count)
            buf_printf(&own, "%s%s", comma, gpus->items[gpu]);
        else
            buf_printf(&own, "%s%u", comma, gpu);
    }
    *VEC_PUSH(entries) = xasprintf("CUDA_VISIBLE_DEVICES=%s", buf_text(&own));
    *VEC_PUSH(entries) = xasprintf("ROCR_VISIBLE_DEVICES=%s", buf_text(&own));
    /* Without this, HIP would apply CUDA's list to what is left after ROCR's. */
    *VEC_PUSH(entries) = xasprintf("HIP_VISIBLE_DEVICES=%s", buf_text(&positions));
    buf_free(&own);
    buf_free(&positions);
}
