"""Infer which directory levels are splits, which are classes, and which are neither."""

import dataclasses
import filecmp
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting, LayoutCandidate
from augreg.components.datasets.layout_inference.copies import find_repeating_directory
from augreg.components.datasets.layout_inference.detection import format_classes
from augreg.components.datasets.readers.image_folder import (
    DirectoryPath,
    get_directory_path,
    group_by_directory,
    skip_single_child_directories,
)
from augreg.components.datasets.readers.label_parsing import NO_LABEL_PATTERN
from augreg.components.datasets.split_names import resolve_split_name
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.feature_keys import TEST, TRAIN
from augreg.schemas.study.data_config import DataSettings

_GENERIC_WORDS = r"images?|imgs?|photos?|pictures?|pics|data|dataset|files"
_SHARD_WORDS = r"part|batch|shard|chunk|fold|folder|vol|volume|archive|upload|export"
# Directory names that describe how images are stored, not what they show.
_STORAGE_NAME = re.compile(
    rf"(.*[ _-])?({_GENERIC_WORDS}|{_SHARD_WORDS})[ _-]?\d+|\d{{3}}(apple|canon|nikon)", re.I
)
_POSSIBLE_STORAGE_NAME = re.compile(
    rf"{_GENERIC_WORDS}|(set|day|cam|camera|session|run)[ _-]?\d+|\d{{4}}(-\d\d)+", re.I
)
_VARIANT_NAME = re.compile(
    r"colou?r|rgb|gr[ae]y(scale)?|segmented|raw|orig(inal)?|aug(mented)?|(pre)?processed|resized"
    r"|cropped|rotated|flipped|\d+x\d+|v\d+",
    re.I,
)
_UNLABELLED_NAME = re.compile(
    r"(.*[ _-])?(un_?label+ed|pred|predict(ions?)?|inference)([ _-]?(data|set|images|test|\d+))?",
    re.I,
)
_AUXILIARY_NAME = re.compile(
    r"docs?|figures?|assets|examples?|samples?|screenshots?|results?|outputs?|reports?"
    r"|un(sorted|known|classified|categori[sz]ed|assigned)|to[ _-]?(do|label|sort|review)"
    r"|thumb(nail)?s",
    re.I,
)
_NON_CLASS_NAMES = _STORAGE_NAME, _POSSIBLE_STORAGE_NAME, _VARIANT_NAME
_MAX_UNCLASSIFIED_FRACTION = 0.1  # of the images, outside any class directory
_MIN_GROUP_COUNT = 5
_REASONS = {
    ("class",): "Each directory is a class.",
    ("split", "class"): "Each split has a directory, with a subdirectory per class.",
    ("class", "split"): "Each class has a directory, with a subdirectory per split.",
}

_Levels = tuple[str, ...]


class _Directory(NamedTuple):
    """A directory at the level under analysis."""

    path: str  # as a pattern for `data.images` and `data.exclude`
    descendants: list[DirectoryPath]  # those that contain images, possibly including itself
    children: set[str]  # the names at the first level below it that branches


