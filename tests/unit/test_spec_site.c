/* Site files, and Swift's sites.xml. */
#include "tests/unit/spec_cases.h"

#include <stdlib.h>

static void describe_seconds(struct buf *out, const char *name, int64_t ms, double usual)
{
    describe_number(out, name, (double)ms / SECOND_MS, usual);
}

/* The usual values here are the documented defaults. */
static void describe_queue(struct buf *out, const struct queue_spec *queue, int site_blocks)
{
    describe_text(out, "QUEUE", queue->name);
    describe_text(out, "account", queue->account);
    describe_text(out, "qos", queue->qos);
    describe_text(out, "constraint", queue->constraint);
    describe_text(out, "gpu_type", queue->gpu_type);
    describe_text(out, "worker", queue->worker);
    describe_text(out, "directives", queue->directives);
    describe_text(out, "setup", queue->setup);
    describe_text(out, "launcher", queue->launcher);
    describe_number(out, "cpus", queue->node.cpus, 0);
    describe_number(out, "mib", (double)queue->node.memory_bytes / MIB, 0);
    describe_number(out, "gpus", queue->node.gpus, 0);
    describe_number(out, "max_blocks", queue->max_blocks, site_blocks);
    describe_number(out, "min_blocks", queue->min_blocks, 0);
    describe_number(out, "granularity", queue->node_granularity, 1);
    describe_number(out, "max_nodes", queue->max_nodes, 0);
    describe_number(out, "hours", queue->max_node_hours, 0);
    describe_seconds(out, "max_time", queue->max_time_ms, 0);
    describe_seconds(out, "block_walltime", queue->block_walltime_ms, 0);
    describe_number(out, "low", queue->low_overallocation, 10);
    describe_number(out, "high", queue->high_overallocation, 1);
    describe_number(out, "decay", queue->overallocation_decay_factor, 0.001);
    describe_number(out, "parallelism", queue->parallelism, 0);
    describe_number(out, "spread", queue->spread, 0.9);
    describe_number(out, "step", queue->allocation_step_size, 1);
    describe_seconds(out, "reserve", queue->reserve_ms, 60);
    describe_seconds(out, "startup", queue->startup_time_ms, 60);
    describe_seconds(out, "default_walltime", queue->default_walltime_ms, 600);
    describe_seconds(out, "replicate", queue->replicate_after_ms, 60);
    describe_seconds(out, "preempt", queue->preempt_after_ms, 10);
    describe_seconds(out, "idle", queue->idle_timeout_ms, 120);
    describe_seconds(out, "silence", queue->worker_timeout_ms, 120);
    describe_pairs(out, "attributes", &queue->attributes);
    describe_amounts(out, "resources", &queue->resources);
    describe_pairs(out, "env", &queue->env);
}

static void site(const char *text, struct buf *out)
{
    struct site_spec spec;
    struct error error;
    if (describe_failure(site_spec_parse(bytes_of(text), &spec, &error), &error, out))
        return;
    buf_puts(out, provider_traits(spec.provider)->name);
    describe_strings(out, "host", &spec.hosts);
    describe_text(out, "via", spec.via);
    describe_strings(out, "ssh", &spec.ssh_options);
    describe_text(out, "submit", spec.submit);
    describe_text(out, "poll", spec.poll);
    describe_text(out, "cancel", spec.cancel);
    describe_number(out, "site_blocks", spec.max_blocks, 20);
    describe_number(out, "site_hours", spec.max_node_hours, 0);
    describe_number(out, "throttle", spec.job_throttle, -1);
    describe_number(out, "score", spec.initial_score, 0);
    describe_seconds(out, "interval", spec.poll_interval_ms, 60);
    describe_number(out, "shared", spec.shared_filesystem, true);
    describe_text(out, "work", spec.work_directory);
    assert_true(spec.queues.count > 0);
    VEC_FOREACH(queue, &spec.queues)
        describe_queue(out, queue, spec.max_blocks);
    site_spec_free(&spec);
}

