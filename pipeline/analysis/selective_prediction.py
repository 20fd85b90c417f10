"""Calibrates a configuration's held-out predictions, and measures the effect of abstaining."""

from typing import NamedTuple

import numpy as np

from augreg.models.temperature import apply_temperature, fit_temperature
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.calibration import Calibration, compute_calibration
from augreg.pipeline.storage.predictions import load_out_of_fold_array

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_FOLD_COUNT = 5


class OperatingPoint(NamedTuple):
    """The effect of one value of `predict --min-probability`. All values are from 0 to 1."""

    threshold: float
    coverage: float  # the fraction of images whose calibrated probability reaches `threshold`
    accuracy: float  # on those images


class SelectivePrediction(NamedTuple):
    """A configuration's accuracy against its coverage, and its calibration.

    Attributes:
        points: One point for each of `THRESHOLDS` that some image reaches, in ascending order.
        calibration: The reliability bins after cross-fitted temperature scaling.
        uncalibrated: The reliability bins of the cells' own probabilities.
    """

    points: list[OperatingPoint]
    calibration: Calibration
    uncalibrated: Calibration


def compute_selective_prediction(
    analysis: StudyAnalysis, configuration: Configuration
) -> SelectivePrediction | None:
    """Compute the accuracy-coverage curve over all finished seeds of `configuration`.

    Each image is scaled by a temperature that was fitted without its group, so its label does not
    influence its probability.

    Returns:
        None without a finished seed, or with fewer than two test groups.
    """
    if not (seeds := list(analysis.get_rows_by_seed(configuration).values())):
        return None
    labels, groups = (load_out_of_fold_array(seeds[0], name) for name in ("labels", "units"))
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    if len(distinct_groups) < 2:
        return None
    fold_by_group = np.random.default_rng(0).permutation(len(distinct_groups)) % _FOLD_COUNT
    folds, labels = np.tile(fold_by_group[group_indices], len(seeds)), np.tile(labels, len(seeds))
    probabilities = np.concatenate(
        [load_out_of_fold_array(rows, analysis.results.view) for rows in seeds]
    )
    confidence = np.empty(len(labels))
    for fold in np.unique(folds):
        is_fitted, group_count = folds != fold, int(np.sum(fold_by_group != fold))
        temperature = fit_temperature(probabilities[is_fitted], labels[is_fitted], group_count)
        confidence[~is_fitted] = apply_temperature(probabilities[~is_fitted], temperature).max(1)
    is_correct = probabilities.argmax(1) == labels
    return SelectivePrediction(
        points=[
            OperatingPoint(threshold, float(mask.mean()), float(is_correct[mask].mean()))
            for threshold in THRESHOLDS
            if (mask := confidence >= threshold).any()
        ],
        calibration=compute_calibration(confidence, is_correct),
        uncalibrated=compute_calibration(probabilities.max(1), is_correct),
    )
