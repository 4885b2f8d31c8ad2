"""A task has all of its grace when its worker or block ends, and does not count as done."""
import signal
import time

import pytest

from harness import kill, until
from puppets import HandWorker

# It fails to save if a second SIGTERM reaches the sleep, or SIGKILL the shell.
SAVER = ("trap 'echo saving; sleep 2 && touch $PILOTFS_JOB.saved; exit 0' TERM; "
         "sleep 600 & echo $PPID $$ $!; wait")


def start(mount, name="j", grace="4s"):
    job = mount.submit(name, SAVER, grace=grace, rerun="no")
    return job, [int(pid) for pid in until(lambda: job.stdout, job.describe).split()]


def assert_saved(mount, job):
    assert (job.wait(), job.status["reason"]) == ("failed", "lost")
    assert (mount.work / f"{job.name}.saved").exists() and job.stdout.count("saving") == 1


@pytest.fixture
def passive(bare_mount):
    bare_mount.add_site("hand", "passive", cpus_per_node=2, reserve="0", default_walltime="1s")
    return bare_mount


def test_each_task_is_stopped_early_enough_for_the_deadline(passive):
    worker = HandWorker(passive, "--deadline", str(int(time.time()) + 14))
    jobs = [start(passive, "brief", "4s")[0], start(passive, "long", "7s")[0]]
    for job in jobs:
        assert_saved(passive, job)
    assert worker.exit_status() == 0


@pytest.mark.parametrize("how", ["signal", "stop"])
def test_a_worker_that_is_ended_waits_for_the_grace(passive, how):
    worker = HandWorker(passive)
    job, _ = start(passive, grace="1m")
    if how == "stop":
        worker.joined().ctl("stop")
        assert worker.exit_status() == 0 and (passive.work / "j.saved").exists()
        assert job.state != "done"
        return
    worker.process.terminate()
    until(lambda: "saving" in job.stdout, "the trap")
    worker.process.terminate()
    assert_saved(passive, job)


def test_the_signals_of_slurm_are_not_repeated(passive):
    """It sends SIGCONT and then SIGTERM to every process, and the worker's may come last."""
    worker = HandWorker(passive)
    job, pids = start(passive, grace="1m")
    for number in signal.SIGCONT, signal.SIGTERM:
        for pid in pids:
            kill(pid, number)
    until(lambda: "saving" in job.stdout, "the trap")
    worker.process.terminate()
    assert_saved(passive, job)
