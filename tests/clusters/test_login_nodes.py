"""A queue on one login node of a real Slurm, used from a second that shares only its files."""
import shutil
import subprocess

import pytest

from harness import DEADLINE, PILOTFS, spec, until
from manual import EXAMPLES
from servers import PROCESS, shell

NET = f"10.79.{PROCESS}"


@pytest.fixture
def second():
    """The prefix of a command on it. It has its own network, mounts, processes and name."""
    with subprocess.Popen(["unshare", "--net", "--mount", "--uts", "--pid", "--fork",
                           "--mount-proc", "sh", "-c", "echo && exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        prefix = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts",
                  f"--pid=/proc/{holder.pid}/ns/pid_for_children"]
        device = f"login{PROCESS}"
        shell(f"ip link add {device} type veth peer name eth0 netns {holder.pid}\n"
              f"ip address add {NET}.1/24 dev {device}; ip link set {device} up")
        # A copy of another test's mount would keep it alive after its unmount.
        shell("umount --all --lazy --no-canonicalize --types fuse,fuse.pilotfs || true\n"
              f"hostname login2; ip address add {NET}.2/24 dev eth0; ip link set eth0 up", prefix)
        yield prefix
        shell(f"ip link delete {device}")


@pytest.fixture
def first(slurm, second, new_mount):
    mount = new_mount()
    mount.extra_env = dict(slurm.env)
    mount.start("--no-local", "--listen", f"{NET}.1")
    mount.add_site("hpc", "slurm", cpus_per_node=2, max_blocks=1, max_nodes=2)
    return mount


@pytest.mark.parametrize("tools", [
    'submit() { pilotfs submit $Q $1; }; follow() { exec pilotfs cat -f $1; }; P=pilotfs;'
    'put() { pilotfs write $1; }',
    'pilotfs mount --if-absent --attach $Q ../second; Q=../second; put() { cat > $1; };'
    'submit() { cp $1 $Q/jobs/; }; follow() { exec tail -s 0.05 -f $1; }',
], ids=["commands", "attached"])
def test_a_user_submits_follows_reads_why_and_cancels(first, second, tools):
    def there(script):
        return [*second, "bash", "-ec", f"cd {first.work}; {tools}; {script}"]

    first.command(there("test -z \"$(ls -A ../q)\""))
    (first.work / "a.job").write_text(spec("echo $SLURMD_NODENAME $X $PWD; sleep 600",
                                           walltime="11m"))
    first.command(there("X=mine submit a.job"))
    follower = first.spawn(there("follow $Q/jobs/a/stdout"))
    node, variable, directory = follower.stdout.readline().split()
    assert (node[0], variable, directory) == ("n", "mine", str(first.work))
    assert "running" in first.command(there("$P cat $Q/jobs/a/why")).stdout
    first.command(there("echo cancel | put $Q/jobs/a/ctl"))
    assert first.command(there("$P cat $Q/jobs/a/wait")).stdout == "cancelled\n"
    if "--attach" in tools:
        first.command(there("pkill tail; pilotfs unmount $Q"))
    follower.wait(DEADLINE)


def test_slurms_commands_work_there(slurm, first, second):
    said = first.command([*second, "bash", "-ec", f"""cd {first.work}
        eval "$(pilotfs slurm-env $Q)"
        scancel $(sbatch --parsable -H -J unwanted --wrap true)
        srun -t 5 echo ran
        squeue -h -t all -o '%j %T'"""]).stdout
    assert said.splitlines() == ["ran", "unwanted CANCELLED", "echo COMPLETED"]
    assert len(slurm.submitted()) == 1


def test_make_runs_through_pilotfs_run_and_a_restart(slurm, first, second):
    shutil.copytree(EXAMPLES / "make", first.work / "make")
    first.site("hpc").ctl("pause")
    make = first.spawn([*second, "sh", "-c", f"cd {first.work}/make; exec ./run {first}"])
    until(lambda: first.status["jobs"]["queued"] == 4, "four recipes at once")
    first.kill()
    first.start().site("hpc").ctl("resume")
    assert make.communicate(timeout=DEADLINE)[0] == "4203 primes up to 40000\n"
    assert first.status["jobs"]["done"] == 5 and len(slurm.submitted()) == 1
    first.command([*second, PILOTFS, "serve", "--if-absent", first.state_dir])
    first.command([*second, PILOTFS, "unmount", "--cancel", first.state_dir])
    slurm.until_empty()
