"""Random file operations: one process against a model, and many at once against the sanitizers.

For a longer run, set PILOTFS_SEED, PILOTFS_EXAMPLES and PILOTFS_STORM_SECONDS (60 is full size).
"""
import errno
import multiprocessing
import os
import random
import shutil
import time
from pathlib import Path

from hypothesis import HealthCheck, seed, settings, strategies
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from harness import DEADLINE, ENDED, memory_bytes

SEED = int(os.environ.get("PILOTFS_SEED", 1))
EXAMPLES = int(os.environ.get("PILOTFS_EXAMPLES", 15))
STORM_SECONDS = float(os.environ.get("PILOTFS_STORM_SECONDS", 2))

STATES = {b"command = true\n": "queued", b"command = true\nhold = yes\n": "held",
          b"nonsense\n": "invalid", b"": None}
JOB_FILES = ["a.job", "b.job"]
DRAFTS = [".a", "b.tmp"]

job_files, drafts = strategies.sampled_from(JOB_FILES), strategies.sampled_from(DRAFTS)
names = job_files | drafts
texts = strategies.sampled_from(list(STATES))
# Past 1 MiB, a draft moves from memory to the disk.
offsets = strategies.integers(0, 40) | strategies.integers(2**20 - 20, 2**20 + 20)


