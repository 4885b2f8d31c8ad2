"""The pbs, lsf and condor providers, on real mounts and workers, against stand-in commands."""
import json
from pathlib import Path

import pytest

from harness import until

PBS = "qsub qselect qstat qdel pbsdsh"
COMMANDS = {
    "pbspro": f"{PBS} pbsnodes",
    "torque": PBS,
    "lsf": "bsub bjobs bqueues bkill blaunch bhosts lshosts",
    "condor": "condor_submit condor_q condor_rm condor_status",
}


class System:
    """A batch system's folder, and a mount that has its commands."""

    def __init__(self, name, folder, mount):
        self.provider = name if name in ("lsf", "condor") else "pbs"
        self.folder = folder
        (folder / "system").write_text(name)
        for command in COMMANDS[name].split():
            (folder / command).symlink_to(Path(__file__).with_name("standin"))
        mount.extra_env = {"PATH": f"{folder}:{mount.env['PATH']}"}
        self.mount = mount.start("--no-local")

    def add_site(self, **keys):
        return self.mount.add_site("hpc", self.provider, poll_interval="200ms", **keys)

    def set(self, name, value):
        (self.folder / name).write_text(json.dumps(value))

    def jobs(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*.json"))]


@pytest.fixture
def system(request, tmp_path_factory, new_mount):
    return System(request.param, tmp_path_factory.mktemp("system"), new_mount())


@pytest.mark.parametrize("system", COMMANDS, indirect=True)
def test_a_block_of_two_nodes_is_taken_up_after_a_crash_and_ends_when_told(system):
    mount = system.mount
    system.add_site(cpus_per_node=2, node_granularity=2, account="chem")
    mount.run("both", "true", nodes=2, cpus=2, walltime="1m")
    [block] = mount.blocks()
    assert [worker.status["cpus"] for worker in mount.workers()] == [2, 2]
    assert until(lambda: block.status["batch_id"]).startswith("101")

    mount.kill()
    mount.start().run("later", "true", nodes=2, walltime="1m")
    block.ctl("drain")
    block.until("done")
    assert len(system.jobs()) == 1


@pytest.mark.parametrize("system", ["pbspro", "torque", "lsf"], indirect=True)
def test_the_limits_of_queues_are_read(system):
    system.add_site()
    job = system.mount.submit("long", "true", walltime="2h")
    until(lambda: "30m" in job.why, job.describe)
    assert system.jobs() == []


@pytest.mark.parametrize("system, words", [
    ("pbspro", "qsub: Unknown queue"),
    ("lsf", "nosuch: No such queue. Job not submitted."),
], indirect=["system"])
def test_a_refusal_is_quoted(system, words):
    site = system.add_site(queue="nosuch")
    job = system.mount.submit("job", "true")
    until(lambda: "set `queue`" in job.why, job.describe)
    assert words in site.why and words in job.why


@pytest.mark.parametrize("system, words", [
    ("pbspro", "Can Never Run: Insufficient amount of resource: ncpus (R: 999 A: 8 T: 8)"),
    ("condor", "Error from slot1@h1: Failed to execute: (errno=13: 'Permission denied')"),
], indirect=["system"])
def test_a_job_that_can_never_start_is_withdrawn(system, words):
    (system.folder / "stuck").write_text(words)
    site = system.add_site()
    system.mount.submit("job", "true")
    until(lambda: words in site.why, site.describe)
    until(lambda: system.jobs()[0]["state"] == "ended", "the batch job to be cancelled")


@pytest.mark.parametrize("system", ["torque", "lsf"], indirect=True)
def test_a_waiting_job_gives_its_reason_and_is_cancelled_at_unmount(system):
    (system.folder / "stuck").write_text("Not enough free hosts")
    system.add_site()
    job = system.mount.submit("job", "true")
    until(lambda: "Not enough free hosts" in job.why, job.describe)
    system.mount.unmount()
    assert [job["state"] for job in system.jobs()] == ["ended"]


pbs = pytest.mark.parametrize("system", ["pbspro"], indirect=True)


@pbs
@pytest.mark.parametrize("keys, select, cpus", [
    ({}, "select=1:ncpus=4:mem=1024mb\n#PBS -l place=scatter:exclhost", 4),
    ({"chunk_resources": "model=new:ompthreads=1"}, "ncpus=8:mem=2048mb:model=new:ompthreads=1", 8),
], ids=["commonest", "chosen"])
def test_a_whole_node_of_pbs_is_all_the_vnodes_of_a_host(system, keys, select, cpus):
    system.set("queues", {"big": {"resources_min.ncpus": "4"}})
    system.add_site(**keys)
    system.mount.run("job", "true")
    assert select in system.mount.blocks()[0].read("script")
    assert system.mount.workers()[0].status["cpus"] == cpus


@pbs
def test_part_of_a_node_of_pbs_has_its_share_of_the_memory(system):
    system.add_site(cpus_per_node=2)
    system.mount.run("job", "true")
    assert "select=1:ncpus=2:mem=512mb\n" in system.mount.blocks()[0].read("script")


@pbs
def test_open_mpi_is_kept_from_launchers_that_count_the_lines_of_the_node_file(system):
    system.add_site()
    job = system.mount.run("job", "env | grep ^OMPI_MCA_plm", nodes=2)
    assert job.stdout == "OMPI_MCA_plm=^tm\n"


@pbs
def test_a_routing_queue_has_the_limits_of_its_destinations(system):
    system.set("queues", {
        "prod": {"queue_type": "Route", "route_destinations": "small,large"},
        "small": {"resources_min.nodect": "2", "resources_max.nodect": "2",
                  "resources_max.walltime": "03:00:00"},
        "large": {"resources_min.nodect": "3", "resources_max.walltime": "06:00:00"},
    })
    system.add_site()
    long = system.mount.submit("long", "true", walltime="7h")
    until(lambda: "6h" in long.why, long.describe)
    system.mount.run("job", "true")
    assert len(system.jobs()) == 1 and not (system.folder / "dropped").exists()


@pbs
def test_a_job_that_a_routing_queue_drops_is_not_blamed_on_its_log(system):
    system.set("queues", {"prod": {"queue_type": "Route", "route_destinations": "only"},
                          "only": {"hidden": "rule"}})
    system.add_site()
    job = system.mount.submit("job", "true")
    until(lambda: "dropped it at once" in job.why, job.describe)
    assert "log" not in job.why.replace(str(system.mount.home), "")


@pbs
def test_the_history_of_pbs_tells_why_a_block_ended(system):
    system.set("ending", {"comment": "Job run at 9 on (h1) and failed", "Exit_status": -27})
    system.add_site(setup="exit 1")
    job = system.mount.submit("job", "true")
    until(lambda: "on (h1) and failed" in job.why, job.describe)


@pytest.mark.parametrize("system", ["lsf"], indirect=True)
@pytest.mark.parametrize("queue, part", [("short", "-n 4\n"), ("long", "-x\n")])
def test_a_whole_node_of_lsf_is_exclusive_only_where_that_is_allowed(system, queue, part):
    system.add_site(queue=queue)
    system.mount.run("job", "true")
    [block] = system.mount.blocks()
    assert part in block.read("script") and "-M 1536MB" in block.read("script")
