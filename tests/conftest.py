"""The fixtures that every folder of tests shares."""
import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness import Mount  # noqa: E402


def pytest_sessionstart(session):
    # A shell's `&` ignores SIGINT, and every command that a test starts would inherit that. xdist's
    # processes start after this, and may not run in their main thread, which alone can change it.
    if not hasattr(session.config, "workerinput"):
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise pytest.UsageError("these tests need real mounts, and you cannot open /dev/fuse;"
                                " docs/install.md says what to do")


@pytest.fixture
def mount_class():
    return Mount


@pytest.fixture
def new_mount(tmp_path, mount_class):
    """Makes mounts that have not started yet, each in a folder of its own."""
    with contextlib.ExitStack() as closing:
        def make(name="mount", kind=mount_class):
            made = kind(tmp_path / name)
            closing.callback(made.close)
            return made
        yield make


@pytest.fixture
def mount(new_mount):
    """A running mount with the default site, `local`."""
    return new_mount().start()


@pytest.fixture
def bare_mount(new_mount):
    """A running mount with no site: nothing runs until one is added."""
    return new_mount().start("--no-local")
