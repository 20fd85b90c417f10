"""The `augreg evaluate` command."""

from typing import Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options


def main(
    model: Annotated[str, typer.Argument(help="A pushed model's directory, a cell's id, or best.")],
    data: Annotated[str, typer.Argument(help="Labelled images, in any layout that init reads.")],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Describes the data, as in data.label_column=kind."
        ),
    ] = None,
    as_json: options.AsJson = False,
    study: options.StudyFilter = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Score a model on labelled images, beside the estimate that its study gave."""
    from augreg.pipeline.commands.progress import report_final_training
    from augreg.pipeline.formatting.model_evaluation import print_evaluation

    evaluation = api.evaluate(
        model,
        data,
        api.Workspace(workspace_directory, metadata),
        settings=settings or (),
        study=study,
        listener=report_final_training,
    )
    if as_json:
        print(evaluation.model_dump_json(indent=2))
    else:
        print_evaluation(evaluation)
