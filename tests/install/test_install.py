"""From a clone of the source to a job that an unprivileged user has run."""
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import MARK, REPOSITORY, Mount, until

AS_NOBODY = REPOSITORY / "tests/as-nobody"
OPENING_EXAMPLE = """
    pilotfs mount q --listen 127.0.0.1 >&2
    trap 'pilotfs unmount --cancel q >&2' EXIT
    printf 'command = echo hello\\n' > hello.job
    cp hello.job q/jobs/
    cat q/jobs/hello/wait q/jobs/hello/stdout
"""


def run(*argv, **options):
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                            timeout=600, **options)
    assert result.returncode == 0, f"{argv}:\n{result.stdout}{result.stderr}"
    return result.stdout


def make(clone, *arguments, **env):
    """As from a user's shell, but without optimisation, which takes most of a build's time."""
    own = {name: value for name, value in os.environ.items()
           if name not in ("MAKEFLAGS", "MAKELEVEL", "BUILD", "SANITIZE")}
    return run("make", f"-j{os.cpu_count()}", "CFLAGS=-O0", *arguments, cwd=clone,
               env={**own, **env})


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Only its owner can reach it, so what is installed from it must stand alone."""
    folder = tmp_path_factory.mktemp("source")
    origin = folder / "origin.git"
    run("git", "init", "--bare", origin)
    git = ["git", f"--git-dir={origin}", f"--work-tree={REPOSITORY}",
           "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "add", "--all", cwd=REPOSITORY)
    run(*git, "commit", "--no-gpg-sign", "--message=The working tree", cwd=REPOSITORY)
    run("git", "clone", origin.as_uri(), folder / "pilotfs")
    return folder / "pilotfs"


@pytest.fixture(scope="module")
def tarball(clone):
    make(clone, "dist")
    [path] = clone.glob("build/pilotfs-*.tar.gz")
    return path


class User:
    def __init__(self, home):
        self.home = home
        self.watch = Mount(home)
        if os.geteuid() == 0:
            shutil.chown(home, "nobody")

    def shell(self, prefix, script, before=()):
        """Runs bash -e at home, with nothing in its environment but PREFIX/bin and the system."""
        return subprocess.run(
            [*before, AS_NOBODY, "env", "-i", f"HOME={self.home}", f"{MARK}={self.home}",
             f"PATH={prefix}/bin:/usr/bin:/bin", "bash", "-ec", script],
            cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)

    def unpack(self, tarball):
        run("tar", "-xzf", tarball, "-C", self.home)
        return self.home / tarball.name.removesuffix(".tar.gz")

    def runs_a_job_with(self, prefix):
        result = self.shell(prefix, OPENING_EXAMPLE + 'test "$(id -u)" != 0')
        assert (result.returncode, result.stdout) == (0, "done\nhello\n"), result.stderr
        pages = self.shell(prefix, "man -w pilotfs pilotfs-worker").stdout.splitlines()
        assert [Path(page).parent for page in pages] == [prefix / "share/man/man1"] * 2
        assert (prefix / "share/bash-completion/completions/pilotfs").is_file()
        demo = self.shell(prefix, f"'{prefix}/share/doc/pilotfs/examples/demo'")
        assert demo.returncode == 0, demo.stdout + demo.stderr


@pytest.fixture
def user():
    with tempfile.TemporaryDirectory(prefix="pilotfs user ") as home:
        user = User(Path(home))
        yield user
        user.watch.close()


def test_make_demo_builds_shows_results_and_leaves_nothing(clone, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    shown = make(clone, "demo", TMPDIR=str(scratch), **{MARK: str(tmp_path)})
    assert "$ ls q\n" in shown and "\ndone\nhello\n" in shown
    assert str(scratch) not in Path("/proc/self/mounts").read_text()
    until(lambda: not Mount(tmp_path).processes(), "the demo's processes to end", 10)
    assert not list(scratch.iterdir())
    assert run("git", "status", "--porcelain", cwd=clone) == ""


def test_make_install_and_uninstall(clone, user):
    where = [f"DESTDIR={user.home}", "PREFIX=~/usr", "HOME=/opt"]  # no shell has expanded the ~
    make(clone, "install", *where)
    user.runs_a_job_with(user.home / "opt/usr")
    for program in ("pilotfs", "pilotfs-worker"):
        assert "no dynamic section" in run("readelf", "-d", user.home / "opt/usr/bin" / program)
    scheduler = user.shell(user.home / "opt/usr", """pilotfs serve --listen 127.0.0.1 served >&2
        cd /proc/$(pilotfs cat served/status | sed -n 's/^pid = //p')
        basename "$(readlink exe)"; cat comm; pilotfs unmount ~/served >&2""")
    assert scheduler.stdout == "pilotfs-scheduler\npilotfs\n", scheduler.stderr
    make(clone, "uninstall", *where)
    assert not [path for path in (user.home / "opt").rglob("*") if not path.is_dir()]


def test_the_tarball_needs_no_library(tarball, user):
    prefix = user.unpack(tarball)
    for program in ("pilotfs", "pilotfs-worker"):
        assert "no dynamic section" in run("readelf", "-d", prefix / "bin" / program)
    user.runs_a_job_with(prefix)


def test_the_debian_package(clone, user):
    make(clone, "deb")
    [package] = clone.glob("build/pilotfs_*.deb")
    assert "Inst pilotfs " in run("apt-get", "install", "--simulate", package)
    assert "fuse3" in run("dpkg-deb", "--field", package, "Depends").split(", ")
    run("dpkg-deb", "--extract", package, user.home / "root")
    user.runs_a_job_with(user.home / "root/usr")


def after(script):
    """A prefix that runs a command after script, in a mount namespace of its own."""
    assert os.geteuid() == 0, "only root can take FUSE away"
    return ["unshare", "--mount", "bash", "-ec", f'{script}; exec "$@"', "-"]


def test_a_static_worker_finds_its_mount_by_name(tarball, user):
    """It must load none of the modules that the machine's nsswitch.conf lists."""
    names = ("echo '127.0.0.1 login.test' >hosts; echo 'hosts: absent' >nsswitch.conf;"
             "mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf")
    result = user.shell(user.unpack(tarball), before=after(names), script="""
        pilotfs mount q --listen 127.0.0.1 --no-local
        trap 'pilotfs unmount --cancel q >&2' EXIT
        echo 'provider = passive' >q/sites/hand.site
        until grep -qs 127.0.0.1: q/sites/hand/join; do sleep 0.1; done
        umask 077
        sed -e 's/127.0.0.1:/login.test:/;t' -e '/^address/d' q/sites/hand/join >join
        pilotfs-worker --join join >worker.log 2>&1 &
        echo 'command = true' >q/jobs/a.job
        timeout 60 cat q/jobs/a/wait""")
    assert result.stdout == "done\n", result.stderr + (user.home / "worker.log").read_text()


