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
