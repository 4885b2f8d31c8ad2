"""How a task ends: exit codes, signals, walltime and cancel, and that none of it is left."""
import os
import signal

import pytest

from harness import is_alive, kill, until
from puppets import Gate, Tree, until_output


def ending(job):
    return job.wait(), job.status["reason"], int(job.read("exit"))


def test_exit_codes_and_signals(mount):
    expected = {
        "true": ("done", None, 0),
        "false": ("failed", "exit", 1),
        "exit 42": ("failed", "exit", 42),
        "exit 255": ("failed", "exit", 255),
        "false | true": ("done", None, 0),
        "ulimit -c 0; kill -SEGV $$": ("failed", "signal", 139),
        "kill -TERM $$": ("failed", "signal", 143),
        "kill -TERM 0": ("failed", "signal", 143),
        "kill -KILL $$": ("failed", "signal", 137),
    }
    jobs = {command: mount.submit(f"j{n}", command) for n, command in enumerate(expected)}
    assert {command: ending(job) for command, job in jobs.items()} == expected
    assert {job.status["attempts"] for job in jobs.values()} == {1}
    assert "runs out of memory" in jobs["kill -KILL $$"].why
    assert len(mount.workers()) == 1


def test_a_command_that_cannot_start_says_why(mount):
    (mount.work / "data").write_text("echo no\n")
    (mount.work / "dos").write_text("#!/bin/sh\r\necho no\r\n")
    (mount.work / "dos").chmod(0o755)
    cases = [
        ("no-such-program 1", {}, 127, "no-such-program: command not found in PATH"),
        ("./absent", {}, 127, "./absent: No such file or directory"),
        ("./data", {}, 126, "./data: Permission denied"),
        ("./dos", {}, 127, "its interpreter is missing"),
        ("true", {"cwd": "nowhere"}, 126, f"cannot enter {mount.work}/nowhere"),
        ("true", {"stdin": "absent"}, 126, "cannot open absent for stdin"),
        ("true", {"stdout": "/dev/null/out"}, 126, "cannot open /dev/null/out for stdout"),
        ("true", {"shell": "no-such-shell -e"}, 127, "no-such-shell: command not found"),
        ("true", {"env": {"BIG": "x" * 140_000}}, 126, "too long for the kernel"),
    ]
    for n, (command, keys, code, cause) in enumerate(cases):
        job = mount.submit(f"j{n}", command, **keys)
        assert ending(job) == ("failed", "start", code)
        assert cause in job.why
    mount.run("after", "true")


def test_walltime_fails_a_task_whatever_it_exits_with(mount):
    mount.run("warm", "true")
    plain = mount.submit("plain", "sleep 600", walltime="200ms")
    assert ending(plain) == ("failed", "timeout", 143)
    assert plain.status["elapsed"] >= 0.2
    # SIGTERM could come before the trap is set, so the walltime grows until it does not.
    for ms in (200, 1000, 5000, 20000):
        polite = mount.submit("polite", "trap 'echo saved; exit 0' TERM; sleep 600 & wait",
                              walltime=f"{ms}ms")
        if polite.wait() and polite.stdout:
            break
    assert (polite.state, polite.status["reason"], polite.stdout) == \
        ("failed", "timeout", "saved\n")
    assert polite.read("exit") != "0\n"


@pytest.mark.parametrize("before, code", [(":", 143), ("trap '' TERM", 137)])
def test_cancel_ends_the_whole_tree_before_the_job_ends(mount, before, code):
    tree = Tree(mount, before)
    job = mount.submit("tree", tree.command, grace="300ms" if code == 137 else "1h")
    assert len(tree.survivors()) == Tree.SIZE
    job.ctl("cancel")
    assert ending(job) == ("cancelled", "user", code)
    assert not tree.survivors()


