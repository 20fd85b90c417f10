"""The confidence level at which several intervals with correlated errors hold simultaneously."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from augreg.pipeline.statistics.confidence_intervals import CONFIDENCE_LEVEL
from augreg.pipeline.statistics.jackknife import Floats

_ITERATION_COUNT = 40
_MAX_CORRELATION = 1 - 1e-12


def compute_difference_correlations(covariance: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
    """Return the (pairs, pairs) correlation matrix of differences between arms.

    Args:
        covariance: The (arms, arms) covariance matrix of the mean scores.
        pairs: The (treatment, control) indices of each difference.
    """
    treatments, controls = np.transpose(pairs)
    cross_covariance = covariance[treatments] - covariance[controls]
    difference_covariance = cross_covariance[:, treatments] - cross_covariance[:, controls]
    stds = np.sqrt(np.diag(difference_covariance))
    return np.asarray(difference_covariance / np.outer(stds, stds))


def compute_maximum_spanning_tree(weights: Floats) -> list[float]:
    """Return the edge weights of the maximum spanning tree of a symmetric matrix (Prim, 1957)."""
    is_unvisited, best_weights, edge_weights = np.arange(len(weights)) > 0, weights[0], []
    while is_unvisited.any():
        vertex = int(np.where(is_unvisited, best_weights, -np.inf).argmax())
        edge_weights.append(float(best_weights[vertex]))
        is_unvisited[vertex] = False
        best_weights = np.maximum(best_weights, weights[vertex])
    return edge_weights


def compute_corrected_level(
    interval_count: int, edge_correlations: Sequence[float], *, sides: int = 2
) -> float:
    """Return the two-sided level of each interval for a family-wise error rate of 5%.

    This solves the bound of Hunter (1976) and Worsley (1982) for normal errors:

        P(any miss) <= sum over i of P(miss i) - sum over edges (i, j) of P(miss i and miss j)

    Args:
        interval_count: The number of intervals.
        edge_correlations: The correlations along the edges of a forest over the intervals. With
            none, the result is Bonferroni's level.
        sides: 2, or 1 if only a miss of the upper end counts.
    """
    correlations = np.clip(edge_correlations, -_MAX_CORRELATION, _MAX_CORRELATION)
    slopes = np.sqrt((1 - correlations) / (1 + correlations))
    slopes = np.concatenate([slopes, 1 / slopes]) if sides == 2 else slopes
    family_tail = (1 - CONFIDENCE_LEVEL) / sides
    tail = family_tail / interval_count
    # The iteration rises from Bonferroni's tail towards the solution, so stopping early is safe.
    for _ in range(_ITERATION_COUNT):
        # P(Z_i > z and Z_j > z) = P(Z > z) - 2 T(z, slope), with the T function of Owen (1956).
        joint_tail = np.sum(tail - 2 * special.owens_t(-special.ndtri(tail), slopes))
        tail = (family_tail + joint_tail) / interval_count
    return float(1 - 2 * tail)
