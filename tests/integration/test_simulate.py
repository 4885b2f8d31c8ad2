"""`pilotfs simulate`: forecasts that can be worked out by hand, and one against a real mount."""
import json
import math
import os
import re
import statistics

import pytest

from harness import spec

ABE = dict(provider="slurm", nodeGranularity=10, workersPerNode=2, parallelism=0.1,
           highOverallocation=10, jobThrottle=2.55, initialScore=10000)


@pytest.fixture
def simulate(new_mount):
    """simulate(OPTION..., name_job=TEXT, name_site=TEXT) gives the finished process."""
    place = new_mount()

    def run(*options, **files):
        names = [".".join(name.rsplit("_", 1)) for name in files]
        for name, text in zip(names, files.values()):
            (place.work / name).write_text(text)
        return place.pilotfs("simulate", *options, *names, check=False, errors="replace")
    return run


@pytest.fixture
def forecast(simulate):
    def run(*options, status=0, **files):
        result = simulate("--json", *options, **files)
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)
    return run


def job(**keys):
    return spec("false", **keys)


def slurm(**keys):
    return spec(provider="slurm", **keys)


def shapes(found):
    return [(block["nodes"], block["walltime"] / 60) for block in found["blocks"]]


def test_one_task_waits_starts_runs_and_its_block_idles_out(forecast):
    found = forecast("--queue-wait", "20m", "--startup", "30s",
                     a_job=job(walltime="10m"),
                     hpc_site=slurm(parallelism=0, idle_timeout="2m", cpus_per_node=32))
    [block] = found["blocks"]
    assert shapes(found) == [(1, 52)]
    assert block["started"] - block["requested"] == 1200
    assert found["makespan"] == block["started"] + 30 + 600
    assert block["ended"] == found["makespan"] + 120
    assert found["node_hours"] == pytest.approx((30 + 600 + 120) / 3600)
    assert found["node_hours"] - found["idle_node_hours"] == pytest.approx(600 / 32 / 3600)


def test_the_text_gives_blocks_makespan_and_node_hours(simulate):
    text = simulate(a_job=job(walltime="2m"), abe_site=spec(**ABE, idle_timeout="2m")).stdout
    assert re.search(r"^ +1 abe +10 +20 +22m ", text, re.M), text
    assert "tasks:      1 of 1 done\n" in text
    assert "makespan:   3m10s\n" in text
    assert "node-hours: 0.69," in text
    assert "cpu-hours:  1.39 paid, 0.03 used (2%), 0.03 with plain sbatch\n" in text
    assert max(map(len, text.splitlines())) <= 80


def test_longer_blocks_can_be_made_to_wait_longer(forecast):
    [block] = forecast("--queue-wait", "0", "--wait-per-hour", "5m",
                       a_job=job(walltime="1m"), hpc_site=slurm(block_walltime="4h"))["blocks"]
    assert block["started"] - block["requested"] == 20 * 60


@pytest.mark.parametrize("options, seconds", [
    ((), 4 * 600),
    (("--task-time", "90s"), 4 * 90),
    (("--task-time", "25%"), 4 * 150),
    (("--task-time", "1s", "--task-time", "b*=1m"), 2 * 1 + 2 * 60),
    (("--cpus", "4"), 600),
])
def test_real_task_length_and_node_size(forecast, options, seconds):
    two = job(walltime="10m", array="1-2")
    found = forecast("--cpus", "1", *options, a_job=two, b_job=two)
    assert found["makespan"] - found["blocks"][0]["started"] == seconds


def test_a_range_of_lengths_is_even_and_the_same_each_time(forecast):
    def run():
        return forecast("--cpus", "1", "--task-time", "10s..30s", a_job=job(array="1-2000"))
    assert run()["makespan"] == pytest.approx(2000 * 20, rel=0.02)
    assert run() == run()


