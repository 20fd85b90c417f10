"""Resizes images inside the model, so that cells of several sizes share one ingestion."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Resize(keras.layers.Layer):
    """Antialiased bilinear resizing as two matrix products, since XLA has no kernel for it."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__(dtype="float32")
        self._size = size

    def build(self, shape: tuple[int, ...]) -> None:
        self._row_matrix, self._column_matrix = map(
            _build_resampling_matrix, shape[1:3], self._size
        )

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], *self._size, shape[-1])

    def call(self, images: tf.Tensor) -> tf.Tensor:
        resized_rows = tf.einsum("yh,nhwc->nywc", self._row_matrix, images)
        return tf.einsum("xw,nywc->nyxc", self._column_matrix, resized_rows)


def resize_images(images: keras.KerasTensor, size: tuple[int, int]) -> keras.KerasTensor:
    """Return `images` resized to `size` (height, width), or unchanged if they have that size."""
    return images if images.shape[1:3] == size else Resize(size)(images)


def _build_resampling_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Return the (output_size, input_size) weights of TensorFlow's resize along one axis."""
    with tf.init_scope():
        return np.asarray(
            tf.image.resize(
                tf.eye(input_size)[..., None], (output_size, input_size), antialias=True
            )[..., 0]
        )
