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
            assert(job_spec_count_items(&job, text, &error) == 0 || size > MAX_COMMAND_BYTES);
        job_check_and_free(&job);
    }
    if (!is_refusal(job_spec_parse(SUFFIX_CMDS, text, NULL, &job, &error), &error))
        job_check_and_free(&job);
    return 0;
}
