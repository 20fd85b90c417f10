"""Selects the pairs of configurations to compare, and decides the outcome of each comparison."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.confidence_intervals import CONFIDENCE_LEVEL, Estimate
from augreg.pipeline.statistics.multiple_comparisons import (
    compute_corrected_level,
    compute_difference_correlations,
    compute_maximum_spanning_tree,
)
from augreg.pipeline.statistics.outcomes import Outcome, classify_interval
from augreg.schemas.study.config import NONE

_Pair = tuple[Configuration, Configuration]
_ENVIRONMENT_FIELDS = ("device", "precision", "libraries")


class EnvironmentDifference(NamedTuple):
    """The values of a result field, such as `device`, that differs between two configurations."""

    treatment: list[str]
    control: list[str]


@dataclass(frozen=True)
class ComparisonResult:
    """Treatment minus control, paired by seed, with every other axis fixed but the head."""

    treatment: Configuration
    control: Configuration
    seeds: tuple[int, ...]  # those that both have finished
    estimate: Estimate | None  # None without such a seed
    level: float  # corrected for the number of primary comparisons
    outcome: Outcome
    environment_differences: list[EnvironmentDifference]

    @property
    def is_conclusive(self) -> bool:
        """Whether `outcome` answers the comparison."""
        return self.outcome.is_conclusive

    @property
    def loser(self) -> Configuration | None:
        """The side that is conclusively worse, if there is one."""
        return {Outcome.SUPERIOR: self.control, Outcome.INFERIOR: self.treatment}.get(self.outcome)

    @property
    def is_addition(self) -> bool:
        """Whether the treatment is the control with more techniques."""
        return _is_addition(self.treatment, self.control)

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval at `level`. It needs an `estimate`."""
        assert self.estimate
        return self.estimate.compute_interval(self.level)

    def order_by_score(self) -> _Pair:
        """Return the two sides, the one with the lower paired score first."""
        assert self.estimate
        sides = self.treatment, self.control
        return sides if self.estimate.mean < 0 else sides[::-1]

    def to_canonical_order(self) -> "ComparisonResult":
        """Return this comparison in an order that is independent of the study's order."""
        if _is_canonical_order(self.treatment, self.control):
            return self
        return ComparisonResult(
            treatment=self.control,
            control=self.treatment,
            seeds=self.seeds,
            estimate=self.estimate and self.estimate.negate(),
            level=self.level,
            outcome=self.outcome.reverse(),
            environment_differences=[
                EnvironmentDifference(control, treatment)
                for treatment, control in self.environment_differences
            ],
        )


def build_comparisons(
    analysis: StudyAnalysis,
) -> tuple[list[ComparisonResult], list[ComparisonResult]]:
    """Compare the study's configurations.

    The primary comparisons are those of `evaluation.comparisons`. By default, they are those of
    each technique against `none`. If the grid has a regularizer on top of augmentation, the
    comparisons of regularizers without augmentation are only exploratory.

    Returns:
        The primary comparisons, which are corrected for their number, and the exploratory ones.
    """
    default_pairs = list(_iter_default_pairs(analysis))
    augmented_pairs = [pair for pair in default_pairs if pair[0].augmentation != NONE]
    has_combination = any(treatment.regularization != NONE for treatment, _ in augmented_pairs)
    pairs = list(_iter_requested_pairs(analysis)) or (
        augmented_pairs if has_combination else default_pairs
    )
    primary = dict.fromkeys(
        sorted(pairs, key=lambda pair: analysis.factor_combinations.index(pair[0].factors))
    )
    exploratory = [pair for pair in default_pairs if not primary.keys() & {pair, pair[::-1]}]
    level = _compute_level(analysis, list(primary))
    return (
        [compare_pair(analysis, pair, level) for pair in primary],
        [compare_pair(analysis, pair, CONFIDENCE_LEVEL) for pair in exploratory],
    )


def _is_addition(treatment: Configuration, control: Configuration) -> bool:
    return treatment.factors == control.factors and control.techniques < treatment.techniques


def _is_canonical_order(treatment: Configuration, control: Configuration) -> bool:
    """Return whether `treatment` has more techniques, or as many and the earlier names."""
    treatment_key, control_key = (
        (-len(side.techniques), side.augmentation, side.regularization)
        for side in (treatment, control)
    )
    return treatment_key <= control_key


