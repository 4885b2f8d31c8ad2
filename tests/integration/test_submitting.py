"""Each way of writing a file submits it once and whole, and nothing else does."""
import errno
import os
import signal
import subprocess

import pytest

from harness import DEADLINE, refused, spec, until

HEAD = "command = echo $WORD | tee -a runs\n"
TAIL = "[env]\nWORD = whole\n"
LINES = " ".join(f"'{line}'" for line in (HEAD + TAIL).splitlines())

WRITERS = {
    "cp": "cp a.job $Q/jobs/",
    "cp -p": "cp -p a.job $Q/jobs/",
    "mv": "mv a.job $Q/jobs/",
    "install": "install -m 644 a.job $Q/jobs/",
    "rsync": "rsync -a a.job $Q/jobs/",
    "rsync --inplace": "rsync -a --inplace a.job $Q/jobs/",
    "tee": "tee $Q/jobs/a.job <a.job",
    "dd": "dd bs=1 if=a.job of=$Q/jobs/a.job",
    "tar": "tar c a.job | tar x -C $Q/jobs",
    "here-document": f"cat >$Q/jobs/a.job <<'END'\n{HEAD}{TAIL}END",
    "echo": 'echo "$(<a.job)" >$Q/jobs/a.job',
    "echo in dash": """sh -c 'echo "$(cat a.job)" >$Q/jobs/a.job'""",
    "group": "{ head -1 a.job; x=$(date); (echo '[env]'); tail -1 a.job; } >$Q/jobs/a.job",
    "exec 3>": f'exec 3>$Q/jobs/a.job; for x in {LINES}; do echo "$x" >&3; /bin/true; done',
    "vim": "vim -N -u NONE -i NONE -es -c 'set updatecount=1' -c '%!cat a.job' -c wq $Q/jobs/a.job",
    "draft": "cp a.job $Q/jobs/.a; mv $Q/jobs/.a $Q/jobs/a.job",
    "python": """/usr/bin/python3 -Ic 'import os
with open(os.environ["Q"] + "/jobs/a.job", "w") as file:
    file.write(open("a.job").read())'""",
}


def submissions(mount):
    return mount.read("events").count(" submitted ")


def test_each_writer_submits_once_and_whole(mount):
    for number, (writer, script) in enumerate(WRITERS.items(), 1):
        (mount.work / "a.job").write_text(HEAD + TAIL)
        mount.shell(script)
        job = mount.job("a").done()
        assert job.stdout == "whole\n", writer
        assert mount.read("jobs/a.job") == HEAD + TAIL, writer
        assert (mount.work / "runs").read_text() == "whole\n" * number, writer
        assert submissions(mount) == number, writer
        assert sorted(os.listdir(mount.jobs)) == ["a", "a.job"], writer
        assert mount.errors == "", writer
        os.unlink(mount / "jobs/a.job")


def test_each_writer_runs_an_ended_job_anew(mount):
    mount.run("a", "true")
    for number, (writer, script) in enumerate(WRITERS.items(), 1):
        (mount.work / "a.job").write_text(HEAD + TAIL)
        os.utime(mount.work / "a.job", (number, number))
        mount.shell(script)
        assert mount.job("a").done().stdout == "whole\n", writer
        assert (mount.work / "runs").read_text() == "whole\n" * number, writer
        assert sorted(os.listdir(mount.jobs)) == ["a", "a.job"], writer
        assert mount.errors == "", writer


def test_a_second_rsync_submits_nothing_even_after_a_remount(mount):
    (mount.work / "campaign").mkdir()
    for name in "ab":
        (mount.work / f"campaign/{name}.job").write_text(spec("true"))
    mount.shell("rsync -a campaign/ $Q/jobs/")
    assert mount.wait() == "done"
    assert ".job" not in mount.shell("rsync -ai campaign/ $Q/jobs/").stdout
    assert ".job" not in mount.restart().shell("rsync -ai campaign/ $Q/jobs/").stdout
    assert submissions(mount) == 2


@pytest.mark.parametrize("script", ["cp -p a.job $Q/jobs/", "install -p -m 750 a.job $Q/jobs/"])
def test_mode_and_time_are_kept(bare_mount, script):
    bare_mount.shell("echo 'command = true' >a.job; chmod 750 a.job; touch -d @5.25 a.job")
    bare_mount.shell(script)
    for _ in range(2):
        facts = os.stat(bare_mount / "jobs/a.job")
        assert (facts.st_mode & 0o777, facts.st_mtime, facts.st_size) == (0o750, 5.25, 15)
        bare_mount.restart()


