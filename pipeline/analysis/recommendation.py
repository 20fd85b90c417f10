"""Recommends a configuration, with its expected score and a bound on its regret."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from augreg.pipeline.analysis.comparisons import ComparisonResult, build_comparisons
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.jackknife import Floats, Integers
from augreg.pipeline.statistics.model_selection import select_candidate
from augreg.pipeline.statistics.multiple_comparisons import compute_corrected_level
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.errors import InputError
from augreg.schemas.records.results import Result

BEST = "best"  # selects the recommended configuration where a command takes a cell
# A class is weak if its recall is below this value, and it has enough test images to show that.
_WEAK_RECALL = 0.75
_MIN_WEAK_CLASS_SIZE = 5


class WeakClass(NamedTuple):
    """A class with a low recall, as a mean over the finished seeds."""

    name: str
    recall: float
    image_count: int


@dataclass(frozen=True)
class Recommendation:
    """The recommended configuration. Scores are in the study's metric, from 0 to 1."""

    configuration: Configuration
    cells: list[Result]  # of the configuration's finished seeds
    min_seed_count: int  # the smallest number of finished seeds among the candidates
    measured: float  # the mean score, without the correction for selection
    accuracy: float  # measured, whatever the study's metric is
    balanced_accuracy: float
    weak_classes: list[WeakClass]  # by decreasing number of misclassified images
    score: float  # expected on new images
    low: float  # `low` and `high` are the 95% interval of `score`
    high: float
    test_score: float | None  # of the final model on the user's test split, once it was tested
    provisional: bool  # whether any cell of the study is pending or has failed
    compared_count: int  # the number of candidates, this one included
    regret_bound: float | None  # on the loss to the best candidate; None if there is no other
    leader: Configuration  # the candidate with the highest mean score
    lead: float  # the leader's mean score minus `measured`

    @property
    def axes(self) -> dict[str, Any]:
        """The values of `configuration` by axis name."""
        return self.configuration.axes


def recommend_configuration(
    analysis: StudyAnalysis, comparisons: Sequence[ComparisonResult]
) -> Recommendation | None:
    """Return the best-scoring candidate, or a simpler one within the margin of its score.

    Args:
        analysis: The study.
        comparisons: All its comparisons. The loser of a conclusive one is not recommended.

    Returns:
        None if no configuration has learned anything.
    """
    if not (candidates := _list_candidates(analysis)):
        return None
    seed_scores = [
        [
            analysis.compute_seed_score(candidate, seed)
            for seed in analysis.get_rows_by_seed(candidate)
        ]
        for candidate in candidates
    ]
    complexities = [_get_complexity(candidate) for candidate in candidates]
    losers = {comparison.loser for comparison in comparisons}
    selection = select_candidate(
        analysis.scorer,
        seed_scores,
        complexity=np.array([sorted(complexities).index(value) for value in complexities]),
        is_beaten=np.array([candidate in losers for candidate in candidates]),
        margin=analysis.margin,
    )
    selected, leader = candidates[selection.selected_index], candidates[selection.leader_index]
    estimate, leader_estimate = analysis.estimate_score(selected), analysis.estimate_score(leader)
    assert estimate and leader_estimate
    low, high = estimate.replace_mean(selection.expected_score).compute_interval()
    results = analysis.results
    class_counts, recalls = _compute_class_recalls(analysis, selected)
    return Recommendation(
        configuration=selected,
        cells=analysis.list_done_rows(selected),
        min_seed_count=min(map(len, seed_scores)),
        measured=estimate.mean,
        accuracy=float(np.average(recalls, weights=class_counts)),
        balanced_accuracy=float(recalls[class_counts > 0].mean()),
        weak_classes=_list_weak_classes(results.record.data.classes, class_counts, recalls),
        score=selection.expected_score,
        low=low,
        high=high,
        test_score=results.get_final_test_score(analysis.get_cell(selected)),
        provisional=any(row.status in ("pending", "failed") for row in results.rows),
        compared_count=len(candidates),
        regret_bound=_compute_regret_bound(analysis, selected, candidates, comparisons),
        leader=leader,
        lead=leader_estimate.mean - estimate.mean,
    )


