"""A mount whose hard limit of open files is too low for all that come to it."""
import contextlib
import errno
import os
import resource
import signal
import socket

import pytest

from harness import PILOTFS, refused, until
from puppets import Gate, HandWorker

SEATS = {64: 4, 66: 6, 256: 160}  # for workers, by the limit


def limited(files):
    return ["prlimit", f"--nofile={files}:{files}"]


@pytest.fixture
def hire():
    """Starts workers by hand on the site `hand`."""
    hired = []

    def start(mount, count):
        hired.extend(HandWorker(mount) for _ in range(count))
        return hired[-count:]
    yield start
    for worker in hired:
        worker.process.kill()
        worker.process.wait()


def passive(new_mount, files, **keys):
    mount = new_mount().start("--no-local", prefix=limited(files))
    mount.add_site("hand", "passive", cpus_per_node=1, idle_timeout="10m", **keys)
    return mount


def gone(workers):
    return [worker for worker in workers if worker.process.poll() is not None]


def close_quietly(file):
    with contextlib.suppress(OSError):
        file.close()


def sees_its_environment(mount):
    mount.shell("echo 'command = echo $COLOUR' >env.job; COLOUR=teal cp env.job $Q/jobs/")
    return mount.job("env").done().stdout == "teal\n"


def test_surplus_workers_are_turned_away_and_told_why(new_mount, hire):
    mount = passive(new_mount, 256)
    workers = hire(mount, 260)
    until(lambda: (len(mount.workers()), len(gone(workers))) == (160, 100), mount.describe)
    cause = "limit of 256 open files leaves room for 160 workers"
    assert all(cause in worker.log for worker in gone(workers))
    assert mount.errors.count(cause) == 1
    assert cause in " ".join(mount.read("status").split())
    assert sees_its_environment(mount)
    mount.run("spread", "true", array="1-500")


def test_strangers_and_drafts_leave_descriptors_for_the_rest(new_mount, hire):
    mount = passive(new_mount, 64)
    hire(mount, 3)
    until(lambda: len(mount.workers()) == 3, mount.describe)
    port = int(mount.site("hand").read("join").split("127.0.0.1:")[1].split()[0])
    with contextlib.ExitStack() as held:
        with refused(errno.EMFILE):
            for number in range(64):
                draft = open(mount.jobs / f".draft{number}", "wb", buffering=0)
                held.callback(close_quietly, draft)
                for _ in range(17):
                    draft.write(b"true\n" * 13_000)
        for _ in range(200):
            held.enter_context(socket.create_connection(("127.0.0.1", port)))
        hire(mount, 1)[0].joined()
        assert sees_its_environment(mount)
        assert len(os.listdir(f"/proc/{mount.pid}/fd")) <= 64 - 12


def test_a_worker_that_is_away_keeps_its_seat_and_its_task(new_mount, hire):
    mount, seats = passive(new_mount, 64), SEATS[64]
    gate = Gate(mount)
    job = mount.submit("a", gate.wait, array=f"1-{seats}")
    known = hire(mount, seats)
    until(lambda: job.status["tasks_running"] == seats, job.describe)
    known[0].process.send_signal(signal.SIGSTOP)
    mount.kill()
    mount.start(prefix=limited(64))
    (newcomer,) = hire(mount, 1)
    newcomer.exit_status()
    assert "open files" in newcomer.log
    known[0].process.send_signal(signal.SIGCONT)
    gate.open()
    assert job.done().status["attempts"] == seats


def test_a_remount_with_fewer_seats_than_workers_costs_no_task(new_mount, hire):
    mount, seats = passive(new_mount, 66, worker_timeout="2s"), SEATS[66]
    gate = Gate(mount)
    job = mount.submit("a", f"touch began$PILOTFS_INDEX; {gate.wait}", array=f"1-{seats}")
    workers = hire(mount, seats)
    until(lambda: len(list(mount.work.glob("began*"))) == seats, job.describe)
    mount.kill()
    mount.start(prefix=limited(64))
    until(lambda: "must wait to rejoin" in mount.errors)
    mount.shell("sleep 3")  # longer than worker_timeout
    assert not gone(workers)
    gate.open()
    assert job.done().status["attempts"] == seats


def test_no_block_is_bought_whose_worker_would_be_turned_away(new_mount, toy):
    mount, seats = new_mount().start("--no-local", prefix=limited(64)), SEATS[64]
    gate = Gate(mount)
    job = mount.submit("a", gate.wait, array="1-10", walltime="10m")
    site = toy.add_site(mount, cpus_per_node=1, max_blocks=10, max_nodes=1)
    until(lambda: job.status["tasks_running"] == seats and "open files" in site.why, site.describe)
    polls = toy.calls("poll")
    until(lambda: toy.calls("poll") > polls + 10)
    assert len(toy.submissions) == seats
    gate.open()
    job.done()
    assert "turned away" not in mount.errors


def test_many_sites_take_turns_at_their_commands(new_mount):
    mount = new_mount().start("--no-local", prefix=limited(256))
    sites = [mount.add_site(f"s{number}", "command", submit="sleep 0.2; echo no-room >&2; false",
                            poll="true", cancel="true") for number in range(80)]
    for site in sites:
        site.ctl("probe")
    for site in sites:
        until(lambda: "no-room" in site.why, site.describe)


def test_tasks_get_the_limit_that_the_mount_was_given(new_mount):
    mount = new_mount().start(prefix=["prlimit", "--nofile=100:2000"])
    assert resource.prlimit(mount.pid, resource.RLIMIT_NOFILE) == (2000, 2000)
    assert mount.run("a", "ulimit -Sn; ulimit -Hn", inherit_env="no").stdout == "100\n2000\n"


def test_a_limit_too_low_to_work_with_is_refused(new_mount):
    mount = new_mount()
    result = mount.command([*limited(40), PILOTFS, "mount", mount.path], check=False)
    assert result.returncode == 1 and "`ulimit -Hn` allows 40" in result.stderr


def test_a_block_file_that_cannot_be_read_is_not_empty(mount):
    mount.run("a", "true")
    (block,) = mount.blocks()
    limits = resource.prlimit(mount.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        for name in "script", "log":
            with refused(errno.EMFILE):
                block.read(name)
    finally:
        resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, limits)
    assert block.read("script").startswith("#!/bin/bash")
