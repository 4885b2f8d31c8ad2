"""Real mounts for tests: start one, submit to it, wait on it, and check that it leaves nothing."""
import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = (REPOSITORY / os.environ.get("PILOTFS_BUILD", "build")).resolve()
PILOTFS = BUILD / "pilotfs"
WORKER = BUILD / "pilotfs-worker"
DEADLINE = 60  # seconds; only a failing test waits this long
ENDED = ("done", "failed", "cancelled", "invalid")
MARK = "PILOTFS_TEST_FOLDER"  # in the environment of everything that a test's mount starts


def until(condition, what="the condition", timeout=DEADLINE):
    """Returns the first true value of condition(). what may be a function, called on failure."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, \
            f"after {timeout} s, still waiting for {what() if callable(what) else what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


@contextlib.contextmanager
def refused(*codes):
    """Fails unless its body raises one of these errnos."""
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes, caught.value


def needs_root(purpose):
    """Other users get every test but these, and are told at the end what was left out."""
    if os.geteuid() != 0:
        pytest.skip(f"only root can {purpose}")


def is_alive(pid):
    """A zombie is not, once all its threads have ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return "\nState:\tZ" not in status or "\nThreads:\t1\n" not in status


def memory_bytes(pid, field):
    """A field of /proc/PID/status, such as VmHWM for its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"\n{field}:")[1].split()[0]) << 10


def kill(pid, number=signal.SIGKILL):
    assert pid > 1
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def is_mounted(path):
    """Asks the kernel's table, so a stale mount counts and a hung one does not hang."""
    field = os.fsencode(path)
    for character in b"\\ \t\n":
        field = field.replace(bytes([character]), b"\\%03o" % character)
    return any(row.split()[1] == field
               for row in Path("/proc/self/mounts").read_bytes().splitlines())


def spec(command=None, **keys):
    """The text of a job or site file. A key whose value is a dict becomes a section."""
    if command is not None:
        keys = {"command": command, **keys}
    text = "".join(f"{key} = {value}\n" for key, value in keys.items()
                   if not isinstance(value, dict))
    return text + "".join(f"[{key}]\n{spec(**value)}" for key, value in keys.items()
                          if isinstance(value, dict))


class Folder:
    """A job, task, worker, block or site. `folder / "stdout"` is a Path."""

    def __init__(self, path):
        self.path = path
        self.name = path.name

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    __str__ = __repr__ = __fspath__

    def read(self, name):
        return (self / name).read_text(errors="replace")

    @property
    def state(self):
        return self.read("state").strip()

    @property
    def status(self):
        return json.loads(self.read("status.json"))

    @property
    def why(self):
        return self.read("why")

    @property
    def stdout(self):
        return self.read("stdout")

    @property
    def stderr(self):
        return self.read("stderr")

    def task(self, index):
        return Folder(self / "tasks" / str(index))

    def ctl(self, line):
        """Raises the OSError of a refusal."""
        with open(self / "ctl", "wb", buffering=0) as ctl:
            ctl.write(f"{line}\n".encode())

    def describe(self):
        return f"{self}, which is {self.state}: {self.why}"

    def until(self, *states, timeout=DEADLINE):
        until(lambda: self.state in states,
              lambda: f"{' or '.join(states)} of {self.describe()}", timeout)
        return self

    def wait(self, timeout=DEADLINE):
        """The word that its wait file gives."""
        try:
            return subprocess.run(["cat", self / "wait"], stdout=subprocess.PIPE, text=True,
                                  check=True, timeout=timeout).stdout.strip()
        except subprocess.TimeoutExpired:
            raise AssertionError(f"after {timeout} s, no end of {self.describe()}") from None

    def done(self, timeout=DEADLINE):
        """Waits, and fails with the reason unless it ends done."""
        assert self.wait(timeout) == "done", self.describe()
        return self


