"""Detect segmentation masks among the images, by their pixels and their partner images."""

import contextlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from augreg.components.datasets.decoding import UnreadableError, read_image
from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.layout_candidates import InferredSetting
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_MASK_WORDS = (
    r"masks?|seg|segs|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|anno|trimaps?"
)
_MASK_DIRECTORY = re.compile(rf"(?i)(.*[ _-])?({_MASK_WORDS})([ _-].*)?|segmentation(class|object)")
_MASK_FILENAME = re.compile(rf"(?i)(.+?)([ ._-](?:{_MASK_WORDS}))([ _-]?\d+)?")
_IMAGE_DIRECTORY = re.compile(r"(?i)(jpeg)?(images?|imgs?|photos?|scans?|frames?)")
_SAMPLE_COUNT = 8
# Even after JPEG compression, a few of a mask's 32 histogram bins contain nearly all its pixels.
_DOMINANT_BIN_COUNT, _MIN_DOMINANT_FRACTION = 4, 0.95


def infer_mask_exclusion(images: Mapping[str, Path], settings: DataSettings) -> InferredSetting:
    """Return `data.exclude` extended to the masks among `images`, if there are any."""
    patterns: list[str] = []
    for find_patterns in (_find_named_masks, _find_sibling_masks, _find_mirrored_directories):
        if new_patterns := list(find_patterns(images)):
            patterns += new_patterns
            excluded = compile_path_patterns(new_patterns)
            images = {name: path for name, path in images.items() if not excluded.match(name)}
    reason = f"Segmentation masks: {format_truncated_list(patterns)}."
    return InferredSetting("exclude", [*settings.exclude, *patterns], reason)


def _find_named_masks(images: Mapping[str, Path]) -> Iterator[str]:
    """Yield the patterns of files named like masks, with a partner or else with a mask's pixels."""
    directories = {name.rpartition("/")[0] for name in images}
    matches = {path: _match_mask_directory(path, directories) for path in directories}
    stems = {posixpath.splitext(name)[0] for name in images}
    paths_by_pattern, paired_patterns = defaultdict(list), set()
    for name, path in images.items():
        pattern, has_partner = matches[name.rpartition("/")[0]]
        if not pattern and (match := _MASK_FILENAME.fullmatch(posixpath.splitext(name)[0][:1000])):
            ending = f"{match[3].rstrip('0123456789')}*" if match[3] else ".*"
            pattern, has_partner = f"*{match[2]}{ending}", match[1] in stems
        paths_by_pattern[pattern].append(path)
        paired_patterns |= {pattern} if has_partner else set()
    other_paths = paths_by_pattern.pop("", [])
    for pattern, paths in paths_by_pattern.items():
        if other_paths and (pattern in paired_patterns or _are_masks_of(paths, other_paths)):
            yield pattern


def _match_mask_directory(directory: str, directories: set[str]) -> tuple[str, bool]:
    """Return a mask directory's pattern or "", and whether an image directory is its sibling."""
    path_parts = directory.split("/")
    for depth, name in enumerate(path_parts):
        if _MASK_DIRECTORY.fullmatch(name):
            parent = "".join(f"{part}/" for part in path_parts[:depth])
            siblings = {path.split("/")[depth] for path in directories if path.startswith(parent)}
            return f"*/{name}" if depth else name, any(map(_IMAGE_DIRECTORY.fullmatch, siblings))
    return "", False


def _find_sibling_masks(images: Mapping[str, Path]) -> Iterator[str]:
    """Yield the patterns of masks named like an image beside them, but for an affix or suffix."""
    names_by_stem, partners_by_pattern = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for name in images:
        names_by_stem[posixpath.splitext(name)[0]].append(name)
    for name in images:
        stem, suffix = posixpath.splitext(name)
        partner_stems = {f"*{suffix}": stem}
        if match := re.search(r"([ ._-]?[A-Za-z]+|[ ._-]\d{1,2})$", stem):
            partner_stems[f"*{match[0]}{suffix}"] = stem[: match.start()]
        if match := re.match(r"(.*/)?([A-Za-z]+[ ._-])", stem):
            pattern = f"{'*/' if match[1] else ''}{match[2]}*"
            partner_stems[pattern] = (match[1] or "") + stem[match.end() :]
        for pattern, partner_stem in partner_stems.items():
            partners = (other for other in names_by_stem.get(partner_stem, ()) if other != name)
            if partner := next(partners, None):
                partners_by_pattern[pattern][name] = partner
    for pattern, partner_by_name in partners_by_pattern.items():
        pairs = [(images[name], images[partner]) for name, partner in partner_by_name.items()]
        if len(pairs) > 1 and _are_masks_of(*zip(*pairs, strict=True)):
            matches = filter(compile_path_patterns([pattern]).match, images)
            unpaired = (name for name in matches if name not in partner_by_name)
            kept = [name for name in unpaired if not _is_mask(images[name])]
            yield from dict.fromkeys(
                _narrow_pattern(pattern, name, kept) for name in partner_by_name
            )


def _narrow_pattern(pattern: str, name: str, kept_names: Sequence[str]) -> str:
    """Restrict `pattern` to the directory of `name`, or to `name`, if it matches `kept_names`."""
    directory = name[: name.rfind("/") + 1]
    if any(kept.startswith(directory) for kept in kept_names):
        return name
    return directory + pattern.removeprefix("*/") if kept_names else pattern


def _find_mirrored_directories(images: Mapping[str, Path]) -> Iterator[str]:
    """Yield the patterns of directories that have one mask for each other image of its name."""
    stems = {name: posixpath.splitext(posixpath.basename(name))[0] for name in images}
    stem_counts, names_by_pattern = Counter(stems.values()), defaultdict(list)
    for name in filter(lambda name: stem_counts[stems[name]] > 1, images):
        for depth, directory in enumerate(name.split("/")[:-1]):
            names_by_pattern[f"*/{directory}" if depth else directory].append(name)
    for pattern, names in names_by_pattern.items():
        counts = Counter(map(stems.get, names))
        if any(stem_counts[str(stem)] != 2 * count for stem, count in counts.items()):
            continue
        members = set(filter(compile_path_patterns([pattern]).match, images))
        partners = [name for name in images if name not in members and stems[name] in counts]
        # Two classes may number their files alike, and one of them may be line drawings.
        parents = {name.rpartition("/")[0] for name in partners}
        is_class = len(parents) < 2 and not any(
            re.search("(?i)(image|img)s?$", parent) for parent in parents
        )
        paths = [[images[name] for name in group] for group in (sorted(members), partners)]
        if not is_class and _are_masks_of(*paths):
            yield pattern


def _are_masks_of(paths: Sequence[Path], partner_paths: Sequence[Path]) -> bool:
    """Return whether a sample of `paths` has the pixels of masks, unlike that of the partners."""
    samples = (group[:: 1 + len(group) // _SAMPLE_COUNT] for group in (paths, partner_paths))
    return all(map(_is_mask, next(samples))) and not all(map(_is_mask, next(samples)))


def _is_mask(path: Path) -> bool:
    with contextlib.suppress(UnreadableError):
        pixels = read_image(path).pixels
        stride = 1 + max(pixels.shape) // 256
        counts, _ = np.histogram(pixels[::stride, ::stride].sum(2, dtype=np.float32), bins=32)
        return bool(
            sum(sorted(counts)[-_DOMINANT_BIN_COUNT:]) >= _MIN_DOMINANT_FRACTION * sum(counts)
        )
    return False
