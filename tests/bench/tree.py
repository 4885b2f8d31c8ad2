"""Many small files: everyday tools on the folders of ended tasks, and staging from afar."""
import os
import statistics
import subprocess

import measure
from delay import DelayedLink
from distance import ROUND_TRIP_SECONDS
from measure import TRUE, timed
from own import DISK, PASSIVE, Load, Pilotfs
from rows import CPUS, at_least, at_most, show

TOOLS = {"cat": "cat {}/tasks/*/stdout", "ls": "ls -l {}/tasks", "ls_files": "ls -l {}/tasks/*",
         "grep": "grep -r absent {}/tasks || [ $? = 1 ]", "find": "find {}/tasks"}
LABELS = {"cat": "cat tasks/*/stdout", "ls": "ls -l tasks", "ls_files": "ls -l tasks/*",
          "grep": "grep -r", "find": "find"}
REPEATS = 3


def shell(text):
    subprocess.run(["bash", "-ec", text], stdout=subprocess.DEVNULL, check=True)


def repeated(text):
    return statistics.median(timed(shell, text) for _ in range(REPEATS))


def read(Peer, n):
    """Milliseconds for each tool, run by bash with the whole path, over n tasks that print a line.

    A first reading follows a remount, so neither the kernel nor the mount has anything of the job.
    The plain tree is a `cp -r` of it, and is always in the kernel's cache.
    """
    mount = Peer(CPUS)
    job = mount.submit(f"command = /bin/echo $PILOTFS_INDEX\narray = 1-{n}\n")
    mount.wait(job)
    plain = DISK / "plain"
    shell(f"cp -r {job} {plain}; sync -f {plain}")
    figures = {}
    for name, tool in TOOLS.items():
        mount.unmount()
        mount.mount()
        figures[f"{name}_first"] = 1000 * timed(shell, tool.format(job))
        figures[f"{name}_again"] = 1000 * repeated(tool.format(job))
        figures[f"{name}_plain"] = 1000 * repeated(tool.format(plain))
    return figures


def remove(Peer, n):
    """Milliseconds for a shell to remove an ended array of n, in each way. A sync follows each."""
    mount = Peer(0)
    Load(mount, 1, 64, 2 * n)
    jobs = [mount.submit(f"command = /bin/true\narray = 1-{n}\n") for _ in range(2)]
    mount.wait(mount.root)
    shell(f"sync {mount.root}")
    commands = {"rm": f"rm -rf {jobs[0]}",
                "verb": f"/bin/echo remove {os.path.basename(jobs[1])} > {mount.root}/ctl"}
    figures = {name: 1000 * timed(shell, f"{text}; sync {mount.root}")
               for name, text in commands.items()}
    assert not os.listdir(mount.jobs)
    return figures


def stage(Peer, n):
    """The time of a job that stages n files of 1 KiB in ten folders, in round trips of its link.

    It runs from the submission to the end, so it counts the disks and the task's start and end too.
    The inputs are a folder, and the results a glob.
    """
    mount = Peer(0, PASSIVE + "cpus_per_node = 1\nshared_filesystem = no\n")
    join = mount.join_copy()
    join.write_text(DelayedLink(join.read_text(), ROUND_TRIP_SECONDS).join)
    subprocess.Popen(["pilotfs-worker", "--join", join], stderr=subprocess.DEVNULL)
    mount.run(TRUE, 1)
    os.chdir(DISK)
    make = ("mkdir -p {0}/{{0..9}}; "
            f"for ((i = 0; i < {n}; i++)); do printf %1024d $i > {{0}}/$((i % 10))/$i; done")
    shell(make.format("in"))
    jobs = {"in": f"command = [ $(cat in/*/* | wc -c) = {1024 * n} ]\nstage_in = in\n",
            "out": f"command = {make.format('out')}\nstage_out = out/*/*\n"}
    figures = {name: timed(lambda: mount.wait(mount.submit(text))) / ROUND_TRIP_SECONDS
               for name, text in jobs.items()}
    shell("diff -r in out")
    return figures


def reading(bench):
    """Tools over 3,000 ended tasks, at their first reading and again, beside a plain folder"""
    found, = bench.run(("tree", "read", bench.tasks))
    for name, label in LABELS.items():
        show(f"{label}, plain", found[f"{name}_plain"], "ms")
        for when in ("first", "again"):
            at_least(f"  plain / {when}, {found[f'{name}_{when}']:.0f} ms",
                     found[f"{name}_plain"] / found[f"{name}_{when}"], "times", 0.25)


def removing(bench):
    """rm -rf of an ended array of 50,000, beside the verb `remove`"""
    found, = bench.run(("tree", "remove", bench.size(50000)))
    show("rm -rf", found["rm"], "ms")
    show("remove", found["verb"], "ms")
    at_most("rm -rf / remove", found["rm"] / found["verb"], "times", 10)


def staging(bench):
    """A job that stages 200 small files, through a proxy with a round trip of 50 ms"""
    found, = bench.run(("tree", "stage", bench.size(200)))
    at_most("stage_in", found["in"], "round trips", 10)
    at_most("stage_out", found["out"], "round trips", 10)


ROWS = (reading, removing, staging)

if __name__ == "__main__":
    measure.main(Pilotfs, read, remove, stage)
