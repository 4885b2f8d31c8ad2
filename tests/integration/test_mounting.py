"""pilotfs mount, unmount and list."""
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import DEADLINE, PILOTFS, REPOSITORY, WORKER, Mount, is_alive, is_mounted, spec, until

OPENING_EXAMPLE = r"""
pilotfs mount --listen 127.0.0.1 "$PWD/me/q"
trap 'pilotfs unmount "$PWD/me/q"' EXIT
printf 'command = echo hello\n' > hello.job
cp hello.job me/q/jobs/
cat me/q/jobs/hello/wait me/q/jobs/hello/stdout
"""


def fails(mount, *arguments):
    """What pilotfs says as it exits 1."""
    result = mount.pilotfs(*arguments, check=False)
    assert result.returncode == 1, result
    return result.stderr


def test_the_opening_example(new_mount):
    assert new_mount().shell(OPENING_EXAMPLE).stdout == "done\nhello\n"


def test_the_opening_example_without_privileges(new_mount):
    mount = new_mount()
    with tempfile.TemporaryDirectory() as home:
        for program in PILOTFS, WORKER:
            shutil.copy(program, home)
        os.chmod(home, 0o777)
        argv = [REPOSITORY / "tests/as-nobody", "bash", "-ec", f"test $UID != 0\n{OPENING_EXAMPLE}"]
        mount.extra_env = {"HOME": home, "XDG_STATE_HOME": "", "PATH": f"{home}:/usr/bin:/bin"}
        assert mount.command(argv, cwd=home).stdout == "done\nhello\n"
        until(lambda: not mount.processes(), "the worker to leave")


def test_both_programs_have_help_and_a_version(new_mount):
    mount = new_mount()
    for program in PILOTFS, WORKER:
        assert mount.command([program, "--version"]).stdout.startswith(f"{program.name} ")
        assert f"usage: {program.name}" in mount.command([program, "--help"]).stdout.lower()
    for command in "mount", "unmount", "list", "submit", "check", "wait", "simulate":
        assert f"Usage: pilotfs {command}" in mount.pilotfs(command, "--help").stdout
        result = mount.pilotfs(command, "--nonsense", check=False)
        assert (result.returncode, result.stdout) == (2, "") and "Usage" in result.stderr
    assert "no command 'muont'" in mount.pilotfs("muont", check=False).stderr


def test_jobs_sites_and_output_are_there_after_a_remount(mount):
    mount.run("good", "echo out; echo err >&2")
    assert mount.submit("bad", "exit 3").wait() == "failed"
    mount.submit("held", "echo later", hold="yes")
    mount.add_site("other", "passive")
    paths = ["jobs/good.job", "jobs/good/stdout", "jobs/good/stderr", "jobs/good/status",
             "jobs/bad/exit", "jobs/held/state", "sites/other.site", "sites/local/state"]
    before = [mount.read(path) for path in paths]
    mount.restart()
    assert [mount.read(path) for path in paths] == before
    mount.site("local").ctl("resume")
    mount.job("held").ctl("release")
    assert mount.job("held").done().stdout == "later\n"


@pytest.mark.parametrize("stop", ["pilotfs unmount $Q", "fusermount3 -u $Q", "kill $PID"])
def test_a_clean_stop_lets_running_tasks_finish(mount, stop):
    job = mount.submit("a", "touch began; until test -e go; do sleep 0.02; done; echo finished")
    until((mount.work / "began").exists)
    mount.shell(f"PID={mount.pid}; {stop}")
    until(lambda: not is_alive(mount.pid), "the mount to end")
    assert not is_mounted(mount.path)
    (mount.work / "go").touch()
    mount.start()
    assert (job.done().stdout, job.status["attempts"]) == ("finished\n", 1)


