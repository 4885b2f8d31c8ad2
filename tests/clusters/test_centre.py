"""A Slurm with accounting, where a site that names only its account or queue must just work."""
import os
import re
import shutil

import pytest

from harness import BUILD, until
from puppets import Gate
from servers import wrap

pytestmark = pytest.mark.xdist_group("centre")

ACCOUNTS = "open qoswall qosdeny asswall narrow few budget".split()
PARTITIONS = "debug wide capped mixed gpu any scavenge".split()


@pytest.fixture
def login(centre, new_mount):
    """Starts a mount with a site, which polls at the default interval."""
    def start(name="mount", env=(), commands=(), **keys):
        mount = new_mount(name)
        mount.extra_env = {**centre.env, **dict(env)}
        for command, shell_text in dict(commands).items():
            wrap(mount, command, shell_text)
        mount.start("--no-local").add_site("hpc", "slurm", **keys)
        return mount
    return start


def refusals(mount):
    """Of requests that sbatch turned down, or that a limit on their size kept from starting."""
    words = r"`sbatch` failed|PENDING \((QOS|Assoc|Partition|Bad|ReqNode)(?!\w*Jobs)"
    return [block.why for block in mount.blocks() if re.search(words, block.why)]


def submit_usual_work(mount):
    return [mount.submit("open-ended", "true"),
            mount.submit("many", "hostname", array="1-1000", walltime="1m"),
            mount.submit("hungry", "true", memory="3G", walltime="1m")]


def finish_usual_work(mounts):
    """They share the nodes, so each gives up its blocks as soon as it is done."""
    work = {mount: submit_usual_work(mount) for mount in mounts}

    def release_those_done():
        for mount in [each for each, jobs in work.items() if {j.state for j in jobs} == {"done"}]:
            assert len(refusals(mount)) <= 3, refusals(mount)
            del work[mount]
            mount.unmount("--cancel")
        return not work
    until(release_those_done, lambda: "\n".join(
        f"{mount.home.name}: {job.why}{mount.site('hpc').read('plan')}"
        for mount, jobs in work.items() for job in jobs if job.state != "done"), timeout=150)


def test_usual_work_ends_under_every_account(login):
    finish_usual_work([login(name, account=name) for name in ACCOUNTS])


def test_usual_work_ends_in_every_partition(login):
    finish_usual_work([login(name, queue=name) for name in PARTITIONS])


def test_usual_work_ends_before_maintenance(centre, login):
    """Also where the limits of an account and of a partition meet."""
    centre.plan_maintenance("now+6hours")
    pairs = [("narrow", "gpu"), ("few", "wide"), ("qoswall", "capped"), ("budget", "any")]
    finish_usual_work([login(), *(login(account, account=account, queue=queue)
                                  for account, queue in pairs)])


def test_limits_that_a_centre_hides_are_learned_from_refusals(login):
    hidden = dict.fromkeys(["sacctmgr", "scontrol"], "echo 'Access/permission denied' >&2; exit 1")
    mounts = [login(name, commands=hidden, poll_interval="1s", **{key: name}) for key, name in
              [("account", "qosdeny"), ("account", "asswall"), ("account", "narrow"),
               ("queue", "capped"), ("queue", "gpu")]]
    for job in [mount.submit("job", "true") for mount in mounts]:
        job.done(timeout=120)
    assert "`sacctmgr` gave no answer" in mounts[0].site("hpc").read("plan")


def test_plan_shows_each_limit_and_its_source(login):
    cases = {"MaxWall of QOS debug": dict(queue="debug", account="qoswall"),
             "MaxWall of account asswall": dict(account="asswall"),
             "GrpTRESMins of account budget": dict(account="budget"),
             "MaxTRESPU of QOS narrow": dict(account="narrow", qos="narrow"),
             "MinNodes of partition wide": dict(env={"SBATCH_PARTITION": "wide"}),
             "MaxMemPerCPU of partition capped": dict(directives="-p capped")}
    sites = [login(f"mount{number}", **keys).site("hpc")
             for number, keys in enumerate(cases.values())]
    for source, site in zip(cases, sites):
        until(lambda: source in site.read("plan"), lambda: site.read("plan"))


def test_a_filters_demand_is_quoted_and_its_key_named(centre, login):
    mount = login(account="picky")
    job = mount.submit("job", "true")
    until(lambda: "set `constraint`" in job.why, job.describe)
    assert "You must choose an architecture with --constraint=cpu." in job.why
    assert len(mount.blocks()) == 1

    mount.add_site("hpc", "slurm", account="picky", constraint="cpu")
    job.done()
    assert centre.squeue("%f") == ["cpu"]
    assert "scratch is purged after 30 days" in mount.site("hpc").why + mount.blocks()[-1].why


