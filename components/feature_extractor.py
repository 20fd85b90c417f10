"""FeatureExtractor: stores a frozen network's features of every image, under one augmentation."""

import functools
import hashlib
import math
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import BaseChannel, standard_artifacts

from augreg.components import example_reader
from augreg.components.artifacts import Features, read_features
from augreg.components.context import NodeContext
from augreg.components.feature_cache import SHARD_SIZE, FeatureCache, Floats, Hashes, Rows
from augreg.models.augmentations.visualization import SAMPLE_COUNT, make_image_grid
from augreg.models.datasets import ImageSet
from augreg.models.feature_extraction import Extractor
from augreg.models.progress import Progress
from augreg.schemas.records.history import SAMPLES_FILE
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.training_config import ExtractionConfig
from augreg.schemas.study.linear_probe import get_extractions

_HASH_BATCH_SIZE = 32


@component
def FeatureExtractor(
    examples: InputArtifact[standard_artifacts.Examples],
    extracted: OutputArtifact[Features],
    settings: Parameter[str],
    prepared: Parameter[str],
    workspace: Parameter[str],
    feature_cache_key: Parameter[str],
) -> None:
    """Write the features of all `examples`, and a grid of augmented samples.

    Only the images whose features are not in the workspace's cache pass through the backbone.

    Args:
        examples: Transform's examples.
        extracted: Receives an array of shape (images, augmented views, D).
        settings: An ExtractionConfig as JSON.
        prepared: The PreprocessingConfig of `examples` as JSON.
        workspace: The workspace's directory.
        feature_cache_key: The hash of `settings`, of their code and of the images' shape.
    """
    image_shape = PreprocessingConfig.model_validate_json(prepared).shape
    # The images are read sequentially, so holding them all in memory would gain nothing.
    images = example_reader.read_images(Path(examples.uri), image_shape, memory_limit=2**20)
    extractor = Extractor(ExtractionConfig.model_validate_json(settings), images.shape)
    cache = FeatureCache(Path(workspace), feature_cache_key, extractor.runtime_hash)
    directory, hashes = Path(extracted.uri), _hash_images(images)
    is_cached = np.zeros(len(images), bool)

    def iter_features() -> Iterator[tuple[Rows, Floats]]:
        for rows, features in cache.iter_cached_features(hashes):
            is_cached[rows] = True
            yield rows, features
        for rows, features in _extract_shards(extractor, images, np.flatnonzero(~is_cached)):
            cache.write_shard(hashes[rows], features)
            yield rows, features

    cache.write_artifact(directory, hashes, iter_features())
    originals = images.take(np.linspace(0, len(images) - 1, SAMPLE_COUNT).astype(np.int64))
    augmented = np.round(np.clip(extractor.augment_view(originals, 0), 0, 1) * 255).astype(np.uint8)
    make_image_grid(originals.numpy(), augmented).save(directory / SAMPLES_FILE)
    extracted.set_int_custom_property("features", read_features(directory).shape[-1])
    extracted.set_int_custom_property("cached_images", int(is_cached.sum()))


def create_component(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return the FeatureExtractor of the features that `context.instance` names."""
    record = context.record
    if context.planned:
        node_id = context.planned.features[context.instance]
        extraction = get_extractions(context.cell)[context.instance]
    else:
        assert record.similarity
        node_id, extraction = (
            record.nodes.embeddings[context.instance],
            record.similarity.extraction,
        )
    return FeatureExtractor(
        **inputs,
        settings=extraction.model_dump_json(),
        prepared=context.record.data.preparation.model_dump_json(),
        workspace=str(context.workspace_directory),
        feature_cache_key=context.record.feature_cache_keys.get(node_id, node_id),
    )


@functools.lru_cache(maxsize=1)
def _hash_images(images: ImageSet) -> Hashes:
    """Return 128 bits of the SHA-256 of each image's pixels, in hexadecimal."""
    batches = (batch.numpy() for batch in images.iter_batches(_HASH_BATCH_SIZE))
    digests = [hashlib.sha256(pixels).hexdigest()[:32] for batch in batches for pixels in batch]
    return np.array(digests, np.bytes_)


def _extract_shards(
    extractor: Extractor, images: ImageSet, rows: Rows
) -> Iterator[tuple[Rows, Floats]]:
    """Yield consecutive slices of `rows` with their features, and report the progress."""
    if not len(rows):
        return
    batches, start_time = extractor.extract_features(images.select(rows)), time.monotonic()
    batch_count, done_count = math.ceil(SHARD_SIZE / extractor.batch_size), 0
    while shard_batches := list(islice(batches, batch_count)):
        features = np.concatenate(shard_batches)
        yield rows[done_count : done_count + len(features)], features
        done_count += len(features)
        remaining_count = len(rows) - done_count
        remaining_seconds = (time.monotonic() - start_time) / done_count * remaining_count
        step = len(images) - remaining_count
        state = f"features of image {step:,}/{len(images):,}"
        Progress(step, len(images), state, remaining_seconds).report()
