"""Renders samples of augmented images."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image

from augreg.models.datasets import Pixels, scale_pixels
from augreg.models.factory import apply_augmentations
from augreg.models.rng import RandomStream
from augreg.schemas.records.training_config import PluginConfig

SAMPLE_COUNT = 8


def augment_samples(augmentations: Sequence[PluginConfig], pixels: Pixels | tf.Tensor) -> Pixels:
    """Return one augmented uint8 view of each uint8 image (N, H, W, C), from a fixed seed."""
    draws = RandomStream(tf.constant([0, 0]))
    images, _ = apply_augmentations(augmentations, scale_pixels(pixels), tf.eye(len(pixels)), draws)
    return np.asarray(tf.cast(tf.round(tf.clip_by_value(images, 0, 1) * 255), tf.uint8))


def make_image_grid(*rows: Pixels) -> Image.Image:
    """Return a grid with one row for each uint8 batch (N, H, W, C), separated by white gaps."""
    gap = -(-rows[0].shape[2] // 16)
    padded = np.pad(
        np.stack(rows), [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)], constant_values=255
    )
    pixels = np.concatenate([np.concatenate(list(row), axis=1) for row in padded])
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
