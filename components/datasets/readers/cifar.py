"""Read CIFAR-10 and CIFAR-100 as published, in the binary and the python version."""

import _codecs
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.readers.base import Item, Source
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError

_IMAGE_BYTES = 3 * 32 * 32
_CIFAR10_BATCHES = (*(f"data_batch_{index}" for index in range(1, 6)), "test_batch")


@dataclass(frozen=True)
class CifarVersion:
    """The file names and keys of one published CIFAR archive."""

    name: str
    batches: tuple[str, ...]  # the last is the test set
    name_files: tuple[str, ...]
    label_keys: tuple[bytes, ...] = ()  # in the python version; the class, then the superclass


VERSIONS = (
    CifarVersion(
        "CIFAR-10, binary", tuple(f"{stem}.bin" for stem in _CIFAR10_BATCHES), ("batches.meta.txt",)
    ),
    CifarVersion("CIFAR-10, python", _CIFAR10_BATCHES, ("batches.meta",), (b"labels",)),
    CifarVersion(
        "CIFAR-100, binary",
        ("train.bin", "test.bin"),
        ("fine_label_names.txt", "coarse_label_names.txt"),
    ),
    CifarVersion(
        "CIFAR-100, python", ("train", "test"), ("meta",), (b"fine_labels", b"coarse_labels")
    ),
)
_VERSION_BY_FILENAME = {name: version for version in VERSIONS for name in version.batches}


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that is restricted to NumPy arrays and built-in containers."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "_reconstruct": np.empty(0).__reduce__()[0],
            "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
            "encode": _codecs.encode,
        }
        if module.partition(".")[0] not in ("numpy", "_codecs") or name not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return allowed[name]


def is_batch(name: str) -> bool:
    """Return whether `name` is that of a CIFAR batch file."""
    return name.rpartition("/")[2] in _VERSION_BY_FILENAME


def _detect_version(files: Sequence[Path]) -> tuple[Path, CifarVersion]:
    copies = {(path.parent, _VERSION_BY_FILENAME[path.name]) for path in files}
    if len(copies) > 1:
        descriptions = sorted(f"{directory} ({version.name})" for directory, version in copies)
        raise InputError(
            f"data.source holds several copies of CIFAR; pick one: {', '.join(descriptions)}"
        )
    return copies.pop()


def read(batches: Sequence[Path]) -> Source:
    """Open each batch of the CIFAR version that `batches` belong to as a shard.

    Raises:
        InputError: If `batches` belong to several copies of CIFAR, or a file is missing.
    """
    directory, version = _detect_version(batches)
    files = [directory / name for name in version.batches + version.name_files]
    if missing := [path.name for path in files if not path.exists()]:
        raise InputError(f"{directory} looks like {version.name}, but lacks {', '.join(missing)}.")
    shards = [partial(_iter_items, directory / name, version) for name in version.batches]
    return Source(version.name, files, shards, is_benchmark=True)


def _iter_items(path: Path, version: CifarVersion) -> Iterator[Item]:
    names = _read_class_names(path.parent, version)
    rows, labels = (
        _read_python_batch(path, version) if version.label_keys else _read_binary_batch(path, names)
    )
    if not len(rows):
        raise InputError(f"{path} is empty.")
    for ids, class_names in zip(labels, names, strict=True):
        if ids.min() < 0 or ids.max() >= len(class_names):
            raise InputError(
                f"{path} is corrupt: it has labels outside its {len(class_names)} classes."
            )
    split = feature_keys.TEST if path.name == version.batches[-1] else feature_keys.TRAIN
    for index, image in enumerate(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)):
        label, *superclass = (
            class_names[ids[index]] for ids, class_names in zip(labels, names, strict=True)
        )
        yield Item(f"{path.name}#{index}", label, image, split, superclass="".join(superclass))


def _read_class_names(directory: Path, version: CifarVersion) -> list[list[str]]:
    if not version.label_keys:
        return [(directory / name).read_text("utf-8-sig").split() for name in version.name_files]
    keys = [key.removesuffix(b"s") + b"_names" for key in version.label_keys]
    name_lists = _unpickle(directory / version.name_files[0], keys)
    return [
        [name.decode() if isinstance(name, bytes) else name for name in names]
        for names in name_lists
    ]


Batch = tuple[NDArray[np.uint8], list[NDArray[Any]]]


def _read_binary_batch(path: Path, names: list[list[str]]) -> Batch:
    record_bytes = len(names) + _IMAGE_BYTES
    if path.stat().st_size % record_bytes:
        raise InputError(f"{path} is truncated: its size is no multiple of {record_bytes} bytes.")
    rows = np.fromfile(path, np.uint8).reshape(-1, record_bytes)
    return rows[:, len(names) :], list(rows[:, : len(names)].T[::-1])


def _read_python_batch(path: Path, version: CifarVersion) -> Batch:
    rows, *labels = map(np.asarray, _unpickle(path, [b"data", *version.label_keys]))
    if rows.dtype != np.uint8 or any(rows.shape != (len(ids), _IMAGE_BYTES) for ids in labels):
        raise InputError(f"{path} is corrupt: its images and labels do not match.")
    return rows, labels


def _unpickle(path: Path, keys: Sequence[bytes]) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="bytes").load()
        return [content[key] if key in content else content[key.decode()] for key in keys]
    except (pickle.UnpicklingError, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is truncated or is not a CIFAR file: {error}") from None
