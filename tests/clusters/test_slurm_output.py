"""The same jobs under the real Slurm and under pilotfs, and what the commands then print."""
import re
import socket

import pytest

from harness import until
from slurm_commands import Commands

# The centre gives whole cores of two threads, and has defaults for all of these.
COMMON = "-c2 -t 90 -A open -q normal -p batch"
JOBS = {
    "ok": ("--mem=1536M --comment='a b' -o ok-%j.log -e /dev/null", "true"),
    "bad": ("--mem-per-cpu=100 -t 1-2:3:4", "exit 3"),
    "killed": ("--mem=100", "kill -9 $$"),
    "running_long": ("--mem=1G --no-requeue", "exec sleep 600"),
    "stopped": ("--mem=100", "exec sleep 600"),
    "held": ("--mem=100 -H -N2", "true"),
    "after": ("--mem=100 -d afterok:{running_long}", "true"),
    "later": ("--mem=100 --begin=now+1hour", "true"),
    "array": ("--mem=100 -a 0-6:2%1", "sleep $((SLURM_ARRAY_TASK_ID * 300))"),
}
NOT_ARRAY = ",".join(f"{{{name}}}" for name in JOBS if name != "array")
STARTED = "{ok},{bad},{killed},{running_long}"
AIIDA = "^^^".join(f"%{letter}" for letter in "itrBuDCRPlMSjV")

# Each tool's own calls, and then the forms that scripts use.
CALLS = [
    "squeue -r --noheader -o '%i %t' -t all -u $USER",
    "squeue -r --noheader -o '%i %t' -t all -p batch",
    "squeue -r '--format=%i|%T' --states=all --noheader --name bad,array",
    "squeue --user=$USER --states=PD,CF,RF,RH,RQ,SE --noheader --format=%i -r",
    "squeue --user=$USER --states=R,S,CG,RS,SI,SO,ST --noheader --format=%i -r",
    f"squeue --noheader -o '{AIIDA}' --jobs={NOT_ARRAY}",
    "squeue -r -O JobArrayID,StateCompact,Reason -t pd,r,cd,f --me",
    "squeue -j {ok}", "squeue -j {running_long}", "squeue -j {array}_4", "squeue -j {unknown}",
    "squeue -j {unknown},{unknown}", "squeue -r", "squeue -r -t all", "squeue -r -l",
    "squeue -t all -o '%A|%F|%K|%a|%q|%k|%m|%N|%Z|%U|%g|%c|%y|%f|%v|%w|%x|%n' -j " + NOT_ARRAY,
    "squeue -j {held} -o '%d|%H|%I|%J'", "squeue -j {held} -O gres",
    "scontrol write batch_script {ok} saved",
    "squeue -h -j {running_long} -o 'a %5j|%.5j|%.20j|%.2l|%9T|%.3m'",
    "squeue -j {running_long} -O 'name:.8|,state:,username:.3x,numtasks,cpus-per-task:4,requeue'",
    "squeue -t all -j {ok},{bad},{killed} -O name,exit_code,restartcnt,stdin",
    "squeue -t sleepy", "squeue -j x",
    "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State "
    "--starttime {today}T00:00 --endtime now --name bad -j {bad},{ok}",
    "sacct -o JobID,State,NodeList --parsable2 -j {ok} -j {bad} -j {held} -j {array}_2",
    "sacct -P -n --format=JobIdRaw,State -j {bad}", "sacct -j {bad}.batch --format=Reason",
    "sacct -j {bad}.0 --format=Reason", "sacct -j {ok} -n -X -o account%-25,state%20,jobname%3",
    "sacct -X --format=jobid,state%20 --job {stopped}", "sacct -j {ok},{bad}", "sacct -b -j {bad}",
    "sacct -j {unknown}",
    "sacct -X -j " + STARTED + ",{stopped} -o JobName,State,ExitCode,Reason,Account,NNodes,NCPUS,"
    "ReqMem,Timelimit,TimelimitRaw,Partition,User,QOS,UID,Group,ReqCPUS,AllocNodes,MaxRSS",
    "sacct -p -j {ok},{bad},{running_long} -o JobID,JobName,Start,End,Submit,ReqMem,NTasks,WorkDir",
    "sacct -XP -j {held} -o State,Start,End,Elapsed,NodeList,TotalCPU",
    "sacct -o foo", "sacct -j x",
    "scancel {unknown}", "scancel {ok}", "scancel -Q {ok}", "scancel x", "scancel",
    "scancel -v {ok} 2>&1", "scancel -v {unknown} 2>&1", "scancel -v {array}_6 2>&1",
    "scancel -s FOO {running_long}", "scancel -n nothing",
    "scontrol show job {unknown} 2>&1", "scontrol hold {ok}", "scontrol hold {unknown}",
    "scontrol requeue {held} 2>&1", "scontrol requeue {unknown} 2>&1",
    "scontrol requeue {running_long}", "scontrol release {running_long}",
    "scontrol update JobId={held} Comment=x TimeLimit=7 && squeue -h -j {held} -o '%k %l'",
    "scontrol show hostnames 'n[01-03,7],a,b[1-2]c[1-2]'",
    "sbatch -Q -W {common} --wrap 'exit 4'", "sbatch --test-only {common} --wrap true",
    "sbatch /dev/null", "sbatch --wrap true x",
]
SHOWN = ["{ok}", "{bad}", "{running_long}", "{array}_2"]
OWN_TO_EACH = {"JobId", "Priority", "TRES"}