def test_a_wrong_key_is_named(login):
    cases = [("account", dict(account="unbilled")), ("queue", dict(queue="nosuch")),
             ("qos", dict(qos="nosuch")), ("qos", dict(queue="closed", poll_interval="1s")),
             ("account", dict(account="spent")),
             ("gpu_type", dict(queue="gpu", gpu_type="nosuch"))]
    jobs = [login(f"mount{number}", **keys).submit("job", "true", gpus=int(key == "gpu_type"))
            for number, (key, keys) in enumerate(cases)]
    for (key, _), job in zip(cases, jobs):
        until(lambda: f"set `{key}`" in job.why, job.describe)


def test_editing_a_site_replaces_its_queued_blocks(centre, login):
    mount = login(directives="--begin=now+1hour")
    job = mount.submit("job", "true")
    [first] = until(centre.squeue)
    mount.add_site("hpc", "slurm", max_time="1h")
    job.done()
    until(lambda: first not in centre.squeue(), centre.squeue)


def test_a_block_that_a_new_reservation_holds_up_is_replaced(centre, login):
    mount = login(poll_interval="1s")
    until(lambda: "sinfo" in mount.site("hpc").read("plan"), mount.site("hpc").describe)
    centre.plan_maintenance("now+2hours")
    mount.run("job", "true")


def test_a_block_is_shortened_for_a_reservation_of_only_the_nodes_that_it_may_use(centre, login):
    centre.plan_maintenance("now+7hours", "s[1-3]")
    login(queue="any", poll_interval="1s").run("job", "true")


def test_a_whole_node_is_its_cores_and_all_its_memory(centre, login):
    mount = login(max_blocks=1, env={"SBATCH_MEM_PER_CPU": "10", "SBATCH_EXCLUSIVE": "user"})
    mount.run("plain", "true", cpus="all")
    [worker] = mount.workers()
    assert centre.squeue("%C %m") == ["4 0"]
    assert (worker.status["cpus"], worker.status["memory"]) == (2, min(8000 << 20, host_memory()))


def host_memory():
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("cpus, threads", [(1, 2), (2, 4), (4, 4)])
def test_cpus_per_node_counts_cores_while_there_are_enough(centre, login, cpus, threads):
    mount = login(cpus_per_node=cpus)
    mount.run("job", "true")
    assert centre.squeue("%C") == [str(threads)]
    assert [worker.status["cpus"] for worker in mount.workers()] == [cpus]


def test_a_mixed_partition_gives_the_node_that_a_task_needs_or_none(centre, login):
    mount = login(queue="mixed")
    neither = mount.submit("neither", "true", cpus=4, memory="20G")
    until(lambda: "o site can run it" in neither.why, neither.describe)
    assert centre.submitted() == []
    assert mount.run("wide", "true", cpus=4).status["host"] == "big1"
    mount.submit("fat", "true", memory="20G")
    until(lambda: "fat1" in centre.squeue("%N"), mount.describe)


def test_work_without_gpus_leaves_them_to_others(centre, login):
    mount = login(queue="any", max_blocks=4, max_nodes=1)
    mount.submit("plain", Gate(mount).wait, array="1-8", walltime="10h")
    until(lambda: sorted(centre.squeue("%T")) == ["PENDING"] + ["RUNNING"] * 3, mount.describe)
    assert "g2" not in centre.squeue("%N")


@pytest.mark.parametrize("which", ["first", "second"])
def test_a_block_that_loses_a_node_has_not_failed(centre, login, which):
    mount = login(max_blocks=1, node_granularity=2, worker_timeout="1h")
    gate = Gate(mount)
    job = mount.submit("job", gate.wait, array="1-2", cpus=2)
    until(lambda: job.status["tasks_running"] == 2, job.describe)
    [block], [first] = mount.blocks(), centre.squeue("%B")
    [second] = {worker.status["host"] for worker in mount.workers()} - {first}
    down = first if which == "first" else second
    centre.run("scontrol", "update", f"NodeName={down}", "State=DOWN", "Reason=x")
    until(lambda: f"without {down}" in block.why, block.describe)
    gate.open()
    job.done()
    assert block.state != "failed"


def test_a_block_that_leaves_no_log_hints_at_a_folder_that_nodes_cannot_see(login):
    """Slurm fails a job whose log it cannot open, just as it does where that folder is missing."""
    mount = login(poll_interval="1s", directives="--output=/nonexistent/log")
    job = mount.submit("job", "true")
    until(lambda: "mount with --state" in job.why, job.describe)


def test_a_queue_runs_the_worker_that_it_names(login, tmp_path):
    other = shutil.copy(BUILD / "pilotfs-worker", tmp_path / "worker-for-arm")
    mount = login(worker=other)
    assert mount.run("job", "readlink /proc/$PPID/exe").stdout == f"{other}\n"
