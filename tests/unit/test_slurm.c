/* What the Slurm driver makes of Slurm's answers, and what it asks for. */
#include "providers/drivers/driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char centre[] =
    "fast*|30:00|1-4|3|16|2:8:1|64000|a[1-3]|old|(null)\n"
    "fast*|30:00|1-4|2|64|2:16:2|128000|g[1-2]|new,ib|gpu:a100:2(S:0,1),gpu:v100:1,mps:9\n"
    "fast*|30:00|1-4|1|16|2:8:1|512000|fat|old,ib|(null)\n"
    "long|2-12:00:00|20-1024|2000|256|2:64:2|256000|c[1-2000]|(null)|(null)\n"
    "capped|infinite|1-infinite|9|8|1:4:2|64000|d[1-9]|(null)|(null)\n"
    "gpu|infinite|1-infinite|2|64|2:16:2|128000|g[1-2]|new,ib|gpu:4\n"
    "bare|infinite|1|9|8|8:1:1|1|b[1-9]|(null)|(null)\n"
    "@settings\n"
    "AccountingStorageEnforce = associations,limits,qos\nClusterName = here\n"
    "MaxMemPerNode = UNLIMITED\nDefAccount=chem\n"
    "@partitions\n"
    "PartitionName=long QoS=part OverSubscribe=NO Exclusive=NODE TRES=cpu=100,billing=200\n"
    "PartitionName=capped QoS=N/A OverSubscribe=NO MaxMemPerCPU=1000\n"
    "PartitionName=gpu QoS=onegpu OverSubscribe=NO MaxMemPerNode=100000\n"
    "@reservations\n"
    "Holds=capped=9,long=7, ReservationName=late StartTime=3000 EndTime=4000 Flags=MAINT\n"
    "Holds=capped=9, ReservationName=soon StartTime=1000 EndTime=2000 Comment=x Flags=MAGNETIC\n"
    "@stored-associations\n"
    "there|chem|me|||normal|||00:01:00||||||||\n"
    "here|chem|me||normal|normal,over|5||1-00:00:00|node=50|||||||\n"
    "here|chem|me|capped||free|||03:00:00||||||||\n"
    "@stored-qoses\n"
    "normal|||cpu=2K,mem=1.50T||||||02:00:00||||||||\n"
    "part|||||||||12:00:00||||||||\n"
    "onegpu||gres/gpu=1|||||||||gres/gpu=1||||||\n"
    "over|OverPartQOS,PartitionTimeLimit||||||||7-00:00:00||||||||\n"
    "@associations\n"
    "ClusterName=here Account=chem UserName= Partition= ParentAccount=science(3) "
    "GrpTRESMins=cpu=N(5),billing=9000(1000)\n"
    "ClusterName=here Account=science UserName= Partition= ParentAccount=science(3) "
    "GrpTRES=cpu=N(0),node=30(2)\n"
    "@qoses\n!scontrol\n";

static struct queue_listing listing_of(const char *answer)
{
    struct queue_listing listing = { 0 };
    char *text = xstrdup(answer);
    assert_true(slurm_driver.parse_queues(text, &listing));
    free(text);
    return listing;
}

/* ---- Limits ---- */

static struct queue_facts facts_of(const char *answer, struct block_request request)
{
    struct queue_listing listing = listing_of(answer);
    struct queue_facts facts;
    assert_true(slurm_driver.describe_queue(&listing, &request, &facts));
    queue_listing_free(&listing);
    facts.name = NULL;
    return facts;
}

