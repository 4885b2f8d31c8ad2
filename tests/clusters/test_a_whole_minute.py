"""What takes a real minute on Slurm. This file sorts first, so that the others run meanwhile."""
from harness import until


def test_a_worker_that_cannot_connect_says_what_it_tried(slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", launcher="unshare --net", poll_interval="1s")
    job = slurm_mount.submit("job", "true")
    block = until(slurm_mount.blocks)[0]
    until(lambda: "Network is unreachable" in block.read("log"), block.describe)
    until(lambda: "no worker has joined yet" in job.why, job.describe)

    site.until("backoff", timeout=120)
    assert "127.0.0.1" in job.why and "Network is unreachable" in job.why


def test_a_block_that_reaches_its_walltime_has_not_failed(slurm, slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", max_time="1m", reserve="2s", startup_time="20s",
                                default_walltime="5s")
    job = slurm_mount.submit("job", "[ $PILOTFS_ATTEMPT != 1 ] || sleep 600").until("running")
    assert slurm.squeue("%l") == ["1:00"]
    assert job.done(timeout=180).status["attempts"] == 2
    assert "reached its walltime" in slurm_mount.blocks()[0].until("done").why
    assert site.status["score"] >= 0
