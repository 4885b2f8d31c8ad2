"""Wrong and oversized files and verbs are refused by name, and untidy ones mean what they say."""
import errno
import os
import re

import pytest

from harness import refused, spec

MIB = 2**20
BAD = "command = true\nwalltmie = 1m\n"
CLEAN = "[job]\npriority = 3\ncommand = echo $WORD\n[env]\nWORD = same\n"


def test_a_bad_spec_fails_its_writer_and_is_kept_as_invalid(mount):
    bystander = mount.submit("bystander", "sleep 600").until("running")
    (mount.work / "bad").write_text(BAD)
    writers = {"cp": ("cp bad", 1), "cat": ("cat bad >", 1), "tee": ("tee <bad", 1),
               "echo": ('printf "%s\\n" "$(<bad)" >', 0), "rsync": ("rsync bad", 23)}
    for name, (writer, exit_status) in writers.items():
        result = mount.shell(f"{writer} $Q/jobs/{name}.job", check=False)
        assert result.returncode == exit_status, name
        job = mount.job(name)
        assert job.wait() == "invalid"
        assert re.search(rf"{name}.job:2: .*walltmie.*walltime", job.why)
        assert re.fullmatch(rf"\S+ jobs/{name}.job:2: .*walltime.*", mount.errors.splitlines()[-1])
        assert mount.read(f"jobs/{name}.job") == BAD
        assert job.read("exit") not in ("", "0\n")
    assert len(mount.errors.splitlines()) == len(writers)
    assert bystander.state == "running"
    mount.shell("sed -i s/walltmie/walltime/ $Q/jobs/cp.job")
    bystander.ctl("cancel")
    mount.job("cp").done()


def test_a_refused_draft_stays_to_be_mended(mount):
    mount.write("jobs/.a", BAD)
    with refused(errno.EINVAL):
        os.rename(mount.jobs / ".a", mount.jobs / "a.job")
    mount.shell("sed -i s/walltmie/walltime/ $Q/jobs/.a; mv $Q/jobs/.a $Q/jobs/a.job")
    mount.job("a").done()
    assert sorted(os.listdir(mount.jobs)) == ["a", "a.job"]


def test_binary_junk_is_refused_in_one_line(bare_mount):
    with refused(errno.EINVAL):
        bare_mount.put("a.job", bytes(range(256)) * 100)
    assert re.fullmatch(r"\S+ jobs/a.job:\d+: .*\n", bare_mount.errors)


def test_an_untidy_spec_means_the_same(mount):
    untidy = {
        "crlf": CLEAN.replace("\n", "\r\n"),
        "bom": "\ufeff" + CLEAN,
        "unended": CLEAN.rstrip(),
        "tabs": CLEAN.replace(" = ", "\t=\t"),
        "indented": re.sub(r"(?m)^(?=\w)", "    ", CLEAN),
        "colons": CLEAN.replace(" = ", ": "),
        "upper": CLEAN.replace("priority", "PRIORITY").replace("command", "COMMAND"),
        "blank": "\n" + CLEAN.replace("\n", "\n\n"),
    }
    for name, text in untidy.items():
        job = mount.put(f"{name}.job", text).done()
        assert (job.stdout, job.status["priority"]) == ("same\n", 3), name
        assert (mount.jobs / f"{name}.job").read_bytes() == text.encode()


def test_a_command_runs_exactly_as_written(mount):
    assert mount.run("a", "cd /usr ; pwd # y").stdout == "/usr\n"
    assert mount.run("b", "echo 'a ; b # c'").stdout == "a ; b # c\n"
    long = "key=value;#" * 9091
    assert mount.run("c", f"echo '{long}'").stdout == long + "\n"


def test_a_bad_verb_is_the_error_of_its_write(bare_mount):
    job = bare_mount.submit("a", "true")
    site = bare_mount.add_site("idle", "passive")
    for folder, line in [(job, "cancle"), (job, "priority high"), (job, "set colour red"),
                         (job, "pause"), (site, "cancel"), (bare_mount, "cancel")]:
        before = bare_mount.errors
        with refused(errno.EINVAL):
            folder.ctl(line)
        assert "ctl:1: " in bare_mount.errors.removeprefix(before), line
    assert bare_mount.shell("echo cancle >$Q/jobs/a/ctl", check=False).returncode == 1
    assert (job.state, site.state) == ("queued", "ready")


def test_a_verb_needs_no_newline_and_no_tidiness(bare_mount):
    job = bare_mount.submit("a", "true")
    for text, state in [("hold", "held"), ("release\r\n", "queued"), ("\n  HOLD \n\n", "held"),
                        ("release\ncancel\n", "cancelled")]:
        bare_mount.write("jobs/a/ctl", text)
        assert job.state == state


