"""What a task uses and may use: cpu time, memory, GPUs and named resources."""
import os

import pytest

from harness import until
from puppets import Gate, HandWorker, hog, python, variables

MIB = 1 << 20


def test_cpu_time_is_that_of_the_whole_tree(mount):
    (mount.work / "spin.py").write_text("import time\nwhile time.process_time() < 0.15: pass\n")
    spin = python("import spin")
    busy = mount.run("busy", f"{spin}; (setsid {spin} &) | cat")
    assert 0.3 <= busy.status["cpu_time"] < 1
    idle = mount.run("idle", "sleep 0.2")
    assert idle.status["cpu_time"] < 0.1 < idle.status["elapsed"]


def test_peak_memory_is_each_tasks_own(bare_mount):
    bare_mount.add_site("here", cpus_per_node=1)
    assert 64 * MIB < bare_mount.run("big", hog(64, "pass")).status["max_rss"] < 100 * MIB
    assert 0 < bare_mount.run("small", "true").status["max_rss"] < 32 * MIB


@pytest.mark.parametrize("command", [hog(80), f"{hog(30)} & setsid {hog(30)} & wait"],
                         ids=["alone", "together"])
def test_a_task_that_outgrows_its_memory_is_killed(mount, command):
    job = mount.submit("j", command, memory="50M")
    assert (job.wait(), job.status["reason"], job.status["exit"]) == ("failed", "memory", 137)
    assert job.status["max_rss"] > 50 * MIB
    assert "its job allows 50M" in job.why
    assert mount.run("next", "true").status["worker"] == job.status["worker"]


def test_shared_pages_and_mapped_files_do_not_count_against_memory(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2, max_blocks=1)
    (mount.work / "data").write_bytes(bytes(80 * MIB))
    job = mount.submit("j", hog(
        30, "import mmap; file = open('data'); "
        "view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); view.find(b'x'); "
        "os.fork(); os.fork(); view.find(b'x'); os.write(1, b'+'); time.sleep(600)"), memory="70M")
    until(lambda: job.stdout == "++++" or job.state == "failed", job.describe)
    # One sample covers all the tasks of a worker, so this one's death shows that there was one.
    witness = mount.submit("witness", hog(30), memory="10M")
    assert (witness.wait(), witness.status["reason"]) == ("failed", "memory")
    assert job.state == "running", job.describe()
    job.ctl("cancel")
    assert (job.wait(), job.status["worker"]) == ("cancelled", witness.status["worker"])


def test_more_memory_and_a_retry_finish_the_job(mount):
    job = mount.submit("j", hog(80, "time.sleep(600 * (os.environ['PILOTFS_ATTEMPT'] == '1'))"),
                       memory="50M")
    assert job.wait() == "failed"
    job.ctl("set memory 200M")
    job.ctl("retry")
    job.done()


def running_together(mount, count, **keys):
    """Submits more tasks than fit. Gives what each of the first wave printed."""
    gate = Gate(mount)
    job = mount.submit("wave", f"echo $CUDA_VISIBLE_DEVICES/$ROCR_VISIBLE_DEVICES; {gate.wait}",
                       array=f"1-{count + 2}", **keys)
    until(lambda: job.status["tasks_running"] >= count, job.describe)
    said = [until(lambda: job.task(index).stdout) for index in range(1, count + 1)]
    # This goes through the queue after them, so by its end any that could start has.
    mount.run("after", "true", priority=-1, memory=0)
    assert job.status["tasks_running"] == count
    gate.open()
    job.done()
    return sorted(text.strip() for text in said)


@pytest.mark.parametrize("site, job, fit", [
    ({"cpus_per_node": 7}, {"cpus": 3}, 2),
    ({"cpus_per_node": 8, "memory_per_node": "1G"}, {"memory": "300M"}, 3),
    ({"cpus_per_node": 8, "resources": {"disks": 5}}, {"resources": {"disks": 2}}, 2),
], ids=["cpus", "memory", "named"])
def test_as_many_run_together_as_fit(bare_mount, site, job, fit):
    bare_mount.add_site("here", **site)
    gate = Gate(bare_mount)
    # Each task counts those that run beside it, so the mount's own figures are not trusted.
    (bare_mount.work / "running").mkdir()
    wave = bare_mount.submit(
        "wave", f"touch running/$$; ls running | wc -l >>counts; {gate.wait}; rm running/$$",
        array=f"1-{fit + 2}", **job)
    counts = bare_mount.work / "counts"
    counts.touch()
    until(lambda: len(counts.read_text().split()) >= fit, wave.describe)
    bare_mount.run("after", "true", priority=-1, memory=0)
    assert wave.status["tasks_running"] == fit
    gate.open()
    wave.done()
    seen = [int(count) for count in counts.read_text().split()]
    assert (len(seen), max(seen)) == (fit + 2, fit)


