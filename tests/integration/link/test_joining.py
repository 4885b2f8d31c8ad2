"""The TCP link and passive sites: finding the mount, joining it by hand, and finding it again."""
import contextlib
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

from counting import Count
from harness import BUILD, DEADLINE, until
from puppets import Gate
from remote import BATCH_SITE, JoinFile, Tap, address_of, listener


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


def test_clients_and_workers_share_one_port(mount):
    ports = listening_ports(mount.pid)
    join = JoinFile.of(mount.add_site("lab", "passive"))
    assert listening_ports(mount.pid) == ports == [join.port]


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
    assert started.scratch() == []


def test_max_blocks_does_not_count_workers_by_hand_but_idle_timeout_ends_them(bare_mount, node):
    gate = Gate(bare_mount)
    job = bare_mount.submit("both", gate.wait, array="1-2")
    site = bare_mount.add_site("lab", "passive", cpus_per_node=1, max_blocks=1, idle_timeout="1s")
    started = [node(bare_mount, JoinFile.of(site)) for _ in range(2)]
    until(lambda: job.status["tasks_running"] == 2, job.describe)
    gate.open()
    assert [each.exit_status() for each in started] == [0, 0]


def test_more_workers_join_than_the_mount_began_with_descriptors_for(new_mount):
    mount = new_mount().start("--no-local", prefix=["prlimit", "--nofile=128:"])
    (mount.home / "join").write_text(JoinFile.of(mount.add_site("lab", "passive")).text)
    with subprocess.Popen([BUILD / "bench-load", mount.home / "join", "300", "1", "900"]) as crowd:
        try:
            until(lambda: len(mount.workers()) == 300, mount.describe)
            assert mount.run("spread", "true", array="1-900").status["tasks_done"] == 900
            mount.unmount()
            assert crowd.wait(DEADLINE) == 0
        finally:
            crowd.kill()


def test_a_worker_of_an_unknown_site_is_told_so(bare_mount, join, node):
    started = node(bare_mount, join.replace("site", "elsewhere"))
    assert started.exit_status() == 1
    assert "no valid site named elsewhere" in started.log


def test_a_join_file_may_have_been_through_an_editor(bare_mount, join, node):
    edited = re.sub(r"(?m)^(\w+) = ", lambda key: f"\t{key[1].upper()}=", join.text)
    edited = "\ufeff" + edited.replace("\n", " # why\r\n;\r\n\r\n").rstrip()
    node(bare_mount, JoinFile(edited)).joined()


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
    node(bare_mount, join.replace("original"))
    count = Count(bare_mount)
    getattr(bare_mount, stop)()
    bare_mount.start()
    assert JoinFile.of(bare_mount.site("lab")).text == join.text
    count.finish()


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "[::1]"])
def test_a_worker_follows_the_mount_to_another_port_or_address(bare_mount, join, node, host):
    worker = node(bare_mount, join).joined()
    count = Count(bare_mount)
    with closed_port() as free:
        elsewhere = free.replace("127.0.0.1", host)
    bare_mount.kill()
    bare_mount.start("--listen", elsewhere)
    assert JoinFile.of(bare_mount.site("lab")).values("address") == [elsewhere]
    count.finish()
    assert [each.name for each in bare_mount.workers()] == [worker.name]


def test_a_mount_whose_last_port_is_taken_chooses_another(bare_mount, join):
    bare_mount.unmount()
    with socket.create_server(("127.0.0.1", join.port)):
        bare_mount.start()
        assert JoinFile.of(bare_mount.site("lab")).port != join.port


def test_a_pilot_follows_the_mount_to_another_address(bare_mount):
    bare_mount.write("sites/batch.site", BATCH_SITE.read_text())
    count = Count(bare_mount)
    bare_mount.kill()
    bare_mount.start("--listen", "127.0.0.2")
    count.finish()


def test_a_worker_redials_often_enough_for_a_short_worker_timeout(bare_mount, node):
    join = JoinFile.of(bare_mount.add_site("lab", "passive", worker_timeout="200ms"))
    node(bare_mount, join)
    job = bare_mount.submit("long", "echo; sleep 600")
    until(lambda: job.stdout, job.describe)
    bare_mount.kill()
    with socket.create_server(("127.0.0.1", join.port)) as nobody:
        nobody.settimeout(DEADLINE)
        deadline = time.monotonic() + DEADLINE
        for _ in range(50):  # with gaps that went on growing, these would take longer
            nobody.accept()[0].close()
            assert time.monotonic() < deadline


def test_heartbeats_keep_a_quiet_worker(bare_mount, node):
    join = JoinFile.of(bare_mount.add_site("lab", "passive", worker_timeout="4s"))
    with Tap(join.port) as tap:
        worker = node(bare_mount, join.only_at(tap.address)).joined()
        for _ in range(6):  # four beats of silence would end the connection
            before = dict(tap.passed)
            until(lambda: all(tap.passed[way] > before[way] for way in before), "a heartbeat")
        assert worker.state == "idle"
        assert " away" not in worker.read("events")
