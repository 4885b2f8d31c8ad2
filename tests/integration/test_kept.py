"""The tasks of ended arrays are kept by the kernel and the mount, and are never shown stale."""
import errno
import os
import signal
import subprocess
import threading

import pytest

from harness import DEADLINE, Mount, memory_bytes, refused, until
from served import Attached

TASKS = 20
SAY = "cat word; echo $PILOTFS_INDEX"


def look(tasks):
    """All that can be seen there. Each stat comes before any open, which might correct it."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(tasks) for name in names]
    sizes = {path: os.stat(path).st_size for path in paths}
    seen = {}
    for path in paths:
        with open(path, "rb") as file:
            seen[os.path.relpath(path, tasks)] = text = file.read()
        assert len(text) == sizes[path], path
    return seen


def keep(job):
    """Reads it all, and again, since the first few files are not kept."""
    look(job / "tasks")
    return look(job / "tasks")


def say(mount, word):
    (mount.work / "word").write_text(word + "\n")


def run_array(mount, word="old", name="a", command=SAY, array=f"1-{TASKS}", **keys):
    say(mount, word)
    job = mount.submit(name, command, array=array, **keys)
    job.wait()
    return job


def retry(mount, job):
    say(mount, "good enough")
    job.ctl("retry")
    job.done()
    return "3/stdout", b"good enough\n3\n"


def redo_a_task(mount, job):
    say(mount, "good")
    job.task(2).ctl("redo")
    job.task(2).done()
    job.wait()
    return "2/attempts/2/stdout", b"good\n2\n"


def accept_a_task(mount, job):
    job.task(3).ctl("accept")
    return "3/state", b"done\n"


def set_a_key(mount, job):
    mount.ctl("set memory 123M a")
    return "3/status", b"memory = 123M\n"


def update(mount, job):
    (mount.work / "list").write_text("".join(f"i{i}\n" for i in range(1, TASKS + 2) if i != 5))
    job.ctl("update drop")
    job.wait()
    assert not os.path.exists(job.task(5)) and not os.access(job.task(5) / "stdout", os.R_OK)
    return f"{TASKS + 1}/state", b"done\n"


def go_stale(mount, job):
    job.task(3).ctl("accept")
    keep(job)
    mount.job("first").ctl("redo")
    mount.job("first").done()
    return "2/state", b"stale\n"


def rewrite(mount, job):
    run_array(mount, "written anew", array="3-19")
    assert not os.path.exists(job.task(2))
    with refused(errno.ENOENT):
        os.listdir(job.task(TASKS))
    return "4/stdout", b"written anew\n4\n"


def rename(mount, job):
    os.rename(mount.jobs / "a.job", mount.jobs / "longer.job")
    assert not os.path.exists(job) and not os.path.exists(job.task(2) / "stdout")
    assert b"name = longer\n" in keep(mount.job("longer"))["2/status"]
    os.rename(mount.jobs / "longer", mount.jobs / "b")
    assert not os.path.exists(mount.jobs / "longer")
    job.path = mount.jobs / "b"
    return "2/status", b"name = b\n"


def remove_and_submit(mount, job):
    mount.ctl("remove a")
    assert not os.access(job, os.F_OK) and not os.path.exists(job.task(2) / "stdout")
    run_array(mount, "another job")
    return "2/stdout", b"another job\n2\n"


@pytest.mark.parametrize("change", [retry, redo_a_task, accept_a_task, set_a_key, update, go_stale,
                                    rewrite, rename, remove_and_submit])
def test_a_change_shows_at_once_as_a_fresh_mount_shows_it(mount, change):
    mount.run("first", "true")
    say(mount, "old")
    (mount.work / "list").write_text("".join(f"i{i}\n" for i in range(1, TASKS + 1)))
    job = mount.submit("a", f"{SAY}; [ $PILOTFS_INDEX != 3 ] || grep -q good word",
                       each_line="list", after="first")
    assert job.wait() == "failed"
    before = keep(job)
    path, text = change(mount, job)
    after = look(job / "tasks")
    assert text in after[path] and text not in before.get(path, b"")
    mount.restart()
    assert look(job / "tasks") == after


@pytest.mark.parametrize("script", ["os.rename('a.job', 'b.job')", "os.unlink('a.job')",
                                    "open('../ctl', 'wb', 0).write(b'remove a')"])
def test_a_name_that_was_just_walked_often_goes_at_once(bare_mount, script):
    bare_mount.submit("a", "true", hold="yes").until("held").ctl("cancel")
    bare_mount.command(["/usr/bin/python3", "-c", f"""import os
for _ in range(1000): os.stat('a/tasks')
{script}
assert not os.path.exists('a') and not os.path.exists('a/tasks')"""], cwd=bare_mount.jobs)


def test_an_attached_mount_shows_a_change_at_once(new_mount):
    mount = new_mount(kind=Attached).start()
    job = run_array(mount)
    assert keep(job)["7/stdout"] == b"old\n7\n"
    say(mount, "newer")
    job.ctl("redo")
    job.done()
    assert look(job / "tasks")["7/stdout"] == b"newer\n7\n"
    mount.shell("rm -r $Q/jobs/a")
    assert not os.listdir(mount.jobs)


def test_what_is_kept_is_seen_without_the_mount(mount):
    job = run_array(mount)
    keep(job)
    script = """import os, pathlib, sys
