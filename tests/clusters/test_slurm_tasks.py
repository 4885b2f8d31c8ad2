"""Tasks inside real Slurm blocks: MPI over several nodes, srun, and a pipeline."""
import contextlib
import subprocess

import pytest

from harness import REPOSITORY, is_alive, until
from puppets import Gate, hog, until_output
from servers import FIRST_PORT, Server

SUM = "{} ranks, whose numbers add up to {}\n"


class GpuSlurm(Server):
    """One node, with four cpus and three GPUs."""

    kind = "slurm"

    def __init__(self):
        super().__init__(PORT=FIRST_PORT + 14, NODES=1, CPUS=4, GPUS=3)


@pytest.fixture
def gpu_slurm():
    with contextlib.closing(GpuSlurm()) as slurm:
        yield slurm


def build_ranks(mount):
    subprocess.run(["mpicc.mpich", "-o", mount.work / "ranks", REPOSITORY / "examples/mpi/ranks.c"],
                   check=True)


@pytest.fixture
def four_nodes(slurm_mount):
    """A mount whose one block has four nodes of two cpus."""
    slurm_mount.add_site("hpc", "slurm", node_granularity=4, max_blocks=1, poll_interval="1s")
    return slurm_mount


def test_mpi_jobs_share_a_block_and_each_keeps_to_its_own_nodes(four_nodes, slurm):
    build_ranks(four_nodes)
    gate = Gate(four_nodes)
    command = ("cat $PILOTFS_HOSTFILE >hosts.$PILOTFS_JOB; "
               "mpirun.mpich -genvnone printenv SLURMD_NODENAME >ranks.$PILOTFS_JOB; "
               f"mpirun.mpich ./ranks; {gate.wait}")
    jobs = [four_nodes.submit(name, command, nodes=2, cpus=2, walltime="5m") for name in "ab"]
    held = []
    for job in jobs:
        until_output(job, SUM.format(4, 6))
        hosts = (four_nodes.work / f"hosts.{job.name}").read_text().split()
        assert hosts[0] == job.status["host"]
        assert sorted((four_nodes.work / f"ranks.{job.name}").read_text().split()) == \
            sorted(hosts * 2)
        held += hosts
    assert len(set(held)) == len(held) == 4
    assert {worker.status["cpus_free"] for worker in four_nodes.workers()} == {0}
    gate.open()
    assert [job.done().stderr for job in jobs] == ["", ""]
    assert len(slurm.submitted()) == 1


def test_a_script_starts_an_mpi_program_on_one_node(slurm_mount):
    build_ranks(slurm_mount)
    slurm_mount.add_site("hpc", "slurm", cpus_per_node=2, max_blocks=1)
    slurm_mount.add_site("here", cpus_per_node=2)
    head = "#!/bin/bash\n#SBATCH -t 5 -n 2\n#PILOTFS site = {}\nmpirun.mpich ./ranks\n"
    on_slurm = slurm_mount.put("a.sbatch", head.format("hpc") + "srun --mpi=pmi2 ./ranks\n")
    elsewhere = slurm_mount.put("b.sbatch", head.format("here"))
    assert (on_slurm.done().stdout, on_slurm.stderr) == (SUM.format(2, 1) * 2, "")
    assert (elsewhere.done().stdout, elsewhere.stderr) == (SUM.format(2, 1), "")


def test_srun_outside_slurm_does_not_run_each_mpi_rank_by_itself(bare_mount):
    build_ranks(bare_mount)
    bare_mount.add_site("here", cpus_per_node=2)
    job = bare_mount.put("a.sbatch", "#SBATCH -n 2\nsrun ./ranks\n")
    assert job.wait() == "failed" and "with mpirun" in job.stdout + job.stderr
    assert SUM.format(1, 0) not in job.stdout


def test_tasks_and_their_ranks_divide_the_gpus_that_slurm_granted(gpu_slurm, new_mount):
    mount = new_mount()
    mount.extra_env = dict(gpu_slurm.env)
    mount.start("--no-local").add_site("hpc", "slurm", cpus_per_node=4, gpus_per_node=2)
    gate = Gate(mount)
    show = mount.work / "show-gpus"
    show.write_text("#!/bin/sh\necho $CUDA_VISIBLE_DEVICES\n")
    show.chmod(0o755)
    job = mount.submit("j", f"./show-gpus; srun -un2 --gres gpu:1 show-gpus; {gate.wait}",
                       array="1-2", cpus=2, gpus=1, walltime="5m")
    tasks = [job.task(1), job.task(2)]
    until(lambda: all(len(task.stdout.split()) == 3 for task in tasks),
          lambda: [task.stdout + task.stderr for task in tasks])
    gate.open()
    assert job.done().stdout.split() == ["0"] * 3 + ["1"] * 3
    assert [worker.status["gpus"] for worker in mount.workers()] == [2]
    whole = mount.run("whole", "srun -n 2 --gpus-per-task=1 show-gpus | sort", cpus=2, gpus=2)
    assert whole.stdout == "0\n1\n"
    assert mount.run("none", "srun -n 2 show-gpus", cpus=2, site="hpc").stdout == "\n\n"


