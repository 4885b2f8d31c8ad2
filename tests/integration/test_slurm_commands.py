"""sbatch, squeue and the rest, on a machine with no Slurm or with a mock of it."""
import os
import re
import signal
import subprocess

import pytest

from harness import BUILD, needs_root, until
from manual import quoted, rows, section
from slurm_commands import Commands

NAMES = "sbatch squeue sacct scancel scontrol sbcast srun".split()
UNKNOWN = 4000000000  # in pilotfs's range
WAITS = "touch began-$SLURM_JOB_ID; exec sleep 600"


@pytest.fixture(scope="session")
def no_slurm(tmp_path_factory):
    """The whole PATH of a machine that has no Slurm."""
    folder = tmp_path_factory.mktemp("no-slurm")
    for name in set(os.listdir("/usr/bin")) - {*NAMES, "sinfo", "sacctmgr", "sshare"}:
        (folder / name).symlink_to(f"/usr/bin/{name}")
    return folder


@pytest.fixture
def programs(tmp_path):
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


@pytest.fixture
def idle(new_mount, programs, no_slurm):
    """The commands of a queue with no site."""
    mount = new_mount()
    mount.extra_env["PATH"] = f"{BUILD}:{programs}:{no_slurm}"
    return Commands(mount.start("--no-local"))


@pytest.fixture
def slurm(idle):
    idle.mount.add_site("here", cpus_per_node=4, memory_per_node="4G")
    return idle


@pytest.fixture
def real_calls(programs, tmp_path):
    """Installs a Slurm that only notes its calls, and gives a function that takes those."""
    log = tmp_path / "calls"
    for name in (*NAMES, "sinfo"):
        (programs / name).write_text(f'#!/bin/sh\necho "{name} $*" >>{log}\necho real\n')
        (programs / name).chmod(0o755)

    def take():
        calls = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return calls
    return take


def started(slurm, options="", command=WAITS):
    job = slurm.submit(options, command)
    until((slurm.cwd / f"began-{job}").exists)
    return job


def test_a_script_comes_as_a_file_on_stdin_or_wrapped(slurm):
    script = '#!/bin/sh\n#SBATCH -t 5 -c 1\necho "$SLURM_JOB_ID $SLURM_JOB_NAME $*"\n'
    (slurm.cwd / "run it").write_text(script)
    for line, rest in (("'run it' 'a  b' -x", "run it a  b -x"), ("", "sbatch "),
                       ("/dev/stdin", "stdin "), ("-J '../a b' 'run it'", "../a b "),
                       ("--wrap '#SBATCH -J no\necho $SLURM_JOB_ID $SLURM_JOB_NAME'", "wrap")):
        said = slurm.run(f"sbatch --wait -t 7 {line}", input=script).stdout
        job = said.split()[3]
        assert said == f"Submitted batch job {job}\n"
        assert (slurm.cwd / f"slurm-{job}.out").read_text() == f"{job} {rest}\n"
        assert slurm.lines(f"squeue -h -t all -j {job} -o %l") == ["7:00"]
    assert f"   Command={slurm.cwd}/run it a  b -x" in slurm.lines("scontrol show job")
    assert slurm.mount.job("wrap").status["slurm_id"] == int(job)


