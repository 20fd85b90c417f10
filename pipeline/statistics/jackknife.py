"""Classification metrics and their stratified delete-one-group jackknife (Wolter, 2007, ch. 4).

Each metric is a mean over H strata of a ratio r[h] = correct entries / entries. Accuracy has one
stratum; balanced accuracy and macro-F1 have one for each class that has a test image. The influence
of group g, where stratum h has n[h] groups, is

    u[g] = sum over h of sqrt(1 - 1 / n[h]) * (r[h] - r[h] without g) / H

and the jackknife variance of the metric is the sum of u[g]**2.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# The variance floor equals that of this many test images on which two models disagree, so that
# perfect agreement does not give an interval of zero width.
_PSEUDO_DISAGREEMENT_COUNT = 2


class Scorer:
    """Computes one metric and its influence values on a fixed test set.

    Args:
        metric: accuracy, balanced_accuracy or macro_f1.
        labels: The class id of each test image.
        groups: A value for each test image. Images with the same value count as one sample.
        class_count: The number of classes, including those without a test image.

    Attributes:
        effective_size: 1 / sum of squared group weights (Kish, 1965).
        variance_floor: The variance that is added to every jackknife variance.
        degrees_of_freedom: Those of the jackknife variance.
    """

    def __init__(self, metric: str, labels: Integers, groups: Integers, class_count: int) -> None:
        self.metric, self.labels, self._class_count = metric, labels, class_count
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._strata = np.zeros_like(labels) if metric == "accuracy" else labels
        stratum_sizes = np.bincount(self._strata, minlength=class_count)
        self._is_present = stratum_sizes > 0
        pairs, pair_indices = self._label_pairs = self._index_pairs(self._groups, self._strata)
        pair_strata = pairs % class_count
        self._stratum_group_counts = np.bincount(pair_strata, minlength=class_count)

        weights = 1 / (self._is_present.sum() * stratum_sizes[self._strata])
        self.effective_size = float(1 / np.square(np.bincount(self._groups, weights)).sum())
        # The typical squared weight of an image, or of a group if that is larger.
        squared_weight = max(np.sum(weights**4) / np.sum(weights**2), self.effective_size**-2)
        self.variance_floor = float(_PSEUDO_DISAGREEMENT_COUNT * squared_weight)

        # Satterthwaite (1946), with equal variance in every group: (sum v)**2 / sum(v**2 / d).
        fractions = np.bincount(pair_indices) / stratum_sizes[pair_strata]
        variances = np.bincount(pair_strata, fractions**2, class_count)[self._is_present]
        estimate = variances.sum() ** 2 / np.sum(variances**2 / np.maximum(1 / variances - 1, 1))
        self.degrees_of_freedom = float(max(1, min(estimate, self._groups.max())))

    @property
    def chance_score(self) -> float:
        """The highest expected score of predictions that are independent of the images."""
        if self.metric == "accuracy":
            return float(np.bincount(self.labels).max() / len(self.labels))
        return float(1 / self._is_present.sum())

    def compute_chance_p_value(self, score: float) -> float:
        """Return P(X >= score * n) for X ~ Binomial(n = `effective_size`, `chance_score`).

        It depends on the test set alone, so a higher score always has a lower p-value.
        """
        if score <= self.chance_score:
            return 1.0
        correct_count = score * self.effective_size
        error_count = self.effective_size - correct_count
        return float(special.betainc(correct_count, error_count + 1, self.chance_score))

    def compute_score(self, predicted: Integers) -> float:
        """Return the metric for the `predicted` class ids, one for each test image."""
        strata, _, is_correct = self._expand_to_strata(predicted)
        return float(self._compute_ratios(strata, is_correct)[self._is_present].mean())

    def compute_recalls(self, predicted: Integers) -> Floats:
        """Return the recall of each class; 0 for a class without a test image."""
        return self._compute_ratios(self.labels, predicted == self.labels)

    def compute_influence(self, predicted: Integers) -> Floats:
        """Return the influence u[g] of each group.

        A stratum with one group has no variance of its own, so it is compared with the mean of
        all strata. This is the method of collapsed strata, which overestimates the variance.
        """
        strata, groups, is_correct = self._expand_to_strata(predicted)
        ratios = self._compute_ratios(strata, is_correct)
        pairs, pair_indices = (
            self._label_pairs if groups is self._groups else self._index_pairs(groups, strata)
        )
        pair_groups, pair_strata = np.divmod(pairs, self._class_count)
        correct_counts = np.bincount(strata, is_correct, self._class_count)[pair_strata]
        entry_counts = np.bincount(strata, minlength=self._class_count)[pair_strata]
        remaining_correct = correct_counts - np.bincount(pair_indices, is_correct)
        remaining_entries = entry_counts - np.bincount(pair_indices)
        changes = ratios[pair_strata] - remaining_correct / np.maximum(remaining_entries, 1)

        has_label = np.zeros(len(pairs), bool)
        has_label[pair_indices[: len(self.labels)]] = True
        group_counts = self._stratum_group_counts[pair_strata]
        changes[has_label] *= np.sqrt(1 - 1 / group_counts[has_label])
        is_only_group = has_label & (group_counts == 1)
        mean_ratio = ratios[self._is_present].mean()
        changes[is_only_group] = ratios[pair_strata[is_only_group]] - mean_ratio
        return np.asarray(np.bincount(pair_groups, changes) / self._is_present.sum())

    def _expand_to_strata(
        self, predicted: Integers
    ) -> tuple[Integers, Integers, NDArray[np.bool_]]:
        """Return the stratum, the group and the correctness of each entry.

        An image is one entry, except for F1 = 2 TP / (labels + predictions), where it is one entry
        in the stratum of its label and one in that of its prediction.
        """
        is_correct = predicted == self.labels
        if self.metric != "macro_f1":
            return self._strata, self._groups, is_correct
        strata = np.concatenate([self.labels, predicted])
        return strata, np.tile(self._groups, 2), np.tile(is_correct, 2)

    def _index_pairs(self, groups: Integers, strata: Integers) -> tuple[Integers, Integers]:
        """Return the distinct codes of (group, stratum), and each entry's index into them."""
        return np.unique(groups * self._class_count + strata, return_inverse=True)

    def _compute_ratios(self, strata: Integers, is_correct: NDArray[np.bool_]) -> Floats:
        totals = np.maximum(np.bincount(strata, minlength=self._class_count), 1)
        return np.asarray(np.bincount(strata, is_correct, self._class_count) / totals)


