"""The same scripts through real sbatch and through pilotfs mean the same."""
import os
import re
import subprocess

import pytest

from harness import PILOTFS, until

REQUESTS = [
    "--time=10", "--time 10", "-t10", "-t 10", "\t-t\t'10'  # ten", '--time="1"0#ten',
    "-t 1 -t 10", "-t\n#SBATCH 10", "-Ht10", "--cpus-per-t=2", "-t 10:00", "-t 0:01", "-t 1:30",
    "-t 1:00:00", "-t 90", "-t 0-2", "-t 0-1:30", "-t 0-1:0:1", "-t 0", "-t UNLIMITED",
    "-t 5\n\n# words\n##SBATCH -t 6\n# SBATCH -t 7\n #SBATCH -t 8\n#SBATCH -c2",
    "-t 5\ntrue\n#SBATCH -t 6", "-c2", "-n2", "-N2", "-N 2-4", "-N2 -n4", "-N2 -n2 -c2", "-N4 -n2",
    "-N2 --ntasks-per-node=2", "-n6 --tasks-per-node 2", "--ntasks-per-node=2", "--mem=100",
    "--mem 1G", "--mem=500MB", "--mem=2048k", "--mem=1025K", "-c2 --mem-per-cpu=200M",
    "-n2 --mem-per-cpu 100", "--mem=100 --mem=200", "-a 1-5", "--array=0-15:4", "-a 1,3,5-7",
    "--array=1-9%2", "-a 3", "-a 1-3,2-4", "-a 5,1", "--array=[1-3]",
    "-A x --mail-type=END -J 'a b'",
    "--array=1-3,", "-w n[2-3]", "-x n1 -c2", "--nice", "--nice=5",
    "--hint=nomultithread", "--signal=B:USR1@30", "--signal=10", "-d singleton", "--tmp=0",
    "-b now+1hour", "-b 16:00", "-b 4:00pm", "-b tomorrow", "-b 2040-01-20T12:34", "-b teatime",
    "-b 01/20/40", "--comment='a b'", "--ntasks-per-core=1",
]
REFUSALS = [
    "--tiem=5", "-z", "--ntask=2", "--time", "--hold=1", "-t 5m", "-t 5 minutes", "-J 'a",
    "-N 4-2", "-c x", "-n 0", "--mem=lots", "--mem=1 --mem-per-cpu=1", "--array=5-1",
    "--array=a", "--array=1-4:0", "--open-mode=x", "-t 5\r",
    "--signal=NOPE", "--signal=USR1@x", "--signal=USR1@99999", "-b soon", "-b now+1year",
    "-b 25:00", "-d afterwards:1", "-d afterok:x", "--exclusive=x", "--tmp=lots",
    "--mem=1 --mem-per-gpu=1", "--hint=x", "-w n[1", "--cpus-per-gpu=1 -c1 -G1",
]
UNITS = {"d": 1440, "h": 60, "m": 1, "M": 1, "G": 1024}


def script_with(options, body="true"):
    return f"#!/bin/bash\n#SBATCH {options}\n{body}\n"


def check(folder, options):
    (folder / "a.sbatch").write_text(script_with(options, body=""))
    return subprocess.run([PILOTFS, "check", folder / "a.sbatch"], capture_output=True, text=True,
                          timeout=60)


def sbatch(slurm, folder):
    return subprocess.run(["sbatch", "--parsable", "--hold", "-p", "long", folder / "a.sbatch"],
                          env={**os.environ, **slurm.env}, capture_output=True, text=True,
                          timeout=60)


def amount(pattern, text, default=0):
    """Minutes, megabytes or a count."""
    found = re.search(pattern, text)
    parts = re.findall(r"(\d+)([a-zA-Z]?)", found[1]) if found else []
    return sum(int(count) * UNITS.get(unit, 1) for count, unit in parts) or default


def our_reading(said):
    nodes = amount(r"each of (\d+) nodes", said, default=1)
    return dict(tasks=amount(r"(\d+) task", said), nodes=nodes,
                cpus=nodes * amount(r"(\d+) cpu", said), memory=amount(r"memory (\w+)", said),
                minutes=amount(r"walltime (\w+)", said))


