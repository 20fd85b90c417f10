"""The forward computation of each head, for training, scoring and export.

`ops` is `numpy` or `keras.ops`, and arrays are of that library's type.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from augreg.schemas.records.training_config import Head

Array = Any

# For unit vectors, exp(g * (x . y - 1)) is the Gaussian kernel exp(-g * |x - y|^2 / 2).
KERNEL_GAMMA = 0.6


def normalize_features(features: Array, mean: Array, scale: Array, ops: Any = np) -> Array:
    """Standardize `features` (..., D), and scale each row to length 1."""
    standardized = (features - mean) * scale
    squared_norms = ops.sum(standardized * standardized, axis=-1, keepdims=True)
    return standardized / ops.sqrt(squared_norms + 1e-12)


def compute_kernel(inputs: Array, centers: Array, ops: Any = np) -> Array:
    """Return the Gaussian kernel (N, M) of `inputs` (N, R) and `centers` (R, M)."""
    return ops.exp(KERNEL_GAMMA * (ops.matmul(inputs, centers) - 1.0))


def compute_activations(head: Head, layers: Sequence[Array], inputs: Array, ops: Any = np) -> Array:
    """Return the inputs of the output layer, on which dropout acts.

    Args:
        head: The kind of head.
        layers: Its weights. The last two are the output layer's kernel and bias.
        inputs: Normalized features (N, R).
        ops: The array library.
    """
    if head == "mlp":
        return ops.maximum(ops.matmul(inputs, layers[0]) + layers[1], 0.0)
    if head == "kernel":
        return compute_kernel(inputs, layers[0], ops) - layers[1]
    return inputs


def apply_output_layer(layers: Sequence[Array], activations: Array, ops: Any = np) -> Array:
    """Return the logits (N, classes) for the result of `compute_activations`."""
    return ops.matmul(activations, layers[-2]) + layers[-1]


def apply_layers(head: Head, layers: Sequence[Array], inputs: Array, ops: Any = np) -> Array:
    """Return the logits (N, classes) for normalized features (N, R)."""
    return apply_output_layer(layers, compute_activations(head, layers, inputs, ops), ops)


def compute_logits(head: Head, weights: Sequence[Array], features: Array, ops: Any = np) -> Array:
    """Return the logits (N, classes) of a head's stored `weights` for backbone features (N, D)."""
    mean, scale, *layers = weights
    inputs = normalize_features(features, mean, scale, ops)
    if head == "kernel":  # the other heads' first kernel includes the projection
        inputs = ops.matmul(inputs, layers.pop(0))
    return apply_layers(head, layers, inputs, ops)