static void slurm(const char *text, struct buf *out)
{
    char *whole = xasprintf("provider = slurm\n%s", text);
    site(whole, out);
    free(whole);
}

static void every_key_reaches_its_field(void **state)
{
    CASES(site, { "provider = local", "local site_blocks=1" },
          { "[Site]\nProvider: Torque", "pbs" },
          { "provider = ssh\nhosts = a, me@b\nssh_options = -o 'A b ; c' # d",
            "ssh host=<a> host=<me@b> ssh=<-o> ssh=<A b ; c>" },
          { "provider = command\nsubmit = a ; b\npoll = c # d\ncancel = e",
            "command submit=<a ; b> poll=<c # d> cancel=<e>" });
    CASES(slurm, { "", "slurm" },
          { "via = a\nwork_directory = w", "slurm via=<a> shared=0 work=<w>" },
          { "shared_filesystem = yes\nvia = a", "slurm via=<a>" },
          { "queue = q\nproject = p\nlauncher = l", "slurm QUEUE=<q> account=<p> launcher=<l>" },
          { "directives = #SBATCH -C a\n  #SBATCH -q b\nsetup = c ; d\nsetup = e",
            "slurm directives=<#SBATCH -C a\n#SBATCH -q b> setup=<c ; d\ne>" },
          { "qos = q\nconstraint = a&b\ngpu_type = t\nworker = /w",
            "slurm qos=<q> constraint=<a&b> gpu_type=<t> worker=</w>" },
          { "jobsPerNode = 2\nmemory_per_node = 1G\ngpus_per_node = 4",
            "slurm cpus=2 mib=1024 gpus=4" },
          { "slots = 4\nmin_blocks = 1\nnodeGranularity = 2\nmaxNodes = 6\nmax_node_hours = 0.5",
            "slurm site_blocks=4 site_hours=0.5 min_blocks=1 granularity=2 max_nodes=6 hours=0.5" },
          { "max_blocks = 0\nmax_time = 1h\nblock_walltime = 30\ndefault_walltime = 1",
            "slurm site_blocks=0 max_time=3600 block_walltime=1800 default_walltime=60" },
          { "overallocation = 3", "slurm low=3 high=3" },
          { "lowOverAllocation = 5\nhigh-overallocation = 2\noverallocation_decay_factor = 1e-2",
            "slurm low=5 high=2 decay=0.01" },
          { "parallelism = .1\nspread = 0\nallocation_step_size = 0.5",
            "slurm parallelism=0.1 spread=0 step=0.5" },
          { "jobThrottle = 0\ninitialScore = 10000\npoll_interval = 1s",
            "slurm throttle=0 score=10000 interval=1" },
          { "reserve = 1s\nstartup_time = 0s\nreplicate_after = 2s\npreempt_after = 3s\n"
            "idle_timeout = 4s\nworker_timeout = 5s",
            "slurm reserve=1 startup=0 replicate=2 preempt=3 idle=4 silence=5" },
          { "[attributes]\nRack = R1 # a\n[resources]\ndisks = 2\n[env]\nA = b # c",
            "slurm attributes.rack=<R1> resources.disks=2 env.A=<b # c>" });
}

static void queues_inherit_from_the_top(void **state)
{
    CASES(slurm, { "[queue a]\n[Queue B.q]", "slurm QUEUE=<a> QUEUE=<B.q>" },
          { "setup = s\n[queue a]\nsetup = t\nenv.A = 2\n[queue b]\n[env]\nA = 1\n[site]\naccount "
            "= x",
            "slurm QUEUE=<a> account=<x> setup=<t> env.A=<2> QUEUE=<b> account=<x> setup=<s> "
            "env.A=<1>" },
          { "[queue a]\nmax_blocks = 30\n[queue b]\nmax_blocks = 2",
            "slurm site_blocks=32 QUEUE=<a> max_blocks=30 QUEUE=<b> max_blocks=2" },
          { "max_blocks = 4\n[queue a]\nmax_blocks = 3\n[queue b]",
            "slurm site_blocks=4 QUEUE=<a> max_blocks=3 QUEUE=<b>" });
}