def test_half_a_line_of_a_long_write_never_acts(bare_mount):
    short, long = (bare_mount.submit(name, "true") for name in ("a", "ab"))
    with open(bare_mount / "ctl", "wb", buffering=0) as ctl:
        with refused(errno.EINVAL):
            ctl.write(b"nonsense" + b"\n" * 4080 + b"cancel a")
    with open(bare_mount / "ctl", "wb", buffering=0) as ctl:
        ctl.write(b"\n" * 4088 + b"cancel a")
        bare_mount.shell("true")  # a child closes its copy of the descriptor
        ctl.write(b"b\n")
    assert (short.state, long.state) == ("queued", "cancelled")


@pytest.mark.parametrize("path", ["jobs/a.job", "jobs/a.sh", "sites/a.site"])
def test_a_file_over_its_limit_is_refused_as_it_is_written(bare_mount, path):
    result = bare_mount.shell(f"yes '# more' | cat >$Q/{path}", check=False)
    assert "File too large" in result.stderr
    assert re.fullmatch(rf"\S+ {path}: .*1MiB\n", bare_mount.errors)
    assert os.listdir((bare_mount / path).parent) == []


def test_a_spec_may_be_as_long_as_the_limit(mount):
    text = spec("true").ljust(MIB, "\n")
    mount.put("a.job", text).done()
    mount.write("jobs/.b", text + "\n")
    with refused(errno.EFBIG):
        os.rename(mount.jobs / ".b", mount.jobs / "b.job")
    with refused(errno.EFBIG):
        mount.put("a.job", text + "\n")
    assert mount.read("jobs/a.job") == text


def test_the_other_limits_are_named(bare_mount):
    with refused(errno.E2BIG):
        bare_mount.submit("long", "x" * (128 * 1024 + 1))
    assert "128" in bare_mount.job("long").why
    with refused(errno.EINVAL, errno.E2BIG):
        bare_mount.submit("many", "true", array="0-10000000")
    assert re.search("10,?000,?000", bare_mount.job("many").why)
    with refused(errno.EFBIG), open(bare_mount.jobs / "list.cmds", "wb", buffering=0) as file:
        os.pwrite(file.fileno(), b"true\n", 1024 * MIB)
    assert "1GiB" in bare_mount.errors
    with refused(errno.E2BIG, errno.EFBIG, errno.EINVAL):
        bare_mount.write("ctl", "cancel " + "x" * 3 * MIB)


def test_a_list_longer_than_a_spec_is_kept_whole(bare_mount):
    text = "".join(f"echo {number:0100}\n" for number in range(30_000))
    job = bare_mount.put("a.cmds", "#PILOTFS hold = yes\n" + text)
    bare_mount.shell("echo 'echo last' >>$Q/jobs/a.cmds")
    assert job.status["tasks"] == 30_001
    assert bare_mount.read("jobs/a.cmds") == f"#PILOTFS hold = yes\n{text}echo last\n"


def test_only_the_start_of_a_long_refused_list_is_kept(bare_mount):
    mount = bare_mount
    good = f"echo {0:0100}\n" * 200_000
    (mount.work / "a.cmds").write_text(f"{good}echo wrong\0\n{good}")
    assert mount.shell("mv a.cmds $Q/jobs/", check=False).returncode == 1
    assert (mount.work / "a.cmds").exists()
    job = mount.restart().job("a")
    assert job.state == "invalid" and "a.cmds:200001: " in job.why and "first 1MiB" in job.why
    kept = mount.read("jobs/a.cmds")
    assert kept.startswith(good[:MIB // 2]) and "200001 began: echo wrong\\x00" in kept
    assert (mount.jobs / "a.cmds").stat().st_size == len(kept)
    assert sum(path.stat().st_blocks * 512 for path in mount.state_dir.rglob("*")) < 8 * MIB
    mount.shell("echo true >>$Q/jobs/a.cmds")
    assert job.wait() == "invalid" and "write all of it again" in job.why


def test_a_bad_addition_loses_nothing_of_a_long_list(bare_mount):
    text = "#PILOTFS hold = yes\n" + f"echo {0:0100}\n" * 30_000
    job = bare_mount.put("a.cmds", text)
    bare_mount.shell(r"printf 'echo wrong\0\n' >>$Q/jobs/a.cmds")
    assert job.wait() == "invalid"
    bare_mount.shell("sed -i '$d' $Q/jobs/a.cmds")
    assert (job.state, bare_mount.read("jobs/a.cmds")) == ("held", text)


@pytest.mark.heavy
def test_drafts_take_bounded_memory(bare_mount):
    with refused(errno.ENOSPC):
        for number in range(300):
            bare_mount.write(f"jobs/.{number}", bytes(MIB))
    assert "remove some drafts" in bare_mount.errors
    bare_mount.shell("rm $Q/jobs/.[0-9]*")
    assert bare_mount.submit("a", "true").state == "queued"
