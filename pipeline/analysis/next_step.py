"""Loads the changes that the Advisor proposed for a study's recommended model."""

from augreg.pipeline.storage.results import StudyResults, make_advisor_id
from augreg.schemas.records.next_step import NEXT_STEPS_FILE, NextSteps


def load_next_steps(results: StudyResults) -> NextSteps:
    """Return the Advisor's output for the current statuses of the cells.

    It is empty until a run of this release has ended, and without a recommendation.
    """
    if not (outputs := results.finished.get(make_advisor_id(results))):
        return NextSteps()
    path = outputs["next_steps"].path / NEXT_STEPS_FILE
    return NextSteps.model_validate_json(path.read_bytes())
