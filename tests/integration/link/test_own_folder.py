"""A job that has a folder of its own, on a worker that cannot see the state directory."""
from pathlib import Path

from harness import spec
from remote import JoinFile


def test_what_it_stages_out_arrives_there(bare_mount, node):
    site = bare_mount.add_site("far", "passive", shared_filesystem="no", work_directory="scratch")
    node(bare_mount, JoinFile.of(site), is_apart=True)
    bare_mount.shell("cd $Q/jobs; cat >a.job", input=spec("echo made >result", stage_out="result"))
    folder = Path(bare_mount.job("a").done().status["cwd"])
    assert folder.parent == bare_mount.state_dir / "work"
    assert (folder / "result").read_text() == "made\n"
