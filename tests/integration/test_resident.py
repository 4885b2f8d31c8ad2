"""`resident = yes`: one program does many tasks, and each is still a task."""
import csv
import errno
import json
import os
import signal
import sys
import textwrap

import pytest

from harness import WORKER, is_alive, kill, refused, spec, until
from test_task_nodes import add_trio

END = 'echo "$PILOTFS_END" 0'
GATE = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def one(bare_mount):
    """A mount with one slot, so that one program does a job's tasks in order."""
    bare_mount.add_site("here", cpus_per_node=1, memory_per_node="1G", preempt_after=0)
    return bare_mount


@pytest.fixture
def two(bare_mount):
    bare_mount.add_site("here", cpus_per_node=2, memory_per_node="1G")
    return bare_mount


def loop(mount, name, body, before=":", after=":", **keys):
    """A shell that notes its pid in NAME.starts, and runs body for each $item."""
    command = (f"echo $$ >>{name}.starts; {before}; "
               f"while IFS= read -r item; do {body}; done; {after}")
    return mount.submit(name, command, resident="yes", **keys)


def python(mount, name, text, **keys):
    start = (f"import os, sys, time\nEND = os.environ['PILOTFS_END']\n"
             f"print(os.getpid(), file=open('{name}.starts', 'a'), flush=True)\n")
    (mount.work / f"{name}.py").write_text(start + textwrap.dedent(text))
    return mount.submit(name, f"{sys.executable} -S {name}.py", resident="yes", **keys)


def starts(mount, name):
    path = mount.work / f"{name}.starts"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def gone(mount, name):
    until(lambda: not any(map(is_alive, starts(mount, name))), f"the end of {name}'s programs")


def table(job, name="tasks.tsv"):
    return list(csv.DictReader(job.read(name).splitlines(), delimiter="\t"))


def endings(job):
    job.wait()
    return [(row["state"], row["reason"], int(row["exit"]), int(row["attempts"]))
            for row in table(job)]


DONE = ("done", "", 0, 1)


def test_each_task_has_its_own_output_and_results(two):
    job = python(two, "a", """
        print("loading")
        for line in sys.stdin:
            item = line.strip()
            print("out", item)
            print("err", item, file=sys.stderr)
            print(END, 0, f"twice={2 * int(item)}", f"label='cat {item}'", flush=True)
        open("a.ended", "a").write("x")
        """, array="1-300").done()
    assert len(starts(two, "a")) <= 2
    assert job.task(1).stdout == "loading\nout 1\n"
    for index in range(1, 301):
        assert job.task(index).stdout.replace("loading\n", "") == f"out {index}\n"
        assert job.task(index).stderr == f"err {index}\n"
    assert [(row["twice"], row["label"]) for row in table(job, "results.tsv")] == \
        [(str(2 * index), f"cat {index}") for index in range(1, 301)]
    gone(two, "a")
    assert (two.work / "a.ended").read_text() == "x" * len(starts(two, "a"))


def test_programs_in_other_languages(one):
    (one.work / "items").write_text("a b\nc\n")
    commands = {
        "awk": """awk '{ print; print ENVIRON["PILOTFS_END"], 0; fflush() }'""",
        "inner": f"""while read -r x; do printf '%s;z' "$x" | awk -v RS=';' 'NR == 1'; """
                 f"{END}; done",
        "perl": """perl -ne 'BEGIN { $| = 1 } print; print "$ENV{PILOTFS_END} 0\\n"'""",
        "sed": 'sed -u "a $PILOTFS_END 0"',
        "piped": 'cat | sed -u "a $PILOTFS_END 0" | cat',
    }
    jobs = [one.submit(name, command, resident="yes", each_line="items")
            for name, command in commands.items()]
    jobs.append(one.put("script.sh", "#!/bin/sh\n#PILOTFS resident = yes\n"
                        f'#PILOTFS each_line = items\nwhile read -r x; do echo "$x"; {END}; done'))
    one.shell("printf '%s\\n' 'resident = yes' 'each_line = items' "
              """'command = sed -u "a $PILOTFS_END 0"' >"$Q/jobs/builtin.job" """)
    jobs.append(one.job("builtin"))
    for job in jobs:
        job.done()
        assert [job.task(index).stdout for index in (1, 2)] == ["a b\n", "c\n"]


