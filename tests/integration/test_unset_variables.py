"""A job that a shell built-in wrote does not run with a variable that the shell could not pass."""
import shlex

import pytest


def write(mount, file_name, text, route="printf %s {} >{}"):
    """From a shell that has exported OUT since it started."""
    mount.shell("export OUT=results; " + route.format(shlex.quote(text), f"$Q/jobs/{file_name}"))
    return mount.job(file_name.partition(".")[0])


@pytest.mark.parametrize("file_name, text", [
    ("j.job", "command = touch ran; echo $OUT/x\n"),
    ("j.job", "command = touch ran; echo $OUT/x\nshell = bash -eo pipefail\n"),
    ("j.cmds", 'touch ran; echo "${OUT}"/x\n'),
    ("j.sh", "touch ran\necho $OUT/x\n"),
    ("j.sbatch", "#!/usr/bin/env bash\ntouch ran\necho $OUT/x\n"),
])
def test_it_fails_before_it_runs_and_cat_is_the_cure(mount, file_name, text):
    job = write(mount, file_name, text)
    assert job.wait() == "failed" and not (mount.work / "ran").exists()
    assert all(word in job.why for word in ("$OUT", "built-in", "cp or cat", "[env]")), job.why
    assert write(mount, file_name, text, "printf %s {} | cat >{}").done().stdout == "results/x\n"


def test_only_the_lines_of_a_list_that_need_it_fail(mount):
    job = write(mount, "j.cmds", "echo $OUT\necho $PILOTFS_INDEX\n")
    assert (job.wait(), job.task(1).state, job.task(2).state) == ("failed", "failed", "done")


@pytest.mark.parametrize("file_name, text, output", [
    ("j.job", "command = echo $OUT\nenv.OUT = given\n", "given\n"),
    ("j.job", "command = echo ${OUT:-none} $SLURM_ARRAY_TASK_ID\n", "none\n"),
    ("j.job", "command = echo OUT=read >vars; . ./vars; echo $OUT\n", "read\n"),
    ("j.job", "command = echo $OUT\ninherit_env = no\n", "\n"),
    ("j.sh", "#!/usr/bin/perl\nprint $OUT, 'perl'\n", "perl"),
])
def test_what_does_not_miss_the_variable_runs(mount, file_name, text, output):
    assert write(mount, file_name, text).done().stdout == output


def test_a_job_with_its_whole_environment_is_not_checked(mount):
    assert mount.run("j", "echo $NEVER_SET").stdout == "\n"
