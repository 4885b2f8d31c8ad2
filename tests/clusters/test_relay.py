"""The relay on a login node: it carries the link, the spools and staged files, and may die."""
import contextlib
import os
from pathlib import Path

import pytest

from counting import Count
from harness import is_alive, kill, until


@pytest.fixture
def far_mount(faraway, bare_mount):
    bare_mount.add_site("far", **faraway.keys, max_blocks=1)
    return bare_mount


@pytest.fixture
def gate(faraway):
    """A file that is not there yet, where tasks can see it."""
    path = faraway.sshd.home / "go"
    yield path
    path.unlink(missing_ok=True)


def relays(faraway):
    """The pids of those on that login node."""
    home, found = os.fsencode(f"HOME={faraway.sshd.home}"), []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if ((entry / "cmdline").read_bytes().endswith(b"\0--relay\0")
                    and home in (entry / "environ").read_bytes().split(b"\0")):
                found.append(int(entry.name))
    return found


def test_a_task_outlives_its_relay_and_then_its_mount(faraway, far_mount, gate):
    count = Count(far_mount, gate)
    worker, = far_mount.workers()
    relay, = relays(faraway)
    kill(relay)
    until(lambda: " rejoined" in worker.read("events"), far_mount.site("far").describe)

    far_mount.kill()
    until(lambda: not relays(faraway), "the relay to end with its mount")
    gate.touch()
    far_mount.start()
    count.finish()


def test_the_next_mount_collects_a_spool_through_the_relay(faraway, far_mount, gate):
    count = Count(far_mount, gate)
    pid = far_mount.workers()[0].status["pid"]
    far_mount.unmount()
    gate.touch()
    until(lambda: not is_alive(pid), "the worker to leave")
    faraway.slurm.until_empty()
    spool, = faraway.sshd.home.glob(".pilotfs/**/join-*.spool/*")
    far_mount.start()
    count.finish()
    until(lambda: not spool.exists(), "the spool to be removed")


def test_files_and_output_of_several_tasks_share_the_relay(far_mount):
    content = os.urandom(12 << 20)
    (far_mount.work / "input").write_bytes(content)
    job = far_mount.run("copy", "tee output.$PILOTFS_INDEX <input", array="1-4",
                        stage_in="input", stage_out="output.{index}")
    assert (job / "stdout").read_bytes() == 4 * content
    for index in range(1, 5):
        assert (far_mount.work / f"output.{index}").read_bytes() == content
