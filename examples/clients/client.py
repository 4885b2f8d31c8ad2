#!/usr/bin/env python3
"""usage: client.py MOUNT      Submits a job, waits, prints its output and forgets it."""
import sys
from pathlib import Path

job = Path(sys.argv[1], "jobs", "from-python")
# The job has the environment that this program started with. Add to it with an [env] section.
job.with_suffix(".job").write_text('command = expr 6 "*" 7\n')
if (job / "wait").read_text() != "done\n":
    sys.exit((job / "why").read_text())
print((job / "stdout").read_text(), end="")
job.with_suffix(".job").unlink()
