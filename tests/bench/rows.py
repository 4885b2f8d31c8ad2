"""What every row of the benchmark is made with: running measurements, and showing figures."""
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SLOTS = 8
CPUS = len(os.sched_getaffinity(0))
FIGURE = re.compile(r"(?m)^(\w+) (-?\d\S*)$")  # some peers print warnings among them


class Bench:
    def __init__(self, scale, repeats, peers):
        self.scale, self.repeats = scale, repeats
        self.peers = peers
        self.drivers = {"pilotfs": [sys.executable, HERE / "own.py"],
                        "xargs": [sys.executable, HERE / "peer_pipe.py", "xargs"],
                        "posix_spawn": ["bench-spawn"], **self.peers}
        self.tasks = self.size(3000)

    def size(self, full, least=20):
        return max(least, round(full * self.scale))

    def run_once(self, driver, *arguments):
        """The figures of one measurement. A driver is a scheduler, or a topic's file here."""
        program = self.drivers.get(driver, [sys.executable, HERE / f"{driver}.py"])
        command = [HERE / "isolate", Path(os.environ["PILOTFS_BUILD"]) / "bench-scratch",
                   *program, *map(str, arguments)]
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return {name: float(value) for name, value in FIGURE.findall(said)}

    def run(self, *measurements):
        """The median of each figure of each. They take turns, so that all meet the same noise."""
        rounds = [[self.run_once(*each) for each in measurements] for _ in range(self.repeats)]
        return [{name: statistics.median(run[name] for run in runs) for name in runs[0]}
                for runs in zip(*rounds)]

    def show_peers(self, unit, name, *arguments, without=()):
        """Shows one run of each of the other schedulers."""
        for driver in self.peers:
            if driver not in without:
                show(driver, self.run_once(driver, name, *arguments)[name], unit)

    def compare(self, unit, name, *arguments):
        """Shows one measurement of every scheduler, and gives pilotfs's over xargs's."""
        own, xargs = self.run(("pilotfs", name, *arguments), ("xargs", name, *arguments))
        show("pilotfs", own[name], unit)
        show("xargs", xargs[name], unit)
        self.show_peers(unit, name, *arguments)
        return own[name] / xargs[name]

    def rate_beside_xargs(self, limit, *measurement, slots=SLOTS):
        own, xargs = self.run(("pilotfs", *measurement), ("xargs", "throughput", self.tasks, slots))
        show("pilotfs", own["throughput"], "tasks/s")
        show("xargs", xargs["throughput"], "tasks/s")
        at_least("pilotfs / xargs", own["throughput"] / xargs["throughput"], "times", limit)
        return own


def show(label, value, unit, verdict=""):
    figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    print(f"  {label:<32}{figure:>10} {unit:<12}{verdict}".rstrip(), flush=True)


def at_least(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value >= limit else 'MISSED'}: at least {limit}")


def at_most(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value <= limit else 'MISSED'}: at most {limit}")


def has_slurm():
    found = shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin")
    if not found:
        print("  not measured: `make test-clusters` installs Slurm")
    return found
