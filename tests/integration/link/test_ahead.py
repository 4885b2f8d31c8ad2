"""Tasks that are sent to a worker ahead of need. It is far away, so that this pays on any host."""
import contextlib
import re
import signal

import pytest

from delay import DelayedLink
from harness import kill, until
from puppets import Gate
from remote import JoinFile, Tap

ROUND_TRIP_SECONDS = 0.2
MANY = 150
NOTE = 'echo "${PILOTFS_ITEM:-$PILOTFS_INDEX}" >>ran'
SLOW = 3  # the first task that has others behind it


@pytest.fixture
def far(bare_mount, node):
    """Makes the site `lab`, and starts its distant worker."""
    with contextlib.ExitStack() as closing:
        def start(**keys):
            start.join = JoinFile.of(
                bare_mount.add_site("lab", "passive", **{"cpus_per_node": 1, **keys}))
            start.tap = closing.enter_context(Tap(start.join.port))
            link = closing.enter_context(DelayedLink(start.join.only_at(start.tap.address).text, 0))
            worker = node(bare_mount, JoinFile(link.join))
            worker.joined()
            link.seconds_each_way = ROUND_TRIP_SECONDS / 2
            closing.callback(worker.close)
            closing.callback(setattr, link, "seconds_each_way", 0)
            return worker
        yield start


def ran(mount):
    path = mount.work / "ran"
    return path.read_text().split() if path.exists() else []


def numbers(last):
    return [str(number) for number in range(1, last + 1)]


def stall(mount, **keys):
    """A job whose third task waits at a gate, with the next ones sent ahead behind it."""
    gate = Gate(mount)
    job = mount.submit("work", f"{NOTE}; [ $PILOTFS_INDEX != {SLOW} ] || {gate.wait}",
                       **(keys or {"array": "1-30"}))
    until(lambda: len(ran(mount)) == SLOW, "the slow task")
    return job, gate


def has_returned_tasks(mount):
    return re.search(r"(?m) worker 1 returned tasks=[1-9]", mount.read("events"))


def flow(mount, command=NOTE, **keys):
    """A job in full swing."""
    job = mount.submit("work", command, array=f"1-{MANY}", **keys)
    until(lambda: len(ran(mount)) > 10, "tasks to run")
    return job


def test_each_task_runs_once_in_its_turn_with_its_own_index_and_item(bare_mount, far):
    mount = bare_mount
    far()
    (mount.work / "items").write_text("".join(f"item{number}\n" for number in range(100)))
    stepped = mount.submit("stepped", f"{NOTE}; echo $PILOTFS_INDEX", array="5-300:3,1000-1002")
    listed = mount.submit("listed", NOTE, each_line="items")
    small = [mount.submit(f"small{number}", f"echo small{number} >>ran") for number in range(200)]
    seen = []
    until(lambda: seen.append(mount.status["tasks"]) or seen[-1]["done"] == 402, "all to be done")
    assert max(tasks["running"] for tasks in seen) == 1
    assert ran(mount) == [*map(str, [*range(5, 301, 3), 1000, 1001, 1002]),
                          *(f"item{number}" for number in range(100)),
                          *(job.name for job in small)]
    assert [stepped.task(index).stdout for index in (5, 200, 1002)] == ["5\n", "200\n", "1002\n"]
    assert listed.status["attempts"] == 100


def test_tasks_behind_a_long_one_go_to_a_worker_that_has_room(bare_mount, far, node):
    far()
    job, gate = stall(bare_mount)
    node(bare_mount, far.join)
    until(lambda: job.status["tasks_done"] == 29, job.describe)
    assert has_returned_tasks(bare_mount)
    gate.open()
    assert job.done().status["attempts"] == 30
    assert sorted(ran(bare_mount), key=int) == numbers(30)


@pytest.mark.parametrize("verb, state", [("hold", "held"), ("cancel", "cancelled")])
def test_no_task_begins_once_a_verb_has_returned(bare_mount, far, verb, state):
    far()
    job, gate = stall(bare_mount)
    behind = job.task(SLOW + 1)
    assert (behind.state, behind.status["attempts"]) == ("queued", 0)
    behind.ctl(verb)
    gate.open()
    until(lambda: job.status["tasks_done"] == 29, job.describe)
    assert has_returned_tasks(bare_mount)
    assert (behind.state, behind.status["attempts"]) == (state, 0)
    assert str(SLOW + 1) not in ran(bare_mount)


def test_what_ran_while_a_cancel_was_on_its_way_is_done(bare_mount, far):
    far()
    job = flow(bare_mount, f"{NOTE}; sleep 0.02")
    job.ctl("cancel")
    begun = len(ran(bare_mount))
    assert job.wait() == "cancelled"
    status = job.status
    assert len(ran(bare_mount)) <= begun + 1
    assert status["attempts"] - 1 <= status["tasks_done"] <= len(ran(bare_mount))
    assert len(ran(bare_mount)) <= status["attempts"]


