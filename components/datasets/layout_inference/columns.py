"""Infer the roles of a table's columns from their names and values."""

import re
from collections.abc import Mapping, Sequence

from augreg.components.datasets.dataset_files import make_path_filter
from augreg.components.datasets.file_types import COMMON_IMAGE_SUFFIXES, get_suffix
from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting, LayoutCandidate
from augreg.components.datasets.layout_inference.detection import get_partition
from augreg.components.datasets.readers.annotation_table import find_group_columns
from augreg.components.datasets.readers.base import MAX_CLASSES
from augreg.components.datasets.readers.label_parsing import parse_boolean
from augreg.components.datasets.readers.path_resolver import ImagePathResolver
from augreg.components.datasets.readers.table_parser import Table, normalize_header
from augreg.components.datasets.split_names import parse_split_name, resolve_split_name
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.study.data_config import DataSettings

PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "imagefile", "image", "img")
_LABEL_COLUMN = re.compile(r"labels?|class|classname|category|target")
_LIKELY_LABEL_COLUMN = re.compile(
    r"(label|class|category|target|species|breed|diagnosis|finding|disease)(e?s)?(name|id|idx)?|dx|y"
    r"|.+labels?|.*choices?|tags"
)
_SPLIT_COLUMN = re.compile(r"split|set|subset|partition")
_SPLIT_FLAG_COLUMN = re.compile(r"(is)?(train|val|valid|validation|test)(ing)?(image|set)?")
_NON_LABEL_COLUMN = re.compile(
    r"(k?fold|width|height|size|index|unnamed:\d+|(patient)?(age|sex|gender)|date|time)"
    r"|[xy](min|max|[012])"
)
_SAMPLE_ROW_COUNT = 200
_MAX_SPLIT_VALUES = 6


