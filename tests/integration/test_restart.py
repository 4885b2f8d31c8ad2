"""What the next mount has, after a clean stop and after kill -9."""
import errno
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import is_alive, kill, refused, spec, until
from puppets import Gate, until_output


def crash(mount):
    mount.kill()


def unmount(mount):
    mount.unmount()


either_stop = pytest.mark.parametrize("stop", [crash, unmount])


def read_jobs(mount):
    """Every file of every job that says nothing of the present moment."""
    timeless = {"state", "stdout", "stderr", "exit", "env", "tasks.tsv"}
    return {
        str(path): path.read_bytes()
        for path in mount.jobs.rglob("*")
        if path.name in timeless or path.suffix in (".job", ".cmds")
    }


@either_stop
def test_jobs_are_as_they_were(mount, stop):
    mount.run("twice", "echo first")
    mount.run("twice", "echo second; echo noise >&2")
    mount.submit("failed", "echo try $PILOTFS_ATTEMPT; exit 3", retries=1).wait()
    mount.put("list.cmds", "echo a\nfalse\nhead -c 70000 /dev/urandom\n").wait()
    with refused(errno.EINVAL):
        mount.submit("invalid", "true", cpus="many")
    mount.submit("held", "true", hold="yes", array="1-5").until("held")
    mount.submit("waiting", "true", after="held").until("waiting")
    mount.submit("queued", "true", site="elsewhere").until("queued")
    mount.job("held").task(2).ctl("cancel")
    before, counts = read_jobs(mount), mount.status["jobs"]

    stop(mount)
    mount.start()

    assert read_jobs(mount) == before
    assert mount.status["jobs"] == counts
    assert mount.job("twice").read("previous/stdout") == "first\n"
    assert mount.job("failed").read("tasks/1/attempts/1/stdout") == "try 1\n"
    assert "invalid.job:2:" in mount.job("invalid").why


@either_stop
def test_sites_are_as_they_were(bare_mount, stop):
    mount = bare_mount
    mount.add_site("edited", cpus_per_node=3)
    with refused(errno.EINVAL):
        mount.add_site("edited", cpus_per_node="three")
    mount.add_site("paused").ctl("pause")

    stop(mount)
    mount.start()

    assert sorted(os.listdir(mount.sites)) == ["edited", "edited.site", "paused", "paused.site"]
    assert "three" in (mount.sites / "edited.site").read_text()
    assert mount.site("paused").state == "paused"
    assert mount.run("wide", "echo $PILOTFS_SITE", cpus=3).stdout == "edited\n"


def test_an_acknowledged_verb_survives_a_crash(bare_mount):
    mount = bare_mount
    job = mount.submit("job", "echo $PILOTFS_CPUS", array="1-3").until("queued")
    job.ctl("set cpus 2")
    job.task(2).ctl("set cpus 3")
    job.task(3).ctl("hold")

    crash(mount)
    mount.start()

    assert job.task(3).state == "held"
    job.task(3).ctl("release")
    mount.add_site("here", cpus_per_node=4)
    assert job.done().stdout == "2\n3\n2\n"


def test_single_tasks_of_a_long_array_keep_their_states(bare_mount):
    job = bare_mount.submit("long", "true", array="1-100000").until("queued")
    verbs = {1: "hold", 1024: "cancel", 1025: "cancel", 70000: "hold", 100000: "cancel"}
    for index, verb in verbs.items():
        job.task(index).ctl(verb)
    before, counts = job.read("tasks.tsv"), bare_mount.status["tasks"]
    assert (counts["held"], counts["cancelled"]) == (2, 3)

    crash(bare_mount)
    bare_mount.start()

    assert (job.read("tasks.tsv"), bare_mount.status["tasks"]) == (before, counts)


def test_a_dependency_stays_satisfied_after_its_removal_and_a_crash(mount):
    job = mount.submit("second", "true", after="first", hold="yes")
    mount.run("first", "true")
    mount.shell("rm $Q/jobs/first.job; sync $Q/jobs")

    crash(mount)
    mount.start()

    assert not mount.job("first").path.exists()
    job.ctl("release")
    job.done()


def test_a_cycle_through_a_running_job_is_as_it_was(mount):
    mount.run("first", "true")
    job = mount.submit("second", Gate(mount).wait, array="1-2%1", after="first").until("running")
    mount.submit("first", "true", after="second")
    job.task(2).until("invalid")
    mount.shell("sync $Q/jobs")

    crash(mount)
    mount.start()

    assert job.task(2).state == "invalid"


def test_a_job_whose_file_was_open_in_a_crash_is_held(mount):
    file = os.open(mount.jobs / "open.job", os.O_WRONLY | os.O_CREAT)
    os.write(file, spec("echo ran", array="1-1").encode())
    os.close(os.dup(file))
    crash(mount)
    with refused(errno.ENOTCONN):
        os.close(file)

    job = mount.start().job("open")
    assert job.state == "held"
    assert "may be incomplete" in job.why
    with refused(errno.EINVAL):
        job.task(1).ctl("cancel")  # it would end the job without settling its dependents
    assert mount.restart().job("open").state == "held"
    job.ctl("release")
    assert job.done().stdout == "ran\n"


