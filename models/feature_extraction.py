"""Computes a frozen network's features for each image and augmented view."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from augreg.models import philox
from augreg.models.datasets import Dataset, FeatureSet, Floats, scale_pixels
from augreg.models.device import Device, get_training_device, set_matmul_precision
from augreg.models.factory import apply_augmentations, build_backbone
from augreg.models.graph_cache import GraphCache
from augreg.models.hardware import get_cpu_count
from augreg.models.inference import get_inference_batch_size, trace_for_device
from augreg.models.rng import PortableRandomStream
from augreg.models.serving.tta import IMAGE_SEEDS, compute_image_seeds
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import EXTRACTION_BATCH_SIZE
from augreg.schemas.records.training_config import ExtractionConfig, TrainingConfig
from augreg.schemas.study.linear_probe import get_training_extractions

TracedFunction = Callable[..., tf.Tensor]

_MAX_GPU_BATCH_SIZE = 32 * EXTRACTION_BATCH_SIZE

_backbones = GraphCache[TracedFunction](1)


class Extractor:
    """Computes backbone features of augmented views of images.

    Each image is augmented independently, with a seed computed from its own pixels and without its
    label. Its features therefore do not depend on the batch or on any label. The backbone is
    built by the first call of `extract_features`.
    """

    def __init__(self, extraction: ExtractionConfig, shape: tuple[int, ...]) -> None:
        self._extraction, self._device = extraction, get_training_device()
        set_matmul_precision("float32")
        self.batch_size = EXTRACTION_BATCH_SIZE
        if self._device.compile_step:
            max_batch_size = get_inference_batch_size(self._device, shape, extraction.image_size)
            self.batch_size = min(max_batch_size, _MAX_GPU_BATCH_SIZE)
        self._pixel_spec = tf.TensorSpec([None, *shape], tf.uint8)
        signature = self._pixel_spec, IMAGE_SEEDS, tf.TensorSpec([], tf.int64)
        self._augment = trace_for_device(self._augment_batch, signature, self._device)

    @property
    def runtime_hash(self) -> str:
        """The hash of the device and the libraries, which decide how the features are rounded."""
        return compute_digest(self._device.name, tf.__version__, keras.__version__)

    def augment_view(self, pixels: tf.Tensor, view_index: int) -> tf.Tensor:
        """Return one augmented view of each uint8 image, as float32 in [0, 1]."""
        return self._augment(pixels, compute_image_seeds(pixels), view_index)

    def extract_features(self, images: Dataset) -> Iterator[Floats]:
        """Return an iterator over the features (N, views, D), in batches of `batch_size`."""
        backbone = _get_backbone(self._extraction, images.shape, self._device)
        extract_batch = partial(self._extract_batch, backbone)
        # Kernels are selected by shape and round differently, so the last batch is padded too.
        starts = range(0, len(images), self.batch_size)
        rows = np.arange(len(starts) * self.batch_size) % len(images)
        batches = partial(images.select(rows).iter_batches, self.batch_size)
        features: Iterable[tf.Tensor]
        if self._device.compile_step:
            extract = tf.function(extract_batch, [self._pixel_spec], autograph=False)
            features = map(extract, batches())
        else:
            # The other workers are waiting for these features, so their cores are free.
            thread_count = max(1, get_cpu_count() // self._device.thread_count)
            options = tf.data.Options()
            options.threading.private_threadpool_size = thread_count
            dataset = tf.data.Dataset.from_generator(batches, output_signature=self._pixel_spec)
            dataset = dataset.map(extract_batch, thread_count, deterministic=True)
            features = dataset.with_options(options)
        return (
            batch.numpy()[: len(images) - start]
            for start, batch in zip(starts, features, strict=True)
        )

    def _extract_batch(self, backbone: TracedFunction, pixels: tf.Tensor) -> tf.Tensor:
        seeds = compute_image_seeds(pixels)
        features = tf.map_fn(
            lambda view_index: backbone(self._augment(pixels, seeds, view_index)),
            tf.range(self._extraction.views, dtype=tf.int64),
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        return tf.transpose(features, [1, 0, 2])

    def _augment_batch(
        self, pixels: tf.Tensor, seeds: tf.Tensor, view_index: tf.Tensor
    ) -> tf.Tensor:
        def augment_image(arguments: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            (image, key), dummy_targets = arguments, tf.ones([1, 1])
            augmentations = self._extraction.augmentation
            images, targets = apply_augmentations(
                augmentations, image[None], dummy_targets, PortableRandomStream(key)
            )
            if targets is not dummy_targets:
                raise InputError("An augmentation that changes targets needs an unfrozen network.")
            return tf.reshape(images, image.shape)

        arguments = scale_pixels(pixels), philox.fold_in(seeds, view_index)
        if self._device.compile_step:
            # It rewrites the per-image function to work on the whole batch, with the same results.
            return tf.vectorized_map(augment_image, arguments)
        return tf.map_fn(augment_image, arguments, fn_output_signature=tf.float32)


def extract_training_features(images: Dataset, training: TrainingConfig) -> FeatureSet:
    """Return a linear probe's training data: unaugmented features, then any augmented views."""
    extractions = get_training_extractions(training).values()
    extractors = (Extractor(extraction, images.shape) for extraction in extractions)
    features = [
        np.concatenate(list(extractor.extract_features(images))) for extractor in extractors
    ]
    return FeatureSet(features, images.labels)


def _get_backbone(
    extraction: ExtractionConfig, shape: tuple[int, ...], device: Device
) -> TracedFunction:
    """Return the traced backbone. The last is cached, since each augmentation needs it."""

    def trace_backbone() -> TracedFunction:
        model = build_backbone(extraction.network, extraction.image_size, shape)
        return trace_for_device(
            lambda images: model(images, training=False), [tf.TensorSpec([None, *shape])], device
        )

    key = compute_digest(extraction.network, extraction.image_size, shape, device)
    return _backbones.get_or_create(key, trace_backbone)
