"""Blocks on a real Grid Engine, whose hosts each have their own name and address."""
import pytest

from harness import until
from puppets import Gate

pytestmark = pytest.mark.xdist_group("gridengine")  # it is slow to start, so start only one


@pytest.fixture
def head(gridengine, new_mount):
    """A running mount on the submit host's network."""
    mount = new_mount()
    mount.extra_env = {**gridengine.env, "PATH": f"{gridengine.clients}:{mount.env['PATH']}"}
    yield mount.start("--no-local", "--listen", gridengine.head_address,
                      prefix=gridengine.network_prefix)
    mount.close()
    until(lambda: not gridengine.jobs(), gridengine.jobs)


def test_a_block_runs_jobs_on_several_hosts_and_ends_when_idle(gridengine, head):
    head.add_site("grid", "sge", queue="fast", node_granularity=3, idle_timeout="1s")
    gate = Gate(head)
    job = head.submit("work", f"{gate.wait}; hostname", array="1-6", walltime="1m")
    until(lambda: job.status["tasks_running"] == 6, job.describe)
    assert len(gridengine.jobs()) == 1
    gate.open()
    assert sorted(job.done().stdout.split()) == ["n1", "n1", "n2", "n2", "n3", "n3"]
    until(lambda: not gridengine.jobs(), gridengine.jobs)
    assert [block.until("done").state for block in head.blocks()] == ["done"]


def test_qdel_of_a_running_block_loses_no_job(gridengine, head):
    head.add_site("grid", "sge", poll_interval="1s")
    job = head.submit("job", "[ $PILOTFS_ATTEMPT != 1 ] || sleep 600").until("running")
    gridengine.run(gridengine.clients / "qdel", head.blocks()[0].status["batch_id"])
    assert job.done().status["attempts"] == 2


def test_a_block_is_on_the_required_host_and_may_ask_for_memory(head):
    head.add_site("grid", "sge")
    assert head.run("job", "hostname", memory="50M", require={"host": "n3"}).stdout == "n3\n"
    assert len(head.blocks()) == 1


def test_the_limit_of_a_queue_is_read(gridengine, head):
    head.add_site("grid", "sge", queue="fast")
    job = head.submit("job", "true", walltime="2h")
    until(lambda: "needs 2h; site grid allows 30m" in job.why, job.describe)
    assert gridengine.jobs() == []


@pytest.mark.parametrize("keys, words", [
    ({"queue": "nosuch"}, 'unknown queue "nosuch"'),
    ({"directives": "-l arch=vax"}, "no suitable queues"),
    ({"directives": "-wd /no/such"}, "can't chdir to /no/such"),
], ids=["queue", "impossible", "error-state"])
def test_a_bad_request_is_quoted(head, keys, words):
    site = head.add_site("grid", "sge", poll_interval="1s", **keys)
    job = head.submit("job", "true")
    until(lambda: words in site.why and words in job.why, job.describe)
    assert head.blocks()[0].until("failed")


def test_blocks_keep_within_a_resource_quota(gridengine, head):
    qconf, rules = gridengine.clients / "qconf", head.home / "quota"
    rules.write_text("{\nname few\nenabled TRUE\nlimit users nobody to slots=9\n"
                     "limit users {*} queues fast to slots=1\n}\n")
    gridengine.run(qconf, "-Arqs", rules)
    try:
        site = head.add_site("grid", "sge", queue="fast")
        head.run("job", "true", walltime="1m")
        assert len(head.blocks()) == 1 and head.workers()[0].status["cpus"] == 1
        assert "resource quota few" in site.read("plan")
    finally:
        gridengine.run(qconf, "-drqs", "few")