def run_jobs(commands):
    ids = {}
    for name, (options, command) in JOBS.items():
        ids[name] = commands.submit(f"{COMMON} -J {name} {options.format(**ids)}", command)
    commands.until(ids["stopped"], "RUNNING")
    commands.run(f"scancel {ids['stopped']}")
    for name, state in (("ok", "COMPLETED"), ("bad", "FAILED"), ("killed", "FAILED"),
                        ("running_long", "RUNNING"), ("stopped", "CANCELLED"), ("held", "PENDING")):
        commands.until(ids[name], state)
    commands.until(ids["array"] + "_2", "RUNNING")
    until(lambda: commands.lines("squeue -h -r -t PD,CG -S j -o %r") == [
        "Dependency", "JobArrayTaskLimit", "JobArrayTaskLimit", "JobHeldUser", "BeginTime"])
    return ids


def plain(text, ids, folder):
    """Without ids, hosts and times, and the padding round an id, since ours are longer."""
    text = text.replace(str(folder), "FOLDER")
    for name, job in ids.items():
        text = re.sub(rf" *\b{job}(_\d+|\.batch)?\b *", rf" {name.upper()}\1 ", text)
    text = re.sub(r"\d+-\d+-\d+T[\d:]+|\w+ \w+ \d+ [\d:]+ \d+", "DATE", text)
    text = re.sub(r"\b(00:0|)0:\d\d\b", "TIME", text)
    return re.sub(rf" *\b(c\d+|{re.escape(socket.gethostname())})\b *", " HOST ", text)


def outputs(commands, unknown):
    commands.cwd.mkdir()
    ids = {**run_jobs(commands), "unknown": unknown}
    today = commands.lines("date -d yesterday +%F")[0]
    said = {}
    for job in SHOWN:
        shown = commands.run(f"scontrol show job -o {job.format(**ids)}").stdout
        pairs = re.findall(r"(\S+?)=(.*?)(?= \S+=|$)", shown.strip())
        said |= {f"{key} of {job}": plain(value, ids, commands.cwd).strip()
                 for key, value in pairs if key not in OWN_TO_EACH}
    for call in CALLS:
        result = commands.run(call.format(**ids, today=today, common=COMMON), check=False)
        lines = plain(result.stdout, ids, commands.cwd).splitlines()
        ours = [line for line in lines if not re.match(r" *\d{5}", line)]  # other tests' jobs
        said[call] = (result.returncode, sorted(ours) if call.startswith("squeue") else ours)
    commands.run("scancel --me")
    return said


@pytest.mark.heavy
@pytest.mark.xdist_group("centre")
def test_the_commands_print_what_slurms_do(centre_mount):
    mount = centre_mount
    mount.add_site("here", cpus_per_node=8, memory_per_node="8G")
    slurms = outputs(Commands(mount, is_real=True, cwd=mount.work / "slurm"), "60000000")
    ours = outputs(Commands(mount, cwd=mount.work / "pilotfs"), "4000000000")
    assert len(ours) > len(CALLS) + 30 * len(SHOWN)
    assert not [f"{call}: {ours[call]} != {slurms.get(call)}"
                for call in ours if ours[call] != slurms.get(call)]
