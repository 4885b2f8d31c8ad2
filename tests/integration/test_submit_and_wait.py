"""pilotfs submit and pilotfs wait."""
import itertools
import os
import pty
import re
import signal
from pathlib import Path

import pytest

from harness import DEADLINE, PILOTFS, Folder, spec


def test_submit_takes_a_free_name_and_the_current_environment(mount):
    (mount.work / "a.job").write_text(spec("echo $WORD $PWD"))
    for name in "a", "a-2", "a-3":
        printed = mount.shell(f"export WORD={name}; pilotfs submit ../q a.job").stdout
        assert printed == f"{mount.job(name)}\n"
        assert mount.job(name).done().stdout == f"{name} {mount.work}\n"


def test_submitters_at_once_each_get_a_job(bare_mount):
    (bare_mount.work / "a.job").write_text(spec("true"))
    printed = bare_mount.shell("for n in {1..20}; do pilotfs submit $Q a.job & done; wait")
    assert printed.stderr == "" and len(set(printed.stdout.split())) == 20
    assert len(os.listdir(bare_mount.jobs)) == 40


def test_submit_passes_keys_and_arguments_as_text(mount):
    (mount.work / "a.sh").write_text("#!/bin/sh\n#PILOTFS priority = 1\nprintf '<%s>' \"$@\"\n")
    arguments = ["two words", "$(id)", "it's # ; x", "--wait", "", "two\nlines", "x" * 10_000]
    mount.pilotfs("submit", mount, "a.sh", "Priority=7", "hold=yes", "--", *arguments)
    job = mount.restart().job("a")
    assert (job.state, job.status["priority"]) == ("held", 7)
    job.ctl("release")
    assert job.done().stdout == "".join(f"<{argument}>" for argument in arguments)


def test_submit_can_supply_what_the_file_lacks(mount):
    (mount.work / "a.job").write_text(spec(walltime="1m"))
    mount.pilotfs("submit", "--wait", mount, "a.job", "command=echo given")
    assert mount.job("a").stdout == "given\n"


def test_submit_takes_several_files_with_keys_on_either_side(mount):
    for name in "a", "lr=0.1":
        (mount.work / f"{name}.job").write_text(spec("echo $A $B"))
    result = mount.pilotfs("submit", "--wait", mount, "env.A=x.job", "lr=0.1.job", "a.job",
                           "env.B=y")
    jobs = [mount.job("lr=0.1"), mount.job("a")]
    assert result.stdout.splitlines() == [str(job) for job in jobs]
    assert [(job.state, job.stdout) for job in jobs] == [("done", "x.job y\n")] * 2
    (mount.work / "fails.job").write_text(spec("false"))
    assert mount.pilotfs("submit", "--wait", mount, "a.job", "fails.job", check=False).returncode


def submit(mount, *arguments):
    return [Folder(Path(line))
            for line in mount.pilotfs("submit", mount, *arguments).stdout.splitlines()]


@pytest.mark.parametrize("key", ["after", "after_any", "after_each"])
@pytest.mark.parametrize("name", ["s1", "it's"])
def test_a_dependency_means_the_newest_job_from_that_file(mount, key, name):
    (mount.work / f"{name}.job").write_text(spec("true"))
    (mount.work / "s2.job").write_text(spec("true", **{key: f'other, "{name}"'}))
    mount.run("other", "true")
    for file in f"{name}.job", "s2.job":
        submit(mount, file)[0].done()
    [first] = submit(mount, f"{name}.job", "hold=yes")
    mount.run(f"{name}-3", "true")  # no job of that file, whatever its name
    [second] = submit(mount.restart(), "s2.job")
    [third] = submit(mount, "s2.job", f'{key}="{name}"')
    submit(mount, f"{name}.job")[0].done()  # too late to count
    mount.restart()
    for job in second, third:
        assert job.state == "waiting" and first.name in job.why
    first.ctl("release")
    second.done()
    third.done()


def test_the_newest_may_have_been_copied_in_or_removed(bare_mount):
    mount = bare_mount
    (mount.work / "s1.job").write_text(spec("true", hold="yes"))
    (mount.work / "s2.job").write_text(spec("true", after="s1"))
    submit(mount, "s1.job", "s1.job", "s1.job")
    (mount.jobs / "s1-3.job").unlink()
    assert "s1-2" in submit(mount, "s2.job")[0].why
    mount.shell("cp s1.job $Q/jobs/")
    why = submit(mount, "s2.job")[0].why
    assert "s1" in why and "s1-2" not in why


