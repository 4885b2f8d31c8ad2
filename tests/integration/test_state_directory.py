"""The state directory: who may use it, what is refused, and how large it grows."""
import contextlib
import errno
import os
import shutil
import stat

import pytest

from harness import is_alive, is_mounted, refused, until
from puppets import Gate

MIB = 1 << 20


def contents(folder):
    """But for the lease, which says who last looked, and the empty log that SQLite makes."""
    return {path: path.read_bytes() for path in folder.rglob("*")
            if path.is_file() and path.stat().st_size and not path.name.startswith("lease.")}


def disk_use(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def refusal_to_mount(mount):
    result = mount.pilotfs("mount", mount, "--state", mount.state_dir, "--listen", "127.0.0.1",
                           check=False)
    assert result.returncode == 1
    assert not is_mounted(mount.path)
    return result.stderr


@pytest.fixture
def stopped(bare_mount):
    """A state directory with some jobs in it, and no mount."""
    bare_mount.add_site("here").ctl("pause")
    for number in range(20):
        bare_mount.submit(f"job-{number}", f": {'x' * 3000}", array="1-5")
    bare_mount.unmount()
    return bare_mount


def overwrite(offset):
    def damage(database):
        with open(database, "r+b") as file:
            file.seek(offset)
            file.write(b"\xa5" * 2000)
    return damage


DAMAGE = {
    "header": overwrite(0),
    "cut": lambda database: os.truncate(database, database.stat().st_size // 2),
    "emptied": lambda database: os.truncate(database, 0),
    "deleted": os.unlink,
    "format": lambda database: (database.parent / "format").write_text("nonsense\n"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_and_nothing_is_overwritten(stopped, damage):
    DAMAGE[damage](stopped.state_dir / "journal.db")
    before = contents(stopped.state_dir)

    refusal = refusal_to_mount(stopped)
    assert f"{stopped.state_dir} is damaged" in refusal
    assert f"pilotfs salvage {stopped.state_dir} " in refusal
    assert contents(stopped.state_dir) == before


def test_a_newer_format_is_refused_by_name(stopped):
    (stopped.state_dir / "format").write_text("pilotfs state format 99\n")
    before = contents(stopped.state_dir)

    refusal = refusal_to_mount(stopped)
    assert "format 99" in refusal and "newer pilotfs" in refusal
    assert contents(stopped.state_dir) == before


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda packs: os.truncate(packs / "1", 5000)])
def test_lost_output_spoils_only_its_own_reading(mount, lose):
    big = mount.run("big", "head -c 100000 /dev/urandom")
    small = mount.run("small", "echo small")
    mount.unmount()
    lose(mount.state_dir / "packs")
    mount.start()

    with refused(errno.EIO):
        big.read("stdout")
    assert (big.state, small.stdout) == ("done", "small\n")
    assert mount.run("next", "seq 1000").stdout.split() == [str(n + 1) for n in range(1000)]


def test_a_second_mount_is_refused_naming_the_first(mount, new_mount):
    second = new_mount("second")
    second.state_dir = mount.state_dir

    refusal = refusal_to_mount(second)
    assert f"{mount.path} (pid {mount.pid} on host {os.uname().nodename})" in refusal
    mount.run("undisturbed", "true")


def test_a_dead_mount_is_taken_over_at_another_path_with_its_running_task(mount, new_mount):
    job = mount.submit("job", f"echo before; {Gate(mount).wait}; echo after")
    until(lambda: job.stdout, job.describe)
    mount.kill()

    second = new_mount("second")
    second.state_dir = mount.state_dir
    second.start()
    Gate(mount).open()
    assert second.job("job").done().stdout == "before\nafter\n"


def test_a_mount_whose_lease_is_taken_ends(bare_mount):
    lease, = bare_mount.state_dir.glob("lease.*")
    lease.rename(lease.with_suffix(".99"))

    until(lambda: not is_alive(bare_mount.pid), "the mount's process to end")
    assert not is_mounted(bare_mount.path)


def test_only_its_owner_can_read_it(mount):
    mount.run("job", "seq 1000")
    paths = [mount.state_dir, *mount.state_dir.iterdir()]
    assert [path for path in paths if stat.S_IMODE(path.lstat().st_mode) & 0o077] == []


@pytest.mark.heavy
def test_removing_jobs_gives_the_space_back(mount):
    mount.run("first", "head -c 10000000 /dev/urandom")
    kept = mount.run("kept", "seq 20000")
    mount.run("last", "head -c 10000000 /dev/urandom")
    for number in range(100):
        mount.submit(f"long-{number}", f": {'x' * 100000}", hold="yes")
    assert disk_use(mount.state_dir) > 28 * MIB

    mount.ctl("cancel long-*")
    mount.ctl("remove first last long-*")
    until(lambda: disk_use(mount.state_dir) < 2 * MIB,
          lambda: f"the space back, of {disk_use(mount.state_dir)} bytes")
    assert kept.stdout.split() == [str(n + 1) for n in range(20000)]


@pytest.mark.heavy
def test_events_are_bounded(bare_mount):
    mount = bare_mount
    for number in range(100):
        mount.submit(f"{number:0200}", "true")
    for _ in range(130):
        mount.ctl("hold *")
        mount.ctl("release *")
    mount.submit("newest", "true").until("queued")

    events = mount.restart().read("events")
    assert MIB < len(events) <= 4 * MIB
    assert "job newest queued" in events
    assert f"{0:0200} submitted" not in events
    assert disk_use(mount.state_dir) < 8 * MIB


def test_errors_are_bounded(bare_mount):
    mount = bare_mount
    for number in range(1500):
        with refused(errno.EINVAL):
            open(mount.jobs / f"{number:0200}.txt", "w")

    errors = mount.restart().errors
    assert len(errors) <= 256 * 1024
    assert f"{1499:0200}.txt" in errors and f"{0:0200}.txt" not in errors
