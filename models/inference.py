"""Batch sizes and XLA compilation for inference, by device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from augreg.models.device import Device
from augreg.schemas.records.training_config import scale_to_longer_side

_CPU_PIXELS_PER_BATCH = 128 * 32 * 32
# The widest built-in activation, WRN-28-10's first, has 640 bytes per pixel. This leaves room for
# several of them, for cuDNN's workspace and for cached learners.
_GPU_BYTES_PER_PIXEL = 8 * 2**10
_MAX_GPU_BATCH_SIZE = 1024


def get_inference_batch_size(device: Device, shape: Sequence[int], image_size: int | None) -> int:
    """Return how many images to predict at once. On a GPU it is a power of two.

    Args:
        device: The device that predicts.
        shape: The height, width and channels of the stored images.
        image_size: The longer side to which the network resizes them, if it does.
    """
    stored_pixels = math.prod(shape[:2])
    if not device.compile_step:
        return max(1, _CPU_PIXELS_PER_BATCH // stored_pixels)
    pixels = max(stored_pixels, math.prod(scale_to_longer_side(image_size, *shape[:2])))
    max_batch_size = max(1, device.memory_bytes // (_GPU_BYTES_PER_PIXEL * pixels))
    return min(_MAX_GPU_BATCH_SIZE, 1 << (max_batch_size.bit_length() - 1))


def trace_for_device(
    function: Callable[..., tf.Tensor], signature: Sequence[tf.TensorSpec], device: Device
) -> Callable[..., tf.Tensor]:
    """Return `function` as a graph, which XLA compiles on a GPU."""
    graph: Callable[..., tf.Tensor] = tf.function(
        function, signature, autograph=False, jit_compile=device.compile_step
    )
    return graph


class BatchPadder:
    """Calls compiled functions with few distinct batch sizes, since XLA recompiles for each.

    On a GPU, a batch is padded to the largest power of two that any batch has needed so far. Rows
    do not influence each other in inference, so padding changes no result.
    """

    def __init__(self, device: Device) -> None:
        self._is_enabled = device.compile_step
        self._padded_size = 1

    def call(self, function: Callable[..., tf.Tensor], *batches: Any) -> NDArray[Any]:
        """Return `function(*batches)` as an array. The arguments share their first axis."""
        row_count = len(batches[0])
        if self._is_enabled and row_count != self._padded_size:
            self._padded_size = max(self._padded_size, 1 << (row_count - 1).bit_length())
            rows = np.arange(self._padded_size) % row_count
            batches = tuple(tf.constant(np.asarray(batch)[rows]) for batch in batches)
        return np.asarray(function(*batches))[:row_count]
