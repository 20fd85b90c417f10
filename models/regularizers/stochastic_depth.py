"""Stochastic depth (Huang et al., 2016), a relative of dropout."""

import tensorflow as tf

from augreg.models.networks.layers import Tap
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class StochasticDepth(Regularizer, stream_name="StochasticDepth"):
    """Skips residual branches per image, at a rate that rises to `strength` in the last block."""

    def activations(self, tap: Tap, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        if tap.site != "branch":
            return values
        return tf.nn.experimental.stateless_dropout(
            values,
            self.strength * tap.depth,
            draws.seed(),
            noise_shape=[tf.shape(values)[0], *[1] * (len(values.shape) - 1)],
        )
