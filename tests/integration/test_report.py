"""report.html, as Chromium draws it. A screenshot is left in the first test's folder."""
import contextlib
import itertools

import pytest

from browser import Browser
from harness import BUILD, until

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)&amp;\"'"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as started:
        yield started


def open_report(browser, mount):
    """The page may be a reused one, so this waits until it agrees with the root's status."""
    def is_current():
        page = browser.open(mount / "report.html")
        figures = dict(zip(page.each("dt"), map(int, page.each("dd"))))
        tasks = mount.status["tasks"]
        return [figures[name] for name in ("tasks done", "failed", "running")] == \
            [tasks[state] for state in ("done", "failed", "running")]
    until(is_current, "a current report")
    return browser


def table(page, name):
    return page.each(f"#{name} tr:has(td)", "[...e.cells].map(cell => cell.innerText)")


def overlap(a, b):
    """By more than a very short task is widened to be seen."""
    return (min(a["right"], b["right"]) - max(a["left"], b["left"]) > 3 and
            min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 1)


def test_a_campaign(bare_mount, browser, tmp_path):
    mount = bare_mount
    mount.add_site("north", cpus_per_node=4)
    mount.add_site("south", cpus_per_node=2)
    mount.submit("sweep", "sleep 0.1", array="1-16", site="north")
    mount.submit("wide", "sleep 0.2", cpus=3, site="north")
    mount.submit("crash", "sleep 0.1; echo out of luck >&2; exit 3", array="1-3", site="south")
    mount.submit("slow", "sleep 300", walltime="200ms", site="south")
    assert mount.wait() == "failed"
    mount.submit("long", "sleep 300", site="south").until("running")
    page = open_report(browser, mount)
    page.screenshot(tmp_path / "report.png")

    tasks = {state: page.boxes(f"#timeline rect.{state}")
             for state in ("done", "failed", "running")}
    titles = {state: {title.split(":")[0] for title in page.each(f"#timeline .{state} title")}
              for state in tasks}
    assert titles == {"done": {"wide", *(f"sweep, task {n}" for n in range(1, 17))},
                      "failed": {"slow", *(f"crash, task {n}" for n in range(1, 4))},
                      "running": {"long"}}
    boxes = sum(tasks.values(), [])
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    blocks = page.boxes("#timeline rect.idle")
    assert len(blocks) == 2
    for box in boxes:
        assert any(block["top"] - 1 <= box["top"] < box["bottom"] <= block["bottom"] + 1 and
                   block["left"] - 1 <= box["left"] for block in blocks)

    [queue], [busy], [offered] = map(page.boxes, ("#queue .queued", "#utilisation .busy",
                                                  "#utilisation .idle"))
    assert queue["height"] > 20 and 20 < busy["height"] <= offered["height"] + 1
    assert "6 cpus" in page.each("#utilisation .label")

    assert [row[:4] for row in table(page, "sites")] == [["north", "local", "ready", "17"],
                                                         ["south", "local", "ready", "4"]]
    assert all(0 < float(row[4]) >= float(row[5]) for row in table(page, "sites"))
    crash, slow = table(page, "failures")
    assert crash[:5] == ["3", "0", "0", "exit", "3"] and "out of luck" in crash[5]
    assert slow[:4] == ["1", "0", "0", "timeout"] and slow[5].startswith("slow, on ")
    jobs = table(page, "jobs")
    assert jobs[0][:4] == ["sweep", "done", "16", "0"] and len(jobs) == 5
    assert float(jobs[0][4]) >= 0.0004 > float(jobs[0][5])


def test_names_and_output_stay_text_and_nothing_is_fetched(bare_mount, browser):
    bare_mount.add_site(MARKUP)
    (bare_mount.work / "words").write_text(f"first\n</pre></table>{MARKUP}")
    assert bare_mount.submit(MARKUP, "cat words >&2; false").wait() == "failed"
    page = open_report(browser, bare_mount)
    assert page.each("img, script") == []
    assert table(page, "sites")[0][0] == MARKUP
    assert page.each("#failures b") == [f"</pre></table>{MARKUP}"]
    assert page.each("#failures pre") == [f"first\n</pre></table>{MARKUP}"]
    assert table(page, "jobs")[0][0] == MARKUP
    assert page.each("#timeline .failed title")[0].startswith(f"{MARKUP}: failed")
    assert [sent["request"]["url"] for sent in page.heard("Network.requestWillBeSent")] == \
        [(bare_mount / "report.html").as_uri()]
    assert page.heard("Log.entryAdded") == []
    assert page.evaluate("document.body.scrollWidth <= innerWidth")


def test_an_empty_mount(bare_mount, browser):
    page = open_report(browser, bare_mount)
    text = page.evaluate("document.body.innerText")
    assert "No block has been requested." in text and "No attempt has failed." in text
    assert page.heard("Log.entryAdded") == [], "Chromium logs a path that holds nan or inf"


def test_a_failed_block_is_quoted(bare_mount, browser):
    bare_mount.add_site("broken", setup="echo 'module <x> not found' >&2; exit 1")
    bare_mount.submit("job", "true")
    until(bare_mount.blocks)[0].until("failed")
    until(lambda: "module <x> not found" in "".join(open_report(browser, bare_mount).each("pre")))


def test_history_outlasts_a_restart(mount, browser):
    mount.run("sweep", "true", array="1-5")
    page = open_report(browser, mount.restart())
    assert len(page.each("#timeline rect.done")) == 5


def test_a_block_of_many_tasks_shows_its_load(bare_mount, browser):
    bare_mount.add_site("box", cpus_per_node=8)
    assert bare_mount.submit("many", "/bin/false", array="1-301").wait() == "failed"
    page = browser.open(bare_mount / "report.html")
    assert table(page, "failures")[0][0] == "301"
    assert page.each("#timeline rect.failed") == []
    [busy], [failed] = map(page.boxes, ("#timeline path.busy", "#timeline path.failed"))
    assert busy == failed and busy["height"] > 0


@pytest.mark.heavy
def test_a_million_attempts_make_a_small_page(mount, browser):
    """Running them would take many minutes, so one real attempt is copied in the journal."""
    job = mount.submit("large", "/bin/false", array="1-1000000%1", max_failures=1)
    assert job.wait() == "failed"
    mount.unmount()
    mount.command([BUILD / "copy-attempt", mount.state_dir, "1000000"])
    page = browser.open(mount.start() / "report.html")
    assert len(page.boxes("#timeline path.failed")) == 1, "the copies are drawn as one area"
    assert (mount / "report.html").stat().st_size < 30_000

    mount.run("after", "true")
    assert "after: done" in mount.read("report.html"), "a costly page was reused past the end"
