"""Verbs: on one job, and by globs at the root."""
import errno
import os

from harness import until
from puppets import Gate
from workloads import until_running, verb_refused


def states(mount):
    return {name: state for state in os.listdir(mount / "by-state")
            for name in os.listdir(mount / "by-state" / state)}


def test_globs_pick_the_jobs_that_a_verb_is_for(bare_mount):
    mount = bare_mount
    for name in "sweep-1", "sweep-2", "sweep-10", "two words", "x[1]", "x1":
        mount.submit(name, "true")
    mount.ctl("hold sweep-? 'two words'")
    mount.ctl("cancel x[1] sweep-1?")
    assert states(mount) == {"sweep-1": "held", "sweep-2": "held", "two words": "held",
                             "sweep-10": "cancelled", "x[1]": "cancelled", "x1": "queued"}
    mount.ctl("release *")
    mount.ctl("retry sweep-*")
    mount.ctl("priority 5 sweep-*")
    mount.ctl("set command 'echo changed' two*")
    assert [mount.job(name).status["priority"] for name in ("sweep-10", "x1")] == [5, 0]
    mount.add_site("here")
    assert mount.wait() == "failed"
    assert mount.job("two words").stdout == "changed\n"
    assert [name for name, state in states(mount).items() if state != "done"] == ["x[1]"]


def test_a_change_is_logged_with_a_priority_only_if_that_is_what_changed(bare_mount):
    job = bare_mount.submit("j", "true")
    job.ctl("set memory 1G\npriority 5\nset retries 2")
    changes = [line.split(" ", 3)[3] for line in job.read("events").splitlines()
               if " changed" in line]
    assert changes == ["changed", "changed priority=5", "changed"]


def test_remove_takes_only_ended_jobs(mount):
    mount.run("old-1", "true")
    mount.submit("old-2", "true", hold="yes")
    mount.run("kept", "true")
    verb_refused(mount, mount, "remove old-2", "only ended jobs", errno.EBUSY)
    mount.ctl("remove old-*")
    assert states(mount.restart()) == {"old-2": "held", "kept": "done"}


def test_a_glob_that_matches_nothing_refuses_the_whole_line(bare_mount):
    job = bare_mount.submit("j", "true")
    verb_refused(bare_mount, bare_mount, "cancel j typo*", "ctl:1: no job matches typo*",
                 errno.ENOENT)
    verb_refused(bare_mount, bare_mount, "cancel", "name the jobs")
    assert job.state == "queued"


def test_a_glob_passes_over_jobs_that_the_verb_does_not_suit(mount):
    gate = Gate(mount)
    ready = mount.work / "ready"
    mount.run("j-ended", "true")
    job = mount.submit("j-running", f"trap 'exit 0' USR1; touch {ready}; {gate.wait}; false")
    until(ready.exists, "the trap")
    mount.ctl("signal USR1 j-*")
    job.done()
    verb_refused(mount, mount, "retry j-*", "j-ended: nothing has failed")


def test_a_glob_reaches_more_jobs_than_one_commit_takes(bare_mount):
    bare_mount.shell("for n in {1..1100}; do echo 'command = true' >$Q/jobs/j$n.job; done")
    bare_mount.job("j1100").until("queued")
    bare_mount.shell("echo hold j{1..1100} >$Q/ctl; /bin/echo release j{2..1100} >$Q/ctl")
    assert os.listdir(bare_mount / "by-state/held") == ["j1"]
    bare_mount.ctl("priority 3 j*\ncancel j*")
    assert bare_mount.status["jobs"]["cancelled"] == 1100
    assert bare_mount.job("j1100").status["priority"] == 3
    bare_mount.ctl("remove *")
    assert os.listdir(bare_mount.jobs) == []


def test_lines_run_in_order_up_to_the_first_that_is_refused(bare_mount):
    job = bare_mount.submit("j", "true")
    verb_refused(bare_mount, job, "  PRIORITY 4\r\n\r\nhold\nfrobnicate\ncancel",
                 "jobs/j/ctl:4: unknown verb")
    assert (job.state, job.status["priority"]) == ("held", 4)


def test_a_bad_verb_names_its_cause_and_changes_nothing(bare_mount):
    job = bare_mount.submit("j", "true", array="1-2", rerun="no")
    before = job.status
    for line, cause in {
        "priority high": "high", "priority": "missing", "set waltime 1h": "walltime",
        "set walltime 10:00": "Swift", "set array 1-9": "array", "set after other": "after",
        "set cpus 0": "cpus", "set preemptible yes": "rerun", "signal NOPE": "not a signal",
        "release": "nothing is held", "retry": "nothing has failed", "cancel now": "unexpected",
        "drain": "unknown verb",
    }.items():
        verb_refused(bare_mount, job, line, cause)
    verb_refused(bare_mount, job.task(2), "signal TERM", "jobs/j/tasks/2/ctl", errno.ESRCH)
    assert job.status == before


def test_set_changes_attempts_to_come_and_not_those_that_run(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2)
    gate = Gate(bare_mount)
    job = bare_mount.submit("j", f"{gate.wait}; echo $PILOTFS_CPUS", array="1-2", cpus=2)
    until_running(job, 1)
    job.ctl("set cpus 1")
    gate.open()
    assert job.done().stdout == "2\n1\n"


def test_a_verb_that_has_returned_survives_a_kill(bare_mount):
    job = bare_mount.submit("j", "true")
    job.ctl("set walltime 3h\nhold")
    bare_mount.kill()
    bare_mount.start()
    assert (job.state, job.status["walltime"]) == ("held", 3 * 3600)
