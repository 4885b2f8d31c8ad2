"""Real workflow tools on a real Slurm, through pilotfs's commands, with the manual's settings.

Each runs many jobs through a few blocks, sees a failure as one, and cancels. A tool takes up to
two seconds of cpu to start each job, so they run 200 only with TOOL_JOBS=200.
"""
import os
import re
import signal
from pathlib import Path

import pytest

from harness import until
from manual import section
from slurm_commands import Commands

JOBS = int(os.environ.get("TOOL_JOBS") or 6)
MOST_BLOCKS = 4
PATIENCE = 120 + 5 * JOBS  # seconds

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(2 * PATIENCE)]


def recipes(tool):
    text = section("slurm.md", "Tools").split(f"### {tool}\n")[1].split("\n### ")[0]
    return re.findall(r"^```\w+\n(.*?)\n```", text, re.M | re.S)


@pytest.fixture
def user(slurm, slurm_mount):
    """Even the mount has pilotfs's commands first on its PATH."""
    commands = Commands(slurm_mount)
    commands.env.update(HOME=str(slurm_mount.home), USER="root")
    slurm_mount.extra_env["PATH"] = commands.env["PATH"]
    slurm_mount.restart().add_site("hpc", "slurm", max_blocks=2, max_nodes=1, idle_timeout="5m")
    yield commands
    assert 1 <= len(slurm.submitted()) <= MOST_BLOCKS


@pytest.fixture
def python():
    folder = os.environ.get("TOOLS_FOLDER", "/var/cache/pilotfs-tests/workflow-tools")
    path = Path(folder, "bin/python")
    assert path.exists(), "`make test-clusters` installs submitit and dask-jobqueue with micromamba"
    return path


def tally(user):
    user.until_empty()
    states = [line.split()[0] for line in user.lines("sacct -XnP -o State -S now-1day")]
    return {state: states.count(state) for state in states}


SNAKEFILE = """
rule all:
    input: "bad", expand("out/{n}", n=range(%d))
rule good:
    output: "out/{n}"
    shell: "echo $SLURM_JOB_ID > {output}"
rule bad:
    output: "bad"
    shell: "exit 3"
rule slow:
    output: "slow"
    shell: "touch began; sleep 600"
"""


@pytest.mark.parametrize("way", [0, 1], ids=["slurm", "cluster"])
def test_snakemake(user, way):
    command = recipes("Snakemake")[way]
    user.env["CI"] = "true"  # Snakemake then pauses for one second, and not ten
    (user.cwd / "Snakefile").write_text(SNAKEFILE % JOBS)
    said = user.refusal(f"{command} --keep-going all", timeout=PATIENCE)
    assert "Error in rule bad" in said and said.count("Finished job") == JOBS, said
    assert len({path.read_text() for path in (user.cwd / "out").iterdir()}) == JOBS

    driver = user.mount.spawn(["bash", "-c", f"exec {command} --notemp slow"], env=user.env)
    until((user.cwd / "began").exists)
    driver.send_signal(signal.SIGINT)
    assert tally(user) == {"COMPLETED": JOBS, "FAILED": 1, "CANCELLED": 1}


BATCHTOOLS = """
library(batchtools)
reg = makeRegistry("registry", conf.file = NA)
%s
work = function(n) if (n == 0) stop("on purpose") else if (n < 0) Sys.sleep(600) else n * n
batchMap(work, n = c(-1, 0, seq_len(%d)))
submitJobs(2)
submitJobs(data.frame(job.id = findJobs(n > 0)$job.id, chunk = 1),
           resources = list(chunks.as.arrayjobs = TRUE))
stopifnot(!waitForJobs(findJobs(n >= 0)), findErrors()$job.id == 2, nrow(findExpired()) == 0)
submitJobs(1)
while (!nrow(findRunning())) Sys.sleep(0.1)
stopifnot(findRunning()$job.id == 1, killJobs(1)$killed)
cat(sum(unlist(reduceResultsList(findDone()))))
"""


def test_batchtools(user):
    (user.cwd / "run.R").write_text(BATCHTOOLS % (recipes("batchtools")[0], JOBS))
    total = user.lines("Rscript run.R", timeout=PATIENCE)[-1]
    assert total == str(sum(n * n for n in range(JOBS + 1)))
    # R keeps an error in the job's result, and exits 0.
    assert tally(user) == {"COMPLETED": JOBS + 1, "CANCELLED": 1}


