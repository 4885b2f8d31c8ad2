"""Tables and grids as parameters, results.tsv, `update` of a table, and `creates`."""
import csv
import io

import pytest

from harness import kill, memory_bytes, refused, spec, until
from puppets import Gate, hog
from workloads import column, copy_in, until_running, until_states, until_why, verb_refused


def write_table(mount, *rows, name="table.csv"):
    with open(mount.work / name, "w", newline="") as file:
        csv.writer(file).writerows(row.split() if isinstance(row, str) else row for row in rows)
    return name


def results(job):
    """As pandas and R read it."""
    return list(csv.reader(io.StringIO(job.read("results.tsv")), delimiter="\t"))


def lines(job):
    return [" ".join(cell or "-" for cell in row) for row in results(job)]


# ---- Parameters ----

def test_cells_reach_the_command_and_its_paths_as_text(mount):
    notes = ["$(touch x) *", 'a "b",\tc\n+d \\n', "", "é"]
    table = write_table(mount, "sample note", *zip("abcd", notes))
    job = mount.run("job", 'printf %s "$PILOTFS_ITEM $note $n"', each_row=table,
                    stdout="logs/{sample}-{n}", grid={"n": "1, 2"})
    assert {path.name: path.read_text() for path in (mount.work / "logs").iterdir()} == {
        f"{sample}-{n}": f"{sample} {note} {n}"
        for sample, note in zip("abcd", notes) for n in "12"}
    assert column(job, "item") == list("aabbccdd")
    assert [row[2] for row in results(job)[1::2]] == notes
    assert job.task(3).status["item"] == "b"
    assert "sample=a\nnote=$(touch x) *\nn=2\n" in job.task(2).read("env")
    verb_refused(mount, job, "set stdout {smaple}", '"{smaple}" is not {sample}')


def test_tasks_share_a_file_unless_their_values_set_it_apart(mount):
    table = write_table(mount, "sample group", "a x", "b x", "c y")
    mount.run("rows", "echo $sample", each_row=table, stdout="{group}.txt")
    mount.run("grid", "echo $a$b", stdout="{a}{b}.txt", grid={"a": "1, 11", "b": "1, 11"})
    assert sorted((mount.work / "x.txt").read_text().split()) == ["a", "b"]
    assert (mount.work / "111.txt").read_text() == "111\n111\n"


def test_a_cell_leads_out_only_as_the_whole_path(mount):
    table = write_table(mount, "sample to", "a ../out", f"b {mount.home}/out")
    inner = mount.submit("inner", "true", each_row=table, stdout="{to}.txt")
    assert (inner.wait(), column(inner, "state")) == ("failed", ["failed", "failed"])
    assert 'the to "../out" leads out of' in inner.task(1).why
    assert not (mount.home / "out.txt").exists()
    mount.run("whole", 'echo >>"$to"', each_row=table, creates="{to}")


def test_a_bad_table_is_refused_with_its_line(bare_mount):
    table = write_table(bare_mount, "sample reads", "a 1", "b")
    with refused(22):
        bare_mount.submit("job", "true", each_row=table)
    cause = "each_row: table.csv:3: the row has 1 cell"
    assert f"job.job:2: {cause}" in bare_mount.job("job").why
    (bare_mount.work / "a.job").write_text(spec("true", each_row=table))
    assert cause in bare_mount.pilotfs("check", "a.job", check=False).stderr


@pytest.mark.heavy
def test_ten_million_combinations_cost_no_memory_each(bare_mount):
    before = memory_bytes(bare_mount.pid, "VmHWM")
    table = write_table(bare_mount, "sample", *"0123456789")
    grid = {name: "1,2,3,4,5,6,7,8,9,10" for name in "abcdef"}
    job = bare_mount.submit("job", "true", each_row=table, cpus="{f}", hold="yes", grid=grid)
    assert job.status["tasks"] == 10_000_000
    assert lines(job.task(7_654_321))[1] == "7654321 7 7 6 5 4 3 1 held"
    assert job.task(10_000_000).status["cpus"] == 10
    assert memory_bytes(bare_mount.pid, "VmHWM") - before < 5 << 20


def test_needs_differ_by_task_through_update_set_and_a_crash(bare_mount):
    mount, rows = bare_mount, ["sample n time", "a 1 1h", "b 8 1h", "c 2 1h", ["d", "", "100ms"]]
    mount.add_site("box", cpus_per_node=4)
    job = mount.submit("job", 'echo $PILOTFS_CPUS; [ $sample != d ] || sleep 60', hold="yes",
                       each_row=write_table(mount, *rows), cpus="{n}", walltime="{time}")
    job.task(3).ctl("set priority 1")
    mount.kill()
    mount.start()
    job.ctl("set retries 0\nrelease")
    until_states(job, "done", "queued", "done", "failed")
    assert job.task(4).status["reason"] == "timeout"
    until_why(job, "8 cpus")
    write_table(mount, rows[0], "a 1 1h", "b 3 1h", "c 4 1h", "e 2 1h")
    job.ctl("update")
    assert job.done().stdout.split() == ["1", "3", "4", "2"]
    verb_refused(mount, job, "set memory {n}", "only in the job's file")
    job.ctl("set cpus 1\nredo")
    assert job.done().stdout.split() == ["1"] * 4


