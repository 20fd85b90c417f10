"""Reliability bins and the expected calibration error (Guo et al., 2017, section 2)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BIN_COUNT = 10


class CalibrationBin(NamedTuple):
    """The predictions whose confidence is in one interval."""

    confidence: float  # mean
    accuracy: float
    fraction: float  # of all predictions


class Calibration(NamedTuple):
    """The non-empty bins of a reliability diagram."""

    bins: list[CalibrationBin]

    @property
    def error(self) -> float:
        """ECE = sum over bins of fraction * |confidence - accuracy|, from 0 to 1."""
        return sum(item.fraction * abs(item.confidence - item.accuracy) for item in self.bins)


def compute_calibration(
    confidence: NDArray[np.floating[Any]], is_correct: NDArray[np.bool_]
) -> Calibration:
    """Group predictions into confidence bins of equal width.

    Args:
        confidence: The probability of each predicted class, of shape (predictions,).
        is_correct: Whether each predicted class is the label, of the same shape.
    """
    bin_indices = np.minimum(confidence * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    sums = (np.bincount(bin_indices, weights) for weights in (confidence, is_correct, None))
    return Calibration(
        [
            CalibrationBin(confidence_sum / count, correct_count / count, count / len(confidence))
            for confidence_sum, correct_count, count in zip(*sums, strict=True)
            if count
        ]
    )
