"""Prints each performance target beside xargs and whichever other schedulers are installed.

Every figure comes from a run of its own under `isolate`. A target that is missed is marked, and is
no failure: the exit status is 1 only if a measurement could not be made.
"""
import argparse
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from rows import CPUS, HERE, SLOTS, Bench, at_least, at_most, has_slurm, show

HEARTBEAT_SECONDS = 15  # with the default worker_timeout

# Each is a file here with rows of its own, whose main program makes their measurements.
TOPICS = """
    slow_disk
    commands
    shapes
    distance
    forms
    tree
    resident
""".split()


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


def cpu_ticks():
    """Those that a hypervisor withheld from this machine, and those that it used."""
    user, nice, system, _, _, irq, softirq, stolen = map(
        int, Path("/proc/stat").read_text().split()[1:9])
    return stolen, user + nice + system + irq + softirq


def show_theft(before):
    stolen, used = (now - then for now, then in zip(cpu_ticks(), before))
    if stolen > used / 20:
        show("(withheld by the hypervisor)", 100 * stolen / (stolen + used), "% of the CPU time")


def throughput(bench):
    """An array of /bin/true on 8 slots"""
    ratio = bench.compare("tasks/s", "throughput", bench.tasks, SLOTS)
    show("bare posix_spawn", bench.run(("posix_spawn", bench.tasks))[0]["throughput"], "tasks/s")
    at_least("pilotfs / xargs", ratio, "times", 1.2)


def default(bench):
    """The same with one slot a cpu, as the site `local` has"""
    bench.rate_beside_xargs(1.3, "throughput", bench.tasks, CPUS, slots=CPUS)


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
    at_most("pilotfs / xargs", bench.compare("ms", "roundtrip", bench.size(200)), "times", 1.3)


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
    found = bench.rate_beside_xargs(40, "workers", bench.size(5000), bench.size(100_000))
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
    show("  with a sync at its end", found["synced_mib_per_s"], "MiB/s")
    at_least("pilotfs / plain", found["mib_per_s"] / found["plain_mib_per_s"], "times", 0.333)
    show("peak memory, mount and worker", found["peak_mb"], "MB")
    at_most("  / with a quarter of it", found["peak_mb"] / quarter["peak_mb"], "times", 1.25)


def slurm(bench):
    """200 tasks on a private Slurm of 10 nodes"""
    if not has_slurm():
        return
    found = bench.run_once("pilotfs", "slurm", bench.size(200, 4))
    show("one sbatch a task", found["plain_seconds"], "s")
    show("pilotfs", found["seconds"], "s")


def planner(bench):
    """What the planner pays, and its makespan over one sbatch a task, in virtual time"""
    folder = os.environ.get("WORKFLOWS")
    if not folder:
        print("  recorded workflows are not measured: WORKFLOWS=DIR names their folder", flush=True)
    subprocess.run([sys.executable, HERE / "planner.py", f"--largest={bench.size(100_000, 10)}",
                    *filter(None, [folder])], check=True)


def topic_rows():
    """Their measurements use the tests' modules, as they do under `isolate`."""
    sys.path += [str(HERE.parent), str(HERE.parent / "clusters")]
    return [row for topic in TOPICS for row in importlib.import_module(topic).ROWS]


ROWS = {row.__name__: row for row in (throughput, default, tcp, files, accept, roundtrip, busy, cpu,
                                      array, queued, queue, workers, idle, output, slurm,
                                      *topic_rows(), planner)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=3, help="runs that a median is taken of")
    parser.add_argument("--no-peers", action="store_true", help="compare with xargs alone")
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    options = parser.parse_args()
    if options.list:
        print(*ROWS)
        return 0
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