REFUSALS = [
    ("sbatch missing", "Unable to open file missing"),
    ("sbatch /dev/null", "empty"),
    ("echo true | sbatch", "#!"),
    ("sbatch /dev/zero", "larger than"),
    ("sbatch --wrap true x", "arguments"),
    ("sbatch --tiem=5 --wrap true", "--tiem"),
    ("sbatch --container=x --wrap true", "--container"),
    ("printf '#!/bin/sh\\n#SBATCH -c x\\n' | sbatch", ":2: "),
    ("sbatch -d afterok:12 --wrap true", "12 is not one of pilotfs's"),
    ("srun --pty bash", "--pty"),
    ("sbcast a b", "within a job"),
    ("squeue --steps", "--steps"),
    ("squeue -hs", "-s"),
    ("squeue -o '%i %.5z'", "%.5z"),
    ("squeue -O JobID,Reboot", "Reboot"),
    ("squeue -t sleepy", "sleepy"),
    ("squeue -j x", "Invalid job id: x"),
    ("sacct -o JobID,AveRSS", "AveRSS"),
    ("sacct --json", "--json"),
    ("sacct -S soon", "soon"),
    ("scancel", "No job identification"),
    ("scancel --me ''", "Invalid job id"),
    ("scancel -i --me", "-i"),
    (f"scancel -s FOO {UNKNOWN}", "FOO"),
    (f"scancel {UNKNOWN}_[1-99999999999]", "Invalid job id"),
    ("scancel 12", "12 is not pilotfs's"),
    (f"scancel {UNKNOWN}.0", "is a step"),
    ("sbatch --export-file=missing --wrap true", "cannot read missing"),
    (f"scontrol write batch_script {UNKNOWN}", "Invalid job id"),
    (f"scontrol suspend {UNKNOWN}", "suspend"),
    (f"scontrol update JobId={UNKNOWN} Shared=1", "Shared"),
    (f"scontrol update JobId={UNKNOWN} Comment=$'a\\ncancel'", "one line"),
    ("scontrol show node", "real Slurm"),
]


def test_what_is_not_supported_is_named(idle):
    for line, cause in REFUSALS:
        assert cause in idle.refusal(line), line
    assert os.listdir(idle.mount.jobs) == []


def test_a_nodefile_is_read_where_sbatch_runs(idle):
    (idle.cwd / "hosts").write_bytes(b"n1\r\n\r\nn2\r\n")
    assert idle.lines(f"squeue -h -o %n -j {idle.submit('-F hosts')}") == ["n1,n2"]
    assert "cannot read missing" in idle.refusal("sbatch -F missing --wrap true")


def test_wait_gives_the_worst_exit_code(slurm):
    for options, code in (("--wrap 'exit 4'", 4), ("--wrap 'kill -9 $$'", 1),
                          ("-a 0-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'", 2)):
        assert slurm.run(f"sbatch -W {options}", check=False).returncode == code


def test_with_the_scheduler_away_nothing_is_printed(slurm):
    job = started(slurm, command="touch began-$SLURM_JOB_ID; until [ -e go ]; do sleep .05; done")
    waiter = slurm.mount.spawn(["bash", "-c", f"exec sbatch -W -d {job} --wrap 'exit 3'"],
                               env=slurm.env)
    assert waiter.stdout.readline()
    slurm.mount.kill()
    for line in ("squeue", "squeue -h", f"squeue -j {job},{job}", "sacct", f"sacct -n -j {job}",
                 f"scancel {job}", "scancel --me", f"scontrol show job {job}", "sinfo",
                 f"scontrol hold {job}", "scontrol show config", "sbatch --wrap true", "srun true"):
        assert "the scheduler has stopped" in slurm.refusal(line), line
    assert slurm.lines("scontrol show hostnames n[08-10],x") == ["n08", "n09", "n10", "x"]
    slurm.mount.start()
    assert slurm.lines("squeue -h -t R -o '%i %j %Z'") == [f"{job} wrap {slurm.cwd}"]
    (slurm.cwd / "go").touch()
    assert waiter.wait(60) == 3


def test_a_failed_slurm_env_stops_a_script(idle):
    assert idle.refusal('eval "$(pilotfs slurm-env /nowhere)"; echo went on')


def test_a_link_serves_its_own_queue_with_no_variable(idle):
    job = idle.submit("")
    assert idle.lines('env -i "$(command -v squeue)" -h -o %i') == [job]


def test_one_unknown_id_fails_and_a_list_does_not(idle):
    job = idle.submit("")
    assert "Invalid job id specified" in idle.refusal(f"squeue -j {UNKNOWN}")
    assert idle.lines(f"squeue -h --jobs={UNKNOWN},{UNKNOWN}") == []
    assert idle.lines(f"squeue -o %i --job {job},{UNKNOWN},{job} -h") == [job]


