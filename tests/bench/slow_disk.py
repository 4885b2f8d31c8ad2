"""The state on a network disk, as tests/faults/slow.c plays one: 5 ms a write, 30 ms a sync."""
import os
import shutil
import subprocess
from pathlib import Path

import measure
from measure import TRUE, timed
from own import TRUE_JOB, Pilotfs, specs_copy, specs_write
from rows import CPUS, at_least, at_most, show

WRITE_SECONDS = 0.005


class OnSlowDisk(Pilotfs):
    def mount(self):
        self.calls = Path("calls").resolve()
        slow = {"LD_PRELOAD": str(Path(shutil.which("pilotfs")).with_name("slow.so")),
                "SLOW_DIR": str(self.home / "state"), "SLOW_LOG": str(self.calls)}
        os.environ.update(slow)
        super().mount()
        for name in slow:
            del os.environ[name]

    def writes(self):
        return self.calls.read_text().count("w")


def tasks(Peer, n):
    """Tasks a second with one slot a cpu, from the submission of an array to its last result."""
    return {name: n / timed(measure.warm(kind, CPUS).run, TRUE, n)
            for name, kind in (("local", Peer), ("slow", OnSlowDisk))}


def submit_each(folder, queue):
    subprocess.run(["bash", "-ec", 'for f in *; do pilotfs submit "$0" "$f"; done', queue],
                   cwd=folder, check=True, stdout=subprocess.DEVNULL)


def files(Peer, n):
    """Held files, one after another. Writes are all those to the state, until the last is held."""
    mount, specs, found = OnSlowDisk(0), specs_write(n, TRUE_JOB + "hold = yes\n"), {}
    for name, send, folder in (("cp", specs_copy, "jobs"), ("submit", submit_each, ".")):
        before, held = mount.writes(), mount.status()["jobs"]["held"]
        found[f"{name}_rate"] = n / timed(send, specs, mount.root / folder)
        mount.await_jobs("held", held + n)
        found[f"{name}_writes"] = (mount.writes() - before) / n
    return found


def slow_disk(bench):
    """The state on a disk where a write takes 5 ms and a sync 30: 10,000 short tasks; 500 files"""
    rates, accepted = bench.run(("slow_disk", "tasks", bench.size(10000)),
                                ("slow_disk", "files", bench.size(500, 5)))
    show("tasks, on that disk", rates["slow"], "tasks/s")
    show("on a local disk", rates["local"], "tasks/s")
    at_least("slow / local", rates["slow"] / rates["local"], "times", 0.7)
    show("one write after another", 1 / WRITE_SECONDS, "a second")
    for name, label in (("cp", "cp"), ("submit", "a loop of pilotfs submit")):
        show(f"files, by {label}", accepted[f"{name}_rate"], "a second")
        # Each half second also has a commit and a census of its own, for its sync.
        at_most("  writes a file", accepted[f"{name}_writes"], "", 1.05)


ROWS = (slow_disk,)

if __name__ == "__main__":
    measure.main(Pilotfs, tasks, files)
