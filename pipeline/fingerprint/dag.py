"""Instantiates the node specs with the ids of a study record. It imports no TensorFlow."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from augreg.schemas.records.node_specs import CELL_SPECS, DATA_SPECS, NodeSpec
from augreg.schemas.records.results import CellNodeIds, NodeIds
from augreg.schemas.records.steps import Step
from augreg.schemas.study.study_record import StudyRecord

_IdIndex = dict[tuple[Step | None, str], str]  # node ids by step and instance name


@dataclass(frozen=True)
class Node:
    """One node of a study's DAG, with its edges resolved to node ids."""

    id: str
    spec: NodeSpec[Any]
    instance: str  # empty unless the step has several nodes
    inputs: dict[str, tuple[str, str]]  # by input name: the producer's id and its output's name
    after: tuple[str, ...]

    @property
    def producer_ids(self) -> list[str]:
        """The nodes whose artifacts this one reads."""
        return list(dict.fromkeys(node_id for node_id, _ in self.inputs.values()))

    @property
    def upstream_ids(self) -> list[str]:
        """The producers, and the nodes that only have to precede this one."""
        return [*self.producer_ids, *self.after]


def list_data_nodes(record: StudyRecord) -> list[Node]:
    """Return the nodes that run once per data set, in topological order."""
    return _resolve_nodes(DATA_SPECS, record.nodes, _index_ids(DATA_SPECS, record.nodes))


def list_cell_nodes(
    record: StudyRecord, planned: CellNodeIds, *, on_demand: Step | None = None
) -> list[Node]:
    """Return the nodes that a run launches for a cell, in topological order.

    Args:
        record: The study.
        planned: One of its cells or final models.
        on_demand: A step to include even if it is not scheduled. No other node reads from it.
    """
    scheduled = [spec for spec in CELL_SPECS if spec.is_scheduled(planned)]
    ids = _index_ids(DATA_SPECS, record.nodes) | _index_ids(scheduled, planned)
    specs = [spec for spec in CELL_SPECS if spec.is_scheduled(planned) or spec.step is on_demand]
    return _resolve_nodes(specs, planned, ids)


def _index_ids(specs: Iterable[NodeSpec[Any]], node_ids: NodeIds) -> _IdIndex:
    return {
        (spec.step, instance): node_id
        for spec in specs
        for instance, node_id in node_ids.get_instance_ids(spec).items()
    }


def _resolve_nodes(specs: Iterable[NodeSpec[Any]], node_ids: NodeIds, ids: _IdIndex) -> list[Node]:
    nodes: dict[str, Node] = {}
    for spec in specs:
        inputs = {}
        for name, edge in spec.inputs.items():
            fallback_id = ids.get((edge.fallback, edge.instance))
            if producer_id := ids.get((edge.step, edge.instance), fallback_id):
                inputs[name] = producer_id, edge.output
        after = tuple(node_id for (step, _), node_id in ids.items() if step in spec.after)
        for instance, node_id in node_ids.get_instance_ids(spec).items():
            # An id can repeat: in a record of format 1, the Trainer is also the Exporter.
            nodes.setdefault(node_id, Node(node_id, spec, instance, inputs, after))
    return list(nodes.values())
