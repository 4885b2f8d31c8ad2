"""Tasks that submit: by their outbox or by the commands, and those that then wait."""
import os

import pytest

from harness import kill, spec, until
from puppets import Gate
from workloads import until_why


def leave(name, text):
    """Shell text that leaves a file in the outbox."""
    return f"printf '{text}' >$PILOTFS_OUTBOX/{name}".replace("\n", "\\n")


def job_names(mount):
    return sorted(name for name in os.listdir(mount.jobs) if "." not in name)


# ---- The outbox ----

def test_an_outbox_is_submitted_once_however_often_its_task_is_tried(mount):
    (mount.work / "sub").mkdir()
    mount.run("sum", "true")
    hook = mount.submit("hook", "cat sub/total", after="parent, [es]*")
    steps = [leave("each.job", spec("echo $PILOTFS_ITEM$V >out.$PILOTFS_INDEX", each_line="items")),
             leave("items", "a\nb\n"), leave("notes.tmp", "a draft"),
             leave("sum.job", spec("cat out.* >total", after="each")), "[ $PILOTFS_ATTEMPT = 3 ]"]
    (mount.work / "parent.job").write_text(spec("; ".join(steps), retries=2, cwd="sub"))
    mount.shell("V=! cp parent.job $Q/jobs/")
    assert mount.wait() == "done"
    assert job_names(mount) == ["each", "hook", "parent", "sum", "sum-2"]
    assert hook.stdout == "a!\nb!\n"
    mount.restart().job("each").ctl("redo downstream")
    assert mount.wait() == "done"
    assert mount.job("sum-2").status["attempts"] == 2


@pytest.mark.parametrize("bad, words", [
    (leave("b.job", "command = true\ncpus = many\n"), "b.job:2: cpus"),
    (leave("b.job", "command = true\neach_line = nowhere\n"), "b.job:2: each_line: cannot read"),
    (leave("b.jb", "command = true\n"), "b.jb: the name of a job file must end in"),
    (leave("a.sh", "true\n"), "a.sh: another file there would also be the job a"),
    ("mkdir $PILOTFS_OUTBOX/b", "b: it is not a regular file"),
    ("mkfifo $PILOTFS_OUTBOX/b.job", "b.job: it is not a regular file"),
    ("truncate -s 1T $PILOTFS_OUTBOX/b.cmds", "b.cmds: an outbox may hold 8MiB"),
], ids=["key", "list", "suffix", "twin", "folder", "fifo", "huge"])
def test_a_bad_file_fails_its_task_and_none_is_submitted(mount, bad, words):
    job = mount.submit("parent", leave("a.job", "command = true\n") + "; " + bad)
    assert job.wait() == "failed"
    assert job.status["reason"] == "outbox"
    assert f"$PILOTFS_OUTBOX/{words}" in job.why
    assert job_names(mount) == ["parent"]


def test_each_task_finds_an_empty_outbox_whatever_the_last_did(bare_mount):
    bare_mount.add_site("here", cpus_per_node=1)
    lines = ["touch $PILOTFS_OUTBOX/.draft", "true", "rmdir $PILOTFS_OUTBOX", "true",
             "rm -r ${PILOTFS_OUTBOX%/*}", "type pilotfs"]
    check = 'test -d $PILOTFS_OUTBOX && test -z "$(ls -A $PILOTFS_OUTBOX)" && '
    bare_mount.put("list.cmds", "".join(f"{check}{line}\n" for line in lines)).done()


def test_an_outbox_comes_through_a_spool(mount):
    gate = Gate(mount)
    mount.submit("parent", f"touch began; {gate.wait}; " + leave("child.job", "command = true\n"))
    until((mount.work / "began").exists)
    mount.unmount()
    gate.open()
    until(lambda: not mount.processes(), "the worker to leave")
    assert mount.start().wait() == "done"
    assert job_names(mount) == ["child", "parent"]
    assert mount.job("parent").status["attempts"] == 1


@pytest.mark.heavy
def test_a_search_ten_deep_runs_each_task_to_one_result_under_kills(bare_mount):
    mount = bare_mount
    site = mount.add_site("here", cpus_per_node=4)
    (mount.work / "step").write_text("""
        echo "node $1"; sleep 0.01
        [ ${#1} = 10 ] || for side in 0 1; do
            echo "command = sh step $1$side" >"$PILOTFS_OUTBOX/node$side.job"
        done""")
    mount.submit("root", "sh step 1")
    for number in range(20):
        goal = min(len(job_names(mount)) + 20, 1023)
        until(lambda: len(job_names(mount)) >= goal and mount.workers(), mount.describe)
        if number % 3 == 2:
            worker = mount.workers()[-1].status
            assert worker["pid"] in mount.processes()
            kill(worker["pid"])
            mount.blocks()[-1].until("failed")
            site.ctl("resume")
        else:
            mount.kill()
            mount.start()
    assert mount.wait() == "done"
    results = mount.shell("cat $Q/jobs/*/stdout").stdout.splitlines()
    assert sorted(results) == sorted(f"node {number:b}" for number in range(1, 1024))


# ---- Waiting ----

def test_tasks_that_poll_for_their_own_jobs_lend_their_cpus(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2)
    (mount.work / "driver").write_text("""
        printf 'command = touch made.%s\\ncpus = 2\\n' $PILOTFS_INDEX >child$PILOTFS_INDEX.job
        cp child$PILOTFS_INDEX.job "$Q/jobs/"
        until [ -e made.$PILOTFS_INDEX ]; do sleep 0.1; done""")
    drivers = mount.submit("drivers", "sh driver", array="1-4", env={"Q": mount.path})
    assert mount.wait() == "done"
    assert drivers.status["attempts"] == 4


def test_memory_and_gpus_are_lent_when_nothing_else_would_end_even_after_a_crash(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2, memory_per_node="1G", gpus_per_node=1)
    gate = Gate(mount)
    (mount.work / "child.job").write_text(spec("touch made", memory="1G", gpus=1))
    mount.submit("other", gate.wait, gpus=0, site="here").until("running")
    parent = mount.submit("parent", "cp child.job $Q/jobs/; until [ -e made ]; do sleep 0.1; done",
                          memory="1G", gpus=1, env={"Q": mount.path})
    until_why(parent, "they may use its cpus")
    assert mount.job("child").state == "queued"
    mount.kill()
    mount.start()
    gate.open()
    parent.done()


def test_a_task_that_works_on_keeps_its_cpu(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=1)
    (mount.work / "child.job").write_text(spec("test -e finished"))
    mount.submit("parent", "cp child.job $Q/jobs/; timeout 1.5 sh -c 'while :; do :; done'; "
                           "touch finished", env={"Q": mount.path})
    assert mount.wait() == "done"
    mount.job("child").done()
