"""The `augreg results` command."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


class ResultsFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


def main(
    studies: options.Studies = None,
    output_format: Annotated[ResultsFormat, typer.Option("--format")] = ResultsFormat.TABLE,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Print the results of studies, finished or not."""
    from augreg.pipeline.formatting.csv import format_csv
    from augreg.pipeline.storage.results import read_studies

    all_results = read_studies(studies or (), api.Workspace(workspace_directory, metadata))
    rows = (row.model_dump(mode="json") for results in all_results for row in results.rows)
    if output_format == ResultsFormat.JSON:
        print(json.dumps(list(rows), indent=2))
    elif output_format == ResultsFormat.CSV:
        print(format_csv(rows), end="")
    elif output_format == ResultsFormat.MARKDOWN:
        print(api.markdown(all_results))
    elif output_format == ResultsFormat.LATEX:
        print(api.latex(all_results))
    else:
        from augreg.pipeline.formatting.console import print_results

        for index, results in enumerate(all_results):
            if index:
                print()
            print_results(results)
