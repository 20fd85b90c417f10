"""The base class of tangent propagation and the manifold tangent classifier (section 7.14)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream


class TangentPenalty(Regularizer):
    """Penalizes the squared derivatives of the probabilities along each image's tangents."""

    def compute_tangents(self, images: tf.Tensor) -> tf.Tensor:
        """Return the tangents (N, tangents, H, W, C) of images (N, H, W, C)."""
        raise NotImplementedError

    def penalty(self, step: TrainStepContext, draws: RandomStream) -> tf.Tensor:
        # Random signs on the outputs give an unbiased estimate from one backward pass.
        probabilities = tf.nn.softmax(step.result.logits)
        signs = tf.where(draws.uniform(tf.shape(probabilities)) < 0.5, -1.0, 1.0)
        gradient = step.input_gradient(signs * probabilities)
        tangents = tf.stop_gradient(self.compute_tangents(step.images))
        derivatives = tf.reduce_sum(gradient[:, None] * tangents, [2, 3, 4])
        return self.strength * tf.reduce_mean(tf.reduce_sum(tf.square(derivatives), 1))
