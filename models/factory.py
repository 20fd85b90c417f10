"""Builds networks, augmentations and training modes from a training configuration."""

import pkgutil
import random
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import tensorflow as tf

from augreg.models.datasets import TrainingData, scale_pixels
from augreg.models.device import Device
from augreg.models.graph_cache import GraphCache
from augreg.models.inference import get_inference_batch_size
from augreg.models.networks.head import LinearProbeMode, build_frozen_head
from augreg.models.networks.layers import Adaptive, Tap
from augreg.models.networks.resize import resize_images
from augreg.models.rng import RandomStream
from augreg.schemas.base import compute_digest
from augreg.schemas.parts.registry import get_import_path
from augreg.schemas.records.training_config import (
    PluginConfig,
    TrainingConfig,
    scale_to_longer_side,
)

Batch = tuple[tf.Tensor, tf.Tensor]

_compiled_augmentations = GraphCache[Callable[..., Batch]]()


def load_plugin(plugin: PluginConfig) -> Any:
    """Import and return the function or class of a built-in or user plugin."""
    return pkgutil.resolve_name(get_import_path(plugin.path))


def build_network(training: TrainingConfig, shape: Sequence[int], class_count: int) -> keras.Model:
    """Return a model from images of `shape` in [0, 1] to logits, initialized from the seed."""
    if training.is_head_only:
        backbone = build_backbone(training.network, training.image_size, shape)
        logits = build_frozen_head(training, backbone.output, class_count)
        return keras.Model(backbone.input, logits)
    if training.shares_graph:
        # Keras's initializers use this generator. Seeding TensorFlow too would clear its caches,
        # and every shared graph would be optimized again for each cell.
        random.seed(training.seed)
    else:
        keras.utils.set_random_seed(training.seed)
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(
        "float32" if training.precision == "tensorfloat32" else training.precision
    )
    try:
        images = keras.Input(tuple(shape))
        inputs = Tap("input")(resize_images(images, training.get_input_size(*shape[:2])))
        logits = _apply_network(
            training.network, inputs, class_count, batch_norm=training.batch_norm
        )
        return keras.Model(images, keras.ops.cast(logits, "float32"))
    finally:
        keras.config.set_dtype_policy(previous_policy)


def build_backbone(
    network: PluginConfig, image_size: int | None, shape: Sequence[int]
) -> keras.Model:
    """Return a frozen model from images in [0, 1] to features. It does not depend on a seed."""
    keras.utils.set_random_seed(0)
    images = keras.Input(tuple(shape))
    inputs = resize_images(images, scale_to_longer_side(image_size, *shape[:2]))
    backbone = keras.Model(images, _apply_network(network, inputs, None, batch_norm=True))
    backbone.trainable = False
    return backbone


def _apply_network(
    network: PluginConfig, images: Any, class_count: int | None, *, batch_norm: bool
) -> Any:
    weights = {"weights": network.weights} if network.weights else {}
    return load_plugin(network)(
        images, class_count, batch_norm=batch_norm, **network.options, **weights
    )


def initialize_network(training: TrainingConfig, data: TrainingData) -> keras.Model:
    """Return the untrained network, with its `Adaptive` layers set from the training images."""
    network = build_network(training, data.train.shape, len(data.classes))
    for layer in network.layers:
        if isinstance(layer, Adaptive):
            layer.adapt(keras.Model(network.input, layer.input)(layer.sample_images(data.train)))
    return network


def apply_augmentations(
    augmentations: Sequence[PluginConfig],
    images: tf.Tensor,
    targets: tf.Tensor,
    draws: RandomStream,
) -> Batch:
    """Apply each augmentation to images (N, H, W, C) in [0, 1] and targets (N, classes)."""
    for augmentation in augmentations:
        images, targets = load_plugin(augmentation)(images, targets, draws, **augmentation.options)
    return images, targets


def compile_augmentation(
    augmentations: Sequence[PluginConfig], class_count: int
) -> Callable[..., Batch]:
    """Return a function from (uint8 images, class ids, RNG key) to (images, targets).

    The key holds the seed and the step. Cells with the same augmentation share the function, so XLA
    compiles it once.
    """

    def augment_batch(pixels: tf.Tensor, labels: tf.Tensor, key: tf.Tensor) -> Batch:
        draws = RandomStream(key).stream("augmentation")
        return apply_augmentations(
            augmentations, scale_pixels(pixels), tf.one_hot(labels, class_count), draws
        )

    return _compiled_augmentations.get_or_create(
        compute_digest(augmentations, class_count),
        lambda: tf.function(augment_batch, autograph=False, jit_compile=bool(augmentations)),
    )


class TrainingMode(Protocol):
    """What differs between training a network on images and a linear probe on their features."""

    def configure_device(self, device: Device) -> Device:
        """Return `device` with the execution settings that suit this mode."""

    def initialize_network(self, training: TrainingConfig, data: TrainingData) -> keras.Model:
        """Return the untrained model from preprocessed examples to logits."""

    def build_augmentation(
        self, training: TrainingConfig, data: TrainingData
    ) -> Callable[..., Batch]:
        """Return a function from (examples, class ids, RNG key) to (model inputs, targets)."""

    def preprocess_batch(self, examples: tf.Tensor) -> tf.Tensor:
        """Return the model's inputs for a batch from the dataset, without augmentation."""

    def get_inference_batch_size(
        self, training: TrainingConfig, data: TrainingData, device: Device
    ) -> int:
        """Return the number of examples to classify at once."""

    def get_stored_weights(self, network: keras.Model) -> list[keras.Variable]:
        """Return the weights of a `build_network` model that the trained model's file holds."""


class EndToEndMode:
    """The `TrainingMode` in which a whole network trains on an `ImageSet`."""

    def configure_device(self, device: Device) -> Device:
        return device

    def initialize_network(self, training: TrainingConfig, data: TrainingData) -> keras.Model:
        return initialize_network(training, data)

    def build_augmentation(
        self, training: TrainingConfig, data: TrainingData
    ) -> Callable[..., Batch]:
        return compile_augmentation(training.augmentation, len(data.classes))

    def preprocess_batch(self, examples: tf.Tensor) -> tf.Tensor:
        return scale_pixels(examples)

    def get_inference_batch_size(
        self, training: TrainingConfig, data: TrainingData, device: Device
    ) -> int:
        return get_inference_batch_size(device, data.train.shape, training.image_size)

    def get_stored_weights(self, network: keras.Model) -> list[keras.Variable]:
        return list(network.weights)


def get_training_mode(training: TrainingConfig) -> TrainingMode:
    """Return the linear probe mode for a frozen network, and otherwise the end-to-end mode."""
    return LinearProbeMode() if training.is_head_only else EndToEndMode()