static void mistakes_get_a_line_and_a_cause(void **state)
{
    CASES(site, { "queue = a", "EINVAL 1: provider is missing" },
          { "provider = local\n[resources]\na=1\nb=1\nc=1\nd=1\ne=1\nf=1\ng=1\nh=1\ni=1\nj=1\nk=1\n"
            "l=1\nm=1\nn=1\no=1\np=1\nq=1",
            "EINVAL 19: a site may offer at most 16 named resources" },
          { "provider = slrum", "EINVAL 1: provider: \"slrum\" is not one of local, ssh, passive" },
          { "\nprovider = ssh", "EINVAL 2: provider ssh needs hosts" },
          { "provider = ssh\nhosts = a b", "EINVAL 2: hosts: \"a b\" is not HOST or USER@HOST" },
          { "provider = local\nvia = a", "EINVAL 2: via is only for a batch system" },
          { "provider = command\nsubmit = a", "EINVAL 1: provider command needs submit, poll" });
    CASES(slurm,
          { "partition = a", "EINVAL 2: unknown key \"partition\"; did you mean \"queue\"?" },
          { "via = -oProxyCommand=x", "EINVAL 2: via" }, { "hosts = a", "EINVAL 2: hosts is only" },
          { "worker = w", "EINVAL 2: worker: \"w\" is not a whole path" },
          { "chunk_resources = a=b", "EINVAL 2: provider slurm has no chunk_resources" },
          { "poll = a", "EINVAL 2: poll is only for provider command" },
          { "max_time = 60", "EINVAL 2: max_time: \"60\" needs a unit" },
          { "spread = 0,5", "EINVAL 2: spread: \"0,5\" is not a number" },
          { "spread = nan", "EINVAL 2: spread" },
          { "parallelism = 2", "EINVAL 2: parallelism: \"2\" is not between 0 and 1" },
          { "slots = 1\nmax_blocks = 2", "EINVAL 3: max_blocks is already set on line 2" },
          { "min_blocks = 21", "EINVAL 2: min_blocks is more than max_blocks" },
          { "max_nodes = 2\n[queue a]\nnode_granularity = 4", "EINVAL 2: max_nodes is less than" },
          { "queue = a,b", "EINVAL 2: queue: for several queues" },
          { "queue = a\n[queue b]", "EINVAL 2: with [queue NAME] sections" },
          { "[queue]", "EINVAL 2: a queue needs a name" },
          { "[queue a]\n[queue a]", "EINVAL 3: there is already a [queue a]" },
          { "[queue a]\nqueue = b", "EINVAL 3: queue is already set on line 2" },
          { "[queue a]\nvia = b", "EINVAL 3: via is for the whole site" },
          { "[queue a_name_that_is_too_long_for_the_ini_parser_to_keep]",
            "EINVAL 2: expected [section]" });
}

static void swift(const char *text, struct buf *out)
{
    struct pairs env = { 0 }, sites;
    struct error error;
    pairs_set(&env, "USER", "me");
    pairs_set(&env, "LINES", "a\nsetup = b");
    describe_failure(swift_sites_convert(bytes_of(text), &env, &sites, &error), &error, out);
    VEC_FOREACH(each, &sites) {
        buf_printf(out, " %s: ", each->name);
        site(each->value, out);
    }
    pairs_free(&sites);
    pairs_free(&env);
}

#define POOL(name, execution, rest) \
    "<pool handle='" name "'><execution " execution "/>" rest "</pool>"
#define PBS(rest) POOL("a", "provider='coaster' jobmanager='local:pbs'", rest)
#define PROFILE(key, value) "<profile namespace='globus' key='" key "'>" value "</profile>"

