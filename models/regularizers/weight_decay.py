"""Weight decay (section 7.1.1)."""

from collections.abc import Sequence

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer


class WeightDecay(Regularizer):
    """Adds `strength * sum(w**2) / 2` over all kernels to the loss."""

    has_variable_strength = True

    def weight_penalty(self, kernels: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.strength * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
