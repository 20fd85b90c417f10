"""Compares the features of a rebuilt backbone with the output of keras-hub's own model."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor

from augreg.schemas.errors import InputError

# Bounds on the relative L2 error. The first leaves room for TensorFloat-32's rounding.
_FLOAT32_TOLERANCE = 5e-3
_HALF_PRECISION_TOLERANCE = 0.1


def verify_output(
    inputs: KerasTensor,
    output: KerasTensor,
    compute_reference: Callable[[tf.Tensor], tf.Tensor],
    source: str,
) -> None:
    """Check on one random example that the graph from `inputs` to `output` matches a reference.

    Raises:
        InputError: The shapes differ, or the relative error exceeds the tolerance.
    """
    values = np.random.default_rng(0).normal(size=(1, *inputs.shape[1:]))
    example = keras.ops.cast(values.astype(np.float32), inputs.dtype)
    actual = np.asarray(keras.Model(inputs, output)(example, training=False), np.float64)
    expected = np.asarray(compute_reference(example), np.float64)
    tolerance = _FLOAT32_TOLERANCE if output.dtype == "float32" else _HALF_PRECISION_TOLERANCE
    relative_error = np.inf
    if actual.shape == expected.shape:
        relative_error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    if not relative_error <= tolerance:  # also for NaN
        raise InputError(
            f"{source}: augreg's features differ from the model's own output, with a relative "
            f"error of {relative_error:.2g} (tolerance: {tolerance:g}). Use another network."
        )
