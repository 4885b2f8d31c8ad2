"""Commands in a shell's loop: beside /bin/true, and beside those of a private Slurm."""
import os
import statistics
import subprocess
import time
from pathlib import Path

import measure
from measure import timed
from own import TRUE_JOB, Pilotfs
from rows import CPUS, at_least, at_most, has_slurm, show
from servers import Slurm

SCRIPT = "#!/bin/sh\n#SBATCH -t 1 -o /dev/null\ntrue\n"
LISTINGS = 5
TURNS = 5


def shell(text):
    return subprocess.check_output(["bash", "-ec", text], text=True)


def loop(n, command):
    shell(f"for ((i = 0; i < {n}; i++)); do {command}; done")


def submit(n, options=""):
    loop(n, f"sbatch {options} job.sh")


def beside_true(n, command, settle=lambda: None):
    """Milliseconds a call. The two loops take turns, so that both meet the same noise."""
    def turn(each):
        settle()
        return timed(loop, n // TURNS, each)

    turns = [[turn(each) for each in (command, "/bin/true")] for _ in range(TURNS)]
    own, plain = (1000 * sum(seconds) / n for seconds in zip(*turns))
    return {"ms": own, "plain_ms": plain}


def submits(Peer, n, slots):
    """The jobs run meanwhile. The loop of /bin/true waits until they have all ended."""
    mount = measure.warm(Peer, slots)
    Path("a.job").write_text(TRUE_JOB)
    found = beside_true(n, f"pilotfs submit {mount.root} a.job", lambda: mount.wait(mount.root))
    mount.await_jobs("done", 1 + n // TURNS * TURNS)
    return found


def enqueues(Peer, n):
    """The jobs stay queued, as for a cluster, so that their tasks take no cpu from the loop."""
    mount = Peer(0)
    Path("a.job").write_text(TRUE_JOB)
    found = beside_true(n, f"pilotfs submit {mount.root} a.job")
    mount.await_jobs("queued", n // TURNS * TURNS)
    return found


def runs(Peer, n, slots):
    mount = measure.warm(Peer, slots)
    found = beside_true(n, f"pilotfs run {mount.root} -- /bin/true")
    mount.await_jobs("done", 1 + n // TURNS * TURNS)
    return found


def both(Peer, site, measurement):
    """The figures of the real commands, and then of ours with that site on the same Slurm."""
    Path("job.sh").write_text(SCRIPT)
    server = Slurm(EXTRA_CONF="MaxJobCount=20000")
    os.environ.update(server.env)
    figures = {f"plain_{name}": value for name, value in measurement().items()}
    server.clear()
    mount = Peer(0, site)
    shown = shell(f'eval "$(pilotfs slurm-env {mount.root})"; echo "$PILOTFS_QUEUE"; echo "$PATH"')
    os.environ.update(zip(("PILOTFS_QUEUE", "PATH"), shown.splitlines()))
    return {**figures, **measurement()}


def held(Peer, n):
    """Milliseconds for each sbatch of n held jobs, and for a squeue of them all."""
    def measurement():
        sbatch = timed(submit, n, "--hold")
        assert shell("squeue -h").count("\n") == n
        squeue = statistics.median(timed(shell, "squeue") for _ in range(LISTINGS))
        return {"sbatch_ms": 1000 * sbatch / n, "squeue_ms": 1000 * squeue}
    return both(Peer, None, measurement)


def scripts(Peer, n):
    """From the first sbatch to the last end, with pilotfs's wait for its blocks included.

    The pause between two looks at the queue is a hundredth of the time so far.
    """
    def run():
        start = time.perf_counter()
        submit(n)
        while shell("squeue -h -o %i"):
            time.sleep((time.perf_counter() - start) / 100)

    def measurement():
        seconds = timed(run)
        assert shell("squeue -h -t COMPLETED").count("\n") == n
        return {"seconds": seconds}
    return both(Peer, "provider = slurm\nmax_blocks = 10\n", measurement)


def commands(bench):
    """pilotfs's sbatch and squeue beside that Slurm's: 10,000 held jobs, and 1,000 short scripts"""
    if not has_slurm():
        return
    found = {**bench.run_once("commands", "held", bench.size(10000)),
             **bench.run_once("commands", "scripts", bench.size(1000, 4))}
    for label, name, unit, limit in (("an sbatch", "sbatch_ms", "ms", 2),
                                     ("a squeue of all", "squeue_ms", "ms", 2),
                                     ("the scripts", "seconds", "s", 10)):
        show(f"{label}, Slurm", found[f"plain_{name}"], unit)
        show(f"{label}, pilotfs", found[name], unit)
        at_least("Slurm / pilotfs", found[f"plain_{name}"] / found[name], "times", limit)


def submitting(bench):
    """A shell's loop of 1,000 `pilotfs submit`, beside one of /bin/true"""
    n = bench.size(1000)
    every = bench.run(("commands", "submits", n, CPUS), ("commands", "enqueues", n))
    for label, found in zip(("while the jobs run", "while they queue"), every):
        show(f"submit, {label}", 1000 / found["ms"], "a second")
        show("/bin/true", 1000 / found["plain_ms"], "a second")
        at_least("submit / true", found["plain_ms"] / found["ms"], "times", 0.5)


def running(bench):
    """A shell's loop of 500 `pilotfs run` of /bin/true on a warm worker, beside one of /bin/true"""
    found, = bench.run(("commands", "runs", bench.size(500), CPUS))
    show("pilotfs run", found["ms"], "ms")
    show("directly", found["plain_ms"], "ms")
    at_most("run / directly", found["ms"] / found["plain_ms"], "times", 4)


ROWS = (submitting, running, commands)

if __name__ == "__main__":
    measure.main(Pilotfs, submits, enqueues, runs, held, scripts)
