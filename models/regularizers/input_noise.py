"""Noise on the inputs (section 7.4)."""

import tensorflow as tf

from augreg.models.networks.layers import Tap
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class InputNoise(Regularizer, stream_name="InputNoise"):
    """Adds Gaussian noise with std `strength` to pixels in [0, 1]. Does not clip."""

    def activations(self, tap: Tap, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        if tap.site != "input":
            return values
        return values + tf.cast(self.strength * draws.normal(tf.shape(values)), values.dtype)
