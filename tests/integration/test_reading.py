"""Everyday tools see an ordinary file system."""
import errno
import hashlib
import os
import shutil
import signal
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, refused, spec, until
from test_disk_faults import hung_store

GATE = "until test -e {}; do sleep 0.02; done"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*") if path.is_file()}


def test_the_tree_has_the_entries_of_the_interface(mount):
    job = mount.submit("a", "sleep 600").until("running")
    (worker,), (block,), site = mount.workers(), mount.blocks(), mount.site("local")
    common = "state status status.json why events ctl"
    for folder, names in [
        (mount, "README status status.json errors events report.html usage.tsv ctl"
                " jobs workers blocks sites by-state"),
        (job, f"{common} stdout stderr exit env tasks.tsv results.tsv tasks failed"),
        (job.task(1), f"{common} stdout stderr exit env tasks.tsv results.tsv attempts"),
        (job.task(1) / "attempts/1", "status stdout stderr"),
        (worker, f"{common} log block running"),
        (block, f"{common} log script site workers"),
        (site, f"{common} plan join blocks"),
        (mount / "by-state", "held waiting queued running done failed cancelled invalid stale"),
    ]:
        assert sorted(os.listdir(folder)) == sorted(names.split())
    for link, target in [(worker / "block", block), (worker / "running/a.1", job.task(1)),
                         (block / "site", site), (block / "workers" / worker.name, worker),
                         (site / "blocks" / block.name, block),
                         (mount / "by-state/running/a", job)]:
        assert os.path.realpath(link) == str(target)
        assert os.lstat(link).st_size == len(os.readlink(link))
    assert os.readlink(mount / "by-state/running/a") == "../../jobs/a"
    for missing in ["by-state/done/a", "jobs/a/tasks/0", "jobs/a/tasks/01", "workers/0",
                    "jobs/a/tasks/1/attempts/2", "blocks/4294967297", "jobs/a/plan"]:
        assert not os.path.lexists(mount / missing)


def test_walking_the_whole_tree_neither_hangs_nor_changes_it(mount):
    mount.run("ended", "echo needle-$((6 * 7))", array="1-2")
    mount.submit("held", "true", hold="yes")
    running = mount.submit("running", "sleep 600")
    until(lambda: "job running running" in running.read("events"))
    events = mount.read("events")
    found = mount.shell("cd $Q; grep -rl needle-42 .").stdout.split()
    assert "./jobs/ended/stdout" in found and "./jobs/ended/tasks/2/attempts/1/stdout" in found
    assert mount.shell("ls -lR $Q; cat $Q/jobs/running/[a-eg-s]*").stderr == ""
    inodes = mount.shell(r"find $Q ! -type l -printf '%i\n'").stdout.split()
    assert len(inodes) == len(set(inodes)) > 100
    assert mount.shell("find $Q -name wait").stdout == ""
    assert os.stat(mount / "jobs/running/wait").st_size == 0
    assert (mount.read("events"), mount.errors) == (events, "")


def test_sizes_and_times_are_true(mount):
    before = time.time()
    job = mount.run("a", "sleep 0.02; seq 1000; echo oops >&2", array="1-2")
    for name, data in contents(job.path).items():
        facts = os.stat(job / name)
        assert facts.st_size == len(data), name
        assert (facts.st_uid, stat.S_IMODE(facts.st_mode) & 0o077) == (os.getuid(), 0)
    assert mount.shell("wc -c <$Q/jobs/a/stdout; tail -n 1 $Q/jobs/a/stdout").stdout \
        == "7786\n1000\n"
    assert before < os.stat(job / "stdout").st_mtime <= time.time()


def test_an_ended_job_is_copied_whole_by_each_tool(mount):
    job = mount.run("a", "head -c 300000 /dev/urandom; echo oops >&2", array="1-2")
    result = mount.shell("cp -r $Q/jobs/a cp; cp -a $Q/jobs/a cp-a; rsync -a $Q/jobs/a/ rsync;"
                         "tar cf a.tar -C $Q/jobs a; tar xf a.tar; mv a tar")
    assert result.stderr == ""
    shutil.copytree(job, mount.work / "python")
    expected = contents(job.path)
    assert len(expected["stdout"]) == 600_000
    for tool in "cp", "cp-a", "rsync", "tar", "python":
        assert contents(mount.work / tool) == expected, tool


def test_a_changing_file_is_never_padded_or_cut(mount):
    mount.submit("a", "echo line", array="1-1000000")
    mount.shell("for n in {1..15}; do cp $Q/status.json cp$n; "
                "tar c -C $Q status.json | tar xO >tar$n; done")
    for number in range(15):
        shutil.copyfile(mount / "status.json", mount.work / f"python{number}")
    for copy in mount.work.iterdir():
        assert copy.read_text().rstrip("\n").endswith("}"), copy.name
        assert "\0" not in copy.read_text()


