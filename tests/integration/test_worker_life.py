"""A worker's own life: its death, its mount's death, and how it leaves."""
import os
import shutil
import signal
import subprocess
import time

import pytest

from harness import WORKER, is_alive, kill, memory_bytes, until
from puppets import Gate, HandWorker, Tree, until_output, worker_pid


@pytest.fixture
def passive(bare_mount):
    bare_mount.add_site("hand", "passive")
    return bare_mount


def test_a_killed_worker_leaves_no_task_and_no_file(passive):
    worker, tree = HandWorker(passive), Tree(passive, "trap '' TERM")
    passive.submit("tree", tree.command, grace="1h")
    tree.pids()
    assert worker.scratch()
    worker.process.kill()
    until(lambda: not tree.survivors(), tree.survivors)
    until(lambda: not worker.scratch(), worker.scratch)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_tasks_of_a_lost_worker_run_again_unless_told_not_to(bare_mount, number):
    bare_mount.add_site("here", cpus_per_node=2)
    command = "echo $PILOTFS_ATTEMPT; [ $PILOTFS_ATTEMPT = 2 ] || sleep 600"
    again = bare_mount.submit("again", command)
    once = bare_mount.submit("once", command, rerun="no")
    until_output(again, "1\n")
    until_output(once, "1\n")
    kill(worker_pid(again), number)
    assert (once.wait(), once.status["reason"]) == ("failed", "lost")
    bare_mount.add_site("spare")  # the first now backs off
    assert again.done().stdout == "2\n"


def test_a_signal_to_every_process_of_a_block_is_a_loss_and_not_a_failure(passive):
    """Slurm signals them all, and a task may even exit 0 before the worker gets its own."""
    worker = HandWorker(passive)
    job = passive.submit("j", "trap 'exit 0' TERM; echo $$ $PPID; sleep 600 & wait", rerun="no")
    task, shepherd = map(int, until(lambda: job.stdout).split())
    for pid in (shepherd, worker.process.pid, task):
        kill(pid, signal.SIGTERM)
    assert (job.wait(), job.status["reason"]) == ("failed", "lost")
    assert worker.exit_status() == 0


def test_a_task_outlives_kills_of_the_mount_and_no_byte_is_lost_or_doubled(mount):
    gate = Gate(mount)
    job = mount.submit("j", f"for ((n = 0; ; n++)); do seq -f $n.%g 300; echo $n >&2; sleep 0.002; "
                       f"[ -e {gate.path} ] && break; done; echo $((n + 1)) >rounds")
    pid = worker_pid(job)
    for _ in range(4):
        size = len(job.stdout)
        until(lambda: len(job.stdout) > size, "more output")
        mount.kill()
        mount.start()
    gate.open()
    job.done()
    rounds = range(int((mount.work / "rounds").read_text()))
    assert job.stdout == "".join(f"{n}.{line}\n" for n in rounds for line in range(1, 301))
    assert job.stderr == "".join(f"{n}\n" for n in rounds)
    assert job.status["attempts"] == 1
    assert [worker.status["pid"] for worker in mount.workers()] == [pid]


@pytest.mark.heavy
def test_output_waits_on_disk_while_the_mount_is_away(mount):
    gate = Gate(mount)
    data = os.urandom(1 << 20)
    (mount.work / "data").write_bytes(data)
    job = mount.submit("j", f"echo up; {gate.wait}; cat {'data ' * 80}; touch written")
    until_output(job, "up\n")
    pid = worker_pid(job)
    mount.kill()
    gate.open()
    until((mount.work / "written").exists, "the task to write it all")
    mount.start()
    assert (job.done() / "stdout").read_bytes() == b"up\n" + data * 80
    assert memory_bytes(pid, "VmHWM") < 50 << 20


@pytest.mark.heavy
def test_a_task_waits_for_the_mount_if_its_output_fits_nowhere(passive):
    worker, gate = HandWorker(passive), Gate(passive)
    job = passive.submit("j", f"echo 0; {gate.wait}; seq 3000000; touch written")
    until_output(job, "0\n")
    passive.kill()
    shutil.rmtree(worker.scratch_parent)
    gate.open()
    until(lambda: "tasks that write will wait" in worker.log, lambda: worker.log)
    assert not (passive.work / "written").exists()
    passive.start()
    is_whole = job.done().stdout == passive.command(["seq", "0", "3000000"]).stdout
    assert is_whole


def test_limits_hold_while_the_mount_is_away(mount):
    job = mount.submit("j", "echo $$; sleep 600", walltime="1s")
    pid = int(until(lambda: job.stdout))
    mount.kill()
    until(lambda: not is_alive(pid), "the walltime")
    mount.start()
    assert (job.wait(), job.status["reason"], job.status["attempts"]) == ("failed", "timeout", 1)


