"""pilotfs as a peer, and the measurements that only it has. Its state is on the real disk."""
import itertools
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure
from harness import until
from measure import TRUE, task, timed
from servers import Slurm

DISK = Path(os.environ.get("DISK", "."))  # `isolate` sets it
TRUE_JOB = f"command = {TRUE[0]}\n"
WRITERS = 8  # that fill a long queue
PASSIVE = "provider = passive\nmax_blocks = 100000\nidle_timeout = 1h\n"


class Pilotfs:
    def __init__(self, slots, site=None):
        self.home = Path(tempfile.mkdtemp(dir=DISK))
        self.root = self.home / "q"
        self.jobs = self.root / "jobs"
        self.serial = itertools.count()
        self.mount()
        local = f"provider = local\ncpus_per_node = {slots}\nidle_timeout = 1h\n"
        (self.root / "sites/bench.site").write_text(site or (local if slots else PASSIVE))
        self.join = self.root / "sites/bench/join"
        until((self.root / "sites/bench").exists)

    def mount(self):
        task(["pilotfs", "mount", self.root, "--state", self.home / "state", "--no-local",
              "--listen", "127.0.0.1"])
        self.pid = self.status()["pid"]

    def unmount(self):
        task(["pilotfs", "unmount", self.root])

    def status(self, folder="."):
        return json.loads((self.root / folder / "status.json").read_text())

    def join_copy(self):
        until(self.join.read_text)
        (self.home / "join").write_text(self.join.read_text())
        return self.home / "join"

    def submit(self, text):
        """With bare system calls, since the round trip is timed through here."""
        name = f"{self.jobs}/j{next(self.serial)}"
        fd = os.open(name + ".job", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(fd, text.encode())
        os.close(fd)
        return name

    @staticmethod
    def wait(folder):
        fd = os.open(f"{folder}/wait", os.O_RDONLY)
        state = os.read(fd, 100)
        os.close(fd)
        assert state == b"done\n", f"{folder} ended {state}"

    def run(self, argv, n):
        self.wait(self.submit(f"command = {shlex.join(argv)}\narray = 1-{n}\n"))

    def once(self):
        self.wait(self.submit(TRUE_JOB))

    def enqueue(self, n):
        """No two commands are the same, so that no memory is saved by sharing them."""
        for _ in range(n):
            self.submit(f"command = {TRUE[0]} {next(self.serial)}\n")

    def await_jobs(self, state, n):
        """The kernel reports a file's last close only after `close` has returned."""
        until(lambda: self.status()["jobs"][state] == n, f"{n} {state} jobs")

    def unfit(self):
        self.submit(TRUE_JOB + "cpus = 1000\n")

    def cpu_seconds_of(self, function, *args):
        before = measure.cpu_seconds(self.pid)
        function(*args)
        return measure.cpu_seconds(self.pid) - before

    def status_ms(self):
        return 1000 * timed((self.root / "status").read_bytes)


class Load:
    """Workers that answer each task at once, up to a number of tasks."""

    def __init__(self, mount, workers, cpus, tasks):
        self.process = subprocess.Popen(
            ["bench-load", mount.join_copy(), str(workers), str(cpus), str(tasks)],
            stdout=subprocess.PIPE, text=True)

    def expect(self, *words):
        for word in words:
            assert self.process.stdout.readline() == word + "\n"


def specs_write(n, text):
    folder = Path(tempfile.mkdtemp())
    for i in range(n):
        (folder / f"{i}.job").write_text(text)
    return folder


def specs_copy(folder, target):
    subprocess.run(["cp", *os.listdir(folder), target], cwd=folder, check=True)


def tcp(Peer, n, slots):
    mount = Peer(0, PASSIVE + f"cpus_per_node = {slots}\n")
    subprocess.Popen(["pilotfs-worker", "--join", mount.join_copy()], stderr=subprocess.DEVNULL)
    mount.run(TRUE, 2 * slots)
    return {"throughput": n / timed(mount.run, TRUE, n)}


def files(Peer, n, slots):
    mount, specs = measure.warm(Peer, slots), specs_write(n, TRUE_JOB)
    took = timed(specs_copy, specs, mount.jobs) + timed(mount.wait, mount.root)
    assert mount.status()["jobs"]["done"] == 1 + n
    return {"throughput": n / took}


def accept(Peer, n):
    mount, specs = Peer(0), specs_write(n, TRUE_JOB + "hold = yes\n")
    plain = timed(specs_copy, specs, tempfile.mkdtemp(dir=DISK))
    own = timed(specs_copy, specs, mount.jobs) + timed(mount.await_jobs, "held", n)
    return {"seconds": own, "plain_seconds": plain}


def cpu(Peer, n, slots):
    mount = measure.warm(Peer, slots)
    return {"cpu_us": 1e6 * mount.cpu_seconds_of(mount.run, TRUE, n) / n}


def array(Peer, n):
    mount = Peer(0)
    job = mount.submit(TRUE_JOB + f"array = 1-{n}\n")
    until(lambda: mount.status(job)["state"] == "queued")
    return {"resident_mb": measure.memory_bytes(mount.pid, "status", "VmRSS") / 1e6}


def remount_seconds(mount):
    mount.unmount()
    return timed(mount.mount)


def queue(Peer, n, probes):
    """What it costs to have n separate jobs queued, and to work on that many more."""
    mount = Peer(0)
    before = measure.heap_bytes(mount.pid)
    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(mount.enqueue, [len(range(i, n, WRITERS)) for i in range(WRITERS)]))
    mount.await_jobs("queued", n)
    filled = measure.heap_bytes(mount.pid)
    found = {"remount_s": remount_seconds(mount),
             "bytes": (max(filled, measure.heap_bytes(mount.pid)) - before) / n,
             "submit_us": 1e6 * timed(mount.enqueue, probes) / probes}
    mount.await_jobs("queued", n + probes)
    samples = [mount.status_ms() for _ in range(probes)]
    matching = mount.cpu_seconds_of(lambda: Load(mount, 1, 1, probes).expect("joined", "answered"))
    return {**found, "status_ms": statistics.median(samples), "match_us": 1e6 * matching / probes}


