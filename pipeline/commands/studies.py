"""The `augreg studies` command."""

import datetime

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """List every version of every study in the workspace, newest first."""
    from augreg.pipeline.formatting.terminal import print_table
    from augreg.pipeline.storage.study_versions import list_all_versions, open_store

    versions = list_all_versions(open_store(api.Workspace(workspace_directory, metadata)))
    rows = (
        (
            version.name,
            f"{datetime.datetime.fromtimestamp(version.started):%Y-%m-%d %H:%M}",
            version.cells if version.is_intact else "record damaged",
        )
        for version in versions
    )
    print_table(["study", "last run", "cells"], rows, left=2)
