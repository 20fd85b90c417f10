"""A small, wide residual network behind a whitening layer, after Page (2019) and Jordan (2024)."""

import keras
import numpy as np
from keras import KerasTensor

from augreg.models.networks.layers import BatchNorm, Conv, Tap, scale_channel_count
from augreg.models.networks.whitening import Whitening

_CHANNELS = (48, 128, 256)
# Max-pooled features are large. Unscaled, they would make the head's learning rate too high.
_POOLED_SCALE = 1 / 8


def _initialize_near_identity(shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
    """Return a (3, 3, inputs, filters) kernel of small random values plus the identity.

    An exact identity would pass on a whitened channel that peaks on a flat background. Max pooling
    makes that channel the same for every image, and batch normalization of a constant multiplies
    the gradient by 1 / sqrt(epsilon). The random term mixes the other channels in.
    """
    kernel = np.array(keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")(shape))
    channels = np.arange(min(shape[2:]))
    kernel[1, 1, channels, channels] += 1
    return kernel


def build_quick(
    images: KerasTensor, class_count: int, *, batch_norm: bool, width: float = 1.0
) -> KerasTensor:
    """Return the logits. Each of three stages downsamples, widens and adds a residual branch."""

    def convolve(x: KerasTensor, filters: int) -> KerasTensor:
        return Conv(
            filters, 3, use_bias=not batch_norm, kernel_initializer=_initialize_near_identity
        )(x)

    def downsample(x: KerasTensor) -> KerasTensor:
        # XLA has the second-order gradient of pooling in float32 only.
        return keras.layers.MaxPool2D(padding="same", dtype="float32")(x)

    def apply_activation(x: KerasTensor) -> KerasTensor:
        return Tap("hidden")(keras.layers.ReLU()(BatchNorm()(x) if batch_norm else x))

    x = keras.layers.ReLU()(Whitening()(images))
    for stage, channels in enumerate(_CHANNELS, start=1):
        filters = scale_channel_count(channels, width)
        # Pooling first needs a quarter of the MACs, and in the last stage loses little accuracy.
        x = apply_activation(
            convolve(downsample(x), filters) if stage == 3 else downsample(convolve(x, filters))
        )
        branch = apply_activation(convolve(Tap("dropout")(x), filters))
        x = keras.layers.Add()([x, Tap("branch", depth=stage / len(_CHANNELS))(branch)])
    pooled = keras.layers.GlobalMaxPooling2D()(Tap("features")(x))
    return keras.layers.Dense(class_count)(Tap("dropout")(pooled) * _POOLED_SCALE)
