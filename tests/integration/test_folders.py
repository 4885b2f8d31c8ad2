"""jobs/FOLDER/: a project, with its own names, status, ctl and wait."""
import errno
import os

import pytest

from harness import Folder, refused, spec
from puppets import Gate
from workloads import until_why


def write_project(mount, name, word):
    folder = mount.work / name
    folder.mkdir()
    (folder / "a.job").write_text(spec("cat ${PILOTFS_JOB%/*}/b.out", after="b"))
    (folder / "b.job").write_text(spec(f"echo {word} $PILOTFS_JOB", stdout="{job}.out"))
    (folder / "c.sh").write_text(
        "#!/bin/sh\n#SBATCH -n1\n#PILOTFS after = ?\necho $SLURM_JOB_NAME\n")
    return Folder(mount.jobs / name)


@pytest.mark.parametrize("copy", ["cp -r", "cp -a", "rsync -r", "rsync -a"])
def test_copied_folders_with_the_same_names_do_not_meet(mount, copy):
    mount.submit("b", "true", hold="yes")
    folders = {word: write_project(mount, name, word)
               for name, word in (("p", "one"), ("q", "two"))}
    mount.shell(f"{copy} p q $Q/jobs/")
    for word, folder in folders.items():
        assert folder.wait() == "done"
        assert mount.job(f"{folder.name}/a").stdout == f"{word} {folder.name}/b\n"
        assert mount.job(f"{folder.name}/c").stdout == "c.sh\n"
        assert folder.status["jobs"]["done"] == 3
        rows = folder.read("usage.tsv").splitlines()[1:]
        assert sorted(row.split("\t")[0] for row in rows) == ["a", "b", "c"]
    assert mount.wait() == "stuck"
    assert sorted(os.listdir(mount.jobs)) == ["b", "b.job", "p", "q"]
    assert sorted(os.listdir(folders["one"])) == [
        "a", "a.job", "b", "b.job", "c", "c.sh", "ctl", "status", "status.json", "usage.tsv"]


def test_folders_outlast_the_mount_and_rm_r_removes_one(mount):
    folder = write_project(mount, "p", "one")
    mount.shell("cp -r p $Q/jobs/; mkdir $Q/jobs/empty; touch $Q/jobs/p/.draft; sync $Q/jobs")
    assert folder.wait() == "done"
    with refused(errno.ENOTEMPTY):
        os.rmdir(folder)
    mount.kill()
    assert sorted(os.listdir(mount.start().jobs)) == ["empty", "p"]
    assert Folder(mount.jobs / "empty").wait() == "done"
    mount.shell("rm -r $Q/jobs/p/c; mv $Q/jobs/p/a.job $Q/jobs/p/z.job; touch $Q/jobs/p/.draft")
    assert mount.restart().job("p/z").state == "done" and not (folder / "c.sh").exists()
    mount.shell("touch $Q/jobs/p/.draft; rm -r $Q/jobs/p </dev/null; rmdir $Q/jobs/empty")
    assert os.listdir(mount.restart().jobs) == []


def test_a_folder_takes_only_job_files_and_no_helper_script(mount):
    folder = write_project(mount, "p", "one")
    (mount.work / "p/helper.sh").write_text("#!/bin/sh\ntouch ran\ncat <<EOF\n#SBATCH -n1\nEOF\n")
    (mount.work / "p/notes.txt").write_text("mine\n")
    (mount.work / "p/data").mkdir()
    result = mount.shell("cp -r p $Q/jobs/", check=False)
    assert all(name in result.stderr for name in ("helper.sh", "notes.txt", "data"))
    assert folder.wait() == "done" and not (mount.work / "ran").exists()
    assert not {"helper.sh", "helper", "notes.txt", "data"} & set(os.listdir(folder))
    assert "jobs/p/helper.sh: a folder takes a .sh file only with" in mount.errors
    mount.shell("rsync -r p/helper.sh $Q/jobs/p/", check=False)
    assert not {"helper.sh", "helper"} & set(os.listdir(folder))


def test_names_that_cannot_be(mount):
    mount.run("taken", "true")
    os.mkdir(mount.jobs / "p")
    for name in ("taken", "taken.job", "p"):
        with refused(errno.EEXIST):
            os.mkdir(mount.jobs / name)
    for name in ("x.job", ".git", "a*"):
        with refused(errno.EINVAL):
            os.mkdir(mount.jobs / name)
    for name in ("p", "p/7", "p/status", "p/wait", "p/usage.tsv"):
        with refused(errno.EEXIST, errno.EINVAL):
            mount.submit(name, "true")
        assert f"jobs/{name}.job: " in mount.errors
    for old, new in (("taken.job", "p.job"), ("p", "q"),
                     ("taken", "p/taken"), ("p/ctl", "p/a.job")):
        with refused(errno.EEXIST, errno.EPERM):
            os.rename(mount.jobs / old, mount.jobs / new)
    mount.run("7", "true")


