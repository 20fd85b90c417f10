"""The `augreg view` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    studies: options.Studies = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write static files instead of serving.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    thumbnails: Annotated[bool, typer.Option(help="Show copies of your images.")] = True,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Open the report in a browser, or write it to DIR/index.html."""
    from augreg.pipeline.report.server import serve_report
    from augreg.pipeline.storage.results import read_studies

    workspace = api.Workspace(workspace_directory, metadata)
    load_results = partial(read_studies, studies or (), workspace)
    if out:
        print(api.write_report(load_results(), out, thumbnails=thumbnails))
    else:
        serve_report(load_results, port, thumbnails=thumbnails)
