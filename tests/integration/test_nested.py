"""Tasks that submit: by their outbox or by the commands, and those that then wait."""
import os

import pytest

from harness import spec, until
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


def test_a_tree_of_tasks_that_run_and_wait_for_tasks_needs_one_cpu(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=1)
    (mount.work / "step").write_text("""
        case ${#1} in
        1) pilotfs submit --wait "$PILOTFS_QUEUE" left.job right.job >/dev/null;;
        2) pilotfs run "$PILOTFS_QUEUE" -- sh step ${1}0;;
        3) job=$(echo "command = echo $1 $OMP_NUM_THREADS $(echo $PATH | grep -o /path: | wc -l)" |
               pilotfs submit "$PILOTFS_QUEUE" -)
           until [ "$(pilotfs cat "$job/state")" = done ]; do :; done
           pilotfs cat "$job/stdout";;
        esac""")
    (mount.work / "left.job").write_text(spec("sh step 10"))
    (mount.work / "right.job").write_text(spec("sh step 11"))
    mount.run("root", "sh step 1")
    assert (mount.job("left").stdout, mount.job("right").stdout) == ("100 1 1\n", "110 1 1\n")
    assert mount.job("left").status["parent"] == "root"


def test_sbatch_wait_and_a_later_attempt_that_only_waits_need_one_cpu(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=1)
    mount.put("outer.sbatch", "#!/bin/sh\nsbatch --wait --wrap 'touch made'; test -e made").done()
    (mount.work / "child.job").write_text(spec("true"))
    mount.run("driver", 'Q=$PILOTFS_QUEUE; if [ $PILOTFS_ATTEMPT = 1 ]; '
                        'then pilotfs submit "$Q" child.job priority=-1; false; '
                        'else pilotfs wait "$Q/jobs/child"; fi', retries=1)


@pytest.mark.parametrize("restarts", [False, True])
def test_what_a_nested_job_depends_on_gets_its_loan(bare_mount, restarts):
    mount, gate = bare_mount, Gate(bare_mount)
    mount.add_site("here", cpus_per_node=1)
    (mount.work / "child.job").write_text(spec("true", after="middle"))
    parent = mount.submit("parent", f'pilotfs submit "$PILOTFS_QUEUE" child.job; {gate.wait}')
    until(lambda: (mount.jobs / "child").exists(), parent.describe)
    bystander = mount.submit("bystander", "true")
    first = mount.submit("first", "true", array="1-2", hold="yes")
    mount.submit("middle", "true", after="first")
    if restarts:
        mount.restart()
    first.ctl("release")
    mount.job("child").done()
    assert (parent.state, bystander.state) == ("running", "queued")
    gate.open()
    bystander.done()


def test_a_draining_worker_runs_what_its_tasks_wait_for(bare_mount):
    mount, gate = bare_mount, Gate(bare_mount)
    mount.add_site("here", cpus_per_node=1, max_blocks=1)
    parent = mount.submit("parent", f'{gate.wait}; pilotfs run "$PILOTFS_QUEUE" -- echo ran')
    parent.until("running")
    [worker] = mount.workers()
    worker.ctl("drain")
    gate.open()
    assert parent.done().stdout == "ran\n"


# ---- A site with no shared file system ----

@pytest.fixture
def far(bare_mount):
    bare_mount.add_site("far", shared_filesystem="no", cpus_per_node=2)
    bare_mount.add_site("near", only_named="yes")
    for name in ("in/a", "in/b", "secret"):
        (bare_mount.work / name).parent.mkdir(exist_ok=True)
        (bare_mount.work / name).write_text(f"{name}\n")
    return bare_mount


def far_script(mount, script):
    """Runs it as the job `parent`, and gives its lines."""
    keys = "#PILOTFS stage_in = in/*\n#PILOTFS stage_out = out/*.txt\n"
    job = mount.put("parent.sh", f"{keys}Q=$PILOTFS_QUEUE; mkdir out; touch out/0.txt\n{script}")
    return job.done().stdout.splitlines()


def test_a_far_task_sees_only_its_own_job_and_what_that_submitted(far):
    far.run("private", "echo private", site="near")
    lines = far_script(far, """
        try() { "$@" >/dev/null 2>&1 && echo "allowed: $*"; }
        pilotfs run $Q -- sh -c 'pilotfs run $PILOTFS_QUEUE -- printenv PILOTFS_SITE'
        echo $(pilotfs ls $Q) $(pilotfs ls $Q/jobs | grep -c -e private -e parent)
        held=$(echo 'command = true' | pilotfs submit $Q - hold=yes)
        for path in status errors sites/far/join jobs/private/stdout jobs/private.job \\
                    jobs/parent/env jobs/parent/../../events; do try pilotfs cat $Q/$path; done
        try pilotfs write $Q/ctl <<<'cancel *'
        try pilotfs write $Q/jobs/private/ctl <<<redo
        try pilotfs write $Q/jobs/parent/ctl <<<'set site near'
        try pilotfs write $held/ctl <<<$'hold\\nset site near'
        try pilotfs write $held.job <<<'command = true'
        try pilotfs write $Q/sites/x.site <<<'provider = local'
        try pilotfs rm $Q/jobs/private.job
        try pilotfs unmount $Q
        pilotfs write $held/ctl <<<release && pilotfs wait $held && pilotfs rm $held.job""")
    assert lines == ["far", "jobs 2"]


REFUSED = ["site=near", "site=far,near", "cwd=/", "cwd=in", "stage_in=secret", "stage_in=*",
           "stage_in=in/[.]x", "stage_out=in/a", "stage_out=out/*", "after=private", "after_any=*",
           "each_line=in/a"]


def test_what_a_far_task_submits_reaches_no_more_than_the_task(far):
    far.run("private", "true", site="near")
    lines = far_script(far, f"""
        set -f
        for key in {" ".join(REFUSED)}; do
            echo 'command = true' | pilotfs submit $Q - $key 2>&1
        done
        echo 'command = true' | env -u PILOTFS_JOB pilotfs submit $Q - site=near 2>&1
        pilotfs run $Q stage_in=in/b stage_out=out/1.txt -- sh -c 'mkdir out; cp in/b out/1.txt'
        printf '%s\\n' a b >$PILOTFS_OUTBOX/list
        printf '%s\\n' 'command = mkdir out; cp in/$PILOTFS_ITEM out/$PILOTFS_INDEX-left.txt' \\
            'each_line = list' 'after = parent' 'stage_in = in/*' \\
            'stage_out = out/{{index}}-left.txt' >$PILOTFS_OUTBOX/left.job""")
    assert ["no shared file system" in line for line in lines[:-1]] == [True] * len(REFUSED), lines
    assert "has unset PILOTFS_JOB" in lines[-1]
    assert far.wait() == "done"
    assert {path.name: path.read_text() for path in (far.work / "out").iterdir()} == {
        "0.txt": "", "1.txt": "in/b\n", "1-left.txt": "in/a\n", "2-left.txt": "in/b\n"}


def test_the_outbox_of_a_far_task_is_confined_too(far):
    job = far.submit("parent", leave("a.job", spec("true", stage_in="secret")), stage_in="in")
    assert job.wait() == "failed"
    assert "$PILOTFS_OUTBOX/a.job: stage_in: a task on a site with no shared" in job.why
