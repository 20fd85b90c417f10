"""Validates a user's predictions and compares them with the verdict's confidence intervals."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from augreg.pipeline.statistics.confidence_intervals import Estimate
from augreg.pipeline.statistics.jackknife import Integers, Scorer, SeedScore
from augreg.pipeline.statistics.variance_components import VarianceComponents
from augreg.schemas.errors import InputError, format_unknown_name_error
from augreg.schemas.records.results import METRIC_NAMES

# For each name, the variance components that contain its arm, and the arm's index in them.
_Arms = dict[Hashable, tuple[VarianceComponents, int]]


def compare(
    labels: ArrayLike,
    predictions: Mapping[Any, ArrayLike],
    pairs: Iterable[tuple[Hashable, Hashable]],
    metric: str = "accuracy",
    groups: ArrayLike | None = None,
) -> list[Estimate]:
    """Estimate treatment minus control for each pair of models.

    Args:
        labels: The class id of each test image.
        predictions: For each name, predicted class ids of shape (seeds, images). Rows with the
            same index are paired. Names that are in no pair still contribute to the seed variance.
        pairs: (treatment, control) names.
        metric: accuracy, balanced_accuracy or macro_f1.
        groups: A value for each image. Images with the same value count as one sample.

    Returns:
        An estimate for each pair, with `mean`, `low` and `high` from -1 to 1. The 95% intervals
        are not corrected for the number of pairs.

    Raises:
        InputError: If a name is unknown, an array has the wrong shape or type, or the two sides
            of a pair have different numbers of seeds.
    """
    if metric not in METRIC_NAMES:
        raise InputError(format_unknown_name_error("metric", metric, METRIC_NAMES))
    label_ids = _parse_class_ids("labels", labels)
    if label_ids.ndim != 1 or len(label_ids) < 2:
        raise InputError(f"labels: expected a list of two or more, got shape {label_ids.shape}.")
    group_ids = np.arange(len(label_ids)) if groups is None else np.asarray(groups)
    if group_ids.shape != label_ids.shape:
        raise InputError(
            f"groups: expected shape {label_ids.shape}, as labels has, got {group_ids.shape}."
        )
    predicted_ids = {
        name: _parse_predictions(name, values, len(label_ids))
        for name, values in predictions.items()
    }
    classes = np.unique(np.concatenate([label_ids, *map(np.unique, predicted_ids.values())]))
    scorer = Scorer(metric, classes.searchsorted(label_ids), group_ids, len(classes))

    arms: _Arms = {}
    for seed_count in {len(ids) for ids in predicted_ids.values()}:
        names = [name for name, ids in predicted_ids.items() if len(ids) == seed_count]
        seed_scores = [
            [SeedScore.from_predictions(scorer, row) for row in classes.searchsorted(ids)]
            for ids in map(predicted_ids.__getitem__, names)
        ]
        components = VarianceComponents(scorer, seed_scores)
        arms |= {name: (components, index) for index, name in enumerate(names)}
    return [_estimate_difference(arms, *pair) for pair in pairs]


def _estimate_difference(arms: _Arms, treatment: Hashable, control: Hashable) -> Estimate:
    for name in (treatment, control):
        if name not in arms:
            raise InputError(f"pairs: {format_unknown_name_error('name', name, map(str, arms))}")
    components, treatment_index = arms[treatment]
    control_components, control_index = arms[control]
    if components is not control_components:
        raise InputError(
            f"pairs: '{treatment}' has {components.seed_count} seeds and '{control}' has "
            f"{control_components.seed_count}. Seeds are paired, so give as many of each."
        )
    return components.estimate_difference(treatment_index, control_index)


def _parse_predictions(name: Hashable, values: ArrayLike, image_count: int) -> Integers:
    ids = np.atleast_2d(_parse_class_ids(f"predictions['{name}']", values))
    if ids.shape[1:] != (image_count,) or not len(ids):
        raise InputError(
            f"predictions['{name}']: expected shape (seeds, {image_count}), got {np.shape(values)}."
        )
    return ids


def _parse_class_ids(argument_name: str, values: ArrayLike) -> Integers:
    try:
        array: NDArray[Any] = np.asarray(values)
    except ValueError:
        raise InputError(f"{argument_name}: its rows differ in length.") from None
    if array.dtype.kind not in "biuf" or not np.all(np.isfinite(array) & (array == array.round())):
        raise InputError(
            f"{argument_name}: expected integer class ids. Take the argmax of probabilities."
        )
    return array.astype(np.int64)
