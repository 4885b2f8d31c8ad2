"""Tables whose rows each have needs of their own, on a real worker."""
import pytest

from harness import until

ROWS = 300  # enough for bands, and for a window
MISFITS = 20


@pytest.mark.parametrize("limit", [{}, {"max_running": 1}], ids=["free", "max_running"])
def test_each_row_runs_once_among_rows_that_fit_nowhere(bare_mount, limit):
    """The longest go first, so the rows run out of order, and their page has many ranges."""
    mount = bare_mount
    mount.add_site("box", cpus_per_node=2, memory_per_node="1G")
    rows = [f"{100 + i}M,{3600 + i * 7 % ROWS}s\n" for i in range(ROWS)]
    for i in range(MISFITS):
        rows.insert(15 * i, f"{2000 + i}M,2h\n")
    (mount.work / "t.csv").write_text("need,length\n" + "".join(rows))
    job = mount.submit("job", 'echo "$need" >>ran', each_row="t.csv", memory="{need}",
                       walltime="{length}", **limit)
    until(lambda: mount.status["tasks"]["done"] == ROWS)
    assert sorted((mount.work / "ran").read_text().split()) == [
        f"{100 + i}M" for i in range(ROWS)]
    assert job.task(2).status["memory"] == 100 << 20
    mount.restart()
    assert [index for index in range(1, len(rows) + 1) if job.task(index).state != "done"] == [
        1 + 15 * i for i in range(MISFITS)]
