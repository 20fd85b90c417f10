"""Sparse representations (section 7.10)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


class SparseActivations(Regularizer):
    """Penalizes the mean absolute hidden activation, averaged over layers."""

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        layers = [tf.cast(values, tf.float32) for values in step.result.activations["hidden"]]
        return self.strength * tf.reduce_mean([tf.reduce_mean(tf.abs(values)) for values in layers])
