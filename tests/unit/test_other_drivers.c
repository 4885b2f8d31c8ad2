/* What drivers make of their batch systems' answers, and what they ask for. Slurm has its own. */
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

/* Of the first job in the answer. */
static void expect_cause(const struct driver *driver, const char *answer, enum batch_state state,
                         enum batch_cause cause)
{
    struct batch_job_list jobs = { 0 };
    char *text = xstrdup(answer);
    assert_true(driver->parse_poll(text, &jobs) && jobs.count);
    if (jobs.items[0].state != state || jobs.items[0].verdict.cause != cause)
        fail_msg("%s\nhas state %d and cause %d", answer, jobs.items[0].state,
                 jobs.items[0].verdict.cause);
    batch_jobs_free(&jobs);
    free(text);
}

#define PBS_JOB(state, rest) "Job Id: 1.s\n job_state = " state "\n " rest "\n"
#define LSF_JOB(state, reason)                                                                     \
    "{\"RECORDS\": [{\"JOBID\": \"1\", \"STAT\": \"" state "\", \"EXIT_REASON\": \"" reason "\"}]" \
    "}"
#define CONDOR_IDLE "1\ta\t1\t-\t-\t-\t-\t-\t-\n\f\fThe Requirements expression for job 1.000 is\n"

static void causes_are_those_that_were_told(void **state)
{
    expect_cause(&pbs_driver,
                 PBS_JOB("Q", "comment = Not Running: Not enough free nodes available"),
                 BATCH_QUEUED, CAUSE_NONE);
    expect_cause(&pbs_driver, PBS_JOB("Q", "comment = Can Never Run: Not enough total nodes"),
                 BATCH_REFUSED, CAUSE_TOO_MANY_NODES);
    expect_cause(&pbs_driver,
                 PBS_JOB("Q", "comment = Not Running: Queue q per-user limit reached on resource "
                              "ncpus"),
                 BATCH_QUEUED, CAUSE_TOO_MANY_CPUS);
    expect_cause(&pbs_driver, PBS_JOB("H", ""), BATCH_QUEUED, CAUSE_HELD);
    expect_cause(&pbs_driver, PBS_JOB("S", ""), BATCH_RUNNING, CAUSE_PREEMPTED);
    expect_cause(&pbs_driver, PBS_JOB("F", "Exit_status = -29"), BATCH_GONE, CAUSE_TIME_UP);
    expect_cause(&pbs_driver, PBS_JOB("M", "substate = 92"), BATCH_GONE, CAUSE_NONE);
    expect_cause(&lsf_driver, LSF_JOB("EXIT", "TERM_PREEMPT"), BATCH_GONE, CAUSE_PREEMPTED);
    expect_cause(&lsf_driver, LSF_JOB("EXIT", "TERM_MEMLIMIT"), BATCH_GONE, CAUSE_OUT_OF_MEMORY);
    expect_cause(&sge_driver,
                 "<job_info><job_list><JB_job_number>1</JB_job_number><JB_name>a</JB_name>"
                 "<state>S</state></job_list></job_info>",
                 BATCH_RUNNING, CAUSE_PREEMPTED);
    expect_cause(&condor_driver, "1\ta\t5\t1\t-\t-\t13\tNo such file\t-", BATCH_REFUSED,
                 CAUSE_NONE);
    expect_cause(&condor_driver, "1\ta\t5\t1\t-\t-\t1\tby ann\t-", BATCH_QUEUED, CAUSE_HELD);
    expect_cause(&pbs_driver, PBS_JOB("H", "comment = job held, too many failed attempts to run"),
                 BATCH_REFUSED, CAUSE_NONE);
    expect_cause(&condor_driver, "\f1\ta\t3\t5\t1\t99\t34\tover its memory limit\tby policy",
                 BATCH_GONE, CAUSE_OUT_OF_MEMORY);
    expect_cause(&condor_driver, "1\ta\t2\t1\t2\t99\t-\t-\t-", BATCH_RUNNING, CAUSE_PREEMPTED);
    expect_cause(&condor_driver, CONDOR_IDLE "[0] 7 A\n[1] 0 B", BATCH_QUEUED, CAUSE_NO_SUCH_NODE);
    expect_cause(&condor_driver, CONDOR_IDLE "[1] 0 TARGET.Cpus >= RequestCpus", BATCH_QUEUED,
                 CAUSE_NONE);
}

