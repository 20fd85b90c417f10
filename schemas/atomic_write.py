"""Atomic writes of files and directories: a reader never sees a partial result."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    An existing file is replaced. An existing directory is kept, since another process wrote it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
        if not path.is_dir():
            temporary_path.replace(path)


def write_atomically(path: Path, text: str) -> None:
    """Replace the content of `path` with `text` in UTF-8, atomically."""
    with atomic_write_path(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
