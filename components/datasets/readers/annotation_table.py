"""Read tables that list image files, with columns for the label, the split and the group."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.layout_candidates import AmbiguousLayoutError, LayoutCandidate
from augreg.components.datasets.readers import image_folder
from augreg.components.datasets.readers.base import (
    Item,
    Source,
    clean_text,
    make_skipped_diagnostics,
    split_into_shards,
)
from augreg.components.datasets.readers.label_checks import (
    SINGLE_LABEL_REQUIREMENT,
    normalize_spelling,
)
from augreg.components.datasets.readers.label_parsing import (
    MAX_MULTI_LABEL_FRACTION,
    has_box_columns,
    make_box_error,
    normalize_group,
    parse_labels,
)
from augreg.components.datasets.readers.path_resolver import ImagePathResolver
from augreg.components.datasets.readers.table_parser import Table, normalize_header, read_table
from augreg.components.datasets.split_names import find_split_in_path, resolve_split_name
from augreg.schemas.errors import InputError, format_truncated_list, format_unknown_name_error
from augreg.schemas.feature_keys import TEST, TRAIN, VALIDATION
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings

GROUP_COLUMN_PATTERN = re.compile(
    r"(patient|subject|person|participant|individual|animal|case|study|lesion|slide|specimen"
    r"|video|sequence|seq|session|scan|writer|group)(id|uid|no|nr|num|number|code|name|key)?"
)


class Entry(NamedTuple):
    """A table row, resolved to an image file."""

    table: Table
    row: int
    name: str  # the image's path, relative to the data set
    label: str
    split: str
    group: str

    @property
    def location(self) -> str:
        """The table's path and the row's line number, for error messages."""
        return f"{self.table.path}, line {self.table.rows[self.row][0]}"


def read(dataset_files: DatasetFiles, settings: DataSettings) -> Source:
    """Open the images that `data.tables` list.

    Raises:
        AmbiguousLayoutError: If a row's file, label or split is ambiguous.
        InputError: If a table is missing or malformed.
    """
    resolver = ImagePathResolver(dataset_files, settings)
    tables = [_open_table(name, resolver, settings) for name in settings.tables]
    entries = _merge_repeated_rows(read_entries(tables, dataset_files, resolver, settings))
    items = [
        Item(
            clean_text(entry.name),
            entry.label,
            resolver.get_path(entry.name),
            entry.split,
            entry.group,
        )
        for entry in entries
    ]
    diagnostics = [] if settings.group else _diagnose_ungrouped(tables, entries)
    listed_names = {entry.name for entry in entries}
    images = {} if dataset_files.source_filename else dataset_files.list_images(settings)
    unlisted = [name for name in images if name not in listed_names]
    if settings.levels and settings.label_column:
        assignments = image_folder.assign_labels_and_splits(images, settings)
        items += [
            Item(clean_text(name), assignments[name].label, images[name], assignments[name].split)
            for name in unlisted
        ]
    else:
        diagnostics += make_skipped_diagnostics(
            list(map(clean_text, unlisted)), "unlabelled images, which no table lists"
        )
    files = [resolver.get_path(name) for name in (*settings.tables, *settings.split_tables)]
    files += [item.content for item in items if item.label and isinstance(item.content, Path)]
    return Source("table of paths and labels", files, split_into_shards(items), diagnostics)


def read_entries(
    tables: Sequence[Table],
    dataset_files: DatasetFiles,
    resolver: ImagePathResolver,
    settings: DataSettings,
) -> list[Entry]:
    """Return an entry for each row of `tables` that is not excluded.

    Labels and splits that no column provides are taken from the file names and directories.

    Raises:
        AmbiguousLayoutError: If a row's file, label or split is ambiguous.
    """
    splits = [find_split_in_path(table.name, settings.splits) for table in tables]
    # Next to a table such as test.csv, a table whose name has no split is the train split.
    has_splits = len({split or TRAIN for split in splits}) > 1
    entries = [
        entry
        for table, split in zip(tables, splits, strict=True)
        for entry in _iter_entries(
            table, (split or TRAIN) if has_splits else "", resolver, settings
        )
    ]
    if not settings.label_column and not settings.label_columns:
        assignments = image_folder.assign_labels_and_splits(
            dataset_files.list_images(settings), settings
        )
        entries = [
            entry._replace(label=assignments.get(entry.name, image_folder.LabelAndSplit()).label)
            for entry in entries
        ]
    if settings.split_tables:
        split_by_name = _read_split_tables(resolver, settings)
        entries = [entry for entry in entries if entry.name in split_by_name]
    elif has_splits or settings.split_column:
        return entries
    elif "split" in settings.levels:
        assignments = image_folder.assign_labels_and_splits(
            dataset_files.list_images(settings), settings
        )
        split_by_name = {name: assignment.split for name, assignment in assignments.items()}
    else:
        labels = {entry.name: entry.label for entry in entries if entry.label}
        split_by_name = image_folder.infer_splits_from_directories(labels, settings)
    return [entry._replace(split=split_by_name.get(entry.name, "")) for entry in entries]


def _merge_repeated_rows(entries: Sequence[Entry]) -> list[Entry]:
    """Return each image's entry once per split, as unlabelled if its rows differ in the label.

    Raises:
        InputError: If many images have several boxes or several labels.
    """
    rows_by_image = defaultdict(list)
    for entry in entries:
        rows_by_image[entry.name, entry.split].append(entry)
    merged, repeated, conflicting = list[Entry](), list[Entry](), list[Entry]()
    for rows in rows_by_image.values():
        by_label = {row.label: row for row in rows if row.label}
        repeated += rows[1:2]
        if len(by_label) > 1 and len(set(map(normalize_spelling, by_label))) > 1:
            conflicting.append(rows[1])
            by_label = {}
        merged += by_label.values() or [rows[0]._replace(label="")]
    max_count = MAX_MULTI_LABEL_FRACTION * len(rows_by_image)
    if len(repeated) > max_count and has_box_columns(repeated[0].table):
        raise make_box_error(repeated[0].table)
    if len(conflicting) > max_count:
        raise InputError(
            f"{conflicting[0].location}: {len(conflicting):,} images have several labels, "
            f"as {conflicting[0].name} does. They may be tags, boxes or several annotators' "
            f"votes, and {SINGLE_LABEL_REQUIREMENT}. List each image once."
        )
    return merged


def _read_split_tables(resolver: ImagePathResolver, settings: DataSettings) -> dict[str, str]:
    """Return each image's split, from `data.split_tables`, whose file names denote the splits."""
    splits: dict[str, str] = {}
    # The test table is read last, so an image that two tables list is a test image.
    for name in sorted(
        settings.split_tables,
        key=lambda table_name: find_split_in_path(table_name, settings.splits) == TEST,
    ):
        table, split = (
            _open_table(name, resolver, settings),
            find_split_in_path(name, settings.splits),
        )
        has_path_column = table.has_column(str(settings.path_column))
        for value in table.get_column(
            str(settings.path_column) if has_path_column else table.header[0]
        ):
            splits |= dict.fromkeys(resolver.resolve(value, name, split=split), split)
    return splits