def test_lines_rows_and_grids(one):
    long = "x" * 100000
    (one.work / "lines").write_text(f"{long}\n \\n$HOME 'é\n")
    (one.work / "rows.csv").write_text('name,the note\nn1,"a ""b""\nc\\d"\n')
    body = f'printf %s "$item${{PILOTFS_INDEX-}}${{name-}}${{lr-}}"; {END}'
    lines = loop(one, "lines", body, each_line="lines").done()
    plain = one.run("plain", 'printf %s "$PILOTFS_ITEM"', each_line="lines")
    assert [lines.task(index).stdout for index in (1, 2)] == [long, plain.task(2).stdout]
    assert loop(one, "alone", body).done().stdout == "1"
    rows = loop(one, "rows", body, each_row="rows.csv", grid={"lr": "1, 2"}).done()
    assert json.loads(rows.task(2).stdout) == {"name": "n1", "the_note": 'a "b"\nc\\d', "lr": "2"}
    mixed = loop(one, "mixed", body, each_line="lines", grid={"lr": "1"}).done()
    assert json.loads(mixed.task(1).stdout) == {"item": long, "lr": "1"}
    assert loop(one, "grid", body, grid={"lr": "7"}).done().task(1).stdout == '{"lr":"7"}'


def test_the_mark_is_found_however_it_is_written(one):
    job = python(one, "a", """
        mark = END.encode()
        def slowly(text):
            for byte in text:
                os.write(1, bytes([byte]))
                time.sleep(0.001)
        for item in map(int, sys.stdin):
            if item == 1: os.write(1, b"no newline" + mark + b" 0\\r\\n")
            if item == 2: slowly(mark[:20] + b"!" + mark + b" 0 a=1\\n")
            if item == 3: os.write(1, bytes(range(256)) * 2000 + mark + b" 0\\n")
            if item == 4: os.write(1, b"PILOTFS_END=" + mark + b"\\n" + mark + b" 0\\n")
            if item == 5: os.write(1, mark + b" 3 a=5 junk\\n")
            if item == 6: os.write(1, mark + b" ok\\n")
            if item == 7: os.write(1, mark + b" 256\\n")
            if item == 8: os.write(1, mark + b" 0 a=" + b"x" * 200000 + b"\\n")
            if item == 9: os.write(1, mark + b" 0 a=9\\n")
        """, array="1-9")
    assert endings(job) == [DONE] * 4 + [("failed", "exit", 3, 1)] + \
        [("failed", "unanswered", 1, 1)] * 2 + [("failed", "output", 1, 1), DONE]
    assert len(starts(one, "a")) == 1
    assert job.task(1).stdout == "no newline"
    assert len(job.task(2).stdout) == 21
    assert (job.task(3) / "stdout").read_bytes() == bytes(range(256)) * 2000
    assert job.task(4).stdout.startswith("PILOTFS_END=")
    assert "`junk`" in job.task(5).why and "`ok`" in job.task(6).why
    assert "limit of 64KiB" in job.task(8).why and job.task(9).stdout == ""
    assert [row["a"] for row in table(job, "results.tsv")] == \
        ["", "1", "", "", "5", "", "", "", "9"]


@pytest.mark.parametrize("pause", [":", "sleep 0.01"])
def test_a_mark_too_many_ends_no_other_task(one, pause):
    job = loop(one, "a", f'echo $item; echo "$PILOTFS_END" $((item % 2)); {pause}; {END}',
               before=END, array="1-20")
    assert endings(job) == [("failed", "exit", 1, 1), DONE] * 10
    assert [job.task(index).stdout for index in range(1, 21)] == [f"{i}\n" for i in range(1, 21)]
    assert "more often than it read an item" in job.task(1).why


def test_max_output_is_each_task_s(one):
    job = loop(one, "a", f"head -c $item /dev/zero; head -c $item /dev/zero >&2; {END}",
               array="500,30000000,30000001", max_output="1K").done()
    assert [len(job.task(index).stdout) for index in (500, 30000000, 30000001)] == [500, 1024, 1024]
    assert len(job.task(30000001).stderr) == 1024
    assert "max_output" in job.task(30000000).why and "max_output" not in job.task(500).why


def test_output_larger_than_the_worker_s_memory_arrives_whole(one):
    job = loop(one, "a", f"head -c 40000000 /dev/zero; {END}", array="1-2").done()
    assert [(job.task(index) / "stdout").stat().st_size for index in (1, 2)] == [40000000] * 2