def workers(Peer, count, n):
    mount = Peer(0)
    load = Load(mount, count, 1, n)
    load.expect("joined")
    start = time.perf_counter()
    job = mount.submit(TRUE_JOB + f"array = 1-{n}\n")
    waiter = subprocess.Popen(["cat", f"{job}/wait"], stdout=subprocess.PIPE)
    samples = []
    while not samples or waiter.poll() is None:
        assert load.process.poll() is None, "bench-load gave up"
        samples.append(mount.status_ms())
        time.sleep(0.05)
    took = time.perf_counter() - start
    assert waiter.stdout.read() == b"done\n"
    return {"throughput": n / took, "status_ms": statistics.median(samples),
            "slowest_status_ms": max(samples)}


def output(Peer, mib):
    mount, command = measure.warm(Peer, 1), f"dd if=/dev/zero bs=1M count={mib} status=none"
    plain = timed(task, ["sh", "-c", f"{command} >{shlex.quote(str(DISK))}/plain"])
    synced = plain + timed(task, ["sync", DISK / "plain"])
    (DISK / "plain").unlink()
    start = time.perf_counter()
    job = mount.submit(f"command = {command}\nmax_output = {mib}M\n")
    mount.wait(job)
    own = time.perf_counter() - start
    assert os.stat(f"{job}/stdout").st_size == mib << 20
    worker = mount.status(next((mount.root / "workers").iterdir()))["pid"]
    peaks = (measure.memory_bytes(pid, "status", "VmHWM") for pid in (mount.pid, worker))
    return {"mib_per_s": mib / own, "plain_mib_per_s": mib / plain,
            "synced_mib_per_s": mib / synced, "peak_mb": sum(peaks) / 1e6}


def slurm(Peer, n):
    """From the first submission to the last end, with pilotfs's wait for its blocks included."""
    server = Slurm()
    os.environ.update(server.env)

    def through_sbatch():
        for _ in range(n):
            server.run("sbatch", "-o", "/dev/null", "-t", "1", "--wrap", TRUE[0])
        while server.squeue():
            time.sleep(0.25)

    plain = timed(through_sbatch)
    assert server.run("squeue", "-h", "-t", "COMPLETED").count("\n") == n
    mount = Peer(0, "provider = slurm\nmax_blocks = 10\n")
    return {"seconds": timed(mount.run, TRUE, n), "plain_seconds": plain}


if __name__ == "__main__":
    measure.main(Pilotfs, tcp, files, accept, cpu, array, queue, workers, output, slurm)
