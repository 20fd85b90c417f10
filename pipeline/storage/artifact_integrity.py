"""Records the file sizes of an artifact, and detects files that are missing or truncated."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic_core import from_json

INVENTORY = "inventory"  # the property that maps each file's relative path to its size in bytes


def record_inventory(artifact: Any, directory: Path) -> None:
    """Store the size of every file under `directory` in the `INVENTORY` property of `artifact`."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(directory)): path.stat().st_size for path in files}
    artifact.custom_properties[INVENTORY].string_value = json.dumps(sizes, separators=(",", ":"))


def find_corrupt_file(artifact: Any, directory: str) -> Path | None:
    """Find a file of `artifact` that is missing or whose size differs from the inventory.

    Args:
        artifact: An ML Metadata artifact. One of format 1 has no inventory, so only the existence
            of its directory is checked.
        directory: The artifact's directory. It is a string because constructing a `Path` for tens
            of thousands of files is slow.

    Returns:
        The first corrupt file, `directory` if that is missing, or None if the artifact is intact.
    """
    inventory = artifact.custom_properties.get(INVENTORY)
    sizes = from_json(inventory.string_value) if inventory else {}
    corrupt_name = next(
        (name for name, size in sizes.items() if _get_file_size(f"{directory}/{name}") != size),
        None,
    )
    if sizes and not corrupt_name:
        return None
    if not os.path.isdir(directory):  # noqa: PTH112
        return Path(directory)
    return Path(directory, corrupt_name) if corrupt_name else None


def _get_file_size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
