"""The random resized crop of Szegedy et al. (2015), with random parameters per image.

Images are float32 (N, H, W, C) in [0, 1]. Parameters are float32 (N,).
"""

import math

import tensorflow as tf

from augreg.models.augmentations.affine import warp_affine
from augreg.models.rng import RandomStream


def crop_and_resize(
    images: tf.Tensor, *, left: tf.Tensor, top: tf.Tensor, width: tf.Tensor, height: tf.Tensor
) -> tf.Tensor:
    """Resize a box, in fractions of the image size, to the full image. A negative width flips."""
    zero_angles = tf.zeros_like(left)
    return warp_affine(
        images,
        shift_x=(left + width / 2 - 0.5) * images.shape[2],
        shift_y=(top + height / 2 - 0.5) * images.shape[1],
        scale_x=width,
        scale_y=height,
        angle=zero_angles,
        shear=zero_angles,
        interpolation="bilinear",
    )


def apply_random_crop(
    images: tf.Tensor,
    targets: tf.Tensor,
    draws: RandomStream,
    *,
    mirror: bool,
    area: float,
    stretch: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Crop a random box, and resize it to the full image.

    The box covers a fraction of the image between `area` and 1, and its aspect ratio differs from
    the image's by a factor of at most `stretch`. `mirror` enables horizontal flips.
    """
    flip_draw, area_draw, ratio_draw, left_draw, top_draw = tf.unstack(
        draws.uniform([tf.shape(images)[0], 5]), axis=1
    )
    box_area = area + (1 - area) * area_draw
    # The ratio is limited so that the box fits in the image with the sampled area.
    ratio = tf.exp((2 * ratio_draw - 1) * tf.minimum(math.log(stretch), -tf.math.log(box_area)))
    width, height = tf.sqrt(box_area * ratio), tf.sqrt(box_area / ratio)
    left, top = left_draw * (1 - width), top_draw * (1 - height)
    if mirror:
        left, width = (
            tf.where(flip_draw < 0.5, left + width, left),
            tf.where(flip_draw < 0.5, -width, width),
        )
    return crop_and_resize(images, left=left, top=top, width=width, height=height), targets
