"""When a job's list is read, `update`, and how after_each pairs two lists."""
import os

import pytest

from harness import spec, until
from puppets import Gate
from workloads import column, copy_in, until_states, until_why, verb_refused

ECHO = 'echo "$PILOTFS_ITEM"'


def write_list(mount, items, name="list.txt"):
    (mount.work / name).write_text("".join(f"{item}\n" for item in items))
    return name


def table(job):
    return list(zip(column(job, "index"), column(job, "item"), column(job, "attempts")))


def until_clock_ticks(mount):
    """A file's time is coarse, and a change must be seen to come before what follows."""
    probe = mount.work / "probe"
    probe.touch()
    since = probe.stat().st_ctime
    until(lambda: probe.touch() or probe.stat().st_ctime > since + 0.05)


# ---- Pairing ----

@pytest.mark.parametrize("first, second, states", [
    ("BC", "CB", ["done", "cancelled"]),
    ("ABC", "CB", ["done", "cancelled"]),
    ("BC", "xy", ["cancelled", "done"]),
    ("BC", "xx", ["cancelled", "done"]),
    ("BBC", "BBC", ["cancelled", "cancelled", "done"]),
])
def test_lists_pair_by_item_unless_they_share_none(mount, first, second, states):
    job = mount.submit("second", ECHO, each_line=write_list(mount, second, "2"), after_each="first")
    mount.submit("first", '[ "$PILOTFS_ITEM" != B ]', each_line=write_list(mount, first, "1"))
    assert (mount.wait(), column(job, "state")) == ("failed", states)
    assert (mount.restart().wait(), column(job, "state")) == ("failed", states)
    mount.job("first").ctl("set command true\nretry")
    assert mount.wait() == "done"
    assert column(job, "attempts") == ["1"] * len(second)


@pytest.mark.parametrize("first, second, cause", [
    ("BC", "CD", 'item "D", of task 2, is not in the list of job first'),
    ("BC", "BCD", 'item "D", of task 3, is not in the list of job first'),
    ("BBC", "BCB", 'item 2 is "C" here and "B" there'),
])
def test_lists_that_cannot_be_paired_are_refused_until_they_can(mount, first, second, cause):
    mount.run("first", "true", each_line=write_list(mount, first, "1"))
    job = mount.submit("second", ECHO, each_line=write_list(mount, second, "2"), after_each="first")
    assert (job.wait(), job.status["attempts"]) == ("invalid", 0)
    assert cause in job.why and cause in mount.errors
    assert mount.restart().wait() == "failed"
    assert cause in job.why
    mount.run("first", "true", each_line="2")
    job.done()


def test_command_lists_pair_by_index_and_redo_follows_the_item(mount):
    mount.put("a.cmds", "true 1\ntrue 2\n")
    mount.put("b.cmds", "#PILOTFS after_each = a\necho 1\necho 2\n").done()
    first = mount.run("first", "true", each_line=write_list(mount, "ABC", "1"))
    job = mount.run("second", "true", each_line=write_list(mount, "CA", "2"), after_each="first")
    assert mount.restart().wait() == "done"
    first.task(1).ctl("redo")
    assert (mount.wait(), column(job, "state")) == ("stale", ["done", "stale"])


# ---- Lists that dependencies write ----

@pytest.mark.parametrize("old", [None, "", "x", "wxyz"])
def test_a_list_that_a_dependency_writes_is_read_when_that_is_done(mount, old):
    gate = Gate(mount)
    if old is not None:
        write_list(mount, old)
    mount.submit("split", f"{gate.wait}; printf 'A\\nB\\n' >list.txt").until("running")
    job = mount.submit("map", ECHO, each_line="list.txt", after="split")
    post = mount.submit("post", ECHO, each_line="list.txt", after_each="map")
    until_why(job, "job split, which is running", "list.txt is")
    mount.kill()
    mount.start()
    gate.open()
    assert mount.wait() == "done"
    for _ in range(2):
        assert table(job) == table(post) == [("1", "A", "1"), ("2", "B", "1")]
        assert (post.stdout, post.status["tasks"]) == ("A\nB\n", 2)
        assert sorted(os.listdir(post / "tasks")) == ["1", "2"]
        mount.restart()


@pytest.mark.parametrize("order", ["split map post", "post map split", "map split post"])
def test_a_second_copy_of_a_scatter_runs_on_the_new_list(mount, order):
    (mount.work / "map.job").write_text(spec(ECHO, each_line="list.txt", after="split"))
    (mount.work / "post.job").write_text(spec(ECHO, each_line="list.txt", after_each="map"))
    for items in ["1 2 3", "3 4", "7 5 6 3"]:
        (mount.work / "split.job").write_text(spec(f"printf '%s\\n' {items} >list.txt"))
        mount.shell(f"cp {order.replace(' ', '.job ')}.job $Q/jobs/")
        assert mount.wait() == "done"
        assert mount.job("post").stdout.split() == mount.job("map").stdout.split() == items.split()


