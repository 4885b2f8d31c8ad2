/* What each driver makes of its batch system's answers, and what it asks for. */
#include "providers/drivers/driver.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void expect_text(struct buf *text, const char *expected)
{
    assert_string_equal(buf_text(text), expected);
    buf_free(text);
}

/* ---- Polls ---- */

static void expect_poll(const struct driver *driver, const char *answer, const char *expected)
{
    static const char *const states[] = { "queued", "running", "refused", "gone" };
    struct batch_job_list jobs = { 0 };
    struct buf seen = { 0 };
    char *text = xstrdup(answer);
    if (!driver->parse_poll(text, &jobs))
        buf_puts(&seen, "nonsense");
    else
        VEC_FOREACH(job, &jobs)
            buf_printf(&seen, "%s %s %s %s\n", job->id, job->name ? job->name : "-",
                       states[job->state], job->words ? job->words : "-");
    expect_text(&seen, expected);
    batch_jobs_free(&jobs);
    free(text);
}

static void slurm_tells_waiting_from_never_starting(void **state)
{
    expect_poll(&slurm_driver,
                "1|a|PENDING|Priority\r\n"
                "2|b|PENDING|PartitionTimeLimit\n"
                "3|c|PENDING|QOSMaxWallDurationPerJobLimit\n"
                "4|d|PENDING|QOSMaxJobsPerUserLimit\n"
                "\n"
                "5|e|RUNNING|None\n"
                "6|f|COMPLETING|None\n"
                "7|g|TIMEOUT|TimeLimit\n"
                "8|h|PENDING|PartitionConfig\n"
                "9|i|PENDING|PartitionDown",
                "1 a queued PENDING (Priority)\n"
                "2 b refused PENDING (PartitionTimeLimit)\n"
                "3 c refused PENDING (QOSMaxWallDurationPerJobLimit)\n"
                "4 d queued PENDING (QOSMaxJobsPerUserLimit)\n"
                "5 e running -\n"
                "6 f running COMPLETING\n"
                "7 g gone TIMEOUT (TimeLimit)\n"
                "8 h refused PENDING (PartitionConfig)\n"
                "9 i queued PENDING (PartitionDown)\n");
}

static void grid_engine_quotes_the_cause_of_an_error_state(void **state)
{
    expect_poll(&sge_driver,
                "<?xml version='1.0'?><job_info><queue_info>"
                "<job_list state='running'><JB_job_number>1</JB_job_number>"
                "<JB_name>a\xff</JB_name><state>r</state></job_list></queue_info><job_info>"
                "<job_list><JB_job_number>2</JB_job_number><JB_name>b</JB_name>"
                "<state>Eqw</state></job_list>"
                "<job_list><JB_job_number>3</JB_job_number><JB_name>c</JB_name>"
                "<state>hqw</state></job_list></job_info></job_info>\f"
                "job_number:  2\nerror reason    1:  can't chdir to /x: No such file\n",
                "1 a\xc3\xbf running -\n"
                "2 b refused can't chdir to /x: No such file\n"
                "3 c queued state hqw\n");
}

static void pbs_joins_wrapped_lines(void **state)
{
    expect_poll(&pbs_driver,
                "Job Id: 1.s\n    Job_Name = a\n    job_state = Q\n"
                "    comment = Can Never Run: Insufficient amount of resou\n\trce: ncpus\n\n"
                "Job Id: 2.s\n    Job_Name = b\n    job_state = E\n"
                "    Variable_List = F=() { x\n}\n\n"
                "Job Id: 3.s\n    Job_Name = c\n    job_state = C\n",
                "1.s a refused Can Never Run: Insufficient amount of resource: ncpus\n"
                "2.s b running -\n"
                "3.s c gone -\n");
}

