"""Confidence intervals that treat seeds and test images as crossed random effects.

With n seeds and k pooled arms, each variance term has its own t quantile (Banerjee, 1961):

    half_width**2 = t(test degrees of freedom)**2 * test variance
                  + t((k - 1) * (n - 1))**2 * pooled seed variance / n
                  + t(n - 1)**2 * unpooled seed variance / n

docs/statistics.md gives the measured coverage.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from scipy import special

CONFIDENCE_LEVEL = 0.95
# A seed variance above this quantile of its predicted distribution is not pooled.
_PLAUSIBLE_QUANTILE = 0.9
# Of an arm's excess between its expected and its plausible variance, this fraction counts as
# measured by its own seeds alone. It trades width for coverage; see docs/statistics.md.
_UNPOOLED_FRACTION = 0.42
# E[max(Z, 0)] for a standard normal Z.
_MEAN_POSITIVE_PART = 1 / math.sqrt(2 * math.pi)


class ArmExcess(NamedTuple):
    """The single-seed variance of arms beyond what the other stable arms predict for them."""

    above_mean: float
    above_quantile: float  # the part of `above_mean` that is beyond the plausible quantile too

    @classmethod
    def from_variances(cls, observed: float, expected: float, seed_count: int) -> "ArmExcess":
        """Compare the sample variance `observed` of `seed_count` seeds with its prediction."""
        plausible = expected * _compute_plausible_ratio(seed_count)
        return cls(max(0.0, observed - expected), max(0.0, observed - plausible))


@dataclass(frozen=True)
class Estimate:
    """A score or a difference of scores, averaged over seeds, with its variance components.

    `test_variance` is that of the mean. The other variances are those of a single seed.
    """

    mean: float
    seed_count: int
    test_variance: float  # over samples of test images
    test_degrees_of_freedom: float
    interaction_variance: float = 0.0  # from seeds that misclassify different images
    pair_seed_variance: float = 0.0  # the sample variance of this estimate's seeds
    pooled_seed_variance: float = 0.0  # pooled over all stable arms
    leave_one_out_seed_variance: float = 0.0  # pooled without the less stable arm of the pair
    pooled_arm_count: int = 2
    arm_excess: ArmExcess | None = None  # None with too few seeds or stable arms to measure it
    min_value: float = -1.0  # -1 for a difference, 0 for a score

    @property
    def low(self) -> float:
        """The lower end of the 95% interval."""
        return self.compute_interval()[0]

    @property
    def high(self) -> float:
        """The upper end of the 95% interval."""
        return self.compute_interval()[1]

    @property
    def variance(self) -> float:
        """The total variance of `mean`."""
        return sum(variance for variance, _ in self._compute_variance_terms())

    def compute_half_width(self, level: float = CONFIDENCE_LEVEL) -> float:
        """Return sqrt(sum of t**2 * variance) over the variance terms, for a two-sided `level`."""
        probability = (1 + level) / 2
        return math.sqrt(
            sum(
                special.stdtrit(degrees_of_freedom, probability) ** 2 * variance
                for variance, degrees_of_freedom in self._compute_variance_terms()
                if variance > 0
            )
        )

    def compute_interval(self, level: float = CONFIDENCE_LEVEL) -> tuple[float, float]:
        """Return `mean` minus and plus the half-width, clipped to [`min_value`, 1]."""
        half_width = self.compute_half_width(level)
        return max(self.min_value, self.mean - half_width), min(1.0, self.mean + half_width)

    interval = compute_interval  # the name that is documented for the results of `api.compare`

    def negate(self) -> "Estimate":
        """Return the estimate of control minus treatment."""
        return replace(self, mean=-self.mean + 0.0)

    def replace_mean(self, mean: float) -> "Estimate":
        """Return an estimate with the same variances and another `mean`."""
        return replace(self, mean=mean)

    def project(self, *, seed_count: int, image_factor: float = 1.0) -> "Estimate":
        """Predict the estimate of a larger study that has the same mean and noise.

        Args:
            seed_count: The number of seeds of that study.
            image_factor: Its number of test images divided by the current number. The image and
                interaction variances are divided by it; the seeds' main effect is unchanged.
        """
        image_variance = max(0.0, self.test_variance - self.interaction_variance / self.seed_count)
        interaction = self.interaction_variance / image_factor
        seed_variance = interaction + max(0.0, self._seed_variance - self.interaction_variance)
        arm_excess = None
        if self.pooled_arm_count > 2 and seed_count > 2 and not self._is_unstable:
            # By chance alone, a sample variance exceeds its mean by about this much on average.
            relative_excess = _MEAN_POSITIVE_PART * math.sqrt(2 / (seed_count - 1))
            arm_excess = ArmExcess(relative_excess * seed_variance, 0.0)
        return replace(
            self,
            seed_count=seed_count,
            test_variance=image_variance / image_factor + interaction / seed_count,
            test_degrees_of_freedom=self.test_degrees_of_freedom * image_factor,
            interaction_variance=interaction,
            pair_seed_variance=seed_variance,
            pooled_seed_variance=seed_variance,
            leave_one_out_seed_variance=interaction if self._is_unstable else seed_variance,
            arm_excess=arm_excess,
        )

    @property
    def _max_stable_variance(self) -> float:
        """The largest `pair_seed_variance` that the other arms make plausible."""
        expected = max(self.interaction_variance, self.leave_one_out_seed_variance)
        return self._compute_plausible_variance(expected)

    @property
    def _is_unstable(self) -> bool:
        return self.pair_seed_variance > self._max_stable_variance

    @property
    def _seed_variance(self) -> float:
        if self._is_unstable:
            return max(self.pair_seed_variance, self.pooled_seed_variance)
        return self.pooled_seed_variance

    def _compute_plausible_variance(self, expected: float) -> float:
        if self.seed_count == self.pooled_arm_count == 2:  # one degree of freedom bounds nothing
            return 0.0
        return expected * _compute_plausible_ratio(self.seed_count)

    def _compute_variance_terms(self) -> list[tuple[float, float]]:
        """Return the (variance of the mean, degrees of freedom) terms of the module's formula.

        The test variance includes the interaction, so the seeds add only their excess over it.
        An excess that the interaction makes plausible has the test set's degrees of freedom.
        """
        if self.seed_count < 2:
            return [(self.test_variance, self.test_degrees_of_freedom)]
        interaction = self.interaction_variance
        pooled_degrees_of_freedom = (self.pooled_arm_count - 1) * (self.seed_count - 1)
        if self.arm_excess is None:
            unpooled = max(0.0, self.pair_seed_variance - self._max_stable_variance)
            shared = self._seed_variance - unpooled
            excess = max(0.0, self._seed_variance - interaction) - unpooled
        else:
            above_mean, above_quantile = self.arm_excess
            unpooled = above_quantile + _UNPOOLED_FRACTION * (above_mean - above_quantile)
            shared = min(self.pooled_seed_variance, self.leave_one_out_seed_variance)
            # `above_mean` replaces a pooled excess that is within one standard error of zero.
            standard_error = interaction * math.sqrt(2 / pooled_degrees_of_freedom)
            excess = max(0.0, shared - interaction - standard_error) + above_mean - unpooled
        pooled = max(0.0, shared - self._compute_plausible_variance(interaction))
        test_variance = self.test_variance + (excess - pooled) / self.seed_count
        return [
            (max(0.0, test_variance), self.test_degrees_of_freedom),
            (pooled / self.seed_count, pooled_degrees_of_freedom),
            (unpooled / self.seed_count, self.seed_count - 1),
        ]


def _compute_plausible_ratio(seed_count: int) -> float:
    """Return the `_PLAUSIBLE_QUANTILE` of sample variance / true variance ~ chi2(d) / d."""
    degrees_of_freedom = max(1, seed_count - 1)
    return float(special.chdtri(degrees_of_freedom, 1 - _PLAUSIBLE_QUANTILE) / degrees_of_freedom)
