"""Find the tables that list a data set's images."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from augreg.components.datasets import file_types
from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.layout_candidates import (
    Ambiguity,
    AmbiguousLayoutError,
    InferredSetting,
    LayoutCandidate,
    apply_inferred_settings,
    replace_settings,
)
from augreg.components.datasets.layout_inference import columns
from augreg.components.datasets.layout_inference.detection import GROUP_REASON
from augreg.components.datasets.readers.annotation_table import (
    Entry,
    find_group_columns,
    find_groups_in_both_splits,
    read_entries,
)
from augreg.components.datasets.readers.path_resolver import ImagePathResolver
from augreg.components.datasets.readers.table_parser import Table, WorkbookError, read_table
from augreg.components.datasets.split_names import find_split_in_path
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_PREDICTION_FILENAME = re.compile(r"submission|predict|mistakes", re.IGNORECASE)
_MAX_TABLES = 100
_SIDECAR_SUFFIXES, _MAX_FILES_PER_SUFFIX = (".txt", ".json", ".xml"), 25
_MAX_SEARCHED_BYTES, _SAMPLE_IMAGE_COUNT = 2**26, 20


@dataclass(frozen=True)
class TableSet:
    """The tables that together list the images.

    Attributes:
        dataset_files: The files of the data set.
        user_settings: The `data` section that the tables were searched with.
        resolver: Resolves the tables' values to images.
        errors: Why each other file could not be used as a table, by name.
        tables: The selected tables. Empty if there is none.
        inferred: The settings that select the tables, their path column and their split.
    """

    dataset_files: DatasetFiles
    user_settings: DataSettings
    resolver: ImagePathResolver
    errors: Mapping[str, InputError]
    tables: Sequence[Table] = ()
    inferred: Sequence[InferredSetting] = ()

    @property
    def settings(self) -> DataSettings:
        """`user_settings` with the `inferred` values."""
        return apply_inferred_settings(self.user_settings, self.inferred)

    def read_entries(self, overrides: Mapping[str, object]) -> list[Entry] | Ambiguity:
        """Read the rows with `overrides` applied to the settings, or return the ambiguity."""
        settings = replace_settings(self.settings, overrides)
        try:
            return read_entries(self.tables, self.dataset_files, self.resolver, settings)
        except AmbiguousLayoutError as error:
            # The reader raises, since it also runs on explicit settings without any detector.
            return Ambiguity(error.question, error.candidates)

    def find_annotation_error(self) -> InputError | None:
        """Return the error of an unusable file that mentions many of the images, if any."""
        images = list(self.dataset_files.list_images(self.user_settings) if self.errors else ())
        paths = [PurePosixPath(name) for name in images[:: 1 + len(images) // _SAMPLE_IMAGE_COUNT]]
        keys = [os.fsencode(path.name if path.stem.isdecimal() else path.stem) for path in paths]
        for name, error in self.errors.items():
            with self.resolver.get_path(name).open("rb") as file:
                content = file.read(_MAX_SEARCHED_BYTES)
            is_opaque = isinstance(error, WorkbookError)
            if is_opaque or sum(key in content for key in set(keys)) > max(2, len(keys) / 4):
                return error
        return None

    def infer_label_settings(self) -> list[InferredSetting] | Ambiguity:
        """Return the setting for the tables' label columns, or an empty list if there are none."""
        settings = self.settings
        for key in ("label_column", "label_columns"):
            if value := getattr(settings, key):
                return [InferredSetting(key, value, "")]
        candidates, _ = columns.list_label_candidates(self.tables, settings)
        if len(candidates) > 1:
            question = f"{self.tables[0].path}: several columns could be the label."
            return Ambiguity(question, candidates)
        return [
            InferredSetting(key, value, f"{candidate.description}.")
            for candidate in candidates
            for key, value in candidate.settings.items()
        ]

    def infer_group_settings(
        self, label_settings: Sequence[InferredSetting]
    ) -> list[InferredSetting] | Ambiguity:
        """Return `group` as the first id column that has no value in both splits, if any."""
        settings = apply_inferred_settings(self.settings, label_settings)
        id_columns = find_group_columns(self.tables)
        column_names = [name for name in id_columns if name != settings.label_column]
        if settings.group or not column_names:
            return []
        entries = self.read_entries({setting.key: setting.value for setting in label_settings})
        if isinstance(entries, Ambiguity):
            return entries
        usable = [name for name in column_names if not find_groups_in_both_splits(entries, name)]
        return [InferredSetting("group", name, GROUP_REASON) for name in usable[:1]]


