"""Tasks that save their work, and go on in another attempt."""
import errno
import signal

import pytest

from harness import kill, refused, until
from puppets import Gate
from workloads import column

SAYS = "echo out $PILOTFS_CONTINUATION; echo err $PILOTFS_CONTINUATION >&2"
THRICE = f"{SAYS}; [ $PILOTFS_CONTINUATION = 2 ] || exit 75"
SAVES = ("trap 'echo saved; exit 0' USR1; echo from $PILOTFS_CONTINUATION; "
         "[ $PILOTFS_CONTINUATION != 0 ] || { sleep 99 & wait; }")


def lines(word, *numbers):
    return "".join(f"{word} {number}\n" for number in numbers)


def test_output_goes_on_where_it_stopped(mount):
    job = mount.submit("j", THRICE, checkpoint="USR1@1m", array="1-2", stderr="{index}.err")
    assert job.done().stdout == 2 * lines("out", 0, 1, 2) == 2 * job.task(2).stdout
    assert (mount.work / "1.err").read_text() == lines("err", 0, 1, 2)
    assert " failed" not in mount.read("events")
    job.ctl("redo")
    mount.restart()
    assert job.done().task(1).stdout == lines("out", 0, 1, 2)
    assert (mount.work / "1.err").read_text() == lines("err", 0, 1, 2)
    assert mount.submit("plain", "exit 75").wait() == "failed"


def test_results_up_to_a_checkpoint_stay_until_it_starts_afresh(mount):
    job = mount.run(
        "j", "exec >$PILOTFS_RESULT; case $PILOTFS_INDEX.$PILOTFS_ATTEMPT in "
        "1.1) echo loss=9; echo steps=5; exit 75;; 1.2) echo unsaved=1; exit 1;; "
        "1.3) echo loss=3; exit 75;; esac", checkpoint="USR1@1m", array="1-2", retries=1)
    assert job.read("results.tsv") == "index\tstate\tloss\tsteps\n1\tdone\t3\t5\n2\tdone\t\t\n"
    job.ctl("redo")
    assert job.done().read("results.tsv") == "index\tstate\n1\tdone\n2\tdone\n"


def test_a_reader_follows_it_through_its_attempts(mount):
    gate = Gate(mount)
    job = mount.submit("j", f"{gate.wait}; {THRICE}", checkpoint="USR1@1m").until("running")
    reader = mount.spawn(["pilotfs", "cat", "-f", job / "stdout"])
    gate.open()
    assert reader.communicate(timeout=60)[0] == lines("out", 0, 1, 2)


def test_continuations_and_walltime_are_counted_across_a_crash(mount):
    gate = Gate(mount)
    job = mount.submit("j", f"{SAYS}; [ $PILOTFS_CONTINUATION = 0 ] || {gate.wait}; exit 75",
                       checkpoint="USR1@1m", max_continuations=2)
    until(lambda: job.stdout == lines("out", 0, 1), job.describe)
    assert "from checkpoint 1" in job.why
    mount.kill()
    gate.open()
    mount.start()
    assert (job.wait(), job.status["reason"]) == ("failed", "checkpoint")
    assert job.stdout == lines("out", 0, 1, 2) and "max_continuations" in job.why
    slow = mount.submit("slow", "sleep 0.3; exit 75", checkpoint="USR1@1m", walltime="1s")
    assert (slow.wait(), slow.status["reason"]) == ("failed", "timeout")
    assert slow.status["attempts"] <= 4


@pytest.mark.parametrize("keys", [{}, {"array": "1"}, {"grid": {"time": "10ms..1h"}}])
def test_a_range_of_walltime_cuts_off_no_work(mount, keys):
    job = mount.run("j", f"sleep 0.1; {THRICE}", checkpoint="USR1@1m",
                    walltime="{time}" if "grid" in keys else "10ms..1h", **keys)
    assert column(job, "attempts") == ["3"]


def test_the_signal_comes_before_the_end_of_a_block(bare_mount):
    bare_mount.add_site("short", max_time="6s", reserve="0s", startup_time="1s", cpus_per_node=2)
    keys = dict(checkpoint="USR1@2s", grace="0s", walltime="1h")
    job, deaf = bare_mount.submit("j", SAVES, **keys), bare_mount.submit("deaf", "sleep 99", **keys)
    assert job.done().stdout == "from 0\nsaved\nfrom 1\n"
    assert deaf.wait() == "failed" and "died of the signal for its checkpoint" in deaf.why


def test_the_signal_comes_at_a_preemption(bare_mount):
    bare_mount.add_site("one", cpus_per_node=1, preempt_after="0s")
    job = bare_mount.submit("j", SAVES, checkpoint="USR1@1m", preemptible="yes")
    until(lambda: job.stdout, job.describe)
    bare_mount.run("urgent", "true", priority=5)
    assert job.done().stdout == "from 0\nsaved\nfrom 1\n"


def test_the_signal_comes_when_the_worker_is_told_to_go(mount):
    job = mount.submit("j", SAVES, checkpoint="USR1@1m", rerun="no")
    until(lambda: job.stdout, job.describe)
    kill(mount.workers()[0].status["pid"], signal.SIGTERM)
    assert job.done().stdout == "from 0\nsaved\nfrom 1\n"


def test_a_cancelled_task_is_not_continued(mount):
    job = mount.submit("j", "trap 'exit 75' TERM; echo ready; sleep 99 & wait",
                       checkpoint="USR1@1m")
    until(lambda: job.stdout, job.describe)
    job.ctl("cancel")
    assert (job.wait(), job.status["attempts"]) == ("cancelled", 1)


def test_its_own_staged_files_reach_the_next_attempt(bare_mount):
    bare_mount.add_site("far", shared_filesystem="no", cpus_per_node=1)
    job = bare_mount.run(
        "j", "mkdir -p saved; echo $PILOTFS_CONTINUATION >>saved/$PILOTFS_INDEX; "
        "[ $PILOTFS_CONTINUATION != 0 ] || touch early-$PILOTFS_INDEX; "
        "[ $PILOTFS_CONTINUATION = 2 ] || exit 75; ls saved; touch last-$PILOTFS_INDEX",
        checkpoint="USR1@1m", array="1-2", stage_out="saved", creates="early-{index}, last-{index}")
    assert job.stdout == "1\n2\n"
    assert [(bare_mount.work / "saved" / name).read_text() for name in "12"] == ["0\n1\n2\n"] * 2


def test_a_new_input_starts_it_afresh(mount):
    gate = Gate(mount)
    first = mount.run("first", "true")
    job = mount.submit("j", f"{SAYS}; [ $PILOTFS_ATTEMPT != 2 ] || {gate.wait}; "
                       "[ $PILOTFS_CONTINUATION = 2 ] || exit 75", checkpoint="USR1", after="first")
    until(lambda: job.stdout == lines("out", 0, 1), job.describe)
    first.ctl("redo")
    gate.open()
    assert (job.done().stdout, job.status["attempts"]) == (lines("out", 0, 1, 2), 5)


@pytest.mark.parametrize("value", ["5m", "KILL@5m", "USR1@soon"])
def test_a_wrong_value_is_refused(mount, value):
    with refused(errno.EINVAL):
        mount.submit("j", "true", checkpoint=value)
