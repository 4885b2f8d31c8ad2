"""The root status, as `watch cat status` shows it."""
import re
import unicodedata

from harness import until

SCREEN_COLUMNS = 80
SCREEN_ROWS = 22  # of 24, under the heading of watch


def columns(line):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


def row(screen, name, under=""):
    """The fields after the name, in the first such row after that heading."""
    return re.search(rf"{under}.*?^{re.escape(name)} +([^\n]*)", screen, re.M | re.S)[1].split()


def test_a_campaign_under_way(bare_mount):
    bare_mount.add_site("box", cpus_per_node=4)
    job = bare_mount.submit(
        "sweep", "case $PILOTFS_INDEX in [1-8]) ;; 9|10) exit 3 ;; *) sleep 300 ;; esac",
        array="1-20")
    until(lambda: [job.status[f"tasks_{state}"] for state in ("done", "failed", "running")]
          == [8, 2, 4], job.describe)
    screen = bare_mount.read("status")
    assert "\ntasks = 6 queued, 4 running, 8 done, 2 failed\n" in screen
    bar, ended, rate, to_go = row(screen, "sweep")
    assert (bar, ended) == ("[########xx>>>>......]", "10/20")
    assert float(re.fullmatch(r"(.*)/[sm]", rate)[1]) >= 1
    assert re.fullmatch(r"[\d.]+(ms|s|m.*)", to_go)
    assert row(screen, "box")[:6] == ["ready", "1", "0", "1", "4", "100%"]
    assert row(screen, "sweep", under="RECENT FAILURES")[:3] in (["9", "exit", "3"],
                                                                 ["10", "exit", "3"])
    assert " ".join(screen.split()).endswith(bare_mount.status["bottleneck"])


def test_a_crowded_mount_fits_one_screen(bare_mount):
    for number in range(9):
        bare_mount.add_site(f"{number}-{'site' * 10}", "passive")
    bare_mount.add_site("box", cpus_per_node=9)
    for number in range(6):
        assert bare_mount.submit(f"{number}{'失敗' * 20}", "false").wait() == "failed"
    for number in range(8):
        bare_mount.submit(f"{number}{'名' * 40}", "sleep 300").until("running")
    bare_mount.submit("large", "sleep 300", array="1-9000000").until("running")
    lines = bare_mount.read("status").splitlines()
    assert max(map(columns, lines)) <= SCREEN_COLUMNS
    assert len(lines) <= SCREEN_ROWS
    assert {columns(line.split("[")[0]) for line in lines if "[" in line} == {21}
    assert row("\n".join(lines), "box")[-2] == "100%", "a site at work comes before idle ones"


def test_an_ended_job_stays_in_view(mount):
    mount.run("sweep", "true", array="1-50")
    assert row(mount.read("status"), "(all jobs)")[:2] == [f"[{'#' * 20}]", "50/50"]
    mount.submit("last", "true", hold="yes")
    assert row(mount.read("status"), "(all jobs)")[:2] == [f"[{'#' * 19}.]", "50/51"]


def test_the_failure_of_a_removed_job_is_left_out(mount):
    assert mount.submit("typo", "false").wait() == "failed"
    assert "typo" in mount.read("status")
    (mount.jobs / "typo.job").unlink()
    assert "RECENT FAILURES" not in mount.read("status")


def test_the_readme_fits_one_screen(bare_mount):
    lines = bare_mount.read("README").splitlines()
    assert len(lines) <= SCREEN_ROWS
    assert max(map(len, lines)) <= SCREEN_COLUMNS
