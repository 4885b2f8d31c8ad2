"""pilotfs's sbatch and squeue beside those of a private Slurm, each called from a shell's loop."""
import os
import statistics
import subprocess
import time
from pathlib import Path

import measure
from measure import timed
from own import Pilotfs
from rows import at_least, has_slurm, show
from servers import Slurm

SCRIPT = "#!/bin/sh\n#SBATCH -t 1 -o /dev/null\ntrue\n"
LISTINGS = 5


def shell(text):
    return subprocess.check_output(["bash", "-ec", text], text=True)


def submit(n, options=""):
    shell(f"for ((i = 0; i < {n}; i++)); do sbatch {options} job.sh; done")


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
    """From the first sbatch to the last end, with pilotfs's wait for its blocks included."""
    def run():
        submit(n)
        while shell("squeue -h -o %i"):
            time.sleep(0.1)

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


ROWS = (commands,)

if __name__ == "__main__":
    measure.main(Pilotfs, held, scripts)
