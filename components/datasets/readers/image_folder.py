"""Read image files whose directories or file names give their classes and splits."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from augreg.components.datasets.readers.base import (
    Item,
    Source,
    clean_text,
    extract_regex_group,
    split_into_shards,
)
from augreg.components.datasets.split_names import parse_split_name, resolve_split_name
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings, Level

DirectoryPath = tuple[str, ...]  # the names of a file's ancestor directories, outermost first


class LabelAndSplit(NamedTuple):
    """The label and the split that a path gives. Each is empty if it gives none."""

    label: str = ""
    split: str = ""


def read(images: Mapping[str, Path], settings: DataSettings) -> Source:
    """Open `images`, labelled by `data.label_pattern` or else by `data.levels`.

    Raises:
        InputError: If all the resulting classes are split names.
    """
    assignments = assign_labels_and_splits(images, settings)
    classes = sorted({assignment.label for assignment in assignments.values()} - {""})
    if len(classes) > 1 and all(map(parse_split_name, classes)):
        raise InputError(
            f"{settings.source}: {format_truncated_list(classes)} are splits, and not classes. "
            "Run `augreg init` on this data, or rename them."
        )
    directory_paths = {get_directory_path(name) for name in images if assignments[name].label}
    name_prefix = "".join(f"{directory}/" for directory in _find_common_prefix(directory_paths))
    items = [
        Item(
            clean_text(name.removeprefix(name_prefix)),
            assignments[name].label,
            path,
            assignments[name].split,
        )
        for name, path in images.items()
    ]
    is_in_filename = settings.label_pattern and "/" not in settings.label_pattern
    layout = "classes in file names" if is_in_filename else "class folders"
    return Source(layout, list(images.values()), split_into_shards(items), name_prefix=name_prefix)


def assign_labels_and_splits(
    names: Collection[str], settings: DataSettings
) -> dict[str, LabelAndSplit]:
    """Return each file's split, and its label by `data.label_pattern` or else `data.levels`.

    Raises:
        InputError: If `data.levels` is invalid, or a directory at the split level is not a split.
    """
    if settings.label_pattern:
        matches = extract_regex_group("label_pattern", settings.label_pattern, names)
        labels = {name: clean_text(label or "") for name, label in zip(names, matches, strict=True)}
        splits = infer_splits_from_directories(
            {name: label for name, label in labels.items() if label}, settings
        )
        return {name: LabelAndSplit(label, splits.get(name, "")) for name, label in labels.items()}
    if settings.levels.count("class") != 1:
        raise InputError("data.levels: exactly one level must be 'class', as in [split, class].")
    directory_paths = {name: get_directory_path(name) for name in names}
    by_directory_path = _apply_levels(
        set(directory_paths.values()), 0, settings.levels, LabelAndSplit(), settings.splits
    )
    return {
        name: by_directory_path[directory_path] for name, directory_path in directory_paths.items()
    }


def infer_splits_from_directories(
    labels: Mapping[str, str], settings: DataSettings
) -> dict[str, str]:
    """Return the split that each file's directories denote, or {} if there are fewer than two.

    Args:
        labels: The label of each file, by name.
        settings: Provides `data.splits`.
    """
    splits = {}
    for name, label in labels.items():
        directory_path = list(get_directory_path(name))
        if label in directory_path:  # "train" can be a class, of vehicles
            del directory_path[len(directory_path) - 1 - directory_path[::-1].index(label)]
        directory_splits = (
            resolve_split_name(directory, settings.splits) for directory in reversed(directory_path)
        )
        splits[name] = next(filter(None, directory_splits), "")
    distinct_splits = set(splits.values())
    return splits if len(distinct_splits - {""}) > 1 else {}


def get_directory_path(name: str) -> DirectoryPath:
    """Return the directories of the relative path `name`."""
    return tuple(name.split("/")[:-1])


def skip_single_child_directories(
    directory_paths: Collection[DirectoryPath], depth: int, *, stop_at_split: bool = False
) -> int:
    """Return the first depth from `depth` at which `directory_paths` branch.

    This skips wrapper directories, such as those that archives add. With `stop_at_split`, a single
    directory that is named after a split is not skipped.
    """
    while (
        len(
            directories := {
                directory_path[depth]
                for directory_path in directory_paths
                if len(directory_path) > depth
            }
        )
        == 1
    ):
        [directory] = directories
        children = {
            directory_path[depth + 1]
            for directory_path in directory_paths
            if len(directory_path) > depth + 1
        }
        holds_images = any(len(directory_path) == depth + 1 for directory_path in directory_paths)
        parent = next(iter(directory_paths))[depth - 1] if depth else ""
        repeats_split = parse_split_name(directory) and parse_split_name(
            directory
        ) == parse_split_name(parent)
        if holds_images and len(children) < 2 and not repeats_split:
            break
        if (
            stop_at_split
            and parse_split_name(directory)
            and not all(map(parse_split_name, children))
        ):
            break
        depth += 1
        directory_paths = [
            directory_path for directory_path in directory_paths if len(directory_path) >= depth
        ]
    return depth


def group_by_directory(
    directory_paths: Iterable[DirectoryPath], depth: int
) -> dict[str, list[DirectoryPath]]:
    """Group `directory_paths` by their directory name at `depth`, omitting shorter paths."""
    groups = defaultdict(list)
    for directory_path in sorted(directory_paths):
        if len(directory_path) > depth:
            groups[directory_path[depth]].append(directory_path)
    return dict(groups)


def _apply_levels(
    directory_paths: Collection[DirectoryPath],
    depth: int,
    levels: Sequence[Level],
    assignment: LabelAndSplit,
    aliases: Mapping[str, str],
) -> dict[DirectoryPath, LabelAndSplit]:
    assignments = dict.fromkeys(directory_paths, assignment)
    if not levels:
        return assignments
    depth = skip_single_child_directories(
        directory_paths, depth, stop_at_split=levels[0] == "split"
    )
    for directory, child_paths in group_by_directory(directory_paths, depth).items():
        child_assignment = assignment
        if levels[0] == "class":
            child_assignment = assignment._replace(label=clean_text(directory))
        elif levels[0] == "split":
            child_assignment = assignment._replace(split=resolve_split_name(directory, aliases))
            if not child_assignment.split:
                raise InputError(
                    f"'{'/'.join(child_paths[0][: depth + 1])}' is at the split level of "
                    "data.levels, but is not train, val or test. Name it in data.splits or in "
                    "data.exclude."
                )
        assignments |= _apply_levels(child_paths, depth + 1, levels[1:], child_assignment, aliases)
    return assignments


def _find_common_prefix(directory_paths: Collection[DirectoryPath]) -> DirectoryPath:
    first, last = min(directory_paths, default=()), max(directory_paths, default=())
    differences = (
        index
        for index, (first_name, last_name) in enumerate(zip(first, last, strict=False))
        if first_name != last_name
    )
    return first[: next(differences, len(first))]
