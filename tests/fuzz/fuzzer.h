/* What the fuzzers of text share. */
#ifndef TESTS_FUZZ_FUZZER_H
#define TESTS_FUZZ_FUZZER_H

#include "pilotfs/spec.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* True if rc is a refusal, which must have come with a cause on one line. */
static inline bool is_refusal(int rc, const struct error *error)
{
    assert(rc >= 0 || (error->text[0] && !strchr(error->text, '\n') && error->line >= 0));
    return rc < 0;
}

/* What the scheduler counts on, of any job that was accepted. */
static inline void job_check_and_free(struct job_spec *job)
{
    uint32_t count = indexes_size(&job->indexes), found;
    assert(count >= 1 && count <= MAX_TASKS);
    for (uint32_t task = 0; task < count; task += 1 + task / 8) {
        int64_t index = indexes_at(&job->indexes, task);
        assert(indexes_find(&job->indexes, index, &found) && found == task);
        assert(task == 0 || indexes_at(&job->indexes, task - 1) < index);
    }
    assert(job->needs.size.cpus >= 1 && job->needs.nodes >= 1 && job->needs.walltime_ms >= 0);
    assert(job->needs.size.gpus >= 0 && job->needs.size.gpus <= MAX_GPUS);
    assert(job->needs.size.memory_bytes >= 0);
    job_spec_free(job);
}

#endif
