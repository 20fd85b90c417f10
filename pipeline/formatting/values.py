"""Formats axis values and the properties of lineage nodes, for the terminal and the report."""

import json
from typing import Any

from augreg.pipeline.storage.lineage import LineageNode

_JSON_PROPERTIES = ("tuned", "strengths", "train_scores", "split_names")
_BOOLEAN_PROPERTIES = ("diverged",)
# Internal properties that would mislead: in format 1, every model that was not pushed is unblessed.
_HIDDEN_PROPERTIES = ("blessed", "needs", "decouples_decay", "payload_format")
_FULL_VALUE_RANGES = ([0, 255], [0, 65535])


def format_axis_value(value: object) -> str:
    """Format a scalar: `yes` or `no` for a boolean, and an empty string for None."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def describe_node(node: LineageNode) -> dict[str, str]:
    """Return the settings, metrics and output paths of `node` as text, by property name."""
    values: dict[str, Any] = node.settings | node.facts | node.outputs
    values |= {name: json.loads(values[name]) for name in _JSON_PROPERTIES if name in values}
    values |= {name: bool(values[name]) for name in _BOOLEAN_PROPERTIES if name in values}
    values |= values.pop("recipe", {})
    if values.get("value_range") in _FULL_VALUE_RANGES:
        del values["value_range"]
        values.pop("clips", None)
    return _format_properties(values)


def _format_properties(values: dict[str, Any]) -> dict[str, str]:
    return {
        name: text
        for name, value in values.items()
        if name not in _HIDDEN_PROPERTIES and (text := _format_value(value))
    }


def _format_value(value: Any) -> str:
    """Format a JSON value. A plugin's configuration becomes `kind (option value, ...)`."""
    if isinstance(value, list):
        separator = "; " if value and isinstance(value[0], dict) else ", "
        return separator.join(map(_format_value, value))
    if not isinstance(value, dict):
        return format_axis_value(value)
    fields = {key: item for key, item in value.items() if key not in ("kind", "path", "options")}
    details = ", ".join(
        map(" ".join, _format_properties(fields | value.get("options", {})).items())
    )
    name = value.get("kind") or value.get("path")
    return f"{name} ({details})" if name and details else name or details
