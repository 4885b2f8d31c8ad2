"""The examples that need a cluster, and the manual's first campaign, on Slurm."""
import re

from harness import until
from manual import DOCS, run_example


def test_mpi(slurm_mount):
    slurm_mount.add_site("hpc", "slurm")
    assert run_example(slurm_mount, "mpi") == ["4 ranks, whose numbers add up to 6"]


def test_two_sites(slurm_mount):
    lines = run_example(slurm_mount, "two-sites")
    taken = {site: int(count) for count, site in map(str.split, lines)}
    assert set(taken) == {"here", "cluster"}
    assert sum(taken.values()) == 40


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