def errno_of(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return error.errno
    return 0


class JobsFolder(RuleBasedStateMachine):
    """What jobs/ must hold, on a mount where nothing runs."""

    def __init__(self, mount):
        super().__init__()
        self.mount = mount
        self.files = {}   # name: bytes
        self.states = {}  # of the files that are jobs

    def teardown(self):
        for name in self.files:
            if self.is_busy(name):
                self.cancel(name)
            os.unlink(self.mount.jobs / name)

    def is_busy(self, name):
        return self.states.get(name) == "queued"

    def accept(self, name, text):
        """The errno of a close or a rename that gives name this text."""
        if name in DRAFTS or not text:
            if name not in self.states:
                self.files[name] = text
            return 0
        self.files[name], self.states[name] = text, STATES[text]
        return errno.EINVAL if STATES[text] == "invalid" else 0

    @rule(name=names, text=texts, exclusive=strategies.booleans(), cut=strategies.integers(0, 15))
    def write_in_two_pieces(self, name, text, exclusive, cut):
        def write():
            with open(self.mount.jobs / name, "xb" if exclusive else "wb", buffering=0) as file:
                file.write(text[:cut])
                file.write(text[cut:])

        expected = errno.EEXIST if exclusive and name in self.files else \
            errno.EBUSY if self.is_busy(name) else self.accept(name, text)
        assert errno_of(write) == expected

    @rule(name=drafts, offset=offsets, data=strategies.binary(min_size=1, max_size=30))
    def patch_a_draft(self, name, offset, data):
        descriptor = os.open(self.mount.jobs / name, os.O_CREAT | os.O_WRONLY, 0o600)
        os.pwrite(descriptor, data, offset)
        os.close(descriptor)
        old = self.files.get(name, b"").ljust(offset, b"\0")
        self.files[name] = old[:offset] + data + old[offset + len(data):]

    @rule(name=drafts, size=offsets)
    def truncate_a_draft(self, name, size):
        expected = 0 if name in self.files else errno.ENOENT
        assert errno_of(os.truncate, self.mount.jobs / name, size) == expected
        if name in self.files:
            self.files[name] = self.files[name][:size].ljust(size, b"\0")

    def move(self, old, new):
        if old not in self.files:
            return errno.ENOENT
        if old == new:
            return 0
        if self.is_busy(old) or self.is_busy(new):
            return errno.EBUSY
        text, state = self.files[old], self.states.pop(old, None)
        if state and new in JOB_FILES:
            self.files[new], self.states[new] = text, state
        elif code := self.accept(new, text):
            return code
        del self.files[old]
        return 0

    @rule(old=names, new=names)
    def rename(self, old, new):
        if new in DRAFTS or self.files.get(old, b"") in STATES:
            assert errno_of(os.rename, self.mount.jobs / old, self.mount.jobs / new) \
                == self.move(old, new)

    @rule(name=names, by_folder=strategies.booleans())
    def remove(self, name, by_folder):
        expected = errno.ENOENT if name not in self.files else errno.EBUSY * self.is_busy(name)
        path = self.mount.jobs / name
        if by_folder and name in self.states:
            assert errno_of(shutil.rmtree, path.with_suffix("")) == expected
        else:
            assert errno_of(os.unlink, path) == expected
        if not expected:
            del self.files[name]
            self.states.pop(name, None)

    @rule(name=job_files)
    def cancel(self, name):
        if self.states.get(name) in ("queued", "held"):
            self.mount.job(Path(name).stem).ctl("cancel")
            self.states[name] = "cancelled"

    @invariant()
    def the_folder_agrees(self):
        folders = [Path(name).stem for name in self.states]
        assert sorted(os.listdir(self.mount.jobs)) == sorted([*self.files, *folders])
        for name, text in self.files.items():
            assert os.stat(self.mount.jobs / name).st_size == len(text)
            assert (self.mount.jobs / name).read_bytes() == text
        for folder, state in zip(folders, self.states.values()):
            assert (self.mount / "by-state" / state / folder / "state").read_text() == state + "\n"


def test_file_operations_agree_with_a_model(bare_mount):
    run_state_machine_as_test(
        seed(SEED)(lambda: JobsFolder(bare_mount)),
        settings=settings(max_examples=EXAMPLES, stateful_step_count=40, deadline=None,
                          database=None, suppress_health_check=list(HealthCheck)))


# ---- Many at once ----

# What a process may be told when another has just changed the name that it uses. rmtree has no
# errno for a folder that was replaced between its stat and its open.
RACES = {errno.ENOENT, errno.EBUSY, errno.EEXIST, errno.EINVAL, errno.ESTALE, errno.ENOTEMPTY, None}
VIEWS = ["state", "status", "status.json", "why", "events", "stdout", "env", "tasks.tsv",
         "tasks/1/attempts/1/stdout", "previous/stdout"]


def rewrite_slowly(path):
    with open(path, "a+b", buffering=0) as file:
        file.write(b"# more\n")
        os.close(os.dup(file.fileno()))
        os.pread(file.fileno(), 100, 0)
        os.fstat(file.fileno())


def storm(root, number, until_time):
    """Gives the count of operations that succeeded."""
    choose = random.Random(SEED * 100 + number).choice

    def folder():
        return root / "jobs" / str(choose(range(24)))

    def file():
        return folder().with_suffix(choose([".job", ".job", ".job", ".tmp"]))

    actions = [
        lambda: file().write_bytes(choose([*STATES, b"command = echo out\narray = 1-2\n"])),
        lambda: rewrite_slowly(file()),
        lambda: file().read_bytes(),
        lambda: file().rename(file()),
        lambda: folder().rename(folder()),
        lambda: file().unlink(),
        lambda: file().chmod(0o600),
        lambda: shutil.rmtree(folder()),
        lambda: (folder() / choose(VIEWS)).read_bytes(),
        lambda: (folder() / "ctl").write_text(choose(["cancel", "retry", "release"])),
        lambda: (root / choose(["status", "errors"])).read_bytes(),
        lambda: [entry.stat() for entry in os.scandir(root / choose(["jobs", "by-state/done"]))],
    ]
    successes = 0
    while time.monotonic() < until_time:
        try:
            choose(actions)()
            successes += 1
        except OSError as error:
            if error.errno not in RACES:
                raise
    return successes


def test_64_processes_at_once_leave_the_mount_sound_and_its_memory_flat(new_mount):
    mount = new_mount()
    # Otherwise ASan holds on to 256 MB of what has been freed.
    mount.extra_env["ASAN_OPTIONS"] = mount.env["ASAN_OPTIONS"] + ":quarantine_size_mb=4"
    mount.start()
    sizes = []
    with multiprocessing.Pool(64) as pool:
        for _ in range(2):
            until_time = time.monotonic() + STORM_SECONDS / 2
            rounds = pool.starmap_async(storm, [(mount.path, n, until_time) for n in range(64)], 1)
            successes = sum(rounds.get(STORM_SECONDS + DEADLINE))
            sizes.append(memory_bytes(mount.pid, "RssAnon"))
            print(f"{successes} operations succeeded; the mount holds {sizes[-1]} bytes")
            assert successes > 0
    assert sizes[1] - sizes[0] < 32 * 2**20, sizes
    answer = mount.wait()
    listed = sorted(name for name in os.listdir(mount.jobs) if "." not in name)
    states = {name: mount.job(name).state for name in listed}
    found = set(states.values())
    assert found <= {"held", *ENDED}, states
    assert answer == ("stuck" if "held" in found else "failed" if found - {"done"} else "done")
    for state in os.listdir(mount / "by-state"):
        assert sorted(os.listdir(mount / "by-state" / state)) == \
            [name for name in listed if states[name] == state]
    assert all((mount.jobs / f"{name}.job").exists() for name in listed)
    # A count that the storm has left wrong shows in one of these answers.
    last = mount.submit("last", "true", hold="yes")
    for name in listed:
        if states[name] == "held":
            mount.job(name).ctl("cancel")
            states[name] = mount.job(name).state
    assert mount.wait() == "stuck"
    last.ctl("cancel")
    assert mount.wait() == "failed"
    (mount.jobs / "last.job").unlink()
    assert sorted(name for name in os.listdir(mount.restart().jobs) if "." not in name) == listed
    assert {name: mount.job(name).state for name in listed} == states