SUBMITIT = """
import os, pathlib, time, submitit
%s

def wait_for(condition):
    while not condition():
        time.sleep(0.1)

class Training(submitit.helpers.Checkpointable):
    def __init__(self):
        self.ids = []

    def __call__(self):
        self.ids.append(submitit.JobEnvironment().job_id)
        if len(self.ids) < 3:
            pathlib.Path(f"began-{len(self.ids)}").touch()
            time.sleep(600)
        return self.ids

squares = executor.map_array(pow, range(%d), [2] * %d)
bad = executor.submit(int, "on purpose")
slow = executor.submit(time.sleep, 600)
assert [job.result() for job in squares] == [n * n for n in range(len(squares))]
assert "on purpose" in str(bad.exception())
wait_for(lambda: bad.state == "FAILED" and slow.state == "RUNNING")
slow.cancel()

# It is warned once by hand, as of a preemption, and once by --signal before its time limit.
executor.update_parameters(timeout_min=2, slurm_signal_delay_s=105)
training = executor.submit(Training())
wait_for(pathlib.Path("began-1").exists)
training._interrupt()
assert training.result() == [training.job_id] * 3
assert training.stdout().count("Calling checkpoint method") == 2
wait_for(lambda: slow.state.startswith("CANCELLED"))
"""


def test_submitit(user, python):
    (user.cwd / "run.py").write_text(SUBMITIT % (recipes("submitit")[0], JOBS, JOBS))
    user.run(f"{python} run.py", timeout=PATIENCE)
    assert tally(user) == {"COMPLETED": JOBS + 1, "FAILED": 1, "CANCELLED": 1}


DASK = """
from dask_jobqueue import SLURMCluster
from distributed import Client
listening = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
%s
with cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    assert client.gather(client.map(pow, range(200), [2] * 200)) == [n * n for n in range(200)]
    assert "on purpose" in str(client.submit(int, "on purpose").exception())
    print(*(job.job_id for job in cluster.workers.values()))
"""


def test_dask_jobqueue(user, python):
    """Its jobs are its workers, and the 200 are tasks that it gives to those."""
    (user.cwd / "run.py").write_text(DASK % recipes("dask-jobqueue")[0])
    user.env["DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS"] = "['--host=127.0.0.1', '--no-dashboard']"
    ids = user.run(f"{python} run.py", timeout=PATIENCE).stdout.split()
    user.until_empty()
    assert sorted(ids) == user.lines("sacct -XnP -o JobID -S now-1day") and len(ids) == 2
    assert "cancelled" in user.mount.read("events")


# What SlurmExecutor writes above a task's wrapper, which notes the exit code and traps USR2.
NEXTFLOW = """#!/bin/bash
#SBATCH -J nf-work_(%(name)s)
#SBATCH -o %(folder)s/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 1
#SBATCH -t 00:01:00
#SBATCH --mem 100M
#SBATCH -p fast
%(more)s
trap 'echo $code > .exitcode; exit $code' EXIT
trap 'kill $!' TERM INT USR2
code=0
( %(command)s ) &
wait $! || code=$?
"""


def test_nextflows_calls(user):
    def submit(name, command, more=""):
        folder = user.cwd / str(name)
        folder.mkdir()
        (folder / ".command.run").write_text(NEXTFLOW % locals())
        said = user.mount.command(["sbatch", ".command.run"], env=user.env, cwd=folder).stdout
        return re.search(r"Submitted batch job (\d+)", said)[1]

    def statuses(*choice):
        return dict(line.split() for line in user.lines(
            f"squeue --noheader -o '%i %t' -t all {' '.join(choice)}"))

    expected = {submit("late", "exec sleep 600", "#SBATCH --signal B:USR2@55"): "F"}
    slow = submit("slow", "exec sleep 600")
    expected |= {submit(number, "true"): "CD" for number in range(200)}
    array = submit("array", "exit $SLURM_ARRAY_TASK_ID", "#SBATCH --array 0-1")
    expected |= {f"{array}_0": "CD", f"{array}_1": "F", slow: "R"}
    assert statuses("--only-job-state").keys() == expected.keys()
    until(lambda: statuses("-p fast -u root") == expected)
    user.run(f"scancel {slow}")
    until(lambda: statuses("--only-job-state")[slow] == "CA")
    assert (user.cwd / "late/.exitcode").read_text() == "140\n"
