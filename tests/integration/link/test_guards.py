"""What the link keeps out: strangers, recordings, altered traffic, other versions and excess."""
import contextlib
import hashlib
import os
import socket
import struct
import time
from pathlib import Path

import pytest

from harness import DEADLINE, until
from remote import BATCH_SITE, JoinFile, Tap, address_of, dial, listener

VERSION = 3
GREETING_BYTES, ANSWER_BYTES, HEADER_BYTES = 72, 89, 24
MAX_STRANGERS = 512
ACCEPTS_A_WINDOW, WINDOW_SECONDS = 256, 0.1


def tag(key, transcript):
    return hashlib.blake2b(transcript, key=key, digest_size=32).digest()


def greet(connection, key, version):
    """Opens as a worker does. Gives the transcript so far, without its tags."""
    greeting = b"pilotfs" + bytes([version]) + os.urandom(32)
    connection.sendall(greeting + tag(key, greeting))
    answer = connection.makefile("rb").read(ANSWER_BYTES)
    assert answer[-32:] == tag(key, greeting + answer[:-32])
    return greeting + answer[:-32]


def heard_after(connection, data):
    """All that the mount sends before it hangs up."""
    heard = b""
    with connection, contextlib.suppress(ConnectionError):
        connection.sendall(data)
        while more := connection.recv(4096):
            heard += more
    return heard


def test_a_stranger_is_told_nothing(bare_mount, join):
    for data in (b"GET / HTTP/1.1\r\n" + b"Accept: */*\r\n" * 10, b"pilotfs\1" + bytes(100),
                 os.urandom(1 << 20)):
        assert heard_after(dial(join.port), data) == b""
    assert bare_mount.workers() == []
    assert bare_mount.errors == ""


def test_a_crowd_of_silent_strangers_is_bounded_and_keeps_no_worker_out(bare_mount, join, node):
    with contextlib.ExitStack() as closing:
        crowd = [closing.enter_context(dial(join.port)) for _ in range(MAX_STRANGERS + 200)]
        node(bare_mount, join)
        bare_mount.run("regardless", "true")
        assert len(os.listdir(f"/proc/{bare_mount.pid}/fd")) < MAX_STRANGERS + 100
        assert crowd[0].recv(1) == b""


def test_a_flood_of_strangers_is_let_in_no_faster_than_the_limit(join):
    """A slow machine only makes it take longer."""
    start = time.monotonic()
    for _ in range(5 * ACCEPTS_A_WINDOW):
        dial(join.port).close()
    assert heard_after(dial(join.port), bytes(GREETING_BYTES)) == b""
    assert time.monotonic() - start > 3 * WINDOW_SECONDS


def test_a_worker_with_another_key_gets_no_task(bare_mount, join, node):
    job = bare_mount.submit("secret", "true")
    node(bare_mount, join.replace("key", "ab" * 32)).says("if the key is wrong")
    assert job.state == "queued"
    assert bare_mount.workers() == []


def test_a_worker_does_not_trust_a_server_without_the_key(bare_mount, join, node):
    with listener() as server:
        started = node(bare_mount, join.only_at(address_of(server)))
        said = heard_after(server.accept()[0], bytes([VERSION]) + os.urandom(ANSWER_BYTES - 1))
        assert len(said) == GREETING_BYTES
        started.says("it does not hold the mount's key")


def test_traffic_is_unreadable_and_a_recording_does_nothing(bare_mount, join, node):
    with Tap(join.port, records=True) as tap:
        started = node(bare_mount, join.only_at(tap.address))
        job = bare_mount.run("private", "echo $WORD$WORD # in-the-command", env={"WORD": "hush"})
        assert job.stdout == "hushhush\n"
        started.close()
    for secret in (b"in-the-command", b"hushhush", b"WORD=hush", b"private", b"node1", join.key,
                   join.key.hex().encode()):
        assert secret not in tap.tape["up"] + tap.tape["down"]
    assert len(heard_after(dial(join.port), tap.tape["up"])) <= ANSWER_BYTES
    assert bare_mount.read("events").count(" joined ") == 1
    assert " rejoined" not in bare_mount.read("events")


