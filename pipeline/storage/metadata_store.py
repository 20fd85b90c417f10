"""Reads and updates the state of pipeline nodes in ML Metadata, without importing TFX."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_metadata import ListOptions, OrderByField, errors
from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.pipeline.storage import artifact_integrity
from augreg.pipeline.storage.connection import connect
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.records.steps import Step, parse_step

PIPELINE_NAME = "augreg"
NODE = "node"  # the property that holds a node's id, `Component-<cache key>`
# On the nodes that calibrate a final model, which no study record lists: the id of its Exporter.
PLANNED_NODE = "planned_node"
_SUCCESS_STATES = (mlmd.Execution.COMPLETE, mlmd.Execution.CACHED)
_NEWEST_ONLY = ListOptions(limit=1, order_by=OrderByField.ID, is_asc=False)
_SCALAR_FIELDS = ("int_value", "double_value", "string_value")
_MAX_FAILURE_LENGTH = 2000


class Properties(Mapping[str, Any]):
    """The scalar custom properties of an artifact, execution or context, decoded on access."""

    def __init__(self, entity: Any) -> None:
        self._custom_properties = entity.custom_properties

    def __getitem__(self, name: str) -> Any:
        value = self._custom_properties.get(name)
        field_name = value and value.WhichOneof("value")
        if field_name not in _SCALAR_FIELDS or name == artifact_integrity.INVENTORY:
            raise KeyError(name)
        return getattr(value, field_name)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._custom_properties)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class Output:
    """An output artifact of a finished node."""

    id: int
    execution_id: int
    directory: str  # constructing a Path for thousands of artifacts would slow every command
    properties: Properties

    @property
    def path(self) -> Path:
        return Path(self.directory)


Outputs = dict[str, Output]  # by output name


@dataclass(frozen=True)
class WorkspaceSnapshot:
    """The state of a workspace's nodes at one time.

    Attributes:
        finished: The outputs of every node whose files are intact, by node id.
        corrupt: A missing or truncated path of every other node that completed, by node id.
    """

    finished: dict[str, Outputs]
    corrupt: dict[str, Path]


def is_push_node(node: str) -> bool:
    """Return whether `node` is a Pusher or its Gate, whose outputs `clean` never removes."""
    return parse_step(node) in (Step.PUSHER, Step.THRESHOLD_VALIDATOR)


def get_planned_node(properties: Properties) -> str:
    """Return the id under which a study record lists the node that has `properties`."""
    return str(properties.get(PLANNED_NODE, properties[NODE]))


def find_calibration_nodes(
    finished: dict[str, Outputs], planned_nodes: Collection[str]
) -> set[str]:
    """Return the finished nodes that calibrate and export the final models in `planned_nodes`."""
    return {
        node
        for node, outputs in finished.items()
        if node.startswith((Step.CALIBRATOR, Step.EXPORTER))
        for output in outputs.values()
        if output.properties.get(PLANNED_NODE, "") in planned_nodes
    }


class Store:
    """The ML Metadata store of a workspace.

    A node is finished if ML Metadata records its outputs and all their files are intact.

    Args:
        workspace: The workspace whose database to open.
        wait: The timeout in seconds for retrying the connection to PostgreSQL.
    """

    def __init__(self, workspace: Workspace, *, wait: float = 0) -> None:
        self.workspace = workspace
        self.mlmd = connect(workspace, timeout_seconds=wait)

    def read_snapshot(self) -> WorkspaceSnapshot:
        """Read the state of all nodes. This checks every file, so call it once per command."""
        return self._build_snapshot(_filter_node_artifacts(self.mlmd.get_artifacts()))

    def read_finished_nodes(self) -> dict[str, Outputs]:
        """Return the outputs of every finished node, by node id."""
        return self.read_snapshot().finished

    def read_node_snapshot(self, node: str) -> WorkspaceSnapshot:
        """Read the state of `node` alone, at a cost independent of the workspace's size."""
        return self._build_snapshot(self._list_artifacts(node))

    def get_outputs(self, node: str) -> Outputs | None:
        """Return the outputs of `node`, or None if it is not finished."""
        return self.read_node_snapshot(node).finished.get(node)

    def read_failures(self, finished: dict[str, Outputs]) -> dict[str, str]:
        """Return the failure message of every node whose latest execution failed, by node id.

        Args:
            finished: The finished nodes. Their executions, which are nearly all, are not read.
        """
        successful_ids = {
            node: output.execution_id
            for node, outputs in finished.items()
            for output in outputs.values()
        }
        max_id = max((newest.id for newest in self.mlmd.get_executions(_NEWEST_ONLY)), default=0)
        other_ids = set(range(1, max_id + 1)) - set(successful_ids.values())
        executions = self.mlmd.get_executions_by_id(other_ids)
        latest_executions = {
            _get_node_id(execution): execution
            for execution in sorted(executions, key=lambda execution: execution.id)
        }
        return {
            node: Properties(execution).get("failure", "see the logs")
            for node, execution in latest_executions.items()
            if execution.last_known_state == mlmd.Execution.FAILED
            and execution.id > successful_ids.get(node, 0)
        }

    def close_stale_executions(self, node: str, failure: str | None = None) -> None:
        """Close the executions of `node` that a terminated process left open.

        Args:
            node: The node's id.
            failure: If set, they become FAILED with this message, and a failed execution is
                created if there is none. Otherwise they become CANCELED.
        """
        context = self._find_context(node)
        executions = self.mlmd.get_executions_by_context(context.id) if context else []
        stale_executions = [
            execution
            for execution in executions
            if execution.last_known_state not in (*_SUCCESS_STATES, mlmd.Execution.CANCELED)
            and "failure" not in execution.custom_properties
        ]
        if failure and not stale_executions:
            type_id = self.mlmd.put_execution_type(mlmd.ExecutionType(name="augreg.Launch"))
            stale_executions = [mlmd.Execution(type_id=type_id)]
        for execution in stale_executions:
            execution.custom_properties[NODE].string_value = node
            execution.last_known_state = mlmd.Execution.CANCELED
            if failure:
                execution.last_known_state = mlmd.Execution.FAILED
                execution.custom_properties["failure"].string_value = failure[:_MAX_FAILURE_LENGTH]
        if stale_executions:
            self.mlmd.put_executions(stale_executions)

    def invalidate_downstream_artifacts(self, node: str) -> None:
        """Mark the Model artifacts of `node` and all downstream artifacts ABANDONED.

        Call this before the node is executed again: on a GPU, or at another thread count, the new
        model differs from the one that was evaluated. Pusher outputs stay live.
        """
        artifacts = self._list_artifacts(node)
        type_ids = [artifact.type_id for artifact in artifacts]
        artifact_types = self.mlmd.get_artifact_types_by_id(type_ids) if type_ids else []
        if not any(artifact_type.name == "Model" for artifact_type in artifact_types):
            return
        downstream_ids = self._find_downstream_artifact_ids({artifact.id for artifact in artifacts})
        downstream = _filter_node_artifacts(self.mlmd.get_artifacts_by_id(list(downstream_ids)))
        # A pushed model is a copy, and its own record still describes it.
        artifacts += [
            artifact
            for artifact in downstream
            if parse_step(_get_node_id(artifact)) is not Step.PUSHER
        ]
        for artifact in artifacts:
            artifact.state = mlmd.Artifact.ABANDONED
        self.mlmd.put_artifacts(artifacts)

    def relocate(self) -> None:
        """Point the artifacts' URIs at this workspace, and mark corrupt artifacts DELETED.

        Call this before writing, so that TFX cannot reach the files of a workspace that this one
        was copied from.
        """
        self.workspace.update_manifest()
        changed_artifacts = []
        for artifact in _filter_node_artifacts(self.mlmd.get_artifacts()):
            directory = self.workspace.resolve_artifact_directory(artifact.uri)
            is_intact = not artifact_integrity.find_corrupt_file(artifact, directory)
            state = mlmd.Artifact.LIVE if is_intact else mlmd.Artifact.DELETED
            needs_inventory = (
                is_intact and artifact_integrity.INVENTORY not in artifact.custom_properties
            )
            if needs_inventory:
                artifact_integrity.record_inventory(artifact, Path(directory))
            if needs_inventory or (artifact.uri, artifact.state) != (directory, state):
                artifact.uri, artifact.state = directory, state
                changed_artifacts.append(artifact)
        self.mlmd.put_artifacts(changed_artifacts)

    def _find_downstream_artifact_ids(self, start_ids: set[int]) -> set[int]:
        downstream_ids: set[int] = set()
        frontier = start_ids
        while frontier:
            events = self.mlmd.get_events_by_artifact_ids(list(frontier))
            consumers = {event.execution_id for event in events if event.type == mlmd.Event.INPUT}
            events = self.mlmd.get_events_by_execution_ids(list(consumers)) if consumers else []
            output_ids = {event.artifact_id for event in events if event.type == mlmd.Event.OUTPUT}
            frontier = output_ids - downstream_ids
            downstream_ids |= frontier
        return downstream_ids

    def _list_artifacts(self, node: str) -> list[Any]:
        context = self._find_context(node)
        artifacts = self.mlmd.get_artifacts_by_context(context.id) if context else []
        return [
            artifact
            for artifact in _filter_node_artifacts(artifacts)
            if _get_node_id(artifact) == node
        ]

    def _find_context(self, node: str) -> Any:
        try:
            return self.mlmd.get_context_by_type_and_name("node", f"{PIPELINE_NAME}.{node}")
        except errors.NotFoundError:
            return None

    def _build_snapshot(self, artifacts: Iterable[Any]) -> WorkspaceSnapshot:
        """Check the files of `artifacts`, and select each node's latest intact execution."""
        # Both are keyed by execution id and node id.
        outputs: dict[tuple[int, str], Outputs] = {}
        corrupt_paths = {}
        for artifact in artifacts:
            directory = self.workspace.resolve_artifact_directory(artifact.uri)
            _, output_name, execution_id = directory.rsplit("/", 2)
            key = int(execution_id), _get_node_id(artifact)
            output = Output(artifact.id, int(execution_id), directory, Properties(artifact))
            outputs.setdefault(key, {})[output_name] = output
            if path := artifact_integrity.find_corrupt_file(artifact, directory):
                corrupt_paths[key] = path
        finished = {key[1]: outputs[key] for key in sorted(outputs.keys() - corrupt_paths.keys())}
        corrupt = {
            node: path for (_, node), path in sorted(corrupt_paths.items()) if node not in finished
        }
        return WorkspaceSnapshot(finished, corrupt)


def _get_node_id(entity: Any) -> str:
    value = entity.custom_properties.get(NODE)
    return value.string_value if value else ""


def _filter_node_artifacts(artifacts: Iterable[Any]) -> list[Any]:
    """Return the artifacts that an augreg node produced and that are not ABANDONED."""
    return [
        artifact
        for artifact in artifacts
        if NODE in artifact.custom_properties and artifact.state != mlmd.Artifact.ABANDONED
    ]
