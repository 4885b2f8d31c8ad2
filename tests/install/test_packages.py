"""What `make demo` and `make test` do about missing packages, with a stand-in for apt-get."""
import os
import subprocess

import pytest

from harness import REPOSITORY


@pytest.fixture
def need(tmp_path):
    """Gives what the script printed, and the command lines that apt-get was given."""
    calls = tmp_path / "calls"
    calls.touch()
    for name, script in {"apt-get": f'echo "$*" >>"{calls}"', "sudo": 'exec "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def run(*packages):
        result = subprocess.run([REPOSITORY / ".dist/need-packages", *packages], check=True,
                                env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
                                stdout=subprocess.PIPE, text=True, timeout=60)
        return result.stdout, calls.read_text().splitlines()
    return run


def test_nothing_happens_when_all_are_there(need):
    assert need("bash", "dpkg") == ("", [])


def test_only_the_missing_are_installed_and_named(need):
    said, calls = need("bash", "not-installed")
    assert said.startswith("Installing missing packages") and said.endswith(": not-installed\n")
    assert calls[0].endswith(" update")
    assert calls[1].endswith(" install -y --no-install-recommends not-installed")