static void it_is_known_whether_a_job_can_shrink(void **state)
{
    const struct {
        const char *settings;
        bool forbids;
    } cases[] = {
        { "SLURM_VERSION = 22.05.8\nAccountingStorageType = accounting_storage/slurmdbd", false },
        { "SLURM_VERSION = 24.05.8\nAccountingStorageType = (null)", true },
        { "SLURM_VERSION = 24.11.0\nAccountingStorageType = (null)", false },
        { "SLURM_VERSION = 25.05.1\nSchedulerParameters = bf_continue,disable_job_shrink", true },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *rest = strstr(centre, "@settings\n");
        char *answer = xasprintf("%.*s@settings\n%s\n%s", (int)(rest - centre), centre,
                                 cases[i].settings, rest);
        assert_int_equal(facts_of(answer, (struct block_request){ 0 }).forbids_shrinking,
                         cases[i].forbids);
        free(answer);
    }
}

static void the_limit_that_slurm_would_apply_is_found(void **state)
{
    const struct {
        struct block_request request;
        enum limit_kind kind;
        int64_t value;
        const char *source;
    } cases[] = {
        { { 0 }, LIMIT_TIME, 30 * MINUTE_MS, "MaxTime of partition fast" },
        { { 0 }, LIMIT_NODES, 4, "MaxNodes of partition fast" },
        { { 0 }, LIMIT_USER_RUNNING, 5, "MaxJobs of account chem" },
        { { 0 }, LIMIT_USER_NODES, 30, "GrpTRES of account science" },
        { { 0 }, LIMIT_USER_MEMORY, 1536 * GIB, "MaxTRESPU of QOS normal" },
        { { .queue = "bare" }, LIMIT_TIME, 2 * HOUR_MS, "MaxWall of QOS normal" },
        { { .queue = "long" }, LIMIT_TIME, 12 * HOUR_MS, "MaxWall of QOS part" },
        { { .queue = "long", .qos = "over" }, LIMIT_TIME, 7 * DAY_MS, "MaxWall of QOS over" },
        { { .directives = "-p long --qos over" }, LIMIT_TIME, 7 * DAY_MS, "MaxWall of QOS over" },
        { { .queue = "long" }, LIMIT_LEAST_NODES, 20, "MinNodes of partition long" },
        { { .queue = "long" }, LIMIT_NODES, 50, "MaxTRES of account chem" },
        { { .queue = "long", .account = "x" }, LIMIT_NODES, 1024, "MaxNodes of partition long" },
        { { .queue = "long" }, LIMIT_USER_CPUS, 1024, "MaxTRESPU of QOS normal" },
        { { .queue = "long", .cpus_per_node = 256 },
          LIMIT_USER_CPUS,
          2048,
          "MaxTRESPU of QOS normal" },
        { { .queue = "long" }, LIMIT_BUDGET, 2000, "GrpTRESMins of account chem" },
        { { .queue = "capped" }, LIMIT_TIME, 3 * HOUR_MS, "MaxWall of account chem" },
        { { .queue = "capped" }, LIMIT_CPU_MEMORY, 2000 * MIB, "MaxMemPerCPU of partition capped" },
        { { .queue = "gpu" }, LIMIT_LEAST_GPUS, 1, "MinTRES of QOS onegpu" },
        { { .constraint = "old&ib" }, LIMIT_NODES, 1, "the nodes of partition fast" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct limit limit = facts_of(centre, cases[i].request).limits[cases[i].kind];
        assert_string_equal(limit.source, cases[i].source);
        assert_int_equal(limit.value, cases[i].value);
    }
}

static void limits_that_are_not_enforced_are_none(void **state)
{
    char *lax = xasprintf("%s@settings\nAccountingStorageEnforce = associations\n", centre);
    struct queue_facts facts = facts_of(lax, (struct block_request){ .queue = "bare" });
    assert_int_equal(facts.limits[LIMIT_TIME].value, 0);
    free(lax);
}

static void nodes_are_told_by_kind_in_cores(void **state)
{
    struct queue_facts facts = facts_of(centre, (struct block_request){ .gpu_type = "a100" });
    assert_int_equal(facts.kind_count, 3);
    assert_int_equal(facts.kinds[1].size.cpus, 32);
    assert_int_equal(facts.kinds[1].threads, 2);
    assert_int_equal(facts.kinds[1].size.gpus, 2);
    assert_string_equal(facts.unread, "`scontrol` gave no answer");

    facts = facts_of(centre, (struct block_request){ .queue = "long" });
    assert_int_equal(facts.sharing, SHARING_NEVER);
    assert_int_equal(facts.closure_count, 0);
}

static void only_reservations_of_a_whole_partition_close_it(void **state)
{
    struct block_request request = { .queue = "capped" };
    struct queue_facts facts = facts_of(centre, request);
    assert_int_equal(facts.closure_count, 2);
    assert_int_equal(facts.closures[0].start_ms, 1000 * SECOND_MS);
    request.directives = "--reservation=soon";
    assert_string_equal(facts_of(centre, request).closures[0].name, "late");
}

/* ---- Directives ---- */

static void requests_become_directives(void **state)
{
    static const struct node_size big = { .cpus = 2, .gpus = 1, .memory_bytes = GIB };
    const struct {
        struct block_request request;
        const char *part;
    } cases[] = {
        { { .nodes = 3,
            .ask = big,
            .queue = "gpu",
            .account = "x",
            .qos = "q",
            .constraint = "ib" },
          " --partition=gpu| --account=x| --qos=q| --constraint=ib| --time=90| --nodes=3|"
          " --ntasks-per-node=1| --cpus-per-task=4| --mem=1024M| --gres=gpu:1|" },
        { { .nodes = 1, .queue = "long" }, "--exclusive| --mem=0M| --output" },
        { { .nodes = 1, .queue = "long", .ask.cpus = 2, .cpus_per_node = 200 },
          "--cpus-per-task=2|" },
        { { .nodes = 1, .queue = "long", .ask.cpus = 8, .directives = "--hint=nomultithread" },
          "--cpus-per-task=8|" },
        { { .nodes = 20, .queue = "long" }, "--exclusive| --mem=78643M|" },
        { { .nodes = 1, .queue = "capped" }, "--exclusive| --mem=8000M|" },
        { { .nodes = 1, .least = big }, "--exclusive| --mincpus=4| --mem=0M| --gres=gpu:1| --out" },
        { { .nodes = 1, .least = big, .queue = "gpu" }, "--cpus-per-task=16| --mem=1024M|" },
        { { .nodes = 1 }, "--exclusive| --mem=0M| --exclude=g[1-2]|" },
        { { .nodes = 1, .directives = "-x a1" }, " -x a1| --exclude=a1,g[1-2]|" },
        { { .nodes = 1, .least.cpus = 20 }, "--cpus-per-task=40| --output" },
        { { .nodes = 1, .host = "g1" }, "--cpus-per-task=2| --output" },
        { { .nodes = 1, .least.memory_bytes = 100 * GIB }, "--mem=0M| --exclude=a[1-3],g[1-2]|" },
        { { .nodes = 1, .least = big, .gpu_type = "v100", .directives = "--gres nvme:100" },
          " --gres nvme:100| --gres=nvme:100,gpu:v100:1|" },
        { { .nodes = 1, .least = big, .gpu_type = "h100" }, "fast has no GPU of type h100" },
        { { .nodes = 1, .least = big, .queue = "bare" }, "--mincpus=2| --gres" },
        { { .nodes = 1, .ask = big, .queue = "new", .directives = "--mem-per-cpu=1G\n-G1" },
          "--cpus-per-task=2| --output" },
        { { .nodes = 1, .directives = "--time-min=5 --mail-type=END" },
          "--time=90| --nodes=1| --ntasks-per-node=1| --exclusive|" },
    };
    struct queue_listing listing = listing_of(centre);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct block_request request = cases[i].request;
        struct pilot_script script = { .request = &request, .listing = &listing, .prefix = "" };
        struct error error;
        request.walltime_ms = 90 * MINUTE_MS;
        if (script_add_directives(&script, &slurm_driver, &error) < 0)
            buf_puts(&script.directives, error.text);
        for (char *at = script.directives.data; (at = strchr(at, '\n'));)
            *at = '|';
        if (!strstr(script.directives.data, cases[i].part))
            fail_msg("%s\nlacks\n%s", script.directives.data, cases[i].part);
        buf_free(&script.directives);
    }
    queue_listing_free(&listing);
}

