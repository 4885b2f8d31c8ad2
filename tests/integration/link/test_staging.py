"""Staging to a worker that sees neither the job's directory nor the mount's state."""
import os
import stat
from pathlib import Path

import pytest

from harness import memory_bytes, until
from puppets import Gate
from remote import JoinFile, Tap

MIB = 1 << 20
BIG_MIB = int(os.environ.get("PILOTFS_STAGED_MIB", 128))


def add_site(mount):
    return JoinFile.of(mount.add_site("far", "passive", cpus_per_node=4, shared_filesystem="no",
                                      work_directory="scratch"))


@pytest.fixture
def far(bare_mount, node):
    return node(bare_mount, add_site(bare_mount), is_apart=True)


@pytest.fixture
def tap(bare_mount, node):
    """Stands between the mount and such a worker."""
    join = add_site(bare_mount)
    with Tap(join.port) as tap:
        node(bare_mount, join.only_at(tap.address), is_apart=True).joined()
        yield tap


def names(folder):
    return sorted(os.listdir(folder))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def failure_of(job):
    assert job.wait() == "failed"
    assert job.status["reason"] == "stage"
    return job.why


def test_folders_and_modes_are_kept_both_ways(bare_mount, far):
    work = bare_mount.work
    bare_mount.shell("""
        mkdir -p 'tools/a b/empty' && echo private >'tools/a b/$(note)' && touch unasked
        printf '#!/bin/sh\\necho made\\n' >tools/make
        chmod 750 tools/make 'tools/a b' && chmod 400 'tools/a b/$(note)'""")
    job = bare_mount.run(
        "copy", f"ls -A . {work} && cp -a tools back && tools/make >made && touch litter",
        stage_in="tools", stage_out="back, made")
    assert job.stdout == f".:\ntools\n\n{work}:\n"
    assert names(work) == ["back", "made", "tools", "unasked"]
    assert (work / "made").read_text() == "made\n"
    bare_mount.shell("diff -r tools back")
    assert [mode(work / "back" / name) for name in ("make", "a b", "a b/$(note)")] == \
        [0o750, 0o750, 0o400]


def test_each_task_has_a_fresh_folder_that_is_then_removed(bare_mount, far):
    bare_mount.shell("mkdir in && for i in 1 2 3 4 5 6; do echo $i | tee in/$i.a >in/$i.b; done")
    job = bare_mount.run("sweep", "pwd; mkdir out && cat in/* >out/sweep-$PILOTFS_INDEX",
                         array="1-6", stage_in="in/{index}.*", stage_out="out/{job}-{index}")
    for index in range(1, 7):
        assert (bare_mount.work / f"out/sweep-{index}").read_text() == f"{index}\n{index}\n"
    folders = {Path(line) for line in job.stdout.splitlines()}
    assert len(folders) == 6
    assert all(folder.is_relative_to(far.home / "scratch") for folder in folders)
    until(lambda: not any(folder.exists() for folder in folders), "the folders to be removed")


def test_with_a_shared_file_system_nothing_is_copied(mount):
    (mount.work / "input").touch()
    job = mount.run("same", "touch output; stat -c %i input output",
                    stage_in="input", stage_out="output")
    assert job.stdout == mount.shell("stat -c %i input output").stdout


def test_with_a_shared_file_system_a_missing_input_is_named(mount):
    for name in ("1.fq", "2.fq", "1.a", "3.a", "ref[1]"):
        (mount.work / name).touch()
    job = mount.submit("j", "echo ran", array="1-3", stage_in="ref[1], {index}.fq, {index}.[ab]")
    assert "2.[ab]: nothing matches it" in failure_of(job.task(2))
    assert "3.fq: No such file" in failure_of(job.task(3))
    assert (job.wait(), job.stdout) == ("failed", "ran\n")


