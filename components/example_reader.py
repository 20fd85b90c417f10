"""Reads the examples that Transform wrote, and caches them for the process.

Images are indexed in one sequence: the training split's, then the test split's.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from augreg.models.datasets import MEMORY_LIMIT_BYTES, ImageSet
from augreg.schemas import feature_keys
from augreg.schemas.records.similarity import ImageGroups

IN_TEST_SPLIT = "in_test_split"
_CHUNK_SIZE = 256
_SORT_KEY = "order"
_TEST_SPLIT_OFFSET = 1 << 40  # sorts the test images after all training images
_STRING_FEATURES = (feature_keys.IMAGE, feature_keys.NAME)

Columns = dict[str, NDArray[Any]]


@functools.lru_cache(maxsize=1)
def read_columns(examples_directory: Path) -> Columns:
    """Return each image's name, label id, group, brightness bucket and split, by index."""
    keys = [
        feature_keys.NAME,
        feature_keys.LABEL_ID,
        feature_keys.SAMPLING_GROUP,
        feature_keys.BRIGHTNESS_BUCKET,
    ]
    chunks = list(_iter_chunks(examples_directory, keys))
    columns = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
    order = np.argsort(columns.pop(_SORT_KEY))
    return {key: values[order] for key, values in columns.items()}


def read_grouped_columns(examples_directory: Path, groups_directory: Path | None) -> Columns:
    """Return `read_columns`, with the groups and the split of a SimilarityGrouper if one ran."""
    columns = read_columns(examples_directory)
    if not groups_directory:
        return columns
    image_groups = ImageGroups.read(groups_directory)
    return columns | {
        feature_keys.SAMPLING_GROUP: np.array(image_groups.groups, np.int64),
        IN_TEST_SPLIT: np.array(image_groups.in_test_split),
    }


@functools.lru_cache(maxsize=1)
def read_images(
    examples_directory: Path, shape: tuple[int, int, int], memory_limit: int = MEMORY_LIMIT_BYTES
) -> ImageSet:
    """Return all images, by index.

    Args:
        examples_directory: Transform's examples.
        shape: The height, width and channel count of each image.
        memory_limit: The size in bytes above which the pixels are kept on disk.
    """
    chunks = (
        (
            np.frombuffer(b"".join(chunk[feature_keys.IMAGE]), np.uint8),
            chunk[feature_keys.LABEL_ID],
            chunk[_SORT_KEY],
        )
        for chunk in _iter_chunks(examples_directory, [feature_keys.IMAGE, feature_keys.LABEL_ID])
    )
    return ImageSet(chunks, shape, scratch=examples_directory, memory_limit=memory_limit)


def _iter_chunks(examples_directory: Path, keys: Sequence[str]) -> Iterator[Columns]:
    """Yield batches of the features `keys`, with each row's sort key and split."""
    spec = {
        key: tf.io.FixedLenFeature([], tf.string if key in _STRING_FEATURES else tf.int64)
        for key in (*keys, feature_keys.INDEX)
    }
    for split in (feature_keys.TRAIN, feature_keys.TEST):
        is_test = split == feature_keys.TEST
        files = sorted(map(str, (examples_directory / f"Split-{split}").iterdir()))
        compression = "GZIP" if files[0].endswith(".gz") else ""
        for records in tf.data.TFRecordDataset(files, compression).batch(_CHUNK_SIZE):
            chunk = {
                key: tensor.numpy() for key, tensor in tf.io.parse_example(records, spec).items()
            }
            chunk[_SORT_KEY] = chunk.pop(feature_keys.INDEX) + (
                _TEST_SPLIT_OFFSET if is_test else 0
            )
            yield chunk | {IN_TEST_SPLIT: np.full(len(records), is_test)}
