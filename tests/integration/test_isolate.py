"""What keeps the tests from harming the machine. Every probe here is small and ends by itself."""
import configparser
import os
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import DEADLINE, REPOSITORY, is_alive, until
from toy_batch import ToyBatch


@pytest.fixture(params=["as it is", "as nobody"])
def isolate(request):
    """Starts a bash script under a copy of tests/isolate that any user can read."""
    prefix = [REPOSITORY / "tests/as-nobody"] if request.param == "as nobody" else []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        copy = shutil.copy(REPOSITORY / "tests/isolate", folder)
        yield lambda script, **env: subprocess.Popen(
            [*prefix, copy, "bash", "-c", script], env={**os.environ, **env}, cwd="/", text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            start_new_session=True)


def ending(run):
    """The output ends only when every process of the run has."""
    said = run.communicate(timeout=DEADLINE / 2)[0]
    return run.returncode, said


def test_the_status_passes_and_nothing_is_left(isolate):
    assert ending(isolate("setsid sleep 60 & echo said; exit 7")) == (7, "said\n")


def test_a_signal_to_its_group_reaches_nothing_outside(isolate):
    assert ending(isolate("trap '' USR1; kill -USR1 0"))[0] != -signal.SIGUSR1


def test_ctrl_c_reaches_the_command(isolate):
    run = isolate("trap 'echo tidied; exit 2' INT; sleep 60 & echo up; wait")
    assert run.stdout.readline() == "up\n"
    os.killpg(run.pid, signal.SIGINT)
    assert ending(run) == (2, "tidied\n")


def test_ctrl_z_stops_the_run_until_it_is_continued(isolate):
    run = isolate("echo up; read -r; echo on")
    assert run.stdout.readline() == "up\n"
    os.killpg(run.pid, signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
    print(file=run.stdin, flush=True)
    assert not select.select([run.stdout], [], [], 0.3)[0]
    os.killpg(run.pid, signal.SIGCONT)
    assert ending(run) == (0, "on\n")


@pytest.mark.parametrize("name, script", [
    ("MAX_PROCESSES", "for _ in {1..60}; do (setsid sleep 20 &); done; sleep 20"),
    ("MAX_MEMORY_MIB", "for _ in 1 2 3; do perl -e '$x = 1 x 15e6; sleep 20' & done; wait"),
], ids=["processes", "memory"])
def test_a_run_that_passes_a_limit_is_killed(isolate, name, script):
    assert ending(isolate(script, **{name: "40"})) == \
        (137, f"isolate: killing the run, which passed {name}=40\n")


def test_batch_systems_of_plain_processes_spare_one_that_reuses_a_pid(tmp_path):
    example = configparser.ConfigParser(interpolation=None)
    example.read_string("[site]\n" + (REPOSITORY / "examples/sites/command.site").read_text())
    toy = ToyBatch(tmp_path / "toy")

    def ask(command, start):
        (toy.folder / "1.job").write_text(f"{process.pid} {start}\n")
        return [subprocess.check_output(argv, text=True, timeout=DEADLINE).split()[1:] for argv in (
            ["bash", "-c", example["site"][command], "-", f"{process.pid}.{start}"],
            ["bash", toy.folder / command, "1"])]

    with subprocess.Popen(["sleep", "60"], start_new_session=True) as process:
        start = int(Path(f"/proc/{process.pid}/stat").read_text().split()[21])
        ask("cancel", start - 1)
        assert ask("poll", start - 1) == [["gone"], []]
        assert ask("poll", start) == [["running"], ["running"]]
        assert is_alive(process.pid)
        ask("cancel", start)
        until(lambda: not is_alive(process.pid), "its end")
