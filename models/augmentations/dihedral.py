"""Flips and quarter turns, for images with no natural orientation. No pixel is interpolated.

Images are float32 (N, H, W, C).
"""

import tensorflow as tf

from augreg.models.rng import RandomStream
from augreg.schemas.parts.augmentations import check_square_images


def _apply_where(condition: tf.Tensor, transformed: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return tf.where(condition[:, None, None, None], transformed, images)


def apply_random_flips(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, mirror: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Flip each image horizontally and vertically, each with probability 0.5.

    Without `mirror`, an image gets both flips or neither: a half turn is no reflection.
    """
    horizontal, vertical = tf.unstack(draws.uniform([tf.shape(images)[0], 2]) < 0.5, 2, axis=1)
    images = _apply_where(horizontal, tf.reverse(images, [2]), images)
    images = _apply_where(vertical if mirror else horizontal, tf.reverse(images, [1]), images)
    return images, targets


def apply_random_rot90(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, mirror: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Apply one of the square's 8 symmetries, or without `mirror` one of its 4 rotations.

    Raises:
        InputError: The images are not square.
    """
    check_square_images(*images.shape[1:3])
    turned = tf.reverse(tf.transpose(images, [0, 2, 1, 3]), [1])
    images = _apply_where(draws.uniform([tf.shape(images)[0]]) < 0.5, turned, images)
    return apply_random_flips(images, targets, draws, mirror=mirror)
