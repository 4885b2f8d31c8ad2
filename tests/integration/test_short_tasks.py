"""What a worker saves on each short task loses nothing of the task that is not like the others."""
import os

from harness import spec, until


def test_output_is_whole_on_either_side_of_what_a_shepherd_holds(mount):
    sizes = [0, 1, 8191, 8192, 8193, 70000]
    (mount.work / "sizes").write_text("".join(f"{size}\n" for size in sizes))
    (mount.work / "text").write_text(text := "".join(f"{n}\n" for n in range(20000)))
    command = "printf a; printf b >&2; head -c $PILOTFS_ITEM text; head -c $PILOTFS_ITEM text >&2"
    job = mount.run("j", command, each_line="sizes")
    for index, size in enumerate(sizes, 1):
        task = job.task(index)
        assert (task.stdout, task.stderr) == ("a" + text[:size], "b" + text[:size])


def test_held_output_counts_toward_its_limit(mount):
    job = mount.run("j", "echo 0123456789", max_output=4)
    assert job.stdout == "0123" and "the last 7 bytes were cut" in job.why


def test_a_little_output_shows_while_the_task_runs(mount):
    job = mount.submit("j", "echo out; echo err >&2; sleep 60")
    until(lambda: (job.stdout, job.stderr) == ("out\n", "err\n"), "the output")
    job.ctl("cancel")


def test_a_result_is_found_among_tasks_that_have_none(bare_mount):
    """The pauses let the worker's folder come to rest, so that it goes by the folder's time."""
    bare_mount.add_site("here", cpus_per_node=3)
    command = 'sleep 0.03; ((PILOTFS_INDEX % 10)) || echo "n=$PILOTFS_INDEX" >"$PILOTFS_RESULT"'
    rows = bare_mount.run("j", command, array="1-40").read("results.tsv").splitlines()
    assert [row.split()[2:] for row in rows[10::10]] == [["10"], ["20"], ["30"], ["40"]]


def test_an_outbox_whose_time_was_put_back_is_read_and_not_passed_on(bare_mount):
    bare_mount.add_site("here", cpus_per_node=1)
    (bare_mount.work / "new").mkdir()
    (bare_mount.work / "new/child.job").write_text(spec("true"))
    bare_mount.put("j.cmds", """sleep 0.03; chmod 500 $PILOTFS_OUTBOX
stat -c %a $PILOTFS_OUTBOX
sleep 0.03; touch -r $PILOTFS_OUTBOX new; cp -a new/. $PILOTFS_OUTBOX
ls $PILOTFS_OUTBOX
""").done()
    assert bare_mount.job("j").stdout == "700\n"
    bare_mount.job("child").done()


def test_each_script_finds_its_tmpdir_as_new(bare_mount):
    """Whether the one before left its own empty, full, open to others, marked or not at all."""
    bare_mount.add_site("here", cpus_per_node=1, setup="export TMPDIR=/tmp")
    job = bare_mount.put("j.sbatch", """#!/bin/bash
#SBATCH --array=1-8 -o %a.out
echo $TMPDIR $(stat -c %a $TMPDIR) $(ls -A $TMPDIR)
python3 -IS -c 'import os, sys; print(*os.listxattr(sys.argv[1]))' $TMPDIR | grep -o user.mark
case $SLURM_ARRAY_TASK_ID in
2) touch $TMPDIR/.left ;;
4) chmod 755 $TMPDIR ;;
5) python3 -IS -c 'import os, sys; os.setxattr(sys.argv[1], "user.mark", b"")' $TMPDIR 2>&- || : ;;
6) rmdir $TMPDIR ;;
esac
""").done()
    seen = [(bare_mount.work / f"{index}.out").read_text().split() for index in range(1, 9)]
    assert [words[1:] for words in seen] == [["700"]] * 8, job.why
    assert len({words[0] for words in seen}) == 8
    until(lambda: not any(os.path.exists(words[0]) for words in seen), "the folders to go")


def test_a_column_wins_over_what_the_jobs_tasks_share(mount):
    (mount.work / "rows.csv").write_text("A,B\n1,2\n3,4\n")
    (mount.work / "j.job").write_text(spec("printenv A B C", each_row="rows.csv", env={"C": "job"}))
    mount.shell("B=writer C=writer cp j.job $Q/jobs/")
    job = mount.job("j").done()
    assert [job.task(index).stdout.split() for index in (1, 2)] == \
        [["1", "2", "job"], ["3", "4", "job"]]
