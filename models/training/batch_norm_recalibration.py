"""Recalibrates batch normalization's running statistics after training ("precise BN").

Dropout and noise raise the variance that later layers see in training, so the running statistics do
not match the network at inference (the variance shift of Li et al., 2019).
"""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from augreg.models.networks.layers import BatchNorm


def find_running_statistics(network: keras.Model) -> list[keras.Variable]:
    """Return the running mean and variance of every `BatchNorm` layer in `network`."""
    return [
        weight for weight in network.weights if weight.name in (BatchNorm.MEAN, BatchNorm.VARIANCE)
    ]


class BatchNormRecalibrator:
    """Replaces a network's running statistics with ones measured without regularizers."""

    def __init__(self, network: keras.Model) -> None:
        self._network, self._statistics = network, find_running_statistics(network)
        # The statistics from before recalibration, which Monte Carlo dropout needs.
        self.training_statistics: list[np.ndarray] = []
        self._measure_batch = tf.function(
            self._compute_batch_statistics, autograph=False, reduce_retracing=True
        )

    def recalibrate(self, batches: Iterable[tf.Tensor]) -> None:
        """Set each running statistic to its mean over `batches`. No other weight changes."""
        if not self._statistics:
            return
        self.training_statistics = [variable.numpy() for variable in self._statistics]
        batch_statistics = zip(*map(self._measure_batch, batches), strict=True)
        for variable, values in zip(self._statistics, batch_statistics, strict=True):
            variable.assign(np.mean(values, 0))

    def _compute_batch_statistics(self, images: tf.Tensor) -> list[tf.Tensor]:
        # With an update count of 0, a layer's running statistics become those of the batch.
        update_counts = [
            variable for variable in self._network.weights if variable.name == BatchNorm.UPDATES
        ]
        with keras.StatelessScope(
            [(variable, tf.zeros(())) for variable in update_counts]
        ) as scope:
            self._network(images, training=True)
        return [scope.get_current_value(variable) for variable in self._statistics]