def test_redo_of_a_stale_scatter_reads_what_its_dependency_wrote_anew(mount):
    copy_in(mount, "split", "seq 3 >list.txt")
    job = copy_in(mount, "map", ECHO, each_line="list.txt", after="split").done()
    copy_in(mount, "split", "seq 4 5 >list.txt").done()
    assert (job.state, job.stdout) == ("stale", "1\n2\n3\n")
    mount.ctl("redo")
    assert job.done().stdout == "4\n5\n"


def test_a_list_that_never_comes_makes_the_job_invalid_until_update(mount):
    job = mount.submit("map", ECHO, each_line="list.txt", after="split")
    assert job.state == "waiting"
    mount.run("split", "true")
    assert job.wait() == "invalid"
    assert "list.txt: No such file" in mount.restart().job("map").why and "`update`" in job.why
    write_list(mount, "AB")
    job.ctl("update")
    assert table(job.done()) == [("1", "A", "1"), ("2", "B", "1")]


@pytest.mark.parametrize("verb, items", [("release", "A\nB\n"), ("update", "B\nC\n")])
def test_any_other_change_holds_the_job(mount, verb, items):
    job = mount.submit("map", ECHO, each_line=write_list(mount, "AB"), after="first")
    write_list(mount, "BC")
    until_clock_ticks(mount)
    mount.run("first", "true")
    assert (mount.wait(), mount.restart().job("map").state) == ("stuck", "held")
    assert "has changed since it was read" in job.why
    assert "`update`" in job.why and "`release`" in job.why
    job.ctl(verb)
    assert job.done().stdout == items


def test_jobs_that_read_one_file_with_different_contents_are_held(mount):
    gate = Gate(mount)
    mount.submit("first", gate.wait).until("running")
    jobs = [copy_in(mount, item, ECHO, each_line=write_list(mount, item), after="first")
            for item in "ABC"]
    mount.restart()
    gate.open()
    assert mount.wait() == "stuck"
    for job in jobs:
        assert "with other contents" in job.why
        job.ctl("release")
        assert job.done().stdout == f"{job.name}\n"


def test_a_follower_waits_for_the_new_list_while_what_it_follows_is_stopped(mount):
    mount.run("split", "seq 2 >list.txt")
    gate = Gate(mount)
    work = mount.submit("work", gate.wait, each_line="list.txt", after="split").until("running")
    post = mount.submit("post", ECHO, each_line="list.txt", after_each="work")
    other = Gate(mount, "other")
    mount.submit("split", f"{other.wait}; seq 8 9 >list.txt")
    work.until("waiting")
    other.open()
    gate.open()
    assert (mount.wait(), post.stdout) == ("done", "8\n9\n")


def test_a_list_that_a_followed_job_writes_is_read_again_at_its_end(mount):
    gate = Gate(mount)
    mount.submit("up", f"{gate.wait}; printf 'A\\nB\\n' >list.txt", array="1-2%1")
    job = mount.submit("down", ECHO, each_line=write_list(mount, "A"), after_each="up")
    until(lambda: "list.txt" not in job.why)
    gate.open()
    assert (mount.wait(), job.stdout) == ("done", "A\nB\n")


@pytest.mark.parametrize("keys", [{"each_line": "./list.txt", "after": "first"},
                                  {"each_line": "link", "after": "first"},
                                  {"each_line": "list.txt"}])
def test_a_list_written_anew_for_another_job_is_not_taken_by_one_that_waits(mount, keys):
    gate = Gate(mount)
    (mount.work / "link").symlink_to("list.txt")
    mount.submit("first", gate.wait).until("running")
    job = copy_in(mount, "A", ECHO, each_line=write_list(mount, "A"), after="first")
    write_list(mount, "B")
    copy_in(mount, "B", ECHO, **keys)
    gate.open()
    assert (mount.wait(), job.state) == ("stuck", "held")


def test_two_runs_of_a_scatter_do_not_take_each_others_list(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2)
    gate = Gate(mount)
    for run in "12":
        mount.submit(f"split{run}", f"{gate.wait}; echo {run} >list.txt; touch {run};"
                     " until [ -e 1 -a -e 2 ]; do sleep 0.02; done").until("running")
    jobs = [mount.submit(f"work{run}", ECHO, each_line="list.txt", after=f"split{run}")
            for run in "12"]
    gate.open()
    assert [mount.wait()] + [job.state for job in jobs] == ["stuck", "held", "held"]
    verb_refused(mount, jobs[0], "release", "no list yet")
    write_list(mount, "1")
    jobs[0].ctl("update")
    assert jobs[0].done().stdout == "1\n"


# ---- Lists that a killed generator has cut ----

CUT = ("true 123456789\n" * 300)[:4096]


@pytest.mark.parametrize("kind", ["cmds", "each_line", "late"])
def test_a_list_that_looks_cut_is_held(mount, kind):
    (mount.work / "cut").write_text(CUT)
    if kind == "cmds":
        job = mount.put("j.cmds", CUT)
    elif kind == "each_line":
        job = mount.submit("j", "true", each_line="cut")
    else:
        job = mount.submit("j", "true", each_line="list.txt", after="split")
        mount.run("split", "cp cut list.txt")
    assert (mount.wait(), mount.restart().job("j").state) == ("stuck", "held")
    assert "lacks its last newline" in job.why and job.status["attempts"] == 0
    job.ctl("release")
    job.until("queued", "running", "done", "failed")


