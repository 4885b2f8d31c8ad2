"""A mount is upgraded under running tasks, to a build whose wire and records have more fields."""
import os
import re
import shutil
import subprocess

import pytest

from harness import REPOSITORY, WORKER, is_alive, until
from puppets import Gate, HandWorker, until_output

# File, a pattern for a place in it, and what to add after that place. The first five are all that
# a measured status field takes; it goes from worker to mount, and is stored. The next four are all
# that a job key takes. The rest go from mount to worker when it joins.
ADDITIONS = [
    ("include/pilotfs/life.h", r"struct usage \{[^}]*", "int64_t faults;"),
    ("include/schema/common.proto", r"message Usage \{[^}]*", "optional sint64 faults = 99;"),
    ("sched/base/life.c", r"void usage_add\([^}]*", "total->faults += more->faults;"),
    ("providers/worker/process_tree.c", r"void rusage_add\([^}]*",
     "outcome->usage.faults += usage->ru_minflt;"),
    ("fs/views/job.c", r'"max_rss".*\n',
     'fact_count(facts, "faults", work.usage ? work.usage->faults : UNKNOWN);'),
    ("include/pilotfs/spec.h", r"struct process_spec \{[^}]*", "int64_t nap_ms;"),
    ("sched/spec/job_keys.c", r'KEY\("grace".*\n', '{ KEY("nap", KEY_DURATION, process.nap_ms) },'),
    ("include/schema/wire.proto", r"message ProcessSpec \{[^}]*", "optional sint64 nap_ms = 99;"),
    ("providers/worker/process_tree.c", r"times_set\(tree, recipe\);",
     "usleep(recipe->process.nap_ms * 1000);"),
    ("include/pilotfs/wire.h", r"struct welcome \{[^}]*", "const char *motto;"),
    ("include/schema/wire.proto", r"message Welcome \{[^}]*", "optional string motto = 99;"),
    ("providers/link/hub.c", r"peer->shares_files = .*\n", 'answer.welcome.motto = "onward";'),
]


@pytest.fixture
def later_build(tmp_path):
    source = tmp_path / "later"
    for folder in ("fs", "sched", "providers", "include"):
        shutil.copytree(REPOSITORY / folder, source / folder)
    for name in ("Makefile", ".dist", ".ci", "tests"):
        (source / name).symlink_to(REPOSITORY / name)
    for name, place, addition in ADDITIONS:
        text, count = re.subn(place, rf"\g<0>{addition}\n", (source / name).read_text())
        assert count == 1, f"{name} has {count} of {place}"
        (source / name).write_text(text)
    # The settings of the make that runs these tests must not reach this one.
    made = subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "CFLAGS=-O0 -w"], cwd=source,
                          env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    return source / "build"


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_an_upgrade_restarts_no_task(bare_mount, later_build):
    mount = bare_mount
    as_later = ["sh", "-c", 'shift; exec "$0" "$@"', later_build / "pilotfs"]
    mount.add_site("here", cpus_per_node=1)
    mount.add_site("hand", "passive")
    leaver, staying, leaving = HandWorker(mount), Gate(mount, "stay"), Gate(mount, "leave")
    text = "echo {0} >>runs; echo before; {1}; echo after"
    running = mount.submit("running", text.format("running", staying.wait), site="here")
    spooled = mount.submit("spooled", text.format("spooled", leaving.wait), site="hand")
    until_output(running, "before\n")
    until_output(spooled, "before\n")
    old_worker = running.status["worker"]
    old_pid = next(each for each in mount.workers() if each.name == str(old_worker)).status["pid"]

    mount.unmount()
    leaving.open()
    assert leaver.exit_status() == 0 and "left 1 result" in leaver.log
    mount.start(prefix=as_later)
    until(lambda: "is older than this mount" in mount.errors, "the older worker to rejoin")
    fresh = mount.submit("fresh", "true", site="here", nap="200ms")
    staying.open()

    for job in (running, spooled):
        assert (job.done().stdout, job.status["attempts"]) == ("before\nafter\n", 1)
        assert job.status["faults"] == 0  # which the older workers do not measure
    assert sorted((mount.work / "runs").read_text().split()) == ["running", "spooled"]
    assert fresh.done().status["worker"] != old_worker
    until(lambda: not is_alive(old_pid), "the older worker to leave")
    faults = fresh.status["faults"]
    assert faults > 0
    assert fresh.status["elapsed"] >= 0.2

    mount.unmount()
    mount.start(prefix=as_later)
    assert fresh.status["faults"] == faults

    stale = mount.add_site("stale", worker=WORKER)
    mount.submit("stuck", "true", site="stale")
    assert "`worker` key" in stale.until("backoff").why