def test_a_cancel_reaches_a_task_that_an_earlier_mount_started(mount):
    tree = Tree(mount)
    job = mount.submit("j", tree.command)
    tree.pids()
    mount.kill()
    mount.start()
    job.ctl("cancel")
    assert job.wait() == "cancelled"
    assert not tree.survivors()


@pytest.mark.parametrize("how", ["kill", "unmount"])
def test_a_worker_with_no_mount_finishes_spools_and_leaves(bare_mount, how):
    # A clean unmount tells the worker not to wait.
    bare_mount.add_site("here", cpus_per_node=2, worker_timeout="3s" if how == "kill" else "1h")
    gate = Gate(bare_mount)
    good = bare_mount.submit("good", f"echo before; {gate.wait}; echo after; echo ran >>runs")
    bad = bare_mount.submit("bad", f"echo before; {gate.wait}; echo broke >&2; exit 7")
    until_output(good, "before\n")
    until_output(bad, "before\n")
    pid = worker_pid(good)
    getattr(bare_mount, how)()
    gate.open()
    until(lambda: not is_alive(pid), "the worker to leave")
    bare_mount.start()
    assert (good.done().stdout, good.status["attempts"]) == ("before\nafter\n", 1)
    assert (bad.wait(), bad.status["exit"], bad.stderr) == ("failed", 7, "broke\n")
    assert (bare_mount.work / "runs").read_text() == "ran\n"


def test_a_spool_that_comes_just_after_a_remount_is_not_left_waiting(bare_mount):
    bare_mount.add_site("hand", "passive", worker_timeout="1h")
    gate, aside = Gate(bare_mount), bare_mount.home / "aside"
    worker = HandWorker(bare_mount, "--spool", aside)
    job = bare_mount.submit("j", f"echo before; {gate.wait}; echo after")
    until_output(job, "before\n")
    bare_mount.unmount()
    gate.open()
    assert worker.exit_status() == 0
    bare_mount.start()
    assert job.state == "running"
    [spool] = aside.iterdir()
    (bare_mount.state_dir / "link/spool").mkdir(exist_ok=True)
    spool.rename(bare_mount.state_dir / "link/spool" / spool.name)
    assert (job.done().stdout, job.status["attempts"]) == ("before\nafter\n", 1)


@pytest.mark.parametrize("ending", ["in time", "killed"])
def test_a_worker_that_is_ended_with_no_mount_spools_what_it_has(bare_mount, ending):
    """It gives its tasks their grace all the same, which SIGKILL may cut short."""
    passive = bare_mount
    passive.add_site("hand", "passive", worker_timeout="5s")
    worker, gate, saving = HandWorker(passive, "--cpus", "2"), Gate(passive), Gate(passive, "saved")
    ended = passive.submit("ended", f"echo $$; {gate.wait}")
    slow = passive.submit("slow", f"save() {{ {saving.wait}; echo saved; exit; }}; trap save TERM; "
                          "echo up; sleep 600 & wait", grace="1h", rerun="no")
    pid = int(until(lambda: ended.stdout))
    until_output(slow, "up\n")
    passive.kill()
    gate.open()
    until(lambda: not os.path.exists(f"/proc/{pid}") and "lost the mount" in worker.log, "its end")
    worker.process.terminate()
    until(lambda: "while its tasks end" in worker.log, lambda: worker.log)
    if ending == "killed":
        worker.process.kill()
        worker.exit_status()
    else:
        saving.open()
        assert worker.exit_status() == 0
        assert "left 2 results" in worker.log and not worker.scratch()
    passive.start()
    assert ended.done().status["attempts"] == 1
    assert (slow.wait(), slow.status["reason"]) == ("failed", "lost")
    assert slow.stdout == ("up\n" if ending == "killed" else "up\nsaved\n")
    assert "spool" not in passive.errors


@pytest.mark.parametrize("relief", ["room", "mount", "signal"])
def test_a_worker_holds_results_that_it_cannot_spool(passive, relief):
    obstacle, gate = passive.work / "obstacle", Gate(passive)
    obstacle.touch()
    worker = HandWorker(passive, "--spool", obstacle / "spools")
    job = passive.submit("j", f"echo before; {gate.wait}; echo after")
    until_output(job, "before\n")
    passive.unmount()
    gate.open()
    until(lambda: "holding its results" in worker.log, lambda: worker.log)
    if relief == "mount":
        passive.start()
        assert (job.done().stdout, job.status["attempts"]) == ("before\nafter\n", 1)
        assert worker.exit_status() == 0
    elif relief == "room":
        obstacle.unlink()
        assert worker.exit_status() == 0
        assert os.listdir(obstacle / "spools")
    else:
        worker.process.terminate()
        assert worker.exit_status() == 1
        assert "1 result cannot be kept" in worker.log


