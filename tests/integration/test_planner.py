"""The planner's targets for cost and time, on generated work in virtual time."""
import functools

import pytest

from bench import planner, workflows
from harness import REPOSITORY

pytestmark = pytest.mark.heavy


def array_rows(*options):
    """Of the largest size only one, since each takes some seconds."""
    return [*planner.array_rows(1000, *options), planner.array_row(100_000, "5s", *options)]


WORK = {
    "workflows": (functools.partial(planner.workflow_rows, workflows.generated()),
                  planner.workflow_targets),
    "arrays": (array_rows, planner.array_targets),
}


@pytest.mark.parametrize("work", WORK)
def test_the_targets_are_met_as_the_manual_says(work):
    rows_of, targets_of = WORK[work]
    rows, whole_rows = rows_of(), rows_of("--whole-nodes")
    table = planner.table(rows, whole_rows)
    [on_whole_nodes] = planner.whole_node_targets(whole_rows)
    assert [str(target) for target in (*targets_of(rows), on_whole_nodes)
            if not target.is_met] == [], table
    assert table in (REPOSITORY / "docs/simulate.md").read_text(), table


@pytest.mark.parametrize("size, median", [(30, "1h"), (3000, "5m")])
def test_arrays_of_other_sizes_meet_the_targets(size, median):
    row = planner.array_row(size, median)
    assert [str(target) for target in planner.array_targets([row]) if not target.is_met] == []


@pytest.mark.parametrize("has_walltimes", [True, False])
def test_many_cpus_do_not_idle_behind_one_task_of_unknown_length(has_walltimes):
    task = functools.partial(workflows.Task, cpus=1)
    tasks = [task(kind="index", seconds=1200, parents=()),
             *[task(kind="align", seconds=12, parents=(0,))] * 1000]
    row = planner.workflow_row("index", tasks, has_walltimes)
    assert row.share >= 0.65 and row.makespan <= 1.25, row
