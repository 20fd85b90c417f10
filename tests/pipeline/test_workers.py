"""The default number of workers, and the assignment of cells to them."""

from itertools import groupby

import pytest

from augreg.pipeline import api
from augreg.pipeline.execution import messages, worker_count
from augreg.pipeline.execution.scheduling import get_affinity_key, select_next_task_index
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.schemas.study.grid import order_by_seed


@pytest.fixture(scope="module")
def resolve_demo(tmp_path_factory):
    """Return a function that resolves the demo study. Its calls share one dataset cache."""
    workspace = api.Workspace(tmp_path_factory.mktemp("workspace"))
    return lambda *settings: resolve_study(api.load_study("demo", settings=settings), workspace)


@pytest.mark.parametrize(
    ("core_count", "gigabytes", "settings", "expected"),
    [
        (8, 64, [], 8),
        (8, 16, [], 4),  # five would fit, and leave three cores idle
        (8, 2, [], 1),
        (8, 64, ["grid={network: quick}", "data.folds=null"], 1),
        (8, 16, ["grid.network=wrn", "training.width=1", "data.image_size=64"], 1),
        (2, 16, ["grid.network=dinov2-small", "training={}"], 2),  # a linear probe
    ],
)
def test_default_worker_count_on_cpu_is_one_per_core_within_the_memory_limit(
    resolve_demo, monkeypatch, core_count, gigabytes, settings, expected
):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    monkeypatch.setattr(worker_count, "get_memory_limit", lambda: gigabytes * 1e9)
    assert worker_count.get_default_worker_count(resolve_demo(*settings), core_count) == expected


@pytest.mark.parametrize(("gigabytes", "expected"), [(256, 7), (16, 2), (4, 1)])
def test_default_worker_count_with_gpus_is_one_per_gpu_within_the_memory_limit(
    resolve_demo, monkeypatch, gigabytes, expected
):
    monkeypatch.setattr(
        worker_count, "list_visible_gpus", lambda: [f"MIG-{index}" for index in range(7)]
    )
    monkeypatch.setattr(worker_count, "get_memory_limit", lambda: gigabytes * 1e9)
    assert worker_count.get_default_worker_count(resolve_demo()) == expected


def test_select_next_task_with_two_workers_partitions_configurations_in_seed_order(resolve_demo):
    cells = resolve_demo().cells
    queue = list(map(messages.RunCell, order_by_seed([cell_nodes.cell for cell_nodes in cells])))
    traced_by_worker, seeds = [set(), set()], []
    while queue:
        running_nodes = set()
        for traced, traced_by_other in (traced_by_worker, traced_by_worker[::-1]):
            index = select_next_task_index(queue, cells, running_nodes, traced, traced_by_other)
            cell_nodes = cells[queue.pop(index).index]
            traced.add(cell_nodes.cell.configuration)
            seeds.append(cell_nodes.cell.seed)
            # Only the first subset is still being sampled when the other worker requests a task.
            running_nodes = set(cell_nodes.in_order) if len(seeds) == 1 else set()
    assert [len(traced) for traced in traced_by_worker] == [2, 2]
    assert seeds == [0] * 8 + [1] * 8 + [2] * 8


def test_select_next_task_with_heads_finishes_each_subset_before_the_next(resolve_demo):
    grid = "grid={network: dinov2-small, head: [linear, kernel], seed: [0, 1]}"
    cells = resolve_demo(grid, "training={}").cells
    queue = list(map(messages.RunCell, order_by_seed([cell_nodes.cell for cell_nodes in cells])))
    worker_keys, subsets = set(), []
    while queue:
        index = select_next_task_index(queue, cells, set(), worker_keys, set())
        cell_nodes = cells[queue.pop(index).index]
        worker_keys.add(get_affinity_key(cell_nodes))
        subsets.append(cell_nodes.subset)
    assert len(list(groupby(subsets))) == len(set(subsets)) < len(cells)


def test_select_next_task_waits_while_another_worker_has_yet_to_extract_features(resolve_demo):
    cells = resolve_demo("grid={network: dinov2-small, seed: [0, 1]}", "training={}").cells
    queue = list(map(messages.RunCell, range(1, len(cells))))
    running_nodes = set(cells[0].in_order)
    assert select_next_task_index(queue, cells, running_nodes, set(), set()) is None
    running_nodes -= set(cells[0].features.values())
    assert select_next_task_index(queue, cells, running_nodes, set(), set()) is not None
