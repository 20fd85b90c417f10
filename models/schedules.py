"""The built-in learning rate schedules.

Each maps `progress`, the completed fraction of the run, to a factor on the learning rate.
"""

import math
from collections.abc import Sequence


def compute_step_factor(progress: float, *, drops: Sequence[float], factor: float) -> float:
    """Return `factor` to the power of the number of `drops` that `progress` has passed."""
    return factor ** sum(progress > drop for drop in drops)


def compute_cosine_factor(progress: float, *, warmup: float) -> float:
    """Return a linear warm-up until `warmup`, then cosine decay (Loshchilov and Hutter, 2017)."""
    if progress < warmup:
        return progress / warmup
    return (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2


def compute_one_cycle_factor(progress: float, *, rise: float) -> float:
    """Return a factor that rises linearly to 1 at `rise`, then falls linearly to 0."""
    return min(progress / rise, (1 - progress) / (1 - rise))
