"""Finds and stores extracted features by the hash of each image's pixels. No TensorFlow.

An entry is a directory with an array of features and the hash of each row's image. Every
FeatureExtractor artifact is an entry, so finished features are stored once. A running extraction
writes small entries, its shards, and deletes them once its artifact has their rows.

Entries are immutable and their hashes are written last, so processes need no lock. An entry that
is incomplete, truncated or deleted during a read is a cache miss.
"""

import contextlib
import io
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augreg.schemas.atomic_write import atomic_write_path
from augreg.schemas.records.steps import Step

FEATURES_FILE = "features.npy"
SHARD_SIZE = 256  # the minimum number of images per shard, except in the last
_READ_ERRORS = (OSError, EOFError, ValueError)

Hashes = NDArray[np.bytes_]
Rows = NDArray[np.int64]
Floats = NDArray[np.float32]


class FeatureCache:
    """The entries of one extraction in a workspace.

    Args:
        workspace_directory: The workspace's root.
        key: The hash of the extraction's settings and code, and of the images' shape.
        runtime: The hash of the device and the libraries. The default reads the entries of any.
    """

    def __init__(self, workspace_directory: Path, key: str, runtime: str = "*") -> None:
        self._artifact_root = workspace_directory / "artifacts"
        self._shard_root, self._shard_prefix = workspace_directory / "cache", f"features-{key}-"
        self._hashes_file = f"images-{key}-{runtime}.npy"

    def list_shards(self) -> list[Path]:
        """Return the directories that unfinished extractions have written."""
        return sorted(self._shard_root.glob(f"{self._shard_prefix}*"))

    def read_hashes(self, directory: Path) -> Hashes:
        """Return the image hash of each row of an entry, or none if `directory` is no valid one."""
        for path in directory.glob(self._hashes_file):
            with contextlib.suppress(*_READ_ERRORS):
                hashes: Hashes = np.load(path)
                if len(np.load(directory / FEATURES_FILE, "r")) == len(hashes):
                    return hashes
        return np.array([], np.bytes_)

    def iter_cached_features(self, hashes: Hashes) -> Iterator[tuple[Rows, Floats]]:
        """Yield batches of indices into `hashes` and their features. No index occurs twice."""
        missing_rows = np.arange(len(hashes))
        artifacts = sorted(self._artifact_root.glob(f"{Step.FEATURE_EXTRACTOR}-*/*/*"))
        for directory in (*artifacts, *self.list_shards()):
            if not (entry_hashes := self.read_hashes(directory).tolist()):
                continue
            entry_rows = {image_hash: row for row, image_hash in enumerate(entry_hashes)}
            hit_rows = missing_rows[np.isin(hashes[missing_rows], entry_hashes)]
            for start in range(0, len(hit_rows), SHARD_SIZE):
                rows = hit_rows[start : start + SHARD_SIZE]
                source_rows = [entry_rows[image_hash] for image_hash in hashes[rows].tolist()]
                try:
                    # Mapping the file for each batch bounds the resident memory.
                    features = np.load(directory / FEATURES_FILE, "r")[source_rows]
                except _READ_ERRORS:
                    break
                missing_rows = np.setdiff1d(missing_rows, rows, assume_unique=True)
                yield rows, features

    def write_shard(self, hashes: Hashes, features: Floats) -> None:
        """Store the `features` of the images with `hashes`, so that they survive a kill."""
        directory = self._shard_root / f"{self._shard_prefix}{uuid.uuid4().hex}"
        self._write_entry(directory, hashes, [(np.arange(len(hashes)), features)])

    def write_artifact(
        self, directory: Path, hashes: Hashes, batches: Iterable[tuple[Rows, Floats]]
    ) -> None:
        """Write an entry to `directory`, and delete the shards that it makes redundant.

        Args:
            directory: The directory of a FeatureExtractor's artifact.
            hashes: The hash of each image.
            batches: Indices into `hashes` and their features, which together cover every index.
        """
        self._write_entry(directory, hashes, batches)
        stored_hashes = set(hashes.tolist())
        for shard in self.list_shards():
            shard_hashes = self.read_hashes(shard).tolist()
            # A shard without hashes may be one that another process is writing.
            if shard_hashes and stored_hashes.issuperset(shard_hashes):
                shutil.rmtree(shard, ignore_errors=True)

    def _write_entry(
        self, directory: Path, hashes: Hashes, batches: Iterable[tuple[Rows, Floats]]
    ) -> None:
        # A memory map would turn a full disk into SIGBUS, and keep all rows resident.
        with atomic_write_path(directory / FEATURES_FILE) as path, path.open("wb") as file:
            for rows, features in batches:
                header = _format_header((len(hashes), *features.shape[1:]))
                file.seek(0)
                file.write(header)
                for row, values in zip(rows.tolist(), features, strict=True):
                    file.seek(len(header) + row * values.nbytes)
                    file.write(values.tobytes())
        with atomic_write_path(directory / self._hashes_file) as path:
            np.save(path, hashes)


def _format_header(shape: tuple[int, ...]) -> bytes:
    """Return the header of a .npy file with a float32 array of `shape`."""
    buffer, dtype = io.BytesIO(), np.dtype(np.float32)
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()