def test_lengths_can_have_a_long_tail(forecast):
    def lengths(*options):
        found = forecast("--attempts", *options, a_job=job(array="1-4000"))
        return [each["ended"] - each["started"] for each in found["attempts"]]
    drawn = lengths("--task-time", "100s~1")
    assert statistics.median(drawn) == pytest.approx(100, rel=0.06)
    assert statistics.stdev(map(math.log, drawn)) == pytest.approx(1, rel=0.04)
    assert sorted(lengths("--task-time", "100s~1..800s")) == \
        pytest.approx(sorted(min(each, 800) for each in drawn))
    assert sum(lengths("--task-time", "100s~1", "--seed", "1")) != pytest.approx(sum(drawn))


def test_waits_vary_from_block_to_block(forecast):
    found = forecast("--queue-wait", "10m..20m", a_job=job(walltime="5h", array="1-10"),
                     hpc_site=slurm(cpus_per_node=1))
    waits = {block["started"] - block["requested"] for block in found["blocks"]}
    assert len(waits) == 10 and 600 <= min(waits) and max(waits) <= 1200


@pytest.mark.parametrize("options, minutes", [((), 3 * 2), (("--whole-nodes",), 3 * 8)])
def test_a_wait_grows_with_the_cpus_that_are_taken(forecast, options, minutes):
    [block] = forecast("--queue-wait", "0", "--wait-per-node", "8m", *options,
                       a_job=job(walltime="1h", nodes=3, cpus=8),
                       hpc_site=slurm(cpus_per_node=8))["blocks"]
    assert block["started"] - block["requested"] == pytest.approx(minutes * 60)


def test_whole_nodes_are_paid_for_in_full_and_so_would_each_sbatch_be(forecast):
    found = forecast("--whole-nodes", "--startup", "0", a_job=job(walltime="1h", array="1-2"),
                     hpc_site=slurm(cpus_per_node=2, idle_timeout="36s"))
    assert [found[f"cpu_hours_{key}"] for key in ("paid", "used", "sbatch")] == \
        pytest.approx([32 * 1.01, 2, 64])


def test_nodes_that_are_given_back_are_not_paid_for(forecast):
    def paid(provider):
        found = forecast("--cpus", "1", "--startup", "0", "--task-time", "short=1h",
                         long_job=job(walltime="10h", priority=1),
                         short_job=job(walltime="10h", array="1-3"),
                         hpc_site=spec(provider=provider, max_blocks=1, max_nodes=4, parallelism=0))
        [block] = found["blocks"]
        assert block["cpus"] * (block["ended"] - block["started"]) / 3600 == \
            pytest.approx(found["cpu_hours_paid"])
        return block["nodes_given_back"], round(found["cpu_hours_paid"])
    assert (paid("slurm"), paid("pbs")) == ((3, 13), (0, 40))


def test_dependencies_nodes_gpus_and_command_lists(forecast):
    found = forecast("--queue-wait", "0", "--startup", "0", "--gpus", "2",
                     last_job=job(walltime="1m", nodes=3, after="train"),
                     train_job=job(walltime="5m", gpus=1, array="1-2", after="list"),
                     list_cmds="#PILOTFS walltime = 2m\ntrue\ntrue\n", hpc_site=slurm())
    assert found["tasks_done"] == 5
    assert 8 * 60 <= found["makespan"] < 9 * 60
    assert max(block["nodes"] for block in found["blocks"]) == 3


def test_a_task_that_outlasts_its_walltime_fails_after_its_retries(forecast):
    found = forecast("--task-time", "150%", a_job=job(walltime="1m", retries=2), status=1)
    assert (found["tasks_failed"], found["blocks"][0]["tasks_run"]) == (1, 3)
    assert "walltime" in found["unfinished"][0]["why"]


def test_a_blocks_end_cuts_short_a_task_without_a_walltime(forecast):
    found = forecast("--task-time", "40m", a_job=job(array="1-2"),
                     hpc_site=slurm(max_time="1h", cpus_per_node=1, max_blocks=1,
                                    default_walltime="5m", block_walltime="30m"), status=1)
    assert found["attempts_cut_short"] >= 2 and found["tasks_done"] == 0