def test_only_the_current_task_pays(one):
    job = loop(one, "a", "echo began $item; case $item in 2) exit 9;; 4) kill -SEGV $$;; "
               f"6) sleep 100;; 8) exit 0;; esac; {END}", array="1-9", walltime="1s")
    assert endings(job) == [DONE, ("failed", "exit", 9, 1), DONE, ("failed", "signal", 139, 1),
                            DONE, ("failed", "timeout", 143, 1), DONE,
                            ("failed", "unanswered", 1, 1), DONE]
    assert [job.task(index).stdout for index in range(1, 10)] == \
        [f"began {index}\n" for index in range(1, 10)]
    assert "PILOTFS_END" in job.task(8).why
    assert len(starts(one, "a")) in (4, 5)


def test_a_program_that_leaves_between_tasks_costs_none(one):
    job = loop(one, "a", f"echo $item; {END}; [ $((item % 3)) != 0 ] || exit 1", array="1-30")
    assert endings(job) == [DONE] * 30
    assert job.task(4).stdout == "4\n" and len(starts(one, "a")) in (10, 11)


def test_retries_retry_redo_and_update(one):
    (one.work / "items").write_text("a\nb\n")
    job = loop(one, "a", 'echo $item >>seen; [ $item = a -o $(grep -c b seen) -ge 3 ]; '
               'echo "$PILOTFS_END" $?', each_line="items", retries=1)
    assert endings(job) == [DONE, ("failed", "exit", 1, 2)]
    assert len(starts(one, "a")) == 1
    job.ctl("retry")
    job.done().task(1).ctl("redo")
    (one.work / "items").write_text("a\nb\nc\n")
    job.done().ctl("update")
    job.done()
    assert (one.work / "seen").read_text().split() == ["a", "b", "b", "b", "a", "c"]
    assert len(starts(one, "a")) == 4, "a job that has ended keeps no program of an older version"


def test_start_up_is_not_part_of_a_walltime(one):
    job = loop(one, "a", END, before=GATE, array="1-2", walltime="500ms")
    until(lambda: "has not read an item" in job.why, job.describe)
    (one.work / "go").touch()
    assert endings(job) == [DONE] * 2


def test_a_block_has_time_for_start_up(bare_mount, toy):
    toy.close_queue()
    toy.add_site(bare_mount)
    loop(bare_mount, "a", END, array="1-2", walltime="10s")
    assert 30 * 60 < until(bare_mount.blocks)[0].status["walltime"] < 40 * 60


@pytest.mark.parametrize("command", ["./missing", "echo no model >&2; exit 3"])
def test_a_program_that_cannot_start_ends_its_job(two, command):
    job = two.submit("a", command, resident="yes", array="1-1000000")
    assert job.wait() == "failed"
    assert 20 <= job.status["tasks_failed"] <= 22
    assert job.task(1).status["reason"] == "start"
    assert "keeps failing before its first answer" in job.why
    assert "missing" in job.why or "before it had read an item" in job.why


def test_a_program_that_never_answers_is_named(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=4)
    jobs = [python(mount, "unflushed", "for item in sys.stdin: print(END, 0)",
                   env={"PYTHONUNBUFFERED": ""}),
            mount.submit("all", f"cat | sort; {END}", resident="yes"),
            loop(mount, "stderr", f"{END} >&2", walltime="1h")]
    unsure = python(mount, "unsure", """
        import threading
        threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
        for item in sys.stdin: pass
        """)
    for job in jobs:
        assert job.wait() == "failed" and job.status["reason"] == "unanswered"
        assert "has not answered" in job.why and "flush" in job.why
    until(lambda: "has not answered" in unsure.why and "flush" in unsure.why, unsure.describe)
    assert unsure.state == "running"


def test_a_program_that_reads_ahead_while_it_waits_is_left_alone(one):
    command = f"cat | while read -r item; do sleep 0.8; {END}; done"
    one.submit("a", command, resident="yes").done()


def test_usage_and_memory_are_each_task_s(one):
    job = python(one, "a", """
        for item in map(int, sys.stdin):
            until = time.process_time() + 0.2 * (item == 2)
            while time.process_time() < until: pass
            if item == 4: kept = b"x" * (150 << 20); time.sleep(100)
            time.sleep(0.03)
            print(END, 0, flush=True)
        """, array="1-5", memory="100M")
    assert endings(job) == [DONE] * 3 + [("failed", "memory", 137, 1), DONE]
    rows = table(job)
    assert float(rows[1]["cpu_seconds"]) > 0.15 > float(rows[2]["cpu_seconds"])
    assert 0 < int(rows[4]["max_rss_bytes"]) < 50 << 20


