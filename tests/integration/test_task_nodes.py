"""Tasks that hold several nodes, on a site with no batch system to describe them."""
import signal

import pytest

from harness import REPOSITORY, kill, until
from puppets import Tree

LAUNCHER = """bash -c 'for n in a b c; do SLURMD_NODENAME=$n "$@" & done; wait' -"""


def add_trio(mount, keys=""):
    site = (REPOSITORY / "examples/sites/command.site").read_text()
    mount.write("sites/trio.site", f"{site}node_granularity = 3\nlauncher = {LAUNCHER}\n{keys}")


@pytest.fixture
def three_nodes(bare_mount):
    add_trio(bare_mount)
    return bare_mount


def test_the_command_runs_once_and_is_told_its_nodes(three_nodes):
    job = three_nodes.run("j", "cat $PILOTFS_HOSTFILE $HYDRA_HOST_FILE", nodes=2, cpus=2)
    first, second, *ranks = job.stdout.split()
    assert first == job.status["host"] and second in {"a", "b", "c"} - {first}
    assert ranks == [first, first, second, second]


def test_a_script_cannot_reach_other_nodes_with_srun(three_nodes):
    job = three_nodes.put("j.sbatch", "#!/bin/sh\n#SBATCH -N 3 -n 5\n"
                          "echo $SLURM_NNODES $SLURM_TASKS_PER_NODE; srun true\n")
    assert (job.wait(), job.stdout) == ("failed", "3 2(x2),1\n")
    assert "other nodes are reached only on a Slurm site" in job.stderr


@pytest.mark.parametrize("options, nodes, seen", [
    ("-n 3", 2, "2,1 2"),
    ("-n 3 -c 2", 3, "1(x3) 2"),
    ("-n 2 --mem-per-cpu=600", 2, "1(x2) 1 600"),
])
def test_ntasks_alone_takes_as_few_nodes_as_hold_it(bare_mount, options, nodes, seen):
    job = bare_mount.put("j.sbatch", f"#!/bin/sh\n#SBATCH {options}\n"
                         "echo $SLURM_TASKS_PER_NODE $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_CPU\n")
    add_trio(bare_mount, "memory_per_node = 1G\n")
    assert job.done().stdout == seen + "\n"
    assert bare_mount.restart().job("j").status["nodes"] == nodes


def test_a_task_that_loses_one_of_its_nodes_is_ended_and_runs_again(three_nodes):
    tree = Tree(three_nodes)
    job = three_nodes.submit("j", "[ $PILOTFS_ATTEMPT = 2 ] || "
                             f"{{ tail -n 1 $PILOTFS_HOSTFILE >peer; {tree.command}; }}", nodes=2)
    tree.pids()
    peer = (three_nodes.work / "peer").read_text().strip()
    pids = {worker.status["host"]: worker.status["pid"] for worker in three_nodes.workers()}
    kill(pids[peer], signal.SIGTERM)
    assert job.done().status["attempts"] == 2
    assert not tree.survivors()


def test_a_node_that_returns_takes_no_task_while_its_ranks_may_run(bare_mount):
    add_trio(bare_mount, "worker_timeout = 3s\n")
    tree = Tree(bare_mount, before="trap '' TERM")
    wide = bare_mount.submit("wide", f"trap '' TERM; {tree.command}", nodes=3, grace="10m",
                             rerun="no")
    tree.pids()
    peer = next(worker for worker in bare_mount.workers()
                if worker.status["host"] != wide.status["host"])
    host, pid = peer.status["host"], peer.status["pid"]
    kill(pid, signal.SIGSTOP)
    peer.until("lost")
    kill(pid, signal.SIGCONT)
    job = bare_mount.submit("j", "true", require={"host": host})
    for _ in "before a remount", "after it":
        until(lambda: "back after being lost" in job.why, job.describe)
        bare_mount.kill()
        bare_mount.start()
    assert job.state == "queued"
    for member in tree.pids():
        kill(member)
    job.done()
