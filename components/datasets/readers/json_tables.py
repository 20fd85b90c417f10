"""Flatten JSON documents into records whose values are strings."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

# Such a key shows that a mapping's keys are column names, and not classes, splits or images.
_IMAGE_COLUMN_KEY = re.compile(r"(image|img|file|path)[ _]?(name|path|file|id)?s?", re.IGNORECASE)


def list_records(document: Any) -> list[Any]:
    """Return the records of a JSON document: the items of its largest list or mapping.

    The keys of a mapping become the field `key`, and values that are not objects `value`.

    Raises:
        ValueError: If `document` has no records, or several kinds that would need a join.
    """
    if isinstance(document, list):
        return [_to_record(item) for item in document]
    if not isinstance(document, dict) or not document:
        raise ValueError("it has no list of records")
    collections = [value for value in document.values() if isinstance(value, list | dict) and value]
    first_items = [value[0] for value in collections if isinstance(value, list)]
    if len({frozenset(item) for item in first_items if isinstance(item, dict)}) > 1:
        raise ValueError("it has several kinds of records, as detection annotations do")
    has_column_name = any(map(_IMAGE_COLUMN_KEY.fullmatch, document))
    is_uniform = len(collections) == len(document) > 1 and len(set(map(type, collections))) == 1
    if is_uniform and has_column_name and len(set(map(len, collections))) == 1:
        columns = [
            [column.get(key) for key in collections[0]] if isinstance(column, dict) else column
            for column in collections
        ]
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    largest = max(collections, key=len, default=())
    if len(largest) > len(document) and (has_column_name or not is_uniform):
        return list_records(largest)
    return [
        {"key": key, **_to_record(item)}
        for key, value in document.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def flatten_record(record: dict[str, Any]) -> dict[str, str]:
    """Return the scalars of `record` by dotted key. Distinct values of a key form a JSON list."""
    values_by_key: dict[str, dict[Any, None]] = defaultdict(dict)
    for key, value in _iter_scalars(record, ""):
        values_by_key[key][value] = None
    return {key: _to_text(list(values)) for key, values in values_by_key.items()}


def _to_record(item: Any) -> Any:
    if isinstance(item, list):
        return {f"value_{index}": value for index, value in enumerate(item, 1)}
    return item if isinstance(item, dict) else {"value": item}


def _iter_scalars(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for child_key, child in value.items():
            yield from _iter_scalars(child, f"{key}.{child_key}" if key else child_key)
    elif isinstance(value, list):
        for child in value or [None]:
            yield from _iter_scalars(child, key)
    else:
        yield key, value


def _to_text(values: list[Any]) -> str:
    values = [value for value in values if value is not None] or [""]
    value = values[0] if len(values) == 1 else values
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
