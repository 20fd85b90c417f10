"""Link images whose file names show that they derive from one original."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

# Roboflow exports at most this many versions. More files with one stem are distinct images.
_MAX_VERSIONS = 50
_AUGMENTATION_WORDS = (
    r"aug(mented|mentation)?|(h|v|horizontal|vertical)?flip(ped)?(lr|tb|h|v)?|mirror(ed)?"
    r"|rot(ated?|ation)?|bright(er|ened|ness)?|blur(red)?|noisy|noise|crop(ped)?|zoom(ed)?"
    r"|resized|copy|edited|(new)?\d+deg(fliplr|fliptb)?"
)
_AUGMENTATION_HINT = re.compile(
    r"rf\.|original|orig|aug|flip|mirror|rot|bright|blur|nois|crop|zoom|resi|copy|edit|deg"
)
_EXPORT_PATTERNS = (
    re.compile(r"(.+?)\.rf\.[0-9a-z]{16,}"),  # Roboflow
    re.compile(r".+?_original_(.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),  # Augmentor
)
EMBEDDED_EXTENSION = re.compile(r"([._-](jpe?g|png|bmp|webp|tiff?))+$")
AUGMENTATION_SUFFIX = re.compile(rf"([ _-]+({_AUGMENTATION_WORDS})[ _(-]*\d*\)?)+$")
# Keras's save_to_dir writes a prefix, the source's index in its array, and a random number.
_KERAS_COPY = re.compile(r"aug[_-](.+)_0_\d+|(.+)[_-]aug_0_\d+|(aug[_-].+_\d+)_\d{3,7}")
_AUGMENTATION_PREFIX = re.compile(rf"^(({_AUGMENTATION_WORDS})( of |[ _-]+))+")
_AUGMENTATION_INFIX = re.compile(rf"[ _-]({_AUGMENTATION_WORDS}|orig(inal)?)(?=[ _-]\d+$)")
_ORIGINAL = re.compile(r"[ _-]orig(inal)?(?![a-z])|^orig(inal)?[ _-]")


def find_pairs_by_filename(
    names: Sequence[str], labels: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices into `names` of images that derive from one original.

    Only images with the same label are paired, since file names often repeat across classes.
    """
    files = [name.rpartition("/")[2].lower() for name in names]
    augmented_stems = {
        index: posixpath.splitext(file)[0]
        for index, file in enumerate(files)
        if _AUGMENTATION_HINT.search(file)
    }
    if not augmented_stems:
        return
    by_stem, by_export = defaultdict(list), defaultdict(list)
    for index, file in enumerate(files):
        by_stem[labels[index], _ORIGINAL.sub("", posixpath.splitext(file)[0])].append(index)
    for index, stem in augmented_stems.items():
        if match := next(
            filter(None, (pattern.fullmatch(stem) for pattern in _EXPORT_PATTERNS)), None
        ):
            by_export[labels[index], EMBEDDED_EXTENSION.sub("", match[1])].append(index)
            continue
        original_stems = [
            pattern.sub("", stem)
            for pattern in (AUGMENTATION_SUFFIX, _AUGMENTATION_PREFIX, _AUGMENTATION_INFIX)
        ]
        candidate_indices = [
            candidate_index
            for original_stem in original_stems
            if original_stem != stem
            for candidate_index in by_stem.get((labels[index], original_stem), [])
        ]
        yield from _pair_with_closest_path(index, candidate_indices, names)
        if not candidate_indices and (match := _KERAS_COPY.fullmatch(stem)):
            by_export[labels[index], match[match.lastindex or 0]].append(index)
    for key, indices in by_export.items():
        if len(indices) <= _MAX_VERSIONS:
            yield from ((indices[0], index) for index in indices[1:])
            yield from _pair_with_closest_path(indices[0], by_stem.get(key, []), names)


def _pair_with_closest_path(
    copy_index: int, candidate_indices: Sequence[int], names: Sequence[str]
) -> list[tuple[int, int]]:
    """Pair `copy_index` with the candidate that has the longest common path, if it is unique.

    Each split may number its files from 1, so a stem alone does not identify the original.
    """
    path_parts = names[copy_index].split("/")
    depths = {
        index: len(posixpath.commonprefix([path_parts, names[index].split("/")]))
        for index in candidate_indices
        if index != copy_index
    }
    best = [index for index, depth in depths.items() if depth == max(depths.values())]
    return [(copy_index, best[0])] if len(best) == 1 else []
