"""The numerical rule that selects a candidate, and the score to expect of the selected one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augreg.pipeline.statistics.jackknife import Floats, Integers, Scorer, SeedScore

_BOOTSTRAP_SAMPLE_COUNT = 1000
# A loss that equals the margin but for floating-point rounding is within the margin.
_ROUNDING_TOLERANCE = 1e-12


class Selection(NamedTuple):
    """Indices into the candidates, and a score from 0 to 1."""

    selected_index: int
    leader_index: int  # the candidate with the highest mean score
    expected_score: float  # of the selected candidate on new images


def select_candidate(
    scorer: Scorer,
    seed_scores: Sequence[Sequence[SeedScore]],
    *,
    complexity: Integers,
    is_beaten: NDArray[np.bool_],
    margin: float,
) -> Selection:
    """Select the simplest candidate whose mean score is within `margin` of the highest.

    No variance enters the selection, so an unstable candidate gains nothing from its noise. The
    expected score is the bootstrap bias correction of Tsamardinos et al. (2018) in its normal
    limit: the mean over simulated errors z of (means - z)[select(means + z)]. It is at least the
    mean of all candidates, which is an unbiased estimate for a random choice.

    Args:
        scorer: The scorer that produced `seed_scores`.
        seed_scores: The finished seeds of each candidate. Their numbers may differ.
        complexity: The rank of each candidate; lower is simpler. The score breaks ties.
        is_beaten: Whether each candidate lost a conclusive comparison, in which case it cannot
            replace the leader.
        margin: The largest loss to accept for a simpler candidate, from 0 to 1.
    """

    def select_indices(scores: Floats) -> Integers:
        """Apply the rule along the last axis of `scores`."""
        losses = scores.max(-1, keepdims=True) - scores
        is_eligible = (losses == 0) | ((losses <= margin + _ROUNDING_TOLERANCE) & ~is_beaten)
        ranks = np.where(is_eligible, complexity, np.inf)
        is_simplest = ranks == ranks.min(-1, keepdims=True)
        return np.asarray(np.where(is_simplest, losses, np.inf).argmin(-1))

    means = np.array([np.mean([seed.score for seed in seeds]) for seeds in seed_scores])
    selected_index = int(select_indices(means))
    noise = _sample_noise(scorer, seed_scores, selected_index)
    indices = select_indices(means + noise)
    corrected_score = np.take_along_axis(means - noise, indices[:, None], 1).mean()
    expected_score = float(min(max(corrected_score, means.mean()), means[selected_index]))
    return Selection(selected_index, int(means.argmax()), expected_score)


def _sample_noise(
    scorer: Scorer, seed_scores: Sequence[Sequence[SeedScore]], selected_index: int
) -> Floats:
    """Return antithetic samples of the error of the mean scores, of shape (samples, candidates).

    All candidates get the training noise of the selected one. The instability of a rival says
    nothing about how much of the selected candidate's score is chance.
    """
    influence = np.array([np.mean([seed.influence for seed in seeds], 0) for seeds in seed_scores])
    selected_seeds = seed_scores[selected_index]
    seed_variance = 0.0
    if len(selected_seeds) > 1:
        interaction = np.var([seed.influence for seed in selected_seeds], 0, ddof=1).sum()
        sample_variance = np.var([seed.score for seed in selected_seeds], ddof=1)
        seed_variance = max(0.0, float(sample_variance - interaction)) / len(selected_seeds)
    independent_variance = seed_variance + scorer.variance_floor / 2
    covariance = influence @ influence.T + independent_variance * np.eye(len(seed_scores))
    noise = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(seed_scores)), covariance, _BOOTSTRAP_SAMPLE_COUNT, method="eigh"
    )
    return np.concatenate([noise, -noise])
