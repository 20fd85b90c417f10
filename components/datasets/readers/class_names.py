"""Give numeric labels their class names, from the list that `data.class_names` names."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from augreg.components.datasets.file_types import COMMON_IMAGE_SUFFIXES, get_suffix
from augreg.components.datasets.readers.base import Item, ShardReader, Source, clean_text
from augreg.components.datasets.readers.table_parser import read_table, read_text
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

_INDEX_AND_NAME_PATTERNS = (
    re.compile(r"(?P<index>\d+)[\s,;:]+(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)[\s,;:]+(?P<index>\d+)"),
)


def list_numeric_labels(source: Source, settings: DataSettings) -> set[str]:
    """Return the distinct labels of `source`, or an empty set unless all are class indices."""
    labels, missing_values = set(), {"", "-1", *(settings.unlabelled or ())}
    for item in (item for shard in source.parts for item in shard()):
        if item.label not in missing_values:
            if not item.label.isdecimal():
                return set()
            labels.add(item.label)
    return labels


def read_class_names(path: Path, labels: Collection[str]) -> dict[str, str]:
    """Return the name of each of the numeric `labels`, or {} if `path` does not name them all.

    The file has an index and a name in each row, or else one name for each index from 0 or 1.

    Raises:
        InputError: If the file is not text, or is malformed.
    """
    if get_suffix(path.name) in (".json", ".xlsx"):
        lines = [" ".join(row) for _, row in read_table(path.name, path, (), bool).rows]
    else:
        lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    indices = set(map(int, labels))
    names = _parse_indexed_names(lines)
    if not indices <= names.keys():
        # A longer list may have a header or unused classes, so its first index is unknown.
        start = min(*indices, 1)
        names = dict(enumerate(lines, start)) if len(lines) == max(indices) + 1 - start else {}
    names = {index: clean_text(name).strip("\"'") for index, name in names.items()}
    is_valid = len(set(names.values())) == len(names) > 1 and all(
        any(map(str.isalpha, name)) and get_suffix(name) not in COMMON_IMAGE_SUFFIXES
        for name in names.values()
    )
    return {label: names[int(label)] for label in labels} if is_valid else {}


def apply_class_names(source: Source, path: Path, settings: DataSettings) -> Source:
    """Return `source` with each numeric label replaced by its name in the list at `path`.

    Raises:
        InputError: If the list is missing, or does not name every label.
    """
    if not path.is_file():
        raise InputError(f"data.class_names: {path} does not exist.")
    labels = list_numeric_labels(source, settings)
    if not labels or not (names := read_class_names(path, labels)):
        raise InputError(
            f"data.class_names: the labels must be integers, and {path} must have a distinct name "
            "for each, as in '0 cat'."
        )
    shards = [partial(_iter_renamed_items, shard, names) for shard in source.parts]
    return dataclasses.replace(source, files=[*source.files, path], parts=shards)


def _parse_indexed_names(lines: list[str]) -> dict[int, str]:
    for pattern in _INDEX_AND_NAME_PATTERNS:
        matches = list(map(pattern.fullmatch, lines))
        if all(matches[1:]):  # the first line may be a header
            names = {int(match["index"]): match["name"] for match in matches if match}
            # In "grade 1" and "grade 2", the number is a part of the name.
            if len(set(names.values())) == len(names) == sum(map(bool, matches)):
                return names
    return {}


def _iter_renamed_items(shard: ShardReader, names: Mapping[str, str]) -> Iterator[Item]:
    return (item._replace(label=names.get(item.label, "")) for item in shard())
