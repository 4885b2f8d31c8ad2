"""Each script in scripts/ leaves the same files and exit code under Slurm's sbatch and under ours.

One waits for a step's time limit, so all run at once, and this file sorts early.
"""
import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from harness import until
from servers import FIRST_PORT, HERE, Server

SCRIPTS = sorted((HERE / "scripts").glob("*.sbatch"))
LONG_TMPDIR_CHARACTERS = 66

# What may differ: ids, hosts, lengths of time and of paths, and the wording of Slurm's remarks.
BLURS = [
    (r'(?m)^(srun|slurmstepd\S*): .*\n|^Try "srun --help".*\n', ""),
    (r"\b(child |logj-|log-|result-|slurm-|bcast\.)\d+", r"\1ID"),
    (r"\bn(\d|\[[\d,-]+\])(,n\d)*", "HOSTS"),
    (r"\b(after|at) \d+s", r"\1 SECONDS"),
    (r" from /\S+", " from FOLDER"),
    (r"\A\d+\nok\n", "ok\n"),
    (r"(?<=job_gpus=)[01]$", "ONE"),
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
        super().__init__(PORT=FIRST_PORT + 60, NODES=9, CPUS=4, GPUS=2, NVME=100,
                         EXTRA_CONF=f"TaskProlog={prolog}\nPartitionName=bigmem Nodes=ALL")

    def close(self):
        super().close()
        shutil.rmtree(self.local)


def blurred(text):
    for pattern, replacement in BLURS:
        text = re.sub(pattern, replacement, text)
    return text


def submit_all(mount, side, prepare):
    """Each script has a folder of its own, in which sbatch's exit code appears at its end."""
    for script in SCRIPTS:
        folder = mount.work / side / script.stem
        folder.mkdir(parents=True)
        mount.spawn(["bash", "-c", f"{prepare}; sbatch -W -Q {script}; echo $? >code; mv code exit"],
                    cwd=folder)


def outcome(folder):
    """The tasks of an array append to one file in any order."""
    def content(path):
        lines = blurred(path.read_text()).splitlines()
        return sorted(lines) if path.name == "slurm-tmpdir.out" else lines
    return sorted((blurred(path.name), content(path)) for path in folder.iterdir())


def test_scripts_mean_what_they_mean_under_sbatch(new_mount):
    with contextlib.closing(ScriptsSlurm()) as slurm:
        mount = new_mount()
        mount.extra_env = {**slurm.env, "MARK": "1"}
        mount.start("--no-local").add_site("hpc", "slurm", poll_interval="1s", idle_timeout="2s",
                                           resources={"nvme": 100})
        submit_all(mount, "slurm", "true")
        submit_all(mount, "ours", 'eval "$(pilotfs slurm-env "$Q")"')
        folders = list(mount.work.glob("*/*"))
        until(lambda: all((folder / "exit").exists() for folder in folders),
              lambda: f"{[folder for folder in folders if not (folder / 'exit').exists()]} of "
              + mount.read("why"), timeout=200)
        slurms, ours = ({script.stem: outcome(mount.work / side / script.stem) for script in SCRIPTS}
                        for side in ("slurm", "ours"))
        assert len(slurms["job-id-in-steps"]) == 8 and ("exit", ["0"]) in slurms["signal"]
        assert ours == slurms
        mount.unmount("--cancel")