class Mount(Folder):
    """A mount at HOME/q, with its state in HOME/state. Jobs and commands run in HOME/work."""

    def __init__(self, home):
        super().__init__(home / "q")
        self.home = home
        self.state_dir = home / "state"
        self.work = home / "work"
        self.work.mkdir(parents=True, exist_ok=True)
        self.jobs = self / "jobs"
        self.sites = self / "sites"
        self.options = ()
        self.pid = None
        self.extra_env = {}
        self._spawned = []

    @property
    def env(self):
        """For pilotfs and the shell: the test's own, with the build first on PATH and $Q."""
        env = {
            **os.environ,
            "MAKEFLAGS": "",  # those of `make -j test` would reach the examples' make
            "PATH": f"{BUILD}:{os.environ['PATH']}",
            "XDG_STATE_HOME": str(self.home / "xdg"),
            "Q": str(self.path),
            MARK: str(self.home),
        }
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            env[name] = f"{env.get(name, '')}:log_path='{self.home}/sanitizer'"
        return {**env, **self.extra_env}

    def describe(self):
        return f"{self}:\n{self.read('status')}"

    # ---- Commands ----

    def command(self, argv, check=True, timeout=DEADLINE, **options):
        options = {"cwd": self.work, "env": self.env, "text": True, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run(argv, capture_output=True, timeout=timeout, **options)
        assert not check or result.returncode == 0, \
            f"{argv} exited {result.returncode}: {result.stderr}"
        return result

    def pilotfs(self, *arguments, **options):
        return self.command([PILOTFS, *arguments], **options)

    def shell(self, script, **options):
        """Runs bash -e, where $Q is the mount."""
        return self.command(["bash", "-ec", script], **options)

    def spawn(self, argv, **options):
        """Starts a command whose stdout is a pipe. It is killed when the test ends."""
        options = {"cwd": self.work, "env": self.env, "text": True, "stdin": subprocess.DEVNULL,
                   "stdout": subprocess.PIPE, **options}
        self._spawned.append(subprocess.Popen(argv, **options))
        return self._spawned[-1]

    def blocked_reader(self, path):
        """A cat of path, once it sleeps with the file open."""
        with open(path) as file:
            cat = self.spawn(["cat"], stdin=file)
        until(lambda: ") S " in Path(f"/proc/{cat.pid}/stat").read_text(), f"{path} to block")
        return cat

    # ---- Its life ----

    def start(self, *options, prefix=()):
        """Without options, it mounts with those of the last time. prefix wraps the command."""
        self.options = options or self.options
        self.command([*prefix, PILOTFS, "mount", self.path, "--state", self.state_dir,
                      "--listen", "127.0.0.1", *self.options])
        self.pid = self.status["pid"]
        return self

    def kill(self, number=signal.SIGKILL):
        """After SIGKILL the mount is stale, until the next start clears it."""
        words = Path(f"/proc/{self.pid}/cmdline").read_bytes().split(b"\0")
        assert os.fsencode(self.path) in words, "not the mount's process"
        kill(self.pid, number)
        until(lambda: not is_alive(self.pid), "the mount's process to end")

    def unmount(self, *options):
        self.pilotfs("unmount", self.path, *options)

    def restart(self):
        """Cleanly. For a crash: kill(), then start()."""
        self.unmount()
        return self.start()

    # ---- Jobs and sites ----

    def write(self, path, text):
        """Writes with this process's environment from the work folder; raises a refusal."""
        back = os.getcwd()
        os.chdir(self.work)
        try:
            (self / path).write_bytes(text.encode() if isinstance(text, str) else text)
        finally:
            os.chdir(back)

    def put(self, file_name, text):
        """Submits any kind of job file."""
        self.write(f"jobs/{file_name}", text)
        return self.job(file_name.rpartition(".")[0])

    def submit(self, name, command, **keys):
        return self.put(f"{name}.job", spec(command, **keys))

    def run(self, name, command, **keys):
        """Submits, and waits until it is done."""
        return self.submit(name, command, **keys).done()

    def add_site(self, name, provider="local", **keys):
        self.write(f"sites/{name}.site", spec(provider=provider, **keys))
        return self.site(name)

    def job(self, name):
        return Folder(self.jobs / name)

    def site(self, name):
        return Folder(self.sites / name)

    def workers(self):
        return self._numbered("workers")

    def blocks(self):
        return self._numbered("blocks")

    def _numbered(self, kind):
        return [Folder(self / kind / name) for name in sorted(os.listdir(self / kind), key=int)]

    @property
    def errors(self):
        return self.read("errors")

    # ---- Leaving nothing behind ----

    def processes(self):
        """The mount's own, its workers and its commands: all that inherited its environment."""
        mark = os.fsencode(f"{MARK}={self.home}")
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes().split(b"\0"):
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ")
        return found

    def close(self):
        """Ends all that it started, and fails if that takes force or a sanitizer has spoken."""
        for process in self._spawned:
            with process:
                process.kill()
        try:
            if not (self.pid and is_alive(self.pid)) and self.pid and self.processes():
                self.start()
            if self.pid and is_alive(self.pid):
                self.unmount("--cancel")
                assert not is_mounted(self.path)
            until(lambda: not self.processes(), lambda: f"the end of {self.processes()}", 30)
        finally:
            for pid in self.processes():
                kill(pid)
            if is_mounted(self.path):
                subprocess.run(["fusermount3", "-uz", self.path], timeout=DEADLINE)
            reports = [path.read_text() for path in self.home.glob("sanitizer.*")]
            assert not reports, "\n".join(reports)
