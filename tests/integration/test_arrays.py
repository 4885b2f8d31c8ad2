"""Many tasks from one file: array, each_line and command lists."""
import errno
import os

import pytest

from harness import spec, until
from puppets import Gate, until_output
from workloads import column, rows, until_running, until_states, until_why


@pytest.fixture
def node(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4)
    return bare_mount


def test_each_index_runs_once_and_has_a_folder(node):
    cases = {"1-3": [1, 2, 3], "0-12:5": [0, 5, 10], "9,1,4": [1, 4, 9], "1-3,2-4": [1, 2, 3, 4],
             "7": [7]}
    for number, (array, indexes) in enumerate(cases.items()):
        job = node.run(f"a{number}", "echo $PILOTFS_INDEX", array=array)
        assert job.stdout.split() == column(job, "index") == [str(index) for index in indexes]
        assert sorted(map(int, os.listdir(job / "tasks"))) == indexes
        assert job.task(indexes[-1]).stdout == f"{indexes[-1]}\n"
        assert not job.task(indexes[-1] + 1).path.exists()


def test_output_is_in_index_order_up_to_the_first_task_that_has_not_ended(node):
    gate = Gate(node)
    job = node.submit("j", f"echo $PILOTFS_INDEX; [ $PILOTFS_INDEX != 2 ] || {gate.wait}; echo end",
                      array="1-4")
    until_states(job, "done", "running", "done", "done")
    until_output(job, "1\nend\n2\n")
    gate.open()
    assert job.done().stdout == "".join(f"{index}\nend\n" for index in range(1, 5))


def test_the_table_has_a_row_for_each_task(node):
    job = node.put("j.cmds", "true\nexit 7\nkill -9 $$\n")
    assert job.wait() == "failed"
    assert job.read("tasks.tsv").splitlines()[0].split("\t") == \
        "index state exit reason attempts seconds host item cpu_seconds max_rss_bytes".split()
    table = rows(job)
    assert [(row["state"], row["exit"], row["attempts"], row["item"]) for row in table] == [
        ("done", "0", "1", "true"), ("failed", "7", "1", "exit 7"),
        ("failed", "137", "1", "kill -9 $$")]
    assert [row["reason"] for row in table[1:]] == ["exit", "signal"]
    assert all(float(row["seconds"]) >= 0 and row["host"] for row in table)
    assert job.read("exit") == "7\n"


def test_percent_caps_the_tasks_that_run_at_once(node):
    gate = Gate(node)
    job = node.submit("j", f"echo + >>log; {gate.wait}; echo - >>log", array="1-8%2")
    until_states(job, "running", "running", *["queued"] * 6)
    node.run("other", "true", cpus=2)
    assert job.status["tasks_running"] == 2
    assert "%2" in job.task(3).why
    gate.open()
    job.done()
    log = (node.work / "log").read_text().split()
    assert len(log) == 16
    assert max(log[:end].count("+") - log[:end].count("-") for end in range(17)) == 2


def test_max_failures_cancels_the_rest(node):
    job = node.submit("j", "[ $PILOTFS_INDEX = 1 ]", array="1-6%1", max_failures=2)
    assert job.wait() == "failed"
    assert column(job, "state") == ["done", "failed", "failed", *["cancelled"] * 3]
    assert "max_failures of 2" in job.why
    job.ctl("set command true")
    job.ctl("retry")
    assert column(job.done(), "attempts") == ["1", "2", "2", "1", "1", "1"]


def test_set_and_retry_run_only_what_failed(node):
    job = node.submit("j", "echo $PILOTFS_INDEX$FIX >>ran; [ $PILOTFS_INDEX != 3 -o -n \"$FIX\" ]",
                      array="1-4")
    assert job.wait() == "failed"
    job.ctl("set env.FIX fixed")
    job.ctl("retry")
    job.done()
    assert sorted((node.work / "ran").read_text().split()) == ["1", "2", "3", "3fixed", "4"]
    assert sorted(os.listdir(job.task(3) / "attempts")) == ["1", "2"]