/* ---- Causes ---- */

static void a_poll_tells_the_cause_and_whether_it_is_final(void **state)
{
    const struct {
        const char *row;
        enum batch_state state;
        enum batch_cause cause;
        struct block_request request;
    } cases[] = {
        { "PENDING|5:00||Priority\r", BATCH_QUEUED, CAUSE_NONE, { 0 } },
        { "PENDING|5:00||PartitionDown", BATCH_QUEUED, CAUSE_NONE, { 0 } },
        { "PENDING|5:00||PartitionTimeLimit", BATCH_REFUSED, CAUSE_TOO_LONG, { 0 } },
        { "PENDING|5:00||PartitionTimeLimit",
          BATCH_REFUSED,
          CAUSE_NEEDS_KEY,
          { .directives = "-t 5" } },
        { "PENDING|5:00||QOSMaxWallDurationPerJobLimit", BATCH_REFUSED, CAUSE_TOO_LONG, { 0 } },
        { "PENDING|5:00||QOSMaxJobsPerUserLimit", BATCH_QUEUED, CAUSE_TOO_MANY_JOBS, { 0 } },
        { "PENDING|5:00||QOSMaxCpuPerUserLimit", BATCH_QUEUED, CAUSE_TOO_MANY_CPUS, { 0 } },
        { "PENDING|5:00||AssocMaxCpuPerNode", BATCH_REFUSED, CAUSE_TOO_MANY_CPUS, { 0 } },
        { "PENDING|5:00||QOSMaxNodePerJobLimit", BATCH_REFUSED, CAUSE_TOO_MANY_NODES, { 0 } },
        { "PENDING|5:00||MaxGRESPerAccount", BATCH_QUEUED, CAUSE_TOO_MANY_GPUS, { 0 } },
        { "PENDING|5:00||QOSMaxLicensePerJob", BATCH_REFUSED, CAUSE_NONE, { 0 } },
        { "PENDING|5:00||AssocGrpCPUMinutesLimit", BATCH_QUEUED, CAUSE_BUDGET, { 0 } },
        { "PENDING|5:00||QOSMinGRES", BATCH_REFUSED, CAUSE_NEEDS_GPU, { 0 } },
        { "PENDING|5:00||InvalidAccount", BATCH_REFUSED, CAUSE_NEEDS_KEY, { 0 } },
        { "PENDING|5:00||JobHeldAdmin", BATCH_QUEUED, CAUSE_HELD, { 0 } },
        { "PENDING|5:00||ReqNodeNotAvail, Reserved for maintenance",
          BATCH_QUEUED,
          CAUSE_RESERVATION,
          { 0 } },
        { "PENDING|5:00||PartitionNodeLimit", BATCH_QUEUED, CAUSE_NONE, { .nodes = 4 } },
        { "PENDING|5:00||PartitionNodeLimit", BATCH_REFUSED, CAUSE_TOO_MANY_NODES, { .nodes = 5 } },
        { "PENDING|5:00||PartitionConfig",
          BATCH_REFUSED,
          CAUSE_TOO_FEW_NODES,
          { .queue = "long" } },
        { "PENDING|31:00||PartitionConfig", BATCH_REFUSED, CAUSE_TOO_LONG, { 0 } },
        { "PENDING|5:00||PartitionConfig", BATCH_REFUSED, CAUSE_UNKNOWN, { 0 } },
        { "COMPLETING|5:00||None", BATCH_RUNNING, CAUSE_NONE, { 0 } },
        { "RUNNING|5:00|a2|None", BATCH_RUNNING, CAUSE_NODE_LOST, { 0 } },
        { "PREEMPTED|UNLIMITED||None", BATCH_GONE, CAUSE_PREEMPTED, { 0 } },
        { "TIMEOUT|5:00||TimeLimit", BATCH_GONE, CAUSE_TIME_UP, { 0 } },
    };
    struct queue_listing listing = listing_of(centre);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct batch_job_list jobs = { 0 };
        char *text = xasprintf("CLUSTER: here\n\n1|a|%s\n", cases[i].row);
        assert_true(slurm_driver.parse_poll(text, &jobs));
        slurm_driver.review_job(&listing, &cases[i].request, jobs.items);
        if (jobs.items->state != cases[i].state || jobs.items->verdict.cause != cases[i].cause)
            fail_msg("%s: state %d, cause %d", cases[i].row, jobs.items->state,
                     jobs.items->verdict.cause);
        batch_jobs_free(&jobs);
        free(text);
    }
    queue_listing_free(&listing);
}

