"""What the planner learns of tasks' lengths on a real mount."""
from harness import until


def test_a_programs_length_is_known_to_other_jobs_after_a_remount(mount):
    mount.run("first", "true one")
    mount.unmount()
    mount.start()
    mount.add_site("hpc", provider="command", submit="false", poll="false", cancel="false")
    (mount.path / "sites/hpc/ctl").write_text("pause\n")
    (mount.path / "sites/local/ctl").write_text("pause\n")
    plan = mount.path / "sites/hpc/plan"
    mount.submit("new", "false", site="hpc")
    until(lambda: "assumed until one is done" in plan.read_text())
    (mount.path / "jobs/new/ctl").write_text("cancel\n")
    mount.submit("known", "true two", site="hpc")
    until(lambda: "from such tasks that are done or running" in plan.read_text())