def test_tail_follows_output_and_events(mount):
    job = mount.submit("a", f"echo one; {GATE.format('go')}; echo two")
    output = mount.spawn(["tail", "-f", "-s", "0.02", job / "stdout"])
    events = mount.spawn(["tail", "-f", "-s", "0.02", mount / "events"])
    assert output.stdout.readline() == "one\n"
    assert job.read("exit") == ""
    (mount.work / "go").touch()
    assert output.stdout.readline() == "two\n"
    assert any(" job a done" in line for line in events.stdout)


@pytest.mark.parametrize("path", ["stdout", "tasks/1/stdout"])
def test_tail_shows_each_new_attempt_and_run_from_its_start(mount, path):
    job = mount.submit("a", "echo attempt $PILOTFS_ATTEMPT; false")
    job.wait()
    tail = mount.spawn(["tail", "-f", "-s", "0.1", job / path], stderr=subprocess.DEVNULL)
    assert tail.stdout.readline() == "attempt 1\n"
    job.ctl("retry")
    assert tail.stdout.readline() == "attempt 2\n"
    job.wait()
    with open(job / path) as unread:
        mount.run("a", "echo the second run")
        assert tail.stdout.readline() == "the second run\n"
        assert unread.readline() == "attempt 2\n"


def test_an_open_file_outlives_its_job(mount):
    job = mount.run("a", "true")
    with open(job / "status") as status:
        os.unlink(mount.jobs / "a.job")
        text = status.read()
        assert "state = done" in text and os.fstat(status.fileno()).st_size == len(text)


def read_rest(fd):
    """As cat does, with no stat."""
    return b"".join(iter(lambda: os.read(fd, 1 << 16), b""))


@pytest.mark.parametrize("path", ["stdout", "stderr", "tasks/2/stdout", "tasks/1/attempts/1/stderr",
                                  "tasks.tsv"])
@pytest.mark.parametrize("fate", ["removed", "replaced", "replaced twice"])
def test_a_reader_gets_the_rest_or_estale(mount, path, fate):
    job = mount.run("a", "seq 50000; seq 50000 >&2", array="1-2")
    whole = (job / path).read_bytes()
    with open(job / path, "rb", buffering=0) as file:
        start = file.read(10)
        if fate == "removed":
            os.unlink(mount.jobs / "a.job")
        for _ in range({"removed": 0, "replaced": 1, "replaced twice": 2}[fate]):
            mount.run("a", "seq 7 90000; seq 7 90000 >&2", array="1-2")
        if fate == "replaced":
            assert start + file.read() == whole
        else:
            with refused(errno.ESTALE):
                file.read()


@pytest.mark.parametrize("path", ["stdout", "events"])
def test_a_file_that_was_still_growing_does_not_end_cleanly_when_its_job_goes(mount, path):
    job = mount.submit("a", f"echo one; {GATE.format('go')}; echo two")
    until(lambda: job.stdout)
    with open(job / path, "rb", buffering=0) as early:
        assert early.read()
        (mount.work / "go").touch()
        job.done()
        with open(job / path, "rb", buffering=0) as late:
            assert late.read()
            os.unlink(mount.jobs / "a.job")
            assert late.read() == b""
        with refused(errno.ESTALE):
            early.read()


@pytest.mark.parametrize("path", ["stdout", "tasks/1/stdout"])
@pytest.mark.parametrize("stats", [False, True])
def test_a_reader_stays_with_its_attempt_to_the_end(mount, path, stats):
    job = mount.submit("a", f"echo one $PILOTFS_ATTEMPT; {GATE.format('go')};"
                            "seq $PILOTFS_ATTEMPT $((PILOTFS_ATTEMPT * 2)); false")
    until(lambda: job.stdout)
    with open(job / path, "rb", buffering=0) as part, open(job / path, "rb", buffering=0) as all_:
        assert (part.read(3), all_.read(6)) == (b"one", b"one 1\n")
        (mount.work / "go").touch()
        job.wait()
        job.ctl("retry")
        job.wait()
        for file, rest in (all_, b"1\n2\n"), (part, b" 1\n1\n2\n"):
            assert (file.read() if stats else read_rest(file.fileno())) == rest
            for _ in range(3):
                assert file.read() == b""


def test_an_arrays_output_is_never_a_mixture_of_attempts(mount):
    job = mount.submit("a", "echo task $PILOTFS_INDEX try $PILOTFS_ATTEMPT; false", array="1-3")
    job.wait()
    with open(job / "stdout", "rb", buffering=0) as file:
        assert file.read(5) == b"task "
        job.task(3).ctl("retry")
        job.wait()
        assert read_rest(file.fileno()) == b"1 try 1\ntask 2 try 1\ntask 3 try 1\n"
    with open(job / "stdout", "rb", buffering=0) as file:
        assert file.read(13) == b"task 1 try 1\n"
        job.ctl("retry")
        job.wait()
        with refused(errno.ESTALE):
            file.read()


