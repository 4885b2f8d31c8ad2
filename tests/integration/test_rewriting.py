"""Writing over, renaming and removing jobs and sites, and the changes that are refused."""
import errno
import os
import shutil

from harness import DEADLINE, refused, spec, until

VIM = "vim -N -u NONE -i NONE -es -c 'set backupskip='"


def test_writing_over_an_ended_job_runs_it_anew_and_keeps_the_last_run(mount):
    job = mount.run("a", "echo first")
    assert not (job / "previous").exists()
    mount.run("a", "echo second")
    assert (job.stdout, job.read("previous/stdout")) == ("second\n", "first\n")
    mount.shell("sed -i s/second/third/ $Q/jobs/a.job")
    assert (job.done().stdout, job.read("previous/stdout")) == ("third\n", "second\n")
    with refused(errno.EACCES):
        (job / "previous/ctl").write_text("retry\n")


def test_appending_to_an_ended_job_runs_the_whole_file(mount):
    job = mount.run("a", "echo $WORD")
    mount.shell(r"printf '[env]\nWORD = more\n' >>$Q/jobs/a.job")
    assert job.done().stdout == "more\n"


def test_opening_or_touching_a_job_does_not_run_it(mount):
    job = mount.run("a", "echo ran >>runs")
    mount.shell("touch $Q/jobs/a.job; chmod 600 $Q/jobs/a.job; : >>$Q/jobs/a.job")
    job.done()
    assert (mount.work / "runs").read_text() == "ran\n"


def test_a_job_that_has_not_ended_is_busy(mount):
    running = mount.submit("running", "sleep 600").until("running")
    queued = mount.submit("queued", "true", site="nowhere")
    mount.run("ended", "true")
    mount.write("jobs/.draft", spec("true"))
    for job in running, queued:
        state, file = job.state, mount.jobs / f"{job.name}.job"
        for change in [lambda: open(file, "w"), lambda: open(file, "a"), file.unlink,
                       lambda: os.truncate(file, 0), lambda: os.rmdir(job),
                       lambda: file.rename(mount.jobs / "new.job"),
                       lambda: file.rename(mount.jobs / "new.job~"),
                       lambda: os.rename(job, mount.jobs / "new"),
                       lambda: os.rename(mount.jobs / ".draft", file),
                       lambda: os.rename(mount.jobs / "ended.job", file),
                       lambda: os.rename(job / "stdout", job / "stderr"),
                       lambda: open(job / "stdout", "w"), (job / "stdout").unlink]:
            with refused(errno.EBUSY):
                change()
        assert job.state == state
        assert f"jobs/{job.name}.job: " in mount.errors
    assert mount.shell("rm -r $Q/jobs/running", check=False).returncode == 1
    assert running.state == "running"


def test_a_held_job_that_never_ran_may_be_edited_or_removed(mount):
    job = mount.submit("a", "echo first", hold="yes")
    mount.shell(f"{VIM} -c %s/first/second/ -c wq $Q/jobs/a.job")
    assert job.state == "held"
    job.ctl("release")
    assert job.done().stdout == "second\n"
    waiter = mount.blocked_reader(mount.submit("b", "true", hold="yes") / "wait")
    os.unlink(mount.jobs / "b.job")
    assert waiter.wait(DEADLINE) == 1
    assert sorted(os.listdir(mount.jobs)) == ["a", "a.job"]
    assert mount.errors == ""


def test_removing_forgets_a_job(mount):
    removers = ["rm a.job", "rm -r a", "rm -rf a a.job", "rm -rf a*", "find a -delete"]
    for remover in removers:
        mount.run("a", "echo first", array="1-2")
        mount.run("a", "echo second")
        assert mount.shell(f"cd $Q/jobs; {remover}").stderr == ""
        assert os.listdir(mount.jobs) == os.listdir(mount / "by-state/done") == []
        assert not os.path.exists(mount.jobs / "a/stdout")
    shutil.rmtree(mount.run("a", "true"))
    assert os.listdir(mount.restart().jobs) == []


def test_a_removed_job_has_still_satisfied_its_dependents(mount):
    later = mount.submit("later", "true", after="first, second")
    mount.run("first", "true")
    os.unlink(mount.jobs / "first.job")
    mount.run("second", "true")
    later.done()


def test_removing_a_file_before_its_last_close_takes_it_back(mount):
    with open(mount.jobs / "a.job", "wb", buffering=0) as file:
        file.write(b"command = true\n")
        os.close(os.dup(file.fileno()))
        os.unlink(mount.jobs / "a.job")
        file.write(b"priority = 1\n")
        assert os.fstat(file.fileno()).st_size == 28
    assert os.listdir(mount.jobs) == []


