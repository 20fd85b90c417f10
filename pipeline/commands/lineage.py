"""The `augreg lineage` command."""

from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    cell: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A cell, `best`, or the directory of a pushed model."),
    ],
    images: Annotated[
        bool, typer.Option("--images", help="List the model's images instead, as CSV.")
    ] = False,
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Print the chain from source files to a model's metrics and its pushes."""
    from augreg.pipeline.analysis.lineage import list_cell_images
    from augreg.pipeline.formatting.console import print_lineage
    from augreg.pipeline.formatting.csv import format_csv

    workspace = api.Workspace(workspace_directory, metadata)
    if images:
        names_by_split = list_cell_images(cell, workspace, study=study).items()
        rows = ({"file": name, "role": split} for split, names in names_by_split for name in names)
        print(format_csv(rows), end="")
    else:
        print_lineage(api.lineage(cell, workspace, study=study))
