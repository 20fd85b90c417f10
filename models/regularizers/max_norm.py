"""A norm constraint (section 7.2)."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from augreg.models.regularizers.base import Regularizer


class MaxNorm(Regularizer):
    """Keeps the norm of each unit's incoming weights at or below `1 / strength`."""

    def constrain(self, kernels: Sequence[keras.Variable]) -> None:
        for kernel in kernels:
            input_axes = list(range(len(kernel.shape) - 1))
            norms = tf.sqrt(tf.reduce_sum(tf.square(kernel), input_axes))
            kernel.assign(kernel / tf.maximum(1.0, norms * self.strength))
