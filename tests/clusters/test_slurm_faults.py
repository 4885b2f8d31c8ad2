"""What goes wrong on a real Slurm is quoted, and costs no job and no second block."""
import os
import random
import time

import pytest

from harness import kill, until
from puppets import Gate
from servers import wrap


@pytest.mark.parametrize("keys, words", [
    ({"queue": "nosuch"}, "Invalid partition name specified"),
    ({"directives": "--frobnicate"}, "unrecognized option '--frobnicate'"),
    ({"directives": "--constraint=magic"}, "Invalid feature specification"),
    # Slurm says PartitionConfig at submission, and PartitionTimeLimit once it has tried the job.
    ({"directives": "--time=600"}, "PENDING (Partition"),
    ({"account": "x$(touch pwned)"}, "cannot go in a directive"),
], ids=["partition", "option", "feature", "never-starts", "shell-text"])
def test_a_bad_request_is_quoted_and_leaves_nothing_queued(slurm, slurm_mount, keys, words):
    site = slurm_mount.add_site("hpc", "slurm", poll_interval="1s", max_blocks=2, **keys)
    job = slurm_mount.submit("work", "true", array="1-100")
    until(lambda: words in site.why and words in job.why, job.describe)
    site.ctl("pause")
    slurm.until_empty()

    slurm_mount.add_site("hpc", "slurm", max_blocks=1).ctl("resume")
    job.done()


