"""The paper's light and heavier augmentation (its Table 1), with random parameters per image.

Images are float32 (N, H, W, C) in [0, 1]. Parameters are float32 (N,).
"""

import math
from typing import Any

import tensorflow as tf

from augreg.models.rng import RandomStream

DRAWS_PER_IMAGE = 9
AFFINE_DRAWS = range(1, 7)


def warp_affine(
    images: tf.Tensor,
    *,
    shift_x: tf.Tensor,
    shift_y: tf.Tensor,
    scale_x: tf.Tensor,
    scale_y: tf.Tensor,
    angle: tf.Tensor,
    shear: tf.Tensor,
    interpolation: str,
) -> tf.Tensor:
    """Resample `images` with the paper's matrix, which maps output to input coordinates.

    The transform is about the image's center, and edge pixels are repeated. Shifts are in pixels
    and angles in radians. `interpolation` is "nearest", which does not blur, or "bilinear".
    """
    _, height, width, channels = images.shape
    x = (tf.range(width, dtype=tf.float32) - (width - 1) / 2)[None, None, :]
    y = (tf.range(height, dtype=tf.float32) - (height - 1) / 2)[None, :, None]

    def compute_source_coordinates(
        x_coefficient: tf.Tensor, y_coefficient: tf.Tensor, shift: tf.Tensor, size: int
    ) -> tf.Tensor:
        position = x_coefficient[:, None, None] * x + (
            y_coefficient[:, None, None] * y + shift[:, None, None]
        )
        return tf.clip_by_value(position + (size - 1) / 2, 0, size - 1)

    def flatten_index(row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        return (tf.range(tf.shape(images)[0])[:, None, None] * height + row) * width + column

    columns = compute_source_coordinates(
        scale_x * tf.cos(angle), -scale_y * tf.sin(angle + shear), shift_x, width
    )
    rows = compute_source_coordinates(
        scale_x * tf.sin(angle), scale_y * tf.cos(angle + shear), shift_y, height
    )
    pixels = tf.reshape(images, [-1, channels])
    if interpolation == "nearest":
        return tf.gather(
            pixels,
            flatten_index(
                *(tf.cast(coordinates + 0.5, tf.int32) for coordinates in (rows, columns))
            ),
        )
    (top, row_weight), (left, column_weight) = (
        _find_neighbors(rows, height),
        _find_neighbors(columns, width),
    )
    corner = flatten_index(top, left)

    def interpolate_row(start: tf.Tensor) -> tf.Tensor:
        near, far = tf.gather(pixels, start), tf.gather(pixels, start + int(width > 1))
        return near + (far - near) * column_weight

    upper = interpolate_row(corner)
    return upper + (interpolate_row(corner + width * int(height > 1)) - upper) * row_weight


def _find_neighbors(position: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the index of the first of the two nearest pixels, and the weight of the second."""
    first = tf.minimum(tf.cast(position, tf.int32), max(0, size - 2))
    return first, (position - tf.cast(first, tf.float32))[..., None]


def adjust_contrast(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Scale each channel about its own mean by `factor`, without clipping."""
    height, factor = images.shape[1], factor[:, None, None, None]
    # XLA materializes a division's result, which makes a preceding warp six times as fast.
    images /= 1 + 0 * factor
    # XLA runs a matrix product faster than a sum over rows.
    columns = tf.einsum("h,nhwc->nwc", tf.fill([height], 1 / height), images)
    mean = tf.reduce_mean(columns, 1)[:, None, None]
    return mean + (images - mean) * factor


def apply_distortion(
    images: tf.Tensor,
    uniform: tf.Tensor,
    *,
    mirror: bool,
    shift: float,
    scale: float = 0.0,
    rotation: float = 0.0,
    shear: float = 0.0,
    contrast: float = 0.0,
    brightness: float = 0.0,
    interpolation: str = "nearest",
) -> tf.Tensor:
    """Warp, flip, adjust contrast and then brightness, and clip to [0, 1].

    `uniform` is (N, DRAWS_PER_IMAGE) in [0, 1), and `mirror` enables horizontal flips. Each bound
    is the half-width of its range: `shift` as a fraction of the image size, `rotation` in degrees
    and `shear` in radians.
    """
    (
        flip_draw,
        shift_x_draw,
        shift_y_draw,
        scale_x_draw,
        scale_y_draw,
        rotation_draw,
        shear_draw,
        contrast_draw,
        brightness_draw,
    ) = tf.unstack(2 * uniform - 1, DRAWS_PER_IMAGE, axis=1)
    _, height, width, _ = images.shape
    if shift or scale or rotation or shear:
        # A negative scale flips within the same resampling, at a third of a separate flip's cost.
        flip_sign = tf.where(flip_draw < 0, -1.0, 1.0) if mirror else 1.0
        shift_x, shift_y = shift_x_draw * shift * width, shift_y_draw * shift * height
        if interpolation == "nearest" and not (scale or rotation or shear):
            # With per-pixel rounding, a shift near 0.5 could move only some of the pixels.
            shift_x, shift_y = tf.round(shift_x), tf.round(shift_y)
        images = warp_affine(
            images,
            shift_x=shift_x,
            shift_y=shift_y,
            scale_x=flip_sign * (1 + scale_x_draw * scale),
            scale_y=1 + scale_y_draw * scale,
            angle=rotation_draw * math.radians(rotation),
            shear=shear_draw * shear,
            interpolation=interpolation,
        )
    elif mirror:
        images = tf.where(
            flip_draw[:, None, None, None] < 0, tf.image.flip_left_right(images), images
        )
    if contrast:
        images = adjust_contrast(images, 1 + contrast_draw * contrast)
    if brightness:
        images = tf.image.adjust_brightness(
            images, brightness_draw[:, None, None, None] * brightness
        )
    return tf.clip_by_value(images, 0, 1)


def apply_random_distortion(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, **options: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Apply `apply_distortion` with `options`, and random parameters from `draws`."""
    uniform = draws.uniform([tf.shape(images)[0], DRAWS_PER_IMAGE])
    return apply_distortion(images, uniform, **options), targets
