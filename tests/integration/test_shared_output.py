"""Files that several tasks write, and the placeholders in paths."""
import errno
import os
import time

import pytest

from harness import refused, spec
from puppets import HandWorker


def lines(mount, name):
    return sorted((mount.work / name).read_text().splitlines())


def numbered(word, count=8):
    return sorted(f"{word} {index}" for index in range(1, count + 1))


@pytest.fixture
def two_nodes(bare_mount):
    bare_mount.add_site("hand", "passive", cpus_per_node=4)
    for host in "ab":
        HandWorker(bare_mount, "--host", host).joined()
    return bare_mount


def test_tasks_on_several_nodes_lose_no_line_and_mix_none(two_nodes):
    job = two_nodes.run("j", "seq -f $PILOTFS_INDEX.%g 20000", array="1-8", stdout="all.txt")
    is_whole = lines(two_nodes, "all.txt") == sorted(
        f"{index}.{line}" for index in range(1, 9) for line in range(1, 20001))
    assert is_whole and job.stdout == ""


def test_a_job_that_is_written_again_starts_the_file_anew_once(two_nodes):
    for word in "first", "second", "third":
        two_nodes.run("j", f"echo {word} $PILOTFS_INDEX", array="1-30", stdout="all.txt")
        assert lines(two_nodes, "all.txt") == numbered(word, 30)
    two_nodes.run("j", "true", array="1-8", stdout="all.txt")
    assert lines(two_nodes, "all.txt") == []


def test_both_streams_keep_their_order_and_no_task_can_empty_the_file(mount):
    command = "echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout"
    mount.run("j", command, array="1-3%1", stdout="log", stderr="./log")
    assert (mount.work / "log").read_text() == "1\n2\n3\n" * 3
    assert mount.run("k", command, array="1-2", stderr="err").stdout == "1\n3\n" * 2
    assert lines(mount, "err") == ["2", "2"]
    assert mount.run("l", "echo x", array="1-2", stdout="/dev/stderr").stderr == "x\n" * 2


def test_a_retry_keeps_what_other_tasks_wrote(mount):
    mount.run("j", "[ $PILOTFS_ATTEMPT = 2 ] && echo line $PILOTFS_INDEX", array="1-8", retries=1,
              stdout="all.txt")
    assert lines(mount, "all.txt") == numbered("line")


def test_a_batch_script_shares_a_file_unless_it_is_named_for_the_task(mount):
    def run(options):
        mount.put("j.sbatch", f"#SBATCH -a 1-8 {options}\necho line $SLURM_ARRAY_TASK_ID\n").done()
    for _ in range(2):
        run("-o %x.out")
        assert lines(mount, "j.sbatch.out") == numbered("line")
    run("-o %x.out --open-mode=append")
    assert lines(mount, "j.sbatch.out") == sorted(numbered("line") * 2)
    run("-o logs/%a.out")
    assert lines(mount, "logs/3.out") == ["line 3"]


def test_a_task_whose_output_cannot_be_written_fails(bare_mount):
    bare_mount.add_site("hand", "passive")
    HandWorker(bare_mount, prefix=["prlimit", "--fsize=10000"])
    job = bare_mount.submit("j", "seq 5000", array="1-2", stdout="all.txt")
    assert job.wait() == "failed" and "all.txt: File too large" in job.task(1).why


def test_a_shared_file_is_staged_out_whole(bare_mount):
    bare_mount.add_site("hand", "passive", cpus_per_node=4, shared_filesystem="no")
    HandWorker(bare_mount)
    for word in "first", "second":
        bare_mount.run("j", f"echo {word}", array="1-8", stdout="all.txt", stage_out="all.txt")
        assert lines(bare_mount, "all.txt") == [word] * 8


def test_an_item_is_text_in_every_path(mount):
    items = ["a b", "$(x)*", "{index}", "sub/c"]
    (mount.work / "items").write_text("\n".join(items) + "\n")
    for item in items:
        (mount.work / "runs" / item).mkdir(parents=True)
        (mount.work / "runs" / item / item).parent.mkdir(exist_ok=True)
        (mount.work / "runs" / item / item).write_text(item)
    mount.run("j", "cat; echo err >&2", each_line="items", cwd="runs/{item}", stdin="{item}",
              stage_in="{item}", stdout="logs/{item}.log", stderr="{{{item}}}")
    for item in items:
        assert (mount.work / "runs" / item / f"logs/{item}.log").read_text() == item
        assert (mount.work / "runs" / item / f"{{{item}}}").read_text() == "err\n"


def test_tasks_with_the_same_item_share_its_file(mount):
    (mount.work / "items").write_text("a\nb\na\n")
    mount.run("j", "echo $PILOTFS_INDEX", each_line="items", stdout="logs/{item}.log")
    assert (lines(mount, "logs/a.log"), lines(mount, "logs/b.log")) == (["1", "3"], ["2"])


def test_a_retry_starts_the_file_of_its_own_item_anew(mount):
    (mount.work / "items").write_text("a\nb\n")
    mount.run("j", "echo $PILOTFS_ATTEMPT; [ $PILOTFS_ATTEMPT = 2 ]", each_line="items", retries=1,
              stdout="{item}.txt")
    assert lines(mount, "a.txt") == lines(mount, "b.txt") == ["2"]


