"""A Slurm block of several nodes gives back those whose workers have left, and runs on."""
import pytest

from harness import is_alive, until
from puppets import Gate
from servers import wrap

pytestmark = pytest.mark.xdist_group("centre")


def start_four_nodes(centre, mount):
    """Each has a task. Gives the job, its gate, the block, and the workers by host."""
    mount.add_site("hpc", "slurm", node_granularity=4, max_blocks=1, poll_interval="1s")
    gate = Gate(mount)
    job = mount.submit("job", f"until [ -e end.$SLURMD_NODENAME ] || [ -e {gate.path} ]; "
                       "do sleep 0.05; done", array="1-4", cpus=2)
    until(lambda: job.status["tasks_running"] == 4, job.describe)
    [block] = mount.blocks()
    return job, gate, block, {worker.status["host"]: worker for worker in mount.workers()}


def let_go(mount, workers, host):
    workers[host].ctl("drain")
    (mount.work / f"end.{host}").touch()


def nodes_of(centre):
    return set(centre.run("scontrol", "show", "hostnames", *centre.squeue("%N")).split())


def restart(mount):
    """A worker whose task ends before it has rejoined would leave."""
    mount.restart()
    until(lambda: all(worker.status["connected"] for worker in mount.workers()), mount.describe)


def test_nodes_go_back_and_the_rest_run_on(centre, centre_mount):
    job, gate, block, workers = start_four_nodes(centre, centre_mount)
    [script_host] = centre.squeue("%B")
    first, second, kept = sorted(set(workers) - {script_host})
    for count, host in enumerate((first, second), 1):
        let_go(centre_mount, workers, host)
        until(lambda: block.status["nodes_given_back"] == count, block.describe)
    assert nodes_of(centre) == {script_host, kept}
    assert "it has given back 2 of its 4 nodes" in block.why

    restart(centre_mount)
    gate.open()
    assert job.done().status["attempts"] == 4
    pair = centre_mount.run("pair", "srun printenv SLURMD_NODENAME", nodes=2, cpus=2)
    assert set(pair.stdout.split()) == {script_host, kept}
    assert "without" not in block.why  # as it would say of a node that was lost
    block.ctl("drain")
    status = block.until("done").status
    centre.until_empty()
    assert status["nodes_given_back"] == 2 and len(centre.submitted()) == 1
    sizes = centre.run("sacct", "-nXD", "-j", status["batch_id"], "-o", "nnodes").split()
    assert (sizes[0], sizes[-1]) == ("4", "2")
    assert 0 < status["cpu_hours_used"] == status["cpu_hours_sbatch"] < status["cpu_hours_paid"]
    for whole in (centre_mount, centre_mount.site("hpc")):
        assert whole.status["cpu_hours_paid"] == pytest.approx(status["cpu_hours_paid"])
    assert "with plain sbatch" in centre_mount.read("status")
    assert "with plain sbatch" in centre_mount.read("report.html")


def test_the_scripts_node_stays_and_a_refusal_is_told_and_tried_again(centre, centre_mount):
    refuse = centre_mount.work / "refuse"
    refuse.touch()
    wrap(centre_mount, "scontrol",
         f'[ "$1" = update -a -e {refuse} ] || exec /usr/bin/scontrol "$@"\n'
         "echo Not by this centre >&2; exit 1")
    job, gate, block, workers = start_four_nodes(centre, centre_mount.restart())
    [script_host] = centre.squeue("%B")
    other = min(set(workers) - {script_host})
    let_go(centre_mount, workers, script_host)
    let_go(centre_mount, workers, other)
    until(lambda: "Not by this centre" in block.why, block.describe)
    assert nodes_of(centre) == set(workers) and block.status["nodes_given_back"] == 0

    restart(centre_mount)
    refuse.unlink()
    until(lambda: block.status["nodes_given_back"] == 1, block.describe)
    assert nodes_of(centre) == set(workers) - {other} and "Not by" not in block.why
    gate.open()
    assert job.done().status["attempts"] == 4


def test_a_node_whose_worker_left_while_no_mount_ran_goes_back(centre, centre_mount):
    job, gate, block, workers = start_four_nodes(centre, centre_mount)
    other = min(set(workers) - set(centre.squeue("%B")))
    pid = workers[other].status["pid"]
    centre_mount.unmount()
    (centre_mount.work / f"end.{other}").touch()
    until(lambda: not is_alive(pid), "the idle worker to leave")
    centre_mount.start()
    until(lambda: block.status["nodes_given_back"] == 1, block.describe)
    assert nodes_of(centre) == set(workers) - {other} and job.status["tasks_running"] == 3
