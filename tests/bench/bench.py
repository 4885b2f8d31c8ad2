"""Prints each performance target beside xargs and whichever other schedulers are installed.

Every figure comes from a run of its own under `isolate`. A target that is missed is marked, and is
no failure: the exit status is 1 only if a measurement could not be made.
"""
import argparse
import functools
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SLOTS = 8
FIGURE = re.compile(r"(?m)^(\w+) (-?\d\S*)$")  # some peers print warnings among them


def installed_peers():
    """The command of each scheduler's driver, by name."""
    peers = {"xargs": [sys.executable, HERE / "peer_pipe.py", "xargs"]}
    if shutil.which("parallel"):
        peers["GNU parallel"] = [sys.executable, HERE / "peer_pipe.py", "parallel"]
    if shutil.which("tsp"):
        peers["task-spooler"] = [sys.executable, HERE / "peer_tsp.py"]
    if os.environ.get("PEERS"):
        folder = Path(os.environ["PEERS"])
        peers["Work Queue"] = [folder / "workqueue-manager"]
        peers["TaskVine"] = [folder / "taskvine-manager"]
        peers["Parsl"] = [folder / "env/bin/python", HERE / "peer_parsl.py"]
        peers["Dask"] = [folder / "env/bin/python", HERE / "peer_dask.py"]
    return peers


class Bench:
    def __init__(self, scale, repeats):
        self.scale, self.repeats = scale, repeats
        self.peers = installed_peers()
        self.drivers = {"pilotfs": [sys.executable, HERE / "own.py"],
                        "posix_spawn": ["bench-spawn"], **self.peers}
        self.tasks = self.size(5000)

    def size(self, full, least=20):
        return max(least, round(full * self.scale))

    def run_once(self, driver, *arguments):
        command = [HERE / "isolate", Path(os.environ["PILOTFS_BUILD"]) / "bench-scratch",
                   *self.drivers[driver], *map(str, arguments)]
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return {name: float(value) for name, value in FIGURE.findall(said)}

    @functools.cache
    def run(self, driver, *arguments):
        """The median of each figure."""
        runs = [self.run_once(driver, *arguments) for _ in range(self.repeats)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}

    def rate_of(self, driver):
        return self.run(driver, "throughput", self.tasks, SLOTS)["throughput"]

    def compare(self, unit, name, *arguments, without=()):
        """Shows one measurement of every scheduler, and gives them by name."""
        found = {}
        for driver in ["pilotfs", *self.peers]:
            if driver not in without:
                found[driver] = self.run(driver, name, *arguments)[name]
                show(driver, found[driver], unit)
        return found


def show(label, value, unit, verdict=""):
    figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    print(f"  {label:<32}{figure:>10} {unit:<12}{verdict}".rstrip(), flush=True)


def at_least(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value >= limit else 'MISSED'}: at least {limit}")


def at_most(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value <= limit else 'MISSED'}: at most {limit}")


def rate_beside_xargs(bench, rate, limit):
    show("pilotfs", rate, "tasks/s")
    show("xargs", bench.rate_of("xargs"), "tasks/s")
    at_least("pilotfs / xargs", rate / bench.rate_of("xargs"), "times", limit)


def throughput(bench):
    """An array of /bin/true on 8 slots"""
    rates = bench.compare("tasks/s", "throughput", bench.tasks, SLOTS)
    show("bare posix_spawn", bench.run("posix_spawn", bench.tasks)["throughput"], "tasks/s")
    at_least("pilotfs / xargs", rates["pilotfs"] / rates["xargs"], "times", 1.2)


def tcp(bench):
    """The same over the encrypted TCP link"""
    rate_beside_xargs(bench, bench.run("pilotfs", "tcp", bench.tasks, SLOTS)["throughput"], 1.0)


def files(bench):
    """10,000 separate files, from the first cp to the last result"""
    found = bench.run("pilotfs", "files", bench.size(10000), SLOTS)
    rate_beside_xargs(bench, found["throughput"], 0.6)


def accept(bench):
    """Accepting 10,000 files, held"""
    found = bench.run("pilotfs", "accept", bench.size(10000))
    show("cp into pilotfs", found["seconds"], "s")
    show("cp into a plain folder", found["plain_seconds"], "s")
    at_most("pilotfs / plain", found["seconds"] / found["plain_seconds"], "times", 8)


