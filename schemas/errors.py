"""User-facing exceptions, and the formatting of validation errors."""

import difflib
import re
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

# difflib's similarity ratio from which an unknown name counts as a typo of a valid one.
_MIN_SIMILARITY = 0.65
_MAX_CHOICES_LENGTH = 500  # characters


class InputError(ValueError):
    """The user's input is invalid. The CLI prints the message and exits with status 2."""


class RunError(RuntimeError):
    """A run cannot continue. The CLI prints the message and exits with status 1."""


def format_unknown_name_error(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Return a message that `name` is unknown, with the closest of `valid_names` as a hint.

    Args:
        category: What the name denotes, such as "key" or "network".
        name: The rejected name.
        valid_names: The alternatives. The message lists them unless they are too many.
    """
    names = sorted(valid_names)
    close_matches = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=_MIN_SIMILARITY)
    hint = f"; did you mean '{close_matches[0]}'?" if close_matches else "."
    joined_names = ", ".join(names)
    choices = (
        f" Valid: {joined_names}."
        if len(names) > 1 and len(joined_names) <= _MAX_CHOICES_LENGTH
        else ""
    )
    return f"unknown {category} '{name}'{hint}{choices}"


def format_validation_error(error: ValidationError, *, within: str = "") -> str:
    """Return the first failure in `error` as `dotted.key: message`.

    Args:
        error: The result of validating a study, or a section of one.
        within: The dotted key of that section.
    """
    details = error.errors()[0]
    # Locations also hold list indices, and pydantic's bracketed names for a union's members.
    segments = (
        segment for segment in (within, *details["loc"]) if segment and isinstance(segment, str)
    )
    key = ".".join(segment for segment in segments if "[" not in segment)
    if details["type"] == "literal_error":
        message = format_unknown_name_error(
            "value", details["input"], re.findall("'(.*?)'", details["ctx"]["expected"])
        )
    elif details["type"] == "unknown_key":
        message = details["msg"]
    elif details["type"] == "missing":
        message = "this key is required."
    elif details["type"] in ("model_type", "dict_type"):
        message = f"expected indented 'key: value' lines, got {details['input']!r}."
    else:
        message = f"{details['msg'].removeprefix('Value error, ')}, got {details['input']!r}."
    return f"{key}: {message}" if key else message


def format_truncated_list(names: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` of `names` with commas, and append the count of the others."""
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + suffix
