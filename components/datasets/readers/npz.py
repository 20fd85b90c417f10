"""Read an .npz file of image and label arrays, such as x and y, or x_train, y_train and so on."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.archives import unpack_archive
from augreg.components.datasets.readers.base import ITEMS_PER_SHARD, Item, Source, clean_text
from augreg.components.datasets.split_names import parse_split_name
from augreg.schemas.errors import InputError

_KEYWORDS_BY_ROLE = {
    "images": {"x", "image", "images", "data"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "groups": {"group", "groups"},
}
_CLASS_NAME_ARRAYS = ("classes", "class_names", "label_names")


def read(path: Path, cache: Path) -> Source:
    """Open the arrays of the .npz file at `path`, extracting them into `cache`.

    Raises:
        InputError: If an array is missing, duplicated, or has an invalid shape or dtype.
    """
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is truncated or is not an .npz file.")
    # Extracted arrays can be memory-mapped, so none has to fit in memory.
    files = {file.stem: file for file in sorted(unpack_archive(path, cache).glob("*.npy"))}
    class_names = next((files.pop(name) for name in _CLASS_NAME_ARRAYS if name in files), None)
    splits: dict[str, dict[str, Path]] = {}
    for name, file in files.items():
        words = set(re.findall("[a-z]+", name.lower()))
        if roles := [role for role, keywords in _KEYWORDS_BY_ROLE.items() if words & keywords]:
            arrays = splits.setdefault(parse_split_name(name), {})
            if arrays.setdefault(roles[-1], file) != file:
                raise InputError(
                    f"{path}: '{arrays[roles[-1]].stem}' and '{name}' both match the role "
                    f"'{roles[-1]}' in one split. Remove or rename one."
                )
    if not splits or any(not {"images", "labels"} <= set(arrays) for arrays in splits.values()):
        raise InputError(
            f"{path} needs arrays x and y, or x_train, y_train, x_test and y_test. "
            f"It has: {', '.join(files)}."
        )
    shards = [
        partial(_iter_items, arrays, class_names, split, start)
        for split, arrays in splits.items()
        for start in range(0, _validate_length(arrays), ITEMS_PER_SHARD)
    ]
    return Source("NumPy arrays", [path], shards)


def _load_array(file: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(file, mmap_mode="r"))
    except ValueError:
        raise InputError(f"array '{file.stem}' must hold numbers or text, not objects.") from None


def _load_images(file: Path) -> NDArray[Any]:
    images = _load_array(file)
    if images.ndim == 4 and images.shape[-1] > 4 and images.shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    has_valid_shape = images.ndim == 3 or (images.ndim == 4 and images.shape[-1] in (1, 3, 4))
    if not has_valid_shape or images.dtype.kind not in "uifb" or 0 in images.shape:
        raise InputError(
            f"array '{file.stem}' is {images.dtype} {images.shape}; images must be numbers of "
            "shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels."
        )
    return images


def _validate_length(arrays: dict[str, Path]) -> int:
    lengths = {file.stem: _load_array(file).shape[:1] for file in arrays.values()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the arrays differ in length: {lengths}.")
    return len(_load_images(arrays["images"]))


def _load_strings(file: Path, rows: slice, class_names_file: Path | None = None) -> list[str]:
    """Return `rows` of an array as strings, decoding one-hot rows and class indices."""
    values = _load_array(file)[rows]
    values = values.reshape(len(values), -1)
    if values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()):
            raise InputError(f"array '{file.stem}' must have one class per image.")
        values = values.argmax(1)
    values = values.ravel()
    if values.dtype.kind == "f":
        if not (np.isfinite(values) & (values == values.round())).all():
            raise InputError(f"array '{file.stem}' must contain integers or strings.")
        values = values.astype(np.int64)
    if class_names_file and values.dtype.kind in "ui":
        if values.min() < 0 or values.max() >= len(_load_array(class_names_file)):
            raise InputError(
                f"array '{file.stem}' has class indices that are out of range for "
                f"'{class_names_file.stem}'."
            )
        values = _load_array(class_names_file)[values]
    return [
        clean_text(value.decode() if isinstance(value, bytes) else str(value))
        for value in values.tolist()
    ]


def _iter_items(
    arrays: dict[str, Path], class_names_file: Path | None, split: str, start: int
) -> Iterator[Item]:
    rows = slice(start, start + ITEMS_PER_SHARD)
    labels = _load_strings(arrays["labels"], rows, class_names_file)
    groups = _load_strings(arrays["groups"], rows) if "groups" in arrays else [""] * len(labels)
    for offset, image in enumerate(_load_images(arrays["images"])[rows]):
        name = f"{arrays['images'].stem}#{start + offset}"
        yield Item(name, labels[offset], image, split, groups[offset])