def test_the_srun_of_a_script_stays_within_its_share(four_nodes, slurm):
    where = "srun printenv SLURMD_NODENAME | sort"
    wide = four_nodes.put("wide.sbatch", "#!/bin/bash\n#SBATCH -t 5 -N 2 --ntasks-per-node=2\n"
                          f"sort $PILOTFS_HOSTFILE $PILOTFS_HOSTFILE >expected; {where}\n"
                          "srun -N 3 true || echo refused\n")
    narrow = four_nodes.put("narrow.sbatch", "#!/bin/bash\n#SBATCH -t 5 -n 2\n"
                            f"{where}; echo $SLURM_JOB_ID\n")
    plain = four_nodes.submit("plain", where, walltime="5m")
    meet = "touch met.$SLURMD_NODENAME; until [ $(ls met.* | wc -l) = 2 ]; do sleep 0.02; done"
    steps = four_nodes.put("steps.sbatch", "#!/bin/bash\n#SBATCH -t 5 -n 2 -c 2\n"
                           + f"srun -N 1 -n 1 -c 2 sh -c '{meet}' &\n" * 2 + "wait\n")
    assert wide.done().stdout == (four_nodes.work / "expected").read_text() + "refused\n"
    *hosts, job_id = narrow.done().stdout.split()
    assert hosts == [narrow.status["host"]] * 2
    assert int(job_id) not in slurm.submitted()
    assert plain.done().stdout == plain.status["host"] + "\n"
    assert steps.done().stderr == ""


def test_ranks_on_other_nodes_end_with_their_task(four_nodes):
    gate = Gate(four_nodes)
    ranks = "srun -N 2 sh -c 'echo $$; exec sleep 600'"
    keys = {"nodes": 2, "walltime": "5m"}
    cancelled = four_nodes.submit("cancelled", ranks, **keys)
    greedy = four_nodes.submit("greedy", f"{ranks} & {gate.wait}; {hog(200)}",
                               memory="100M", **keys)
    pids = []
    for job in (cancelled, greedy):
        until(lambda: len(job.stdout.split()) == 2, job.describe)
        pids += job.stdout.split()
    cancelled.ctl("cancel")
    gate.open()
    assert (cancelled.wait(), greedy.wait(), greedy.status["reason"]) == \
        ("cancelled", "failed", "memory")
    until(lambda: not any(map(is_alive, pids)), "the ranks to end")
    assert [block.state for block in four_nodes.blocks()] == ["running"]


def test_a_pipeline_survives_samples_that_run_out_of_memory(slurm_mount, slurm):
    mount = slurm_mount
    mount.add_site("hpc", "slurm", max_blocks=2, max_nodes=2, poll_interval="1s")
    samples, large = range(1, 1001), (7, 500, 993)
    (mount.work / "samples").write_text("".join(f"s{n}\n" for n in samples))
    for folder in ("trimmed", "aligned"):
        (mount.work / folder).mkdir()
    measured = Gate(mount)
    hold = hog(100, f"os.system({measured.wait!r})")
    keys = {"each_line": "samples", "walltime": "1m", "memory": "50M"}
    total = mount.submit("total", "cat aligned/* | sort", after="align", walltime="1m")
    align = mount.submit("align", 'read -r n <trimmed/$PILOTFS_ITEM; '
                         'echo $((n * n)) >>aligned/$PILOTFS_ITEM', after_each="trim", **keys)
    trim = mount.submit("trim", f"case $PILOTFS_INDEX in {'|'.join(map(str, large))}) {hold};; "
                        "esac; echo $PILOTFS_INDEX >>trimmed/$PILOTFS_ITEM", **keys)
    assert mount.wait(timeout=240) == "failed"
    assert (trim.status["tasks_failed"], align.status["tasks_done"]) == (3, 997)
    assert {trim.task(index).status["reason"] for index in large} == {"memory"}
    assert (total.state, total.status["reason"]) == ("cancelled", "dependency")

    measured.open()
    trim.ctl("set memory 300M")
    trim.ctl("retry")
    mount.done(timeout=240)
    assert sorted(map(int, total.stdout.split())) == [n * n for n in samples]
    assert (trim.status["attempts"], align.status["attempts"]) == (1003, 1000)
    assert len(slurm.submitted()) <= 2
