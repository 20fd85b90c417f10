"""The `augreg verdict` command."""

import json
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    study: Annotated[
        str | None,
        typer.Argument(help="A name, NAME@VERSION or a file. Default: the latest run."),
    ] = None,
    as_json: options.AsJson = False,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Print what to use, what is settled, and what would settle the rest."""
    from augreg.pipeline.formatting.console import print_verdict
    from augreg.pipeline.formatting.data_changes import describe_data_change
    from augreg.pipeline.formatting.terminal import print_stdout

    results = api.read_results(study, api.Workspace(workspace_directory, metadata))
    data_change = describe_data_change(results)
    if as_json:
        fields = results.verdict().as_json() | {"data_changed": bool(data_change)}
        print(json.dumps(fields, indent=2))
    else:
        print_verdict(api.Configurations(results))
        if data_change:
            print_stdout(f"\n{data_change}")