def find_group_columns(tables: Sequence[Table]) -> list[str]:
    """Return the columns that look like a patient or lesion id, those with most repeats first."""
    sort_keys = {}
    for column_name in tables[0].header:
        match = GROUP_COLUMN_PATTERN.fullmatch(normalize_header(column_name))
        if match and all(table.has_column(column_name) for table in tables):
            values = [
                normalize_group(value)
                for table in tables
                for value in table.get_column(column_name)
            ]
            values = list(filter(None, values))
            # Without an id suffix, a column such as "animal" with few values is more likely a
            # category.
            min_group_count = 2 if match[2] or match[1] in ("patient", "subject") else 10
            if min_group_count <= len(set(values)) < len(values):
                sort_keys[column_name] = len(set(values)) - len(values)
    return sorted(sort_keys, key=sort_keys.__getitem__)


def find_groups_in_both_splits(entries: Sequence[Entry], column_name: str) -> set[str]:
    """Return the values of `column_name` that occur in both training and test rows."""
    tables = {entry.table.name: entry.table for entry in entries}
    columns = {name: table.get_column(column_name) for name, table in tables.items()}
    splits = {entry.split for entry in entries if entry.label}
    test_split = TEST if TEST in splits else VALIDATION
    groups_by_is_test: dict[bool, set[str]] = {True: set(), False: set()}
    for entry in (entry for entry in entries if entry.label):
        groups_by_is_test[entry.split == test_split].add(
            normalize_group(columns[entry.table.name][entry.row])
        )
    return (groups_by_is_test[True] & groups_by_is_test[False]) - {""}