def _iter_default_pairs(analysis: StudyAnalysis) -> Iterator[_Pair]:
    """Pair each configuration with the one that lacks its regularizer, or else its augmentation."""
    for treatment in sorted(analysis.rows, key=lambda item: item.regularization != NONE):
        control = treatment._replace(regularization=NONE)
        if control == treatment or control not in analysis.rows:
            control = treatment._replace(augmentation=NONE)
        if control != treatment and control in analysis.rows:
            yield treatment, control


def _iter_requested_pairs(analysis: StudyAnalysis) -> Iterator[_Pair]:
    for comparison in analysis.results.record.study.evaluation.comparisons:
        for factors in analysis.factor_combinations:
            treatment, control = (
                Configuration(factors, side.augmentation, side.regularization)
                for side in (comparison.treatment, comparison.control)
            )
            if treatment != control and {treatment, control} <= analysis.rows.keys():
                yield treatment, control


def _compute_level(analysis: StudyAnalysis, pairs: Sequence[_Pair]) -> float:
    """Return the confidence level at which the intervals of all `pairs` hold simultaneously.

    Pairs with the same factors and seeds form a family. Families are treated as independent.
    """
    distinct = dict.fromkeys(pair if _is_canonical_order(*pair) else pair[::-1] for pair in pairs)
    if len(distinct) < 2:
        return CONFIDENCE_LEVEL
    families = defaultdict(list)
    for pair in distinct:
        if seeds := analysis.get_paired_seeds(*pair):
            families[frozenset({pair[0].factors}), seeds].append(pair)
    edge_correlations = []
    for family, family_pairs in families.items():
        components, members = analysis.get_variance_components(*family)
        indices = [(members.index(first), members.index(second)) for first, second in family_pairs]
        correlations = compute_difference_correlations(components.compute_covariance(), indices)
        edge_correlations += compute_maximum_spanning_tree(abs(correlations))
    return compute_corrected_level(len(distinct), edge_correlations)


def compare_pair(analysis: StudyAnalysis, pair: _Pair, level: float) -> ComparisonResult:
    """Compare the (treatment, control) `pair` at the confidence `level`."""
    seeds, estimate = analysis.get_paired_seeds(*pair), analysis.estimate_difference(*pair)
    return ComparisonResult(
        *pair,
        seeds=seeds,
        estimate=estimate,
        level=level,
        outcome=_decide_outcome(analysis, pair, estimate, level),
        environment_differences=list(_iter_environment_differences(analysis, pair, seeds)),
    )


def _decide_outcome(
    analysis: StudyAnalysis, pair: _Pair, estimate: Estimate | None, level: float
) -> Outcome:
    if any(map(analysis.is_at_chance, pair)):
        return Outcome.AT_CHANCE
    if not estimate or any(map(analysis.has_diverged, pair)):
        return Outcome.INCONCLUSIVE
    if not _is_canonical_order(*pair):
        return _decide_outcome(analysis, pair[::-1], estimate.negate(), level).reverse()
    is_addition = _is_addition(*pair)
    # Unpaired seeds count in the recommendation, so they must not contradict the outcome.
    treatment_score, control_score = map(analysis.estimate_score, pair)
    assert treatment_score and control_score
    paired_outcome, unpaired_outcome = (
        classify_interval(difference, margin=analysis.margin, level=level, one_sided=is_addition)
        for difference in (
            estimate,
            estimate.replace_mean(treatment_score.mean - control_score.mean),
        )
    )
    return paired_outcome if paired_outcome == unpaired_outcome else Outcome.INCONCLUSIVE


def _iter_environment_differences(
    analysis: StudyAnalysis, pair: _Pair, seeds: Sequence[int]
) -> Iterator[EnvironmentDifference]:
    rows_by_side = [
        [row for seed in seeds for row in analysis.get_rows_by_seed(side)[seed]] for side in pair
    ]
    for field in _ENVIRONMENT_FIELDS:
        treatment_values, control_values = (
            sorted({getattr(row, field) for row in rows} - {None}) for rows in rows_by_side
        )
        if treatment_values and control_values and treatment_values != control_values:
            yield EnvironmentDifference(treatment_values, control_values)
