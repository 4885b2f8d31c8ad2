/*
 * What only Slurm's commands show of a batch script, such as its --job-name and --comment. Tools
 * ask for those of every job every few seconds, so they are kept in memory, encoded.
 */
#include "sched/service/private.h"

#include "pilotfs/slurm_jobs.h"
#include "schema/slurm.h"

struct job_labels {
    UT_hash_handle hh;
    uint32_t job, len;
    char encoded[];
};

static struct job_labels *labels_find(const struct service *service, uint32_t job)
{
    struct job_labels *labels;
    HASH_FIND(hh, service->labels, &job, sizeof job, labels);
    return labels;
}

struct bytes service_labels(const struct service *service, uint32_t job)
{
    const struct job_labels *labels = labels_find(service, job);
    return labels ? (struct bytes){ labels->encoded, labels->len } : (struct bytes){ 0 };
}

void labels_forget_job(struct service *service, uint32_t job)
{
    struct job_labels *labels = labels_find(service, job);
    if (!labels)
        return;
    HASH_DEL(service->labels, labels);
    free(labels);
}

void labels_free(struct service *service)
{
    while (service->labels)
        labels_forget_job(service, service->labels->job);
}

void labels_encode(const struct service *service, const struct source *source,
                   const struct job_spec *spec, struct buf *out)
{
    if (source->problem || !spec->sbatch.wanted || !service->state_directory)
        return;
    char *cwd = source_directory(service, source, spec->cwd);
    struct slurm_labels labels = {
        .cwd = cwd,
        .command = pairs_get(&source->changes, SBATCH_COMMAND_CHANGE),
        .input = spec->sbatch.input,
        .output = spec->sbatch.output,
        .error = spec->sbatch.error,
        .options = spec->sbatch.options,
    };
    slurm_labels_encode(&labels, out);
    free(cwd);
}

void labels_keep(struct service *service, uint32_t job, struct buf *encoded)
{
    labels_forget_job(service, job);
    if (encoded->len) {
        struct job_labels *labels = xmalloc(sizeof *labels + encoded->len);
        labels->job = job;
        labels->len = (uint32_t)encoded->len;
        memcpy(labels->encoded, encoded->data, encoded->len);
        HASH_ADD(hh, service->labels, job, sizeof job, labels);
    }
    buf_free(encoded);
}
