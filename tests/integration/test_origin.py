"""A job gets its writer's directory and environment, or is told apart: never a silent stand-in."""
import errno
import os
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import REPOSITORY, refused, spec

WRITE = "open(os.environ['Q'] + '/jobs/a.job', 'w').write(open(sys.argv[1]).read())"


@pytest.fixture
def homely(new_mount):
    """A mount that has not started, whose user has a home with one file in it."""
    mount = new_mount()
    mount.user_home = mount.home / "home"
    mount.user_home.mkdir()
    (mount.user_home / "precious.txt").write_text("one\n")
    mount.extra_env["HOME"] = str(mount.user_home)
    yield mount
    assert os.listdir(mount.user_home) == ["precious.txt"]


def python(code, *arguments):
    return ["/usr/bin/python3", "-ISc", f"import ctypes, os, sys; {code}", *arguments]


def assert_has_own_folder(mount, job):
    folder = Path(job.done().status["cwd"])
    assert job.stdout == f"{folder}\n", "it runs there, and finds nothing"
    assert folder.parent == mount.state_dir / "work"
    return folder


# ---- Paths into the mount ----

@pytest.mark.parametrize("key", ["cwd", "stdin", "stdout", "stderr"])
def test_a_path_into_the_mount_is_refused_however_it_is_given(homely, key):
    mount = homely.start()
    (mount.work / "link").symlink_to(mount.jobs)
    (mount.work / "plain.job").write_text(spec("rm -f *.txt"))
    held = mount.submit("held", "rm -f *.txt", hold="yes")
    for path in [mount.path, mount.jobs / "{index}", "../q/jobs", "absent/../../q", "link",
                 "link/../sites/new"]:
        text = spec("rm -f *.txt", **{key: path})
        with refused(errno.EINVAL):
            mount.put("a.job", text)
        assert mount.job("a").wait() == "invalid"
        assert f"{key}: " in mount.job("a").why and "inside the mount" in mount.job("a").why
        (mount.work / "b.job").write_text(text)
        for arguments in ["check", "b.job"], ["submit", mount, "plain.job", f"{key}={path}"]:
            result = mount.pilotfs(*arguments, check=False)
            assert result.returncode == 1 and "inside the mount" in result.stderr, path
        with refused(errno.EINVAL):
            held.ctl(f"set {key} {path}")
    assert held.status["cwd"] == str(mount.work)


@pytest.mark.parametrize("option", ["--chdir", "--input", "--output", "--error"])
def test_so_is_one_from_an_sbatch_line(homely, option):
    mount = homely.start()
    with refused(errno.EINVAL):
        mount.put("a.sbatch", f"#!/bin/sh\n#SBATCH {option}=../q/jobs/x\nrm -f *.txt\n")
    assert "inside the mount" in mount.job("a").why


def test_a_path_beside_the_mount_is_not(mount):
    (mount.home / "q2").mkdir()
    for path in "../q2", f"{mount}/../q2":
        assert mount.run("a", "pwd", cwd=path).stdout == f"{mount.home}/q2\n"


# ---- Writers with no directory ----

INSIDE = {
    "cp": "cd $Q/jobs; cp $A .",
    "a built-in": 'cd $Q/jobs; echo "$(<$A)" >a.job',
    "a built-in of a shell that started elsewhere":
        """cd $(dirname $A); bash -c 'cd $Q/jobs; echo "$(<$A)" >a.job'""",
    "submit": "cd $Q; pilotfs submit . $A",
    "through a link": "ln -s $Q/jobs $A.link; cd $A.link; cp $A .",
    "a program that came from the home": "env -C $Q/jobs cp $A .",
    "rsync over ssh": """printf '#!/bin/sh\nshift; exec "$@"' >$A.ssh; chmod +x $A.ssh
                         rsync -e $A.ssh $A host:$Q/jobs/""",
}


@pytest.mark.parametrize("writer", INSIDE)
def test_a_writer_inside_the_mount_gives_an_empty_folder(homely, writer):
    mount = homely.start()
    (mount.work / "a.job").write_text(spec("pwd; ls; rm -f *.txt; echo kept >result"))
    mount.extra_env.update(A=str(mount.work / "a.job"), PWD=str(mount.user_home))
    mount.shell(INSIDE[writer], cwd=mount.user_home)
    folder = assert_has_own_folder(mount, mount.job("a"))
    assert mount.restart().job("a").status["cwd"] == str(folder)
    mount.shell("cd $Q/jobs; cp $A a.job")
    assert assert_has_own_folder(mount, mount.job("a")) != folder
    (mount.jobs / "a.job").unlink()
    mount.restart()
    assert (folder / "result").read_text() == "kept\n"


def test_a_program_that_moved_there_by_itself_gives_where_it_started(homely):
    mount = homely.start()
    (mount.work / "a.job").write_text(spec("pwd"))
    mount.shell("rsync a.job $Q/jobs/rsync.job; env -C $Q/jobs cp $PWD/a.job env.job;"
                "cd; rsync $OLDPWD/a.job $Q/jobs/home.job")
    for name, directory in ("rsync", mount.work), ("env", mount.work), ("home", mount.user_home):
        job = mount.job(name).done()
        assert job.stdout.strip() == job.status["cwd"] == str(directory)


def test_a_relative_path_from_inside_must_lead_out(homely):
    mount = homely.start()
    (mount.work / "list").write_text("item\n")
    files = {"list": spec("true", each_line="precious.txt"), "here": spec("rm *.txt", cwd="."),
             "out": spec("echo $PWD $PILOTFS_ITEM", cwd="../../work", each_line="../../work/list")}
    for name, text in files.items():
        mount.shell(f"cd $Q/jobs; cat >{name}.job", input=text, check=False, cwd=mount.user_home)
    for name in "list", "here":
        assert mount.job(name).wait() == "invalid" and "inside the mount" in mount.job(name).why
    assert mount.job("out").done().stdout == f"{mount.work} item\n"


