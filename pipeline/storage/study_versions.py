"""Registers and looks up the versions of studies. Each version is an ML Metadata context."""

import time
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd
from pydantic_core import from_json

from augreg.pipeline.storage.metadata_store import Outputs, Properties, Store
from augreg.pipeline.storage.workspace import Workspace, WorkspaceLike, to_workspace
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError, format_unknown_name_error
from augreg.schemas.migrations import parse_study_record
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.study.config import Study
from augreg.schemas.study.study_record import StudyRecord

CONTEXT_TYPE = "augreg_study"
_RUN_CONTEXT_TYPE = "augreg_run"
# These fields of a study say where it runs, and do not affect its results.
_LOCATION_FIELDS = {"kubeflow", "beam_pipeline_args", "plugin_folder"}
_MAX_LISTED_MATCHES = 10


@dataclass(frozen=True)
class StudyVersion:
    """One version of a study, as of its latest run.

    Attributes:
        name: `STUDY@HASH`.
        started: The start of that run, in seconds since the epoch.
        cells: The number of cells.
        path: The JSON file with the version's `StudyRecord`.
        root: The workspace's directory during that run. None in format 1.
        bytes: The size of `path` when it was written. None in format 1.
    """

    name: str
    started: float
    cells: int
    path: Path
    root: str | None = None
    bytes: int | None = None

    @property
    def study(self) -> str:
        """The study's name, without the hash."""
        return self.name.rpartition("@")[0]

    @property
    def is_intact(self) -> bool:
        """Whether the record file has its recorded size, or else is valid JSON."""
        try:
            return self.path.stat().st_size == self.bytes or bool(from_json(self.path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return False

    def load(self) -> StudyRecord:
        """Load the version's record.

        Raises:
            InputError: If the file is missing, truncated or invalid.
        """
        try:
            return parse_study_record(self.path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            problem = "cannot be read" if self.is_intact else "is missing or cut short"
            raise InputError(
                f"the record of {self.name}, {self.path}, {problem}. Run that study again to "
                "restore it; its finished cells are kept."
            ) from error


_CellMatch = tuple[StudyVersion, CellNodeIds]


def open_store(workspace: WorkspaceLike) -> Store:
    """Open the store of a workspace in which a study has run.

    Raises:
        InputError: If no study has run there, or the database cannot be opened.
    """
    workspace = to_workspace(workspace)
    if not workspace.studies.exists():
        raise InputError(
            f"no study has run in {workspace.root}. Try `augreg run demo`, or give --workspace."
        )
    if not workspace.metadata and not (
        workspace.sqlite.exists() and workspace.sqlite.stat().st_size
    ):
        raise InputError(f"{workspace.sqlite} is missing or empty. `augreg run` restores it.")
    return Store(workspace)


def get_record_path(workspace: Workspace, version: str) -> Path:
    """Return the path of the record file of the version named `version`."""
    return workspace.studies / f"{compute_digest(version)}.json"


def register_study(store: Store, record: StudyRecord) -> None:
    """Write `record` to the workspace, and mark its version as the latest run."""
    path = get_record_path(store.workspace, record.version)
    store.workspace.update_manifest()
    write_atomically(path, record.model_dump_json())
    type_id = store.mlmd.put_context_type(mlmd.ContextType(name=CONTEXT_TYPE))
    context = store.mlmd.get_context_by_type_and_name(CONTEXT_TYPE, record.version)
    context = context or mlmd.Context(type_id=type_id, name=record.version)
    context.custom_properties["started"].double_value = time.time()
    context.custom_properties["cells"].int_value = len(record.cells)
    context.custom_properties["root"].string_value = str(store.workspace.root)
    context.custom_properties["bytes"].int_value = path.stat().st_size
    store.mlmd.put_contexts([context])


def register_run(store: Store, record: StudyRecord, run_id: str) -> None:
    """Associate `run_id` with the version of `record`, so that other machines can look it up."""
    type_id = store.mlmd.put_context_type(mlmd.ContextType(name=_RUN_CONTEXT_TYPE))
    context = store.mlmd.get_context_by_type_and_name(_RUN_CONTEXT_TYPE, run_id)
    context = context or mlmd.Context(type_id=type_id, name=run_id)
    context.custom_properties["study"].string_value = record.version
    store.mlmd.put_contexts([context])


def find_version_of_run(store: Store, run_id: str) -> StudyVersion:
    """Return the version that `register_run` associated with `run_id`.

    Raises:
        InputError: If the run is not registered.
    """
    context = store.mlmd.get_context_by_type_and_name(_RUN_CONTEXT_TYPE, run_id)
    if not context:
        raise InputError(f"run {run_id} is not recorded: its prepare task did not register it.")
    return find_version(store, Properties(context)["study"])


def attribute_artifacts(store: Store, record: StudyRecord, finished: dict[str, Outputs]) -> None:
    """Attribute the study's finished artifacts, including reused ones, to its context."""
    context = store.mlmd.get_context_by_type_and_name(CONTEXT_TYPE, record.version)
    artifact_ids = {
        output.id for node in record.node_ids for output in finished.get(node, {}).values()
    }
    attributions = [
        mlmd.Attribution(artifact_id=artifact_id, context_id=context.id)
        for artifact_id in artifact_ids
    ]
    store.mlmd.put_attributions_and_associations(attributions, [])


def list_all_versions(store: Store) -> list[StudyVersion]:
    """List the versions of all studies, newest first, including those with a corrupt record."""
    try:
        contexts: list[Any] = store.mlmd.get_contexts_by_type(CONTEXT_TYPE)
    except errors.NotFoundError:
        contexts = []
    versions = [
        StudyVersion(
            context.name, path=get_record_path(store.workspace, context.name), **Properties(context)
        )
        for context in contexts
    ]
    versions.sort(key=lambda version: -version.started)
    latest_versions = _select_latest_per_study(versions)
    # `clean` deletes a version by removing its record file, but never a study's latest version.
    return [version for version in versions if version in latest_versions or version.path.exists()]


def list_readable_versions(store: Store) -> list[StudyVersion]:
    """List the versions whose record is intact, newest first."""
    return [version for version in list_all_versions(store) if version.is_intact]


def find_version(store: Store, study: str | Path | None = None) -> StudyVersion:
    """Find the latest version that matches `study`.

    Args:
        store: The workspace's store.
        study: A study's name, `NAME@VERSION`, or a study file. None matches every version.

    Raises:
        InputError: If no version matches.
    """
    versions = list_all_versions(store)
    if not versions:
        raise InputError(f"no study has run in {store.workspace.root}.")
    if study is None:
        return versions[0]
    for version in versions:
        if study in (version.name, version.study):
            return version
    if Path(study).is_file():
        return _find_version_of_file(store, study, versions)
    names = {name for version in versions for name in (version.name, version.study)}
    raise InputError(
        f"in {store.workspace.root}: {format_unknown_name_error('study', study, names)}"
    )


def find_cell(store: Store, cell: str, study: str | None = None) -> _CellMatch:
    """Find a cell and the version that contains it.

    Args:
        store: The workspace's store.
        cell: A cell's id, or a substring that identifies one cell.
        study: The study to search. By default, the latest version of every study is searched
            first, and then the older versions, newest first.

    Raises:
        InputError: If no cell matches, or cells with different Trainers do.
    """
    all_versions = list_all_versions(store)
    latest = _select_latest_per_study(all_versions)
    older = ([version] for version in all_versions if version not in latest)
    known_ids = set()
    for versions in [[find_version(store, study)]] if study else [latest, *older]:
        candidates = [
            (version, cell_nodes)
            for version in versions
            if version.is_intact
            for cell_nodes in version.load().cells
        ]
        exact_matches = [pair for pair in candidates if pair[1].cell.id == cell]
        if matches := exact_matches or [pair for pair in candidates if cell in pair[1].cell.id]:
            return _select_unique_match(cell, matches)
        for version in versions:
            known_ids |= {cell_nodes.cell.id for cell_nodes in version.load().cells}
    raise InputError(format_unknown_name_error("cell", cell, known_ids))


def is_same_study(requested: Study, recorded: Study, *, has_moved: bool) -> bool:
    """Return whether two studies have equal settings, apart from where they run.

    Args:
        requested: The study to look up.
        recorded: The study of a recorded version.
        has_moved: Whether the project has moved. If so, absolute paths are compared by basename.
    """
    settings = [
        study.model_dump(mode="json", exclude=_LOCATION_FIELDS) for study in (requested, recorded)
    ]
    if has_moved:
        settings = _replace_paths_with_basenames(settings)
    return settings[0] == settings[1]


def _select_latest_per_study(newest_first: list[StudyVersion]) -> list[StudyVersion]:
    return list({version.study: version for version in reversed(newest_first)}.values())


def _find_version_of_file(
    store: Store, path: str | Path, versions: list[StudyVersion]
) -> StudyVersion:
    """Return the latest of `versions` that ran with exactly the settings in the file `path`."""
    from augreg.schemas.study_file import load_study

    study = load_study(path)
    candidates = [version for version in versions if version.study == study.name]
    for version in candidates:
        # The latest version may be the match, so its corruption raises instead of being skipped.
        if version.is_intact or version == candidates[0]:
            has_moved = version.root != str(store.workspace.root)
            if is_same_study(study, version.load().study, has_moved=has_moved):
                return version
    hint = " `augreg studies` lists runs of its name with other settings." if candidates else ""
    raise InputError(f"{path} has not run yet in {store.workspace.root}.{hint}")


def _select_unique_match(cell: str, matches: list[_CellMatch]) -> _CellMatch:
    """Return the newest of `matches`, which must all have the same Trainer."""
    if len({cell_nodes.trainer for _, cell_nodes in matches}) > 1:
        lines = "".join(
            f"\n  {cell_nodes.cell.id} (--study {version.name})"
            for version, cell_nodes in matches[:_MAX_LISTED_MATCHES]
        )
        raise InputError(f"'{cell}' fits {len(matches)} cells, among them:{lines}")
    return max(matches, key=lambda pair: pair[0].started)


def _replace_paths_with_basenames(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_paths_with_basenames(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_paths_with_basenames, value))
    is_path = isinstance(value, str) and PurePath(value).is_absolute()
    return PurePath(value).name if is_path else value
