"""Failures by cause in `why` and the report, failed/, and tasks named by their items."""
import os
import re

import pytest

from harness import until
from puppets import Gate

CAUSES = r"""
case $PILOTFS_ITEM in
    *[1-4]7) echo "reading $PILOTFS_ITEM" >&2
             echo "ValueError: bad header in /data/$PILOTFS_ITEM.fq, line $RANDOM" >&2; exit 1;;
    *[1-2]3) echo "Error in load('$RANDOM') : no reference for $PILOTFS_ITEM" >&2
             echo Execution halted >&2; exit 1;;
    *[0-4]1) [ "$PILOTFS_ATTEMPT" != 1 ] || { echo "fatal: the server is busy"; exit 1; };;
esac
"""


def submit_list(mount, command, items, name="job", **keys):
    (mount.work / f"{name}.txt").write_text("".join(f"{item}\n" for item in items))
    return mount.submit(name, command, each_line=f"{name}.txt", **keys)


def causes(job):
    return re.findall(r"(?m)^(?:Failed|Being retried|Resolved): .*", job.why)


def links(job):
    return {name: os.readlink(job / "failed" / name) for name in os.listdir(job / "failed")}


def test_three_causes_with_one_exit_code_and_the_unresolved_first(mount):
    (mount.work / "run").write_text(CAUSES)
    job = submit_list(mount, "bash run", [f"s{n:02}" for n in range(1, 51)], retries=1)
    assert job.wait() == "failed"
    header, reference, busy = causes(job)
    assert header.startswith("Failed: 4 tasks (s17, s27, s37 and 1 more) with exit code 1: "
                             "ValueError: bad header in /data/s17.fq, line ")
    assert re.fullmatch(r"Failed: 2 tasks \(s13, s23\) with exit code 1: .* reference for s13",
                        reference)
    assert busy == ("Resolved: 5 tasks (s01, s11, s21 and 2 more) with exit code 1: "
                    "fatal: the server is busy")
    assert "Task 13 (s13) failed after 1 retry" in job.why
    assert job.task(17).why.startswith("Task 17 (s17) failed")
    report = mount.read("report.html")
    assert report.index("bad header") < report.index("no reference") < report.index("is busy")
    assert "task 27 (s27)" in report

    job.task(13).ctl("accept")
    job.task(23).ctl("accept")
    mount.restart()
    assert [line[:11] for line in causes(job)] == ["Failed: 4 t", "Resolved: 5", "Resolved: 2"]
    assert links(job) == {f"s{n}": f"../tasks/{n}" for n in (17, 27, 37, 47)}
    assert "bad header" in (job / "failed/s37/stderr").read_text()
    mount.restart()
    remote = mount.state_dir / "jobs/job/failed"
    assert mount.pilotfs("cat", remote / "s47/state").stdout == "failed\n"
    assert mount.pilotfs("ls", remote).stdout.split() == ["s17", "s27", "s37", "s47"]


def test_items_in_a_message_and_what_a_stopped_task_printed_do_not_part_a_cause(mount):
    job = submit_list(mount, 'echo "no luck with $PILOTFS_ITEM" >&2; [ ${#PILOTFS_ITEM} = 1 ] && '
                      'sleep 600; false', ["a", "b", "red apple", "pear"], walltime="1s")
    assert job.wait() == "failed"
    assert sorted(causes(job)) == [
        "Failed: 2 tasks (a, b) with reason timeout.",
        "Failed: 2 tasks (red apple, pear) with exit code 1: no luck with red apple"]


@pytest.mark.parametrize("items, names", [
    (["./in/a.fq", "/b", "..", "tab\there"], ["in_a.fq", "b", "3", "tab_here"]),
    (["a", "a", "a.1", "é" * 200], ["a.1.1", "a.2", "a.1.3", "é" * 90]),
])
def test_any_item_gives_a_link_of_its_own(mount, items, names):
    job = submit_list(mount, "false", items)
    assert job.wait() == "failed"
    assert (job / "failed" / names[1] / "state").read_text() == "failed\n"  # with no listing first
    assert links(job) == {name: f"../tasks/{n}" for n, name in enumerate(names, 1)}


def test_failed_follows_the_job_and_stays_with_the_previous_run(mount):
    gate = Gate(mount)
    job = submit_list(mount, f"[ $PILOTFS_ITEM = early ] || {gate.wait}; [ -e mended ]",
                      ["early", "late"])
    other = submit_list(mount, "false", ["else"], name="other")
    until(lambda: list(links(job)) == ["early"], job.describe)
    gate.open()
    assert (job.wait(), other.wait()) == ("failed", "failed")
    assert [sorted(links(each)) for each in (job, other)] == [["early", "late"], ["else"]]
    (mount.work / "mended").touch()
    job.task(1).ctl("retry")
    job.task(1).done()
    assert list(links(job)) == ["late"] and not (job / "failed/early").exists()
    mount.run("job", "true")
    assert links(job) == {}
    assert (job / "previous/failed/late/state").read_text() == "failed\n"


def test_tasks_without_items_go_by_their_indexes(mount):
    job = mount.submit("job", "exit $((PILOTFS_INDEX % 20))", array="10-40:10")
    assert job.wait() == "failed"
    assert links(job) == {"10": "../tasks/10", "30": "../tasks/30"}
    assert not any((job / "failed" / name).exists() for name in ("20", "010", "11"))
    assert causes(job) == ["Failed: 2 tasks (10, 30) with exit code 10."]


@pytest.mark.heavy
def test_thousands_of_failures(mount):
    job = submit_list(mount, "false", [f"item{n}" for n in range(1500)])
    assert job.wait() == "failed"
    assert len(links(job)) == 1500
    assert causes(job) == \
        ["Failed: 1500 tasks (item0, item1, item2 and 1497 more) with exit code 1."]


@pytest.mark.parametrize("keys", [
    {"stderr": "logs/{item}.err"}, {"stderr": "all.err"},
    {"stdout": "{item}.log", "stderr": "{item}.log"}, {"stdout": "all.log", "stderr": "all.log"},
])
def test_output_that_goes_to_a_file_tells_causes_apart_too(mount, keys):
    (mount.work / "causes").write_text(CAUSES)
    job = submit_list(mount, "seq 999 >&2; . ./causes",
                      ["s17", "s13", "s27", "fine"], **keys)
    assert job.wait() == "failed"
    assert [re.sub(r"\d{3,}|(?<=line )\d+|(?<=')\d+", "N", line) for line in causes(job)] == [
        "Failed: 2 tasks (s17, s27) with exit code 1: ValueError: bad header in /data/s17.fq, "
        "line N",
        "Failed: 1 task (s13) with exit code 1: Error in load('N') : no reference for s13"]
    assert "its output file ends: ValueError" in job.task(3).why


def test_what_an_earlier_attempt_left_in_a_file_is_no_message(mount):
    job = mount.submit("job", "[ $PILOTFS_ATTEMPT = 2 ] || { echo error >&2; exit 75; }; false",
                       stderr="log", checkpoint="USR1@1m")
    assert (job.wait(), (mount.work / "log").read_text()) == ("failed", "error\n")
    assert "error" not in job.why
