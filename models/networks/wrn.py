"""The wide residual network (Zagoruyko and Komodakis, 2016); WRN-28-10 by default."""

import keras
from keras import KerasTensor

from augreg.models.networks.layers import BatchNorm, Conv, Tap, scale_channel_count


def build_wrn(
    images: KerasTensor, class_count: int, *, batch_norm: bool, width: float = 1.0, depth: int = 28
) -> KerasTensor:
    """Return the logits.

    Without `batch_norm`, convolutions have biases and only the last normalization remains.
    """

    def convolve(x: KerasTensor, filters: int, size: int, stride: int = 1) -> KerasTensor:
        return Conv(
            filters, size, strides=stride, use_bias=not batch_norm, kernel_initializer="he_normal"
        )(x)

    def apply_activation(x: KerasTensor, normalize: bool = batch_norm) -> KerasTensor:
        return Tap("hidden")(keras.layers.ReLU()(BatchNorm()(x) if normalize else x))

    blocks_per_group = (depth - 4) // 6
    blocks = [
        (scale_channel_count(filters, width), stride if index == 0 else 1)
        for filters, stride in ((160, 1), (320, 2), (640, 2))
        for index in range(blocks_per_group)
    ]
    x = convolve(images, scale_channel_count(16, width), 3)
    for block_number, (filters, stride) in enumerate(blocks, start=1):
        activated = apply_activation(x)
        branch = apply_activation(convolve(activated, filters, 3, stride))
        branch = convolve(Tap("dropout")(branch), filters, 3)
        if x.shape[-1] != filters or stride > 1:
            x = convolve(activated, filters, 1, stride)
        x = keras.layers.Add()([x, Tap("branch", depth=block_number / len(blocks))(branch)])
    pooled = keras.layers.GlobalAveragePooling2D()(
        Tap("features")(apply_activation(x, normalize=True))
    )
    return keras.layers.Dense(class_count, kernel_initializer="he_normal")(pooled)