def test_retries_are_counted_for_each_task(node):
    job = node.submit("j", "echo $PILOTFS_ATTEMPT; [ $PILOTFS_ATTEMPT = $PILOTFS_INDEX ]",
                      array="1-4", retries=2)
    assert job.wait() == "failed"
    assert column(job, "attempts") == job.stdout.split() == ["1", "2", "3", "3"]
    assert "Task 4 failed after 2 retries" in job.why


def test_one_task_takes_verbs_and_keys_of_its_own_over_a_restart(bare_mount):
    job = bare_mount.submit("j", "echo $PILOTFS_INDEX$WORD | tee -a order", array="1-5")
    job.task(1).ctl("hold")
    job.task(2).ctl("cancel")
    job.task(5).ctl("priority 9")
    job.task(4).ctl("set env.WORD own")
    job.ctl("set retries 1")
    bare_mount.restart().add_site("here", cpus_per_node=1)
    until_states(job, "held", "cancelled", "done", "done", "done")
    assert bare_mount.wait() == "stuck"
    job.task(1).ctl("release")
    assert job.wait() == "cancelled"
    job.task(2).ctl("retry")
    assert job.done().stdout.split() == ["1", "2", "3", "4own", "5"]
    assert (bare_mount.work / "order").read_text().split()[0] == "5"


def test_hold_lets_running_tasks_finish_and_starts_no_more(node):
    gate = Gate(node)
    job = node.submit("j", gate.wait, array="1-3", cpus=4)
    until_running(job, 1)
    job.ctl("hold")
    gate.open()
    until_states(job, "done", "held", "held")
    job.ctl("release")
    job.done()


ITEMS = ["plain", "two  words", "it's \"quoted\"", "$(touch pwned) `touch pwned` $HOME", "a\\nb;*",
         "-n", "# no comment", "tab\there", "naïve ☃"]


def test_an_item_reaches_its_task_as_text(node):
    (node.work / "items").write_text("".join(f"{item}\n" for item in ITEMS))
    job = node.run("j", 'printf "%s\\n" "$PILOTFS_ITEM"', each_line="items")
    assert job.stdout.splitlines() == ITEMS
    assert [job.task(n + 1).status["item"] for n in range(len(ITEMS))] == ITEMS
    assert all(None not in row for row in rows(job))
    assert not (node.work / "pwned").exists()


def test_the_item_file_is_read_once(bare_mount):
    items = bare_mount.work / "items"
    items.write_text("a\nb\n")
    job = bare_mount.submit("j", "echo $PILOTFS_ITEM", each_line="items")
    items.unlink()
    job.ctl("set cpus 1")
    bare_mount.restart().add_site("here")
    assert job.done().stdout == "a\nb\n"


def messy(lines):
    return {
        "clean": "".join(f"{line}\n" for line in lines),
        "crlf": "".join(f"{line}\r\n" for line in lines),
        "mark": "\ufeff" + "".join(f"{line}\n" for line in lines),
        "blanks": "\n \n" + "".join(f"{line}\n\t\n\r\n" for line in lines),
        "unended": "\n".join(lines),
    }


def test_messy_lists_give_the_same_tasks_as_clean_ones(node):
    lines = ["echo one", "echo 'two  too'", "echo three"]
    for name, text in messy(lines).items():
        (node.work / name).write_text(text, newline="")
        each = node.submit(f"each-{name}", 'eval "$PILOTFS_ITEM"', each_line=name)
        for job in each, node.put(f"list-{name}.cmds", text):
            assert job.done().stdout == "one\ntwo  too\nthree\n", job
            assert column(job, "item") == lines
            assert column(job, "index") == ["1", "2", "3"]


