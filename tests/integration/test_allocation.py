"""The provider allocation in batch jobs of PBS and LSF, whose launchers are stand-ins."""
from pathlib import Path

import pytest

from workloads import until_why

VARIABLES = {
    "pbspro": {"PBS_JOBID": "1.server", "NCPUS": "1"},
    "torque": {"PBS_JOBID": "1.server", "PBS_NUM_PPN": "2"},
    "lsf": {"LSB_MCPU_HOSTS": "h1 2 h2 2 h3 2 "},
}


def enter_job(mount, system):
    """From its next start, the mount is in a batch job of three nodes."""
    folder = mount.home / system
    folder.mkdir()
    (folder / "system").write_text(system)
    for command in ("pbsdsh", "blaunch", "qstat"):
        (folder / command).symlink_to(Path(__file__).with_name("standin"))
    (folder / "nodes").write_text("h1\nh1\nh2\nh2\nh3\nh3\n")
    mount.extra_env = {"PATH": f"{folder}:{mount.env['PATH']}", **VARIABLES[system]}
    if system != "lsf":
        mount.extra_env["PBS_NODEFILE"] = str(folder / "nodes")
    return folder / "launches"


@pytest.mark.parametrize("system", VARIABLES)
def test_in_a_batch_job_the_default_site_is_all_of_its_nodes(new_mount, system):
    mount = new_mount()
    launches = enter_job(mount, system)
    mount.start()
    assert mount.run("all", "echo $PILOTFS_SITE", nodes=3).stdout == "allocation\n"
    assert sorted(launches.read_text().split()) == ["h1", "h2", "h3"]
    wide = mount.submit("wide", "true", nodes=4)
    big = mount.submit("big", "true", cpus=1000)
    assert mount.wait() == "stuck"
    until_why(wide, "site allocation has 3 that would do")
    until_why(big, "site allocation offers")
    assert len(mount.blocks()) == 1


def test_the_default_site_follows_the_state_directory_in_and_out_of_batch_jobs(mount):
    mount.run("before", "true")
    mount.unmount()
    enter_job(mount, "lsf")
    assert mount.start().run("inside", "echo $PILOTFS_SITE").stdout == "allocation\n"
    assert mount.run("hook", "echo $PILOTFS_SITE", site="local").stdout == "local\n"
    mount.unmount()
    mount.extra_env = {}
    assert mount.start().run("after", "echo $PILOTFS_SITE").stdout == "local\n"


def test_outside_a_batch_job_it_says_so(bare_mount):
    bare_mount.add_site("job", "allocation")
    job = bare_mount.submit("j", "true")
    assert bare_mount.wait() == "stuck"
    until_why(job, "the scheduler runs in no batch job")


def test_workers_that_cannot_start_make_it_stuck_with_their_words(new_mount):
    mount = new_mount()
    enter_job(mount, "lsf")
    mount.start("--no-local").add_site("job", "allocation", setup="echo no module; false")
    job = mount.submit("j", "true")
    assert mount.wait() == "stuck"
    until_why(job, "no module")
