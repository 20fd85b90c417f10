"""The `augreg clean` command."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.formatting.terminal import print_stderr, print_table
from augreg.pipeline.formatting.units import format_bytes

if TYPE_CHECKING:
    from augreg.pipeline.garbage_collection import UnusedPath


def main(
    older_versions: Annotated[
        bool,
        typer.Option(
            "--older-versions",
            help="Also forget versions older than the last finished one, unless their model "
            "was pushed or they score clearly more.",
        ),
    ] = False,
    yes: options.Yes = False,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Show, then remove, artifacts that no recorded run uses."""
    workspace = api.Workspace(workspace_directory, metadata)
    confirm = partial(_confirm_removal, assume_yes=yes)
    removed = api.clean(workspace, confirm=confirm, older_versions=older_versions)
    print(f"Removed {len(removed)} items, {format_bytes(sum(item.bytes for item in removed))}.")


def _confirm_removal(unused: list["UnusedPath"], *, assume_yes: bool) -> bool:
    """List `unused`, and return whether the user agrees to remove it."""
    rows = ((item.description, item.path, format_bytes(item.bytes)) for item in unused)
    print_table(["unused", "path", "size"], rows, left=2)
    if assume_yes:
        return True
    if not sys.stdin.isatty():
        print_stderr("Add --yes to remove these.")
        return False
    return typer.confirm("Remove these?", err=True)