def test_a_hidden_writer_gives_neither_directory_nor_environment(homely):
    # Root sees every process, unless it gives that up.
    mount = homely.start(prefix=["setpriv", "--bounding-set=-sys_ptrace"] * (os.geteuid() == 0))

    def write_hidden(text):
        (mount.work / "text").write_text(text)
        mount.command(python(f"ctypes.CDLL(None).prctl(4, 0); {WRITE}", "text"),  # not dumpable
                      env={**mount.env, "OUT": "results"})
        return mount.job("a")

    job = write_hidden(spec("pwd; ls"))
    assert_has_own_folder(mount, job)
    assert job.status["env_from"] == "worker"
    for keys in {"cwd": "."}, {"each_line": "precious.txt"}:
        job = write_hidden(spec("rm -f *.txt", **keys))
        assert job.wait() == "invalid" and "give an absolute path" in job.why
    job = write_hidden(spec("echo $OUT/file"))
    assert job.wait() == "failed" and "OUT" in job.why


def test_jobs_of_the_first_format_do_not_run_in_the_home(homely):
    mount = homely
    shutil.copytree(REPOSITORY / "tests/states/format-1", mount.state_dir)
    with closing(sqlite3.connect(mount.state_dir / "journal.db")) as db, db:
        for name, cwd, text in [("twice", str(mount.jobs), spec("pwd; ls")),
                                ("failed", str(mount.work), spec("rm *.txt", cwd=mount.jobs))]:
            db.execute("UPDATE sources SET cwd = ? WHERE name = ?", (cwd, name))
            db.execute("UPDATE sources SET text = ? WHERE name = ?", (text.encode(), name))
        db.execute("UPDATE sources SET cwd = NULL, text = ? WHERE name = 'running'",
                   (spec("pwd; ls").encode(),))
    mount.start().add_site("here", cpus_per_node=2)
    assert mount.job("twice").status["cwd"].startswith(f"{mount.state_dir}/work/")
    assert_has_own_folder(mount, mount.job("running"))
    mount.job("failed").ctl("retry")
    assert mount.job("failed").wait() == "failed"
    assert "inside the mount" in mount.job("failed").why


# ---- The environment ----

BUILT_INS = {
    "bash": ("bash", "export OUT=set; echo $TEXT >$Q/jobs/a.job"),
    "dash": ("dash", "dash -c 'export OUT=set; echo $TEXT >$Q/jobs/a.job'"),
    "a subshell": ("bash", "export OUT=set; (echo $TEXT) | (read -r x; echo $x >$Q/jobs/a.job)"),
    "a script": ("bash", "printf '#!/bin/bash\\nexport OUT=set; echo $TEXT >$Q/jobs/a.job' >cp;"
                         "chmod +x cp; ./cp"),
    "a draft": ("bash", "export OUT=set; echo $TEXT >$Q/jobs/.a; mv $Q/jobs/.a $Q/jobs/a.job"),
    "a replaced shell": ("bash-5.2", "cp /bin/bash bash-5.2; ./bash-5.2 -c "
                                     "'rm bash-5.2; export OUT=set; echo $TEXT >$Q/jobs/a.job'"),
}
PROGRAMS = {
    "tee": "echo $TEXT | tee $Q/jobs/a.job",
    "cat": "cat >$Q/jobs/a.job <<<$TEXT",
    "shuf": "shuf >$Q/jobs/a.job <<<$TEXT",
    "pilotfs": "echo $TEXT >a.job; pilotfs submit $Q a.job",
}


@pytest.mark.parametrize("writer", BUILT_INS)
def test_a_built_ins_job_never_runs_without_an_exported_variable(mount, writer):
    shell, script = BUILT_INS[writer]
    mount.extra_env["TEXT"] = "command = echo $OUT/file"
    mount.shell(script)
    job = mount.job("a")
    assert (job.wait(), job.stdout) == ("failed", "") and "OUT" in job.why
    assert mount.restart().job("a").status["env_from"] == f"shell {shell}, as it started"


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_programs_job_has_all_that_was_exported(mount, program):
    mount.extra_env["TEXT"] = "command = echo $OUT/file$NEVER_SET"
    mount.shell(f"export OUT=set; {PROGRAMS[program]}")
    assert mount.job("a").done().stdout == "set/file\n"
    assert f"program {program}, as it started" in mount.job("a").read("status")


def test_a_writer_that_cannot_be_read_is_refused(mount):
    limits = resource.prlimit(mount.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with refused(errno.EMFILE):
            mount.submit("a", "true")
    finally:
        resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, limits)
    assert "jobs/a.job: cannot read its writer's directory and environment" in mount.errors
    assert os.listdir(mount.jobs) == []
    mount.run("a", "true")


def test_a_job_of_the_first_format_keeps_any_braces_in_its_paths(new_mount):
    mount = new_mount()
    shutil.copytree(REPOSITORY / "tests/states/format-1", mount.state_dir)
    with closing(sqlite3.connect(mount.state_dir / "journal.db")) as db, db:
        db.execute("UPDATE sources SET cwd = ?, text = ? WHERE name = 'running'",
                   (str(mount.work), spec("echo kept", stdout="{x}.txt").encode()))
    job = mount.start().job("running")
    job.ctl("priority 3")
    with refused(errno.EINVAL):
        job.ctl("set stdout {y}.txt")
    mount.add_site("here", cpus_per_node=2)
    assert job.done().status["priority"] == 3
    assert (mount.work / "{x}.txt").read_text() == "kept\n"
