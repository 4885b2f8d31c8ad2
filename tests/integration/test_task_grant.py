"""A worker goes by what its batch system granted, here from recorded answers and device trees."""
import ctypes
import os
import shlex
import time

import pytest

from harness import WORKER, needs_root, until
from puppets import Gate, HandWorker, variables

MIB = 1 << 20
DAY = 86400


@pytest.fixture
def hand(bare_mount):
    bare_mount.add_site("hand", "passive")
    return bare_mount


def with_commands(mount, **scripts):
    """A PATH in which each of these comes first."""
    folder = mount.home / "bin"
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{mount.env['PATH']}"}


def says(text):
    return f"printf %s {shlex.quote(text)}"


def asking_worker(mount, env, host="n1"):
    """As a block's script starts one, having asked for a day."""
    deadline = str(int(time.time()) + DAY)
    grant = mount.command([WORKER, "--describe-grant", deadline], env={**mount.env, **env}).stdout
    return HandWorker(mount, "--host", host, "--deadline", deadline,
                      env={**env, "PILOTFS_GRANT": grant.strip()})


def times_seen(mount, name, head="#SBATCH -J j"):
    job = mount.put(f"{name}.sbatch", f"#!/bin/sh\n{head}\n#PILOTFS grace = 10s\n"
                    "echo $SLURM_JOB_START_TIME $SLURM_JOB_END_TIME\n")
    return [int(word) for word in job.done().stdout.split()]