# ---- update ----

def test_update_runs_only_what_a_changed_table_calls_for(mount):
    table = write_table(mount, "sample reads", "a 1", "b 2", "c 3")
    record = 'echo "used=$reads" >"$PILOTFS_RESULT"'
    first = copy_in(mount, "first", record, each_row=table)
    second = copy_in(mount, "second", record, each_row=table, after_each="first", grid={"n": "1,2"})
    third = copy_in(mount, "third", "true", each_row=table, after_each="second",
                    grid={"test": "x,y", "n": "2"})
    mount.done()
    (mount.work / table).write_bytes(b"Our samples;\r\nsample;reads\r\nd;4\r\nb;5\r\na;1\r\n")
    verb_refused(mount, first, "update", "such as 'c'")
    first.ctl("update drop")
    mount.done()
    assert lines(second) == ["index sample reads n state used", "1 a 1 1 done 1", "2 a 1 2 done 1",
                             "3 b 5 1 done 5", "4 b 5 2 done 5", "7 d 4 1 done 4", "8 d 4 2 done 4"]
    assert column(first, "attempts") == list("121")
    assert column(second, "attempts") == column(third, "attempts") == list("112211")
    mount.restart().done()
    second.task(1).ctl("redo")
    second.task(8).ctl("redo")
    second.done()
    assert column(third, "state") == ["done"] * 4 + ["stale"] * 2


def test_moving_columns_changes_no_row(mount):
    job = mount.run("job", "true", each_row=write_table(mount, "sample a b", "x 1 2"))
    write_table(mount, "sample b a", "x 2 1")
    job.ctl("update")
    assert (job.state, column(job, "attempts")) == ("done", ["1"])


# ---- Results ----

def test_results_become_columns(mount):
    script = r"""#!/bin/bash
#PILOTFS grid.n = 1, 2, 3, 4
case $n in
1) printf 'loss=9\r\n\r\n loss = -1e-3 \r\nn=x=y\r\n' ;;
2) printf 'note==1+1\nno pair\n=a=b\n@key=say "a"\tb\nstate=\xff'; exit 3 ;;
3) exit 0 ;;
4) head -c 70000 /dev/zero | tr '\0' = ;;
esac >"$PILOTFS_RESULT"
"""
    job = mount.put("job.sh", script)
    assert job.wait() == "failed"
    assert results(job) == [
        ["index", "n", "state", "loss", "result_n", "note", "'@key", "result_state"],
        ["1", "1", "done", "-1e-3", "x=y", "", "", ""],
        ["2", "2", "failed", "", "", "'=1+1", 'say "a"\tb', "\\xff"],
        ["3", "3", "done", "", "", "", "", ""],
        ["4", "4", "failed", "", "", "", "", ""]]
    assert 'line 2 of its $PILOTFS_RESULT is left out: "no pair"' in job.task(2).why
    assert "larger than the limit of 64KiB" in job.task(4).why


def test_columns_that_come_late_or_are_too_many_leave_no_row_ragged(mount):
    command = 'for i in $(seq 600); do echo "k$PILOTFS_INDEX.$i=$i"; done >"$PILOTFS_RESULT"'
    job = mount.submit("job", command, array="1-5000", hold="yes")
    for index in (3000, 5000):
        job.task(index).ctl("release")
        job.task(index).until("done")
    table = results(job)
    assert (len(table), {len(row) for row in table}) == (5001, {1003})
    assert table[0][-1] == "other_results"
    assert table[5000][-1].splitlines() == [f"k5000.{i}={i}" for i in range(401, 601)]
    assert (job / "results.tsv").stat().st_size == len(job.read("results.tsv"))


def test_results_outlast_a_kill_of_the_mount_or_of_the_task(mount):
    gate = Gate(mount)
    record = 'echo "n=$PILOTFS_INDEX" >"$PILOTFS_RESULT"'
    early = mount.run("early", record)
    cut = mount.submit("cut", f"{record}; touch written; sleep 60")
    late = mount.submit("late", f"touch begun; {gate.wait}; {record}; touch ended")
    until(lambda: (mount.work / "written").exists() and (mount.work / "begun").exists())
    mount.kill()
    gate.open()
    until((mount.work / "ended").exists)
    mount.start()
    cut.ctl("cancel")
    assert [job.wait() and lines(job)[1] for job in (early, late, cut)] == [
        "1 done 1", "1 done 1", "1 cancelled 1"]


