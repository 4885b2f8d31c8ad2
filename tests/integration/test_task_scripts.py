"""Scripts on a site with no Slurm: their interpreter, the job that they see, and their srun."""
import os

import pytest

from harness import until
from puppets import Gate, variables


@pytest.fixture
def node(bare_mount):
    bare_mount.add_site("here", cpus_per_node=8)
    return bare_mount


def sbatch(mount, options, body, name="j"):
    return mount.put(f"{name}.sbatch", f"#!/bin/bash\n#SBATCH {options}\n{body}\n")


def test_a_script_runs_by_its_first_line(node):
    perl = node.put("a.sh", "#! /usr/bin/env perl \n#PILOTFS args = 'a b' $c\n"
                    "print join '|', @ARGV;\n")
    assert perl.done().stdout == "a b|$c"
    assert node.put("b.sh", "#!/bin/sh -e\nfalse\ntrue\n").wait() == "failed"
    assert node.put("c.sh", "echo ${BASH_VERSION:+bash} ${SLURM_JOB_ID-none}").done().stdout == \
        "bash none\n"
    lost = node.put("d.sh", "#!/no/such/python\n")
    assert (lost.wait(), lost.status["reason"]) == ("failed", "start")
    assert "/no/such/python" in lost.why


def test_a_script_from_windows_runs_as_a_clean_one(node):
    clean = "#!/bin/sh -e\n#SBATCH -c 2\ncat <<END\n$SLURM_CPUS_PER_TASK\nEND\necho a \\\n  b\n"
    crlf = clean.replace("\n", "\r\n")
    for number, text in enumerate([crlf, "\ufeff" + clean, "\ufeff" + crlf.rstrip()]):
        job = node.put(f"{number}.sbatch", text).done()
        assert (job / "stdout").read_bytes() == b"2\na b\n"
        assert (node.jobs / f"{number}.sbatch").read_bytes() == text.encode()


def test_a_batch_script_sees_a_job_of_its_own(node):
    job = sbatch(node, "--array=2-6:4 -c 3 --mem=200M -J sweep", "touch $TMPDIR/file; env -0")
    first, second = variables(job.done().task(2)), variables(job.task(6))
    expected = {
        "SLURM_JOB_NAME": "sweep", "SLURM_SUBMIT_DIR": str(node.work), "SLURM_CPUS_PER_TASK": "3",
        "SLURM_MEM_PER_NODE": "200", "SLURM_JOB_NUM_NODES": "1", "SLURM_ARRAY_TASK_ID": "6",
        "SLURM_ARRAY_TASK_MIN": "2", "SLURM_ARRAY_TASK_MAX": "6", "SLURM_ARRAY_TASK_STEP": "4",
        "SLURM_ARRAY_TASK_COUNT": "2", "SLURM_ARRAY_JOB_ID": first["SLURM_ARRAY_JOB_ID"],
        "OMP_NUM_THREADS": "3",
    }
    assert {name: second.get(name) for name in expected} == expected
    assert first["SLURM_JOB_ID"] != second["SLURM_JOB_ID"]
    assert first["TMPDIR"] != second["TMPDIR"]
    until(lambda: not os.path.exists(first["TMPDIR"]), "TMPDIR to be removed")


def test_each_attempt_has_the_tasks_id_and_a_fresh_tmpdir(node):
    sbatch(node, "-o log-%j --open-mode=append", "#PILOTFS retries = 1\n"
           "echo $SLURM_JOB_ID $(ls $TMPDIR); touch $TMPDIR/old; [ $PILOTFS_ATTEMPT = 2 ]").done()
    [log] = node.work.glob("log-*")
    assert log.read_text().split() == [log.name[len("log-"):]] * 2


def test_srun_starts_the_ranks_of_the_job(node):
    job = sbatch(node, "-n 3 -c 2", "srun sh -c 'echo $SLURM_PROCID of $SLURM_NTASKS' | sort\n"
                 "srun -l -n2 --mpi pmi2 echo -n -l | sort\n"
                 "echo input | srun --ntasks=1 --cpu-bind=none --chdir / -- sh -c 'cat; pwd'\n"
                 "srun sh -c 'exit $SLURM_PROCID'")
    assert (job.wait(), job.status["exit"]) == ("failed", 2)
    assert job.stdout == "0 of 3\n1 of 3\n2 of 3\n0: -l\n1: -l\ninput\n/\n"


def test_a_login_shell_finds_the_tasks_srun(node):
    (node.work / ".bash_profile").write_text("PATH=/usr/bin:/bin PROFILE=read\n")
    job = node.put("j.sbatch", f"#!/bin/bash -l\n#PILOTFS env.HOME = {node.work}\n"
                   "#PILOTFS args = 'a b' c\n"
                   "command -v srun; echo $PROFILE $# $1 $LINENO; exit 3\n")
    assert (job.wait(), job.status["exit"]) == ("failed", 3)
    srun, rest = job.stdout.splitlines()[-2:]
    assert "/pilotfs-" in srun and rest == "read 2 a b 4"


def test_srun_refuses_what_passes_the_share(node):
    refusals = {
        "-n 3 true": "the step needs 3 cpus on a node, and this task has 2",
        "-N 2 true": "the step needs 2 nodes",
        "-w elsewhere true": "elsewhere is not one of this task's nodes",
        "-n many true": '--ntasks takes a number from 1 up, not "many"',
        "-n": "--ntasks needs a value",
        "-n 1": "no program was given",
        "--gres=gpu:1 true": "the step needs 1 GPU on a node, and this task has 0",
        "--mem=2G true": "the step needs 2G of memory on a node, and this task has 1G",
        "--pty true": "--pty works only on a Slurm site",
        "--container-image=a true": '"--container-image" is not an option',
        "--cpu-bind=boards true": "--cpu-bind=boards is not supported",
        "--jobid=7 true": "--jobid=7 is not this task's job",
        "-o no/file true": "cannot open no/file for stdout",
    }
    job = sbatch(node, "-n 2 --mem=1G",
                 "\n".join(f"srun {words} && exit 9" for words in refusals) + "\n:")
    lines = job.done().stderr.splitlines()
    assert len(lines) == len(refusals)
    for line, cause in zip(lines, refusals.values()):
        assert line.startswith(f"srun: error: {cause}")


def test_steps_wait_for_the_cpus_of_their_own_task(node):
    gate = Gate(node)
    log = node.work / "steps"
    log.touch()
    step = f"srun -n 1 sh -c 'echo + >>steps; {gate.wait}; echo - >>steps' &\n"
    job = sbatch(node, "-n 2", step * 5 + "wait")
    until(lambda: len(log.read_text().split()) >= 2, "two steps")
    sbatch(node, "-n 2", "srun true", "other").done()
    gate.open()
    job.done()
    marks = "".join(log.read_text().split())
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(11)) == 2
    assert len(marks) == 10