static void a_refusal_tells_the_cause_or_the_key(void **state)
{
    const struct {
        const char *words;
        struct batch_verdict verdict;
    } cases[] = {
        { "error: QOSMaxCpuPerUserLimit | submission failed: Job violates accounting/QOS policy",
          { CAUSE_TOO_MANY_CPUS, true, NULL } },
        { "error: AssocMaxSubmitJobLimit | submission failed: Job violates accounting/QOS policy",
          { CAUSE_TOO_MANY_JOBS, false, NULL } },
        { "Do use --constraint. | submission failed: Unspecified error",
          { CAUSE_NEEDS_KEY, true, "constraint" } },
        { "Do use --constraint. | submission failed: Invalid qos specification",
          { CAUSE_NEEDS_KEY, true, "qos" } },
        { "Do use --constraint. | submission failed: Socket timed out on send/recv operation",
          { CAUSE_UNKNOWN, false, NULL } },
        { "Walltime exceeds the 2 h of bin 5 | submission failed: Unspecified error",
          { CAUSE_TOO_LONG, true, NULL } },
        { "You must request a GPU here | submission failed: Unspecified error",
          { CAUSE_NEEDS_GPU, true, NULL } },
        { "submission failed: Job violates accounting/QOS policy (job submit limit, user's size "
          "and/or time limits)",
          { CAUSE_NONE, false, NULL } },
        { "No. | submission failed: Unspecified error", { CAUSE_NONE, false, NULL } },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct batch_verdict verdict =
            slurm_driver.judge_refusal(cases[i].words, &(struct block_request){ 0 });
        assert_int_equal(verdict.cause, cases[i].verdict.cause);
        assert_int_equal(verdict.is_final, cases[i].verdict.is_final);
        assert_true(text_equal(verdict.key, cases[i].verdict.key));
    }
}

static void a_filters_refusal_of_a_route_is_final_in_any_words(void **state)
{
    struct block_request request = { 0 };
    slurm_options_add(&request.routed, "account", "spent");
    assert_true(slurm_driver.judge_refusal("No. | submission failed: Unspecified error", &request)
                    .is_final);
    assert_false(
        slurm_driver.judge_refusal("submission failed: Zero Bytes were transmitted", &request)
            .is_final);
    slurm_options_free(&request.routed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_known_whether_a_job_can_shrink),
        cmocka_unit_test(the_limit_that_slurm_would_apply_is_found),
        cmocka_unit_test(limits_that_are_not_enforced_are_none),
        cmocka_unit_test(nodes_are_told_by_kind_in_cores),
        cmocka_unit_test(only_reservations_of_a_whole_partition_close_it),
        cmocka_unit_test(requests_become_directives),
        cmocka_unit_test(a_poll_tells_the_cause_and_whether_it_is_final),
        cmocka_unit_test(a_refusal_tells_the_cause_or_the_key),
        cmocka_unit_test(a_filters_refusal_of_a_route_is_final_in_any_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