os.stat("stderr"); fd = os.open("stdout", os.O_RDONLY); print(flush=True); input()
pathlib.Path(sys.argv[1]).write_bytes(os.read(fd, 99) + b"%d" % os.stat("stderr").st_size)"""
    seen = mount.work / "seen"
    reader = mount.spawn(["/usr/bin/python3", "-Ic", script, seen], cwd=job.task(7),
                         stdin=subprocess.PIPE)
    reader.stdout.readline()
    os.kill(mount.pid, signal.SIGSTOP)
    try:
        print(file=reader.stdin, flush=True)
        until(lambda: seen.exists() and seen.read_text() == "old\n7\n0", "what was kept")
    finally:
        os.kill(mount.pid, signal.SIGCONT)


def test_open_files_keep_their_content_and_tail_follows(mount):
    job = run_array(mount)
    keep(job)
    task = job.task(7)
    tail = mount.spawn(["tail", "-s", "0.01", "-f", task / "stdout"], stderr=subprocess.DEVNULL)
    assert tail.stdout.readline() + tail.stdout.readline() == "old\n7\n"
    status = task.read("status")
    inside = mount.spawn(["sh", "-c", "read go; stat -c %s stdout; cat stdout; ls attempts"],
                         stdin=subprocess.PIPE, cwd=task)
    with open(task / "status") as old_status, open(job.task(8) / "stdout", "rb", 0) as output:
        assert output.read(2) == b"ol"
        say(mount, "much newer")
        job.ctl("redo")
        job.done()
        assert mount.shell("cat $Q/jobs/a/tasks/*/stdout").stdout.count("much newer") == TASKS
        assert output.read() == b"d\n8\n"
        assert mount.command(["cat"], stdin=old_status).stdout == status
    assert tail.stdout.readline() + tail.stdout.readline() == "much newer\n7\n"
    assert inside.communicate("\n", timeout=DEADLINE)[0] == "13\nmuch newer\n7\n1\n2\n"


def test_readers_that_race_with_changes_see_only_whole_files(mount):
    job = run_array(mount)
    is_over, faults = threading.Event(), []

    def read():
        try:
            while not is_over.is_set():
                for index in os.listdir(job / "tasks"):
                    assert job.task(index).status["index"] == int(index)
        except Exception as fault:
            faults.append(fault)

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    try:
        for turn in range(24):
            job.ctl(f"priority {10 ** (turn % 4)}")
            for index in range(1, TASKS + 1):
                size = os.stat(job.task(index) / "status").st_size
                text = job.task(index).read("status")
                assert f"priority = {10 ** (turn % 4)}\n" in text and len(text) == size
    finally:
        is_over.set()
        for reader in readers:
            reader.join()
    assert not faults


@pytest.mark.heavy
def test_what_is_kept_is_bounded(mount):
    job = run_array(mount, "x" * 30000, command="cat word; cat word >&2", array="1-600")
    script = "cat $Q/jobs/a/tasks/*/{,attempts/1/}std??? | wc -c"
    before = memory_bytes(mount.pid, "VmRSS")
    assert int(mount.shell(script).stdout) == 4 * 600 * 30001
    assert memory_bytes(mount.pid, "VmRSS") - before < 56 << 20
    say(mount, "short")
    job.task(1).ctl("redo")
    job.done()
    assert os.stat(job.task(1) / "stdout").st_size == 6


# ---- rm ----

@pytest.mark.parametrize("kind", [Mount, Attached])
def test_rm_does_not_go_through_the_tasks(new_mount, kind):
    mount = new_mount(kind=kind).start("--no-local")
    job = mount.submit("a", "true", array="1-1000000")
    refusal = mount.shell("rm -rf $Q/jobs/a", check=False)
    assert refusal.returncode and "busy" in refusal.stderr and job.state == "queued"
    job.ctl("cancel")
    job.wait()
    mount.shell("rm -rf $Q/jobs/a/tasks $Q/jobs/a/*")
    assert job.task(1000000).state == "cancelled"
    mount.shell("rm -rf $Q/jobs/a")
    assert not os.listdir(mount.jobs)


def test_whatever_else_removes_a_job_is_shown_all_of_it(mount):
    jobs = [run_array(mount, name=name) for name in "abc"]
    mount.shell("tar -C $Q/jobs -cf a.tar --remove-files a; tar -xf a.tar")
    (mount.work / "rm").write_text('#!/usr/bin/python3\nimport shutil, sys\n'
                                   'shutil.copytree(sys.argv[2], "b"); shutil.rmtree(sys.argv[2])')
    mount.shell("chmod +x rm; ./rm -rf $Q/jobs/b")
    for name in "ab":
        assert (mount.work / name / "tasks/7/stdout").read_text() == "old\n7\n"
    asked = mount.shell("yes | rm -ri $Q/jobs/c").stderr
    assert f"{jobs[2]}/tasks/7/stdout" in asked
    assert not os.listdir(mount.jobs)