def test_memory_that_leaks_over_brief_tasks_is_noticed(one):
    job = python(one, "a", """
        kept = []
        for item in sys.stdin:
            kept.append(b"x" * (1 << 20))
            time.sleep(0.002)
            print(END, 0, flush=True)
        """, array="1-150", memory="30M", retries=1).done()
    assert len(starts(one, "a")) > 1 and job.status["attempts"] > 150


def test_ranges_grow(one):
    job = loop(one, "a", f"[ $item = 1 ] || sleep 1.2; {END}", array="1-2", walltime="1s..4s")
    assert endings(job) == [DONE, ("done", "", 0, 2)]


def test_cancel_signal_and_hold(one):
    job = loop(one, "a", f"echo began; [ $item = 4 ] || {GATE}; {END}",
               before="trap 'echo caught' USR1", array="1-4")
    until(lambda: job.task(1).stdout)
    job.task(1).ctl("signal USR1")
    until(lambda: "caught" in job.task(1).stdout)
    job.task(3).ctl("hold")
    job.task(1).ctl("cancel")
    job.task(1).until("cancelled")
    (one.work / "go").touch()
    job.task(4).until("done")
    assert [job.task(index).state for index in (2, 3)] == ["done", "held"]
    gone(one, "a")
    job.ctl("release")
    job.task(3).until("done")
    assert job.task(2).stdout == "began\n"


def test_a_program_that_ignores_the_end_of_its_input_is_ended(one):
    loop(one, "a", END, after="trap '' TERM; sleep 100", grace="100ms").done()
    gone(one, "a")


def test_programs_that_end_slowly_leave_the_descriptors_of_newer_ones_alone(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=12)
    (mount.work / "leaving").touch()
    loop(mount, "old", f"until [ $(wc -l <old.starts) = 8 ]; do sleep 0.02; done; {END}",
         after=f"echo >>leaving; {GATE}", array="1-8", grace="1m").done()
    until(lambda: len((mount.work / "leaving").read_text()) == 8, "their input to end")
    job = loop(mount, "new", f"until [ -e on ]; do sleep 0.02; done; {END}", array="1-4")
    until(lambda: len(starts(mount, "new")) == 4, job.describe)
    (mount.work / "go").touch()
    gone(mount, "old")
    mount.run("later", "touch on")
    job.done()


def test_it_outlasts_a_killed_mount(one):
    job = loop(one, "a", f"echo $item; [ $item != 3 ] || {GATE}; {END}", array="1-50")
    until(lambda: job.task(3).stdout)
    one.kill()
    (one.work / "go").touch()
    one.start()
    assert endings(job) == [DONE] * 50
    assert [job.task(index).stdout for index in range(1, 51)] == [f"{i}\n" for i in range(1, 51)]
    assert len(starts(one, "a")) == 1
    gone(one, "a")


def done_in_another_block(mount, job):
    """It does not wait out the site's backoff."""
    until(lambda: mount.site("here").ctl("resume") or job.state == "done", job.describe)
    return job


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_its_task_runs_again_when_its_worker_ends(one, number):
    job = loop(one, "a", f"echo $item; [ $item != 3 ] || {GATE}; {END}", array="1-5")
    until(lambda: job.task(3).stdout)
    kill(one.workers()[0].status["pid"], number)
    until(lambda: not is_alive(starts(one, "a")[0]))
    (one.work / "go").touch()
    assert done_in_another_block(one, job).task(3).status["attempts"] == 2
    assert job.task(3).stdout == "3\n"


def test_work_that_the_end_of_its_block_cut_short_is_not_done(one):
    """Slurm's SIGTERM may reach a program before its worker."""
    job = python(one, "a", """
        import signal
        for item in sys.stdin:
            if not os.path.exists("go"):
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                print("began", flush=True)
                signal.sigwait([signal.SIGTERM])
                print(END, 0, flush=True)
                os.kill(int(open("go").read()), signal.SIGTERM)
            else:
                print("whole", END, 0, flush=True)
        """)
    until(lambda: job.stdout)
    worker = one.workers()[0].status["pid"]
    (one.work / "go").write_text(str(worker))
    kill(worker, signal.SIGCONT)
    kill(starts(one, "a")[0], signal.SIGTERM)
    assert done_in_another_block(one, job).stdout == "whole "