def slurms_reading(slurm, job):
    shown = slurm.run("scontrol", "show", "job", "-o", job)
    nodes = amount(r"NumNodes=(\d+)", shown)
    cpus = max(amount(r"NumCPUs=(\d+)", shown), nodes)  # until it starts, a range of nodes shows 1
    limit = re.search(r"TimeLimit=(\d\d):(\d\d):00", shown)  # a day or more stands for no limit
    return dict(tasks=len(slurm.run("squeue", "-h", "-r", "-j", job).splitlines()), nodes=nodes,
                cpus=cpus, minutes=int(limit[1]) * 60 + int(limit[2]) if limit else 0,
                memory=amount(r"MinMemoryNode=(\w+)", shown)
                + amount(r"MinMemoryCPU=(\w+)", shown) * cpus // nodes)


def test_each_spelling_asks_for_the_same(slurm, tmp_path):
    ours, slurms = {}, {}
    for options in REQUESTS:
        checked, submitted = check(tmp_path, options), sbatch(slurm, tmp_path)
        ours[options] = checked.stderr or our_reading(checked.stdout.splitlines()[0])
        slurms[options] = submitted.stderr if submitted.returncode \
            else slurms_reading(slurm, submitted.stdout.strip())
    assert ours == slurms


def test_what_sbatch_refuses_is_refused(slurm, tmp_path):
    accepted = {options: (check(tmp_path, options).returncode == 0,
                          sbatch(slurm, tmp_path).returncode == 0) for options in REFUSALS}
    assert accepted == dict.fromkeys(REFUSALS, (False, False))


def test_every_option_of_sbatch_is_known(slurm, tmp_path):
    options = re.findall(r"^ +(?:(-\w),? +)?(--[a-z-]+)", slurm.run("sbatch", "--help"), re.M)
    names = {name for pair in options for name in pair if name}
    assert len(names) > 100
    assert not [name for name in names if "is not an option" in check(tmp_path, name).stderr]


SHOW = """for name in %s; do echo "$name=${!name-unset}"; done"""
SHARE = SHOW % ("SLURM_NTASKS SLURM_CPUS_PER_TASK SLURM_JOB_NUM_NODES SLURM_CPUS_ON_NODE "
                "SLURM_TASKS_PER_NODE SLURM_NTASKS_PER_NODE SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU "
                "SLURM_JOB_NAME SLURM_SUBMIT_DIR SLURM_ARRAY_TASK_ID PWD")
ARRAY = SHOW % " ".join(f"SLURM_ARRAY_TASK_{name}" for name in "ID COUNT MIN MAX STEP".split())
EXPORTS = SHOW % "KEPT OTHER NEW"
BOTH = "echo out; echo err >&2"
RUNS = {
    "plain": ("-o plain", SHARE),
    "threads": ("-o %x.out -J 'a b' -c2 --mem=100", SHARE),
    "ranks": ("-o ranks -N2 --ntasks-per-node=2 --mem-per-cpu=100",
              SHARE + "; srun sh -c 'echo rank $SLURM_PROCID of $SLURM_NTASKS' | sort"),
    "spread": ("-o spread -n2 -c2 --mem-per-cpu=100", SHARE + "; srun echo rank"),
    "array": ("-o array-%3a -a 2-6:2", ARRAY),
    "ids": ("-o id-%A-%a-%j -a 7",
            'mv "id-$SLURM_ARRAY_JOB_ID-7-$SLURM_JOB_ID" ids && echo named by its ids'),
    "merged": ("-o 100%%-%u", BOTH),
    "split": ("-o split.out -e split.err -i input", BOTH + "; cat"),
    "truncated": ("-o old", BOTH),
    "appended": ("-o log --open-mode=append", BOTH),
    "elsewhere": ("-o here -D sub", SHARE),
    "all": ("-o all --export=ALL,NEW=1", EXPORTS),
    "some": ("-o some --export=KEPT,NEW=a=b", EXPORTS),
    "none": ("-o none.out --export=NIL", EXPORTS),
}


def run_all(mount, name, submit, wait):
    """Gives what the scripts left in a folder of their own."""
    folder = mount.work / name
    (folder / "sub").mkdir(parents=True)
    for file in ("input", "old", "log"):
        (folder / file).write_text("from before\n")
    for job, (options, body) in RUNS.items():
        (folder / f"{job}.sbatch").write_text(script_with(f"-t 2 {options}", body))
    mount.shell(f'export KEPT=1 OTHER=2; for job in *.sbatch; do {submit}; done', cwd=folder)
    wait()
    return {str(path.relative_to(folder)): path.read_text().replace(str(folder), "FOLDER")
            for path in folder.rglob("*") if path.is_file() and path.suffix != ".sbatch"}


@pytest.mark.heavy
def test_scripts_leave_the_same_files(slurm, slurm_mount):
    mount = slurm_mount
    slurms = run_all(mount, "slurm", 'sbatch "$job"', lambda: until(lambda: not slurm.squeue()))
    assert slurms["ids"] == "named by its ids\n" and "rank 3 of 4" in slurms["ranks"]
    mount.add_site("hpc", "slurm", max_blocks=1, node_granularity=2)
    assert run_all(mount, "pilotfs", 'cp "$job" "$Q/jobs/"', mount.done) == slurms
