"""Color and tone adjustments as Pillow defines them, and color jitter.

Images are float32 (N, H, W, 1 or 3) in [0, 1], and so are the results. Parameters are float32 (N,).
A lookup table broadcasts to (N, C, 256), and maps each 8-bit level of each channel to a new level.
"""

import tensorflow as tf

from augreg.models.rng import RandomStream

LEVELS = 256
_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601-2


def convert_to_grayscale(images: tf.Tensor) -> tf.Tensor:
    """Return the luma of `images`, with shape (N, H, W, 1)."""
    if images.shape[-1] == 1:
        return images
    return tf.add_n([weight * images[..., index : index + 1] for index, weight in enumerate(_LUMA)])


def compute_mean_gray(images: tf.Tensor) -> tf.Tensor:
    """Return the mean luma of each image, with shape (N, 1, 1, 1)."""
    return tf.reduce_mean(convert_to_grayscale(images), [1, 2], keepdims=True)


def smooth_images(images: tf.Tensor) -> tf.Tensor:
    """Apply Pillow's SMOOTH filter, a 3x3 mean with center weight 5, except on the border."""
    _, height, width, _ = images.shape
    if min(height, width) < 3:
        return images
    rows = images[:, :-2] + images[:, 1:-1] + images[:, 2:]
    inner = images[:, 1:-1, 1:-1]
    change = (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * inner) / 13 - inner
    return images + tf.pad(change, [[0, 0], [1, 1], [1, 1], [0, 0]])


def scale_difference(
    images: tf.Tensor, baseline: tf.Tensor | float, factor: tf.Tensor
) -> tf.Tensor:
    """Return `baseline + factor * (images - baseline)`, clipped to [0, 1]."""
    return tf.clip_by_value(baseline + (images - baseline) * factor[:, None, None, None], 0, 1)


def adjust_hue(images: tf.Tensor, hue_shift: tf.Tensor) -> tf.Tensor:
    """Add `hue_shift`, a fraction of the hue circle, to the hue of RGB images."""
    if images.shape[-1] == 1:
        return images
    hue, saturation, value = tf.unstack(tf.image.rgb_to_hsv(images), axis=-1)
    return tf.image.hsv_to_rgb(
        tf.stack([(hue + hue_shift[:, None, None]) % 1, saturation, value], -1)
    )


def compute_table_indices(images: tf.Tensor) -> tf.Tensor:
    """Return the index of each pixel value in a flattened lookup table."""
    image_count, channels = tf.shape(images)[0], images.shape[-1]
    starts = tf.reshape(tf.range(image_count * channels) * LEVELS, [-1, 1, 1, channels])
    return starts + tf.cast(tf.clip_by_value(images, 0, 1) * 255 + 0.5, tf.int32)


def compute_histograms(table_indices: tf.Tensor) -> tf.Tensor:
    """Return the int32 histograms (N, C, 256) of the output of `compute_table_indices`."""
    image_count, channels = tf.shape(table_indices)[0], table_indices.shape[-1]
    flat = tf.reshape(table_indices, [-1])
    counts = tf.math.unsorted_segment_sum(tf.ones_like(flat), flat, image_count * channels * LEVELS)
    return tf.reshape(counts, [-1, channels, LEVELS])


def build_posterize_table(bits_dropped: tf.Tensor) -> tf.Tensor:
    """Return a lookup table that clears the lowest `bits_dropped` bits."""
    step = tf.bitwise.left_shift(1, tf.cast(bits_dropped, tf.int32))[:, None, None]
    return tf.range(LEVELS) // step * step


def build_solarize_table(threshold: tf.Tensor) -> tf.Tensor:
    """Return a lookup table that inverts the levels at or above `threshold`."""
    levels = tf.range(LEVELS)
    return tf.where(tf.cast(levels, tf.float32) < threshold[:, None, None], levels, 255 - levels)


def build_autocontrast_table(counts: tf.Tensor) -> tf.Tensor:
    """Return a lookup table that stretches each channel's range to [0, 255]."""
    levels = tf.range(LEVELS)
    min_level, max_level = _find_level_range(counts)
    stretched = (levels - min_level) * 255 // tf.maximum(max_level - min_level, 1)
    return tf.where(max_level > min_level, tf.clip_by_value(stretched, 0, 255), levels)


def build_equalize_table(counts: tf.Tensor) -> tf.Tensor:
    """Return a lookup table that equalizes each channel's histogram."""
    levels = tf.range(LEVELS)
    counts_below_max = tf.where(levels < _find_level_range(counts)[1], counts, 0)
    step = tf.reduce_sum(counts_below_max, -1, keepdims=True) // 255
    equalized = (step // 2 + tf.cumsum(counts, -1, exclusive=True)) // tf.maximum(step, 1)
    return tf.where(step > 0, tf.minimum(equalized, 255), levels)


def _find_level_range(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    levels = tf.range(LEVELS)
    return (
        tf.reduce_min(tf.where(counts > 0, levels, 255), -1, keepdims=True),
        tf.reduce_max(tf.where(counts > 0, levels, 0), -1, keepdims=True),
    )


def adjust_color(
    images: tf.Tensor,
    *,
    brightness: tf.Tensor,
    contrast: tf.Tensor,
    saturation: tf.Tensor,
    hue: tf.Tensor,
) -> tf.Tensor:
    """Scale brightness, contrast and saturation in this order, then shift the hue."""
    images = scale_difference(images, 0.0, brightness)
    images = scale_difference(images, compute_mean_gray(images), contrast)
    return adjust_hue(scale_difference(images, convert_to_grayscale(images), saturation), hue)


def apply_color_jitter(
    images: tf.Tensor,
    targets: tf.Tensor,
    draws: RandomStream,
    *,
    brightness: float,
    contrast: float,
    saturation: float,
    hue: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Apply `adjust_color` with uniformly random parameters. Each bound is a half-width."""
    brightness_draw, contrast_draw, saturation_draw, hue_draw = tf.unstack(
        2 * draws.uniform([tf.shape(images)[0], 4]) - 1, axis=1
    )
    jittered = adjust_color(
        images,
        brightness=1 + brightness_draw * brightness,
        contrast=1 + contrast_draw * contrast,
        saturation=1 + saturation_draw * saturation,
        hue=hue_draw * hue,
    )
    return jittered, targets
