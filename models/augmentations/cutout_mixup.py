"""Cutout, mixup and CutMix, with random parameters per image.

Images are float32 (N, H, W, C) in [0, 1], and targets (N, classes).
"""

import numpy as np
import tensorflow as tf
from scipy import special

from augreg.models.rng import RandomStream

Batch = tuple[tf.Tensor, tf.Tensor]

_QUANTILE_COUNT = 4096


def apply_cutout(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, size: float
) -> Batch:
    """Fill a random box with the image's mean color (DeVries and Taylor, 2017).

    `size` is the box's fraction of each side. The box is clipped at the border.
    """
    box = _sample_box_mask(images, tf.fill([tf.shape(images)[0]], size), draws)
    return tf.where(box, tf.reduce_mean(images, [1, 2], keepdims=True), images), targets


def apply_mixup(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, alpha: float
) -> Batch:
    """Blend each image and target with another, by a Beta(alpha, alpha) weight.

    See Zhang et al. (2018).
    """
    mix_fraction = _sample_beta(tf.shape(images)[0], alpha, draws)
    blended = images + (_rotate_batch(images) - images) * mix_fraction[:, None, None, None]
    return blended, _mix_targets(targets, mix_fraction)


def apply_cutmix(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, alpha: float
) -> Batch:
    """Paste a box from another image, and mix the targets by its area (Yun et al., 2019)."""
    box = _sample_box_mask(images, tf.sqrt(_sample_beta(tf.shape(images)[0], alpha, draws)), draws)
    area = tf.reduce_mean(tf.cast(box, tf.float32), [1, 2, 3])
    return tf.where(box, _rotate_batch(images), images), _mix_targets(targets, area)


def _rotate_batch(batch: tf.Tensor) -> tf.Tensor:
    # Batches are shuffled, so the next element is a random one.
    return tf.concat([batch[1:], batch[:1]], 0)


def _mix_targets(targets: tf.Tensor, mix_fraction: tf.Tensor) -> tf.Tensor:
    return targets + (_rotate_batch(targets) - targets) * mix_fraction[:, None]


def _sample_beta(count: tf.Tensor, alpha: float, draws: RandomStream) -> tf.Tensor:
    """Sample Beta(alpha, alpha) from a table of quantiles, since XLA has no gamma sampler."""
    quantiles = special.betaincinv(
        alpha, alpha, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    )
    indices = tf.cast(draws.uniform([count]) * _QUANTILE_COUNT, tf.int32)
    return tf.gather(quantiles.astype(np.float32), indices)


def _sample_box_mask(images: tf.Tensor, size_fraction: tf.Tensor, draws: RandomStream) -> tf.Tensor:
    """Return a mask (N, H, W, 1) of one box per image, with a uniformly random center."""

    def sample_axis_mask(size: int) -> tf.Tensor:
        pixel_centers = (tf.range(size, dtype=tf.float32) + 0.5) / size
        center = draws.uniform([tf.shape(images)[0], 1])
        return tf.abs(pixel_centers - center) < size_fraction[:, None] / 2

    return (
        sample_axis_mask(images.shape[1])[:, :, None, None]
        & sample_axis_mask(images.shape[2])[:, None, :, None]
    )
