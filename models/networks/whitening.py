"""A fixed first layer that decorrelates 2x2 patches (Page, 2019; Jordan, 2024)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from augreg.models.networks.layers import Adaptive

# Added to each variance, as a fraction of the total, so that low-variance directions stay bounded.
_VARIANCE_EPSILON = 5e-4


class Whitening(Adaptive):
    """Projects each patch on its principal components at unit variance, and their negatives.

    With both signs, a subsequent ReLU loses no information. The layer is not trainable, so no
    weight penalty applies to it.
    """

    def build(self, shape: tuple[int, ...]) -> None:
        channels = shape[-1]
        self.kernel = self.add_weight((2, 2, channels, 8 * channels), "zeros", trainable=False)
        self.bias = self.add_weight((8 * channels,), "zeros", trainable=False)

    def compute_output_shape(self, shape: Any) -> Any:
        return (*shape[:-1], 8 * shape[-1])

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.nn.conv2d(_pad_edges(images), self.kernel, 1, "VALID"), self.bias)

    def adapt(self, inputs: tf.Tensor) -> None:
        sample = _pad_edges(tf.cast(inputs, tf.float64))
        patch_shape = self.kernel.shape[:3]
        windows = np.lib.stride_tricks.sliding_window_view(sample.numpy(), patch_shape, (1, 2, 3))
        patches = windows.reshape(-1, math.prod(patch_shape))
        variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False, bias=True))
        components = directions / np.sqrt(variances + _VARIANCE_EPSILON * (variances.sum() or 1))
        signed_components = np.hstack([components, -components])
        self.kernel.assign(signed_components.reshape(self.kernel.shape))
        self.bias.assign(-patches.mean(0) @ signed_components)


def _pad_edges(images: tf.Tensor) -> tf.Tensor:
    """Repeat the last row and column. Zero padding would be a strong edge after whitening."""
    images = tf.concat([images, images[:, -1:]], 1)
    return tf.concat([images, images[:, :, -1:]], 2)
