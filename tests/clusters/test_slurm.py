"""Blocks on a real Slurm: their sizes, their scripts and their ends."""
import re

import pytest

from harness import until
from puppets import Gate

ABE = dict(nodeGranularity=10, workersPerNode=2, parallelism=0.1, highOverallocation=10,
           jobThrottle=2.55, initialScore=10000)
ABE_XML = """<pool handle="abe">
  <execution provider="coaster" jobmanager="local:slurm" url="none"/>
  <workdirectory>/scratch/{env.USER}</workdirectory>
""" + "".join(f'  <profile namespace="globus" key="{key}">{value}</profile>\n'
              for key, value in ABE.items()) + "</pool>\n"


def test_the_abe_row_from_sites_xml_is_one_job_of_10_nodes_and_22_minutes(slurm, slurm_mount):
    slurm_mount.shell('env -u USER cat >"$Q/sites/sites.xml"', input=ABE_XML)
    until(slurm_mount.site("abe").path.exists)
    assert "work_directory = /scratch/root" in slurm_mount.read("sites/abe.site")
    gate = Gate(slurm_mount)
    job = slurm_mount.submit("one", gate.wait, walltime="2m")
    assert until(lambda: slurm.squeue("%D %l")) == ["10 22:00"]

    until(lambda: len(slurm_mount.workers()) == 10, slurm_mount.describe)
    assert {worker.status["host"] for worker in slurm_mount.workers()} == \
        {f"n{node}" for node in range(1, 11)}
    job.until("running")
    until(lambda: "19 of 20 cpus are idle because nothing is queued" in
          " ".join(slurm_mount.read("status").split()), slurm_mount.describe)
    gate.open()
    job.done()
    assert len(slurm.submitted()) == 1


def test_2000_jobs_run_through_4_batch_jobs_which_end_when_idle(slurm, slurm_mount):
    slurm.set_partition("fast", "DOWN")  # so that the first block cannot do all the work
    slurm_mount.add_site("hpc", "slurm", max_blocks=4, idle_timeout="3s")
    slurm_mount.shell("""
        for i in $(seq 2000); do printf 'command = echo %s >>ran\nwalltime = 1m' $i >$i.job; done
        cp *.job "$Q/jobs"
    """)
    until(lambda: len(slurm.squeue()) == 4, slurm_mount.describe)
    slurm.set_partition("fast", "UP")
    assert slurm_mount.wait(240) == "done"
    assert sorted(map(int, (slurm_mount.work / "ran").read_text().split())) == [*range(1, 2001)]
    slurm.until_empty()
    assert len(slurm.submitted()) == 4
    assert {block.until("done", "failed", "cancelled").state
            for block in slurm_mount.blocks()} == {"done"}


