"""The examples that need a cluster, and the manual's first campaign, on Slurm."""
import contextlib
import csv
import itertools
import re

from harness import until
from manual import DOCS, run_example
from servers import FIRST_PORT, Server


def test_mpi(slurm_mount):
    slurm_mount.add_site("hpc", "slurm")
    assert run_example(slurm_mount, "mpi") == ["4 ranks, whose numbers add up to 6"]


def test_two_sites(slurm_mount):
    lines = run_example(slurm_mount, "two-sites")
    taken = {site: int(count) for count, site in map(str.split, lines)}
    assert set(taken) == {"here", "cluster"}
    assert sum(taken.values()) == 40


def test_projects(slurm_mount):
    slurm_mount.add_site("hpc", "slurm")
    assert run_example(slurm_mount, "projects") == ["done", "done", "odd.sum:2500", "even.sum:2550"]


def session(page):
    """Each command of its console blocks, with its here-document, and the lines shown after it."""
    blocks = re.findall(r"^```console\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]:
        command, end, shown = step.partition("\nEND\n" if "<<'END'" in step else "\n")
        yield command + end, shown


def shape(text):
    """Its lines, without what differs from run to run."""
    return {re.sub(r"\d[\w.:]*", "N", " ".join(line.split())) for line in text.splitlines()}


def test_the_first_campaign_goes_as_the_manual_shows(slurm, new_mount):
    mount = new_mount()
    mount.extra_env = dict(slurm.env)
    mount.start()
    for command, shown in session("first-campaign.md"):
        outputs = [mount.shell(command).stdout]

        def has_shown():
            if command.startswith(("cat $Q", "squeue")):
                outputs.append(mount.shell(command).stdout)
            return shape(shown) <= shape(outputs[-1])
        until(has_shown, lambda: f"{command} to show\n{shown}in place of\n{outputs[-1]}")
    assert len(list(mount.work.glob("data/*.gz"))) == 200
    slurm.until_empty()


def test_sample_sheet_runs_exactly_what_each_change_calls_for(slurm_mount):
    slurm_mount.add_site("hpc", "slurm")
    lines = [line for line in run_example(slurm_mount, "sample-sheet") if line != "done"]
    once = " ".join("1" * 8)
    assert lines[1:7] == ["chr1:19 chr2:24 chr3:17", f"align: {once}", f"call: {once}",
                          "regions: 1", "genotype: 1 1 1", "merge: 1"]
    assert lines[8:14] == ["chr1:9 chr2:11 chr3:8", f"align: {once}", f"call: {once}",
                           "regions: 2", "genotype: 2 2 2", "merge: 2"]
    assert lines[14:17] == ["sample\tvariants", "liver\t2", "heart\t2"]
    assert slurm_mount.site("hpc").status["tasks_run"] == 21 + 13


class TwoGpuSlurm(Server):
    kind = "slurm"

    def __init__(self):
        super().__init__(PORT=FIRST_PORT + 55, NODES=1, CPUS=6, GPUS=2)


def test_trainings_share_gpus_and_grow(new_mount):
    with contextlib.closing(TwoGpuSlurm()) as slurm:
        mount = new_mount()
        mount.extra_env = dict(slurm.env)
        mount.start("--no-local").add_site("hpc", "slurm")
        lines = [line for line in run_example(mount, "trainings") if line != "done"]
        events = [line.split()[3] for line in mount.job("train").read("events").splitlines()
                  if " task " in line]
        mount.unmount("--cancel")
    rows = list(csv.DictReader(lines, delimiter="\t"))
    assert [(row["width"], row["lr"], row["seed"], row["state"]) for row in rows] == list(
        itertools.product(["8", "64"], ["0.3", "0.1", "0.03", "0.01"], "123", ["done"]))
    for row in rows:
        weight = int(row["seed"]) * (1 - 2 * float(row["lr"])) ** 10
        assert abs(float(row["loss"]) - weight ** 2 - 1 / int(row["width"])) < 1e-4
    assert {row["gpu"] for row in rows} == {"0", "1"}
    changes = {"started": 1, "done": -1, "failed": -1, "grown": 0}
    assert max(itertools.accumulate(changes[event] for event in events)) == 4
    assert events.count("grown") == events.count("failed") > 0
