"""A 3x3 convolution with about a fifth of the multiplications: Winograd's F(8x4, 3x3).

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), section 4.

Padding, tiling and the tile transform of one axis together form a single constant matrix. So any
image size works with no gather, and the gradient is again a chain of matrix products.
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

# Tiles of 8 on both axes would be a little faster, with ten times the rounding error.
_SHORT_TILE, _LONG_TILE = 4, 8


def is_winograd_faster(height: int, width: int, channels: int, filters: int) -> bool:
    """Return whether the saved MACs outweigh the transforms, whose cost grows with image size."""
    depth = 2 * channels * filters / (channels + filters)
    # On a single short tile, only layers with very many channels amortize the kernel transform.
    min_size = _SHORT_TILE if depth >= 512 else _LONG_TILE
    return min(height, width) >= min_size and depth >= max(80, 1.25 * (height + width))


@dataclass(frozen=True)
class _AxisTransforms:
    point_count: int
    tile_count: int
    input_transform: NDArray[np.float32]  # from pixels to (point, tile) pairs
    output_transform: NDArray[np.float32]
    kernel_transform: NDArray[np.float64]  # from three kernel elements to points


def _build_axis_transforms(size: int, tile_size: int) -> _AxisTransforms:
    """Return the Toom-Cook transforms for an axis of `size` pixels.

    The interpolation points are at evenly spaced angles, with the last at infinity, which keeps the
    rounding error small.
    """
    point_count, tile_count = tile_size + 2, -(-size // tile_size)
    finite_points = np.tan(np.pi * np.arange(-tile_size // 2, tile_size // 2 + 1) / point_count)

    def build_vandermonde(power_count: int) -> NDArray[np.float64]:
        return np.vstack(
            [np.vander(finite_points, power_count, increasing=True), np.eye(power_count)[-1]]
        )

    input_transform = np.zeros((point_count, tile_count, tile_count * tile_size + 2), np.float32)
    output_transform = np.zeros((tile_count * tile_size, point_count, tile_count), np.float32)
    for tile_index in range(tile_count):
        start = tile_index * tile_size
        input_transform[:, tile_index, start : start + point_count] = np.linalg.inv(
            build_vandermonde(point_count)
        ).T
        output_transform[start : start + tile_size, :, tile_index] = build_vandermonde(tile_size).T
    unpadded = input_transform[..., 1 : size + 1].reshape(-1, size)
    return _AxisTransforms(
        point_count,
        tile_count,
        unpadded,
        output_transform[:size].reshape(size, -1),
        build_vandermonde(3),
    )


def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Return `tf.nn.conv2d(images, kernel, 1, "SAME")` for float32 (N, H, W, C), (3, 3, C, F)."""
    _, height, width, channels = images.shape
    filters = kernel.shape[-1]
    rows = min(
        _build_axis_transforms(height, _SHORT_TILE),
        _build_axis_transforms(height, _LONG_TILE),
        key=lambda axis: len(axis.input_transform),
    )
    columns = _build_axis_transforms(width, _SHORT_TILE)
    transform = np.kron(rows.kernel_transform, columns.kernel_transform).astype(np.float32)
    weights = tf.matmul(transform, tf.reshape(kernel, [9, -1]))

    x = tf.matmul(
        rows.input_transform, tf.reshape(tf.transpose(images, [1, 2, 0, 3]), [height, -1])
    )
    x = tf.matmul(columns.input_transform, tf.reshape(x, [len(rows.input_transform), width, -1]))
    x = tf.reshape(x, [rows.point_count, rows.tile_count, columns.point_count, -1, channels])
    y = tf.matmul(
        x, tf.reshape(weights, [rows.point_count, 1, columns.point_count, channels, filters])
    )
    y = tf.matmul(
        columns.output_transform,
        tf.reshape(y, [len(rows.input_transform), len(columns.input_transform), -1]),
    )
    y = tf.matmul(rows.output_transform, tf.reshape(y, [len(rows.input_transform), -1]))
    return tf.transpose(tf.reshape(y, [height, width, -1, filters]), [2, 0, 1, 3])
