"""Multitask learning (section 7.7)."""

import keras
import numpy as np
import tensorflow as tf

from augreg.models.datasets import TrainingData
from augreg.models.networks.layers import find_taps
from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


class Multitask(Regularizer, stream_name="Multitask"):
    """Adds `strength` times the loss of an auxiliary linear head on the shared features.

    The head predicts the superclass, or the image's rotation in multiples of 90 degrees (180 for
    non-square images). The task `auto` uses superclasses if the data has them.
    """

    def __init__(self, strength: float, *, task: str) -> None:
        super().__init__(strength)
        self._task = task

    def prepare(self, network: keras.Model, data: TrainingData, draws: RandomStream) -> None:
        self._superclasses = None
        self._quarter_turns = (0, 1, 2, 3) if data.train.shape[0] == data.train.shape[1] else (0, 2)
        output_count = len(self._quarter_turns)
        if data.superclass_of and self._task != "rotation":
            names, ids = np.unique(data.superclass_of, return_inverse=True)
            output_count = len(names)
            self._superclasses = tf.one_hot(ids, output_count)
        feature_count = find_taps(network, "features")[-1].output.shape[-1]
        self.variables = [
            keras.Variable("zeros", shape)
            for shape in ((feature_count, output_count), (output_count,))
        ]

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        if self._superclasses is not None:
            result, targets = step.result, tf.matmul(step.targets, self._superclasses)
        else:
            rotation_indices = draws.uniform([tf.shape(step.images)[0]]) * len(self._quarter_turns)
            targets = tf.one_hot(tf.cast(rotation_indices, tf.int32), len(self._quarter_turns))
            rotated = tf.stack(
                [tf.image.rot90(step.images, turn_count) for turn_count in self._quarter_turns], -1
            )
            result = step.forward(tf.reduce_sum(rotated * targets[:, None, None, None, :], -1))
        shared_features = tf.cast(result.activations["features"][-1], tf.float32)
        pooled = tf.reduce_mean(shared_features, list(range(1, len(shared_features.shape) - 1)))
        kernel, bias = self.variables
        log_probabilities = tf.nn.log_softmax(tf.matmul(pooled, kernel) + bias)
        return -self.strength * tf.reduce_mean(tf.reduce_sum(targets * log_probabilities, 1))
