"""A state directory whose disk is full, failing or hung."""
import contextlib
import ctypes
import errno
import os
import resource
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, needs_root, refused, until
from puppets import Gate


class FullDisk:
    """The state directory is a small tmpfs, and another file takes what is left of it."""

    errno = errno.ENOSPC

    def __init__(self, mount):
        self.ballast = mount.state_dir / "ballast"

    def fail(self):
        with open(self.ballast, "ab", buffering=0) as ballast, contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(1 << 16))

    def mend(self):
        self.ballast.unlink()


class FailingDisk:
    """The kernel refuses the mount's every write to a file."""

    errno = errno.EFBIG

    def __init__(self, mount):
        self.mount = mount
        self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fail(self):
        resource.prlimit(self.mount.pid, resource.RLIMIT_FSIZE, (0, self.limits[1]))

    def mend(self):
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(self.mount.pid, resource.RLIMIT_FSIZE, self.limits)


@pytest.fixture
def small_mount(new_mount):
    needs_root("mount a small disk")
    mount = new_mount()
    mount.state_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m,mode=700", "tmpfs", mount.state_dir],
                   check=True)
    try:
        mount.start("--no-local").add_site("here", cpus_per_node=2)
        yield mount
        mount.close()
    finally:
        subprocess.run(["umount", "--lazy", mount.state_dir], check=True)


@pytest.fixture(params=[FullDisk, FailingDisk])
def disk(request, small_mount):
    return request.param(small_mount)


def exhaust(mount, disk):
    """Gives a job that was refused, and the errno. The store has some room of its own to use up."""
    refusals = 0
    for number in range(1000):
        disk.fail()
        try:
            mount.submit(f"filler-{number}", f": {'x' * 50000}", hold="yes")
        except OSError as refusal:
            refusals += 1
            if refusals == 3:
                return mount.job(f"filler-{number}"), refusal.errno
    raise AssertionError("nothing was refused")


def await_intake(mount):
    def is_taken():
        with contextlib.suppress(OSError):
            return mount.submit("later", "echo later")
    assert until(is_taken, mount.describe).done().stdout == "later\n"


def start_gated_job(mount):
    job = mount.submit("gated", f"echo before; {Gate(mount).wait}; seq 50000; touch ended")
    until(lambda: job.stdout, job.describe)
    return job


def let_gated_job_end(mount):
    Gate(mount).open()
    until((mount.work / "ended").exists, "the task to end")


def check_gated_job(job):
    assert job.done().stdout == "before\n" + "".join(f"{n + 1}\n" for n in range(50000))
    assert job.status["attempts"] == 1


def test_submissions_are_refused_with_the_cause_until_the_disk_mends(small_mount, disk):
    mount = small_mount
    old = mount.run("old", "echo old")

    job, code = exhaust(mount, disk)
    assert code == disk.errno
    assert not job.path.exists()
    assert os.strerror(disk.errno) in mount.errors
    assert str(mount.state_dir) in mount.errors
    assert old.stdout == "old\n"

    disk.mend()
    await_intake(mount)


def test_running_work_is_kept(small_mount, disk):
    mount = small_mount
    job = start_gated_job(mount)
    follower = mount.submit("follower", "true", after="gated")
    exhaust(mount, disk)
    let_gated_job_end(mount)
    until(lambda: "cannot be written" in mount.read("status"), mount.describe)
    job.until("done")
    with refused(disk.errno):
        job.read("stdout")

    disk.mend()
    check_gated_job(job)
    follower.done()
    assert "cannot be written" not in mount.read("status")


@pytest.mark.parametrize("stop", ["crash", "unmount"])
def test_running_work_is_kept_when_the_mount_ends_before_the_disk_mends(small_mount, disk, stop):
    mount = small_mount
    job = start_gated_job(mount)
    unwanted, _ = exhaust(mount, disk)
    let_gated_job_end(mount)
    if stop == "crash":
        mount.kill()
    else:
        mount.pilotfs("unmount", mount, check=False)

    disk.mend()
    mount.start()
    check_gated_job(job)
    assert not unwanted.path.exists()


def test_removing_a_job_makes_room(small_mount):
    mount = small_mount
    mount.run("big", "head -c 5000000 /dev/urandom")
    exhaust(mount, FullDisk(mount))
    assert (mount.state_dir / "reserve").exists()

    (mount.jobs / "big.job").unlink()
    await_intake(mount)


def test_the_task_that_fills_the_disk_can_be_cancelled_and_removed(small_mount):
    mount = small_mount
    job = mount.submit("flood", "yes", max_output="100M")
    until(lambda: "cannot be written" in mount.read("status"), mount.describe)

    with refused(errno.ENOSPC):
        job.ctl("cancel")
    job.until("cancelled")
    mount.shell("rm -r $Q/jobs/flood")
    await_intake(mount)


def test_a_task_that_fills_the_disk_after_its_cancel_still_ends(small_mount):
    job = small_mount.submit("flood", "trap 'head -c 40M /dev/zero; exit' TERM; echo; sleep 600",
                             grace="1h")
    until(lambda: job.stdout, job.describe)
    job.ctl("cancel")
    job.until("cancelled")
    assert os.strerror(errno.ENOSPC) in small_mount.errors
    small_mount.shell("rm -r $Q/jobs/flood")
    await_intake(small_mount)


def test_a_start_that_is_overtaken_while_it_awaits_its_commit_is_not_sent(small_mount):
    mount, disk = small_mount, FailingDisk(small_mount)
    job = mount.submit("unwanted", "true", stdout="began", hold="yes")
    mount.run("warm", "true")
    disk.fail()
    for verb, state in ("release", "running"), ("cancel", "cancelled"):
        with refused(disk.errno):
            job.ctl(verb)
        job.until(state)

    disk.mend()
    await_intake(mount)
    mount.unmount()
    until(lambda: not mount.processes(), "the worker to leave")
    assert not (mount.work / "began").exists()


def test_a_full_disk_can_be_mounted_and_cleared(small_mount):
    mount = small_mount
    mount.run("big", "head -c 5000000 /dev/urandom")
    mount.unmount()
    FullDisk(mount).fail()

    mount.start()
    (mount.jobs / "big.job").unlink()
    await_intake(mount)


@contextlib.contextmanager
def hung_store(mount):
    """Stops the one thread that uses the database, as a dead NFS server would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    thread, = (int(comm.parent.name) for comm in Path(f"/proc/{mount.pid}/task").glob("*/comm")
               if comm.read_text() == "pilotfs-store\n")
    libc = ctypes.CDLL(None)
    if libc.ptrace(seize, thread, None, None) != 0:
        needs_root("trace the mount on this machine")
    assert libc.ptrace(interrupt, thread, None, None) == 0
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        libc.ptrace(detach, thread, None, None)


def test_a_hung_disk_stalls_only_what_needs_it(mount):
    job = start_gated_job(mount)
    with hung_store(mount):
        writer = mount.spawn(["bash", "-c", "echo 'command = true' | tee $Q/jobs/new.job"])
        let_gated_job_end(mount)
        until(lambda: mount.status["jobs"]["done"] == 1, mount.describe)
        assert "gated" in os.listdir(mount.jobs)
        assert writer.poll() is None

    assert writer.wait(DEADLINE) == 0
    mount.job("new").done()
    check_gated_job(job)