def infer_levels(
    images: Mapping[str, Path], settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Infer `levels`, and `exclude` if necessary. Return [] if directories cannot be classes."""
    analyzer = _DirectoryAnalyzer(images, settings)
    levels = analyzer.infer_levels()
    if isinstance(levels, Ambiguity) or not levels:
        return levels if isinstance(levels, Ambiguity) else []
    inferred = [InferredSetting("levels", list(levels), _REASONS[levels])]
    if analyzer.exclusion_reasons:
        reason = " ".join(analyzer.exclusion_reasons)
        inferred.append(InferredSetting("exclude", analyzer.excluded, reason))
    return inferred


class _DirectoryAnalyzer:
    """Analyzes a directory tree, and accumulates the directories that must be excluded."""

    def __init__(self, images: Mapping[str, Path], settings: DataSettings) -> None:
        self._images, self._settings = images, settings
        self._image_counts = Counter(map(get_directory_path, images))
        self.excluded = list(settings.exclude)
        self.exclusion_reasons: list[str] = []

    def infer_levels(self) -> _Levels | Ambiguity:
        """Return the value of `data.levels`, which is empty if no level can be the classes."""
        depth = skip_single_child_directories(self._image_counts, 0)
        directories = _list_directories(self._image_counts, depth)
        if len(directories) < 2:
            return ()
        nested_copy = self._find_nested_copy(directories)
        if isinstance(nested_copy, Ambiguity):
            return nested_copy
        if nested_copy:
            return self._exclude([nested_copy], "{} duplicates the files of its parent directory.")
        train_names = [
            name
            for name, directory in directories.items()
            if self._resolve_split(name) == TRAIN and len(directory.children) > 1
        ]
        if paths := self._find_unlabelled(directories, train_names):
            return self._exclude(paths, "The images in {} have no label.")
        are_all_splits = all(map(self._resolve_split, directories))
        child_sets = [directory.children for directory in directories.values()]
        if train_names or (are_all_splits and any(len(children) > 1 for children in child_sets)):
            return self._check_split_level(directories, depth, train_names) or ("split", "class")
        if are_all_splits:
            return ()
        if any({TRAIN} < set(map(self._resolve_split, children)) - {""} for children in child_sets):
            return self._check_nested_datasets(directories, depth) or ("class", "split")
        return self._check_class_level(list(self._image_counts), 0, (), is_train=True) or ("class",)

    def _resolve_split(self, name: str) -> str:
        return resolve_split_name(name, self._settings.splits)

    def _count_images(self, directory_paths: Iterable[DirectoryPath]) -> int:
        return sum(self._image_counts[directory_path] for directory_path in directory_paths)

    def _exclude(self, paths: Sequence[str], reason_template: str) -> _Levels | Ambiguity:
        """Exclude `paths`, and return the levels of the remaining directories."""
        for directory_path in list(self._image_counts):
            if any(f"{'/'.join(directory_path)}/".startswith(f"{path}/") for path in paths):
                del self._image_counts[directory_path]
        self.excluded += paths
        self.exclusion_reasons.append(reason_template.format(format_truncated_list(paths)))
        return self.infer_levels()

    def _make_exclusion_candidate(self, directories: Iterable[_Directory]) -> LayoutCandidate:
        paths = [directory.path for directory in directories]
        description = f"Exclude {format_truncated_list(paths)}"
        return LayoutCandidate(description, {"exclude": [*self.excluded, *paths]})

    def _find_nested_copy(self, directories: dict[str, _Directory]) -> str | Ambiguity | None:
        """Return the path of a directory whose files all exist in its parent too."""
        for name, (path, _, children) in directories.items():
            repeated = children & directories.keys() - {name}
            if len(repeated) < 2 or 2 * len(repeated) < len(directories) - 1:
                continue
            parent, prefix = path.removesuffix(name), f"{path}/"
            files = [file.removeprefix(prefix) for file in self._images if file.startswith(prefix)]
            if all(parent + file in self._images for file in files) and filecmp.cmp(
                self._images[parent + files[0]], self._images[prefix + files[0]], shallow=False
            ):
                return path
            # `_check_split_level` handles class directories that are siblings of the splits.
            if not self._resolve_split(name):
                question = f"{path} contains directories with the same names as its siblings."
                exclusion = self._make_exclusion_candidate([directories[name]])
                return Ambiguity(
                    question, [exclusion, LayoutCandidate("Use it", {"images": [path]})]
                )
        return None

    def _find_unlabelled(
        self, directories: dict[str, _Directory], train_names: list[str]
    ) -> list[str]:
        """Return the paths of splits without classes, and of directories such as `no_label`."""
        classes = {child for name in train_names for child in directories[name].children}
        return [
            directory.path
            for name, directory in directories.items()
            if len(directory.children) < 2
            and not directory.children & classes
            and (_UNLABELLED_NAME.fullmatch(name) or (train_names and self._resolve_split(name)))
        ] or sorted(
            {
                "/".join(path[: depth + 1])
                for path in self._image_counts
                for depth, name in enumerate(path)
                if NO_LABEL_PATTERN.fullmatch(name)
            }
        )

    def _check_split_level(
        self, directories: dict[str, _Directory], depth: int, train_names: list[str]
    ) -> Ambiguity | None:
        """Return an Ambiguity unless all `directories` are splits that contain classes."""
        others = {name: directories[name] for name in directories if not self._resolve_split(name)}
        if not others:
            ambiguities = (
                self._check_class_level(
                    directory.descendants, depth + 1, ("split",), is_train=name in train_names
                )
                for name, directory in directories.items()
            )
            return next(filter(None, ambiguities), None)
        candidates = [self._make_exclusion_candidate(others.values())]
        classes = {child for name in train_names for child in directories[name].children}
        if any(directory.children & classes for directory in others.values()):
            for split in (TRAIN, TEST):
                values = {"splits": self._settings.splits | dict.fromkeys(others, split)}
                candidates.append(LayoutCandidate(f"Add it to the {split} images", values))
        else:
            candidates.append(LayoutCandidate(format_classes(directories), {"levels": ["class"]}))
        other_names = format_truncated_list(list(others))
        question = f"these siblings of the train directory are neither test nor val: {other_names}."
        return Ambiguity(question, candidates)

    def _check_nested_datasets(
        self, directories: dict[str, _Directory], depth: int
    ) -> Ambiguity | None:
        """Return an Ambiguity if the splits inside `directories` contain classes themselves."""
        candidates = [
            LayoutCandidate(f"Use {path}", {"images": [path]})
            for path, descendants, _ in directories.values()
            for child, child_paths in _group_by_child(descendants, depth + 1).items()
            if self._resolve_split(child) == TRAIN
            and len(_group_by_child(child_paths, child_paths[0].index(child) + 1)) > 1
        ]
        classes = LayoutCandidate(format_classes(directories), {"levels": ["class", "split"]})
        question = "the train and test directories are nested in other directories."
        return Ambiguity(question, [*candidates, classes]) if candidates else None

    def _check_class_level(
        self,
        directory_paths: list[DirectoryPath],
        depth: int,
        outer_levels: _Levels,
        *,
        is_train: bool,
    ) -> Ambiguity | None:
        """Return an Ambiguity if the first branching level from `depth` may not be the classes.

        `directory_paths` are those of one split, or of the whole data set. Unless `is_train`, they
        are only checked for images outside the class directories.
        """
        depth = skip_single_child_directories(directory_paths, depth)
        directories = _list_directories(directory_paths, depth)
        default = LayoutCandidate(format_classes(directories), {"levels": [*outer_levels, "class"]})
        image_count = self._count_images(directory_paths)
        unclassified = [path for path in directory_paths if len(path) <= depth]
        if self._count_images(unclassified) > _MAX_UNCLASSIFIED_FRACTION * image_count:
            names = [name for name in self._images if get_directory_path(name) in unclassified]
            description = f"{default.description}, and those images are skipped"
            return Ambiguity(
                "each image must be in a directory named after its class, or be listed in a table. "
                f"These are not: {format_truncated_list(names)}.",
                [LayoutCandidate(description, default.settings)],
            )
        if not is_train:
            return None
        if outer_levels:
            directories = {
                name: directory._replace(path=f"*/{name}")
                for name, directory in directories.items()
            }
        deepest = _make_deepest_candidates(directories, depth)
        ambiguity = (
            self._check_copies(directories, default)
            or self._check_common_children(directories, outer_levels, default)
            or self._check_class_names(directories, image_count, default)
        )
        if ambiguity:  # its own candidates cover the level below this one
            has_deeper_level = max(map(len, directory_paths)) > depth + 2
            extra = deepest if has_deeper_level else []
            return dataclasses.replace(ambiguity, candidates=[*extra, *ambiguity.candidates])
        question = f"{format_truncated_list(list(directories))} contain further directories."
        return Ambiguity(question, [*deepest, default], default) if deepest else None

    def _check_copies(
        self, directories: dict[str, _Directory], default: LayoutCandidate
    ) -> Ambiguity | None:
        """Return an Ambiguity if one of `directories` repeats the images of the others."""
        owners = {path: name for name in directories for path in directories[name].descendants}
        files = {path: owners.get(get_directory_path(name)) for name, path in self._images.items()}
        if not (name := find_repeating_directory(files)):
            return None
        candidates = [self._make_exclusion_candidate([directories[name]]), default]
        return Ambiguity(f"{name} repeats the images of other directories.", candidates)

    def _check_common_children(
        self, directories: dict[str, _Directory], outer_levels: _Levels, default: LayoutCandidate
    ) -> Ambiguity | None:
        """Return an Ambiguity if most `directories` have the same children, the likely classes."""
        counts = Counter(
            child for directory in directories.values() for child in directory.children
        )
        common = sorted(
            name for name, count in counts.items() if count > max(1, len(directories) / 2)
        )
        may_be_classes = not _matches_at_least_half(directories, *_NON_CLASS_NAMES)
        if len(common) < 2 or (
            may_be_classes and _matches_at_least_half(common, *_NON_CLASS_NAMES)
        ):
            return None
        classes = format_classes(common)
        merged = LayoutCandidate(
            f"{classes}, in all of them", {"levels": [*outer_levels, "any", "class"]}
        )
        separate = [
            LayoutCandidate(f"{classes}, in {directory.path} alone", {"images": [directory.path]})
            for directory in directories.values()
        ][:3]
        are_variants = _matches_at_least_half(directories, _VARIANT_NAME)
        candidates = [*separate, merged] if are_variants else [merged, *separate]
        if may_be_classes and not outer_levels and len(directories) == 2:
            sizes = {
                name: self._count_images(directories[name].descendants) for name in directories
            }
            larger, smaller = sorted(sizes, key=lambda name: -sizes[name])
            aliases = {larger: TRAIN, smaller: TEST}
            candidates.append(
                LayoutCandidate(f"{classes}, and {smaller} is the test", {"splits": aliases})
            )
        if may_be_classes and not outer_levels and len(directories) >= _MIN_GROUP_COUNT:
            grouped = {**merged.settings, "group": "([^/]+)/[^/]+/[^/]+$"}
            description = f"{classes}, and each directory is a patient or site"
            candidates.insert(0, LayoutCandidate(description, grouped))
        question = f"{format_truncated_list(list(directories))} have the same subdirectories."
        return Ambiguity(question, [*candidates, default], default if may_be_classes else None)

    def _check_class_names(
        self, directories: dict[str, _Directory], image_count: int, default: LayoutCandidate
    ) -> Ambiguity | None:
        """Return an Ambiguity if a directory looks like storage, a data set or auxiliary files."""
        storage = list(filter(_STORAGE_NAME.fullmatch, directories))
        if len(storage) > 1 and 2 * len(storage) >= len(directories):
            question = "{} look like storage directories, and no table gives the classes."
            return Ambiguity(question.format(format_truncated_list(storage)), [default])
        for name, (path, descendants, children) in directories.items():
            other_count = image_count - self._count_images(descendants)
            is_dominant = other_count < _MAX_UNCLASSIFIED_FRACTION * image_count
            if len(children) > 1 and (is_dominant or _POSSIBLE_STORAGE_NAME.fullmatch(name)):
                candidate = LayoutCandidate(format_classes(sorted(children)), {"images": [path]})
                return Ambiguity(f"{path} may be the data set.", [candidate, default], default)
        auxiliary = [
            name
            for name in directories
            if _AUXILIARY_NAME.fullmatch(name)
            or name in storage
            or (self._resolve_split(name) and name.lower() != TRAIN and not re.search("[ _]", name))
        ]
        exclusion = self._make_exclusion_candidate(directories[name] for name in auxiliary)
        names = format_truncated_list(auxiliary)
        question = f"cannot determine whether the directories {names} are classes."
        return Ambiguity(question, [exclusion, default], default) if auxiliary else None


def _list_directories(
    directory_paths: Iterable[DirectoryPath], depth: int
) -> dict[str, _Directory]:
    return {
        name: _Directory(
            "/".join(descendants[0][: depth + 1]),
            descendants,
            set(_group_by_child(descendants, depth + 1)),
        )
        for name, descendants in group_by_directory(directory_paths, depth).items()
    }


def _group_by_child(
    directory_paths: Collection[DirectoryPath], depth: int
) -> dict[str, list[DirectoryPath]]:
    """Group `directory_paths` by their name at the first level from `depth` that branches."""
    return group_by_directory(
        directory_paths, skip_single_child_directories(directory_paths, depth)
    )


def _make_deepest_candidates(
    directories: dict[str, _Directory], depth: int
) -> list[LayoutCandidate]:
    """Return the candidate whose classes are the deepest directories, unless those are storage."""
    paths = [path[depth:] for directory in directories.values() for path in directory.descendants]
    leaves = {
        path[-1]
        for directory in directories.values()
        for path in (directory.descendants if len(directory.children) > 1 else ())
    }
    # Names that differ only by a number are those of patients, videos or batches.
    words = {re.sub(r"\d+", "", name) for name in leaves}
    if len(words) < max(2, len(leaves) / 2) or _matches_at_least_half(leaves, *_NON_CLASS_NAMES):
        return []
    is_unique = len({path[-1] for path in paths}) == len(paths)
    pattern = "([^/]+)/[^/]+$" if is_unique else f"^(?:[^/]+/){{{depth}}}(.+)/[^/]+$"
    classes = format_classes(sorted(path[-1] if is_unique else "/".join(path) for path in paths))
    return [LayoutCandidate(classes, {"label_pattern": pattern})]


def _matches_at_least_half(names: Collection[str], *patterns: re.Pattern[str]) -> bool:
    match_count = sum(any(pattern.fullmatch(name) for pattern in patterns) for name in names)
    return 2 * match_count >= len(names)
