"""DINOv2 (Oquab et al., 2024) on images of any shape.

keras-hub accepts only square images, and interpolates the position embeddings with a different
cubic kernel than PyTorch, which changes the features. This module therefore computes the tokens
itself, and uses keras-hub's transformer blocks.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor
from numpy.typing import NDArray

from augreg.models.networks.layers import Tap
from augreg.models.networks.pretrained.layers import InferenceModeWrapper
from augreg.models.networks.pretrained.pooling import select_pooled_blocks
from augreg.models.networks.resize import resize_images

_CUBIC_COEFFICIENT = -0.75  # PyTorch's parameter of Keys' (1981) kernel


def build_cubic_resampling_matrix(input_size: int, output_size: int) -> NDArray[np.float64]:
    """Return the (output_size, input_size) weights of PyTorch's bicubic `interpolate`."""
    position = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    source_indices = np.floor(position).astype(int) + np.arange(-1, 3)
    distance = np.abs(position - source_indices)
    near_weights = (
        (_CUBIC_COEFFICIENT + 2) * distance - (_CUBIC_COEFFICIENT + 3)
    ) * distance**2 + 1
    far_weights = _CUBIC_COEFFICIENT * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((output_size, input_size))
    np.add.at(
        matrix,
        (np.arange(output_size)[:, None], source_indices.clip(0, input_size - 1)),
        np.where(distance < 1, near_weights, far_weights),
    )
    return matrix


class TokenEmbedding(keras.layers.Layer):
    """The class token, then a token for each of `rows` by `columns` patches."""

    def __init__(self, embeddings: Any, rows: int, columns: int) -> None:
        super().__init__()
        self.projection = embeddings.patch_embeddings.projection
        [positions] = embeddings.position_embeddings.numpy()
        grid_size = math.isqrt(len(positions) - 1)
        row_matrix, column_matrix = (
            build_cubic_resampling_matrix(grid_size, rows),
            build_cubic_resampling_matrix(grid_size, columns),
        )
        position_grid = positions[1:].reshape(grid_size, grid_size, -1)
        resampled_grid = np.einsum(
            "ry,cx,yxd->rcd", row_matrix, column_matrix, position_grid, optimize=True
        )
        offsets = [
            embeddings.cls_token.numpy()[0, 0] + positions[0],
            *np.concatenate(resampled_grid),
        ]
        self.offsets = self.add_weight(
            np.shape(offsets), "zeros", trainable=embeddings.cls_token.trainable, name="positions"
        )
        self.offsets.assign(np.array(offsets, np.float32))
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        token_count, depth = self.offsets.shape
        patches = tf.reshape(self.projection(images), [-1, token_count - 1, depth])
        return tf.pad(patches, [[0, 0], [1, 0], [0, 0]]) + self.offsets


def embed_dinov2_tokens(backbone: Any, images: KerasTensor) -> KerasTensor:
    """Return the tokens (N, T, C). Each side is resized to the nearest multiple of the patch."""
    patch_size = backbone.patch_size
    rows, columns = (max(1, round(size / patch_size)) for size in images.shape[1:3])
    return TokenEmbedding(backbone.embeddings, rows, columns)(
        resize_images(images, (rows * patch_size, columns * patch_size))
    )


def compute_dinov2_reference(backbone: Any, tokens: tf.Tensor) -> tf.Tensor:
    """Return the output of keras-hub's own encoder and final normalization for `tokens`."""
    encoded, _ = backbone.encoder(tokens, training=False)
    return backbone.layernorm(encoded)


def apply_dinov2(backbone: Any, tokens: KerasTensor) -> list[KerasTensor]:
    """Return the normalized tokens (N, T, C) at each pooled depth. The last are the output."""
    x, blocks, block_outputs = tokens, backbone.encoder.layers, []
    for block_number, block in enumerate(blocks, start=1):
        depth = block_number / len(blocks)
        for branch in (
            (block.norm1, block.attention, block.layer_scale1),
            (block.norm2, block.mlp, block.layer_scale2),
        ):
            residual = x
            for layer in branch:
                residual = InferenceModeWrapper(layer)(residual)
            x = x + Tap("branch", depth=depth)(residual)
        x = Tap("hidden")(x)
        block_outputs.append(x)
    return list(map(InferenceModeWrapper(backbone.layernorm), select_pooled_blocks(block_outputs)))
