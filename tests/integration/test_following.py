"""What `run` and `cat -f` hear from the scheduler while they wait."""
import subprocess

import pytest

from harness import DEADLINE, PILOTFS
from served import Served

# A reader that nothing wakes looks twice a second, and would never get through these in time.
LINES = 2 * int(DEADLINE) + 10
DIALOGUE = f"exec 3<>answers; for i in $(seq {LINES}); do echo $i; read answer <&3; done"


@pytest.fixture
def mount_class():
    return Served


@pytest.mark.parametrize("reader", [
    "pilotfs run $Q -- sh talk.sh",
    "echo 'command = sh talk.sh' | pilotfs write $Q/jobs/a.job; pilotfs cat -f $Q/jobs/a/stdout"])
def test_each_line_of_output_wakes_its_reader(mount, reader):
    (mount.work / "talk.sh").write_text(DIALOGUE)
    said = mount.shell(f"mkfifo answers; {reader} | while read i; do echo $i; echo >answers; done")
    assert said.stdout.split() == [str(i + 1) for i in range(LINES)]


def test_run_says_why_a_task_fits_no_site_and_waits_for_one(mount):
    run = mount.spawn([PILOTFS, "run", mount.state_dir, "cpus=1000", "--", "echo", "ran"],
                      stderr=subprocess.PIPE)
    said = run.stderr.readline()
    assert said.startswith(f"pilotfs: {mount.state_dir}/jobs/run: ")
    assert said.partition("jobs/run: ")[2] in mount.cat("jobs/run/why")
    mount.send("sites/big.site", "provider = local\ncpus_per_node = 1000\n")
    assert (run.stdout.read(), run.wait(DEADLINE)) == ("ran\n", 0)
