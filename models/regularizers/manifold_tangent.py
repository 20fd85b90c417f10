"""The manifold tangent classifier (section 7.14; Rifai et al., 2011)."""

import math

import keras
import tensorflow as tf

from augreg.models.datasets import TrainingData, scale_pixels
from augreg.models.regularizers.tangent_base import TangentPenalty
from augreg.models.rng import RandomStream

_HIDDEN_UNITS = 64
_CONTRACTION_WEIGHT = 0.1
_STEP_COUNT = 500
_BATCH_SIZE = 64


class ManifoldTangent(TangentPenalty, stream_name="ManifoldTangent"):
    """Tangents are the leading singular vectors of a contractive autoencoder's Jacobian.

    The autoencoder has one sigmoid layer and tied weights, and learns from the cell's own subset.
    """

    def __init__(self, strength: float, *, tangents: int) -> None:
        super().__init__(strength)
        self._tangent_count = tangents

    def prepare(self, network: keras.Model, data: TrainingData, draws: RandomStream) -> None:
        input_size = math.prod(data.train.shape)
        self._weights = tf.Variable(
            draws.normal([input_size, _HIDDEN_UNITS]) / math.sqrt(input_size)
        )
        self._bias = tf.Variable(tf.zeros(_HIDDEN_UNITS))
        decoder_bias = tf.Variable(tf.zeros(input_size))
        variables = [self._weights, self._bias, decoder_bias]
        optimizer = keras.optimizers.Adam(min(0.01, 1 / input_size))
        optimizer.build(variables)

        @tf.function(autograph=False)
        def run_train_step(pixels: tf.Tensor) -> None:
            images = tf.reshape(scale_pixels(pixels), [-1, input_size])
            code = self.encode(images)
            error = tf.matmul(code, self._weights, transpose_b=True) + decoder_bias - images
            squared_jacobian = tf.square(code * (1 - code)) * tf.reduce_sum(
                tf.square(self._weights), 0
            )
            loss = tf.reduce_sum(tf.square(error)) + _CONTRACTION_WEIGHT * tf.reduce_sum(
                squared_jacobian
            )
            optimizer.apply(tf.gradients(loss / _BATCH_SIZE, variables), variables)

        batches = tf.random.stateless_uniform(
            [_STEP_COUNT, _BATCH_SIZE], draws.seed(), 0, len(data.train), tf.int64
        )
        for indices in batches.numpy():
            run_train_step(data.train.take(indices))

    def encode(self, flat_images: tf.Tensor) -> tf.Tensor:
        """Return the autoencoder's hidden activations for images of shape (N, H * W * C)."""
        return tf.sigmoid(tf.matmul(flat_images, self._weights) + self._bias)

    def compute_tangents(self, images: tf.Tensor) -> tf.Tensor:
        code = self.encode(tf.reshape(images, [-1, self._weights.shape[0]]))
        slopes = (code * (1 - code))[:, :, None]
        # The Jacobian is slopes * weights^T. Its small Gram matrix has the same left vectors.
        gram = tf.matmul(self._weights, self._weights, transpose_a=True)
        _, vectors = tf.linalg.eigh(slopes * gram * tf.linalg.matrix_transpose(slopes))
        tangents = tf.einsum(
            "dh,nhk->nkd", self._weights, slopes * vectors[:, :, -self._tangent_count :]
        )
        return tf.reshape(
            tf.math.l2_normalize(tangents, 2), [-1, self._tangent_count, *images.shape[1:]]
        )
