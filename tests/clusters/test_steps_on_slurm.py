"""Steps that Slurm's own srun starts, on a Slurm that binds them to cores."""
import os

import pytest

from harness import REPOSITORY, is_alive, until
from puppets import Gate
from servers import FIRST_PORT, Server

pytestmark = pytest.mark.xdist_group("binding")

CPUS = "$(grep Cpus_allowed_list /proc/self/status | cut -f2)"


class BindingSlurm(Server):
    """Two nodes, each with all of this machine's cpus. It passes on no limit on the stack."""

    kind = "slurm"

    def __init__(self):
        super().__init__(PORT=FIRST_PORT + 17, NODES=2, CPUS=os.cpu_count(), EXTRA_CONF=(
            "TaskPlugin=task/affinity\nPropagateResourceLimitsExcept=STACK"))


@pytest.fixture
def block(servers, new_mount):
    mount = new_mount()
    mount.extra_env = dict(servers(BindingSlurm).env)
    mount.start("--no-local").add_site("hpc", "slurm", node_granularity=2, max_blocks=1,
                                       cpus_per_node=os.cpu_count(), poll_interval="1s")
    yield mount
    servers(BindingSlurm).run("scancel", "--me")


def test_the_ranks_of_two_tasks_share_no_core_and_each_sees_its_own_job(block):
    gate = Gate(block)
    (block.work / "rank").write_text(
        f"touch $TMPDIR/$SLURM_PROCID; echo $SLURM_PROCID $SLURMD_NODENAME {CPUS} $SLURM_JOB_ID "
        f"${{SLURM_JOB_NODELIST%,*}} $TMPDIR\n{gate.wait}\n")
    job = block.put("j.sbatch", "#!/bin/bash\n#SBATCH -t 5 -N 2 -a 1-2\n"
                    "srun -o %j-%t.log sh rank\n")
    logs = until(lambda: sum(bool(log.read_text()) for log in block.work.glob("*.log")) == 4
                 and {log.name: log.read_text().split() for log in block.work.glob("*.log")},
                 job.describe)
    gate.open()
    job.done()
    assert len({(host, cpus) for _, host, cpus, *_ in logs.values()}) == 4
    for name, (rank, host, cpus, number, first_host, folder) in logs.items():
        assert name == f"{number}-{rank}.log" and int(number) > 10 ** 8
        assert (rank == "0") == (host == first_host)
        until(lambda: not os.path.exists(folder), "TMPDIR to be removed")


def test_a_plain_task_is_no_more_the_block_than_a_script_is(block):
    job = block.run("j", "echo $SLURM_JOB_ID; srun -n2 printenv SLURM_JOB_ID; "
                    "PATH=/usr/bin:$PATH; srun printenv SLURM_JOB_ID", cpus=2, walltime="5m")
    assert job.stdout.split() == [str(job.status["slurm_id"])] * 4


def test_any_signal_for_steps_reaches_their_ranks(block):
    """Slurm signals a rank's children first, so the loop must outlive its sleep."""
    job = block.put("j.sbatch", "#!/bin/bash\n#SBATCH -t 5 -N 2\nsrun sh -c 'trap "
                    "\"echo saved; exit 0\" TERM; echo ready; while :; do sleep 0.1; done'\n")
    until(lambda: job.stdout.count("ready") == 2, job.describe)
    job.ctl("signal TERM steps")
    assert job.done().stdout.count("saved") == 2


def test_ranks_have_the_grace_and_no_more(block):
    (block.work / "rank").write_text(
        "trap 'sleep 0.5; touch saved-$SLURM_PROCID' TERM\n"
        "echo $$ >pid-$SLURM_PROCID; echo ready; while :; do sleep 0.1; done\n")
    job = block.put("j.sbatch", "#!/bin/bash\n#SBATCH -t 5 -N 2\n#PILOTFS grace = 5s\n"
                    "srun sh rank\n")
    until(lambda: job.stdout.count("ready") == 2, job.describe)
    job.ctl("cancel")
    assert job.wait() == "cancelled"
    assert len(list(block.work.glob("saved-*"))) == 2
    until(lambda: not any(is_alive(int(path.read_text())) for path in block.work.glob("pid-*")))


def test_an_mpi_program_with_no_pmi_fails(block):
    block.command(["mpicc.mpich", "-o", "ranks", REPOSITORY / "examples/mpi/ranks.c"])
    job = block.put("j.sbatch", "#!/bin/bash\n#SBATCH -t 5 -n 2\nsrun ./ranks\n")
    assert job.wait() == "failed" and "give srun an --mpi" in job.stdout + job.stderr
    block.shell("SLURM_MPI_TYPE=pmi2 cp $Q/jobs/j.sbatch $Q/jobs/k.sbatch")
    assert block.job("k").done().stdout.startswith("2 ranks")


def test_limits_pass_as_the_cluster_says(block):
    (block.work / "j.job").write_text("command = ulimit -Ss; ulimit -St\nwalltime = 5m\n")
    block.shell("ulimit -Ss 4321; ulimit -St 987; cp j.job $Q/jobs/")
    stack, seconds = block.job("j").done().stdout.split()
    assert stack != "4321" and seconds == "987"
