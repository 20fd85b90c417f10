"""Weight averaging (Izmailov et al., 2018) over the last epochs of a run."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from augreg.schemas.records.training_config import Hyperparameters


class WeightAverage:
    """The mean of the weights at the end of each of the last epochs, with running statistics."""

    def __init__(self, weights: Sequence[keras.Variable], recipe: Hyperparameters) -> None:
        averaged_epoch_count = math.floor(recipe.weight_averaging * recipe.epochs)
        self._weights = weights if averaged_epoch_count > 1 else []
        self._first_epoch, self._last_epoch = (
            recipe.epochs - averaged_epoch_count,
            recipe.epochs - 1,
        )
        self.variables = [
            keras.Variable("zeros", weight.shape, weight.dtype) for weight in self._weights
        ]

    def reset_state(self) -> None:
        """Set the mean to zero, for a new training."""
        for mean in self.variables:
            mean.value.assign(tf.zeros_like(mean.value))

    def end_epoch(self, epoch: int) -> None:
        """Update the mean after the zero-based `epoch`, and assign it after the last epoch."""
        if epoch < self._first_epoch:
            return
        for mean, weight in zip(self.variables, self._weights, strict=True):
            mean.assign_add((weight - mean) / (epoch - self._first_epoch + 1))
            if epoch == self._last_epoch:
                weight.assign(mean)
