"""Commands in the forms that users write, each beside xargs, with one slot a cpu."""
import os
import subprocess
from pathlib import Path

import measure
from measure import timed
from own import Pilotfs
from rows import CPUS, at_least, show

TURNS = 3  # each side runs its tasks in this many parts, by turns, so both meet the same noise


def beside_xargs(Peer, lines, xargs, name, text):
    """Tasks a second of xargs over these lines, and of a file of that name and text in jobs/."""
    mount = measure.warm(Peer, CPUS)
    Path("lines").write_text("".join(f"{line}\n" for line in lines))

    def plain():
        with open("lines") as given, open(mount.home / "output", "w") as output:
            subprocess.run(["xargs", "-P", str(CPUS), "-d", "\n", "-n", "1", *xargs], stdin=given,
                           stdout=output, check=True)

    def own(turn):
        (mount.jobs / f"{turn}{name}").write_text(text)
        mount.wait(mount.jobs / f"{turn}{Path(name).stem}")

    seconds = [(timed(plain), timed(own, f"t{turn}")) for turn in range(TURNS)]
    return {label: TURNS * len(lines) / sum(column)
            for label, column in zip(("plain", "own"), zip(*seconds))}


def echo(Peer, n):
    return beside_xargs(Peer, [f"item {i}" for i in range(n)], ["/bin/echo"], "echo.job",
                        f'each_line = {os.getcwd()}/lines\ncommand = /bin/echo "$PILOTFS_ITEM"\n')


def sums(Peer, n):
    for i in range(n):
        Path(f"f{i}").write_text(f"{i}\n")
    lines = [f"sha1sum f{i} > /dev/null" for i in range(n)]
    return beside_xargs(Peer, lines, ["sh", "-c"], "sums.cmds", "\n".join(lines) + "\n")


def step_after(Peer, n, lines):
    return beside_xargs(Peer, range(n), ["bash", "-c", f"{lines}/bin/true"], "steps.sbatch",
                        f"#!/bin/bash\n#SBATCH --array=1-{n} -o /dev/null\n{lines}srun /bin/true\n")


def lone_steps(Peer, n):
    return step_after(Peer, n, "")


def steps(Peer, n):
    return step_after(Peer, n, 'set -e\ncd "$PWD"\nexport OMP_NUM_THREADS=1\necho "on $HOSTNAME"\n')


def imports(Peer, n):
    return beside_xargs(Peer, range(n), ["python3", "-c", "import json"], "imports.job",
                        f"array = 1-{n}\ncommand = python3 -c 'import json'\n")


def compare(bench, name, tasks, limit):
    found, = bench.run(("forms", name, bench.size(tasks // TURNS, 2)))
    show("pilotfs", found["own"], "tasks/s")
    show("xargs", found["plain"], "tasks/s")
    at_least("pilotfs / xargs", found["own"] / found["plain"], "times", limit)


def each_line(bench):
    """each_line with /bin/echo "$PILOTFS_ITEM", captured, beside xargs /bin/echo into a file"""
    compare(bench, "echo", 3000, 1.2)


def cmds(bench):
    """A .cmds list of sha1sum FILE > /dev/null, beside xargs sh -c on the same lines"""
    compare(bench, "sums", 3000, 1.5)


def srun(bench):
    """A script array of set, cd, export, echo and srun /bin/true, beside xargs bash -c, no srun"""
    compare(bench, "steps", 1500, 1)


def lone_srun(bench):
    """A script array of only srun /bin/true, beside xargs bash -c /bin/true"""
    compare(bench, "lone_steps", 1500, 1)


def python(bench):
    """An array of python3 -c 'import json', beside xargs"""
    compare(bench, "imports", 300, 1)


ROWS = (each_line, cmds, srun, lone_srun, python)

if __name__ == "__main__":
    measure.main(Pilotfs, echo, sums, steps, lone_steps, imports)