def find_path_column(
    table: Table, resolver: ImagePathResolver, settings: DataSettings
) -> str | Ambiguity | None:
    """Return the column that names the images, or None. File names outrank ids and numbers."""
    if settings.path_column:
        return settings.path_column if table.has_column(settings.path_column) else None
    rows = [row for _, row in table.rows[:: 1 + len(table.rows) // _SAMPLE_ROW_COUNT]]
    samples = dict(zip(table.header, zip(*rows, strict=True), strict=True))
    standard = [name for name in table.header if normalize_header(name) in PATH_COLUMNS]
    # Exact paths need no listing of the table's directory, which may be huge.
    is_exact = any(
        resolver.resolve_exact(value, table.name) for name in standard for value in samples[name]
    )
    is_selected, ranks, files = make_path_filter(settings), {}, {}
    for name, values in samples.items():
        files[name] = [
            frozenset(resolver.resolve(value, table.name, is_exact=is_exact)) for value in values
        ]
        matches = [names for names in files[name] if names]
        has_suffix = any(re.search(r"\.[A-Za-z]", value) for value in values)
        count = len(matches if has_suffix else set(matches))
        if 2 * count >= len(rows) or (count and is_exact and name in standard):
            is_index = name == "column_1" and "column_2" not in table.header
            ranks[name] = (
                any(is_selected(image) for names in matches for image in names),
                has_suffix,
                not all(value.replace(".", "").isdecimal() for value in values if value),
                not is_index and not _NON_LABEL_COLUMN.fullmatch(normalize_header(name)),
            )
    if not ranks:
        return standard[0] if len(standard) == 1 else None  # the reader reports the missing files
    rivals = [name for name in ranks if ranks[name] == max(ranks.values())]
    rivals.sort(key=lambda name: (max(map(len, files[name])), name not in standard))
    candidates = [
        LayoutCandidate(f"The images are in '{name}'", {"path_column": name}) for name in rivals
    ]
    pairs = (pair for name in rivals for pair in zip(files[rivals[0]], files[name], strict=True))
    if any(first and second and first.isdisjoint(second) for first, second in pairs):
        return Ambiguity(f"{table.path}: several columns name different images.", candidates)
    # Any row counter matches numbered files, so file names that match none are counter-evidence.
    for name in samples.keys() - ranks.keys() if not ranks[rivals[0]][2] else ():
        if name in standard or set(map(get_suffix, samples[name])) & {*COMMON_IMAGE_SUFFIXES}:
            question = f"the files in '{name}' are missing, and only numbers match the images."
            return Ambiguity(f"{table.path}: {question}", candidates)
        is_distinct_text = len(set(filter(str.islower, map(str.lower, samples[name])))) == len(rows)
        if len(samples) == 2 and is_distinct_text:
            return None  # numbers with one name each are a list of classes
    return max(rivals, key=lambda name: sum(len(names) == 1 for names in files[name]))


def infer_split_settings(
    tables: Sequence[Table], settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Infer `split_column`, and `splits` for a boolean column. Return [] if there is none."""
    label_names = _match_names(_LABEL_COLUMN, tables[0].header)
    reserved = (settings.path_column, settings.label_column, *settings.label_columns, *label_names)
    has_label = bool(settings.label_column or label_names)
    matches = {
        name: match
        for name, values in _get_common_columns(tables).items()
        if name not in reserved and not settings.split_column
        if (match := _match_split_column(name, set(values) - {""}, settings, has_label=has_label))
    }
    standard = _match_names(_SPLIT_COLUMN, list(matches))
    if len(matches) < 2 or len(standard) == 1:
        return matches[(standard or list(matches))[0]] if matches else []
    candidates = [
        LayoutCandidate(f"The split is '{name}'", {key: value for key, value, _ in inferred})
        for name, inferred in matches.items()
    ]
    return Ambiguity(f"{tables[0].path}: several columns give a split.", candidates)


def _match_split_column(
    name: str, values: set[str], settings: DataSettings, *, has_label: bool
) -> list[InferredSetting]:
    """Return the settings for the column `name` if its `values` denote splits."""
    reason = f"Its values are {format_truncated_list(sorted(values))}."
    setting, header = InferredSetting("split_column", name, reason), normalize_header(name)
    splits = [
        resolve_split_name(value, settings.splits) for value in values if not get_suffix(value)
    ]
    # One unknown value must not discard the user's split. But "train" and "bus" may be classes.
    has_known_splits = "train" in splits and (has_label or len(set(splits) - {""}) > 1)
    if 0 < len(values) == len(splits) <= _MAX_SPLIT_VALUES and (all(splits) or has_known_splits):
        return [setting]
    flag = _SPLIT_FLAG_COLUMN.fullmatch(header)
    if flag and set(map(parse_boolean, values)) == {True, False}:
        true_split = parse_split_name(flag[2]).replace("validation", "val")
        by_flag = {True: true_split, False: "test" if true_split == "train" else "train"}
        aliases = {value: by_flag[bool(parse_boolean(value))] for value in sorted(values)}
        return [setting, InferredSetting("splits", aliases, f"What '{name}' means.")]
    # The reader reports the values that are not split names.
    is_split = header == "split" or (_SPLIT_COLUMN.fullmatch(header) and any(splits))
    return [setting] if is_split else []


def list_label_candidates(
    tables: Sequence[Table], settings: DataSettings
) -> tuple[list[LayoutCandidate], bool]:
    """Return the likeliest label columns, and whether their names identify them as labels."""
    reserved = {settings.path_column, settings.split_column, settings.group}
    reserved.update(find_group_columns(tables))
    columns = _get_common_columns(tables)
    names = [name for name in columns if name not in reserved]
    non_labels = _match_names(_NON_LABEL_COLUMN, names)
    categorical = [
        name for name in names if name not in non_labels and _is_categorical(columns[name])
    ]
    named = _match_names(_LABEL_COLUMN, names) or _match_names(_LIKELY_LABEL_COLUMN, categorical)
    flag_names, flag_counts = _find_flag_columns(tables, reserved)
    one_hot = []
    has_flags = len(flag_names) > 1 and 2 * flag_counts.count(0) < len(flag_counts)
    if has_flags and not _match_names(_LABEL_COLUMN, names) and set(named) <= set(flag_names):
        description = f"Each row marks one of {format_truncated_list(flag_names)}"
        one_hot = [LayoutCandidate(description, {"label_columns": flag_names})]
        # Beside flags of which a row may set several, another column may be the main class.
        named = []
        categorical = [name for name in categorical if name not in flag_names]
        categorical = categorical if max(flag_counts) > 1 else []
    by_partition: dict[tuple[int, ...], LayoutCandidate] = {}
    # Of two equivalent columns, prefer class names to class indices.
    for name in sorted(named or categorical, key=lambda name: columns[name][0].isdecimal()):
        classes = format_truncated_list(sorted(set(columns[name]) - {""}))
        candidate = LayoutCandidate(
            f"The classes are in '{name}': {classes}", {"label_column": name}
        )
        by_partition.setdefault(get_partition(columns[name]), candidate)
    is_one_hot = one_hot and 2 * flag_counts.count(1) > len(flag_counts)
    return [*by_partition.values(), *one_hot], bool(named or is_one_hot)


def _match_names(pattern: re.Pattern[str], column_names: Sequence[str]) -> list[str]:
    return [name for name in column_names if pattern.fullmatch(normalize_header(name))]


def _get_common_columns(tables: Sequence[Table]) -> Mapping[str, list[str]]:
    """Return the values of each column that every table has, under one name if it is unusual."""
    header = tables[0].header
    standard = _match_names(_LABEL_COLUMN, header) + _match_names(_SPLIT_COLUMN, header)
    return {
        name: [value for table in tables for value in table.get_column(name)]
        for name in header
        if all(
            table.has_column(name) if name in standard else table.header.count(name) == 1
            for table in tables
        )
    }


def _is_categorical(values: list[str]) -> bool:
    non_empty = list(filter(None, values))
    return 2 <= len(set(non_empty)) <= min(MAX_CLASSES, len(non_empty) / 2)


def _find_flag_columns(
    tables: Sequence[Table], reserved: set[str | None]
) -> tuple[list[str], list[int]]:
    """Return the boolean columns that are not constant, and how many of them each row sets.

    A column may be missing from a table: Roboflow omits the classes that a split lacks.
    """
    flags_by_column = {}
    for name in dict.fromkeys(name for table in tables for name in table.header):
        if name not in reserved and normalize_header(name) not in ("unlabeled", "unlabelled"):
            values = [
                value
                for table in tables
                for value in (
                    table.get_column(name) if name in table.header else [""] * len(table.rows)
                )
            ]
            flags = {value: parse_boolean(value) for value in set(values)}
            if set(flags.values()) == {True, False}:
                flags_by_column[name] = [bool(flags[value]) for value in values]
    return list(flags_by_column), list(map(sum, zip(*flags_by_column.values(), strict=True)))
