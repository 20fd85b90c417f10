"""Groups a study's cells into configurations, and scores their stored predictions.

A cell is one training run. A configuration is the cells that differ only in seed and fold.
"""

import functools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from augreg.pipeline.statistics.confidence_intervals import Estimate
from augreg.pipeline.statistics.jackknife import Integers, PartialScorer, Scorer, SeedScore
from augreg.pipeline.statistics.variance_components import VarianceComponents
from augreg.pipeline.storage.predictions import TopPredictions, load_out_of_fold_array
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.results import Result
from augreg.schemas.study.config import NONE

# The family-wise error rate of the tests of all configurations against chance.
_CHANCE_SIGNIFICANCE = 0.05


class FixedFactors(NamedTuple):
    """The axes that a comparison holds fixed. One is None if the grid does not name it."""

    network: str
    batch_norm: bool
    train_percent: float
    epochs: int | None = None
    learning_rate: float | None = None
    optimizer: str | None = None
    image_size: int | None = None
    head: str | None = None


class Configuration(NamedTuple):
    """The values of all axes of the grid except the seed and the fold."""

    factors: FixedFactors
    augmentation: str
    regularization: str

    @classmethod
    def from_cell(cls, cell: Cell) -> "Configuration":
        """Return the configuration that `cell` belongs to."""
        factors = FixedFactors(*(getattr(cell, axis) for axis in FixedFactors._fields))
        return cls(factors, cell.augmentation, cell.regularization)

    @property
    def axes(self) -> dict[str, Any]:
        """The values by axis name, without the axes that the grid does not name."""
        fixed = {axis: value for axis, value in self.factors._asdict().items() if value is not None}
        varied = {"augmentation": self.augmentation, "regularization": self.regularization}
        return {"network": self.factors.network} | varied | fixed

    @property
    def techniques(self) -> set[tuple[str, str]]:
        """Its augmentations and regularizers, as (axis, name)."""
        varied = {"augmentation": self.augmentation, "regularization": self.regularization}
        pairs = ((axis, name) for axis, names in varied.items() for name in names.split("+"))
        return {(axis, name) for axis, name in pairs if name != NONE}


