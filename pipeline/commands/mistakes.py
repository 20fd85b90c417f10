"""The `augreg mistakes` command."""

import json
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.commands.options import ListFormat


def main(
    cell: Annotated[
        str | None,
        typer.Argument(help="A cell, or `best`. Without one: images that nearly all models miss."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="CELL", help="List what the first fixed and regressed."),
    ] = None,
    all_seeds: Annotated[
        bool, typer.Option("--all-seeds", help="Take each cell's whole configuration.")
    ] = False,
    output_format: options.OutputFormat = ListFormat.TABLE,
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """List misclassified test images, the most confident first."""
    from augreg.pipeline.formatting.console import print_mistakes
    from augreg.pipeline.formatting.csv import format_csv

    workspace = api.Workspace(workspace_directory, metadata)
    mistakes = api.mistakes(cell, workspace, against=against, all_seeds=all_seeds, study=study)
    header = ["file", "label", "predicted", "probability", *(["change"] if against else [])]
    rows = [dict(zip(header, mistake, strict=False)) for mistake in mistakes]
    if output_format == ListFormat.JSON:
        print(json.dumps(rows, indent=2))
    elif output_format == ListFormat.CSV:
        print(format_csv(rows) or ",".join(header) + "\n", end="")
    elif rows:
        print_mistakes(rows)
    else:
        print(_describe_empty_list(cell, against, all_seeds=all_seeds))


def _describe_empty_list(cell: str | None, against: str | None, *, all_seeds: bool) -> str:
    if not cell:
        return "There are no mistakes that nearly all models share, so no label is suspected."
    if against:
        return f"There are no mistakes that only one of {cell} and {against} makes."
    averaging = ", with its seeds' probabilities averaged" if all_seeds or cell == "best" else ""
    return f"{cell} makes no mistakes on its test images{averaging}."
