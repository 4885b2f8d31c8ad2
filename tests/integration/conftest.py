"""Keeps these tests from the batch systems and ssh hosts of the machine that runs them."""
import os

import pytest

from toy_batch import ToyBatch

COMMANDS = ("sinfo sbatch squeue scancel qconf qsub qselect qstat qdel bqueues bsub bjobs bkill "
            "condor_submit condor_q condor_rm ssh").split()


@pytest.fixture(scope="session")
def failing_commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-batch-system")
    for name in COMMANDS:
        (folder / name).write_text(f"#!/bin/sh\necho '{name}: not in this test' >&2\nexit 127\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def no_batch_system(failing_commands):
    """Each such command fails, unless a test puts its own before it on the PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(failing_commands), prepend=os.pathsep)
        yield


@pytest.fixture
def toy(tmp_path):
    """Ask for it after the mount, so that it is mended before that has to cancel its blocks."""
    made = ToyBatch(tmp_path / "toy")
    yield made
    for fault in made.folder.glob("*.fault"):
        fault.unlink()
