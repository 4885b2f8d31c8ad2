"""serve, ls, cat, write, rm, submit and wait with no mount, and with the scheduler away."""
import os
import shutil
import signal
import subprocess

import pytest

from harness import DEADLINE, PILOTFS, REPOSITORY, Mount, is_alive, needs_root, spec, until
from served import Served

GATE = "until test -e gate; do sleep 0.02; done"


@pytest.fixture
def mount_class():
    return Served


def failure(queue, *arguments, **options):
    result = queue.pilotfs(*arguments, check=False, **options)
    assert (result.returncode, result.stdout) == (1, ""), result
    return result.stderr


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_the_commands_show_what_a_mount_shows(new_mount):
    own = new_mount("own, #1", Mount).start()
    job = own.run("a b", "seq 200000; echo no >&2", array="1-11")
    (own.work / "link").symlink_to(job.path)
    for root in own.path, own.state_dir:
        for name in "stdout", "stderr", "tasks.tsv", "env", "wait", "tasks/2/attempts/1/status":
            assert own.pilotfs("cat", root / "jobs/a b" / name).stdout == job.read(name)
        assert own.pilotfs("cat", f"{root}/by-state/done/a b/../a b.job").stdout == \
            own.read("jobs/a b.job")
        assert own.pilotfs("ls", root / "jobs/a b/tasks").stdout.split() == \
            [str(index) for index in range(1, 12)]
    assert own.pilotfs("cat", "link/state", "../state/../q/jobs/a b/exit").stdout == "done\n0\n"
    assert own.pilotfs("cat", "state", cwd=job).stdout == "done\n"
    own.unmount()
    own.path.rmdir()
    assert own.pilotfs("cat", job / "state").stdout == "done\n"


def test_the_commands_work_in_a_container_that_has_only_the_mount(new_mount):
    needs_root("hide the state directory and the network")
    own = new_mount("own", Mount).start()
    (own.work / "a.cmds").write_text("# padding\n" * 5000 + "sleep 0.05; seq 20000\n")
    script = f"""mount -t tmpfs tmpfs {own.state_dir}
        pilotfs submit --wait $Q a.cmds >/dev/null; pilotfs cat $Q/jobs/a/stdout | tail -n 1
        pilotfs run $Q -- echo ran; pilotfs wait --timeout 50ms $Q"""
    result = own.command(["unshare", "--mount", "--net", "sh", "-ec", script])
    assert result.stdout == "20000\nran\n"


def test_a_campaign_needs_no_mount(mount):
    mount.send("sites/two.site", spec(provider="local", cpus_per_node=2))
    mount.send("jobs/big.cmds", "true\n" + "# padding\n" * 300_000 + "echo last\n")
    (mount.work / "total.job").write_text(spec("echo $X; umask; pwd", after="stdin"))
    printed = mount.shell("""umask 027
        echo 'command = true' | X=1 pilotfs submit --wait $Q priority=2 total.job -
        printf '#!/bin/sh\\necho $1\\n' | pilotfs submit --wait $Q - -- 'a b'""").stdout
    assert printed.split() == [f"{mount.state_dir}/jobs/{name}"
                               for name in ("total", "stdin", "stdin-2")]
    mount.pilotfs("wait", mount.state_dir)
    assert mount.cat("jobs/total/stdout") == f"1\n0027\n{mount.work}\n"
    assert mount.cat("jobs/stdin-2/stdout") + mount.cat("jobs/big/stdout") == "a b\nlast\n"
    assert mount.shell("pilotfs wait $Q/jobs/*; pilotfs cat $Q/jobs/[bs]*/exit").stdout == "0\n" * 3
    mount.shell("pilotfs rm $Q/jobs/total/ $Q/jobs/stdin-2.sh $Q/jobs/b*; pilotfs rm -f $Q/jobs/x")
    assert mount.ls("jobs") == ["stdin", "stdin.job"]
    assert mount.pilotfs("list").stdout.splitlines()[1].split()[::2][:2] == ["-", "served"]


