"""Finds and removes the files of a workspace that no recorded run uses."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.components.feature_cache import FeatureCache
from augreg.pipeline.analysis.recommendation import require_recommendation
from augreg.pipeline.formatting.units import format_count
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import (
    Outputs,
    Properties,
    Store,
    find_calibration_nodes,
    get_planned_node,
    is_push_node,
)
from augreg.pipeline.storage.results import (
    StudyResults,
    make_advisor_id,
    make_report_id,
    read_version,
)
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.errors import InputError
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE

_ARTIFACT_PATH_PATTERN = re.compile(r"/artifacts/(\w+-[0-9a-f]+)")  # captures the node id
_TFX_SYSTEM_DIRECTORY = ".system"


@dataclass(frozen=True)
class UnusedPath:
    """A file or directory that `clean` can remove, with its total size and what it holds."""

    path: Path
    bytes: int
    description: str


@dataclass(frozen=True)
class _RecommendedScore:
    """The score of a version's recommendation, and the lower bound of its interval."""

    comparison_key: tuple[str, str]  # the data fingerprint and the metric
    expected: float
    low: float


def clean(
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    confirm: Callable[[list[UnusedPath]], bool],
    older_versions: bool = False,
) -> list[UnusedPath]:
    """Remove the artifacts, caches and logs that no recorded run uses.

    Pushed models, models that a study's settings reference, and the checkpoints of unfinished
    cells are always kept.

    Args:
        workspace: The workspace, or its directory.
        confirm: Called with the unused paths, if there are any. They are removed only if it
            returns True.
        older_versions: Whether to also remove the versions before the last finished one, for each
            study and data source. A version is kept if its model was pushed, or if it scores
            clearly higher than every later version.

    Returns:
        The removed paths, each with its size in `bytes` and a `description`.

    Raises:
        InputError: If the workspace records no study, a study's record cannot be read, or another
            run holds the workspace's lock.
    """
    store = study_versions.open_store(workspace)
    with store.workspace.lock_exclusively(back_up=False):
        candidates = [
            UnusedPath(path, _measure_bytes(path), description)
            for path, description in _GarbageCollector(store, older_versions).find_unused().items()
        ]
        if not candidates or not confirm(candidates):
            return []
        # Kubeflow pods do not hold the workspace's lock, and may have run during `confirm`.
        with store.workspace.lock("prepare"):
            store.workspace.update_manifest()
            collector = _GarbageCollector(store, older_versions)
            still_unused = collector.find_unused()
            removed = [
                candidate
                for candidate in candidates
                if candidate.path in still_unused and collector.remove_path(candidate.path)
            ]
        store.relocate()
        return removed


class _GarbageCollector:
    """Determines what the retained versions use, from a snapshot taken at construction."""

    def __init__(self, store: Store, older_versions: bool) -> None:
        self._store, self._workspace = store, store.workspace
        versions = study_versions.list_all_versions(store)
        if not versions:
            raise InputError(
                f"the metadata records none of the studies in {self._workspace.root}, so "
                "everything would look unused. Check that it is the right database."
            )
        self._snapshot = snapshot = store.read_snapshot()
        all_results = [read_version(store, version, snapshot) for version in versions]
        self._removable_results = []
        if older_versions:
            pushed_nodes = _find_pushed_nodes(store, snapshot.finished)
            self._removable_results = _list_removable_versions(all_results, pushed_nodes)
        removable_versions = {results.version for results in self._removable_results}
        retained = [results for results in all_results if results.version not in removable_versions]
        self._used_cache_names = {Path(results.record.manifest).parent.name for results in retained}
        self._unfinished_feature_keys = {
            key
            for results in retained
            for node, key in results.record.feature_cache_keys.items()
            if node not in snapshot.finished
        }
        self._used_nodes = set(filter(is_push_node, snapshot.finished.keys() | snapshot.corrupt))
        # Nodes whose artifact directories appear in a study's settings.
        self._referenced_nodes = set()
        for results in retained:
            self._used_nodes |= {*results.record.node_ids, make_report_id(results)}
            self._used_nodes.add(make_advisor_id(results))
            record_text = results.version.path.read_text("utf-8")
            self._referenced_nodes |= set(_ARTIFACT_PATH_PATTERN.findall(record_text))
        self._used_nodes |= find_calibration_nodes(snapshot.finished, self._used_nodes)

    def find_unused(self) -> dict[Path, str]:
        """Return the description of every unused path, in the order of removal.

        Study records come first, so that an interruption leaves no record without its artifacts.
        """
        workspace, finished = self._workspace, self._snapshot.finished
        unused_nodes = finished.keys() - self._used_nodes - self._referenced_nodes
        descriptions: dict[Path, str] = {}
        cell_id_by_node: dict[str, str] = {}
        for results in self._removable_results:
            cells = *results.record.cells, *results.record.finals
            cell_count = len({cell_nodes.trainer for cell_nodes in cells} & unused_nodes)
            descriptions[results.version.path] = (
                f"version {results.version.name}, and {format_count(cell_count, 'finished cell')}"
            )
            for cell_nodes in reversed(cells):
                cell_id_by_node |= dict.fromkeys(cell_nodes.in_order, cell_nodes.cell.id)
        for node_directory in sorted(workspace.artifacts.glob("*")):
            node = node_directory.name
            finished_paths = {output.path for output in finished.get(node, {}).values()}
            owner = cell_id_by_node.get(node, "no recorded study")
            with contextlib.suppress(TimeoutError), workspace.lock(node).acquire(timeout=0):
                for path in self._list_unused_outputs(node):
                    is_finished = path in finished_paths
                    descriptions[path] = (
                        f"finished step of {owner}" if is_finished else "stale execution"
                    )
        for path in sorted(workspace.checkpoints.glob("*")):
            if path.name in finished:
                descriptions[path] = "checkpoint"
        used_shards = {
            shard
            for key in self._unfinished_feature_keys
            for shard in FeatureCache(workspace.root, key).list_shards()
        }
        for path in sorted(workspace.cache.glob("*")):
            if path.name not in self._used_cache_names and path not in used_shards:
                descriptions[path] = "cached data"
        for path in sorted(workspace.tensorboard.glob("*/*")):
            if path.name not in self._used_nodes:
                descriptions[path] = "curves"
        return descriptions

    def remove_path(self, path: Path) -> bool:
        """Remove `path` and return True, unless a pod has started its node since the snapshot."""
        if not path.is_relative_to(self._workspace.artifacts):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            return True
        node_directory = path.parent.parent
        node = node_directory.name
        with contextlib.suppress(TimeoutError), self._workspace.lock(node).acquire(timeout=0):
            if path in self._list_unused_outputs(node):
                shutil.rmtree(path)
                if not _list_output_directories(node_directory):
                    shutil.rmtree(node_directory)
                return True
        return False

    def _list_unused_outputs(self, node: str) -> list[Path]:
        """List the unused output directories of `node`. The caller must hold the node's lock."""
        directories = _list_output_directories(self._workspace.artifacts / node)
        if node in self._referenced_nodes:
            return []
        if node not in self._used_nodes:
            return directories
        snapshot_paths = {output.path for output in self._snapshot.finished.get(node, {}).values()}
        if snapshot_paths.issuperset(directories):
            return []
        current = self._store.read_node_snapshot(node)
        # The remaining files of a corrupt node may be the only copy of a model.
        if node in current.corrupt:
            return []
        live_paths = {output.path for output in current.finished.get(node, {}).values()}
        return [path for path in directories if path not in live_paths]


