"""Temperature scaling of class probabilities (Guo et al., 2017, section 4.2), in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.02, 50.0
# Larger inputs are subsampled, since one parameter needs few rows.
_MAX_ENTRY_COUNT = 1_000_000
_MIN_ROW_COUNT = 2_000

Probabilities = NDArray[np.floating[Any]]


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    """Return `softmax(log(probabilities) / temperature)` over the last axis."""
    return np.asarray(special.softmax(_compute_logits(probabilities) / temperature, axis=-1))


def fit_temperature(
    probabilities: Probabilities, labels: NDArray[np.integer[Any]], group_count: int
) -> float:
    """Return the temperature that minimizes the cross-entropy of held-out predictions.

    As in Platt (1999), each target is (n + 1) / (n + 2) on the label, for n = `group_count`. The
    remainder is on the most probable other class. Without that, predictions with no mistake would
    have their optimum at a temperature of zero.

    Args:
        probabilities: Of shape (predictions, classes). An image may occur once for each seed.
        labels: The class id of each prediction.
        group_count: The number of independent images or groups behind the predictions.
    """
    row_count = max(_MIN_ROW_COUNT, _MAX_ENTRY_COUNT // probabilities.shape[1])
    rows = np.random.default_rng(0).permutation(len(labels))[:row_count]
    logits = _compute_logits(probabilities[rows])
    is_label = np.arange(logits.shape[1]) == labels[rows, None]
    smoothing = 1 / (group_count + 2)
    other_logits = np.where(is_label, -np.inf, logits).max(1)
    target_logit = np.mean((1 - smoothing) * logits[is_label] + smoothing * other_logits)

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(special.logsumexp(scale * logits, axis=1).mean() - scale * target_logit)

    # The loss is convex in 1 / temperature, so it has one minimum.
    bounds = np.log([MIN_TEMPERATURE, MAX_TEMPERATURE])
    result = optimize.minimize_scalar(
        compute_loss, bounds=tuple(bounds), method="bounded", options={"xatol": 1e-4}
    )
    return float(np.exp(result.x))


def _compute_logits(probabilities: Probabilities) -> NDArray[np.float64]:
    """Return log(probabilities), where a float32 that underflowed counts as the smallest normal."""
    return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
