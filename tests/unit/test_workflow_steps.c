/* Which of the jobs that a workflow tool submits count as runs of one program. */
#include "sched/core/state/state.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static uint32_t program_for(const char *options, const char *body)
{
    char *text = xasprintf("#!/bin/sh\n#SBATCH %s\n%s\n", options, body);
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_parse(SUFFIX_SBATCH, bytes_of(text), NULL, &spec, &error), 0);
    uint32_t program = program_of(&(struct submission){
        .name = "job", .suffix = SUFFIX_SBATCH, .spec = &spec, .text = bytes_of(text) });
    job_spec_free(&spec);
    free(text);
    return program;
}

static void jobs_of_one_step_are_alike_and_of_two_are_not(void **state)
{
    static const char *const labels[][3] = {
        { "-J nf-align_(liver)", "-J nf-align_(lung)", "-J nf-count_(liver)" },
        { "-J snakejob_align_7", "-J snakejob_align_12", "-J snakejob_count_7" },
        { "-J f3a --comment rule_align_wildcards_liver",
          "-J f3a --comment rule_align_wildcards_lung",
          "-J f3a --comment rule_count_wildcards_liver" },
    };
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        uint32_t first = program_for(labels[i][0], "cd work/ab/cdef");
        assert_int_equal(first, program_for(labels[i][1], "cd work/fe/dcba"));
        assert_int_not_equal(first, program_for(labels[i][2], "cd work/ab/cdef"));
    }
    assert_int_not_equal(program_for("-J wrap", "align"), program_for("-J wrap", "count"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_of_one_step_are_alike_and_of_two_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