def test_an_item_is_no_glob_when_it_is_staged(bare_mount):
    bare_mount.add_site("hand", "passive", shared_filesystem="no")
    HandWorker(bare_mount)
    items = ["a*", "ab", "[a]b", "a\\b"]
    (bare_mount.work / "items").write_text("\n".join(items) + "\n")
    for item in items:
        (bare_mount.work / f"{item}.in").write_text(item)
    bare_mount.run("j", "cat *.in", each_line="items", stage_in="{item}.in", stdout="{item}.out",
                   stage_out="{item}.out")
    assert [(bare_mount.work / f"{item}.out").read_text() for item in items] == items


def test_an_item_leads_out_only_as_the_whole_path(mount):
    (mount.work / "items").write_text(f"../out\n{mount.home}/out\n")
    job = mount.submit("j", "echo x", each_line="items", stdout="{item}.log")
    assert job.wait() == "failed" and not (mount.home / "out.log").exists()
    assert all("leads out of" in job.task(index).why for index in (1, 2))
    (mount.home / "out").mkdir()
    assert mount.run("k", "pwd -P", each_line="items", cwd="{item}").stdout == \
        f"{mount.home}/out\n" * 2


def test_an_unknown_placeholder_is_refused_with_its_line(mount):
    text = spec("true", array="1-2", stdout="logs/{sample}.log")
    with refused(errno.EINVAL):
        mount.put("j.job", text)
    (mount.work / "j.job").write_text(text)
    said = mount.pilotfs("check", "j.job", check=False)
    assert said.returncode and 'j.job:3: stdout: "{sample}"' in said.stdout + said.stderr
    assert os.listdir(mount.work) == ["j.job"]


@pytest.fixture(params=["shared", "staged"])
def run_sharing(request, bare_mount):
    is_shared = request.param == "shared"
    bare_mount.add_site("hand", "passive", shared_filesystem="yes" if is_shared else "no")
    HandWorker(bare_mount)
    return lambda name, command, **keys: bare_mount.run(
        name, command, array="1-3%1", stdout="all.txt", stage_out="all.txt", **keys)


def test_a_file_clock_that_is_ahead_keeps_no_earlier_run(bare_mount, run_sharing):
    for name, word in ("j", "first"), ("j", "second"), ("k", "third"):
        run_sharing(name, f"echo {word} $PILOTFS_INDEX")
        assert lines(bare_mount, "all.txt") == numbered(word, 3)
        os.utime(bare_mount.work / "all.txt", (time.time() + 3600,) * 2)


def test_a_file_clock_that_is_behind_loses_no_line(bare_mount, run_sharing):
    run_sharing("j", f"touch -d 2001-01-01 {bare_mount.work}/all.txt; echo line $PILOTFS_INDEX")
    assert lines(bare_mount, "all.txt") == numbered("line", 3)


def test_jobs_that_are_submitted_together_share_a_file_too(mount):
    for word in "old", "new":
        jobs = [mount.submit(name, f"sleep 0.02; echo {word} $PILOTFS_INDEX", array="1-2",
                             stdout="all.txt", hold="yes") for name in "ab"]
        for job in jobs:
            job.ctl("release")
            job.done()
        assert lines(mount, "all.txt") == sorted(numbered(word, 2) * 2)


@pytest.mark.parametrize("keys", [{"stdout": "{index}/../all.txt"},
                                  {"cwd": "{index}", "stdout": "./../all.txt"}])
def test_a_path_that_leads_out_of_each_tasks_folder_is_shared(mount, keys):
    mount.shell("mkdir {1..8}")
    mount.run("j", "echo line $PILOTFS_INDEX", array="1-8", **keys)
    assert lines(mount, "all.txt") == numbered("line")


def test_redo_starts_the_file_anew(mount):
    mount.run("first", "true")
    job = mount.run("j", "echo line $PILOTFS_INDEX", array="1-8", stdout="all.txt", after="first")
    mount.shell("echo 'command = :' | cat >$Q/jobs/first.job")
    job.until("stale")
    os.utime(mount.work / "all.txt", (time.time() + 3600,) * 2)
    job.ctl("redo")
    job.done()
    assert lines(mount, "all.txt") == numbered("line")


def test_a_file_system_with_no_extended_attributes_has_the_note_beside_the_file(bare_mount):
    bare_mount.add_site("hand", "passive")
    HandWorker(bare_mount, prefix=["unshare", "-rm", "sh", "-c", 'mount -t ramfs none "$0" && '
                                   'exec "$@"', str(bare_mount.work)])
    for word in "first", "second":
        bare_mount.run("j", f"touch -d 2001-01-01 all.txt; echo {word}", array="1-3%1",
                       stdout="all.txt")
        assert bare_mount.run("see", "LC_ALL=C ls -A; cat all.txt").stdout.split() == \
            [".pilotfs-runs-all.txt", "all.txt"] + [word] * 3