def test_tail_of_an_array_starts_over_when_an_earlier_task_does(mount):
    job = mount.submit("a", "echo $PILOTFS_INDEX.$PILOTFS_ATTEMPT; false", array="1-2")
    job.wait()
    tail = mount.spawn(["tail", "-f", "-s", "0.05", job / "stdout"], stderr=subprocess.DEVNULL)
    assert [tail.stdout.readline() for _ in range(2)] == ["1.1\n", "2.1\n"]
    job.task(1).ctl("retry")
    assert "1.2\n" in tail.stdout and tail.stdout.readline() == "2.1\n"


def test_an_unmount_is_an_error_to_readers_and_waiters(mount):
    ended = mount.run("ended", "seq 1000")
    job = mount.submit("held", "true", hold="yes")
    waiter = mount.blocked_reader(job / "wait")
    with open(ended / "stdout", "rb", buffering=0) as file:
        file.read(10)
        mount.unmount()
        with refused(errno.ENOTCONN):
            read_rest(file.fileno())
    assert (waiter.communicate(timeout=DEADLINE)[0], waiter.returncode) == ("", 1)


def test_status_answers_and_the_report_waits_while_the_state_disk_hangs(mount):
    mount.run("a", "true")
    with hung_store(mount):
        assert "1 done" in mount.shell("cat $Q/status").stdout
        copy = mount.spawn(["cp", mount / "report.html", "copy"])
    assert copy.wait(DEADLINE) == 0
    assert (mount.work / "copy").read_text().rstrip().endswith("</html>")


def test_a_listing_misses_nothing_while_others_come_and_go(bare_mount):
    names = [f"{'long name ' * 20}{number}" for number in range(300)]
    for name in names:
        bare_mount.submit(name, "true", hold="yes")
    seen = []
    for entry in os.scandir(bare_mount.jobs):
        if entry.name.endswith(".job"):
            seen.append(entry.name.removesuffix(".job"))
            os.unlink(entry)
    assert seen == names


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_frees_a_blocked_wait(mount, number):
    job = mount.submit("a", "sleep 600").until("running")
    patient = mount.blocked_reader(job / "wait")
    for folder in job, job.task(1), mount:
        waiter = mount.blocked_reader(folder / "wait")
        waiter.send_signal(number)
        assert waiter.wait(DEADLINE) == -number
    job.ctl("cancel")
    assert patient.communicate(timeout=DEADLINE)[0] == "cancelled\n"


def test_a_task_can_be_waited_for_alone(mount):
    job = mount.submit("a", GATE.format("go$PILOTFS_INDEX"), array="1-2")
    waiter = mount.blocked_reader(job.task(1) / "wait")
    (mount.work / "go1").touch()
    assert waiter.communicate(timeout=DEADLINE)[0] == "done\n"
    job.until("running")


def test_the_root_wait_sums_up(mount):
    assert mount.wait() == "done"
    mount.submit("good", "true")
    assert mount.wait() == "done"
    mount.submit("bad", "false")
    assert mount.wait() == "failed"
    mount.submit("held", "true", hold="yes")
    assert mount.wait() == "stuck"


def test_64_writers_never_read_an_earlier_runs_answer(mount):
    mount.shell("""
        for writer in {1..64}; do
            for round in 1 2 3; do
                echo "command = expr $writer \\* $((round % 2))" >$writer.job
                cp $writer.job $Q/jobs/
                cat $Q/jobs/$writer/wait $Q/jobs/$writer/stdout
            done >$writer.answers &
        done
        wait""", timeout=4 * DEADLINE)
    for writer in range(1, 65):
        assert (mount.work / f"{writer}.answers").read_text().split() \
            == ["done", str(writer), "failed", "0", "done", str(writer)]
    assert mount.errors == ""


def test_64_threads_never_overtake_their_own_close(bare_mount):
    start = threading.Barrier(64)

    def write(name):
        start.wait()
        for _ in range(10):
            (bare_mount.jobs / f"{name}.job").write_text(spec("true"))
            assert bare_mount.job(name).state == "queued"
            bare_mount.job(name).ctl("cancel")

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(write, map(str, range(64))))


@pytest.mark.heavy
def test_100_mb_of_binary_output_read_back_byte_for_byte(mount):
    job = mount.submit("a", "head -c 100000000 /dev/urandom | tee copy")
    until(lambda: os.stat(job / "stdout").st_size, "live output")
    job.done()
    with open(job / "stdout", "rb") as output, open(mount.work / "copy", "rb") as copy:
        assert hashlib.file_digest(output, "sha1").digest() \
            == hashlib.file_digest(copy, "sha1").digest()
        assert output.tell() == 100_000_000
        for offset in 0, 65_535, 77_777_777, 99_999_999:
            assert os.pread(output.fileno(), 200_000, offset) \
                == os.pread(copy.fileno(), 200_000, offset)
    os.unlink(mount.work / "copy")
