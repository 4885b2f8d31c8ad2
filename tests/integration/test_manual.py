"""The manual against the product, both ways: nothing is missing, and nothing is made up."""
import os
import re

import pytest

from harness import REPOSITORY
from manual import DOCS, quoted, rows, section


@pytest.fixture
def folders(mount):
    """One folder of each kind."""
    mount.run("job", "true")
    job = mount.run("job", "true")
    return {
        "root": mount.path,
        "job": job.path,
        "task": job / "tasks/1",
        "attempt": job / "tasks/1/attempts/1",
        "worker": mount.workers()[0].path,
        "block": mount.blocks()[0].path,
        "site": mount.site("local").path,
    }


def documented(*headings):
    """(kind of folder, name), from tables whose first two columns are names and kinds."""
    return {(kind, name)
            for heading in headings for names, kinds, _ in rows(section("files.md", heading))
            for name in quoted(names) for kind in kinds.split(", ")}


def test_every_file_has_an_entry(folders):
    found = {(kind, name) for kind, path in folders.items() for name in os.listdir(path)}
    found |= {(kind, "wait") for kind, path in folders.items() if (path / "wait").exists()}
    assert found == documented("Folders and links", "Files")


def test_every_status_key_has_an_entry(mount, folders):
    found = {("root", key) for key in mount.status}
    del folders["root"]
    found |= {(kind, line.split(" =")[0]) for kind, path in folders.items()
              for line in (path / "status").read_text().splitlines()}
    assert found == documented("Status keys")


def test_every_verb_has_an_entry(folders):
    del folders["attempt"]
    assert documented("Verbs") == {(kind, line.split()[0]) for kind, path in folders.items()
                                   for line in (path / "ctl").read_text().splitlines()}


def test_every_counted_state_has_an_entry(mount):
    table = [row for row in rows(section("files.md", "States")) if len(row) == 3]
    for kind in ("job", "task", "worker", "block"):
        assert set(mount.status[f"{kind}s"]) == {
            state for kinds, states, _ in table if kind in kinds.split(", ")
            for state in quoted(states)}


def test_troubleshooting_quotes_words_that_why_uses():
    source = "".join(path.read_text() for path in REPOSITORY.glob("sched/core/**/*.c")
                     if "explain" in str(path.relative_to(REPOSITORY)))
    source = re.sub(r'"\s+"', "", source)
    quotes = re.findall(r'^\| "(.*?)" \|', (DOCS / "troubleshooting.md").read_text(), re.M)
    assert quotes and [quote for quote in quotes if quote not in source] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", (REPOSITORY / "README.md").read_text())
    assert set(listed) == {page.name for page in DOCS.glob("*.md")}


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*REPOSITORY.glob("README.md"), *REPOSITORY.glob("examples/*.md"),
                 *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
