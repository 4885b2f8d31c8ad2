"""pilotfs batch, outside any batch job. tests/clusters has it inside one."""
import signal

import pytest

from harness import PILOTFS, spec, until

BATCH = [PILOTFS, "batch", "--listen", "127.0.0.1"]


class Folder:
    """Job files that note each task that runs."""

    def __init__(self, mount):
        self.mount = mount
        self.work = mount.work

    def add(self, name, command="true", **keys):
        (self.work / f"{name}.job").write_text(
            spec(f"echo $PILOTFS_JOB$PILOTFS_ITEM >>ran; {command}", **keys))

    def files(self):
        return sorted(path.name for path in self.work.glob("*.job"))

    def run(self, *files, code=0):
        """Gives what ran."""
        (self.work / "ran").write_text("")
        self.result = self.mount.command([*BATCH, *(files or self.files())], check=False)
        assert self.result.returncode == code, self.result.stderr
        return sorted((self.work / "ran").read_text().split())


@pytest.fixture
def folder(new_mount):
    return Folder(new_mount())


def test_run_again_it_does_what_is_left_and_what_has_changed(folder):
    (folder.work / "items").write_text("1\n2\n")
    folder.add("a", "echo x >made")
    folder.add("b", "test $PILOTFS_ITEM = 1 -o -e mended", each_line="items", after="a")
    folder.add("c", "echo result", each_line="made", after="b")
    folder.add("end", after_any="*")
    folder.add("other")
    assert folder.run(code=1) == ["a", "b1", "b2", "end", "other"]
    assert "b: " in folder.result.stderr and "2 jobs are not done" in folder.result.stderr
    (folder.work / "mended").touch()
    assert folder.run() == ["b2", "cx", "end"]
    assert "tasks = 6 done" in folder.result.stdout
    assert folder.run() == []
    (folder.work / "items").write_text("1\n3\n")
    assert folder.run() == ["b1", "b3", "cx", "end"]
    folder.add("a", "echo y >made")
    assert folder.run() == ["a", "b1", "b3", "cy", "end"]
    assert folder.run() == []
    assert folder.mount.pilotfs("cat", ".pilotfs-state/jobs/c/stdout").stdout == "result\n"
    assert folder.mount.pilotfs("cat", ".pilotfs-state/errors").stdout == ""


def test_what_tasks_submit_counts_and_what_another_run_left_does_not(folder):
    folder.add("old", "false")
    assert folder.run(code=1) == ["old"]
    (folder.work / "old.job").rename(folder.work / "old.txt")
    folder.add("child", "test -e mended")
    (folder.work / "child.job").rename(folder.work / "child.txt")
    folder.add("parent", "cp child.txt $PILOTFS_OUTBOX/child.job")
    assert folder.run(code=1) == ["child", "parent"]
    (folder.work / "mended").touch()
    assert folder.run() == ["child"]


def test_a_list_is_known_by_its_lines_and_not_by_its_times(folder):
    for name, text in ("two", "1\n2\n"), ("three", "1\n2\n3\n"):
        (folder.work / name).write_text(text)
    (folder.work / "items").symlink_to("two")
    folder.add("a")
    folder.add("b", each_line="items", after="a")
    assert folder.run() == ["a", "b1", "b2"]
    (folder.work / "two").write_text("1\r\n2\r\n")
    assert folder.run() == []
    folder.mount.shell("ln -sf three items")
    assert folder.run() == ["b1", "b2", "b3"]


def test_a_job_that_runs_anew_takes_what_it_had_submitted_with_it(folder):
    folder.add("child", "cp value result")
    (folder.work / "child.job").rename(folder.work / "child.txt")
    folder.add("a", "echo 1 >value")
    folder.add("parent", "cp child.txt $PILOTFS_OUTBOX/child.job", after="a")
    folder.add("total", "cat result", after="child")
    assert folder.run() == ["a", "child", "parent", "total"]
    folder.add("parent", "cp ./child.txt $PILOTFS_OUTBOX/child.job", after="a")
    assert folder.run() == ["child", "parent", "total"]
    folder.add("a", "echo 2 >value")
    assert folder.run() == ["a", "child", "parent", "total"]
    assert folder.mount.pilotfs("cat", ".pilotfs-state/jobs/total/stdout").stdout == "2\n"


def test_a_new_file_reruns_the_glob_that_it_belongs_to(folder):
    folder.add("part1")
    folder.add("total", after="part*")
    assert folder.run() == ["part1", "total"]
    folder.add("other")
    folder.add("party", after="total")
    assert folder.run() == ["other", "party"]
    folder.add("part2")
    assert folder.run() == ["part2", "party", "total"]
    assert folder.run() == []


def test_what_is_left_has_the_environment_of_the_new_run(folder):
    (folder.work / "child.txt").write_text(spec("echo child$V >>ran; test $V = 2"))
    folder.add("a", "echo v$V >>ran; test $V = $PILOTFS_INDEX", array="1-2")
    folder.add("parent", 'cp child.txt $PILOTFS_OUTBOX/child.job; '
                         'V=own pilotfs submit "$PILOTFS_QUEUE" - <child.txt')
    folder.mount.extra_env = {"V": "1"}
    assert folder.run(code=1) == ["a", "a", "child1", "childown", "parent", "v1", "v1"]
    folder.mount.extra_env = {"V": "2"}
    assert folder.run(code=1) == ["a", "child2", "childown", "v2"]


def test_a_copy_of_a_project_does_not_run_in_the_original(folder):
    folder.add("a", "test -e mended")
    assert folder.run(code=1) == ["a"]
    folder.mount.shell("cp -a . ../copy; cd ../copy; touch mended")
    folder.mount.command([*BATCH, "a.job"], cwd=folder.work / "../copy")
    assert (folder.work / "ran").read_text() == "a\n"


def test_a_bad_file_or_a_stuck_job_ends_it_with_the_cause(folder):
    folder.add("a")
    folder.add("b", cpus="many")
    assert folder.run(code=1) == []
    assert "b.job:2: cpus" in folder.result.stderr
    assert not (folder.work / ".pilotfs-state").exists()
    folder.add("b", after="missing")
    assert folder.run(code=1) == ["a"]
    assert "job missing, which has not been submitted" in folder.result.stderr
    (folder.work / "b.job").unlink()
    (folder.work / "b.cmds").write_text("echo list >>ran\n")
    assert folder.run("a.job", "b.cmds") == ["list"]


def test_a_signal_ends_its_tasks_and_a_second_one_is_refused_meanwhile(folder):
    folder.add("a")
    folder.add("b", "test -e mended || { touch began; exec sleep 1000; }", after="a")
    first = folder.mount.spawn([*BATCH, *folder.files()])
    until((folder.work / "began").exists)
    assert folder.run(code=1) == []
    assert "in use" in folder.result.stderr
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    until(lambda: not folder.mount.processes(), "its processes to end")
    (folder.work / "mended").touch()
    assert folder.run() == ["b"]
