"""The TCP link and passive sites: finding the mount, joining it by hand, and finding it again."""
import contextlib
import os
import re
import socket
from pathlib import Path

import pytest

from harness import spec, until
from remote import BATCH_SITE, JoinFile, Tap, address_of, listener

# Counts to 2,000, and stops half way until the file `go` exists.
COUNT = "seq 1000; until [ -e go ]; do sleep 0.05; done; seq 1001 2000"
COUNTED = "".join(f"{number}\n" for number in range(1, 2001))


def listening_ports(pid):
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(descriptor))
    rows = [row.split() for table in Path(f"/proc/{pid}/net").glob("tcp*")
            for row in table.read_text().splitlines()[1:]]
    return [int(row[1].split(":")[1], 16) for row in rows
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@contextlib.contextmanager
def closed_port():
    """An address that refuses, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield address_of(holder)


def start_counting(mount):
    job = mount.submit("count", COUNT)
    until(lambda: job.stdout.endswith("\n1000\n"), job.describe)
    return job


def finish_counting(mount, job):
    (mount.work / "go").touch()
    assert job.done().stdout == COUNTED
    assert job.status["attempts"] == 1


def test_no_port_is_open_until_a_site_needs_one(mount):
    mount.run("here", "true")
    assert listening_ports(mount.pid) == []
    join = JoinFile.of(mount.add_site("lab", "passive"))
    assert listening_ports(mount.pid) == [join.port]


def test_a_passive_site_waits_for_a_worker_and_then_uses_it(bare_mount, join, node):
    job = bare_mount.submit("where", "echo $PILOTFS_SITE").until("queued")
    assert "pilotfs-worker --join" in job.why
    assert bare_mount.blocks() == []
    worker = node(bare_mount, join).joined()
    assert job.done().stdout == "lab\n"
    assert job.status["host"] == "node1"
    assert (worker.status["site"], worker.status["cpus"]) == ("lab", 2)
    assert [block.state for block in bare_mount.blocks()] == ["running"]


def test_workers_by_hand_share_the_queue(bare_mount, join, node):
    for _ in range(3):
        node(bare_mount, join).joined()
    all_at_once = 'touch $PILOTFS_INDEX; until [ "$(ls | wc -l)" = 6 ]; do sleep 0.05; done'
    job = bare_mount.run("meet", all_at_once, array="1-6")
    hosts = sorted(job.task(index).status["host"] for index in range(1, 7))
    assert hosts == ["node1", "node1", "node2", "node2", "node3", "node3"]


@pytest.mark.parametrize("dismiss", [
    lambda mount, worker: worker.ctl("drain"),
    lambda mount, worker: mount.blocks()[0].ctl("cancel"),
    lambda mount, worker: os.remove(mount.sites / "lab.site"),
    lambda mount, worker: mount.unmount(),
], ids=["drain", "cancel", "remove-site", "unmount"])
def test_an_idle_worker_by_hand_leaves_when_it_is_dismissed(bare_mount, join, node, dismiss):
    started = node(bare_mount, join)
    dismiss(bare_mount, started.joined())
    assert started.exit_status() == 0, started.log
    assert sorted(os.listdir(started.home)) == ["join", "log"]


def test_a_worker_of_an_unknown_site_is_told_so(bare_mount, join, node):
    started = node(bare_mount, join.replace("site", "elsewhere"))
    assert started.exit_status() == 1
    assert "no valid site named elsewhere" in started.log


def test_a_join_file_may_have_been_through_an_editor(bare_mount, join, node):
    edited = re.sub(r"(?m)^(\w+) = ", lambda key: f"\t{key[1].upper()}=", join.text)
    node(bare_mount, JoinFile("\ufeff" + edited.replace("\n", " \r\n\r\n").rstrip())).joined()


@pytest.mark.parametrize("key, values, complaint", [
    ("key", [], r"join: it has no key; copy all of sites/NAME/join"),
    ("key", ["abc"], r"join:\d+: the key is not 64 hexadecimal digits"),
    ("adress", ["host:1"], r"join:\d+: a join file has only site, key, address"),
])
def test_a_bad_join_file_is_named(bare_mount, join, node, key, values, complaint):
    started = node(bare_mount, join.replace(key, *values))
    assert started.exit_status() == 1
    assert re.search(complaint, started.log)


def test_every_address_is_tried(bare_mount, join, node):
    with closed_port() as refusing, listener() as silent:
        ways = ["[::1", refusing, address_of(silent), f"localhost:{join.port}"]
        node(bare_mount, join.only_at(*ways)).joined()


def test_a_worker_that_cannot_connect_gives_each_address_with_its_answer(bare_mount, join, node):
    with closed_port() as first, closed_port() as second:
        started = node(bare_mount, join.only_at(first, second, "[::1"))
        started.says(f"at {first}: Connection refused")
        started.says(f"at {second}: Connection refused")
        started.says("at [::1: expected HOST, HOST:PORT or [IPV6]:PORT")


def test_ipv6(new_mount, node):
    mount = new_mount().start("--no-local", "--listen", "::1")
    join = JoinFile.of(mount.add_site("lab", "passive"))
    assert join.values("address") == [f"[::1]:{join.port}"]
    node(mount, join)
    mount.run("six", "true")


def test_the_advertised_address_comes_first(new_mount, node):
    with Tap(None) as forward:
        mount = new_mount().start("--no-local", "--advertise", forward.address)
        join = JoinFile.of(mount.add_site("lab", "passive"))
        assert join.values("address") == [forward.address, f"127.0.0.1:{join.port}"]
        forward.port = join.port
        node(mount, join.only_at(forward.address))
        mount.run("forwarded", "true")


@pytest.mark.parametrize("option, value", [
    ("--listen", "127.0.0.1:99999"), ("--listen", "127.0.0.1:port"), ("--advertise", "[::1"),
])
def test_a_bad_address_refuses_the_mount(new_mount, option, value):
    mount = new_mount()
    result = mount.pilotfs("mount", mount.path, "--state", mount.state_dir, option, value,
                           check=False)
    assert result.returncode == 1
    assert f"{option} {value}: expected" in result.stderr


def test_a_port_that_is_taken_shows_in_why_until_it_is_free(new_mount, node):
    with listener() as squatter:
        address = address_of(squatter)
        mount = new_mount().start("--no-local", "--listen", address)
        site = mount.add_site("lab", "passive")
        until(lambda: f"{address}: Address already in use" in site.why, site.describe)
    node(mount, JoinFile.of(site))
    mount.run("at-last", "true")
    assert "already in use" not in site.why


@pytest.mark.parametrize("stop", ["kill", "unmount"])
def test_a_copy_of_the_join_file_outlasts_the_mount(bare_mount, join, node, stop):
    with Tap(join.port) as tap:  # so that a worker which redials cannot take the port itself
        node(bare_mount, join.only_at(tap.address))
        job = start_counting(bare_mount)
        getattr(bare_mount, stop)()
        bare_mount.start()
        assert JoinFile.of(bare_mount.site("lab")).text == join.text
        finish_counting(bare_mount, job)


@pytest.mark.parametrize("listen", ["127.0.0.1", "127.0.0.2", "::1"])
def test_a_worker_follows_the_mount_to_another_port_or_address(bare_mount, join, node, listen):
    worker = node(bare_mount, join).joined()
    job = start_counting(bare_mount)
    bare_mount.kill()
    with socket.create_server(("127.0.0.1", join.port)):
        bare_mount.start("--listen", listen)
        assert JoinFile.of(bare_mount.site("lab")).values("address") != join.values("address")
        finish_counting(bare_mount, job)
    assert [each.name for each in bare_mount.workers()] == [worker.name]


def test_a_pilot_follows_the_mount_to_another_address(bare_mount):
    bare_mount.write("sites/batch.site", BATCH_SITE.read_text())
    job = start_counting(bare_mount)
    bare_mount.kill()
    bare_mount.start("--listen", "127.0.0.2")
    finish_counting(bare_mount, job)
    assert len(bare_mount.blocks()) == 1


def test_heartbeats_keep_a_quiet_worker(bare_mount, node):
    bare_mount.write("sites/lab.site", spec(provider="passive", worker_timeout="4s"))
    join = JoinFile.of(bare_mount.site("lab"))
    with Tap(join.port) as tap:
        worker = node(bare_mount, join.only_at(tap.address)).joined()
        for _ in range(6):  # four beats of silence would end the connection
            before = dict(tap.passed)
            until(lambda: all(tap.passed[way] > before[way] for way in before), "a heartbeat")
        assert worker.state == "idle"
        assert " away" not in worker.read("events")
