"""Private Slurm, sshd and Grid Engine servers, started by the scripts beside this file."""
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import is_alive, kill, until

HERE = Path(__file__).parent
PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
FIRST_PORT = 16800 + 100 * PROCESS  # below those that the kernel gives out


class Server:
    """`env` is what its clients need. `prefix` runs a command on its host."""

    kind = None

    def __init__(self, prefix=(), **settings):
        # Not under pytest's own folder, whose long paths do not fit a socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix=f"pilotfs-{self.kind}-"))
        self.prefix = prefix
        self.env = {name: str(value) for name, value in settings.items()}
        exports = self.run(HERE / f"{self.kind}-up", self.directory)
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in exports.splitlines())

    def close(self):
        self.run(HERE / f"{self.kind}-down", self.directory)
        shutil.rmtree(self.directory)

    def run(self, *command, **options):
        """Gives the output of a client command, which must succeed."""
        return subprocess.run([*self.prefix, *command], env={**os.environ, **self.env}, check=True,
                              text=True, stdout=subprocess.PIPE, timeout=180, **options).stdout


class Slurm(Server):
    """Nodes n1, n2... with 2 cpus and 1000M each; partitions fast (30m, default) and long (24h)."""

    kind = "slurm"

    def __init__(self, nodes=10, prefix=(), **settings):
        super().__init__(prefix, PORT=FIRST_PORT + 1, NODES=nodes, **settings)
        self.last_old_job = 0

    def squeue(self, fields="%i"):
        """A line for each job that has not ended."""
        return self.run("squeue", "-h", "-o", fields).splitlines()

    def until_empty(self):
        until(lambda: not self.squeue(), lambda: f"the end of {self.squeue('%i %j %T %r')}")

    def submitted(self):
        """The ids of all jobs of this test, ended or not."""
        ids = map(int, self.run("squeue", "-h", "-t", "all", "-o", "%A").split())
        return sorted(job for job in ids if job > self.last_old_job)

    def set_partition(self, name, state):
        """One that is DOWN takes jobs, and starts none."""
        self.run("scontrol", "update", f"PartitionName={name}", f"State={state}")

    def clear(self):
        self.start_controller()
        self.last_old_job = max(self.submitted(), default=self.last_old_job)
        self.run("scancel", "--me")
        for name in ("fast", "long"):
            self.set_partition(name, "UP")
        for node in self.run("sinfo", "-h", "-N", "-p", "fast", "-t", "down", "-o", "%N").split():
            with contextlib.suppress(subprocess.CalledProcessError):  # it came back by itself
                self.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self.until_empty()
        return self

    def controller(self):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.directory / "run/slurmctld.pid").read_text())

    def stop_controller(self):
        pid = self.controller()
        kill(pid, signal.SIGTERM)
        until(lambda: not is_alive(pid), "slurmctld to stop")

    def start_controller(self):
        if not (self.controller() and is_alive(self.controller())):
            self.run("/usr/sbin/slurmctld")
            until(self.controller, "slurmctld to start")


class Centre(Slurm):
    """With accounting, a submit filter and threads. Its script's head lists what it has."""

    kind = "slurm-centre"

    def __init__(self):
        # With five digits, an id can be told from the other numbers in a command's output.
        Server.__init__(self, PORT=FIRST_PORT + 30, EXTRA_CONF="FirstJobId=10000")
        self.last_old_job = 0

    def clear(self):
        self.last_old_job = max(self.submitted(), default=self.last_old_job)
        self.run("scancel", "--me")
        for name in re.findall(r"ReservationName=(\S+)", self.run("scontrol", "show", "res")):
            self.run("scontrol", "delete", f"ReservationName={name}")
        for node in set(self.run("sinfo", "-h", "-N", "-t", "down", "-o", "%N").split()):
            self.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self.until_empty()
        return self

    def plan_maintenance(self, start, nodes="ALL"):
        self.run("scontrol", "create", "reservation", "ReservationName=upgrade", f"Nodes={nodes}",
                 f"StartTime={start}", "Duration=480", "Flags=maint,ignore_jobs",
                 "Accounts=unbilled")


class Sshd(Server):
    """Every host name reaches it, given `ssh_options`."""

    kind = "sshd"

    def __init__(self, address="127.0.0.1", prefix=()):
        super().__init__(prefix, ADDRESS=address, PORT=FIRST_PORT)
        self.ssh_options = f"-F {self.env['SSH_TEST_CONFIG']}"
        self.home = self.directory / "home"


class GridEngine(Server):
    """Hosts n1 to n3 with 2 slots each, on a network of their own with the submit host `head`."""

    kind = "gridengine"
    head_address = "10.77.0.254"

    def __init__(self):
        super().__init__(NODES=3)
        head = (self.directory / "run/head.pid").read_text().strip()
        self.network_prefix = ("nsenter", f"--target={head}", "--net")
        self.clients = self.directory / "clients"

    def jobs(self):
        return self.run(self.clients / "qstat").splitlines()[2:]


class Faraway:
    """A Slurm of three nodes behind a login node's sshd, in namespaces of their own.

    From there, no port on the mount's loopback can be reached, and the hidden folders are empty.
    """

    def __init__(self, hidden):
        with contextlib.ExitStack() as closing:
            address = self.make_host(closing, hidden)
            self.slurm = closing.enter_context(contextlib.closing(Slurm(3, self.prefix)))
            self.sshd = closing.enter_context(contextlib.closing(Sshd(address, self.prefix)))
            (self.sshd.home / "slurm.conf").symlink_to(self.slurm.env["SLURM_CONF"])
            self.close = closing.pop_all().close
        self.keys = {"provider": "slurm", "via": "login", "ssh_options": self.sshd.ssh_options}

    def make_host(self, closing, hidden):
        """A process that waits for its input keeps the namespaces alive. Gives the address."""
        holder = closing.enter_context(subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        self.prefix = ("nsenter", f"--target={holder.pid}", "--net", "--mount")
        net, device = f"10.78.{PROCESS}", f"faraway{PROCESS}"
        shell(f"ip link add {device} type veth peer name eth0 netns {holder.pid}\n"
              f"ip address add {net}.1/24 dev {device}; ip link set {device} up")
        # A copy of another test's mount would keep it alive after its unmount.
        shell("umount --all --lazy --no-canonicalize --types fuse,fuse.pilotfs || true\n"
              f"ip address add {net}.2/24 dev eth0; ip link set eth0 up; ip link set lo up\n"
              'for folder; do mount -t tmpfs -o ro hidden "$folder"; done', self.prefix, hidden)
        return f"{net}.2"


def wrap(mount, command, shell_text):
    """From the mount's next start, this runs in place of the command."""
    folder = mount.home / "bin"
    folder.mkdir(exist_ok=True)
    (folder / command).write_text(f"#!/bin/bash\n{shell_text}\n")
    (folder / command).chmod(0o755)
    mount.extra_env["PATH"] = f"{folder}:{mount.env['PATH']}"


def shell(script, prefix=(), arguments=()):
    subprocess.run([*prefix, "sh", "-ec", f"PATH=$PATH:/usr/sbin\n{script}", "sh", *arguments],
                   check=True, timeout=60)