def test_granted_gpus_are_never_shared(bare_mount):
    bare_mount.add_site("hand", "passive")
    worker = HandWorker(bare_mount, "--cpus", "8", env={"CUDA_VISIBLE_DEVICES": "5,GPU-ab12,7,2,3"})
    assert worker.joined().status["gpus"] == 5
    assert running_together(bare_mount, 2, gpus=2) == ["5,GPU-ab12/5,GPU-ab12", "7,2/7,2"]
    assert variables(bare_mount.run("none", "env -0"))["CUDA_VISIBLE_DEVICES"] == ""


def test_gpus_that_a_site_declares_go_by_position(bare_mount):
    bare_mount.add_site("here", cpus_per_node=8, gpus_per_node=3,
                        setup="unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES")
    assert running_together(bare_mount, 3, gpus=1, site="here") == ["0/0", "1/1", "2/2"]


GRANTS = {
    "slurm": ({"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "3", "SLURM_MEM_PER_CPU": "100",
               "SLURM_JOB_GPUS": "2,3"}, 3, 300, 2),
    "slurm-no-gpu": ({"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "5", "SLURM_MEM_PER_NODE": "200",
                      "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, 5, 200, 0),
    "pbs": ({"PBS_JOBID": "9.x", "NCPUS": "6", "PBS_NODEFILE": "/dev/null"}, 6, None, 0),
    "torque": ({"PBS_JOBID": "9.x", "PBS_NUM_PPN": "7"}, 7, None, 0),
    "lsf": ({"LSB_JOBID": "9", "LSB_MCPU_HOSTS": "n10 4 n1.example.org 9 "}, 9, None, 0),
    "sge": ({"SGE_JOB_SPOOL_DIR": "/", "NSLOTS": "15", "PE_HOSTFILE": "pe"}, 11, None, 0),
    "condor": ({"_CONDOR_SLOT": "slot1", "_CONDOR_MACHINE_AD": "ad"}, 12, 400, 0),
}


def test_a_worker_offers_what_its_batch_system_granted(bare_mount):
    files = {"pe": "n2 4 all.q@n2 UNDEFINED\nn1 11 all.q@n1 UNDEFINED\n",
             "ad": "TotalCpus = 64\nCpus = 12\nTotalMemory = 9000\nMemory = 400\n"}
    for name, text in files.items():
        (bare_mount.work / name).write_text(text)
    bare_mount.add_site("hand", "passive")
    for system, (env, cpus, mebibytes, gpus) in GRANTS.items():
        env = {name: str(bare_mount.work / value) if value in files else value
               for name, value in env.items()}
        status = HandWorker(bare_mount, "--host", "n1", env=env).joined().status
        assert (status["cpus"], status["gpus"]) == (cpus, gpus), system
        assert not mebibytes or status["memory"] == mebibytes * MIB, system


def test_a_worker_offers_only_the_cpus_that_it_may_run_on(bare_mount):
    bare_mount.add_site("hand", "passive")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        worker = HandWorker(bare_mount, "--whole-node", env={"SLURM_CPUS_ON_NODE": "40"})
    finally:
        os.sched_setaffinity(0, allowed)
    assert worker.joined().status["cpus"] == 1


@pytest.mark.parametrize("block, command, share", [
    ({"PBS_JOBID": "9.x", "PBS_NODEFILE": "/dev/null"}, "cat $PBS_NODEFILE; echo $NCPUS",
     "n1\nn1\n2\n"),
    ({"PBS_JOBID": "9.x", "PBS_NODEFILE": "/dev/null"}, "cat ${PBS_NODEFILE%/*}/$PBS_JOBID",
     "n1\nn1\n"),
    ({"LSB_MCPU_HOSTS": "n1 8 n2 8", "LSB_HOSTS": "n1 n2"},
     "echo $LSB_MCPU_HOSTS, $LSB_HOSTS; cat $LSB_DJOB_HOSTFILE", "n1 2, n1 n1\nn1\nn1\n"),
    ({"NSLOTS": "16", "NHOSTS": "2", "PE_HOSTFILE": "/dev/null"},
     "echo $NSLOTS $NHOSTS; cut -d ' ' -f 1,2 $PE_HOSTFILE", "2 1\nn1 2\n"),
    ({"SLURM_JOB_ID": "9", "SLURM_JOB_NODELIST": "n[1-4]", "SLURM_NTASKS": "4"},
     "echo $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE ${SLURM_NTASKS-none}", "n1 2 none\n"),
], ids=["pbs", "open-mpi-on-pbs", "lsf", "sge", "slurm"])
def test_mpi_launchers_see_the_tasks_share_and_not_the_block(bare_mount, block, command, share):
    bare_mount.add_site("hand", "passive")
    HandWorker(bare_mount, "--host", "n1", "--cpus", "8", env=block)
    assert bare_mount.run("j", command, cpus=2).stdout == share