def _open_table(name: str, resolver: ImagePathResolver, settings: DataSettings) -> Table:
    if not resolver.get_path(name).is_file():
        raise InputError(f"data.tables: {resolver.get_path(name)} does not exist.")
    column_names = [str(settings.path_column)]
    return read_table(
        name, resolver.get_path(name), column_names, lambda cell: bool(resolver.resolve(cell, name))
    )


def _iter_entries(
    table: Table, split: str, resolver: ImagePathResolver, settings: DataSettings
) -> Iterator[Entry]:
    paths, labels = table.get_column(str(settings.path_column)), parse_labels(table, settings)
    splits = (
        table.get_column(settings.split_column) if settings.split_column else [split] * len(paths)
    )
    is_column = settings.group and (table.has_column(settings.group) or "(" not in settings.group)
    groups = table.get_column(str(settings.group)) if is_column else [""] * len(paths)
    excluded = compile_path_patterns(settings.exclude)
    for row, (value, label, split_value, group) in enumerate(
        zip(paths, labels, splits, groups, strict=True)
    ):
        entry = Entry(
            table,
            row,
            "",
            label,
            resolve_split_name(split_value, settings.splits),
            normalize_group(group),
        )
        if not value:
            raise InputError(f"{entry.location}: the path is missing.")
        if settings.split_column and not entry.split and (label or split_value):
            raise make_unknown_split_error(entry.location, split_value, splits, settings)
        names = resolver.resolve(value, table.name, split=entry.split, label=label)
        if label and not resolver.are_identical(names):
            raise _make_ambiguous_file_error(entry, value, names, resolver, settings)
        name = names[0] if names else value.replace("\\", "/")
        if not excluded.match(name):
            yield entry._replace(name=name)


def make_unknown_split_error(
    location: str, split_value: str, split_values: list[str], settings: DataSettings
) -> InputError:
    """Return the error for `split_value`, one of a column's `split_values`, which is no split."""
    if not split_value:
        return InputError(f"{location}: the split is missing.")
    # Each unknown value could denote the test split, or none of them.
    unknown_values = sorted(
        {
            value
            for value in split_values
            if value and not resolve_split_name(value, settings.splits)
        }
    )
    to_train = settings.splits | dict.fromkeys(unknown_values, TRAIN)
    candidates = [
        LayoutCandidate(f"'{value}' marks the test", {"splits": to_train | {value: TEST}})
        for value in unknown_values[:6]
    ]
    candidates.append(
        LayoutCandidate(f"Train on {format_truncated_list(unknown_values)}", {"splits": to_train})
    )
    problem = format_unknown_name_error("split", split_value, ("train", "val", "test"))
    return AmbiguousLayoutError(f"{location}: {problem}", candidates)


def _make_ambiguous_file_error(
    entry: Entry, value: str, names: list[str], resolver: ImagePathResolver, settings: DataSettings
) -> AmbiguousLayoutError:
    paths = [name.split("/") for name in names]
    depth = next(
        index
        for index, path_parts in enumerate(zip(*paths, strict=False))
        if len(set(path_parts)) > 1
    )
    patterns = [
        "/".join(path[: depth + 1]) if path[depth + 1 :] else f"*.{path[-1].rpartition('.')[2]}"
        for path in paths
    ]
    candidates = [
        LayoutCandidate(f"The images are {pattern}", {"images": [pattern]})
        for pattern in dict.fromkeys(patterns)
    ]
    # Selecting one directory would also drop those that are not involved here.
    if depth < len(paths[0]) - 1 and resolver.has_directories_besides(patterns):
        candidates += [
            LayoutCandidate(f"Exclude {pattern}", {"exclude": [*settings.exclude, pattern]})
            for pattern in dict.fromkeys(patterns)
        ]
    return AmbiguousLayoutError(
        f"{entry.location}: '{value}' could be {' or '.join(names[:3])}.", candidates
    )


def _diagnose_ungrouped(
    tables: Sequence[Table], entries: Sequence[Entry]
) -> list[DatasetDiagnostic]:
    if not (column_names := find_group_columns(tables)):
        return []
    if not any(entry.split for entry in entries):
        text = (
            f"Images that share a '{column_names[0]}' may be in both splits, which would inflate "
            f"every score. To keep them together, set data.group to '{column_names[0]}'."
        )
    elif leaked_groups := find_groups_in_both_splits(entries, column_names[0]):
        text = (
            f"{len(leaked_groups):,} values of '{column_names[0]}' are in both of your splits, "
            "which inflates every score. Move each to one split, and set data.group."
        )
    else:
        return []
    return [DatasetDiagnostic(kind="ungrouped", text=text)]