def test_every_task_of_an_array_has_a_row(idle):
    job = idle.submit("-a 0-9:3,20,30-32")
    idle.run(f"scancel {job}_3 {job}_[30-31]; scontrol hold {job}_9")
    assert idle.lines("squeue -h -t all -S i -o '%i %t %r'") == [f"{job}_{rest}" for rest in (
        "0 PD Resources", "3 CA None", "6 PD Resources", "9 PD JobHeldUser", "20 PD Resources",
        "30 CA None", "31 CA None", "32 PD Resources")]
    raw = dict(line.split("|") for line in idle.lines(f"sacct -nP -o JobID,JobIDRaw -j {job}"))
    assert len(set(raw.values())) == 8 and raw[f"{job}_32"] == job
    assert idle.lines("sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State "
                      "--starttime now-2days --endtime now --name wrap")[:2] == [
        f"{job}_0|PENDING", f"{job}_3|CANCELLED by {os.getuid()}"]
    assert idle.lines("squeue --noheader --format=%i -r --clusters=far")[1] == f"{job}_0"
    assert idle.lines(f"squeue -h -o %i -j {raw[job + '_6']},{job}_20") == [f"{job}_20", f"{job}_6"]


@pytest.mark.heavy
def test_long_listings_lose_no_row_between_pages(idle):
    array = idle.submit("-a 1-450000")
    for number in range(5000):
        idle.mount.put(f"j{number}.sbatch", f"#!/bin/sh\n#SBATCH --comment={number % 3}\n")
    lines = idle.lines("squeue -h -o '%i %k'")
    assert lines[:450000] == [f"{array}_{index} (null)" for index in range(1, 450001)]
    assert [line.split()[1] for line in lines[450000:]] == [str(n % 3) for n in range(5000)]
    assert len(idle.lines(f"squeue -h -j {array}_[2-9000]")) == 8999


def test_each_ending_has_slurms_name(slurm):
    mount = slurm.mount
    done = slurm.submit("--comment=$'two\\nlines' -c2 --mem=1536M")
    failed = slurm.submit("", "exit 7")
    mount.put("slow.sbatch", "#!/bin/sh\n#PILOTFS walltime = 100ms\nexec sleep 600\n")
    mount.put("fat.sbatch", "#!/bin/bash\n#SBATCH --mem=5M\nx=$(seq 3000000); sleep 600\n")
    mount.submit("plain", "kill -USR1 $$")
    slurm.submit(f"-J never -d afterok:{failed}")
    slurm.until_empty()
    assert slurm.lines("sacct -XnP -o jobname,STATE,ExitCode,Comment") == [
        "wrap|COMPLETED|0:0|two lines", "wrap|FAILED|7:0|", "slow.sbatch|TIMEOUT|0:0|",
        "fat.sbatch|OUT_OF_MEMORY|0:125|", "plain|FAILED|0:10|", "never|CANCELLED|0:0|"]
    assert slurm.lines("squeue -h -t to,oom,f -o '%t %r'") == [
        "F NonZeroExitCode", "F JobLaunchFailure", "OOM OutOfMemory", "TO TimeLimit"]
    job, step = (line.split("|") for line in slurm.lines(
        f"sacct -nP -j {done} -o JobID,NodeList,NCPUS,ReqMem,MaxRSS"))
    assert job == [done, mount.job("wrap").status["host"], "2", "1.50G", ""]
    assert step[0] == f"{done}.batch" and step[4][0].isdigit()
    assert slurm.lines("sacct -Xn -S now+1hour") == []
    assert slurm.lines("sacct -Xn -E now-1hour -S now-2days") == []
    names = ",".join(slurm.run("sacct --helpformat").stdout.split())
    header, *values = slurm.lines(f"sacct --parsable --jobs={failed} --format={names}")
    assert dict(zip(header.split("|"), values[0].split("|"), strict=True))["State"] == "FAILED"


