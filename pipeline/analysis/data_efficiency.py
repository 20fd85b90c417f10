"""Estimates how much training data gives the same score as an augmentation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.confidence_intervals import Estimate
from augreg.pipeline.statistics.variance_components import VarianceComponents
from augreg.schemas.study.config import NONE


class EquivalentData(NamedTuple):
    """The range of `train_percent` at which training without augmentation scores the same."""

    min_percent: float
    max_percent: float | None  # None if it is beyond the largest size in the study


def estimate_equivalent_data(
    analysis: StudyAnalysis,
) -> Iterator[tuple[Configuration, EquivalentData]]:
    """Yield the equivalent data of each configuration whose augmentation significantly helps."""
    for augmented in analysis.rows:
        if augmented.augmentation == NONE:
            continue
        percent = augmented.factors.train_percent
        gains = {
            control.factors.train_percent: gain
            for control in analysis.rows
            if control.factors.train_percent >= percent
            and control.factors._replace(train_percent=percent) == augmented.factors
            and (control.augmentation, control.regularization) == (NONE, augmented.regularization)
            and (gain := _estimate_gain(analysis, augmented, control))
        }
        if len(gains) > 1 and percent in gains and gains[percent].low > 0:
            intervals = [(size, *gains[size].compute_interval()) for size in sorted(gains)]
            yield augmented, interpolate_equivalent_data(intervals)


def interpolate_equivalent_data(gains: Sequence[tuple[float, float, float]]) -> EquivalentData:
    """Return the sizes at which the two bounds of the gain reach zero. Never extrapolate.

    Args:
        gains: (train_percent, low, high) in ascending order of `train_percent`, where `low` and
            `high` bound the augmented score minus the score at that size without augmentation.
    """
    min_percent = _find_zero_crossing([(percent, low) for percent, low, _ in gains])
    if min_percent is None:
        return EquivalentData(gains[-1][0], None)
    max_percent = _find_zero_crossing([(percent, high) for percent, _, high in gains])
    return EquivalentData(min_percent, max_percent)


def _find_zero_crossing(points: Sequence[tuple[float, float]]) -> float | None:
    """Return the first x at which y falls to zero, interpolating linearly in log(x)."""
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        if y0 > 0 >= y1:
            return float(x0 * (x1 / x0) ** (y0 / (y0 - y1)))
    return None


def _estimate_gain(analysis: StudyAnalysis, *pair: Configuration) -> Estimate | None:
    """Estimate the first configuration minus the second, without pooling any other."""
    seeds = analysis.get_paired_seeds(*pair)
    if len(seeds) < 2 or any(map(analysis.has_diverged, pair)):
        return None
    seed_scores = [[analysis.compute_seed_score(side, seed) for seed in seeds] for side in pair]
    return VarianceComponents(analysis.scorer, seed_scores).estimate_difference(0, 1)
