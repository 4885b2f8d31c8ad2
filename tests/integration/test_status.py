"""status, status.json, exit, env and events: their keys, their values, and text that stays text."""
import json
import os
import re
from datetime import datetime

import pytest

from harness import Folder, is_alive, until

# Scripts depend on these names.
KEYS = {
    "job": "name state reason submitted started ended exit attempts preemptions cwd site block "
           "worker host cpu_time max_rss tasks tasks_done tasks_failed tasks_running",
    "worker": "id state site block host pid cpus cpus_free memory gpus time_left tasks_run wakeups",
    "block": "id state site queue batch_id nodes cpus walltime time_left",
    "site": "name state provider score task_limit blocks workers tasks_running",
}
AWKWARD = "a \"b\" \\n <i>&'\t\x1b[31m é 名"


def lines_of(folder):
    """`status` as a dict. Every line must be a key and a value."""
    return dict(re.fullmatch(r"(\w+) = ?(.*)", line).groups()
                for line in folder.read("status").split("\n")[:-1])


def unescaped(mount, text):
    return mount.command(["printf", "%b", text]).stdout


def assert_has(status, **expected):
    assert {key: status[key] for key in expected} == expected


def test_both_forms_have_the_fixed_keys(mount):
    job = mount.run("job", "true")
    for kind, folder in (("job", job), ("job", job.task(1)), ("worker", mount.workers()[0]),
                         ("block", mount.blocks()[0]), ("site", mount.site("local"))):
        assert set(KEYS[kind].split()) <= set(folder.status)
        assert list(lines_of(folder)) == list(folder.status)
    for key in ("pid", "jobs", "tasks", "workers", "blocks"):
        assert key in mount.status
        assert re.search(rf"^{key} = \d", mount.read("status"), re.M)


def test_a_job_from_held_to_failed(bare_mount):
    mount = bare_mount
    site = mount.add_site("box", cpus_per_node=3, memory_per_node="2G", block_walltime="1h")
    os.mkfifo(mount.work / "gate")
    job = mount.submit("job", "cat gate; exit 7", hold="yes", cpus=2, memory="512M", walltime="5m")
    assert_has(job.status, state="held", started=None, ended=None, exit=None, reason=None,
               host=None, cpu_time=None, attempts=0, walltime=300, memory=512 << 20,
               cwd=str(mount.work))
    assert_has(lines_of(job), started="", walltime="5m", memory="512M")
    assert job.read("exit") == ""

    job.ctl("release")
    job.until("running")
    [worker], [block] = mount.workers(), mount.blocks()
    place = {"site": "box", "block": int(block.name), "worker": int(worker.name),
             "host": worker.status["host"]}
    assert_has(job.status, tasks_running=1, attempts=1, ended=None, exit=None, **place)
    assert_has(worker.status, state="busy", cpus=3, cpus_free=1, memory=2 << 30,
               memory_free=1536 << 20, tasks_running=1, tasks_run=0)
    assert is_alive(worker.status["pid"])
    assert_has(block.status, state="running", nodes=1, cpus=3, walltime=3600, workers=1)
    assert 3000 < block.status["time_left"] <= 3600
    assert_has(site.status, blocks=1, workers=1, cpus=3, cpus_busy=2, task_limit=None)
    assert_has(mount.status, cpus=3, cpus_busy=2)

    (mount.work / "gate").write_text("")
    assert job.wait() == "failed"
    for folder in (job, job.task(1)):
        status = folder.status
        assert_has(status, reason="exit", exit=7, tasks_failed=1, tasks_running=0, **place)
        times = [datetime.fromisoformat(status[key]) for key in ("submitted", "started", "ended")]
        assert times == sorted(times)
        assert status["max_rss"] > 0
        assert folder.read("exit") == "7\n"
    assert_has(worker.status, state="idle", cpus_free=3, tasks_run=1)
    assert_has(mount.status["jobs"], failed=1, running=0)


def test_an_array_speaks_of_its_first_failure(mount):
    job = mount.submit("job", "exit $((PILOTFS_INDEX < 20 ? 0 : PILOTFS_INDEX))", array="10-40:10")
    assert job.wait() == "failed"
    assert_has(job.status, exit=20, reason="exit", tasks=4, tasks_done=1, tasks_failed=3)
    assert [job.task(index).read("exit") for index in (10, 30)] == ["0\n", "30\n"]
    assert "task 20" in job.why


def test_an_array_that_is_cancelled_after_a_failure(mount):
    job = mount.submit("job", "[ $PILOTFS_INDEX = 1 ] && exit 9; sleep 300", array="1-2")
    job.task(1).until("failed")
    job.ctl("cancel")
    assert job.wait() == "cancelled"
    assert_has(job.status, reason="user", exit=9)


def test_a_job_that_never_ran_does_not_exit_0(bare_mount):
    cancelled = bare_mount.submit("cancelled", "true")
    cancelled.ctl("cancel")
    bare_mount.shell("echo nonsense > $Q/jobs/invalid.job")
    for job in (cancelled, bare_mount.job("invalid")):
        assert job.wait() == job.name
        for folder in (job, job.task(1)):
            assert folder.read("exit") == "1\n"
            assert_has(folder.status, exit=1, started=None, elapsed=None)