def test_renaming_an_ended_job_keeps_its_results(mount):
    mount.run("a", "echo ran | tee -a runs")
    mount.run("b", "echo replaced")
    mount.shell("cd $Q/jobs; mv a.job b.job; mv b c")
    for _ in range(2):
        assert sorted(os.listdir(mount.jobs)) == ["c", "c.job"]
        assert mount.job("c").done().stdout == (mount.work / "runs").read_text() == "ran\n"
        mount.restart()


def test_a_job_can_be_moved_out(mount):
    mount.run("a", "true")
    mount.shell("mv $Q/jobs/a.job .")
    assert (mount.work / "a.job").read_text() == spec("true")
    assert os.listdir(mount.jobs) == []


def test_nothing_else_can_be_made_or_changed(mount):
    job = mount.run("a", "echo kept")
    new = mount.jobs / "b.job"
    for change in [(mount / "sites/b").mkdir, lambda: new.symlink_to("a.job"),
                   lambda: os.mkfifo(new), lambda: os.link(mount.jobs / "a.job", new)]:
        with refused(errno.EPERM):
            change()
    for path in ["a.job", "status", "workers/x", "by-state/done/x", "jobs/a/stdout", "jobs/a/x"]:
        with refused(errno.EACCES):
            mount.write(path, "text")
    for change in [(mount / "status").unlink, mount.jobs.rmdir, (mount / "by-state/done/a").unlink,
                   lambda: os.truncate(job / "stdout", 0), (mount / "more").mkdir,
                   lambda: os.rename(mount.jobs / "a.job", mount / "a.job")]:
        with refused(errno.EACCES):
            change()
    assert job.stdout == "kept\n"


def test_a_site_is_added_changed_and_removed_by_its_file(bare_mount):
    mount = bare_mount
    job = mount.submit("a", "echo $WORD")
    site = mount.add_site("here", env={"WORD": "first"})
    assert job.done().stdout == "first\n"
    for word, editor in [("second", "sed -i s/first/second/"),
                         ("third", f"{VIM} -c %s/second/third/ -c wq")]:
        mount.shell(f"{editor} $Q/sites/here.site")
        assert mount.run("a", "echo $WORD").stdout != f"{word}\n", "a block keeps its settings"
        block = mount.blocks()[-1]
        block.ctl("drain")
        block.until("done")
        assert mount.run("a", "echo $WORD").stdout == f"{word}\n"
    assert sorted(os.listdir(mount.sites)) == ["here", "here.site"]
    assert mount.errors == ""
    mount.shell(f"rm -r {site}")
    until(lambda: not mount.workers(), "the site to drain")
    assert os.listdir(mount.sites) == []


def test_a_bad_edit_leaves_a_site_in_force(bare_mount):
    mount = bare_mount
    site = mount.add_site("here", env={"WORD": "kept"})
    with refused(errno.EINVAL):
        mount.add_site("here", max_blokcs=2)
    assert "sites/here.site:2: " in mount.errors and "max_blocks" in mount.errors
    assert "here.site:2: " in site.why
    mount.write("sites/here.site", "")
    assert mount.restart().run("a", "echo $WORD").stdout == "kept\n"


def test_a_bad_new_site_is_invalid_until_it_is_mended(bare_mount):
    bare_mount.shell("echo 'provider = slrum' >$Q/sites/here.site")
    site = bare_mount.site("here")
    assert site.state == "invalid" and "here.site:1: " in site.why
    with refused(errno.EINVAL):
        bare_mount.write("sites/here.conf", "provider = local\n")
    assert bare_mount.add_site("here").state == "ready"


def test_half_a_site_file_never_takes_effect(bare_mount):
    site = bare_mount.add_site("here", max_blocks=2)
    bare_mount.shell("sh -c 'exec >$Q/sites/here.site; echo provider = passive; kill -9 $$' || :")
    assert site.status["provider"] == "local"
    assert bare_mount.read("sites/here.site") == spec(provider="local", max_blocks=2)
    assert "incomplete" in bare_mount.errors


def test_a_sites_xml_that_is_named_as_its_pool_can_be_copied_again(bare_mount):
    for slots in 1, 2:
        bare_mount.write("sites/here.xml", f"""<pool handle="here"><execution provider="local"/>
            <profile namespace="globus" key="slots">{slots}</profile></pool>""")
        assert f"= {slots}\n" in bare_mount.read("sites/here.site")


def test_a_site_is_renamed_by_mv(bare_mount):
    bare_mount.add_site("old")
    bare_mount.shell("mv $Q/sites/old.site $Q/sites/new.site")
    assert sorted(os.listdir(bare_mount.sites)) == ["new", "new.site"]
    assert bare_mount.run("a", "echo $PILOTFS_SITE").stdout == "new\n"


def test_a_draft_cannot_be_truncated_to_a_size_that_wraps_around(mount):
    draft = mount.jobs / ".draft"
    draft.write_text("command = true\n")
    with refused(errno.EFBIG):
        os.truncate(draft, 2**32)
    assert draft.read_text() == "command = true\n"
