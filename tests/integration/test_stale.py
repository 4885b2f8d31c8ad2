"""What becomes of results when something upstream is run anew: stale, redo and accept."""
import errno
import itertools
import os

import pytest

from harness import refused, spec
from puppets import Gate
from workloads import column, copy_in, until_states, until_why, verb_refused


def chain(mount):
    """a, b and c, each written by a process of its own, and done."""
    copy_in(mount, "a", "echo 1 >a.out")
    copy_in(mount, "b", "cat a.out | tee b.out", after="a")
    copy_in(mount, "c", "cat b.out", after="b")
    assert mount.wait() == "done"
    return mount.job("a"), mount.job("b"), mount.job("c")


def write_pipeline(mount, version):
    (mount.work / "a.job").write_text(spec(f"echo {version} >a.out"))
    (mount.work / "b.job").write_text(spec(
        "cat a.out >b.$PILOTFS_INDEX", array="1-3", after="a"))
    (mount.work / "c.job").write_text(spec(
        "cat b.$PILOTFS_INDEX >c.$PILOTFS_INDEX", array="1-3", after_each="b"))
    (mount.work / "d.job").write_text(spec("cat c.1 c.2 c.3", after="c"))


def test_rewriting_a_stage_makes_all_that_follows_it_stale(mount):
    a, b, c = chain(mount)
    other = copy_in(mount, "other", "true").done()
    copy_in(mount, "a", "echo 2 >a.out").done()
    for _ in range(2):
        assert (mount.wait(), b.wait(), c.wait(), other.state) == ("stale",) * 3 + ("done",)
        assert sorted(os.listdir(mount / "by-state/stale")) == ["b", "c"]
        assert (c.stdout, c.read("exit"), c.status["tasks_stale"]) == ("1\n", "1\n", 1)
        assert "job a, which it depends on through job b, has been run anew" in c.why
        assert "`redo`" in c.why and "`accept`" in c.why
        mount.kill()
        mount.start()
    assert mount.pilotfs("wait", c.path, check=False).returncode == 1
    mount.ctl("redo")
    assert mount.wait() == "done"
    assert (c.stdout, a.status["attempts"], other.status["attempts"]) == ("2\n", 1, 1)
    verb_refused(mount, mount, "redo", "nothing is stale")


def test_a_stale_job_satisfies_only_after_any_until_it_is_accepted(mount):
    a, b, c = chain(mount)
    a.ctl("redo")
    a.done()
    late = copy_in(mount, "late", "true", after="b")
    each = copy_in(mount, "each", "true", after_each="b")
    copy_in(mount, "any", "true", after_any="b").done()
    assert (mount.wait(), late.state, each.state) == ("stale", "waiting", "waiting")
    assert "job b, which is stale" in late.why and "`accept` in the ctl of job b" in late.why
    b.ctl("accept")
    late.done()
    each.done()
    assert (b.state, b.read("exit"), b.status["attempts"], c.state) == ("done", "0\n", 1, "stale")
    assert "accepted" in mount.restart().job("b").why
    a.ctl("redo")
    assert (b.state, late.state) == ("stale", "stale")


def test_accepting_a_failure_lets_its_dependents_go_ahead(mount):
    job = mount.submit("j", "[ $PILOTFS_INDEX != 2 ]", array="1-3")
    then = mount.submit("then", "true", after="j")
    each = mount.submit("each", "true", array="1-3", after_each="j")
    assert mount.wait() == "failed"
    verb_refused(mount, job.task(1), "accept", "nothing is stale or has failed")
    job.task(2).ctl("accept")
    assert (mount.wait(), then.state, each.state) == ("done",) * 3
    assert "1 is done because its user accepted" in job.why
    assert column(job, "reason") == ["", "accepted", ""]


def test_what_runs_on_the_older_result_ends_stale(mount):
    gate = Gate(mount)
    copy_in(mount, "a", "true")
    job = copy_in(mount, "b", gate.wait, after="a").until("running")
    copy_in(mount, "a", "true").done()
    until_why(job, "It will end stale")
    mount.kill()
    mount.start()
    gate.open()
    assert (job.wait(), job.status["attempts"]) == ("stale", 1)


