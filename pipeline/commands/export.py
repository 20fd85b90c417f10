"""The `augreg export` command."""

from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A cell's id, best, or a pushed directory.")
    ],
    file: Annotated[str, typer.Argument(metavar="FILE", help="NAME.onnx or NAME.tflite.")],
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Write a model as ONNX or TFLite, with its classes and preprocessing in FILE.json."""
    from augreg.pipeline.commands.progress import report_final_training
    from augreg.pipeline.formatting.terminal import print_stdout

    workspace = api.Workspace(workspace_directory, metadata)
    path = api.export(model, file, workspace, study=study, listener=report_final_training)
    print_stdout(f"{path}\n{path}.json")
