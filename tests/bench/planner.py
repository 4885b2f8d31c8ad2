"""What the default planner pays, and how long it takes beside one sbatch a task.

Every figure is from `pilotfs simulate`, so it is the same on any machine. A target that is missed
is marked, and is no failure.
"""
import argparse
import functools
import heapq
import json
import math
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

if __package__:
    from . import workflows
else:
    import workflows

WAIT, WAIT_PER_HOUR, STARTUP, NODE_CPUS = 600, 300, 10, 128
SITE = "provider = slurm\nmax_time = 48h\n"
SITE_CPUS = 20 * NODE_CPUS  # by the default max_blocks and max_nodes
ARRAY_SIZES, ARRAY_MEDIANS = (10, 1000, 100_000), {"5s": 5, "5m": 300, "1h": 3600}

# The cpu-hours, with and without walltimes, that the older planner paid, which asked only for whole
# nodes. On a queue that gives nothing else, they are the most that may be paid.
WHOLE_NODES_BEFORE = {
    "1000genome": (73.2, 73.2),
    "atacseq": (37.9, 37.9),
    "blast": (69.3, 69.3),
    "montage": (39.8, 39.8),
    "soykb": (1385.7, 1385.7),
    "scatter": (147.7, 96.3),
    "samples": (176.9, 142.2),
    "mosaic": (45.6, 45.6),
    "tail": (797.8, 797.8),
    "rounds": (134.9, 134.9),
    "tangle": (65.8, 65.8),
    "10 of 5s": (5.3,),
    "10 of 5m": (46.3,),
    "10 of 1h": (505.2,),
    "1,000 of 5s": (47.9,),
    "1,000 of 5m": (694.8,),
    "1,000 of 1h": (7930.4,),
    "100,000 of 5s": (331.1,),
    "100,000 of 5m": (14422.2,),
    "100,000 of 1h": (186453.0,),
}


class Row(NamedTuple):
    name: str
    has_walltimes: bool
    work: float  # cpu-hours
    paid: float
    makespan: float  # over that of one sbatch a task

    @property
    def share(self):
        return self.work / self.paid


class Target(NamedTuple):
    label: str
    value: float
    limit: float
    is_least: bool

    @property
    def is_met(self):
        return self.value >= self.limit if self.is_least else self.value <= self.limit

    def __str__(self):
        return (f"{self.label}: {self.value:.3f}, {'met' if self.is_met else 'MISSED'}: "
                f"at {'least' if self.is_least else 'most'} {self.limit:g}")


def simulate(files, *options):
    pilotfs = Path(os.environ.get("PILOTFS_BUILD", "build"), "pilotfs").resolve()
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        return json.loads(subprocess.check_output(
            [pilotfs, "simulate", "--json", *options, *files], cwd=folder))


def on_cluster(jobs, *options):
    """The cpu-hours that are paid, and the makespan."""
    found = simulate({**jobs, "hpc.site": SITE}, f"--cpus={NODE_CPUS}", f"--queue-wait={WAIT}s",
                     f"--wait-per-hour={WAIT_PER_HOUR}s", f"--startup={STARTUP}s", *options)
    return sum(block["cpus"] * (block["ended"] - block["started"]) for block in found["blocks"]
               if block["started"] is not None) / 3600, found["makespan"]


def sbatch_wait(minutes):
    return WAIT + WAIT_PER_HOUR * minutes / 60


def workflow_row(name, tasks, has_walltimes, *options):
    """Each task is a job. A kind's walltime is twice its longest task, and at least 10 minutes."""
    minutes = {}
    for task in tasks:
        minutes[task.kind] = max(minutes.get(task.kind, 10), math.ceil(task.seconds / 30))

    @functools.cache
    def sbatch_end(number):
        """It is submitted when its parents end, and any number may run at once."""
        task = tasks[number]
        return (max(map(sbatch_end, task.parents), default=0) + sbatch_wait(minutes[task.kind])
                + STARTUP + task.seconds)

    jobs = {f"t{number}.job": f"command = {task.kind} {number}\ncpus = {task.cpus}\n"
                              f"after = {', '.join(f't{parent}' for parent in task.parents)}\n"
                              + has_walltimes * f"walltime = {minutes[task.kind]}m\n"
            for number, task in enumerate(tasks)}
    paid, makespan = on_cluster(jobs, *options, *(
        f"--task-time=t{number}={round(task.seconds * 1000)}ms"
        for number, task in enumerate(tasks)))
    return Row(name, has_walltimes, sum(task.seconds * task.cpus for task in tasks) / 3600, paid,
               makespan / max(map(sbatch_end, range(len(tasks)))))


