"""Prints warnings on standard error, with control characters escaped."""

import re
import sys


def escape_control_characters(text: str) -> str:
    """Replace control characters other than tab and newline with `?`, for a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def warn(message: str) -> None:
    """Print `message` on standard error, prefixed with the program's name."""
    print(escape_control_characters(f"augreg: {message}"), file=sys.stderr, flush=True)
