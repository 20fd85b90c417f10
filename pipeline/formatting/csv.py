"""CSV output that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any


def format_csv(rows: Iterable[dict[str, Any]]) -> str:
    """Return `rows` as CSV, with the keys of the first row as the header.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """

    def escape_value(value: object) -> object:
        if isinstance(value, dict | bool):
            return json.dumps(value)
        is_formula = isinstance(value, str) and re.match(r"(?![+-]\d+$)\s*[=+@-]", value)
        return f"'{value}" if is_formula else value

    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(escape_value, row.values()))
    return output.getvalue()
