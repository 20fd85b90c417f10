"""Read Parquet files of encoded images, as the Hugging Face Hub stores data sets."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from augreg.components.datasets.file_types import get_suffix
from augreg.components.datasets.readers.annotation_table import (
    GROUP_COLUMN_PATTERN,
    make_unknown_split_error,
)
from augreg.components.datasets.readers.base import Item, Source, clean_text
from augreg.components.datasets.readers.table_parser import normalize_header
from augreg.components.datasets.readers.tfrecord import get_class_name
from augreg.components.datasets.split_names import find_split_in_path, resolve_split_name
from augreg.schemas.errors import InputError, format_unknown_name_error
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings

_ROWS_PER_BATCH = 64


class ParquetColumns(NamedTuple):
    """The names of a Parquet file's image columns and of its other scalar columns."""

    images: list[str]
    others: list[str]
    classes: dict[str, list[str]]  # the class names of each column of class indices


def is_parquet(name: str) -> bool:
    """Return whether `name` has the suffix of a Parquet file."""
    return get_suffix(name) == ".parquet"


def read_columns(path: Path) -> ParquetColumns:
    """Read the columns of the Parquet file at `path` from its schema."""
    with _open_parquet_file(path) as file:
        schema = file.schema_arrow
    # An image column is binary, or a struct of the bytes and the original path.
    images = [field.name for field in schema if "binary" in str(field.type)]
    others = [
        field.name for field in schema if field.name not in images and not field.type.num_fields
    ]
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features", {}).items()
    classes = {
        key: feature["names"] for key, feature in features if key in others and "names" in feature
    }
    return ParquetColumns(images, others, classes)


def iter_rows(path: Path, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the values of `columns` in each row of the Parquet file at `path`."""
    with _open_parquet_file(path) as file:
        for batch in file.iter_batches(_ROWS_PER_BATCH, columns=columns):
            yield from batch.to_pylist()


def read(files: Mapping[str, Path], settings: DataSettings) -> Source:
    """Open each Parquet file as a shard."""
    shards = [partial(_iter_items, path, name, settings) for name, path in files.items()]
    column_names = read_columns(next(iter(files.values()))).others
    group_columns = [
        name
        for name in column_names
        if GROUP_COLUMN_PATTERN.fullmatch(normalize_header(name)) and name != settings.label_column
    ]
    diagnostics = []
    if group_columns and not settings.group:
        text = (
            f"Images that share a '{group_columns[0]}' are not kept together. data.group would do "
            "that."
        )
        diagnostics.append(DatasetDiagnostic(kind="ungrouped", text=text))
    return Source("Parquet", list(files.values()), shards, diagnostics)


@contextlib.contextmanager
def _open_parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with path.open("rb") as file:
            yield parquet.ParquetFile(file)
    except pa.ArrowException:
        raise InputError(
            f"{path} is truncated or is not a Parquet file. If it came with git, run: git lfs pull"
        ) from None


def _to_text(value: object) -> str:
    return "" if value is None else clean_text(str(value))


def _iter_items(path: Path, relative_path: str, settings: DataSettings) -> Iterator[Item]:
    columns, split = read_columns(path), find_split_in_path(relative_path, settings.splits)
    image_column, label_column = str(settings.path_column), str(settings.label_column)
    if image_column not in columns.images:
        raise InputError(
            f"{path}: {format_unknown_name_error('image column', image_column, columns.images)}"
        )
    if label_column not in columns.others and split != "test":
        raise InputError(
            f"{path}: {format_unknown_name_error('label column', label_column, columns.others)}"
        )
    if settings.split_column and settings.split_column not in columns.others and not split:
        problem = format_unknown_name_error("split column", settings.split_column, columns.others)
        raise InputError(f"{path}: {problem}")
    requested_columns = [
        name
        for name in columns.others
        if name in (label_column, settings.group, settings.split_column)
    ]
    for index, row in enumerate(iter_rows(path, [image_column, *requested_columns])):
        content = (
            row[image_column].get("bytes")
            if isinstance(row[image_column], dict)
            else row[image_column]
        )
        texts = {key: _to_text(row[key]) for key in requested_columns}
        if label_column in columns.classes and texts[label_column]:
            label_name = get_class_name(
                row[label_column], columns.classes[label_column], f"{path}, row {index}"
            )
            texts[label_column] = clean_text(label_name)
        if settings.split_column in texts:
            split = resolve_split_name(texts[settings.split_column], settings.splits)
            if not split and (texts.get(label_column) or texts[settings.split_column]):
                rows = iter_rows(path, [settings.split_column])
                values = [_to_text(row[settings.split_column]) for row in rows]
                location = f"{path}, row {index}"
                raise make_unknown_split_error(location, values[index], values, settings)
        group = texts.get(settings.group or "", "")
        yield Item(
            f"{relative_path}#{index}", texts.get(label_column, ""), content or b"", split, group
        )
