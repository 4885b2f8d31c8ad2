"""Every row of `make bench` can still be measured. At this size the figures mean nothing."""
import os
import re
import subprocess
import sys

import pytest

from bench.bench import ROWS
from harness import BUILD, REPOSITORY


@pytest.mark.heavy
def test_every_row_gives_figures():
    run = subprocess.run(
        [sys.executable, REPOSITORY / "tests/bench/bench.py", "--scale", "0.002", "--repeats", "1",
         "--no-peers"],
        env={**os.environ, "PILOTFS_BUILD": str(BUILD), "PEERS": "", "LIMIT": "120"},
        stdout=subprocess.PIPE, text=True)
    assert run.returncode == 0, run.stdout
    assert re.findall(r"(?m)^(\w+): .*\n  .* -?[\d.,]+ \S", run.stdout) == list(ROWS)[:-1], \
        run.stdout
    assert re.search(r"(?m)^\| 10 of 1h \| yes \| [\d.]+ \| \d+% ", run.stdout), run.stdout