def test_unmount_with_cancel_leaves_squeue_empty(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", max_blocks=4, node_granularity=4)
    job = slurm_mount.submit("work", "sleep 600", array="1-100", walltime="11m")
    until(lambda: job.status["tasks_running"] == 16, job.describe)
    assert sorted(slurm.squeue("%T")) == ["PENDING"] * 2 + ["RUNNING"] * 2
    slurm_mount.unmount("--cancel")
    assert slurm.squeue() == []


def test_a_plain_unmount_cancels_queued_blocks_and_lets_tasks_finish(slurm, slurm_mount):
    slurm.set_partition("long", "DOWN")
    slurm_mount.add_site("hpc", "slurm", **{"queue fast": {}, "queue long": {}})
    gate = Gate(slurm_mount)
    short = slurm_mount.submit("short", f"{gate.wait}; echo kept",
                               walltime="5m")
    slurm_mount.submit("long", "true", walltime="2h")
    short.until("running")
    until(lambda: sorted(slurm.squeue("%P %l")) == ["fast 10:00", "long 2:02:00"], slurm.squeue)

    slurm_mount.unmount()
    assert slurm.squeue("%P %T") == ["fast RUNNING"]
    gate.open()
    slurm.until_empty()
    slurm_mount.start()
    assert (short.done().stdout, short.status["attempts"]) == ("kept\n", 1)


def test_nothing_is_asked_past_the_limit_that_sinfo_gives(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm")
    too_long = slurm_mount.submit("too long", "true", walltime="2h")
    too_wide = slurm_mount.submit("too wide", "true", cpus=3)
    until(lambda: "needs 2h; site hpc allows 30m" in too_long.why, too_long.describe)
    assert "3 cpus" in too_wide.why
    assert slurm.submitted() == []

    slurm_mount.run("no walltime", "true")
    assert slurm.squeue("%l %D") == ["30:00 1"]


def test_the_script_is_what_slurm_got_and_follows_the_site(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", queue="long", account="chem", block_walltime="4h",
                         cpus_per_node=1, memory_per_node="300M", directives="--comment=mine",
                         setup="export FROM_SETUP=$SLURMD_NODENAME; echo set up")
    job = slurm_mount.run("job", "echo $FROM_SETUP", walltime="5m")
    [block], [worker] = slurm_mount.blocks(), slurm_mount.workers()
    assert slurm.squeue("%i %P %a %l %C %m %k") == \
        [f"{block.status['batch_id']} long chem 4:00:00 1 300M mine"]
    assert block.read("script") == \
        slurm.run("scontrol", "write", "batch_script", block.status["batch_id"], "-")
    until(lambda: "set up" in block.read("log"), lambda: block.read("log"))
    assert job.stdout.strip() == worker.status["host"]
    assert (worker.status["cpus"], worker.status["memory"]) == (1, 300 << 20)


def test_a_block_is_on_the_required_host_and_has_memory_for_all_its_cpus(slurm, slurm_mount):
    slurm_mount.add_site("hpc", "slurm", cpus_per_node=2)
    typo = slurm_mount.submit("typo", "true", require={"host": "n99"})
    slurm_mount.run("pinned", "true", array="1-2", memory="300M", require={"host": "n7"})
    assert slurm.squeue("%N %m") == ["n7 600M"]
    until(lambda: "Invalid node name" in typo.why, typo.describe)


def test_plan_shows_the_request_of_a_paused_site(slurm, slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm", queue="long")
    site.ctl("pause")
    slurm_mount.submit("job", "true", walltime="10m")
    until(lambda: ", 17 min" in site.read("plan"), lambda: site.read("plan"))
    site.ctl("resume")
    assert until(lambda: slurm.squeue("%D %l")) == ["1 17:00"]


def test_a_probe_reports_each_step(slurm, slurm_mount):
    site = slurm_mount.add_site("hpc", "slurm")
    site.ctl("probe")
    until(slurm_mount.blocks)[0].until("done")
    assert re.search("requested.*accepted.*started.*joined.*succeeded", site.why, re.S), site.why
    assert len(slurm.submitted()) == 1
    slurm.until_empty()


@pytest.mark.parametrize("name", ["""a b'c"$(touch pwned)%j`;#""", r"a\b%j"],
                         ids=["shell", "slash"])
def test_odd_paths_and_the_variables_of_an_outer_job_do_no_harm(slurm, new_mount, name):
    mount = new_mount(name)
    mount.extra_env = {**slurm.env, "SLURM_JOB_ID": "999999", "SLURM_NTASKS": "64",
                       "SLURM_MEM_PER_NODE": "1", "CUDA_VISIBLE_DEVICES": "0",
                       "SBATCH_PARTITION": "nosuch", "SQUEUE_STATES": "failed"}
    mount.start("--no-local").add_site("hpc", "slurm", queue="fast", node_granularity=2,
                                       setup="echo set up")
    mount.run("job", "true", nodes=2, memory="100M")
    assert [worker.status["gpus"] for worker in mount.workers()] == [0, 0]
    [block] = mount.blocks()
    until(lambda: block.read("log").count("set up") == 2, lambda: block.read("log"))
