"""Classification heads, and the linear probe: its layers, its training and its NumPy prediction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor
from scipy import special

from augreg.models.datasets import Floats, TrainingData
from augreg.models.device import Device
from augreg.models.heads.forward import compute_logits
from augreg.models.networks.layers import Tap
from augreg.models.rng import RandomStream
from augreg.schemas.records.training_config import Head, TrainingConfig

# A linear probe's step takes far less time than a call from Python.
_STEPS_PER_CALL = 64
_STANDARDIZATION_SAMPLE_SIZE = 8192
_INFERENCE_BATCH_SIZE = 1024


class Standardization(keras.layers.Layer):
    """Scales each feature to mean 0 and variance 1, so that one recipe suits every backbone."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(shape[-1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape[-1:], "ones", trainable=False, name="scale")

    def adapt(self, features: Floats) -> None:
        """Set the mean and the scale from `features` (N, D) of the training images."""
        variance = features.var(0, dtype=np.float64)
        self.mean.assign(features.mean(0, dtype=np.float64))
        # The added term keeps a nearly constant feature from dominating predictions on new images.
        self.scale.assign((variance + 0.01 * variance.mean() + 1e-12) ** -0.5)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.mean) * self.scale


def build_classification_head(features: KerasTensor, class_count: int) -> KerasTensor:
    """Return logits that start at zero, so early steps do not disturb a pretrained backbone."""
    dropped = Tap("dropout")(Tap("features")(features))
    return keras.layers.Dense(class_count, kernel_initializer="zeros")(dropped)


def build_linear_probe(features: KerasTensor, class_count: int) -> KerasTensor:
    """Return the logits of a linear classifier on frozen, standardized features (N, D)."""
    return build_classification_head(Standardization()(features), class_count)


def predict_with_linear_probe(weights: Sequence[Floats], features: Floats) -> Floats:
    """Return the probabilities that `build_linear_probe` with `weights` gives for (..., D)."""
    mean, scale, kernel, bias = weights
    return np.asarray(special.softmax((features - mean) * scale @ kernel + bias, -1))


class StoredHead(keras.layers.Layer):
    """A head of `grid.head`, from features (N, D) to logits. Its weights are assigned, not trained.

    Args:
        head: The kind of head.
        shapes: The shapes of the weights that `compute_logits` takes.
    """

    def __init__(self, head: Head, shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self._head = head
        self._arrays = [self.add_weight(shape, "zeros", trainable=False) for shape in shapes]

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return compute_logits(self._head, self._arrays, features, keras.ops)


def build_frozen_head(
    training: TrainingConfig, features: KerasTensor, class_count: int
) -> KerasTensor:
    """Return the logits of the head that `training` puts on frozen features (N, D)."""
    if training.head:
        return StoredHead(training.head, training.head_shapes)(features)
    return build_linear_probe(features, class_count)


def predict_with_head(head: Head | None, weights: Sequence[Floats], features: Floats) -> Floats:
    """Return the probabilities (N, views, classes) for stored features (N, views, D).

    Args:
        head: The kind of head, or None for the linear probe.
        weights: The Trainer's weights.
        features: The frozen network's features.
    """
    if not head:
        return predict_with_linear_probe(weights, features)
    logits = compute_logits(head, weights, features.reshape(-1, features.shape[-1]))
    return np.asarray(special.softmax(logits, -1)).reshape(*features.shape[:-1], -1)


class LinearProbeMode:
    """The `TrainingMode` in which only a linear probe trains, on a `FeatureSet`."""

    def configure_device(self, device: Device) -> Device:
        return replace(device, steps_per_call=_STEPS_PER_CALL)

    def initialize_network(self, training: TrainingConfig, data: TrainingData) -> keras.Model:
        features = keras.Input(data.train.shape[-1:])
        probe = keras.Model(features, build_linear_probe(features, len(data.classes)))
        [standardization] = [layer for layer in probe.layers if isinstance(layer, Standardization)]
        sample = np.random.default_rng(0).permutation(len(data.train))[
            :_STANDARDIZATION_SAMPLE_SIZE
        ]
        standardization.adapt(self.preprocess_batch(data.train.take(sample)).numpy())
        return probe

    def build_augmentation(
        self, training: TrainingConfig, data: TrainingData
    ) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
        view_count, class_count = data.train.shape[0], len(data.classes)

        def sample_views(
            features: tf.Tensor, labels: tf.Tensor, key: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor]:
            uniform = RandomStream(key).stream("augmentation").uniform(tf.shape(labels))
            view_indices = tf.cast(uniform * view_count, tf.int32)
            return tf.gather(features, view_indices, batch_dims=1), tf.one_hot(labels, class_count)

        return sample_views

    def preprocess_batch(self, examples: tf.Tensor) -> tf.Tensor:
        return examples[:, 0]

    def get_inference_batch_size(
        self, training: TrainingConfig, data: TrainingData, device: Device
    ) -> int:
        return _INFERENCE_BATCH_SIZE

    def get_stored_weights(self, network: keras.Model) -> list[keras.Variable]:
        if isinstance(network.layers[-1], StoredHead):
            return list(network.layers[-1].weights)
        # The probe's mean, scale, kernel and bias follow the backbone's weights.
        return list(network.weights[-4:])
