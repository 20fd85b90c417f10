"""Parse table values as labels and as groups."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from augreg.components.datasets.layout_candidates import AmbiguousLayoutError, LayoutCandidate
from augreg.components.datasets.readers.base import clean_text
from augreg.components.datasets.readers.label_checks import SINGLE_LABEL_REQUIREMENT, find_tag_lists
from augreg.components.datasets.readers.table_parser import Table
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

# Common spellings of a missing value. Each could also be a class name.
_MISSING_VALUE_MARKERS = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_TRUE_VALUES, _FALSE_VALUES = {"1", "true", "yes"}, {"0", "false", "no", ""}
_BOX_COLUMN = re.compile(
    r"bbox|bounding|polygon|region_shape|(^|[ ._-])(x[ _-]?(min|[01]|center)?|left|box(es)?)$", re.I
)
_MAX_SKIPPED = 50  # labels in one suggested `data.unlabelled`
MAX_MULTI_LABEL_FRACTION = 0.1
NO_LABEL_PATTERN = re.compile(
    r"_*(not?[ _-]?|un[_-]?|non[ _-]?|without[ _-])(label(l?ed|s)?|tag(ged|s)?|annotated|class)_*",
    re.IGNORECASE,
)


def parse_labels(table: Table, settings: DataSettings) -> list[str]:
    """Return each row's label, or an empty string if it has none.

    Raises:
        AmbiguousLayoutError: If a label may denote a missing value, or many rows are multi-label.
    """
    if settings.label_columns:
        return _parse_one_hot_labels(table, settings.label_columns)
    if not settings.label_column:
        return [""] * len(table.rows)
    values = table.get_column(settings.label_column)
    if settings.unlabelled is None:
        check_single_labels(table, values)
    labels = {value: _normalize_number(clean_text(value)) for value in set(values)}
    for value, label in labels.items():
        if label in (settings.unlabelled or ()) or _SPREADSHEET_ERROR.fullmatch(value):
            labels[value] = ""
    return [labels[value] for value in values]


def check_single_labels(table: Table, values: list[str]) -> None:
    """Raise AmbiguousLayoutError if one of the labels `values` may mean none, or several."""
    labels = set(values) - {""}
    markers = sorted(
        label
        for label in labels
        if label in _MISSING_VALUE_MARKERS or NO_LABEL_PATTERN.fullmatch(label)
    )
    tag_lists = find_tag_lists(labels)
    if not markers and not tag_lists:
        return
    label = (tag_lists or markers)[0]
    location = f"{table.path}, line {table.rows[values.index(label)][0]}"
    candidates = [LayoutCandidate("Skip such rows", {"unlabelled": markers + tag_lists})]
    if not tag_lists:
        question = f"{location}: the label '{label}' may mean that it is missing."
        candidates.append(LayoutCandidate("It is a class", {"unlabelled": []}))
        raise AmbiguousLayoutError(question, candidates)
    if has_box_columns(table) or re.search(r"""["'](x|xmin|bbox|points)["']:""", label):
        raise make_box_error(table)
    question = (
        f"{location}: '{label}' is a list of several labels. That is multi-label classification, "
        f"and {SINGLE_LABEL_REQUIREMENT}."
    )
    can_skip = len(labels) - len(markers) - len(tag_lists) > 1 and len(tag_lists) <= _MAX_SKIPPED
    combined = LayoutCandidate("Each combination is a class", {"unlabelled": markers})
    raise AmbiguousLayoutError(question, [*candidates, combined] if can_skip else [combined])


def has_box_columns(table: Table) -> bool:
    """Return whether a column of `table` is named like a coordinate of a box or a polygon."""
    return any(_BOX_COLUMN.search(name) for name in table.header)


def make_box_error(table: Table) -> InputError:
    """Return the error for a table that has several boxes for an image."""
    return InputError(
        f"{table.path}: it lists boxes, several for an image. That is object detection, and "
        f"{SINGLE_LABEL_REQUIREMENT}. Crop each box to a file, or list each image once."
    )


def _parse_one_hot_labels(table: Table, column_names: Sequence[str]) -> list[str]:
    """Return each row's marked class. A row with none, or with several, is unlabelled."""
    classes_by_row: list[list[str]] = [[] for _ in table.rows]
    for column_name in filter(table.has_column, column_names):
        values = table.get_column(column_name)
        flags = {value: parse_boolean(value) for value in set(values)}
        for (line, _), value, classes in zip(table.rows, values, classes_by_row, strict=True):
            if flags[value] is None:
                raise InputError(
                    f"{table.path}, line {line}: '{column_name}' is {value}, not 0 or 1."
                )
            if flags[value]:
                classes.append(clean_text(column_name))
    multi_label_rows = [row for row, classes in enumerate(classes_by_row) if len(classes) > 1]
    if len(multi_label_rows) > MAX_MULTI_LABEL_FRACTION * len(classes_by_row):
        raise AmbiguousLayoutError(
            f"{table.path}: {len(multi_label_rows):,} rows have several classes, as line "
            f"{table.rows[multi_label_rows[0]][0]} does, and {SINGLE_LABEL_REQUIREMENT}.",
            [
                LayoutCandidate(f"Classify '{name}' against the rest", {"label_column": name})
                for name in column_names
            ],
        )
    return [classes[0] if len(classes) == 1 else "" for classes in classes_by_row]


def normalize_group(value: str) -> str:
    """Return the canonical spelling of a group id, or an empty string if it is missing.

    Different spellings of one id would otherwise let a group occur in both splits.
    """
    if not value or value in _MISSING_VALUE_MARKERS or _SPREADSHEET_ERROR.fullmatch(value):
        return ""
    return _normalize_number(unicodedata.normalize("NFKC", value).lower())


def _normalize_number(value: str) -> str:
    """Normalize 7.0 and 7E+00 to 7. Exactly three zeros are kept, as in the thousand 7.000."""
    if re.fullmatch(r"\d+([.,](0{1,2}|0{4,})|(\.\d+)?e\+\d\d)", value, re.IGNORECASE):
        return f"{Decimal(value.replace(',', '.')).normalize():f}"
    return value


def parse_boolean(value: str) -> bool | None:
    """Parse `value` as a boolean, or return None if it is not one."""
    word = _normalize_number(value).lower()
    return True if word in _TRUE_VALUES else False if word in _FALSE_VALUES else None
