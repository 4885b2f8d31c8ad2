"""A script's id, signal, requeueing and start, on a site with no Slurm."""
import errno
import time

from harness import refused, until
from puppets import Gate


def script(mount, name, options, body="true"):
    return mount.put(f"{name}.sbatch", f"#!/bin/bash\n#SBATCH {options}\n{body}\n")


def test_ids_and_what_waits_for_them_outlast_a_crash(mount):
    array = script(mount, "array", "-a 1-3 --hold -J x")
    removed = script(mount, "removed", "").done()
    ids = [each.status["slurm_id"] for each in (*map(array.task, (1, 2, 3)), removed)]
    assert len(set(ids)) == 4 and all(2**26 < each < 2**32 for each in ids)
    waiting = [script(mount, "both", f"-d afterok:{ids[0]}:{ids[3]}"),
               script(mount, "single", "-d singleton -J x")]
    assert "task 1 of job array" in waiting[0].why
    mount.ctl("remove removed")
    mount.kill()
    mount.start()
    assert [array.task(index).status["slurm_id"] for index in (1, 2, 3)] == ids[:3]
    assert [job.state for job in waiting] == ["waiting", "waiting"]
    assert mount.run("new", "true").status["slurm_id"] > max(ids)
    array.ctl("release")
    for job in waiting:
        job.done()


def test_a_list_that_grows_keeps_its_ids(mount):
    (mount.work / "list").write_text("a\nb\n")
    job = mount.run("j", "true", each_line="list")
    ids = [job.task(index).status["slurm_id"] for index in (1, 2)]
    ids.append(mount.run("other", "true").status["slurm_id"])
    (mount.work / "list").write_text("a\nb\nc\n")
    job.ctl("update")
    added = job.done().task(3).status["slurm_id"]
    mount.restart()
    assert added not in ids
    assert [job.task(index).status["slurm_id"] for index in (1, 2, 3)] == [*ids[:2], added]


def test_the_warning_reaches_the_script_or_its_steps(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2)
    body = ("#PILOTFS walltime = 60s\ntrap 'echo script; kill $!; exit 0' USR1\n"
            "srun bash -c 'trap \"echo step; kill \\$!; exit 0\" USR1; sleep 99 & wait' & wait")
    jobs = {"script": script(bare_mount, "b", "--signal=B:USR1@58", body),
            "step": script(bare_mount, "s", "--signal=SIGUSR1@58", body)}
    assert {name: job.done().stdout for name, job in jobs.items()} == \
        {"script": "script\n", "step": "step\n"}


def test_a_task_that_ignores_its_warning_still_times_out(mount):
    job = script(mount, "j", "--signal=B:USR1@1", "#PILOTFS walltime = 2s\n"
                 "trap 'echo warned' USR1; sleep 99 & wait; wait")
    assert (job.wait(), job.status["reason"], job.stdout) == ("failed", "timeout", "warned\n")


def test_a_requeued_script_starts_again_under_its_id(mount):
    gate = Gate(mount)
    body = f"echo $SLURM_JOB_ID ${{SLURM_RESTART_COUNT:-0}}; {gate.wait}"
    for mode, kept in ("append", slice(None)), ("truncate", slice(-1, None)):
        job = script(mount, mode, f"-o {mode} --open-mode={mode}", body)
        log = mount.work / mode
        until(lambda: log.exists() and log.read_text(), "the first attempt")
        job.ctl("requeue")
        gate.open()
        job.done().ctl("requeue")
        lines = [f"{job.done().status['slurm_id']} {count}" for count in range(3)]
        assert log.read_text().splitlines() == lines[kept]
    with refused(errno.EPERM):
        script(mount, "once", "--no-requeue").done().ctl("requeue")


def test_a_script_waits_for_its_begin_and_heeds_its_deadline(mount):
    mount.extra_env["TZ"] = "XYZ-5"
    mount.restart()
    soon = int(time.time()) + 2
    there = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(soon + 5 * 3600))
    jobs = [script(mount, "at", f"--begin={there}", "date +%s"),
            script(mount, "in", "--begin=now+2", "date +%s")]
    assert mount.wait() == "done"
    assert all(int(job.stdout) >= soon for job in jobs)
    assert "--begin is 1h" in script(mount, "later", "-b now+1hour").why
    late = script(mount, "late", "-t 10 --deadline=now+5minutes")
    assert late.wait() == "cancelled" and "--deadline" in late.why


def test_what_only_a_batch_system_can_honour_is_noted(mount):
    job = script(mount, "j", "-p bigmem -A project -C fast").done()
    assert "--partition=bigmem --account=project --constraint=fast is ignored" in job.why


def test_set_changes_an_option(mount):
    job = script(mount, "j", "--hold -J old -t 1", "echo $SLURM_JOB_NAME")
    job.ctl("set --job-name=a b")
    job.ctl("set --time 5")
    for wrong in "--time=soon", "--array=1-2", "--nothing=1":
        with refused(errno.EINVAL):
            job.ctl(f"set {wrong}")
    job.ctl("release")
    assert job.done().stdout == "a b\n" and "walltime = 5m" in job.read("status")
