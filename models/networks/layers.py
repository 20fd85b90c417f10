"""The layers that networks are built from, users' networks included."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from augreg.models.datasets import Dataset, scale_pixels
from augreg.models.networks import winograd
from augreg.schemas.records.training_config import Site

ActivationHook = Callable[["Tap", tf.Tensor], tf.Tensor]

_activation_hook: contextvars.ContextVar[ActivationHook | None] = contextvars.ContextVar(
    "activation_hook", default=None
)
_is_winograd_inference = contextvars.ContextVar("winograd", default=False)


@contextlib.contextmanager
def activation_hook_scope(hook: ActivationHook) -> Iterator[None]:
    """Pass the activations of each `Tap` through `hook`. Outside it, a tap is the identity."""
    token = _activation_hook.set(hook)
    try:
        yield
    finally:
        _activation_hook.reset(token)


@contextlib.contextmanager
def winograd_inference_scope() -> Iterator[None]:
    """Enable Winograd convolutions in inference, which otherwise uses portable convolutions."""
    token = _is_winograd_inference.set(True)
    try:
        yield
    finally:
        _is_winograd_inference.reset(token)


class Tap(keras.layers.Layer):
    """A hook point at which regularizers may read or modify activations.

    Args:
        site: The kind of hook point, such as "hidden" or "dropout".
        depth: The fraction of the network's residual blocks up to and including this one.
    """

    def __init__(self, site: Site, *, depth: float = 1.0) -> None:
        super().__init__()
        self.site = site
        self.depth = depth

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def call(self, activations: tf.Tensor) -> tf.Tensor:
        hook = _activation_hook.get()
        return hook(self, activations) if hook else activations


class Adaptive(keras.layers.Layer):
    """A layer whose weights are set from the training images, before the first step."""

    SAMPLED_PIXELS = 2**20

    def sample_images(self, images: Dataset) -> tf.Tensor:
        """Return a fixed random sample of about `SAMPLED_PIXELS` pixels, as floats in [0, 1]."""
        image_count = math.ceil(self.SAMPLED_PIXELS / math.prod(images.shape[:2]))
        return scale_pixels(
            images.take(np.random.default_rng(0).permutation(len(images))[:image_count])
        )

    def adapt(self, inputs: tf.Tensor) -> None:
        """Set the weights from `inputs`, the layer's inputs for the unaugmented sample."""
        raise NotImplementedError


class Conv(keras.layers.Conv2D):
    """Conv2D with "same" padding, which uses Winograd's algorithm on a CPU where it is faster."""

    def __init__(self, filters: int, size: int, **options: Any) -> None:
        super().__init__(filters, size, padding="same", **options)

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        _, height, width, channels = input_shape
        self.suits_winograd = (
            (self.kernel_size, self.strides, self.dilation_rate) == ((3, 3), (1, 1), (1, 1))
            and (self.groups, self.compute_dtype) == (1, "float32")
            and winograd.is_winograd_faster(height, width, channels, self.filters)
            and not tf.config.get_visible_devices("GPU")
        )

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (self.suits_winograd and (training or _is_winograd_inference.get())):
            return super().call(inputs)
        outputs = winograd.convolve(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(tf.nn.bias_add(outputs, self.bias) if self.use_bias else outputs)

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.kernel_size != (1, 1) or self.strides == (1, 1):
            return super().convolution_op(inputs, kernel)
        # oneDNN corrupts memory in the gradient of a strided 1x1 convolution with few channels.
        row_stride, column_stride = self.strides
        return tf.nn.conv2d(inputs[:, ::row_stride, ::column_stride], kernel, 1, "SAME")


class BatchNorm(keras.layers.Layer):
    """Batch normalization of (N, H, W, C) whose running statistics suit a run of any length.

    The momentum grows from 0, so the averages cover about the last tenth of the steps so far. From
    step 1,000 on it is the paper's 0.99.
    """

    EPSILON = 1.001e-5
    MOMENTUM = 0.99
    # These names identify its state among a network's weights, at any nesting depth.
    MEAN, VARIANCE, UPDATES = "tracked_mean", "tracked_variance", "tracked_updates"

    def build(self, shape: tuple[int, ...]) -> None:
        def create_weight(
            name: str, initializer: str, size: tuple[int, ...], trainable: bool
        ) -> Any:
            return self.add_weight(
                size, initializer, trainable=trainable, autocast=False, name=name
            )

        self.gamma = create_weight("gamma", "ones", shape[-1:], True)
        self.beta = create_weight("beta", "zeros", shape[-1:], True)
        self.mean = create_weight(self.MEAN, "zeros", shape[-1:], False)
        self.variance = create_weight(self.VARIANCE, "ones", shape[-1:], False)
        self.updates = create_weight(self.UPDATES, "zeros", (), False)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        running_statistics = {} if training else {"mean": self.mean, "variance": self.variance}
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            self.gamma,
            self.beta,
            epsilon=self.EPSILON,
            is_training=bool(training),
            **running_statistics,
        )
        if training:
            momentum = tf.minimum(self.MOMENTUM, self.updates / (self.updates + 10))
            self.mean.assign(momentum * self.mean + (1 - momentum) * mean)
            self.variance.assign(momentum * self.variance + (1 - momentum) * variance)
            self.updates.assign_add(1.0)
        return outputs


def scale_channel_count(channels: int, width: float) -> int:
    """Return `channels` times the width multiplier, rounded and at least 1."""
    return max(1, round(channels * width))


def has_winograd_layers(network: keras.Model) -> bool:
    """Return whether any top-level `Conv` of `network` can use Winograd's algorithm."""
    return any(isinstance(layer, Conv) and layer.suits_winograd for layer in network.layers)


def find_taps(network: keras.Model, site: Site) -> list[Tap]:
    """Return the top-level taps of `network` that have this `site`, in layer order."""
    return [layer for layer in network.layers if isinstance(layer, Tap) and layer.site == site]