def test_scancel_of_a_running_block_loses_no_job(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", max_blocks=1, node_granularity=2)
    gate = Gate(slurm_mount)
    job = slurm_mount.submit("work", f"{gate.wait}; echo $PILOTFS_INDEX >>ran", array="1-8")
    until(lambda: job.status["tasks_running"] == 4, job.describe)
    [first] = slurm_mount.blocks()
    slurm.run("scancel", first.status["batch_id"])
    first.until("failed", "cancelled", "done")
    gate.open()

    job.done()
    assert sorted((slurm_mount.work / "ran").read_text().split()) == list("12345678")
    assert "CANCELLED" in first.why
    assert len(slurm.submitted()) == 2


def test_a_node_that_fails_costs_only_its_own_tasks_an_attempt(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", max_blocks=1, node_granularity=2, worker_timeout="5s")
    gate = Gate(slurm_mount)
    job = slurm_mount.submit("work", gate.wait, array="1-2", cpus=2)
    until(lambda: job.status["tasks_running"] == 2, job.describe)
    [batch_host] = slurm.squeue("%B")  # the whole job ends with that one
    first, second = sorted(map(job.task, (1, 2)), key=lambda t: t.status["host"] != batch_host)
    slurm.run("scontrol", "update", f"NodeName={second.status['host']}", "State=DOWN", "Reason=x")
    second.until("queued")
    gate.open()
    job.done()
    assert [first.status["attempts"], second.status["attempts"]] == [1, 2]
    assert len(slurm.submitted()) == 1


def test_a_restart_of_slurmctld_loses_no_job_and_doubles_no_block(slurm, slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", max_blocks=2, poll_interval="1s")
    gate = Gate(slurm_mount)
    before = slurm_mount.submit("before", gate.wait, cpus=2).until("running")
    slurm.stop_controller()
    during = slurm_mount.submit("during", gate.wait, cpus=2)
    until(lambda: "Unable to contact slurm controller" in site.why, site.describe)
    assert before.state == slurm_mount.blocks()[0].state == "running"

    slurm.start_controller()
    during.until("running")
    gate.open()
    assert [job.done().status["attempts"] for job in (before, during)] == [1, 1]
    assert len(slurm.submitted()) == 2
    until(lambda: "Unable to contact" not in site.why, site.describe)


@pytest.mark.parametrize("ending", [
    "echo 'Socket timed out on send/recv operation' >&2; exit 1",
    "echo 'Have a nice day'",
    "exec sleep 600",
], ids=["fails", "nonsense", "hangs"])
def test_an_sbatch_that_made_its_job_and_did_not_say_so(slurm, slurm_mount, ending):
    wrap(slurm_mount, "sbatch", f'/usr/bin/sbatch "$@" >/dev/null; {ending}')
    slurm.set_partition("fast", "DOWN")
    slurm_mount.restart().add_site("hpc", "slurm", poll_interval="1s")
    job = slurm_mount.submit("job", "true")
    block = until(slurm_mount.blocks)[0].until("queued")
    slurm.set_partition("fast", "UP")
    job.done()
    assert slurm.submitted() == [int(block.status["batch_id"])]


def test_a_job_that_appears_after_its_sbatch_was_given_up_is_cancelled(slurm, slurm_mount):
    late = slurm_mount.work / "late"
    wrap(slurm_mount, "sbatch", f"""[ ! -e {late} ] || exec /usr/bin/sbatch "$@"
        printf '%q ' /usr/bin/sbatch --chdir="$PWD" "${{@:1:2}}" "$PWD/$3" >{late}; exit 1""")
    slurm.set_partition("fast", "DOWN")
    site = slurm_mount.restart().add_site("hpc", "slurm", poll_interval="100ms")
    slurm_mount.submit("job", "true")
    site.until("backoff")
    stray = slurm.run("bash", late).strip()
    site.ctl("resume")
    until(lambda: len(slurm.submitted()) == 2 and stray not in slurm.squeue(), slurm.squeue)
    assert len(slurm.squeue()) == 1


def test_a_limit_that_was_lowered_is_read_again(slurm, slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", poll_interval="100ms")
    job = slurm_mount.submit("job", "true", walltime="2h")
    until(lambda: "allows 30m" in job.why, job.describe)
    slurm.run("scontrol", "update", "PartitionName=fast", "MaxTime=20")
    try:
        job.ctl("set walltime 15m")
        job.done()
        assert slurm.squeue("%l") == ["20:00"]
        assert "20m a block (MaxTime of partition fast)" in site.read("plan")
    finally:
        slurm.run("scontrol", "update", "PartitionName=fast", "MaxTime=30")


@pytest.mark.parametrize("is_made", [True, False])
def test_a_reboot_during_sbatch_leaves_one_batch_job(slurm, slurm_mount, is_made):
    """The mount and the command both die, so no answer is saved."""
    stuck = slurm_mount.work / "stuck"
    wrap(slurm_mount, "sbatch", f"""[ ! -e {stuck} ] || exec /usr/bin/sbatch "$@"
        {"/usr/bin/sbatch" if is_made else ":"} "$@" >/dev/null; touch {stuck}; sleep 600""")
    slurm.set_partition("fast", "DOWN")
    slurm_mount.restart().add_site("hpc", "slurm")
    job = slurm_mount.submit("job", "true")
    until(stuck.exists)
    slurm_mount.kill()
    for pid in slurm_mount.processes():
        kill(pid)

    block = slurm_mount.start().blocks()[0].until("queued")
    slurm.set_partition("fast", "UP")
    job.done()
    assert slurm.submitted() == [int(block.status["batch_id"])]


def test_20_kills_of_the_mount_run_each_task_once_and_leave_squeue_empty(slurm, slurm_mount):
    size = int(os.environ.get("PILOTFS_TASKS", 2000)) // 20
    chance = random.Random(5)
    slurm_mount.add_site("hpc", "slurm", max_blocks=4, idle_timeout="2s", poll_interval="2s")
    for number in range(20):
        slurm_mount.submit(f"j{number}", "echo $PILOTFS_JOB.$PILOTFS_INDEX >>ran; sleep 0.02",
                           array=f"1-{size}", walltime="1m")
        time.sleep(chance.uniform(0, 0.03 if number < 5 else 1))  # the first fall on submissions
        slurm_mount.kill()
        slurm_mount.start()
        names = slurm.squeue("%j")
        assert len(set(names)) == len(names) <= 4
    for number in range(20):
        if (job := slurm_mount.job(f"j{number}")).state == "held":
            job.ctl("release")  # a kill fell on its last close

    assert slurm_mount.wait(240) == "done"
    assert sorted((slurm_mount.work / "ran").read_text().split()) == \
        sorted(f"j{number}.{index + 1}" for number in range(20) for index in range(size))
    slurm.until_empty()
    assert slurm.submitted() == sorted(int(batch_id) for block in slurm_mount.blocks()
                                       if (batch_id := block.status["batch_id"]))
