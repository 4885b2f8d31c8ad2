"""`why` at every level, and the line of the root `status` on what limits throughput."""
import signal
import time

import pytest

from harness import kill, until
from puppets import Gate, HandWorker, worker_pid
from workloads import until_bottleneck, until_running, until_why

# A batch system that accepts every block and starts none.
STUCK = {"provider": "command", "submit": "echo $RANDOM$RANDOM", "cancel": 'touch "$@"',
         "poll": 'for id; do [ -e $id ] || echo "$id queued Waiting for Godot"; done',
         "poll_interval": "1s"}
REFUSING = {**STUCK, "submit": "echo 'error: invalid account' >&2; false"}


def test_a_request_that_no_site_can_meet_gives_the_nearest_miss(bare_mount):
    bare_mount.add_site("abe", cpus_per_node=4, memory_per_node="2G", max_time="30m", queue="day",
                        attributes={"rack": "r1"}, resources={"disks": 1}, min_blocks=1)
    bare_mount.add_site("tiny", cpus_per_node=1, memory_per_node="1G", max_time="10m", queue="day")
    until(bare_mount.workers, "a worker, which shows that there is no GPU")
    for number, (keys, miss) in enumerate([
        ({"walltime": "2h"}, "needs 2h; site abe allows 30m"),
        ({"cpus": 8}, "needs 8 cpus; site abe offers 4 cpus a node"),
        ({"memory": "3G"}, "needs 3G of memory; site abe offers 2G of memory a node"),
        ({"gpus": 1, "site": "abe"}, "needs 1 GPU; site abe offers no GPUs"),
        ({"nodes": 2}, "needs 2 nodes; site abe allows 1 a block"),
        ({"resources": {"disks": 2}}, "needs 2 disks; site abe offers 1 disks"),
        ({"site": "abbe, ab"}, "asks for site abbe or ab; no valid site has that name"),
        ({"queue": "night"}, "asks for queue night; site abe has day"),
        ({"require": {"rack": "r2"}}, "requires rack = r2; site abe has rack = r1"),
        ({"require": {"ssd": "yes"}}, "requires ssd = yes; site abe has no attribute ssd"),
    ]):
        job = bare_mount.submit(f"j{number}", "true", **keys).until("queued")
        assert f"No site can run it: it {miss}" in job.why
    bare_mount.run("possible", "true")
    assert bare_mount.wait() == "stuck"
    until_bottleneck(bare_mount, "10 tasks are queued: no site can run job j0", "needs 2h")
    until_why(bare_mount.site("abe"), "none of the queued tasks")
    bare_mount.job("j0").ctl("set walltime 5m")
    bare_mount.job("j0").done()


def test_with_no_valid_site_it_says_how_to_add_one(bare_mount):
    job = bare_mount.submit("j", "true").until("queued")
    assert "sites/local.site" in job.why
    with pytest.raises(OSError):
        bare_mount.add_site("typo", "slurn")
    until_why(job, "Site typo is not valid: typo.site:1:")
    assert "typo.site:1:" in bare_mount.site("typo").why


def test_a_trimmed_walltime_is_told_before_and_while_it_runs(bare_mount):
    bare_mount.add_site("abe", max_time="30m", cpus_per_node=1, max_blocks=0)
    job = bare_mount.submit("j", Gate(bare_mount).wait, walltime="30m")
    until_why(job, "walltime of 30m is trimmed to 28m")
    bare_mount.add_site("abe", max_time="30m", cpus_per_node=1)
    assert "walltime of 30m was trimmed to 28m" in job.until("running").why


def test_a_full_site_and_the_tasks_ahead(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2)
    first = bare_mount.submit("first", Gate(bare_mount).wait, array="1-5")
    until_running(first, 2)
    until_why(bare_mount.submit("second", "true"), "needs 1 cpu; none is free on site here",
              "Site here has reached its max_blocks of 1", "3 queued tasks are ahead")
    until_bottleneck(bare_mount, "All 2 cpus are busy and 4 tasks are queued", "max_blocks of 1")
    assert "It has 5 tasks: 3 queued and 2 running." in first.why
    assert "running 2 tasks, on 2 of its 2 cpus" in bare_mount.workers()[0].why


def test_cpus_that_are_idle_for_want_of_memory(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4, memory_per_node="4G")
    job = bare_mount.submit("j", Gate(bare_mount).wait, array="1-2", memory="3G")
    until_running(job, 1)
    until_bottleneck(bare_mount, "3 of 4 cpus are idle", "job j needs 3G of memory", "1G")
    until_why(bare_mount.workers()[0], "No queued task fits", "3G of memory")


def test_one_at_a_time(bare_mount):
    bare_mount.add_site("abe", cpus_per_node=20)
    bare_mount.submit("j", Gate(bare_mount).wait).until("running")
    assert "19 of 20 cpus are idle because nothing is queued" in bare_mount.read("status")
    bare_mount.submit("k", "true", after="j")
    until_bottleneck(bare_mount, "1 task is waiting for dependencies")