def test_unmount_works_with_files_open_and_leaves_nothing(mount):
    job = mount.run("a", "echo line")
    tail = mount.spawn(["tail", "-f", job / "stdout"], cwd=job)
    assert tail.stdout.readline() == "line\n"
    waiter = mount.blocked_reader(mount.submit("b", "true", hold="yes") / "wait")
    mount.unmount()
    assert not is_mounted(mount.path) and not is_alive(mount.pid)
    assert waiter.wait(DEADLINE) == 1
    until(lambda: set(mount.processes()) <= {tail.pid}, "the idle worker to leave")


def test_unmount_cancel_ends_everything(mount):
    jobs = [mount.submit("running", "sleep 600").until("running"),
            mount.submit("queued", "true", site="nowhere")]
    mount.unmount("--cancel")
    until(lambda: not mount.processes(), "the task and its worker to end")
    mount.start()
    assert [job.state for job in jobs] == ["cancelled", "cancelled"]


def test_a_stale_mount_is_cleared_by_either_command(mount):
    mount.kill()
    assert is_mounted(mount.path)
    mount.start().kill()
    assert "had died" in mount.pilotfs("unmount", mount).stdout
    assert not is_mounted(mount.path)
    assert "not mounted" in fails(mount, "unmount", mount)


def unmount_lazily(mount, held):
    """Leaves a process that holds the mount's `status`, or stands in it, or neither."""
    if held == "file":
        with open(mount / "status") as file:
            mount.spawn(["sleep", "600"], stdin=file)
    elif held == "cwd":
        mount.spawn(["sleep", "600"], cwd=mount.jobs)
    mount.command(["fusermount3", "-uz", mount.path])


@pytest.mark.parametrize("held", ["file", "cwd", "nothing"])
def test_a_lazy_unmount_is_a_clean_stop(mount, held):
    job = mount.submit("a", "until test -e go; do sleep 0.02; done; echo whole").until("running")
    unmount_lazily(mount, held)
    until(lambda: not is_alive(mount.pid), "the scheduler to stop by itself", 10)
    assert mount.pilotfs("list").stdout.splitlines()[1].split()[2] == "no"
    (mount.work / "go").touch()
    mount.start()
    assert (job.done().stdout, job.status["attempts"]) == ("whole\n", 1)


def test_a_new_mount_may_follow_a_lazy_unmount_at_once(mount):
    for number in range(3):
        old = mount.pid
        unmount_lazily(mount, "cwd")
        mount.start()
        until(lambda: not is_alive(old), "the old scheduler to end")
        mount.run(f"job{number}", "true")


def test_a_detached_scheduler_is_listed_and_stopped_and_spares_the_next_mount(mount):
    other = Mount(mount.home)
    other.state_dir = mount.home / "other-state"
    with os.scandir(mount):  # before libfuse 3.11, a child's close of a file waits for the mount
        os.kill(mount.pid, signal.SIGSTOP)
        try:
            mount.command(["fusermount3", "-uz", mount.path])
            assert mount.pilotfs("list").stdout.splitlines()[1].split()[2] == "detached"
            unmount = mount.spawn([PILOTFS, "unmount", mount.path])
            until(lambda: "ShdPnd:\t0000000000004000" in
                  Path(f"/proc/{mount.pid}/status").read_text(), "SIGTERM to be sent")
            other.start()
        finally:
            os.kill(mount.pid, signal.SIGCONT)
        assert unmount.wait(DEADLINE) == 0 and not is_alive(mount.pid)
    other.run("spared", "true")
    other.unmount()


def installed(mount):
    """Starts it from a copy of the programs, and gives that folder."""
    folder = mount.home / "install"
    folder.mkdir()
    for program in PILOTFS, WORKER:
        shutil.copy(program, folder)
    mount.command([folder / "pilotfs", "mount", mount.path, "--state", mount.state_dir,
                   "--listen", "127.0.0.1", "--no-local"])
    mount.pid = mount.status["pid"]
    return folder


@pytest.mark.parametrize("change", ["mv install moved", "rm -r install"])
def test_blocks_start_after_the_install_folder_has_gone(new_mount, change):
    mount = new_mount()
    installed(mount)
    mount.shell(change, cwd=mount.home)
    mount.add_site("here", setup="export A=1")
    assert mount.run("a", "echo $A").stdout == "1\n"


