"""Formats scores, counts, durations and sizes, and parses durations."""

import math
import re

from augreg.schemas.errors import InputError


def format_percent(fraction: float | None) -> str:
    """Format `fraction` in percent without a unit, such as `91.20`; empty for None."""
    return "" if fraction is None else f"{100 * fraction:.2f}"


def format_points(difference: float) -> str:
    """Format `difference` in percentage points, such as `+3.2`. Zero has no minus sign."""
    return f"{round(100 * difference, 1) + 0.0:+.1f}"


def format_upper_bound(bound: float) -> str:
    """Format `bound` in percentage points, such as `0.4 points`, rounded up so that it holds."""
    return f"{math.ceil(1000 * bound) / 10:.1f} points"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the regular plural of `noun`, such as `1,200 cells`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float | None) -> str:
    """Format `seconds` in the largest unit that it holds twice; empty for None."""
    if seconds is None:
        return ""
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.{0 if seconds >= 10 * unit_seconds else 1}f} {unit}"
    return f"{seconds:.0f} s"


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `20m`, `1.5 h`, `1h30m` or `500ms`.

    Raises:
        InputError: If `text` is not a sequence of numbers with units.
    """
    pattern = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s?\s*"
    normalized = text.strip().lower()
    if not re.fullmatch(f"(?:{pattern})+", normalized):
        raise InputError(
            f"'{text}' is not a time. Give a number and its unit, as in 90s, 20m or 2h."
        )
    unit_seconds = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(value) * unit_seconds[unit] for value, unit in re.findall(pattern, normalized))


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in decimal MB or GB."""
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
