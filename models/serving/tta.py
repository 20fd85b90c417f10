"""Test-time augmentation: the mean softmax over random `light` views, all of them augmented."""

from collections.abc import Callable

import tensorflow as tf

from augreg.models import philox
from augreg.models.augmentations.affine import DRAWS_PER_IMAGE, apply_distortion
from augreg.models.datasets import scale_pixels
from augreg.schemas.feature_keys import LIGHT_SHIFT

IMAGE_SEEDS = tf.TensorSpec([None, 2], tf.int64)


def compute_image_seeds(pixels: tf.Tensor) -> tf.Tensor:
    """Return a seed for each uint8 image, from its own pixels: int32 values as int64 (N, 2).

    An image's random numbers are thus independent of its batch, and equal for all models. The hash
    runs on the host only, so call this outside of compiled functions and loops.
    """
    return tf.cast(tf.bitcast(tf.reshape(tf.fingerprint(pixels), [-1, 2, 4]), tf.int32), tf.int64)


def average_over_views(
    predict: Callable[[tf.Tensor], tf.Tensor],
    pixels: tf.Tensor,
    seeds: tf.Tensor,
    view_counts: tf.Tensor,
    *,
    mirror: bool,
) -> tf.Tensor:
    """Return the mean of `predict` over views of uint8 (N, H, W, C), as (N, classes).

    `view_counts` is a scalar, or holds one count per image, as when a server batches requests.
    View i does not depend on it, and equals view i of the stored features of `light`.
    """
    images, view_counts = scale_pixels(pixels), tf.reshape(view_counts, [-1, 1])

    def predict_view(view_index: tf.Tensor) -> tf.Tensor:
        # The first draw of `RandomStream(fold_in(seed, view_index))`, for all images at once.
        draw_seeds = philox.fold_in(philox.fold_in(seeds, view_index), -1)
        uniform = philox.generate_uniform(draw_seeds, DRAWS_PER_IMAGE)
        return predict(apply_distortion(images, uniform, mirror=mirror, shift=LIGHT_SHIFT))

    view_indices = tf.range(tf.reduce_max(view_counts))
    predictions = tf.map_fn(
        predict_view, view_indices, fn_output_signature=tf.float32, parallel_iterations=1
    )
    is_requested = view_indices[:, None, None] < view_counts
    total = tf.reduce_sum(tf.where(is_requested, predictions, 0), 0)
    return total / tf.cast(view_counts, tf.float32)
