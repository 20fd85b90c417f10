"""Decides what limits a study. `formatting.advice` describes each diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.outcomes import Outcome, classify_interval

_MIN_SEED_COUNT = 3
_CHEAP_SEED_COUNT = 10  # up to here, more seeds are preferred to more test images
_MAX_SEED_COUNT = 30
_FOLD_COUNT = 5
_IMAGE_FACTORS = (1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 200, 500, 1000)
# A model below this score on its own clean training images is still learning them.
_CONVERGED_TRAIN_SCORE = 0.97
_MAX_HEALTHY_WEIGHT_NORM = 3000  # healthy networks have norms in the tens or hundreds
# In standard errors. Without it, the proposed size would have a power of only 50%.
_MEAN_TOLERANCE = 0.5
_MAX_PROPOSED_MARGIN_POINTS = 3
# A test set is too small if a score this far from chance towards 1 is not significant on it.
_DETECTABLE_SKILL = 0.25
# A training score this far from chance towards 1 shows that training works.
_TRAINED_SKILL = 0.5


class Cause(StrEnum):
    """What limits a study. The values are those of `cause` in `verdict --json`."""

    FAILED_CELLS = auto()
    PENDING_CELLS = auto()
    DIVERGED_CELLS = auto()
    UNLEARNABLE_CLASS = auto()
    EXPLODED_WEIGHTS = auto()
    NO_GENERALIZATION = auto()
    NO_COMPARISON = auto()
    TOO_FEW_SEEDS = auto()
    TOO_FEW_TEST_GROUPS = auto()
    TOO_FEW_EPOCHS = auto()


@dataclass(frozen=True)
class Diagnosis:
    """A cause, what it affects, and the size of the study that would remove it."""

    cause: Cause
    at_chance: Sequence[Configuration] = ()  # those that are not significantly above chance
    comparisons: Sequence[ComparisonResult] = ()  # in canonical order
    seed_count: int | None = None
    fold_count: int | None = None
    test_image_count: int | None = None
    margin_points: float | None = None
    is_sufficient: bool = False  # whether these counts should make one of `comparisons` conclusive


def diagnose_study(analysis: StudyAnalysis, primary: Sequence[ComparisonResult]) -> list[Diagnosis]:
    """Return what limits the study, in descending order of priority."""
    statuses = {row.status for row in analysis.results.rows}
    conditions = {
        Cause.FAILED_CELLS: "failed" in statuses,
        Cause.PENDING_CELLS: "pending" in statuses,
        Cause.DIVERGED_CELLS: "diverged" in statuses,
        Cause.UNLEARNABLE_CLASS: bool(analysis.unlearnable_classes),
    }
    comparisons = [comparison.to_canonical_order() for comparison in primary]
    return [
        *(Diagnosis(cause) for cause, is_present in conditions.items() if is_present),
        *_diagnose_chance_scores(analysis),
        *([] if primary else [Diagnosis(Cause.NO_COMPARISON)]),
        *_diagnose_inconclusive(analysis, comparisons),
        *_diagnose_short_training(analysis, comparisons),
    ]


def list_exploded_rates(analysis: StudyAnalysis, affected: Sequence[Configuration]) -> list[float]:
    """List the learning rates of the cells of `affected` whose weights exploded."""
    return [
        row.learning_rate
        for configuration in affected
        for row in analysis.list_done_rows(configuration)
        if row.learning_rate and (row.weight_norm or 0) > _MAX_HEALTHY_WEIGHT_NORM
    ]


def _diagnose_chance_scores(analysis: StudyAnalysis) -> Iterator[Diagnosis]:
    """Diagnose why some configurations are not significantly above chance."""
    at_chance = list(filter(analysis.is_at_chance, analysis.rows))
    class_count = len(analysis.results.record.data.classes)
    if not at_chance or class_count - len(analysis.unlearnable_classes) < 2:
        return
    scorer = analysis.scorer
    train_score = max(analysis.get_train_score(configuration) or 0 for configuration in at_chance)
    detectable_score, trained_score = (
        scorer.chance_score + skill * (1 - scorer.chance_score)
        for skill in (_DETECTABLE_SKILL, _TRAINED_SKILL)
    )
    is_detectable = analysis.is_above_chance(scorer.compute_chance_p_value(detectable_score))
    with_epochs = [configuration for configuration in at_chance if not configuration.factors.head]
    if (train_score >= trained_score or not with_epochs) and not is_detectable:
        fold_count = _FOLD_COUNT if _count_images_with_folds(analysis) else None
        yield Diagnosis(Cause.TOO_FEW_TEST_GROUPS, at_chance, fold_count=fold_count)
    elif not with_epochs or _has_converged(analysis, train_score):
        yield Diagnosis(Cause.NO_GENERALIZATION, at_chance)
    elif list_exploded_rates(analysis, at_chance):
        yield Diagnosis(Cause.EXPLODED_WEIGHTS, at_chance)
    else:
        yield Diagnosis(Cause.TOO_FEW_EPOCHS, with_epochs)


def _has_converged(analysis: StudyAnalysis, train_score: float) -> bool:
    """Return whether `train_score` is high enough, allowing for the unlearnable classes."""
    class_count = len(analysis.results.record.data.classes)
    learnable_fraction = 1 - len(analysis.unlearnable_classes) / class_count
    return train_score >= _CONVERGED_TRAIN_SCORE * learnable_fraction


def _diagnose_inconclusive(
    analysis: StudyAnalysis, comparisons: Sequence[ComparisonResult]
) -> Iterator[Diagnosis]:
    """Diagnose the comparisons that are inconclusive although all their cells have finished."""
    inconclusive = [
        comparison
        for comparison in comparisons
        if comparison.outcome == Outcome.INCONCLUSIVE
        and not any(
            map(analysis.count_unfinished_seeds, (comparison.treatment, comparison.control))
        )
    ]
    if any(len(comparison.seeds) < 2 for comparison in inconclusive):
        yield Diagnosis(Cause.TOO_FEW_SEEDS, comparisons=inconclusive, seed_count=_MIN_SEED_COUNT)
    elif inconclusive:
        yield replace(_plan_larger_study(analysis, inconclusive), comparisons=inconclusive)


def _plan_larger_study(
    analysis: StudyAnalysis, comparisons: Sequence[ComparisonResult]
) -> Diagnosis:
    """Find a size that makes any of `comparisons` conclusive; the rest may be infeasible."""
    image_count = len(analysis.scorer.labels)
    current_count = min(len(comparison.seeds) for comparison in comparisons)
    cheap_count = max(_CHEAP_SEED_COUNT, 2 * current_count)

    def is_sufficient(seed_count: int, factor: float) -> bool:
        margin = analysis.margin
        return any(
            _is_conclusive_at_size(comparison, margin, seed_count, factor)
            for comparison in comparisons
        )

    def find_seed_count(factor: float, min_count: int) -> int | None:
        counts = range(min_count, _MAX_SEED_COUNT + 1)
        return next((count for count in counts if is_sufficient(count, factor)), None)

    def propose_seeds(seed_count: int) -> Diagnosis:
        return Diagnosis(
            Cause.TOO_FEW_SEEDS, seed_count=seed_count, is_sufficient=is_sufficient(seed_count, 1)
        )

    count_without_folds = find_seed_count(1, current_count + 1)
    if count_without_folds and count_without_folds <= cheap_count:
        return propose_seeds(count_without_folds)
    # Two seeds estimate the seed variance too poorly to identify another cause.
    if current_count < _MIN_SEED_COUNT:
        return propose_seeds(2 * current_count + 1)
    if all(_is_seed_limited(comparison) for comparison in comparisons):
        return propose_seeds(count_without_folds or cheap_count)
    fold_image_count = _count_images_with_folds(analysis)
    count_with_folds = fold_image_count and find_seed_count(
        fold_image_count / image_count, current_count
    )
    if count_without_folds and not count_with_folds:
        return propose_seeds(count_without_folds)
    if fold_image_count:
        return Diagnosis(
            Cause.TOO_FEW_TEST_GROUPS,
            seed_count=count_with_folds or current_count,
            fold_count=_FOLD_COUNT,
            test_image_count=fold_image_count,
            is_sufficient=bool(count_with_folds),
        )
    seed_count = max(current_count, _CHEAP_SEED_COUNT)
    factor = next((factor for factor in _IMAGE_FACTORS if is_sufficient(seed_count, factor)), None)
    margin_points = min(map(_compute_conclusive_margin, comparisons))
    return Diagnosis(
        Cause.TOO_FEW_TEST_GROUPS,
        seed_count=seed_count,
        test_image_count=round(factor * image_count) if factor else None,
        margin_points=margin_points if margin_points <= _MAX_PROPOSED_MARGIN_POINTS else None,
        is_sufficient=factor is not None,
    )


def _is_seed_limited(comparison: ComparisonResult) -> bool:
    """Return whether more seeds narrow the interval more than as many times the images do."""
    assert comparison.estimate
    seed_count, factor = comparison.estimate.seed_count, 3
    with_seeds = comparison.estimate.project(seed_count=factor * seed_count)
    with_images = comparison.estimate.project(seed_count=seed_count, image_factor=factor)
    return with_seeds.variance < with_images.variance


def _is_conclusive_at_size(
    comparison: ComparisonResult, margin: float, seed_count: int, factor: float
) -> bool:
    """Return whether a larger study is conclusive for any mean within `_MEAN_TOLERANCE`."""
    assert comparison.estimate
    projected = comparison.estimate.project(seed_count=seed_count, image_factor=factor)
    tolerance = _MEAN_TOLERANCE * projected.variance**0.5
    return Outcome.INCONCLUSIVE not in (
        classify_interval(
            projected.replace_mean(mean),
            margin=margin,
            level=comparison.level,
            one_sided=comparison.is_addition,
        )
        for mean in (projected.mean - tolerance, projected.mean + tolerance)
    )


def _compute_conclusive_margin(comparison: ComparisonResult) -> float:
    """Return the smallest margin that makes `comparison` conclusive, in points."""
    low, high = comparison.interval
    return (int(1000 * (high if comparison.is_addition else max(high, -low))) + 1) / 10


def _count_images_with_folds(analysis: StudyAnalysis) -> int:
    """Return how many images folds would test; 0 if the study has folds or they add none."""
    data = analysis.results.record.data
    pooled_count = data.train_examples + (0 if data.has_own_test else data.test_examples)
    is_gain = not analysis.has_folds and pooled_count > len(analysis.scorer.labels)
    return pooled_count if is_gain else 0


def _diagnose_short_training(
    analysis: StudyAnalysis, comparisons: Sequence[ComparisonResult]
) -> Iterator[Diagnosis]:
    """Diagnose the comparisons whose trailing side has more techniques and has not converged.

    Augmented and regularized models learn more slowly, so a short study favors the control.
    """
    affected = []
    for comparison in comparisons:
        if comparison.estimate and comparison.outcome != Outcome.AT_CHANCE:
            trailing, leading = comparison.order_by_score()
            train_score = analysis.get_train_score(trailing)
            is_short = train_score is not None and not _has_converged(analysis, train_score)
            if is_short and not trailing.factors.head and trailing.techniques - leading.techniques:
                affected.append(comparison)
    if affected:
        yield Diagnosis(Cause.TOO_FEW_EPOCHS, comparisons=affected)
