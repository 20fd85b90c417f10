"""The `augreg preview` command."""

from pathlib import Path
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    study: options.StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.")],
    data: options.Data = None,
    settings: options.Settings = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
) -> None:
    """Draw the study's images as they came, as network inputs, and under each augmentation."""
    loaded_study = api.load_study(study, data=data, settings=settings or ())
    api.preview(loaded_study, out, workspace_directory)
    print(out)