class PartialScorer(Scorer):
    """Scores all images, but estimates the variance from those of the learnable classes only.

    A class that no model saw in training has a recall of zero by construction. It lowers every
    score by the same amount, and would do so on any other test set.
    """

    def __init__(
        self,
        metric: str,
        labels: Integers,
        groups: Integers,
        class_count: int,
        unlearnable_classes: Sequence[int],
    ) -> None:
        super().__init__(metric, labels, groups, class_count)
        self._is_learnable = mask = ~np.isin(labels, unlearnable_classes)
        self._learnable = Scorer(metric, labels[mask], groups[mask], class_count)
        class_fraction = len(np.unique(labels[mask])) / len(np.unique(labels))
        self._weight = float(mask.mean()) if metric == "accuracy" else class_fraction
        self.variance_floor = self._weight**2 * self._learnable.variance_floor
        self.degrees_of_freedom = self._learnable.degrees_of_freedom
        self.effective_size = self._learnable.effective_size

    def compute_chance_p_value(self, score: float) -> float:
        """Return the p-value of `score`, rescaled to the learnable classes."""
        return self._learnable.compute_chance_p_value(min(1.0, score / self._weight))

    def compute_influence(self, predicted: Integers) -> Floats:
        """Return the influence of each group that has an image of a learnable class."""
        return self._weight * self._learnable.compute_influence(predicted[self._is_learnable])


class SeedScore(NamedTuple):
    """The score of one seed of one arm, and the influence of each group on it."""

    score: float
    influence: Floats

    @classmethod
    def from_predictions(cls, scorer: Scorer, predicted: Integers) -> "SeedScore":
        """Score the `predicted` class ids, one for each test image."""
        return cls(scorer.compute_score(predicted), scorer.compute_influence(predicted))
