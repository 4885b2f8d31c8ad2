"""A state directory of each format so far can be mounted, and its work goes on."""
import shutil

import pytest

from harness import REPOSITORY

STATES = REPOSITORY / "tests/states"


def test_the_present_format_has_a_kept_directory(bare_mount):
    present = (bare_mount.state_dir / "format").read_text()
    assert present in [path.read_text() for path in STATES.glob("format-*/format")]


@pytest.mark.parametrize("kept", sorted(path.name for path in STATES.glob("format-*")))
def test_a_kept_directory_opens(new_mount, kept):
    mount = new_mount()
    shutil.copytree(STATES / kept, mount.state_dir)
    mount.start()

    twice, failed, held = map(mount.job, ("twice", "failed", "held"))
    assert (twice.state, twice.stdout, twice.stderr) == ("done", "second\n", "aside\n")
    assert twice.read("previous/stdout") == "first\n"
    assert (failed.state, failed.read("exit"), failed.stdout) == ("failed", "3\n", "try 2\n")
    assert failed.read("tasks/1/attempts/1/stdout") == "try 1\n"
    assert mount.job("list").stdout.split() == ["one", *map(str, range(1, 1001))]
    assert (mount.jobs / "list.cmds").read_text() == "echo one\nseq 1000\n"
    assert (held.state, held.task(7).state) == ("held", "cancelled")
    assert mount.job("invalid").state == "invalid"
    assert mount.job("waiting").state == "waiting"
    assert "job twice done" in mount.read("events")
    assert [worker.status["host"] for worker in mount.workers()] == ["example"]

    mount.add_site("here", cpus_per_node=2)
    assert mount.job("running").done().stdout == "try 2\n"
    mount.job("waiting").done()
    held.task(1500).ctl("release")
    assert held.task(1500).done().stdout == "kept 2\n"
