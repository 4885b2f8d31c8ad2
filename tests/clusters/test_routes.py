"""Blocks are requested with what a script names, on a Slurm with accounts, QOSes and features."""
import re

import pytest

from harness import Folder, until

pytestmark = pytest.mark.xdist_group("centre")


def script(mount, name, options):
    return mount.put(f"{name}.sbatch", f"#!/bin/sh\n#SBATCH -t 1 {options}\ntrue\n")


def block_job(centre, mount, job):
    """What Slurm says of the block in which the job ran."""
    block = Folder(mount / "blocks" / str(job.done().status["block"]))
    shown = centre.run("scontrol", "show", "job", "-o", block.status["batch_id"])
    return dict(re.findall(r"(\w+)=(\S*)", shown))


def test_each_script_runs_in_a_block_of_its_own_route(centre, centre_mount):
    mount = centre_mount
    centre.run("scontrol", "create", "reservation", "ReservationName=course", "StartTime=now",
               "Duration=60", "Nodes=c16", "Users=root")
    mount.add_site("hpc", "slurm", directives="--account=few --exclude=c1")
    wanted = {
        "": dict(Account="few", Partition="batch"),
        "-A qoswall -q wall": dict(Account="qoswall", QOS="wall"),
        "-A picky -C cpu -x c[2-3]": dict(Account="picky", Features="cpu", ExcNodeList="c[1-3]"),
        "-A open -p gpu --gpus-per-task=1 -n2": dict(Partition="gpu", TresPerNode="gres:gpu:2"),
        "-A open --reservation=course": dict(Reservation="course", NodeList="c16"),
        "-A open -M centre -w c7 --contiguous": dict(NodeList="c7", Contiguous="1"),
    }
    slips = {"-A nobody": "Invalid account", "-A open -p nowhere": "nvalid partition",
             "-A open -C none": "Invalid feature", "-A open -q none": "Invalid qos",
             "-A open --gres=nvme:1": "Invalid generic resource", "-M nowhere": "nowhere"}
    refused = {words: script(mount, f"slip{n}", each)
               for n, (each, words) in enumerate(slips.items())}
    jobs = {options: script(mount, f"j{n}", options) for n, options in enumerate(wanted)}
    for options, job in jobs.items():
        shown = block_job(centre, mount, job)
        assert {name: shown[name] for name in wanted[options]} == wanted[options]
    for words, job in refused.items():
        until(lambda: words in job.why and "the script's" in job.why, lambda: job.why)
        assert job.state == "queued"
    assert mount.site("hpc").state == "ready"
    mount.kill()
    mount.start()
    assert "--account=qoswall" in mount.site("hpc").read("plan")
    assert mount.wait() == "stuck"
