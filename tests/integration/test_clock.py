"""Steps of the wall clock, as the mount and all that it starts see them."""
import errno
import os
import struct
import time
from datetime import datetime
from pathlib import Path

import pytest

from harness import BUILD, refused, until
from puppets import Gate

HOUR = 3600
either_way = pytest.mark.parametrize("step", [5 * HOUR, -5 * HOUR])


class Clock:
    def __init__(self, mount):
        self.path = mount.home / "step"
        self.path.write_bytes(bytes(8))
        self.step = 0
        mount.extra_env = {
            "LD_PRELOAD": str(BUILD / "stepped-clock.so"), "STEPPED_CLOCK": str(self.path),
            "ASAN_OPTIONS": mount.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}

    def set(self, step):
        self.step = step
        with open(self.path, "r+b") as file:
            file.write(struct.pack("q", step))

    def shows(self, moment):
        """Whether a time, as text or as seconds, was a moment ago."""
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment.split()[0]).timestamp()
        return -1 < time.time() + self.step - moment < 120


@pytest.fixture
def stepped(new_mount, monkeypatch):
    monkeypatch.setattr("harness.PILOTFS", BUILD / "preloadable/pilotfs")
    mount = new_mount()
    clock = Clock(mount)
    return mount.start("--no-local"), clock


@either_way
def test_shown_times_follow_the_wall_clock_there_and_back(stepped, step):
    mount, clock = stepped
    mount.add_site("here")
    for name, seconds in ("before", 0), ("during", step), ("after", 0):
        clock.set(seconds)
        job = mount.run(name, "true")
        with refused(errno.EINVAL):
            job.ctl("nonsense")
        for moment in (*(job.status[key] for key in ("submitted", "started", "ended")),
                       mount.status["mounted"], mount.workers()[0].status["joined"],
                       mount.blocks()[0].status["started"], mount.errors.splitlines()[-1],
                       job.read("events").splitlines()[-1],
                       mount.read("report.html").split("As of ")[1].split(". ")[0],
                       *(os.stat(path).st_mtime for path in (job, job / "state", mount.jobs))):
            assert clock.shows(moment), (name, moment)


@either_way
@pytest.mark.parametrize("remount", ["never", "after the step", "around the step"])
def test_a_step_neither_ends_nor_stretches_a_block(stepped, toy, step, remount):
    mount, clock = stepped
    toy.add_site(mount, block_walltime="1h", max_blocks=1, idle_timeout="30m")
    gate = Gate(mount)
    job = mount.submit("a", f"touch began; {gate.wait}", walltime="10m")
    until((mount.work / "began").exists, job.describe)
    if remount == "around the step":
        mount.kill()
    clock.set(step)
    if remount == "after the step":
        mount.submit("held", "true", hold="yes")
        mount.kill()
    if remount != "never":
        mount.start()
    mount.run("b", "true", walltime="10m")
    (worker,), (block,) = mount.workers(), mount.blocks()
    assert 3400 < worker.status["time_left"] <= 3601 and 3400 < block.status["time_left"] <= 3601
    assert 0 <= job.status["elapsed"] < 120 and clock.shows(job.status["started"])
    gate.open()
    assert job.done().status["attempts"] == 1


@either_way
def test_an_idle_block_ends_on_time_after_a_step_and_its_undoing(stepped, step):
    mount, clock = stepped
    mount.add_site("here", idle_timeout="1s")
    clock.set(step)
    mount.run("a", "true")
    clock.set(0)
    mount.blocks()[0].until("done")


@either_way
def test_a_step_during_setup_leaves_the_block_its_walltime(stepped, toy, step):
    mount, clock = stepped
    gate = Gate(mount)
    toy.add_site(mount, block_walltime="1h", setup=f"touch {mount.work}/began; {gate.wait}")
    job = mount.submit("a", "true", walltime="10m")
    until((mount.work / "began").exists, job.describe)
    clock.set(step)
    gate.open()
    job.done()
    (worker,) = mount.workers()
    words = Path(f"/proc/{worker.status['pid']}/cmdline").read_text().split("\0")
    assert clock.shows(int(words[words.index("--deadline") + 1]) - HOUR - 0.5)


@either_way
def test_a_node_whose_clock_differs_from_its_launchers_keeps_its_walltime(stepped, toy, step):
    mount, _ = stepped
    (mount.home / "node-step").write_bytes(struct.pack("q", step))
    toy.add_site(mount, block_walltime="1h", launcher=f"env STEPPED_CLOCK={mount.home}/node-step")
    mount.run("a", "true", walltime="10m")
    assert 3400 < mount.workers()[0].status["time_left"] <= 3601


def test_after_a_reboot_with_the_clock_behind_no_stored_time_is_in_the_future(stepped):
    mount, clock = stepped
    mount.add_site("here")
    mount.run("a", "true")
    mount.unmount()
    file = mount.state_dir / "clock"
    file.write_text(" ".join([*file.read_text().split()[:3], "another-boot"]))
    clock.set(-5 * HOUR)
    mount.start()
    assert clock.shows(mount.job("a").status["ended"])
    assert clock.shows(mount.run("b", "true").status["ended"])
