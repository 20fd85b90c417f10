"""Fits the kernel head: least squares on a Gaussian kernel with a bounded number of centers.

This is the Nystroem method (Rudi, Camoriano and Rosasco, 2015). Its time is linear in the number of
images, and it is exact kernel ridge regression if every example is a center.
"""

import numpy as np
from scipy import linalg

from augreg.models.heads.forward import compute_kernel
from augreg.models.heads.problem import Problem, Solution

MAX_CENTER_COUNT = 2048
# The target of the true class. It makes the outputs usable as logits without calibration.
TARGET_LOGIT = 8.0
_CHUNK_SIZE = 2048
# Bounds the coefficients of duplicate centers, which would amplify float32 rounding errors.
_JITTER = 1e-9


class KernelSolver:
    """A `Solver` that computes the normal equations once, for all strengths."""

    def __init__(self, problem: Problem) -> None:
        sample_weights, (image_count, view_count, _) = (
            problem.sample_weights,
            problem.inputs.shape,
        )
        center_indices = np.random.default_rng(problem.seed).choice(
            image_count, min(image_count, MAX_CENTER_COUNT), replace=False, p=sample_weights
        )
        centers = problem.inputs[center_indices, 0]
        self._centers = np.ascontiguousarray(centers.T)
        self._center_kernel = compute_kernel(centers, centers.T)

        inputs = problem.inputs.reshape(image_count * view_count, -1)
        roots = np.sqrt(np.repeat(sample_weights / view_count, view_count))[:, None]
        targets = TARGET_LOGIT * np.eye(problem.class_count)[np.repeat(problem.labels, view_count)]
        self._target_mean = (roots**2 * targets).sum(0)
        targets = roots * (targets - self._target_mean)
        # The normal equations square the condition number, so they need float64. BLAS updates
        # the lower triangle in place.
        covariance = np.zeros((len(centers), len(centers)), order="F")
        self._mean = np.zeros(len(centers))
        self._cross_covariance = np.zeros((len(centers), problem.class_count))
        for start in range(0, len(inputs), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            activations = roots[rows] * compute_kernel(inputs[rows], self._centers)
            linalg.blas.dsyrk(1.0, activations.T, 1.0, covariance, lower=True, overwrite_c=True)
            self._mean += roots[rows, 0] @ activations
            self._cross_covariance += activations.T @ targets[rows]
        self._covariance = linalg.blas.dsyr(
            -1.0, self._mean, lower=True, a=covariance, overwrite_a=True
        )

    @property
    def byte_count(self) -> int:
        """The memory that its large arrays take."""
        return int(self._centers.nbytes + self._center_kernel.nbytes + self._covariance.nbytes)

    def solve(self, *, decay: float = 0.0, dropout: float = 0.0) -> Solution:
        """Solve in closed form. `decay` is the ridge, which penalizes the function's RKHS norm.

        The expected squared loss under dropout adds dropout / (1 - dropout) times each
        activation's variance to the diagonal (Srivastava et al., 2014, section 9.1).
        """
        matrix = np.multiply(self._center_kernel.T, decay, dtype=np.float64)
        matrix += self._covariance
        # The ridge's float32 kernel is positive definite only up to its rounding errors.
        jitter = _JITTER + 1e-5 * decay
        matrix[np.diag_indices_from(matrix)] += (
            dropout / (1 - dropout) * self._covariance.diagonal() + jitter
        )
        factor = linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
        coefficients = linalg.cho_solve(factor, self._cross_covariance, check_finite=False)
        layers = self._centers, self._mean, coefficients, self._target_mean
        return Solution([layer.astype(np.float32) for layer in layers], [])
