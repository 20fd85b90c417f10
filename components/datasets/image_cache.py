"""Cache a downsampled copy of each large image, so that it is decoded only once.

That decoding is at full resolution, since the hash of all pixels determines the image's split.
"""

import contextlib
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from augreg.components.datasets.decoding import read_image
from augreg.components.datasets.file_listing import compute_stat_fingerprint
from augreg.components.datasets.hashing import compute_stable_hash
from augreg.components.datasets.preprocessing import DownsampledImage, downsample_image, hash_pixels
from augreg.components.datasets.readers.base import Content
from augreg.schemas.atomic_write import atomic_write_path
from augreg.schemas.source_hash import hash_dataset_code


class CachedImage(NamedTuple):
    """A downsampled image, the hash of its full-resolution pixels, and the decoder's warning."""

    image: DownsampledImage
    digest: int
    warning: str


class DecodedImageCache:
    """An on-disk cache of downsampled images, invalidated by any change to the decoding code."""

    def __init__(self, cache: Path) -> None:
        self._directory = cache / f"photos-{hash_dataset_code()}"

    def open(self, content: Content) -> CachedImage:
        """Return the cached image for `content`, decoding it if the entry is missing or corrupt.

        Raises:
            UnreadableError: If `content` cannot be decoded.
        """
        if isinstance(content, Path | bytes) and self._directory.exists():
            with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
                return _load_entry(self._get_entry_path(content))
        pixels, warning = read_image(content)
        entry = CachedImage(downsample_image(pixels), hash_pixels(pixels), warning)
        if isinstance(content, Path | bytes) and entry.image.factor > 1:
            with atomic_write_path(self._get_entry_path(content)) as temporary_path:
                numbers = [entry.digest, *entry.image[1:]]
                np.savez(temporary_path, pixels=entry.image.pixels, numbers=numbers, remark=warning)
        return entry

    def _get_entry_path(self, content: Path | bytes) -> Path:
        key = (
            compute_stat_fingerprint([content])
            if isinstance(content, Path)
            else compute_stable_hash(content)
        )
        return self._directory / f"{key}.npz"


def _load_entry(path: Path) -> CachedImage:
    with path.open("rb") as file, np.load(file) as arrays:
        digest, *sizes = arrays["numbers"].tolist()
        return CachedImage(
            DownsampledImage(arrays["pixels"], *sizes), digest, str(arrays["remark"])
        )
