/* Finds the GPUs that a process was granted, and writes the variables that show it only some. */
#include "providers/worker/machine.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Devices ---- */

static size_t paths_count(const char *pattern, bool (*counts)(const char *path))
{
    glob_t found = { 0 };
    size_t count = 0;
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        count += !counts || counts(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

/* AMD's driver lists the cpus among its nodes, with a gpu_id of 0. */
static bool is_amd_gpu(const char *path)
{
    char id[32];
    return setting_read(path, id, sizeof id) && *id != '0';
}

/* The graphics within an Intel processor, which do not count, are always at that address. */
static bool is_intel_gpu(const char *path)
{
    char facts[KIB];
    return setting_read(path, facts, sizeof facts) && strstr(facts, "PCI_ID=8086:") &&
           !strstr(facts, "PCI_SLOT_NAME=0000:00:02.0");
}

static size_t intel_count(void)
{
    return paths_count("/sys/class/drm/renderD*/device/uevent", is_intel_gpu);
}

static size_t devices_count(void)
{
    return paths_count("/dev/nvidia[0-9]*", NULL)
               ?: paths_count("/sys/class/kfd/kfd/topology/nodes/*/gpu_id", is_amd_gpu)
                      ?: intel_count();
}

static bool is_barred(const char *path)
{
    return access(path, R_OK | W_OK) < 0;
}

/* Under a device cgroup, a runtime numbers from 0 the GPUs that it may open. */
static bool devices_are_confined(void)
{
    const char *nvidia = "/dev/nvidia[0-9]*";
    return paths_count(paths_count(nvidia, NULL) ? nvidia : "/dev/dri/renderD*", is_barred);
}

/* ---- The grant ---- */

static void names_add(struct strings *names, const char *list)
{
    char *text = xstrdup(list);
    for (char *rest = text, *name; (name = strsep(&rest, ", ")) && names->count < MAX_GPUS;) {
        /* Slurm says NoDevFiles for none, and CUDA reads no further than a negative number. */
        if (*name == '-' || text_equal(name, "NoDevFiles") || text_equal(name, NO_INTEL_GPU))
            break;
        if (*name && !strings_has(names, name))
            strings_add(names, name);
    }
    free(text);
}

static void positions_add(struct strings *names, size_t count)
{
    for (size_t i = 0; i < MIN(count, MAX_GPUS); i++)
        *VEC_PUSH(names) = xasprintf("%zu", i);
}

static const char *intel_list(void)
{
    const char *list = getenv("ZE_AFFINITY_MASK");
    return list && *list ? list : NULL;
}

/* HTCondor names a device that is not there, to hide the others. */
static bool condor_gave_none(void)
{
    return condor_ad_number("_CONDOR_MACHINE_AD", "TotalGPUs") &&
           !condor_ad_number("_CONDOR_MACHINE_AD", "GPUs");
}

void gpus_detect(struct granted_gpus *gpus)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: getenv("ROCR_VISIBLE_DEVICES") ?: intel_list();
    const char *node_wide = getenv("SLURM_STEP_GPUS") ?: getenv("SLURM_JOB_GPUS");
    bool is_told = true;
    *gpus = (struct granted_gpus){ .is_intel = intel_list() || intel_count() };
    if (list || node_wide) {
        names_add(&gpus->names, condor_gave_none() ? "" : list ? list : node_wide);
    } else if (is_in_batch_job()) { /* where a device that was not granted is somebody else's */
        positions_add(&gpus->names, (size_t)number_of(getenv("SLURM_GPUS_ON_NODE")));
        is_told = grant_number("counts_gpus", NULL) || condor_gave_none();
    } else {
        positions_add(&gpus->names, devices_count());
    }
    size_t count = gpus->names.count;
    if (!list && node_wide && devices_are_confined()) {
        strings_free(&gpus->names);
        positions_add(&gpus->names, count);
    }
    names_add(&gpus->numbers, node_wide ?: "");
    if (gpus->numbers.count != count) {
        strings_free(&gpus->numbers);
        VEC_FOREACH(name, &gpus->names)
            strings_add(&gpus->numbers, *name);
    }
    gpus->is_denied = !count && is_told && is_in_batch_job();
}

/* ---- A task's part ---- */

bool gpus_cover(const struct granted_gpus *gpus, uint64_t mask)
{
    size_t count = gpus->names.count;
    return (!count && !gpus->is_denied) || count == MAX_GPUS || !(mask >> count);
}

void gpus_select(const struct granted_gpus *gpus, uint64_t mask, struct strings *entries)
{
    struct buf own = { 0 }, positions = { 0 };
    for (unsigned gpu = 0, count = 0; gpu < MAX_GPUS; gpu++) {
        if (!(mask >> gpu & 1))
            continue;
        const char *comma = count ? "," : "";
        buf_printf(&positions, "%s%u", comma, count++);
        if (gpus->names.count)
            buf_printf(&own, "%s%s", comma, gpus->names.items[gpu]);
        else
            buf_printf(&own, "%s%u", comma, gpu);
    }
    *VEC_PUSH(entries) = xasprintf("CUDA_VISIBLE_DEVICES=%s", buf_text(&own));
    *VEC_PUSH(entries) = xasprintf("ROCR_VISIBLE_DEVICES=%s", buf_text(&own));
    /* Without this, HIP would apply CUDA's list to what is left after ROCR's. */
    *VEC_PUSH(entries) = xasprintf("HIP_VISIBLE_DEVICES=%s", buf_text(&positions));
    if (gpus->is_intel)
        *VEC_PUSH(entries) = xasprintf("ZE_AFFINITY_MASK=%s", mask ? own.data : NO_INTEL_GPU);
    buf_free(&own);
    buf_free(&positions);
}

char *gpus_slurm_entry(const struct granted_gpus *gpus, uint64_t mask)
{
    struct buf entry = { 0 };
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++) {
        if (!(mask >> gpu & 1))
            continue;
        buf_puts(&entry, entry.len ? "," : "SLURM_JOB_GPUS=");
        if (gpu < gpus->numbers.count)
            buf_puts(&entry, gpus->numbers.items[gpu]);
        else
            buf_printf(&entry, "%u", gpu);
    }
    return entry.len ? buf_take(&entry) : xstrdup("SLURM_JOB_GPUS=");
}
