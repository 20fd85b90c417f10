"""Fits a scale and per-class offsets to a head's logits on held-out images."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from augreg.models.heads.problem import compute_sample_weights
from augreg.models.heads.projection import Floats, Integers

_LOG_SCALE_BOUNDS = -7.0, 7.0
_OFFSET_PRIOR_VARIANCE = 4.0


class Calibration(NamedTuple):
    """The map `scale * logits + offsets`, and the held-out cross-entropy that it achieves."""

    scale: float
    offsets: np.ndarray
    loss: float


def fit_calibration(logits: Floats, labels: Integers, *, is_balanced: bool) -> Calibration:
    """Minimize the cross-entropy of held-out `logits` (N, classes).

    A flexible head fits a rare class's training images whatever their weight, and still predicts
    that class too seldom on new images. The offsets correct that. A class without a held-out
    image keeps the offset 0.

    Args:
        logits: The predictions of heads that did not train on these images' groups.
        labels: The class ids (N,).
        is_balanced: Whether every class has the same total weight.
    """
    image_count, class_count = logits.shape
    weights = compute_sample_weights(labels, is_balanced=is_balanced)[:, None]
    # Smoothed targets keep the scale finite if no held-out image is misclassified (Platt, 1999).
    smoothing = 1 / (image_count + 2)
    targets = (1 - smoothing) * np.eye(class_count)[labels] + smoothing / class_count
    prior_precision = 1 / (_OFFSET_PRIOR_VARIANCE * image_count)
    centered = (logits - logits.mean(1, keepdims=True)).astype(np.float64)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, offsets = np.exp(parameters[0]) * centered, parameters[1:]
        log_probabilities = special.log_softmax(scaled + offsets, 1)
        errors = weights * (np.exp(log_probabilities) - targets)
        loss = (
            prior_precision * offsets @ offsets / 2 - (weights * targets * log_probabilities).sum()
        )
        return loss, np.append((errors * scaled).sum(), errors.sum(0) + prior_precision * offsets)

    counts = np.bincount(labels, minlength=class_count)
    bounds = [_LOG_SCALE_BOUNDS, *((None, None) if count else (0, 0) for count in counts)]
    initial = np.append(-np.log(centered.std() + 1e-3), np.zeros(class_count))
    result = optimize.minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds)
    return Calibration(float(np.exp(result.x[0])), result.x[1:], float(result.fun))
