"""The layers around a pretrained backbone."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Normalization(keras.layers.Layer):
    """Converts grayscale or RGB images in [0, 1] to a backbone's standardized RGB input."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self._mean, self._std = np.array(mean), np.array(std)

    def compute_output_shape(self, shape: Any) -> Any:
        return (*shape[:-1], len(self._mean))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return (images - self._mean) / self._std


class InferenceModeWrapper(keras.layers.Layer):
    """Runs a pretrained layer in inference mode, even during training.

    Dropout and drop-path inside the layer are disabled and its running statistics are fixed. Its
    weights remain trainable.
    """

    def __init__(self, layer: keras.layers.Layer) -> None:
        super().__init__(dtype=layer.dtype_policy)
        self.layer = layer
        self.built = True

    def compute_output_spec(self, *inputs: Any, **options: Any) -> Any:
        return self.layer.compute_output_spec(*inputs)

    def call(self, *inputs: Any, **options: Any) -> Any:
        return self.layer(*inputs, **options | {"training": False})