def test_scancel_takes_only_what_is_chosen(slurm):
    running = started(slurm, "-J a")
    held = [slurm.submit(f"-H {options}") for options in ("-J a", "-A x", "-p long", "-J d")]
    left = [running, *held]
    for options, cancelled in (("-p ''", None), ("-u someone-else", None), ("-n a -t PD", held[0]),
                               ("--account=x", held[1]), ("-p long -M all", held[2]),
                               (f"{held[3]} -Q --clusters=all", held[3]), ("--me", running)):
        slurm.run(f"scancel {options}")
        left = [job for job in left if job != cancelled]
        until(lambda: slurm.lines("squeue -h -S i -o %i") == left, options)
    assert slurm.run(f"scancel -v {running}").stderr.splitlines() == [
        f"scancel: Terminating job {running}",
        f"scancel: error: Kill job error on job id {running}: "
        "Job/step already completing or completed"]


def test_a_signal_goes_to_the_steps_or_to_the_script(slurm):
    job = started(slurm, "-o log", """trap 'echo script' USR1
        srun sh -c "trap 'echo step' USR1; touch began-$SLURM_JOB_ID; while :; do sleep .05; done" &
        while :; do wait; done""")
    log = slurm.cwd / "log"
    slurm.run(f"scancel {job} --signal SIGUSR1")
    until(lambda: "step" in log.read_text())
    slurm.run(f"scancel -b -s usr1 {job}")
    until(lambda: "script" in log.read_text())
    assert re.findall("(?m)^(?:step|script)$", log.read_text()) == ["step", "script"]


def test_scontrol_changes_a_job(slurm):
    job = slurm.submit("-H -t 5 -o log --open-mode=append", "echo ran")
    assert "pending" in slurm.refusal(f"scontrol requeue {job}")
    slurm.run(f"scontrol update job={job} TimeLimit=1:30:00 'Comment=a # b' JobName=new")
    assert slurm.lines("squeue -h -o '%j|%k|%l|%r'") == ["new|a # b|1:30:00|JobHeldUser"]
    slurm.run(f"scontrol release {job}")
    slurm.until(job, "COMPLETED")
    assert "finished" in slurm.refusal(f"scontrol hold {job}")
    slurm.run(f"scontrol requeuehold {job}")
    assert slurm.lines("squeue -h -o %r") == ["JobHeldUser"]
    slurm.run(f"scontrol release {job}")
    slurm.until(job, "COMPLETED")
    assert (slurm.cwd / "log").read_text() == "ran\nran\n"
    assert " Restarts=1 " in slurm.run(f"scontrol show jobid -dd {job} -o").stdout
    assert "Invalid job id" in slurm.refusal(f"scontrol requeue {UNKNOWN}")


def test_an_arrays_throttle_can_be_changed(slurm):
    job = slurm.submit("-a 1-4%1", WAITS)
    for most, running in ((1, 1), (3, 3), (2, 3), (0, 4)):
        slurm.run(f"scontrol update JobId={job} ArrayTaskThrottle={most}")
        slurm.until(job, *["RUNNING"] * running, *["PENDING"] * (4 - running))
    assert slurm.lines(f"scontrol show job {job}")[0].split()[2] == "ArrayTaskId=4"
    slurm.run(f"scancel '{job}_*'")
    slurm.until_empty()


def test_a_running_job_is_not_said_to_have_a_new_limit(slurm):
    job = started(slurm, "-t 5")
    assert "is running" in slurm.refusal(f"scontrol update JobId={job} TimeLimit=60")
    slurm.run(f"scontrol update JobId={job} Comment=new Name=other")


def test_a_job_that_no_site_can_run_says_so(slurm):
    started(slurm, "-c4")
    jobs = [slurm.submit(options) for options in ("-c4", "-c5", "-c4")]
    assert slurm.lines(f"squeue -h -S i -o %r -j {','.join(jobs)}") == [
        "Resources", "BadConstraints", "Resources"]


