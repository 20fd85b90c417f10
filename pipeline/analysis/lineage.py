"""The lineage of a model: the nodes that produced it, its pushes, and the images that it used."""

from pathlib import Path
from typing import NamedTuple

from augreg.components.serving_directory import find_served_version, read_version_record
from augreg.components.study_images import read_study_images
from augreg.pipeline.analysis.selector import select_cells
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.lineage import (
    LineageNode,
    list_push_nodes,
    list_subset_images,
    list_upstream_nodes,
)
from augreg.pipeline.storage.pushes import Push, list_pushes
from augreg.pipeline.storage.remote_inputs import fetch_model
from augreg.pipeline.storage.results import StudyResults, read_version, warn_corrupt_files
from augreg.pipeline.storage.workspace import WorkspaceLike, to_workspace
from augreg.pipeline.warnings import warn
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.records.model_card import MODEL_CARD_FILE
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.steps import Step
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.urls import is_url


class _Model(NamedTuple):
    results: StudyResults
    planned: CellNodeIds
    pushes: list[Push]


def get_lineage(
    cell: str | Path, workspace: WorkspaceLike = DEFAULT_WORKSPACE, *, study: str | None = None
) -> list[LineageNode]:
    """Return a model's finished nodes, from the source files to its metrics and its pushes.

    Args:
        cell: A cell, the directory of a pushed model, or `best` for the recommended
            configuration's final model. Until that model is trained, `best` is the configuration's
            first cell.
        workspace: Where the study ran. If it did not push the directory, the result is one node
            with the record that the directory holds.
        study: The study to search; by default the latest for `best`, and all for a cell.

    Raises:
        InputError: If the model is unknown, or none of its nodes has finished.
    """
    if version := _find_pushed_version(cell):
        if not (model := _find_pushed_model(version, workspace)):
            return [_build_record_node(version, workspace)]
        # The Pusher's own input, since the cell may have been trained again after the push.
        artifact_ids = filter(None, (push.model_artifact_id for push in model.pushes))
        nodes = list_upstream_nodes(model.results, [], artifact_ids)
    else:
        model = _find_cell_model(str(cell), workspace, study)
        nodes = list_upstream_nodes(model.results, [model.planned])
    if not nodes:
        raise InputError(f"no node of {model.planned.cell.id} has finished yet.")
    return nodes + list_push_nodes(model.results, model.pushes)


def list_cell_images(
    cell: str | Path, workspace: WorkspaceLike = DEFAULT_WORKSPACE, *, study: str | None = None
) -> dict[str, list[str]]:
    """List the names of a model's images by split. The arguments are those of `get_lineage`.

    Raises:
        InputError: If the model is unknown, or its subset has not been sampled.
    """
    if version := _find_pushed_version(cell):
        if not (model := _find_pushed_model(version, workspace)):
            if not (images := read_study_images(version)):
                raise InputError(_describe_missing_push(version, workspace))
            return {feature_keys.TRAIN: list(images.training)}
    else:
        model = _find_cell_model(str(cell), workspace, study)
    if model.planned.subset not in model.results.finished:
        raise InputError(f"the subset of {model.planned.cell.id} has not been sampled yet.")
    return list_subset_images(model.results, model.planned.subset)


def _find_cell_model(cell: str, workspace: WorkspaceLike, study: str | None) -> _Model:
    selection = select_cells(cell, workspace, study, allow_unfinished=True)
    results, planned, final = selection.results, selection.first_cell, selection.final_model
    if not selection.recommendation:  # for `best`, reading the study has already warned
        nodes = results.record.nodes.in_order + planned.in_order
        warn_corrupt_files({results.damaged[node] for node in nodes if node in results.damaged})
    if final and final.trainer in results.finished:
        planned = final
    # A final model can be refused before it is trained.
    model_nodes = {planned.exporter, (final or planned).exporter}
    pushes = [push for push in list_pushes(results.store) if push.model_node in model_nodes]
    return _Model(results, planned, pushes)


def _find_pushed_version(name: str | Path) -> Path | None:
    """Return the directory `name` if it is a model, or the version that it serves.

    Returns:
        None if `name` is not a path, so that it must be a cell.
    """
    if is_url(name):
        return fetch_model(str(name))
    for path in (Path(name), find_served_version(Path(name))):
        if path and (path / MODEL_CARD_FILE).exists():
            return path.resolve()
    if "/" in str(name):
        raise InputError(f"{name} is not a directory with a model that augreg pushed.")
    return None


def _find_pushed_model(version: Path, workspace: WorkspaceLike) -> _Model | None:
    """Find the push that published `version`, which may since have been copied or moved."""
    if not to_workspace(workspace).studies.exists():
        return None
    store, record = study_versions.open_store(workspace), read_version_record(version)
    published = [push for push in list_pushes(store) if push.version and push.record == record]
    same_name = [push for push in published if Path(str(push.version)).name == version.name]
    same_path = [push for push in same_name if push.version == str(version)]
    # A record identifies the weights. Without one, only the version's number identifies the push.
    if not (matches := same_path or same_name or (published if record else [])):
        return None
    push, versions = matches[-1], study_versions.list_readable_versions(store)
    for candidate in sorted(versions, key=lambda item: not record or item.name != record.study):
        study_record = candidate.load()
        for planned in (*study_record.cells, *study_record.finals):
            if planned.exporter == push.model_node:
                return _Model(read_version(store, candidate), planned, [push])
    return None


def _build_record_node(version: Path, workspace: WorkspaceLike) -> LineageNode:
    """Describe `version` by its own record, and warn that the earlier nodes are missing."""
    message = _describe_missing_push(version, workspace)
    if not (record := read_version_record(version)):
        raise InputError(message)
    warn(message)
    fields = record.model_dump(mode="json", exclude={"classes", "scores", "margin"})
    return LineageNode(
        node=f"{Step.PUSHER}-{version.name}",
        execution=None,
        facts=fields | {"published": str(version)},
    )


def _describe_missing_push(version: Path, workspace: WorkspaceLike) -> str:
    return (
        f"{version} was not pushed from {to_workspace(workspace).root}. Pass the --workspace that "
        "pushed it, to see the steps that made it."
    )
