"""Sites behind a real sshd: hosts of their own, and a Slurm that shares nothing with the mount."""
from harness import until
from puppets import Gate


def test_ssh_runs_one_worker_on_each_host(sshd, bare_mount):
    bare_mount.add_site("lab", "ssh", hosts="node1, node2, root@node3", cpus_per_node=1,
                        ssh_options=sshd.ssh_options, idle_timeout="1s")
    gate = Gate(bare_mount)
    job = bare_mount.submit("work", f"{gate.wait}; grep -c SSH_CONNECTION /proc/$PPID/environ",
                            array="1-6")
    until(lambda: job.status["tasks_running"] == 3, job.describe)
    assert sorted(worker.status["host"].split("@")[-1] for worker in bare_mount.workers()) == \
        ["node1", "node2", "node3"]
    gate.open()
    assert job.done().stdout == "1\n" * 6
    assert [block.until("done").state for block in bare_mount.blocks()] == ["done"] * 3


def test_a_dead_host_is_quoted_and_the_others_do_the_work(sshd, bare_mount, tmp_path):
    config = tmp_path / "ssh_config"
    config.write_text(f"Host dead\nPort 1\nHost *\nInclude {sshd.env['SSH_TEST_CONFIG']}\n")
    bare_mount.add_site("lab", "ssh", hosts="dead, node1", ssh_options=f"-F {config}")
    bare_mount.run("work", "true", array="1-20")
    first = bare_mount.blocks()[0].until("failed")
    assert "`ssh` to dead" in first.why and "Connection refused" in first.why


def test_a_remote_command_in_the_users_configuration_is_set_aside(sshd, bare_mount, tmp_path):
    config = tmp_path / "ssh_config"
    config.write_text(f"RemoteCommand tmux attach\nInclude {sshd.env['SSH_TEST_CONFIG']}\n")
    bare_mount.add_site("lab", "ssh", hosts="node1", ssh_options=f"-F {config}")
    bare_mount.run("work", "true")


def test_a_host_that_fails_what_others_can_run_is_set_aside(sshd, bare_mount):
    site = bare_mount.add_site("lab", "ssh", hosts="node1, node2", cpus_per_node=1, min_blocks=2,
                               ssh_options=sshd.ssh_options)
    until(lambda: len(bare_mount.workers()) == 2, site.describe)
    job = bare_mount.run("work", 'sleep 0.02; grep -q node2 "$PILOTFS_HOSTFILE"', array="1-20",
                         retries=1000)
    assert "Host node1 is set aside" in site.why
    assert {job.task(index).status["host"] for index in range(1, 21)} == {"node2"}


def test_start_up_files_that_print_or_fail_do_no_harm(sshd, bare_mount):
    files = [sshd.home / name for name in (".bashrc", ".bash_profile", ".bash_logout")]
    for path in files:
        path.write_text("echo Hello; echo 'quota: 99%' >&2; printf 'no newline'; cd /; set -Ceu\n")
    try:
        bare_mount.add_site("lab", "ssh", hosts="node1", ssh_options=sshd.ssh_options)
        assert bare_mount.run("work", "echo clean").stdout == "clean\n"
    finally:
        for path in files:
            path.unlink()


def test_hosts_behind_a_jump_host_and_an_odd_work_directory(sshd, bare_mount):
    folder = """a b'c"$(touch pwned)`*"""
    bare_mount.add_site("lab", "ssh", hosts="node1", via="gate", ssh_options=sshd.ssh_options,
                        work_directory=f"~/{folder}")
    job = bare_mount.run("where", "pwd")
    assert job.stdout.startswith(f"{sshd.home}/{folder}/")
    assert not (sshd.home / "pwned").exists()


def test_via_needs_no_shared_file_and_no_route_to_the_mount(faraway, bare_mount):
    (bare_mount.work / "input").write_text("staged\n")
    bare_mount.add_site("far", **faraway.keys, node_granularity=2, idle_timeout="1s",
                        setup="echo set up on $SLURMD_NODENAME")
    job = bare_mount.run("job", f"cp input output; ls {bare_mount.home} 2>&1 || true", nodes=2,
                         stage_in="input", stage_out="output")
    assert "No such file" in job.stdout
    assert (bare_mount.work / "output").read_text() == "staged\n"

    [block] = bare_mount.blocks()
    assert "#SBATCH --nodes=2" in block.read("script")
    until(lambda: block.read("log").count("set up on n") == 2, lambda: block.read("log"))
    faraway.slurm.until_empty()


def test_a_refusal_through_via_is_quoted_and_leaves_no_file(faraway, bare_mount):
    site = bare_mount.add_site("far", **faraway.keys, queue="nosuch", work_directory="~/refused")
    job = bare_mount.submit("job", "true")
    until(lambda: "set `queue`" in site.why, site.describe)
    assert "`sbatch` on login failed" in bare_mount.blocks()[0].why
    assert "Invalid partition name specified" in bare_mount.blocks()[0].why
    assert job.state == "queued"
    until(lambda: not list(faraway.sshd.home.glob("refused/*/[0-9]*")), "its files to be removed")


def test_a_queued_block_behind_via_is_found_again_and_cancelled(faraway, bare_mount):
    faraway.slurm.set_partition("fast", "DOWN")
    bare_mount.add_site("far", **faraway.keys)
    job = bare_mount.submit("job", "true")
    until(faraway.slurm.squeue)
    bare_mount.kill()
    bare_mount.start()
    until(lambda: "PENDING (PartitionDown)" in job.why, job.describe)
    bare_mount.unmount()
    assert (faraway.slurm.squeue(), len(faraway.slurm.submitted())) == ([], 1)


def test_a_probe_through_via_names_a_refused_login(faraway, bare_mount):
    options = f"-l nobody {faraway.sshd.ssh_options}"
    site = bare_mount.add_site("far", **{**faraway.keys, "ssh_options": options})
    site.ctl("probe")
    until(bare_mount.blocks)[0].until("failed")
    assert "failed at submission" in site.why and site.why.count("Permission denied") == 1


def test_one_queue_drains_through_local_slurm_and_slurm_via_ssh(faraway, slurm, slurm_mount):
    slurm_mount.add_site("here", cpus_per_node=2)
    slurm_mount.add_site("near", "slurm", max_blocks=1)
    slurm_mount.add_site("far", **faraway.keys, max_blocks=1)
    gate = Gate(slurm_mount, faraway.sshd.home / "gate")  # where all three see it
    job = slurm_mount.submit("work", f"{gate.wait}; echo $PILOTFS_SITE", array="1-200")
    until(lambda: job.status["tasks_running"] == 6, slurm_mount.describe)
    gate.open()
    sites = job.done().stdout.split()
    assert len(sites) == 200 and set(sites) == {"here", "near", "far"}

    slurm_mount.unmount()
    slurm.until_empty()
    faraway.slurm.until_empty()
