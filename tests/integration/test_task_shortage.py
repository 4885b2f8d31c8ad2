"""A worker with more cpus than its limits can carry runs fewer tasks at once, and fails none."""
import os
import shutil
import tempfile
from pathlib import Path

from harness import WORKER, needs_root, until
from puppets import HandWorker

COMMAND = "echo $PILOTFS_INDEX; echo err >&2; sleep 0.5 | cat | cat"
SPARE_USER = "64123"


def assert_all_run_once(mount, worker, **keys):
    job = mount.run("j", COMMAND, array="1-40", **keys)
    assert job.stdout == "".join(f"{index}\n" for index in range(1, 41))
    assert job.stderr == "err\n" * 40
    assert worker.process.poll() is None


def test_few_descriptors(bare_mount):
    bare_mount.add_site("hand", "passive", cpus_per_node=40)
    assert_all_run_once(bare_mount, HandWorker(bare_mount, prefix=["prlimit", "--nofile=64"]))


def test_few_processes(bare_mount, monkeypatch):
    needs_root("run a worker as a user whose processes can be counted")
    site = bare_mount.add_site("hand", "passive", cpus_per_node=40)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        monkeypatch.setattr("puppets.WORKER", shutil.copy(WORKER, folder))
        join = Path(folder, "join")
        join.write_text(until(lambda: site.read("join"), "the join file"))
        worker = HandWorker(bare_mount, join=join, env={"TMPDIR": folder}, prefix=[
            "setpriv", "--reuid", SPARE_USER, "--regid", SPARE_USER, "--clear-groups",
            "prlimit", "--nproc=50"])
        assert_all_run_once(bare_mount, worker, cwd=folder)
