"""pilotfs batch inside real batch jobs, and tasks that submit from clusters and behind a relay."""
import contextlib
import re
import shutil
import subprocess

import pytest

from harness import PILOTFS, kill, spec, until
from servers import PROCESS, shell

NET = f"10.80.{PROCESS}"
# Other tests set the first nodes down under a job, and Slurm may then keep them from a later one.
NODES = ["n7", "n8", "n9"]
NO_FUSE = "unshare --mount sh -c 'mount --bind /dev/null /dev/fuse && exec \"$@\"' sh"


def write_pipeline(work, host):
    """Each of the first six tasks waits for all, and of the next six the last three for `go`."""
    (work / "first.job").write_text(spec(
        f"echo first {host} >>ran; until [ $(wc -l <ran) -ge 6 ]; do sleep 0.1; done", array="1-6"))
    (work / "second.job").write_text(spec(
        "[ $PILOTFS_INDEX -le 3 -o -e go ] || { touch stuck.$PILOTFS_INDEX; sleep 1000; }; "
        "echo second $PILOTFS_INDEX >>ran", array="1-6", after="first"))
    (work / "total.job").write_text(spec("grep -c second ran", after="second"))


def ran(work, word):
    path = work / "ran"
    return sorted(re.findall(rf"{word} (\S+)", path.read_text() if path.exists() else ""))