def test_a_failure_outranks_stale_at_the_root(mount):
    chain(mount)
    assert copy_in(mount, "a", "false").wait() == "failed"
    assert (mount.wait(), mount.job("c").state) == ("failed", "stale")


def test_redo_of_a_task_outdates_only_the_tasks_that_follow_it(mount):
    write_pipeline(mount, 1)
    mount.shell("cp *.job $Q/jobs/")
    assert mount.wait() == "done"
    b, c, d = (mount.job(name) for name in "bcd")
    b.task(2).ctl("redo")
    assert mount.wait() == "stale"
    assert (column(c, "state"), d.state) == (["done", "stale", "done"], "stale")
    mount.ctl("redo")
    assert mount.wait() == "done"
    b.task(3).ctl("redo downstream")
    assert mount.wait() == "done"
    assert column(b, "attempts") == column(c, "attempts") == ["1", "2", "2"]
    assert (d.status["attempts"], mount.job("a").status["attempts"]) == (3, 1)


def test_a_job_that_runs_again_whole_starts_its_shared_file_anew(mount):
    job = mount.run("j", "echo $PILOTFS_ATTEMPT", array="1-4", stdout="all.txt")
    job.ctl("redo")
    job.done()
    assert (mount.work / "all.txt").read_text() == "2\n" * 4


def test_a_retry_outdates_what_came_after_any_end(mount):
    job = mount.submit("j", "test -e mended")
    report = mount.submit("report", "true", after_any="j").done()
    (mount.work / "mended").touch()
    job.ctl("retry")
    assert (mount.wait(), report.state) == ("stale", "stale")


def test_removing_a_dependency_outdates_nothing_until_another_takes_its_name(mount):
    a, b, c = chain(mount)
    os.rename(mount.jobs / "a.job", mount.jobs / "x.job")
    os.rename(mount.jobs / "x.job", mount.jobs / "a.job")
    os.unlink(mount.jobs / "a.job")
    assert mount.restart().wait() == "done"
    copy_in(mount, "a", "true").done()
    assert (b.state, c.state) == ("stale", "stale")


def test_a_job_that_ran_again_under_another_name_outdates_when_it_is_back(mount):
    a, b, c = chain(mount)
    os.rename(mount.jobs / "a.job", mount.jobs / "x.job")
    mount.job("x").ctl("redo")
    mount.job("x").done()
    os.rename(mount.jobs / "x.job", mount.jobs / "a.job")
    assert (b.state, c.state) == ("stale", "stale")


def test_a_failure_on_an_older_result_says_so(mount):
    copy_in(mount, "a", "true")
    job = copy_in(mount, "b", "false", after="a")
    assert job.wait() == "failed"
    copy_in(mount, "a", "true").done()
    why = job.why
    assert "Since then, job a, which it depends on, has been run anew" in why
    mount.run("c", "true", after_any="b")
    assert job.why == why
    mount.restart()
    assert job.why == why
    job.ctl("retry")
    assert job.wait() == "failed" and "Since then" not in job.why
    mount.restart()
    assert "Since then" not in job.why


def test_removing_a_stale_job_does_not_let_its_followers_start(mount):
    a, b, c = chain(mount)
    a.ctl("redo")
    each = copy_in(mount, "each", "true", after_each="b")
    assert mount.wait() == "stale"
    os.unlink(mount.jobs / "b.job")
    assert (mount.wait(), each.state) == ("stuck", "waiting")


@pytest.mark.parametrize("copy", ["cp", "install -t $Q/jobs", "rsync -I", "mv"])
def test_one_command_copies_a_pipeline_again_in_any_order(mount, copy):
    orders = list(itertools.permutations(["a.job", "b.job", "c.job", "d.job"]))
    for version, order in enumerate(orders if copy == "cp" else orders[::5]):
        write_pipeline(mount, version)
        mount.shell(f"{copy} {' '.join(order)} {'' if '-t' in copy else '$Q/jobs/'}")
        assert mount.wait() == "done", order
        assert mount.job("d").stdout == f"{version}\n" * 3, order


