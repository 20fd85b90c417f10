"""Read TFRecord files of tf.Example with an encoded image and a label, as TFDS writes them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from augreg.components.datasets.readers.base import Item, Source, clean_text
from augreg.components.datasets.readers.table_parser import read_text
from augreg.components.datasets.split_names import find_split_in_path
from augreg.components.datasets.tfrecord_io import Features, read_examples
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

IMAGE_KEYS = ("image/encoded", "image", "image_raw", "image_bytes", "encoded")
LABEL_KEYS = ("image/class/text", "label_text", "label", "image/class/label", "class", "target")
_NAME_KEYS = ("image/filename", "file_name", "filename", "name")
_CLASS_NAMES_SUFFIX = ".labels.txt"
# TFX's ExampleGen writes data_tfrecord-00000-of-00001.gz.
_RECORD_FILENAME = re.compile(
    r"(?i)([._](tfrecords?|tfrec)|\.records?|(train|validation|test)(?=-\d))(-\d+-of-\d+)?(\.gz)?$"
)


def is_record_file(name: str) -> bool:
    """Return whether `name` has the suffix of a TFRecord file, possibly sharded or gzipped."""
    return bool(_RECORD_FILENAME.search(name))


def read(files: Mapping[str, Path], settings: DataSettings) -> Source:
    """Open each TFRecord file as a shard."""
    shards = [partial(_iter_items, path, name, settings) for name, path in files.items()]
    directories = sorted({path.parent for path in files.values()})
    names = [
        file for directory in directories for file in _find_class_name_files(directory).values()
    ]
    return Source("TFRecords", [*files.values(), *names], shards)


def _find_class_name_files(directory: Path) -> dict[str, Path]:
    """Return the class name file of each feature. TFDS uses `a-b.labels.txt` for `a/b`."""
    files = sorted(path for path in directory.iterdir() if path.name.endswith(_CLASS_NAMES_SUFFIX))
    return {path.name.removesuffix(_CLASS_NAMES_SUFFIX).replace("-", "/"): path for path in files}


def _iter_items(path: Path, relative_path: str, settings: DataSettings) -> Iterator[Item]:
    split = find_split_in_path(relative_path, settings.splits)
    image_keys = (settings.path_column,) if settings.path_column else IMAGE_KEYS
    label_keys = (settings.label_column,) if settings.label_column else LABEL_KEYS
    classes = {
        key: read_text(file).splitlines()
        for key, file in _find_class_name_files(path.parent).items()
    }
    for index, features in enumerate(read_examples(path)):
        image, label = (
            _get_scalar_feature(features, image_keys),
            _get_scalar_feature(features, label_keys),
        )
        # A competition's test records have no label at all.
        is_unlabelled = split == "test" and features.keys().isdisjoint(label_keys)
        if not isinstance(image, bytes) or (label is None and not is_unlabelled):
            raise InputError(
                f"{path}, record {index}: needs an encoded image in '{image_keys[0]}', and one "
                "label. Set data.path_column and data.label_column among: "
                f"{', '.join(sorted(features))}."
            )
        if names := classes.get(next((key for key in label_keys if key in features), "")):
            label = get_class_name(label, names, f"{path}, record {index}")
        name = _to_text(_get_scalar_feature(features, _NAME_KEYS)) or f"{relative_path}#{index}"
        group = _to_text(_get_scalar_feature(features, [settings.group or ""]))
        yield Item(name, _to_text(label), image, split, group)


def get_class_name(label: object, names: Sequence[str], location: str) -> str:
    """Return the name of the class index `label`, or an empty string if it is negative.

    TFDS and Hugging Face number classes from 0, and use -1 for an unlabelled image.

    Raises:
        InputError: If `label` is not an index into `names`. The message starts with `location`.
    """
    if not isinstance(label, int) or label >= len(names):
        raise InputError(
            f"{location}: the label {label!r} is not an index into the {len(names)} class names."
        )
    return names[label] if label >= 0 else ""


def _get_scalar_feature(features: Features, keys: Sequence[str]) -> Any:
    """Return the value of the first non-empty feature among `keys`, or None unless it is scalar."""
    values = next((features[key] for key in keys if features.get(key)), [])
    return values[0] if len(values) == 1 else None


def _to_text(value: Any) -> str:
    if value is None:
        return ""
    return clean_text(
        value.decode(errors="surrogateescape") if type(value) is bytes else str(value)
    )