def test_a_worker_is_gone_by_its_deadline(passive):
    worker = HandWorker(passive, "--deadline", str(int(time.time()) + 2))
    assert worker.exit_status() == 0
    assert "its block has reached its walltime" in worker.log


def test_drain_lets_tasks_finish_and_stop_does_not(passive):
    gate = Gate(passive)
    drained = HandWorker(passive)
    job = passive.submit("finishes", gate.wait).until("running")
    drained.joined().ctl("drain")
    gate.open()
    assert (drained.exit_status(), job.done().status["attempts"]) == (0, 1)

    stopped, tree = HandWorker(passive), Tree(passive)
    job = passive.submit("interrupted", tree.command)
    tree.pids()
    stopped.joined().ctl("stop")
    assert stopped.exit_status() == 0
    job.until("queued")
    assert not tree.survivors() and not stopped.scratch()


def test_a_worker_with_nowhere_to_write_says_so(passive):
    (passive.work / "file").touch()
    worker = HandWorker(passive, env={"TMPDIR": f"{passive.work}/file/tmp"})
    assert worker.exit_status() == 1
    assert f"cannot make a folder in {passive.work}/file/tmp: Not a directory" in worker.log


def test_a_worker_makes_its_folder_again_if_a_cleaner_removes_it(passive):
    worker = HandWorker(passive)
    script = "#!/bin/bash\n#SBATCH -n 1\nsrun cat $PILOTFS_HOSTFILE\n"
    host = passive.put("j.sbatch", script).done().stdout
    shutil.rmtree(worker.scratch_parent)
    assert passive.put("k.sbatch", script).done().stdout == host
    assert passive.run("plain", "cat $PILOTFS_HOSTFILE").stdout == host


@pytest.mark.parametrize("fate", ["moved", "removed", "replaced"])
def test_a_worker_outlives_the_folder_that_it_was_installed_in(passive, monkeypatch, fate):
    folder = passive.home / "install"
    folder.mkdir()
    monkeypatch.setattr("puppets.WORKER", shutil.copy(WORKER, folder))
    HandWorker(passive, "--cpus", "2")
    gate = Gate(passive)
    script = f"#!/bin/bash\n#SBATCH -n 1\necho up; {gate.wait}; srun echo ran\n"
    running = passive.put("running.sbatch", script)
    until_output(running, "up\n")
    if fate == "moved":
        folder.rename(passive.home / "elsewhere")
    else:
        shutil.rmtree(folder)
    if fate == "replaced":
        folder.mkdir()
        shutil.copy("/bin/false", folder / WORKER.name)
    later = passive.put("later.sbatch", script)
    until_output(later, "up\n")
    gate.open()
    assert running.done().stdout == later.done().stdout == "up\nran\n"


def test_a_worker_that_could_not_learn_what_setup_sets_does_not_start(passive):
    worker = HandWorker(passive, env={"PILOTFS_BEFORE_SETUP": ""})
    assert worker.exit_status() == 1 and "--describe-env failed" in worker.log


def test_a_worker_does_not_use_what_took_the_place_of_its_folder(passive):
    worker = HandWorker(passive)
    passive.run("first", "true")
    folder, = worker.scratch_parent.iterdir()
    shutil.rmtree(folder)
    folder.symlink_to(passive.work)
    job = passive.put("j.sh", "true\n")
    assert job.wait() == "failed" and "is no longer its own" in job.why
    assert not os.listdir(passive.work)


@pytest.mark.parametrize("words, status, cause", [
    ([], 2, "--join FILE is required"),
    (["file"], 2, "the join file goes after --join"),
    (["--join", "x", "--cpus", "many"], 2, "--cpus takes a number"),
    (["--join", "x", "--deadline", "noon"], 2, "--deadline takes seconds since 1970"),
    (["--join", "x", "--host", "a,b"], 2, "--host takes one name"),
    (["--frobnicate"], 2, "--frobnicate"),
    (["--join", "absent"], 1, "absent: No such file or directory"),
])
def test_a_wrong_command_line_names_its_cause(tmp_path, words, status, cause):
    result = subprocess.run([WORKER, *words], cwd=tmp_path, capture_output=True, text=True,
                            timeout=120)
    assert result.returncode == status and cause in result.stderr