def test_a_library_that_is_too_old_is_named(clone, tmp_path):
    (tmp_path / "libuv.pc").write_text("Name: libuv\nDescription: old\nVersion: 1.40.0\n")
    with pytest.raises(AssertionError, match="The build needs libuv 1.41 or later, not 1.40.0"):
        make(clone, f"BUILD={tmp_path}", PKG_CONFIG_PATH=str(tmp_path))


def test_a_machine_without_fuse_is_told_what_to_do(tarball, user):
    prefix = user.unpack(tarball)
    bare_dev = "mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3"
    result = subprocess.run([*after(bare_dev), prefix / "bin/pilotfs", "mount", "q", "--state=s"],
                            cwd=user.home, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "modprobe fuse" in result.stderr


@pytest.mark.parametrize("script, folder, advice", [
    ("export FUSE_MODE=600", "q", "give it mode 0666"),
    ("mkdir all some; mount --bind /usr/bin all; ln -s \"$PWD\"/all/* some;"
     "rm some/fusermount3; mount --bind some /usr/bin", "q", "install the package fuse3"),
    ("install -m 4750 /usr/bin/fusermount3 .; mount --bind fusermount3 /usr/bin/fusermount3",
     "q", "you may not run /usr/bin/fusermount3"),
    ("mkdir theirs", "theirs", "a directory that you own"),
])
def test_a_user_whom_fuse_refuses_is_told_what_to_do(tarball, user, script, folder, advice):
    result = user.shell(user.unpack(tarball), f"pilotfs mount {folder}", before=after(script))
    assert result.returncode == 1 and advice in result.stderr
