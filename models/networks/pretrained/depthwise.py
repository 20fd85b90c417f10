"""Runs grouped convolutions with one channel per group as depthwise convolutions.

Keras compiles each grouped convolution with XLA. That is slow on a CPU, and TensorFlow Serving
refuses such a function.
"""

from collections.abc import Iterable
from functools import partial

import keras
import tensorflow as tf


def replace_grouped_convolutions(layers: Iterable[keras.Layer]) -> None:
    """Replace the operation of such convolutions in `layers` and their sublayers, in place."""
    for layer in layers:
        if isinstance(layer, keras.layers.Conv2D) and 1 < layer.groups == layer.filters:
            layer.convolution_op = partial(
                _convolve_depthwise,
                strides=layer.strides,
                padding=layer.padding,
                dilation_rate=layer.dilation_rate,
            )
        replace_grouped_convolutions(
            [member for member in vars(layer).values() if isinstance(member, keras.Layer)]
        )


def _convolve_depthwise(inputs: tf.Tensor, kernel: tf.Tensor, **options: object) -> tf.Tensor:
    """Convolve each channel of `inputs` (N, H, W, C) with its slice of `kernel` (h, w, 1, C)."""
    return keras.ops.depthwise_conv(inputs, tf.transpose(kernel, [0, 1, 3, 2]), **options)
