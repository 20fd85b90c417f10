"""Loads the STUDY argument of `run` and `plan`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from augreg.pipeline import api

if TYPE_CHECKING:
    from augreg.schemas.study.config import Study

_VERSION_PATTERN = re.compile(r"[^@]+@[0-9a-f]+")


def load_study_argument(
    study: str,
    data: str | None,
    settings: Sequence[str],
    workspace_directory: Path,
    metadata: str | None,
) -> "Study":
    """Load a study file, a shipped study, or the settings that `NAME@VERSION` ran with."""
    if Path(study).is_file() or not _VERSION_PATTERN.fullmatch(study):
        return api.load_study(study, data=data, settings=settings)

    from augreg.pipeline.storage.recorded_study import load_recorded_study

    workspace = api.Workspace(workspace_directory, metadata)
    return load_recorded_study(study, workspace, data=data, settings=settings)
