"""A task's srun and sbcast on a site with no Slurm, and what a task has of its own in a block."""
import os
import resource

import pytest

from harness import until
from puppets import Gate, HandWorker, python, variables

CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"


@pytest.fixture
def node(bare_mount):
    bare_mount.add_site("here", cpus_per_node=8, gpus_per_node=4, max_blocks=1,
                        setup="export CUDA_VISIBLE_DEVICES=4,5,6,7")
    return bare_mount


def script(mount, options, body, name="j", site="here"):
    return mount.put(f"{name}.sbatch",
                     f"#!/bin/bash\n#SBATCH {options}\n#PILOTFS site = {site}\n{body}\n")


def test_a_steps_files_are_named_for_the_task_and_its_ranks(node):
    job = script(node, "-n 2 -a 7 -J 100%", """
        srun -o %x-%A-%a-%J-%2t -e err sh -c 'echo $SLURM_JOB_ID; echo $SLURM_PROCID >&2'
        echo old | tee kept >lost
        srun -n1 -o lost sh -c 'echo out; echo err >&2'
        srun -n1 -o kept --open-mode=append echo $SLURM_STEP_ID new
        srun -o 1 printenv SLURM_PROCID; srun -o none echo hidden
        seq 2 | srun -l cat | sort; srun -i kept head -n 1; srun <lost wc -l""").done()
    number = job.status["slurm_id"]
    files = {path.name: path.read_text() for path in node.work.iterdir()}
    assert sorted(files.pop("err").split()) == ["0", "1"]
    assert files == {f"100%-{number}-7-{number}.0-00": f"{number}\n", "lost": "out\nerr\n",
                     f"100%-{number}-7-{number}.0-01": f"{number}\n", "kept": "old\nnew\n"}
    assert job.stdout == "1\n0: 1\n0: 2\n1: 1\n1: 2\nold\nold\n2\n2\n"


def test_unbuffered_output_is_there_while_the_program_runs(node):
    gate = Gate(node)
    program = python(f"import os; print('early'); os.system({gate.wait!r})")
    job = script(node, "-n 1", f"srun --unbuffered -o log env -u PYTHONUNBUFFERED {program}")
    until(lambda: (node.work / "log").exists() and (node.work / "log").read_bytes() == b"early\n",
          job.describe)
    gate.open()
    job.done()


def test_options_that_change_what_a_rank_runs(node):
    (node.work / "ranks").write_text("# who does what\n0 echo first\n1-2 echo 'other %t' %o\n")
    job = script(node, "-n 3", """
        export A=1 B=2
        srun -n1 --export=ALL,C=3 sh -c 'echo $A $C'; srun -n1 --export=B sh -c 'echo $A $B'
        srun --multi-prog ranks more | sort
        srun -n1 --task-prolog="/bin/echo export D=4" --task-epilog="/bin/echo after" printenv D
        SLURM_LABELIO=1 srun -n1 --prolog="/bin/echo before" echo labelled
        srun -K sh -c '[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 600'; echo $?
        srun no-such-program; echo $?""").done()
    assert job.stdout.splitlines() == ["1 3", "2", "first more", "other 1 0 more", "other 2 1 more",
                                       "4", "after", "before", "0: labelled", "137", "2"]
    assert "task 1: Exited with exit code 3\n" in job.stderr


def test_steps_and_ranks_divide_the_tasks_gpus(node):
    other = node.submit("other", Gate(node).wait, gpus=1).until("running")
    show = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES' | sort | xargs"
    meet = ("sh -c 'touch met.$CUDA_VISIBLE_DEVICES; "
            "until [ $(ls met.* | wc -l) = 3 ]; do sleep 0.02; done'")
    job = script(node, "-n 3 --gres=gpu:3", f"""
        srun {show}; srun --gpus-per-task=1 {show}; srun --gpu-bind=map_gpu:2,0*2 {show}
        srun --gpus=2 --gpu-bind=single:2 {show}; srun -n1 --gres=none {show}
        for step in 1 2 3; do srun -n1 --gres=gpu:1 {meet} & done; wait; echo met.*""").done()
    assert job.stdout.splitlines() == ["0:5,6,7 1:5,6,7 2:5,6,7", "0:5 1:6 2:7", "0:7 1:5 2:5",
                                       "0:5 1:5 2:6", "0:", "met.5 met.6 met.7"]
    assert other.state == "running"


def test_each_signal_reaches_a_rank_once(node):
    (node.work / "count").write_text(
        "import os, signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, {35, 36})\n"
        "print(os.getppid(), flush=True)\n"
        "while signal.sigwaitinfo({35, 36}).si_signo == 35: print('got', flush=True)\n")
    job = script(node, "-n 1", "trap '' 35; srun /usr/bin/python3 count")
    srun = int(until(lambda: job.stdout, job.describe))
    for count, send in enumerate([lambda: job.ctl("signal 35"), lambda: job.ctl("signal 35 steps"),
                                  lambda: os.kill(srun, 35)], 1):
        send()
        until(lambda: job.stdout.count("got") >= count, job.describe)
    os.kill(srun, 36)
    assert job.done().stdout.count("got") == 3


