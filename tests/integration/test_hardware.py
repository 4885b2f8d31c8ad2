"""Shares of a GPU, and whole nodes."""
import pytest

from harness import until
from puppets import Gate


@pytest.fixture
def node(bare_mount):
    bare_mount.add_site("here", cpus_per_node=12, gpus_per_node=2, max_blocks=1,
                        setup="unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES")
    return bare_mount


def gpu_of(task):
    return until(lambda: task.stdout, task.describe).strip()


def test_shared_gpus_fill_up_first_and_are_whole_again_once_all_have_left(node):
    first, second = Gate(node, "first"), Gate(node, "second")
    show = "echo $CUDA_VISIBLE_DEVICES; "
    quarters = node.submit("quarters", show + first.wait, array="1-2", gpus="1/4")
    half = node.submit("half", show + second.wait, gpus=0.5)
    assert [gpu_of(task) for task in (quarters.task(1), quarters.task(2), half)] == ["0"] * 3
    thirds = node.submit("thirds", show + first.wait, array="1-4", gpus="1/3")
    assert [gpu_of(thirds.task(index)) for index in (1, 2, 3)] == ["1"] * 3
    assert thirds.task(4).state == "queued" and "1/3 of that GPU" in thirds.why
    assert quarters.status["gpus"] == 0.25

    node.restart()
    both = node.submit("both", show, gpus=2)
    first.open()
    node.job("thirds").done()
    assert both.state == "queued"
    second.open()
    assert both.done().stdout == "0,1\n"


def test_a_task_with_all_cpus_has_its_node_to_itself(bare_mount):
    node = bare_mount
    node.add_site("here", cpus_per_node=12, max_blocks=1)
    before, during = Gate(node, "before"), Gate(node, "during")
    small = node.submit("small", before.wait)
    small.until("running")
    whole = node.submit("whole", f"echo $PILOTFS_CPUS $OMP_NUM_THREADS; {during.wait}", cpus="all")
    assert whole.state == "queued" and "a whole node" in whole.why
    before.open()
    until(lambda: whole.stdout == "12 12\n", whole.describe)
    after = node.submit("after", "true")
    assert (after.state, whole.status["cpus"]) == ("queued", "all")
    during.open()
    after.done()


@pytest.mark.parametrize("keys, cause", [
    ({"gpus": "1.5"}, "share of one GPU"),
    ({"gpus": "1/0"}, "share of one GPU"),
    ({"gpus": "0.001"}, "from 1/100 up"),
    ({"gpus": "1/2", "nodes": 2}, "on one node"),
])
def test_a_share_that_cannot_be_is_refused(bare_mount, keys, cause):
    with pytest.raises(OSError):
        bare_mount.submit("j", "true", **keys)
    assert cause in bare_mount.job("j").why