def test_a_queued_block_starts_after_the_install_folder_has_moved(new_mount, toy):
    mount = new_mount()
    folder = installed(mount)
    toy.close_queue()
    toy.add_site(mount, max_blocks=1)
    job = mount.submit("a", "true")
    until(lambda: mount.blocks() and mount.blocks()[0].state == "queued", job.describe)
    folder.rename(mount.home / "moved")
    mount.spawn(["bash", mount.state_dir / "blocks/1.sh"])
    job.done()


def test_unmount_does_not_wait_for_a_slurm_whose_configuration_is_broken(new_mount):
    mount = new_mount()
    (mount.home / "bin").mkdir()
    for name in "sinfo", "sbatch", "squeue", "scancel":
        (mount.home / "bin" / name).write_text(
            f"#!/bin/sh\necho '{name}: fatal: Unable to process configuration file' >&2; exit 1\n")
        (mount.home / "bin" / name).chmod(0o755)
    mount.extra_env = {"PATH": f"{mount.home}/bin:{mount.env['PATH']}"}
    site = mount.start("--no-local").add_site("hpc", "slurm")
    mount.submit("a", "true")
    until(lambda: "sbatch: fatal" in site.why, site.describe)
    mount.unmount()


@pytest.mark.parametrize("read", ["at once", "after a dependency"])
def test_a_list_on_a_file_system_that_hangs_does_not_keep_the_mount_up(new_mount, read):
    mount, hung = new_mount().start(), new_mount("hung").start("--no-local")
    mount.run("before", "echo kept")
    gate = mount.submit("gate", "true", hold="yes")
    (mount.work / "a.job").write_text(spec("true", each_line=hung / "README", after="gate"))
    if read != "at once":
        mount.command(["cp", "a.job", mount.jobs])
    os.kill(hung.pid, signal.SIGSTOP)
    try:
        if read == "at once":
            writer = mount.spawn(["cp", "a.job", mount.jobs], stderr=subprocess.DEVNULL)
        else:
            gate.ctl("release")
        until(lambda: any("request_wait_answer" in (thread / "wchan").read_text()
                          for thread in Path(f"/proc/{mount.pid}/task").iterdir()), "the hang")
        mount.unmount()
        assert not is_alive(mount.pid) and not is_mounted(mount.path)
        assert read != "at once" or writer.wait(DEADLINE) == 1
    finally:
        os.kill(hung.pid, signal.SIGCONT)
    assert mount.start().job("before").stdout == "kept\n"


def test_a_second_mount_is_refused_naming_the_first(mount):
    said = fails(mount, "mount", "other", "--state", mount.state_dir)
    assert str(mount) in said and socket.gethostname() in said
    assert not is_mounted(mount.work / "other")
    assert "mounted already" in fails(mount, "mount", mount)
    mount.run("a", "true")


def test_of_mounts_that_start_together_one_wins(new_mount):
    mount = new_mount()
    said = mount.shell(
        "for n in {1..6}; do pilotfs mount --listen 127.0.0.1 $Q & done; wait").stderr
    mount.pid = mount.status["pid"]
    assert said == f"pilotfs: {mount} is mounted already\n" * 5
    mount.run("a", "true")


def test_a_mount_that_cannot_start_says_why(new_mount):
    mount = new_mount()
    (mount.work / "file").touch()
    (mount.work / "bad.site").write_text("provider = local\nslots = many\n")
    (mount.work / "a.job").write_text(spec("true"))
    for arguments, cause in [(["file"], "Not a directory"),
                             (["q", "--state", "file"], "Not a directory"),
                             (["q", "--state", "q/state"], "hide its own state"),
                             (["q", "--site", "bad.site"], "bad.site:2: "),
                             (["q", "--site", "absent.site"], "No such file"),
                             (["q", "--site", "a.job"], "not a job"),
                             (["q", "--listen", "127.0.0.1:port"], "port")]:
        assert cause in fails(mount, "mount", *arguments)
        assert not is_mounted(mount.work / "q")