def test_a_worker_that_hears_nothing_begins_nothing_once_a_hold_has_returned(bare_mount, far):
    far()
    job, gate = stall(bare_mount)
    far.tap.hold_after("down", 0)
    job.ctl("hold")
    gate.open()
    job.task(SLOW).until("done")
    assert (job.state, ran(bare_mount)) == ("held", numbers(SLOW))
    far.tap.lift()


def test_an_urgent_job_does_not_wait_behind_them(bare_mount, far):
    far()
    job, gate = stall(bare_mount)
    bare_mount.submit("urgent", "echo urgent >>ran", priority=1)
    until(lambda: has_returned_tasks(bare_mount), "the lane to come back")
    gate.open()
    job.done()
    assert ran(bare_mount) == [*numbers(SLOW), "urgent", *numbers(30)[SLOW:]]


def test_a_line_that_is_changed_or_removed_does_not_run_as_it_was(bare_mount, far):
    far()
    (bare_mount.work / "items").write_text("a\nb\nc\nold\nolder\nf\n")
    job, gate = stall(bare_mount, each_line="items")
    (bare_mount.work / "items").write_text("a\nb\nc\nnew\nf\n")
    job.ctl("update")
    gate.open()
    job.done()
    assert sorted(ran(bare_mount)) == ["a", "b", "c", "f", "new"]


def test_a_lost_worker_costs_them_nothing_and_no_attempt_runs_twice(bare_mount, far, node):
    worker = far(worker_timeout="2s")
    job = bare_mount.submit("work", "me=$PILOTFS_INDEX/$PILOTFS_ATTEMPT; echo $me >>ran; "
                            f"[ $me != 6/1 ] || {{ kill -9 {worker.process.pid}; sleep 60; }}",
                            array="1-20")
    worker.exit_status()
    until(lambda: bare_mount.workers()[0].status["state"] == "lost", "the worker to be lost")
    assert has_returned_tasks(bare_mount)
    assert sum("lost its worker" in job.task(index).why for index in range(1, 21)) == 1
    node(bare_mount, far.join)
    job.done()
    assert len(set(ran(bare_mount))) == len(ran(bare_mount)) and "6/2" in ran(bare_mount)


def test_a_worker_that_leaves_in_good_order_gives_them_back_untouched(bare_mount, far, node):
    worker = far()
    job, gate = stall(bare_mount)
    kill(worker.process.pid, signal.SIGTERM)
    worker.exit_status()
    gate.open()
    node(bare_mount, far.join)
    assert job.done().status["attempts"] == 31


@pytest.mark.parametrize("is_spooled", [False, True])
def test_a_killed_mount_runs_none_twice(bare_mount, far, node, is_spooled):
    worker = far()
    job = flow(bare_mount, f"{NOTE}; echo $PILOTFS_INDEX")
    bare_mount.kill()
    if is_spooled:
        until(lambda: len(worker.log.splitlines()) > 1, "the worker to miss its mount")
        kill(worker.process.pid, signal.SIGTERM)
        worker.exit_status()
    bare_mount.start()
    if is_spooled:
        node(bare_mount, JoinFile.of(bare_mount.site("lab")))
    assert job.done().status["attempts"] <= MANY + is_spooled
    assert sorted(set(ran(bare_mount)), key=int) == numbers(MANY)
    assert len(ran(bare_mount)) <= MANY + is_spooled
    assert [job.task(index).stdout.strip() for index in range(1, 100)] == numbers(99)


def test_a_task_gets_the_gpu_of_the_one_before_it_and_a_throttle_holds(bare_mount, far):
    far(cpus_per_node=3, gpus_per_node=3)
    gpu = "gpu$CUDA_VISIBLE_DEVICES"
    bare_mount.run("work", f"mkdir {gpu} && echo {gpu} >>ran && rmdir {gpu}",
                   array="1-60%2", gpus=1)
    assert len(set(ran(bare_mount))) == 2


def test_results_keep_their_order_behind_output_that_fills_the_window(bare_mount, far):
    far(cpus_per_node=2)
    job = bare_mount.run("work", "[ $PILOTFS_INDEX != 9 ] || head -c 12M /dev/zero; "
                         "echo $PILOTFS_INDEX", array="1-40")
    assert [job.task(index).stdout.strip("\0\n") for index in range(1, 41)] == numbers(40)
    assert (job.task(9) / "stdout").stat().st_size == (12 << 20) + 2


def test_one_may_submit_and_wait_before_the_mount_knows_that_it_began(bare_mount, far):
    far()
    bare_mount.run("work",
                   '[ $PILOTFS_INDEX != 6 ] || pilotfs run "$PILOTFS_QUEUE" -- touch nested',
                   array="1-9")
    assert (bare_mount.work / "nested").exists()


def test_they_stage_their_own_files(bare_mount, far):
    far(shared_filesystem="no")
    (bare_mount.work / "in").write_text("text\n")
    bare_mount.run("work", "cp in $PILOTFS_INDEX.out", array="1-5", stage_in="in",
                   stage_out="{index}.out")
    assert [(bare_mount.work / f"{name}.out").read_text() for name in numbers(5)] == ["text\n"] * 5
