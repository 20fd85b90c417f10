"""The estimates of a study's time, on a CPU of fixed speed."""

import pytest

from augreg.pipeline.planning import cost_model, workload
from augreg.pipeline.planning.workload import WorkloadModel
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid

SHAPE = (64, 64, 3)


@pytest.fixture(autouse=True)
def two_core_cpu(monkeypatch):
    monkeypatch.setattr(workload, "measure_macs_per_core_second", lambda: 5e10)
    monkeypatch.setattr(cost_model, "get_cpu_count", lambda: 2)


def make_cells(**grid):
    return expand_grid(Study.model_validate({"name": "a", "data": {"source": "a"}, "grid": grid}))


@pytest.mark.parametrize("head", ["linear", "mlp", "kernel"])
def test_training_work_of_head_on_large_data_grows_at_most_linearly(head):
    [cell] = make_cells(network="dinov2-small", head=head)
    small, large = (
        WorkloadModel(image_count, 0, SHAPE).estimate_training_work(cell)
        for image_count in (10_000, 20_000)
    )
    assert small < large <= 2.001 * small


def test_fixed_seconds_grow_with_seeds_only_if_learners_exceed_their_cache():
    estimator = cost_model.Estimator(WorkloadModel(100, 20, SHAPE), (), 0)

    def estimate_seconds(network, seed_count):
        cells = make_cells(network=network, seed=list(range(seed_count)))
        return estimator.estimate_fixed_seconds(cells, needs_ingestion=False, needs_grouping=False)

    assert estimate_seconds("quick", 8) == estimate_seconds("quick", 2)
    assert estimate_seconds("resnet50", 8) > estimate_seconds("resnet50", 2)


def test_cell_seconds_of_head_ignore_the_timings_of_other_networks():
    model = WorkloadModel(100, 20, SHAPE)
    [head_cell] = make_cells(network="dinov2-small", head="mlp")
    [timed_cell] = make_cells(network="quick")
    properties = {"epochs": 1, "threads": 1, "device": "CPU", "train_seconds": 1e4}
    calibrated = cost_model.Estimator(model, [(timed_cell, properties)], 0)
    uncalibrated = cost_model.Estimator(model, (), 0)
    expected = uncalibrated.estimate_cell_seconds(head_cell)
    assert calibrated.estimate_cell_seconds(head_cell) == expected