@pytest.fixture
def apart(tmp_path):
    """A folder with an srun whose steps have a network for each node, which leads to NET.1."""
    folder = tmp_path / "apart"
    folder.mkdir()
    (folder / "srun").write_text(f"""#!/bin/bash
        options=()
        while [[ $1 = -* ]]; do options+=("$1"); shift; done
        exec {shutil.which("srun")} "${{options[@]}}" \\
            sh -c 'exec nsenter --net={folder}/$SLURMD_NODENAME "$@"' sh "$@"\n""")
    (folder / "srun").chmod(0o755)
    with contextlib.ExitStack() as holders:
        for number in range(3):
            holder = holders.enter_context(subprocess.Popen(
                ["unshare", "--net", "sh", "-c", "echo && exec cat"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert holder.stdout.readline()
            (folder / NODES[number]).symlink_to(f"/proc/{holder.pid}/ns/net")
            device, here = f"apart{PROCESS}-{number}", f"{NET}.{4 * number + 1}"
            shell(f"ip link add {device} type veth peer name eth0 netns {holder.pid}\n"
                  f"ip address add {here}/30 dev {device}; ip link set {device} up")
            holders.callback(shell, f"ip link delete {device}")
            shell(f"ip address add {NET}.{4 * number + 2}/30 dev eth0; ip link set eth0 up\n"
                  f"ip route add default via {here}",
                  ["nsenter", "--net", f"--target={holder.pid}"])
        yield folder


@pytest.mark.parametrize("signal", [(), ("--full", "--signal=KILL")], ids=["cancelled", "killed"])
def test_a_pipeline_in_one_slurm_job_goes_on_in_the_next(slurm, apart, new_mount, signal):
    mount = new_mount()
    mount.extra_env = dict(slurm.env)
    work = mount.work
    write_pipeline(work, "$(readlink /proc/self/ns/net)")
    sbatch = ["sbatch", "--parsable", "-N3", "-w", ",".join(NODES), "--exclusive", "-t5",
              "--wrap",
              f"PATH={apart}:$PATH {NO_FUSE} pilotfs batch --listen {NET}.1 *.job"]
    job = mount.command(sbatch).stdout.strip()

    def is_halfway():
        done = mount.pilotfs("cat", ".pilotfs-state/jobs/second/status", check=False).stdout
        return len(list(work.glob("stuck.*"))) == 3 and "tasks_done = 3" in done

    until(is_halfway, lambda: [path.read_text() for path in work.glob("slurm-*.out")])
    assert len(set(ran(work, "first"))) == 3
    slurm.run("scancel", *signal, job)
    slurm.until_empty()
    (work / "go").touch()
    mount.command([*sbatch, "--wait"])
    assert len(ran(work, "first")) == 6
    assert ran(work, "second") == list("123456")
    assert mount.pilotfs("cat", ".pilotfs-state/jobs/total/stdout").stdout == "6\n"


def test_tasks_fit_the_slurm_jobs_time_and_may_span_its_nodes(slurm, new_mount):
    mount = new_mount()
    mount.extra_env = dict(slurm.env)
    (mount.work / "whole.job").write_text(spec("true", walltime="2m"))
    (mount.work / "long.job").write_text(spec("true", walltime="1h"))
    (mount.work / "ranks.sbatch").write_text(
        "#!/bin/sh\n#SBATCH -N2\nsrun printenv SLURMD_NODENAME")
    result = mount.command(
        ["salloc", "-N2", "--ntasks-per-node=2", "-t2", PILOTFS, "batch", "--listen", "127.0.0.1",
         "whole.job", "long.job", "ranks.sbatch"], check=False)
    assert result.returncode == 1 and "1 job is not done" in result.stderr, result.stderr
    assert re.search(r"long: .*needs 1h; site allocation has 1m\S* left", result.stderr, re.S)
    ranks = mount.pilotfs("cat", ".pilotfs-state/jobs/ranks/stdout").stdout.split()
    assert len(set(ranks)) == 2


@pytest.mark.heavy
def test_a_search_ten_deep_runs_each_task_to_one_result_under_kills(slurm, slurm_mount):
    mount = slurm_mount
    site = mount.add_site("hpc", "slurm", max_blocks=2, idle_timeout="2s", poll_interval="1s")
    (mount.work / "step").write_text("""
        echo "node $1"; sleep 0.01
        [ ${#1} = 10 ] || for side in 0 1; do
            echo "command = sh step $1$side" >"$PILOTFS_OUTBOX/node$side.job"
        done""")

    def submitted():
        return sum(mount.status["jobs"].values())

    def working():
        return [worker for worker in mount.workers() if worker.state != "lost"]

    mount.submit("root", "sh step 1")
    for number in range(20):
        goal = min(submitted() + 20, 1023)
        until(lambda: submitted() >= goal and working(), mount.describe)
        if number % 3 == 2:
            worker = working()[-1]
            pid = worker.status["pid"]
            assert pid in mount.processes()
            kill(pid)
            worker.until("lost")
            site.ctl("resume")
        else:
            mount.kill()
            mount.start()
    assert mount.wait(120) == "done"
    results = mount.shell("cat $Q/jobs/*/stdout").stdout.splitlines()
    assert sorted(results) == sorted(f"node {number:b}" for number in range(1, 1024))
    slurm.until_empty()


@pytest.mark.xdist_group("gridengine")
def test_a_pipeline_runs_on_all_hosts_of_a_grid_engine_job(gridengine, new_mount):
    mount = new_mount()
    mount.extra_env = dict(gridengine.env)
    write_pipeline(mount.work, "$(hostname)")
    (mount.work / "go").touch()
    (mount.work / "job").write_text(f"{PILOTFS} batch *.job\n")
    mount.command([gridengine.clients / "qsub", "-sync", "y", "-cwd", "-V", "-S", "/bin/bash",
                   "-q", "fast", "-pe", "fullnode", "6", "job"])
    assert ran(mount.work, "first") == ["n1", "n1", "n2", "n2", "n3", "n3"]
    assert ran(mount.work, "second") == list("123456")


def test_a_task_behind_via_has_pilotfs_and_reaches_only_its_own_jobs(faraway, bare_mount):
    mount = bare_mount
    mount.add_site("far", **faraway.keys, max_blocks=1, cpus_per_node=1)
    mount.submit("private", "true", hold="yes")
    job = mount.run("parent", 'pilotfs run "$PILOTFS_QUEUE" -- echo inner && '
                              'pilotfs ls "$PILOTFS_QUEUE/jobs" | grep -c -e private -e parent.job')
    assert job.stdout == "inner\n1\n"


def test_a_task_on_an_ssh_host_with_shared_files_has_the_users_rights(sshd, bare_mount):
    mount = bare_mount
    mount.add_site("lab", "ssh", hosts="node1", ssh_options=sshd.ssh_options)
    job = mount.run("parent", 'echo $PILOTFS_QUEUE; pilotfs ls "$PILOTFS_QUEUE/sites"')
    queue, *sites = job.stdout.split()
    assert queue != str(mount.state_dir) and "lab.site" in sites