class _TableScore(NamedTuple):
    """The criteria by which groups of tables are ranked, most significant first."""

    has_label_name: bool
    has_labels: bool
    has_splits: bool
    is_text: bool  # a workbook or a JSON file often repeats a CSV file


class _TableGroup(NamedTuple):
    path_column: str
    tables: list[Table]
    score: _TableScore

    @property
    def names(self) -> list[str]:
        return [table.name for table in self.tables]


def list_table_names(dataset_files: DatasetFiles, settings: DataSettings) -> list[str]:
    """Return `data.tables`, or else the names of the files that may be tables, outermost first."""
    if settings.tables:
        return list(settings.tables)
    suffixes = (*file_types.TABLE_SUFFIXES, *file_types.UNSUPPORTED_TABLE_SUFFIXES)
    suffix_by_name = {name: file_types.get_suffix(name) for name in dataset_files.source_files}
    names = [name for name, suffix in suffix_by_name.items() if suffix in suffixes]
    if dataset_files.source_filename:
        return names
    # Many files of one kind are per-image annotations, such as captions or bounding boxes.
    counts = Counter(suffix for suffix in suffix_by_name.values() if suffix in _SIDECAR_SUFFIXES)
    excluded = compile_path_patterns(settings.exclude)
    names = [
        name
        for name in names
        if counts[suffix_by_name[name]] <= _MAX_FILES_PER_SUFFIX
        and not excluded.match(name)
        and not file_types.is_documentation_file(name)
        and not _PREDICTION_FILENAME.search(name.rpartition("/")[2])
    ]
    return sorted(names, key=lambda name: name.count("/"))[:_MAX_TABLES]


def find_tables(
    dataset_files: DatasetFiles, settings: DataSettings, names: Sequence[str]
) -> TableSet | Ambiguity:
    """Select the tables among `names` that describe the images best.

    Tables with labels are preferred, and among those the ones that together define a split.

    Raises:
        InputError: If a table that `data.tables` names is missing or malformed.
    """
    resolver = ImagePathResolver(dataset_files, settings)
    errors, tables_by_path_column = {}, defaultdict(list)
    for name in names:
        try:
            table = _open_table(name, resolver, settings)
            if not settings.tables and table.has_column("file") and table.has_column("probability"):
                continue  # the output of `augreg predict` or `augreg mistakes`
            path_column = columns.find_path_column(table, resolver, settings)
            if isinstance(path_column, Ambiguity):
                return path_column
            if not path_column:
                raise _make_no_path_column_error(table, settings)
            tables_by_path_column[path_column].append(table)
        except InputError as error:
            if name in settings.tables:
                raise
            errors[name] = error
    groups = [
        _TableGroup(column_name, members, _score_tables(members, column_name, settings))
        for column_name, tables in tables_by_path_column.items()
        for members in _group_tables(tables, column_name, resolver, settings)
    ]
    if not groups:
        return TableSet(dataset_files, settings, resolver, errors)
    best = max(groups, key=lambda group: group.score)
    tied_names = [group.names for group in groups if group.score == best.score]
    if len(tied_names) > 1 and best.score.has_labels:
        candidates = [
            LayoutCandidate(f"Use {format_truncated_list(table_names)}", {"tables": table_names})
            for table_names in tied_names
        ]
        return Ambiguity("several tables could give the labels.", candidates)
    inferred = _infer_table_settings(best, groups, settings)
    if isinstance(inferred, Ambiguity):
        return inferred
    return TableSet(dataset_files, settings, resolver, errors, best.tables, inferred)


