"""What Slurm's accounting charges for a workflow, beside what `pilotfs simulate` foresaw."""
import json

import pytest

from harness import spec, until

pytestmark = pytest.mark.xdist_group("centre")

THREADS = 2  # Slurm charges each of a core's
SEARCHES = (5, 6, 7, 8, 9, 10, 12, 15, 20, 32)  # seconds
TASKS = {
    "split": (2, ""),
    **{f"search{seconds}": (seconds, "split") for seconds in SEARCHES},
    "merge": (3, ", ".join(f"search{seconds}" for seconds in SEARCHES)),
}


def charged_cpu_seconds(centre):
    """A job has a row for each size that it has had. None until all have been recorded as ended."""
    jobs = ",".join(map(str, centre.submitted()))
    rows = [line.split("|") for line in centre.run(
        "sacct", "-nXDP", "-j", jobs, "-o", "jobidraw,end,cputimeraw,state").splitlines()]
    ended = {int(job) for job, end, _, state in rows if end != "Unknown" and state != "RESIZING"}
    return ended == set(centre.submitted()) and sum(int(row[2]) for row in rows) / THREADS


def test_a_workflow_with_a_long_tail_costs_what_was_foreseen(centre, centre_mount):
    mount = centre_mount
    files = {f"{name}.job": spec(f"sleep {seconds}", after=after, walltime="1m")
             for name, (seconds, after) in TASKS.items()}
    site = spec(provider="slurm", idle_timeout="2s")  # scaled down, as the tasks are
    for name, text in {**files, "hpc.site": site}.items():
        (mount.work / name).write_text(text)
    work = sum(seconds for seconds, _ in TASKS.values())
    foreseen = json.loads(mount.pilotfs(
        "simulate", "--json", "--cpus=2", "--memory=8000M", "--queue-wait=1s", "--startup=1s",
        *(f"--task-time={name}={seconds}s" for name, (seconds, _) in TASKS.items()),
        *files, "hpc.site").stdout)
    assert foreseen["cpu_hours_used"] * 3600 == pytest.approx(work)

    mount.shell("cp hpc.site $Q/sites/; cp *.job $Q/jobs/")
    assert mount.wait(timeout=200) == "done"
    until(lambda: not centre.squeue(), "idle blocks to go", timeout=200)
    share = work / until(lambda: charged_cpu_seconds(centre), "the accounts")
    assert share == pytest.approx(work / 3600 / foreseen["cpu_hours_paid"], abs=0.15)
    assert share == pytest.approx(work / 3600 / mount.status["cpu_hours_paid"], abs=0.15)
