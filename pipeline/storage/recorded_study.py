"""Loads the settings of a study version from its workspace, so that it can run without its file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.errors import InputError
from augreg.schemas.study.config import Study
from augreg.schemas.study_file import override_study


def load_recorded_study(
    name: str, workspace: Workspace, *, data: str | None = None, settings: Sequence[str] = ()
) -> Study:
    """Return the study that ran as the version `name`, with the overrides of `load_study`.

    Data and plugins that were moved or copied together with the workspace are found at their new
    location.

    Raises:
        InputError: If `workspace` has no such version, or an override is invalid.
    """
    version = study_versions.find_version(study_versions.open_store(workspace), name)
    document = version.load().study.model_dump(mode="json")
    old_directory = Path(version.root or workspace.root).parent
    document = _relocate_paths(document, old_directory, workspace.root.parent)
    try:
        return override_study(document, data=data, settings=settings)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _relocate_paths(value: Any, old_directory: Path, new_directory: Path) -> Any:
    """Replace each path under `old_directory` in a JSON value, if `new_directory` contains it."""
    if isinstance(value, dict):
        return {
            key: _relocate_paths(item, old_directory, new_directory) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_relocate_paths(item, old_directory, new_directory) for item in value]
    if isinstance(value, str) and Path(value).is_relative_to(old_directory):
        new_path = new_directory / Path(value).relative_to(old_directory)
        return str(new_path) if new_path.exists() else value
    return value
