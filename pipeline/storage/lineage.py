"""Finds the nodes and images that results derive from, by following ML Metadata's events."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.components.datasets.readers.base import SOURCE_FILES
from augreg.components.datasets.tfrecord_io import read_examples
from augreg.pipeline.storage.metadata_store import (
    NODE,
    PLANNED_NODE,
    Properties,
    Store,
    find_calibration_nodes,
)
from augreg.pipeline.storage.pushes import Push
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas import feature_keys
from augreg.schemas.base import FrozenModel
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.migrations import is_format_1_subset
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.split_indices import SplitIndices
from augreg.schemas.records.steps import Step, parse_step

_MAX_LISTED_FILES = 8
_SPLITS = (feature_keys.TRAIN, feature_keys.VALIDATION, feature_keys.UNLABELLED, feature_keys.TEST)
_SETTING_PROPERTIES = ("source", "layout", "files", "preparation", "settings", "cell")
_HIDDEN_PROPERTIES = (
    "content_key",
    NODE,
    PLANNED_NODE,
    "tfx_version",
    "state",
    "is_external",
    "span",
    "name",
    "exact_scores",
)

_ArtifactIdsByExecution = dict[int, list[int]]


class LineageNode(FrozenModel):
    """A finished node of the pipeline.

    Attributes:
        node: The node's id.
        execution: The id of its ML Metadata execution. None for a pushed model that is read
            without its workspace.
        parents: The ids of the nodes whose outputs it read.
        code: The fingerprint of its code, if one was recorded.
        reused: Whether it was executed before the study's latest run.
        settings: Its parameters.
        facts: The properties of its output artifacts.
        outputs: The directories of its output artifacts, by output name.
    """

    node: str
    execution: int | None
    parents: tuple[str, ...] = ()
    code: str | None = None
    reused: bool = False
    settings: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    outputs: dict[str, str] = {}

    @property
    def component(self) -> str:
        return parse_step(self.node).value


def list_upstream_nodes(
    results: StudyResults, cells: Iterable[CellNodeIds], artifact_ids: Iterable[int] = ()
) -> list[LineageNode]:
    """List the finished nodes of `cells`, and all ancestors of those and of `artifact_ids`.

    Returns:
        The nodes in topological order.
    """
    data_nodes = results.record.nodes.in_order
    nodes = data_nodes + [node for cell in cells for node in cell.all_ids]
    nodes += find_calibration_nodes(results.finished, set(nodes))
    start_ids = {output.id for node in nodes for output in results.finished.get(node, {}).values()}
    lineage_nodes = _load_nodes(
        results, *_walk_upstream(results.store, {*start_ids, *artifact_ids})
    )
    # Transform runs concurrently with data validation, so their execution ids have no fixed order.
    data_lineage = [lineage_nodes.pop(node) for node in data_nodes if node in lineage_nodes]
    return [*data_lineage, *lineage_nodes.values()]


def list_push_nodes(results: StudyResults, pushes: Iterable[Push]) -> list[LineageNode]:
    """List the Gate and the Pusher of each of `pushes`, or the check that refused it earlier."""
    nodes = {}
    for push in pushes:
        if gate := push.gate:
            events = _read_events(results.store, {gate.execution_id, push.execution_id})
            executed = _load_nodes(results, *events)
            scores = {"score": gate.score, "min_score": gate.min_score, "passed": gate.is_blessed}
            nodes[gate.node] = executed[gate.node].model_copy(update={"facts": scores})
            node = executed[push.node]
        else:
            parents = (push.model_node,) if push.model_node in results.finished else ()
            node = LineageNode(node=push.node, execution=push.execution_id, parents=parents)
        facts = {
            "destination": push.directory,
            "time": push.time.isoformat(" ", "seconds"),
            "published": push.version or False,
            "refusals": " ".join(refusal.message for refusal in push.refusals),
            "overridden": list(push.record.overridden) if push.record else [],
        }
        update = {"settings": {"cell": push.cell}, "facts": facts, "reused": False}
        nodes[push.node] = node.model_copy(update=update)
    return list(nodes.values())


def list_source_files(results: StudyResults) -> list[str]:
    """List the files that ExampleGen read. The list is empty until it has finished."""
    outputs = results.finished.get(results.record.nodes.examples)
    return json.loads((outputs["examples"].path / SOURCE_FILES).read_bytes()) if outputs else []


def list_subset_images(results: StudyResults, subset: str) -> dict[str, list[str]]:
    """Return the sorted image names of each non-empty split of the finished node `subset`.

    A bootstrap sample contains duplicate names.
    """
    directory = results.finished[subset]["subset"].path
    if not is_format_1_subset(directory):
        indices = SplitIndices.read(directory)
        names_by_split = {
            split: [indices.names[index] for index in getattr(indices, split)] for split in _SPLITS
        }
    else:  # Format 1 stored the images themselves, and no names for the unlabelled split.
        names_by_split = {
            split: [
                example[feature_keys.NAME][0].decode()
                for example in read_examples(directory / f"Split-{split}" / "0.tfrecord")
            ]
            for split in (feature_keys.TRAIN, feature_keys.VALIDATION)
        }
    return {split: sorted(names) for split, names in names_by_split.items() if names}


def find_models_by_subset(
    results: StudyResults, subsets: Iterable[str]
) -> dict[str, dict[str, str]]:
    """Find the finished Trainers, of any study, that read each of the finished nodes `subsets`.

    Returns:
        For each subset's node id, a map from a Trainer's node id to the cell that first ran it.
    """
    store, finished = results.store.mlmd, results.finished
    subset_by_artifact_id = {finished[node]["subset"].id: node for node in subsets}
    artifact_ids = list(subset_by_artifact_id)
    events = store.get_events_by_artifact_ids(artifact_ids) if artifact_ids else []
    subset_by_execution_id = {
        event.execution_id: subset_by_artifact_id[event.artifact_id]
        for event in events
        if event.type == mlmd.Event.INPUT
    }
    models: dict[str, dict[str, str]] = {node: {} for node in subset_by_artifact_id.values()}
    for execution in store.get_executions_by_id(list(subset_by_execution_id)):
        properties = Properties(execution)
        node = properties[NODE]
        if parse_step(node) is Step.TRAINER and node in finished:
            models[subset_by_execution_id[execution.id]].setdefault(node, properties["cell"])
    return models


def _load_nodes(
    results: StudyResults, input_ids: _ArtifactIdsByExecution, output_ids: _ArtifactIdsByExecution
) -> dict[str, LineageNode]:
    """Return the node of each execution in `output_ids`, by node id, in order of execution."""
    database = results.store.mlmd
    artifact_ids = set().union(*input_ids.values(), *output_ids.values())
    artifacts = {artifact.id: artifact for artifact in database.get_artifacts_by_id(artifact_ids)}
    nodes = {}
    for execution in sorted(database.get_executions_by_id(output_ids), key=lambda item: item.id):
        inputs = [artifacts[artifact_id] for artifact_id in input_ids[execution.id]]
        outputs = [artifacts[artifact_id] for artifact_id in output_ids[execution.id]]
        node = _build_lineage_node(results, execution, inputs, outputs)
        nodes[node.node] = node
    return nodes


def _build_lineage_node(
    results: StudyResults, execution: Any, inputs: list[Any], outputs: list[Any]
) -> LineageNode:
    properties, workspace = dict(Properties(execution)), results.store.workspace
    paths = [Path(workspace.resolve_artifact_directory(artifact.uri)) for artifact in outputs]
    output_properties = {
        name: value for artifact in outputs for name, value in Properties(artifact).items()
    }
    if properties[NODE] == results.record.nodes.examples and (files := list_source_files(results)):
        output_properties["source_files"] = format_truncated_list(files, _MAX_LISTED_FILES)
    visible_names = sorted(output_properties.keys() - {*properties, *_HIDDEN_PROPERTIES})
    return LineageNode(
        node=properties[NODE],
        execution=execution.id,
        parents=tuple(sorted({Properties(artifact)[NODE] for artifact in inputs})),
        code=properties.get("code_version"),
        reused=execution.create_time_since_epoch / 1000 < results.version.started,
        settings=_extract_settings(properties),
        facts={name: output_properties[name] for name in visible_names},
        outputs={path.parent.name: str(path) for path in paths},
    )


def _walk_upstream(
    store: Store, start_ids: set[int]
) -> tuple[_ArtifactIdsByExecution, _ArtifactIdsByExecution]:
    """Return the input and the output artifact ids of every execution upstream of `start_ids`.

    The walk does not enter the evaluations that a Calibrator read, which belong to other models.
    """
    input_ids: _ArtifactIdsByExecution = {}
    output_ids: _ArtifactIdsByExecution = {}
    visited, frontier = set(start_ids), start_ids
    while frontier:
        producer_ids: dict[int, int] = {}  # by artifact id
        for event in store.mlmd.get_events_by_artifact_ids(list(frontier)):
            if event.type == mlmd.Event.OUTPUT:
                # A TFX cache hit publishes an artifact again. The first execution produced it.
                earliest_id = producer_ids.get(event.artifact_id, event.execution_id)
                producer_ids[event.artifact_id] = min(earliest_id, event.execution_id)
        new_ids = set(producer_ids.values()) - output_ids.keys()
        new_input_ids, new_output_ids = _read_events(store, new_ids)
        input_ids |= new_input_ids
        output_ids |= new_output_ids
        unvisited_ids = set().union(*new_input_ids.values()) - visited
        visited |= unvisited_ids
        frontier = {
            artifact.id
            for artifact in store.mlmd.get_artifacts_by_id(unvisited_ids)
            if parse_step(Properties(artifact)[NODE]) is not Step.EVALUATOR
        }
    return input_ids, output_ids


def _read_events(
    store: Store, execution_ids: set[int]
) -> tuple[_ArtifactIdsByExecution, _ArtifactIdsByExecution]:
    """Return the input and the output artifact ids of each of `execution_ids`."""
    input_ids: _ArtifactIdsByExecution = {execution_id: [] for execution_id in execution_ids}
    output_ids: _ArtifactIdsByExecution = {execution_id: [] for execution_id in execution_ids}
    for event in store.mlmd.get_events_by_execution_ids(execution_ids) if execution_ids else []:
        artifact_ids = output_ids if event.type == mlmd.Event.OUTPUT else input_ids
        artifact_ids[event.execution_id].append(event.artifact_id)
    return input_ids, output_ids


def _extract_settings(properties: dict[str, Any]) -> dict[str, Any]:
    """Return the user-facing parameters among an execution's `properties`, with JSON expanded."""
    settings: dict[str, Any] = {}
    for name in _SETTING_PROPERTIES:
        if name in ("preparation", "settings") and name in properties:
            settings |= json.loads(properties[name])
        elif name in properties:
            settings[name] = properties[name]
    config = json.loads(properties.get("custom_config") or "null")
    return settings | (config.get("training", {}) if isinstance(config, dict) else {})
