"""Noise on the hidden units (section 7.4)."""

import tensorflow as tf

from augreg.models.networks.layers import Tap
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class HiddenNoise(Regularizer, stream_name="HiddenNoise"):
    """Multiplies each hidden activation by Gaussian noise with mean 1 and std `strength`.

    A network could cancel additive noise by scaling up its activations (section 7.12).
    """

    def activations(self, tap: Tap, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        if tap.site != "hidden":
            return values
        return values * tf.cast(1 + self.strength * draws.normal(tf.shape(values)), values.dtype)