def test_a_changed_row_does_not_show_its_old_results(mount):
    job = mount.run("job", 'echo "was=$n" >"$PILOTFS_RESULT"',
                    each_row=write_table(mount, "sample n", "a 1"))
    job.ctl("set cpus 9999")
    write_table(mount, "sample n", "a 2")
    job.ctl("update")
    assert lines(job)[1] == "1 a 2 queued"
    job.ctl("cancel")
    assert lines(job)[1] == "1 a 2 cancelled"


# ---- creates ----

@pytest.mark.parametrize("creates, command, cause", [
    ("new, old", "touch new; echo y >old", None),
    ("new, old", "touch new", "creates: old is as it was"),
    ("new", "ln -s nowhere new", "creates: new is missing"),
    ("old", "cp -p old copy; mv copy old", None),
    ("folder", "echo y >folder/file", None),
    ("folder", "true", "creates: folder is as it was"),
    ("folder/*.txt", "touch folder/a.txt", None),
    ("folder/*.txt", "touch folder/a", "is missing"),
])
def test_a_task_fails_unless_it_leaves_what_it_creates(mount, creates, command, cause):
    mount.shell("mkdir folder; echo x | tee old >folder/file")
    job = mount.submit("job", command, creates=creates)
    assert (job.wait(), job.status["reason"]) == (("failed", "output") if cause else ("done", None))
    assert (cause or "") in job.why


def test_what_an_earlier_attempt_created_counts_until_the_task_runs_anew(mount):
    job = mount.run("job", "[ -e out ] || { touch out; exit 1; }", creates="out", retries=1)
    job.ctl("set retries 0\nredo")
    assert (job.wait(), job.status["reason"]) == ("failed", "output")
    (mount.work / "out").unlink()
    for reason in ("exit", "output"):
        job.ctl("retry")
        assert (job.wait(), job.status["reason"]) == ("failed", reason)


def test_what_a_lost_attempt_created_counts(bare_mount):
    bare_mount.add_site("box", worker_timeout="1s")
    job = bare_mount.submit("job", "[ -e out ] || { touch out; sleep 60; }", creates="out")
    until((bare_mount.work / "out").exists)
    kill(bare_mount.workers()[0].status["pid"])
    assert job.done().status["attempts"] == 2


def test_a_list_that_a_job_creates_is_read_when_that_is_done(mount):
    gate = Gate(mount)
    (mount.work / "parts.csv").write_text("part,size\nof an earlier run\n")
    split = copy_in(mount, "split", f"{gate.wait}; cp next parts.csv", creates="./parts.csv")
    work = copy_in(mount, "work", "echo $part$n $PILOTFS_CPUS", each_row="parts.csv", cpus="{size}",
                   grid={"n": "1,2"})
    until_running(split, 1)
    mount.restart()
    until_why(work, "split")
    write_table(mount, "part size", "a 1", "b 1", name="next")
    gate.open()
    assert work.done().stdout.split("\n") == ["a1 1", "a2 1", "b1 1", "b2 1", ""]
    write_table(mount, "part size", "c 1", name="next")
    split.ctl("redo downstream")
    assert mount.done() and work.stdout == "c1 1\nc2 1\n"


def test_a_created_list_is_not_in_doubt_when_its_readers_saw_different_ones(mount):
    gate = Gate(mount)
    (mount.work / "parts").write_text("old\n")
    copy_in(mount, "slow", gate.wait)
    early = copy_in(mount, "early", "echo $PILOTFS_ITEM", each_line="parts", after="split, slow")
    copy_in(mount, "split", "echo new >parts", creates="parts").done()
    late = copy_in(mount, "late", "echo $PILOTFS_ITEM", each_line="parts", after="slow")
    gate.open()
    assert early.done().stdout == late.done().stdout == "new\n"


def test_a_copy_that_brings_a_lists_creator_too_late_does_not_pass_for_done(mount):
    (mount.work / "parts").write_text("old\n")
    (mount.work / "split.job").write_text(spec("echo new >parts", creates="parts"))
    (mount.work / "work.job").write_text(spec("echo $PILOTFS_ITEM", each_line="parts"))
    (mount.jobs / "p").mkdir()
    assert mount.shell("cp work.job split.job $Q/jobs/p/", check=False).returncode
    assert "job p/work came just before this one" in mount.job("p/split").why
    mount.job("p/work").wait()
    mount.shell("cp split.job work.job $Q/jobs/p/")
    assert mount.job("p/work").done().stdout == "new\n"


def test_tasks_tsv_ends_with_what_each_task_used(mount):
    spin = hog(30, "sum(1 for _ in iter(lambda: time.process_time() < 0.2, False))")
    job = mount.run("job", f"[ $n = idle ] || {spin}", grid={"n": "idle, busy"})
    assert [float(cell) >= 0.19 for cell in column(job, "cpu_seconds")] == [False, True]
    assert int(column(job, "max_rss_bytes")[1]) > 30 << 20
