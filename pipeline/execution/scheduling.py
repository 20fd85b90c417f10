"""Decides which data nodes run concurrently, and which cell an idle worker runs next."""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any

from augreg.pipeline.execution import messages
from augreg.pipeline.fingerprint.dag import Node
from augreg.schemas.feature_keys import PLAIN_FEATURES
from augreg.schemas.records.results import CellNodeIds

AffinityKey = tuple[Any, ...]


def get_affinity_key(cell_nodes: CellNodeIds) -> AffinityKey:
    """Return a key that is equal for cells whose costly preparation a worker caches.

    That is the projection of a subset's features for a head, and otherwise the traced graph.
    """
    if cell_nodes.cell.training.head:
        return cell_nodes.subset, cell_nodes.features[PLAIN_FEATURES]
    return cell_nodes.cell.configuration


def plan_data_stages(nodes: Sequence[Node]) -> list[list[messages.PrepareData]]:
    """Group the data set's nodes into consecutive stages of concurrent tasks.

    The first stage has the nodes without inputs. The second has one task for each connected
    component of the others. `Node.after` is ignored, since the cells wait for all tasks anyway.

    Args:
        nodes: The nodes, in topological order.
    """
    branches: list[set[str]] = []
    for node in (node for node in nodes if node.inputs):
        connected = [branch for branch in branches if not branch.isdisjoint(node.producer_ids)]
        branches = [branch for branch in branches if branch not in connected]
        branches.append({node.id}.union(*connected))

    def create_task(node_ids: set[str]) -> messages.PrepareData:
        return messages.PrepareData(tuple(node.id for node in nodes if node.id in node_ids))

    source_ids = {node.id for node in nodes if not node.inputs}
    return [[create_task(source_ids)], [create_task(branch) for branch in branches]]


def select_next_task_index(
    pending_tasks: Sequence[messages.Task],
    cells: Sequence[CellNodeIds],
    running_node_ids: set[str],
    worker_keys: set[AffinityKey],
    other_keys: set[AffinityKey],
) -> int | None:
    """Select a cell of the earliest seed, so that few workers prepare for each affinity key.

    Args:
        pending_tasks: The tasks to select from, ordered by seed.
        cells: All cells of the study.
        running_node_ids: The nodes of other workers' tasks. A cell that needs one would block.
        worker_keys: The affinity keys of the cells that this worker has started.
        other_keys: Those of any other worker's cells.

    Returns:
        An index into `pending_tasks`, or None if every cell would block. Its worker could then
        take a shared node from one that has the node's backbone loaded.
    """
    if not isinstance(pending_tasks[0], messages.RunCell):
        return 0
    runnable = (
        (index, cells[task.index])
        for index, task in enumerate(pending_tasks)
        if isinstance(task, messages.RunCell)
        and running_node_ids.isdisjoint(cells[task.index].in_order)
    )
    if not (first := next(runnable, None)):
        return None
    seed = first[1].cell.seed
    candidates = takewhile(lambda entry: entry[1].cell.seed == seed, chain([first], runnable))
    keys = {index: get_affinity_key(cell_nodes) for index, cell_nodes in candidates}
    return min(keys, key=lambda index: (keys[index] not in worker_keys, keys[index] in other_keys))