static void lsf_gives_the_reason_that_fits_the_state(void **state)
{
    expect_poll(&lsf_driver,
                "LSF is processing your request. Please wait ...\n"
                "{\"RECORDS\": [{\"JOBID\": \"1\", \"JOB_NAME\": \"a\", \"STAT\": \"PEND\","
                " \"PEND_REASON\": \"New job;\", \"EXIT_REASON\": \"\"},"
                "{\"JOBID\": \"2\", \"JOB_NAME\": \"b\", \"STAT\": \"EXIT\","
                " \"PEND_REASON\": \"\", \"EXIT_REASON\": \"TERM_RUNLIMIT\"},"
                "{\"JOBID\": \"3\", \"ERROR\": \"Job <3> is not found\"}]}",
                "1 a queued PEND (New job;)\n2 b gone EXIT (TERM_RUNLIMIT)\n");
}

static void a_held_condor_job_is_refused(void **state)
{
    expect_poll(&condor_driver, "1 a 1 undefined\n2 b 2 undefined\n3 c 5 No such file\n",
                "1 a queued -\n2 b running -\n3 c refused held: No such file\n");
}

static void nonsense_is_never_an_empty_queue(void **state)
{
    static const char *const answers[] = { "Segmentation fault\n", "<html>503</html>", "{}", "7" };
    for (enum provider_kind kind = 0; kind < PROVIDER_KINDS; kind++)
        for (size_t i = 0; provider_traits(kind)->is_batch && i < COUNT_OF(answers); i++)
            expect_poll(driver_of(kind), answers[i], "nonsense");
    expect_poll(&sge_driver, "<job_info><queue_info></queue_info>", "nonsense");
    expect_poll(&sge_driver, "", "nonsense");
}

/* ---- Ids ---- */

