"""after, after_any and after_each."""
import itertools
import os

import pytest

from harness import spec
from puppets import Gate
from workloads import column, until_states, until_why


def test_a_pipeline_runs_in_order_whatever_order_it_arrives_in(mount):
    needs = {"first": None, "second": "first", "third": "second"}
    for number, order in enumerate(itertools.permutations(needs)):
        for name in order:
            keys = {"after": f"{needs[name]}{number}"} if needs[name] else {}
            mount.submit(f"{name}{number}", f"echo {name} >>log{number}", **keys)
    assert mount.wait() == "done"
    for number in range(6):
        assert (mount.work / f"log{number}").read_text().split() == list(needs)


def test_one_cp_submits_a_whole_pipeline(mount):
    (mount.work / "a-sum.job").write_text(spec("cat b.1 b.2 b.3 c", after="b-square, c side"))
    (mount.work / "b-square.job").write_text(spec(
        "n=$(<z.$PILOTFS_INDEX); echo $((n * n)) >b.$PILOTFS_INDEX", array="1-3", after_each="z"))
    (mount.work / "c side.job").write_text(spec("echo side >c"))
    (mount.work / "z.job").write_text(spec("echo $PILOTFS_INDEX", array="1-3", stdout="z.{index}"))
    mount.shell("cp *.job $Q/jobs/")
    assert mount.job("a-sum").done().stdout.split() == ["1", "4", "9", "side"]


def test_a_job_that_waits_says_for_what(mount):
    gate = Gate(mount)
    mount.submit("slow", gate.wait).until("running")
    job = mount.submit("j", "true", after="slow", after_any="later").until("waiting")
    assert "job slow, which is running" in job.why
    assert "job later, which has not been submitted" in job.why
    gate.open()
    assert mount.wait() == "stuck"
    assert "slow" not in job.why
    mount.submit("later", "false")
    job.done()


def test_a_likely_slip_in_a_name_is_pointed_out(bare_mount):
    job = bare_mount.submit("j", "true", after="a.job, b-*, c d")
    until_why(job, "without the suffix", "jobs that match b-*", "commas separate names")


def test_a_failure_cancels_its_dependents_and_a_retry_brings_them_back(mount):
    last = mount.submit("last", "true", after="middle")
    middle = mount.submit("middle", "true", after="first")
    cleanup = mount.submit("cleanup", "true", after_any="first")
    until_why(last, "is waiting; that goes back to job first, which has not been submitted")
    first = mount.submit("first", "test -e mended")
    assert last.wait() == middle.wait() == "cancelled"
    assert last.status["reason"] == "dependency"
    assert "job first, which has failed" in middle.why
    assert "middle, which was cancelled; that goes back to job first, which has failed" in last.why
    cleanup.done()
    assert mount.wait() == "failed"
    (mount.work / "mended").touch()
    first.ctl("retry")
    last.done()
    assert cleanup.status["attempts"] == 1


def test_writing_a_dependency_anew_brings_back_and_holds_back_its_dependents(mount):
    gate = Gate(mount)
    cancelled = mount.submit("cancelled", "true", after="first")
    held = mount.submit("held", "true", after="first, good", hold="yes")
    mount.run("good", "true")
    mount.submit("first", "false")
    assert cancelled.wait() == "cancelled"
    mount.submit("good", gate.wait)
    mount.run("first", "true")
    cancelled.done()
    held.ctl("release")
    until_why(held, "waiting", "job good")
    gate.open()
    held.done()


def test_what_the_user_cancelled_does_not_come_back(mount):
    job = mount.submit("j", "true", after="first")
    job.ctl("cancel")
    mount.run("first", "true")
    assert mount.wait() == "failed"
    assert (job.state, job.status["reason"]) == ("cancelled", "user")