def test_an_input_is_sent_once_a_worker_until_it_changes(bare_mount, tap):
    source = bare_mount.work / "input"
    source.write_bytes(b"a" * 4 * MIB)
    command = "tail -c 1 input; echo spoilt >>input"
    assert bare_mount.run("many", command, array="1-12", stage_in="input").stdout == "a" * 12
    assert bare_mount.run("another", command, stage_in="input").stdout == "a"
    assert 4 * MIB < tap.passed["down"] < 5 * MIB
    source.write_bytes(b"b" * 4 * MIB)
    assert bare_mount.run("changed", command, stage_in="input").stdout == "b"


def test_results_appear_together_and_only_then_is_the_task_done(bare_mount, tap):
    tap.hold_after("up", 3 * MIB)
    job = bare_mount.submit("two", "echo small >a; head -c 8M /dev/zero >b", stage_out="a, b")
    until(lambda: tap.is_holding("up"), job.describe)
    assert job.state == "running"
    assert [name for name in names(bare_mount.work) if not name.startswith(".")] == []
    tap.lift()
    job.done()
    assert names(bare_mount.work) == ["a", "b"]
    assert (bare_mount.work / "b").stat().st_size == 8 * MIB


@pytest.mark.parametrize("direction", ["down", "up"], ids=["in", "out"])
@pytest.mark.parametrize("mishap", ["cut", "crash"])
def test_a_transfer_survives(bare_mount, tap, direction, mishap):
    content = os.urandom(8 * MIB)
    (bare_mount.work / "input").write_bytes(content)
    tap.hold_after(direction, 4 * MIB)
    job = bare_mount.submit("copy", "cp input output", stage_in="input", stage_out="output")
    until(lambda: tap.is_holding(direction), job.describe)
    if mishap == "crash":
        bare_mount.kill()
        bare_mount.start()
    tap.cut()
    assert job.done().status["attempts"] == 1
    assert names(bare_mount.work) == ["input", "output"]
    assert (bare_mount.work / "output").read_bytes() == content
    assert tap.passed["down"] < 10 * MIB


def send_part_of_a_result(mount, tap):
    tap.hold_after("up", 3 * MIB)
    job = mount.submit("big", "head -c 8M /dev/zero >output", stage_out="output")
    until(lambda: tap.is_holding("up") and names(mount.work), job.describe)
    return job


def test_a_cancelled_transfer_leaves_nothing(bare_mount, tap):
    job = send_part_of_a_result(bare_mount, tap)
    job.ctl("cancel")
    tap.cut()
    assert job.wait() == "cancelled"
    until(lambda: not names(bare_mount.work), "the part to be removed")


def test_the_next_mount_removes_the_part_that_a_killed_one_had_taken_in(bare_mount, tap):
    send_part_of_a_result(bare_mount, tap)
    bare_mount.kill()
    bare_mount.start()
    until(lambda: not names(bare_mount.work), "the part to be removed")
    until(lambda: not names(bare_mount.state_dir / "link/gatherings"), "its note to be removed")
    tap.cut()


def test_a_worker_that_outlives_the_mount_spools_its_files(bare_mount, node):
    far = node(bare_mount, add_site(bare_mount))
    gate = Gate(bare_mount)
    job = bare_mount.submit("late", f"seq 3 | tee out; {gate.wait}", stage_out="out")
    until(lambda: job.stdout, job.describe)
    bare_mount.unmount()
    gate.open()
    assert far.exit_status() == 0
    assert names(bare_mount.work) == ["gate"]
    bare_mount.start()
    assert job.done().status["attempts"] == 1
    assert (bare_mount.work / "out").read_text() == "1\n2\n3\n"


def test_a_missing_file_is_named_and_other_jobs_go_on(bare_mount, far):
    no_input = bare_mount.submit("no-input", "echo ran", stage_in="absent.dat")
    no_output = bare_mount.submit("no-output", "true", stage_out="*.csv")
    bare_mount.run("other", "true")
    assert "absent.dat" in failure_of(no_input)
    assert no_input.stdout == ""
    assert "*.csv" in failure_of(no_output)
    (bare_mount.work / "absent.dat").touch()
    no_input.ctl("retry")
    assert no_input.done().stdout == "ran\n"