static void a_pool_becomes_a_site(void **state)
{
    CASES(swift, { "<?xml version='1.0'?>\n<config xmlns='x'>" PBS("") "</config>", "a: pbs" },
          { "<?xml version='1.0'?>\n" PBS("") "\n<!-- b -->" POOL("b", "provider='local'", ""),
            "a: pbs b: local site_blocks=1" },
          { POOL("a", "provider='coaster' URL='me@h:22' jobManager='ssh-cl:slurm'", ""),
            "a: slurm via=<me@h> shared=0" },
          { POOL("a", "provider='coaster' url='h' jobmanager='ssh:local'", ""), "a: ssh host=<h>" },
          { POOL("a", "provider='sge' url='none'", ""), "a: sge" },
          { PBS(PROFILE("workerManager", "passive")), "a: passive" },
          { PBS(PROFILE("nodeGranularity", " 10\n") PROFILE("workersPerNode", "2")
                    PROFILE("highOverAllocation", "10") PROFILE("jobThrottle", ".03")
                        PROFILE("remoteMonitorEnabled", "true")),
            "a: pbs throttle=0.03 cpus=2 granularity=10 high=10" },
          { PBS(PROFILE("maxTime", "3601") PROFILE("maxWallTime", "01:30")),
            "a: pbs max_time=3601 default_walltime=5400" },
          { PBS(PROFILE("maxwalltime", "5") PROFILE("jobThrottle", "off")),
            "a: pbs default_walltime=300" },
          { PBS("<WorkDirectory>/s/{env.USER} #1</WorkDirectory>"
                "<profile namespace='ENV' key='A'>{b} ; c</profile>"),
            "a: pbs work=</s/me #1> env.A=<{b} ; c>" });
}

static void globus_keeps_its_sizing_and_says_what_to_set(void **state)
{
    static const char xml[] = POOL("abe", "provider='coaster' url='grid' jobmanager='gt2:gt2:pbs'",
                                   PROFILE("slots", "4"));
    CASES(swift,
          { xml, "abe: EINVAL 5: provider: \"gt2\" is Globus, which is gone: set provider to "
                 "the site's batch system, such as pbs, and via to its login node" });
    struct pairs sites;
    struct error error;
    assert_int_equal(swift_sites_convert(bytes_of(xml), NULL, &sites, &error), 0);
    assert_string_equal(pairs_get(&sites, "abe"),
                        "# Converted from a pool of Swift's sites.xml.\n"
                        "# Globus is gone. Set instead:\n#   provider = pbs\n#   via = grid\n"
                        "provider = gt2\nmax_blocks = 4\n");
    pairs_free(&sites);
}

static void bad_xml_gets_a_line_and_a_cause(void **state)
{
    CASES(swift, { "<config/>", "EINVAL 1: there is no <pool>" },
          { PBS("") "\n\n<pool handle='b'>\n</config>", "EINVAL 4: bad XML: mismatched tag" },
          { PBS("") "\n" PBS(""), "EINVAL 2: there is already a pool \"a\"" },
          { "<pool handle='a'/>", "EINVAL 1: the pool \"a\" has no <execution>" },
          { POOL("../a", "provider='local'", ""), "EINVAL 1: the handle \"../a\" cannot be" },
          { PBS("\n" PROFILE("slots", "many")), "EINVAL 2: max_blocks: \"many\" is not a whole" },
          { PBS(PROFILE("maxtime", "1h")), "EINVAL 1: maxtime: \"1h\" is not a number" },
          { PBS(PROFILE("project", "{env.NO}")), "EINVAL 1: the variable \"NO\" is not set" },
          { PBS(PROFILE("queue", "{env.LINES}")),
            "EINVAL 1: \"a\\nsetup = b\" must be on one line" });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_reaches_its_field),
        cmocka_unit_test(queues_inherit_from_the_top),
        cmocka_unit_test(mistakes_get_a_line_and_a_cause),
        cmocka_unit_test(a_pool_becomes_a_site),
        cmocka_unit_test(globus_keeps_its_sizing_and_says_what_to_set),
        cmocka_unit_test(bad_xml_gets_a_line_and_a_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
