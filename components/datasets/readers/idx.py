"""Read the IDX files of MNIST and similar data sets, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.archives import check_expansion
from augreg.components.datasets.readers.base import Item, Source
from augreg.components.datasets.split_names import find_split_in_path
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

_FILENAME_PATTERN = re.compile(
    r"(?P<set>[^/]*?)[-_.]?(images|labels)[-_.]idx(?P<axes>\d)[-_.]ubyte(\.gz)?$"
)
_UINT8_MAGIC = b"\0\0\x08"


def is_idx(name: str) -> bool:
    """Return whether `name` is that of an IDX file of images or labels."""
    return bool(_FILENAME_PATTERN.search(name))


def read(files: Mapping[str, Path], settings: DataSettings) -> Source:
    """Open each pair of an image file and a label file as a shard.

    Raises:
        InputError: If a file has no counterpart.
    """
    # Downloads often contain each file twice, with and without compression.
    file_pairs: dict[str, dict[bool, Path]] = {}
    for name, path in files.items():
        if match := _FILENAME_PATTERN.search(name):
            file_pairs.setdefault(match["set"], {}).setdefault(match["axes"] == "1", path)
    shards = []
    for name, pair in file_pairs.items():
        if len(pair) < 2:
            missing_role = "images" if True in pair else "labels"
            raise InputError(f"{next(iter(pair.values()))} has no matching file of {missing_role}.")
        split = find_split_in_path(name, {"t10k": "test"} | settings.splits)
        shards.append(partial(_iter_items, name, pair[False], pair[True], split))
    return Source(
        "idx files", [path for pair in file_pairs.values() for path in pair.values()], shards
    )


def _iter_items(name: str, images_file: Path, labels_file: Path, split: str) -> Iterator[Item]:
    images, labels = _read_array(images_file), _read_array(labels_file)
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise InputError(
            f"{images_file} has shape {images.shape}, and its labels {labels.shape}. They must be "
            "(N, H, W) and (N,)."
        )
    for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        yield Item(f"{name}#{index}", str(label), image, split)


def _read_array(path: Path) -> NDArray[np.uint8]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, axis_count = struct.unpack("3sB", file.read(4))
            shape = struct.unpack(f">{axis_count}I", file.read(4 * axis_count))
            if magic != _UINT8_MAGIC:
                raise EOFError
            check_expansion(path, math.prod(shape))
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (EOFError, ValueError, struct.error, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is truncated or is not an idx file of bytes.") from None