@either_stop
def test_a_running_task_is_taken_up_as_it_is(mount, stop):
    job = mount.submit("job", f"echo before; {Gate(mount).wait}; echo after", rerun="no")
    until_output(job, "before\n")
    worker = job.status["worker"]

    stop(mount)
    mount.start()

    assert job.state == "running"
    Gate(mount).open()
    assert job.done().stdout == "before\nafter\n"
    assert (job.status["attempts"], job.status["worker"]) == (1, worker)


@either_stop
def test_a_task_that_ends_with_no_mount_is_done_at_the_next(bare_mount, stop):
    mount = bare_mount
    mount.add_site("here", worker_timeout="2s", cpus_per_node=2)
    good = mount.submit("good", f"echo before; {Gate(mount).wait}; seq 100000; echo aside >&2")
    bad = mount.submit("bad", f"echo before; {Gate(mount).wait}; exit 7")
    until(lambda: good.stdout and bad.stdout, mount.describe)

    stop(mount)
    Gate(mount).open()
    until(lambda: not mount.processes(), "the worker to leave")
    mount.start()

    assert good.done().stdout == "before\n" + "".join(f"{n + 1}\n" for n in range(100000))
    assert good.stderr == "aside\n"
    assert (bad.wait(), bad.read("exit")) == ("failed", "7\n")
    assert good.status["attempts"] == bad.status["attempts"] == 1


@pytest.mark.parametrize("is_found", [True, False])
def test_a_block_that_ran_before_its_submission_answered(bare_mount, toy, is_found):
    mount, gate = bare_mount, Gate(bare_mount)
    with open(toy.folder / "submit", "a") as submit:
        submit.write(f"{Gate(mount, 'answer').wait}\n")
    site = toy.add_site(mount)
    job = mount.submit("job", f"echo $PILOTFS_ATTEMPT; {gate.wait}")
    until_output(job, "1\n")
    site.ctl("pause")
    crash(mount)
    if not is_found:
        until(lambda: not [kill(pid) for pid in mount.processes()], "all to die, as in a reboot")
    Gate(mount, "answer").open()

    mount.start()
    if is_found:
        until(lambda: toy.calls("poll") > 1, "two polls")
        gate.open()
        assert (job.done().stdout, toy.calls("cancel")) == ("1\n", 0)
    else:
        job.until("queued")
    assert toy.calls("submit") == 1


def test_a_start_that_a_power_cut_took_from_the_journal_is_made_again(mount):
    job = mount.submit("job", "[ ! -e began ] || exit 0; touch began; sleep 600", hold="yes")
    mount.run("warm", "true")
    crash(mount)
    shutil.copytree(mount.state_dir, mount.home / "before")
    mount.start()
    job.ctl("release")
    until((mount.work / "began").exists, job.describe)
    worker = mount.workers()[0].status["pid"]

    kill(worker, signal.SIGSTOP)  # so that the job is queued by the time that it rejoins
    crash(mount)
    shutil.rmtree(mount.state_dir)
    (mount.home / "before").rename(mount.state_dir)
    mount.start()
    job.ctl("release")
    kill(worker, signal.SIGCONT)
    job.done()


def test_a_worker_keeps_out_of_a_new_state_directory_in_the_place_of_its_own(mount):
    job = mount.submit("old", f"echo; {Gate(mount).wait}")
    until_output(job, "\n")
    worker = mount.workers()[0].status["pid"]
    kill(worker, signal.SIGSTOP)
    crash(mount)
    shutil.rmtree(mount.state_dir)
    mount.start().run("new", "true")

    log = Path(f"/proc/{worker}/fd/2")
    kill(worker, signal.SIGCONT)
    until(lambda: re.search("cannot reach the mount|rejoined", log.read_text()), log.read_text)
    assert len(mount.workers()) == 1
    kill(worker, signal.SIGTERM)


def test_when_the_host_reboots_running_tasks_run_again_unless_they_may_not(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2, poll_interval="1s")
    again = mount.submit("again", f"echo attempt $PILOTFS_ATTEMPT; {Gate(mount).wait}")
    once = mount.submit("once", f"echo began; {Gate(mount).wait}", rerun="no")
    until(lambda: again.stdout and once.stdout, mount.describe)

    everything = mount.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everything:
            kill(pid, number)
    until(lambda: not is_alive(mount.pid), "the mount's process to end")
    Gate(mount).open()
    mount.start()

    assert again.done().stdout == "attempt 2\n"
    assert (once.wait(), once.status["reason"], once.stdout) == ("failed", "lost", "began\n")
