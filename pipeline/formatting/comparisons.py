"""Describes comparisons: each one's question and evidence, and the findings that summarize them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.grouping import Configuration, FixedFactors, StudyAnalysis
from augreg.pipeline.formatting.configurations import (
    describe_augmentation,
    describe_factors,
    describe_head,
    describe_metric,
    describe_regularization,
    describe_strengths,
    describe_techniques,
)
from augreg.pipeline.formatting.units import format_points, format_upper_bound
from augreg.pipeline.statistics.confidence_intervals import CONFIDENCE_LEVEL
from augreg.pipeline.statistics.outcomes import Outcome
from augreg.schemas.study.config import NONE


class Finding(NamedTuple):
    """A sentence about the primary comparisons that have one subject and one outcome."""

    text: str
    is_conclusive: bool


def describe_question(analysis: StudyAnalysis, comparison: ComparisonResult) -> str:
    """Name what is compared, such as `dropout (0.5), with light augmentation`."""

    def describe_regularizer(side: Configuration) -> str:
        name, strengths = describe_regularization(side), describe_strengths(analysis.rows[side])
        if "+" not in side.regularization:
            strengths = strengths.removeprefix(f"{side.regularization} ")
        return f"{name} ({strengths})" if strengths else name

    treatment, control = comparison.treatment, comparison.control
    if treatment.factors.head != control.factors.head:
        first, second = (describe_head(side.factors.head) for side in (treatment, control))
        return f"{first} against {second} at its best"
    if treatment.regularization == control.regularization:
        versus = "" if control.augmentation == NONE else f" against {control.augmentation}"
        return f"{describe_augmentation(treatment)}{versus}, with {describe_regularizer(control)}"
    if treatment.augmentation == control.augmentation:
        has_regularizer = control.regularization != NONE
        versus = f" against {describe_regularizer(control)}" if has_regularizer else ""
        return f"{describe_regularizer(treatment)}{versus}, with {describe_augmentation(control)}"
    return " against ".join(
        f"{describe_augmentation(side)} with {describe_regularizer(side)}"
        for side in (treatment, control)
    )


def describe_evidence(analysis: StudyAnalysis, comparison: ComparisonResult) -> str:
    """Describe the difference, its intervals and the number of seeds, followed by any caveats."""
    summary = "no finished pair of seeds"
    if estimate := comparison.estimate:
        intervals = f"95% interval {_format_interval(estimate.compute_interval())}"
        if comparison.level != CONFIDENCE_LEVEL:
            intervals += f", corrected {_format_interval(comparison.interval)}"
        summary = f"{format_points(estimate.mean)} points, {intervals}, n = {estimate.seed_count}"
    environments = (f"trained with {text}" for text in _describe_environments(comparison))
    return "; ".join([summary, *_iter_caveats(analysis, comparison), *environments])


def describe_method(analysis: StudyAnalysis, primary: Sequence[ComparisonResult]) -> str:
    """Describe the metric, the intervals and the margin of the `primary` comparisons."""
    text = (
        f"Differences are in {describe_metric(analysis)}, paired by seed. Intervals cover both "
        f"the seeds and the test images. The margin is {_format_margin(analysis)}."
    )
    if primary and primary[0].level != CONFIDENCE_LEVEL:
        text += f" Verdicts use intervals corrected for {len(primary)} comparisons."
    return text


def iter_findings(
    analysis: StudyAnalysis, primary: Sequence[ComparisonResult]
) -> Iterator[Finding]:
    """Yield a finding for each subject and each outcome among its comparisons.

    The findings use the canonical order, so they do not depend on which side a study names first.
    """
    distinct = {
        (comparison.treatment, comparison.control): comparison
        for comparison in map(ComparisonResult.to_canonical_order, primary)
    }
    by_subject = defaultdict(list)
    for comparison in distinct.values():
        subject, head = _describe_subject(comparison), comparison.treatment.factors.head
        by_subject[f"{subject}, for the {head} head" if head else subject].append(comparison)
    for subject, comparisons in by_subject.items():
        by_outcome = defaultdict(list)
        for comparison in comparisons:
            by_outcome[comparison.outcome].append(comparison)
        for group in sorted(by_outcome.values(), key=len, reverse=True):
            text = f"{subject}: {_describe_outcome(analysis, group)}"
            text += f"{_describe_measurements(group)},{_describe_scope(group, comparisons)}."
            yield Finding(text, group[0].is_conclusive)


def iter_head_findings(
    analysis: StudyAnalysis, head_comparisons: Sequence[ComparisonResult]
) -> Iterator[Finding]:
    """Yield a finding for each comparison of the recommended head with another."""
    for comparison in head_comparisons:
        first, second = (
            describe_head(side.factors.head) for side in (comparison.treatment, comparison.control)
        )
        yield Finding(
            f"The {first} against the {second} at its best: "
            f"{_describe_outcome(analysis, [comparison])}{_describe_measurements([comparison])}.",
            comparison.is_conclusive,
        )


def iter_remarks(analysis: StudyAnalysis, primary: Sequence[ComparisonResult]) -> Iterator[str]:
    """Yield sentences that limit the scope of the findings."""
    comparisons = [comparison.to_canonical_order() for comparison in primary]
    frozen_networks = dict.fromkeys(
        comparison.treatment.factors.network
        for comparison in comparisons
        if analysis.get_cell(comparison.treatment).training.is_head_only
    )
    if frozen_networks:
        has_head = any(comparison.treatment.factors.head for comparison in comparisons)
        yield (
            f"Only a {'head' if has_head else 'linear probe'} on {', '.join(frozen_networks)} was "
            "trained, so the verdict is about that head alone. It may differ when the whole "
            "network is fine-tuned."
        )
    differences = {text for item in comparisons for text in _describe_environments(item)}
    if differences:
        yield (
            "Some compared models were trained under different conditions "
            f"({'; '.join(sorted(differences))}), which may be part of their difference. "
            "A new workspace trains them all alike."
        )


def _format_interval(interval: tuple[float, float]) -> str:
    return " to ".join(map(format_points, interval))


def _format_margin(analysis: StudyAnalysis) -> str:
    points = analysis.results.record.study.evaluation.margin
    return f"{points:g} {'point' if points == 1 else 'points'}"


def _describe_environments(comparison: ComparisonResult) -> list[str]:
    return [
        f"{' and '.join(treatment)} against {' and '.join(control)}"
        for treatment, control in comparison.environment_differences
    ]


def _iter_caveats(analysis: StudyAnalysis, comparison: ComparisonResult) -> Iterator[str]:
    if len(comparison.seeds) == 1:
        yield "with one seed, training noise is unmeasured"
    sides = {"treatment": comparison.treatment, "control": comparison.control}
    seeds = {role: set(analysis.list_planned_seeds(side)) for role, side in sides.items()}
    for role, side in sides.items():
        for status, count in analysis.count_unfinished_seeds(side).items():
            yield f"{count} of {len(seeds[role])} {role} seeds {status}"
        if analysis.is_at_chance(side):
            yield f"the {role} does not clearly beat guessing"
    if unpaired_count := len(seeds["treatment"] ^ seeds["control"]):
        yield f"seeds without a pair, which are left out: {unpaired_count}"


def _find_ablated_axis(comparison: ComparisonResult) -> str | None:
    """Return the axis on which the control is `none`, if the two sides differ only there."""
    treatment, control = comparison.treatment, comparison.control
    if treatment.factors != control.factors:
        return None
    for axis, other in (("augmentation", "regularization"), ("regularization", "augmentation")):
        if getattr(treatment, other) == getattr(control, other) and getattr(control, axis) == NONE:
            return axis
    return None


def _describe_subject(comparison: ComparisonResult) -> str:
    if (axis := _find_ablated_axis(comparison)) == "augmentation":
        return "Augmentation"
    if axis:
        relation = "without" if comparison.control.augmentation == NONE else "on top of"
        return f"Explicit regularization {relation} augmentation"
    treatment, control = map(describe_techniques, (comparison.treatment, comparison.control))
    return f"Comparing {treatment} against {control}"


def _describe_scope(group: Sequence[ComparisonResult], related: Sequence[ComparisonResult]) -> str:
    """Name the techniques and networks of `group`, and what else sets it apart in `related`."""

    def list_phrases(comparisons: Sequence[ComparisonResult], axis: str) -> list[str]:
        phrases = (describe_factors(item.treatment.factors, [axis]) for item in comparisons)
        return list(filter(None, dict.fromkeys(phrases)))

    text = ""
    if axis := _find_ablated_axis(group[0]):
        sides = [comparison.treatment for comparison in group]
        text = f" for {_join_distinct(getattr(side, axis) for side in sides)}"
        if axis == "regularization" and sides[0].augmentation != NONE:
            text += f" with {_join_distinct(side.augmentation for side in sides)}"
    text += f" on {_join_distinct(list_phrases(group, 'network'))}"
    for other_axis in FixedFactors._fields[1:]:
        phrases = list_phrases(group, other_axis)
        if 0 < len(phrases) < len(list_phrases(related, other_axis)):
            text += f", {_join_distinct(phrases)}"
    if 1 < len(group) < len(related):
        text += f", in {len(group)} of {len(related)} comparisons"
    return text


def _join_distinct(phrases: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(phrases))


def _describe_outcome(analysis: StudyAnalysis, group: Sequence[ComparisonResult]) -> str:
    """Describe the outcome that all comparisons of `group` have."""
    is_ablation = _find_ablated_axis(group[0]) is not None
    match group[0].outcome:
        case Outcome.NON_SUPERIOR:
            bound = format_upper_bound(max(comparison.interval[1] for comparison in group))
            return f"adds at most {bound}" if is_ablation else f"the first adds at most {bound}"
        case Outcome.SUPERIOR if not is_ablation:
            return "the first is better"
        case Outcome.INFERIOR if not is_ablation:
            return "the second is better"
        case Outcome.EQUIVALENT:
            return f"{Outcome.EQUIVALENT} of {_format_margin(analysis)}"
        case outcome:
            return outcome.value


def _describe_measurements(group: Sequence[ComparisonResult]) -> str:
    """Describe the range of the differences of `group`, as a suffix for its finding."""
    if group[0].outcome == Outcome.AT_CHANCE:
        return ", since some of the models do not clearly beat guessing"
    estimates = [comparison.estimate for comparison in group if comparison.estimate]
    if not estimates:
        return " (no pair of seeds has finished)"
    means = sorted(estimate.mean for estimate in estimates)
    measured = " to ".join(dict.fromkeys(map(format_points, (means[0], means[-1]))))
    if single_seed_count := sum(estimate.seed_count < 2 for estimate in estimates):
        qualifier = "in part " if single_seed_count < len(estimates) else ""
        return f" (measured: {measured} points, {qualifier}with only one seed)"
    intervals = [comparison.interval for comparison in group if comparison.estimate]
    lows, highs = zip(*intervals, strict=True)
    bounds = f"{format_points(min(lows))} and {format_points(max(highs))}"
    return f" (measured: {measured} points, plausibly between {bounds})"