def _open_table(name: str, resolver: ImagePathResolver, settings: DataSettings) -> Table:
    path = resolver.get_path(name)
    if not path.is_file():
        raise InputError(f"data.tables: {path} does not exist.")
    column_names = [settings.path_column] if settings.path_column else columns.PATH_COLUMNS
    table = read_table(name, path, column_names, lambda value: bool(resolver.resolve(value, name)))
    if not table.rows:
        raise InputError(f"{path} lists no images.")
    return table


def _make_no_path_column_error(table: Table, settings: DataSettings) -> InputError:
    name = settings.path_column
    return InputError(
        f"{table.path}: no column {f'is called {name!r}' if name else 'names the images'}. Its "
        f"columns are {format_truncated_list(table.header, 8)}. If the images are elsewhere, pass "
        "their directory with --set data.images=DIRECTORY."
    )


def _infer_table_settings(
    best: _TableGroup, groups: Sequence[_TableGroup], settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Return the settings for the `best` of `groups`. Another group may provide its split."""
    first_path = best.tables[0].get_column(best.path_column)[0]
    inferred = [
        InferredSetting("tables", best.names, "These list the images."),
        InferredSetting("path_column", best.path_column, f"As in {first_path}."),
    ]
    settings = apply_inferred_settings(settings, inferred)
    split_settings = columns.infer_split_settings(best.tables, settings)
    if isinstance(split_settings, Ambiguity):
        return split_settings
    inferred += split_settings
    has_split = best.score.has_splits or settings.split_column or split_settings
    split_groups = [
        group for group in groups if group.score.has_splits and not group.score.has_label_name
    ]
    split_groups = [group for group in split_groups if group.score.is_text] or split_groups
    if len(split_groups) == 1 and not has_split:
        names = split_groups[0].names
        inferred.append(InferredSetting("split_tables", names, "Each lists the images of a split."))
    return inferred


def _group_tables(
    tables: list[Table], path_column: str, resolver: ImagePathResolver, settings: DataSettings
) -> list[list[Table]]:
    """Group the tables that have compatible columns and list mostly different images."""
    if settings.tables:
        return [tables]
    groups: list[tuple[list[Table], set[str]]] = []
    for table in sorted(tables, key=lambda table: not find_split_in_path(table.name, {})):
        split = find_split_in_path(table.name, {})
        scope = posixpath.dirname(table.name), split
        values = table.get_column(path_column)
        files = {resolver.resolve_exact(value, table.name) or f"{scope}{value}" for value in values}
        for members, listed_files in groups:
            member_splits = [find_split_in_path(member.name, {}) for member in members]
            is_disjoint = 2 * len(listed_files & files) < min(len(files), len(listed_files))
            has_same_naming = bool(split) == bool(member_splits[0])
            is_implicit_train_split = (
                not split
                and "train" not in member_splits
                and set(values).isdisjoint(members[0].get_column(path_column))
            )
            if (
                is_disjoint
                and (has_same_naming or is_implicit_train_split)
                and _has_compatible_columns(members[0], table, path_column, settings)
            ):
                members.append(table)
                listed_files |= files
                break
        else:
            groups.append(([table], files))
    return [members for members, _ in groups]


def _has_compatible_columns(
    first: Table, second: Table, path_column: str, settings: DataSettings
) -> bool:
    """Return whether two tables have the same columns, or the same candidates for the label."""
    if set(first.header) == set(second.header):
        return True
    settings = replace_settings(settings, {"path_column": path_column})
    tables = first, second
    candidate_lists = (columns.list_label_candidates([table], settings)[0] for table in tables)
    first_columns, second_columns = (
        [values.get("label_column") for _, values in candidates] for candidates in candidate_lists
    )
    return bool(first_columns) and first_columns == second_columns


def _score_tables(tables: list[Table], path_column: str, settings: DataSettings) -> _TableScore:
    settings = replace_settings(settings, {"path_column": path_column})
    if name := settings.label_column:
        has_label_name = has_labels = all(table.has_column(name) for table in tables)
    else:
        candidates, has_label_name = columns.list_label_candidates(tables, settings)
        has_labels = bool(candidates)
    has_splits = len({find_split_in_path(table.name, {}) for table in tables}) > 1
    is_text = file_types.get_suffix(tables[0].name) not in (".json", ".xlsx")
    return _TableScore(has_label_name, has_labels, has_splits, is_text)
