"""Double backpropagation (section 7.14)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


class DoubleBackprop(Regularizer):
    """Penalizes the squared norm of the loss's gradient with respect to each image."""

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        squares = tf.square(step.input_gradient(step.losses))
        return self.strength * tf.reduce_mean(tf.reduce_sum(squares, [1, 2, 3]))
