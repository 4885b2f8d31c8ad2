"""An NFS home at its quota: writes seem to work, the next sync fails once, and the data is gone."""
import contextlib
import errno
import os
import shutil
import signal

import pytest

from harness import BUILD, kill, refused, until
from puppets import Gate

LINES = "before\n" + "".join(f"{n + 1}\n" for n in range(50000))


@pytest.fixture
def nfs(new_mount):
    mount = new_mount()
    mount.quota = mount.home / "over-quota"
    mount.extra_env = {"LD_PRELOAD": str(BUILD / "quota.so"), "QUOTA_FLAG": str(mount.quota),
                       "ASAN_OPTIONS": f"{mount.env['ASAN_OPTIONS']}:verify_asan_link_order=0"}
    mount.start("--no-local").add_site("here", cpus_per_node=2)
    return mount


def end_a_job_over_quota(mount, command):
    """Gives an earlier job, and one whose output and result the failed sync took."""
    old = mount.run("old", "seq 1000")
    job = mount.submit("job", f"echo before; {Gate(mount).wait}; {command}; echo ran >>runs")
    until(lambda: job.stdout, job.describe)
    mount.shell("sync $Q/jobs")
    mount.quota.touch()
    Gate(mount).open()
    until(lambda: os.strerror(errno.EDQUOT) in mount.read("status"), mount.describe)
    until((mount.work / "runs").exists, "the task to end")
    return old, job


def await_intake(mount):
    def is_taken():
        with contextlib.suppress(OSError):
            return mount.submit("later", "echo later")
    assert until(is_taken, mount.describe).done().stdout == "later\n"


@pytest.mark.parametrize("command, output", [("seq 50000", LINES), ("echo a", "before\na\n")],
                         ids=["packed", "inline"])
@pytest.mark.parametrize("meanwhile", ["nothing", "crash", "unmount"])
def test_nothing_is_lost_or_run_twice(nfs, meanwhile, command, output):
    old, job = end_a_job_over_quota(nfs, command)
    for _ in range(20):
        with refused(errno.EDQUOT):
            nfs.submit("unwanted", "true")
    assert old.stdout.split() == [str(n + 1) for n in range(1000)]

    if meanwhile == "crash":
        nfs.kill()
    elif meanwhile == "unmount":
        nfs.pilotfs("unmount", nfs, check=False)
    nfs.quota.unlink()
    if meanwhile != "nothing":
        nfs.start()
    await_intake(nfs)
    job.done()

    nfs.restart()
    assert (job.state, job.stdout) == ("done", output)
    assert (nfs.work / "runs").read_text() == "ran\n"
    assert old.stdout.split() == [str(n + 1) for n in range(1000)]
    assert not nfs.job("unwanted").path.exists()
    assert "damaged" not in nfs.errors


def test_a_job_that_was_taken_just_before_the_failure_is_kept(nfs):
    nfs.run("old", "true")
    nfs.quota.touch()
    job = nfs.submit("job", f"echo {'x' * 50000}", hold="yes")
    until(lambda: os.strerror(errno.EDQUOT) in nfs.read("status"), nfs.describe)
    with refused(errno.EDQUOT):
        nfs.submit("unwanted", "true")
    nfs.quota.unlink()
    await_intake(nfs)

    nfs.kill()
    nfs.start()
    job.ctl("release")
    assert job.done().stdout == "x" * 50000 + "\n"


def test_the_output_of_a_start_that_was_lost_is_not_taken_for_the_next_ones(mount):
    job = mount.submit("job", "if mkdir began; then echo the first; sleep 600; else echo second; fi"
                       " 2>&-", hold="yes")
    mount.run("warm", "true")
    mount.shell("sync $Q/jobs")
    worker = mount.workers()[0].status["pid"]
    mount.kill()
    shutil.copytree(mount.state_dir, mount.home / "before")
    mount.start()
    job.ctl("release")
    until(lambda: job.stdout, job.describe)
    kill(worker, signal.SIGSTOP)  # before it hears that the output is synced
    mount.kill()

    shutil.rmtree(mount.state_dir)
    (mount.home / "before").rename(mount.state_dir)
    mount.start()
    job.ctl("release")
    kill(worker, signal.SIGCONT)
    assert job.done().stdout == "second\n"
    assert job.status["attempts"] == 2
    assert job.why and mount.restart().job("job").state == "done"