@pytest.mark.parametrize("keys, site, words", [
    (dict(walltime="2h"), slurm(max_time="30m"), "30m"),
    (dict(after="absent"), slurm(), "absent"),
    (dict(hold="yes"), slurm(min_blocks=1), "held"),
    (dict(), spec(provider="passive"), "--join"),
    (dict(walltime="2h"), slurm(max_node_hours=1), "max_node_hours"),
])
def test_a_job_that_would_never_run_is_named_with_its_why(simulate, keys, site, words):
    result = simulate(stuck_job=job(**keys), hpc_site=site)
    assert result.returncode == 1
    assert words in result.stdout.partition("job stuck would not be done:")[2]


def test_blocks_that_always_fail_do_not_make_it_run_for_ever(forecast):
    found = forecast("--startup", "2h", "--queue-wait", "1d", a_job=job(walltime="1m"),
                     hpc_site=slurm(max_time="1h"), status=1)
    assert found["blocks"][0]["state"] == "failed" and found["tasks_done"] == 0


def test_each_site_is_accounted_for(forecast):
    found = forecast("--cpus", "2", a_job=job(walltime="10m", array="1-40"),
                     hpc_site=slurm(max_blocks=2), lab_site=spec(provider="ssh", hosts="a, b"))
    assert [site["blocks"] for site in found["sites"]] == [2, 2]
    assert sum(site["tasks_run"] for site in found["sites"]) == 40
    assert sum(site["node_hours"] for site in found["sites"]) == pytest.approx(found["node_hours"])


def test_names_stay_text_in_json(forecast):
    names = ['a"b\n', os.fsdecode(b"caf\xe9")]
    found = forecast(**{f"{name}_job": job(hold="yes") for name in names}, status=1)
    assert [job["name"] for job in found["unfinished"]] == ['a"b\n', "caf\\xe9"]


@pytest.mark.parametrize("options, files, status, words", [
    (("--queue-wait", "5"), {}, 2, "--queue-wait: \"5\" needs a unit"),
    (("--startup", "99d"), {}, 2, "--startup: the most is 30d"),
    (("--task-time", "nan%"), {}, 2, "is not a share"),
    (("--task-time", "1m.."), {}, 2, "is not a duration"),
    (("--task-time", "1m~0"), {}, 2, "'0' is not a sigma above 0"),
    (("--queue-wait", "10%"), {}, 2, "a wait cannot be a share"),
    (("--queue-wait", "1m..99d"), {}, 2, "--queue-wait: the most is 30d"),
    (("--task-time", "typo*=1m"), {}, 1, "no job's name matches 'typo*'"),
    (("--cpus", "0"), {}, 2, "--cpus: '0' is not a number from 1"),
    (("missing.job",), {}, 1, "missing.job: No such file"),
    ((), dict(b_job="command = x\ncpu = 1\n"), 1, "b.job:2: "),
    ((), dict(a_cmds="true\n"), 1, "there is already a job named a"),
])
def test_bad_input_is_named(simulate, options, files, status, words):
    result = simulate(*options, a_job=job(), **files)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr


def test_it_needs_a_job(simulate):
    assert "there is no job" in simulate(hpc_site=slurm()).stderr


def test_it_foresees_the_block_that_a_mount_requests(forecast, bare_mount):
    keys = dict(cpus_per_node=2, max_time="3h")
    [foreseen] = forecast(a_job=job(walltime="7m"),
                          here_site=spec(provider="local", **keys))["blocks"]
    bare_mount.add_site("here", **keys)
    bare_mount.run("a", "true", walltime="7m")
    [real] = [block.status for block in bare_mount.blocks()]
    assert [real[key] for key in ("nodes", "cpus", "walltime")] == \
        [foreseen[key] for key in ("nodes", "cpus", "walltime")]


@pytest.mark.heavy
def test_a_million_tasks_on_a_hundred_thousand_cpus(forecast):
    found = forecast("--cpus", "100", "--task-time", "50%..100%",
                     a_job=job(walltime="10m", array="1-1000000"),
                     hpc_site=slurm(max_blocks=20, max_nodes=50))
    assert found["tasks_done"] == 1_000_000
    assert [block["nodes"] for block in found["blocks"]] == [50] * 20
    # A block's cpus are its mean, and some nodes go back before the last task ends.
    assert 99_000 < sum(block["cpus"] for block in found["blocks"]) <= 100_000
    assert found["makespan"] < 1.25 * 10 * 450
