"""The example that takes real minutes. This file sorts first, so that the others run meanwhile."""
import pytest

from manual import run_example


@pytest.mark.timeout(400)
def test_a_task_three_times_as_long_as_the_queues_limit_ends_by_checkpoints(slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", max_time="1m", reserve="2s", startup_time="10s")
    done, steps, attempts = run_example(slurm_mount, "checkpoint", timeout=380)
    assert (done, steps) == ("done", "180 steps, 180 of them different")
    assert int(attempts.split()[-1]) >= 4
    assert " failed" not in slurm_mount.read("events") and site.status["score"] >= 0
