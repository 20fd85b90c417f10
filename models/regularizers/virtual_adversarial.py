"""Virtual adversarial training (section 7.13; Miyato et al., 2018)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


class VirtualAdversarial(Regularizer, stream_name="VirtualAdversarial"):
    """Penalizes the KL divergence of predictions on adversarially perturbed unlabelled images.

    `radius` is the root mean square of the perturbation. One power iteration estimates its
    direction.
    """

    def __init__(self, strength: float, *, radius: float) -> None:
        super().__init__(strength)
        self._radius = radius

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        images = step.unlabelled
        clean = tf.stop_gradient(tf.nn.log_softmax(step.forward(images).logits))

        def compute_divergence(perturbation: tf.Tensor) -> tf.Tensor:
            perturbed = tf.nn.log_softmax(step.forward(images + perturbation).logits)
            return tf.reduce_sum(tf.exp(clean) * (clean - perturbed), 1)

        initial_perturbation = draws.normal(tf.shape(images)) * self._radius / 10
        [direction] = tf.gradients(compute_divergence(initial_perturbation), initial_perturbation)
        direction_rms = tf.sqrt(tf.reduce_mean(tf.square(direction), [1, 2, 3], keepdims=True))
        perturbation = tf.stop_gradient(
            self._radius * tf.math.divide_no_nan(direction, direction_rms)
        )
        return self.strength * tf.reduce_mean(compute_divergence(perturbation))
