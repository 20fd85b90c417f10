"""The cross-validated learning curve of a kernel ridge classifier on fixed features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from augreg.pipeline.statistics.jackknife import Integers

_RIDGE = 0.3  # relative to the kernel's diagonal, which is 1
# A doubling of the data seldom removes more of the errors, so a steeper curve is mostly noise.
_MAX_ERROR_REDUCTION = 0.5

Matrix = NDArray[np.float32]


def compute_rbf_kernel(features: NDArray[np.floating[Any]]) -> Matrix:
    """Return exp(-d / mean(d)) for the squared distances d of standardized `features` (N, D)."""
    centered = features.astype(np.float32) - features.mean(0, dtype=np.float32)
    standardized = centered / np.maximum(centered.std(0), 1e-6)
    gram = standardized @ standardized.T
    distances = np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0)
    return np.asarray(np.exp(-distances / max(distances.mean(), 1e-6)), np.float32)


def predict_kernel_ridge(
    kernel: Matrix, labels: Integers, train: Integers, test: Integers, *, is_balanced: bool
) -> Integers:
    """Fit one-hot labels at the indices `train`, and return the predicted class ids at `test`.

    The coefficients are (K + ridge / w)^-1 Y, where the weights w have a mean of 1. They are
    inversely proportional to the class sizes if `is_balanced`, and equal otherwise.
    """
    classes, class_indices, counts = np.unique(
        labels[train], return_inverse=True, return_counts=True
    )
    inverse_weights = counts[class_indices] * len(classes) / len(train) if is_balanced else 1.0
    system = kernel[np.ix_(train, train)]
    system[np.diag_indices(len(train))] += _RIDGE * inverse_weights
    targets = np.eye(len(classes), dtype=np.float32)[class_indices]
    coefficients = linalg.cho_solve(linalg.cho_factor(system, overwrite_a=True), targets)
    return np.asarray(classes[(kernel[np.ix_(test, train)] @ coefficients).argmax(1)])


def estimate_error_reduction(image_counts: Sequence[int], scores: Sequence[float]) -> float:
    """Return the fraction of the errors that one doubling of the training images removes.

    It assumes a power law, error = a * images**-b (Hestness et al., 2017), through the first and
    the last point. The result is 1 - 2**-b, clipped to [0, 0.5].
    """
    first_error, last_error = 1 - scores[0], 1 - scores[-1]
    if last_error >= first_error or image_counts[-1] <= image_counts[0]:
        return 0.0
    doubling_count = np.log2(image_counts[-1] / image_counts[0])
    return float(min(_MAX_ERROR_REDUCTION, 1 - (last_error / first_error) ** (1 / doubling_count)))