static void ids_are_found_after_a_sites_banner(void **state)
{
    static const struct {
        const struct driver *driver;
        const char *answer, *id;
    } cases[] = {
        { &slurm_driver, "Welcome!\n12;big\n", "12" },
        { &sge_driver, "Welcome!\n12\r\n", "12" },
        { &pbs_driver, "Welcome!\n12.server.site\n", "12.server.site" },
        { &lsf_driver, "Welcome!\nJob <12> is submitted to default queue <a>.\nBye\n", "12" },
        { &condor_driver, "Welcome!\n12.0 - 12.0\n", "12" },
        { &command_driver, "Welcome!\nf8Ab\n\n", "f8Ab" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *answer = xstrdup(cases[i].answer), nothing[] = "", prose[] = "out of credit\n";
        assert_string_equal(cases[i].driver->parse_id(answer), cases[i].id);
        assert_null(cases[i].driver->parse_id(nothing));
        assert_null(cases[i].driver->parse_id(prose));
        free(answer);
    }
}

/* ---- Queues ---- */

static const char slurm_queues[] = "fast*|30:00|1-4|3|16|64000|(null)\n"
                                   "fast*|30:00|1-4|2|32+|128000|gpu:a100:2(S:0,1),gpu:1,mps:9\n"
                                   "long|2-12:00:00|1-infinite|9|8|1024|(null)\n"
                                   "bare|infinite|1|9|8|1|(null)\n";
static const char sge_queues[] = "pe_name smp\nallocation_rule $pe_slots\n"
                                 "pe_name two\nallocation_rule 2\n"
                                 "qname a\npe_list smp two\nslots 1,[n1=4]\nh_rt 1:0:0\nhosts 3\n"
                                 "qname b\npe_list NONE\nslots 8\nh_rt INFINITY\nhosts 5\n";
static const char torque_queues[] = "Version: 6.1.3\nServer: s\n default_queue = b\n"
                                    " resources_max.walltime = 48:00:00\n"
                                    "Queue: a\n resources_max.walltime = 00:30:00\n"
                                    " resources_max.nodect = 2\nQueue: b\n";

static struct queue_listing survey_of(const struct driver *driver, const char *answer)
{
    struct queue_listing listing = { 0 };
    char *text = xstrdup(answer);
    assert_true(!answer || driver->parse_queues(text, &listing));
    free(text);
    return listing;
}

static void expect_queues(const struct driver *driver, const char *answer, const char *expected)
{
    struct queue_listing listing = survey_of(driver, answer);
    struct buf seen = { 0 };
    VEC_FOREACH(queue, &listing.queues)
        buf_printf(&seen, "%s%s %dm %d x %d cpus %dM %d gpus\n", queue->name ? queue->name : "",
                   queue->is_default ? "*" : "", (int)(queue->limits[LIMIT_TIME].value / MINUTE_MS),
                   (int)queue->limits[LIMIT_NODES].value, queue->node.cpus,
                   (int)(queue->node.memory_bytes / MIB), queue->node.gpus);
    expect_text(&seen, expected);
    queue_listing_free(&listing);
}

static void limits_of_queues_are_read(void **state)
{
    expect_queues(&slurm_driver, slurm_queues,
                  "fast* 30m 4 x 32 cpus 128000M 3 gpus\n"
                  "long 3600m 9 x 8 cpus 1024M 0 gpus\n"
                  "bare 0m 1 x 8 cpus 0M 0 gpus\n");
    expect_queues(&sge_driver, sge_queues,
                  "a 60m 3 x 4 cpus 0M 0 gpus\n"
                  "b 0m 5 x 1 cpus 0M 0 gpus\n"
                  "* 0m 5 x 4 cpus 0M 0 gpus\n");
    expect_queues(&pbs_driver, torque_queues,
                  "a 30m 2 x 0 cpus 0M 0 gpus\nb* 2880m 0 x 0 cpus 0M 0 gpus\n");
    expect_queues(&lsf_driver,
                  "QUEUE: a\n  -- Short.  This is the default queue.\n"
                  "DEFAULT LIMITS:\n RUNLIMIT\n 5.0 min\n"
                  "MAXIMUM LIMITS:\n CPULIMIT          RUNLIMIT\n 20.0 min of h1    200.0 min\n"
                  "QUEUE: b\nDEFAULT LIMITS:\n RUNLIMIT\n 5.0 min\n",
                  "a* 200m 0 x 0 cpus 0M 0 gpus\nb 0m 0 x 0 cpus 0M 0 gpus\n");
}

/* ---- Directives ---- */

/* The directives, or the refusal, with each newline as a bar. */
static char *directives_of(const struct driver *driver, const char *queues,
                           struct block_request request)
{
    struct queue_listing listing = survey_of(driver, queues);
    struct pilot_script script = {
        .request = &request, .listing = &listing, .block = 7, .prefix = ""
    };
    struct error error;
    request.walltime_ms = 90 * MINUTE_MS;
    if (driver->add_directives(&script, &error) == -EINVAL)
        buf_puts(&script.directives, error.text);
    queue_listing_free(&listing);
    char *text = buf_take(&script.directives);
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = '|';
    return text;
}

static void expect_directives(const struct driver *driver, const char *queues,
                              struct block_request request, const char *part)
{
    char *text = directives_of(driver, queues, request);
    if (!strstr(text, part))
        fail_msg("%s\nlacks\n%s", text, part);
    free(text);
}

static void requests_become_directives(void **state)
{
    static const struct node_size big = { .cpus = 2, .gpus = 1, .memory_bytes = GIB };
    const struct {
        const struct driver *driver;
        const char *queues;
        struct block_request request;
        const char *part;
    } cases[] = {
        { &slurm_driver,
          slurm_queues,
          { .nodes = 3, .ask = big, .queue = "long", .account = "x" },
          " --partition=long| --account=x| --time=90| --nodes=3| --ntasks-per-node=1|"
          " --cpus-per-task=2| --mem=1024M| --gres=gpu:1|" },
        { &slurm_driver,
          slurm_queues,
          { .nodes = 1, .least = big },
          "--exclusive| --mincpus=2| --mem=0M|" },
        { &slurm_driver,
          slurm_queues,
          { .nodes = 1, .least.memory_bytes = 100 * GIB },
          "--mem=102400M|" },
        { &slurm_driver, slurm_queues, { .nodes = 1, .least = big, .queue = "long" }, "--mem=0M|" },
        { &slurm_driver,
          slurm_queues,
          { .nodes = 1, .least = big, .queue = "bare" },
          "--mincpus=2| --gres" },
        { &slurm_driver,
          NULL,
          { .nodes = 1, .ask = big, .directives = "--mem-per-cpu=1G\n-G1" },
          "--cpus-per-task=2| --output" },
        { &slurm_driver,
          NULL,
          { .nodes = 1, .directives = "--time-min=5 --mail-type=END" },
          "--time=90| --nodes=1| --ntasks-per-node=1| --exclusive|" },
        { &sge_driver, sge_queues, { .nodes = 1, .queue = "a" }, "-pe smp 4|" },
        { &sge_driver, sge_queues, { .nodes = 3, .queue = "a" }, "-pe two 6|" },
        { &sge_driver, sge_queues, { .nodes = 1, .ask = big }, "-l mem_free=512M| -l gpu=1|" },
        { &sge_driver,
          sge_queues,
          { .nodes = 1, .ask = big, .queue = "b" },
          "no parallel environment of queue b" },
        { &pbs_driver,
          NULL,
          { .nodes = 2, .ask = big },
          "walltime=01:30:00| -l select=2:ncpus=2:mem=1024mb:ngpus=1| -l place=scatter|" },
        { &pbs_driver, NULL, { .nodes = 1 }, "select=1:ncpus=1| -l place=scatter:excl|" },
        { &pbs_driver,
          NULL,
          { .nodes = 1, .directives = "-l select=1:model=rome" },
          "walltime=01:30:00| -S" },
        { &pbs_driver,
          torque_queues,
          { .nodes = 2, .ask = big },
          "-l nodes=2:ppn=2:gpus=1| -l mem=2048mb|" },
        { &lsf_driver,
          NULL,
          { .nodes = 2, .ask = big },
          "-W 90| -n 4| -R \"span[ptile=2]\"| -R \"rusage[mem=1024MB/host]\"| -gpu \"num=1\"|" },
        { &condor_driver, NULL, { .nodes = 2 }, "universe = parallel| machine_count = 2|" },
        { &condor_driver,
          NULL,
          { .nodes = 1, .ask = big, .directives = "Request_Memory = 9G" },
          "request_cpus = 2| request_gpus = 1|" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_directives(cases[i].driver, cases[i].queues, cases[i].request, cases[i].part);
}

static void a_required_host_is_named_for_one_node(void **state)
{
    struct block_request one = { .nodes = 1, .host = "n7" }, two = { .nodes = 2, .host = "n7" };
    expect_directives(&pbs_driver, NULL, one, "select=1:ncpus=1:host=n7|");
    expect_directives(&pbs_driver, NULL, two, "select=2:ncpus=1|");
    expect_directives(&pbs_driver, torque_queues, one, "-l nodes=n7:ppn=1|");
    expect_directives(&lsf_driver, NULL, one, "-m n7|");
    expect_directives(&condor_driver, NULL, one, "requirements = Machine == \"n7\"|");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slurm_tells_waiting_from_never_starting),
        cmocka_unit_test(grid_engine_quotes_the_cause_of_an_error_state),
        cmocka_unit_test(pbs_joins_wrapped_lines),
        cmocka_unit_test(lsf_gives_the_reason_that_fits_the_state),
        cmocka_unit_test(a_held_condor_job_is_refused),
        cmocka_unit_test(nonsense_is_never_an_empty_queue),
        cmocka_unit_test(ids_are_found_after_a_sites_banner),
        cmocka_unit_test(limits_of_queues_are_read),
        cmocka_unit_test(requests_become_directives),
        cmocka_unit_test(a_required_host_is_named_for_one_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
