"""Fixtures for the tests on a simulated GPU."""

import pytest

from tests.gpu import simulation
from tests.models import tiny_backbones

# Logical devices can be created only before TensorFlow runs its first op.
simulation.create_logical_device()


@pytest.fixture
def gpu():
    """Simulate a GPU, and fail the test if an op inside a loop would run on the host."""
    with simulation.simulate_gpu() as recorder:
        yield recorder
    assert not recorder.find_host_ops(in_loop=True)


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbones")
    return {
        "dinov2": tiny_backbones.write_dinov2(directory / "dinov2"),
        "resnet18": tiny_backbones.write_resnet18(directory / "resnet18"),
    }
