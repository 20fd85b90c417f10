"""Resolve a table value to an image file: by path, by file name, or by id without extension."""

import filecmp
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.file_types import (
    COMMON_IMAGE_SUFFIXES,
    UNSUPPORTED_IMAGE_FORMATS,
    get_suffix,
    is_image_name,
)
from augreg.components.datasets.split_names import parse_split_name
from augreg.schemas.study.data_config import DataSettings

_MIN_COMMON_PREFIX_FRACTION = 0.9
# A hash, a timestamp or a UUID.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8,}((-[0-9a-f]{4}){3}-[0-9a-f]{12})?[_-]+")


class ImagePathResolver:
    """Looks up the image files of a data set by the values that tables use for them."""

    def __init__(self, dataset_files: DatasetFiles, settings: DataSettings) -> None:
        self._dataset_files, self._settings = dataset_files, settings
        self._included = compile_path_patterns(settings.images or ["*"])

    def get_path(self, name: str) -> Path:
        """Return the absolute path of the file `name`, which need not exist."""
        is_listed = (
            not self._dataset_files.source_filename and name in self._dataset_files.listing.by_name
        )
        return (
            self._dataset_files.listing.by_name[name]
            if is_listed
            else self._dataset_files.root / name
        )

    def resolve_exact(self, value: str, table_name: str) -> str | None:
        """Return the image at the path `value`, relative to the table or the root, or None."""
        value, root = value.replace("\\", "/"), self._dataset_files.root
        if posixpath.isabs(value):
            value = value.removeprefix(f"{root}/")
        for directory in dict.fromkeys((posixpath.dirname(table_name), "")):
            name = posixpath.normpath(posixpath.join(directory, value))
            is_included = get_suffix(name) and is_image_name(name) and self._included.match(name)
            if is_included and os.path.isfile(self.get_path(name)):  # noqa: PTH113
                return name
        return None

    def resolve(
        self,
        value: str,
        table_name: str,
        *,
        split: str = "",
        label: str = "",
        is_exact: bool = False,
    ) -> list[str]:
        """Return the names of the images that match `value` best.

        Args:
            value: A path, a file name or an id.
            table_name: The table that contains `value`. Images in its directory are preferred,
                and in a directory whose name is a part of its name.
            split: The row's split. Images in a directory of that split are preferred.
            label: The row's label. Images in a directory of that name are preferred.
            is_exact: Whether to accept only a path, as `resolve_exact` does.
        """
        if (name := self.resolve_exact(value, table_name)) or is_exact:
            return [name] if name else []
        *directories, file = _casefold(value.replace("\\", "/")).split("/")
        stem = posixpath.splitext(file)[0] if get_suffix(file) else file
        # The images may have been converted since. Any other suffix is a part of the name.
        has_format = get_suffix(file) in (*COMMON_IMAGE_SUFFIXES, *UNSUPPORTED_IMAGE_FORMATS)
        keys = [file, _normalize_id(file), *([stem] if has_format else [])]
        names = next(filter(None, map(self._names_by_key.get, keys)), [])
        if (not names or "?" in value) and (uploaded_names := self._resolve_uploaded(value)):
            names, directories = uploaded_names, []  # the directories are the server's
        common_depths = {name: self._count_common_directories(directories, name) for name in names}
        table_directory, table_words = posixpath.dirname(table_name), _delimit_words(table_name)

        def rank_image(name: str) -> tuple[object, ...]:
            directory_path = name.split("/")[:-1]
            # A table without a split holds the training labels, as in competitions.
            is_in_split = (split or "train") in map(parse_split_name, directory_path)
            is_readable = get_suffix(name) not in UNSUPPORTED_IMAGE_FORMATS
            is_in_table_directory = name.startswith(f"{table_directory}/")
            return (
                is_readable,
                common_depths[name],
                is_in_table_directory,
                is_in_split,
                label in directory_path,
                sum(_delimit_words(directory) in table_words for directory in directory_path),
            )

        ranks = {name: rank_image(name) for name in names if common_depths[name] >= 0}
        best = max(ranks.values(), default=None)
        return [name for name in ranks if ranks[name] == best]

    def are_identical(self, names: Sequence[str]) -> bool:
        """Return whether the images `names` have the same bytes, so that any of them will do."""
        paths = [self.get_path(name) for name in names]
        return all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:])

    def has_directories_besides(self, patterns: Sequence[str]) -> bool:
        """Return whether a subdirectory has an image that none of `patterns` matches."""
        covered = compile_path_patterns(patterns)
        return any("/" in name and not covered.match(name) for name in self._image_names)

    def _resolve_uploaded(self, value: str) -> list[str]:
        """Return the images that `value` names as a URL, or with an upload prefix on one side."""
        parts = re.split(r"[/\\?&=#]", _casefold(unquote(value)))
        files = [part for part in parts if get_suffix(part) in COMMON_IMAGE_SUFFIXES]
        if not files:
            return []
        file = _sanitize_filename(files[0])
        by_name, by_original_name = self._names_by_upload_key
        original_file = _UPLOAD_PREFIX.sub("", file)
        return by_name.get(file) or by_name.get(original_file) or by_original_name.get(file, [])

    def _count_common_directories(self, directories: Sequence[str], name: str) -> int:
        """Count the innermost `directories` that equal those of the image `name`.

        Return -1 if the first mismatch names a different directory of the data set.
        """
        actual_directories = _casefold(name).split("/")[-2::-1]
        for count, (expected, actual) in enumerate(
            zip(reversed(directories), actual_directories, strict=False)
        ):
            if expected != actual:
                return (
                    -1
                    if expected in self._directory_names and expected not in actual_directories
                    else count
                )
        return min(len(directories), len(actual_directories))

    @cached_property
    def _image_names(self) -> list[str]:
        return list(self._dataset_files.list_images(self._settings))

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        index, numbered_by_prefix = defaultdict(list), defaultdict(list)
        for name in self._image_names:
            file = _casefold(name.rpartition("/")[2])
            stem = posixpath.splitext(file)[0]
            for key in {file, stem, _normalize_id(stem)}:
                index[key].append(name)
            if match := re.fullmatch(r"(\D+)(\d+)", stem):
                numbered_by_prefix[match[1]].append((_normalize_id(match[2]), name))
        # If nearly all files are named like image_7, the number alone is an id.
        for numbered in numbered_by_prefix.values():
            if len(numbered) >= _MIN_COMMON_PREFIX_FRACTION * len(self._image_names):
                for key, name in numbered:
                    index[key].append(name)
        return dict(index)

    @cached_property
    def _names_by_upload_key(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The images by their sanitized file names, with and without an upload prefix."""
        by_name, by_original_name = defaultdict(list), defaultdict(list)
        for name in self._image_names:
            file = _sanitize_filename(_casefold(name.rpartition("/")[2]))
            by_name[file].append(name)
            by_original_name[_UPLOAD_PREFIX.sub("", file)].append(name)
        return dict(by_name), dict(by_original_name)

    @cached_property
    def _directory_names(self) -> set[str]:
        directory_paths = {name.rpartition("/")[0] for name in self._image_names}
        return {
            directory
            for directory_path in directory_paths
            for directory in _casefold(directory_path).split("/")
        }


def _casefold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


@lru_cache(maxsize=4096)
def _delimit_words(text: str) -> str:
    """Return the words of `text` between spaces, so that a substring test matches whole words."""
    return f" {' '.join(re.findall('[^ ._/-]+', _casefold(text)))} "


def _sanitize_filename(file: str) -> str:
    """Return `file` as web servers store an upload: without spaces and most punctuation."""
    return re.sub(r"[^\w.-]", "", file.replace(" ", "_"))


def _normalize_id(text: str) -> str:
    """Return a key that is equal for 007, 7 and 7.0, since spreadsheets reformat numeric ids."""
    digits = text.removesuffix(".0")
    return f"#{digits.lstrip('0')}" if digits.isdecimal() else text
