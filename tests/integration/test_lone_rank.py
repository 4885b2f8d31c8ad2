"""A step of one plain rank starts with no fork, which must not show."""
from puppets import python

# It holds up whatever opens the program, as a file system that hangs would, and then signals srun.
HOLDER = """
import fcntl, os, signal, subprocess
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open("held", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
srun = subprocess.Popen(["srun", "./held"])
signal.sigwait([signal.SIGIO])
srun.terminate()
print(srun.wait(20))
"""


def run(mount, name, body):
    return mount.put(f"{name}.sbatch", f"#!/bin/bash\n#SBATCH -J j\n{body}\n").done()


def program_write(path, text):
    path.write_text(text)
    path.chmod(0o755)


def test_it_is_like_a_rank_that_is_forked(mount):
    """An epilog, even none, has srun fork."""
    program_write(mount.work / "headless", "echo $#\n")
    (mount.work / "closed").touch()
    body = """
        step sh -c 'echo $((SLURM_TASK_PID - $$)) $SLURM_PROCID $SLURM_LOCALID; ls /proc/self/fd'
        step grep -E '^(Sig(Blk|Ign)|Cpus_allowed):' /proc/self/status & wait
        step env | cut -d= -f1 | sort
        step --export=NONE printenv SLURM_PROCID
        step ./headless $(seq 30000)
        step -e said missing; echo $?; cat said
        step ./closed; echo $?
        step sh -c 'kill -ABRT $$'; echo $?"""
    lone = run(mount, "lone", 'step() { srun "$@"; }' + body)
    forked = run(mount, "forked", 'step() { srun --epilog=none "$@"; }' + body)
    assert (lone.stdout, lone.stderr) == (forked.stdout, forked.stderr)
    assert lone.stdout.startswith("0 0 0\n") and lone.stdout.endswith(
        "\n0\n30000\n2\nsrun: error: execve(): missing: No such file or directory\n13\n134\n")


def test_an_epilog_has_none_of_the_ranks_variables(mount):
    job = run(mount, "j", "unset SLURM_LOCALID; srun --epilog=/usr/bin/env true")
    assert "SLURM_STEP_NUM_TASKS=1" in job.stdout and "SLURM_LOCALID" not in job.stdout


def test_a_signal_reaches_a_rank_whose_program_is_slow_to_open(mount):
    program_write(mount.work / "held", "#!/bin/sh\n")
    assert run(mount, "j", python(HOLDER)).stdout == "143\n"
