"""The `augreg predict` command."""

import json
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.commands.options import ListFormat


def main(
    cell: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A cell's id, best, or a pushed directory or URL."),
    ],
    images: Annotated[list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    tta: Annotated[bool, typer.Option("--tta", help="Average over the study's views.")] = False,
    min_probability: Annotated[
        float,
        typer.Option(min=0, max=1, metavar="P", help="Leave the label empty below this value."),
    ] = 0.0,
    output_format: options.OutputFormat = ListFormat.TABLE,
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Classify images with a cell's model, the recommended one, or a pushed one."""
    from augreg.pipeline.commands.progress import report_final_training
    from augreg.pipeline.formatting.csv import format_csv
    from augreg.pipeline.formatting.terminal import print_table

    workspace = api.Workspace(workspace_directory, metadata)
    predictions = api.predict(
        cell,
        images,
        workspace,
        tta=tta,
        min_probability=min_probability,
        study=study,
        listener=report_final_training,
    )
    if output_format == ListFormat.TABLE:
        rows = ((file, label, f"{probability:.4f}") for file, label, probability in predictions)
        print_table(predictions[0]._fields, rows, left=2)
    elif output_format == ListFormat.CSV:
        print(format_csv(prediction._asdict() for prediction in predictions), end="")
    else:
        print(json.dumps([prediction._asdict() for prediction in predictions], indent=2))
