"""Blocks on a real HTCondor pool: one machine of 8 cpus and 8000M. `make test-condor` runs them."""
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import until
from puppets import Gate

CLUSTERS = Path(__file__).parents[1] / "clusters"
PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])


def run(*command, **env):
    return subprocess.run(command, env={**os.environ, **env}, check=True, text=True,
                          stdout=subprocess.PIPE, timeout=90).stdout


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    """What its clients need in their environment."""
    folder = tmp_path_factory.mktemp("pool")
    exports = run(CLUSTERS / "condor-up", folder, PORT=str(19618 + PROCESS))
    yield dict([shlex.split(exports)[1].split("=", 1)])
    run(CLUSTERS / "condor-down", folder)


@pytest.fixture
def head(pool, new_mount):
    """A running mount on the pool's submit host."""
    mount = new_mount()
    mount.extra_env = pool
    yield mount.start("--no-local")
    mount.close()
    until(lambda: not run("condor_q", "-af", "ClusterId", **pool), "an empty queue")


def batch_id(mount):
    return str(until(lambda: mount.blocks()[0].status["batch_id"]))


def test_a_task_of_one_node_has_a_share_of_memory_and_a_home(head):
    head.add_site("pool", "condor", setup="printenv HOME")
    head.run("job", "true")
    assert head.workers()[0].status["memory"] == 896 << 20
    assert os.environ["HOME"] in head.blocks()[0].read("log").splitlines()


def test_a_block_of_two_nodes_outlasts_the_checks_of_its_policy(head):
    head.add_site("pool", "condor")
    job = head.run("job", "sleep 12", nodes=2)  # the pool checks every 5 seconds
    assert job.status["attempts"] == 1
    assert len(head.workers()) == 2 and len(head.blocks()) == 1


def test_tasks_get_as_many_blocks_as_they_need_cpus(head):
    head.add_site("pool", "condor")
    gate = Gate(head)
    job = head.submit("job", gate.wait, array="1-3", cpus=2)
    until(lambda: job.status["tasks_running"] == 3, job.describe)
    gate.open()
    job.done()


def test_a_task_that_no_machine_holds_gets_no_block(head):
    head.add_site("pool", "condor")
    job = head.submit("job", "true", cpus=64)
    until(lambda: "64" in job.why and "8" in job.why, job.describe)
    assert head.blocks() == []


def test_the_condition_that_no_machine_meets_is_quoted(head):
    head.add_site("pool", "condor", poll_interval="1s", directives='requirements = OpSys == "VMS"')
    job = head.submit("job", "true")
    until(lambda: 'no machine matches OpSys == "VMS"' in job.why, job.describe)


def test_the_reason_for_holding_a_running_block_is_quoted(pool, head):
    head.add_site("pool", "condor", poll_interval="1s")
    job = head.submit("job", "[ $PILOTFS_ATTEMPT != 1 ] || sleep 600").until("running")
    run("condor_hold", "-reason", "over its memory limit", batch_id(head), **pool)
    block = head.blocks()[0]
    until(lambda: "over its memory limit" in block.why, block.describe)
    assert job.done().status["attempts"] == 2


def test_an_evicted_block_is_no_failure(pool, head):
    site = head.add_site("pool", "condor", poll_interval="1s")
    job = head.submit("job", "[ $PILOTFS_ATTEMPT != 1 ] || sleep 600").until("running")
    run("condor_vacate_job", batch_id(head), **pool)
    block = head.blocks()[0]
    until(lambda: "evicted" in block.why, block.describe)
    assert job.done().status["attempts"] == 2
    assert block.state != "failed" and site.state != "backoff"


def test_a_bad_directive_is_quoted_and_its_key_is_named(head):
    head.add_site("pool", "condor", directives="rank = ((")
    job = head.submit("job", "true")
    until(lambda: "Parse error" in job.why and "directives" in job.why, job.describe)
