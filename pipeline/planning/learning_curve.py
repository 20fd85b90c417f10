"""Measures how the score of a closed-form head on stored features grows with the labelled data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.folds import assign_folds
from augreg.components.datasets.sampling import sample_subset
from augreg.pipeline.statistics.jackknife import Integers, Scorer
from augreg.pipeline.statistics.learning_curve import compute_rbf_kernel, predict_kernel_ridge
from augreg.schemas.feature_keys import TRAIN
from augreg.schemas.records.cell import SubsetConfig
from augreg.schemas.records.next_step import CurvePoint

MAX_IMAGE_COUNT = 3_000  # the time is cubic in it: a few CPU seconds at this value
_FOLD_COUNT = 5
_MIN_GROUPS_PER_CLASS = 5  # on average; with fewer, a quarter of the data omits whole classes
# The number of random subsets for each percentage of the training groups. Small ones vary most.
_SUBSET_COUNTS = {25: 4, 50: 2, 100: 1}


def measure_learning_curve(
    features: NDArray[np.floating[Any]],
    labels: Integers,
    groups: Integers,
    indices: Integers,
    metric: str,
) -> tuple[CurvePoint, ...]:
    """Return the out-of-fold score at a quarter, a half and all of the training groups.

    Args:
        features: Of shape (images, D). Only the sampled rows are read.
        labels: The class id of each image.
        groups: The sampling group of each image. Folds and subsets never divide a group.
        indices: The images to use. Above `MAX_IMAGE_COUNT`, a sample of their groups is used.
        metric: The study's metric.

    Returns:
        Three points, or none if there are too few groups.
    """
    percent = min(100, 100 * MAX_IMAGE_COUNT / len(indices))
    indices = _sample_groups(labels, groups, indices, percent, seed=0)
    if len(indices) > MAX_IMAGE_COUNT:  # the sample was rounded up to whole groups
        indices = np.sort(np.random.default_rng(0).permutation(indices)[:MAX_IMAGE_COUNT])
    labels, groups = labels[indices], groups[indices]
    if len(np.unique(groups)) < _MIN_GROUPS_PER_CLASS * len(np.unique(labels)):
        return ()
    kernel = compute_rbf_kernel(features[indices])
    scorer = Scorer(metric, labels, groups, int(labels.max()) + 1)
    folds = assign_folds(labels, groups, _FOLD_COUNT, seed=0)
    points = []
    for percent, subset_count in _SUBSET_COUNTS.items():
        image_counts, scores = [], []
        for seed in range(1, 1 + subset_count):
            predicted = np.empty_like(labels)
            for fold in np.unique(folds):
                train = _sample_groups(labels, groups, np.flatnonzero(folds != fold), percent, seed)
                test = np.flatnonzero(folds == fold)
                predicted[test] = predict_kernel_ridge(
                    kernel, labels, train, test, is_balanced=metric != "accuracy"
                )
                image_counts.append(len(train))
            scores.append(scorer.compute_score(predicted))
        points.append(
            CurvePoint(image_count=round(np.mean(image_counts)), score=float(np.mean(scores)))
        )
    return tuple(points)


def _sample_groups(
    labels: Integers, groups: Integers, indices: Integers, percent: float, seed: int
) -> Integers:
    """Return a stratified sample of whole groups, with about `percent` of `indices`."""
    subset = SubsetConfig(percent=percent, seed=seed, sampling="stratified")
    return indices[sample_subset(labels[indices], groups[indices], subset)[TRAIN] > 0]
