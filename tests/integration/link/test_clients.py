"""Commands over TCP: who is let in, what a listener hears, and replies that are lost."""
import os
import stat

import pytest

from harness import DEADLINE, PILOTFS, spec, until
from remote import JoinFile, Tap, dial


def key_of(mount):
    """The first field of the user's credential is its key."""
    text = (mount.state_dir / "link/client").read_bytes()
    assert text[:2] == b"\x1a\x20"
    return text[2:34]


def queue_with(mount, name, key, address, job=0):
    """A folder that stands for the state directory, with a credential for that address alone."""
    folder = mount.home / name
    (folder / "link").mkdir(parents=True)
    (folder / "link/client").write_bytes(
        bytes([0x08, job, 0x1a, len(key)]) + key + bytes([0x22, len(address)]) + address.encode())
    return folder


@pytest.fixture
def join(bare_mount):
    return JoinFile.of(bare_mount.add_site("lab", "passive"))


def test_only_the_users_credential_gives_the_users_rights(bare_mount, join):
    credential = bare_mount.state_dir / "link/client"
    assert stat.S_IMODE(credential.stat().st_mode) == 0o600
    assert key_of(bare_mount).hex() not in join.text
    local = credential.read_bytes()[36:36 + credential.read_bytes()[35]].decode()
    for place, address in enumerate([f"127.0.0.1:{join.port}", local]):
        right = queue_with(bare_mount, f"right-{place}", key_of(bare_mount), address)
        assert bare_mount.pilotfs("cat", right / "sites/lab/state").stdout == "ready\n"
        for name, key, job in ("worker", join.key, 0), ("scoped", key_of(bare_mount), 1):
            wrong = queue_with(bare_mount, f"{name}-{place}", key, address, job)
            for arguments in ["write", wrong / "sites/lab/ctl"], ["unmount", wrong]:
                result = bare_mount.pilotfs(*arguments, input="pause", check=False)
                assert (result.returncode, result.stdout) == (1, "")
    assert bare_mount.site("lab").state == "ready"


def test_a_stranger_and_a_listener_learn_nothing(bare_mount, join):
    with dial(join.port) as stranger:
        stranger.sendall(b"pilotcl\3" + os.urandom(32) + bytes(8) + os.urandom(32))
        assert stranger.recv(1) == b""
    with Tap(join.port, records=True) as tap:
        queue = queue_with(bare_mount, "far", key_of(bare_mount), tap.address)
        bare_mount.pilotfs("submit", queue, "-", input=spec("echo a-secret"))
        assert "a-secret" in bare_mount.pilotfs("cat", queue / "jobs/stdin.job").stdout
    for word in b"a-secret", b"stdin", b"PATH=", key_of(bare_mount):
        assert word not in tap.tape["up"] + tap.tape["down"]
    with dial(join.port) as replayer:
        replayer.sendall(tap.tape["up"])
        while replayer.recv(4096):
            pass
    assert sorted(os.listdir(bare_mount.jobs)) == ["stdin", "stdin.job"]


@pytest.mark.parametrize("lost, restarts", [("down", False), ("down", True), ("up", False)])
def test_a_submission_is_made_once_whatever_is_lost(bare_mount, join, lost, restarts):
    (bare_mount.work / "a.job").write_text(spec("true"))
    with Tap(join.port) as tap:
        queue = queue_with(bare_mount, "far", key_of(bare_mount), tap.address)
        tap.hold_after(lost, 1)
        submit = bare_mount.spawn([PILOTFS, "submit", queue, "a.job"])
        until(bare_mount.job("a").path.exists if lost == "down" else lambda: tap.passed["down"])
        if restarts:
            bare_mount.kill()
            bare_mount.start()
        tap.cut()
        assert submit.communicate(timeout=DEADLINE)[0] == f"{queue}/jobs/a\n"
    assert sorted(os.listdir(bare_mount.jobs)) == ["a", "a.job"]


@pytest.mark.parametrize("restarts", [False, True])
def test_many_submissions_go_together_and_are_each_made_once(bare_mount, join, restarts):
    names = [f"j{i}" for i in range(150)]
    for name in names:
        (bare_mount.work / f"{name}.job").write_text(spec("true"))
    with Tap(join.port) as tap:
        queue = queue_with(bare_mount, "far", key_of(bare_mount), tap.address)
        tap.hold_after("down", 500)  # room for a few replies
        submit = bare_mount.spawn([PILOTFS, "submit", queue, *(f"{name}.job" for name in names)])
        until(bare_mount.job("j100").path.exists)
        if restarts:
            bare_mount.kill()
            bare_mount.start()
        tap.cut()
        assert submit.communicate(timeout=DEADLINE)[0] == \
            "".join(f"{queue}/jobs/{name}\n" for name in names)
    assert len(os.listdir(bare_mount.jobs)) == 2 * len(names)


def test_a_verb_whose_reply_is_lost_is_not_given_again(bare_mount, join):
    with Tap(join.port) as tap:
        queue = queue_with(bare_mount, "far", key_of(bare_mount), tap.address)
        tap.hold_after("down", 1)
        write = bare_mount.spawn(
            ["sh", "-c", f"echo pause | pilotfs write {queue}/sites/lab/ctl 2>&1"])
        bare_mount.site("lab").until("paused").ctl("resume")
        tap.cut()
        assert "before it had answered" in write.communicate(timeout=DEADLINE)[0]
    assert write.returncode == 1 and bare_mount.site("lab").state == "ready"
