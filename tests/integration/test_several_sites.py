"""Blocks on real mounts, over one site and several: binding, the throttle, budgets and probes."""
from harness import until
from puppets import Gate


def live_blocks(mount, site):
    return [block for block in mount.blocks() if block.status["site"] == site
            and block.state not in ("done", "failed", "cancelled")]


def test_late_binding(bare_mount, toy):
    """The work first goes to a site that never starts a block."""
    toy.close_queue()
    toy.add_site(bare_mount, replicate_after="200ms", idle_timeout="200ms", max_blocks=3)
    job = bare_mount.submit("work", "echo $PILOTFS_SITE; echo $PILOTFS_INDEX >>ran", array="1-6")
    until(lambda: len(toy.waiting) == 3)

    bare_mount.add_site("here")
    assert job.done().stdout == "here\n" * 6
    assert sorted((bare_mount.work / "ran").read_text().split()) == list("123456")
    until(lambda: not toy.waiting, "the queued blocks to be cancelled")
    assert len(toy.submissions) == 3


def test_full_from_the_start(bare_mount, toy):
    site = toy.add_site(bare_mount, cpus_per_node=16, node_granularity=2)
    bare_mount.submit("work", "exec sleep 3600", array="1-32", walltime="1h")
    until(lambda: site.status["tasks_running"] == 32, site.describe)
    assert len(toy.submissions) == 1


def test_the_throttle_holds_work_back_and_says_how_to_lift_it(bare_mount, toy):
    site = toy.add_site(bare_mount, job_throttle=0.2)
    gate = Gate(bare_mount)
    job = bare_mount.submit("work", gate.wait, array="1-6")
    until(lambda: site.status["tasks_running"] == 2, site.describe)
    assert site.status["task_limit"] == 2
    assert "job_throttle" in job.why and "job_throttle" in site.why
    assert len(toy.submissions) == 1

    toy.add_site(bare_mount)
    until(lambda: site.status["tasks_running"] == 6, site.describe)
    gate.open()
    job.done()


def test_min_blocks_are_kept_without_work_until_the_site_is_removed(bare_mount, toy):
    toy.add_site(bare_mount, min_blocks=2, max_blocks=3, idle_timeout="200ms")
    until(lambda: len(bare_mount.workers()) == 2)
    gate = Gate(bare_mount)
    job = bare_mount.submit("work", gate.wait, array="1-6")
    until(lambda: job.status["tasks_running"] == 6, job.describe)
    gate.open()
    until(lambda: len(live_blocks(bare_mount, "toy")) == 2)
    assert len(toy.submissions) == 3

    (bare_mount.sites / "toy.site").unlink()
    until(lambda: not bare_mount.workers())


def test_no_block_is_requested_that_could_pass_the_budget(bare_mount, toy):
    toy.close_queue()
    site = toy.add_site(bare_mount, max_node_hours=2.5, block_walltime="1h")
    bare_mount.submit("work", "true", array="1-100", walltime="10m")
    until(lambda: len(toy.waiting) == 2)
    assert "max_node_hours" in site.read("plan")
    assert len(bare_mount.blocks()) == 2


def test_a_probe_uses_one_block_and_reports_its_steps(bare_mount, toy):
    site = toy.add_site(bare_mount)
    site.ctl("probe")
    block = until(bare_mount.blocks)[0].until("done")
    for step in ("was requested", "was accepted", "started", "a worker joined", "succeeded"):
        assert step in site.why
    assert len(toy.submissions) == block.status["nodes"] == 1


def test_a_probe_names_the_step_that_failed(bare_mount, toy):
    site = toy.add_site(bare_mount, setup="echo 'no licence' >&2; false")
    site.ctl("probe")
    until(bare_mount.blocks)[0].until("failed")
    assert "failed at a worker's joining" in site.why and "no licence" in site.why


def test_the_submit_command_is_told_the_request(bare_mount, toy):
    toy.close_queue()
    toy.spoil("submit", "env | grep ^PILOTFS_ >request")
    toy.add_site(bare_mount, queue="a b", account="$(touch pwned)", memory_per_node="2G",
                 node_granularity=3)
    bare_mount.submit("work", "true", walltime="1h")
    until(lambda: toy.waiting)
    assert {"PILOTFS_QUEUE=a b", "PILOTFS_ACCOUNT=$(touch pwned)", "PILOTFS_NODES=3",
            "PILOTFS_CPUS_PER_NODE=2", "PILOTFS_MEGABYTES_PER_NODE=2048",
            "PILOTFS_GPUS_PER_NODE=0", "PILOTFS_SECONDS=3720"} <= set(toy.lines("request"))
    assert not list(bare_mount.home.rglob("state/**/pwned"))


def test_an_edit_of_a_site_cancels_its_queued_blocks_by_their_old_commands(bare_mount, toy):
    toy.close_queue()
    toy.add_site(bare_mount)
    job = bare_mount.submit("work", "true")
    until(lambda: toy.waiting)
    bare_mount.add_site("toy", "local")
    job.done()
    until(lambda: not toy.waiting)
