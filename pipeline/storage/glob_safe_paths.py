"""Provides paths that TensorFlow and Beam do not interpret as glob patterns."""

import contextlib
import os
from pathlib import Path

from augreg.schemas.base import compute_digest

_GLOB_CHARACTERS = frozenset("[]*?\\")


def get_glob_safe_path(directory: Path) -> Path:
    """Return `directory`, or a symlink to it in the user's cache if it has glob characters."""
    if _GLOB_CHARACTERS.isdisjoint(str(directory)):
        return directory
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    link = cache_directory / "augreg" / "links" / compute_digest(str(directory.absolute()))
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(directory.absolute())
    return link
