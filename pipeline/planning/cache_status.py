"""Explains why a cell has no trained model under its current cache key."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Outputs, Properties, Store
from augreg.schemas.migrations import is_format_1_record
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.study.study_record import StudyRecord

_MAX_SEARCHED_VERSIONS = 20
_MAX_LISTED_MODULES = 2


class CacheStatus(NamedTuple):
    """The status of an unfinished cell. The fields are those of `CellPlan`."""

    state: Literal["partial", "new"] = "new"
    reason: str | None = None
    outdated: bool = False


class PreviousRuns:
    """The checkpoints, failures and trained cells of a workspace's recent study versions.

    Attributes:
        timed_cells: The cells trained on the data of `record`, each with the properties of its
            model, by Trainer node id.
        records: The records of those versions, the oldest first.
    """

    def __init__(self, record: StudyRecord, store: Store, finished: dict[str, Outputs]) -> None:
        self._record = record
        self._checkpointed_nodes = {path.name for path in store.workspace.checkpoints.glob("*")}
        self._finished, self._failures = finished, store.read_failures(finished)
        # Keyed both by cell id and by grid coordinates.
        self._trained_cells: dict[object, tuple[StudyRecord, Cell]] = {}
        self.timed_cells: dict[str, tuple[Cell, Properties]] = {}
        recent_versions = study_versions.list_readable_versions(store)[:_MAX_SEARCHED_VERSIONS]
        self.records = [version.load() for version in reversed(recent_versions)]
        for old_record in self.records:
            for cell_nodes in old_record.cells:
                cell, trainer = cell_nodes.cell, cell_nodes.trainer
                if trainer not in finished:
                    continue
                for key in (cell.id, _get_grid_coordinates(old_record, cell)):
                    self._trained_cells[key] = old_record, cell
                if old_record.data.key == record.data.key:
                    self.timed_cells[trainer] = cell, finished[trainer]["model"].properties

    def get_cache_status(self, cell_nodes: CellNodeIds) -> CacheStatus:
        """Return the status of a cell whose Trainer is not finished."""
        cell, nodes = cell_nodes.cell, cell_nodes.in_order
        is_started = cell_nodes.tuner in self._finished or any(
            node in self._checkpointed_nodes for node in nodes
        )
        failure = next((self._failures[node] for node in nodes if node in self._failures), None)
        if failure:
            return CacheStatus("partial" if is_started else "new", f"failed last time: {failure}")
        if is_started:
            return CacheStatus("partial", "resumes from its checkpoint")
        coordinates = _get_grid_coordinates(self._record, cell)
        match = self._trained_cells.get(cell.id) or self._trained_cells.get(coordinates)
        if not match:
            return CacheStatus()
        old_record, old_cell = match
        if is_format_1_record(old_record):
            return CacheStatus("new", "augreg 0.1 ran it; see the changelog", outdated=True)
        if old_cell.id != cell.id:
            old_settings = old_cell.model_dump(exclude={"id", "cost"})
            new_settings = cell.model_dump(exclude={"id", "cost"})
            keys = sorted(set(_iter_changed_keys(old_settings, new_settings)))
            return CacheStatus("new", f"settings changed: {', '.join(keys)}")
        if old_record.data.key != self._record.data.key:
            return CacheStatus("new", "the data, or how it is read, changed", outdated=True)
        if old_record.similarity != self._record.similarity:
            return CacheStatus("new", "the similarity groups changed", outdated=True)
        reason = _describe_code_change(old_record.code, self._record.code)
        return CacheStatus("new", reason, outdated=True)


def _get_grid_coordinates(record: StudyRecord, cell: Cell) -> tuple[object, ...]:
    return record.study.name, *cell.axes.values()


def _describe_code_change(old: dict[str, str], new: dict[str, str]) -> str:
    """Name the modules whose fingerprints differ between `old` and `new`, the user's first."""
    changed = [module for module, version in new.items() if old.get(module, version) != version]
    names = sorted(
        changed or new.keys() - old.keys(), key=lambda name: (name.startswith("augreg."), name)
    )
    if not names:
        return "a file that it reads changed, or the revision of its network"
    unlisted_count = len(names) - _MAX_LISTED_MODULES
    suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
    return f"code changed: {', '.join(names[:_MAX_LISTED_MODULES])}{suffix}"


def _iter_changed_keys(old: object, new: object, parent_key: str = "") -> Iterator[str]:
    """Yield the innermost key of every value that differs between two nested dicts."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() | new.keys():
            yield from _iter_changed_keys(old.get(key), new.get(key), key)
    else:
        yield parent_key