def test_other_lists_without_a_last_newline_run_and_update_mends_a_cut_one(mount):
    mount.put("short.cmds", "true\ntrue").done()
    (mount.work / "list.txt").write_text("A\n" + "B" * 4094)
    job = mount.submit("j", ECHO, each_line="list.txt").until("held")
    verb_refused(mount, job, "update", "may be incomplete")
    write_list(mount, "AB")
    job.ctl("update")
    assert table(job.done()) == [("1", "A", "1"), ("2", "B", "1")]


# ---- update ----

def test_update_keeps_what_is_unchanged_and_runs_the_rest(mount):
    job = mount.run("j", ECHO, each_line=write_list(mount, ["A 1", "B 1", "C 1"]))
    write_list(mount, ["new", "C 1", "A 2", "B 1"])
    job.ctl("update")
    assert table(job.done()) == [("1", "A 2", "2"), ("2", "B 1", "1"), ("3", "C 1", "1"),
                                 ("4", "new", "1")]
    write_list(mount, ["C 1", "other", "A 2", "new"])
    verb_refused(mount, job, "update", "1 task of job j that is done, such as 'B 1'")
    assert job.status["tasks"] == 4
    job.ctl("update drop")
    job.done()
    for _ in range(2):
        assert column(job, "index") == sorted(os.listdir(job / "tasks")) == ["1", "3", "4", "5"]
        assert (job.stdout, job.status["tasks"]) == ("A 2\nC 1\nnew\nother\n", 4)
        assert not (job / "tasks/2").exists() and "4 done" in job.why
        mount.kill()
        mount.start()


def test_update_while_it_runs_reaches_followers_and_outdates_the_rest(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=4)
    gate = Gate(mount)
    first = mount.submit("first", f'[ $PILOTFS_ITEM = A ] || {gate.wait}',
                         each_line=write_list(mount, "ABC"))
    second = mount.submit("second", ECHO, each_line="list.txt", after_each="first")
    merge = mount.submit("merge", "true", after="second")
    until_states(second, "done", "waiting", "waiting")
    write_list(mount, "DCA")
    first.ctl("update")
    until_states(first, "done", "running", "running")
    gate.open()
    assert mount.wait() == "done"
    assert table(first) == table(second) == [("1", "A", "1"), ("3", "C", "1"), ("4", "D", "1")]
    first.ctl("update")
    assert mount.wait() == "done"
    write_list(mount, "DCAE")
    first.ctl("update")
    assert (mount.wait(), second.state, merge.state) == ("stale", "done", "stale")
    assert second.stdout == "A\nC\nD\nE\n"


def test_updating_a_follower_first_outdates_none_of_its_results(mount):
    first = mount.run("first", "true", each_line=write_list(mount, "AB"))
    second = mount.run("second", "true", each_line="./list.txt", after_each="first")
    write_list(mount, "ABC")
    second.ctl("update")
    assert second.wait() == "invalid"
    write_list(mount, "ABCD")
    first.ctl("update")
    assert (mount.wait(), column(second, "attempts")) == ("done", ["1"] * 4)


def test_indexes_that_update_left_out_of_step_are_not_paired(mount):
    first = mount.run("first", "true", each_line=write_list(mount, ["a.fq", "c.fq"]))
    write_list(mount, ["a.fq", "b.fq", "c.fq"])
    first.ctl("update")
    job = mount.submit("second", "true", after_each="first",
                       each_line=write_list(mount, ["a.bam", "b.bam", "c.bam"], "bams"))
    assert job.wait() == "invalid" and "out of step" in job.why


def test_update_grows_a_list_over_pages(bare_mount):
    mount = bare_mount
    job = mount.submit("j", "true", each_line=write_list(mount, range(1000)), hold="yes")
    write_list(mount, reversed(range(10, 3000)))
    job.ctl("update")
    assert mount.restart().job("j").status["tasks_held"] == 2990
    assert table(job)[0] == ("11", "10", "0") and table(job)[-1] == ("3000", "1000", "0")


def test_update_is_refused_where_it_makes_no_sense(mount):
    verb_refused(mount, mount.run("plain", "true"), "update", "each_line")
    job = mount.run("j", "true", each_line=write_list(mount, "A"))
    os.unlink(mount.work / "list.txt")
    verb_refused(mount, job, "update", "No such file")
    assert job.state == "done"


def test_a_jobs_why_tells_of_output_that_was_cut(mount):
    job = mount.run("j", "seq $((PILOTFS_INDEX == 2 ? 9999 : 1))", array="1-3", max_output="1K")
    assert "1 attempt printed more than max_output, the first of them of task 2" in job.why
    assert "max_output" in mount.restart().job("j").why