def test_a_task_is_preempted_with_its_program(one):
    job = loop(one, "a", f"echo $item; {GATE}; {END}", array="1-2", preemptible="yes")
    until(lambda: job.task(1).stdout)
    one.run("urgent", f"! kill -0 {starts(one, 'a')[0]} && touch go", priority=1)
    assert job.done().task(1).status["attempts"] == 2


def test_its_current_task_is_the_parent_of_what_it_submits(one):
    job = loop(one, "a", 'pilotfs run "$PILOTFS_QUEUE" -- echo inner $item; '
               f'echo $(cat "$PILOTFS_INDEX_FILE"); {END}', array="9-10").done()
    assert [job.task(index).stdout for index in (9, 10)] == ["inner 9\n9\n", "inner 10\n10\n"]


def idle_program(mount, **keys):
    """Its job's second task waits for ever."""
    mount.submit("first", "true", array="1-3", hold="yes", site="here").task(1).ctl("release")
    job = loop(mount, "idle", END, after="sleep 0.2; touch ended", array="1-3", after_each="first",
               site="here", **keys)
    job.task(1).until("done")
    return starts(mount, "idle")[0]


@pytest.mark.parametrize("need", [{"memory": "600M"}, {"gpus": 1}, {"resources": {"licence": 1}}])
def test_an_idle_program_leaves_before_its_room_is_used(bare_mount, need):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=2, memory_per_node="1G", gpus_per_node=1,
                   resources={"licence": 1})
    pid = idle_program(mount, **need)
    mount.run("small", f"kill -0 {pid}", site="here")
    mount.run("needy", f"test -e ended && ! kill -0 {pid}", site="here", **need)


def test_an_idle_program_leaves_a_node_that_another_s_task_holds(bare_mount):
    mount = bare_mount
    add_trio(mount)
    mount.submit("first", "true", array="1-4", hold="yes")
    job = loop(mount, "a", f"{GATE}; {END}", array="1-4", after_each="first", cpus=2)
    for index in (1, 2, 3):
        mount.job("first").task(index).ctl("release")
    until(lambda: len(starts(mount, "a")) == 3, job.describe)
    (mount.work / "go").touch()
    until(lambda: job.status["tasks_done"] == 3)
    mount.run("wide", "true", nodes=3, cpus=2)
    until(lambda: sum(map(is_alive, starts(mount, "a"))) <= 1, "all but the first node's to end")


def test_a_program_that_gave_up_its_core_gets_another(bare_mount):
    mount = bare_mount
    mount.add_site("here", provider="passive")
    (mount.home / "join").write_text(until(lambda: mount.site("here").read("join")))
    mount.spawn([WORKER, "--join", mount.home / "join", "--cpus", "2"],
                env={**mount.env, "PILOTFS_GRANT": "alone=1"})
    pid = idle_program(mount)
    mount.run("both", "true", cpus=2)
    other = mount.submit("other", f"echo $$; {GATE}")
    theirs = os.sched_getaffinity(int(until(lambda: other.stdout)))
    mount.job("first").task(3).ctl("release")
    mount.job("idle").task(3).until("done")
    assert starts(mount, "idle") == [pid] and not os.sched_getaffinity(pid) & theirs


def test_it_leaves_for_a_task_that_needs_its_cpu(one):
    job = loop(one, "a", f"echo $item; {GATE}; {END}", array="1-2")
    until(lambda: job.task(1).stdout)
    urgent = one.submit("urgent", "true", priority=1).until("queued")
    (one.work / "go").touch()
    job.done()
    urgent.done()
    assert len(starts(one, "a")) == 2


def test_it_stays_while_tasks_trickle_in(one):
    job = loop(one, "a", END, array="1-5", after_each="first", priority=1)
    one.submit("first", "sleep 0.05", array="1-5")
    job.done()
    assert len(starts(one, "a")) == 1


def test_an_idle_program_keeps_no_block(bare_mount):
    bare_mount.add_site("here", cpus_per_node=1, idle_timeout="500ms")
    idle_program(bare_mount)
    gone(bare_mount, "idle")
    assert (bare_mount.work / "ended").exists()
    bare_mount.blocks()[0].until("done")


