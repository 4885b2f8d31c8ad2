"""Reading the manual's tables and sessions, and running the examples, as a user would."""
import re
import shutil

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
EXAMPLES = REPOSITORY / "examples"


def run_example(mount, name, **options):
    """The lines that its `run` prints, from a copy of its folder."""
    folder = shutil.copytree(EXAMPLES / name, mount.work / name)
    return mount.command(["./run", mount], cwd=folder, **options).stdout.splitlines()


def section(page, heading):
    text = (DOCS / page).read_text()
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.M | re.S)[1]


def rows(text):
    """The cells of each row of its tables."""
    return [[cell.strip() for cell in line.strip("|").split("|")]
            for line in text.splitlines() if line.startswith("| ")]


def quoted(text):
    """The first word within each pair of backquotes."""
    return [words.split()[0] for words in re.findall(r"`(.+?)`", text)]