def test_each_refusal_names_its_cause(mount):
    state = mount.state_dir
    mount.send("jobs/a.job", spec(GATE))
    for arguments, text, cause in [
        (["write", state / "jobs/a/ctl"], "cancle\n", 'unknown verb "cancle"'),
        (["write", state / "jobs/a.job"], spec("true"), "has not ended"),
        (["write", state / "jobs/b.job"], "comand = x\n", "jobs/b.job:1: unknown key"),
        (["write", state / "sites/s.site"], "provider = x\n", "sites/s.site:1: provider"),
        (["write", state / "jobs/a.txt"], "x", "must end in"),
        (["write", state / "status"], "x", "only ctl files"),
        (["write", state / "jobs"], "x", "Is a directory"),
        (["rm", state / "jobs/a"], "", "until it has ended"),
        (["rm", state / "jobs/b/why"], "", "only with the whole"),
        (["rm", state / "jobs/c"], "", "No such file"),
        (["cat", state / "jobs"], "", "Is a directory"),
        (["cat", state / "status/x"], "", "Not a directory"),
        (["ls", state / "jobs/c"], "", "No such file"),
        (["ls", mount.work], "", "no state directory"),
        (["submit", state / "sites", "-"], spec("true"), "is not a queue"),
        (["submit", state, "-"], "", "is empty"),
        (["serve", mount.home], "", "holds other files"),
        (["serve", state], "", "is in use"),
        (["mount", state], "", "is a state directory"),
    ]:
        assert cause in failure(mount, *arguments, input=text), arguments
    assert mount.ls("jobs") == ["a", "a.job", "b", "b.job"]


def test_if_absent_starts_one_scheduler_however_many_ask(new_mount):
    queue = new_mount()
    ask = [PILOTFS, "serve", "--if-absent", "--listen", "127.0.0.1", queue.state_dir]
    askers = [queue.spawn(ask, stderr=subprocess.STDOUT) for _ in range(4)]
    assert [(each.communicate(timeout=DEADLINE)[0], each.returncode) for each in askers] == \
        [("", 0)] * 4
    (queue.pid,) = queue.processes()
    queue.pilotfs("mount", "--if-absent", "--listen", "127.0.0.1", "--state", queue.state_dir,
                  queue.path)
    queue.kill()
    queue.command(ask)
    (queue.pid,) = queue.processes()
    queue.unmount()
    assert not is_alive(queue.pid)


@pytest.mark.parametrize("stop", ["kill", "unmount"])
def test_a_state_that_nothing_serves_is_read_and_not_changed(mount, stop):
    mount.send("jobs/a.job", spec("seq 100000"))
    mount.send("jobs/held.job", spec("true", hold="yes"))
    mount.pilotfs("wait", mount.state_dir / "jobs/a")
    output = mount.cat("jobs/a/stdout")
    mount.send("blocks/1/ctl", "cancel")
    until(lambda: list(mount.processes()) == [mount.pid], "the worker to leave")
    script = mount.cat("blocks/1/script")
    getattr(mount, stop)()
    (mount.state_dir / "blocks/1.log").write_text("last words\n")
    before, state = files_of(mount.state_dir), mount.state_dir
    result = mount.pilotfs("cat", state / "jobs/a/stdout", state / "jobs/a/wait")
    assert result.stdout == output + "done\n" and "no scheduler serves" in result.stderr
    assert '"pid": null' in mount.cat("status.json")
    assert mount.ls("by-state/held") == ["held"]
    assert mount.cat("blocks/1/script") == script != ""
    assert mount.cat("blocks/1/log").endswith("last words\n")
    for arguments in (["cat", state / "jobs/held/wait"], ["cat", "-f", state / "jobs/held/stdout"],
                      ["write", state / "ctl"], ["rm", state / "jobs/a"], ["submit", state, "-"],
                      ["wait", state / "jobs/held"]):
        assert "the scheduler has stopped" in failure(mount, *arguments, input=spec("true"))
    assert files_of(state) == before

    reader = mount.spawn([PILOTFS, "cat", state / "jobs/a/stdout"], stderr=subprocess.DEVNULL)
    assert reader.stdout.read(1) == "1"
    mount.start()  # which a reader does not hold up


