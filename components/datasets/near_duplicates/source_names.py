"""Link images whose file names share a source: a video, or an original that may be absent."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from augreg.components.datasets.near_duplicates.filename_matching import (
    AUGMENTATION_SUFFIX,
    EMBEDDED_EXTENSION,
)

# Keras saves `<save_prefix>_<index of the original>_<random number>`.
_KERAS_NAME = re.compile(r"aug(?:mented)?_(?P<source>.+)_(?P<index>\d+)_\d{1,7}")
_FRAME_NAME = re.compile(r"(?P<source>.*?)(?:^|[ _.-]+|(?<=\d))frame[ _-]?\d+")


def find_pairs_by_source(names: Sequence[str], labels: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices into `names` of images that have the same source.

    Examples are `img7_aug0`, `aug_img7_0_1234` and `clip3_frame0042`. A counter alone, as in
    `IMG_0042`, names no source.
    """
    stems = [posixpath.splitext(posixpath.basename(name))[0].lower() for name in names]
    indices_by_source = defaultdict(list)
    for index, (name, stem) in enumerate(zip(names, stems, strict=True)):
        if source := _parse_source(stem, posixpath.dirname(name)):
            indices_by_source[source].append(index)
    for index, stem in enumerate(stems):
        if stem in indices_by_source:  # the original
            indices_by_source[stem].append(index)
    class_sizes = Counter(labels)
    class_names = {_normalize_name(label) for label in class_sizes}
    for source, indices in indices_by_source.items():
        base_name = posixpath.basename(source)
        if _normalize_name(base_name) in class_names and not base_name.isdigit():
            continue
        for members in _split_repeated_names(indices, names, stems, labels):
            # A source such as `img` or `frames` is a common prefix if it covers most of a class.
            counts = Counter(labels[index] for index in members)
            covers_class = any(2 * count > class_sizes[label] for label, count in counts.items())
            if len(members) < len(names) and (_has_digit(base_name) or not covers_class):
                yield from ((members[0], index) for index in members[1:])


def _parse_source(stem: str, directory: str) -> str | None:
    """Return the name of the video or the original that the lowercase `stem` refers to, if any."""
    if match := _KERAS_NAME.fullmatch(stem):
        source = EMBEDDED_EXTENSION.sub("", match["source"])
        return source if match["index"] == "0" else f"{source}_{match['index']}"
    original = AUGMENTATION_SUFFIX.sub("", stem)
    if match := _FRAME_NAME.fullmatch(original):
        # In `clip3/frame0042` the directory is the video. A numeric one may be a class instead.
        is_video_directory = (
            _has_digit(name := posixpath.basename(directory)) and not name.isdigit()
        )
        return match["source"] or (directory if is_video_directory else None)
    # In `cat_aug_1` the only number is a counter.
    return original if original != stem and _has_digit(original) else None


def _split_repeated_names(
    indices: Sequence[int], names: Sequence[str], stems: Sequence[str], labels: Sequence[str]
) -> list[list[int]]:
    """Divide `indices` by class, or else by directory, if a file name repeats among them.

    Each class or directory may number its sources from 1.
    """
    for scopes in (
        [""] * len(indices),
        [labels[index] for index in indices],
        [posixpath.dirname(names[index]) for index in indices],
    ):
        if len(set(zip(scopes, (stems[index] for index in indices), strict=True))) == len(indices):
            break
    indices_by_scope = defaultdict(list)
    for scope, index in zip(scopes, indices, strict=True):
        indices_by_scope[scope].append(index)
    return list(indices_by_scope.values())


def _normalize_name(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower())


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
