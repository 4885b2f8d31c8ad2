"""Each server starts when a test first needs it, and each test finds its queue empty."""
import contextlib
import os

import pytest

from harness import BUILD
from servers import Centre, Faraway, GridEngine, Slurm, Sshd, shell


@pytest.fixture(scope="session")
def servers():
    """Starts one server of each kind, and stops them all at the end."""
    assert os.geteuid() == 0, "the clusters run in namespaces of their own, which needs root"
    # Slurm needs an address besides 127.0.0.1, and those of other processes' servers come and go.
    shell("ip address replace 127.0.0.2/8 dev lo")
    started = {}
    with contextlib.ExitStack() as closing:
        def get(kind, *arguments):
            if kind not in started:
                started[kind] = closing.enter_context(contextlib.closing(kind(*arguments)))
            return started[kind]
        yield get


@pytest.fixture
def slurm(servers):
    return servers(Slurm).clear()


@pytest.fixture
def centre(servers):
    """It is slow to start, so mark its tests with xdist_group("centre")."""
    return servers(Centre).clear()


@pytest.fixture
def centre_mount(centre, new_mount):
    mount = new_mount()
    mount.extra_env = dict(centre.env)
    return mount.start("--no-local")


@pytest.fixture
def sshd(servers):
    return servers(Sshd)


@pytest.fixture
def gridengine(servers):
    return servers(GridEngine)


@pytest.fixture
def faraway(servers, tmp_path_factory):
    """It sees neither the tests' folders nor the programs."""
    cluster = servers(Faraway, [tmp_path_factory.getbasetemp(), BUILD])
    cluster.slurm.clear()
    return cluster


@pytest.fixture
def slurm_mount(slurm, new_mount):
    """A running mount with no site yet, on the login node of `slurm`."""
    mount = new_mount()
    mount.extra_env = dict(slurm.env)
    return mount.start("--no-local")