def roundtrip(bench):
    """From submitting one task to its result, on a warm worker"""
    ms = bench.compare("ms", "roundtrip", bench.size(500))
    at_most("pilotfs / xargs", ms["pilotfs"] / ms["xargs"], "times", 1.5)


def busy(bench):
    """64 slots of sleep 0.1"""
    shares = bench.compare("of the time", "utilisation", bench.size(3200, 64), 64, 0.1)
    at_least("pilotfs / xargs", shares["pilotfs"] / shares["xargs"], "times", 1.0)


def cpu(bench):
    """The mount's own CPU time for an array task"""
    own = bench.run("pilotfs", "cpu", bench.tasks, SLOTS)["cpu_us"]
    spawn = bench.run("posix_spawn", bench.tasks)["cpu_us"]
    show("the mount", own, "us")
    show("a bare posix_spawn", spawn, "us")
    at_most("mount / spawn", own / spawn, "times", 0.1)


def array(bench):
    """10,000,000 queued array tasks"""
    found = bench.run_once("pilotfs", "array", bench.size(10_000_000))
    at_most("the mount, resident", found["resident_mb"], "MB", 30)


def queued(bench):
    """Memory for each of 20,000 queued tasks, submitted one by one"""
    bench.compare("bytes", "queued", bench.size(20000),
                  without=("xargs", "GNU parallel", "task-spooler"))


def queue(bench):
    """1,000,000 separate queued jobs, beside 1,000"""
    many, probes = bench.size(1_000_000, 200), bench.size(500)
    small = bench.run("pilotfs", "queue", bench.size(1000), probes)
    tenth, big = (bench.run_once("pilotfs", "queue", n, probes) for n in (many // 10, many))
    at_most("memory a job", big["bytes"], "bytes", 400)
    for label, name, unit in (("a match", "match_us", "us of CPU"),
                              ("a submission", "submit_us", "us"),
                              ("cat status", "status_ms", "ms")):
        show(label, big[name], unit)
        at_most("  / with 1,000", big[name] / small[name], "times", 1.5)
    show("a remount", big["remount_s"], "s")
    at_most("  / with a tenth of the jobs", big["remount_s"] / tenth["remount_s"], "times", 10)


def workers(bench):
    """5,000 workers on real sockets, which answer at once"""
    found = bench.run("pilotfs", "workers", bench.size(5000), bench.size(300_000))
    rate_beside_xargs(bench, found["throughput"], 10)
    show("slowest cat status meanwhile", found["slowest_status_ms"], "ms")


def idle(bench):
    """Idle, with a worker connected and a task that fits nowhere"""
    bench.compare("% of a core", "idle", bench.size(20, 1), without=("xargs", "GNU parallel"))


def output(bench):
    """Capturing 1 GiB of output"""
    found = bench.run("pilotfs", "output", bench.size(1024, 4))
    show("pilotfs", found["mib_per_s"], "MiB/s")
    show("to a plain file", found["plain_mib_per_s"], "MiB/s")
    at_least("pilotfs / plain", found["mib_per_s"] / found["plain_mib_per_s"], "times", 0.333)
    show("peak memory, mount and worker", found["peak_mb"], "MB")


def slurm(bench):
    """200 tasks on a private Slurm of 10 nodes"""
    if not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        print("  not measured: `make test-clusters` installs Slurm")
        return
    found = bench.run_once("pilotfs", "slurm", bench.size(200, 4))
    show("one sbatch a task", found["plain_seconds"], "s")
    show("pilotfs", found["seconds"], "s")


ROWS = {row.__name__: row for row in (throughput, tcp, files, accept, roundtrip, busy, cpu, array,
                                      queued, queue, workers, idle, output, slurm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=3, help="runs that a median is taken of")
    options = parser.parse_args()
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name}, only: {' '.join(ROWS)}")
    bench, status = Bench(options.scale, options.repeats), 0
    print(f"{len(os.sched_getaffinity(0))} cpus, Linux {os.uname().release}, "
          f"sizes times {options.scale:g}, median of {options.repeats}")
    for name in options.rows or ROWS:
        print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
        try:
            ROWS[name](bench)
        except subprocess.CalledProcessError as failure:
            print(f"  FAILED: {failure}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
