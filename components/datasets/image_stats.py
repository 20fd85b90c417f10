"""Compute the hash, size, value range and descriptor of each image, and cache them."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from augreg.components.datasets.cache import get_or_create_directory
from augreg.components.datasets.decoding import UnreadableError, UnsupportedError
from augreg.components.datasets.image_cache import DecodedImageCache
from augreg.components.datasets.near_duplicates import descriptors
from augreg.components.datasets.near_duplicates.clustering import find_near_duplicates
from augreg.components.datasets.readers.base import (
    ITEMS_PER_SHARD,
    Item,
    ShardReader,
    Source,
    map_items,
)
from augreg.schemas.base import compute_digest
from augreg.schemas.source_hash import hash_dataset_code

_ITEM_COLUMNS = ["part", "position", "name", "label", "split", "group", "superclass"]
_STATISTICS_COLUMNS = [
    "digest",
    "height",
    "width",
    "channels",
    "low",
    "high",
    "remark",
    "problem",
    "foreign",
]
_STATISTICS_FILE, _DESCRIPTORS_FILE = "facts.parquet", "descriptors.npy"


class ImageStatistics(NamedTuple):
    """The statistics and descriptors of a data set's images."""

    # The listed images with their pixel statistics, the `near_duplicate_id` that near-duplicates
    # have in common, and as `descriptor` a row index into `descriptors`.
    images: pd.DataFrame
    descriptors: NDArray[np.float16]


def list_items(source: Source) -> pd.DataFrame:
    """Return one row per image, with the columns that are known without decoding it."""
    rows = (
        (shard_index, position, item.name, item.label, item.split, item.group, item.superclass)
        for shard_index, shard in enumerate(source.parts)
        for position, item in enumerate(shard())
    )
    return pd.DataFrame(rows, columns=_ITEM_COLUMNS)


def scan_images(
    source: Source, listed: pd.DataFrame, files_key: str, cache: Path
) -> ImageStatistics:
    """Decode the listed images, or load their statistics from `cache`.

    Args:
        source: The data set.
        listed: The rows of `list_items` to decode.
        files_key: A fingerprint of the files that contain the images.
        cache: The workspace's cache directory.
    """
    locations = [listed[column].tolist() for column in ("part", "position", "name")]
    key = compute_digest(files_key, *locations, hash_dataset_code())
    directory = get_or_create_directory(
        cache / f"scan-{key}", partial(_write_statistics, source, listed, DecodedImageCache(cache))
    )
    statistics = pd.read_parquet(directory / _STATISTICS_FILE)
    images = pd.concat([listed.reset_index(drop=True), statistics], axis=1)
    return ImageStatistics(images, np.load(directory / _DESCRIPTORS_FILE))


def _write_statistics(
    source: Source, listed: pd.DataFrame, image_cache: DecodedImageCache, directory: Path
) -> None:
    results = (
        result
        for shard_index, positions in listed.groupby("part").position
        for result in map_items(
            partial(_measure_image, image_cache),
            partial(_select_items, source.parts[shard_index], set(positions)),
        )
    )
    rows: list[tuple[object, ...]] = []
    miniatures = np.empty((len(listed), descriptors.PACKED_LENGTH), np.float16)
    while batch := list(itertools.islice(results, ITEMS_PER_SHARD)):
        miniatures[len(rows) : len(rows) + len(batch)] = descriptors.pack_miniatures(
            [miniature for _, miniature in batch]
        )
        rows += [row for row, _ in batch]
    statistics = pd.DataFrame(rows, columns=_STATISTICS_COLUMNS)
    del rows
    # Sorting by hash makes the result independent of the layout.
    digests, first_indices, statistics["descriptor"] = np.unique(statistics.digest, True, True)
    miniatures = miniatures[first_indices]
    batches = np.array_split(miniatures, 1 + len(miniatures) // ITEMS_PER_SHARD)
    vectors = np.concatenate([descriptors.compute_descriptors(batch) for batch in batches])
    near_duplicates = find_near_duplicates(miniatures, vectors)
    statistics["near_duplicate_id"] = digests[near_duplicates.original][statistics.descriptor]
    statistics["is_crowded"] = near_duplicates.is_in_dense_cluster[statistics.descriptor]
    statistics.to_parquet(directory / _STATISTICS_FILE)
    np.save(directory / _DESCRIPTORS_FILE, vectors.astype(np.float16))


def _select_items(shard: ShardReader, positions: set[int]) -> Iterator[Item]:
    return (item for position, item in enumerate(shard()) if position in positions)


def _measure_image(
    image_cache: DecodedImageCache, item: Item
) -> tuple[tuple[object, ...], descriptors.Floats]:
    try:
        image, digest, warning = image_cache.open(item.content)
    except UnreadableError as error:
        error_columns = str(error), isinstance(error, UnsupportedError)
        return (0, 0, 0, 0, math.nan, math.nan, "", *error_columns), descriptors.BLANK
    pixels = image.pixels
    value_range = (math.nan,) * 2 if pixels.dtype == np.uint8 else (pixels.min(), pixels.max())
    shape = image.height, image.width, pixels.shape[-1]
    return (
        digest,
        *shape,
        *map(float, value_range),
        warning,
        "",
        False,
    ), descriptors.make_miniature(image)
