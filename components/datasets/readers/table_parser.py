"""Parse a table as text: CSV with any delimiter, a plain list, JSON or an Excel sheet."""

import csv
import io
import json
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from augreg.components.datasets.file_types import (
    COMMON_IMAGE_SUFFIXES,
    UNSUPPORTED_TABLE_SUFFIXES,
    get_suffix,
)
from augreg.components.datasets.readers.json_tables import flatten_record, list_records
from augreg.schemas.errors import InputError, format_truncated_list, format_unknown_name_error

_MAX_TITLE_LINES = 20
_MAX_JSON_COLUMNS = 2500
_SAMPLE_LINE_COUNT = 200
_DELIMITERS = "\t;|,"  # ties go to the first, which is rarer in ordinary text
_PIXEL_HEADER_PATTERN = re.compile(
    r"(,\W*(pixel_?\d+|\d+x\d+)\W*?){16}|^emotion,.*pixels", re.IGNORECASE
)

Row = tuple[int, list[str]]  # the line number and the values


class WorkbookError(InputError):
    """A workbook cannot be read as one table, so it is unknown whether it lists the images."""


@dataclass(frozen=True)
class Table:
    """A parsed table whose values are all strings."""

    name: str
    path: Path
    header: list[str]  # unnamed columns are "column_1" and so on
    rows: list[Row]  # each as long as the header

    def has_column(self, column_name: str) -> bool:
        """Return whether a column matches `column_name` after `normalize_header`."""
        return normalize_header(column_name) in map(normalize_header, self.header)

    def get_column(self, column_name: str) -> list[str]:
        """Return the values of a column, matching its name exactly or else after normalization.

        Raises:
            InputError: If no column matches, or several do.
        """
        indices = [index for index, name in enumerate(self.header) if name == column_name]
        indices = indices or [
            index
            for index, name in enumerate(self.header)
            if normalize_header(name) == normalize_header(column_name)
        ]
        if not indices:
            raise InputError(
                f"{self.path}: {format_unknown_name_error('column', column_name, self.header)}"
            )
        if len(indices) > 1:
            raise InputError(f"{self.path} has two columns called '{column_name}'. Rename one.")
        return [row[indices[0]] for _, row in self.rows]


def normalize_header(column_name: str) -> str:
    """Return `column_name` case-folded, without whitespace, underscores, dots and hyphens."""
    return re.sub(r"[\s_.-]", "", column_name.casefold())


def read_table(
    name: str, path: Path, column_names: Sequence[str], is_image_reference: Callable[[str], bool]
) -> Table:
    """Parse the table at `path`.

    The header is the first line that contains one of `column_names`, or else the line above the
    first row that refers to an image.

    Args:
        name: The table's path relative to the data set.
        path: The table's file.
        column_names: Names that identify the header line.
        is_image_reference: Returns whether a value refers to an image of the data set.

    Raises:
        InputError: If the file is not Unicode, is malformed, or contains pixel values.
    """
    suffix = get_suffix(name)
    if suffix in UNSUPPORTED_TABLE_SUFFIXES:
        error_class = InputError if suffix == ".xml" else WorkbookError
        raise error_class(f"{path}: {suffix} is not supported. Save its labels as 'CSV UTF-8'.")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json_table(name, path)
    all_rows = _read_sheet(path, column_names) if suffix == ".xlsx" else _read_text_rows(path)
    rows = [(line, row) for line, row in all_rows if any(row)]
    header, rows = _separate_header(
        rows, set(map(normalize_header, column_names)), is_image_reference
    )
    rows = [(line, row) for line, row in rows if row != header]
    width = len(header) or max((len(row) for _, row in rows), default=0)
    for line, row in rows:
        if any(row[width:]):
            raise InputError(f"{path}, line {line}: more values than the header has columns.")
    header = [
        column_name or f"column_{index}"
        for index, column_name in enumerate(_pad_row(header, width), 1)
    ]
    return Table(name, path, header, [(line, _pad_row(row, width)) for line, row in rows])


def read_text(path: Path) -> str:
    """Return the text of a Unicode file, or raise InputError if it has another encoding."""
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _read_text_rows(path: Path) -> list[Row]:
    text = read_text(path)
    if _PIXEL_HEADER_PATTERN.search(text.partition("\n")[0]):
        raise InputError(f"{path}: pixels in a table are not supported; save them as .npz or PNG.")
    return _split_into_rows(path, text)


