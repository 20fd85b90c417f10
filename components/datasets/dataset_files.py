"""List and filter the files of a data set, by their paths relative to its root."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from augreg.components.datasets import archives
from augreg.components.datasets.file_listing import (
    Listing,
    compile_path_patterns,
    is_image_path,
    list_files,
)
from augreg.components.datasets.file_types import is_image_name
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

_MAX_PREVIEW_IMAGES = 3
# As in photos-001, photos (1) and photos_part1of2. A name that is only a number keeps it.
_PART_NUMBER = re.compile(r"(?<=[^/\d])[ ._(-]*(part[ _-]?)?\d+([ _-]?of[ _-]?\d+)?\)?$", re.I)


class DatasetFiles:
    """The files of a directory, of an archive, or of the directory that contains a source file.

    Listing is lazy, since a source file may be in a large directory such as the user's home.

    Attributes:
        cache: The directory that archives are extracted into.
        root: The directory that file names are relative to.
        source_filename: The name of `data.source` if it is a file other than an archive.
    """

    def __init__(self, source: Path, cache: Path) -> None:
        if source.is_file() and archives.is_archive(source):
            source = archives.unpack_archive(source, cache)
        self.cache = cache
        self.root = source if source.is_dir() else source.parent
        self.source_filename = None if source.is_dir() else source.name

    @cached_property
    def listing(self) -> Listing:
        """All files below `root`. Unless some are a data set's images, archives are extracted."""
        listing = list_files(self.root)
        images = filter(is_image_path, listing.files)
        if self.source_filename or next(itertools.islice(images, _MAX_PREVIEW_IMAGES, None), None):
            return listing
        # Kaggle's downloads often hold train.zip and test.zip, and no image outside them.
        downloads: dict[str, dict[str, dict[str, Path]]] = defaultdict(dict)
        for name, path in list(listing.by_name.items()):
            if archives.is_archive(path):
                del listing.by_name[name]
                stem = archives.get_archive_stem(name)
                members = list_files(archives.unpack_archive(path, self.cache)).by_name
                parts = downloads[_PART_NUMBER.sub("", stem)]
                parts[name if stem in parts else stem] = members
        for download_name, parts in downloads.items():
            is_merged = _are_parts_of_one_tree(parts)
            for stem, members in parts.items():
                directory = download_name if is_merged else stem
                listing.by_name |= {f"{directory}/{name}": path for name, path in members.items()}
        return listing

    @property
    def source_files(self) -> dict[str, Path]:
        """The source file if there is one, and otherwise all files below `root`."""
        name = self.source_filename
        return {name: self.root / name} if name else self.listing.by_name

    def select_files(
        self, settings: DataSettings, predicate: Callable[[str], bool]
    ) -> dict[str, Path]:
        """Return the source files that match `predicate`, `data.images` and `data.exclude`."""
        is_allowed = make_path_filter(settings)
        return {
            name: path
            for name, path in self.source_files.items()
            if predicate(name) and is_allowed(name)
        }

    def list_images(self, settings: DataSettings) -> dict[str, Path]:
        """Return the image files that `data.images` and `data.exclude` select, by name.

        An entry of `data.images` may name a directory outside `root`.

        Raises:
            InputError: If an entry of `data.images` matches no image.
        """
        files = self._all_images.copy()
        for pattern in settings.images:
            if os.path.normpath(pattern).startswith(("..", "/")) and (self.root / pattern).is_dir():
                external_files = list_files(self.root / pattern).by_name.items()
                files |= {
                    f"{pattern.rstrip('/')}/{name}": path
                    for name, path in external_files
                    if is_image_path(path)
                }
            elif not any(map(compile_path_patterns([pattern]).match, files)):
                raise InputError(f"data.images: there is no image in '{pattern}'.")
        is_allowed = make_path_filter(settings)
        return {name: path for name, path in files.items() if is_allowed(name)}

    @cached_property
    def _all_images(self) -> dict[str, Path]:
        return {name: path for name, path in self.listing.by_name.items() if is_image_path(path)}


def _are_parts_of_one_tree(parts: dict[str, dict[str, Path]]) -> bool:
    """Return whether archives, given as their members by their stem, divide one directory tree.

    They do not if an image's name repeats, or if only the archives' names tell classes apart.
    """
    names = [name for members in parts.values() for name in members if is_image_name(name)]
    roots = {name.partition("/")[0] for name in names}
    return (
        len(parts) > 1
        and len(set(names)) == len(names)
        and len({name.rpartition("/")[0] for name in names}) > 1
        and roots != {stem.rpartition("/")[2] for stem in parts}
    )


def make_path_filter(settings: DataSettings) -> Callable[[str], bool]:
    """Return a predicate for the file names that `data.images` and `data.exclude` select."""
    included, excluded = (
        compile_path_patterns(settings.images or ["*"]),
        compile_path_patterns(settings.exclude),
    )
    return lambda name: bool(included.match(name)) and not excluded.match(name)
