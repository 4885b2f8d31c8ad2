"""A batch system or a pilot that goes wrong: `why` says so, and no job or block is lost."""
import os

import pytest

from harness import until
from workloads import until_why


def until_more_calls(toy, command, more):
    enough = toy.calls(command) + more
    until(lambda: toy.calls(command) >= enough, f"{more} more calls of {command}")


@pytest.mark.parametrize("fault, words", [
    ("echo 'error: out of credit' >&2; exit 3", "exit code 3: error: out of credit"),
    ("echo 'Segmentation fault (core dumped)'; exit", "Segmentation fault (core dumped)"),
    ("exit 0", "printed nothing"),
    ("exec no-such-tool", "no-such-tool: not found (commands are looked for on the PATH"),
], ids=["refusal", "nonsense", "silence", "missing"])
def test_a_failed_submission_is_quoted_and_the_site_backs_off(bare_mount, toy, fault, words):
    toy.spoil("submit", fault)
    site = toy.add_site(bare_mount)
    job = bare_mount.submit("job", "true")
    site.until("backoff")
    for folder in (job, site, bare_mount.blocks()[0]):
        assert words in folder.why
    assert site.status["score"] < 0

    toy.mend("submit")
    site.ctl("resume")
    assert job.done().status["attempts"] == 1
    assert len(toy.submissions) == 1


def test_much_work_for_a_site_that_refuses_makes_no_storm(bare_mount, toy):
    toy.spoil("submit", "echo 'error: out of credit' >&2; exit 1")
    site = toy.add_site(bare_mount, max_blocks=20)
    bare_mount.submit("many", "true", array="1-1000")
    site.until("backoff")
    until(lambda: all(block.state != "submitting" for block in bare_mount.blocks()))
    assert toy.calls("submit") <= 2


def test_a_limit_on_submissions_is_backed_off_from_while_older_blocks_work(bare_mount, toy):
    toy.spoil("submit", "[ ! -e 1.job ] || { echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }")
    site = toy.add_site(bare_mount)
    job = bare_mount.submit("many", "sleep 0.1", array="1-10000")
    until(lambda: job.status["tasks_done"] and toy.calls("submit") >= 3, site.describe)
    until(lambda: "backoff for=10s" in site.read("events"), lambda: site.read("events"))
    assert "QOSMaxSubmitJobPerUserLimit" in site.why


@pytest.mark.parametrize("fault, words", [
    ("echo 'cannot reach the server' >&2; exit 1", "cannot reach the server"),
    ("echo '<html>Bad gateway</html>'; exit", "<html>Bad gateway</html>"),
    (r"printf '\0\033[2J\377'; exit", "cannot be read"),
], ids=["failure", "nonsense", "binary"])
def test_a_bad_poll_changes_no_block(bare_mount, toy, fault, words):
    toy.close_queue()
    site = toy.add_site(bare_mount)
    job = bare_mount.submit("job", "true")
    until_why(job, "the machine is full")

    toy.spoil("poll", fault)
    until_why(site, words)
    until_more_calls(toy, "poll", 3)
    assert [block.state for block in bare_mount.blocks()] == ["queued"]
    assert "\033" not in site.why

    toy.mend("poll")
    until(lambda: words not in site.why, site.describe)
    assert len(toy.submissions) == 1


def test_a_hung_command_stalls_nothing(bare_mount, toy):
    toy.hang("poll")
    site = toy.add_site(bare_mount)
    bare_mount.run("first", "true")
    until_why(site, "poll command has not answered")
    assert "first" in os.listdir(bare_mount.jobs)
    bare_mount.run("second", "true")
    assert (toy.calls("poll"), len(toy.submissions)) == (1, 1)