def test_the_mount_outlives_its_shell_and_holds_nothing_of_it(new_mount):
    mount = new_mount()
    mount.start(prefix=["setsid", "-w", "bash", "-c", '"$@" 7>held; trap "" HUP; kill -HUP 0', "-"])
    process = Path(f"/proc/{mount.pid}")
    held = [os.readlink(link) for link in [process / "cwd", *(process / "fd").iterdir()]]
    assert not [path for path in held if path.startswith(str(mount.work))]
    mount.run("a", "true")


def test_in_the_foreground_it_heeds_ctrl_c_and_nohup(new_mount):
    mount = new_mount()
    process = mount.spawn(["nohup", PILOTFS, "mount", "--listen", "127.0.0.1", "-f", mount])
    until(lambda: is_mounted(mount.path))
    assert mount.status["pid"] == process.pid
    process.send_signal(signal.SIGHUP)
    mount.run("a", "true")
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 0
    assert not is_mounted(mount.path)


def test_a_site_option_adds_or_updates_and_leaves_local_out(new_mount):
    mount = new_mount()
    for word in "first", "second":
        for name in "ab":
            (mount.work / f"{name}.site").write_text(spec(provider="local", env={"WORD": word}))
        mount.start("--site", "a.site", "--site", "b.site")
        assert sorted(os.listdir(mount.sites)) == ["a", "a.site", "b", "b.site"]
        assert mount.run("job", "echo $WORD").stdout == f"{word}\n"
        mount.unmount()
        until(lambda: not mount.processes(), "the workers to leave")


def test_the_default_site_is_only_named_when_another_is_added(mount):
    mount.add_site("cluster", "passive")
    local = mount.site("local")
    assert local.state == "ready" and "resume" in local.why
    job = mount.submit("a", "true")
    mount.run("named", "true", site="local")
    assert job.state == "queued"
    local.ctl("resume")
    job.done()


def test_a_local_block_comes_with_work_and_ends_when_idle(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2, idle_timeout="100ms")
    assert bare_mount.blocks() == []
    bare_mount.run("a", "touch $PILOTFS_INDEX; until test -e 1 -a -e 2; do sleep 0.02; done",
                   array="1-2")
    (block,) = bare_mount.blocks()
    block.until("done")
    until(lambda: list(bare_mount.processes()) == [bare_mount.pid], "the worker to leave")


def test_its_one_port_is_only_where_listen_says(mount):
    mount.add_site("by-hand", "passive")
    mount.run("a", "true", site="local")
    rows = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    (address,) = [row.split()[3] for row in rows if f"pid={mount.pid}," in row]
    assert address.startswith("127.0.0.1:")


def test_each_mount_path_has_a_state_directory_that_list_shows(mount):
    def rows():
        table = map(str.split, mount.pilotfs("list").stdout.splitlines())
        return {path: rest for path, *rest in table}

    mount.run("a", "true")
    mount.shell("""for q in one/q two/q; do
                       pilotfs mount --listen 127.0.0.1 --no-local $q
                       test $q = two/q || echo 'command = true' >$q/jobs/a.job
                       pilotfs unmount $q
                   done""")
    host = socket.gethostname()
    until(lambda: rows()[str(mount)] == [host, "yes", "1", "done", str(mount.state_dir)], rows)
    one, two = (rows()[f"{mount.work}/{name}/q"] for name in ("one", "two"))
    assert (one[:-1], two[:-1]) == ([host, "no", "1", "queued"], [host, "no", "none"])
    assert Path(one[-1]).parent == mount.home / "xdg/pilotfs"
    assert os.stat(one[-1]).st_mode & 0o077 == 0


def test_the_mount_is_its_owners_alone(mount):
    (row,) = [row for row in Path("/proc/self/mounts").read_text().splitlines()
              if f" {mount} " in row]
    assert f"user_id={os.getuid()}," in row and "allow_other" not in row
    assert os.stat(mount).st_mode & 0o077 == 0
