"""A host that cannot run a job costs it no task, and a mistake of the job's still fails at once."""
import os

import pytest

from harness import REPOSITORY, needs_root, spec, until
from puppets import Gate, HandWorker

# Run in new namespaces, with the host's name and the folder that is to be empty there, if any.
BECOME_HOST = 'hostname "$1"; [ -z "$2" ] || mount -rt tmpfs none "$2"; shift 2; exec "$@"'


@pytest.fixture
def lab(bare_mount):
    """Its work folder has `data`, with a folder, an input and a program."""
    needs_root("give a worker a host name and mounts of its own")
    bare_mount.add_site("hand", "passive", cpus_per_node=4)
    data = bare_mount.work / "data"
    (data / "run").mkdir(parents=True)
    (data / "input").touch()
    os.symlink("/bin/true", data / "program")
    return bare_mount


def join(mount, host, lacks=""):
    hidden = mount.work / lacks if lacks else ""
    prefix = ["unshare", "--uts", "--mount", "sh", "-ec", BECOME_HOST, "sh", host, hidden]
    return HandWorker(mount, prefix=prefix).joined()


@pytest.mark.parametrize("command, keys, tasks", [
    ("true", {"cwd": "data/run"}, 2000),
    ("true", {"cwd": "data/run", "rerun": "no"}, 100),
    ("data/program", {"rerun": "no"}, 100),
    ("true", {"stdin": "data/input"}, 100),
    ("true", {"stdout": "data/run/{index}.out"}, 100),
    ("true", {"stage_in": "data/input"}, 100),
    (": && data/program", {}, 100),
    ("cat data/input", {}, 100),
])
def test_a_host_that_lacks_a_folder_costs_no_task(lab, command, keys, tasks):
    join(lab, "bad", lacks="data")
    join(lab, "good")
    job = lab.run("j", command, array=f"1-{tasks}", **keys)
    assert tasks < job.status["attempts"] < tasks + 60


def test_plain_jobs_wait_for_a_good_host_that_is_busy(lab):
    bad = join(lab, "bad", lacks="data")
    join(lab, "good")
    gate = Gate(lab)
    lab.submit("long", gate.wait, cpus=4, require={"host": "good"}).until("running")
    jobs = [lab.submit(f"j{number}", "true", cwd="data/run") for number in range(200)]
    until(lambda: "could not start on bad" in jobs[0].why, jobs[0].describe)
    assert "cannot enter" in jobs[0].why and "waits for room on another" in jobs[0].why
    for folder in bad, lab.site("hand"), jobs[-1]:
        until(lambda: "on bad is slowed down" in folder.why, lambda: folder.why)
    assert lab.run("other", "echo").status["host"] == "bad"
    gate.open()
    assert lab.wait() == "done"
    assert sum(job.status["attempts"] for job in jobs) < 260


def test_a_bad_host_with_many_workers_costs_no_task(lab):
    for _ in range(6):
        join(lab, "bad", lacks="data")
    join(lab, "good")
    lab.run("j", "true", cwd="data/run", array="1-200")


def test_a_mistake_fails_on_every_host_and_spares_other_items_and_jobs(lab):
    join(lab, "one")
    join(lab, "two")
    typo = lab.submit("typo", "true", cwd="dtaa", array="1-200")
    assert (typo.wait(), typo.status["reason"]) == ("failed", "start")
    assert "200 failed" in typo.why and "cannot enter" in typo.why

    for index in range(31, 61):
        (lab.work / f"in{index}").touch()
    some = lab.submit("some", "true", stdin="in{index}", array="1-60")
    assert some.wait() == "failed"
    assert "30 done and 30 failed" in some.why

    gate = Gate(lab)
    wide = lab.submit("wide", gate.wait, array="1-8")
    until(lambda: "8 running" in wide.why, wide.describe)


def test_a_retry_goes_to_another_host(lab):
    join(lab, "one")
    join(lab, "two")
    job = lab.submit("j", "hostname >>hosts; exit 1", retries=3)
    assert job.wait() == "failed"
    assert (lab.work / "hosts").read_text().split() in (["one", "two"] * 2, ["two", "one"] * 2)


def test_tasks_wait_for_a_good_host_whose_block_is_queued(lab):
    """The first block is on a host without the folder, and the others start when let."""
    gate = Gate(lab)
    launcher = lab.work / "launcher"
    launcher.write_text(f"""
        if mkdir {lab.work}/first; then set -- bad {lab.work}/data "$@"
        else {gate.wait}; set -- good '' "$@"; fi
        exec unshare --uts --mount sh -ec '{BECOME_HOST}' sh "$@"
        """)
    site = (REPOSITORY / "examples/sites/command.site").read_text()
    lab.write("sites/hpc.site", site.replace("max_blocks = 1", "max_blocks = 2") +
              spec(launcher=f"sh {launcher}"))
    job = lab.submit("j", "true", cwd="data/run", array="1-100")
    until(lambda: "waits for another host to join" in job.why and "slowed down" in job.why,
          job.describe)
    gate.open()
    job.done()


def test_a_worker_that_is_short_of_descriptors_costs_no_task(bare_mount):
    bare_mount.add_site("hand", "passive", cpus_per_node=64)
    worker = HandWorker(bare_mount, prefix=["prlimit", "--nofile=64"]).joined()
    gate = Gate(bare_mount)
    job = bare_mount.submit("j", gate.wait, array="1-100", rerun="no")
    for folder in job, worker, bare_mount.site("hand"):
        until(lambda: "is short of processes, descriptors" in folder.why, lambda: folder.why)
    gate.open()
    job.done()
