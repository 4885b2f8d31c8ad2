"""The manual pages and the shell completion keep up with --help."""
import re
import subprocess

import pytest

from harness import BUILD, PILOTFS, REPOSITORY, WORKER


def output(*argv):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True)
    assert result.stderr == ""
    return result.stdout


def options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) - {"--help", "--version"}


def commands():
    return re.findall(r"^  ([a-z-]+) ", output(PILOTFS, "--help"), re.M)


def page(name):
    return output("env", "LC_ALL=C", "MANWIDTH=200", "man", "--warnings", "--nh", "-l",
                  REPOSITORY / f"docs/man/{name}.1")


def completions(*words):
    script = """. "$0"; PATH=$1:$PATH; shift
        COMP_WORDS=(pilotfs "$@") COMP_CWORD=$#
        _pilotfs pilotfs "${@: -1}"; echo "${COMPREPLY[@]}" """
    return output("bash", "-c", script, REPOSITORY / "docs/completion.bash", BUILD, *words).split()


def test_each_command_has_a_section_with_its_options():
    text = page("pilotfs").partition("\nCOMMANDS\n")[2].partition("\nFILES\n")[0]
    _, *parts = re.split(r"^   ([a-z-]+)$", text, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2]))
    assert list(sections) == commands()
    for command, section in sections.items():
        assert options(section) == options(output(PILOTFS, command, "--help")), command


def test_the_workers_page_has_its_options():
    assert options(output(WORKER, "--help")) <= options(page("pilotfs-worker"))


@pytest.mark.parametrize("words, expected", [
    (["s"], ["serve", "submit", "slurm-env", "simulate", "salvage"]),
    (["mount", "--s"], ["--state", "--site"]),
    (["simulate", "--m"], ["--memory"]),
    (["check", "s"], []),
])
def test_completion(words, expected):
    assert completions(*words) == expected


def test_completion_of_paths_in_a_state_directory(bare_mount):
    assert completions("cat", f"{bare_mount.state_dir}/stat") == \
        [f"{bare_mount.state_dir}/{name}" for name in ("status", "status.json")]