def test_each_attempt_keeps_its_own_facts(mount):
    job = mount.run("job", "echo try $PILOTFS_ATTEMPT; exit $((2 - PILOTFS_ATTEMPT))", retries=1)
    first, second = (Folder(job / f"tasks/1/attempts/{number}") for number in (1, 2))
    assert_has(lines_of(first), attempt="1", state="failed", exit="1", reason="exit")
    assert_has(lines_of(second), attempt="2", state="done", exit="0", reason="")
    assert (first.stdout, second.stdout, job.stdout) == ("try 1\n", "try 2\n", "try 2\n")


def test_previous_is_the_last_real_run(mount):
    mount.run("job", "echo first")
    mount.shell("echo nonsense > $Q/jobs/job.job")
    assert mount.job("job").wait() == "invalid"
    mount.submit("job", "echo held", hold="yes").until("held")
    job = mount.run("job", "echo second")
    assert (job.read("previous/stdout"), job.stdout) == ("first\n", "second\n")


def test_env_is_what_the_job_inherits_and_sets(bare_mount):
    bare_mount.extra_env = {"KEPT": "two\nlines", "REPLACED": "old"}
    bare_mount.shell("printf 'command = true\\n[env]\\nREPLACED = new\\n' > $Q/jobs/job.job")
    lines = bare_mount.job("job").read("env").splitlines()
    assert [line for line in lines if line.startswith(("KEPT=", "REPLACED="))] == \
        ["KEPT=two\\nlines", "REPLACED=new"]
    alone = bare_mount.submit("alone", "true", inherit_env="no", env={"A": "1"})
    assert alone.read("env") == "A=1\n"


def test_awkward_text_stays_text(mount):
    (mount.work / "items").write_text(f"{AWKWARD}\n")
    job = mount.run(AWKWARD.replace("\t\x1b", ""), "true", each_line="items")
    assert_has(job.task(1).status, name=job.name, item=AWKWARD)
    task = lines_of(job.task(1))
    assert (unescaped(mount, task["name"]), unescaped(mount, task["item"])) == (job.name, AWKWARD)

    header, row = (line.split("\t") for line in job.read("tasks.tsv").splitlines())
    assert unescaped(mount, dict(zip(header, row, strict=True))["item"]) == AWKWARD

    events = [line.split(" ") for line in job.read("events").splitlines()]
    assert {(kind, unescaped(mount, name)) for _, kind, name, *_ in events} == \
        {("job", job.name), ("task", f"{job.name}/1")}


def test_bytes_that_are_not_utf8_leave_every_view_utf8(mount):
    (mount.work / "items").write_bytes(b"caf\xe9\n")
    job = mount.submit(os.fsdecode(b"caf\xe9"), r"printf 'caf\xe9' >&2; false", each_line="items")
    assert job.wait() == "failed"
    assert_has(json.loads((job / "tasks/1/status.json").read_bytes()),
               name="caf\\xe9", item="caf\\xe9")
    for path in (job / "status", job / "tasks.tsv", job / "why", mount / "status",
                 mount / "report.html"):
        assert "caf\\xe9" in path.read_bytes().decode()


def test_a_reader_keeps_its_place_when_old_lines_are_dropped(bare_mount):
    names = [f"{number:0200}.txt" for number in range(1500)]
    with open(bare_mount / "errors", "rb", buffering=0) as errors:
        followed = b""
        for start in range(0, len(names), 100):
            for name in names[start:start + 100]:
                with pytest.raises(OSError):
                    (bare_mount.jobs / name).touch()
            followed += errors.read()
    assert names[0] not in bare_mount.errors
    assert [line.split()[1] for line in followed.decode().splitlines()] == \
        [f"jobs/{name}:" for name in names]


def test_the_root_wait_tells_done_failed_and_stuck_apart(mount):
    assert mount.wait() == "done"
    mount.submit("good", "true")
    assert mount.wait() == "done"
    mount.submit("bad", "false")
    assert mount.wait() == "failed"
    for keys in ({"hold": "yes"}, {"after": "absent"}, {"cpus": 4096}, {"site": "absent"}):
        job = mount.submit("stuck", "true", **keys)
        assert mount.wait() == "stuck", keys
        job.ctl("cancel")
    mount.site("local").ctl("pause")
    job = mount.submit("stuck", "true")
    assert mount.wait() == "stuck"
    mount.site("local").ctl("resume")
    assert (mount.wait(), job.state) == ("failed", "done")


def test_the_root_wait_is_stuck_once_the_budget_is_spent(bare_mount):
    bare_mount.add_site("box", block_walltime="1h", max_node_hours=0.5)
    bare_mount.submit("job", "true", walltime="40m")
    assert bare_mount.wait() == "stuck"


def test_node_hours_outlast_their_block(bare_mount):
    site = bare_mount.add_site("box", cpus_per_node=4, idle_timeout="100ms")
    job = bare_mount.run("job", "sleep 0.2")
    block = bare_mount.blocks()[0].until("done")
    until(lambda: site.status["blocks"] == 0)
    started, ended = (datetime.fromisoformat(block.status[key]) for key in ("started", "ended"))
    held, idle = (site.status[key] * 3600 for key in ("node_hours", "idle_node_hours"))
    assert abs(held - (ended - started).total_seconds()) < 0.01
    assert abs(held - idle - job.task(1).status["elapsed"] / 4) < 0.01