def require_recommendation(results: StudyResults) -> Recommendation:
    """Return the study's recommendation.

    Raises:
        InputError: If the study recommends nothing.
    """
    analysis = StudyAnalysis(results)
    primary, exploratory = build_comparisons(analysis)
    if recommendation := recommend_configuration(analysis, primary + exploratory):
        return recommendation
    reason = "no configuration has finished a seed"
    if any(map(analysis.get_rows_by_seed, analysis.rows)):
        reason = "no configuration clearly beats guessing in all its seeds"
    raise InputError(
        f"{results.version.name} recommends nothing: {reason}. `augreg verdict` says what to do."
    )


def _compute_class_recalls(
    analysis: StudyAnalysis, configuration: Configuration
) -> tuple[Integers, Floats]:
    """Return each class's number of test images, and its mean recall over the finished seeds."""
    scorer = analysis.scorer
    recalls = [
        scorer.compute_recalls(analysis.load_predictions(configuration, seed).predicted)
        for seed in analysis.get_rows_by_seed(configuration)
    ]
    return np.bincount(scorer.labels, minlength=len(recalls[0])), np.mean(recalls, axis=0)


def _list_weak_classes(
    classes: Sequence[str], class_counts: Integers, recalls: Floats
) -> list[WeakClass]:
    weak_classes = [
        WeakClass(name, float(recall), int(count))
        for name, recall, count in zip(classes, recalls, class_counts, strict=True)
        if recall < _WEAK_RECALL and count >= _MIN_WEAK_CLASS_SIZE
    ]
    return sorted(weak_classes, key=lambda item: (item.recall - 1) * item.image_count)


def _compute_regret_bound(
    analysis: StudyAnalysis,
    selected: Configuration,
    candidates: Sequence[Configuration],
    comparisons: Sequence[ComparisonResult],
) -> float | None:
    """Return a 95% bound on the loss of `selected` to the truly best candidate; None if alone.

    The one-sided bounds of the best candidate against all the others hold together, so this holds
    however `selected` was chosen (Hsu, 1984). The level is at least that of the comparisons, so
    the bound never claims more than they do.
    """
    if not (rivals := [candidate for candidate in candidates if candidate != selected]):
        return None
    level = max(
        [
            compute_corrected_level(len(rivals), [], sides=1),
            *(comparison.level for comparison in comparisons),
        ]
    )
    bounds = [0.0]
    for rival in rivals:
        rival_score, selected_score = map(analysis.estimate_score, (rival, selected))
        assert rival_score and selected_score
        if paired := analysis.estimate_difference(rival, selected):
            unpaired = paired.replace_mean(rival_score.mean - selected_score.mean)
            bounds += [paired.compute_interval(level)[1], unpaired.compute_interval(level)[1]]
        else:
            bounds.append(
                rival_score.compute_interval(level)[1] - selected_score.compute_interval(level)[0]
            )
    return max(bounds)


def _list_candidates(analysis: StudyAnalysis) -> list[Configuration]:
    """List those with the most data among the configurations that learned and never diverged.

    A failed or pending cell is no result, so its configuration competes with its finished seeds.
    """
    usable = [
        configuration
        for configuration in analysis.rows
        if analysis.has_learned(configuration) and not analysis.has_diverged(configuration)
    ]
    max_percent = max((candidate.factors.train_percent for candidate in usable), default=0)
    return [candidate for candidate in usable if candidate.factors.train_percent == max_percent]


def _get_complexity(configuration: Configuration) -> tuple[int, int]:
    """Return the number of techniques, and the number of regularizers to break ties."""
    regularizer_count = sum(axis == "regularization" for axis, _ in configuration.techniques)
    return len(configuration.techniques), regularizer_count