static void refusals_are_understood(void **state)
{
    static const struct {
        const struct driver *driver;
        const char *words;
        struct batch_verdict verdict;
    } cases[] = {
        { &pbs_driver, "qsub: Unknown queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { &pbs_driver, "would exceed queue q's per-user limit", { .cause = CAUSE_TOO_MANY_JOBS } },
        { &pbs_driver, "resources_max.walltime of queue q is 3h", { CAUSE_TOO_LONG, true, NULL } },
        { &pbs_driver, "cannot connect to server", { 0 } },
        { &lsf_driver, "RUNLIMIT: Cannot exceed queue's hard", { CAUSE_TOO_LONG, true, NULL } },
        { &lsf_driver, "Too few tasks requested", { CAUSE_TOO_FEW_CPUS, true, NULL } },
        { &sge_driver, "only 2 jobs are allowed per user", { .cause = CAUSE_TOO_MANY_JOBS } },
        { &condor_driver, "Invalid accounting_group", { CAUSE_NEEDS_KEY, true, "account" } },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct batch_verdict verdict =
            cases[i].driver->judge_refusal(cases[i].words, &(struct block_request){ 0 });
        assert_int_equal(verdict.cause, cases[i].verdict.cause);
        assert_int_equal(verdict.is_final, cases[i].verdict.is_final);
        assert_true(text_equal(verdict.key, cases[i].verdict.key));
    }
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

static const char sge_queues[] = "pe_name smp\nallocation_rule $pe_slots\n"
                                 "pe_name two\nallocation_rule 2\n"
                                 "qname a\npe_list smp two\nslots 1,[n1=4]\nh_rt 1:0:0\nhosts 3\n"
                                 "qname b\npe_list NONE\nslots 8\nh_rt INFINITY\nhosts 5\n";
static const char torque_queues[] = "Version: 6.1.3\nServer: s\n default_queue = b\n"
                                    " resources_max.walltime = 48:00:00\n"
                                    "Queue: a\n resources_max.walltime = 00:30:00\n"
                                    " resources_max.nodect = 2\nQueue: b\n";

static const char pro_queues[] =
    "user = ann\ndefault_queue = route\nresources_max.walltime = 48:00:00\n"
    "Queue: route\nqueue_type = Route\nroute_destinations = one,many,staff,route\n"
    "Queue: one\nresources_max.nodect = 1\nresources_max.walltime = 01:00:00\n"
    "Queue: many\nresources_min.nodect = 2\nresources_max.nodect = 9\n"
    "resources_max.walltime = 06:00:00\nmax_run_res.ncpus = [u:PBS_GENERIC=8]\n"
    "max_run_res.ncpus = [u:ann=64]\n"
    "Queue: staff\nacl_user_enable = True\nacl_users = bob@h\nhasnodes = True\n"
    "Queue: gpu\ndefault_chunk.Qlist = gpu\n"
    "\f9 32 4194304kb 0\n2 16 1048576kb 4 Qlist=gpu,viz\n1 99 1024kb 0 queue=staff\n";
static const char lsf_queues[] = "QUEUE: a\nDEFAULT LIMITS:\n MEMLIMIT\n    1 G\n"
                                 "MAXIMUM LIMITS:\n TASKLIMIT\n 2 4 16\n MEMLIMIT\n   20 G\n"
                                 "\fQUEUE: a\n5 32 64G\n";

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
    VEC_FOREACH(listed, &listing.queues) {
        struct queue_facts facts = *listed, *queue = &facts;
        struct block_request request = { .queue = (char *)listed->name };
        assert_true(!driver->describe_queue || driver->describe_queue(&listing, &request, queue));
        buf_printf(&seen, "%s%s %dm %d x %d cpus %dM %d gpus\n", queue->name ? queue->name : "",
                   queue->is_default ? "*" : "", (int)(queue->limits[LIMIT_TIME].value / MINUTE_MS),
                   (int)queue->limits[LIMIT_NODES].value, queue->node.cpus,
                   (int)(queue->node.memory_bytes / MIB), queue->node.gpus);
    }
    expect_text(&seen, expected);
    queue_listing_free(&listing);
}

static void limits_of_queues_are_read(void **state)
{
    expect_queues(&sge_driver, sge_queues,
                  "a 60m 3 x 4 cpus 0M 0 gpus\n"
                  "b 0m 5 x 1 cpus 0M 0 gpus\n"
                  "* 0m 5 x 4 cpus 0M 0 gpus\n");
    expect_queues(&pbs_driver, torque_queues,
                  "a 30m 2 x 0 cpus 0M 0 gpus\nb* 2880m 0 x 0 cpus 0M 0 gpus\n");
    expect_queues(&pbs_driver, pro_queues,
                  "route* 360m 9 x 32 cpus 4096M 4 gpus\n"
                  "one 60m 1 x 32 cpus 4096M 4 gpus\n"
                  "many 360m 9 x 32 cpus 4096M 4 gpus\n"
                  "staff 2880m 0 x 99 cpus 1M 0 gpus\n"
                  "gpu 2880m 0 x 16 cpus 1024M 4 gpus\n");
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
        { &pbs_driver, NULL, { .nodes = 1 }, "select=1:ncpus=1| -l place=scatter:exclhost|" },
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
        { &pbs_driver, pro_queues, { .nodes = 1 }, "resources_max.walltime of queue one is 1h" },
        { &pbs_driver, pro_queues, { .nodes = 2 }, "ncpus=32:mem=4096mb| -l place=scatter:exclh" },
        { &pbs_driver,
          pro_queues,
          { .nodes = 4, .queue = "many" },
          "ncpus=16:mem=2048mb| -l place=scatter|" },
        { &pbs_driver,
          pro_queues,
          { .nodes = 2, .least.gpus = 1 },
          "ncpus=16:mem=1024mb:ngpus=4|" },
        { &pbs_driver,
          NULL,
          { .nodes = 1, .chunk_resources = "a=b:mem=1gb" },
          "use memory_per_node" },
        { &pbs_driver, torque_queues, { .nodes = 1, .chunk_resources = "a=b" }, "has no chunks" },
        { &lsf_driver,
          lsf_queues,
          { .nodes = 1, .queue = "a" },
          "-n 16| -R \"span[ptile=16]\"| -M 20480MB| -R \"rusage[mem=1024MB/host]\"|" },
        { &condor_driver, "3 8 16000 undefined false", { .nodes = 1 }, "request_memory = 1920M|" },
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
    one.queue = "route";
    expect_directives(&pbs_driver, pro_queues, one, "select=1:ncpus=1:host=n7|");
    one.queue = "a";
    expect_directives(&lsf_driver, "QUEUE: a\n\fQUEUE: a\n5 32 64G\n1 8 9G\n", one, "-n 8|");
    expect_directives(&condor_driver, NULL, one, "requirements = Machine == \"n7\"|");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grid_engine_quotes_the_cause_of_an_error_state),
        cmocka_unit_test(pbs_joins_wrapped_lines),
        cmocka_unit_test(lsf_gives_the_reason_that_fits_the_state),
        cmocka_unit_test(causes_are_those_that_were_told),
        cmocka_unit_test(refusals_are_understood),
        cmocka_unit_test(nonsense_is_never_an_empty_queue),
        cmocka_unit_test(ids_are_found_after_a_sites_banner),
        cmocka_unit_test(limits_of_queues_are_read),
        cmocka_unit_test(requests_become_directives),
        cmocka_unit_test(a_required_host_is_named_for_one_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
