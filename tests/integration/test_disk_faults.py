"""A state directory whose disk is full or failing."""
import contextlib
import errno
import os
import resource
import subprocess

import pytest

from harness import refused, until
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


def submit_until_refused(mount):
    """A database may have room inside its files for a while after the disk has none."""
    for number in range(10000):
        try:
            mount.submit(f"filler-{number}", f": {'x' * 50000}", hold="yes")
        except OSError as refusal:
            return mount.job(f"filler-{number}"), refusal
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
    disk.fail()

    job, refusal = submit_until_refused(mount)
    assert refusal.errno == disk.errno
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
    disk.fail()
    submit_until_refused(mount)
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
    disk.fail()
    unwanted, _ = submit_until_refused(mount)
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
    FullDisk(mount).fail()
    submit_until_refused(mount)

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


def test_a_full_disk_can_be_mounted_and_cleared(small_mount):
    mount = small_mount
    mount.run("big", "head -c 5000000 /dev/urandom")
    mount.unmount()
    FullDisk(mount).fail()

    mount.start()
    (mount.jobs / "big.job").unlink()
    await_intake(mount)
