"""The message for a study whose data changed after it ran."""

from augreg.pipeline.analysis.data_changes import has_data_changed, locate_data
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.shell_commands import format_run_command
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.urls import is_url


def describe_data_change(results: StudyResults) -> str | None:
    """Return a message with the command to run if the data changed, and otherwise None."""
    if not has_data_changed(results):
        return None
    source = results.record.study.data.source
    location = source if is_url(source) else locate_data(results)[0]
    return (
        f"The data in {location} changed after {results.version.name} ran, so its "
        "models and scores are of the earlier images and labels. Run the study again:\n"
        f"  {format_run_command(StudyAnalysis(results))}"
    )
