"""Matching costs nothing while nothing changes, however much goes on in another mount."""
import os
import select
import time
from pathlib import Path

import pytest

from harness import DEADLINE, spec, until


def cpu_ns(pid):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def test_quiet(bare_mount):
    mount = bare_mount
    mount.add_site("short", block_walltime="5m", max_blocks=1, min_blocks=1,
                   worker_timeout="10m")
    (worker,) = until(mount.workers, "a worker")
    long = mount.submit("long", "true", walltime="1h")
    until(lambda: "queued" in long.read("events"))
    wakeups, events = worker.status["wakeups"], mount.read("events")
    pids = mount.pid, worker.status["pid"]
    first_seen = {}
    asleep_since = table_changed = 0

    def have_slept():
        nonlocal asleep_since, table_changed
        used, now = sum(map(cpu_ns, pids)), time.monotonic()
        if select.select([], [], [table], 0)[2]:
            table_changed = now
        if not first_seen or (used not in first_seen and now - table_changed > 0.2):
            asleep_since = now
        first_seen.setdefault(used, now)
        return now - asleep_since > 3

    # Only the lease, every 5 s, a heartbeat, every 30 s, and a change in the table of mounts, which
    # other tests make and which might be a lazy unmount, may wake them.
    with open("/proc/self/mounts", "rb") as table:
        until(have_slept, "3 s in which neither the mount nor its worker uses any CPU")
    assert min(first_seen) > 0, "the kernel counts no CPU time"
    assert max(first_seen) - min(first_seen) < 100e6, "they were busy before they slept"
    assert (worker.status["wakeups"], mount.read("events")) == (wakeups, events)
    mount.run("short", "true", walltime="5s")
    assert worker.status["wakeups"] > wakeups
    assert long.state == "queued"


@pytest.mark.heavy
def test_two_schedulers_and_10000_specs_from_one_cp(new_mount):
    busy, other = new_mount("busy").start(), new_mount("other").start()
    other.run("a", "true")
    (bystander,) = other.workers()
    wakeups = bystander.status["wakeups"]
    (busy.work / "ran").mkdir()
    for number in range(10_000):
        # A second run of any would fail.
        (busy.work / f"{number}.job").write_text(spec(f"mkdir ran/{number}"))
    busy.shell("cp *.job $Q/jobs/", timeout=4 * DEADLINE)
    assert busy.wait(4 * DEADLINE) == "done"
    assert len(os.listdir(busy.work / "ran")) == len(os.listdir(busy / "by-state/done")) == 10_000
    assert bystander.status["wakeups"] == wakeups