def test_cancel_gives_the_task_its_grace(mount):
    gate = Gate(mount)
    job = mount.submit("slow", f"trap 'echo saving; {gate.wait}; echo saved; exit 3' TERM; "
                       "echo up; while :; do sleep 0.02; done", grace="1h")
    until_output(job, "up\n")
    job.ctl("cancel")
    until_output(job, "up\nsaving\n")
    gate.open()
    assert ending(job) == ("cancelled", "user", 3)
    assert job.stdout == "up\nsaving\nsaved\n"


# hydra HEADS [END]: each head starts one more. The chain stops by itself after HEADS of them, or
# 30 seconds, so that a worker that fails to end it cannot harm the machine.
HYDRA = """
IFS=. read -r now _ </proc/uptime
end=${2:-$((now + 30))}
[ "$1" -gt 0 ] && [ "$now" -lt "$end" ] || { : >spent; exit; }
echo $$ >>heads
setsid sh hydra $(($1 - 1)) "$end" &
exec sleep 0.05
"""


def test_cancel_outruns_a_task_that_keeps_forking(mount):
    (mount.work / "hydra").write_text(HYDRA)
    heads = mount.work / "heads"
    heads.touch()
    job = mount.submit("hydra", "trap '' TERM; sh hydra 5000; sleep 600", grace="0")
    until(lambda: len(heads.read_text().split()) > 20, "forks")
    job.ctl("cancel")
    assert job.wait() == "cancelled"
    assert not [pid for pid in heads.read_text().split() if is_alive(pid)]
    assert not (mount.work / "spent").exists(), "the chain ended by itself"


def test_cancel_ends_a_task_that_is_stopped_or_cannot_open_its_input(mount):
    os.mkfifo(mount.work / "fifo")
    stopped = mount.submit("stopped", "echo $$; kill -STOP $$", grace="1h")
    pid = int(until(lambda: stopped.stdout))
    until(lambda: "\nState:\tT" in open(f"/proc/{pid}/status").read(), "it to stop")
    stopped.ctl("cancel")
    assert ending(stopped) == ("cancelled", "user", 143)
    blocked = mount.submit("blocked", "cat", stdin="fifo", grace="1h").until("running")
    blocked.ctl("cancel")
    assert ending(blocked) == ("cancelled", "user", 143)


def test_signal_reaches_the_task(mount):
    job = mount.submit("j", "trap 'echo checkpoint' USR1; echo up; while :; do sleep 0.02; done")
    until_output(job, "up\n")
    job.ctl("signal USR1")
    until_output(job, "up\ncheckpoint\n")
    job.ctl("signal KILL")
    assert ending(job) == ("failed", "signal", 137)
    assert "runs out of memory" not in job.why


def test_what_a_command_leaves_running_is_ended(mount):
    job = mount.run("litter", "setsid sleep 600 & echo $!")
    assert not is_alive(int(job.stdout))
    assert "left 1 process running" in job.why


def test_a_task_ends_no_other(bare_mount):
    bare_mount.add_site("here", cpus_per_node=3)
    gate = Gate(bare_mount)
    bystander = bare_mount.submit("bystander", f"echo up; {gate.wait}")
    until_output(bystander, "up\n")
    assert bare_mount.submit("group", "kill -KILL 0").wait() == "failed"
    victim = bare_mount.submit("victim", "echo up; sleep 600")
    until_output(victim, "up\n")
    victim.ctl("cancel")
    assert victim.wait() == "cancelled"
    gate.open()
    assert bystander.done().status["attempts"] == 1


def test_a_killed_shepherd_loses_only_its_own_task(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2)
    gate, tree = Gate(bare_mount), Tree(bare_mount)
    bystander = bare_mount.submit("bystander", f"echo up; {gate.wait}")
    until_output(bystander, "up\n")
    job = bare_mount.submit("j", f"[ $PILOTFS_ATTEMPT = 2 ] || {{ echo $PPID; {tree.command}; }}")
    tree.pids()
    kill(int(until(lambda: job.stdout)), signal.SIGKILL)
    assert job.done().status["attempts"] == 2
    assert not tree.survivors()
    gate.open()
    assert bystander.done().status["attempts"] == 1
