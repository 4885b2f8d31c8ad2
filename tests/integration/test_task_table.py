"""tasks.tsv is made page by page as it is read, and must still behave as one fixed file."""
import os

import pytest

HEADER = "index\tstate\texit\treason\tattempts\tseconds\thost\titem\tcpu_seconds\tmax_rss_bytes\n"


def rows_in(state, indexes):
    return HEADER + "".join(f"{index}\t{state}\t\t\t0\t\t\t\t\t\n" for index in indexes)


def test_uneven_indexes_over_several_pages(bare_mount):
    job = bare_mount.submit("job", "true", array="0-4999,6000-20000:7,30000,30002")
    expected = rows_in("queued", [*range(5000), *range(6000, 20001, 7), 30000, 30002])
    assert job.read("tasks.tsv") == expected
    assert (job / "tasks.tsv").stat().st_size == len(expected)
    assert job.task(6007).read("tasks.tsv") == rows_in("queued", [6007])


def test_reads_in_any_order(bare_mount):
    job = bare_mount.submit("job", "true", array="1-10000")
    expected = rows_in("queued", range(1, 10001)).encode()
    with open(job / "tasks.tsv", "rb") as table:
        for offset in range(len(expected) + 100, 0, -9973):
            assert os.pread(table.fileno(), 50_000, offset) == expected[offset:offset + 50_000]


def test_an_open_table_does_not_change(bare_mount):
    job = bare_mount.submit("job", "true", array="1-10000")
    with open(job / "tasks.tsv") as table:
        job.ctl("hold")
        assert table.read() == rows_in("queued", range(1, 10001))
    assert job.read("tasks.tsv") == rows_in("held", range(1, 10001))


def test_long_items_cut_pages_short_and_lose_no_row(bare_mount):
    items = [f"{number:05}" * 20_000 for number in range(40)]
    (bare_mount.work / "items").write_text("\n".join(items))
    job = bare_mount.submit("job", "true", each_line="items")
    assert [row.split("\t")[7] for row in job.read("tasks.tsv").splitlines()[1:]] == items


def test_a_table_whose_job_is_removed_fails_rather_than_lies(bare_mount):
    job = bare_mount.put("job.cmds", "".join(f"echo {number}\n" for number in range(10000)))
    job.ctl("cancel")
    with open(job / "tasks.tsv") as table:
        (bare_mount.jobs / "job.cmds").unlink()
        with pytest.raises(OSError):
            table.read()


def test_a_spreadsheet_runs_no_item(bare_mount):
    cells = {"=1+1": "'=1+1", " @SUM(A1)": "' @SUM(A1)", "-2+cmd": "'-2+cmd", "+x": "'+x",
             '"=1"': '"""=1"""', "a,=1": '"a,=1"', "-1.5e3": "-1.5e3", 'say "a"': 'say "a"'}
    (bare_mount.work / "items").write_text("\n".join(cells))
    job = bare_mount.submit("job", "true", each_line="items")
    rows = job.read("tasks.tsv").splitlines()[1:]
    assert [row.split("\t")[7] for row in rows] == list(cells.values())
