"""Private Slurm, sshd and Grid Engine servers, started by the scripts beside this file."""
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent


def first_port():
    """Each pytest process has a hundred ports of its own, below those that the kernel gives out."""
    return 16800 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])


class Server:
    kind = None

    def __init__(self, **settings):
        # Not under pytest's own folder, whose long paths do not fit a socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix=f"pilotfs-{self.kind}-"))
        env = {**os.environ, **{name: str(value) for name, value in settings.items()}}
        exports = subprocess.run([HERE / f"{self.kind}-up", self.directory], env=env, check=True,
                                 stdout=subprocess.PIPE, text=True, timeout=180).stdout
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in exports.splitlines())

    def stop(self):
        subprocess.run([HERE / f"{self.kind}-down", self.directory], check=True, timeout=180)
        shutil.rmtree(self.directory)

    def run(self, *command, **options):
        """Gives the output of a client command, which must succeed."""
        return subprocess.run(command, env={**os.environ, **self.env}, check=True, text=True,
                              stdout=subprocess.PIPE, timeout=120, **options).stdout


class Slurm(Server):
    """Nodes n1 to n10 with 2 cpus and 1000M each; partitions fast (30m, default) and long (24h)."""

    kind = "slurm"

    def __init__(self):
        super().__init__(PORT=first_port() + 1)
        self.last_old_job = 0

    def squeue(self, fields="%i"):
        """A line for each job that has not ended."""
        return self.run("squeue", "-h", "-o", fields).splitlines()

    def submitted(self):
        """The ids of all jobs of this test, ended or not."""
        ids = map(int, self.run("squeue", "-h", "-t", "all", "-o", "%A").split())
        return sorted(job for job in ids if job > self.last_old_job)

    def clear(self):
        self.start_controller()
        self.last_old_job = max(self.submitted(), default=self.last_old_job)
        self.run("scancel", "--me")
        self.await_(lambda: not self.squeue(), "jobs outlive scancel")

    def controller(self):
        try:
            return int((self.directory / "run/slurmctld.pid").read_text())
        except (FileNotFoundError, ValueError):
            return None

    def stop_controller(self):
        pid = self.controller()
        assert pid > 1
        os.kill(pid, signal.SIGTERM)
        self.await_(lambda: not self.controller(), "slurmctld does not stop")

    def start_controller(self):
        if not self.controller():
            self.run("/usr/sbin/slurmctld")
            self.await_(self.controller, "slurmctld does not start")

    @staticmethod
    def await_(condition, complaint):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, complaint
            time.sleep(0.1)


class Sshd(Server):
    """Every host name reaches it, given `ssh_options`."""

    kind = "sshd"

    def __init__(self):
        super().__init__(PORT=first_port())
        self.ssh_options = f"-F {self.env['SSH_TEST_CONFIG']}"
        self.home = self.directory / "home"


class GridEngine(Server):
    """Hosts n1 to n3 with 2 slots each, on a network of their own with the submit host `head`."""

    kind = "gridengine"
    head_address = "10.77.0.254"

    def __init__(self):
        super().__init__(NODES=3)

    def jobs(self):
        return self.run(self.env["SGE_RUN"], "qstat").splitlines()[2:]
