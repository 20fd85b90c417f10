"""Prints lines and tables. Users' text is never interpreted as markup or escape codes."""

import re
import sys
from collections.abc import Iterable, Sequence

from augreg.pipeline.warnings import escape_control_characters


def print_stderr(message: str) -> None:
    """Print `message` to standard error, with its control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_stdout(message: str = "") -> None:
    """Print `message` to standard output, with its control characters escaped."""
    print(escape_control_characters(message))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int) -> None:
    """Print a table whose first `left` columns are left-aligned. No value is truncated."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console

    # Rich's own table takes a millisecond a row.
    lines = [
        [re.sub(r"\s", " ", escape_control_characters(str(value))) for value in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad_value(value: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(value))
        return value + padding if column < left else padding + value

    header_line, *body = (
        "  ".join(map(pad_value, line, range(len(line)))).rstrip() for line in lines
    )
    console = Console()
    dash = box.SIMPLE_HEAD.substitute(console.options).head_row_horizontal
    console.out(header_line, style="bold", highlight=False)
    print(dash * (sum(widths) + 2 * (len(widths) - 1)), *body, sep="\n")
