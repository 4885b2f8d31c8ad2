"""What a real Slurm grants, and what it takes back."""
import time

import pytest

from harness import until
from puppets import Gate


def test_a_task_whose_second_node_is_set_down_runs_again_at_once(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", node_granularity=3, max_blocks=1, worker_timeout="1h",
                         poll_interval="1h")
    slurm_mount.run("all", "true", nodes=3, walltime="5m")
    [batch_host] = slurm.squeue("%B")  # the whole job ends with that one
    job = slurm_mount.submit("j", "[ $PILOTFS_ATTEMPT != 1 ] || "
                             "srun -N 2 sh -c 'echo $SLURMD_NODENAME; exec sleep 600'",
                             nodes=2, walltime="5m")
    until(lambda: len(job.stdout.split()) == 2, job.describe)
    hosts = set(job.stdout.split()) - {batch_host}
    down = min(hosts - {job.status["host"]} or hosts)
    slurm.run("scontrol", "update", f"NodeName={down}", "State=DOWN", "Reason=x")
    assert job.done().status["attempts"] == 2
    assert {worker.status["host"]: worker.state for worker in slurm_mount.workers()}[down] == "lost"
    assert len(slurm.submitted()) == 1


def test_a_task_on_a_node_that_is_set_down_does_not_wait_for_worker_timeout(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", node_granularity=2, max_blocks=1, worker_timeout="1h")
    gate = Gate(slurm_mount)
    job = slurm_mount.submit("j", gate.wait, array="1-2", cpus=2, walltime="5m")
    until(lambda: job.status["tasks_running"] == 2, job.describe)
    [down] = {job.task(index).status["host"] for index in (1, 2)} - set(slurm.squeue("%B"))
    slurm.run("scontrol", "update", f"NodeName={down}", "State=DOWN", "Reason=x")
    until(lambda: job.status["tasks_queued"] == 1, job.describe)
    gate.open()
    assert job.done().status["attempts"] == 3


def test_a_task_that_fails_on_nodes_that_are_all_there_has_failed(slurm_mount):
    slurm_mount.add_site("hpc", "slurm", max_blocks=1)
    job = slurm_mount.submit("j", "srun -N 2 sh -c 'exit 3'", nodes=2, walltime="5m")
    assert (job.wait(), job.status["exit"], job.status["attempts"]) == ("failed", 3, 1)


@pytest.mark.xdist_group("centre")
def test_workers_go_by_the_time_and_memory_that_were_granted(centre_mount):
    """The directives cut the time behind the planner's back, and each node has its own memory."""
    centre_mount.add_site("hpc", "slurm", queue="mixed", max_blocks=1, node_granularity=2,
                          directives="--time=20 --mem=0 --nodelist=s1,fat1")
    job = centre_mount.run("j", "echo $SLURM_JOB_END_TIME", nodes=2)
    assert 0 < int(job.stdout) - time.time() < 20 * 60
    memory = {worker.status["host"]: worker.status["memory"] for worker in centre_mount.workers()}
    assert memory["s1"] <= 8000 << 20 and memory["s1"] < memory["fat1"]


@pytest.mark.xdist_group("centre")
def test_a_worker_says_that_it_was_preempted(centre, centre_mount):
    site = centre_mount.add_site("hpc", "slurm", queue="scavenge", max_blocks=1)
    gate = Gate(centre_mount)
    job = centre_mount.submit("j", gate.wait, walltime="5m").until("running")
    [block] = centre_mount.blocks()
    centre.run("sbatch", "-p", "owner", "-w", job.status["host"], "--exclusive", "-o", "/dev/null",
               "--wrap", "true")
    assert block.until("done", "failed", "cancelled").state == "done"
    until(lambda: "Slurm has preempted its block" in block.read("log"), block.describe)
    assert site.state == "ready"
    gate.open()
    assert job.done().status["attempts"] == 2