@pytest.mark.parametrize("name", ["format-1", "format-1-busy"])
def test_a_released_state_directory_is_read_and_stays_as_it_is(new_mount, name):
    queue = new_mount()
    queue.extra_env = {"TMPDIR": str(queue.work)}
    shutil.copytree(REPOSITORY / "tests/states" / name, queue.state_dir)
    before = files_of(queue.state_dir)
    names, output = queue.ls("jobs"), queue.cat("by-state/done/*/stdout")
    assert files_of(queue.state_dir) == before and not os.listdir(queue.work)
    if name == "format-1":
        assert (names, output) == (queue.start().ls("jobs"), queue.cat("by-state/done/*/stdout"))
    assert names and output


@pytest.mark.parametrize("stop", ["kill", "unmount"])
def test_wait_follow_and_run_carry_on_over_a_restart(mount, stop):
    command = f"echo one; {GATE}; echo two"
    mount.send("sites/two.site", spec(provider="local", cpus_per_node=2))
    mount.send("jobs/a.job", spec(command))
    job = mount.state_dir / "jobs/a"
    clients = [mount.spawn([PILOTFS, *arguments], stderr=subprocess.PIPE) for arguments in (
        ["wait", job], ["cat", "-f", job / "stdout"],
        ["run", mount.state_dir, "--", "sh", "-c", command])]
    assert [each.stdout.readline() for each in clients[1:]] == ["one\n"] * 2
    getattr(mount, stop)()
    for client in clients:
        assert "has stopped" in client.stderr.readline()
    mount.open_gate()
    mount.start()
    assert [(each.stdout.read(), each.wait(DEADLINE)) for each in clients] == \
        [("", 0), ("two\n", 0), ("two\n", 0)]


def test_follow_shows_a_new_attempt_from_its_start(mount):
    mount.send("jobs/a.job", spec(f"echo try $PILOTFS_ATTEMPT; {GATE}; test $PILOTFS_ATTEMPT = 2",
                                  retries=1))
    follower = mount.spawn([PILOTFS, "cat", "-f", mount.state_dir / "jobs/a/stdout"],
                           stderr=subprocess.PIPE)
    assert follower.stdout.readline() == "try 1\n"
    mount.open_gate()
    assert follower.stdout.read() == "try 2\n" and "started anew" in follower.stderr.read()


def test_run_is_as_the_command_would_be(mount):
    def run(*words):
        result = mount.pilotfs("run", mount.state_dir, *words, check=False, text=False)
        return result.returncode, result.stdout, result.stderr

    words = ["a  b", "", "$HOME", "'\"", "x\n  # y", "{index}", "*", "\xe9", "k=v", "--"]
    assert run("--", "printf", "%s|", *words) == (0, ("|".join(words) + "|").encode(), b"")
    assert run("env.A=1", "--", "sh", "-c", "echo $A; echo e >&2; exit 7") == (7, b"1\n", b"e\n")
    assert run("--", "head", "-c", "3000000", "/dev/zero") == (0, bytes(3_000_000), b"")
    assert run("--", "sh", "-c", "kill -9 $$")[0] == 137
    for words, code, cause in [(["--", "no-such"], 127, b"not found"),
                               (["walltime=50ms", "--", "sleep", "9"], 143, b"walltime"),
                               (["walltime=300ms..9s", "--", "sh", "-c", "echo; sleep 5"], 143,
                                b"timeout"),
                               (["array=1-2", "--", "true"], 1, b"one task"),
                               (["cpu=x", "--", "true"], 1, b"cpu"),
                               (["true"], 2, b"Usage"), (["--"], 2, b"Usage")]:
        status, _, said = run(*words)
        assert status == code and cause in said, words


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
def test_run_cancels_its_task_when_it_is_ended(mount, number):
    run = mount.spawn([PILOTFS, "run", mount.state_dir, "--", "sh", "-c",
                       "while echo $$; do sleep 0.02; done"])
    task = int(run.stdout.readline())
    if number == signal.SIGPIPE:
        run.stdout.close()
    else:
        run.send_signal(number)
    assert run.wait(DEADLINE) == -number
    assert mount.cat("jobs/run/wait") == "cancelled\n" and not is_alive(task)


