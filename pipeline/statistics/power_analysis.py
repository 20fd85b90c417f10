"""The minimum detectable difference of a study, before any training."""

from collections.abc import Sequence

from augreg.pipeline.statistics.confidence_intervals import Estimate

# Variances of a difference between two arms, in units of error_rate * (1 - error_rate). They were
# measured on 140 trainings on CIFAR-10; see docs/statistics.md.
_IMAGE_VARIANCE, _INTERACTION_VARIANCE, _SEED_VARIANCE = 0.12, 1.0, 3e-4
_ERROR_RATES = (0.05, 0.5)
# (z(0.975) + z(0.8)) / z(0.975): a 95% interval detects this many half-widths with 80% power.
_POWER_FACTOR = (1.96 + 0.84) / 1.96


def compute_detectable_differences(
    tested_counts: Sequence[int], metric: str, seed_count: int
) -> list[float]:
    """Return the differences that one comparison detects with 80% power (Cohen, 1988).

    The effective number of images is their sum for accuracy, and k**2 / sum(1 / count) for a mean
    over k classes.

    Args:
        tested_counts: For each class, the number of images that each seed is tested on.
        metric: The study's metric.
        seed_count: The number of seeds.

    Returns:
        The differences from 0 to 1, at error rates of 5% and 50%.
    """
    counts = [count for count in tested_counts if count]
    effective_size = float(sum(counts))
    if metric != "accuracy":
        effective_size = len(counts) ** 2 / sum(1 / count for count in counts)
    differences = []
    for error_rate in _ERROR_RATES:
        scale = error_rate * (1 - error_rate)
        image_variance = scale * _IMAGE_VARIANCE / effective_size
        interaction = scale * _INTERACTION_VARIANCE / effective_size
        seed_variance = interaction + scale * _SEED_VARIANCE
        estimate = Estimate(
            mean=0,
            seed_count=seed_count,
            test_variance=image_variance + interaction / seed_count + 2 / effective_size**2,
            test_degrees_of_freedom=max(1, effective_size - 1),
            interaction_variance=interaction,
            pair_seed_variance=seed_variance,
            pooled_seed_variance=seed_variance,
            leave_one_out_seed_variance=seed_variance,
            pooled_arm_count=4,
        ).project(seed_count=seed_count)
        differences.append(min(1.0, _POWER_FACTOR * estimate.compute_half_width()))
    return differences
