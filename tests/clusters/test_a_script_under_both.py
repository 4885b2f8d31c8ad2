"""Each script in scripts/ leaves the same files and exit code under Slurm's sbatch and under ours.

One waits for a step's time limit, so all run at once, and this file sorts early.
"""
import contextlib
import itertools
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import until
from servers import FIRST_PORT, HERE, Server

SCRIPTS = sorted((HERE / "scripts").glob("*.sbatch"))
LONG_TMPDIR_CHARACTERS = 66

# Each pair of these makes one more script, which shows Slurm's variables in itself and in a step.
SIZES = ["", "-c2", "-N1 -n2", "-N2", "-N2 --ntasks-per-node=2 -c2", "-N1 -n3 -m block"]
EXTRAS = ["--mem=100 -A proj1 -J name", "--mem-per-cpu=50 -a 3 --open-mode=append",
          "--gpus-per-node=2 --mem-per-gpu=60 --export=ALL,X=1"]
SHOW = """#!/bin/bash
#SBATCH -t 2 -o variables {} {}
env | grep ^SLURM | sort
srun bash -c 'env | grep ^SLURM | sed "s/^/$SLURM_PROCID /" >rank-$SLURM_PROCID'
sort -o rank-0 rank-*; rm -f rank-[1-9]
"""

# These tell of Slurm's own daemons and connections, or are not in every version.
OF_SLURM_ITSELF = ("SRUN_COMM_|LAUNCH_NODE_|STEP_LAUNCHER_|TOPOLOGY_|UMASK|PRIO_PROCESS|"
                   "JOB_CPUS_PER_NODE_PACK|GET_USER_ENV|JOB_START_TIME|JOB_END_TIME")

# What may differ: ids, hosts, lengths of time and of paths, and the wording of Slurm's remarks.
BLURS = [
    (rf"(?m)^(\d )?SLURM_({OF_SLURM_ITSELF}).*\n", ""),
    (r"(?m)^\d SLURM_DISTRIBUTION=.*\n", ""),  # which Slurm chooses for a step
    (r"(JOB_?ID|TASK_PID|TMPDIR|SUBMIT_DIR)=.*", r"\1"),
    (r'(?m)^(srun|slurmstepd\S*): .*\n|^Try "srun --help".*\n', ""),
    (r"\b(child |logj-|log-|result-|slurm-|bcast\.)\d+", r"\1ID"),
    (r"\bn(\d|\[[\d,-]+\])(,n\d)*", "HOSTS"),
    (r"\b(after|at) \d+s", r"\1 SECONDS"),
    (r"requeue rc=0\n", ""),  # the job may be ended before it says so
    (r" from /\S+", " from FOLDER"),
    (r"\A\d+\nok\n", "ok\n"),
    (r"(?m)(?<=job_gpus=)[01]$", "ONE"),
    (r"\d+(?=\n1\n1\nstepvars)", "STEP"),
]


class ScriptsSlurm(Server):
    """Every job gets a SLURM_TMPDIR, and a TMPDIR with a long name."""

    kind = "slurm"

    def __init__(self):
        self.local = Path(tempfile.mkdtemp(prefix="pilotfs-local-"))
        long = str(self.local / "tmp").ljust(LONG_TMPDIR_CHARACTERS, "p")
        prolog = self.local / "prolog"
        prolog.write_text(f"#!/bin/sh\nmkdir -p {self.local}/$SLURM_JOB_ID {long}\n"
                          f"echo export SLURM_TMPDIR={self.local}/$SLURM_JOB_ID\n"
                          f"echo export TMPDIR={long}\n")
        prolog.chmod(0o755)
        super().__init__(PORT=FIRST_PORT + 20, NODES=9, CPUS=4, GPUS=2, NVME=100,
                         REQUEUE_SECONDS=30, GPU_TYPES="a100 v100",
                         EXTRA_CONF=f"TaskProlog={prolog}\nPartitionName=bigmem Nodes=ALL")

    def close(self):
        super().close()
        shutil.rmtree(self.local)


def blurred(text):
    for pattern, replacement in BLURS:
        text = re.sub(pattern, replacement, text)
    return text


def submit_all(mount, scripts, side, prepare):
    """Each script has a folder of its own, in which sbatch's exit code appears at its end."""
    for script in scripts:
        folder = mount.work / side / script.stem
        folder.mkdir(parents=True)
        command = f"{prepare}; sbatch -W -Q {script}; echo $? >code; mv code exit"
        mount.spawn(["bash", "-c", command], cwd=folder)


def outcome(folder):
    """The tasks of an array append to one file in any order."""
    def content(path):
        lines = blurred(path.read_text()).splitlines()
        return sorted(lines) if path.name == "slurm-tmpdir.out" else lines
    return sorted((blurred(path.name), content(path)) for path in folder.iterdir())


@pytest.fixture
def slurm():
    """It must outlast the mount, which cancels its blocks."""
    with contextlib.closing(ScriptsSlurm()) as server:
        yield server


def test_scripts_mean_what_they_mean_under_sbatch(slurm, new_mount):
    mount = new_mount()
    mount.extra_env = {**slurm.env, "MARK": "1"}
    mount.start("--no-local").add_site("hpc", "slurm", poll_interval="1s", idle_timeout="2s",
                                       resources={"nvme": 100})
    scripts = list(SCRIPTS)
    for number, options in enumerate(itertools.product(SIZES, EXTRAS)):
        scripts.append(mount.home / f"variables-{number}.sbatch")
        scripts[-1].write_text(SHOW.format(*options))
    submit_all(mount, scripts, "slurm", "true")
    submit_all(mount, scripts, "ours", 'eval "$(pilotfs slurm-env "$Q")"')
    folders = list(mount.work.glob("*/*"))
    until(lambda: all((folder / "exit").exists() for folder in folders),
          lambda: f"{[folder for folder in folders if not (folder / 'exit').exists()]} of "
          + mount.describe(), timeout=240)
    slurms, ours = ({folder.name: outcome(folder) for folder in (mount.work / side).iterdir()}
                    for side in ("slurm", "ours"))
    assert len(slurms["job-id-in-steps"]) == 8 and ("exit", ["0"]) in slurms["signal"]
    assert ours == slurms
