"""Compares values with those stored in `values/`. Set AUGREG_UPDATE_GOLDEN=1 to store them anew."""

import json
import os
from pathlib import Path

import pytest


def flatten(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in flatten(item, f"{path}/{key}").items()}
    return {path: value}


@pytest.fixture
def assert_golden(request):
    """Return a function that compares JSON-like data with this test's stored value."""
    path = Path(__file__).with_name("values") / f"{request.path.stem.removeprefix('test_')}.json"
    name = request.node.name.removeprefix("test_")

    def compare(actual, tolerance=0):
        actual = json.loads(json.dumps(actual, default=lambda array: array.tolist()))
        stored = json.loads(path.read_text()) if path.exists() else {}
        if os.environ.get("AUGREG_UPDATE_GOLDEN"):
            stored[name] = actual
            lines = (f"{json.dumps(key)}: {json.dumps(stored[key])}" for key in sorted(stored))
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        assert flatten(actual) == pytest.approx(flatten(stored[name]), abs=tolerance)

    return compare
