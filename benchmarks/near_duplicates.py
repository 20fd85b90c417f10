"""Measures the recall and the CPU time of near-duplicate detection.

python -m benchmarks.near_duplicates planted CLASS_DIRECTORIES
python -m benchmarks.near_duplicates time CIFAR_DIRECTORY 60000
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageOps

from augreg.components.datasets import image_stats, splits, validation
from augreg.components.datasets.image_cache import DecodedImageCache
from augreg.components.datasets.indexing import index_dataset
from augreg.components.datasets.near_duplicates import descriptors
from augreg.components.datasets.source_resolver import open_source
from augreg.schemas.study.data_config import DataSettings

# Each duplicate is then saved as a JPEG of the given quality.
DUPLICATE_TRANSFORMS: dict[str, tuple[Callable[[Image.Image], Image.Image], int]] = {
    "resaved": (lambda image: image, 50),
    "halved": (lambda image: image.resize((image.width // 2, image.height // 2)), 75),
    "10% brighter": (lambda image: ImageEnhance.Brightness(image).enhance(1.1), 75),
    "20% brighter": (lambda image: ImageEnhance.Brightness(image).enhance(1.2), 75),
    "mirrored": (ImageOps.mirror, 75),
}
# The functions of near-duplicate detection, each with the module through which it is called.
TIMED_FUNCTIONS = (
    (descriptors, descriptors.make_miniature),
    (descriptors, descriptors.pack_miniatures),
    (descriptors, descriptors.compute_descriptors),
    (image_stats, image_stats.find_near_duplicates),
    (splits, splits._cluster_near_duplicates),
    (validation, validation._find_closest_pairs),
)


def measure_recall(photos: Path, work_directory: Path) -> None:
    """Add one near-duplicate of each of `photos`, and print how many are detected, by kind."""
    root = Path(shutil.copytree(photos, work_directory / "photos"))
    names = sorted(str(path.relative_to(root)) for path in root.glob("*/*"))
    duplicates = pd.DataFrame(
        {"original": names, "kind": np.resize(list(DUPLICATE_TRANSFORMS), len(names))}
    )
    duplicates["copy"] = [f"{Path(name).parent}/x{index}.jpg" for index, name in enumerate(names)]
    for original, kind, duplicate in duplicates.itertuples(index=False):
        transform, quality = DUPLICATE_TRANSFORMS[kind]
        transform(Image.open(root / original).convert("RGB")).save(
            root / duplicate, quality=quality
        )
    dataset_index = index_dataset(DataSettings(source=str(root)), work_directory / "cache")
    groups = pd.read_parquet(dataset_index.manifest).set_index("name").unit
    duplicates["detected"] = groups[names].to_numpy() == groups[duplicates["copy"]].to_numpy()
    print(duplicates.groupby("kind").detected.agg(["sum", "count"]))
    print(f"{len(names):,} originals form {groups[names].nunique():,} groups.")


def measure_overhead(cifar_directory: Path, image_count: int, work_directory: Path) -> None:
    """Ingest `image_count` images, and print the CPU time of near-duplicate detection."""
    from augreg.components.example_gen import iter_serialized_examples

    settings = DataSettings(
        source=str(_write_spliced_images(cifar_directory, image_count, work_directory))
    )
    cache = work_directory / "cache"
    cpu_seconds = {function.__name__: 0.0 for _, function in TIMED_FUNCTIONS}

    def wrap_with_timer(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments)
            cpu_seconds[name] += time.thread_time() - start
            return result

        return call

    for module, function in TIMED_FUNCTIONS:
        name = function.__name__
        mock.patch.object(module, name, wrap_with_timer(function, name)).start()
    start = time.process_time()
    dataset_index, shards = index_dataset(settings, cache), open_source(settings, cache).parts
    with (work_directory / "examples").open("wb") as file:
        for index, rows in pd.read_parquet(dataset_index.manifest).groupby("part"):
            preprocessing = dataset_index.summary.preparation
            for _, record in iter_serialized_examples(
                shards[index], rows, preprocessing, DecodedImageCache(cache)
            ):
                file.write(record)
    detection_seconds = sum(cpu_seconds.values())
    other_seconds = time.process_time() - start - detection_seconds
    print({name: round(seconds, 1) for name, seconds in cpu_seconds.items()})
    print(
        f"{image_count:,} images: near-duplicate detection adds {detection_seconds:.1f} CPU s "
        f"to {other_seconds:.1f} ({detection_seconds / other_seconds:.0%})."
    )


def _write_spliced_images(cifar_directory: Path, image_count: int, work_directory: Path) -> Path:
    """Write CIFAR's images, followed by splices of the top and bottom halves of two of them."""
    shards = open_source(DataSettings(source=str(cifar_directory)), work_directory).parts
    originals = np.stack([item.content for read_shard in shards for item in read_shard()])  # type: ignore[misc]
    top_indices = np.arange(image_count) % len(originals)
    images = originals[top_indices]
    images[:, 16:] = originals[
        (top_indices + np.arange(image_count) // len(originals)) % len(originals), 16:
    ]
    np.savez(work_directory / "images.npz", x=images, y=top_indices % 10)
    return work_directory / "images.npz"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["planted", "time"])
    parser.add_argument("data", type=Path)
    parser.add_argument("images", type=int, nargs="?", default=60_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.measure == "planted":
            measure_recall(arguments.data, Path(directory))
        else:
            measure_overhead(arguments.data.resolve(), arguments.images, Path(directory))
