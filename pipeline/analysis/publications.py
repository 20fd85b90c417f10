"""Finds the pushes that concern a study, and which of their versions are being served."""

import contextlib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from augreg.components.serving_directory import find_served_version
from augreg.pipeline.storage.pushes import Push, list_pushes
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.records.results import CellNodeIds


class PushState(StrEnum):
    """The current state of a push."""

    SERVED = "served"  # the newest version in its directory
    REPLACED = "replaced"  # its directory serves a later version
    MISSING = "missing"  # deleted or moved, or on a disk that this machine cannot read
    REFUSED = "refused"


@dataclass(frozen=True)
class Publication:
    """A push and its current state.

    Attributes:
        push: The record in ML Metadata.
        state: Whether its version is being served.
        planned: Its model's cell or final model. None if the study version has no such model.
        is_final_model: Whether `planned` is a final model that is not one of the study's cells.
    """

    push: Push
    state: PushState
    planned: CellNodeIds | None
    is_final_model: bool


def list_publications(results: StudyResults) -> list[Publication]:
    """List the pushes of all versions of the study, newest first.

    Another study's push is included if it is what one of their directories now serves.
    """
    record, pushes = results.record, list_pushes(results.store)
    models = {planned.exporter: planned for planned in (*record.finals, *reversed(record.cells))}
    cell_exporters = {planned.exporter for planned in record.cells}
    own_pushes = [
        push
        for push in pushes
        if push.model_node in models
        or (push.record and push.record.study.rpartition("@")[0] == results.version.study)
    ]
    directories = {push.directory for push in own_pushes}
    served = {directory: _find_served_version(directory, pushes) for directory in directories}
    return [
        Publication(
            push,
            _get_state(push, served[push.directory]),
            planned=models.get(push.model_node),
            is_final_model=push.model_node in models.keys() - cell_exporters,
        )
        for push in reversed(pushes)
        if push in own_pushes or (push.version and push.version == served.get(push.directory))
    ]


def select_current_publications(publications: list[Publication]) -> list[Publication]:
    """Return each directory's served or else latest version, and the latest refusal that stands.

    A refusal stands until the same model is published. `publications` must be newest first.
    """
    by_directory: dict[str, Publication] = {}
    published_nodes, refusals = set(), []
    for publication in publications:
        push = publication.push
        if publication.state is not PushState.REFUSED:
            published_nodes.add(push.model_node)
            if publication.state is PushState.SERVED or push.directory not in by_directory:
                by_directory[push.directory] = publication
        elif push.model_node not in published_nodes:
            refusals.append(publication)
    return [*by_directory.values(), *refusals[:1]]


def _find_served_version(directory: str, pushes: list[Push]) -> str | None:
    """Return the version that `directory` serves. A URL is not read, so that is its last push."""
    if "://" in directory:
        versions = (push.version for push in reversed(pushes) if push.directory == directory)
        return next(filter(None, versions), None)
    with contextlib.suppress(OSError):
        if version := find_served_version(Path(directory)):
            return str(version)
    return None


def _get_state(push: Push, served_version: str | None) -> PushState:
    if not push.version:
        return PushState.REFUSED
    if push.version == served_version:
        return PushState.SERVED
    is_replaced = served_version and int(Path(served_version).name) > int(Path(push.version).name)
    return PushState.REPLACED if is_replaced else PushState.MISSING