@pytest.mark.parametrize("direction", ["up", "down"])
def test_altered_traffic_costs_the_connection_and_nothing_else(bare_mount, join, node, direction):
    with Tap(join.port) as tap:
        worker = node(bare_mount, join.only_at(tap.address)).joined()
        until(lambda: "joined" in worker.read("log"), "the worker's first words")
        tap.spoils.add(direction)
        job = bare_mount.run("exact", "echo ran >>runs; seq 50000")
        assert job.stdout == "".join(f"{number}\n" for number in range(1, 50001))
        assert (bare_mount.work / "runs").read_text() == "ran\n"
        assert " rejoined" in worker.read("events")


def test_the_mount_names_a_worker_of_another_version(bare_mount, join):
    with dial(join.port) as connection:
        greet(connection, join.key, 99)
        assert connection.recv(1) == b""
    until(lambda: "it speaks version 99 of the link" in bare_mount.errors, "a line in errors")
    assert f"speaks version {VERSION}: use" in bare_mount.errors


def test_a_worker_names_a_mount_of_another_version_and_exits(bare_mount, join, node):
    with listener() as server:
        started = node(bare_mount, join.only_at(address_of(server)))
        with server.accept()[0] as connection:
            greeting = connection.makefile("rb").read(GREETING_BYTES)[:-32]
            answer = bytes([99]) + os.urandom(32 + HEADER_BYTES)
            connection.sendall(answer + tag(join.key, greeting + answer))
            assert started.exit_status() == 1
    assert "it speaks version 99 of the link" in started.log


def open_locally(join, version):
    """A connection that has proven the key. Frames on a Unix socket are not encrypted."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(DEADLINE)
    connection.connect(join.values("address")[0].replace("@", "\0"))
    proof = bytes(HEADER_BYTES)
    connection.sendall(proof + tag(join.key, greet(connection, join.key, version) + proof))
    return connection


@pytest.mark.parametrize("attempts", [b"\0", b"\1\2\0\2"], ids=["idle", "busy"])
def test_a_worker_of_the_first_release_is_kept_only_while_it_has_tasks(mount, attempts):
    site = mount.add_site("hand", "passive")
    until(lambda: site.read("join"), "the join file")
    hello = b"\0\0\0\0\2\0\5hand\0\4old\0\2x\0\2\2\0\2\xfe\xff\xff\x7f" + attempts
    with open_locally(JoinFile.of(mount.site("local")), 1) as connection:
        connection.sendall(struct.pack("<I", len(hello)) + hello)
        heard = connection.makefile("rb").read(4)
        until(lambda: "is older than this mount" in mount.errors, "a line in errors")
        if attempts == b"\0":
            assert (heard, mount.workers()) == (b"", [])
        else:
            assert heard == bytes(4)  # a heartbeat, and no message that it could not read
            assert [worker.status["host"] for worker in mount.workers()] == ["old"]


@pytest.mark.parametrize("frame", [struct.pack("<I", (16 << 20) + 1), b"\3\0\0\0\xff\xff\xff"],
                         ids=["oversized", "malformed"])
def test_a_bad_frame_ends_the_connection_at_once(mount, frame):
    connection = open_locally(JoinFile.of(mount.site("local")), VERSION)
    assert heard_after(connection, frame) == b""  # not even a heartbeat
    mount.run("regardless", "true")


def test_the_key_is_in_the_join_files_alone(bare_mount):
    bare_mount.write("sites/batch.site", BATCH_SITE.read_text())
    job = bare_mount.submit("look", "env; echo seen; sleep 600")
    until(lambda: job.stdout.endswith("seen\n"), job.describe)
    key = JoinFile.of(bare_mount.site("batch")).key
    assert "--join" in bare_mount.blocks()[0].read("script")

    places = [Path(folder, name) for top in (bare_mount.path, bare_mount.state_dir)
              for folder, _, names in os.walk(top) for name in names]
    places += [Path(f"/proc/{pid}/{name}") for pid in bare_mount.processes()
               for name in ("cmdline", "environ")]
    holders = set()
    for place in places:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            content = place.read_bytes()
            if key in content or key.hex().encode() in content:
                holders.add(str(place.relative_to(bare_mount.home)))
                assert place.stat().st_mode & 0o077 == 0
    assert holders == {"q/sites/batch/join", "state/link/key", "state/link/site-1.join"}
