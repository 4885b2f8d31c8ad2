"""A state directory of each format so far can be mounted, and its work goes on."""
import shutil
import time
from datetime import datetime

import pytest

from harness import REPOSITORY, until
from test_clock import Clock

STATES = REPOSITORY / "tests/states"


def test_each_earlier_format_has_a_kept_directory(bare_mount):
    present = int((bare_mount.state_dir / "format").read_text().split()[-1])
    assert all((STATES / f"format-{number}").exists() for number in range(1, present))


@pytest.mark.parametrize("kept", sorted(path.name for path in STATES.glob("format-*[0-9]")))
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


@pytest.mark.parametrize("kept", sorted(path.name for path in STATES.glob("format-*-busy")))
def test_the_kept_directory_of_a_killed_mount_opens_whole(new_mount, kept):
    mount = new_mount()
    shutil.copytree(STATES / kept, mount.state_dir)
    mount.start()

    spooled = mount.job("spooled").done()
    assert spooled.stdout.split() == ["before", *map(str, range(1, 501))]
    assert spooled.status["attempts"] == 1
    mount.job("follower").until("queued")
    mount.restart()

    assert {name: mount.job(name).state for name in
            ("fruit", "mixed", "script", "long", "doomed", "held", "queued", "paired")} == {
        "fruit": "done", "mixed": "failed", "script": "done", "long": "done",
        "doomed": "cancelled", "held": "held", "queued": "queued", "paired": "waiting"}
    assert (mount.job("fruit").stdout, mount.job("script").stdout) == ("apple\npear\n", "kept\n")
    assert [mount.job("mixed").task(n).state for n in (1, 2, 3)] == ["done", "failed", "done"]
    assert mount.job("long").stdout.split() == [str(n + 1) for n in range(20000)]
    assert mount.job("queued").status["priority"] == 7
    assert [mount.site(name).state for name in ("here", "paused", "wrong")] == [
        "paused", "paused", "invalid"]
    assert "damaged" not in mount.errors and "dropped" not in mount.errors

    mount.site("here").ctl("resume")
    assert mount.job("queued").done().stdout == "apple\npear\n"
    assert mount.job("paired").done().stdout == "paired\npaired\n"
    assert mount.job("follower").done().stdout == "follows\n"


def status_lines(text):
    """Without what changes with time, or is known only of a worker that is connected."""
    moving = {"elapsed", "time_left", "node_hours", "idle_node_hours", "connected", "wakeups",
              "cpu_hours_paid", "cpu_hours_used", "cpu_hours_sbatch"}
    return {line for line in text.splitlines() if line.split()[0] not in moving}


@pytest.mark.parametrize("kept", sorted(path.name for path in STATES.glob("format-*-nodes")))
def test_tasks_on_several_nodes_and_their_dependents_are_as_they_were(new_mount, kept):
    mount = new_mount()
    shutil.copytree(STATES / kept, mount.state_dir)
    then = {path.name.replace("-", "/"): path.read_text()
            for path in (STATES / kept / "status").iterdir()}
    block = dict(line.split(" = ") for line in then["blocks/1"].splitlines())
    Clock(mount).set(round(datetime.fromisoformat(block["started"]).timestamp() + 30 - time.time()))
    mount.extra_env["HOME"] = str(mount.home)  # where the site looks for word that a block has gone
    try:
        for _ in "migrated", "restarted":
            mount.start()
            for path, status in then.items():
                lost = status_lines(status) - status_lines(mount.read(f"{path}/status"))
                assert lost <= {"state = busy"}, path  # a worker is away now
            until(lambda: "Host g is set aside" in mount.site("nodes").why, "the host to be shown")
            assert "damaged" not in mount.errors and "dropped" not in mount.errors
            mount.unmount()
    finally:
        (mount.home / f"gone-{block['batch_id']}").touch()

    mount.start().write("sites/nodes.site", "provider = passive\n")
    mount.add_site("here", cpus_per_node=4, **{"resources.licence": 2, "attributes.kind": "fast"})
    assert mount.job("listed").done().stdout == "one\ntwo\nthree\nfour\n"
    assert mount.job("each").done().stdout == "each\n" * 4
    assert mount.job("ranks").done().status["attempts"] == 2
    assert [mount.job(name).state for name in ("wide", "last")] == ["queued", "waiting"]