def test_a_command_list_skips_comments_and_takes_keys(node):
    job = node.put("j.cmds", "#PILOTFS cpus = 2\n#PILOTFS env.WORD = hi\n# why\n"
                             "echo $PILOTFS_CPUS\n\n  # not this\necho $WORD # here\n")
    assert job.done().stdout == "2\nhi\n"


@pytest.mark.parametrize("keys, cause", [
    ({"array": "9-1"}, "bad.job:2: array: the range 9-1 is reversed"),
    ({"array": "1-10000001"}, "10,000,000"),
    ({"array": "1-5:0"}, "step"),
    ({"each_line": "absent.txt"}, "absent.txt: No such file"),
    ({"each_line": "."}, "not a regular file"),
    ({"each_line": "../q/status"}, "inside the mount"),
    ({"each_line": "pipe"}, "not a regular file"),
    ({"each_line": "empty"}, "needs at least one line"),
    ({"each_line": "wide"}, "bad.job:2: each_line: wide:3: the line is longer than the limit"),
])
def test_a_bad_list_is_named_and_other_jobs_go_on(node, keys, cause):
    (node.work / "empty").write_text("\n\n")
    (node.work / "wide").write_text("a\nb\n" + "c" * (129 << 10))
    os.mkfifo(node.work / "pipe")
    with pytest.raises(OSError) as refusal:
        node.submit("bad", "true", **keys)
    assert refusal.value.errno in (errno.EINVAL, errno.E2BIG)
    assert node.job("bad").wait() == "invalid"
    assert cause in node.job("bad").why
    assert cause in node.errors
    assert (node.jobs / "bad.job").read_text() == spec("true", **keys)
    node.run("good", "true")


def test_events_of_a_job_include_those_of_its_tasks(node):
    job = node.run("j", "true", array="4-5")
    node.run("other", "true")

    def about(folder):
        return {tuple(line.split()[1:3]) for line in folder.read("events").splitlines()}
    assert about(job) == {("job", "j"), ("task", "j/4"), ("task", "j/5")}
    assert about(node.restart().job("j").task(5)) == {("task", "j/5")}


def test_a_job_that_is_written_anew_loses_what_was_set(node):
    job = node.submit("j", "echo $PILOTFS_INDEX$WORD", array="1-3", hold="yes")
    job.ctl("set env.WORD all")
    job.task(3).ctl("set env.WORD own")
    job.ctl("release")
    assert job.done().stdout.split() == ["1all", "2all", "3own"]
    node.submit("j", "echo $PILOTFS_INDEX$WORD", array="7-9", hold="yes")
    node.restart().job("j").ctl("release")
    assert job.done().stdout.split() == ["7", "8", "9"]
    assert job.read("previous/stdout").split() == ["1all", "2all", "3own"]


def test_more_tasks_with_keys_of_their_own_than_are_kept_in_memory(node):
    job = node.submit("j", "echo $WORD", array="1-70", hold="yes")
    for index in range(1, 71):
        job.task(index).ctl(f"set env.WORD w{index}")
    job.ctl("release")
    assert job.done().stdout.split() == [f"w{index}" for index in range(1, 71)]


def test_a_million_tasks_are_accepted_show_progress_and_are_cancelled(node):
    job = node.submit("big", "true", array="1-1000000")
    until(lambda: job.status["tasks_done"] >= 20, "progress")
    assert job.status["tasks"] == 1_000_000
    assert job.task(1_000_000).state == "queued"
    until_why(job, "1000000 tasks")
    assert "big" in node.read("status")
    job.ctl("cancel")
    assert job.task(1_000_000).state == "cancelled"
    assert node.shell("ls $Q/jobs").stdout.split() == ["big", "big.job"]
    assert job.wait() == "cancelled"
    status = job.status
    assert status["tasks_done"] + status["tasks_cancelled"] == 1_000_000
    assert node.restart().job("big").status["tasks_cancelled"] == status["tasks_cancelled"]
    node.run("next", "true")
