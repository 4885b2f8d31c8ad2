"""An attached mount passes the tests of reading and submitting, and outlasts its scheduler."""
import errno
import os
import signal
import subprocess

import pytest

from harness import DEADLINE, Mount, is_mounted, refused, until
from served import Attached
from test_reading import *  # noqa: F401, F403
from test_submitting import *  # noqa: F401, F403

GATE = "until test -e {}; do sleep 0.02; done"


@pytest.fixture
def mount_class():
    return Attached


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_readers_and_an_open_ctl_carry_on_over_a_restart(mount, stop):
    job = mount.submit("a", f"echo one; {GATE.format('gate')}; echo two")
    held = mount.submit("held", "true", hold="yes")
    tail = mount.spawn(["tail", "-s", "0.02", "-f", job / "stdout"])
    assert tail.stdout.readline() == "one\n"
    waiter = mount.blocked_reader(job / "wait")
    inside = mount.spawn(["sh", "-c", "read go; cat status"], stdin=subprocess.PIPE,
                         cwd=job.task(1) / "attempts/1")
    with open(held / "ctl", "wb", buffering=0) as ctl:
        getattr(mount, stop)()
        mount.start()
        ctl.write(b"release\n")
    held.done()
    mount.open_gate()
    assert waiter.communicate(timeout=DEADLINE)[0] == "done\n"
    assert tail.stdout.readline() == "two\n"
    assert "state = done" in inside.communicate("\n", timeout=DEADLINE)[0]


def test_a_restart_gives_no_reader_or_writer_a_mixture(mount):
    job = mount.run("a", "echo first; seq 1000")
    with open(job / "stdout", "rb", buffering=0) as output, \
            open(mount.jobs / "half.job", "wb", buffering=0) as half:
        assert output.read(6) == b"first\n"
        half.write(b"command = touch ran")
        mount.stop()
        mount.start()
        mount.run("a", "echo other; seq 1000")
        with refused(errno.ESTALE):
            output.read()
        with refused(errno.ENOTCONN):
            half.write(b"-whole\n")
        with refused(errno.ENOTCONN):
            half.close()
    assert mount.job("half").state == "held" and not (mount.work / "ran").exists()


def test_with_the_scheduler_away_it_fails_and_can_be_interrupted(mount):
    waiter = mount.blocked_reader(mount.submit("a", "true", hold="yes") / "wait")
    mount.stop()
    listing = mount.shell("ls $Q/jobs", check=False)
    assert listing.returncode and "not connected" in listing.stderr
    assert waiter.poll() is None
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait(DEADLINE) == -signal.SIGINT
    assert mount.start().job("a").state == "held"


def test_it_is_one_tree_with_the_schedulers_own_mount(new_mount):
    own = new_mount("own", Mount).start()
    second = own.home / "second"
    own.pilotfs("mount", "--attach", own.path, second)
    try:
        own.shell(f"""
            for i in $(seq 15); do for q in $Q {second}; do
                (echo 'command = true' > $q/jobs/.$i.${{q##*/}} &&
                    mv $q/jobs/.$i.${{q##*/}} $q/jobs/$i.${{q##*/}}.job) &
            done; done; wait
            cd {second}/jobs; echo 'command = pwd' > where.job""")
        assert own.wait() == "done" and len(os.listdir(own.jobs)) == 62
        assert own.job("where").stdout.startswith(str(own.state_dir / "work"))
        refusal = own.pilotfs("unmount", "--cancel", second, check=False)
        assert refusal.returncode == 1 and "only attached" in refusal.stderr
    finally:
        own.pilotfs("unmount", second)
    until(lambda: not is_mounted(second), "the attached mount to go")
    own.run("after", "true")