SCONTROL = """case $* in
*hostnames*) [ "$3" = 'n[2-3]' ] && printf 'n2\\nn3\\n' ;;
*'show node'*) echo '   Gres=(null)' ;;
*) echo "JobId=9 JobName=x
   StartTime=1 EndTime=$(($(date +%s) + 3600)) Deadline=N/A
   NumNodes=3 NumCPUs=12
     Nodes=n1 CPU_IDs=0-3 Mem=300 GRES=
     Nodes=n[2-3] CPU_IDs=0-3 Mem=700 GRES=" ;;
esac"""
PBS_JOB = """Job Id: 9.x
    exec_host = n1/0*2+n1/1*4+n2/0*8
    exec_vnode = (n1[0]:ncpus=2:mem=102400kb)+(n1[0]:ncpus=1:mem=50mb+n1[1]:nc
\tpus=3:mem=50mb)+(n2:ncpus=8:mem=1gb)
    Resource_List.mem = 1224mb
    Resource_List.walltime = 01:00:00
"""
TORQUE_JOB = "Job Id: 9.x\n    Resource_List.mem = 600mb\n    Resource_List.walltime = 01:00:00\n"
SLURM = {"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "4"}


@pytest.mark.parametrize("env, commands, host, cpus, mebibytes", [
    (SLURM, {"scontrol": SCONTROL}, "n1", 4, 300),
    (SLURM, {"scontrol": SCONTROL}, "n3", 4, 700),
    ({"PBS_JOBID": "9.x", "NCPUS": "1"}, {"qstat": says(PBS_JOB)}, "n1", 6, 200),
    ({"PBS_JOBID": "9.x", "PBS_NUM_PPN": "3", "PBS_NUM_NODES": "2"}, {"qstat": says(TORQUE_JOB)},
     "n1", 3, 300),
    ({"LSB_JOBID": "9", "LSB_MCPU_HOSTS": "n1 5", "LSB_SUB_RES_REQ": "rusage[mem=400MB/host]"},
     {"bjobs": says("60.0/n1\n")}, "n1", 5, 400),
    ({"SGE_JOB_SPOOL_DIR": "/", "NSLOTS": "6", "NHOSTS": "2"},
     {"qstat": says("hard resource_list:         h_rt=3600,mem_free=50M\n")}, "n1", 3, 150),
    ({"_CONDOR_SLOT": "slot1", "_CONDOR_MACHINE_AD": "ad", "_CONDOR_JOB_AD": "ad"}, {},
     "n1", 2, 500),
], ids=["slurm", "slurm-larger-node", "pbs", "torque", "lsf", "sge", "condor"])
def test_the_answer_wins_over_the_request(hand, env, commands, host, cpus, mebibytes):
    (hand.work / "ad").write_text("Cpus = 2\nMemory = 500\nAllowedExecuteDuration = 3600\n")
    env = {name: str(hand.work / "ad") if value == "ad" else value for name, value in env.items()}
    status = asking_worker(hand, {**env, **with_commands(hand, **commands)}, host).joined().status
    assert (status["cpus"], status["memory"]) == (cpus, mebibytes * MIB)
    start, end = times_seen(hand, "j")
    assert 3400 < end - start <= 3590


def test_a_batch_system_that_does_not_answer_leaves_the_variables(hand):
    (hand.work / "nodes").write_text("n1.x\nn1.x\nn1.x\nn2.x\n")
    env = {"PBS_JOBID": "9.x", "NCPUS": "2", "PBS_NODEFILE": str(hand.work / "nodes")}
    assert asking_worker(hand, env).joined().status["cpus"] == 6
    start, end = times_seen(hand, "j")
    assert DAY - 200 < end - start < DAY


def test_a_script_sees_its_own_end_and_not_the_pilots(hand):
    pilot_end = int(time.time()) + 3600
    HandWorker(hand, env={**SLURM, "SLURM_JOB_START_TIME": "1",
                          "SLURM_JOB_END_TIME": str(pilot_end)})
    start, end = times_seen(hand, "short", "#SBATCH -t 5")
    assert (end - start, start >= pilot_end - 3600) == (300, True)
    assert pilot_end - 15 < times_seen(hand, "endless")[1] <= pilot_end - 10


def test_cores_are_offered_with_the_memory_of_their_threads(hand):
    env = {**SLURM, "SLURM_MEM_PER_CPU": "100", "PILOTFS_THREADS_PER_CORE": "2"}
    status = HandWorker(hand, env=env).joined().status
    assert (status["cpus"], status["memory"]) == (2, 400 * MIB)
    assert HandWorker(hand, env={**env, "SLURM_THREADS_PER_CORE": "1"}).joined().status["cpus"] == 4


def on_machine(script, *then):
    """A prefix under which the script has made its own /sys/class, and so on."""
    needs_root("make a machine's device trees")
    return ["unshare", "--mount", "bash", "-ec", f'{script}\nexec "$@"', "-", *then]


@pytest.mark.parametrize("granted, offered", [(1, 1), (2, 2)], ids=["cores", "threads"])
def test_a_whole_node_offers_threads_only_if_they_were_granted(hand, granted, offered):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    machine = on_machine(f"""for cpu in {first} {second}; do
        mount -t tmpfs topology /sys/devices/system/cpu/cpu$cpu/topology
        echo {first},{second} >/sys/devices/system/cpu/cpu$cpu/topology/thread_siblings_list
        done""", "taskset", "-c", f"{first},{second}")
    worker = HandWorker(hand, "--whole-node", prefix=machine,
                        env={"PBS_JOBID": "9.x", "NCPUS": str(granted)})
    assert worker.joined().status["cpus"] == offered


def lists_seen(mount, variable, count):
    """By so many tasks of one GPU that run together."""
    gate = Gate(mount)
    job = mount.submit("each", f"echo ${variable}; {gate.wait}", array=f"1-{count}", gpus=1)
    seen = [until(lambda: job.task(index + 1).stdout, job.describe) for index in range(count)]
    gate.open()
    return sorted(text.strip() for text in seen)


@pytest.mark.parametrize("env, gres, offered", [
    (SLURM, "gpu:a100:4(S:0-1)", 0),
    (SLURM, "(null)", 2),
    ({"PBS_JOBID": "9.x", "CUDA_VISIBLE_DEVICES": ""}, "", 0),
    ({"_CONDOR_SLOT": "1", "_CONDOR_MACHINE_AD": "ad", "CUDA_VISIBLE_DEVICES": "10000"}, "", 0),
], ids=["slurm", "slurm-does-not-count-them", "pbs", "condor"])
def test_gpus_that_were_not_granted_are_not_offered(bare_mount, env, gres, offered):
    bare_mount.add_site("hand", "passive", gpus_per_node=2)
    (ad := bare_mount.work / "ad").write_text("TotalGPUs = 4\nGPUs = 0\n")
    env = {name: str(ad) if value == "ad" else value for name, value in env.items()}
    env.update(with_commands(bare_mount, scontrol=says(f"   Gres={gres}\n")))
    assert asking_worker(bare_mount, env).joined().status["gpus"] == offered
    assert variables(bare_mount.run("j", "env -0", site="hand"))["CUDA_VISIBLE_DEVICES"] == ""


def test_intel_gpus_that_slurm_granted_are_divided(hand):
    HandWorker(hand, env={**SLURM, "ZE_AFFINITY_MASK": "0,1", "SLURM_JOB_GPUS": "4,5"})
    assert lists_seen(hand, "ZE_AFFINITY_MASK", 2) == ["0", "1"]
    assert variables(hand.run("none", "env -0"))["ZE_AFFINITY_MASK"] == "9999"


def test_intel_cards_are_found_and_a_processors_graphics_are_not(hand):
    machine = on_machine("""mount -t tmpfs class /sys/class
        card() {
            mkdir -p /sys/class/drm/renderD$1/device
            printf 'PCI_ID=%s\\nPCI_SLOT_NAME=%s\\n' $2 $3 >/sys/class/drm/renderD$1/device/uevent
        }
        card 128 8086:4680 0000:00:02.0; card 129 8086:0BD6 0000:18:00.0
        card 130 8086:0BD6 0000:42:00.0; card 131 1A03:2000 0000:02:00.0""")
    assert HandWorker(hand, "--cpus", "4", prefix=machine).joined().status["gpus"] == 2
    assert lists_seen(hand, "ZE_AFFINITY_MASK", 2) == ["0", "1"]


@pytest.mark.parametrize("others, seen", [("666", ["2", "3"]), ("000", ["0", "1"])],
                         ids=["open", "confined"])
def test_node_wide_numbers_hold_only_where_every_device_can_be_opened(hand, others, seen):
    machine = on_machine(f"""mount -t tmpfs dev /dev; cd /dev
        mknod -m 666 null c 1 3; mknod -m 666 urandom c 1 9; mknod -m 666 random c 1 8
        touch nvidia{{0..3}}; chmod {others} nvidia[01]; cd /""",
                         "setpriv", "--bounding-set=-dac_override,-dac_read_search")
    HandWorker(hand, prefix=machine, env={**SLURM, "SLURM_JOB_GPUS": "2,3"})
    assert lists_seen(hand, "CUDA_VISIBLE_DEVICES", 2) == seen


@pytest.mark.parametrize("source", ["passwd", "getent"])
def test_a_task_has_a_home_where_the_batch_system_sets_none(hand, source):
    """A static worker finds a user of LDAP as it here finds one that /etc/passwd lacks."""
    hide = "for file in passwd nsswitch.conf; do mount --bind /dev/null /etc/$file; done"
    machine = on_machine(hide) if source == "getent" else []
    env = with_commands(hand, getent=says("ada:x:0:0::/far/ada:/bin/sh\n"))
    HandWorker(hand, prefix=[*machine, "env", "-u", "HOME", "-u", "USER"], env=env)
    home = hand.shell("unset HOME; echo ~").stdout
    job = hand.run("j", "printenv HOME", inherit_env="no")
    assert job.stdout == ("/far/ada\n" if machine else home)


def test_a_host_name_that_only_the_systems_own_lookup_knows(hand):
    text = until(lambda: hand.site("hand").read("join"))
    (hand.home / "named.join").write_text(
        "".join(line.replace("127.0.0.1", "not..dns") for line in text.splitlines(True)
                if not line.startswith("original")))
    env = with_commands(hand, getent=says("127.0.0.1       STREAM not..dns\n"))
    HandWorker(hand, join=hand.home / "named.join", env=env).joined()


def test_the_folders_of_a_task_are_opened_so_that_nfs_looks_again(mount):
    (mount.work / "cwd/inputs").mkdir(parents=True)
    (mount.work / "cwd/inputs/x").touch()
    job = mount.submit("j", "true", cwd="cwd", stdin="inputs/x", hold="yes").until("held")
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        watches = {libc.inotify_add_watch(events.fileno(), bytes(mount.work / name), in_open)
                   for name in ("cwd", "cwd/inputs")}
        job.ctl("release")
        job.done()
        words, opened = memoryview(events.read(4096)).cast("I"), set()
    while words:
        if not words[3]:  # no name, so it is of the folder itself
            opened.add(words[0])
        words = words[4 + words[3] // 4:]
    assert opened == watches


def test_a_step_that_names_no_memory_holds_none(hand):
    """Before Slurm 22.05 it would hold all, and the steps of other tasks would wait."""
    HandWorker(hand, env={**SLURM, **with_commands(hand, srun='echo srun "$@"')})
    steps = hand.run("j", "srun -n 2 true; srun -n 2 --mem-per-cpu=9 true", cpus=2,
                     inherit_env="no").stdout.splitlines()
    assert ["--mem=0" in step for step in steps] == [True, False]
