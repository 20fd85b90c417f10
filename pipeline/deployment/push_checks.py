"""Runs the checks before a push that `force` can override."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from augreg.components.serving_directory import compare_with_served
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.deployment.final_model import SelectedModel
from augreg.pipeline.deployment.version_record import (
    build_version_record,
    load_test_array,
    recover_version_record,
)
from augreg.pipeline.formatting.data_changes import describe_data_change
from augreg.pipeline.formatting.shell_commands import format_run_command
from augreg.schemas.records.pushed_version import Refusal, RefusalCode
from augreg.schemas.records.results import METRIC_NAMES

# A user's test split is seldom from exactly the training distribution.
_MIN_SHORTFALL = 0.05
# Few seeds give an interval so wide that its lower bound would admit any score.
_MAX_INTERVAL_ALLOWANCE = 0.10
_STANDARD_ERROR_COUNT = 2


def check_study(model: SelectedModel) -> list[Refusal]:
    """Return refusals for changed data and, for `best`, for failed or pending cells."""
    results, refusals = model.results, []
    if message := describe_data_change(results):
        refusals.append(Refusal(RefusalCode.DATA_CHANGED, message))
    counts = Counter(row.status for row in results.rows)
    if model.recommendation and (counts["failed"] or counts["pending"]):
        message = (
            f"{results.version.name} has {counts['failed']:,} failed and {counts['pending']:,} "
            f"pending cells of {len(results.rows):,}, so its recommendation is provisional. "
            f"Finish the study:\n  {format_run_command(StudyAnalysis(results))}"
        )
        refusals.append(Refusal(RefusalCode.STUDY_UNFINISHED, message))
    return refusals


def check_model(model: SelectedModel, directory: Path | str) -> list[Refusal]:
    """Return refusals for the model's classes and score, as far as they are known yet."""
    record = build_version_record(model)
    read_record = partial(recover_version_record, model.results.store)
    refusals = compare_with_served(record, directory, read_record)
    if not model.cell_nodes.is_tested:
        return refusals
    if model.scoring_cells != [model.cell_nodes]:  # its own test score does not exist yet
        return [refusal for refusal in refusals if refusal.code != RefusalCode.WORSE_THAN_SERVED]
    if recommendation := model.recommendation:
        class_counts = np.bincount(load_test_array(model, "labels")).tolist()
        min_score = compute_min_test_score(
            recommendation.score, recommendation.low, record.metric, class_counts
        )
        if record.score < min_score:
            message = (
                f"The final model of {record.study} scores {record.score:.4f} in "
                f"{METRIC_NAMES[record.metric]} on the test split, far below the estimate of "
                f"{recommendation.score:.4f} (the lower limit is {min_score:.4f}). The test "
                "images may be from another distribution than the training images."
            )
            refusals.append(Refusal(RefusalCode.BELOW_ESTIMATE, message))
    return refusals


def compute_min_test_score(
    estimate: float, low: float, metric: str, class_counts: list[int]
) -> float:
    """Return the test score under which a final model is far below `estimate`.

    Args:
        estimate: The expected score, from 0 to 1.
        low: The lower bound of its interval.
        metric: The study's metric.
        class_counts: The number of test images in each class, for the binomial standard error.
    """
    counts = np.array([count for count in class_counts if count])
    # A mean of k class rates has the variance of a single rate over k**2 / sum(1 / count) images.
    sample_size = counts.sum() if metric == "accuracy" else len(counts) ** 2 / (1 / counts).sum()
    bound = max(low, estimate - _MAX_INTERVAL_ALLOWANCE, 0)
    standard_error = float(np.sqrt(bound * (1 - bound) / sample_size))
    return bound - _STANDARD_ERROR_COUNT * standard_error - _MIN_SHORTFALL