def _read_sheet(path: Path, column_names: Sequence[str]) -> list[Row]:
    """Return the rows of the workbook's only sheet with data, or its only one that lists images."""
    import openpyxl  # type: ignore[import-untyped]

    sheets = {}
    try:
        # openpyxl warns of styles and extensions that it drops, which hold no values.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs store a wrong size
                sheets[sheet.title] = [
                    (line, ["" if value is None else str(value).strip() for value in row])
                    for line, row in enumerate(sheet.iter_rows(values_only=True), start=1)
                    if any(value is not None for value in row)
                ]
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError):
        raise WorkbookError(f"{path} is not a readable workbook. Save it as 'CSV UTF-8'.") from None
    headers = set(map(normalize_header, column_names))
    titles = [
        title
        for title, rows in sheets.items()
        if any(
            normalize_header(value) in headers or get_suffix(value) in COMMON_IMAGE_SUFFIXES
            for _, row in rows[:_MAX_TITLE_LINES]
            for value in row
        )
    ] or [title for title, rows in sheets.items() if rows]
    if len(titles) > 1:
        raise WorkbookError(
            f"{path} has several sheets that may list the images: {format_truncated_list(titles)}. "
            "Save each that does as 'CSV UTF-8'."
        )
    return sheets[titles[0]] if titles else []


def _pad_row(row: list[str], width: int) -> list[str]:
    return row if len(row) == width else (row + [""] * width)[:width]


def _separate_header(
    rows: list[Row], column_names: set[str], is_image_reference: Callable[[str], bool]
) -> tuple[list[str], list[Row]]:
    first_rows = [row for _, row in rows[:_MAX_TITLE_LINES]]
    # A title line has one value. A header has at least two, unless the table is a plain list.
    min_value_count = min(2, max((sum(map(bool, row)) for row in first_rows), default=0))
    is_wide = [sum(map(bool, row)) >= min_value_count for row in first_rows]
    for index, row in enumerate(first_rows):
        if is_wide[index] and not column_names.isdisjoint(map(normalize_header, row)):
            return row, rows[index + 1 :]
    for index, row in enumerate(first_rows):
        if is_wide[index] and any(
            get_suffix(value) in COMMON_IMAGE_SUFFIXES or is_image_reference(value) for value in row
        ):
            has_header = index and (is_wide[index - 1] or first_rows[index - 1][:1] == [""])
            return first_rows[index - 1] if has_header else [], rows[index:]
    return (first_rows[0] if first_rows else []), rows[1:]


def _split_into_rows(path: Path, text: str) -> list[Row]:
    sample = [line for line in io.StringIO(text[:100_000]) if line.strip()][:_SAMPLE_LINE_COUNT]

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return widths.total(), max(widths.values(), default=0)

    delimiter = max(_DELIMITERS, key=score_delimiter)
    if 2 * score_delimiter(delimiter)[0] < len(sample):
        return _split_at_spaces(text, sample)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [value.strip() for value in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def _split_at_spaces(text: str, sample: list[str]) -> list[Row]:
    """Split lines at whitespace from the right, so that a leading file name may contain spaces.

    Lines that start with `#` are comments.
    """
    sample = [line for line in sample if not line.startswith("#")]
    is_list = all(get_suffix(line.strip()) in COMMON_IMAGE_SUFFIXES for line in sample[1:])
    max_split = 0 if is_list else min(len(line.split()) for line in sample) - 1
    lines = enumerate(io.StringIO(text), start=1)
    return [
        (line_number, line.strip().rsplit(None, max_split))
        for line_number, line in lines
        if line[0] != "#"
    ]


def _read_json_table(name: str, path: Path) -> Table:
    """Parse JSON Lines, or JSON, whose records are numbered in place of lines."""
    text, records, location = read_text(path), {}, str(path)
    try:
        if get_suffix(name) == ".json":
            records = dict(enumerate(list_records(json.loads(text)), start=1))
        else:
            for line_number, line in enumerate(io.StringIO(text), start=1):
                location = f"{path}, line {line_number}"
                records |= {line_number: dict(json.loads(line))} if line.strip() else {}
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{location}: expected one JSON record per image: {error}. Export it as CSV."
        ) from None
    flat_records = {line: flatten_record(record) for line, record in records.items()}
    header = list(dict.fromkeys(key for record in flat_records.values() for key in record))
    if len(header) > _MAX_JSON_COLUMNS:
        raise InputError(f"{path} is not a table: its records have {len(header):,} different keys.")
    rows = [
        (line, [record.get(key, "") for key in header]) for line, record in flat_records.items()
    ]
    return Table(name, path, header, rows)
