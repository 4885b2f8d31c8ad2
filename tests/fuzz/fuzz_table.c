/* The tables of each_row, and the results that tasks write. */
#include "tests/fuzz/fuzzer.h"

#define JOB "command = echo $sample\neach_row = t.csv\n[grid]\nseed = 1, 2"

static void rows_check(struct bytes rows, uint32_t count, const struct job_spec *job)
{
    struct item_reader reader = { .rest = rows };
    struct task_facts task = { 0 };
    for (struct bytes line; item_reader_next(&reader, &line); count--) {
        task_facts_set(&task, job, "job", line, 0);
        struct bytes rest = task.facts.variables, name;
        const char *value;
        assert(variable_next(&rest, &name, &value) && strcmp(value, task.facts.item) == 0);
    }
    assert(count == 0);
    task_facts_free(&task);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes text = { (const char *)data, size };
    struct job_spec job;
    struct error error = { 0 };
    struct buf out = { 0 };
    uint32_t count;
    assert(job_spec_parse(SUFFIX_JOB, bytes_of(JOB), NULL, &job, &error) == 0);
    if (!is_refusal(list_from_file(&job, text, &out, &count, &error), &error))
        rows_check(buf_bytes(&out), count, &job);
    is_refusal(results_tidy(text, &out, &error), &error);
    buf_free(&out);
    job_spec_free(&job);
    return 0;
}