def test_a_cancel_is_repeated_until_the_job_is_gone(bare_mount, toy):
    toy.close_queue()
    toy.spoil("cancel", "echo 'try later' >&2; exit 1")
    site = toy.add_site(bare_mount, max_blocks=1)
    bare_mount.submit("job", "true")
    until(lambda: toy.waiting)
    bare_mount.blocks()[0].ctl("cancel")
    until_more_calls(toy, "cancel", 3)
    until_why(site, "try later")
    assert toy.waiting == ["1"]

    toy.mend("cancel")
    until(lambda: toy.waiting == ["2"], lambda: f"another block in place of {toy.waiting}")


@pytest.mark.parametrize("setup, words", [
    ("echo 'module gcc/99 is unknown' >&2; false", "module gcc/99 is unknown"),
    ("if true; then", "syntax error"),
    ("pilotfs_worker=/no/such/pilotfs-worker", "/no/such/pilotfs-worker: No such file"),
], ids=["fails", "syntax", "no-worker"])
def test_a_pilot_that_cannot_start_is_quoted(bare_mount, toy, setup, words):
    site = toy.add_site(bare_mount, setup=setup)
    job = bare_mount.submit("job", "true")
    site.until("backoff")
    assert words in job.why
    assert words in bare_mount.blocks()[0].read("log")

    toy.add_site(bare_mount, setup="export FROM_SETUP=yes")
    assert job.done().status["attempts"] == 1


def test_a_block_that_runs_without_a_worker_has_its_log_quoted(bare_mount, toy):
    toy.add_site(bare_mount, setup=f"echo loading; until [ -e {toy.folder}/go ]; do sleep .1; done")
    job = bare_mount.submit("job", "true")
    until_why(job, "loading")
    (toy.folder / "go").touch()
    job.done()
    assert "loading" not in bare_mount.blocks()[0].why


def test_a_setup_so_slow_that_no_task_fits_is_allowed_more_time(bare_mount, toy):
    site = toy.add_site(bare_mount, setup="sleep 1.1", overallocation=1, reserve="1s",
                        startup_time="1s")
    job = bare_mount.submit("job", "true", walltime="47s")  # with start-up and grace, a minute
    until(bare_mount.blocks)[0].until("failed")
    assert "to start, which left" in job.why
    site.ctl("resume")
    assert job.done().status["attempts"] == 1
    assert [block.status["walltime"] for block in bare_mount.blocks()] == [60, 120]


@pytest.mark.parametrize("stage", ["before it is made", "after it is made"])
def test_a_submission_that_a_crash_cuts_off_is_not_repeated(bare_mount, toy, stage):
    wait = "while [ -e submit.fault ]; do sleep 0.05; done"
    toy.spoil("submit", wait if "before" in stage else f"trap '{wait}' EXIT")
    toy.add_site(bare_mount)
    job = bare_mount.submit("job", "true")
    until(lambda: toy.calls("submit"))
    bare_mount.kill()
    bare_mount.start()
    toy.mend("submit")

    job.done()
    [block] = bare_mount.blocks()
    until(lambda: block.status["batch_id"] == "1", block.describe)
    assert toy.calls("submit") == 1


def test_a_block_that_vanished_while_no_mount_ran_is_replaced(bare_mount, toy):
    toy.close_queue()
    toy.add_site(bare_mount, poll_interval="1h")
    job = bare_mount.submit("job", "true")
    block = until(bare_mount.blocks)[0].until("queued")
    bare_mount.kill()
    (toy.folder / "1.job").unlink()
    (toy.folder / "closed").unlink()

    bare_mount.start()
    block.until("failed")
    bare_mount.site("toy").ctl("resume")
    job.done()


def test_a_cancel_that_a_crash_cuts_off_is_finished_by_the_next_mount(bare_mount, toy):
    toy.close_queue()
    toy.spoil("cancel", "exit 1")
    site = toy.add_site(bare_mount)
    bare_mount.submit("job", "true")
    until(lambda: toy.waiting)
    site.ctl("pause")
    until(lambda: toy.calls("cancel"))
    bare_mount.kill()

    bare_mount.start()
    until_more_calls(toy, "cancel", 2)
    toy.mend("cancel")
    until(lambda: not toy.waiting, "the job to be cancelled")
