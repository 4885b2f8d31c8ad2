"""`pilotfs check`, on files as people save them."""
import os

import pytest

from harness import REPOSITORY

JOB = "command = cd /x ; make # y\nwalltime = 90\ncpus = 2\narray = 1-4\n[env]\nA = b\n"
SITE = "provider = slurm\nmax_blocks = 3\n[queue fast]\nmax_time = 30m\n"
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no last newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "indented": lambda text: "".join("\t" + line for line in text.splitlines(True)),
}


@pytest.fixture
def place(new_mount):
    return new_mount()


def check(place, files):
    for name, text in files.items():
        (place.work / name).write_bytes(text.encode())
    return place.pilotfs("check", *files, check=False)


@pytest.mark.parametrize("save", [str, *SAVINGS.values()], ids=["clean", *SAVINGS])
def test_it_says_what_each_file_asks_for_however_it_was_saved(place, save):
    (place.work / "items").write_bytes(save("a b\n'c'\n$(d)\n").encode())
    result = check(place, {
        "a.job": save(JOB),
        "b.cmds": save("#PILOTFS memory = 1G\ntrue\n# no task\nfalse\n"),
        "c.job": save("each_line = items\ncommand = true\n"),
        "d.site": save(SITE),
    })
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "a.job: ok: 4 tasks, 2 cpus, walltime 1h30m",
        "b.cmds: ok: 2 tasks, 1 cpu, memory 1G",
        "c.job: ok: 3 tasks, 1 cpu",
        "d.site: ok: site d, slurm, queue fast, up to 3 blocks, max_time 30m",
    ]


@pytest.mark.parametrize("name, text, start", [
    ("a.job", "command = x\n\nwaltime = 5m\n", 'a.job:3: unknown key "waltime"; did you mean'),
    ("a.job", "command = x\nwalltime = 10:00\n", 'a.job:2: walltime: "10:00" is 10 minutes to'),
    ("a.job", "command = x\narray = 9-1\n", "a.job:2: array: "),
    ("a.job", "command = x\neach_line = gone\n", "a.job:2: each_line: gone: No such file"),
    ("a.job", "cpus = 1\n", "a.job:1: command is missing"),
    ("a.job", "command\u00a0= x\n", 'a.job:1: unknown key "command<no-break space>"'),
    ("a.sbatch", "", "a.sbatch: the file is empty"),
    ("a.sbatch", "#!/bin/sh\n#SBATCH --test-only\n", "a.sbatch:2: #SBATCH --test-only cannot"),
    ("a.site", "provider = slrum\n", 'a.site:1: provider: "slrum" is not one of'),
    ("a.xml", "<config>\n<pool>", "a.xml:2: "),
    ("a.txt", "command = x\n", "a.txt: the name of a job file must end in"),
])
def test_a_bad_file_gets_its_line_and_cause_and_the_others_are_still_checked(place, name, text,
                                                                             start):
    result = check(place, {name: text, "good.job": "command = true"})
    assert (result.returncode, result.stdout) == (1, "good.job: ok: 1 task, 1 cpu\n")
    assert result.stderr.startswith(start) and result.stderr.count("\n") == 1


def test_what_is_not_a_file_is_refused_without_waiting(place):
    os.mkfifo(place.work / "pipe.job")
    (place.work / "folder.job").mkdir()
    assert place.pilotfs("check", "pipe.job", "folder.job", check=False).stderr == \
        "pipe.job: not a regular file\nfolder.job: not a regular file\n"


def test_options_that_do_nothing_are_named(place):
    result = check(place, {"a.sh": "#!/bin/sh\n#SBATCH --mail-type=END -t 5\ntrue\n"})
    assert "a.sh: note: #SBATCH --mail-type has no effect" in result.stdout


def test_every_example_is_valid(place):
    place.extra_env = {"USER": "someone"}
    examples = [path for path in (REPOSITORY / "examples").rglob("*")
                if path.suffix in (".job", ".cmds", ".sbatch", ".site", ".xml")]
    assert examples
    for path in examples:
        assert ": ok: " in place.pilotfs("check", path, cwd=path.parent).stdout


def test_a_list_may_be_left_for_a_dependency_to_make(bare_mount):
    (bare_mount.work / "a.job").write_text("command = true\nafter = split\neach_line = list\n")
    assert "list has yet to be written" in bare_mount.pilotfs("check", "a.job").stdout


@pytest.mark.parametrize("line, ending", [
    *((f"{key} = 1", f'unknown key "{key}"') for key in "notify name email foo user".split()),
    ("retires = 1", 'did you mean "retries"?'),
    ("memroy = 1", 'did you mean "memory"?'),
    ("[notify]", "unknown section [notify]. The main keys go first, or under [job]"),
])
def test_only_a_key_that_is_near_is_suggested(new_mount, line, ending):
    place = new_mount()
    (place.work / "a.job").write_text(f"command = x\n{line}\n")
    assert place.pilotfs("check", "a.job", check=False).stderr.strip().endswith(ending)
