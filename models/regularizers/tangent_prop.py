"""Tangent propagation (section 7.14): the infinitesimal form of our affine augmentation."""

import tensorflow as tf

from augreg.models.augmentations.affine import AFFINE_DRAWS, DRAWS_PER_IMAGE, apply_distortion
from augreg.models.regularizers.tangent_base import TangentPenalty

_FINITE_DIFFERENCE_STEP = 0.01


class TangentProp(TangentPenalty, stream_name="TangentProp"):
    """Tangents of two shifts, two scales, rotation and shear, each in units of its bound."""

    def __init__(self, strength: float, **bounds: float) -> None:
        super().__init__(strength)
        self._bounds = bounds

    def compute_tangents(self, images: tf.Tensor) -> tf.Tensor:
        def perturb(parameter_index: int, bound_fraction: float) -> tf.Tensor:
            direction = tf.one_hot(tf.fill(tf.shape(images)[:1], parameter_index), DRAWS_PER_IMAGE)
            uniform = 0.5 + direction * bound_fraction / 2
            # Nearest-neighbor interpolation would not change the image in so small a step.
            return apply_distortion(
                images, uniform, mirror=False, interpolation="bilinear", **self._bounds
            )

        differences = [
            perturb(parameter_index, _FINITE_DIFFERENCE_STEP)
            - perturb(parameter_index, -_FINITE_DIFFERENCE_STEP)
            for parameter_index in AFFINE_DRAWS
        ]
        return tf.stack(differences, 1) / (2 * _FINITE_DIFFERENCE_STEP)
