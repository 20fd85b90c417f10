"""Infer patterns that extract classes and groups from file names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting, LayoutCandidate
from augreg.components.datasets.layout_inference.detection import (
    GROUP_REASON,
    format_classes,
    get_partition,
)
from augreg.components.datasets.readers.base import MAX_CLASSES, extract_regex_group
from augreg.components.datasets.readers.image_folder import assign_labels_and_splits
from augreg.components.datasets.split_names import parse_split_name
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_WORD, _SEPARATOR = "[^ ._-]+", "[ ._-]+"
_BEFORE_NUMBER = "^([^0-9]*[^0-9 ._(!-])[ ._(!-]*[0-9]"
_AFTER_NUMBER = "[0-9][ ._-]+([^0-9.]+)[.][^.]+$"
_BEFORE_LAST_NUMBER = "^(.*[^ ._(!-])[ ._(!-]+[0-9]+[)]?[.][^.]+$"
_NUMBERED_CLASS = re.compile(r"(?i)(class|category|label|grade|level|stage|type)\W?_?\d")
_FIELD_PATTERNS = tuple(f"^{(_WORD + _SEPARATOR) * skip}({_WORD}){_SEPARATOR}" for skip in range(4))
_NON_CLASS_NAME = re.compile(
    r"img|image|dsc[a-z]?|pxl|pic|picture|photo|frame|screenshot|screen shot|scan|vid|mvimg|gopr"
    r"|dji|copy|whatsapp image|download|images|untitled|jpe?g|png|[a-f]"
    r"|(img|image|dsc|pxl|vid|screenshot)[ _-][\d _-]+",
    re.IGNORECASE,
)
_PATIENT_PATTERN = "(?i)((?:patient|subject|participant)[ _-]?[0-9]+)"
_MIN_GROUP_COUNT = 5
_MIN_MATCHED_FRACTION = 0.9
_MIN_MEAN_CLASS_SIZE = 4
_MAX_NUMBERS_PER_CLASS = 3  # more numbers after one word are ids, of subjects or videos


def infer_label_pattern(
    names: Collection[str], settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Infer `label_pattern`, and `exclude` if necessary, from the relative image paths `names`.

    Returns:
        The settings, or an empty list if the names contain no classes, or an Ambiguity.
    """
    files_by_directory = defaultdict(list)
    for name in names:
        directory, _, file = name.rpartition("/")
        files_by_directory[directory].append(file)
    train_paths = [path for path in files_by_directory if parse_split_name(path) == "train"]
    files = [
        file for path in train_paths or files_by_directory for file in files_by_directory[path]
    ]
    by_partition: dict[tuple[int, ...], tuple[str, list[str]]] = {}
    # Simplest first: if two patterns partition the files identically, the earlier is used.
    for pattern in (_BEFORE_NUMBER, _AFTER_NUMBER, _BEFORE_LAST_NUMBER, *_FIELD_PATTERNS):
        labels = extract_regex_group("label_pattern", pattern, files)
        if classes := _get_plausible_classes(labels):
            by_partition.setdefault(get_partition(labels), (pattern, classes))
    options = dict(by_partition.values())
    candidates = {
        pattern: LayoutCandidate(format_classes(classes), {"label_pattern": pattern})
        for pattern, classes in options.items()
    }
    # "Bengal_1" and "great_dane_1" are two breeds, so their first words are not a second candidate.
    preferred = [pattern for pattern in options if pattern in (_BEFORE_NUMBER, _AFTER_NUMBER)]
    is_numbered = any(map(_NUMBERED_CLASS.match, options.get(_BEFORE_LAST_NUMBER, ())))
    default = None
    if len(preferred) == 1:
        # A number may be a part of the class, as in "ash 1_007" and "ash 2_007".
        class_count = len(options[preferred[0]])
        is_refined = any(
            class_count < len(classes) <= _MAX_NUMBERS_PER_CLASS * class_count
            and any(re.search(r"\D\d+$", label) for label in classes)
            for classes in options.values()
        )
        default = candidates[preferred[0]] if is_refined else None
    if is_numbered or (len(preferred) == 1 and not default):
        pattern = _BEFORE_LAST_NUMBER if is_numbered else preferred[0]
        classes = options[pattern]
        reason = f"The names give the classes: {format_truncated_list(classes)}."
        exclusion = _infer_unlabelled_exclusion(files_by_directory, pattern, classes, settings)
        return [InferredSetting("label_pattern", pattern, reason), *exclusion]
    question = "no directory or table gives the classes, but names such as {} may."
    return Ambiguity(question.format(files[0]), [*candidates.values()], default) if options else []


def infer_group_pattern(
    dataset_files: DatasetFiles, settings: DataSettings
) -> list[InferredSetting]:
    """Return `group` if every path contains a patient number and the data set has no splits."""
    assignments = assign_labels_and_splits(dataset_files.list_images(settings), settings)
    names = [name for name, assignment in assignments.items() if assignment.label]
    if not names or any(assignment.split for assignment in assignments.values()):
        return []
    groups = set(extract_regex_group("group", _PATIENT_PATTERN, names))
    class_count = len({assignments[name].label for name in names})  # each subject may be a class
    if None in groups or not max(_MIN_GROUP_COUNT, class_count + 1) <= len(groups) < len(names):
        return []
    return [InferredSetting("group", _PATIENT_PATTERN, GROUP_REASON)]


def _infer_unlabelled_exclusion(
    files_by_directory: dict[str, list[str]],
    pattern: str,
    classes: list[str],
    settings: DataSettings,
) -> list[InferredSetting]:
    """Return `exclude` for the directories in which no file name contains one of `classes`."""
    unlabelled = [
        directory
        for directory, files in files_by_directory.items()
        if directory
        and set(classes).isdisjoint(extract_regex_group("label_pattern", pattern, files))
        # Excluding a directory would also exclude its subdirectories.
        and not any(other.startswith(f"{directory}/") for other in files_by_directory)
    ]
    reason = f"No name in {format_truncated_list(unlabelled)} gives one of those classes."
    exclusion = InferredSetting("exclude", [*settings.exclude, *unlabelled], reason)
    return [exclusion] if unlabelled else []


def _get_plausible_classes(labels: list[str | None]) -> list[str]:
    """Return the distinct `labels` if they look like class names, and otherwise an empty list."""
    counts = Counter(label for label in labels if label)
    non_class_count = sum(
        count
        for label, count in counts.items()
        if _NON_CLASS_NAME.fullmatch(label) or parse_split_name(label) == "validation"
    )
    is_plausible = (
        counts.total() >= _MIN_MATCHED_FRACTION * len(labels)
        and 2 <= len(counts) <= min(MAX_CLASSES, counts.total() / _MIN_MEAN_CLASS_SIZE)
        and non_class_count < counts.total() / 2
        and "test" not in map(parse_split_name, counts)
    )
    return sorted(counts) if is_plausible else []
