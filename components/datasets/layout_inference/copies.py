"""Detect a directory that repeats the images of its siblings, as `all` or `backup` does."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from augreg.components.datasets.decoding import has_image_header

_SAMPLE_COUNT, _MAX_COMPARISONS = 20, 10  # per directory, and per sampled file


def find_repeating_directory(directory_by_file: Mapping[Path, str | None]) -> str | None:
    """Return the directory whose sampled files nearly all have a copy in another one, if any."""
    files_by_directory, files_by_size = defaultdict(list), defaultdict(list)
    files_by_name = defaultdict(list)
    for path, directory in directory_by_file.items():
        if directory and path.is_file():
            files_by_directory[directory].append(path)
            files_by_size[path.stat().st_size].append(path)
            files_by_name[path.name].append(path)

    def find_copy(path: Path) -> Path | None:
        others = files_by_size[path.stat().st_size]
        others = others if len(others) <= _MAX_COMPARISONS else files_by_name[path.name]
        others = [other for other in others[:_MAX_COMPARISONS] if other.parent != path.parent]
        copies = (other for other in others if filecmp.cmp(path, other, shallow=False))
        return next(filter(has_image_header, copies), None)

    ranks = {}
    for directory, paths in files_by_directory.items():
        sample = paths[:: 1 + len(paths) // _SAMPLE_COUNT]
        # Resized copies have only their names in common, but so have two classes numbered alike.
        pairs = [files_by_name[path.name] for path in sample]
        namesakes = [path for pair in pairs if len(pair) == 2 for path in pair]
        for files, min_source_count in ((filter(None, map(find_copy, sample)), 1), (namesakes, 2)):
            sources = [name for name in map(directory_by_file.get, set(files)) if name != directory]
            if len(sources) >= max(3, 0.9 * len(sample)) and len(set(sources)) >= min_source_count:
                # A class is repeated in `all` too, but only there. "cat copy" is longer than "cat".
                ranks[directory] = len(set(sources)), len(directory)
    return max(ranks, key=ranks.__getitem__, default=None)
