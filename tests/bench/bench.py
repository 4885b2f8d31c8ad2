"""Prints each performance target beside xargs and whichever other schedulers are installed.

Every figure comes from a run of its own under `isolate`. A target that is missed is marked, and is
no failure: the exit status is 1 only if a measurement could not be made.
"""
import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SLOTS = 8
HEARTBEAT_SECONDS = 15  # with the default worker_timeout
CPUS = len(os.sched_getaffinity(0))
FIGURE = re.compile(r"(?m)^(\w+) (-?\d\S*)$")  # some peers print warnings among them


def installed_peers():
    """The command of each scheduler's driver, by name."""
    peers = {}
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
    def __init__(self, scale, repeats, peers):
        self.scale, self.repeats = scale, repeats
        self.peers = peers
        self.drivers = {"pilotfs": [sys.executable, HERE / "own.py"],
                        "commands": [sys.executable, HERE / "commands.py"],
                        "xargs": [sys.executable, HERE / "peer_pipe.py", "xargs"],
                        "posix_spawn": ["bench-spawn"], **self.peers}
        self.tasks = self.size(3000)

    def size(self, full, least=20):
        return max(least, round(full * self.scale))

    def run_once(self, driver, *arguments):
        command = [HERE / "isolate", Path(os.environ["PILOTFS_BUILD"]) / "bench-scratch",
                   *self.drivers[driver], *map(str, arguments)]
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


def cpu_ticks():
    """Those that a hypervisor withheld from this machine, and those that it used."""
    user, nice, system, _, _, irq, softirq, stolen = map(
        int, Path("/proc/stat").read_text().split()[1:9])
    return stolen, user + nice + system + irq + softirq


def show_theft(before):
    stolen, used = (now - then for now, then in zip(cpu_ticks(), before))
    if stolen > used / 20:
        show("(withheld by the hypervisor)", 100 * stolen / (stolen + used), "% of the CPU time")


def show(label, value, unit, verdict=""):
    figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    print(f"  {label:<32}{figure:>10} {unit:<12}{verdict}".rstrip(), flush=True)


def at_least(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value >= limit else 'MISSED'}: at least {limit}")


def at_most(label, value, unit, limit):
    show(label, value, unit, f"{'met' if value <= limit else 'MISSED'}: at most {limit}")


def throughput(bench):
    """An array of /bin/true on 8 slots"""
    ratio = bench.compare("tasks/s", "throughput", bench.tasks, SLOTS)
    show("bare posix_spawn", bench.run(("posix_spawn", bench.tasks))[0]["throughput"], "tasks/s")
    at_least("pilotfs / xargs", ratio, "times", 1.2)


def default(bench):
    """The same with one slot a cpu, as the site `local` has"""
    bench.rate_beside_xargs(1.2, "throughput", bench.tasks, CPUS, slots=CPUS)


def tcp(bench):
    """The same on 8 slots over the encrypted TCP link"""
    bench.rate_beside_xargs(1.0, "tcp", bench.tasks, SLOTS)


def files(bench):
    """10,000 separate files, from the first cp to the last result"""
    bench.rate_beside_xargs(0.6, "files", bench.size(10000), SLOTS)


def accept(bench):
    """Accepting 10,000 files, held"""
    found, = bench.run(("pilotfs", "accept", bench.size(10000)))
    show("cp into pilotfs", found["seconds"], "s")
    show("cp into a plain folder", found["plain_seconds"], "s")
    at_most("pilotfs / plain", found["seconds"] / found["plain_seconds"], "times", 8)


def roundtrip(bench):
    """From submitting one task to its result, on a warm worker"""
    at_most("pilotfs / xargs", bench.compare("ms", "roundtrip", bench.size(200)), "times", 1.5)


def busy(bench):
    """64 slots of sleep 0.1"""
    ratio = bench.compare("of the time", "utilisation", bench.size(1920, 64), 64, 0.1)
    at_least("pilotfs / xargs", ratio, "times", 1.0)


def cpu(bench):
    """The mount's own CPU time for an array task"""
    own, spawn = bench.run(("pilotfs", "cpu", bench.tasks, SLOTS), ("posix_spawn", bench.tasks))
    show("the mount", own["cpu_us"], "us")
    show("a bare posix_spawn", spawn["cpu_us"], "us")
    at_most("mount / spawn", own["cpu_us"] / spawn["cpu_us"], "times", 0.1)


def array(bench):
    """10,000,000 queued array tasks"""
    found = bench.run_once("pilotfs", "array", bench.size(10_000_000))
    at_most("the mount, resident", found["resident_mb"], "MB", 30)


