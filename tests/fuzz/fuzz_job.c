/* Job specs, command lists and each_line files. */
#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes text = { (const char *)data, size };
    struct job_spec job;
    struct error error = { 0 };
    if (!is_refusal(job_spec_parse(SUFFIX_JOB, text, NULL, &job, &error), &error)) {
        assert(job.command && *job.command);
        if (job.each_line)
            is_refusal(job_spec_count_items(&job, "job", text, &error), &error);
        job_check_and_free(&job);
    }
    if (!is_refusal(job_spec_parse(SUFFIX_CMDS, text, NULL, &job, &error), &error))
        job_check_and_free(&job);
    return 0;
}
