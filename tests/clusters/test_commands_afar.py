"""pilotfs's Slurm commands in tasks that are far from the scheduler, and on a site's login node."""
from slurm_commands import Commands

NESTED = """
    [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID && sleep 600; }
    sbatch -W -Q -J child --wrap 'exit 3' || echo "child $?"
    srun echo step
    sacct -XnP -o JobName,State
"""


def run_nested(mount):
    Commands(mount).submit("-H -J other")
    return mount.put("parent.sbatch", f"#!/bin/sh\n{NESTED}").done().stdout.splitlines()


def test_a_task_on_an_ssh_host_sees_the_whole_queue(sshd, bare_mount):
    bare_mount.add_site("lab", "ssh", hosts="node1", ssh_options=sshd.ssh_options)
    assert run_nested(bare_mount) == [
        "child 3", "step", "other|PENDING", "parent.sbatch|RUNNING", "child|FAILED"]


def test_a_task_behind_via_sees_its_own_jobs(faraway, bare_mount):
    bare_mount.add_site("far", **faraway.keys, max_blocks=1)
    assert run_nested(bare_mount) == ["child 3", "step", "parent.sbatch|RUNNING", "child|FAILED"]


def test_blocks_go_to_the_real_slurm_from_a_login_shell_that_has_ours(slurm, sshd, bare_mount):
    profile, conf = sshd.home / ".bash_profile", sshd.home / "slurm.conf"
    profile.write_text(bare_mount.pilotfs("slurm-env", bare_mount).stdout)
    conf.symlink_to(slurm.env["SLURM_CONF"])
    try:
        bare_mount.add_site("hpc", "slurm", via="login", ssh_options=sshd.ssh_options, max_blocks=1)
        ssh = f"ssh {sshd.ssh_options} login bash -ls"
        bare_mount.shell(ssh, input="sbatch -W -t 5 -o /dev/null --wrap true")
        assert len(slurm.submitted()) == 1 and bare_mount.job("wrap").state == "done"
        bare_mount.unmount("--cancel")
    finally:
        profile.unlink()
        conf.unlink()