def test_a_dependency_stays_satisfied_after_its_job_is_removed(mount):
    job = mount.submit("j", "true", after="first, second")
    each = mount.submit("each", "true", array="1-2", after_each="first", after="second")
    mount.run("first", "true", array="1-2")
    os.unlink(mount.jobs / "first.job")
    mount.restart().run("second", "true")
    job.done()
    each.done()


def test_a_removed_stage_leaves_each_task_as_it_was(mount):
    both = mount.submit("both", "true", array="1-2", after_each="good, bad")
    mount.run("good", "true", array="1-2")
    mount.submit("bad", "[ $PILOTFS_INDEX = 1 ]", array="1-2")
    until_states(both, "done", "cancelled")
    mount.ctl("remove good bad")
    both.ctl("retry")
    assert (mount.wait(), column(both, "attempts")) == ("failed", ["1", "0"])
    mount.restart().run("bad", "true", array="1-2")
    both.done()


def test_each_task_waits_only_for_its_own(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4)
    gate = Gate(bare_mount)
    second = bare_mount.submit("second", "true", array="1-4", after_each="first")
    first = bare_mount.submit(
        "first", f"case $PILOTFS_INDEX in 2) {gate.wait};; 3) test -e mended;; esac", array="1-3")
    until_states(second, "done", "waiting", "cancelled", "cancelled")
    assert "task 2 of job first, which is running" in second.task(2).why
    assert "task 3 of job first, which has failed" in second.task(3).why
    assert "task 4 of job first, which that job does not have" in second.task(4).why
    gate.open()
    (bare_mount.work / "mended").touch()
    first.ctl("retry")
    until_states(second, "done", "done", "done", "cancelled")
    assert column(second, "attempts") == ["1", "1", "1", "0"]


def test_one_retry_finishes_two_stages_and_a_reduce(mount):
    total = mount.submit("total", "cat out.* | wc -l", after="b")
    second = mount.submit("b", "echo x", array="1-12", after_each="a", stdout="out.{index}")
    first = mount.submit("a", "[ $((PILOTFS_INDEX % 5)) != 0 ]", array="1-12")
    assert mount.wait() == "failed"
    assert second.status["tasks_done"] == 10
    assert total.state == "cancelled"
    assert "goes back to task 5 of job a, which has failed" in total.why
    first.ctl("set command true")
    first.ctl("retry")
    assert mount.wait() == "done"
    assert total.stdout == "12\n"
    assert second.status["attempts"] == 12


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_a_cycle_is_invalid_until_one_of_its_jobs_is_written_anew(mount, names):
    jobs = [mount.submit(name, "true", after=other)
            for name, other in zip(names, names[1:] + names[0])]
    for job in jobs:
        assert job.wait() == "invalid"
    assert f"cycle: {' -> '.join(names)} -> a" in jobs[0].why
    assert f" jobs/{names[-1]}.job: its dependencies form a cycle" in mount.errors
    mount.run("other", "true")
    assert mount.restart().job("a").state == "invalid"
    mount.submit("a", "true")
    assert mount.wait() == "done"


def test_a_job_leaves_a_cycle_that_closes_again_without_it(bare_mount):
    mount = bare_mount
    left = mount.submit("a", "true", after_any="b", after="later")
    mount.submit("b", "true", after="c")
    mount.submit("c", "true", after="a")
    left.until("invalid")
    mount.write("jobs/.c", "command = true\nafter = b\n")
    os.rename(mount.jobs / ".c", mount.jobs / "c.job")
    left.until("waiting")


def test_a_cycle_through_a_cancelled_job_ends_when_another_is_removed(bare_mount):
    mount = bare_mount
    left = mount.submit("a", "true", after_any="b, later")
    mount.submit("b", "true", after="c").until("waiting").ctl("cancel")
    mount.submit("c", "true", after="a").until("invalid")
    assert left.state == "invalid"
    os.unlink(mount.jobs / "c.job")
    left.until("waiting")