def test_dependencies_reach_out_only_when_they_say_so(mount):
    gate = Gate(mount)
    mount.shell("mkdir $Q/jobs/{p,q}")
    p, q = Folder(mount.jobs / "p"), Folder(mount.jobs / "q")
    mount.submit("base", gate.wait)
    lost = mount.submit("q/lost", "true", after="base")
    assert q.wait() == "stuck"
    until_why(lost, "job q/base, which has not been submitted (../NAME")
    mount.submit("p/a", "echo a >>log", after="../base")
    mount.submit("q/b", "echo b >>log", after="p/a, ../p/a")
    mount.submit("end", "echo end >>log", after="q/b, p/*")
    waiter = mount.restart().blocked_reader(p / "wait")
    gate.open()
    assert waiter.communicate(timeout=60)[0] == "done\n"
    mount.job("end").done()
    assert (mount.work / "log").read_text().split() == ["a", "b", "end"]
    mount.job("base").ctl("redo")
    assert p.wait() == "stale"
    p.ctl("redo")
    assert (p.wait(), mount.job("q/b").state) == ("done", "stale")


def test_verbs_and_by_state(mount):
    mount.shell("mkdir $Q/jobs/{p,q}")
    p = Folder(mount.jobs / "p")
    for name in ("a", "p/a", "p/b", "q/a"):
        mount.submit(name, "true", hold="yes")

    def in_state(state):
        links = "find * -type l -exec test -d {} ';' -print | sort"
        return mount.shell(f"cd $Q/by-state/{state}; {links}").stdout.split()

    p.ctl("cancel a")
    assert (in_state("cancelled"), in_state("held")) == (["p/a"], ["a", "p/b", "q/a"])
    p.ctl("release")
    assert p.wait() == "failed" and in_state("done") == ["p/b"]
    mount.ctl("cancel a")
    mount.ctl("release q")
    mount.ctl("retry */a")
    assert (p.wait(), mount.job("q/a").wait()) == ("done", "done")
    assert mount.job("a").state == "cancelled"
    with refused(errno.EINVAL):
        p.ctl("remove")
    mount.ctl("remove *")
    assert sorted(os.listdir(mount.jobs)) == ["p", "q"] and p.status["jobs"]["done"] == 0


def test_an_outbox_stays_in_its_folder(mount):
    os.mkdir(mount.jobs / "p")
    mount.submit("x", "true", hold="yes")
    mount.submit("p/parent", "cd $PILOTFS_OUTBOX; "
                             "echo 'command = true' | tee x.job parent.job >y.job; "
                             "echo 'after = x, parent' >>y.job")
    assert Folder(mount.jobs / "p").wait() == "done"
    assert sorted(os.listdir(mount / "by-state/done/p")) == ["parent", "parent-2", "x", "y"]
    assert mount.restart().job("p/y").status["parent"] == "p/parent"


def test_the_commands_and_an_attached_mount_reach_folders(mount):
    write_project(mount, "p", "one")
    lines = mount.shell(f"""
        S={mount.state_dir}
        pilotfs submit --wait $S/jobs/p p/a.job p/b.job
        pilotfs submit --wait $S/jobs/p/ p/a.job p/b.job
        pilotfs run $S/jobs/r -- printenv PILOTFS_JOB
        echo 'command = true' | pilotfs write $S/jobs/w/a.job
        pilotfs wait $S/jobs/w
        pilotfs rm $S/jobs/w/a.job $S/jobs/w
        pilotfs ls $S/jobs
        pilotfs mount --attach $S ../again
        trap 'pilotfs unmount ../again' EXIT
        rm p/*.out
        timeout 60 sh -ec 'J=../again/jobs; rm -r $J/p; cp -r p $J/; cat $J/p/wait'
        """).stdout.split()
    assert [line.rpartition("/jobs/")[2] for line in lines[:4]] == ["p/a", "p/b", "p/a-2", "p/b-2"]
    assert lines[4].startswith("r/") and lines[5:] == ["p", "r", "done"]


def test_a_far_task_sees_nothing_else_of_its_folder(bare_mount):
    mount = bare_mount
    mount.add_site("far", shared_filesystem="no")
    mount.shell("mkdir $Q/jobs/{p,q}")
    mount.submit("p/private", "true", hold="yes")
    job = mount.run("p/a", 'Q=$PILOTFS_QUEUE/jobs; pilotfs ls $Q $Q/p | grep -v : | xargs; '
                           'echo cancel | pilotfs write $Q/p/ctl || echo refused; '
                           'pilotfs run $Q/q -- true || echo refused; pilotfs run $Q/p -- echo own')
    assert job.stdout == "p a a.job\nrefused\nrefused\nown\n"
    assert mount.job("p/private").state == "held"
