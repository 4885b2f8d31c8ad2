"""Commands whose pace a test controls and whose processes it can see, and workers run by hand."""
import os
import shlex
import subprocess
import sys

from harness import WORKER, is_alive, until


class Gate:
    """A task that runs `gate.wait` stays there until the test opens it, once and for all."""

    def __init__(self, mount, name="gate"):
        self.path = mount.work / name
        self.wait = f"until [ -e {shlex.quote(str(self.path))} ]; do sleep 0.02; done"

    def open(self):
        self.path.touch()


class Tree:
    """`tree.command` starts a child, a child in a new session, and an orphan, and then waits."""

    SIZE = 4

    def __init__(self, mount, before=":"):
        self.file = mount.work / "tree.pids"
        self.file.touch()
        script = mount.work / "tree"
        script.write_text(f"""{before}
            member() {{ sh -c 'echo $$ >>{self.file}; exec sleep 600'; }}
            export -f member
            member &
            setsid bash -c member &
            (setsid bash -c member &)
            echo $$ >>{self.file}
            wait
            """)
        self.command = f"bash {script}"

    def pids(self):
        """Waits until all have started."""
        until(lambda: len(self.file.read_text().split()) >= self.SIZE, "the tree to grow")
        return [int(pid) for pid in self.file.read_text().split()[:self.SIZE]]

    def survivors(self):
        return [pid for pid in self.pids() if is_alive(pid)]


def python(code):
    return f"{sys.executable} -S -c {shlex.quote(code)}"


def hog(mebibytes, then="time.sleep(600)"):
    """A command that fills this much memory."""
    return python(f"import os, time; held = b'x' * ({mebibytes} << 20); {then}")


def until_output(job, text):
    until(lambda: job.stdout == text, lambda: f"{text!r}, not {job.stdout!r}, of {job.describe()}")


def variables(job):
    """Of a job that ran `env -0`."""
    return dict(entry.split("=", 1) for entry in job.stdout.split("\0")[:-1])


def worker_pid(job):
    """Of the worker that runs the job now."""
    number = job.until("running").status["worker"]
    return type(job)(job.path.parent.parent / "workers" / str(number)).status["pid"]


class HandWorker:
    """A worker on the passive site `hand`, unless join is given. It says what it does in `log`."""

    def __init__(self, mount, *options, env=None, join=None, prefix=()):
        join = join or mount.home / "hand.join"
        if not join.exists():
            join.write_text(until(lambda: mount.site("hand").read("join"), "the join file"))
        self.mount = mount
        self.scratch_parent = mount.home / "node-tmp"
        self.scratch_parent.mkdir(exist_ok=True)
        self.log_path = mount.home / f"hand-{len(list(mount.home.glob('hand-*.log')))}.log"
        with open(self.log_path, "w") as log:
            self.process = subprocess.Popen(
                [*prefix, WORKER, "--join", join, *options], stdin=subprocess.DEVNULL, stdout=log,
                stderr=log, env={**mount.env, "TMPDIR": str(self.scratch_parent), **(env or {})})

    @property
    def log(self):
        return self.log_path.read_text()

    def joined(self):
        """Its folder in workers/."""
        return until(lambda: next((worker for worker in self.mount.workers()
                                   if worker.status["pid"] == self.process.pid), None),
                     lambda: f"a worker to join, which says: {self.log}")

    def exit_status(self):
        until(lambda: self.process.poll() is not None,
              lambda: f"the end of a worker that says: {self.log}")
        return self.process.returncode

    def scratch(self):
        return os.listdir(self.scratch_parent)
