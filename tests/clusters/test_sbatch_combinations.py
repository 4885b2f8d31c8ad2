"""Combinations of options give the same under the real sbatch and under ours."""
import contextlib
import itertools
import re

import pytest

from harness import until
from servers import FIRST_PORT, Server

LAYOUTS = ["", "-n1 -c2", "-N1 -n2", "-N2", "-N2 --ntasks-per-node=2", "-N2 -n2 -c2",
           "-N1 --exclusive"]
GPUS = ["", "--gres=gpu:1", "--gpus-per-node=2", "--gpus-per-task=1",
        "--gres=gpu:1 --cpus-per-gpu=2"]
MEMORY = ["", "--mem=100", "--mem-per-cpu=50", "--mem-per-gpu=70"]
OTHERS = ["", "--hint=nomultithread", "--nice=5", "--comment=x --no-requeue", "-p long",
          "-d singleton", "--signal=B:USR1@5", "--begin=now", "-x n4", "--array=3,", "--export=NIL"]
NAMES = ("NTASKS NTASKS_PER_NODE TASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE JOB_CPUS_PER_NODE "
         "JOB_NUM_NODES GPUS_ON_NODE GPUS_PER_NODE GPUS_PER_TASK CPUS_PER_GPU MEM_PER_NODE "
         "MEM_PER_CPU MEM_PER_GPU JOB_PARTITION JOB_NAME ARRAY_TASK_ID").split()
BODY = (f"for name in {' '.join(f'SLURM_{name}' for name in NAMES)}; do\n"
        'echo "$name=${!name-unset}"; done\nexit $1\n')


class GpuSlurm(Server):
    kind = "slurm"

    def __init__(self):
        super().__init__(PORT=FIRST_PORT + 90, NODES=4, CPUS=4, GPUS=2)


def combinations():
    """Every layout with every way to ask for GPUs. The other options take turns."""
    for (layout, gpus), memory, other in zip(itertools.product(LAYOUTS, GPUS),
                                             itertools.cycle(MEMORY), itertools.cycle(OTHERS)):
        if "per-gpu" in memory and not gpus:
            memory = ""
        if "per-task" in gpus and not re.search("-n|ntasks", layout):
            layout += " --ntasks-per-node=1"
        yield f"{layout} {gpus} {memory} {other}"


def results(mount, name, setting):
    """For each combination, its exit code and output, or None if it is refused."""
    folder = mount.work / name
    folder.mkdir()
    ids = {}

    def run(command, **options):
        return mount.shell(f"{setting}; {command}", cwd=folder, **options)
    for number, options in enumerate(combinations()):
        name = f"{number}.sh"
        (folder / name).write_text(f"#!/bin/bash\n#SBATCH -t 2 -o %x.out {options}\n{BODY}")
        ids[options] = number, run(f"sbatch --parsable {name} {number % 3}", check=False).stdout
    until(lambda: not run("squeue -h").stdout, lambda: run("squeue").stdout, timeout=120)
    return {options: [re.search(r" ExitCode=\S+", run(f"scontrol show job {job}").stdout)[0],
                      *(folder / f"{number}.sh.out").read_text().split()] if job else None
            for options, (number, job) in ids.items()}


@pytest.mark.heavy
def test_combinations_give_the_same_variables_and_exit_codes(new_mount):
    with contextlib.closing(GpuSlurm()) as slurm:
        mount = new_mount()
        mount.extra_env = dict(slurm.env)
        mount.start("--no-local")
        real = results(mount, "slurm", ":")
        assert sum(map(bool, real.values())) > 30
        mount.add_site("hpc", "slurm", poll_interval="1s", idle_timeout="1s", node_granularity=2)
        ours = results(mount, "pilotfs", 'eval "$(pilotfs slurm-env $Q)"')
        mount.unmount("--cancel")
    differences = {options: set(real[options] or ()) ^ set(ours[options] or ()) for options in real}
    assert not any(differences.values()), "\n".join(
        f"{options}: {sorted(each)}" for options, each in differences.items() if each)
