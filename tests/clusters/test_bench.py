"""Every row of `make bench` can still be measured. At this size the figures mean nothing."""
import os
import re
import subprocess
import sys

import pytest

from harness import BUILD, REPOSITORY

pytestmark = pytest.mark.heavy


def bench(*arguments):
    run = subprocess.run(
        [sys.executable, REPOSITORY / "tests/bench/bench.py", "--scale", "0.002", "--repeats", "1",
         "--no-peers", *arguments],
        env={**os.environ, "PILOTFS_BUILD": str(BUILD), "PEERS": "", "LIMIT": "120"},
        stdout=subprocess.PIPE, text=True)
    assert run.returncode == 0, run.stdout
    return run.stdout


@pytest.mark.parametrize("row", [row for row in bench("--list").split() if row != "planner"])
def test_a_row_gives_figures(row):
    said = bench(row)
    assert re.search(rf"(?m)^{row}: .*\n  .* -?[\d.,]+ \S", said), said


def test_the_planner_row_gives_its_table():
    said = bench("planner")
    assert re.search(r"(?m)^\| 10 of 1h \| yes \| [\d.]+ \| \d+% ", said), said
