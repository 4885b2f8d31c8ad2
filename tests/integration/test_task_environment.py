"""What a task is started with: its variables, its shell and the state of its process."""
import subprocess
from pathlib import Path

from harness import spec
from puppets import HandWorker, variables


def submit_with(mount, writer, name="j", command="env -0", **keys):
    """Runs a job whose writer has these further variables."""
    (mount.work / f"{name}.job").write_text(spec(command, **keys))
    mount.command(["cp", f"{name}.job", mount.jobs], env={**mount.env, **writer})
    return mount.job(name).done()


def test_a_task_is_told_what_it_is(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4)
    job = bare_mount.run("my job", "env -0", cpus=3)
    seen = variables(job)
    assert Path(seen.pop("PILOTFS_HOSTFILE")).read_text() == job.status["host"] + "\n"
    assert seen.pop("PILOTFS_QUEUE") == str(bare_mount.state_dir) and seen.pop("PILOTFS_OUTBOX")
    assert seen.pop("PILOTFS_RESULT")
    assert {name: seen[name] for name in seen if name.startswith(("PILOTFS_", "OMP_"))
            and name not in bare_mount.env} == {
        "PILOTFS_JOB": "my job", "PILOTFS_INDEX": "1", "PILOTFS_ATTEMPT": "1",
        "PILOTFS_SITE": "here", "PILOTFS_CPUS": "3", "OMP_NUM_THREADS": "3"}
    assert seen["PWD"] == str(bare_mount.work)
    again = bare_mount.run("again", "echo $PILOTFS_INDEX $PILOTFS_ATTEMPT $OMP_NUM_THREADS; "
                           "[ $PILOTFS_ATTEMPT = 2 ]", array="7", retries=1,
                           env={"OMP_NUM_THREADS": "5"})
    assert again.stdout == "7 2 5\n"


def test_later_layers_win(bare_mount):
    bare_mount.extra_env = {"GONE": "mount", "KEPT": "mount", "MOUNT_ONLY": "mount"}
    bare_mount.restart().extra_env = {}
    bare_mount.add_site("here", setup="export B=setup C=setup D=setup; unset GONE",
                        env={"C": "site", "D": "site"})
    writer = dict.fromkeys(["A", "B", "C", "D", "GONE", "KEPT"], "writer")
    seen = variables(submit_with(bare_mount, writer, env={"D": "job"}))
    assert [seen.get(name) for name in [*writer, "MOUNT_ONLY"]] == \
        ["writer", "setup", "site", "job", None, "writer", None]


def test_values_stay_text(mount):
    value = "a  b\n'\"$(touch ran)\" \\ é=="
    seen = variables(submit_with(mount, {"ODD": value}, env={"OWN": "$HOME `id` # all ; of it"}))
    assert (seen["ODD"], seen["OWN"]) == (value, "$HOME `id` # all ; of it")
    assert not (mount.work / "ran").exists()


def test_the_writers_environment_can_be_left_out(bare_mount):
    bare_mount.add_site("near")
    bare_mount.add_site("far", shared_filesystem="no", work_directory=bare_mount.home / "far")
    for name, keys in {"a": {"site": "near", "inherit_env": "no"}, "b": {"site": "far"}}.items():
        seen = variables(submit_with(bare_mount, {"SECRET": "1"}, name, **keys))
        assert "SECRET" not in seen and "PATH" in seen
    assert seen["PWD"].startswith(f"{bare_mount.home}/far/")


def test_what_describes_the_writers_node_does_not_replace_the_workers(bare_mount):
    bare_mount.add_site("hand", "passive")
    worker = HandWorker(bare_mount, env={"HOSTNAME": "node", "CUDA_VISIBLE_DEVICES": ""})
    writer = dict.fromkeys(["HOSTNAME", "TMPDIR", "SLURM_JOB_ID", "PMI_RANK", "PBS_NODEFILE",
                            "CUDA_VISIBLE_DEVICES", "PILOTFS_ITEM"], "writer")
    seen = variables(submit_with(bare_mount, writer))
    assert [seen.get(name) for name in writer] == \
        ["node", str(worker.scratch_parent), None, None, None, "", None]


def test_commands_mean_what_they_mean_to_bash(mount):
    """Those without shell syntax are run with no shell, which must not show."""
    (mount.work / "headless").write_text("echo ${BASH_VERSION:+bash} $1\n")
    (mount.work / "headless").chmod(0o755)
    commands = ["/bin/echo a   b\tc", "/bin/echo x=1 50% a,b @", "A=1 printenv A", "echo -e a",
                "printf %s-%s a b", "type cd", "./headless word", "/bin/echo ~ head* {a,b} # c",
                "printenv PWD", "cd /", "true", "exec /bin/echo replaced", "[[ a < b ]]",
                "time -p", "command -v ls", "umask"]
    job = mount.put("list.cmds", "\n".join(commands)).done()
    for index, command in enumerate(commands, 1):
        assert job.task(index).stdout == mount.command(["bash", "-c", command]).stdout, command


def test_an_exported_function_wins_over_a_program(mount):
    job = submit_with(mount, {"BASH_FUNC_date%%": "() { echo function; }"}, command="date")
    assert job.stdout == "function\n"


def test_another_shell(mount):
    assert mount.submit("j", "false | true; echo on", shell="bash -eo pipefail").wait() == "failed"
    assert mount.run("perl", "print 6 * 7", shell="perl -e 'eval $ARGV[1]' --").stdout == "42"


def test_the_shell_is_found_whatever_the_jobs_path(mount):
    assert mount.run("j", "echo ${PATH#*:}", env={"PATH": "/nowhere"}).stdout == "/nowhere\n"


def test_a_task_starts_with_an_ordinary_process(new_mount):
    """No signal is blocked or ignored. Without the writer's, limits and umask are the mount's."""
    mount = new_mount().start(prefix=["bash", "-c", 'umask 027; ulimit -Sn 999; exec "$@"', "-"])
    signals = mount.run("signals", "grep -e SigBlk -e SigIgn /proc/self/status").stdout.split()
    # The C library keeps two signals, 32 and 33, for itself.
    assert [int(mask, 16) & ~(3 << 31) for mask in signals[1::2]] == [0, 0]
    assert mount.run("limits", "umask; ulimit -Sn", inherit_env="no").stdout == "0027\n999\n"
    own = int(subprocess.check_output(["cat", "/proc/self/oom_score_adj"]))
    assert int(mount.run("oom", "cat /proc/self/oom_score_adj").stdout) == max(own, 500)
