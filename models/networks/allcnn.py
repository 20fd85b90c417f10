"""All-CNN (Springenberg et al., 2014) in the paper's three depths."""

import keras
from keras import KerasTensor

from augreg.models.networks.layers import BatchNorm, Conv, Tap, scale_channel_count


def build_allcnn(
    images: KerasTensor, class_count: int, *, batch_norm: bool, width: float = 1.0, stages: int = 2
) -> KerasTensor:
    """Return the logits. A stage is three 3x3 convolutions, of which the last has stride 2."""

    def apply_conv_block(x: KerasTensor, filters: int, size: int, stride: int = 1) -> KerasTensor:
        # Batch normalization cancels a bias, whose zero gradient would cost a tenth of each step.
        options = {"use_bias": not batch_norm, "kernel_initializer": "glorot_uniform"}
        x = Conv(filters, size, strides=stride, **options)(x)
        return keras.layers.ReLU()(BatchNorm()(x) if batch_norm else x)

    x = images
    for stage in range(stages):
        filters = scale_channel_count(192 if stage else 96, width)
        for stride in (1, 1, 2):
            x = Tap("hidden")(apply_conv_block(x, filters, 3, stride))
        # The deeper network's third stage comes after the last dropout.
        if stage < 2:
            x = Tap("dropout")(x)
    for size in (3, 1):
        x = Tap("hidden")(apply_conv_block(x, scale_channel_count(192, width), size))
    x = apply_conv_block(Tap("features")(x), class_count, 1)
    return keras.layers.GlobalAveragePooling2D()(x)
