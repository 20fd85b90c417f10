"""The `augreg run` command."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.commands.study_argument import load_study_argument
from augreg.pipeline.formatting.terminal import print_stderr
from augreg.pipeline.formatting.units import format_count, parse_duration

if TYPE_CHECKING:
    from augreg.pipeline.planning.plan import Plan
    from augreg.pipeline.storage.results import StudyResults
    from augreg.schemas.study.study_record import StudyRecord


def main(
    study: options.StudyFileOrVersion,
    data: options.Data = None,
    settings: options.Settings = None,
    jobs: options.Jobs = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Add seeds while whole rounds fit this time, as in 20m."),
    ] = None,
    yes: options.Yes = False,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
    metadata: options.Metadata = None,
) -> None:
    """Run what is not done yet, then print the verdict and a row per configuration."""
    # Invalid input is reported before the slow imports.
    loaded_study = load_study_argument(study, data, settings or (), workspace_directory, metadata)
    budget_seconds = parse_duration(budget) if budget else None

    from augreg.pipeline.commands.progress import ProgressDisplay
    from augreg.pipeline.formatting import console
    from augreg.pipeline.formatting.similarity import describe_planned_grouping

    is_first_plan = True

    def report_plan(record: "StudyRecord", plan: "Plan") -> None:
        nonlocal is_first_plan
        if is_first_plan:
            print_stderr(console.describe_dataset(record.data))
            if grouping_text := describe_planned_grouping(record):
                print_stderr(grouping_text)
        else:
            print_stderr("The budget has time for more seeds.")
        is_first_plan = False
        print_stderr(console.describe_plan(plan))
        _confirm_retraining(plan, is_interactive=not yes and sys.stdin.isatty())
        display.start_plan(record, plan)

    with ProgressDisplay() as display:
        try:
            results = api.run(
                loaded_study,
                api.Workspace(workspace_directory, metadata),
                jobs=jobs,
                budget=budget_seconds,
                on_plan=report_plan,
                listener=display,
            )
        except KeyboardInterrupt:
            print_stderr("Stopped. Run the same command again to continue.")
            raise
    print_stderr("")
    console.print_run_summary(results)
    _exit_if_incomplete(results)


def _confirm_retraining(plan: "Plan", *, is_interactive: bool) -> None:
    """List why finished cells are outdated, and exit if the user declines to retrain them."""
    counts_by_reason = Counter(cell.reason for cell in plan.cells if cell.outdated)
    for reason, count in counts_by_reason.items():
        print_stderr(
            f"Outdated, so {format_count(count, 'finished cell')} will train again: {reason}."
        )
    if counts_by_reason:
        print_stderr("Their old results stay readable; `augreg studies` lists them.")
        if is_interactive and not typer.confirm("Train them again?", err=True):
            raise typer.Exit(1)


def _exit_if_incomplete(results: "StudyResults") -> None:
    """Exit with status 1 if a cell has no result or another node failed."""
    from augreg.pipeline.execution.run import find_failed_steps

    cell_count = sum(row.status in ("failed", "pending") for row in results.rows)
    node_count = len(find_failed_steps(results))
    if cell_count or node_count:
        subject = (
            format_count(cell_count, "cell") if cell_count else format_count(node_count, "step")
        )
        print_stderr(f"{subject} failed; run again to retry. Logs: {results.store.workspace.logs}")
        raise typer.Exit(1)
