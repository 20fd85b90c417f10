"""The `augreg push` command."""

from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    cell: options.Cell,
    destination: Annotated[
        str, typer.Argument(metavar="DIR", help="A directory, or an s3:// or gs:// URL.")
    ],
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="The least score, from 0 to 1. Default: beat any constant answer."
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Push even if the model is worse than the served version or has other classes, "
            "the data changed, cells are unfinished, or it scores far below its estimate.",
        ),
    ] = False,
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Publish a cell's model, or `best` trained on all images, unless it is a worse model."""
    from augreg.pipeline.commands.progress import report_final_training
    from augreg.pipeline.formatting.terminal import print_stderr

    version_directory = api.push(
        cell,
        destination,
        api.Workspace(workspace_directory, metadata),
        threshold=threshold,
        force=force,
        study=study,
        on_pass=print_stderr,
        listener=report_final_training,
    )
    print(version_directory)
