"""Damage to the state directory costs only the jobs that it touches, and their `why` says so."""
import contextlib
import errno
import os
import random
import shutil
import sqlite3

import pytest

from harness import REPOSITORY, refused, until
from puppets import Gate

RECORD_KINDS = {"counters": 0, "settings": 1, "site": 2, "block": 3, "worker": 6, "attempts": 7}
OF_VICTIM = "(SELECT run FROM sources WHERE name = 'victim')"


def run_sql(mount, statement):
    """SQLite alone writes no checksums, so all that it changes is damage."""
    with contextlib.closing(sqlite3.connect(mount.state_dir / "journal.db")) as database, database:
        assert database.execute(statement).rowcount != 0


def replace_bytes(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def stopped(mount):
    """The jobs before and victim are done, and after is held."""
    mount.run("before", "echo first")
    mount.submit("victim", "echo $PILOTFS_INDEX; echo ran >>runs", array="1-2").done()
    mount.submit("after", "echo run1", hold="yes")
    mount.unmount()
    return mount


def check_the_others(mount):
    assert (mount.job("before").state, mount.job("before").stdout) == ("done", "first\n")
    assert "damaged" not in mount.job("before").why + mount.job("after").why
    mount.job("after").ctl("release")
    assert mount.job("after").done().stdout == "run1\n"
    assert (mount.work / "runs").read_text() == "ran\nran\n"


def test_a_flipped_bit_in_a_command_is_mended(stopped):
    replace_bytes(stopped.state_dir / "journal.db", b"echo run1", b"echo run3")
    stopped.start()
    check_the_others(stopped)
    assert "mended" in stopped.errors


def test_flipped_bits_anywhere_change_nothing(stopped):
    def look():
        return [(job.state, job.why, job.stdout, stopped.read(f"jobs/{job.path.name}.job"))
                for job in map(stopped.job, ("before", "victim", "after"))]
    stopped.start()
    sound = look()
    chance = random.Random(1)
    for _ in range(5):
        stopped.unmount()
        data = bytearray((stopped.state_dir / "journal.db").read_bytes())
        for page in range(0, len(data), 4096):
            data[page + chance.randrange(4096)] ^= 1 << chance.randrange(8)
        (stopped.state_dir / "journal.db").write_bytes(data)
        stopped.start()
        assert look() == sound


def test_a_damaged_command_does_not_run(stopped):
    replace_bytes(stopped.state_dir / "journal.db", b"echo run1", b"echo oops")
    stopped.start()
    job = stopped.job("after")
    assert job.state == "invalid" and "damaged where it kept its file" in job.why
    with refused(errno.EIO):
        (stopped.jobs / "after.job").read_text()
    assert stopped.job("victim").stdout == "1\n2\n"
    assert stopped.run("after", "echo anew").stdout == "anew\n"


@pytest.mark.parametrize("statement", [
    f"UPDATE records SET value = x'ffff' WHERE kind = 5 AND key = {OF_VICTIM}",
    "UPDATE sources SET text = 'command = true' WHERE name = 'victim'",
    f"INSERT INTO changes SELECT {OF_VICTIM}, 1, x'00', 0",
])
def test_a_job_whose_state_is_unknown_neither_runs_nor_looks_done(stopped, statement):
    run_sql(stopped, statement)
    stopped.start()
    assert "journal.db.damaged" in stopped.errors
    stopped.restart()
    victim = stopped.job("victim")
    assert victim.state == "invalid" and "damaged" in victim.why
    check_the_others(stopped)


def test_damaged_output_is_an_error(stopped):
    replace_bytes(stopped.state_dir / "journal.db", b"1\n2\n", b"1\n9\n")
    stopped.start()
    victim = stopped.job("victim")
    with refused(errno.EIO):
        victim.task(2).read("stdout")
    with refused(errno.EIO):
        victim.read("stdout")
    assert victim.state == "done" and "damaged where it kept part of its output" in victim.why
    check_the_others(stopped)


def test_a_flipped_bit_in_a_pack_is_an_error(mount):
    job = mount.run("job", "seq 1000")
    mount.unmount()
    replace_bytes(mount.state_dir / "packs/1", b"\n500\n", b"\n501\n")
    mount.start()
    with refused(errno.EIO):
        job.read("stdout")
    assert "damaged where it kept a piece of output" in job.why


def test_why_can_be_read_when_the_error_message_is_damaged(mount):
    job = mount.submit("job", "seq 1000 >&2; exit 3")
    job.until("failed")
    mount.unmount()
    replace_bytes(mount.state_dir / "packs/1", b"\n500\n", b"\n501\n")
    mount.start()
    assert "damaged" in job.why


@pytest.mark.parametrize("key", ["after", "after_any", "after_each"])
def test_dependents_wait_for_a_job_whose_end_is_no_longer_known(mount, key):
    keys = {"array": "1-2", key: "victim"}
    mount.submit("victim", "true", array="1-2").done()
    done = mount.submit("done", "true", **keys).done()
    held = mount.submit("held", "true", hold="yes", **keys)
    mount.unmount()
    run_sql(mount, "UPDATE sources SET text = 'since = abolished' WHERE name = 'victim'")
    mount.start()
    held.ctl("release")
    mount.restart()
    assert done.state == "done"
    assert held.state == "waiting" and "job victim ended is no longer known" in held.why
    mount.submit("victim", "true", array="1-2")
    held.done()


def test_a_damaged_environment_is_not_taken_for_an_empty_one(stopped):
    run_sql(stopped, "UPDATE environments SET data = x'00'")
    stopped.start()
    job = stopped.job("after")
    job.ctl("release")
    job.until("failed")
    assert "damaged where it kept its environment" in job.why
    assert stopped.job("victim").state == "done"


@pytest.mark.parametrize("kind", RECORD_KINDS)
def test_a_damaged_record_of_no_job_does_not_stop_the_mount(mount, kind):
    done = mount.run("done", "echo done")
    running = mount.submit("running", f"echo ran >>runs; echo begun; {Gate(mount).wait}")
    until(lambda: running.stdout, running.describe)
    mount.unmount()
    run_sql(mount, f"UPDATE records SET value = x'ffff' WHERE kind = {RECORD_KINDS[kind]}")
    mount.start()
    Gate(mount).open()

    if kind in ("counters", "settings"):
        running.done()
    else:
        assert running.state == "failed" and "damaged" in running.why
    mount.add_site("another")
    assert mount.run("new", "echo new").stdout == "new\n"
    mount.restart()
    assert (done.state, done.stdout) == ("done", "done\n")
    assert (mount.work / "runs").read_text() == "ran\n"


@pytest.fixture
def released(new_mount):
    """Format 1 has no checksums, so what is changed in it is taken for what was stored."""
    mount = new_mount()
    shutil.copytree(REPOSITORY / "tests/states/format-1", mount.state_dir)
    return mount


@pytest.mark.parametrize("statement", [
    "UPDATE sources SET text = CAST('since = abolished' AS BLOB) WHERE name = 'held'",
    "UPDATE changes SET pairs = x'056370757300056d616e7900'",
], ids=["text", "changes"])
def test_a_stored_text_that_is_now_refused_costs_only_its_job(released, statement):
    run_sql(released, statement)
    released.start().restart()
    held = released.job("held")
    assert held.state == "invalid" and "was valid, and now is refused" in held.why
    assert released.job("twice").stdout == "second\n"


def test_a_stored_site_that_is_now_refused_costs_only_its_tasks(released):
    for kind in 1, 2:
        with contextlib.closing(sqlite3.connect(released.state_dir / "journal.db")) as db, db:
            for key, value in db.execute("SELECT key, value FROM records WHERE kind = ?",
                                         [kind]).fetchall():
                db.execute("UPDATE records SET value = ? WHERE kind = ? AND key = ?",
                           [value.replace(b"passive", b"retired"), kind, key])
    released.start().restart()
    assert released.site("lab").state == "invalid" and "retired" in released.site("lab").why
    assert released.job("running").state == "failed"
    assert released.job("twice").stdout == "second\n"


@pytest.mark.parametrize("kind", RECORD_KINDS.values())
def test_a_record_that_makes_no_sense_is_dropped(released, kind):
    run_sql(released,
            f"UPDATE records SET value = CAST(value || x'ff' AS BLOB) WHERE kind = {kind}")
    released.start()
    assert "is dropped" in released.errors
    assert released.restart().job("twice").stdout == "second\n"


def spoil_header(state):
    with open(state / "journal.db", "r+b") as file:
        file.write(b"\xa5" * 4096)


def lose_commits(state):
    (state / "census").write_text("generation 999999\n")


@pytest.mark.parametrize("damage", [spoil_header, lose_commits,
                                    lambda state: (state / "format").write_text("?")])
def test_salvage_saves_what_a_mount_refuses(stopped, damage):
    stopped.start().site("local").ctl("pause")
    stopped.submit("queued", "echo queued").until("queued")
    stopped.unmount()
    old, new = stopped.state_dir, stopped.home / "new"
    damage(old)
    refusal = stopped.pilotfs("mount", stopped, "--state", old, "--listen", "127.0.0.1",
                              check=False)
    assert f"pilotfs salvage {old} " in refusal.stderr
    before = contents(old)

    assert "Jobs saved: 4." in stopped.pilotfs("salvage", old, new).stdout
    assert contents(old) == before
    stopped.state_dir = new
    stopped.start().site("local").ctl("resume")
    queued = stopped.job("queued")
    assert queued.state == "held" and "salvaged" in queued.why
    assert stopped.restart().job("queued").state == "held"
    queued.ctl("release")
    assert queued.done().stdout == "queued\n"
    assert stopped.job("victim").stdout == "1\n2\n"
    check_the_others(stopped)


def test_salvage_names_the_jobs_that_lost_something(stopped):
    stopped.start()
    for number in range(20):
        stopped.submit(f"long-{number}", f": {'x' * 3000}", hold="yes")
    stopped.unmount()
    database = stopped.state_dir / "journal.db"
    database.write_bytes(database.read_bytes()[:-5 * 4096])

    told = stopped.pilotfs("salvage", stopped.state_dir, stopped.home / "new").stdout
    assert "Jobs saved: 23." in told and "damaged where it kept its file" in told
    stopped.state_dir = stopped.home / "new"
    stopped.start()
    assert stopped.job("before").stdout == "first\n"


def test_salvage_refuses_what_would_do_harm(mount):
    def refusal(old, new):
        result = mount.pilotfs("salvage", old, new, check=False)
        assert result.returncode == 1
        return result.stderr
    assert "in use" in refusal(mount.state_dir, mount.home / "new")
    mount.unmount()
    assert "File exists" in refusal(mount.state_dir, mount.work)
    assert "outside" in refusal(mount.state_dir, mount.state_dir / "new")
    assert "no journal.db" in refusal(mount.work, mount.home / "new")


@pytest.mark.parametrize("seed", range(int(os.environ.get("PILOTFS_BLOWS", 12))))
def test_overwritten_bytes_change_no_job_silently(released, seed):
    def look(job):
        return job.state, job.stdout, released.read(f"jobs/{job.path.name}.job")
    names = "twice", "failed", "held", "invalid"
    released.start()
    sound = [look(released.job(name)) for name in names]
    released.unmount()
    database, chance = released.state_dir / "journal.db", random.Random(seed)
    data = bytearray(database.read_bytes())
    at = chance.choice([at for at in range(4096, len(data)) if data[at]])
    data[at:at + 1 + seed % 4 * 7] = chance.randbytes(1 + seed % 4 * 7)
    database.write_bytes(data)

    released.start().restart()
    for name, before in zip(names, sound):
        job = released.job(name)
        if not job.path.exists():  # its name is what was hit
            assert any("damaged" in released.job(other).why
                       for other in os.listdir(released / "by-state/invalid"))
        elif "damaged" not in job.why:
            assert look(job) == before
