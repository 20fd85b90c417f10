"""Estimates the test, seed and interaction covariances of arms that share seeds and test images.

For arm a with scores s[a, i] and jackknife influences u[a, i, g] over n seeds i and groups g, and
with a dot for the mean over seeds:

    test[a, b]        = sum over g of u[a, ., g] * u[b, ., g]
    seed[a, b]        = sum over i of (s[a, i] - s[a, .]) * (s[b, i] - s[b, .]) / (n - 1)
    interaction[a, b] = sum over i and g of
                        (u[a, i, g] - u[a, ., g]) * (u[b, i, g] - u[b, ., g]) / (n - 1)

These are the moment estimators of a two-way crossed random effects model (Searle, Casella and
McCulloch, 1992, chapter 4).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from augreg.pipeline.statistics.confidence_intervals import ArmExcess, Estimate
from augreg.pipeline.statistics.jackknife import Floats, Scorer, SeedScore

# An arm is not pooled if its seed variance exceeds this quantile of an F test against the others.
_OUTLIER_QUANTILE = 0.99


class VarianceComponents:
    """The covariances of several arms, with the seed variance pooled over the stable ones.

    Args:
        scorer: The scorer that produced `seed_scores`.
        seed_scores: For each arm, the scores of the same seeds in the same order.
    """

    def __init__(self, scorer: Scorer, seed_scores: Sequence[Sequence[SeedScore]]) -> None:
        self._scorer = scorer
        scores = np.array([[seed.score for seed in arm] for arm in seed_scores])
        influence = np.array([[seed.influence for seed in arm] for arm in seed_scores])
        arm_count, self.seed_count = scores.shape
        self.means: Floats = scores.mean(1)
        self._degrees_of_freedom = max(1, self.seed_count - 1)
        mean_influence = influence.mean(1)
        seed_residuals = scores - self.means[:, None]
        residuals = (influence - mean_influence[:, None]).reshape(arm_count, -1)
        # Covariance matrices of shape (arms, arms).
        self._test = mean_influence @ mean_influence.T
        self._seed = seed_residuals @ seed_residuals.T / self._degrees_of_freedom
        self._interaction = residuals @ residuals.T / self._degrees_of_freedom

        self._stable_arms = stable = self._find_stable_arms()
        excess_covariance = (self._seed - self._interaction)[np.ix_(stable, stable)]
        self._pooled_excess, leave_one_out = _pool_difference_variances(excess_covariance)
        self._leave_one_out_excess = np.full(arm_count, self._pooled_excess)
        self._leave_one_out_excess[stable] = leave_one_out

    def estimate_score(self, arm: int) -> Estimate:
        """Estimate the mean score of the arm with index `arm`.

        Nothing is pooled, because the seed effect that all arms share cancels only in differences.
        """
        seed_variance = float(self._seed[arm, arm])
        interaction = float(self._interaction[arm, arm])
        arm_excess = None
        if self.seed_count > 2:
            arm_excess = ArmExcess.from_variances(seed_variance, interaction, self.seed_count)
        return Estimate(
            mean=float(self.means[arm]),
            seed_count=self.seed_count,
            test_variance=float(self._test[arm, arm]) + self._scorer.variance_floor,
            test_degrees_of_freedom=self._scorer.degrees_of_freedom,
            interaction_variance=interaction,
            pair_seed_variance=seed_variance,
            pooled_seed_variance=seed_variance,
            arm_excess=arm_excess,
            min_value=0.0,
        )

    def estimate_difference(self, treatment: int, control: int) -> Estimate:
        """Estimate the mean score of the arm `treatment` minus that of the arm `control`."""

        def compute_variance(covariance: Floats) -> float:
            """Return Var(t - c) = Var(t) + Var(c) - 2 Cov(t, c)."""
            variance_sum = covariance[treatment, treatment] + covariance[control, control]
            return max(0.0, float(variance_sum - 2 * covariance[treatment, control]))

        interaction = compute_variance(self._interaction)
        leave_one_out_excess = float(self._leave_one_out_excess[[treatment, control]].min())
        arm_excess = None
        if len(self._stable_arms) > 2 and self.seed_count > 2:
            first, second = map(self._compute_arm_excess, (treatment, control))
            arm_excess = ArmExcess(
                first.above_mean + second.above_mean, first.above_quantile + second.above_quantile
            )
        return Estimate(
            mean=float(self.means[treatment] - self.means[control]),
            seed_count=self.seed_count,
            test_variance=compute_variance(self._test) + self._scorer.variance_floor,
            test_degrees_of_freedom=self._scorer.degrees_of_freedom,
            interaction_variance=interaction,
            pair_seed_variance=compute_variance(self._seed),
            pooled_seed_variance=interaction + self._pooled_excess,
            leave_one_out_seed_variance=interaction + leave_one_out_excess,
            pooled_arm_count=max(2, len(self._stable_arms)),
            arm_excess=arm_excess,
        )

    def compute_covariance(self) -> Floats:
        """Return the (arms, arms) covariance matrix of the mean scores.

        The shared seed effect is omitted, so use it only for differences.
        """
        excess = np.maximum(self._pooled_excess, np.diag(self._seed - self._interaction))
        independent_variance = excess / self.seed_count + self._scorer.variance_floor
        return np.asarray(self._test + np.diag(independent_variance) / 2)

    def _compute_arm_excess(self, arm: int) -> ArmExcess:
        """Compare the seed variance of `arm` with what the other stable arms predict.

        The variance of one arm has about half the noise of the variance of a difference, so it
        shows an unstable arm sooner. The seed effect that all arms share is removed first, by the
        best linear prediction from the mean of the other arms.
        """
        reference = [index for index in self._stable_arms if index != arm]
        count, covariance = len(reference), self._seed[np.ix_(reference, reference)]
        shared_variance = (covariance.sum() - covariance.trace()) / (count * (count - 1))
        slope = min(1.0, shared_variance / covariance.mean()) if shared_variance > 0 else 0.0
        weights = np.zeros(len(self.means))
        weights[reference], weights[arm] = -slope / count, 1
        observed = float(weights @ self._seed @ weights)
        expected = float(weights @ self._interaction @ weights)
        expected += float(self._leave_one_out_excess[arm] * (weights @ weights) / 2)
        return ArmExcess.from_variances(observed, expected, self.seed_count)

    def _find_stable_arms(self) -> list[int]:
        """Return the arm indices that remain after removing variance outliers one at a time."""
        stable, degrees_of_freedom = list(range(len(self.means))), self._degrees_of_freedom
        while (count := len(stable)) > 2:
            block = np.ix_(stable, stable)
            pooled, leave_one_out = _pool_difference_variances(self._seed[block])
            _, interaction = _pool_difference_variances(self._interaction[block])
            outlier = int(leave_one_out.argmin())
            expected = max(leave_one_out[outlier], interaction[outlier])
            observed = (count - 1) * pooled - (count - 2) * leave_one_out[outlier]
            max_ratio = special.fdtri(
                degrees_of_freedom, (count - 2) * degrees_of_freedom, _OUTLIER_QUANTILE
            )
            if observed <= expected * max_ratio:
                break
            del stable[outlier]
        return stable


def _pool_difference_variances(covariance: Floats) -> tuple[float, Floats]:
    """Return the mean of Var(a - b) over all pairs of arms, and that mean without each arm.

    The second value is all zeros for fewer than three arms.
    """
    count, variances = len(covariance), np.diag(covariance)
    sums = (variances[:, None] + variances - 2 * covariance).sum(1)
    leave_one_out = (sums.sum() - 2 * sums) / max(1, (count - 1) * (count - 2))
    pooled = sums.sum() / max(1, count * (count - 1))
    return max(0.0, float(pooled)), np.maximum(leave_one_out, 0.0) * (count > 2)