def test_slurms_commands_stay_pilotfss_whatever_becomes_of_path(node):
    (node.work / "bin").mkdir()
    (node.work / "bin/srun").write_text("#!/bin/sh\necho wrong\n")
    (node.work / "bin/srun").chmod(0o755)
    (node.work / "start").write_text("STARTED=yes\n")
    job = script(node, "-n 1", f"#PILOTFS env.BASH_ENV = {node.work}/start\n"
                 "PATH=$PWD/bin:$PATH; srun echo $STARTED; bash -c 'srun echo child'\n"
                 "PATH=$PWD/bin:/usr/bin; srun echo reset; missing")
    assert (job.wait(), job.status["exit"], job.stdout) == ("failed", 127, "yes\nchild\nreset\n")
    assert job.stderr.endswith(".sbatch: line 6: missing: command not found\n")


def test_sbcast_copies_and_replaces_only_when_told(node):
    job = script(node, "-n 2", "echo a >a; chmod 750 a; sbcast a $TMPDIR/b; stat -c %a $TMPDIR/b\n"
                 "echo c >a; sbcast a $TMPDIR/b || cat $TMPDIR/b\n"
                 "sbcast -f a $TMPDIR/b; cat $TMPDIR/*")
    assert job.done().stdout == "750\na\nc\n"


def test_the_writers_umask_limits_and_srun_settings_pass(mount):
    show = "umask; ulimit -Ss; ulimit -Sn; echo $SLURM_MPI_TYPE $SLURM_CPU_BIND $SLURM_NTASKS"
    (mount.work / "a.job").write_text(f"command = {show}\n")
    (mount.work / "b.sbatch").write_text(f"#SBATCH --export=NIL --propagate=STACK\n{show}\n")
    mount.shell("umask 077; ulimit -Ss 4321; ulimit -Sn 765; cp a.job b.sbatch $Q/jobs/", env={
        **mount.env, "SLURM_MPI_TYPE": "pmix", "SLURM_CPU_BIND": "none", "SLURM_NTASKS": "9"})
    assert mount.job("a").done().stdout == "0077\n4321\n765\npmix none\n"
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert mount.job("b").done().stdout == f"0077\n4321\n{files}\npmix none\n"
    mount.shell("umask 027; rsync a.job $Q/jobs/c.job")
    assert not mount.job("c").done().stdout.startswith("0000")


def test_what_a_sites_setup_changes_wins_over_the_writers(bare_mount):
    bare_mount.add_site("here", setup="umask 007; ulimit -Ss 5432")
    bare_mount.shell("umask 077; ulimit -Ss 4321; ulimit -Sn 765\n"
                     "echo 'command = umask; ulimit -Ss; ulimit -Sn' >$Q/jobs/j.job")
    assert bare_mount.job("j").done().stdout == "0007\n5432\n765\n"


# ---- In a batch block ----

def block_worker(mount, *options, **env):
    mount.add_site("hand", "passive")
    HandWorker(mount, *options, env={"PBS_JOBID": "41.x", "PILOTFS_GRANT": "", **env}).joined()


def test_tasks_and_steps_have_cores_of_their_own(bare_mount):
    mine = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    block_worker(bare_mount, "--cpus", str(len(mine)))
    gate = Gate(bare_mount)
    job = bare_mount.submit("j", f"{CPUS}; {gate.wait}", array=f"1-{len(mine)}")
    until(lambda: all(job.task(index + 1).stdout for index in range(len(mine))), job.describe)
    gate.open()
    assert sorted(job.done().stdout.split(), key=int) == mine
    everywhere = bare_mount.shell(CPUS).stdout
    assert bare_mount.run("free", CPUS, pin="no").stdout == everywhere
    steps = script(bare_mount, f"-n {len(mine)}", f"srun sh -c '{CPUS}' | sort -n | xargs\n"
                   f"srun -n1 sh -c '{CPUS}'\n"
                   f"srun -n1 --cpu-bind=map_cpu:{mine[-1]} sh -c '{CPUS}'\n"
                   "! srun -n1 --cpu-bind=map_cpu:9999 true", "steps", "hand")
    assert steps.done().stdout == f"{' '.join(mine)}\n{everywhere}{mine[-1]}\n"


def test_cores_that_other_jobs_may_have_are_not_pinned_to(bare_mount):
    block_worker(bare_mount, NCPUS="1", PBS_NODEFILE="/dev/null")
    assert bare_mount.run("j", CPUS).stdout == bare_mount.shell(CPUS).stdout


def test_only_scratch_folders_of_the_block_are_divided(bare_mount):
    folders = {name: str(bare_mount.home / folder) for name, folder in [
        ("PBS_JOBFS", "local"), ("FAST", "job.41"), ("SCRATCH", "lasting"), ("MY_TMP", "mine.41")]}
    for folder in folders.values():
        os.mkdir(folder)
    submitter = {**bare_mount.env, "MY_TMP": folders["MY_TMP"], "MARK": "1", "SCRATCH": "/login"}
    described = bare_mount.command(["pilotfs-worker", "--describe-env"], env=submitter).stdout
    block_worker(bare_mount, PILOTFS_AT_SUBMIT=described, MARK="1", **folders)
    seen = variables(bare_mount.run("j", "touch $PBS_JOBFS/a $FAST/b && env -0"))
    assert seen["SCRATCH"] == folders["SCRATCH"] and not {"MARK", "MY_TMP"} & set(seen)
    for name in "PBS_JOBFS", "FAST":
        assert os.path.dirname(seen[name]) == folders[name]
        until(lambda: not os.listdir(folders[name]), f"{name} to be emptied")
