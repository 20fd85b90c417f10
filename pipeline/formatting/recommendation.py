"""Describes the recommended configuration, or why there is none."""

from collections import Counter

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.recommendation import Recommendation
from augreg.pipeline.formatting.configurations import describe_configuration, describe_metric
from augreg.pipeline.formatting.units import format_count, format_upper_bound
from augreg.schemas.errors import format_truncated_list

# A regret bound is not shown if it exceeds both this value and the measured error rate.
_MAX_INFORMATIVE_BOUND = 0.25
_MIN_DISPLAYED_LEAD = 0.0005  # a smaller one rounds to 0.0 points
_MAX_WEAK_CLASS_COUNT = 3


def describe_decision(analysis: StudyAnalysis, recommendation: Recommendation | None) -> list[str]:
    """Return a sentence that says what to use, followed by sentences on its uncertainty."""
    if not recommendation:
        return [f"Nothing can be recommended: {_describe_missing_recommendation(analysis)}."]
    sentences = [
        f"Use {describe_configuration(analysis, recommendation.configuration)}.",
        _describe_expected_score(analysis, recommendation),
        _describe_accuracies(recommendation),
    ]
    if recommendation.test_score is not None:
        sentences.append(_describe_test_score(recommendation.test_score, recommendation.low))
    if recommendation.lead >= _MIN_DISPLAYED_LEAD:
        sentences.append(
            f"The highest score, {100 * recommendation.lead:.1f} points more, went to "
            f"{describe_configuration(analysis, recommendation.leader)}; that is within the "
            "margin, so the simpler one wins."
        )
    if recommendation.regret_bound is not None:
        sentences.append(_describe_regret_bound(recommendation, recommendation.regret_bound))
    return sentences


def _describe_missing_recommendation(analysis: StudyAnalysis) -> str:
    if {row.status for row in analysis.results.rows} == {"diverged"}:
        return "every cell diverged"
    if not analysis.reference_rows:
        return "no configuration has finished a seed"
    return "no configuration learned its task in every seed"


def _describe_expected_score(analysis: StudyAnalysis, recommendation: Recommendation) -> str:
    total_count = len(analysis.rows)
    compared = format_count(total_count, "configuration")
    if recommendation.compared_count < total_count:
        compared = f"{recommendation.compared_count} of {compared}"
    suffix = ""
    if recommendation.provisional:
        counts = Counter(row.status for row in analysis.results.rows)
        unfinished = " and ".join(
            f"{format_count(counts[status], 'cell')} {status}"
            for status in ("failed", "pending")
            if counts[status]
        )
        suffix = f"; this is provisional, with {unfinished}"
    return (
        f"Expect about {100 * recommendation.score:.1f}% {describe_metric(analysis)} on new "
        f"images (95% interval {100 * recommendation.low:.1f} to {100 * recommendation.high:.1f}, "
        f"{compared} compared){suffix}."
    )


def _describe_accuracies(recommendation: Recommendation) -> str:
    text = (
        f"Its held-out accuracy was {100 * recommendation.accuracy:.1f}%, and its balanced "
        f"accuracy {100 * recommendation.balanced_accuracy:.1f}%."
    )
    if not recommendation.weak_classes:
        return text
    phrases = [f"'{item.name}' ({100 * item.recall:.0f}%)" for item in recommendation.weak_classes]
    return f"{text} Recall is low for {format_truncated_list(phrases, _MAX_WEAK_CLASS_COUNT)}."


def _describe_test_score(test_score: float, low: float) -> str:
    text = f"final model scored {100 * test_score:.1f}% on your test split"
    if test_score >= low:
        return f"The {text}."
    return f"But the {text}, below that interval: expect this score on images like those."


def _describe_regret_bound(recommendation: Recommendation, bound: float) -> str:
    if recommendation.min_seed_count < 2:
        return "Some candidates have one seed, so another configuration may well be better."
    if bound > max(1 - recommendation.measured, _MAX_INFORMATIVE_BOUND):
        return "The study is too small to bound what this choice loses to the best."
    if bound == 0:
        return "This choice beats the others that were compared."
    return f"This choice loses at most {format_upper_bound(bound)} to the best of those compared."
