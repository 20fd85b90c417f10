"""Pools a backbone's activations into a feature vector.

Activations are a feature map (N, H, W, C), or tokens (N, T, C) that start with the class token.
"""

import math
from collections.abc import Sequence

import keras
from keras import KerasTensor, ops

POOLED_DEPTH_COUNT = 4
# Keeps the standard deviation's gradient finite for a constant channel.
_VARIANCE_EPSILON = 1e-10


def select_pooled_blocks(block_outputs: Sequence[KerasTensor]) -> list[KerasTensor]:
    """Return the output after each quarter of the blocks: 3, 6, 9 and 12 out of 12."""
    block_numbers = {
        math.ceil(len(block_outputs) * depth / POOLED_DEPTH_COUNT)
        for depth in range(1, POOLED_DEPTH_COUNT + 1)
    }
    return [block_outputs[number - 1] for number in sorted(block_numbers)]


def pool_embedding(x: KerasTensor) -> KerasTensor:
    """Return (N, D): a feature map's mean, or the class token and the other tokens' mean."""
    if len(x.shape) == 4:
        return keras.layers.GlobalAveragePooling2D()(x)
    return ops.concatenate([x[:, 0], ops.mean(x[:, 1:], 1)], -1)


def pool_depths(activations: Sequence[KerasTensor]) -> KerasTensor:
    """Return the embedding and the standard deviation of each of `activations`, the last first."""
    pooled = []
    for x in reversed(activations):
        variance = ops.var(x, (1, 2)) if len(x.shape) == 4 else ops.var(x[:, 1:], 1)
        pooled += [pool_embedding(x), ops.sqrt(variance + _VARIANCE_EPSILON)]
    return ops.concatenate(pooled, -1)
