"""A mount and a worker in network namespaces of their own, and the wire between them cut."""
import contextlib
import os
import subprocess

import pytest

from harness import DEADLINE, is_alive, needs_root, until
from remote import JoinFile

HEAD_ADDRESS = "10.78.0.1"


class Host:
    """A network namespace, which lasts as long as the process that holds it."""

    def __init__(self, closing):
        self.holder = closing.enter_context(subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert self.holder.stdout.readline(), "cannot make a network namespace"
        self.prefix = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True,
                       env={"PATH": f"{os.environ['PATH']}:/usr/sbin"}, check=True,
                       timeout=DEADLINE)


class Network:
    """The mount's host and a far one. A cut drops packets at a switch, so neither end is told."""

    def __init__(self, closing):
        self.head, self.far, self.switch = Host(closing), Host(closing), Host(closing)
        self.switch.ip("link add hub up type bridge")
        for port, host, address in (("to-head", self.head, HEAD_ADDRESS),
                                    ("to-far", self.far, "10.78.0.2")):
            self.switch.ip(f"link add {port} type veth peer name eth0 netns {host.holder.pid}",
                           f"link set {port} master hub up")
            host.ip(f"address add {address}/24 dev eth0", "link set eth0 up")

    def cut(self):
        self.switch.ip("link set to-far nomaster")

    def heal(self):
        self.switch.ip("link set to-far master hub")


@pytest.fixture
def network():
    needs_root("make network namespaces")
    with contextlib.ExitStack() as closing:
        yield Network(closing)


@pytest.fixture
def head(network, new_mount):
    return new_mount().start("--no-local", "--listen", HEAD_ADDRESS, prefix=network.head.prefix)


def add_site(mount, worker_timeout):
    """Gives a join file whose spools the mount cannot see, as across a real partition."""
    site = mount.add_site("lab", "passive", cpus_per_node=4, worker_timeout=worker_timeout)
    return JoinFile.of(site).replace("spool", mount.home / "far-spool")


def gated(gate):
    """Notes its pid, waits for the file gate, and notes that it got to its end."""
    return ("me=$PILOTFS_INDEX.$PILOTFS_ATTEMPT; echo $$ >pid.$me; echo begin $me; "
            f"until [ -e {gate} ]; do sleep 0.05; done; echo end $me; touch ended.$me")


def await_files(mount, *names):
    until(lambda: all((mount.work / name).exists() for name in names), names)


def test_a_partition_that_outlasts_worker_timeout_leaves_each_task_one_result(network, head, node):
    join = add_site(head, "4s")
    far = node(head, join, prefix=network.far.prefix)
    worker = far.joined()
    job = head.submit("work", gated("go.$me"), array="1-4")
    until(lambda: job.task(4).stdout == "begin 4.1\n", job.describe)
    await_files(head, "pid.1.1", "pid.2.1", "pid.3.1")

    network.cut()
    head.shell("touch go.1.1 go.2.1")  # these two end unheard; the others run on
    await_files(head, "ended.1.1", "ended.2.1")
    worker.until("lost")
    node(head, join, prefix=network.head.prefix)
    head.shell("touch go.1.2 go.3.2")  # these two end before the healing; the others after it
    job.task(1).done()
    job.task(3).done()
    await_files(head, "pid.2.2", "pid.4.2")

    network.heal()
    far.says("rejoined")
    stale = [int((head.work / f"pid.{index}.1").read_text()) for index in (3, 4)]
    until(lambda: not any(map(is_alive, stale)), "the stale attempts to be stopped")
    assert [job.task(index).state for index in (2, 4)] == ["running", "running"]
    head.shell("touch go.2.2 go.4.2")
    assert job.done().stdout == "".join(f"begin {i}.2\nend {i}.2\n" for i in range(1, 5))
    assert job.status["tasks_done"] == 4
    rows = [row.split("\t") for row in job.read("tasks.tsv").splitlines()[1:]]
    assert [(row[1], row[4], row[6]) for row in rows] == 4 * [("done", "2", "node2")]
    assert head.run("after", "true", require={"host": "node1"}).status["host"] == "node1"


def test_a_task_that_may_not_rerun_fails_as_lost_and_stays_so(network, head, node):
    far = node(head, add_site(head, "4s"), prefix=network.far.prefix)
    job = head.submit("once", gated("never"), rerun="no")
    until(lambda: job.stdout, job.describe)
    network.cut()
    assert job.wait() == "failed"
    network.heal()
    far.says("rejoined")
    until(lambda: not is_alive(int((head.work / "pid.1.1").read_text())), "the task to be stopped")
    assert (job.state, job.status["reason"], job.status["attempts"]) == ("failed", "lost", 1)


def test_a_short_partition_costs_nothing(network, head, node):
    node(head, add_site(head, "10m"), prefix=network.far.prefix)
    job = head.submit("work", gated("go"))
    until(lambda: job.stdout, job.describe)
    network.cut()
    head.shell("touch go")
    await_files(head, "ended.1.1")
    assert job.state == "running"
    network.heal()
    assert job.done().stdout == "begin 1.1\nend 1.1\n"


def test_a_local_worker_follows_the_mount_to_another_login_node(network, new_mount):
    rename = ["unshare", "--uts", "sh", "-c", 'hostname login2 && exec "$@"', "sh"]
    mount = new_mount().start(prefix=network.far.prefix)
    job = mount.submit("work", gated("go"))
    until(lambda: job.stdout, job.describe)
    mount.kill()
    mount.start("--listen", HEAD_ADDRESS, prefix=[*network.head.prefix, *rename])
    mount.shell("touch go")
    assert job.done().stdout == "begin 1.1\nend 1.1\n"
