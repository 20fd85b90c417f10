"""List the files of a directory, ignoring those that operating systems and tools create."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from augreg.components.datasets.file_types import (
    COMMON_IMAGE_SUFFIXES,
    UNSUPPORTED_IMAGE_FORMATS,
    get_suffix,
    is_image_name,
)
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError
from augreg.schemas.records.workspace_manifest import WORKSPACE_MANIFEST_FILE

_IGNORED_FILENAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}
_REPORT_PAGES_DIRECTORY = "augreg-pages"


@dataclass
class Listing:
    """The files below a directory, its empty subdirectories, and the count of ignored entries."""

    by_name: dict[str, Path] = field(default_factory=dict)  # names are relative, with slashes
    empty_directories: list[str] = field(default_factory=list)
    ignored_count: int = 0

    @property
    def files(self) -> list[Path]:
        return list(self.by_name.values())


def list_files(root: Path) -> Listing:
    """List all files below `root` in a deterministic order, following symbolic links.

    Raises:
        InputError: If a symbolic link forms a cycle.
    """
    listing = Listing()

    def visit_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> None:
        real_path = directory.resolve()
        if real_path in ancestors:
            raise InputError(f"{directory} is a symbolic link to a directory that contains it.")
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        visible_entries = [
            entry
            for entry in entries
            if not entry.name.startswith((".", "~$"))
            and entry.name.lower() not in _IGNORED_FILENAMES
        ]
        if prefix and _is_augreg_output(directory, {entry.name for entry in entries}):
            return
        listing.ignored_count += len(entries) - len(visible_entries)
        if prefix and not visible_entries:
            listing.empty_directories.append(prefix[:-1])
        for entry in visible_entries:
            if entry.is_dir():
                visit_directory(
                    directory / entry.name, f"{prefix}{entry.name}/", ancestors | {real_path}
                )
            else:
                listing.by_name[prefix + entry.name] = directory / entry.name

    visit_directory(root, "", frozenset())
    return listing


def _is_augreg_output(directory: Path, names: set[str]) -> bool:
    """Return whether `directory` is a workspace, a pushed model or a report's pages."""
    return (
        WORKSPACE_MANIFEST_FILE in names
        or "saved_model.pb" in names
        or directory.name == _REPORT_PAGES_DIRECTORY
    )


def is_image_path(path: Path) -> bool:
    """Return whether `path` has the suffix of an image, or an unknown suffix and an image header.

    A file that cannot be opened counts as an image, so that decoding reports the cause.
    """
    suffix = get_suffix(path.name)
    if suffix in COMMON_IMAGE_SUFFIXES or suffix in UNSUPPORTED_IMAGE_FORMATS:
        return True
    if not is_image_name(path.name):
        return False
    # Imported lazily, since most data sets have no file with an unknown suffix.
    from augreg.components.datasets.decoding import has_image_header

    return not path.is_file() or has_image_header(path)


def list_image_files(directory: Path) -> tuple[list[Path], int]:
    """Return the images below `directory`, and the count of hidden and non-image entries."""
    listing = list_files(directory)
    images = list(filter(is_image_path, listing.files))
    return images, listing.ignored_count + len(listing.by_name) - len(images)


def compile_path_patterns(patterns: Sequence[str]) -> re.Pattern[str]:
    """Compile a regex that matches each of `patterns` and all paths below it.

    `*` matches any text, including slashes.
    """
    normalized = [re.sub(r"^(\./)+|/+$", "", pattern.replace("\\", "/")) for pattern in patterns]
    # Brackets are common in file names, and fnmatch would parse them as a character class.
    normalized = [pattern.replace("[", "[[]") for pattern in normalized]
    regexes = [
        fnmatch.translate(pattern + suffix) for pattern in normalized for suffix in ("", "/*")
    ]
    return re.compile("|".join(regexes) or "(?!)")


def compute_stat_fingerprint(files: Iterable[Path]) -> str:
    """Return a digest of the path, size, mtime and ctime of each file.

    The ctime detects edits that preserve both size and mtime.
    """
    return compute_digest([f"{path!a}{_read_file_stat(path)}" for path in files])


def _read_file_stat(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