def test_the_throttle_says_how_to_lift_it(bare_mount):
    site = bare_mount.add_site("here", cpus_per_node=8, job_throttle=0.2)
    job = bare_mount.submit("j", Gate(bare_mount).wait, array="1-4")
    until_running(job, 2)
    for folder in job, site:
        until_why(folder, "at most 2 tasks at once", "raise job_throttle")
    until_bottleneck(bare_mount, "6 of 8 cpus are idle", "job_throttle")
    bare_mount.add_site("here", cpus_per_node=8)
    until_running(job, 4)


def test_it_follows_a_job_to_its_queued_block_and_quotes_the_batch_system(mount):
    site = mount.add_site("hpc", **STUCK)
    job = mount.submit("j", "true", walltime="10m")
    why = until_why(job, "Block 1 of site hpc", "has been queued for", "    Waiting for Godot\n")
    assert "site local is kept for tasks that name it" in why
    assert "cluster work" in mount.site("local").why
    until_why(site, "Waiting for Godot")
    until_why(mount.blocks()[0], "Waiting for Godot", "requested with 1 node for 52m")
    until_bottleneck(mount, "No worker is up", "block 1 of site hpc")
    mount.site("local").ctl("resume")
    mount.add_site("hpc", **STUCK, max_blocks=0)
    mount.blocks()[0].ctl("cancel")
    job.done()


def test_a_back_off_quotes_the_block_that_failed(bare_mount):
    site = bare_mount.add_site("hpc", **REFUSING)
    job = bare_mount.submit("j", "true")
    for folder in job, site:
        until_why(folder, "Site hpc is backing off", "tries again in", "error: invalid account")
    until_why(bare_mount.blocks()[0], "failed", "error: invalid account")


def test_a_spent_budget(bare_mount):
    bare_mount.add_site("hpc", **STUCK, max_node_hours=0.5)
    until_why(bare_mount.submit("j", "true", walltime="2h"), "max_node_hours of 0.5")


def test_a_probe_tells_each_step_or_the_one_that_failed(bare_mount):
    sites = [bare_mount.add_site("good"), bare_mount.add_site("stuck", **STUCK),
             bare_mount.add_site("refusing", **REFUSING),
             bare_mount.add_site("broken", setup="echo no such module; exit 1")]
    for site in sites:
        site.ctl("probe")
    until_why(sites[0], "Probe: block", "a worker joined", "Probe: it succeeded")
    until_why(sites[1], "it was accepted", "it waits for the block's start", "Waiting for Godot")
    until_why(sites[2], "it failed at submission", "error: invalid account")
    until_why(sites[3], "it failed at a worker's joining", "no such module")


def test_a_passive_site_and_a_worker_with_too_little_time(bare_mount):
    bare_mount.add_site("hand", "passive")
    job = bare_mount.submit("j", "true", walltime="2h")
    until_why(job, "pilotfs-worker --join")
    worker = HandWorker(bare_mount, "--deadline", str(int(time.time()) + 30 * 60)).joined()
    until_why(job, "needs 2h; worker 1 of site hand has 2")
    until_why(worker, "It is idle", "job j", "needs 2h")


def test_pause_idleness_and_a_lost_worker(mount):
    job = mount.submit("j", Gate(mount).wait, rerun="no")
    kill(worker_pid(job), signal.SIGKILL)
    assert job.wait() == "failed"
    assert "its worker was lost, and `rerun = no`" in job.why
    until_why(mount.workers()[0], "It was lost", "Block 1 of site local failed")
    mount.site("local").ctl("resume")
    mount.run("k", "true")
    until_why(mount.blocks()[-1], "released in", "idle_timeout")
    mount.site("local").ctl("pause")
    until_why(mount.submit("l", "true"), "Site local is paused; `resume` in sites/local/ctl")


def test_each_ending_is_told_with_its_remedy(mount):
    endings = [("true", {}, "It is done"), ("exit 3", {}, "exited with code 3"),
               ("kill -SEGV $$", {}, "killed by signal 11 (SIGSEGV)"),
               ("sleep 600", {"walltime": "100ms"}, "`set walltime DURATION`"),
               ("true", {"cwd": "/no/such"}, "could not be started"),
               ("true", {"hold": "yes"}, "`release`")]
    jobs = [mount.submit(f"j{n}", command, **keys) for n, (command, keys, _) in enumerate(endings)]
    for job, (_, _, words) in zip(jobs, endings):
        until_why(job, words)
    jobs[-1].ctl("cancel")
    assert "cancelled by its user" in jobs[-1].why


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(bare_mount):
    bare_mount.submit("a\nForged\x1b[2J", "true")
    until_bottleneck(bare_mount, "job a Forged [2J")