def test_output_whose_file_would_be_lost_is_captured(bare_mount, far):
    script = bare_mount.put("script.sbatch", "#!/bin/sh\n#SBATCH -o logs/%j.out\necho kept\n")
    half = bare_mount.run("half", "echo out; echo err >&2", stdout="{job}.out", stderr="err",
                          stage_out="{job}.*")
    assert (script.done().stdout, half.stdout, half.stderr) == ("kept\n", "", "err\n")
    assert (bare_mount.work / "half.out").read_text() == "out\n"
    assert "stage_out does not name the file" in script.why


def test_a_task_that_fails_sends_nothing(bare_mount, far):
    job = bare_mount.submit("half", "echo half >output; exit 3", stage_out="output")
    assert (job.wait(), job.status["exit"]) == ("failed", 3)
    assert names(bare_mount.work) == []


def test_a_task_never_overwrites_the_output_of_another(bare_mount, far):
    job = bare_mount.submit("clash", "echo $PILOTFS_INDEX >same", array="1-2%1", stage_out="same")
    assert "is the output of task 1 of job clash" in failure_of(job.task(2))
    assert job.task(1).state == "done"
    assert (bare_mount.work / "same").read_text() == "1\n"
    assert (bare_mount.work / "same.from-clash-2").read_text() == "2\n"


def test_a_job_that_is_run_anew_replaces_its_own_output(bare_mount, far):
    for word in ("first", "second"):
        bare_mount.run("again", f"echo {word} >output", stage_out="output")
        assert (bare_mount.work / "output").read_text() == f"{word}\n"


def test_nothing_is_written_outside_the_directory_of_the_job(bare_mount, far):
    outside = bare_mount.home / "outside"
    outside.mkdir()
    (bare_mount.work / "link").symlink_to(outside)
    job = bare_mount.submit("through", "mkdir link; touch link/file", stage_out="link/file")
    assert "a link stands where a folder must be" in failure_of(job)
    for path in ("../outside/file", outside / "file"):
        with pytest.raises(OSError):
            bare_mount.submit("up", "true", stage_out=path)
        assert "stage_out" in bare_mount.job("up").why
    assert names(outside) == []


def test_the_mount_is_left_out_of_a_folder_that_holds_it(bare_mount, far):
    (bare_mount.work / "queue").symlink_to(bare_mount.path)
    (bare_mount.work / "data").touch()
    assert bare_mount.run("all", "ls", stage_in="*").stdout == "data\n"


@pytest.mark.heavy
def test_a_big_file_goes_in_and_out_in_bounded_memory(bare_mount, far):
    block = os.urandom(MIB)
    with open(bare_mount.work / "input", "wb") as source:
        for number in range(BIG_MIB):
            source.write(b"%8d" % number + block[8:])
    try:
        job = bare_mount.submit("big", "cksum <input; mv input output",
                                stage_in="input", stage_out="output").done(timeout=280)
        assert bare_mount.shell("cksum <input; cksum <output").stdout == 2 * job.stdout
        assert job.stdout.split()[1] == str(BIG_MIB * MIB)
        assert memory_bytes(bare_mount.pid, "VmHWM") < 48 * MIB
        assert memory_bytes(far.process.pid, "VmHWM") < 48 * MIB
    finally:
        bare_mount.shell("rm -f input output")


def test_what_a_task_creates_comes_back(bare_mount, far):
    (bare_mount.work / "table").write_text("sample\na*\nb\n")
    job = bare_mount.submit("job", 'touch a1 "$sample"; echo n=1 >"$PILOTFS_RESULT"',
                            each_row="table", creates="{sample}").done()
    assert {"a*", "a1", "b"} & set(names(bare_mount.work)) == {"a*", "b"}
    assert job.read("results.tsv").endswith("2\tb\tdone\t1\n")
