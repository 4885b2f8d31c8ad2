"""A task that is half way through its output while something happens to its link."""
from harness import until

COUNTED = "".join(f"{number}\n" for number in range(1, 2001))


class Count:
    """Counts to 1,000, and on to 2,000 once the file gate exists, also into a file to stage out."""

    def __init__(self, mount, gate=None):
        self.mount, self.gate = mount, gate or mount.work / "gate"
        count = f"seq 1000; until [ -e {self.gate} ]; do sleep 0.05; done; seq 1001 2000"
        self.job = mount.submit("count", f"({count}) | tee copy", stage_out="copy")
        until(lambda: self.job.stdout.endswith("\n1000\n"), self.job.describe)

    def finish(self):
        """Fails unless it ends whole, in its first attempt and in the first block."""
        self.gate.touch()
        assert self.job.done().stdout == COUNTED
        assert (self.mount.work / "copy").read_text() == COUNTED
        assert self.job.status["attempts"] == 1
        assert len(self.mount.blocks()) == 1
