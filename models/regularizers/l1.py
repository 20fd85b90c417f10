"""The L1 penalty (section 7.1.2)."""

from collections.abc import Sequence

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer


class L1(Regularizer):
    """Adds `strength * sum(|w|)` over all kernels to the loss."""

    # The gradient's magnitude is constant, so a timescale matches decay's at a weight of 0.05.
    timescale_factor = 0.05
    has_variable_strength = True

    def weight_penalty(self, kernels: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.strength * tf.add_n([tf.reduce_sum(tf.abs(kernel)) for kernel in kernels])