def test_renaming_a_job_gives_waiters_the_name_that_they_need(mount):
    job = mount.submit("j", "true", after="right")
    mount.run("wrong", "true")
    os.rename(mount.jobs / "wrong.job", mount.jobs / "right.job")
    job.done()


# ---- Globs ----

def test_a_glob_takes_in_later_jobs_until_its_job_starts(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=4)
    first, later, own = (Gate(mount, name) for name in "abc")
    merge = mount.submit("merge", f"cat out-*; {own.wait}", after="sim-*")
    assert mount.wait() == "stuck"
    until_why(merge, "jobs that match sim-*, and there is none yet")
    one = mount.submit("sim-1", f"{first.wait}; echo 1 >out-1")
    mount.submit("other", "false")
    mount.restart().submit("sim-2", f"{later.wait}; echo 2 >out-2")
    first.open()
    one.done()
    until_why(merge, "job sim-2, which is")
    later.open()
    merge.until("running")
    mount.submit("sim-3", "true", hold="yes")
    own.open()
    assert merge.done().stdout == "1\n2\n"
    assert mount.restart().job("merge").state == "done"
    mount.shell("echo command = true >$Q/jobs/sim-1.job")
    assert merge.state == "stale"
    merge.ctl("redo")
    until_why(merge, "job sim-3, which is held")
    mount.job("sim-3").ctl("release")
    merge.done()
    assert mount.restart().job("merge").state == "done"


def test_a_glob_passes_over_what_would_make_a_cycle(mount):
    mount.submit("work", "echo work >>log; false", hold="yes")
    mount.submit("last", "echo last >>log", after="middle")
    mount.submit("hook", "echo hook >>log", after_any="*")
    mount.submit("other-hook", "true", after_any="w?r[k]")
    mount.submit("middle", "echo middle >>log", after="hook")
    mount.restart().job("work").ctl("release")
    mount.job("last").done()
    mount.job("other-hook").done()
    assert (mount.work / "log").read_text().split() == ["work", "hook", "middle", "last"]


def test_a_glob_remembers_removed_jobs_that_had_ended(mount):
    good = mount.submit("good", "true", after="a-*, gate")
    bad = mount.submit("bad", "true", after="b-*")
    mount.run("a-1", "true")
    mount.submit("a-2", "true", hold="yes")
    mount.submit("b-1", "false")
    mount.run("b-2", "true")
    assert bad.wait() == "cancelled"
    os.rename(mount.jobs / "a-2.job", mount.jobs / "c.job")
    mount.ctl("remove a-1 b-1")
    mount.restart().run("gate", "true")
    good.done()
    assert bad.state == "cancelled"
    mount.run("b-1", "true")
    bad.done()
    mount.shell("echo command = true >$Q/jobs/a-1.job")
    assert good.state == "stale"


def test_a_job_of_that_exact_name_wins_over_a_glob(mount):
    mount.submit("x1", "true", hold="yes")
    early = mount.submit("early", "true", after="x[1]")
    until_why(early, "job x1, which is held")
    mount.run("x[1]", "true")
    early.done()
    mount.run("late", "true", after="x[1]")


def test_each_task_follows_its_own_in_every_job_of_a_glob(mount):
    mount.run("s-a", "true", array="1-2")
    mount.submit("s-b", "[ $PILOTFS_INDEX = 1 ]", array="1-2")
    until_states(mount.submit("t", "true", array="1-2", after_each="s-*"), "done", "cancelled")


def test_a_site_that_is_only_named_runs_the_hook_and_nothing_else(bare_mount):
    mount = bare_mount
    mount.add_site("login", only_named="yes")
    work = mount.submit("work", "echo $PILOTFS_SITE")
    hook = mount.submit("hook", "echo $PILOTFS_SITE", after_any="*", site="login")
    assert mount.wait() == "stuck"
    until_why(work, "site login is kept for tasks that name it, by only_named")
    mount.add_site("cluster")
    assert (hook.done().stdout, work.stdout) == ("login\n", "cluster\n")
