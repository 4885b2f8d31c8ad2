"""A simple command runs with no shell, which must not show. The real bash says what is right."""
import os
import random
import re
import shutil
import signal
import subprocess

import pytest

from harness import spec

SEED = int(os.environ.get("SEED", "1"))
COMMANDS = int(os.environ.get("COMMANDS", "250"))
BASH = shutil.which("bash")
VALUES = {"WORD": "word", "EMPTY": "", "TWO": "a b", "PADDED": " \ta  b\n", "BLANK": " ",
          "STAR": "i*", "SET": "[i]n", "SLASHED": "\\in", "QUOTED": "'a\" $WORD `id` ~ > x;",
          "MARKED": "a\1b\177", "WIDE": "é ü", "SHOW": "show -x", "ASSIGN": "A=1", "DASH": "-n"}
# Of a task's own, which differ between the two jobs.
OWN = re.compile(r"(?m)^(PILOTFS_(JOB|RESULT|OUTBOX)|PWD)=.*\n")


class Generator:
    """Mostly what is simple, and here and there something that only looks so."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, usual, odd=()):
        return self.random.choice(odd if odd and self.random.random() < 0.07 else usual)

    def some(self, make, *counts):
        return [make() for _ in range(self.random.choice(counts))]

    def variable(self):
        name = self.pick([*VALUES, "UNSET", "PILOTFS_INDEX", "HOME"],
                         ["IFS", "UID", "OPTIND", "SHLVL", "1", "#", "?", "@", "", "A", "HOSTTYPE"])
        return self.pick(["$%s", "${%s}"], ["${%s:-x}", "${#%s}", "${%s", "$%s\\\nx"]) % name

    def quoted(self):
        return self.pick([self.variable(), "a b", "'", "\\$", "\\\\", '\\"', "\\a", "*", "\n", "!"],
                         ["`echo x`", "$(echo x)", "\\\n", "$", '"', "é\\"])

    def piece(self):
        return self.pick([
            self.pick(["a", "in", "1", "2", "-x", "=", "k=v", "a:b", "%", "é", "^", "x#", "\\ ",
                       "\\'", "''", "'$WORD \\'", "'a\nb'"],
                      ["*", "i?", "[i]n", "{a,b}", "~", ":~", "=~/", "#", "!", "'", "\\", "\r", ";",
                       "(", "$'\\t'", '$"a"', "\1", "\\\n"]),
            self.variable(), '"' + "".join(self.some(self.quoted, 0, 1, 1, 2, 3)) + '"'])

    def word(self):
        return self.pick([""], ["~/"]) + "".join(self.some(self.piece, 1, 1, 1, 2, 3))

    def redirection(self):
        target = self.pick(["out", "out", "err", "in", "/dev/null", "$WORD", '"$TWO"', "'o ut'"],
                           ["$TWO", "$EMPTY", '""', "$STAR", "$PADDED", "no/file", "bin", "&", "",
                            "/dev/stderr", "/dev/fd/1", "/dev/full", "2>x", "#"])
        sign = self.pick([">", ">>", "<", "2>", "2>>", "&>", "&>>", "1>", "0<"],
                         ["3>", ">|", "<>", "<<<", ">&", "02>", "1<"])
        if "<" in sign and target.startswith("/dev/"):  # the others have no end
            target = "/dev/null"
        copy = self.pick(["2>&1", ">&2", "1>&2"], [">&-", "2>&1-", "<&0", ">&7", "2>&1x", ">& 2"])
        return self.pick([sign + self.pick(["", " "]) + target] * 3 + [copy])

    def command(self):
        program = self.pick(
            ["show", "show", "./bin/show", "'sh'ow", "$SHOW", "$EMPTY show", "echo", "echo", "env",
             "cat in -", "/bin/echo", "true", "false", ":", "headless", "'missing'", "\\closed"],
            ["$EMPTY", '""', "$ASSIGN", "'./bin'", "exit", "! show", "exec show", "printf", "%1",
             "A+=1 env", "function", "pwd -x", "echo -e", "'if'", "PATH=/usr/bin env"])
        words = [] if program in ("env", "cat in -") else self.some(self.word, 0, 1, 2, 3)
        parts = [*self.some(lambda: self.pick(["A=", "WORD="]) + self.word(), 0, 0, 0, 0, 1, 2),
                 program, *words]
        for redirection in self.some(self.redirection, 0, 0, 1, 1, 2, 3):
            parts.insert(self.random.randint(0, len(parts)), redirection)
        return "".join(part + self.pick([" ", "\t", " \\\n  "], ["", "  "]) for part in parts)


def program_write(path, text, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


@pytest.fixture
def shells(mount):
    """The indexes of the tasks that started bash, which is told by one that is first in PATH."""
    log = mount.work / "shells"
    log.touch()
    program_write(mount.work / "spy/bash",
                  f"#!/usr/bin/perl\nopen LOG, '>>{log}'; print LOG qq($ENV{{PILOTFS_INDEX}}\\n);"
                  f"close LOG; exec {{'{BASH}'}} 'bash', @ARGV;\n")
    mount.extra_env = {"PATH": f"{mount.work}/spy:{os.environ['PATH']}"}
    return lambda: {int(line) for line in log.read_text().split()}


def submit(mount, file_name, text, **variables):
    (mount.work / file_name).write_text(text)
    mount.command(["cp", file_name, mount.jobs], env={**mount.env, **variables})
    job = mount.job(file_name.rpartition(".")[0])
    job.wait()
    return job


def list_text(commands, **keys):
    return "".join(f"#PILOTFS {line}\n" for line in spec(**keys).splitlines()) + "\n".join(commands)


def folder_make(path):
    path.mkdir(parents=True)
    (path / "in").write_text("input\n")
    (path / "bin").symlink_to("../../bin")


def evidence(task, folder):
    """All that a command has done. The order of variables means nothing."""
    def tidy(path):
        text = OWN.sub("", path.read_bytes().decode(errors="replace"))
        text = text.replace(str(folder), "").replace(BASH, "bash")
        return sorted(text.splitlines()) if "PILOTFS_INDEX=" in text else text
    files = {path.name: tidy(path) for path in folder.iterdir() if path.is_file()}
    return task.status["exit"], tidy(task / "stdout"), tidy(task / "stderr"), files


@pytest.mark.heavy
def test_random_commands_do_what_they_do_in_bash(mount, shells):
    program_write(mount.work / "bin/show", '#!/bin/sh\nprintf "[%s]" "$0" "$A" "$WORD" "$@"\n'
                  "echo said >&2; exit $#\n")
    program_write(mount.work / "bin/headless", 'echo ${BASH_VERSION:+bash} "$@"\n')
    program_write(mount.work / "bin/closed", "#!/bin/sh\n", 0o644)
    generator = Generator(SEED)
    commands = [generator.command().replace("$$", "$") for _ in range(COMMANDS)]
    path = f"{mount.env['PATH']}:/nowhere::bin/"
    # A list has a command on each line, so those of several lines are jobs of their own.
    lines = [command.replace("\\\n", "").replace("\n", " ") for command in commands]
    lines = [line for line in lines if line.strip() and not line.lstrip().startswith("#")
             and not line.rstrip().endswith("\\") and "\r" not in line]
    longer = [command for command in commands if "\n" in command.strip() and "\r" not in command]
    seen = {}
    for name, keys in {"own": {}, "bash": {"shell": f"{BASH} --norc"}}.items():
        def run(file_name, text, folders):
            for folder in folders:
                folder_make(mount.work / name / str(folder))
            job = submit(mount, file_name, text, PATH=path, **VALUES)
            tasks = [job.task(index) for index in folders] if len(folders) > 1 else [job]
            return [evidence(task, mount.work / name / str(folder))
                    for task, folder in zip(tasks, folders)]
        seen[name] = run(f"{name}.cmds", list_text(lines, cwd=name + "/{index}", **keys),
                         range(1, len(lines) + 1))
        skipped = len(lines) - len(shells())
        for i, command in enumerate(longer[:COMMANDS // 10]):
            text = spec(command.replace("\n", "\n  "), cwd=f"{name}/long{i}", **keys)
            seen[name] += run(f"{name}{i}.job", text, [f"long{i}"])
    for command, own, bash in zip(lines + longer, seen["own"], seen["bash"]):
        assert own == bash, command
    assert skipped > len(lines) / 3


def test_the_usual_forms_start_no_shell(mount, shells):
    commands = ['/bin/echo "$PILOTFS_INDEX"', "sha1sum /dev/null > sum", "echo ${HOME}/x 2>&1",
                "true", "A='b c' printenv A >>log </dev/null", "printenv ~/x &>/dev/null",
                "echo a | cat", "ls $PATTERN"]
    job = submit(mount, "j.cmds", list_text(commands), PATTERN="sp?", OLDPWD="/", PS1="$ ")
    assert shells() == {7, 8}
    assert (job.task(1).stdout, job.task(8).stdout) == ("1\n", "bash\n")


def test_only_the_task_whose_value_is_a_pattern_gets_a_shell(mount, shells):
    (mount.work / "items").write_text("a  b\nit*\nc\n")
    job = submit(mount, "j.job", spec("echo $PILOTFS_ITEM", each_line="items"))
    assert [job.task(index).stdout for index in (1, 2, 3)] == ["a b\n", "items\n", "c\n"]
    assert shells() == {2}


def test_every_word_and_variable_of_bash_keeps_its_meaning(mount):
    """The lists are the installed bash's own, so a newer one's additions show here."""
    def listed(option):
        return subprocess.check_output([BASH, "-c", f"compgen {option}"], env={}, text=True).split()
    words = [word for word in listed("-bk") if word not in (".", "suspend")]
    for word in words:
        program_write(mount.work / "bin" / word, "#!/bin/sh\necho the program\n")
    job = submit(mount, "words.cmds", list_text(words), PATH=f"{mount.work}/bin:/usr/bin:/bin")
    assert "the program" not in mount.shell(f"cat {job.path}/tasks/*/stdout").stdout

    names = [name for name in listed("-v") if name not in ("PATH", "PWD", "_")]
    read = submit(mount, "read.cmds", list_text(f'/bin/echo "${name}"' for name in names))
    for index, name in enumerate(names, 1):
        has_value = mount.command([BASH, "-c", f'echo "${name}"']).stdout != "\n"
        assert (read.task(index).stdout != "\n") == has_value, name


@pytest.mark.parametrize("variables", [
    {"SHLVL": "7", "OLDPWD": "/", "PS1": "x", "PS2": "x", "a.b": "c", "HOSTTYPE": "x"},
    {"SHLVL": "x", "OLDPWD": "/nowhere"}, {"OLDPWD": "/dev/null"}, {"IFS": "o", "OPTIND": "5"},
    {"SHELLOPTS": "noclobber"}, {"BASHOPTS": "xpg_echo"}, {"POSIXLY_CORRECT": "1"},
    {"EXECIGNORE": "*/env"}, {"BASH_ENV": "start"}, {"PATH": "~/bin:/usr/bin"},
    {"BASH_FUNC_echo%%": "() { printf function; }", "BASH_FUNC_env%%": "() { printf own; }"},
    {"BASH_FUNC_command_not_found_handle%%": "() {  printf handled\n}"},
], ids=lambda variables: next(iter(variables)))
def test_variables_that_bash_acts_on(mount, variables):
    program_write(mount.work / "bin/env", "#!/bin/sh\necho at home\n")
    (mount.work / "start").write_text("WORD=started")
    commands = ["env", "env > in", 'echo $WORD "a\\tb"', "'missing'"]
    seen = []
    for name, keys in {"own": {}, "bash": {"shell": "bash --norc"}}.items():
        folder_make(mount.work / name / "1")
        (mount.work / name / "1/start").symlink_to(mount.work / "start")
        job = submit(mount, f"{name}.cmds", list_text(commands, cwd=f"{name}/1", **keys),
                     WORD="word", HOME=str(mount.work), **variables)
        seen.append([evidence(job.task(index), mount.work / name / "1") for index in range(1, 5)])
    assert seen[0] == seen[1]


def test_a_named_pipe_is_opened_once_and_its_wait_can_be_ended(mount):
    os.mkfifo(mount.work / "pipe")
    missing = mount.submit("missing", "'missing' 2> pipe")
    assert "missing: command not found" in mount.command(["cat", "pipe"]).stdout
    assert (missing.wait(), missing.status["exit"]) == ("failed", 127)
    stuck = mount.submit("stuck", "echo x > pipe", walltime="100ms")
    assert (stuck.wait(), stuck.status["reason"]) == ("failed", "timeout")


def test_a_command_that_is_killed_has_the_shells_exit_code(mount):
    job = mount.submit("j", "sh -c 'kill -ABRT $$' > /dev/null")
    assert (job.wait(), job.status["exit"]) == ("failed", 128 + signal.SIGABRT)
    assert "SIGABRT" in job.why


def test_echo_fails_if_it_cannot_write(mount):
    job = mount.submit("j", "echo x", stdout="/dev/full")
    assert (job.wait(), job.status["exit"]) == ("failed", 1)
    assert job.stderr == "bash: line 1: echo: write error: No space left on device\n"


@pytest.mark.parametrize("file_name, target", [("j.cmds", "$Q/jobs/child.job"), ("j.cmds", "link"),
                                               ("j.sh", "$Q/jobs/child.job")])
def test_a_job_that_echo_writes_has_the_tasks_environment(mount, file_name, target):
    (mount.work / "link").symlink_to(mount.jobs / "child.job")
    submit(mount, file_name, f"echo 'command = printenv WORD' > {target}\n", WORD="word").done()
    child = mount.job("child").done()
    assert child.stdout == "word\n" and child.status["parent"].startswith("j")


# ---- Scripts ----

@pytest.mark.parametrize("body, needs_shell", [
    ("\n# A comment.\nsrun printenv \\\n  SLURM_STEP_NUM_TASKS SHLVL _ # two\n\n# End.\n", False),
    ("sh -c 'echo $((SLURM_TASK_PID - PPID)); ls /proc/self/fd; exit 3'", False),
    ("sh -c 'kill -ABRT $$'\n", False), ("sh -c 'kill -PIPE $$'\n", False),
    ("sh -c 'kill -QUIT $PPID'", False), ("sh -c 'kill -INT $PPID $$'", False),
    ("srun sh -c 'ls /proc/self/fd; kill $$'", False), ("srun -n 99 true", False),
    ("sh -c 'kill -ALRM $PPID'", False), ("echo $SLURM_JOB_NAME >&2", False),
    ("\nmissing\n", True), ("cat < missing\n", True), ("echo one\necho two\n", True),
    ("echo ${SLURM_TASK_PID}x $1 | tr -d 0-9", True),
])
def test_a_script_of_one_command_ends_as_under_bash(mount, shells, body, needs_shell):
    seen = []
    for name, program in {"own": "/usr/bin/env bash", "bash": f"{BASH} --norc"}.items():
        job = submit(mount, f"{name}.sbatch", f"#!{program}\n#SBATCH -J j -o {name}.out\n{body}")
        said = (mount.work / f"{name}.out").read_text()
        said = re.sub(r"^\S+(: line \d+:)( +\d+ \w+)?", lambda found: found[1], said)
        seen.append((job.status["exit"], job.status.get("reason"),
                     said[:10] if "ABRT" in body else said))
    assert seen[0] == seen[1]
    assert bool(shells()) == needs_shell