class StudyAnalysis:
    """A study's results by configuration, scored in the study's metric and evaluation mode.

    A seed is finished once all its folds are done, and then has one prediction for each image.
    Predictions, scores and variance components are cached for the lifetime of the instance.

    Attributes:
        cells: The node ids of each cell, by cell id.
        rows: The results of all cells of each configuration, finished or not.
    """

    def __init__(self, results: StudyResults) -> None:
        self.results = results
        self.cells = {planned.cell.id: planned for planned in results.record.cells}
        self.rows: dict[Configuration, list[Result]] = {}
        self._planned_seeds: dict[Configuration, dict[int, list[Result]]] = {}
        for row in results.rows:
            configuration = Configuration.from_cell(self.cells[row.cell].cell)
            self.rows.setdefault(configuration, []).append(row)
            self._planned_seeds.setdefault(configuration, {}).setdefault(row.seed, []).append(row)
        self._finished_seeds = {
            configuration: {
                seed: rows
                for seed, rows in sorted(rows_by_seed.items())
                if all(row.status == "done" for row in rows)
            }
            for configuration, rows_by_seed in self._planned_seeds.items()
        }
        self.load_predictions = functools.cache(self._load_predictions)
        self.load_mean_predictions = functools.cache(self._load_mean_predictions)
        self.compute_seed_score = functools.cache(self._compute_seed_score)
        self.estimate_score = functools.cache(self._estimate_score)
        self.has_learned = functools.cache(self._has_learned)
        self.get_variance_components = functools.cache(self._build_variance_components)

    @property
    def margin(self) -> float:
        """The equivalence margin, from 0 to 1."""
        return self.results.record.study.evaluation.margin / 100

    @functools.cached_property
    def factor_combinations(self) -> list[FixedFactors]:
        """The distinct fixed factors, in the study's order."""
        return list(dict.fromkeys(configuration.factors for configuration in self.rows))

    @functools.cached_property
    def sorted_configurations(self) -> list[Configuration]:
        """By factors, with the most data first as in the paper's Figure 2, then by regularizer."""
        combinations = sorted(self.factor_combinations, key=lambda factors: -factors.train_percent)
        names = list(dict.fromkeys(configuration.regularization for configuration in self.rows))

        def get_sort_key(configuration: Configuration) -> tuple[int, int]:
            factors, _, regularization = configuration
            return combinations.index(factors), names.index(regularization)

        return sorted(self.rows, key=get_sort_key)

    @functools.cached_property
    def varied_axes(self) -> list[str]:
        """The fields of `FixedFactors` that have several values in this study."""
        columns = zip(*self.factor_combinations, strict=True)
        named_columns = zip(FixedFactors._fields, columns, strict=True)
        return [axis for axis, values in named_columns if len(set(values)) > 1]

    @property
    def has_folds(self) -> bool:
        """Whether the study uses cross-validation."""
        return self.results.rows[0].fold is not None

    @property
    def reference_rows(self) -> list[Result]:
        """The cells of one finished seed, which together test every image; or an empty list."""
        return next(
            (rows for seeds in self._finished_seeds.values() for rows in seeds.values()), []
        )

    @functools.cached_property
    def unlearnable_classes(self) -> list[int]:
        """The ids of the classes whose images are never both trained on and tested.

        Those are the classes of one image or one group, and those that only the test split has.
        """
        data = self.results.record.data
        if not self.has_folds:
            counts = enumerate(zip(data.train_counts, data.test_counts, strict=True))
            return [index for index, (train, test) in counts if not train or train + test == 1]
        if not self.reference_rows:
            return []
        label_group_pairs = np.unique(self._load_labels_and_groups(), axis=1)
        return np.flatnonzero(np.bincount(label_group_pairs[0]) == 1).tolist()

    @functools.cached_property
    def scorer(self) -> Scorer:
        """The scorer of the study's metric. It needs a finished seed."""
        return self._build_scorer(self.results.record.metric)

    @functools.cached_property
    def _accuracy_scorer(self) -> Scorer:
        return self._build_scorer("accuracy")

    def get_cell(self, configuration: Configuration) -> Cell:
        """Return the first cell of `configuration`. The others differ only in seed and fold."""
        return self.cells[self.rows[configuration][0].cell].cell

    def list_planned_seeds(self, configuration: Configuration) -> list[int]:
        """List the seeds of `configuration`, finished or not."""
        return list(self._planned_seeds[configuration])

    def get_rows_by_seed(self, configuration: Configuration) -> dict[int, list[Result]]:
        """Return the cells of each finished seed, in ascending order of seeds."""
        return self._finished_seeds[configuration]

    def list_done_rows(self, configuration: Configuration) -> list[Result]:
        """List the cells of all finished seeds."""
        return [row for rows in self.get_rows_by_seed(configuration).values() for row in rows]

    def count_unfinished_seeds(self, configuration: Configuration) -> Counter[str]:
        """Count the unfinished seeds by the most severe status among their folds."""
        seeds = self._planned_seeds[configuration].values()
        return Counter(
            next(status for status in ("diverged", "failed", "pending") if status in statuses)
            for statuses in ({row.status for row in rows} for rows in seeds)
            if statuses != {"done"}
        )

    def has_diverged(self, configuration: Configuration) -> bool:
        """Return whether any cell diverged, which makes the finished seeds a biased sample."""
        return any(row.status == "diverged" for row in self.rows[configuration])

    def is_at_chance(self, configuration: Configuration) -> bool:
        """Return whether `configuration` has finished seeds but is not above chance."""
        return bool(self.get_rows_by_seed(configuration)) and not self.has_learned(configuration)

    def is_above_chance(self, p_value: float) -> bool:
        """Return whether `p_value` is significant after Bonferroni's correction for the study."""
        metric_count = len({self.results.record.metric, "accuracy"})
        return p_value <= _CHANCE_SIGNIFICANCE / (len(self.rows) * metric_count)

    def get_paired_seeds(self, first: Configuration, second: Configuration) -> tuple[int, ...]:
        """Return the seeds that both configurations have finished."""
        return tuple(
            seed for seed in self.get_rows_by_seed(first) if seed in self.get_rows_by_seed(second)
        )

    def estimate_difference(
        self, treatment: Configuration, control: Configuration
    ) -> Estimate | None:
        """Estimate treatment minus control over their paired seeds; None if they have none.

        The comparisons and the recommendation both take their variances from here.
        """
        if not (seeds := self.get_paired_seeds(treatment, control)):
            return None
        factors = frozenset({treatment.factors, control.factors})
        components, members = self.get_variance_components(factors, seeds)
        return components.estimate_difference(members.index(treatment), members.index(control))

    def get_train_score(self, configuration: Configuration) -> float | None:
        """Return the finished cells' mean score on their training images, without augmentation."""
        rows = self.list_done_rows(configuration)
        scores = [row.train_score for row in rows if row.train_score is not None]
        return float(np.mean(scores)) if scores else None

    def compute_ensemble_score(self, configuration: Configuration) -> float | None:
        """Return the score of the finished seeds' mean probabilities.

        Returns:
            None unless several seeds sampled the same training images. An ensemble over different
            subsets or folds has seen more data than any of its members.
        """
        cells = [self.cells[row.cell] for row in self.list_done_rows(configuration)]
        has_one_subset = len({planned.subset for planned in cells}) == 1
        uses_all_images = configuration.factors.train_percent == 100  # as bootstrap samples do
        if len(cells) < 2 or self.has_folds or not (has_one_subset or uses_all_images):
            return None
        return self.scorer.compute_score(self.load_mean_predictions(configuration).predicted)

    def _load_predictions(self, configuration: Configuration, seed: int) -> TopPredictions:
        rows = self.get_rows_by_seed(configuration)[seed]
        return TopPredictions.from_probabilities(load_out_of_fold_array(rows, self.results.view))

    def _load_mean_predictions(self, configuration: Configuration) -> TopPredictions:
        """Return the predictions of the finished seeds' mean probabilities."""
        seeds = self.get_rows_by_seed(configuration).values()
        probability_sum = functools.reduce(
            np.add, (load_out_of_fold_array(rows, self.results.view) for rows in seeds)
        )
        return TopPredictions.from_probabilities(probability_sum / len(seeds))

    def _compute_seed_score(self, configuration: Configuration, seed: int) -> SeedScore:
        predicted = self.load_predictions(configuration, seed).predicted
        return SeedScore.from_predictions(self.scorer, predicted)

    def _estimate_score(self, configuration: Configuration) -> Estimate | None:
        """Estimate the mean score over the finished seeds; None if there are none."""
        if not (seeds := self.get_rows_by_seed(configuration)):
            return None
        seed_scores = [self.compute_seed_score(configuration, seed) for seed in seeds]
        return VarianceComponents(self.scorer, [seed_scores]).estimate_score(0)

    def _has_learned(self, configuration: Configuration) -> bool:
        """Return whether the mean score is significantly above chance.

        A class with few test images dominates the noise of a class average, so a significant
        accuracy counts as evidence too.
        """
        estimate = self.estimate_score(configuration)
        if not estimate or estimate.mean <= self.scorer.chance_score:
            return False
        if self.is_above_chance(self.scorer.compute_chance_p_value(estimate.mean)):
            return True
        scorer = self._accuracy_scorer
        accuracies = [
            scorer.compute_score(self.load_predictions(configuration, seed).predicted)
            for seed in self.get_rows_by_seed(configuration)
        ]
        return self.is_above_chance(scorer.compute_chance_p_value(float(np.mean(accuracies))))

    def _build_variance_components(
        self, factor_combinations: frozenset[FixedFactors], seeds: tuple[int, ...]
    ) -> tuple[VarianceComponents, list[Configuration]]:
        """Pool the configurations of `factor_combinations` that have finished all of `seeds`.

        Returns:
            The variance components, and the configuration of each of their arms.
        """
        members = [
            configuration
            for configuration in self.rows
            if configuration.factors in factor_combinations
            and self.get_rows_by_seed(configuration).keys() >= set(seeds)
        ]
        scores = [[self.compute_seed_score(member, seed) for seed in seeds] for member in members]
        return VarianceComponents(self.scorer, scores), members

    def _load_labels_and_groups(self) -> list[Integers]:
        return [load_out_of_fold_array(self.reference_rows, name) for name in ("labels", "units")]

    def _build_scorer(self, metric: str) -> Scorer:
        class_count = len(self.results.record.data.classes)
        labels, groups = self._load_labels_and_groups()
        if 0 < np.isin(labels, self.unlearnable_classes).sum() < len(labels):
            return PartialScorer(metric, labels, groups, class_count, self.unlearnable_classes)
        return Scorer(metric, labels, groups, class_count)
