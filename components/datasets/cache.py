"""Cache directories that are written once, and rebuilt if a file is missing or truncated."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from augreg.schemas.atomic_write import atomic_write_path
from augreg.schemas.base import compute_digest

_CHECKSUM_FILENAME = ".sizes"


def get_or_create_directory(directory: Path, populate: Callable[[Path], object]) -> Path:
    """Return `directory`, first creating it atomically with `populate` unless it is valid.

    Args:
        directory: The cache entry.
        populate: Writes the entry's files into the temporary directory that it receives.
    """
    if not is_cache_valid(directory):
        with atomic_write_path(directory) as temporary_path:
            temporary_path.mkdir()
            populate(temporary_path)
            (temporary_path / _CHECKSUM_FILENAME).write_text(_compute_checksum(temporary_path))
            # Another process may have rebuilt the directory meanwhile, and be reading it.
            if not is_cache_valid(directory):
                shutil.rmtree(directory, ignore_errors=True)
    return directory


def is_cache_valid(directory: Path) -> bool:
    """Return whether the file names and sizes in `directory` match its stored checksum."""
    with contextlib.suppress(FileNotFoundError):
        return (directory / _CHECKSUM_FILENAME).read_bytes() == _compute_checksum(
            directory
        ).encode()
    return False


def _compute_checksum(directory: Path) -> str:
    sizes = [
        (
            ascii(parent.removeprefix(str(directory)) + os.sep + name),
            Path(parent, name).stat().st_size,
        )
        for parent, _, names in os.walk(directory)
        for name in names
        if name != _CHECKSUM_FILENAME
    ]
    return compute_digest(sorted(sizes))