def queued(bench):
    """Memory for each of 20,000 queued tasks, submitted one by one"""
    tasks = bench.size(20000)
    show("pilotfs", bench.run_once("pilotfs", "queued", tasks)["queued"], "bytes")
    bench.show_peers("bytes", "queued", tasks, without=("GNU parallel", "task-spooler"))


def queue(bench):
    """1,000,000 separate queued jobs, beside 1,000"""
    many, probes = bench.size(1_000_000, 200), bench.size(500)
    small, = bench.run(("pilotfs", "queue", bench.size(1000), probes))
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
    found = bench.rate_beside_xargs(10, "workers", bench.size(5000), bench.size(100_000))
    show("cat status meanwhile", found["status_ms"], "ms")
    at_most("  the slowest", found["slowest_status_ms"], "ms", 100)


def idle(bench):
    """Idle for one heartbeat's 15 s, with a worker connected and a task that fits nowhere"""
    seconds = bench.size(HEARTBEAT_SECONDS, 1)
    found = bench.run_once("pilotfs", "idle", seconds)
    show("pilotfs", found["idle"], "% of a core")
    bench.show_peers("% of a core", "idle", seconds, without=("GNU parallel",))
    # Each end sends a heartbeat and takes one, and the lease on the state is renewed three times.
    # Twice that allows for preemption, and not for a poll each second.
    at_most("mount and worker woke", found["wakeups"], "times", 14)


def output(bench):
    """Capturing 1 GiB of output from a task that writes as fast as it may"""
    mib = bench.size(1024, 4)
    found, quarter = bench.run(("pilotfs", "output", mib), ("pilotfs", "output", mib // 4))
    show("pilotfs", found["mib_per_s"], "MiB/s")
    show("to a plain file", found["plain_mib_per_s"], "MiB/s")
    at_least("pilotfs / plain", found["mib_per_s"] / found["plain_mib_per_s"], "times", 0.333)
    show("peak memory, mount and worker", found["peak_mb"], "MB")
    at_most("  / with a quarter of it", found["peak_mb"] / quarter["peak_mb"], "times", 1.25)


def has_slurm():
    found = shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin")
    if not found:
        print("  not measured: `make test-clusters` installs Slurm")
    return found


def slurm(bench):
    """200 tasks on a private Slurm of 10 nodes"""
    if not has_slurm():
        return
    found = bench.run_once("pilotfs", "slurm", bench.size(200, 4))
    show("one sbatch a task", found["plain_seconds"], "s")
    show("pilotfs", found["seconds"], "s")


def commands(bench):
    """pilotfs's sbatch and squeue beside that Slurm's: 10,000 held jobs, and 1,000 short scripts"""
    if not has_slurm():
        return
    found = {**bench.run_once("commands", "held", bench.size(10000)),
             **bench.run_once("commands", "scripts", bench.size(1000, 4))}
    for label, name, unit, limit in (("an sbatch", "sbatch_ms", "ms", 2),
                                     ("a squeue of all", "squeue_ms", "ms", 2),
                                     ("the scripts", "seconds", "s", 10)):
        show(f"{label}, Slurm", found[f"plain_{name}"], unit)
        show(f"{label}, pilotfs", found[name], unit)
        at_least("Slurm / pilotfs", found[f"plain_{name}"] / found[name], "times", limit)


def planner(bench):
    """What the planner pays, and its makespan over one sbatch a task, in virtual time"""
    folder = os.environ.get("WORKFLOWS")
    if not folder:
        print("  recorded workflows are not measured: WORKFLOWS=DIR names their folder", flush=True)
    subprocess.run([sys.executable, HERE / "planner.py", f"--largest={bench.size(100_000, 10)}",
                    *filter(None, [folder])], check=True)


ROWS = {row.__name__: row for row in (throughput, default, tcp, files, accept, roundtrip, busy, cpu,
                                      array, queued, queue, workers, idle, output, slurm, commands,
                                      planner)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=3, help="runs that a median is taken of")
    parser.add_argument("--no-peers", action="store_true", help="compare with xargs alone")
    options = parser.parse_args()
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name}, only: {' '.join(ROWS)}")
    bench = Bench(options.scale, options.repeats, {} if options.no_peers else installed_peers())
    status = 0
    disk = subprocess.check_output(["findmnt", "-fno", "FSTYPE", "-T", os.environ["PILOTFS_BUILD"]],
                                   text=True).strip()
    print(f"{CPUS} cpus, Linux {os.uname().release}, state and plain files on {disk}, "
          f"sizes times {options.scale:g}\n"
          f"Medians of {options.repeats}; one run of other schedulers, long queues, idle and slurm")
    for name in options.rows or ROWS:
        print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
        before = cpu_ticks()
        try:
            ROWS[name](bench)
            show_theft(before)
        except subprocess.CalledProcessError as failure:
            print(f"  FAILED: {failure}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
