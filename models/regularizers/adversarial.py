"""Adversarial training by the fast gradient sign method (section 7.13)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


def apply_fgsm(images: tf.Tensor, loss_gradient: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Return `images + epsilon * sign(loss_gradient)`, clipped to [0, 1]."""
    return tf.stop_gradient(tf.clip_by_value(images + epsilon * tf.sign(loss_gradient), 0, 1))


class Adversarial(Regularizer):
    """Averages the clean loss and the loss under an FGSM attack with epsilon `strength`."""

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        attacked = apply_fgsm(step.images, step.input_gradient(step.losses), self.strength)
        return tf.reduce_mean(step.compute_losses(step.forward(attacked).logits) - step.losses) / 2
