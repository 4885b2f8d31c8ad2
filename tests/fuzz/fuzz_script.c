/* The #SBATCH and #PILOTFS lines of scripts, and the file patterns in them. */
#include "tests/fuzz/fuzzer.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes text = { (const char *)data, size };
    struct job_spec job;
    struct error error = { 0 };
    if (is_refusal(job_spec_parse(SUFFIX_SH, text, NULL, &job, &error), &error))
        return 0;
    struct sbatch_facts facts = { 2, 1, 0, "name", "user", "host" };
    if (job.sbatch.output)
        free(sbatch_file_name(job.sbatch.output, &facts));
    job_check_and_free(&job);
    return 0;
}