def test_output_files_and_creates(one):
    job = loop(one, "a", "echo out $item; echo err $item >&2; "
               f"[ $item = 2 ] || touch made$item; {END}",
               array="1-3", stdout="logs/{index}.out", stderr="all.err", creates="made{index}")
    assert endings(job) == [DONE, ("failed", "output", 1, 1), DONE]
    assert (one.work / "logs/3.out").read_text() == "out 3\n"
    assert sorted((one.work / "all.err").read_text().splitlines()) == ["err 1", "err 2", "err 3"]
    assert len(starts(one, "a")) == 1
    body = f"echo 1; echo 2 >&2; echo 3; {END}"
    loop(one, "merged", body, stdout="both", stderr="both").done()
    assert (one.work / "both").read_text() == "1\n2\n3\n"
    quiet = loop(one, "quiet", body, stdout="/dev/null").done()
    assert (quiet.stdout, quiet.stderr) == ("", "2\n")
    for name, path, reason in (("full", "/dev/full", "exit"), ("blocked", "both/x", "start")):
        job = loop(one, name, body, stdout=path)
        assert job.wait() == "failed" and job.status["reason"] == reason and path in job.why


def test_the_result_file_and_the_outbox(one):
    job = loop(one, "a", '[ $item = 2 ] || echo file=$item >"$PILOTFS_RESULT"; '
               '[ $item = 1 ] || echo "command = true" >"$PILOTFS_OUTBOX/from$item.job"; '
               'echo "$PILOTFS_END" $((item == 3)) pair=$item', array="1-4")
    job.wait()
    assert [(row["file"], row["pair"]) for row in table(job, "results.tsv")] == \
        [("1", "1"), ("", "2"), ("3", "3"), ("4", "4")]
    assert sorted(path.name for path in one.jobs.glob("from*.job")) == ["from2.job", "from4.job"]


def test_a_site_with_no_shared_file_system(bare_mount):
    mount = bare_mount
    mount.add_site("far", cpus_per_node=1, shared_filesystem="no",
                   work_directory=mount.home / "far")
    (mount.work / "model").write_text("weights\n")
    job = loop(mount, "a", f"echo $$ $(cat model) >out$item; echo $item; {END}", array="1-3",
               stage_in="model", stage_out="out{index}", stdout="log{index}").done()
    assert len({(mount.work / f"out{index}").read_text() for index in (1, 2, 3)}) == 1
    assert "weights" in (mount.work / "out3").read_text() and job.task(3).stdout == "3\n"
    until(lambda: not any("model" in names for _, _, names in os.walk(mount.home / "far")),
          "its folder to be removed")


def test_keys_that_would_differ_by_task_are_refused(one):
    grid = {"grid": {"n": "1, 2"}}
    (one.work / "rows.csv").write_text("sample,size\na,1\n")
    for keys, words in (({"cwd": "d{index}"}, "one cwd"), ({"stdin": "x"}, "no stdin"),
                        ({"cpus": "{n}", **grid}, "same cpus"), ({"nodes": 2}, "one node"),
                        ({"gpus": "{n}", **grid}, "same gpus"),
                        ({"memory": "{n}", **grid}, "same memory"),
                        ({"checkpoint": "USR1"}, "no checkpoint"),
                        ({"stage_in": "{index}"}, "fetched once"),
                        ({"stage_out": "*.txt"}, "needs a placeholder"),
                        ({"command": 'run "$PILOTFS_ITEM"'}, "no $PILOTFS_ITEM"),
                        ({"command": "run $n", **grid}, "no $n"),
                        ({"command": "run $sample", "each_row": "rows.csv"}, "no $sample")):
        (one.work / "a.job").write_text(spec(**{"command": "cat", "resident": "yes", **keys}))
        result = one.pilotfs("check", "a.job", check=False)
        assert result.returncode and words in result.stdout + result.stderr
    for name in ("a.cmds", "a.sbatch"):
        (one.work / name).write_text("#!/bin/sh\n#PILOTFS resident = yes\ncat\n")
        result = one.pilotfs("check", name, check=False)
        assert result.returncode and "resident" in result.stdout + result.stderr
    with refused(errno.EINVAL):
        loop(one, "held", END, hold="yes").ctl("set cwd d{index}")