def test_a_chain_that_is_copied_again_by_name_still_follows_its_head(mount):
    """j10 to j24 come before j3, and so below jobs that the same copy has outdated."""
    for version in "ab":
        (mount.work / "j0.job").write_text(spec(f"echo {version} >0"))
        for i in range(1, 25):
            (mount.work / f"j{i}.job").write_text(spec(f"cp {i - 1} {i}", after=f"j{i - 1}"))
        mount.shell("cp *.job $Q/jobs/")
        assert mount.wait() == "done"
        assert (mount.work / "24").read_text() == f"{version}\n"
    mount.job("j0").ctl("redo")
    assert mount.wait() == "stale"
    assert len(os.listdir(mount / "by-state/stale")) == 24


@pytest.mark.parametrize("order", ["edcba", "abcde", "caebd"])
@pytest.mark.parametrize("first_run", ["true", "false"])
def test_however_slow_the_copy_and_however_the_first_run_ended(mount, order, first_run):
    """This process is the one command, and all comes to rest between two of its files."""
    write_pipeline(mount, 1)
    (mount.work / "a.job").write_text(spec(f"echo 1 >a.out; {first_run}"))
    mount.shell("cp *.job $Q/jobs/")
    mount.wait()
    write_pipeline(mount, 2)
    (mount.work / "e.job").write_text(spec("cat c.1", after="d"))
    for name in order:
        mount.put(f"{name}.job", (mount.work / f"{name}.job").read_text())
        mount.wait()
    assert mount.wait() == "done"
    assert (mount.job("d").stdout, mount.job("e").stdout) == ("2\n" * 3, "2\n")


def test_a_job_that_its_writer_overtakes_is_stopped_and_waits_again(mount):
    gate = Gate(mount)
    mount.run("a", "echo 1 >a.out")
    job = mount.submit("b", f"cat a.out; {gate.wait}", after="a", rerun="no").until("running")
    mount.run("a", "echo 2 >a.out")
    until_why(job, "Attempt 1 ran")
    gate.open()
    assert (job.done().stdout, job.status["attempts"]) == ("2\n", 2)


def test_only_the_writer_that_revived_a_job_may_write_over_it(mount):
    gate = Gate(mount)
    copy_in(mount, "a", "false")
    job = copy_in(mount, "b", gate.wait, after="a")
    assert job.wait() == "cancelled"
    mount.run("a", "true")
    job.until("running")
    assert "busy" in mount.shell("cp b.job $Q/jobs/", check=False).stderr
    mount.run("b", "echo new", after="a")
    assert (job.stdout, job.read("previous/state")) == ("new\n", "cancelled\n")
    mount.submit("b", gate.wait, after="a").until("running")
    with refused(errno.EBUSY):
        mount.submit("b", "true")


def test_a_driver_that_writes_its_pipeline_again_keeps_the_previous_runs(mount):
    gate = Gate(mount)
    mount.run("a", "true")
    mount.run("b", "echo old", after="a")
    mount.submit("a", gate.wait)
    job = mount.submit("b", "echo new", after="a")
    gate.open()
    assert mount.wait() == "done"
    assert mount.restart().job("b").stdout == "new\n"
    assert (job.read("previous/stdout"), job.read("previous/state")) == ("old\n", "stale\n")


def test_a_job_that_waits_for_a_stale_one_may_be_written_over(mount):
    a, b, c = chain(mount)
    a.ctl("redo")
    copy_in(mount, "d", "true", after="c")
    assert mount.wait() == "stale"
    mount.shell("cp d.job c.job b.job a.job $Q/jobs/")
    assert mount.wait() == "done"


def test_what_the_user_cancelled_stays_so_when_its_writer_rewrites_a_dependency(mount):
    mount.run("a", "true")
    job = mount.submit("b", f"[ $PILOTFS_INDEX = 1 ] || {Gate(mount).wait}", array="1-2", after="a")
    until_states(job, "done", "running")
    job.ctl("cancel")
    assert job.wait() == "cancelled"
    mount.run("a", "true")
    assert (mount.wait(), column(job, "state")) == ("failed", ["stale", "cancelled"])