@pytest.mark.parametrize("has_printed", [False, True])
def test_run_takes_a_lost_attempt_again_only_if_it_has_shown_nothing(mount, has_printed):
    run = mount.spawn([PILOTFS, "run", mount.state_dir, "--", "sh", "-c",
                       f"{'echo early; ' * has_printed}touch began; {GATE}; echo late"],
                      stderr=subprocess.PIPE)
    assert not has_printed or run.stdout.readline() == "early\n"
    until((mount.work / "began").exists)
    mount.send("workers/1/ctl", "stop")
    if has_printed:
        assert run.wait(DEADLINE) == 1 and "was lost after" in run.stderr.read()
        assert (run.stdout.read(), mount.cat("jobs/run/wait")) == ("", "cancelled\n")
    else:
        mount.until_shows("jobs/run/status", "attempts = 2")
        mount.open_gate()
        assert (run.stdout.read(), run.wait(DEADLINE)) == ("late\n", 0)


@pytest.mark.parametrize("first", ["", "echo early"], ids=["silent", "printing"])
def test_run_follows_a_task_from_checkpoint_to_checkpoint(mount, first):
    result = mount.pilotfs("run", mount.state_dir, "checkpoint=USR1@1s", "--", "sh", "-c",
                           f"{first}\ntest $PILOTFS_ATTEMPT = 3 || exit 75; echo late")
    assert result.stdout == ("early\n" * 3 if first else "") + "late\n"


def test_run_exits_as_the_attempt_that_it_has_shown(mount):
    run = mount.spawn([PILOTFS, "run", mount.state_dir, "retries=1", "--", "sh", "-c",
                       f"echo early; {GATE}; echo late; exit 7"], stderr=subprocess.DEVNULL)
    assert run.stdout.readline() == "early\n"
    mount.open_gate()
    assert (run.stdout.read(), run.wait(DEADLINE)) == ("late\n", 7)


def test_a_task_is_told_that_it_would_wait_for_itself(mount):
    result = mount.pilotfs("run", mount.state_dir / "jobs/p", "--", "sh", "-c", """
        cd $PILOTFS_QUEUE
        for each in . jobs/p jobs/p/run jobs/p/run/tasks/1; do
            pilotfs wait $each || pilotfs cat $each/wait
        done""", check=False)
    assert result.stderr.count("cannot end while this task waits for it") == 8


def test_a_task_has_the_limits_of_the_command_that_submits_it(mount):
    assert mount.shell("""ulimit -S -n 333 -s 4000; umask 077
        pilotfs run $Q -- sh -c 'ulimit -n; ulimit -s; umask'""").stdout == "333\n4000\n0077\n"


def test_rm_r_removes_a_folder_with_its_jobs(mount):
    for name in "p/a", "p/b", "c":
        mount.send(f"jobs/{name}.job", spec("true"))
    mount.pilotfs("wait", mount.state_dir)
    assert "holds jobs" in failure(mount, "rm", mount.state_dir / "jobs/p")
    mount.shell("pilotfs rm -rf $Q/jobs/p $Q/jobs/c")
    assert mount.ls("jobs") == []


def test_a_glob_takes_in_the_files_of_its_command_in_any_order(mount):
    mount.send("jobs/part0.job", spec("touch made0"))
    mount.pilotfs("wait", mount.state_dir)
    for name, text in {"last": spec("true", after="total"), "part1": spec("touch made1"),
                       "total": spec("echo made*", after="part*")}.items():
        (mount.work / f"{name}.job").write_text(text)
    mount.shell("pilotfs submit --wait priority=1 $Q last.job total.job part1.job")
    assert mount.cat("jobs/total/stdout") == "made0 made1\n"


def test_submissions_at_once_each_get_a_name_and_leave_no_draft(mount):
    (mount.work / "a.job").write_text(spec("true", hold="yes"))
    printed = mount.shell("for i in $(seq 30); do pilotfs submit $Q a.job & done; wait").stdout
    assert sorted(map(os.path.basename, printed.split())) == \
        sorted(["a", *(f"a-{number}" for number in range(2, 31))])
    mount.pilotfs("mount", "--attach", mount.state_dir, mount.path)
    try:
        assert len(os.listdir(mount.jobs)) == 60
    finally:
        mount.pilotfs("unmount", mount.path)