def test_a_job_is_held_between_its_first_close_and_its_last(mount):
    with open(mount / "jobs/a.job", "wb", buffering=0) as file:
        file.write(b"command = echo $WORD\n")
        os.close(os.dup(file.fileno()))
        job = mount.job("a")
        waiter = mount.blocked_reader(job / "wait")
        mount.run("other", "true")
        assert (job.state, waiter.poll()) == ("held", None)
        file.write(TAIL.encode())
    assert waiter.communicate(timeout=DEADLINE)[0] == "done\n"
    assert job.stdout == "whole\n"


def test_a_prefix_that_is_not_valid_spoils_nothing(mount):
    mount.shell("{ /bin/echo 'priority = 1'; /bin/echo -n comm; /bin/echo 'and = echo ok'; }"
                " >$Q/jobs/a.job")
    assert mount.job("a").done().stdout == "ok\n"
    assert mount.errors == ""


def test_an_empty_file_submits_nothing(mount):
    mount.shell("touch $Q/jobs/a.job; : >$Q/jobs/b.job")
    assert sorted(os.listdir(mount.jobs)) == ["a.job", "b.job"]
    assert (mount.errors, submissions(mount)) == ("", 0)
    job = mount.run("a", "echo first")
    mount.write("jobs/a.job", "")
    assert (job.wait(), job.stdout, submissions(mount)) == ("done", "first\n", 1)
    assert mount.read("jobs/a.job") == spec("echo first")


def test_drafts_are_inert_until_they_are_renamed(mount):
    drafts = [".a.job", "a.job~", "#a.job#", "a.tmp", "a.job.part", "a.filepart", "sedX1y2Z3"]
    for draft in drafts:
        mount.write(f"jobs/{draft}", spec(f"echo '{draft}'"))
    assert sorted(os.listdir(mount.jobs)) == sorted(drafts)
    assert submissions(mount) == 0
    for number, draft in enumerate(drafts):
        os.rename(mount.jobs / draft, mount.jobs / f"{number}.job")
        assert mount.job(str(number)).done().stdout == f"{draft}\n"


def test_a_draft_that_is_renamed_while_open_starts_at_its_last_close(mount):
    with open(mount.jobs / ".a", "wb", buffering=0) as file:
        file.write(b"command = echo $WORD\n")
        os.rename(mount.jobs / ".a", mount.jobs / "a.job")
        assert mount.job("a").state == "held"
        file.write(TAIL.encode())
    assert mount.job("a").done().stdout == "whole\n"


def test_every_suffix_runs(mount):
    texts = {"job": spec("echo ran"), "cmds": "echo ran\n",
             **dict.fromkeys(["sh", "sbatch", "slurm"], "#!/bin/sh\necho ran\n")}
    for suffix, text in texts.items():
        assert mount.put(f"{suffix}.{suffix}", text).done().stdout == "ran\n"


def test_a_name_may_hold_spaces_dots_and_any_script(mount):
    for name in ["my job", "v1.2.final", "задача 任务", "-rf", "$(id) `x` *", "a\nb", "n" * 251]:
        job = mount.run(name, 'printf %s "$PILOTFS_JOB"')
        assert job.stdout == job.status["name"] == name
        assert os.path.samefile(mount / "by-state/done" / name, job)
    with refused(errno.ENAMETOOLONG):
        mount.submit("n" * 252, "true")


def test_another_suffix_is_refused_at_open(bare_mount):
    for name in ["a.txt", "a", "job", "a.JOB", "a.site"]:
        with refused(errno.EINVAL):
            open(bare_mount.jobs / name, "w")
        assert f" jobs/{name}: " in bare_mount.errors
    bare_mount.write("jobs/.draft", spec("true"))
    with refused(errno.EINVAL):
        os.rename(bare_mount.jobs / ".draft", bare_mount.jobs / "a.txt")
    assert os.listdir(bare_mount.jobs) == [".draft"]


def test_a_second_file_with_the_same_name_is_refused(mount):
    job = mount.run("a", "echo first")
    for file_name in ["a.sh", "a.cmds", "a.job.job"]:
        with refused(errno.EEXIST):
            mount.put(file_name, "true\n")
    with refused(errno.EEXIST):
        open(mount / "jobs/a.job", "x")
    assert job.stdout == "first\n"


