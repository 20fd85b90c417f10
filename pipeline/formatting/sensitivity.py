"""Describes the smallest difference that a planned study can detect."""

from collections.abc import Sequence

from augreg.pipeline.statistics.power_analysis import compute_detectable_differences


def describe_sensitivity(tested_counts: Sequence[int], metric: str, seed_count: int) -> str:
    """Return a sentence with the results of `compute_detectable_differences`."""
    if seed_count < 2:
        return "With one seed, no comparison can be settled. Three is a good start."
    at_low_error, at_high_error = (
        f"{100 * difference:.{0 if difference >= 0.1 else 1}f}"
        for difference in compute_detectable_differences(tested_counts, metric, seed_count)
    )
    return (
        f"With {seed_count} seeds and {sum(tested_counts):,} tested images, this study can detect "
        f"a difference of about {at_low_error} points if the models are 95% right, or "
        f"{at_high_error} if half right."
    )
