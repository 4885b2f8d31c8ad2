"""Where and in what order tasks start: priority, constraints, preemption and reservations."""
from harness import until
from puppets import Gate
from workloads import column, until_running, until_why


def test_priority_then_length_then_age_decide_the_order(bare_mount):
    for name, keys in [("old", {"walltime": "1m"}), ("young", {"walltime": "1m"}),
                       ("low", {"priority": -1, "walltime": "9h"}), ("long", {"walltime": "1h"}),
                       ("high", {"priority": 1, "walltime": "1m"}), ("raised", {})]:
        bare_mount.submit(name, "echo $PILOTFS_JOB >>order", **keys)
    bare_mount.job("raised").ctl("priority 2")
    bare_mount.add_site("here", cpus_per_node=1)
    assert bare_mount.wait() == "done"
    assert (bare_mount.work / "order").read_text().split() == \
        ["raised", "high", "long", "old", "young", "low"]


def test_site_queue_and_require_choose_the_worker(bare_mount):
    bare_mount.add_site("a", cpus_per_node=2, attributes={"rack": "r1"})
    bare_mount.add_site("b", cpus_per_node=2, queue="night", attributes={"rack": "r2", "ssd": "y"})
    cases = [({"site": "a"}, "a"), ({"site": "nowhere, b"}, "b"), ({"queue": "night"}, "b"),
             ({"require": {"rack": "r1, r7"}}, "a"), ({"require": {"rack": "!r1"}}, "b"),
             ({"require": {"ssd": "!y"}}, "a"), ({"require": {"site": "b", "host": "!n7"}}, "b")]
    jobs = [(bare_mount.submit(f"j{number}", "echo $PILOTFS_SITE", array="1-4", **keys), site)
            for number, (keys, site) in enumerate(cases)]
    for job, site in jobs:
        assert job.done().stdout.split() == [site] * 4, job


def test_limit_caps_a_job_for_each_value_of_an_attribute(bare_mount):
    gate = Gate(bare_mount)
    for site, rack in ("a", "r1"), ("b", "r1"), ("c", "r2"):
        bare_mount.add_site(site, cpus_per_node=4, min_blocks=1, attributes={"rack": rack})
    until(lambda: len(bare_mount.workers()) == 3, "a worker on each site")
    jobs = [bare_mount.submit(name, gate.wait, array="1-6", limit={"rack": 2}) for name in "jk"]
    for job in jobs:
        until_running(job, 4)
        sites = [job.task(index).status["site"] for index in range(1, 5)]
        assert sites.count("c") == 2
    until_why(jobs[0].task(5), "[limit] of 2 running tasks a rack; worker")
    gate.open()
    assert bare_mount.wait() == "done"


def fill(mount, gate, count, **keys):
    """Fills a worker with tasks that note each SIGTERM."""
    job = mount.submit("filler", f"trap 'echo >>evicted; exit 1' TERM; echo >>up; {gate.wait}",
                       array=f"1-{count}", **keys)
    (mount.work / "up").touch()
    until(lambda: (mount.work / "up").read_text() == "\n" * count, job.describe)
    return job


def test_just_enough(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4, preempt_after="0s")
    gate = Gate(bare_mount)
    filler = fill(bare_mount, gate, 4, preemptible="yes")
    bare_mount.run("urgent", "true", cpus=2, priority=1)
    until_running(filler, 4)
    gate.open()
    assert filler.done().status["preemptions"] == 2
    assert sorted(column(filler, "attempts")) == ["1", "1", "2", "2"]
    assert (bare_mount.work / "evicted").read_text() == "\n\n"


def test_no_pointless_eviction(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2, preempt_after="0s", attributes={"rack": "r1"})
    gate = Gate(bare_mount)
    filler = fill(bare_mount, gate, 2, preemptible="yes")
    elsewhere = bare_mount.submit("elsewhere", "true", priority=9, require={"rack": "r2"})
    too_wide = bare_mount.submit("too-wide", "true", priority=9, cpus=3)
    bare_mount.submit("equal", "true")
    # This one does evict, so the others, which are tried first, have had their chance.
    bare_mount.run("witness", "true", priority=1)
    assert filler.status["preemptions"] == 1
    assert "requires rack = r2; site here has rack = r1" in elsewhere.why
    assert elsewhere.state == too_wide.state == "queued"
    gate.open()
    assert filler.done().status["preemptions"] == 1


def test_only_preemptible_tasks_are_evicted_and_the_lowest_first(bare_mount):
    bare_mount.add_site("here", cpus_per_node=3, preempt_after="0s")
    gate = Gate(bare_mount)
    kinds = [("safe", -9, "no"), ("low", -2, "yes"), ("mid", -1, "yes")]
    jobs = [bare_mount.submit(name, gate.wait, priority=priority, preemptible=flag).until("running")
            for name, priority, flag in kinds]
    bare_mount.run("urgent", "true")
    gate.open()
    assert [job.done().status["preemptions"] for job in jobs] == [0, 1, 0]


def test_an_evicted_task_has_its_grace_and_both_say_what_happens(bare_mount):
    bare_mount.add_site("here", cpus_per_node=1, preempt_after="0s")
    gate = Gate(bare_mount)
    command = f"trap '' TERM; touch up; {gate.wait}; [ $PILOTFS_ATTEMPT = 2 ]"
    slow = bare_mount.submit("slow", command, preemptible="yes", grace="1h")
    until((bare_mount.work / "up").exists, slow.describe)
    urgent = bare_mount.submit("urgent", "true", priority=1)
    until_why(urgent, "being evicted from worker")
    assert "a task of higher priority needs its room" in slow.why
    gate.open()
    assert urgent.done().status["started"] < slow.done().status["ended"]


def test_no_starving(bare_mount):
    bare_mount.add_site("here", cpus_per_node=4, preempt_after="0s")
    narrow = bare_mount.submit("narrow", "sleep 0.0$((PILOTFS_INDEX % 7))", array="1-1000000")
    until_running(narrow, 4)
    bare_mount.run("wide", "true", cpus=4)
    assert " reserved " in bare_mount.workers()[0].read("events")
    assert narrow.status["preemptions"] == 0
    done = narrow.status["tasks_done"]
    until(lambda: narrow.status["tasks_done"] > done, "the narrow tasks to go on")


def test_short_tasks_backfill_a_reservation_and_long_ones_wait(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2, preempt_after="0s")
    gate = Gate(bare_mount)
    bare_mount.submit("first", gate.wait, walltime="1h").until("running")
    wide = bare_mount.submit("wide", "echo wide >>order", cpus=2, walltime="5h")
    long = bare_mount.submit("long", "echo long >>order", walltime="2h")
    until_why(long, "would delay job wide")
    assert "is reserved for it" in wide.why
    bare_mount.run("short", "echo short >>order", walltime="10m")
    gate.open()
    assert bare_mount.wait() == "done"
    assert (bare_mount.work / "order").read_text().split() == ["short", "wide", "long"]
