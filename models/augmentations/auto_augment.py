"""RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021).

Images are float32 (N, H, W, C) in [0, 1], and operations are sampled per image. An operation is a
warp, an enhancement or a lookup table. On a CPU each image runs only its own operation. On a GPU,
where a loop would be slow, the whole batch passes through all three stages, each of which is the
identity for the images that have another operation.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

import numpy as np
import tensorflow as tf

from augreg.models.augmentations import color
from augreg.models.augmentations.affine import warp_affine
from augreg.models.rng import RandomStream

Batch = tuple[tf.Tensor, tf.Tensor]

MAX_MAGNITUDE = 30


class Operation(IntEnum):
    IDENTITY = 0
    SHEAR_X = 1
    SHEAR_Y = 2
    SHIFT_X = 3
    SHIFT_Y = 4
    ROTATE = 5
    BRIGHTNESS = 6
    SATURATION = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    SOLARIZE = 11
    AUTOCONTRAST = 12
    EQUALIZE = 13


@dataclass(frozen=True)
class Limits:
    """The parameters of the operations at strength 1."""

    shear: float
    shift: float  # fraction of the image size
    rotation: float  # degrees
    enhancement: float
    bits_dropped: int


# As in torchvision, whose wide shift of 32 pixels is taken here as a fraction of 224.
STANDARD = Limits(shear=0.3, shift=150 / 331, rotation=30, enhancement=0.9, bits_dropped=4)
WIDE = Limits(shear=0.99, shift=32 / 224, rotation=135, enhancement=0.99, bits_dropped=6)


def apply_operation(
    images: tf.Tensor, operation: tf.Tensor, strength: tf.Tensor, limits: Limits
) -> tf.Tensor:
    """Apply to each image its `operation` (N,) at its `strength` (N,), which is in [-1, 1].

    Warps repeat the edge pixels, and shifts are rounded to integers.
    """
    if tf.config.get_visible_devices("GPU"):
        for stage in _STAGES:
            images = stage(images, operation, strength, limits)
        return images
    return _apply_per_image(images, operation, strength, limits)


# Always under XLA: TensorFlow's graph optimizer breaks these branches, and returns an empty batch.
@tf.function(jit_compile=True, autograph=False)
def _apply_per_image(
    images: tf.Tensor, operation: tf.Tensor, strength: tf.Tensor, limits: Limits
) -> tf.Tensor:
    def transform_image(arguments: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image, image_operation, image_strength = (argument[None] for argument in arguments)
        branches = [lambda: image] * len(Operation)
        for stage, operations in _STAGES.items():
            for operation_id in operations:
                # With the operation a constant, XLA drops the stage's other operations.
                stage_operation = (
                    image_operation if stage is _apply_warps else np.array([operation_id], np.int32)
                )
                branches[operation_id] = partial(
                    stage, image, stage_operation, image_strength, limits
                )
        return tf.switch_case(image_operation[0], branches)[0]

    return tf.map_fn(transform_image, (images, operation, strength), fn_output_signature=tf.float32)


def apply_trivialaugment(
    images: tf.Tensor, targets: tf.Tensor, draws: RandomStream, *, mirror: bool
) -> Batch:
    """Apply one random operation at a uniformly random strength, within the `WIDE` limits."""
    # If orientation determines the class, a rotation beyond 90 degrees changes it as a flip does.
    limits = WIDE if mirror else replace(WIDE, rotation=STANDARD.rotation)
    images = _flip_randomly(images, draws) if mirror else images
    operation, strength = _sample_operations(images, draws)
    return apply_operation(images, operation, strength, limits), targets


def apply_randaugment(
    images: tf.Tensor,
    targets: tf.Tensor,
    draws: RandomStream,
    *,
    mirror: bool,
    operations: int,
    magnitude: float,
) -> Batch:
    """Apply `operations` random operations, each at `magnitude` out of 30 with a random sign."""
    images = _flip_randomly(images, draws) if mirror else images
    strength = magnitude / MAX_MAGNITUDE
    for _ in range(operations):
        operation, direction = _sample_operations(images, draws)
        images = apply_operation(
            images, operation, tf.where(direction < 0, -strength, strength), STANDARD
        )
    return images, targets


def _sample_operations(images: tf.Tensor, draws: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
    choice, strength = tf.unstack(draws.uniform([tf.shape(images)[0], 2]), axis=1)
    return tf.cast(choice * len(Operation), tf.int32), 2 * strength - 1


def _flip_randomly(images: tf.Tensor, draws: RandomStream) -> tf.Tensor:
    flip = draws.uniform([tf.shape(images)[0], 1, 1, 1]) < 0.5
    return tf.where(flip, tf.image.flip_left_right(images), images)


def _apply_warps(
    images: tf.Tensor, operation: tf.Tensor, strength: tf.Tensor, limits: Limits
) -> tf.Tensor:
    def get_parameter(candidate: Operation, limit: float) -> tf.Tensor:
        return tf.where(operation == candidate, strength * limit, 0)

    _, height, width, _ = images.shape
    shear_angle_x = tf.atan(get_parameter(Operation.SHEAR_X, limits.shear))
    shear_angle_y = tf.atan(get_parameter(Operation.SHEAR_Y, limits.shear))
    # `warp_affine` shears by rotating an axis. Scaling that axis preserves the other coordinate.
    return warp_affine(
        images,
        shift_x=tf.round(get_parameter(Operation.SHIFT_X, limits.shift * width)),
        shift_y=tf.round(get_parameter(Operation.SHIFT_Y, limits.shift * height)),
        scale_x=1 / tf.cos(shear_angle_y),
        scale_y=1 / tf.cos(shear_angle_x),
        angle=get_parameter(Operation.ROTATE, math.radians(limits.rotation)) + shear_angle_y,
        shear=-shear_angle_x - shear_angle_y,
        interpolation="bilinear",
    )


def _apply_enhancements(
    images: tf.Tensor, operation: tf.Tensor, strength: tf.Tensor, limits: Limits
) -> tf.Tensor:
    baselines = {
        Operation.BRIGHTNESS: 0.0,
        Operation.SATURATION: color.convert_to_grayscale(images),
        Operation.CONTRAST: color.compute_mean_gray(images),
        Operation.SHARPNESS: color.smooth_images(images),
    }
    baseline = images
    for candidate, candidate_baseline in baselines.items():
        baseline = tf.where(
            operation[:, None, None, None] == candidate, candidate_baseline, baseline
        )
    return color.scale_difference(images, baseline, 1 + strength * limits.enhancement)


def _apply_lookup_tables(
    images: tf.Tensor, operation: tf.Tensor, strength: tf.Tensor, limits: Limits
) -> tf.Tensor:
    table_indices, strength = color.compute_table_indices(images), tf.abs(strength)
    histograms = color.compute_histograms(table_indices)
    tables = {
        Operation.POSTERIZE: color.build_posterize_table(tf.round(strength * limits.bits_dropped)),
        Operation.SOLARIZE: color.build_solarize_table(color.LEVELS * (1 - strength)),
        Operation.AUTOCONTRAST: color.build_autocontrast_table(histograms),
        Operation.EQUALIZE: color.build_equalize_table(histograms),
    }
    table = tf.zeros_like(histograms)
    for candidate, candidate_table in tables.items():
        table = tf.where(operation[:, None, None] == candidate, candidate_table, table)
    mapped = tf.gather(tf.reshape(tf.cast(table, tf.float32) / 255, [-1]), table_indices)
    return tf.where(operation[:, None, None, None] >= min(tables), mapped, images)


_STAGES = {
    _apply_warps: range(Operation.SHEAR_X, Operation.BRIGHTNESS),
    _apply_enhancements: range(Operation.BRIGHTNESS, Operation.POSTERIZE),
    _apply_lookup_tables: range(Operation.POSTERIZE, len(Operation)),
}