def test_of_two_open_files_with_one_name_the_first_closed_wins(mount):
    script = open(mount / "jobs/a.cmds", "wb", buffering=0)
    script.write(b"echo second\n")
    job = mount.run("a", "echo first")
    with refused(errno.EEXIST):
        script.close()
    assert job.done().stdout == "first\n"
    assert sorted(os.listdir(mount.jobs)) == ["a", "a.job"]


def test_a_closed_job_survives_a_kill_of_the_mount(bare_mount):
    job = bare_mount.submit("a", "echo kept")
    bare_mount.kill()
    bare_mount.start().add_site("here")
    if job.state == "held":
        assert "incomplete" in job.why
        job.ctl("release")
    assert job.done().stdout == "kept\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_file_that_is_open_when_the_mount_ends_is_held(mount, number):
    file = open(mount / "jobs/a.job", "wb", buffering=0)
    file.write(b"command = echo half\n")
    os.fsync(file.fileno())
    mount.kill(number)
    with refused(errno.ENOTCONN):
        file.close()
    job = mount.start().job("a")
    assert job.state == "held" and "incomplete" in job.why
    job.ctl("release")
    assert job.done().stdout == "half\n"


def test_a_job_whose_writer_is_killed_is_held(mount):
    writer = mount.spawn(["tee", mount / "jobs/a.job"], stdin=subprocess.PIPE)
    writer.stdin.write("command = echo half\n")
    writer.stdin.flush()
    until(lambda: os.path.exists(mount / "jobs/a.job") and mount.read("jobs/a.job"))
    writer.kill()
    writer.wait()
    job = mount.job("a")
    assert mount.wait() == "stuck"
    assert job.state == "held" and "incomplete" in job.why
    assert mount.run("a", "echo whole").stdout == "whole\n"


def test_a_job_whose_opener_is_killed_is_held(mount):
    mount.shell("{ /bin/echo 'command = true'; kill -9 $$; } >$Q/jobs/a.job", check=False)
    assert mount.job("a").state == "held"


@pytest.mark.parametrize("end, state", [("os._exit(0)", "queued"),
                                        ("os.kill(os.getpid(), 15)", "held")])
def test_a_writer_with_threads_is_killed_only_if_it_was(bare_mount, end, state):
    (bare_mount.work / "writer.py").write_text(f"""import os, threading, time
for _ in range(20):
    threading.Thread(target=time.sleep, args=[600]).start()
os.write(1, b"command = true")
{end}""")
    for name in "abcd":
        bare_mount.shell(f"/usr/bin/python3 -IS writer.py >$Q/jobs/{name}.job", check=False)
        assert bare_mount.job(name).state == state


def test_a_killed_child_that_wrote_nothing_holds_nothing(mount):
    mount.shell("{ echo 'command = true'; sh -c 'kill -9 $$' || true; } >$Q/jobs/a.job")
    mount.job("a").done()


def test_a_job_runs_where_its_writer_stood_with_its_environment(mount):
    (mount.work / "sub dir").mkdir()
    (mount.work / "a.job").write_text(spec("echo $PWD $WORD"))
    mount.shell("cd 'sub dir'; export WORD=exported; cp ../a.job $Q/jobs/;"
                "cp ../a.job $Q/jobs/.b; cd ..; WORD=other mv $Q/jobs/.b $Q/jobs/b.job")
    for job in map(mount.job, "ab"):
        assert job.done().stdout == f"{mount.work}/sub dir exported\n"
        assert "WORD=exported\n" in job.read("env")
    mount.shell("echo 'command = echo ${Q-unset}' >c.job; env -i cp c.job $Q/jobs/")
    assert mount.job("c").done().stdout == "unset\n"


def test_emacs_cannot_move_a_job_or_site_to_its_backup(mount):
    job = mount.run("a", "echo kept")
    mount.shell("cp /bin/mv emacs-nox")
    for path in mount.jobs / "a.job", mount.sites / "local.site":
        result = mount.command(["./emacs-nox", path, f"{path}~"], check=False)
        assert "not permitted" in result.stderr and path.exists()
    assert job.stdout == "kept\n"


def test_a_retry_starts_the_file_of_its_item_anew_unless_another_task_shares_it(mount):
    for name, items, command in [("own", "a\nb\n", "[ $PILOTFS_ATTEMPT = 2 ]"),
                                 ("shared", "a\na\n", "true")]:
        (mount.work / name).write_text(items)
        mount.run(name, f"echo $PILOTFS_ATTEMPT; {command}", each_line=name, retries=1,
                  stdout="{job}.{item}")
    assert (mount.work / "own.b").read_text() == "2\n"
    assert (mount.work / "shared.a").read_text() == "1\n1\n"
