"""Infer which columns of a Parquet file contain the image, the label, the split and the group."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from augreg.components.datasets.layout_candidates import (
    Ambiguity,
    InferredSetting,
    LayoutCandidate,
    apply_inferred_settings,
)
from augreg.components.datasets.layout_inference.columns import (
    infer_split_settings,
    list_label_candidates,
)
from augreg.components.datasets.layout_inference.detection import GROUP_REASON
from augreg.components.datasets.readers.annotation_table import find_group_columns
from augreg.components.datasets.readers.parquet import ParquetColumns, iter_rows, read_columns
from augreg.components.datasets.readers.table_parser import Table
from augreg.components.datasets.split_names import find_split_in_path
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_SAMPLE_ROW_COUNT = 5000


def infer_parquet_settings(
    files: Mapping[str, Path], settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Infer the column settings from the first rows of the training file among `files`.

    Raises:
        InputError: If there is no image column or no label column.
    """
    name = min(files, key=lambda name: find_split_in_path(name, {}) != "train")
    if not (columns := read_columns(files[name])).images:
        raise InputError(f"{name} holds no images. Save a list of files as CSV.")
    if len(columns.images) > 1 and not settings.path_column:
        candidates = [
            LayoutCandidate(f"Use '{column}'", {"path_column": column}) for column in columns.images
        ]
        return Ambiguity(f"{name}: several columns hold images.", candidates)
    image_column = settings.path_column or columns.images[0]
    inferred = [InferredSetting("path_column", image_column, "It holds the images.")]
    sample = _read_sample(name, files[name], columns.others)
    split_settings = infer_split_settings([sample], settings)
    if isinstance(split_settings, Ambiguity):
        return split_settings
    inferred += [setting for setting in split_settings if setting.value != settings.label_column]
    settings = apply_inferred_settings(settings, inferred)
    if not (label_column := settings.label_column):
        candidates = _list_label_columns(sample, columns, settings)
        if len(candidates) > 1:
            return Ambiguity(f"{name}: several columns could be the label.", candidates)
        label_column = str(candidates[0].settings["label_column"])
        inferred.append(
            InferredSetting("label_column", label_column, f"{candidates[0].description}.")
        )
    group_columns = [column for column in find_group_columns([sample]) if column != label_column]
    if group_columns and not settings.group:
        inferred.append(InferredSetting("group", group_columns[0], GROUP_REASON))
    return inferred


def _read_sample(name: str, path: Path, column_names: list[str]) -> Table:
    rows = itertools.islice(iter_rows(path, column_names), _SAMPLE_ROW_COUNT)
    texts = [(0, ["" if value is None else str(value) for value in row.values()]) for row in rows]
    return Table(name, path, column_names, texts)


def _list_label_columns(
    sample: Table, columns: ParquetColumns, settings: DataSettings
) -> list[LayoutCandidate]:
    """Prefer columns that the schema declares as class labels to those that look like labels."""
    candidates = [
        LayoutCandidate(
            f"The classes are in '{column_name}': {format_truncated_list(class_names)}",
            {"label_column": column_name},
        )
        for column_name, class_names in columns.classes.items()
        if column_name == "label" or "label" not in columns.classes
    ]
    if not candidates and sample.rows:
        candidates, _ = list_label_candidates([sample], settings)
        candidates = [candidate for candidate in candidates if "label_column" in candidate.settings]
    if not candidates:
        raise InputError(
            f"{sample.path}: no column looks like one class per image. Name it with --set "
            f"data.label_column=NAME, among: {format_truncated_list(columns.others, 12)}."
        )
    return candidates
