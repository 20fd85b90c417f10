"""The `augreg recipe` command."""

import json
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    cell: options.Cell,
    image_key: Annotated[str, typer.Option(help="The feature that holds the file.")] = "image",
    label_key: Annotated[str, typer.Option(help="The feature that holds the class.")] = "label",
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Print the custom_config that retrains a cell, or `best`, in your own TFX pipeline."""
    workspace = api.Workspace(workspace_directory, metadata)
    config = api.recipe(cell, workspace, image_key=image_key, label_key=label_key, study=study)
    print(json.dumps(config, indent=2))