def test_a_script_can_save_itself(slurm):
    script = ("#!/bin/sh\nscontrol write batch_script $SLURM_JOB_ID -\n"
              "scontrol write batch_script $SLURM_JOB_ID >/dev/null\n")
    job = slurm.lines("sbatch -W --parsable", input=script)[0]
    assert [(slurm.cwd / f"slurm-{job}.{end}").read_text() for end in ("out", "sh")] == [script] * 2


def test_a_script_gets_the_variables_that_sbatch_passes(slurm):
    (slurm.cwd / "some").write_bytes(b"A=1\0B=two\nlines")
    for before, options, shown in (("C=3 SLURM_LOGS=x", "", "||3|x"),
                                   ("SLURM_JOB_ID=12 SLURM_LOGS=x", "", "|||"),
                                   ("C=3", "--export-file=some", "1|two\nlines||"),
                                   ("C=3", "--export-file=7 7<some", "1|two\nlines||"),
                                   ("C=3", "--export-file=/dev/null", "|||")):
        slurm.run(f"{before} sbatch -W -o log {options} --wrap 'echo \"$A|$B|$C|$SLURM_LOGS\"'")
        assert (slurm.cwd / "log").read_text() == shown + "\n"


def test_srun_waits_for_a_pipeline_but_not_for_its_callers_input(slurm):
    silent = slurm.mount.spawn(["srun", "echo", "ran"], env=slurm.env, stdin=subprocess.PIPE)
    assert slurm.lines("(sleep 2; echo late) | srun cat") == ["late"]
    assert (silent.wait(60), silent.stdout.read()) == (0, "ran\n")


def test_a_task_has_the_commands_and_requeues_only_itself(slurm):
    job = slurm.submit("-a 1-2 --export=NONE -o %a.log --open-mode=append", """
        echo "$(squeue -h -j ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %T)"
        [ $SLURM_ARRAY_TASK_ID = 2 ] || exit 0
        [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID && sleep 600; }
        sbatch -W -Q -o child.log --wrap 'echo child'""")
    slurm.until(job, "COMPLETED", "COMPLETED")
    assert [(slurm.cwd / f"{name}.log").read_text() for name in (1, 2, "child")] == [
        "RUNNING\n", "RUNNING\nRUNNING\n", "child\n"]


def test_a_task_that_requeues_itself_is_told_that_it_has(slurm):
    # The leak check at a program's exit hangs if the task is signalled meanwhile.
    job = slurm.submit("-a 1-4 -o log --open-mode=append", """trap : TERM
        export ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
        [ "$SLURM_RESTART_COUNT" = 10 ] || { scontrol requeue $SLURM_JOB_ID; echo $?; }""")
    slurm.until(job, *["COMPLETED"] * 4)
    assert (slurm.cwd / "log").read_text() == "0\n" * 40


def test_srun_outside_a_job_is_a_job(slurm):
    result = slurm.run("srun -n2 -l -t 3 -J two sh -c 'echo $SLURM_NTASKS; echo e >&2; exit 5'",
                       check=False)
    assert (sorted(result.stdout.splitlines()), result.returncode) == (["0: 2", "1: 2"], 5)
    assert "1: e" in result.stderr
    assert slurm.lines("sacct -XnP -o JobName,NCPUS,Timelimit,State") == ["two|2|00:03:00|FAILED"]
    assert slurm.run("srun cat", input="100% 'it'\0\\n").stdout == "100% 'it'\0\\n"
    waiting = slurm.mount.spawn(["srun", "sh", "-c", "echo began; exec sleep 600"], env=slurm.env)
    assert waiting.stdout.readline() == "began\n"
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(60) != 0
    slurm.until_empty()


def test_srun_in_a_task_goes_by_the_job_that_its_variables_name(slurm, real_calls):
    slurm.submit("-W -n2 -o log", """env -u SLURM_NTASKS srun echo rank
        env -u SLURM_JOB_ID srun -J apart echo apart; SLURM_JOB_ID=12 srun a""")
    assert (slurm.cwd / "log").read_text().split() == ["rank", "rank", "apart", "real"]
    assert real_calls() == ["srun a"] and slurm.mount.job("apart").state == "done"


