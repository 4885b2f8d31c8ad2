"""The pbs, lsf and condor providers, on real mounts and workers, against stand-in commands."""
import json
from pathlib import Path

import pytest

from harness import until

PBS = "qsub qselect qstat qdel pbsdsh"
COMMANDS = {
    "pbspro": PBS,
    "torque": PBS,
    "lsf": "bsub bjobs bqueues bkill blaunch",
    "condor": "condor_submit condor_q condor_rm",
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
    site.until("backoff")
    assert words in site.why and words in job.why


@pytest.mark.parametrize("system, words", [
    ("pbspro", "Can Never Run: Insufficient amount of resource: ncpus (R: 999 A: 8 T: 8)"),
    ("condor", "Error from slot1@h1: Failed to execute: (errno=13: 'Permission denied')"),
], indirect=["system"])
def test_a_job_that_can_never_start_is_withdrawn(system, words):
    (system.folder / "stuck").write_text(words)
    site = system.add_site()
    system.mount.submit("job", "true")
    site.until("backoff")
    assert words in site.why
    until(lambda: system.jobs()[0]["state"] == "ended", "the batch job to be cancelled")


@pytest.mark.parametrize("system", ["torque", "lsf"], indirect=True)
def test_a_waiting_job_gives_its_reason_and_is_cancelled_at_unmount(system):
    (system.folder / "stuck").write_text("Not enough free hosts")
    system.add_site()
    job = system.mount.submit("job", "true")
    until(lambda: "Not enough free hosts" in job.why, job.describe)
    system.mount.unmount()
    assert [job["state"] for job in system.jobs()] == ["ended"]
