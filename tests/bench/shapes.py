"""What the mount pays for queues of many shapes, long chains and many sites."""
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import measure
from harness import until
from own import TRUE_JOB, Pilotfs
from rows import CPUS, at_most, show

COPIED_AT_ONCE = 50000  # names in one command line


def files_write(texts):
    folder = Path(tempfile.mkdtemp())
    names = []
    for i, text in enumerate(texts):
        names.append(f"j{i}.job")
        (folder / names[-1]).write_text(TRUE_JOB + text)
    return folder, names


def files_copy(mount, folder, names):
    for first in range(0, len(names), COPIED_AT_ONCE):
        subprocess.run(["cp", *names[first:first + COPIED_AT_ONCE], mount.jobs], cwd=folder,
                       check=True)


def tasks_in(mount, state):
    return mount.status()["tasks"][state]


def cpu_us_a_task(Peer, texts, tasks, probes):
    """Queues the jobs on a paused site, and then lets at least `probes` of their tasks run."""
    mount = Peer(CPUS)
    mount.once()
    ctl = mount.root / "sites/bench/ctl"
    ctl.write_text("pause\n")
    files_copy(mount, *files_write(texts))
    until(lambda: tasks_in(mount, "queued") == tasks, "a full queue")
    ctl.write_text("resume\n")
    until(lambda: tasks_in(mount, "done") > 1, "a first result")
    first, before = tasks_in(mount, "done"), measure.cpu_seconds(mount.pid)
    while tasks_in(mount, "done") < min(first + probes, tasks // 2):
        time.sleep(0.1)
    used, done = measure.cpu_seconds(mount.pid) - before, tasks_in(mount, "done") - first
    subprocess.run(["pilotfs", "unmount", "--cancel", mount.root], check=True)
    return 1e6 * used / max(done, 1)


def jobs(Peer, n, probes):
    """Microseconds a task. The jobs that fit nowhere are at the front of the queue."""
    alike = ["memory = 100M\nwalltime = 1h\n"] * n
    misfits = [f"memory = {10_000_000 + i}M\nwalltime = 2h\n" for i in range(n * 2 // 5)]
    queues = {"one": alike,
              "memory": [f"memory = {100_000 + i}K\nwalltime = 1h\n" for i in range(n)],
              "walltime": [f"memory = 100M\nwalltime = {3600 + i}s\n" for i in range(n)],
              "misfits": misfits + alike}
    return {name: cpu_us_a_task(Peer, texts, len(texts), probes) for name, texts in queues.items()}


def table(Peer, n, probes):
    """The same for the rows of one table."""
    found = {}
    for name, step in (("one", 0), ("memory", 1)):
        path = Path(f"{name}.csv").resolve()
        path.write_text("id,need\n" + "".join(f"{i},{100_000 + step * i}K\n" for i in range(n)))
        found[name] = cpu_us_a_task(Peer, [f"each_row = {path}\nmemory = {{need}}\n"], n, probes)
    return found


def chain(Peer, n):
    """The mount's microseconds a job, to take a chain that waits for its held head, three times."""
    mount = Peer(0)
    folder, names = files_write(["hold = yes\n", *(f"after = j{i}\n" for i in range(n - 1))])
    found = {}
    for name in ("first", "again", "sorted"):
        before = measure.cpu_seconds(mount.pid)
        files_copy(mount, folder, sorted(names) if name == "sorted" else names)
        mount.await_jobs("waiting", n - 1)
        found[name] = 1e6 * (measure.cpu_seconds(mount.pid) - before) / n
    return found


def sites(Peer, count, n, seconds):
    """Each job has its own memory and names one site. No worker ever joins."""
    mount = Peer(0)
    for i in range(count):
        (mount.root / f"sites/s{i}.site").write_text("provider = passive\n")
    each = itertools.cycle(range(count))
    files = files_write(f"memory = {100 + i}M\nsite = s{next(each)}\n" for i in range(n))
    before = measure.cpu_seconds(mount.pid)
    files_copy(mount, *files)
    mount.await_jobs("queued", n)
    time.sleep(seconds)  # for the planner's last pass
    filled = measure.cpu_seconds(mount.pid)
    return {"job_us": 1e6 * (filled - before) / n,
            "idle": 100 * mount.cpu_seconds_of(time.sleep, seconds) / seconds}


def shapes(bench):
    """The mount's CPU time a task, with 50,000 queued that each have needs of their own"""
    sizes = bench.size(50000, 40), bench.size(5000, 10)
    for measurement, labels in (("jobs", {"memory": "each its own memory",
                                          "walltime": "each its own walltime",
                                          "misfits": "behind 20,000 that fit nowhere"}),
                                ("table", {"memory": "each its own memory"})):
        found = bench.run_once("shapes", measurement, *sizes)
        show(f"{measurement}, all alike", found["one"], "us")
        for name, label in labels.items():
            at_most(label, found[name] / found["one"], "times", 1.5)


def chains(bench):
    """The mount's CPU time a job, to copy a chain of 2,000 and of 20,000, and to copy it again"""
    short, long = (bench.run_once("shapes", "chain", bench.size(n)) for n in (2000, 20000))
    for name, label in (("first", "first"), ("again", "again"), ("sorted", "again, by name")):
        show(f"{label}, short", short[name], "us")
        at_most(f"{label}, long / short", long[name] / short[name], "times", 1.5)


def many_sites(bench):
    """10 sites with 2,000 shapes, and 100 with 20,000: the mount's CPU time a job, and when idle"""
    seconds = bench.size(30, 1) / 10
    sizes = [(bench.size(count, 2), bench.size(200 * count)) for count in (10, 100)]
    few, many = (bench.run_once("shapes", "sites", *size, seconds) for size in sizes)
    show("a job, few", few["job_us"], "us")
    at_most("many / few", many["job_us"] / few["job_us"], "times", 1.5)
    at_most("idle, many", many["idle"], "% of a core", 0.1)


ROWS = (shapes, chains, many_sites)

if __name__ == "__main__":
    measure.main(Pilotfs, jobs, table, chain, sites)