def test_a_dependency_means_a_file_of_the_same_command_in_any_order(bare_mount):
    mount = bare_mount
    for name, keys in ("s1", {}), ("s2", {"after": "s1"}), ("s3", {"after_any": "s2"}):
        (mount.work / f"{name}.job").write_text(spec("true", **keys))
    commands = [mount.spawn([PILOTFS, "submit", mount, *order])
                for order in itertools.permutations(["s1.job", "s2.job", "s3.job"])]
    for command in commands:
        lines = command.communicate(timeout=DEADLINE)[0].splitlines()
        s1, s2, s3 = (Folder(Path(line)) for line in sorted(lines))
        assert re.findall(r"\bs1(?:-\d)?", s2.why)[0] == s1.name
        assert re.findall(r"\bs2(?:-\d)?", s3.why)[0] == s2.name


def test_submit_checks_all_files_before_it_submits_any(bare_mount):
    mount = bare_mount
    (mount.work / "sub").mkdir()
    files = {"good": {}, "sub/good": {}, "bad": {"cpus": "many"}, "next": {"after": "good"},
             "a": {"after": "b"}, "b": {"after": "a"}}
    for name, keys in files.items():
        (mount.work / f"{name}.job").write_text(spec("true", **keys))
    for names, cause in [("good bad", "bad.job:2: "), ("good a b", "lead back"),
                         ("good sub/good next", "several of these files")]:
        result = mount.pilotfs("submit", mount, *(f"{name}.job" for name in names.split()),
                               check=False)
        assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
        assert os.listdir(mount.jobs) == []


def test_a_refused_submit_says_why_and_leaves_nothing(bare_mount):
    mount = bare_mount
    files = {"good.job": spec("true"), "bad.job": spec("true", cpus="many"), "a.txt": "true\n",
             "empty.job": "", "a.site": "provider = local\n", ".a.job": spec("true"),
             "items.job": spec("true", each_line="absent")}
    for name, text in files.items():
        (mount.work / name).write_text(text)
    for arguments, cause in [([mount, "bad.job"], "bad.job:2: "), ([mount, "a.txt"], ".job"),
                             ([mount, "absent.job"], "No such file"),
                             ([mount, "empty.job"], "empty.job"), ([mount, "a.site"], "site file"),
                             ([mount, ".a.job"], "draft"), ([".", "good.job"], "not mounted"),
                             ([mount, "items.job"], "absent"),
                             ([mount, "good.job", "cpus=many"], "many"),
                             ([mount, "good.job", "walltmie=1m"], "walltime")]:
        result = mount.pilotfs("submit", *arguments, check=False)
        assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr, arguments
        assert os.listdir(mount.jobs) == [], arguments


def test_submit_explains_a_wrong_command_line(bare_mount):
    for arguments, said in [([], "Usage"), (["a.sh", "word"], "arguments go after --")]:
        result = bare_mount.pilotfs("submit", bare_mount, *arguments, check=False)
        assert result.returncode == 2 and said in result.stderr


def test_both_say_when_the_mount_has_died(bare_mount):
    job = bare_mount.submit("a", "true")
    (bare_mount.work / "b.job").write_text("command = true")
    bare_mount.kill()
    for arguments in ["submit", bare_mount, "b.job"], ["wait", job]:
        result = bare_mount.pilotfs(*arguments, check=False)
        assert result.returncode == 1 and "the mount has stopped" in result.stderr
    bare_mount.start()


def test_wait_exits_0_only_if_all_are_done(mount):
    def wait(*operands):
        result = mount.pilotfs("wait", *operands, check=False)
        return result.returncode, result.stderr

    good, bad = mount.submit("good", "true"), mount.submit("bad", "false")
    assert wait(good, f"{good}.job", good.task(1)) == (0, "")
    assert wait(good, bad) == (1, f"pilotfs: {bad}: failed\n")
    assert wait(mount) == (1, f"pilotfs: {mount}: failed\n")
    held = mount.submit("held", "true", hold="yes")
    assert wait("--timeout", "0.1", held) == (124, f"pilotfs: {held} has not ended after 100ms\n")
    assert wait(held, "absent") == (1, "pilotfs: absent is not a job of a mount\n")
    assert wait("--timeout", "soon", held)[0] == 2


def test_submit_waits_when_asked(mount):
    for command, exit_status in [("true", 0), ("false", 1)]:
        (mount.work / "a.job").write_text(spec(command))
        assert mount.pilotfs("submit", mount, "a.job", "--wait", check=False).returncode \
            == exit_status


def test_wait_draws_a_bar_on_a_terminal_and_ends_at_ctrl_c(mount):
    job = mount.submit("a", "test $PILOTFS_INDEX = 1 || sleep 600", array="1-2", hold="yes")
    screen, terminal = pty.openpty()
    waiter = mount.spawn([PILOTFS, "wait", job], stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        shown = b""
        while b"none runs: see `why`" not in shown:
            shown += output.read(1000)
        (job / "ctl").write_text("release")
        while b"[##########..........] 1/2 tasks" not in shown:
            shown += output.read(1000)
        waiter.send_signal(signal.SIGINT)
        assert waiter.wait(DEADLINE) == -signal.SIGINT
    assert job.state == "running"
