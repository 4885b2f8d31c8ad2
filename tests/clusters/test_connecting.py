"""A worker with no route to the mount. It tries for a minute, so this file sorts first."""
from harness import until


def test_a_worker_that_cannot_connect_says_what_it_tried(slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", launcher="unshare --net", poll_interval="1s")
    job = slurm_mount.submit("job", "true")
    block = until(slurm_mount.blocks)[0]
    until(lambda: "Network is unreachable" in block.read("log"), block.describe)
    until(lambda: "no worker has joined yet" in job.why, job.describe)

    site.until("backoff", timeout=120)
    assert "127.0.0.1" in job.why and "Network is unreachable" in job.why