def workflow_rows(named, *options):
    return [workflow_row(name, tasks, has_walltimes, *options)
            for name, tasks in named.items() for has_walltimes in (True, False)]


def array_row(size, median_name, *options):
    """sbatch queues every task at once, and runs them in order on the cpus that the site allows."""
    median = ARRAY_MEDIANS[median_name]
    job = f"command = task\narray = 1-{size}\n"
    task_time = f"--task-time={median}s~1..{8 * median}s"
    attempts = simulate({"a.job": job}, "--attempts", f"--cpus={SITE_CPUS}", task_time)["attempts"]
    lengths = [each["ended"] - each["started"]
               for each in sorted(attempts, key=lambda each: each["task"])]
    walltime = math.ceil(2 * max(lengths))
    free_at = [sbatch_wait(walltime / 60)] * SITE_CPUS
    for length in lengths:
        heapq.heapreplace(free_at, free_at[0] + STARTUP + length)
    paid, makespan = on_cluster({"a.job": f"{job}walltime = {walltime}s\n"}, task_time, *options)
    return Row(f"{size:,} of {median_name}", True, sum(lengths) / 3600, paid,
               makespan / max(free_at))


def array_rows(largest, *options):
    return [array_row(size, median, *options)
            for size in ARRAY_SIZES if size <= largest for median in ARRAY_MEDIANS]


def workflow_targets(rows):
    def of(field, has_walltimes):
        return [getattr(row, field) for row in rows if row.has_walltimes == has_walltimes]
    median = statistics.median
    return [
        Target("With walltimes, median share in tasks", median(of("share", True)), 0.9, True),
        Target("With walltimes, least share in tasks", min(of("share", True)), 0.65, True),
        Target("With walltimes, median makespan", median(of("makespan", True)), 0.6, False),
        Target("With walltimes, worst makespan", max(of("makespan", True)), 1.25, False),
        Target("Without, median share in tasks", median(of("share", False)), 0.75, True),
        Target("Without, median makespan", median(of("makespan", False)), 1, False),
        Target("Without, worst makespan", max(of("makespan", False)), 3, False),
    ]


def array_targets(rows):
    return [
        Target("Least share in tasks, over a cpu-hour of work",
               min(row.share for row in rows if row.work > 1), 0.9, True),
        Target("Worst makespan", max(row.makespan for row in rows), 1.25, False),
    ]


def whole_node_ratio(row):
    before = WHOLE_NODES_BEFORE.get(row.name)
    return before and round(row.paid, 1) / before[not row.has_walltimes]


def whole_node_targets(rows):
    ratios = [ratio for ratio in map(whole_node_ratio, rows) if ratio]
    if not ratios:
        return []
    return [Target("Whole nodes, most paid over the older planner", max(ratios), 1, False)]


def table(rows, whole_rows):
    """In Markdown, as docs/simulate.md has it."""
    return ("| Workload | Walltimes | Work, cpu-hours | In tasks | Makespan | Whole nodes: in tasks"
            " | Makespan |\n|---|---|---:|---:|---:|---:|---:|\n") + "".join(
        f"| {row.name} | {'yes' if row.has_walltimes else 'no'} | {row.work:,.2f} | {row.share:.0%}"
        f" | {row.makespan:.2f} | {whole.share:.0%} | {whole.makespan:.2f} |\n"
        for row, whole in zip(rows, whole_rows))


def show(title, rows_of, targets_of):
    rows, whole_rows = rows_of(), rows_of("--whole-nodes")
    print(f"\n{title}\n\n{table(rows, whole_rows)}", *targets_of(rows),
          *whole_node_targets(whole_rows), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of recorded workflows")
    parser.add_argument("--only", choices=("recorded", "generated", "arrays"))
    parser.add_argument("--largest", type=int, default=max(ARRAY_SIZES), help="array to run")
    options = parser.parse_args()
    recorded = workflows.recorded(options.folder) if options.folder else {}
    if not recorded and (options.folder or options.only == "recorded"):
        parser.error("recorded workflows need a folder that holds NAME.tsv for each")
    if recorded and options.only in (None, "recorded"):
        show("Recorded workflows", functools.partial(workflow_rows, recorded), workflow_targets)
    if options.only in (None, "generated"):
        show("Generated workflows", functools.partial(workflow_rows, workflows.generated()),
             workflow_targets)
    if options.only in (None, "arrays"):
        show("Arrays", functools.partial(array_rows, options.largest), array_targets)


if __name__ == "__main__":
    main()
