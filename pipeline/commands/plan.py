"""The `augreg plan` command."""

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.commands.study_argument import load_study_argument


def main(
    study: options.StudyFileOrVersion,
    data: options.Data = None,
    settings: options.Settings = None,
    as_json: options.AsJson = False,
    jobs: options.Jobs = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """List cells as done, partial or new, with time and disk estimates."""
    loaded_study = load_study_argument(study, data, settings or (), workspace_directory, metadata)
    plan = api.plan(loaded_study, api.Workspace(workspace_directory, metadata), jobs=jobs)
    if as_json:
        print(plan.model_dump_json(indent=2))
        return

    from augreg.pipeline.formatting import console, terminal
    from augreg.pipeline.formatting.units import format_duration

    rows = (
        (cell.cell, cell.state, cell.reason or "", format_duration(cell.seconds or None))
        for cell in plan.cells
    )
    terminal.print_table(["cell", "state", "why", "time"], rows, left=3)
    if plan.summary:
        terminal.print_stdout(console.describe_dataset(plan.summary))
    terminal.print_stdout(console.describe_plan(plan))
    terminal.print_stdout(plan.sensitivity)