def _find_pushed_nodes(store: Store, finished: dict[str, Outputs]) -> set[str]:
    """Return the ids of the nodes whose outputs a Pusher read and then published."""
    execution_ids = [
        output.execution_id
        for node, outputs in finished.items()
        if is_push_node(node)
        for output in outputs.values()
        if output.properties.get("pushed")
    ]
    events = store.mlmd.get_events_by_execution_ids(execution_ids) if execution_ids else []
    artifact_ids = [event.artifact_id for event in events if event.type == mlmd.Event.INPUT]
    artifacts = store.mlmd.get_artifacts_by_id(artifact_ids)
    return {get_planned_node(Properties(artifact)) for artifact in artifacts}


def _list_removable_versions(
    newest_first: list[StudyResults], pushed_nodes: set[str]
) -> list[StudyResults]:
    """List the superseded versions, except the newest that records each of `pushed_nodes`."""
    superseded = {results.version: results for results in _iterate_superseded(newest_first)}
    unrecorded_nodes = set(pushed_nodes)
    for results in sorted(newest_first, key=lambda results: results.version in superseded):
        if recorded_nodes := unrecorded_nodes.intersection(results.record.node_ids):
            unrecorded_nodes -= recorded_nodes
            superseded.pop(results.version, None)
    return list(superseded.values())


def _iterate_superseded(newest_first: list[StudyResults]) -> Iterator[StudyResults]:
    """Yield each version that a later, finished one of its study and data source supersedes."""
    finished_scores: dict[tuple[str, str], list[_RecommendedScore | None]] = {}
    for results in newest_first:
        key = results.version.study, results.record.study.data.source
        later_scores, score = finished_scores.setdefault(key, []), _get_recommended_score(results)
        if any(_is_superseded(score, later_score) for later_score in later_scores):
            yield results
        statuses = {row.status for row in results.rows}
        if "done" in statuses and statuses <= {"done", "diverged"}:
            later_scores.append(score)


def _get_recommended_score(results: StudyResults) -> _RecommendedScore | None:
    """Return the score of the recommendation in `results`, or None if there is none."""
    try:
        recommendation = require_recommendation(results)
    except InputError:
        return None
    record = results.record
    return _RecommendedScore(
        (record.data.content_key, record.metric), recommendation.score, recommendation.low
    )


def _is_superseded(earlier: _RecommendedScore | None, later: _RecommendedScore | None) -> bool:
    """Return False if only `earlier` has a score, or `later` is clearly lower on the same data."""
    if not earlier or not later:
        return not earlier
    return earlier.comparison_key != later.comparison_key or later.expected >= earlier.low


def _list_output_directories(node_directory: Path) -> list[Path]:
    """List the `OUTPUT_NAME/EXECUTION_ID` directories of all executions of a node."""
    paths = node_directory.glob("*/*")
    return sorted(
        path for path in paths if path.is_dir() and path.parent.name != _TFX_SYSTEM_DIRECTORY
    )


def _measure_bytes(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")) if file.is_file())
