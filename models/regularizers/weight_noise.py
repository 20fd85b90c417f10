"""Noise on the weights (section 7.5)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class WeightNoise(Regularizer, stream_name="WeightNoise"):
    """Adds Gaussian noise whose std is `strength` times the kernel's root mean square."""

    def kernel(self, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        kernel_rms = tf.stop_gradient(tf.sqrt(tf.reduce_mean(tf.square(values))))
        return values + self.strength * kernel_rms * draws.normal(values.shape)