def test_what_is_not_ours_goes_to_the_real_slurm(idle, real_calls):
    job = idle.submit("")
    for line in ("squeue -s -j 12", "sacct -j 12.0 -o AveRSS", "scancel -i 12_3", "sinfo -N",
                 "scontrol show job 12", "scontrol hold 12", "scontrol show node n1",
                 "scontrol update NodeName=n1 State=RESUME", "scontrol ping",
                 "srun --jobid=12 true"):
        assert (idle.lines(line), real_calls()) == (["real"], [line])
    for name in ("srun", "sbcast"):
        idle.run(f"SLURM_JOB_ID=12 {name} a b")
        assert real_calls() == [f"{name} a b"]
    assert idle.lines(f"squeue -o %i -j 12,{job}") == ["JOBID", job, "real"]
    assert real_calls() == ["squeue --format=%i --noheader --jobs=12,12"]
    for line in ("scancel 12", "scancel 12_1", "scontrol requeue 12",
                 "scontrol update Job=12 Nice=1"):
        assert "block" in idle.refusal(f"PILOTFS_BLOCK_JOB_ID=12 {line}")
    idle.run(f"scancel -Q {job} 12; scancel --me")
    assert real_calls() == ["scancel --quiet 12"] and idle.lines("squeue -h") == []


def test_the_provider_finds_the_real_commands(idle, programs, real_calls):
    for mock in programs.iterdir():
        mock.write_text(mock.read_text().replace("echo real", f"[ {mock.name} != sbatch ]"))
    mount = idle.mount
    mount.extra_env["PATH"] = Commands(mount).env["PATH"] + ":" + idle.env["PATH"]
    mount.restart().add_site("hpc", "slurm", cpus_per_node=1, max_time="1h")
    job = idle.submit("")
    until(lambda: any(call.startswith("sbatch") for call in real_calls()))
    assert idle.lines("squeue -h -o %i") == [job]


def test_with_no_slurm_the_sites_stand_in_for_it(idle):
    idle.mount.add_site("far", "command", submit="false", poll="true", cancel="true", account="lab",
                        **{"queue long": {"max_time": "36h"}})
    assert idle.lines("sinfo -o %P") == ["PARTITION", "pilotfs*", "long"]
    assert idle.lines('sacctmgr -n -s list user "$USER" format=account%256') == ["lab"]
    assert idle.lines("sshare -U --format Account%256 --noheader") == ["lab"]
    assert "MaxTime=1-12:00:00" in idle.run("scontrol show partition long").stdout
    assert "MinJobAge               = 300 sec" in idle.lines("scontrol show config")


def test_the_manual_lists_sacct_fields(idle):
    listed = {row[0]: quoted(row[1]) for row in rows(section("slurm.md", "Fields"))}
    assert listed["`sacct -o`"] == idle.run("sacct --helpformat").stdout.split()
    idle.run(f"squeue -O {','.join(listed['`squeue -O`'])}")
    idle.run(f"squeue -o {''.join(listed['`squeue -o`'])}")


def test_a_user_and_group_that_only_the_system_knows(idle, programs):
    """A static command finds those of LDAP as it here finds those that /etc lacks."""
    needs_root("hide the machine's users")
    (programs / "id").write_text('#!/bin/sh\n[ "$1" = -run ] && echo ada || echo maths\n')
    (programs / "id").chmod(0o755)
    idle.mount.submit("j", "true").until("queued")
    hide = "for file in passwd group nsswitch.conf; do mount --bind /dev/null /etc/$file; done"
    script = f'eval "$(pilotfs slurm-env $Q)"; {hide}; USER=other squeue -h -u ada -o "%u %g"'
    assert idle.mount.command(["unshare", "--mount", "bash", "-ec", script]).stdout == "ada maths\n"
