"""The examples that need no cluster, run as examples/README.md says to run them."""
import os
import re
import shutil

import pytest

from harness import REPOSITORY, until
from manual import DOCS, EXAMPLES, quoted, rows, run_example


def test_sweep_prints_in_the_order_of_its_parameters(mount):
    parameters = [map(int, line.split())
                  for line in (EXAMPLES / "sweep/parameters.txt").read_text().splitlines()]
    assert run_example(mount, "sweep") == [
        f"{percent}% {years} years {1000 * (1 + percent / 100) ** years:.0f}"
        for percent, years in parameters]


def test_pipeline(mount):
    assert run_example(mount, "pipeline") == ["1007 primes up to 8000"]


def test_resident(mount):
    assert [line.split()[:2] for line in run_example(mount, "resident")] == [
        ["item", "best"], ["lamda", "lambda"], ["retrun", "return"], ["whlie", "while"],
        ["imprt", "import"]]


def test_sbatch_script(mount):
    assert run_example(mount, "sbatch") == [f"{n} squared is {n * n}" for n in (1, 2, 3, 4)]


def test_gpus(bare_mount):
    bare_mount.add_site("box", cpus_per_node=4, gpus_per_node=2)
    lines = run_example(bare_mount, "gpus")
    assert [line[:-1] for line in lines] == [f"seed {n} has GPU " for n in range(1, 7)]
    assert {line[-1] for line in lines} == {"0", "1"}


def test_make_runs_each_recipe_as_a_job(mount):
    assert run_example(mount, "make") == ["4203 primes up to 40000"]
    assert mount.site("local").status["tasks_run"] == 5
    assert len(os.listdir(mount / "by-state/done")) == 5


def test_make_reports_a_recipe_that_fails(mount):
    (mount.work / "fails.mk").write_text("fails:\n\t@echo no >&2; exit 3\n")
    result = mount.command(["make", "-f", EXAMPLES / "make/Makefile", "-f", "fails.mk", "fails",
                            f"MOUNT={mount}"], check=False)
    assert result.returncode == 2 and re.fullmatch(r"no\n.* Error 3\n", result.stderr)
    assert len(os.listdir(mount / "by-state/failed")) == 1


@pytest.mark.parametrize("client", sorted(os.listdir(EXAMPLES / "clients")))
def test_client(mount, client):
    assert mount.command([EXAMPLES / "clients" / client, mount]).stdout == "42\n"
    assert os.listdir(mount.jobs) == []


@pytest.mark.parametrize("name", ["local", "command"])
def test_site_that_needs_no_server(bare_mount, name):
    shutil.copy(EXAMPLES / f"sites/{name}.site", bare_mount.sites)
    assert bare_mount.run("job", "echo $PILOTFS_SITE").stdout == f"{name}\n"


def test_every_provider_has_a_site():
    [row] = (row for row in rows((DOCS / "sites.md").read_text()) if row[0] == "`provider`")
    assert {re.search(r"^provider = (\w+)", path.read_text(), re.M)[1]
            for path in EXAMPLES.glob("sites/*.site")} == set(quoted(row[2]))


def test_demo_shows_its_results_and_leaves_nothing(new_mount):
    place = new_mount()
    shown = place.command([EXAMPLES / "demo"], env={**place.env, "TMPDIR": str(place.work)}).stdout
    for expected in ("done\nhello\n", "done\n1007 primes", "no-such-file", "stuck\n", "(all jobs)"):
        assert expected in shown
    assert os.listdir(place.work) == []
    until(lambda: not place.processes(), lambda: f"the end of {place.processes()}")


def test_every_example_is_listed_and_tested():
    folders = {path.name for path in EXAMPLES.iterdir() if path.is_dir()}
    assert set(re.findall(r"^\| \[(.*?)\]", (EXAMPLES / "README.md").read_text(), re.M)) == folders
    tests = "".join(path.read_text() for path in REPOSITORY.glob("tests/*/test_*examples.py"))
    assert set(re.findall(r'run_example\(\w+, "(.*?)"', tests)) == \
        {path.parent.name for path in EXAMPLES.glob("*/run")}
