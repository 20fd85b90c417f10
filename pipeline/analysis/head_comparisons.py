"""Compares the heads of `grid.head`, and selects the comparisons of the recommended one."""

import math
from collections import defaultdict
from collections.abc import Sequence

from augreg.pipeline.analysis.comparisons import ComparisonResult, compare_pair
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.multiple_comparisons import compute_corrected_level


def compare_heads(analysis: StudyAnalysis, recommended: Configuration) -> list[ComparisonResult]:
    """Compare `recommended` with the best configuration of each other head.

    All other fixed factors are equal. The same scores selected the recommended head, so the level
    is corrected for every pair of heads, and not only for the returned ones.
    """
    scores_by_head: dict[str | None, dict[Configuration, float]] = defaultdict(dict)
    for configuration in analysis.rows:
        factors = configuration.factors
        is_rival = (
            factors != recommended.factors
            and factors._replace(head=recommended.factors.head) == recommended.factors
        )
        if is_rival and (estimate := analysis.estimate_score(configuration)):
            scores_by_head[factors.head][configuration] = estimate.mean
    if not scores_by_head:
        return []
    level = compute_corrected_level(math.comb(len(scores_by_head) + 1, 2), [])
    return [
        compare_pair(analysis, (recommended, max(scores, key=scores.__getitem__)), level)
        for scores in scores_by_head.values()
    ]


def partition_by_head(
    primary: Sequence[ComparisonResult], recommended: Configuration | None
) -> tuple[list[ComparisonResult], list[ComparisonResult]]:
    """Split `primary` into the comparisons that the verdict reports, and those of other heads.

    Both keep their level, which covers all of `primary`, since the scores selected the head. If the
    recommended head has no comparison, all are reported.
    """
    head = recommended.factors.head if recommended else None
    heads = [comparison.treatment.factors.head for comparison in primary]
    if not head or head not in heads:
        return list(primary), []
    pairs = list(zip(primary, heads, strict=True))
    return (
        [comparison for comparison, other in pairs if other in (head, None)],
        [comparison for comparison, other in pairs if other not in (head, None)],
    )
