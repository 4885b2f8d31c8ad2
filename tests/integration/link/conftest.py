"""Fixtures for workers that are started by hand."""
import contextlib

import pytest

from remote import JoinFile, Node


@pytest.fixture
def node(new_mount):
    """Starts workers named node1, node2..., and ends them before their mount is closed."""
    started = []
    with contextlib.ExitStack() as closing:
        def start(mount, join, **options):
            started.append(Node(mount, join, f"node{len(started) + 1}", **options))
            closing.callback(started[-1].close)
            return started[-1]
        yield start


@pytest.fixture
def join(bare_mount):
    """The join file of a passive site `lab` of bare_mount."""
    return JoinFile.of(bare_mount.add_site("lab", "passive", cpus_per_node=2))
